"""Each job's inputs, in float32, and the positions of those that are learnt."""

import numpy as np

from benchmarks.training.constants import LONGEST_RAY

Inputs = tuple[list[np.ndarray], tuple[int, ...]]


def _normal(seed: int, *shape: int, scale: float = 1.0) -> np.ndarray:
    return scale * np.random.default_rng(seed).standard_normal(shape, np.float32)


def _uniform(seed: int, *shape: int, scale: float = 1.0) -> np.ndarray:
    return scale * np.random.default_rng(seed).random(shape, np.float32)


def ctc() -> Inputs:
    return [_normal(0, 64, 200, 32), np.random.default_rng(1).integers(1, 32, (64, 40))], (0,)


def selective_scan() -> Inputs:
    """8 sequences of 256 steps, in 256 channels with 16 states each."""
    u, delta = _normal(0, 8, 256, 256), _uniform(1, 8, 256, 256, scale=0.1)
    a, b, c = -0.5 - _uniform(2, 256, 16), _normal(3, 8, 1, 256, 16), _normal(4, 8, 1, 256, 16)
    return [u, delta, a, b, c], (0, 1, 2, 3, 4)


def gru() -> Inputs:
    shapes = (3, 32, 16), (3, 32, 32), (3, 32), (3, 32)
    weights = [_normal(seed, *shape, scale=0.2) for seed, shape in enumerate(shapes, 1)]
    return [_normal(0, 1024, 50, 16), *weights], (0, 1, 2, 3, 4)


def render() -> Inputs:
    counts = np.random.default_rng(0).integers(1, LONGEST_RAY + 1, 16_384)
    stop, total = counts.cumsum(), counts.sum()
    samples = _uniform(1, total, scale=3), _uniform(2, total, scale=0.03), _uniform(3, total, 3)
    return [stop - counts, stop, *samples], (2, 4)


def hash_grid() -> Inputs:
    return [_uniform(0, 65_536, 3), _normal(1, 8, 2**15, 2)], (1,)


def bilinear() -> Inputs:
    return [_uniform(0, 500_000, 2, scale=254.9), _normal(1, 256, 256, 3)], (0, 1)


def chamfer() -> Inputs:
    return [_normal(0, 8000, 3), _normal(1, 8000, 3)], (0, 1)


def soft_time_warping() -> Inputs:
    return [_normal(0, 256, 64), _normal(1, 256, 64)], (0, 1)
