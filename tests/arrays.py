"""The layouts and libraries that the operator table is run over, and the checks they share."""

import ctypes
import mmap

import numpy as np
import torch

TOLERANCE = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-5, "complex64": 2e-5}


def plain(x):
    if isinstance(x, torch.Tensor):
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
    return np.asarray(x)


def dtype_name(x):
    return x.dtype.name if hasattr(x.dtype, "name") else str(x.dtype).removeprefix("torch.")


def widen(x):
    x = plain(x)
    return x.astype({"f": np.float64, "c": np.complex128}.get(x.dtype.kind, x.dtype))


def assert_matches(got, expected, dtype=None):
    """To the precision of `dtype`, or else of its own type. Integers must be equal."""
    tolerance = TOLERANCE.get(dtype or dtype_name(got), 1e-12)
    got = plain(got)
    assert got.shape == np.shape(expected)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:
        scale = np.abs(expected).max(initial=0)
        np.testing.assert_allclose(widen(got), expected, rtol=tolerance, atol=tolerance * scale)


def check_row(row, inputs, **more):
    """The row gives the right answer, in the inputs' library, and leaves them as they were."""
    before = [plain(x).copy() for x in inputs]
    got = row(*inputs, **more)
    is_tensor = any(isinstance(x, torch.Tensor) for x in inputs)
    assert isinstance(got, torch.Tensor if is_tensor else np.ndarray | np.generic)
    assert_matches(got, row.expected(*map(widen, before)))
    for x, original in zip(inputs, before, strict=True):
        np.testing.assert_array_equal(plain(x), original)
    return got


def filled(view, x):
    view[...] = x
    return view


def stepped(x):
    whole = np.full([2 * n + 1 for n in x.shape], 77, x.dtype)
    return filled(whole[(slice(1, None, 2),) * x.ndim], x)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    return filled(np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape), x)


def in_records(x):
    """Its strides are no multiple of its elements' size."""
    return filled(np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])["value"], x)


def zero_strides(x):
    return np.broadcast_to(x[:1], x.shape)


NUMPY_LAYOUTS = {
    "fortran": np.asfortranarray,
    "stepped": stepped,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only": read_only,
    "unaligned": unaligned,
    "records": in_records,
}
TORCH_LAYOUTS = {
    "fortran": lambda x: torch.from_numpy(np.asfortranarray(x)),
    "stepped": lambda x: torch.from_numpy(stepped(x)),
    "offset": lambda x: torch.from_numpy(np.stack([x + 1, x]))[1],
    "negated": lambda x: torch._neg_view(torch.from_numpy(-x)),
}
LIBRARIES = {"numpy": np.asarray, "torch": torch.as_tensor}


def against_protected_page(x, side):
    """A copy that starts or ends at a page which nothing may read or write."""
    page = mmap.PAGESIZE
    size = -(-x.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    for start in (0, page + size):
        assert protect(memory.ctypes.data + start, page, 0) == 0
    start = page if side == "start" else page + size - x.nbytes
    return filled(memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape), x)
