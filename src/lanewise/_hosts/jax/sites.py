"""A call as JAX's programs hold it, and the same call on NumPy's views of JAX's memory."""

from __future__ import annotations

import ctypes
import hashlib
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from lanewise._bounded import cached_property
from lanewise._hosts.derivatives import BoundOperator
from lanewise._hosts.fallback import fallback_dtypes
from lanewise._hosts.numpy import NUMPY
from lanewise._operator import Call
from lanewise._operator.abstract import AbstractCall
from lanewise._signature import Shape

# All of memory, from an address that is not null. A view of it takes no copy and owns nothing.
_FIRST = 1
_memory = memoryview((ctypes.c_char * 2**62).from_address(_FIRST))

# A compiled program holds only a site's number. They are kept for good, since a program may still
# be running after JAX has dropped all that it keeps alive for it.
sites: dict[int, Site] = {}


class Type(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Spec:
    """`fixed` holds inputs by position: 64-bit numbers that JAX would narrow, and so never sees."""

    bound: BoundOperator
    fixed: dict[int, Any]

    @cached_property
    def key(self) -> tuple[Any, ...]:
        bound = self.bound
        fixed = [(k, x.dtype.name, x.tobytes()) for k, x in self.fixed.items()]
        return bound.operator.key, repr((bound.options, bound.dtype, bound.summed, fixed))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return ":".join([self.bound.operator.name, *map(str, self.bound.operator.derivatives)])

    def inputs(self, operands: Sequence[Any]) -> list[Any]:
        """The operator's inputs, from the primitive's operands."""
        inputs = list(operands)
        for k, x in self.fixed.items():
            inputs.insert(k, x)
        return inputs

    def operands(self, inputs: Sequence[Any]) -> list[Any]:
        return [x for k, x in enumerate(inputs) if k not in self.fixed]

    def abstract(self, operands: Sequence[Any]) -> AbstractCall:
        bound, types = self.bound, [Type(x.shape, x.dtype) for x in self.inputs(operands)]
        call = Call(NUMPY, types, bound.options, bound.dtype)
        return AbstractCall(bound.operator, call, bound.summed)

    def results(self, operands: Sequence[Any]) -> list[Type]:
        """Unless JAX has 64-bit types switched on, they are narrowed as its own results are."""
        found = self.abstract(operands)
        dtypes = found.dtypes
        if not found.compiles:
            dtypes = fallback_dtypes(found.operator, found.with_data(self.inputs(operands)))
        return [*map(Type, found.shapes, map(jax.dtypes.canonicalize_dtype, dtypes))]


class Site:
    """A spec with its shapes."""

    def __init__(self, spec: Spec, operands: Sequence[Any]) -> None:
        self.spec, self.count = spec, len(operands)
        self.types = [*(Type(x.shape, x.dtype) for x in operands), *spec.results(operands)]
        self.results = self.types[self.count :]
        abstract = spec.abstract(operands)
        self.is_direct = abstract.compiles and not any(
            result.dtype.kind in "iu" and result.dtype != own
            for result, own in zip(self.results, abstract.dtypes, strict=True)
        )
        self._addresses = struct.Struct(f"{len(self.types)}Q").unpack_from
        self._is_empty = [not math.prod(shape) for shape, _ in self.types]

    def register(self) -> int:
        """Its number follows from its content, so that JAX's disk cache knows a program again."""
        digest = hashlib.sha256(repr((self.spec.key, self.types)).encode()).digest()
        number = int.from_bytes(digest[:8], "little", signed=True)
        sites.setdefault(number, self)
        return number

    def run_at(self, table: int) -> None:
        """`table` is where the addresses of the operands, and then the results, are listed."""
        addresses = self._addresses(_memory, table - _FIRST)
        arrays = [
            np.empty(*own) if is_empty else np.ndarray(*own, _memory, address - _FIRST)
            for own, is_empty, address in zip(self.types, self._is_empty, addresses, strict=True)
        ]
        self.run(arrays[: self.count], arrays[self.count :])

    def run(self, operands: Sequence[Any], results: Sequence[Any]) -> None:
        bound, inputs = self.spec.bound, self.spec.inputs(operands)
        out = tuple(results) if self.is_direct else None
        found = NUMPY.run(bound.operator, inputs, out, bound.options, bound.dtype, bound.summed)
        if self.is_direct:
            return
        for k, y in enumerate(found if isinstance(found, tuple) else [found]):
            if results[k].dtype.kind in "iu":
                check_fits(bound.operator.name, f"output {k}", y, results[k].dtype)
            NUMPY.assign(results[k], y)


def check_fits(function: str, name: str, integers: Any, dtype: np.dtype[Any]) -> None:
    limits = np.iinfo(dtype)
    for value in map(int, (integers.min(), integers.max()) if integers.size else ()):
        if not limits.min <= value <= limits.max:
            raise OverflowError(
                f"{function}: expected {name} to fit in {dtype}, JAX's widest such type, got "
                f'{value}; call jax.config.update("jax_enable_x64", True)'
            )
