"""A Taichi kernel that a stored wrapper names. It is never run, so Taichi need not be started."""

import taichi as ti


@ti.kernel
def doubled(x: ti.types.ndarray(), out: ti.types.ndarray(dtype=ti.f32)):
    for i in x:
        out[i] = 2 * x[i]
