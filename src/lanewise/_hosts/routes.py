"""The routes that any operator may take, and the choice between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise._hosts.results import allocator, check_room
from lanewise._operator import Call, Operator, Route, Runner
from lanewise._operator.abstract import AbstractCall

_COMPLEX = (complex, np.complexfloating)


def choose_route(call: Call, abstract: AbstractCall) -> Route:
    operator = abstract.operator
    if not abstract.compiles:
        return _fallback
    if any(0 in shape for shape in abstract.shapes):
        # A built-in has nothing to do, however many empty items there are. A kernel may raise.
        if operator.typing.promotes != "floats" and len(abstract.shapes) == 1:
            return _nothing
    elif operator.routes.choose and not any(abstract.summed):
        return operator.routes.choose(call, abstract) or _loop
    return operator.routes.external or _loop


def by_function(function: Callable[..., Sequence[Any] | None]) -> Route:
    """The route on which `function(call, *outputs)` computes the whole batch, as by BLAS."""

    def prepare(abstract: AbstractCall, _: Sequence[Any]) -> Runner:
        count = len(abstract.input_dtypes)
        return lambda arrays, floats: function(
            abstract.with_data(arrays[:count], floats), *arrays[count:]
        )

    return Route(prepare, converts=True)


def by_operator(
    operator: Operator,
    views: Callable[..., Sequence[Any]],
    first: tuple[int, Operator] | None = None,
) -> Route:
    """The route through another operator's loop, on views that start where the arrays do.

    `views` takes and gives the inputs, then the outputs, once for each plan. Before that, the input
    whose position is in `first` is replaced by the results of the operator there, which alone gets
    the floating options.
    """

    def on_views(abstract: AbstractCall, arrays: Sequence[Any]) -> Runner:
        seen, count = views(*arrays), len(operator.signature.inputs)
        assert abstract.host.addresses(seen) == abstract.host.addresses(arrays)
        return _loop.prepare(AbstractCall(operator, abstract.with_data(seen[:count])), seen)

    def in_two_steps(abstract: AbstractCall, arrays: Sequence[Any]) -> Runner:
        assert first is not None
        place, given = first[0], [arrays[first[0]]]
        earlier = AbstractCall(first[1], abstract.with_data(given))
        if not abstract.host.on_gpu(given[0]):
            check_room(earlier)
        allocate = allocator(earlier, given)
        made = allocate()
        before = _loop.prepare(earlier, [*given, *made])
        after = on_views(abstract, [*arrays[:place], *made, *arrays[place + 1 :]])

        def run(arrays: Sequence[Any], floats: Sequence[float]) -> None:
            made = allocate()
            before([arrays[place], *made], floats)
            after([*arrays[:place], *made, *arrays[place + 1 :]], ())

        return run

    return Route(in_two_steps if first else on_views)


@Route
def _loop(abstract: AbstractCall, arrays: Sequence[Any]) -> Runner:
    host, pending = abstract.host, abstract.pending(arrays)
    run = (
        host.prepare_pending(pending, arrays[0])
        if pending
        else host.prepare(abstract.job(arrays), arrays[0])
    )
    if not any(type(abstract.options[name]) is complex for name in abstract.float_names):
        return run
    return lambda arrays, floats: run(arrays, in_parts(floats))


def in_parts(options: Sequence[Any]) -> list[Any]:
    """The run-time options as a program takes them."""
    return [p for x in options for p in ((x.real, x.imag) if isinstance(x, _COMPLEX) else (x,))]


@Route
def _nothing(abstract: AbstractCall, arrays: Sequence[Any]) -> Runner:
    return lambda arrays, floats: None


@Route
def _fallback(abstract: AbstractCall, _: Sequence[Any]) -> Runner:
    operator, dtypes = abstract.operator, abstract.input_dtypes

    def run(inputs: Sequence[Any], floats: Sequence[float]) -> list[Any]:
        assert operator.routes.fallback is not None
        try:
            found = operator.routes.fallback(abstract.with_data(inputs, floats))
            return list(found) if isinstance(found, tuple) else [found]
        except (TypeError, AttributeError) as error:
            if "object" not in dtypes or str(error).startswith(operator.name):
                raise
            name = operator.parameters.inputs[dtypes.index("object")]
            raise TypeError(
                f"{operator.name}: expected {name} to hold numbers, got other objects ({error})"
            ) from None

    return run
