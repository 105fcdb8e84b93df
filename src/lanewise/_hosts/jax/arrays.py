"""Operands as JAX's arrays, and their one type, by JAX's rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from lanewise._hosts import seeding
from lanewise._hosts.base import SCALARS, Host
from lanewise._hosts.containers import SEQUENCES, arrays_in, as_numpy
from lanewise._hosts.jax.sites import check_fits
from lanewise._hosts.labels import check_labels
from lanewise._hosts.numpy import NUMPY
from lanewise._operator import Operator


class Arrays(Host):
    label = "JAX"
    array_type = jax.Array
    xp = jnp

    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        check_labels(function, names, operands)
        return [
            x if type(x) in SCALARS else _as_array(function, name, x)
            for name, x in zip(names, operands, strict=True)
        ]

    def convert(self, operator: Operator, inputs: Sequence[Any]) -> tuple[Operator, list[Any]]:
        """A Python float that `jit` has traced is still weak, and keeps its digits."""
        variant, arrays = super().convert(operator, inputs)
        if operator.typing.promotes != "floats" or operator.routes.external:
            return variant, arrays
        weak = [
            k
            for k, x in enumerate(arrays)
            if getattr(x, "weak_type", False) and not x.ndim and x.dtype == np.float64
        ]
        if weak and self.dtype_for(variant, arrays) != "float64":
            variant = operator.with_weak(sorted({*weak, *variant.typing.weak}))
        return variant, arrays

    def off_record(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Under `grad` alone the values are at hand."""
        plain = [jax.lax.stop_gradient(x) if isinstance(x, jax.Array) else x for x in arguments]
        if any(isinstance(x, jax.core.Tracer) for x in plain):
            raise NotImplementedError(
                "expected arrays with values, since the result's shape depends on them, got JAX's "
                "tracers; make this call outside jit, vmap and scan"
            )
        found = function(NUMPY, *(np.asarray(x) if isinstance(x, jax.Array) else x for x in plain))
        return jax.tree.map(lambda x: _as_array("lanewise", "a result", x), found)

    def fresh_seed(self, function: str, like: Any) -> Any:
        raise TypeError(
            f"{function}: expected seed= under JAX's transforms, where a fresh one would be drawn "
            "only once, got none; pass an integer or a jax.random.key, which may be traced"
        )

    def seed_words(self, function: str, seed: Any, like: Any) -> Any:
        seed = (
            key_words(function, seed)
            if seeding.is_jax_key(seed)
            else seeding.checked(function, seed)
        )
        if not isinstance(seed, jax.Array):
            return jnp.asarray(seeding.words(int(seed)).astype(np.uint32))
        # Two shifts, since one of 32 bits is undefined for a 32-bit integer.
        high, low = seed if seed.ndim else (seed >> 16 >> 16, seed)
        return jnp.stack([own.astype(np.uint32) for own in (low, high, low * 0)])

    def numbered(self, batch: tuple[int, ...], like: Any) -> Any:
        dtype, count = jax.dtypes.canonicalize_dtype(seeding.place_type(batch)), math.prod(batch)
        check_fits("lanewise", "the number of items", np.array(count), dtype)
        return jnp.arange(count, dtype=dtype).reshape(batch)

    def dtype_of(self, array: Any) -> str:
        return str(array.dtype.name)

    def promote(self, operands: Sequence[Any]) -> str:
        return str(jnp.result_type(*operands).name)

    def default_float(self) -> str:
        return str(jnp.result_type(float).name)

    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        """NumPy's, which may be wider than JAX's arrays can be."""
        return NUMPY.scalar(value, dtype, beside)

    def astype(self, array: Any, dtype: str) -> Any:
        return jnp.asarray(array).astype(jax.dtypes.canonicalize_dtype(dtype))

    def from_numpy(self, array: Any, like: Any) -> Any:
        return _as_array("lanewise", "an array", array)

    def to_numpy(self, array: Any) -> Any:
        return np.asarray(array)

    def matmul(self, a: Any, b: Any, out: Any) -> Any:
        return a @ b

    def solve(self, a: Any, b: Any) -> Any:
        return jnp.linalg.solve(a, b)

    def factor(self, function: str, a: Any, **options: Any) -> Any:
        """Only for derivatives. JAX's others read other triangles, or choose other phases."""
        if function not in ("inv", "det", "slogdet"):
            raise NotImplementedError(
                f"expected real matrices for a derivative through {function} under JAX, got "
                "complex ones; use jax.numpy.linalg"
            )
        return getattr(jnp.linalg, function)(a)

    def _needs_memory(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "expected arrays that are in memory, got JAX's tracers; make this call outside JAX's "
            "transforms"
        )

    describe = strides = addresses = can_cast = allocator = prepare = _needs_memory


def key_words(function: str, key: Any) -> Any:
    """The high and low halves of the seed that a `jax.random.key` stands for."""
    words = jax.random.key_data(key)
    if words.shape != (2,):
        raise TypeError(
            f"{function}: expected seed to be one integer or one key of two words, got "
            f"{key.dtype} of shape {key.shape}; for several, use jax.vmap"
        )
    return words


def _as_array(function: str, name: str, operand: Any) -> Any:
    if isinstance(operand, jax.Array):
        return operand
    if isinstance(operand, SEQUENCES) and any(isinstance(x, jax.Array) for x in arrays_in(operand)):
        parts = [
            jnp.asarray(x) if type(x) in SCALARS else _as_array(function, name, x) for x in operand
        ]
        if any(part.shape != parts[0].shape for part in parts):
            shapes = " and ".join(dict.fromkeys(str(part.shape) for part in parts))
            raise ValueError(
                f"{function}: expected {name} to be rectangular, got items of shapes {shapes}"
            )
        return jnp.stack(parts)
    array = as_numpy(function, name, operand)
    if array.dtype.kind not in "biufcV" or array.dtype.char in "gG":
        raise TypeError(
            f"{function}: expected {name} to hold numbers that JAX has a type for, "
            f"got {array.dtype}"
        )
    dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
    if dtype.kind in "iu" and dtype.itemsize < array.itemsize:
        check_fits(function, name, array, dtype)
    return jnp.asarray(array.astype(dtype, copy=False))
