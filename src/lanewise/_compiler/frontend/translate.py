"""A kernel's function, signature and types to a `Program` whose sizes are all given at run time."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lanewise import _signature
from lanewise._compiler import ir
from lanewise._compiler.frontend import items, operators
from lanewise._compiler.frontend.context import Frame, Hints
from lanewise._compiler.frontend.copies import keep_copied_types
from lanewise._compiler.frontend.items import Item, View, describe
from lanewise._compiler.frontend.statements import Translator
from lanewise._compiler.ir import BOOL, INT, Array, Program, Value
from lanewise._compiler.passes.accumulators import mark_accumulators
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.source import Source
from lanewise._dtypes import value_type
from lanewise._signature import MAX_SIZE, Core, Signature

_SYMBOLS: dict[str, type[ast.operator]] = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "//": ast.FloorDiv, "%": ast.Mod,
}  # fmt: skip


@dataclass(frozen=True)
class Types:
    """Inputs are kept as `inputs` and read as `loaded`. An output of None is inferred.

    Where `wraps`, integers wrap into a narrower output as NumPy's do; otherwise that is an error.
    """

    inputs: tuple[str, ...]
    loaded: tuple[str, ...]
    floating: str
    outputs: tuple[str | None, ...]
    wraps: bool = False


@dataclass(frozen=True)
class Parameters:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    options: tuple[str, ...]


def parameters_of(source: Source, signature: Signature) -> Parameters:
    """Name the operands, after checking that the function fits the signature."""
    spec, location = source.tree.args, source.locate(source.tree)
    positional = [arg.arg for arg in spec.posonlyargs + spec.args]
    count, arrays = len(signature.inputs), sum(map(bool, signature.outputs))
    if spec.vararg or spec.kwarg:
        raise location.refuse("a kernel cannot take *args or **kwargs; name each parameter")
    if len(positional) != count + arrays:
        raise location.refuse(
            f"the signature {signature} needs {count + arrays} positional parameters, the "
            f"{count} inputs and then {arrays} array outputs, but the function has "
            f"{len(positional)}; () outputs are returned, and options come after a *"
        )
    given = iter(positional[count:])
    outputs = [next(given) if core else f"result {k}" for k, core in enumerate(signature.outputs)]
    options = tuple(arg.arg for arg in spec.kwonlyargs)
    return Parameters(tuple(positional[:count]), tuple(outputs), options)


def translate(
    source: Source,
    signature: Signature,
    types: Types,
    options: Mapping[str, Any],
    lenient: bool = False,
) -> Program:
    """`options` has the baked ones; others are floats. `lenient` skips debugging statements."""
    hints = Hints()
    while True:
        hints.stale = False
        translator = Translator(value_type(types.floating), hints, types.wraps, lenient)
        try:
            program = _attempt(translator, source, signature, types, options)
        except RecursionError:
            raise source.locate(source.tree).refuse(
                "its loops, branches or expressions are nested too deeply; flatten or split them"
            ) from None
        if not hints.stale:
            if translator.pending_refusal is not None:
                raise translator.pending_refusal
            program = remove_dead_code(program)
            keep_copied_types(program, translator.inferred)
            return mark_accumulators(program)


def _attempt(
    translator: Translator,
    source: Source,
    signature: Signature,
    types: Types,
    options: Mapping[str, Any],
) -> Program:
    parameters, hints = parameters_of(source, signature), translator.hints
    translator.frames.append(Frame(source, {}, source.tree))
    program = Program(source.name, [], [], {}, {}, translator.builder.block)
    for name in parameters.options:
        if name in options:
            translator.bind(name, translator.constant(options[name]))
        else:
            program.floats[name] = Value(translator.floating, name)
            translator.bind(name, program.floats[name])

    def size_of(size: _signature.Size) -> Value:
        if isinstance(size, int) or size in options:
            return ir.integer(size if isinstance(size, int) else options[str(size)])
        return program.sizes.setdefault(str(size), Value(INT, str(size), 0, MAX_SIZE))

    named = {name: size_of(name) for name in signature.names()}

    def apply(symbol: str, a: Any, b: Any) -> Value:
        left, right = (ir.integer(x) if isinstance(x, int) else x for x in (a, b))
        return operators.binary(translator, _SYMBOLS[symbol], left, right)

    def declare(name: str, role: Any, type_: str, dtype: str, core: Core) -> Array:
        array = Array(name, role, type_, dtype, tuple(map(size_of, core)))
        # The body sees a formula as itself, so that indices can be proven against it.
        translator.shapes[array] = tuple(
            _signature.evaluate(size, named, apply) if isinstance(size, _signature.Formula) else own
            for size, own in zip(core, array.shape, strict=True)
        )
        if core or role == "input":
            translator.bind(name, View((array,)) if core else translator.read(View((array,))))
        return array

    for name, core, dtype, loaded in zip(
        parameters.inputs, signature.inputs, types.inputs, types.loaded, strict=True
    ):
        program.inputs.append(declare(name, "input", loaded, dtype, core))
    for name, core, told in zip(parameters.outputs, signature.outputs, types.outputs, strict=True):
        type_ = value_type(told) if told else hints.outputs.get(name, BOOL)
        array = declare(name, "output", type_, told or type_, core)
        program.outputs.append(array)
        if told is None:
            translator.inferred.add(array)
            array.dtype = types.floating if ir.is_float(type_) else type_
        elif type_ == INT != told and not types.wraps:
            translator.limited[array] = told
    scalars = [array for array in program.outputs if not array.shape]
    _store_results(translator, translator.run_function(), scalars)
    for array in translator.inferred:
        if array.name not in hints.outputs:
            hints.outputs[array.name], hints.stale = translator.floating, True
    return program


def _store_results(translator: Translator, result: Item, outputs: list[Array]) -> None:
    if isinstance(result, ir.Undefined):
        return
    values = () if result is items.NONE else result if isinstance(result, tuple) else (result,)
    if len(values) != len(outputs) or not all(isinstance(value, Value) for value in values):
        returns = [n for n in ast.walk(translator.frames[0].node) if isinstance(n, ast.Return)]
        translator.frames[0].node = returns[0] if returns else translator.frames[0].node
        translator.refuse(
            f"the signature has {len(outputs)} () outputs, each returned as a number, but the "
            f"function returns {describe(result)}; array outputs are written, not returned"
        )
    for array, value in zip(outputs, values, strict=True):
        translator.write(View((array,)), translator.number(value))
