"""An output that only receives copies of one input's elements keeps that input's type."""

from collections.abc import Collection

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Program, Value


def keep_copied_types(program: Program, inferred: Collection[Array]) -> None:
    """Set the dtype of those `inferred` outputs, in place."""
    statements = list(ir.walk(*program.body.statements))
    sources = {value: pair for statement in statements for value, pair in ir.merges(statement)}
    for output in inferred:
        stores = [s for s in statements if isinstance(s, ir.Store) and s.array is output]
        if all(store.mode == "set" for store in stores):
            origin = _origin([store.value for store in stores], output, sources)
            if origin is not None:
                output.dtype = origin.dtype


def _origin(
    pending: list[Value], output: Array, sources: dict[Value, tuple[Value, Value]]
) -> Array | None:
    origins, seen = set(), set()
    while pending:
        value = pending.pop()
        if value in seen or isinstance(value, ir.Undefined):
            continue
        seen.add(value)
        if value in sources:
            pending += sources[value]
        elif isinstance(value, ir.Compute) and value.op in ("select", "min", "max"):
            pending += value.args[-2:]
        elif isinstance(value, ir.Load) and value.array.role == "input":
            origins.add(value.array)
        elif not (isinstance(value, ir.Load) and value.array is output):
            return None
    return origins.pop() if len(origins) == 1 else None
