"""The derivatives of a solve, which are further solves with the same matrices."""

from collections.abc import Sequence
from typing import Any

from lanewise._operator import Call, Operator
from lanewise._ops.builtin import transposed
from lanewise._ops.matmul import MATMUL, summed_product
from lanewise._ops.solve.elimination import NAN, RAISE, ZERO


def _has_columns(operator: Operator) -> bool:
    return len(operator.signature.outputs[0]) == 2


def _again(operator: Operator, call: Call, b: Any, transpose: bool = False) -> Any:
    """Solve with the same matrices, judged singular in the same way; those give zeros."""
    options = dict(call.options)
    options["on_singular"] = RAISE if options["on_singular"] == RAISE else ZERO
    options["transpose"] ^= transpose
    return call.host.invoke(operator, [call.inputs[0], b], options, call.dtype)


def _finite_solution(operator: Operator, call: Call, outputs: Sequence[Any]) -> Any:
    x = _again(operator, call, call.inputs[1]) if call.options["on_singular"] == NAN else outputs[0]
    return x if _has_columns(operator) else x[..., None]


def backward(
    operator: Operator,
    call: Call,
    outputs: Sequence[Any],
    gradients: Sequence[Any],
    wanted: Sequence[bool],
) -> Any:
    back = _again(operator, call, gradients[0], transpose=True)
    if not wanted[0]:
        return [None, back]
    left, right = (
        back if _has_columns(operator) else back[..., None],
        _finite_solution(operator, call, outputs),
    )
    left, right = (right, left) if call.options["transpose"] else (left, right)
    return [-summed_product(call, left, transposed(right), call.inputs[0]), back]


def forward(operator: Operator, call: Call, outputs: Sequence[Any], tangents: Sequence[Any]) -> Any:
    da, change = tangents
    if da is not None:
        da = transposed(da) if call.options["transpose"] else da
        x = _finite_solution(operator, call, outputs)
        moved = call.host.invoke(MATMUL, [da, x], {}, call.dtype)
        moved = moved if _has_columns(operator) else moved[..., 0]
        change = -moved if change is None else change - moved
    return [_again(operator, call, change)]
