"""`dim=`, `input_core_dims=` and `output_core_dims=`. xarray is imported when a call has one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from lanewise._signature import parse

DIM_KEYWORDS = ("dim", "input_core_dims", "output_core_dims")

Given = ParamSpec("Given")
Result = TypeVar("Result", covariant=True)
CoreDims = Sequence[Sequence[Hashable]]


class TakesDims(Protocol[Given, Result]):
    __name__: str

    @overload
    def __call__(self, *inputs: Given.args, **options: Given.kwargs) -> Result: ...
    @overload
    def __call__(self, *inputs: Any, dim: Hashable, **options: Any) -> Result: ...
    @overload
    def __call__(self, *inputs: Any, input_core_dims: CoreDims, **options: Any) -> Result: ...


def takes_dims(signature: str) -> Callable[[Callable[Given, Result]], TakesDims[Given, Result]]:
    """Give a public function the keywords. Its first parameters are the signature's inputs."""

    def decorate(function: Callable[Given, Result]) -> TakesDims[Given, Result]:
        @wraps(function)
        def with_dims(*inputs: Any, **options: Any) -> Any:
            if not options:
                return function(*inputs)  # type: ignore[call-arg]
            if "dim" in options or "input_core_dims" in options or "output_core_dims" in options:
                return _by_names(function, signature, inputs, options)
            return function(*inputs, **options)

        # `torch.compile` counts its compilations for each code object.
        with_dims.__code__ = with_dims.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
        return cast("TakesDims[Given, Result]", with_dims)

    return decorate


def _by_names(
    function: Callable[..., Any], text: str, given: Sequence[Any], options: dict[str, Any]
) -> Any:
    from lanewise._hosts.xarray import by_names

    keywords = {name: options.pop(name) for name in DIM_KEYWORDS if name in options}
    signature, parameters = parse(text), inspect.signature(function)
    try:
        rest = dict(parameters.bind(*given, **options).arguments)
    except TypeError as error:
        raise TypeError(f"{function.__name__}: {error}") from None
    keywords |= {name: rest.pop(name) for name in ("axis", "out") if rest.get(name) is not None}
    names = list(parameters.parameters)[: len(signature.inputs)]
    inputs = [rest.pop(name, parameters.parameters[name].default) for name in names]

    def call(arrays: Sequence[Any]) -> Any:
        return function(**dict(zip(names, arrays, strict=True)), **rest)

    return by_names(function.__name__, names, signature, call, inputs, keywords)
