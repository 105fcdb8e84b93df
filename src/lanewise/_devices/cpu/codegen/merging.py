"""Merges the lanes of a vectorised loop's sums and selections into the plain loop's results.

A state has a vector for each carried value, and then for each selection the passes that won.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce

from lanewise._compiler import ir
from lanewise._compiler.passes.reductions import NAN_CASES, Reductions, Selection
from lanewise._devices.cpu.codegen.llvm_text import Function, Operand, Variable, constant


def halve(f: Function, reductions: Reductions, state: list[Operand], lanes: int) -> list[Operand]:
    """Merge the halves of the state until it has only `lanes`."""
    while state and state[0].lanes > lanes:
        half = state[0].lanes // 2
        low, high = ([f.shuffle(x, x, range(k, k + half)) for x in state] for k in (0, half))
        state = list(low)
        for k, operation in reductions.operations.items():
            state[k] = _merge(f, operation, low[k], high[k])
        for place, selection in enumerate(reductions.selections, -len(reductions.selections)):
            wins = is_later = f.compare("sgt", high[place], low[place])
            if selection.key is not None:
                a, b = low[selection.key], high[selection.key]
                stands = f.binary("xor", takes(f, selection.cases, a, b), 1)
                beats = takes(f, selection.cases, b, a)
                wins = beats if selection.is_orderless else f.select(is_later, beats, stands)
            for k in (*selection.members, place):
                state[k] = f.select(wins, high[k], low[k])
    return state


def finish(
    f: Function, reductions: Reductions, state: list[Operand], inits: Sequence[Operand], lanes: int
) -> list[Operand]:
    """The loop's results. One register holds `lanes`."""
    sums = [k for k in reductions.operations if state[k].is_float]
    ends = list(state)
    for k, operation in reductions.operations.items():
        if k not in sums:
            ends[k] = fold(f, state[k], partial(_merge, f, operation))
    for place, selection in enumerate(reductions.selections, -len(reductions.selections)):
        chosen = _select(f, selection, state, state[place])
        for k, value in zip(selection.members, chosen, strict=True):
            ends[k] = value
    vectors = [fold(f, state[k], f.add, lanes) for k in sums]
    for k, total in zip(sums, across(f, vectors), strict=True):
        ends[k] = total
    for k, operation in reductions.operations.items():
        ends[k] = _merge(f, operation, inits[k], ends[k])
    return ends[: len(inits)]


def _select(
    f: Function, selection: Selection, state: list[Operand], winners: Operand
) -> list[Operand]:
    """Each member's value. Without a NaN, the best key is found first, and then who holds it."""

    def in_order() -> list[Operand]:
        merged = halve(f, Reductions({}, [selection]), [*state, winners], 1)
        return [f.extract(merged[k], 0) for k in selection.members]

    if selection.key is None:
        return in_order()
    keys, order = state[selection.key], {"less", "greater"} & selection.cases
    best = fold(f, keys, lambda a, b: f.select(takes(f, order, a, b), a, b))
    if selection.is_orderless:
        return [best]
    is_odd = f.reduce("or", f.compare("uno", keys, keys)) if keys.is_float else constant("i1", 0)
    is_alone = len(selection.members) == 1
    if is_alone and keys.is_float:
        # The two zeros are equal, so only the order of the passes tells which is kept.
        is_odd = f.binary("or", is_odd, f.compare("oeq", best, 0))
    results = [Variable(f, constant(state[k].element, 0)) for k in selection.members]
    for is_rare in f.either(is_odd, rare=True):
        if is_rare or is_alone:
            found = in_order() if is_rare else [best]
        else:
            holds = takes(f, {"equal"}, keys, f.spread(best, keys.lanes))
            name, never = ("smax", -2) if "equal" in selection.cases else ("smin", 2**31 - 1)
            never = ir.INT_MAX if never > 0 and winners.element == "i64" else never
            passes = f.select(holds, winners, never)
            lanes = f.cast(
                "bitcast", f.compare("eq", passes, f.reduce(name, passes)), f"i{keys.lanes}", 0
            )
            lane = f.call(f"llvm.cttz.{lanes.element}", lanes.element, [lanes, constant("i1", 1)])
            found = [f.extract(state[k], lane) for k in selection.members]
        for result, value in zip(results, found, strict=True):
            result.set(value)
    return [result.get() for result in results]


def fold(
    f: Function, x: Operand, merge: Callable[[Operand, Operand], Operand], lanes: int = 0
) -> Operand:
    """Merge its halves until it has only `lanes`, or is one number."""
    while x.lanes > max(lanes, 1):
        half = x.lanes // 2
        x = merge(*(f.shuffle(x, x, range(k, k + half)) for k in (0, half)))
    return x if lanes else f.extract(x, 0)


def takes(f: Function, cases: Collection[str], new: Operand, best: Operand) -> Operand:
    """Whether `new` stands to `best` in one of these ways."""
    orders = {"less": "lt", "equal": "eq", "greater": "gt"}
    found = [
        f.compare(("o" if new.is_float else "" if order == "eq" else "s") + order, new, best)
        for case, order in orders.items()
        if case in cases
    ]
    for case, are_nan in NAN_CASES.items():
        if case in cases and new.is_float:
            first, second = ("uno" if is_nan else "ord" for is_nan in are_nan)
            found.append(f.binary("and", f.compare(first, new, 0), f.compare(second, best, 0)))
    return reduce(partial(f.binary, "or"), found)


def _merge(f: Function, operation: str, a: Operand, b: Operand) -> Operand:
    if operation in ("min", "max"):
        return f.intrinsic(f"s{operation}", a, b)
    return f.add(a, b) if operation == "add" else f.binary(operation, a, b)


def _added(f: Function, terms: Sequence[Operand]) -> Operand:
    half = len(terms) // 2
    return f.add(_added(f, terms[:half]), _added(f, terms[half:])) if half else terms[0]


def across(f: Function, vectors: Sequence[Operand]) -> list[Operand]:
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
