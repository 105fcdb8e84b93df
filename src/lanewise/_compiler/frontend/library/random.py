"""The distributions of `np.random` and `random`. `reference` runs this same code."""

from typing import Any

import numpy as np

from lanewise._compiler.draws import draw, draw_below
from lanewise._compiler.frontend.registry import implements


def _values(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, (list, tuple)) else x


def _shape(size: Any, a: Any = 0, b: Any = 0) -> Any:
    if size is None:
        return np.broadcast_shapes(np.asarray(a).shape, np.asarray(b).shape)
    return np.broadcast_to(a, np.broadcast_to(b, size).shape).shape


def _holds(test: Any) -> Any:
    return np.any(test) if isinstance(test, np.ndarray) else test


def _not_negative(scale: Any) -> Any:
    if _holds(_values(scale) < 0):
        raise ValueError("expected a scale of at least 0, got a negative one")
    return _values(scale)


@implements("numpy.random.random numpy.random.random_sample numpy.random.ranf numpy.random.sample")
def random(size: Any = None) -> Any:
    return draw("uniform", () if size is None else np.broadcast_shapes(size))


@implements("numpy.random.standard_normal")
def standard_normal(size: Any = None) -> Any:
    return draw("normal", () if size is None else np.broadcast_shapes(size))


@implements("numpy.random.standard_exponential")
def standard_exponential(size: Any = None) -> Any:
    return draw("exponential", () if size is None else np.broadcast_shapes(size))


@implements("numpy.random.rand")
def rand(*shape: Any) -> Any:
    return random(shape)


@implements("numpy.random.randn")
def randn(*shape: Any) -> Any:
    return standard_normal(shape)


@implements("numpy.random.uniform")
def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = _values(low), _values(high)
    return low + (high - low) * draw("uniform", _shape(size, low, high))


@implements("numpy.random.normal")
def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _values(loc) + _not_negative(scale) * draw("normal", _shape(size, loc, scale))


@implements("numpy.random.lognormal")
def lognormal(mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(normal(mean, sigma, size))


@implements("numpy.random.exponential")
def exponential(scale: Any = 1.0, size: Any = None) -> Any:
    return _not_negative(scale) * draw("exponential", _shape(size, scale))


@implements("numpy.random.randint")
def randint(low: Any, high: Any = None, size: Any = None) -> Any:
    low, high = (0, _values(low)) if high is None else (_values(low), _values(high))
    if _holds(low >= high):
        raise ValueError("expected low to be less than high, got an empty range")
    if _holds(high > 2**63):
        raise ValueError("expected high to be at most 2**63, got a larger one")
    return low + draw_below(np.broadcast_to(high - low, _shape(size, low, high)))


@implements("random.random")
def python_random() -> Any:
    return draw("uniform", ())


@implements("random.uniform")
def python_uniform(a: Any, b: Any) -> Any:
    return a + (b - a) * draw("uniform", ())


@implements("random.gauss random.normalvariate")
def gauss(mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + sigma * draw("normal", ())


@implements("random.lognormvariate")
def lognormvariate(mu: Any, sigma: Any) -> Any:
    return np.exp(gauss(mu, sigma))


@implements("random.expovariate")
def expovariate(lambd: Any = 1.0) -> Any:
    return draw("exponential", ()) / lambd


@implements("random.randint")
def python_randint(a: Any, b: Any) -> Any:
    if a > b:
        raise ValueError(f"expected a to be at most b, got {a} and {b}")
    return a + draw_below(b - a + 1)


@implements("random.randrange")
def randrange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    return choice(range(start) if stop is None else range(start, stop, step), ValueError)


@implements("random.choice")
def python_choice(seq: Any) -> Any:
    return choice(seq, IndexError)


def choice(elements: Any, error: Any) -> Any:
    if len(elements) == 0:
        raise error("expected something to choose from, got nothing")
    return elements[draw_below(len(elements))]
