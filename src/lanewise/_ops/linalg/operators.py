"""Each function's operator: its signature, its loop, when the library takes over, and its rules."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise._devices.cuda.graphs import capture_error
from lanewise._errors import SingularItemError, SingularMatrixError
from lanewise._hosts.routes import by_function
from lanewise._operator import Call, Hints, Operator, Route, Routes, Rules, Typing
from lanewise._operator.abstract import AbstractCall
from lanewise._ops.builtin import builtin, pays, promoted, transposed
from lanewise._ops.linalg import lapack, loops
from lanewise._signature import Formula

ByLibrary = Callable[..., Sequence[Any]]


class Crossover(NamedTuple):
    """The largest size that the loop takes: of a stack that fills the lanes, and of a few items."""

    stack: int
    alone: int


_ELIMINATION = Crossover(64, 48)
_ORTHOGONAL = Crossover(96, 48)
_PRODUCTS = Crossover(32, 24)
# On a GPU each thread takes a matrix.
_GPU_SIZE = 16
_FEW_MATRICES = 8

_TYPING = Typing("fractional", autocast="float32")
_IN_RANGE = Hints(in_range=True)
# In these signatures, k is the lesser of m and n.
_LESSER = Formula("min", "m", "n")


def _compiled(name: str, signature: str, loop: Any, typing: Typing = _TYPING) -> Operator:
    operator = builtin(name, signature, loop, typing, hints=_IN_RANGE)
    own = operator.signature
    if not any("k" in core for core in own.inputs):
        outputs = tuple(tuple(_LESSER if n == "k" else n for n in core) for core in own.outputs)
        operator.signature = replace(own, outputs=outputs)
    return operator


def _by_library(name: str, function: ByLibrary, call: Call) -> Sequence[Any]:
    if call.host.is_capturing(call.inputs[0]):
        raise capture_error(name, "learn whether the array library could factor the matrices")
    with np.errstate(all="ignore"):
        return function(call, *promoted(call))


def _fill(name: str, function: ByLibrary, call: Call, *outputs: Any) -> Sequence[Any]:
    """A result that is laid out as its output is takes the output's place, to save the copy."""
    wide = call._replace(dtype="float64" if call.dtype == "float64" else "float32")
    host, results = call.host, list(_by_library(name, function, wide))
    for k, (out, own) in enumerate(zip(outputs, results, strict=True)):
        is_alike = type(own) is type(out) and (own.dtype, own.shape) == (out.dtype, out.shape)
        if not is_alike or host.strides(own) != host.strides(out):
            host.assign(out, own)
            results[k] = out
    return results


def _fallback(name: str, function: ByLibrary, call: Call) -> Any:
    if call.dtype not in ("complex64", "complex128"):
        raise TypeError(
            f"{name}: expected real or complex numbers of at most 64 bits, got {call.dtype}"
        )
    results = _by_library(name, function, call)
    return results[0] if len(results) == 1 else tuple(results)


def _choose(
    crossover: Crossover, function: ByLibrary, call: Call, abstract: AbstractCall
) -> Route | None:
    *stack, m, n = call.inputs[0].shape
    matrices, items = math.prod(stack), math.prod(abstract.batch)
    # Only the loop sees the pivots.
    if not m * n or (function is lapack.inv and call.options["rtol"]):
        return None
    limit = crossover.stack if items >= _FEW_MATRICES else crossover.alone
    if call.host.on_gpu(call.inputs[0]):
        is_large = min(m, n) > _GPU_SIZE or (items < _FEW_MATRICES and m * n > _GPU_SIZE**3)
    else:
        is_large = min(m, n) > limit or (min(m, n) > 8 and m * n > 4 * limit**2)
    # The loop would factor a shared matrix again for every item.
    is_large |= items >= _FEW_MATRICES**2 * matrices
    return by_function(partial(_fill, abstract.operator.name, function)) if pays(is_large) else None


def _explain(fails: Operator, call: Call, error: Exception) -> Exception:
    if not isinstance(error, SingularItemError):
        return error
    failed = call.host.run(fails, call.inputs, None, call.options, call.dtype)
    return SingularMatrixError(fails.name, np.argwhere(call.host.to_numpy(failed)))


def _operator(
    name: str,
    signature: str,
    loop: Any,
    function: ByLibrary,
    crossover: Crossover,
    fails: Any = None,
) -> Operator:
    operator, explain = _compiled(name, signature, loop), None
    if fails is not None:
        typing = replace(_TYPING, out_dtypes=("bool",))
        explain = partial(_explain, _compiled(name, "(n,n)->()", fails, typing))
    choose, fallback = partial(_choose, crossover, function), partial(_fallback, name, function)
    operator.routes = Routes(choose, fallback, explain)
    return operator


