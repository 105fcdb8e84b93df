"""A loop that only sums along rows, as whole vectors.

LLVM would vectorise it too, but it leaves up to 31 terms to slower loops and gives up on short
rows. Here the last vector overlaps the one before, with the repeated terms masked.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise._compiler import ir
from lanewise._compiler.ir import Compute, Load, Loop, Value
from lanewise._compiler.passes.accumulators import accumulators
from lanewise._devices.cpu.codegen.llvm_text import Function, Operand, Variable, constant, vector

# Enough to hide the wait for a multiply-add.
_CHAINS, _MAX_COPIES = 8, 4

# (the first of a vector of passes, the totals so far) -> the totals after them
Passes = Callable[[Operand, list[Operand]], list[Operand]]


def row_reads(loop: Loop) -> list[Load]:
    """The loads that step along their last axis. Empty unless that is all that the index does."""
    if loop.index.count is None or loop.alive is not None or not loop.carried:
        return []
    places: set[Value] = {loop.index}
    spread: set[Value] = set(loop.carried)
    reads = []
    for node in loop.body.statements:
        if not isinstance(node, Compute | Load):
            return []
        operands = ir.operands(node)
        moving = [k for k, operand in enumerate(operands) if operand in places]
        is_spread = not spread.isdisjoint(operands)
        if isinstance(node, Load) and not is_spread and moving == [len(operands) - 1]:
            reads.append(node)
            spread.add(node)
        elif isinstance(node, Compute) and not is_spread and node.op == "add" and len(moving) == 1:
            places.add(node)
        elif moving or (is_spread and isinstance(node, Load)):
            return []
        elif is_spread:
            spread.add(node)
    return reads if len(accumulators(loop)) == len(loop.carried) else []


def sum_in_vectors(
    f: Function, count: Operand, inits: Sequence[Operand], lanes: int, passes: Passes
) -> list[Operand]:
    """`count` is at least `lanes`."""
    copies = min(max(_CHAINS // len(inits), 1), _MAX_COPIES)
    if count.text.isdigit():
        copies = min(copies, max(int(count.text) // (2 * lanes), 1))
    totals = [[Variable(f, constant(x.element, -0.0), lanes) for x in inits] for _ in range(copies)]
    done = f.sub(count, f.binary("urem", count, copies * lanes))
    with f.count(done, copies * lanes) as start:
        for number, own in enumerate(totals):
            ends = passes(f.add(start, number * lanes), [total.get() for total in own])
            for total, end in zip(own, ends, strict=True):
                total.set(end)
    sums = totals[0]
    for k, total in enumerate(sums):
        total.set(_added(f, [own[k].get() for own in totals]))
    with f.count(f.sub(count, done), lanes) as past:
        wanted = f.add(done, past)
        start = f.intrinsic("smin", wanted, f.sub(count, lanes))
        repeated = f.cast("trunc", f.sub(wanted, start), "i32")
        is_new = f.compare("sge", vector("i32", range(lanes)), repeated)
        before = [total.get() for total in sums]
        for total, old, new in zip(sums, before, passes(start, before), strict=True):
            total.set(f.select(is_new, new, old))
    found = _across(f, [total.get() for total in sums])
    return [f.add(init, total) for init, total in zip(inits, found, strict=True)]


def _added(f: Function, terms: Sequence[Operand]) -> Operand:
    half = len(terms) // 2
    return f.add(_added(f, terms[:half]), _added(f, terms[half:])) if half else terms[0]


def _across(f: Function, vectors: Sequence[Operand]) -> list[Operand]:
    """Each one's lanes added up, all in one order. Those of a type share their shuffles."""
    found: dict[int, Operand] = {}
    for element in dict.fromkeys(x.element for x in vectors):
        numbers = [k for k, x in enumerate(vectors) if x.element == element]
        block = 4 if element == "float" else 2
        for first in range(0, len(numbers), block):
            own = numbers[first : first + block]
            sums = _block_of_sums(f, [vectors[k] for k in own], block)
            found.update((k, f.extract(sums, place)) for place, k in enumerate(own))
    return [found[k] for k in range(len(vectors))]


def _block_of_sums(f: Function, vectors: list[Operand], block: int) -> Operand:
    """Neighbours are added within each 16 bytes, as pairs of vectors merge, and then the blocks."""
    lanes = vectors[0].lanes
    evens = [
        start + side + k
        for start in range(0, lanes, block)
        for side in (0, lanes)
        for k in range(0, block, 2)
    ]
    for _ in range(block // 2):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [
            f.add(f.shuffle(a, b, evens), f.shuffle(a, b, [k + 1 for k in evens])) for a, b in pairs
        ]
    (sums,) = vectors
    starts = range(0, lanes, block)
    return _added(f, [f.shuffle(sums, sums, range(start, start + block)) for start in starts])
