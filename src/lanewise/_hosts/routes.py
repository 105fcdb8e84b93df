"""The routes that any operator may take, and the choice between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise._hosts.results import allocator, check_room, lined_up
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


class Step(NamedTuple):
    """The input at `place` is replaced by the results of `operator` on it.

    A result that `is_turned` is a matrix whose columns lie as rows usually do.
    """

    place: int
    operator: Operator
    is_turned: bool = False


def by_operator(operator: Operator, views: Callable[..., Sequence[Any]], *first: Step) -> Route:
    """The route through another operator's loop, on views that start where the arrays do.

    `views` takes and gives the inputs, then the outputs, once for each plan. The steps that come
    `first` alone get the floating options.
    """

    def on_views(abstract: AbstractCall, arrays: Sequence[Any]) -> Runner:
        seen, count = views(*arrays), len(operator.signature.inputs)
        assert abstract.host.addresses(seen) == abstract.host.addresses(arrays)
        return _loop.prepare(AbstractCall(operator, abstract.with_data(seen[:count])), seen)

    def in_steps(abstract: AbstractCall, arrays: Sequence[Any]) -> Runner:
        steps, seen = [], list(arrays)
        for place, own, is_turned in first:
            earlier = AbstractCall(own, abstract.with_data([seen[place]]))
            allocate = _allocator_of_step(earlier, seen[place], is_turned)
            made = allocate()
            steps.append((place, allocate, _loop.prepare(earlier, [seen[place], *made])))
            seen[place : place + 1] = made
        last = on_views(abstract, seen)

        def run(arrays: Sequence[Any], floats: Sequence[float]) -> None:
            arrays = list(arrays)
            for place, allocate, runner in steps:
                made = allocate()
                runner([arrays[place], *made], floats)
                arrays[place : place + 1] = made
            last(arrays, ())

        return run

    return Route(in_steps if first else on_views)


def _allocator_of_step(call: AbstractCall, like: Any, is_turned: bool) -> Callable[[], list[Any]]:
    if not call.host.on_gpu(like):
        check_room(call)
    if not is_turned:
        return allocator(call, [like])
    ((*batch, rows, columns),), (dtype,) = call.shapes, call.dtypes
    shape, like = (*batch, columns, rows), call.host.empty((), dtype, like)
    return lambda: [lined_up(call.host, shape, dtype, like).swapaxes(-1, -2)]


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
