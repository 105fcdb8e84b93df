"""The dispatch of derivatives knows no framework: here NumPy's host alone drives it."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lanewise as lw
from lanewise._hosts import derivatives
from lanewise._hosts.lookup import find
from lanewise._hosts.numpy import NUMPY


@lw.kernel("(n),(),()->(n),()")
def waves(x, rate, shift, out, *, gain=2.0):
    for i in range(len(x)):
        out[i] = gain * math.sin(rate * x[i]) + shift
    return len(x)


def bind(operator):
    return derivatives.BoundOperator(operator, operator.bind({}), "float64")


def run(bound, inputs):
    results = NUMPY.invoke(bound.operator, inputs, bound.options, bound.dtype)
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize(
    ("key", "shapes"),
    [
        (waves._callee.key, [(4, 1, 3), (5,), ()]),
        ("cross._cross", [(3,), (2, 3)]),
        ("transform._affine", [(2, 3), (5, 3), (1, 2)]),
        ("cosine_topk._chosen", [(4, 3), (2, 3)]),
        ("length.euclidean_length", [(4, 3)]),
    ],
    ids=["kernel", "automatic", "own rule", "integer input", "both own rules"],
)
def test_tangents_and_gradients_match_differences(key, shapes):
    rng, bound = np.random.default_rng(0), bind(find(key))
    inputs, tangents = ([rng.standard_normal(shape) for shape in shapes] for _ in range(2))
    whole = [np.array([0, 1, 1, 0])] * (len(bound.operator.signature.inputs) - len(shapes))
    outputs = run(bound, inputs + whole)
    ahead, behind = (
        run(bound, [np.asarray(x + h * t) for x, t in zip(inputs, tangents, strict=True)] + whole)
        for h in (1e-6, -1e-6)
    )
    slope, seed = (ahead[0] - behind[0]) / 2e-6, rng.standard_normal(outputs[0].shape)
    call = NUMPY, bound, inputs + whole, outputs
    dtypes, absent = [y.dtype.name for y in outputs], [None] * (len(outputs) - 1)

    tangent, *rest = derivatives.forward(*call, tangents + [None] * len(whole), dtypes)
    assert_allclose(tangent, slope, atol=1e-7)
    assert rest == absent

    wanted = [True] * len(inputs) + [False] * len(whole)
    gradients = derivatives.backward(*call, [seed, *absent], wanted)
    assert [g if g is None else g.shape for g in gradients] == shapes + [None] * len(whole)
    total = sum((g * t).sum() for g, t in zip(gradients, tangents, strict=False))
    assert total == pytest.approx((seed * slope).sum(), abs=1e-6)


def test_a_mapped_axis_becomes_the_first_batch_axis():
    rng, bound = np.random.default_rng(0), bind(waves._callee.current())
    x, rate, shift = rng.random((3, 6)), rng.random(5), rng.random(6)
    result, _ = run(bound, derivatives.mapped(NUMPY, bound, [x, rate, shift], [1, None, 0]))
    assert_allclose(result, [waves(x[:, k], rate, shift[k])[0] for k in range(6)])
