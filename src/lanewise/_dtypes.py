"""The element types that compile, by name, so that no array library is needed to speak of them."""

ITEMSIZE = {
    "bool": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "uint8": 1,
    "uint16": 2,
    "uint32": 4,
    "uint64": 8,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
# Kernels compute on complex numbers as on pairs of floats.
PARTS = {"complex64": "float32", "complex128": "float64"}
COMPLEX = {part: whole for whole, part in PARTS.items()}
# The types that have derivatives.
INEXACT = (*FLOATS, *PARTS)


def value_type(dtype: str) -> str:
    """The type in which arithmetic on elements of `dtype` runs."""
    if dtype in HALVES:
        return "float32"
    return dtype if dtype in INEXACT or dtype == "bool" else "int64"


def integer_limits(dtype: str) -> tuple[int, int]:
    bits = 8 * ITEMSIZE[dtype]
    if dtype.startswith("u"):
        return 0, 2**bits - 1
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
