"""`lw.kernel`: a loop for one item becomes an operator."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any, Literal, overload

import numpy as np

from lanewise import _storage
from lanewise._compiler.callables import is_compilable
from lanewise._compiler.frontend.forms import count_inputs, parameters_of
from lanewise._compiler.snapshots import snapshot
from lanewise._compiler.source import Called, Refused, Source, Watch
from lanewise._dtypes import ITEMSIZE, PARTS
from lanewise._errors import KernelError
from lanewise._hosts import apply, bind_functions
from lanewise._hosts.axes import AXIS_KEYWORDS, along_axes
from lanewise._hosts.named import DIM_KEYWORDS
from lanewise._kernel.following import Backward, Following
from lanewise._kernel.inspecting import explained, generated_source, output_cores, reference_results
from lanewise._operator import Callee, Options, Routes, Typing, check_out_dtypes
from lanewise._operator.options import PLAIN_TYPES
from lanewise._signature import Signature, parse
from lanewise._storage.released import Traits, install_old_names

install_old_names()


class Kernel:
    """An operator made by `lw.kernel`. Call it with its inputs, its options by name, and `out=`.

    One that draws random numbers takes `seed=`.
    `axis=`, `axes=` and `keepdims=` choose the core axes as for a NumPy gufunc. `dim=`,
    `input_core_dims=` and `output_core_dims=` choose those of xarray's `DataArray`s by name.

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
        loop: Callable[..., Any] | Source,
        signature: Signature,
        typing: Typing | Traits,
        routes: Routes = Routes(),
        backward: Backward | None = None,
    ) -> None:
        if isinstance(typing, Traits):
            typing, routes, backward = typing.upgraded()
        self._callee = Following(loop, signature, typing, routes, backward)
        _check_options(self._callee.first_source, signature)
        self.__name__ = self._callee.name
        own = parameters_of(self._callee.first_source, signature)
        taken = (*own.options, *signature.names())
        self._input_names = own.inputs
        self._keywords = tuple(n for n in (*AXIS_KEYWORDS, *DIM_KEYWORDS) if n not in taken)
        if not isinstance(loop, Source):
            update_wrapper(self, loop, updated=())
            _join_autoreload()

    def __call__(self, /, *inputs: Any, out: Any = None, **options: Any) -> Any:
        callee: Callee = self._callee
        if options:
            for name in options:
                if name in self._keywords:
                    return self._with_keywords(self.__call__, inputs, out, options)
            for value in options.values():
                if type(value) not in PLAIN_TYPES:
                    callee, options = bind_functions(self._callee, inputs, options)
                    break
        try:
            return apply(callee, inputs, out, options)
        except KernelError as error:
            # The message has the kernel's own lines, which the compiler's frames would only bury.
            raise error.with_traceback(None) from None

    def _with_keywords(
        self, plain: Callable[..., Any], inputs: Sequence[Any], out: Any, options: Options
    ) -> Any:
        """`plain` is given the inputs with their core axes last, and the other options."""
        name, names, signature = self._callee.name, self._input_names, self._callee.signature
        if len(inputs) != len(names):
            self._callee.current().check_count(inputs)
        keywords = {key: value for key, value in options.items() if key in self._keywords}
        rest = {key: value for key, value in options.items() if key not in keywords}

        def call(arrays: Sequence[Any], out: Any = None) -> Any:
            return plain(*arrays, **rest) if out is None else plain(*arrays, out=out, **rest)

        if not [key for key in keywords if key in DIM_KEYWORDS]:
            return along_axes(name, names, signature, call, inputs, out, keywords)
        from lanewise._hosts.xarray import by_names

        keywords |= {} if out is None else {"out": out}
        infer = partial(output_cores, self._callee, rest)
        return by_names(name, names, signature, call, inputs, keywords, infer)

    def __repr__(self) -> str:
        return f"<lanewise.Kernel {self._callee.name} {self._callee.signature}>"

    def __getstate__(self) -> _storage.Stored:
        """It carries its own source, since the other side may have none to read."""
        return _storage.dump(self._callee.current(), self._callee.backward)

    def __setstate__(self, stored: _storage.Stored) -> None:
        source, signature, typing, backward = _storage.load(stored)
        Kernel.__init__(self, source, signature, typing, backward=backward)

    def __copy__(self) -> Kernel:
        """Like a function, it is its own copy. A real copy would not follow its globals."""
        return self

    def __deepcopy__(self, memo: Any) -> Kernel:
        return self

    def reference(self, /, *inputs: Any, **options: Any) -> Any:
        """Run the same function uncompiled, item by item, so that `print` and pdb work in it."""
        if any(name in self._keywords for name in options):
            return self._with_keywords(self.reference, inputs, None, options)
        return reference_results(self._callee, inputs, options)

    def source(
        self, target: Literal["ir", "llvm", "asm", "cuda"], /, *inputs: Any, **options: Any
    ) -> str:
        """The code that a call with these inputs runs. "cuda" needs no GPU."""
        self._refuse_keywords("source", options)
        return generated_source(self._callee, target, inputs, options)

    def explain(self, /, *inputs: Any, **options: Any) -> str:
        """How a call with these inputs will run: its schedule, lanes, threads and memory, and each
        line that keeps it slow, with what to try. Nothing is run.
        """
        self._refuse_keywords("explain", options)
        return explained(self._callee, inputs, options)

    def _refuse_keywords(self, method: str, options: Options) -> None:
        if any(name in self._keywords for name in options):
            raise TypeError(f"{method}: expected the core axes last, and no axis or dim keywords")

    def register_backward(self, fn: Backward) -> Backward:
        """Supply the gradient: `fn(inputs, outputs, output_gradients)`, three tuples of tensors.

        It returns a tuple with one gradient or None for each input. Can be used as a decorator.
        """
        if not callable(fn):
            raise TypeError(f"register_backward: expected a function, got {type(fn).__name__}")
        self._callee = replace(self._callee, backward=fn)
        return fn

    def _as_helper(self, watches: list[Watch]) -> Called | Refused:
        watches.append((partial(getattr, self, "_callee"), self._callee))
        return self._callee.as_helper(watches)


