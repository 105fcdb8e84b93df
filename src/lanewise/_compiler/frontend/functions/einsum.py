"""`np.einsum`, as products of views and sums over their axes."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from lanewise._compiler.frontend import arrays, constants, sizes, views
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.registry import handles
from lanewise._compiler.frontend.values import NONE, Item, Static, View, is_none, whole

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# The labels of the axes that "..." stands for, counted from the last.
_DOTS = "9876543210"


class _Term(NamedTuple):
    """An array, with a different label for each axis."""

    view: View
    labels: str


@handles("numpy.einsum")
def _einsum(
    context: Context, subscripts: Item, *operands: Item, dtype: Item = NONE, optimize: Item = NONE
) -> Item:
    text = constants.python_of(subscripts)
    if not isinstance(text, str):
        context.refuse('einsum takes its subscripts as a literal string, such as "ij,j->i"')
    left, arrow, right = text.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(operands):
        context.fail(ValueError, f"einsum: {text!r} does not have {len(operands)} operands")
    if not is_none(dtype):
        operands = tuple(context.call(Static(np.asarray), x, dtype) for x in operands)
    given = [arrays.as_array(context, x) for x in operands]
    named = [_labels(context, t, x.rank) for t, x in zip(left.split(","), given, strict=True)]
    every = "".join(named)
    dots = "".join(label for label in _DOTS if label in every)
    if not arrow:
        right = "..." + "".join(sorted(c for c in every if c.isalpha() and every.count(c) == 1))
    wanted = right.replace("...", dots)
    is_valid = _TERM.fullmatch(right) and set(dots) <= set(wanted) <= set(every)
    if not is_valid or len(set(wanted)) < len(wanted):
        context.fail(ValueError, f"einsum: the output of {text!r} does not fit its operands")
    terms = [_distinct(context, x, labels) for x, labels in zip(given, named, strict=True)]
    found = terms.pop(0) if len(terms) == 1 else _contracted(context, terms, wanted)
    return arrays.settled(context, _summed(context, found, wanted).view)


def _labels(context: Context, term: str, rank: int) -> str:
    match = _TERM.fullmatch(term)
    spare = rank - len(term.replace("...", ""))
    if not match or spare < 0 or (spare and not match[2]):
        context.fail(ValueError, f"einsum: {term!r} does not fit an operand with {rank} axes")
    return match[1] + _DOTS[len(_DOTS) - spare :] + match[3]


def _distinct(context: Context, view: View, labels: str) -> _Term:
    """A label that comes twice takes the diagonal."""
    twice = next((label for label in labels if labels.count(label) > 1), None)
    if twice is None:
        return _Term(view, labels)
    first, second = [axis for axis, label in enumerate(labels) if label == twice][:2]
    holds = sizes.equal(context.builder, view.shape[first], view.shape[second])
    views.mismatch(context, holds, f"einsum: the axes {twice} of shape {{}} differ", view.shape)
    diagonal = views.diagonal(context, view, first, second)
    return _distinct(context, diagonal, labels.replace(twice, "", 2) + twice)


def _contracted(context: Context, terms: list[_Term], wanted: str) -> _Term:
    """Two at a time: first those whose product has the fewest axes to keep, then to visit."""

    def plan(pair: tuple[int, int]) -> tuple[str, str]:
        others = (term.labels for k, term in enumerate(terms) if k not in pair)
        own = terms[pair[0]].labels + terms[pair[1]].labels
        kept = "".join(c for c in dict.fromkeys(wanted + "".join(others)) if c in own)
        return kept, "".join(dict.fromkeys(kept + own))

    while len(terms) > 1:
        pairs = [(a, b) for b in range(len(terms)) for a in range(b)]
        pair = min(pairs, key=lambda own: tuple(map(len, plan(own))))
        kept, labels = plan(pair)
        product = context.call(Static(np.multiply), *(_spread(terms[k], labels) for k in pair))
        term = _summed(context, _Term(arrays.as_array(context, product), labels), kept)
        terms = [term, *(own for k, own in enumerate(terms) if k not in pair)]
    return terms[0]


def _spread(term: _Term, labels: str) -> View:
    """With an axis for each of `labels`, in their order."""
    view = views.permuted(term.view, [term.labels.index(c) for c in labels if c in term.labels])
    for axis, label in enumerate(labels):
        view = view if label in term.labels else views.with_axis(view, axis)
    return view


def _summed(context: Context, term: _Term, kept: str) -> _Term:
    view = _spread(term, "".join(dict.fromkeys(kept + term.labels)))
    if view.rank > len(kept):
        axes = tuple(map(whole, range(len(kept), view.rank)))
        total = context.call(Static(np.sum), view, axes, Static(view.type))
        view = arrays.as_array(context, total)
    return _Term(view, kept)
