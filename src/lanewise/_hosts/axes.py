"""`axis=`, `axes=` and `keepdims=`, as NumPy's generalised ufuncs have them.

They only make views around a plain call, so they work for every array library. An output's core
rank is read from its array, since a signature may leave the outputs out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from lanewise._hosts import host_of
from lanewise._signature import Signature

AXIS_KEYWORDS = ("axis", "axes", "keepdims")

Places = tuple[int, ...]


def along_axes(
    function: str,
    names: Sequence[str],
    signature: Signature,
    call: Callable[[Sequence[Any], Any], Any],
    inputs: Sequence[Any],
    out: Any,
    keywords: dict[str, Any],
) -> Any:
    """`call(inputs, out)` has the core axes last."""
    request = _Request(function, signature, keywords)
    host = host_of(function, inputs)
    arrays, batch = [], 0
    for k, x in enumerate(host.adopt(function, names, inputs)):
        rank, ndim = len(signature.inputs[k]), getattr(x, "ndim", 0)
        if ndim >= rank:
            x = _moved(host, x, request.places(k, names[k], rank, ndim), _last(rank))
        arrays.append(x)
        batch = max(batch, ndim - rank)

    if out is None:
        results = _noting_the_move(call, arrays, None)
        each = results if isinstance(results, tuple) else (results,)
        request.check_count(len(each))
        restored = []
        for k, y in enumerate(each):
            rank = request.output_rank(k, y.ndim - batch)
            y = y[(..., *[None] * rank)] if request.keeps and rank else y
            places = request.places(len(names) + k, f"output {k}", rank, y.ndim)
            restored.append(_moved(host, y, _last(rank), places))
        return tuple(restored) if isinstance(results, tuple) else restored[0]

    targets, views = out if type(out) is tuple else (out,), []
    request.check_count(len(signature.outputs or targets))
    for k, target in enumerate(targets):
        if isinstance(target, host.array_type):
            own = len(signature.outputs[k]) if k < len(signature.outputs) else target.ndim - batch
            rank = request.output_rank(k, 0 if request.keeps else max(own, 0))
            places = request.places(len(names) + k, "out", rank, target.ndim)
            if request.keeps and any([target.shape[axis] != 1 for axis in places]):  # noqa: C419
                raise ValueError(
                    f"{function}: expected out to have length 1 along the axes {places} that "
                    f"keepdims keeps, got shape {tuple(target.shape)}"
                )
            target = _moved(host, target, places, _last(rank))
            target = target[(..., *[0] * rank)] if request.keeps else target
        views.append(target)
    _noting_the_move(call, arrays, tuple(views))
    return targets[0] if len(targets) == 1 else targets


class _Request:
    """The keywords, checked. Operands are numbered through the inputs and then the outputs."""

    def __init__(self, function: str, signature: Signature, keywords: dict[str, Any]) -> None:
        self.function, self.signature = function, signature
        self.axis, self.axes = keywords.get("axis"), keywords.get("axes")
        self.keeps = keywords.get("keepdims", False)
        if not isinstance(self.keeps, (bool, np.bool_)):
            raise TypeError(
                f"{function}: expected keepdims to be True or False, got {self.keeps!r}"
            )
        if "axis" in keywords and "axes" in keywords:
            raise TypeError(f"{function}: expected axis or axes, got both")
        cores = signature.inputs
        if "axis" in keywords:
            self.axis = self._integer("axis", self.axis)
            sizes = [size for core in cores for size in core]
            if not sizes or sizes != [sizes[0]] * len([core for core in cores if core]):
                raise self._unsuited("axis", "one core axis that the inputs share")
        if "axes" in keywords and not isinstance(self.axes, (list, tuple)):
            raise TypeError(
                f"{function}: expected axes to be a list with a tuple for each input and output, "
                f"got {type(self.axes).__name__}"
            )
        if self.axes is not None and len(self.axes) < len(cores):
            self.check_count(len(signature.outputs) or 1)
        if self.keeps and [len(core) for core in cores] != [len(cores[0])] * len(cores):
            raise self._unsuited("keepdims", "equally many core axes in every input")
        for k, core in enumerate(signature.outputs):
            self.output_rank(k, len(core))

    def check_count(self, outputs: int) -> None:
        count = len(self.signature.inputs)
        if self.axes is not None and len(self.axes) not in (count, count + outputs):
            raise self._miscounted()

    def output_rank(self, position: int, rank: int) -> int:
        """How many axes of an output the keywords place, given how many core axes it has."""
        if rank and self.keeps:
            raise self._unsuited("keepdims", "no core axes in the outputs")
        if rank > 1 and self.axis is not None:
            raise self._unsuited("axis", f"at most one core axis in output {position}")
        if rank and self.axes is not None and len(self.axes) == len(self.signature.inputs):
            raise self._miscounted()
        return len(self.signature.inputs[0]) if self.keeps else rank

    def places(self, position: int, name: str, rank: int, ndim: int) -> Places:
        """Where an operand has its core axes, counted from the last as -1."""
        keyword = "axis" if self.axes is None else "axes"
        if self.axes is not None and position < len(self.axes):
            entry = self.axes[position]
            given = entry if isinstance(entry, (tuple, list)) else (entry,)
        else:
            given = _last(rank) if self.axis is None else (self.axis,) * rank
        if len(given) != rank:
            raise AxisError(
                f"{self.function}: expected axes to list {rank} core axes for {name}, "
                f"got {tuple(given)}"
            )
        places: list[int] = []
        for each in given:
            axis = self._integer("each of axes", each)
            if not -ndim <= axis < ndim:
                raise AxisError(
                    f"{self.function}: expected {keyword} from {-ndim} to {ndim - 1} for {name}, "
                    f"which has {ndim} axes, got {axis}"
                )
            if axis % ndim - ndim in places:
                raise ValueError(
                    f"{self.function}: expected different axes for {name}, got {tuple(given)}"
                )
            places.append(axis % ndim - ndim)
        return tuple(places)

    def _integer(self, what: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
            raise TypeError(
                f"{self.function}: expected {what} to be an integer, got {type(value).__name__}"
            )
        return int(value)

    def _unsuited(self, keyword: str, needed: str) -> TypeError:
        advice = "; use axes" if keyword == "axis" else ""
        return TypeError(
            f"{self.function}: expected {keyword} only for a signature with {needed}, "
            f"got {self.signature}{advice}"
        )

    def _miscounted(self) -> ValueError:
        return ValueError(
            f"{self.function}: expected axes to have an entry for each input and output of "
            f"{self.signature}, or for each input if no output has core axes, "
            f"got {len(self.axes or ())}"
        )


def _last(rank: int) -> Places:
    return tuple(range(-rank, 0))


def _moved(host: Any, array: Any, source: Places, destination: Places) -> Any:
    return array if source == destination else host.xp.moveaxis(array, source, destination)


def _noting_the_move(call: Callable[..., Any], inputs: Sequence[Any], out: Any) -> Any:
    try:
        return call(inputs, out)
    except ValueError as error:
        if " shape " in str(error):
            error.add_note("These shapes have the core axes that axis or axes chose moved last.")
        raise
