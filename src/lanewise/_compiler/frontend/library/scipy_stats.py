"""`scipy.stats`: the normal distribution, and statistics of a sample."""

from typing import Any

import numpy as np

from lanewise._compiler.frontend.library.logistic import entr, rel_entr
from lanewise._compiler.frontend.library.normal import log_ndtr, ndtr, ndtri
from lanewise._compiler.frontend.library.primitives import each, unsupported
from lanewise._compiler.frontend.registry import implements

_LOG_ROOT_TAU, _ROOT_TAU = 0.9189385332046728, 2.5066282746310002


@implements("scipy.stats.norm.logpdf", elementwise=True)
def normal_logpdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = (x - loc) / scale
    return -0.5 * z * z - _LOG_ROOT_TAU - np.log(scale) if scale > 0 else np.nan


@implements("scipy.stats.norm.pdf", elementwise=True)
def normal_pdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = (x - loc) / scale
    return np.exp(-0.5 * z * z) / _ROOT_TAU / scale if scale > 0 else np.nan


@implements("scipy.stats.norm.cdf", elementwise=True)
def normal_cdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return ndtr((x - loc) / scale) if scale > 0 else np.nan


@implements("scipy.stats.norm.logcdf", elementwise=True)
def normal_logcdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return log_ndtr((x - loc) / scale) if scale > 0 else np.nan


@implements("scipy.stats.norm.sf", elementwise=True)
def normal_sf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return ndtr((loc - x) / scale) if scale > 0 else np.nan


@implements("scipy.stats.norm.ppf", elementwise=True)
def normal_ppf(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return ndtri(q) * scale + loc if scale > 0 else np.nan


@implements("scipy.stats.norm.isf", elementwise=True)
def normal_isf(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return loc - ndtri(q) * scale if scale > 0 else np.nan


def _centred(a: Any, axis: Any) -> Any:
    return np.asarray(a) - np.mean(a, axis=axis, keepdims=True)


def _standardised_moment(a: Any, axis: Any, order: int) -> Any:
    """NaN where the spread is lost in the rounding of the mean."""
    centred = _centred(a, axis)
    variance = np.mean(centred**2, axis=axis)
    is_flat = variance <= (np.finfo(variance.dtype).eps * np.mean(a, axis=axis)) ** 2
    ratio = np.mean(centred**order, axis=axis) / variance ** (order / 2)
    return np.where(is_flat, np.nan, ratio)[()]


@implements("scipy.stats.moment")
def moment(a: Any, order: Any = 1, axis: Any = 0) -> Any:
    return np.mean(_centred(a, axis) ** order, axis=axis) * (order != 1)


@implements("scipy.stats.skew")
def skew(a: Any, axis: Any = 0, bias: Any = True) -> Any:
    n, found = np.size(a, axis), _standardised_moment(a, axis, 3)
    return found if bias or n <= 2 else found * np.sqrt((n - 1.0) * n) / (n - 2.0)


@implements("scipy.stats.kurtosis")
def kurtosis(a: Any, axis: Any = 0, fisher: Any = True, bias: Any = True) -> Any:
    n, found = np.size(a, axis), _standardised_moment(a, axis, 4)
    if not bias and n > 3:
        found = ((n * n - 1.0) * found - 3.0 * (n - 1) ** 2) / ((n - 2.0) * (n - 3.0)) + 3
    return found - 3 if fisher else found


@implements("scipy.stats.zscore")
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    spread = np.std(a, axis=axis, ddof=ddof, keepdims=True)
    floor = np.abs(np.finfo(spread.dtype).eps * np.mean(a, axis=axis, keepdims=True))
    return np.where(spread <= floor, np.nan, _centred(a, axis) / spread)


@implements("scipy.stats.sem")
def sem(a: Any, axis: Any = 0, ddof: Any = 1) -> Any:
    return np.std(a, axis=axis, ddof=ddof) / np.sqrt(np.size(a, axis))


@implements("scipy.stats.gmean")
def gmean(a: Any, axis: Any = 0) -> Any:
    return np.exp(np.mean(np.log(a), axis=axis))


@implements("scipy.stats.iqr")
def iqr(x: Any, axis: Any = None) -> Any:
    return np.percentile(x, 75, axis=axis) - np.percentile(x, 25, axis=axis)


@implements("scipy.stats.median_abs_deviation")
def median_abs_deviation(x: Any, axis: Any = 0, *, scale: Any = 1.0) -> Any:
    divisor = 0.6744897501960817 if scale == "normal" else scale
    return np.median(np.abs(x - np.median(x, axis=axis, keepdims=True)), axis=axis) / divisor


@implements("scipy.stats.entropy")
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    p = np.asarray(pk) / np.sum(pk, axis=axis, keepdims=True)
    if qk is None:
        terms = each(entr, p)
    else:
        terms = each(rel_entr, p, np.asarray(qk) / np.sum(qk, axis=axis, keepdims=True))
    return np.sum(terms, axis=axis) / (1 if base is None else np.log(base))


@implements("scipy.stats.rankdata")
def rankdata(a: Any, method: str = "average") -> Any:
    if method != "average":
        unsupported("rankdata takes only method='average' in a kernel; use np.argsort")
    line = np.ravel(a)
    ordered = np.sort(line)
    ranks = (np.searchsorted(ordered, line) + np.searchsorted(ordered, line, "right") + 1) / 2
    return np.where(np.any(line != line), np.nan, ranks)