class _Linearized(NamedTuple):
    """Derivatives by a rule's operator. One that gives only a `part` of `whole` calls that too."""

    change: Operator
    whole: Operator | None = None
    part: int = 0
    # Which result holds the eigenvalues or the singular values.
    values: int | None = None

    def checked(self, call: Call, results: Sequence[Any], used: Collection[int]) -> Sequence[Any]:
        if self.values is None or self.values not in used or len(used) < 2:
            return results
        options = {"size": float(max(call.inputs[0].shape[-2:])), "are_singular": len(results) > 2}
        values = call.host.invoke(_CHECKED, [results[self.values]], options, call.dtype)
        return [values if k == self.values else x for k, x in enumerate(results)]

    def results(self, call: Call, outputs: Sequence[Any]) -> Sequence[Any]:
        if self.whole is None:
            return outputs
        found: Sequence[Any] = call.host.invoke(self.whole, call.inputs, call.options, call.dtype)
        return found

    def backward(
        self, call: Call, outputs: Sequence[Any], gradients: Sequence[Any], _: Sequence[bool]
    ) -> Any:
        (a,), results = call.inputs, self.results(call, outputs)
        given = {k + self.part: g for k, g in enumerate(gradients) if g is not None}
        pullback = self.change.pullback([len(results) + 1], list(given))
        # The rule is linear in the change, so any array of that shape can stand for it.
        operands = [a, *self.checked(call, results, given), a, *given.values()]
        options = {**call.options, "transposed": True}
        return [call.host.invoke(pullback, operands, options, call.dtype)]

    def forward(self, call: Call, outputs: Sequence[Any], tangents: Sequence[Any]) -> Any:
        results = self.checked(call, self.results(call, outputs), range(len(outputs)))
        operands = [*call.inputs, *results, *tangents]
        options = {**call.options, "transposed": False}
        found = call.host.invoke(self.change, operands, options, call.dtype)
        found = found if isinstance(found, tuple) else (found,)
        return found if self.whole is None else [found[self.part]]

    def rules(self) -> Rules:
        return Rules(self.backward, self.forward, reads_outputs=self.whole is None)


def _ruled(name: str, matrix: str, results: str, loop: Any) -> _Linearized:
    return _Linearized(_compiled(name, f"{matrix},{results},{matrix}->{results}", loop))


def _expm_backward(call: Call, _: Any, gradients: Sequence[Any], __: Any) -> Any:
    """The derivative at the transpose, which needs no tape."""
    operands = [transposed(call.inputs[0]), *gradients]
    return [call.host.invoke(EXPM.pushforward([0], [0]), operands, {}, call.dtype)]


_SQUARE = "(n,n)->(n,n)"
_CHECKED = _compiled("checked_values", "(n)->(n)", loops.checked_values)

INV = _operator("inv", _SQUARE, loops.inv, lapack.inv, _ELIMINATION, loops.inv_fails)
INV.rules = _ruled("inv", "(n,n)", "(n,n)", loops.inv_change).rules()

DET = _operator("det", "(n,n)->()", loops.det, lapack.det, _ELIMINATION)
DET.rules = _ruled("det", "(n,n)", "()", loops.det_change).rules()

SLOGDET = _operator("slogdet", "(n,n)->(),()", loops.slogdet, lapack.slogdet, _ELIMINATION)
SLOGDET.rules = _ruled("slogdet", "(n,n)", "(),()", loops.slogdet_change).rules()

CHOLESKY = _operator(
    "cholesky", _SQUARE, loops.cholesky, lapack.cholesky, _ELIMINATION, loops.cholesky_fails
)
CHOLESKY.rules = _ruled("cholesky", "(n,n)", "(n,n)", loops.cholesky_change).rules()

_OF_EIGH = _ruled("eigh", "(n,n)", "(n),(n,n)", loops.eigh_change)._replace(values=0)
EIGH = _operator("eigh", "(n,n)->(n),(n,n)", loops.eigh, lapack.eigh, _ORTHOGONAL)
EIGVALSH = _operator("eigvalsh", "(n,n)->(n)", loops.eigvalsh, lapack.eigvalsh, _ORTHOGONAL)
EIGH.rules, EIGVALSH.rules = _OF_EIGH.rules(), _OF_EIGH._replace(whole=EIGH).rules()

_OF_SVD = _ruled("svd", "(m,n)", "(m,p),(k),(q,n)", loops.svd_change)._replace(values=1)
SVD = _operator("svd", "(m,n)->(m,k),(k),(k,n)", loops.svd, lapack.svd, _ORTHOGONAL)
FULL_SVD = _operator(
    "svd", "(m,n)->(m,m),(k),(n,n)", loops.full_svd, partial(lapack.svd, full=True), _ORTHOGONAL
)
SVDVALS = _operator("svdvals", "(m,n)->(k)", loops.svdvals, lapack.svdvals, _ORTHOGONAL)
SVD.rules = FULL_SVD.rules = _OF_SVD.rules()
SVDVALS.rules = _OF_SVD._replace(whole=SVD, part=1).rules()

_OF_QR = _ruled("qr", "(m,n)", "(m,p),(p,n)", loops.qr_change)
QR = {
    mode: _operator("qr", f"(m,n)->{results}", loop, partial(lapack.qr, mode=mode), _ELIMINATION)
    for mode, results, loop in (
        ("reduced", "(m,k),(k,n)", loops.qr),
        ("complete", "(m,m),(m,n)", loops.complete_qr),
        ("r", "(k,n)", loops.triangle_of_qr),
    )
}
QR["reduced"].rules = QR["complete"].rules = _OF_QR.rules()
QR["r"].rules = _OF_QR._replace(whole=QR["reduced"], part=1).rules()

# These are differentiated as kernels are, through the rule of the SVD inside them.
PINV = _operator("pinv", "(m,n)->(n,m)", loops.pinv, lapack.pinv, _ORTHOGONAL)
POLAR = _operator("polar", "(m,n)->(m,n),(n,n)", loops.polar, lapack.polar, _ORTHOGONAL)
LSTSQ, LSTSQ_ONE = (
    _operator("solve_lstsq", signature, loop, partial(lapack.lstsq, columns=columns), _ORTHOGONAL)
    for signature, loop, columns in (
        ("(m,n),(m,k)->(n,k)", loops.for_columns, True),
        ("(m,n),(m)->(n)", loops.for_one_vector, False),
    )
)

EXPM = _operator("expm", _SQUARE, loops.expm, lapack.expm, _PRODUCTS)
EXPM.rules = Rules(_expm_backward)
