"""Taichi's gradient is silently wrong where a kernel reads back what it wrote, so it is tried."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._operator import Derivative
from lanewise._taichi.launcher import Launcher, UnusableError

_TRIALS, _ELEMENTS_IN_TRIALS = 16, 2**22


def fault_in_gradient(
    launcher: Launcher, inputs: Sequence[Any], outputs: Sequence[Any], derivative: Derivative
) -> str | None:
    """Describe the fault. Gives "" if there is none, and None if these inputs cannot tell.

    Inputs only move a little towards zero, which keeps their signs and the indices they give.
    """
    size = sum(x[0].numel() for x in (*inputs, *outputs))
    trials = max(min(_TRIALS, _ELEMENTS_IN_TRIALS // max(size, 1)), 3)
    items = [k * len(inputs[0]) // trials for k in range(trials)]
    rng = np.random.default_rng(0)
    is_double = all(x.itemsize == 8 for x in (*inputs, *outputs) if x.is_floating_point())
    reach, rounding = (1e-5, 1e-15) if is_double else (4e-3, 5e-7)

    def noise(x: Any, low: float, high: float) -> Any:
        return x.new_tensor(rng.uniform(low, high, x.shape))

    def dot(pairs: Any) -> Any:
        return sum((a.double() * b).reshape(trials, a[0].numel()).sum(1) for a, b in pairs)

    points = [x[items] for x in inputs]
    moves = {}
    for k in derivative.inputs:
        points[k] *= 1 - reach * noise(points[k], 1, 2)
        moves[k] = points[k] * reach * noise(points[k], -1, 1)
    seeds = {k: noise(outputs[k][items], -1, 1) for k in derivative.outputs}

    def loss(distance: float) -> Any:
        moved = [x + distance * moves[k] if k in moves else x for k, x in enumerate(points)]
        results = [x[items] for x in outputs]
        launcher.launch(launcher.kernel, [*(x.clone() for x in moved), *results])
        return dot((results[k], seed) for k, seed in seeds.items())

    try:
        results = [x[items] for x in outputs]
        gradients = launcher.gradients([x.clone() for x in points], results, seeds)
    except UnusableError as error:
        return str(error)
    claimed = dot((gradients[k], move) for k, move in moves.items())
    far, near = (loss(1) - loss(-1)) / 2, loss(0.5) - loss(-0.5)
    blur = rounding * dot((results[k].abs(), seed.abs()) for k, seed in seeds.items())
    doubt = 10 * (far - near).abs() + blur + 0.01 * far.abs()
    if ((claimed - far).abs() > doubt).sum() > trials / 2:
        return "Taichi's gradient of it disagrees with finite differences"
    return "" if (far.abs() > doubt).any() else None
