"""The searches, beside a plain float64 loop over a sample of their queries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise._operator import Options
from lanewise._verify.report import Finding, Tolerance, combined, compare, mismatch
from lanewise._verify.slow import spread

_MAX_QUERIES = 200


class _Truth(NamedTuple):
    """One query's scores, the error that each may have, and which rows are its candidates."""

    position: tuple[int, ...]
    scores: Any
    slack: Any
    allowed: Any

    def compare(self, got: Any, rows: Any, places: Any, what: str) -> Finding:
        return compare(
            got, self.scores[rows], self.slack[rows], lambda k: tuple(map(int, places[k])), what
        )


def _polar(x: Any) -> tuple[Any, Any]:
    """Unit rows, and their lengths."""
    largest = np.abs(x).max(axis=-1, keepdims=True, initial=0)
    x = x / np.where(largest == 0, 1, largest)
    lengths = np.sqrt((x * x).sum(axis=-1, keepdims=True))
    return x / np.where(largest == 0, 1, lengths), (lengths * largest)[..., 0]


def _scores(query: Any, corpus: Any, metric: str) -> tuple[Any, Any]:
    """The scores, and the sizes that their errors are relative to."""
    query, corpus = np.asarray(query, np.float64), np.asarray(corpus, np.float64)
    if metric == "euclidean":
        distances = _polar(corpus - query)[1]
        return distances, distances
    (unit, length), (units, lengths) = _polar(query), _polar(corpus)
    sizes = length * lengths if metric == "dot" else np.ones_like(lengths)
    return np.einsum("md,d->m", units, unit) * sizes, sizes


def _truths(inputs: Sequence[Any], options: Options, tolerance: Tolerance) -> Iterator[_Truth]:
    queries, is_own = np.asarray(inputs[0]), len(inputs) == 1 or inputs[1] is None
    corpus, mask = queries if is_own else np.asarray(inputs[1]), options.get("mask")
    mask = np.asarray(True if mask is None else mask)
    if queries.ndim > 1:
        mask = mask[..., None, :] if 1 < mask.ndim < corpus.ndim else mask
        corpus = corpus[..., None, :, :]
    batch = np.broadcast_shapes(queries.shape[:-1], corpus.shape[:-2])
    queries = np.broadcast_to(queries, (*batch, queries.shape[-1]))
    corpus = np.broadcast_to(corpus, (*batch, *corpus.shape[-2:]))
    mask = np.broadcast_to(mask, corpus.shape[:-1])
    for number in spread(np.random.default_rng(0), int(np.prod(batch)), _MAX_QUERIES):
        at = tuple(map(int, np.unravel_index(number, batch)))
        allowed = mask[at].copy()
        if is_own:
            allowed[at[-1]] = False
        with np.errstate(all="ignore"):
            scores, sizes = _scores(queries[at], corpus[at], options.get("metric", "cosine"))
            slack = tolerance.rtol * sizes + (tolerance.atol or 0)
        yield _Truth(at, scores, slack, allowed)


def _sign(options: Options) -> int:
    """What makes a better score a larger one."""
    return -1 if options.get("metric") == "euclidean" else 1


def check_topk(
    inputs: Sequence[Any], options: Options, outputs: Sequence[Any], tolerance: Tolerance
) -> Finding:
    (scores, indices), findings = outputs, []
    for truth in _truths(inputs, options, tolerance):
        order = np.argsort(-_sign(options) * truth.scores, kind="stable")
        best, found = order[truth.allowed[order]][: options["k"]], indices[truth.position]
        found, spare = found[: len(best)], found[len(best) :]
        if np.isin(np.flatnonzero(truth.allowed), found).sum() != len(best) or (spare != -1).any():
            return mismatch(
                f"query {truth.position}: expected {len(best)} different candidates, "
                f"got {indices[truth.position]}"
            )
        places = [(*truth.position, rank) for rank in range(len(best))]
        findings += [
            truth.compare(scores[truth.position][: len(best)], best, places, "the score"),
            truth.compare(truth.scores[found], best, places, "the true score of the index"),
        ]
    return combined(findings)


def check_pairs(
    inputs: Sequence[Any], options: Options, outputs: Sequence[Any], tolerance: Tolerance
) -> Finding:
    (rows, columns, scores), findings = outputs, []
    if not np.all((np.diff(rows) > 0) | ((np.diff(rows) == 0) & (np.diff(columns) > 0))):
        return mismatch("expected each pair once, sorted by row and then by column")
    for truth in _truths(inputs, options, tolerance):
        (row,) = truth.position
        own = np.arange(*np.searchsorted(rows, [row, row + 1]))
        margins = _sign(options) * (truth.scores - options["threshold"])
        margins[: 0 if truth.allowed.all() else row + 1] = np.nan
        needed = set(np.flatnonzero(margins > truth.slack).tolist())
        allowed = set(np.flatnonzero(margins >= -truth.slack).tolist())
        found = set(columns[own].tolist())
        if wrong := (needed - found) | (found - allowed):
            fault = "is missing" if min(wrong) in needed else "should not be there"
            return mismatch(f"the pair {row, min(wrong)} {fault}")
        findings.append(truth.compare(scores[own], columns[own], own[:, None], "the score"))
    return combined(findings)


CHECKS = {
    **dict.fromkeys(("topk", "cosine_topk"), check_topk),
    **dict.fromkeys(("pairs", "cosine_pairs"), check_pairs),
}