@overload
def kernel(
    signature: Callable[..., Any], *, out_dtypes: Any = None, compute_dtype: Any = None
) -> Kernel: ...
@overload
def kernel(
    signature: str | None = None, *, out_dtypes: Any = None, compute_dtype: Any = None
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(signature: Any = None, *, out_dtypes: Any = None, compute_dtype: Any = None) -> Any:
    """Turn a function for one item into an operator on batches of them.

    `signature` gives the trailing axes of each input and output. Its `->` part may be left out if
    the function returns its outputs, and with no signature every input is a number. Parameters
    with defaults, and keyword-only ones, are options. `out_dtypes` holds a dtype or None for each
    output. With `compute_dtype=np.float64`, narrower floats are widened for the arithmetic.

    >>> import numpy as np
    >>> import lanewise as lw
    >>> @lw.kernel("(n),(n)")
    ... def distance(a, b):
    ...     return np.sqrt(((a - b) ** 2).sum())
    >>> distance([[3, 4], [6, 8]], [0, 0])
    array([ 5., 10.])
    """
    if callable(signature):
        return kernel(out_dtypes=out_dtypes, compute_dtype=compute_dtype)(signature)
    parsed = None if signature is None else parse(signature)
    compute = (
        None if compute_dtype is None else _dtype_name("kernel", "compute_dtype", compute_dtype)
    )
    if compute not in (None, "float64"):
        raise ValueError(f"kernel: expected compute_dtype to be float64 or None, got {compute}")
    typing = Typing(out_dtypes=output_dtypes("kernel", out_dtypes, parsed), compute=compute)

    def decorate(function: Callable[..., Any]) -> Kernel:
        if not is_compilable(function):
            raise TypeError(
                "kernel: expected a Python function, a partial of one or one that Numba decorated, "
                f"got {type(function).__name__}"
            )
        return Kernel(function, parsed or _own_signature(function), typing)

    return decorate


def _own_signature(function: Any) -> Signature:
    """Every input is a number, unless Numba's `guvectorize` has been told otherwise."""
    if isinstance(told := getattr(function, "signature", None), str):
        return parse(told)
    source = snapshot(function)
    count = count_inputs(source)
    if not count:
        raise source.locate(source.tree).refuse(
            "a kernel needs an input, but no positional parameter lacks a default; "
            'give a signature, such as @lw.kernel("(),()")'
        )
    return parse(",".join(["()"] * count))


def output_dtypes(
    function: str, given: Any, signature: Signature | None
) -> tuple[str | None, ...] | None:
    if given is None:
        return None
    listed = given if isinstance(given, tuple | list) else [given]
    if signature is not None and signature.outputs:
        check_out_dtypes(function, listed, signature.outputs)
    return tuple(
        None if own is None else _dtype_name(function, "out_dtypes", own) for own in listed
    )


def _dtype_name(function: str, argument: str, dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in (*ITEMSIZE, *PARTS):
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError, SyntaxError):
            name = repr(dtype)
    if name not in (*ITEMSIZE, *PARTS):
        raise TypeError(
            f"{function}: expected {argument} to name bool, integer or floating types, real or "
            f"complex, got {name}"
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
    # NumPy-style functions often end in `out=None`, which they may keep.
    if "out" in options and source.defaults.get("out", ...) is not None:
        raise location.refuse("an option cannot be called out, which names the outputs; rename it")
    for name in signature.names():
        if name not in options and not any(name in core for core in signature.inputs):
            raise location.refuse(
                f"the size {name} in {signature} comes from no input; add it to an input's "
                f"axes, or take it as an option: def {source.name}(..., *, {name})"
            )
