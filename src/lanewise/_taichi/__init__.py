"""`lw.from_taichi`: a Taichi kernel behind the same call path as ours."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lanewise._compiler.source import Source
from lanewise._kernel import Kernel, output_dtypes
from lanewise._operator import Route, Routes, Typing
from lanewise._signature import Signature, parse
from lanewise._taichi.launcher import Launcher
from lanewise._taichi.wrapped import Wrapped

_KINDS = {"f": "float", "i": "int", "u": "uint"}


def from_taichi(
    taichi_kernel: Any, signature: str, *, out_dtypes: Any = None, reference: Kernel | None = None
) -> Kernel:
    """Wrap a Taichi kernel, so that it takes any batch shape and layout and trains under PyTorch.

    The kernel takes its inputs, then its outputs, as `ti.types.ndarray` with one leading batch
    axis. Call `ti.init` first. Where Taichi has no gradient for it, or a wrong one, the derivative
    of `reference` is used: a `Kernel` that computes the same. `register_backward` overrides both.

    >>> import lanewise as lw
    >>> def wrap(flatten):  # made by @ti.kernel
    ...     return lw.from_taichi(flatten, "(n,n)->(n*(n+1)//2)")
    >>> wrap(len)
    Traceback (most recent call last):
    TypeError: from_taichi: expected a function made by @ti.kernel, got builtin_function_or_method
    """
    parsed = parse(signature)
    if not parsed.outputs:
        raise ValueError(f"from_taichi: expected a signature with a -> part, got {signature!r}")
    arguments = _arguments_of(taichi_kernel, parsed)
    if reference is not None and not isinstance(reference, Kernel):
        raise TypeError(
            f"from_taichi: expected reference to be made by lw.kernel, "
            f"got {type(reference).__name__}"
        )
    if reference is not None and _ranks(reference._callee.signature) != _ranks(parsed):
        raise ValueError(
            f"from_taichi: expected reference to have the signature {parsed}, "
            f"got {reference._callee.signature}"
        )
    declared = tuple(_declared_dtype(argument.annotation) for argument in arguments)
    told = output_dtypes("from_taichi", out_dtypes, parsed) or (None,) * len(parsed.outputs)
    outputs = tuple(a or b for a, b in zip(told, declared[len(parsed.inputs) :], strict=True))
    names = tuple(argument.name for argument in arguments)
    wrapped = Wrapped(Launcher(taichi_kernel, parsed, names, declared), reference)
    source = _stand_in(taichi_kernel._primal.func, names, parsed)
    return _TaichiKernel(
        source, parsed, Typing(out_dtypes=outputs), Routes(external=Route(wrapped))
    )


def _arguments_of(kernel: Any, signature: Signature) -> list[Any]:
    if not hasattr(kernel, "_primal"):
        raise TypeError(
            f"from_taichi: expected a function made by @ti.kernel, got {type(kernel).__name__}"
        )
    arguments = kernel._primal.arguments[hasattr(kernel, "_kernel_owner") :]
    count = len(signature.inputs) + len(signature.outputs)
    arrays = sum(type(argument.annotation).__name__ == "NdarrayType" for argument in arguments)
    if not len(arguments) == arrays == count:
        raise TypeError(
            f"from_taichi: expected a kernel with {count} ti.types.ndarray parameters, the inputs "
            f"and then the outputs of {signature}, got {arrays} among {len(arguments)} parameters"
        )
    return list(arguments)


def _ranks(signature: Signature) -> list[list[int]]:
    return [list(map(len, side)) for side in (signature.inputs, signature.outputs)]


def _declared_dtype(annotation: Any) -> str | None:
    """An array of vectors or matrices is declared by their elements' type."""
    if annotation.dtype is None:
        return None
    element = getattr(annotation.dtype, "dtype", annotation.dtype)
    short = element.to_string() if element is not None else ""
    return _KINDS[short[0]] + short[1:] if short[1:] in ("8", "16", "32", "64") else None


def _stand_in(function: Any, names: Sequence[str], signature: Signature) -> Source:
    """A loop that gives the operands their names and types, and is never meant to run."""
    has_axes = [True] * len(signature.inputs) + list(map(bool, signature.outputs))
    parameters = ", ".join(name for name, kept in zip(names, has_axes, strict=True) if kept)
    text = f"def loop({parameters}):\n    raise _Refusal('a Taichi kernel has no Python loop')\n"
    code, known = function.__code__, {"_Refusal": NotImplementedError}
    return Source(function.__name__, text, code.co_filename, code.co_firstlineno, known, {})


class _TaichiKernel(Kernel):
    @property
    def _wrapped(self) -> Wrapped:
        route: Any = self._callee.routes.external
        wrapped: Wrapped = route.prepare
        return wrapped

    def __reduce__(self) -> tuple[Any, ...]:
        """Taichi's own kernel goes by its name, and is wrapped again."""
        callee, wrapped = self._callee, self._wrapped
        wrap = partial(
            from_taichi, out_dtypes=callee.typing.out_dtypes, reference=wrapped.reference
        )
        return wrap, (wrapped.launcher.kernel, str(callee.signature)), callee.backward

    def __setstate__(self, backward: Any) -> None:
        self.register_backward(backward)

    def reference(self, /, *inputs: Any, **options: Any) -> Any:
        wrapped = self._wrapped
        if wrapped.reference is None:
            raise NotImplementedError(
                f"{self.__name__}: a Taichi kernel cannot run uncompiled; "
                "give from_taichi a reference="
            )
        return wrapped.reference.reference(*inputs, **options)

    def source(self, /, *inputs: Any, **options: Any) -> str:
        raise NotImplementedError(f"{self.__name__}: its code is made by Taichi, not by lanewise")

    explain = source
