"""A shortcut for shared sums in which no cell gets more than one term, as from ragged groups.

Only the data can show that. So all threads store their terms straight into the output, and count
those that are not zero. If as many cells are then not zero, no term was lost. Otherwise the call
runs again with copies, which give the same bits wherever both ways are right.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise._devices.cpu.dispatch import Dispatch
from lanewise._devices.cpu.summed_outputs import SummedOutput


class ExclusiveSums:
    """`direct` stores to `outputs`. `with_copies` runs the same job without the shortcut."""

    def __init__(
        self,
        direct: Dispatch,
        outputs: Sequence[SummedOutput],
        with_copies: Callable[[Sequence[int], Sequence[float]], Any],
    ) -> None:
        self.direct, self.outputs, self.with_copies = direct, outputs, with_copies
        self.is_hopeless = False

    def run(self, addresses: Sequence[int], floats: Sequence[float]) -> Any:
        if not self.is_hopeless:
            targets = [output.target(addresses[output.number]) for output in self.outputs]
            for target in targets:
                target.fill(0)
            terms = ctypes.c_int64(0)
            if not self.direct.attempt(addresses, floats, ctypes.addressof(terms)):
                if terms.value == sum(np.count_nonzero(x.view(f"i{x.itemsize}")) for x in targets):
                    return None
                # Other sums would be cut differently, and their bits must not depend on the past.
                self.is_hopeless = not self.direct.sums
        return self.with_copies(addresses, floats)
