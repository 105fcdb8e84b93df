"""Functions that mean something special in a kernel, and most of which also run as Python."""

import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


def grid(*sizes: int) -> Iterable[Any]:
    """Visit every index of `sizes`, promising that the iterations are independent.

    In a kernel, this lets one large item use every core or GPU thread. `+=` into a shared cell is
    still right. One size gives integers, and several give tuples.

    >>> import lanewise as lw
    >>> list(lw.grid(2, 2))
    [(0, 0), (0, 1), (1, 0), (1, 1)]
    """
    if not sizes:
        raise TypeError("grid: expected at least one size, got none")
    return range(sizes[0]) if len(sizes) == 1 else itertools.product(*map(range, sizes))


def detach(x: Any) -> Any:
    """A copy of the number or array `x`, which derivatives treat as a constant.

    >>> import lanewise as lw
    >>> lw.detach(2.0)
    2.0
    """
    if (jax := sys.modules.get("jax")) and isinstance(x, jax.Array):
        return jax.lax.stop_gradient(x)
    x = x.detach() if hasattr(x, "detach") else x
    if hasattr(x, "clone"):
        return x.clone()
    return x.copy() if getattr(x, "ndim", 0) or isinstance(x, np.ndarray) else x


def significand_bits(x: Any) -> int:
    """24 or 53, by the floating type of `x`; a constant in compiled code."""
    return 24 if isinstance(x, np.float32) else 53


# The functions that `elementary` and the search are written with, and each one's operation.
OPERATION_NAMES: dict[Any, str] = {}


def _operation(name: str) -> Callable[..., float]:
    def function(*operands: Any) -> float:
        raise TypeError(f"{name}: expected to be compiled, got a call from Python")

    OPERATION_NAMES[function] = name
    return function


where, multiply_add, fused = map(_operation, ("select", "multiply_add", "fused"))
bits_and, bits_or, bits_xor = map(_operation, ("bits_and", "bits_or", "bits_xor"))
bits_add, bits_sub = map(_operation, ("bits_add", "bits_sub"))
bits_shl, bits_shr = map(_operation, ("bits_shl", "bits_shr"))
has_bits: Callable[..., Any] = _operation("has_bits")
has_avx512: Callable[..., Any] = _operation("has_avx512")
getexp, getmant, scalef = map(_operation, ("getexp", "getmant", "scalef"))
sin_if, cos_if, tan_if = map(_operation, ("sin_if", "cos_if", "tan_if"))
fmod_if, remainder_if, lgamma_if = map(_operation, ("fmod_if", "remainder_if", "lgamma_if"))
# On the bits of float32s: an int32 plus the dot product of two pairs of int16s, or of four uint8s
# with four int8s; and an int32 as a float.
add_pair_products, add_quad_products = map(_operation, ("add_pair_products", "add_quad_products"))
from_int_bits = _operation("from_int_bits")


def polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """The constant term comes first."""
    return sum(c * x**k for k, c in enumerate(coefficients))
