"""The two searches, beside a plain float64 loop over a sample of their queries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._operator import Options
from lanewise._verify.report import Finding, Tolerance, combined, compare, mismatch
from lanewise._verify.slow import spread

_MAX_QUERIES = 200


def _unit_rows(x: Any) -> Any:
    x = np.asarray(x, np.float64)
    with np.errstate(all="ignore"):
        largest = np.abs(x).max(axis=-1, keepdims=True, initial=0)
        x = x / np.where(largest == 0, 1, largest)
        return x / np.where(largest == 0, 1, np.sqrt((x * x).sum(axis=-1, keepdims=True)))


def _queries(inputs: Sequence[Any]) -> Any:
    """For each sampled query: its position, its scores, and whether the corpus is the queries."""
    queries, corpus = np.asarray(inputs[0]), inputs[1] if len(inputs) > 1 else None
    rows = _unit_rows(queries if corpus is None else corpus)
    batch = queries.shape[:-1]
    for number in spread(np.random.default_rng(0), int(np.prod(batch)), _MAX_QUERIES):
        position = tuple(map(int, np.unravel_index(number, batch)))
        with np.errstate(all="ignore"):
            yield (
                position,
                np.einsum("md,d->m", rows, _unit_rows(queries[position])),
                corpus is None,
            )


def _compare(got: Any, expected: Any, tolerance: Tolerance, places: Any, what: str) -> Finding:
    return compare(got, expected, _slack(tolerance), lambda k: tuple(map(int, places[k])), what)


def _slack(tolerance: Tolerance) -> float:
    """A cosine's error is relative to 1, not to itself."""
    return tolerance.rtol + (tolerance.atol or 0)


def check_topk(
    inputs: Sequence[Any], options: Options, outputs: Sequence[Any], tolerance: Tolerance
) -> Finding:
    (scores, indices), findings = outputs, []
    for position, truth, is_own in _queries(inputs):
        allowed = set(range(len(truth))) - ({position[0]} if is_own else set())
        best = -np.sort(-truth[sorted(allowed)])[: options["k"]]
        found = indices[position]
        if len(found) != len(best) or len(set(found.tolist()) & allowed) != len(best):
            return mismatch(
                f"query {position}: expected {len(best)} different candidates, got {found}"
            )
        places = [(*position, rank) for rank in range(len(best))]
        findings += [
            _compare(scores[position], best, tolerance, places, "the score"),
            _compare(truth[found], best, tolerance, places, "the true score of the index"),
        ]
    return combined(findings)


def check_pairs(
    inputs: Sequence[Any], options: Options, outputs: Sequence[Any], tolerance: Tolerance
) -> Finding:
    (rows, columns, scores), findings = outputs, []
    if not np.all((np.diff(rows) > 0) | ((np.diff(rows) == 0) & (np.diff(columns) > 0))):
        return mismatch("expected each pair once, sorted by row and then by column")
    for (row,), truth, is_own in _queries(inputs):
        own = np.arange(*np.searchsorted(rows, [row, row + 1]))
        margins = np.nan_to_num(truth - options["threshold"], nan=-np.inf)
        margins[: row + 1 if is_own else 0] = -np.inf
        needed = set(np.flatnonzero(margins > _slack(tolerance)).tolist())
        allowed = set(np.flatnonzero(margins >= -_slack(tolerance)).tolist())
        found = set(columns[own].tolist())
        if wrong := (needed - found) | (found - allowed):
            fault = "is missing" if min(wrong) in needed else "should not be there"
            return mismatch(f"the pair {row, min(wrong)} {fault}")
        findings.append(
            _compare(scores[own], truth[columns[own]], tolerance, own[:, None], "the score")
        )
    return combined(findings)


CHECKS = {"cosine_topk": check_topk, "cosine_pairs": check_pairs}
