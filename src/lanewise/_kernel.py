"""`lw.kernel`: a loop for one item becomes an operator."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import update_wrapper
from types import FunctionType
from typing import Any, Literal

import numpy as np

from lanewise import _storage
from lanewise._bounded import remember
from lanewise._compiler.frontend.translate import parameters_of
from lanewise._compiler.printer import format_program
from lanewise._compiler.source import Source, Watch, snapshot
from lanewise._dtypes import ITEMSIZE
from lanewise._hosts import apply, host_of
from lanewise._hosts.lookup import digest
from lanewise._hosts.plan import Plan
from lanewise._operator import Call, Operator, Routes, Rules, Typing, registry
from lanewise._reference import run_reference
from lanewise._signature import Signature, parse
from lanewise._storage.released import Traits

_MAX_SNAPSHOTS = 16

Backward = Callable[[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]], Sequence[Any]]

_numbers = itertools.count()


class Kernel:
    """An operator made by `lw.kernel`. Call it with its inputs, its options by name, and `out=`.

    >>> import lanewise as lw
    >>> @lw.kernel("(n)->()")
    ... def total(x):
    ...     result = 0
    ...     for i in range(len(x)):
    ...         result += x[i]
    ...     return result
    >>> isinstance(total, lw.Kernel)
    True
    >>> total([[1, 2], [3, 4]])
    array([3, 7])
    """

    __module__ = "lanewise"

    def __init__(
        self,
        loop: FunctionType | Source,
        signature: Signature,
        typing: Typing | Traits,
        routes: Routes = Routes(),
        backward: Backward | None = None,
    ) -> None:
        if isinstance(typing, Traits):
            typing, routes, backward = typing.upgraded()
        source = loop if isinstance(loop, Source) else snapshot(loop)
        _check_options(source, signature)
        self._callee = _Following(loop, source, signature, typing, routes)
        self.__name__ = source.name
        if isinstance(loop, FunctionType):
            update_wrapper(self, loop, updated=())
            _join_autoreload()
        if backward is not None:
            self.register_backward(backward)

    def __call__(self, /, *inputs: Any, out: Any = None, **options: Any) -> Any:
        return apply(self._callee, inputs, out, options)

    def __repr__(self) -> str:
        return f"<lanewise.Kernel {self._callee.name} {self._callee.signature}>"

    def __getstate__(self) -> _storage.Stored:
        """It carries its own source, since the other side may have none to read."""
        return _storage.dump(self._callee.current(), self._callee.backward)

    def __setstate__(self, stored: _storage.Stored) -> None:
        source, signature, typing, backward = _storage.load(stored)
        Kernel.__init__(self, source, signature, typing, backward=backward)

    def __copy__(self) -> Kernel:
        """As with a function. A copy made as a pickle is would not follow its globals."""
        return self

    def __deepcopy__(self, memo: Any) -> Kernel:
        return self

    def reference(self, /, *inputs: Any, **options: Any) -> Any:
        """Run the same function uncompiled, item by item, so that `print` and pdb work in it."""
        operator = self._callee.current()
        host = host_of(operator.name, inputs)
        arrays = host.arrays_for(operator, inputs)
        dtype = host.dtype_for(operator, arrays)
        plain = [host.to_numpy(array) for array in arrays]
        outputs = run_reference(operator, plain, options, dtype.replace("bfloat16", "float32"))
        results = [host.from_numpy(output, arrays[0]) for output in outputs]
        if dtype == "bfloat16":
            results = [
                host.astype(r, dtype) if host.dtype_of(r) == "float32" else r for r in results
            ]
        return results[0] if len(results) == 1 else tuple(results)

    def source(
        self, target: Literal["ir", "llvm", "asm", "cuda"], /, *inputs: Any, **options: Any
    ) -> str:
        """The code that a call with these inputs runs. "cuda" needs no GPU."""
        return generated_source(self._callee.current(), target, inputs, options)

    def register_backward(self, fn: Backward) -> Backward:
        """Supply the gradient: `fn(inputs, outputs, output_gradients)`, three tuples of tensors.

        It returns a tuple with one gradient or None for each input. Can be used as a decorator.
        """
        if not callable(fn):
            raise TypeError(f"register_backward: expected a function, got {type(fn).__name__}")
        self._callee.use_backward(fn)
        return fn


def kernel(signature: str, *, out_dtypes: Any = None) -> Callable[[Callable[..., Any]], Kernel]:
    """Turn a function for one item into an operator on batches of them.

    `signature` gives the trailing axes of each input and output. The function takes the inputs,
    then each array output, which starts as zeros, and returns the `()` outputs. Keyword-only
    parameters are options. `out_dtypes` holds a dtype or None for each output.

    >>> import math
    >>> import lanewise as lw
    >>> @lw.kernel("(n),(n)->()")
    ... def distance(a, b):
    ...     total = 0
    ...     for i in range(len(a)):
    ...         total += (a[i] - b[i]) ** 2
    ...     return math.sqrt(total)
    >>> distance([[3, 4], [6, 8]], [0, 0])
    array([ 5., 10.])
    """
    parsed = parse(signature)
    told = output_dtypes("kernel", out_dtypes, parsed)

    def decorate(function: Callable[..., Any]) -> Kernel:
        if not isinstance(function, FunctionType):
            raise TypeError(
                f"kernel: expected a function made by def, got {type(function).__name__}"
            )
        return Kernel(function, parsed, Typing(out_dtypes=told))

    return decorate


def output_dtypes(function: str, given: Any, signature: Signature) -> tuple[str | None, ...] | None:
    if given is None:
        return None
    listed = given if isinstance(given, tuple | list) else [given]
    if len(listed) != len(signature.outputs):
        raise ValueError(
            f"{function}: expected out_dtypes to hold a dtype or None for each of the "
            f"{len(signature.outputs)} outputs, got {len(listed)}"
        )
    return tuple(None if dtype is None else _dtype_name(function, dtype) for dtype in listed)


def _dtype_name(function: str, dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in ITEMSIZE:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = repr(dtype)
    if name not in ITEMSIZE:
        raise TypeError(
            f"{function}: expected out_dtypes to name bool, integer or floating types, got {name}"
        )
    return name


def _join_autoreload() -> None:
    """IPython's `%autoreload` updates the functions that a session imported. Kernels join them."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if rules is not None and _RELOAD_RULE not in rules:
        rules.append(_RELOAD_RULE)


