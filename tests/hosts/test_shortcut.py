"""Tiny NumPy calls that have been repeated until machine code takes them over."""

import numpy as np
import pytest

import lanewise as lw
from lanewise._hosts.numpy import NumpyHost

SCALE = 2


@lw.kernel("(n),()")
def pick(x, i, shift=0.5):
    return SCALE * x[i] + shift, x.sum()


X, PLACES = np.arange(12.0).reshape(4, 3), np.array([0, 1, 2, -1])


def expected(x, places, shift=0.5):
    x, places = np.asarray(x), np.broadcast_to(places, np.shape(x)[:-1])
    return SCALE * np.take_along_axis(x, places[..., None], -1)[..., 0] + shift, x.sum(-1)


def repeated(call):
    for _ in range(130):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: pick(X, PLACES),
        lambda: pick(X[0], 1),
        lambda: pick(X, PLACES, shift=2.0),
        lambda: lw.add(X.T, X.T),
        lambda: lw.cross(X, X[::-1]),
    ],
)
def test_it_gives_what_the_long_way_gave(call, monkeypatch):
    first = call()
    repeated(call)
    monkeypatch.setattr(NumpyHost, "run", None)
    again = call()
    np.testing.assert_equal(again, first)
    assert type(again) is type(first) and type(again[0]) is type(first[0])
    assert not np.shares_memory(again[0], call()[0])


def test_a_call_that_differs_goes_the_long_way(monkeypatch):
    others = [
        X[:3],
        X[::-1],
        np.asfortranarray(X),
        X.astype(np.int64),
        X.astype(">f8"),
        X[None],
        X.tolist(),
    ]
    for x in others:
        repeated(lambda: pick(X, PLACES))
        places = PLACES[: np.shape(x)[-2]]
        np.testing.assert_equal(pick(x, places), expected(x, places))
    repeated(lambda: pick(X, PLACES, shift=2.0))
    np.testing.assert_equal(pick(X, PLACES, shift=3.0), expected(X, PLACES, 3.0))
    np.testing.assert_equal(pick(X, PLACES), expected(X, PLACES))
    repeated(lambda: pick(X, PLACES))
    with pytest.raises(IndexError, match="item 2"):
        pick(X, PLACES + 1)
    with pytest.raises(TypeError, match="masked"):
        pick(X, np.ma.array(PLACES, mask=[1, 0, 0, 0]))
    with pytest.raises(TypeError, match="expected 2 inputs"):
        pick(X)
    monkeypatch.setitem(globals(), "SCALE", 5)
    np.testing.assert_equal(pick(X, PLACES), expected(X, PLACES))
