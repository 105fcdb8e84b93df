"""Which of a function's parameters are its inputs, its outputs and its options."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from lanewise._compiler.draws import HIDDEN_INPUTS
from lanewise._compiler.frontend.liveness import own_nodes
from lanewise._compiler.source import WRAPPED_INPUTS, Source
from lanewise._signature import Signature


@dataclass(frozen=True)
class Parameters:
    """`written` says of each output whether it is a parameter. The others are returned.

    With `reads_cells`, as under Numba's `guvectorize`, a `()` input may be read as `w[0]`.
    If it `is_seeded`, its last inputs are not the function's, and say what it draws.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    options: tuple[str, ...]
    written: tuple[bool, ...] = ()
    reads_cells: bool = False
    is_seeded: bool = False


def positional_names(source: Source) -> list[str]:
    spec = source.tree.args
    return [arg.arg for arg in spec.posonlyargs + spec.args][len(source.bound) :]


def count_inputs(source: Source) -> int:
    own = sum(name not in source.defaults for name in positional_names(source))
    return max(own, source.names.get(WRAPPED_INPUTS, 0))


def parameters_of(source: Source, signature: Signature) -> Parameters:
    """Name the operands, after checking that the function fits the signature."""
    spec, positional = source.tree.args, positional_names(source)
    hidden = HIDDEN_INPUTS if source.is_seeded else {}
    count, cores = len(signature.inputs) - len(hidden), signature.outputs
    inputs, rest = positional[:count], positional[count:]
    if spec.vararg:
        inputs += [f"{spec.vararg.arg}[{k}]" for k in range(count - len(inputs))]
    options = [arg.arg for arg in spec.kwonlyargs]
    if spec.kwarg:
        taken = {arg.arg for arg in spec.posonlyargs + spec.args + spec.kwonlyargs}
        options += [name for name in source.defaults if name not in taken]
    returned = [node.value for node in own_nodes(source.tree.body) if isinstance(node, ast.Return)]
    scalars = cores.count(())
    has_defaults = all(name in source.defaults for name in rest)
    # An output parameter with a default is still one, unless the function returns that output.
    returns_more = any(
        value and (len(value.elts) != scalars if isinstance(value, ast.Tuple) else scalars != 1)
        for value in returned
    )
    if len(rest) == len(cores) - scalars and not (has_defaults and returns_more):
        written = tuple(map(bool, cores))
    elif len(rest) == len(cores) and not (has_defaults and any(returned)):
        written = (True,) * len(cores)
    else:
        written = (False,) * len(cores)
    if len(inputs) < count or not (has_defaults or any(written)):
        raise source.locate(source.tree).refuse(
            f"the signature {signature} needs {count} positional parameters for the inputs, and "
            f"then none, or one for each output that is written in place, but the function has "
            f"{len(positional)}; options have a default or come after a *"
        )
    given = iter(rest)
    outputs = [next(given) if own else f"result {k}" for k, own in enumerate(written)]
    names = (*inputs, *(f"<{name}>" for name in hidden)), tuple(outputs), (*given, *options)
    return Parameters(*names, written, bool(cores) and all(written), source.is_seeded)
