"""What a kernel's function returns: storing it in the outputs, and the sizes that it has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise._compiler import ir
from lanewise._compiler.folding import identity
from lanewise._compiler.frontend import arrays, batches, memory, sizes, types, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.values import (
    NONE,
    Buffer,
    Either,
    FixedList,
    Item,
    Number,
    View,
    describe,
    is_none,
)
from lanewise._compiler.ir import Compute, Const, Value
from lanewise._compiler.passes.outputs import uses_of
from lanewise._signature import Core, Formula, Signature, Size

_SYMBOLS = {name: symbol for symbol, name in batches.OPERATIONS.items()} | {
    "add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%",
}  # fmt: skip
_MAX_TERMS = 400


def store(context: Context, result: Item, outputs: Sequence[View], signature: Signature) -> None:
    context.frames[0].node = context.last_return or context.frames[0].tree
    parts: Sequence[Item] = () if is_none(result) else (result,)
    is_one_array = len(outputs) == 1 and outputs[0].rank
    if isinstance(result, tuple) and not is_one_array:
        parts = result
    elif isinstance(result, FixedList) and len(outputs) > 1:
        parts = result.parts
    if len(parts) != len(outputs):
        context.refuse(
            f"the signature {signature} has {len(outputs)} outputs to return, but the function "
            f"returns {describe(result)}"
        )
    if any(isinstance(part, Either) for part in parts):

        def one_way(*own: Item) -> Item:
            store(context, own[0] if len(own) == 1 else own, outputs, signature)
            return NONE

        context.each_way(one_way, *parts)
        return
    for part, output in zip(parts, outputs, strict=True):
        found = part if isinstance(part, Number) else arrays.as_array(context, part)
        if getattr(found, "rank", 0) != output.rank:
            context.refuse(
                f"the signature {signature} has an output with {output.rank} axes where the "
                f"function returns {describe(found)}"
            )
        if isinstance(found, View):
            message = f"it returns shape {{}}, where the signature {signature} gives {{}}"
            views.require_shape(context, found.shape, output.shape, message)
            if _take_over(context, found, output):
                continue
            found = _as_made(found)
        arrays.fill(context, output, found)


def _take_over(context: Context, view: View, output: View) -> bool:
    """Let an array that is returned whole be the output from the start, to save the copy."""
    (own, *others), (target,) = view.storages, output.storages
    if others or context.scopes or not isinstance(own, Buffer) or not isinstance(target, Buffer):
        return False
    array, statements = own.array, context.builder.block.statements
    made = [node for node in statements if isinstance(node, ir.Alloc) and node.array is array]
    is_whole = len(own.shape) == output.rank and all(
        sizes.same(a, b) for a, b in zip(views.slots(view), views.slots(output), strict=True)
    )
    is_checked = own.limit or target.limit or "uint64" in (own.type.name, target.type.name)
    if not made or not is_whole or is_checked or not all(map(sizes.same, own.shape, output.shape)):
        return False
    if target.is_inferred:
        memory.infer(context, target, own.type)
    if array.type != target.array.type or len(array.shape) != len(target.array.shape):
        return False
    statements.remove(made[0])
    # An output starts as zeros anyway.
    first = next((k for k, node in enumerate(statements) if uses_of(array, node)), None)
    if first is not None and _only_clears(statements[first]):
        del statements[first]
    array.role, array.dtype, target.array = "output", target.array.dtype, array
    return True


def _only_clears(statement: ir.Statement) -> bool:
    def clears(node: ir.Statement) -> bool:
        is_set = isinstance(node, ir.Store) and node.mode == "set"
        return is_set and identity(node.value) == identity(Const(0, node.value.type))  # type: ignore[union-attr]

    nodes = list(ir.walk(statement))
    return clears(nodes[-1]) and all(isinstance(n, ir.Loop) and not n.results for n in nodes[:-1])


def _as_made(view: View) -> View:
    """An array that was made with a narrow dtype is returned with it."""
    (storage, *others) = view.storages
    if others or not isinstance(storage, Buffer) or not storage.limit:
        return view
    return replace(view, storages=(replace(storage, type=types.cast_type(storage.limit)),))


def cores_of(context: Context, result: Item, names: Mapping[Value, str]) -> tuple[Core, ...]:
    context.frames[0].node = context.last_return or context.frames[0].tree
    terms = 0

    def formula(size: Value) -> Size:
        nonlocal terms
        terms += 1
        size = size if isinstance(size, Compute) else context.capacities.get(size, size)
        if isinstance(size, Const):
            return int(size.value)
        if size in names:
            return names[size]
        if not isinstance(size, Compute) or terms > _MAX_TERMS or ir.is_float(size.args[0].type):
            context.refuse(
                "the size of what it returns does not follow from the inputs' sizes; give the "
                "signature its -> part"
            )
        first, *rest = map(formula, size.args)
        logic = {"and": "min", "or": "max", "not": "eq"} if size.type == ir.BOOL else {}
        return _formula(context, logic.get(size.op, size.op), first, *rest)

    if is_none(result):
        context.refuse("it returns nothing; return the outputs, or give the signature its -> part")
    parts = result if isinstance(result, tuple) else (result,)
    if any(isinstance(part, Either) for part in parts):
        context.refuse("it returns different kinds of thing; give the signature its -> part")
    shapes = [() if isinstance(p, Number) else arrays.as_array(context, p).shape for p in parts]
    return tuple(tuple(map(formula, shape)) for shape in shapes)


def _formula(context: Context, name: str, a: Size, b: Size = 0, c: Size = 0) -> Size:
    if name in _SYMBOLS:
        return Formula(_SYMBOLS[name], a, b)
    others: dict[str, Size] = {
        "convert": Formula("-", 1, Formula("==", a, 0)),
        "select": Formula("+", Formula("*", a, b), Formula("*", Formula("-", 1, a), c)),
        "neg": Formula("-", 0, a),
        "abs": Formula("max", a, Formula("-", 0, a)),
        "ne": Formula("-", 1, Formula("==", a, b)),
    }
    if name not in others:
        context.refuse("a size of what it returns is not plain arithmetic; write the -> part")
    return others[name]
