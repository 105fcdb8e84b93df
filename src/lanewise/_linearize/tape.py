"""Arrays that note what is done to them.

A public function makes views of its inputs and results around one or more calls, and a derivative
has to pass through all of that.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lanewise._dtypes import FLOATS
from lanewise._hosts import derivatives, host_of, seeding
from lanewise._hosts.base import Host
from lanewise._hosts.derivatives import BoundOperator
from lanewise._operator import Callee, Options
from lanewise._ops.elementwise import add, divide, multiply, subtract
from lanewise._ops.matmul import matmul

_UNTRACKED = -1
_ONLY_CALLS = (
    "expected op to pass its inputs only to kernels and lanewise's operators, got another use, "
    "whose derivative is unknown; put that work in a kernel"
)


class Step(NamedTuple):
    """Arrays go by number. Each function takes and gives a derivative, or None, for each array."""

    inputs: Sequence[int]
    outputs: Sequence[int]
    forward: Callable[[Sequence[Any]], Sequence[Any]]
    backward: Callable[[Sequence[Any]], Sequence[Any]]


def is_inexact(x: Any) -> bool:
    name = x.dtype.name if hasattr(x, "dtype") else type(x).__name__
    return "float" in name or "complex" in name


class Tracked:
    """Its value may be a Python float, which then widens no array, as in a plain call."""

    __array_ufunc__ = None

    def __init__(self, tape: Tape, value: Any) -> None:
        self.host, self.value, self.number = tape, value, next(tape.numbers)
        self.shape: tuple[int, ...] = getattr(value, "shape", ())
        self.ndim, self.dtype = len(self.shape), np.dtype(getattr(value, "dtype", type(value)))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"{self.host.function}: {_ONLY_CALLS}")

    # Left to Python, `==` would compare identities and silently be False.
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __array__
    __bool__ = __float__ = __abs__ = __pow__ = __rpow__ = __setitem__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f".{name} under vjp or jvp: {_ONLY_CALLS}")

    def detach(self) -> Any:
        return self.host.plain(self)

    def __len__(self) -> int:
        return len(self.value)

    def mapped(self, apply: Callable[[Any], Any], transpose: Callable[[Any], Any]) -> Tracked:
        """The result of a linear function."""
        result = Tracked(self.host, apply(self.host.inner.xp.asarray(self.value)))
        rules = (lambda t: [apply(t[0])]), (lambda g: [transpose(g[0])])
        self.host.steps.append(Step([self.number], [result.number], *rules))
        return result

    def __getitem__(self, index: Any) -> Tracked:
        xp, shape = self.host.inner.xp, self.shape
        parts = index if isinstance(index, tuple) else (index,)
        is_view = all(p is None or p is ... or isinstance(p, int | slice) for p in parts)
        if self.host.copies and not is_view:
            index = copy.deepcopy(index)

        def transpose(gradient: Any) -> Any:
            whole = xp.zeros(shape, gradient.dtype)
            if is_view:
                whole[index] = gradient
            else:
                xp.add.at(whole, index, gradient)
            return whole

        return self.mapped(lambda x: x[index], transpose)

    def reshape(self, *shape: Any) -> Tracked:
        before = self.shape
        return self.mapped(lambda x: x.reshape(*shape), lambda g: g.reshape(before))

    def swapaxes(self, first: int, second: int) -> Tracked:
        return self.mapped(*[lambda x: x.swapaxes(first, second)] * 2)

    def astype(self, dtype: Any) -> Any:
        before = self.dtype
        if not is_inexact(np.empty(0, dtype)):
            return self.host.inner.xp.asarray(self.value).astype(dtype)
        return self.mapped(
            lambda x: x.astype(dtype, copy=False),
            lambda g: (g if before.kind == "c" else g.real).astype(before, copy=False),
        )

    def __neg__(self) -> Tracked:
        negated = self.mapped(lambda x: -x, lambda g: -g)
        negated.value = -self.value if type(self.value) in (float, complex) else negated.value
        return negated


def _arithmetic(name: str, function: Callable[..., Any]) -> None:
    setattr(Tracked, f"__{name}__", lambda self, other: function(self, other))
    setattr(Tracked, f"__r{name}__", lambda self, other: function(other, self))


_arithmetic("add", add)
_arithmetic("sub", subtract)
_arithmetic("mul", multiply)
_arithmetic("truediv", divide)
_arithmetic("matmul", matmul)


class _Namespace:
    """The array library, with the functions that may be given a tracked array."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)

    def moveaxis(self, x: Any, source: Any, destination: Any) -> Any:
        move = self._xp.moveaxis
        if not isinstance(x, Tracked):
            return move(x, source, destination)
        return x.mapped(
            lambda x: move(x, source, destination), lambda g: move(g, destination, source)
        )

    def broadcast_to(self, x: Any, shape: Sequence[int]) -> Any:
        if not isinstance(x, Tracked):
            return self._xp.broadcast_to(x, shape)
        before = x.shape
        axes = tuple(k for k in range(-len(shape), 0) if k < -len(before) or before[k] != shape[k])
        return x.mapped(
            lambda x: self._xp.broadcast_to(x, shape), lambda g: g.sum(axes).reshape(before)
        )


