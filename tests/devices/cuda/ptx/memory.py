"""The memory that one launch may touch, with a log of its accesses."""

import ctypes

import numpy as np
from emulator import KernelFault

# No process has addresses this high, so tables and local arrays cannot meet a real array.
_MADE_UP = 2**60
_GAP = 4096
# Each block's shared memory has a window here. Its own addresses are offsets in that window.
_SHARED, _WINDOW = 2**59, 2**32


class Memory:
    """A copy of the arrays at `spans`, then the shared memory, the tables and the local arrays."""

    def __init__(self, spans, module, block_of_thread):
        self.spans, self.log, self.symbols = spans, [], {}
        blocks = [(low, ctypes.string_at(low, high - low)) for low, high in spans]
        threads, offsets, offset = len(block_of_thread), {}, _GAP
        self.windows = _SHARED + _WINDOW * block_of_thread.astype(np.int64)
        for name, size in module.shared_sizes.items():
            self.symbols[name], offsets[offset] = np.full(threads, offset, np.uint64), size
            offset += _rounded(size) + _GAP
        for window in np.unique(self.windows).tolist() if offsets else ():
            blocks += [(window + offset, b"\xab" * size) for offset, size in offsets.items()]
        address = _MADE_UP
        for name, contents in module.tables.items():
            self.symbols[name] = np.full(threads, address, np.uint64)
            blocks.append((address, contents))
            address += _rounded(len(contents)) + _GAP
        for name, size in module.local_sizes.items():
            step = _rounded(size) + _GAP
            starts = range(address, address + threads * step, step)
            self.symbols[name] = np.array(starts, np.uint64)
            blocks += [(start, b"\xab" * size) for start in starts]
            address = starts.stop
        # The empty block at address 0 owns every stray pointer below the others.
        self._lows = np.array([0, *(low for low, _ in blocks)])
        self._highs = np.array([0, *(low + len(contents) for low, contents in blocks)])
        # Each block keeps its alignment in the copy, so the copy can be viewed as any type.
        copy, shifts = bytearray(), [0]
        for low, contents in blocks:
            copy += bytes((low - len(copy)) % 16)
            shifts.append(len(copy) - low)
            copy += contents
        self._shifts = np.array(shifts)
        self.bytes = np.frombuffer(copy.ljust(_rounded(len(copy))), np.uint8)

    def locate(self, access):
        """Checks and logs an access, and gives its offsets in `bytes`."""
        addresses, size = access.addresses, access.size
        block = np.searchsorted(self._lows, addresses, "right") - 1
        if ((addresses < 0) | (addresses + size > self._highs[block])).any():
            raise KernelFault(f"an access outside every array: {access.instruction}")
        if (addresses % size).any():
            raise KernelFault(f"a misaligned access: {access.instruction}")
        if addresses.min() < _MADE_UP:
            self.log.append(access)
        return addresses + self._shifts[block]

    def copy_back(self):
        for (low, high), shift in zip(self.spans, self._shifts[1:], strict=False):
            contents = self.bytes[low + shift : high + shift].tobytes()
            # An input may be in read-only memory.
            if contents != ctypes.string_at(low, high - low):
                ctypes.memmove(low, contents, high - low)


def _rounded(size):
    return -(-size // 16) * 16
