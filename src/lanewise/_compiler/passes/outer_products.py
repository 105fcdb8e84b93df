"""Sets aside the outer products that items add to a shared matrix, as in the gradient of weights.

In `for j, k: total[j, k] += left[j] * right[k]`, an item then only hands over the two vectors. The
device collects those of many items, and adds them up as one matrix product.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.folding import identity
from lanewise._compiler.ir import INT, Array, Block, Compute, Const, Loop, Program, Statement, Value
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.recompute import count_of, is_counted, plain_steps_to, steps_to
from lanewise._compiler.rewriter import Rewriter

# A smaller matrix is added to faster where it lies.
_MIN_COLUMNS, _MIN_CELLS = 4, 128
# Each has vectors of its own waiting.
_MAX_MATRICES = 32


@dataclass(eq=False)
class OuterProduct:
    """The last loop of `nest` runs over the rows, and any others over a stack of matrices.

    `inner` runs over the columns, and has one of `stores`. If it is None, they have been unrolled
    along the axis `unrolled`. Each adds `scale` of the factors, whose operand `side` is the left.
    """

    nest: tuple[Loop, ...]
    inner: Loop | None
    stores: list[ir.Store]
    side: int
    unrolled: int = 0

    @property
    def array(self) -> Array:
        return self.stores[0].array

    @property
    def loops(self) -> tuple[Loop, ...]:
        return self.nest if self.inner is None else (*self.nest, self.inner)

    def factors(self, left: bool) -> list[Value]:
        place = self.side if left else 1 - self.side
        return [s.value.args[place] for s in self.stores if isinstance(s.value, Compute)]


@dataclass(eq=False)
class Ports:
    """Arrays that stand for the device's side of one product. They are only stored to.

    The indices of `begin` are the `depth` counts of matrices, rows and columns; then the first
    cell; then, for each count, the cell that is one step along it. `left` takes the counters up to
    the row's, and `right` has the column's in its place. A store to `end` hands the two over.
    """

    array: Array
    depth: int
    side: int
    begin: Array
    left: Array
    right: Array
    end: Array

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.begin, self.left, self.right, self.end


Products = Callable[[Program], dict[OuterProduct, Ports]]


def find_outer_products(
    program: Program, shared: Collection[Array], varying: Collection[Any] = ()
) -> list[OuterProduct]:
    """`shared` are summed outputs. Their cells must not depend on what is `varying`."""

    def is_regular(product: OuterProduct) -> bool:
        loops, indices = product.loops, product.stores[0].indices
        counts, outermost = [count_of(loop) for loop in loops], Induction(loops[0])
        counters = [loop.index for loop in loops]
        return (
            not any(value in varying for value in (*counts, *indices))
            and plain_steps_to(counts, outermost) is not None
            and _moves_in_lines(indices, plain_steps_to(indices, outermost, counters), counters)
            and math.prod(count.high for count in counts[: len(product.nest) - 1]) <= _MAX_MATRICES
        )

    def search(block: Block, around: tuple[Loop, ...]) -> Iterator[OuterProduct]:
        for node in block.statements:
            nest = (*around, node) if isinstance(node, Loop) and is_counted(node) else ()
            for product in _in_rows(nest[-1], shared) if nest else ():
                nests = (replace(product, nest=nest[first:]) for first in range(len(nest)))
                if widest := next(filter(is_regular, nests), None):
                    yield widest
            for inner in ir.blocks_of(node):
                yield from search(inner, nest)

    return list(search(program.body, ())) if shared else []


def _moves_in_lines(
    indices: Sequence[Value], steps: list[Statement] | None, counters: Sequence[Value]
) -> bool:
    """Whether each counter moves the cell, and by the same distance at every step."""
    follows = {counter: {counter} for counter in counters}
    for step in steps or ():
        assert isinstance(step, Compute)
        moving = [follows[arg] for arg in step.args if arg in follows]
        if len(moving) > {"add": 2, "sub": 2, "neg": 1, "mul": 1}.get(step.op, 0):
            return False
        if moving:
            follows[step] = set().union(*moving)
    moved = {counter for index in indices for counter in follows.get(index, ())}
    return steps is not None and len(moved) == len(counters)


def _products_in(loop: Loop, shared: Collection[Array]) -> list[tuple[ir.Store, Compute]]:
    return [
        (node, node.value)
        for node in loop.body.statements
        if isinstance(node, ir.Store) and node.array in shared
        if isinstance(node.value, Compute) and node.value.op == "scale"
    ]


def _in_rows(rows: Loop, shared: Collection[Array]) -> Iterator[OuterProduct]:
    inner = [n for n in rows.body.statements if isinstance(n, Loop) and is_counted(n)]
    if not any(_products_in(loop, shared) for loop in (rows, *inner)):
        return
    induction, height = Induction(rows), rows.index.high + 1
    for loop in inner:
        width, own = loop.index.high + 1, Induction(loop)
        for store, product in _products_in(loop, shared) if _is_large(height, width) else ():
            for side in range(2):
                left = steps_to([product.args[side]], own)
                right = steps_to([product.args[1 - side]], induction, [loop.index])
                if left is not None and right is not None:
                    yield OuterProduct((rows,), loop, [store], side)
                    break
    runs: dict[Any, list[ir.Store]] = defaultdict(list)
    for store, product in _products_in(rows, shared):
        fixed = [axis for axis, index in enumerate(store.indices) if isinstance(index, Const)]
        sides = [k for k in range(2) if steps_to([product.args[1 - k]], induction) is not None]
        if fixed and sides:
            others = [identity(x) for axis, x in enumerate(store.indices) if axis != fixed[-1]]
            runs[sides[0], fixed[-1], product.args[sides[0]], store.array, *others].append(store)
    for (side, axis, *_), stores in runs.items():
        stores.sort(key=lambda store: store.indices[axis].low)
        columns = [store.indices[axis].low - stores[0].indices[axis].low for store in stores]
        if columns == list(range(len(stores))) and _is_large(height, len(stores)):
            yield OuterProduct((rows,), None, stores, side, axis)


def _is_large(rows: int, columns: int) -> bool:
    return min(rows, columns) >= _MIN_COLUMNS and rows * columns >= _MIN_CELLS


def defer_outer_products(program: Program, choose: Products) -> Program:
    """The ports become further outputs."""
    ports = choose(program)
    if not ports:
        return program
    made = _Deferrer(ports).rewrite(program)
    added = [array for own in ports.values() for array in own.arrays]
    return remove_dead_code(replace(made, outputs=made.outputs + added))


def ports_of(product: OuterProduct) -> Ports:
    array, depth = product.array, len(product.nest) + 1

    def port(name: str, rank: int, type_: str) -> Array:
        shape = (ir.integer(ir.INT_MAX),) * rank
        return Array(f"{name} of {array.name}", "output", type_, type_, shape)

    return Ports(
        array,
        depth,
        product.side,
        port("begin", depth + (depth + 1) * len(array.shape), INT),
        port("left", depth - 1, array.type),
        port("right", depth - 1, array.type),
        port("end", 0, INT),
    )


class _Deferrer(Rewriter):
    def __init__(self, ports: dict[OuterProduct, Ports]) -> None:
        super().__init__()
        self.ports = ports
        self.replaced = {store: product for product in ports for store in product.stores}

    def store(self, old: ir.Store) -> None:
        product = self.replaced.get(old)
        if product is None:
            super().store(old)
        elif product.inner is None and old is product.stores[0]:
            self.hand_left(product, [])

    def loop(self, old: Loop) -> None:
        outermost = [product for product in self.ports if product.nest[0] is old]
        for product in outermost:
            self.begin(product)
        super().loop(old)
        for product in self.ports:
            if product.inner is old:
                steps = steps_to(product.factors(left=True), Induction(old))
                self.if_it_ran(old, self.hand_left, product, steps)
            elif product.nest[-1] is old:
                self.if_it_ran(old, self.hand_right, product)
        for product in outermost:
            self.builder.store(self.ports[product].end, [], ir.integer(0))

    def if_it_ran(self, loop: Loop, action: Any, *arguments: Any) -> None:
        ran = self.builder.op("lt", 0, self.value(count_of(loop)))
        self.builder.branch(ran, lambda: action(*arguments))

    def again(self, steps: Sequence[Statement] | None, values: Sequence[Value]) -> list[Value]:
        assert steps is not None
        return self.block(Block(list(steps), list(values)))

    def begin(self, product: OuterProduct) -> None:
        induction, indices = Induction(product.nest[0]), product.stores[0].indices
        counts = [count_of(loop) for loop in product.loops]
        counts = self.again(steps_to(counts, induction), counts)
        counters = [loop.index for loop in product.loops]
        steps, cells = steps_to(indices, induction, counters), []
        for moved in (None, *counters):
            self.bind(counters, [ir.integer(counter is moved) for counter in counters])
            cells += self.again(steps, indices)
        if product.inner is None:
            counts.append(ir.integer(len(product.stores)))
            first = enumerate(cells[: len(indices)])
            cells += [self.builder.op("add", x, int(k == product.unrolled)) for k, x in first]
        self.builder.store(self.ports[product].begin, counts + cells, ir.integer(0))

    def hand_left(self, product: OuterProduct, steps: Sequence[Statement] | None) -> None:
        (factor,) = self.again(steps, product.factors(left=True)[:1])
        cell = self.each(loop.index for loop in product.nest)
        self.builder.store(self.ports[product].left, cell, factor)

    def hand_right(self, product: OuterProduct) -> None:
        (*outer, rows), inner, factors = product.nest, product.inner, product.factors(left=False)
        induction, port = Induction(rows), self.ports[product].right
        matrix = self.each(loop.index for loop in outer)
        if inner is None:
            for column, factor in enumerate(self.again(steps_to(factors, induction), factors)):
                self.builder.store(port, [*matrix, ir.integer(column)], factor)
            return

        def body(column: Value, _: list[Value]) -> None:
            self.define(inner.index, column)
            (factor,) = self.again(steps_to(factors, induction, [inner.index]), factors)
            self.builder.store(port, [*matrix, column], factor)

        (count,) = self.again(steps_to([count_of(inner)], induction), [count_of(inner)])
        self.builder.loop(count, [], body)