class Tape(Host):
    """Runs each call on the `inner` host, and records it.

    It `copies` what a derivative will read, if the user's code may change arrays before then.
    """

    array_type = Tracked

    def __init__(self, function: str, inner: Host, copies: bool) -> None:
        self.function, self.inner, self.copies = function, inner, copies
        self.label, self.xp = inner.label, _Namespace(inner.xp)
        self.numbers = itertools.count()
        self.steps: list[Step] = []

    def plain(self, x: Any) -> Any:
        """Its value, in the form that a plain call gives."""
        if not isinstance(x, Tracked):
            return x
        if x.host is not self:
            raise NotImplementedError(
                f"{self.function}: expected no other vjp or jvp around it, got one's arrays; "
                "for higher derivatives use PyTorch or JAX"
            )
        return x.value[()] if isinstance(x.value, np.ndarray) and not x.ndim else x.value

    def call(self, callee: Callee, inputs: Sequence[Any], out: Any, options: Options) -> Any:
        if out is not None:
            raise TypeError(f"{self.function}: expected no out=, got one; use the returned array")
        host, values = self.inner, [self.plain(x) for x in inputs]
        host_of(callee.name, [host.xp.empty(0), *values])
        operator, arrays = host.convert(callee.current(), values)
        operator, arrays, options = seeding.seeded(host, operator, arrays, options)
        operator = host.completed(operator, arrays, options)
        results = host.run(operator, arrays, None, options)
        outputs = list(results) if isinstance(results, tuple) else [results]
        tracked = [Tracked(self, y) if is_inexact(y) else y if y.ndim else y[()] for y in outputs]
        if any(map(is_inexact, outputs)):
            bound = BoundOperator(
                operator, operator.bind(options), host.dtype_for(operator, arrays)
            )
            hidden = [None] * (len(arrays) - len(inputs))
            self._record(bound, _numbers([*inputs, *hidden]), _numbers(tracked), arrays, outputs)
        return tuple(tracked) if isinstance(results, tuple) else tracked[0]

    def _record(
        self,
        bound: BoundOperator,
        sources: list[int],
        made: list[int],
        inputs: list[Any],
        outputs: list[Any],
    ) -> None:
        host, wanted = self.inner, [number != _UNTRACKED for number in sources]
        if bound.dtype not in FLOATS:
            raise NotImplementedError(
                f"{self.function}: expected real floats for {bound.operator.name}, got "
                f"{bound.dtype}, which {self.label} computes; write the formula as a kernel"
            )
        dtypes, shapes = [host.dtype_of(y) for y in outputs], [y.shape for y in outputs]
        inputs = [self._kept(x) for x in inputs]
        outputs = [self._kept(y) for y in outputs if bound.operator.rules.reads_outputs]

        def forward(tangents: Sequence[Any]) -> list[Any]:
            found = derivatives.forward(
                host, bound, inputs, outputs, self._arrays(tangents), dtypes
            )
            return [
                t if t is None or t.shape == shape else host.xp.broadcast_to(t, shape).copy()
                for t, shape in zip(found, shapes, strict=True)
            ]

        def backward(gradients: Sequence[Any]) -> list[Any]:
            return derivatives.backward(
                host, bound, inputs, outputs, self._arrays(gradients), wanted
            )

        self.steps.append(Step(sources, made, forward, backward))

    def _arrays(self, given: Sequence[Any]) -> list[Any]:
        return [x if x is None else self.inner.xp.asarray(x) for x in given]

    def _kept(self, x: Any) -> Any:
        if not self.copies:
            return x
        if all(x.strides):
            return x.copy("K")
        once = x[tuple(slice(None) if stride else slice(1) for stride in x.strides)]
        return self.inner.xp.broadcast_to(once.copy("K"), x.shape)

    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        adopted = self.inner.adopt(function, names, [self.plain(x) for x in operands])
        return [
            x if isinstance(x, Tracked) else own for x, own in zip(operands, adopted, strict=True)
        ]

    def off_record(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.inner.off_record(function, *map(self.plain, arguments))

    def dtype_of(self, array: Any) -> str:
        return self.inner.dtype_of(array)

    def promote(self, operands: Sequence[Any]) -> str:
        return self.inner.promote([self.plain(x) for x in operands])

    def astype(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype)

    def scalar(self, value: Any, dtype: str, beside: Sequence[Any]) -> Any:
        return self.inner.scalar(value, dtype, [self.plain(x) for x in beside])

    def on_gpu(self, array: Any) -> bool:
        return self.inner.on_gpu(self.plain(array))

    def is_capturing(self, like: Any) -> bool:
        return self.inner.is_capturing(self.plain(like))

    def from_numpy(self, array: Any, like: Any) -> Any:
        return self.inner.from_numpy(array, self.plain(like))

    def _for_routes(self, *_: Any, **__: Any) -> NoReturn:
        raise AssertionError("routes run on the inner host")

    describe = strides = addresses = can_cast = allocator = prepare = solve = _for_routes


def _numbers(arrays: Sequence[Any]) -> list[int]:
    return [x.number if isinstance(x, Tracked) else _UNTRACKED for x in arrays]
