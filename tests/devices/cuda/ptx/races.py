"""Finds data races in the log of a launch's accesses, whatever order its threads ran in.

Two accesses are ordered if one thread makes both, or if two lanes of a warp make them with a
`__syncwarp` in between. Nothing else orders them: not a shuffle, and not an atomic operation.
"""

from typing import NamedTuple

import numpy as np
from emulator import KernelFault

WARP = 32
# A CONSTANT read is `ld.global.nc`, whose cache does not see any store of the same launch.
READ, WRITE, ATOMIC, CONSTANT = 1, 2, 4, 8


class Access(NamedTuple):
    """One instruction, run by some threads. `barriers` counts those that each has passed."""

    instruction: str
    kind: int
    size: int
    addresses: np.ndarray
    threads: np.ndarray
    barriers: np.ndarray


def check(log):
    if not log:
        return
    cell, thread, barriers, source = _by_cell(log)
    kind = np.array([access.kind for access in log])[source]

    def complain(problem, groups):
        if groups:
            involved = {log[number].instruction: None for number in source[groups[0]]}
            threads = np.unique(thread[groups[0]])[:8].tolist()
            raise KernelFault("\n".join([f"{problem}, in threads {threads}:", *involved]))

    def are_stale(kinds, _):
        return (kinds & CONSTANT != 0) & (kinds & (WRITE | ATOMIC) != 0)

    def conflict(kinds, is_shared):
        return is_shared & ((kinds & WRITE != 0) | (kinds & (READ | ATOMIC) == READ | ATOMIC))

    warp = thread // WARP
    complain("a cell is written and also read as a constant", _find([cell], warp, kind, are_stale))
    complain("a race between warps", _find([cell], warp, kind, conflict))
    complain("a race between lanes", _find([cell, warp, barriers], thread, kind, conflict))


def _by_cell(log):
    """A row for each access to a cell that something changes. A cell is the smallest access."""
    unit = min(access.size for access in log)
    counts = [len(access.threads) for access in log]
    source = np.repeat(np.arange(len(log)), counts)
    address = np.concatenate([access.addresses for access in log])
    thread = np.concatenate([access.threads for access in log])
    barriers = np.concatenate([access.barriers for access in log])
    widths = np.array([access.size // unit for access in log])[source]
    row = np.repeat(np.arange(len(source)), widths)
    cell = address[row] // unit + np.arange(len(row)) - (np.cumsum(widths) - widths)[row]
    changes = np.array([access.kind in (WRITE, ATOMIC) for access in log])[source[row]]
    matters = np.isin(cell, cell[changes])
    row = row[matters]
    return cell[matters], thread[row], barriers[row], source[row]


def _find(keys, party, kind, is_faulty):
    """Groups the rows by `keys`. Gives the rows of the first faulty group, in a list, if any is.

    `is_faulty` takes the kinds of access in each group, and whether it has several parties.
    """
    if not len(party):
        return []
    order = np.lexsort(keys)
    differs = np.any([np.diff(key[order]) != 0 for key in keys], 0)
    starts = np.flatnonzero([True, *differs])
    party = party[order]
    is_shared = np.minimum.reduceat(party, starts) != np.maximum.reduceat(party, starts)
    faulty = np.flatnonzero(is_faulty(np.bitwise_or.reduceat(kind[order], starts), is_shared))
    ends = np.append(starts[1:], len(order))
    return [order[starts[k] : ends[k]] for k in faulty[:1]]
