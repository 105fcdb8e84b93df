"""PyTorch's gradient of a call, beside finite differences of its reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise._verify.report import Finding, combined, compare
from lanewise._verify.slow import Picked, spread, widened

_TRIALS = 4
_MAX_WEIGHTS = 64
_STEP = 1e-6
# Finite differences in float64 are no better than this.
_MIN_RTOL = 1e-6
_ROUNDING = 1e-14

# (NumPy inputs, a seed) -> one item of each output, or all of it
Reference = Callable[[Sequence[Any], int], list[Picked]]


def check_gradient(
    host: Any,
    inputs: Sequence[Any],
    arrays: Sequence[Any],
    outputs: Sequence[Any],
    reference: Reference,
    rtol: float,
) -> Finding:
    """Each trial weighs one item's outputs at random, and moves each input in a random direction.

    `arrays` are the inputs in NumPy.
    """
    moving = [k for k, x in enumerate(inputs) if getattr(x, "requires_grad", False)]
    floating = [k for k, y in enumerate(outputs) if y.is_floating_point() or y.is_complex()]
    arrays = [widened(x) if isinstance(x, np.ndarray) else x for x in arrays]
    rng, findings = np.random.default_rng(0), []
    for trial in range(_TRIALS if floating else 0):
        parts = reference(arrays, trial)
        weights = {k: _weights(rng, parts[k].values) for k in floating}
        gradients = _pull_back(host, [inputs[k] for k in moving], outputs, parts, weights)

        def weighed(k: int, change: Any, trial: int = trial, weights: Any = weights) -> Any:
            moved = [np.asarray(x + change) if n == k else x for n, x in enumerate(arrays)]
            found = reference(moved, trial)
            return np.concatenate([(found[n].values * w)[w != 0].real for n, w in weights.items()])

        for k, gradient in zip(moving, gradients, strict=True):
            step = _direction(rng, arrays[k])
            with np.errstate(all="ignore"):
                points = [weighed(k, n * step) for n in range(-2, 3)]
                slope, doubt = _slope(points)
                rounding = _ROUNDING * np.abs(points[2]).sum() / _STEP
                terms = np.nan_to_num(np.real(np.conj(gradient) * step / _STEP), nan=0.0)
                # The signs are random, so errors add up as squares. A slope may also cancel to 0.
                size = (
                    3 * np.hypot.reduce(np.ravel(terms), initial=0) + 0.01 * np.abs(points[2]).sum()
                )
            allowed = max(rtol, _MIN_RTOL) * min(size, 1e300) + rounding
            got, place = np.array([terms.sum()]), _first(parts[floating[0]], weights[floating[0]])
            what = f"the slope along a random change of input {k}, of the results starting"
            finding = compare(got, np.array([slope]), allowed + doubt, place, what)
            if not np.isfinite(slope + doubt):
                finding = Finding(0, notes=(f"input {k}, where results nearby are not finite",))
            elif finding.excess <= 1 and finding.max_abs_error > allowed:
                note = f"input {k}, where the function jumps or has a kink and so has no one slope"
                finding = Finding(0, notes=(note,))
            findings.append(finding)
    return combined(findings)


def _weights(rng: np.random.Generator, values: Any) -> Any:
    """Powers of two, which every floating type holds exactly. Most are 0 in a large result."""
    weights = np.zeros(len(values))
    chosen = spread(rng, len(values), _MAX_WEIGHTS)
    weights[chosen] = rng.choice([-1, -0.5, 0.5, 1], len(chosen))
    turns = rng.choice([1, 1j], len(values)) if np.iscomplexobj(values) else 1
    return weights * turns * np.isfinite(values)


def _first(part: Picked, weights: Any) -> Callable[[int], tuple[int, ...]]:
    return lambda _: part.position(int(np.argmax(weights != 0))) if weights.any() else ()


def _pull_back(
    host: Any, inputs: Sequence[Any], outputs: Sequence[Any], parts: Sequence[Picked], weights: Any
) -> list[Any]:
    given = {}
    for k, weight in weights.items():
        if outputs[k].requires_grad:
            whole = np.zeros(
                parts[k].shape, np.complex64 if np.iscomplexobj(weight) else np.float32
            )
            whole.flat[parts[k].places] = np.conj(weight)
            given[outputs[k]] = host.from_numpy(whole, outputs[k]).to(outputs[k].dtype)
    if not given:
        return [0.0] * len(inputs)
    gradients = host.xp.autograd.grad(
        list(given), inputs, list(given.values()), retain_graph=True, allow_unused=True
    )
    return [0.0 if gradient is None else host.to_numpy(gradient) for gradient in gradients]


def _direction(rng: np.random.Generator, array: Any) -> Any:
    """In proportion to each element, so that any scale will do."""
    sizes = np.where(np.isfinite(array), np.abs(array), 0)
    sizes = np.where(sizes > 0, sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1.0)
    step = _STEP * sizes * rng.choice([-1, 1], array.shape) * rng.uniform(0.5, 1, array.shape)
    return (
        step * np.exp(1j * rng.uniform(0, np.pi, array.shape)) if np.iscomplexobj(array) else step
    )


def _slope(terms: Sequence[Any]) -> tuple[float, float]:
    """From five evenly spaced points. The doubt is large at a kink or a jump, where any will do."""
    far_left, left, middle, right, far_right = terms
    slope = (right - left).sum() / (2 * _STEP)
    bend = np.abs(right - 2 * middle + left).sum() / _STEP
    drift = abs((far_right - far_left).sum() / (4 * _STEP) - slope)
    return slope, bend + 4 * drift
