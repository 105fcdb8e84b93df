"""The parts of an operator's definition besides its signature and loop, and what they may ask of
the library that owns the arrays."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from lanewise._devices.job import Job, Pending

if TYPE_CHECKING:
    from lanewise._operator import Operator
    from lanewise._operator.abstract import AbstractCall

Options = Mapping[str, Any]
# For each output, the batch axes that it is summed over, counted from the last as -1.
Summed = tuple[tuple[int, ...], ...]
# Takes the arrays (inputs, then outputs) and the floating options, and fills the outputs or
# returns others in their place. A fallback is given none, as the library decides their types.
Runner = Callable[[Sequence[Any], Sequence[float]], Sequence[Any] | None]


class Call(NamedTuple):
    """One call, as a route or a derivative rule sees it. The inputs are promoted to `dtype`."""

    host: HostProtocol
    inputs: Sequence[Any]
    options: Options
    dtype: str


@dataclass(frozen=True)
class Typing:
    """How the types of a call follow from those of its inputs."""

    # Which inputs meet in one type: the floating ones, all of them, or all and then a float.
    promotes: Literal["floats", "all", "fractional"] = "floats"
    # For each output a dtype, None to infer it, or "wide" for the type that arithmetic runs in.
    out_dtypes: tuple[str | None, ...] | None = None
    # The inputs that hold positions, which are not promoted.
    indices: tuple[int, ...] = ()
    # The inputs that were Python floats. They are float64, and do not widen the others.
    weak: tuple[int, ...] = ()
    # The type that all floating arithmetic runs in, if it is not the promoted one.
    compute: str | None = None
    accepts_bools: bool = True
    autocast: Literal["lower", "float32"] | None = None


class Rules(NamedTuple):
    """Derivatives stated by hand. None stands for zero, and NotImplemented for the automatic one.

    `backward(call, outputs, their gradients, which inputs want one)` gives each input's gradient.
    `forward(call, outputs, each input's tangent)` gives each output's tangent.
    """

    backward: Callable[[Call, Sequence[Any], Sequence[Any], Sequence[bool]], Any] | None = None
    forward: Callable[[Call, Sequence[Any], Sequence[Any]], Any] | None = None
    reads_outputs: bool = False


class Route(NamedTuple):
    """One way to compute a call. `prepare` sees the arrays of the first call of each layout.

    A route that `converts` is the array library's. It copies whole inputs into the promoted type,
    and only its runner may return results in place of the outputs.
    """

    prepare: Callable[[AbstractCall, Sequence[Any]], Runner]
    converts: bool = False


class Routes(NamedTuple):
    """How a call may run, besides as the compiled loop on whole items."""

    # Gives a route that beats the loop at this call's shapes, or None.
    choose: Callable[[Call, AbstractCall], Route | None] | None = None
    # Gives the result, or a tuple of several, by the array library, for types that do not compile.
    fallback: Callable[[Call], Any] | None = None
    # Gives a fuller error than the one that a route raised.
    explain: Callable[[Call, Exception], Exception] | None = None
    # Code from outside lanewise runs every call and derivative. The loop gives names and types.
    external: Route | None = None
    # The core sizes along which it can run block by block. One that the output lacks is summed.
    divisible: tuple[str, ...] = ()
    # As in NumPy, `out` may be larger than the result, or be one of the inputs.
    ufunc: bool = False


class Hints(NamedTuple):
    """What a built-in's author knows about its loop, and the compiler cannot prove."""

    # Each output cell is stored exactly once.
    complete: bool = False
    # The indices are right by construction, so they need no checks.
    in_range: bool = False
    schedule: Literal["within", "across", "wide"] | None = None


class HostProtocol(Protocol):
    """What a plan, a route or a derivative rule may ask of the library that owns the arrays."""

    label: str
    array_type: type[Any]
    # The library's module. Routes keep to the functions that NumPy, PyTorch and CuPy share.
    xp: Any
    # Whether its BLAS gives each thread some matrices of a stack.
    shares_stacks: bool = True

    @abstractmethod
    def run(
        self,
        operator: Operator,
        inputs: Sequence[Any],
        out: Any,
        options: Options,
        dtype: str | None = None,
        summed: Summed = (),
    ) -> Any:
        """Run on plain arrays. Gives one array, or a tuple of several."""

    def invoke(
        self,
        operator: Operator,
        inputs: Sequence[Any],
        options: Options,
        dtype: str,
        summed: Summed = (),
    ) -> Any:
        """A call from a derivative rule, which may itself be differentiated."""
        return self.run(operator, inputs, None, options, dtype, summed)

    @abstractmethod
    def prepare(self, job: Job, like: Any) -> Runner:
        """Compile the job for the device of `like`."""

    def prepare_pending(self, call: Pending, like: Any) -> Runner:
        """As `prepare`. A host may find the code in the disk cache, and never make the job."""
        return self.prepare(call.job(), like)

    @abstractmethod
    def dtype_of(self, array: Any) -> str: ...

    @abstractmethod
    def strides(self, array: Any) -> tuple[int, ...]:
        """The strides in bytes."""

    @abstractmethod
    def addresses(self, arrays: Sequence[Any]) -> list[int]: ...

    @abstractmethod
    def can_cast(self, dtype: str, out: Any) -> bool:
        """Whether a result may go into `out` under same-kind casting."""

    @abstractmethod
    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        """An array with no axes, on the device of the arrays `beside` it."""

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: str, like: Any) -> Callable[[], Any]:
        """A function that makes unset contiguous arrays on the device of `like`."""

    @abstractmethod
    def astype(self, array: Any, dtype: str) -> Any:
        """Makes no copy if the array already has that type."""

    @abstractmethod
    def solve(self, a: Any, b: Any) -> Any:
        """Solve (..., n, n) for (..., n, k) by LAPACK. Gives None if any matrix is singular."""

    def factor(self, function: str, a: Any, **options: Any) -> Any:
        """One of `np.linalg`'s functions, by the library. Gives None if it fails on any matrix."""
        try:
            return getattr(self.xp.linalg, function)(a, **options)
        except self.xp.linalg.LinAlgError:
            return None

    def matmul(self, a: Any, b: Any, out: Any) -> Any:
        """Multiply by BLAS, into `out` or a new array. All three have one floating type."""
        return self.xp.matmul(a, b, out=out)

    def empty(self, shape: Sequence[int], dtype: str, like: Any) -> Any:
        return self.allocator(tuple(shape), dtype, like)()

    def strided(self, array: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """A view that starts where the array does. The strides are in bytes."""
        return self.xp.lib.stride_tricks.as_strided(array, shape, strides)

    def assign(self, out: Any, result: Any) -> None:
        out[...] = result

    def to_numpy(self, array: Any) -> Any:
        """A copy or a view on the CPU. bfloat16 becomes float32."""
        return array

    def from_numpy(self, array: Any, like: Any) -> Any:
        return array if array.ndim else array[()]

    def guard_higher_orders(
        self, name: str, gradients: Sequence[Any], used: Sequence[Any]
    ) -> list[Any]:
        """A user's gradients, made to refuse a second derivative that would be a silent zero."""
        return list(gradients)

    def is_swapped(self, array: Any) -> bool:
        """Whether its bytes are in the other order than this machine's."""
        return False

    def is_writable(self, array: Any) -> bool:
        return True

    def on_gpu(self, array: Any) -> bool:
        return False

    def is_capturing(self, like: Any) -> bool:
        """Whether this array's stream is being captured into a CUDA graph."""
        return False

    def follows_input_order(self) -> bool:
        """Whether an elementwise result takes its inputs' order of axes in memory."""
        return False
