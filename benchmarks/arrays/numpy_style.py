"""Functions of one item, as NumPy's users write them. Numba and lanewise get the same text."""

import numpy as np

_random = np.random.default_rng(1)
HIDDEN, BIAS, READOUT = (_random.normal(size=shape) / 3 for shape in [(16, 8), 16, 16])
TAPS = np.array([1.0, 4, 6, 4, 1]) / 16
STEP = np.eye(4) + 0.1 * np.eye(4, k=2)


def rotate(q, v):
    t = 2 * np.cross(q[1:], v)
    return v + q[0] * t + np.cross(q[1:], t)


def face_normal(corners):
    normal = np.cross(corners[1] - corners[0], corners[2] - corners[0])
    return normal / np.linalg.norm(normal)


def kalman_covariance(p, h):
    predicted = STEP @ p @ STEP.T + 0.01 * np.eye(4)
    gain = predicted @ h / (h @ predicted @ h + 0.1)
    return (np.eye(4) - np.outer(gain, h)) @ predicted


def log_softmax(x):
    shifted = x - x.max()
    return shifted - np.log(np.exp(shifted).sum())


def perceptron(x):
    return READOUT @ np.tanh(HIDDEN @ x + BIAS)


def median_deviation(x):
    return np.median(np.abs(x - np.median(x)))


def polygon_area(x, y):
    return 0.5 * np.abs(np.sum(x * np.roll(y, 1) - y * np.roll(x, 1)))


def smooth(x):
    return np.convolve(x, TAPS, "valid")


def correlation(x, y):
    dx, dy = x - x.mean(), y - y.mean()
    return (dx @ dy) / np.sqrt((dx @ dx) * (dy @ dy))


def mean_gain(x):
    return x[x > 0].mean()


def nearest(p, cloud):
    return np.argmin(((cloud - p) ** 2).sum(axis=1))


def standardize(x):
    return (x - x.mean()) / x.std()


def sharpe_ratio(prices):
    returns = np.diff(np.log(prices))
    return np.sqrt(252) * returns.mean() / returns.std()
