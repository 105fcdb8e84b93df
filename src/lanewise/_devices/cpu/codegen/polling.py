"""Which loops may run for so long that they have to look for Ctrl-C."""

from __future__ import annotations

from lanewise._compiler import ir
from lanewise._compiler.cost import evaluate
from lanewise._compiler.ir import Block, Loop, Program

_MAX_STEPS = 2**20
# Slices are sized as if a loop that follows the data were short, so it may not be much longer.
MAX_PASSES = 256


def polled_loops(program: Program) -> dict[Loop, int]:
    """Each with the most steps of one pass, leaving out the long loops inside it."""
    found = {}
    sizes = dict.fromkeys(program.sizes.values(), 1)

    def most_steps(block: Block) -> int:
        total = 1
        for node in block.statements:
            if not isinstance(node, Loop):
                total += 1 + sum(map(most_steps, ir.blocks_of(node)))
                continue
            sizes[node.index] = 1
            count, passes, steps = node.index.count, node.index.high + 1, most_steps(node.body)
            follows_data = evaluate(count, sizes) is None
            if passes * steps > _MAX_STEPS or (follows_data and passes > MAX_PASSES):
                found[node], passes = steps, 0
            total += 1 + passes * steps
        return total

    most_steps(program.body)
    return found
