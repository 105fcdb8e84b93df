"""Derivatives through `lw.jvp` and `lw.vjp`, which take complex numbers and seeds too."""

import numpy as np
from fuzzing.programs import as_tuple
from fuzzing.schedules import running

import lanewise as lw

_STEP = 1e-6


def check_by_differences(program, mode, schedule):
    """Against `in_python` on either side. False where there is a kink."""
    numbers = np.random.default_rng(program.seed)

    def like(x):
        real, imag = numbers.normal(size=(2, *x.shape))
        return real + 1j * imag if x.dtype.kind == "c" else real

    ways = [like(x)[program.first_alike] if len(x) > 1 else like(x) for x in program.inputs]
    below, above = (
        program.in_python([x + step * way for x, way in zip(program.inputs, ways, strict=True)])
        for step in (-_STEP, _STEP)
    )
    slopes = [(b - a) / (2 * _STEP) for a, b in zip(below, above, strict=True)]
    for a, at, b, slope in zip(below, program.expected, above, slopes, strict=True):
        if not np.all(abs(a - 2 * at + b) / _STEP <= 1e-4 * (1 + abs(slope))):
            return False
    with running(schedule):
        if mode == "forward":
            tangents = lw.jvp(program.kernel, program.inputs, ways, **program.options)[1]
            for tangent, slope in zip(as_tuple(tangents), slopes, strict=True):
                np.testing.assert_allclose(tangent, slope, 1e-6, 1e-6)
            return True
        seeds = tuple(map(like, slopes))
        gradients = lw.vjp(program.kernel, *program.inputs, **program.options)[1](seeds)
    terms = [(a.conj() * b).real.ravel() for a, b in zip(gradients, ways, strict=True)]
    terms += [-(a.conj() * b).real.ravel() for a, b in zip(seeds, slopes, strict=True)]
    assert abs(np.concatenate(terms).sum()) <= 1e-7 * (1 + abs(np.concatenate(terms)).sum())
    return True
