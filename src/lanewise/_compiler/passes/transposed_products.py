"""Turns the gradient that goes back through a matrix into sums that stay in registers.

`for j, k: out[k] += t[j] * matrix[j, k]` loads and stores for every term. With its loops swapped,
it is a product like the one that it derives from, which `jam` then makes as fast.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

from lanewise._compiler import ir
from lanewise._compiler.ir import Array, Block, Compute, Const, Loop, Program, Value
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.induction import Induction
from lanewise._compiler.passes.recompute import count_of, is_counted, steps_to
from lanewise._compiler.rewriter import Rewriter

_MIN_TERMS = 4


class _Product(NamedTuple):
    """The steps make `t` after the inner loop, and the cell and the matrix's entry after both."""

    outer: Loop
    inner: Loop
    store: ir.Store
    t: Block
    cell: Block
    entry: Block


def swap_transposed_products(
    program: Program, find_varying: Callable[[Program], Collection[Any]]
) -> Program:
    """Loops whose counts vary between lanes are left alone."""
    found = [
        product
        for outer in ir.walk(*program.body.statements)
        if isinstance(outer, Loop) and is_counted(outer) and outer.index.high + 1 >= _MIN_TERMS
        for inner in outer.body.statements
        if isinstance(inner, Loop) and is_counted(inner)
        for product in _find(outer, inner)
    ]
    varying = find_varying(program) if found else ()
    found = [each for each in found if each.outer not in varying and each.inner not in varying]
    return remove_dead_code(_Swapper(found).rewrite(program)) if found else program


def _find(outer: Loop, inner: Loop) -> Iterator[_Product]:
    for store in inner.body.statements:
        if not isinstance(store, ir.Store) or getattr(store.value, "op", "") != "scale":
            continue
        assert isinstance(store.value, Compute)
        induction, (t, entry) = Induction(outer), store.value.args
        only_adds = all(getattr(n, "mode", "") == "sum" for n in induction.accesses[store.array])
        to_t = steps_to([t], Induction(inner))
        to_cell = steps_to(store.indices, induction, [inner.index])
        to_entry = steps_to([entry], induction, [outer.index, inner.index])
        if to_t is None or to_cell is None or to_entry is None or store.array in induction.own:
            continue
        # Anything else would be computed again for every term.
        is_loaded = not any(isinstance(n, Compute) and ir.is_float(n.type) for n in to_entry)
        if only_adds and is_loaded and steps_to([count_of(inner)], induction) is not None:
            cell = Block(to_cell, list(store.indices))
            yield _Product(outer, inner, store, Block(to_t, [t]), cell, Block(to_entry, [entry]))


class _Swapper(Rewriter):
    def __init__(self, products: list[_Product]) -> None:
        super().__init__()
        self.products = products
        self.kept: dict[ir.Store, Array] = {}

    def store(self, old: ir.Store) -> None:
        if old not in self.kept:
            super().store(old)

    def loop(self, old: Loop) -> None:
        builder = self.builder
        for product in self.products:
            if product.outer is old:
                length = builder.op("max", self.value(count_of(old)), 0)
                self.kept[product.store] = builder.scratch("t", product.store.array.type, [length])
        super().loop(old)
        for product in self.products:
            if old is product.inner or old is product.outer:
                action = self.keep if old is product.inner else self.multiply
                ran = builder.op("lt", 0, self.value(count_of(old)))
                builder.branch(ran, partial(action, product))

    def keep(self, product: _Product) -> None:
        (t,) = self.block(product.t)
        self.builder.store(self.kept[product.store], [self.value(product.outer.index)], t)

    def multiply(self, product: _Product) -> None:
        builder, (outer, inner, store, *_) = self.builder, product

        def total(op: str) -> list[Value]:
            def term(row: Value, carried: list[Value]) -> list[Value]:
                self.define(outer.index, row)
                factors = builder.load(self.kept[store], [row]), *self.block(product.entry)
                return [builder.op("sum", carried[0], builder.op(op, *factors))]

            return builder.loop(self.value(count_of(outer)), [Const(0, store.array.type)], term)

        def one(column: Value, _: list[Value]) -> None:
            self.define(inner.index, column)
            # `scale` differs from a plain product only where that gives NaN.
            plain = total("mul")
            (mended,) = builder.branch(
                builder.op("ne", plain[0], plain[0]), partial(total, "scale"), plain.copy
            )
            builder.store(self.array(store.array), self.block(product.cell), mended, "sum")

        count = count_of(inner)
        (width,) = self.block(Block(steps_to([count], Induction(outer)) or [], [count]))
        builder.loop(width, [], one)