_RELOAD_RULE: tuple[Any, Any] = (
    lambda old, new: isinstance(old, Kernel) and type(new) is type(old),
    lambda old, new: old.__dict__.update(vars(new)),
)


def _check_options(source: Source, signature: Signature) -> None:
    options, location = parameters_of(source, signature).options, source.locate(source.tree)
    if "out" in options:
        raise location.refuse("an option cannot be called out, which names the outputs; rename it")
    for name in signature.names():
        if name not in options and not any(name in core for core in signature.inputs):
            raise location.refuse(
                f"the size {name} in {signature} comes from no input; add it to an input's "
                f"axes, or take it as an option: def {source.name}(..., *, {name})"
            )


def generated_source(operator: Operator, target: str, inputs: Sequence[Any], options: Any) -> str:
    if target not in ("ir", "llvm", "asm", "cuda"):
        raise ValueError(f"source: expected target 'ir', 'llvm', 'asm' or 'cuda', got {target!r}")
    host = host_of(operator.name, inputs)
    arrays = host.arrays_for(operator, inputs)
    call = Call(host, arrays, operator.bind(options), host.dtype_for(operator, arrays))
    plan = Plan(operator, call, None, ())
    job = plan.job([*arrays, *plan.allocate()])
    if target == "ir":
        return format_program(job.program)
    if target == "cuda":
        from lanewise._devices.cuda.launch import source_of

        return source_of(job)
    from lanewise._devices.cpu.launch import Launch

    return Launch(job).source(assembly=target == "asm")


class _Following:
    """A kernel's operator for what its globals, closure and helpers hold now."""

    def __init__(
        self,
        loop: FunctionType | Source,
        source: Source,
        signature: Signature,
        typing: Typing,
        routes: Routes,
    ) -> None:
        self.name, self.signature, self.typing, self.routes = source.name, signature, typing, routes
        self.rules = Rules()
        self.backward: Backward | None = None
        self._digest = digest(signature, typing.out_dtypes, source)
        self._loop = loop
        self._state: tuple[list[Watch], Operator] | None = None
        self._operators: dict[Any, Operator] = {}
        self.take_new_key()

    def use_backward(self, function: Backward) -> None:
        own = _OwnBackward(self.name, function)
        self.backward, self.rules = function, Rules(own.backward, own.forward, reads_outputs=True)
        for operator in self._operators.values():
            operator.rules = self.rules
        self.take_new_key()

    def take_new_key(self) -> None:
        """`torch.compile` traces again when the key changes, and keeps graphs on disk by it."""
        self.key = f"{self.name.replace('/', '')}#{self._digest}#{next(_numbers)}"
        registry[self.key] = self

    def current(self) -> Operator:
        if self._state is not None:
            watches, operator = self._state
            for read, value in watches:
                if read() is not value:
                    break
            else:
                return operator
        watches = []
        source = self._loop if isinstance(self._loop, Source) else snapshot(self._loop, watches)
        known = self._operators.get(source.key)
        if known is None:
            key = f"{self.key}@{next(_numbers)}"
            known = Operator(
                self.name, key, self.signature, self.typing, lambda: source, self.rules, self.routes
            )
            remember(self._operators, source.key, known, _MAX_SNAPSHOTS)
        self._state = watches, known
        return known


class _OwnBackward:
    def __init__(self, name: str, function: Backward) -> None:
        self.name, self.function = name, function

    def backward(
        self, call: Call, outputs: Sequence[Any], gradients: Sequence[Any], wanted: Sequence[bool]
    ) -> Sequence[Any]:
        given = tuple(
            call.host.xp.zeros_like(output) if gradient is None else gradient
            for output, gradient in zip(outputs, gradients, strict=True)
        )
        results = self.function(tuple(call.inputs), tuple(outputs), given)
        if not isinstance(results, tuple | list) or len(results) != len(call.inputs):
            found = len(results) if isinstance(results, tuple | list) else type(results).__name__
            raise TypeError(
                f"{self.name}: expected its backward to return a tuple of {len(call.inputs)} "
                f"gradients or None, one for each input, got {found}"
            )
        return call.host.guard_higher_orders(self.name, results, [*call.inputs, *given])

    def forward(self, call: Call, outputs: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError(
            f"{self.name}: a kernel with register_backward has no forward-mode derivative, since "
            "the automatic one might disagree with it; use reverse mode"
        )
