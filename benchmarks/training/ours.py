"""The jobs as kernels."""

import math

import numpy as np

import lanewise as lw
from benchmarks.training.constants import COARSEST, GROWTH, IMPOSSIBLE, PRIMES
from examples.soft_time_warping import soft_time_warping as soft_time_warping


@lw.kernel("(t,c),(l)->()")
def ctc_loss(log_probs, labels):
    """Class 0 is the blank. Two unreachable states come before the first."""
    states = 2 * len(labels) + 1
    alpha = np.full(states + 2, IMPOSSIBLE, log_probs.dtype)
    alpha[2] = 0
    for row in log_probs:
        for s in range(states - 1, -1, -1):
            label = labels[s // 2] if s % 2 else 0
            may_skip = s % 2 == 1 and (s == 1 or label != labels[s // 2 - 1])
            stay, step, skip = alpha[s + 2], alpha[s + 1], alpha[s] if may_skip else IMPOSSIBLE
            top = max(stay, step, skip)
            total = math.exp(stay - top) + math.exp(step - top) + math.exp(skip - top)
            alpha[s + 2] = top + math.log(total) + row[label]
    return -np.logaddexp(alpha[-1], alpha[-2])


def ctc(logits, labels):
    return ctc_loss(logits.log_softmax(-1), labels)


@lw.kernel("(t),(t),(n),(t,n),(t,n)->(t)")
def selective_scan(u, delta, a, b, c, y):
    state = np.zeros_like(a)
    for t in range(len(u)):
        state = np.exp(delta[t] * a) * state + delta[t] * u[t] * b[t]
        y[t] = state @ c[t]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@lw.kernel("(t,i),(3,h,i),(3,h,h),(3,h),(3,h)->(h)")
def gru(inputs, w_input, w_hidden, b_input, b_hidden):
    h = np.zeros(w_hidden.shape[1], inputs.dtype)
    for x in inputs:
        fresh, kept = w_input @ x + b_input, w_hidden @ h + b_hidden
        reset, update = sigmoid(fresh[0] + kept[0]), sigmoid(fresh[1] + kept[1])
        candidate = np.tanh(fresh[2] + reset * kept[2])
        h = (1 - update) * candidate + update * h
    return h


@lw.kernel("(),(),(m),(m),(m,3)->(3)")
def render(start, stop, density, length, colour):
    """A ray owns the samples from `start` to `stop`."""
    pixel, light = np.zeros(3, colour.dtype), 1.0
    for k in range(start, stop):
        passed = math.exp(-density[k] * length[k])
        pixel += light * (1 - passed) * colour[k]
        light *= passed
    return pixel


@lw.kernel("(3),(l,s,f)->(l,f)")
def hash_grid(point, tables, features):
    for level in range(len(tables)):
        place = point * (COARSEST << level * GROWTH)
        cell = np.floor(place)
        x, y, z = place - cell
        for i in range(2):
            for j in range(2):
                for k in range(2):
                    key = (int(cell[0]) + i) * PRIMES[0]
                    key ^= (int(cell[1]) + j) * PRIMES[1]
                    key ^= (int(cell[2]) + k) * PRIMES[2]
                    weight = (x if i else 1 - x) * (y if j else 1 - y) * (z if k else 1 - z)
                    features[level] += weight * tables[level, key & (tables.shape[1] - 1)]


@lw.kernel("(2),(h,w,c)->(c)")
def bilinear(point, image):
    """`point` is a column and a row, within the image."""
    j, i = int(point[0]), int(point[1])
    x, y = point[0] - j, point[1] - i
    upper = (1 - x) * image[i, j] + x * image[i, j + 1]
    lower = (1 - x) * image[i + 1, j] + x * image[i + 1, j + 1]
    return (1 - y) * upper + y * lower


@lw.kernel("(d),(m,d)->()")
def nearest(point, cloud):
    return ((cloud - point) ** 2).sum(axis=1).min()


def chamfer(a, b):
    return nearest(a, b) + nearest(b, a)
