"""Decompositions in loops and branches, of arrays that are lazy or are overwritten afterwards.

Every matrix is near a diagonal with wide gaps, so that each step is smooth and well conditioned; or
else its values are repeated, and each step is a function of the matrix alone.
"""

import random

import numpy as np
from fuzzing.plain import batch_of, definition, indent
from fuzzing.whole_arrays import ArrayProgram

# Each sets `r` to a square matrix that does not depend on the signs of any vectors.
_STEPS = [
    ["r = np.linalg.inv({m})"],
    ["r = np.linalg.solve({m}, a)"],
    ["r = np.outer(np.linalg.solve({m}, x), x)"],
    ["r = a * (np.linalg.det({m}) / np.prod(np.diag(base)))"],
    ["r = a * np.linalg.slogdet({m})[1] / n"],
    ["r = np.linalg.cholesky({m}) - np.sqrt(base)"],
    ["w, v = np.linalg.eigh({m})", "r = v / w @ v.T"],
    ["r = np.outer(np.linalg.eigvalsh({m}, 'U') / n, x)"],
    ["u, s, vh = np.linalg.svd({m})", "r = u / s @ vh"],
    ["vh = np.linalg.svd({m}[1:])[2]", "r = np.outer(vh[-1], vh[-1])"],
    ["q = np.linalg.qr({m}[:, 1:])[0]", "r = q @ q.T"],
    ["r = np.linalg.pinv({m}[1:]) @ a[1:]"],
    ["r = np.linalg.inv(np.stack(({m}, base + a.T))).sum(axis=0)"],
]


# Each sets `r` to a function of the symmetric `m`, with values from 1 to 3 that stay repeated.
_FUNCTIONS = [
    ["w, v = np.linalg.eigh(m)", "r = v * (1 + np.log(w)) @ v.T"],
    ["w, v = np.linalg.eigh(m)", "r = v @ np.diag(2 + np.sin(w * x[0] + w.sum())) @ v.T"],
    ["w, v = np.linalg.eigh(m.T, 'U')", "r = np.einsum('ik,k,jk->ij', v, np.sqrt(w), v)"],
    ["w, v = np.linalg.eigh(m)", "b = np.linalg.inv(v * np.sqrt(w))", "r = 3 * b.T @ b"],
    ["u, s, vh = np.linalg.svd(m)", "r = u * (1 + np.tanh(s)) @ vh"],
    ["u, s, vh = np.linalg.svd(m - np.eye(n))", "r = u * np.sin(s / 2) @ vh + np.eye(n)"],
    [
        "u, s, vh = np.linalg.svd(np.vstack((m - np.eye(n), x[None] - x[0])), False)",
        "r = np.eye(n) + (u * np.tanh(s) @ vh)[:n]",
    ],
]


def _step(chooser):
    matrix = chooser.choice(["m", "m", "m.T", "(m + a / 4)", "m[::-1, ::-1]"])
    lines = [line.format(m=matrix) for line in chooser.choice(_STEPS)]
    if "cholesky" in lines[0] or "vh[-1]" in lines[-1]:
        lines = [line.replace("[::-1, ::-1]", "") for line in lines]
    lines += chooser.choice([[], [], ["r[0] = x"], ["m[0, 0] = 0"]])
    lines += ["total += r", "m[:] = base + np.tanh(r) / (2 * n)"]
    head = chooser.choice([None, None, "if x[0] > 0:", "for _ in range(2):"])
    return [head, *indent(lines)] if head else lines


def write_repeats(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    body = ["n, m = len(x), a.copy()"]
    for _ in range(chooser.choice([1, 1, 1, 2])):
        lines = [*chooser.choice(_FUNCTIONS), "m[:] = r"]
        head = chooser.choice([None, None, None, None, "if x[0] > 0:", "for _ in range(2):"])
        body += [head, *indent(lines)] if head else lines
    # At repeated values, a chain of larger decompositions takes a minute to compile.
    is_chain = sum("eigh" in line or "svd" in line or "for" in line for line in body) > 1
    n = chooser.choice([2, 3] if is_chain else [2, 3, 3, 4, 7, 17])

    def matrices(count):
        q = np.linalg.qr(numbers.normal(size=(count, n, n))).Q
        q[::3] = np.eye(n)
        return q * numbers.integers(1, 4, (count, 1, n)) @ q.mT

    draws = [matrices, lambda count: numbers.uniform(-1, 1, (count, 1)).repeat(n, axis=1)]
    inputs, batch = batch_of(chooser, draws, 4)
    text = definition(["a", "x"], [*body, "return m * m[0, 1] + m"])
    return ArrayProgram(seed, text, "(n,n),(n)->(n,n)", inputs, {}, ["m"], batch, [], 10**4)


def write_decompositions(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    body = ["n = len(x)", "base = np.diag(np.arange(2.0, n + 2)).astype(a.dtype)"]
    body += ["m, total = base + a, np.zeros_like(a)"]
    for _ in range(chooser.choice([1, 1, 2])):
        body += _step(chooser)
    n = chooser.choice([2, 3, 4, 7, 17, 33])
    dtype = np.float64 if differentiable or chooser.random() < 0.5 else np.float32
    draws = [
        lambda count: (numbers.uniform(-0.5, 0.5, (count, n, n)) / n).astype(dtype),
        lambda count: numbers.uniform(-1, 1, (count, n)).astype(dtype),
    ]
    inputs, batch = batch_of(chooser, draws, 4)
    text = definition(["a", "x"], [*body, "return total"])
    return ArrayProgram(seed, text, "(n,n),(n)->(n,n)", inputs, {}, ["total"], batch, [], 10**4)
