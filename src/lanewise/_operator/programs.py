"""An operator's loop, or its derivative, as the compiler's programs.

It is imported on first need, since a call that the disk cache knows needs no compiler.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewise._compiler.frontend.translate import Types, infer_outputs, translate
from lanewise._compiler.ir import Program
from lanewise._compiler.passes.inner_loops import trust_indices
from lanewise._compiler.specializer import Specializer
from lanewise._devices.cpu.forking import no_fork
from lanewise._dtypes import COMPLEX, FLOATS, PARTS, value_type
from lanewise._operator import Operator, Options
from lanewise._signature import Core


def types_of(operator: Operator, dtypes: tuple[str, ...], dtype: str) -> Types:
    typing, wide = operator.typing, value_type(dtype)
    if dtype == "bool" and not typing.accepts_bools:
        raise TypeError(
            f"{operator.name}: expected numbers, got only bools; convert them to integers"
        )
    everything = typing.promotes != "floats"
    loaded = [value_type(own) for own in dtypes]
    for k, own in enumerate(dtypes):
        if k not in (*typing.indices, *typing.weak) and (everything or own in FLOATS):
            loaded[k] = typing.compute or wide
        elif own in PARTS and k not in typing.weak:
            loaded[k] = COMPLEX[typing.compute or wide]
    told = typing.out_dtypes or (None,) * len(operator.signature.outputs)
    usual = dtype if everything else None
    outputs = tuple(wide if own == "wide" else own or usual for own in told)
    floating = dtype if dtype in FLOATS else "float64"
    return Types(dtypes, tuple(loaded), floating, outputs, everything, compute=typing.compute)


def outputs_of(
    operator: Operator, dtypes: tuple[str, ...], dtype: str, options: Options
) -> tuple[Core, ...]:
    types = replace(types_of(operator, dtypes, dtype), outputs=())
    return infer_outputs(operator.source, operator.signature.inputs, types, operator.baked(options))


def specializer_of(
    operator: Operator, dtypes: tuple[str, ...], dtype: str, options: Options, order: int
) -> Specializer:
    if operator.derivatives:
        return _differentiated(operator, dtypes, dtype, options, order)
    given = operator.signature, types_of(operator, dtypes, dtype), operator.baked(options)
    read = partial(translate, operator.source, *given, silenced=operator.silenced)
    if order:
        with no_fork:
            from lanewise._compiler.derivatives.splitting import with_splitting
        program = with_splitting(partial(read, order=order), operator.silenced is not None)
    else:
        program = read()
    for array in program.outputs:
        array.complete = operator.hints.complete
    program = trust_indices(program) if operator.hints.in_range else program
    # A built-in meets every size in a program that never varies any one of them.
    return Specializer(program, adapts=operator.is_snapshot)


def _differentiated(
    operator: Operator, dtypes: tuple[str, ...], dtype: str, options: Options, order: int
) -> Specializer:
    with no_fork:
        from lanewise._compiler.derivatives.forward import push_forward
        from lanewise._compiler.derivatives.reverse import pull_back

    backward, inputs, outputs = operator.derivatives[-1]
    count = len(operator.base.signature.inputs)
    base = operator.base.specializer(dtypes[:count], dtype, options, order + 1)
    _check_kinds(operator, base.generic, dtypes[count:])
    given = tuple(PARTS.get(own, own) for own in dtypes[count:])

    def derive(program: Program) -> Program:
        try:
            if backward:
                return pull_back(program, inputs, outputs, given)
            return push_forward(program, inputs, given)
        except NotImplementedError as error:
            raise NotImplementedError(f"{operator.name}: {error}") from None

    # Small sizes are baked in first: code that is fully unrolled needs no tape.
    return Specializer(derive(base.generic), lambda sizes: derive(base.within(sizes)), base.adapts)


def _check_kinds(operator: Operator, program: Program, dtypes: Sequence[str]) -> None:
    """A complex array is known by the axis of its parts."""
    backward, inputs, outputs = operator.derivatives[-1]
    arrays, places = (program.outputs, outputs) if backward else (program.inputs, inputs)
    cores = operator.signature.inputs[len(operator.base.signature.inputs) :]
    for k, core, dtype in zip(places, cores, dtypes, strict=True):
        if (len(arrays[k].shape) > len(core)) != (dtype in PARTS):
            wanted = "real" if dtype in PARTS else "complex"
            raise TypeError(
                f"{operator.name}: expected a {wanted} derivative for {arrays[k].name}, got {dtype}"
            )
