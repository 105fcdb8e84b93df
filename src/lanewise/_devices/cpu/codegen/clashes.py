"""Finds the loops that LLVM's vectoriser must be kept from, since their passes may share a cell.

It knows that `sums[j // 2] += x` is unsafe. But where other accesses make it test for overlap at
run time, LLVM 22 forgets that, and lanes that meet in a cell lose all their terms but one.
"""

from __future__ import annotations

from lanewise._compiler import ir
from lanewise._compiler.passes.induction import Induction


def passes_may_clash(loop: ir.Loop) -> bool:
    induction = Induction(loop)

    def is_plain(store: ir.Store) -> bool:
        rates = [induction.rate(index) for index in store.indices]
        return None not in rates and (any(rates) or induction.inner.isdisjoint(store.indices))

    return any(
        (store.mode != "set" or len(accesses) > 1) and not is_plain(store)
        for accesses in induction.accesses.values()
        for store in accesses
        if isinstance(store, ir.Store)
    )


def items_may_clash(program: ir.Program) -> bool:
    """Items share their scratch, and their summed outputs."""
    return any(
        (node.array.summed or node.array.role == "scratch")
        and not all(isinstance(index, ir.Const) for index in node.indices)
        for node in ir.walk(*program.body.statements)
        if isinstance(node, ir.Store)
    )
