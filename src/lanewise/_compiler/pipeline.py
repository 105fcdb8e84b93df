"""Every pass, in the order in which a program meets them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from lanewise._compiler.ir import Program
from lanewise._compiler.passes.accumulators import MAX_PLAIN_TERMS, mark_accumulators, sum_in_blocks
from lanewise._compiler.passes.attached import count_derivative
from lanewise._compiler.passes.carried_ranges import bound_carried_integers
from lanewise._compiler.passes.cell_sums import CellSum, accumulate_in_registers, widen_cell_sums
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.expand import Definitions, expand_operations
from lanewise._compiler.passes.footprints import UNKNOWN, Footprint
from lanewise._compiler.passes.fusion import fuse_loops
from lanewise._compiler.passes.guards import remove_guards
from lanewise._compiler.passes.inner_loops import hoist_bounds, narrow_loops, trust_indices
from lanewise._compiler.passes.jam import jam_loops
from lanewise._compiler.passes.lift import Liftable, lift
from lanewise._compiler.passes.outer_products import Products, defer_outer_products
from lanewise._compiler.passes.outputs import drop_dead_fills, settle
from lanewise._compiler.passes.paired_draws import pair_draws
from lanewise._compiler.passes.promote import promote_arrays
from lanewise._compiler.passes.tapes import index_tapes
from lanewise._compiler.passes.transposed_products import swap_transposed_products
from lanewise._compiler.passes.unroll import (
    SizeRanges,
    specialize,
    unroll_short_whiles,
    unroll_triangles,
)
from lanewise._compiler.passes.winners import isolate_winners
from lanewise._errors import KernelError

# Each is called with a pass's name and its result. The tests check the IR here.
after_each_pass: list[Callable[[str, Program], None]] = []


def after_translation(program: Program, *first: Callable[[Program], Program]) -> Program:
    return _run(program, *first, remove_dead_code, mark_accumulators)


def before_reverse_mode(program: Program) -> Program:
    return _run(program, remove_guards, fuse_loops, isolate_winners, remove_dead_code)


def before_forward_mode(program: Program) -> Program:
    return _run(program, remove_guards)


def after_differentiation(program: Program) -> Program:
    return _run(program, count_derivative, remove_dead_code, mark_accumulators)


def for_sizes(program: Program, sizes: SizeRanges) -> Program:
    """The result may still be differentiated."""
    baked = partial(specialize, sizes=sizes)
    return _run(program, baked, promote_arrays, remove_dead_code, accumulate_in_registers)


def lifted(program: Program, liftable: Liftable) -> Program:
    return _run(program, partial(lift, liftable=liftable))


def for_device(program: Program, summed: Sequence[bool], footprint: Footprint = UNKNOWN) -> Program:
    """`summed` says which outputs the items share. Each device schedules the result."""
    return _run(
        program,
        *([trust_indices] if footprint.in_range else []),
        index_tapes,
        partial(settle, summed=summed, covered=footprint.covered),
        drop_dead_fills,
    )


def for_cpu(
    program: Program,
    block: int,
    cell_sums: Sequence[CellSum],
    lanes: bool,
    sums: int,
    math: Definitions,
    products: Products = lambda _: {},
    varying: Callable[[Program], Collection[Any]] = lambda _: (),
) -> Program:
    """With `lanes`, each lane has an item, and `varying` finds what differs between them.

    The registers have room for `sums` running totals. The device adds up the `products`.
    """
    across = [
        partial(defer_outer_products, choose=products),
        partial(swap_transposed_products, find_varying=varying),
        unroll_short_whiles,
    ]
    within = [narrow_loops, remove_dead_code, unroll_triangles, hoist_bounds]
    return _run(
        program,
        partial(widen_cell_sums, sums=cell_sums),
        *(across if lanes else within),
        partial(jam_loops, sums=sums, lanes=lanes),
        partial(sum_in_blocks, block=block, past=MAX_PLAIN_TERMS),
        *([pair_draws] if lanes else []),
        partial(expand_operations, definitions=math),
        bound_carried_integers,
        remove_dead_code,
    )


def for_cuda(program: Program, block: int, cell_sums: Sequence[CellSum] = ()) -> Program:
    """A long sum is made `block` terms at a time, or in float64 if it is among the `cell_sums`."""
    widen = partial(widen_cell_sums, sums=cell_sums)
    return _run(program, widen, partial(sum_in_blocks, block=block), remove_dead_code)


def _run(program: Program, *passes: Callable[[Program], Program]) -> Program:
    for each in passes:
        with refusing_deep_nests(program):
            program = each(program)
        for hook in after_each_pass:
            hook(getattr(each, "func", each).__name__, program)
    return program


@contextmanager
def refusing_deep_nests(program: Program) -> Iterator[None]:
    """A pass recurses into blocks, and each `elif` or early `return` makes one more level."""
    try:
        yield
    except RecursionError:
        raise KernelError(
            f"{program.name}: its branches are nested too deeply, counting each elif and each "
            "early return as a level; keep to 100, or look the cases up in a tuple"
        ) from None
