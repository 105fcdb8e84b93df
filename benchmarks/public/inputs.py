"""Valid inputs. Each `Draw` gives one item's value from a seeded generator."""

from collections.abc import Callable
from typing import Any

import numpy as np

Draw = Callable[[np.random.Generator], Any]


def between(low: float, high: float, *shape: int) -> Draw:
    return lambda random: random.uniform(low, high, shape)


def whole(low: int, high: int, *shape: int) -> Draw:
    return lambda random: random.integers(low, high, shape, endpoint=True)


def normal(*shape: int, scale: float = 1.0) -> Draw:
    return lambda random: random.normal(0, scale, shape)


def flags(*shape: int) -> Draw:
    return lambda random: random.random(shape) < 0.5


def changed(draw: Draw, change: Callable[[Any], Any]) -> Draw:
    return lambda random: change(draw(random))


def either(*draws: Draw) -> Draw:
    return lambda random: draws[random.integers(len(draws))](random)


def stack(count: int, draw: Draw) -> Draw:
    return lambda random: np.array([draw(random) for _ in range(count)])


def unit(n: int) -> Draw:
    return changed(normal(n), lambda v: v / np.linalg.norm(v))


def positive_definite(n: int) -> Draw:
    return changed(normal(n, n), lambda a: a @ a.T + np.eye(n))


def shares(*shape: int) -> Draw:
    return changed(between(0.1, 1, *shape), lambda a: a / a.sum(-1, keepdims=True))


def skew(random: np.random.Generator) -> np.ndarray:
    a = random.normal(size=(3, 3))
    return a - a.T


def rotation(random: np.random.Generator) -> np.ndarray:
    q, r = np.linalg.qr(random.normal(size=(3, 3)))
    q *= np.sign(np.diag(r))
    return q * np.sign(np.linalg.det(q))


def pose(random: np.random.Generator) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation(random), random.normal(size=3)
    return matrix


def screws(joints: int) -> Draw:
    """The axes of a robot's revolute joints, one in each column."""

    def screw(random: np.random.Generator) -> np.ndarray:
        axis = unit(3)(random)
        return np.concatenate([axis, np.cross(random.normal(size=3), axis)])

    return changed(stack(joints, screw), np.transpose)


ANGLE = between(-3, 3)
LATITUDE, LONGITUDE = between(-85, 85), between(-180, 180)
