"""Rewrites a `try` body's IR, in which a failed check would end the item, to end only the body."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from lanewise._compiler import ir
from lanewise._compiler.builder import Builder, merge_of
from lanewise._compiler.failure import Failure
from lanewise._compiler.frontend.values import ZERO
from lanewise._compiler.ir import BOOL, INT, Block, Const, Statement, Value
from lanewise._compiler.operations import BINARY_MATH, UNARY_MATH

MATH = UNARY_MATH | BINARY_MATH | {"sqrt"}
# The operations behind each of `np.errstate`'s keywords.
TRAPS = {"divide": MATH | {"div"}} | dict.fromkeys(
    ("all", "over", "invalid"), MATH | {"div", "add", "sub", "mul", "fmod"}
)


def failures_in(statements: Sequence[Statement]) -> Iterator[Failure]:
    return (n.failure for n in ir.walk(*statements) if isinstance(n, ir.Check | ir.Bound))


def _builder(statements: list[Statement]) -> Builder:
    builder = Builder()
    builder.block = Block(statements)
    return builder


def caught(block: Block, codes: Mapping[Failure, int]) -> Block:
    """It first yields the code of the check that failed, or zero. Then its own yields are unset."""
    for position, node in enumerate(block.statements):
        if any(failure in codes for failure in failures_in([node])):
            builder = _builder(block.statements[:position])
            code = _emit(builder, node, codes)
            rest = caught(Block(block.statements[position + 1 :], block.yields), codes)
            if isinstance(node, ir.Bound):
                rest.statements.insert(0, node)
            failed = Block([], [code, *(ir.Undefined(value.type) for value in block.yields)])
            results = list(map(merge_of, rest.yields, failed.yields))
            builder.emit(ir.If(builder.op("eq", code, 0), rest, failed, results))
            return Block(builder.block.statements, list(results))
    return Block(list(block.statements), [ZERO, *block.yields])


def _emit(builder: Builder, node: Statement, codes: Mapping[Failure, int]) -> Value:
    """Emit what tells whether the statement fails, and give the code."""
    op, code = builder.op, Value(INT)
    if isinstance(node, ir.Check):
        return builder.select(node.condition, ZERO, ir.integer(codes[node.failure]))
    if isinstance(node, ir.Bound):
        index, size = node.index, node.size
        inside = op("and", op("le", op("neg", size), index), op("lt", index, size))
        return builder.select(inside, ZERO, ir.integer(codes[node.failure]))
    if isinstance(node, ir.If):
        then, orelse = caught(node.then, codes), caught(node.orelse, codes)
        builder.emit(ir.If(node.condition, then, orelse, [code, *node.results]))
        return code
    assert isinstance(node, ir.Loop)
    assert not node.reverse
    body = caught(node.body, codes)
    inner = _builder(body.statements)
    goes_on, starts = inner.op("eq", body.yields[0], 0), ir.TRUE
    if node.alive is not None:
        goes_on = inner.op("and", goes_on, body.yields[node.alive + 1])
        starts = node.inits[node.alive]  # type: ignore[assignment]
    body.yields.insert(0, goes_on)
    carried, results = [Value(BOOL), Value(INT), *node.carried], [Value(BOOL), code, *node.results]
    builder.emit(ir.Loop(node.index, carried, [starts, ZERO, *node.inits], body, results, 0))
    return code


def watch_floats(
    statements: Sequence[Statement], names: Collection[str], failure: Failure
) -> list[Statement]:
    """With a check after each of these operations that it made no infinity or NaN of its own."""
    builder = _builder([])
    op = builder.op
    for node in statements:
        builder.emit(node)
        for block in ir.blocks_of(node):
            block.statements = watch_floats(block.statements, names, failure)
        if isinstance(node, ir.Compute) and node.op in names and ir.is_float(node.type):
            is_fine = op("lt", op("abs", node), math.inf)
            for arg in (arg for arg in node.args if ir.is_float(arg.type)):
                stays = op("and", op("eq", op("abs", arg), math.inf), op("eq", node, node))
                is_fine = op("or", is_fine, op("or", stays, op("ne", arg, arg)))
            if node.op == "div":
                is_fine = op("and", is_fine, op("ne", node.args[1], Const(0, node.type)))
            builder.check(is_fine, failure)
    return builder.block.statements
