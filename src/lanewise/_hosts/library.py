"""The few things that planning and running a call need from an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from lanewise._devices.job import Job

# Takes the arrays, inputs then outputs, and the floating options.
Runner = Callable[[Sequence[Any], Sequence[float]], None]


class Library(ABC):
    label: str
    array_type: type
    # The library's module, for whole-batch paths. They keep to what NumPy, PyTorch and CuPy share.
    xp: Any

    @abstractmethod
    def describe(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """A key that is equal for two calls only if one plan serves both."""

    @abstractmethod
    def dtype_of(self, array: Any) -> str: ...

    @abstractmethod
    def strides(self, array: Any) -> tuple[int, ...]:
        """In bytes."""

    @abstractmethod
    def addresses(self, arrays: Sequence[Any]) -> list[int]: ...

    @abstractmethod
    def promote(self, operands: Sequence[Any]) -> str:
        """By the library's rules, for arrays and Python scalars."""

    @abstractmethod
    def can_cast(self, dtype: str, out: Any) -> bool:
        """Whether a result may go into `out` within its kind."""

    @abstractmethod
    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        """An array with no axes, on the device of the arrays `beside` it."""

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: str, like: Any) -> Callable[[], Any]:
        """Makes unset contiguous arrays on the device of `like`."""

    @abstractmethod
    def astype(self, array: Any, dtype: str) -> Any:
        """With no copy if it already has that type."""

    @abstractmethod
    def prepare(self, job: Job, like: Any) -> Runner: ...

    def empty(self, shape: Sequence[int], dtype: str, like: Any) -> Any:
        return self.allocator(tuple(shape), dtype, like)()

    def assign(self, out: Any, result: Any) -> None:
        out[...] = result

    def default_float(self) -> str:
        return "float64"

    def is_swapped(self, array: Any) -> bool:
        """Whether its bytes are in the other order than this machine's."""
        return False

    def is_writable(self, array: Any) -> bool:
        return True

    def on_gpu(self, array: Any) -> bool:
        return False

    def follows_input_order(self) -> bool:
        """Whether an elementwise result takes its inputs' order of axes in memory."""
        return False
