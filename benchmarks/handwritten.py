"""The same loops in Numba, Taichi and Warp. Each compiles on its first call, which is timed."""

import os
from functools import cache

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"

import numba
import numpy as np
import taichi as ti
import warp as wp

from benchmarks.measure import Run

CHUNK = 1024


@cache
def start() -> None:
    ti.init(arch=ti.cpu, offline_cache=False, fast_math=False, log_level=ti.ERROR)
    wp.config.quiet = True
    wp.config.cache_kernels = False
    wp.config.enable_backward = False
    wp.init()


def by_taichi(kernel, shape, *inputs) -> Run:
    start()

    def run():
        out = np.empty(shape, np.float32)
        kernel(*inputs, out)
        ti.sync()
        return out

    return run


def by_warp(kernel, shape, out_type, inputs) -> Run:
    """`inputs` are (array, element type); the arrays are shared, not copied."""
    start()
    shared = [wp.array(array, dtype=dtype, device="cpu", copy=False) for array, dtype in inputs]

    def run():
        out = np.empty(shape, np.float32)
        outputs = [wp.array(out, dtype=out_type, device="cpu", copy=False)]
        wp.launch(kernel, dim=shape[0], inputs=shared, outputs=outputs, device="cpu")
        return out

    return run


def solve(a: np.ndarray, b: np.ndarray) -> dict[str, Run]:
    n = a.shape[-1]

    @numba.njit(parallel=True, error_model="numpy")
    def with_numba(a, b):
        out = np.empty_like(b)
        for chunk in numba.prange((len(a) + CHUNK - 1) // CHUNK):
            m = np.empty((n, n + 1), np.float32)
            for item in range(chunk * CHUNK, min(len(a), (chunk + 1) * CHUNK)):
                for i in range(n):
                    for j in range(n):
                        m[i, j] = a[item, i, j]
                    m[i, n] = b[item, i]
                for c in range(n):
                    p = c
                    for i in range(c + 1, n):
                        p = i if abs(m[i, c]) > abs(m[p, c]) else p
                    for j in range(c, n + 1):
                        m[c, j], m[p, j] = m[p, j], m[c, j]
                    for i in range(c + 1, n):
                        factor = m[i, c] / m[c, c]
                        for j in range(c + 1, n + 1):
                            m[i, j] -= factor * m[c, j]
                for i in range(n - 1, -1, -1):
                    rest = m[i, n]
                    for j in range(i + 1, n):
                        rest -= m[i, j] * out[item, j]
                    out[item, i] = rest / m[i, i]
        return out

    rows = ti.types.ndarray(ti.types.vector(n, ti.f32), 1)

    @ti.kernel
    def with_taichi(a: ti.types.ndarray(ti.types.matrix(n, n, ti.f32), 1), b: rows, out: rows):
        for item in a:
            m, x = a[item], b[item]
            for c in ti.static(range(n)):
                for i in ti.static(range(c + 1, n)):
                    swap = ti.abs(m[i, c]) > ti.abs(m[c, c])
                    for j in ti.static(range(c, n)):
                        upper, lower = m[c, j], m[i, j]
                        m[c, j], m[i, j] = (
                            ti.select(swap, lower, upper),
                            ti.select(swap, upper, lower),
                        )
                    x[c], x[i] = ti.select(swap, x[i], x[c]), ti.select(swap, x[c], x[i])
                for i in ti.static(range(c + 1, n)):
                    factor = m[i, c] / m[c, c]
                    for j in ti.static(range(c + 1, n)):
                        m[i, j] -= factor * m[c, j]
                    x[i] -= factor * x[c]
            for i in ti.static(range(n - 1, -1, -1)):
                for j in ti.static(range(i + 1, n)):
                    x[i] -= m[i, j] * x[j]
                x[i] /= m[i, i]
            out[item] = x

    matrix, vector = wp.types.matrix((n, n), wp.float32), wp.types.vector(n, wp.float32)

    @wp.kernel(module="unique")
    def with_warp(
        a: wp.array(dtype=matrix), b: wp.array(dtype=vector), out: wp.array(dtype=vector)
    ):
        m, x = a[wp.tid()], b[wp.tid()]
        for c in range(n):
            p = wp.int32(c)
            for i in range(c + 1, n):
                p = wp.where(wp.abs(m[i, c]) > wp.abs(m[p, c]), i, p)
            row, entry = m[p], x[p]
            m[p] = m[c]
            x[p] = x[c]
            m[c] = row
            x[c] = entry
            for i in range(c + 1, n):
                factor = m[i, c] / row[c]
                m[i] = m[i] - factor * row
                x[i] = x[i] - factor * entry
        for back in range(n):
            k = n - 1 - back
            rest = x[k]
            for j in range(k + 1, n):
                rest -= m[k, j] * x[j]
            x[k] = rest / m[k, k]
        out[wp.tid()] = x

    return {
        "Numba": lambda: with_numba(a, b),
        "Taichi": by_taichi(with_taichi, b.shape, a, b),
        "Warp": by_warp(with_warp, b.shape, vector, [(a, matrix), (b, vector)]),
    }


def matmul(a: np.ndarray, b: np.ndarray) -> dict[str, Run]:
    n = a.shape[-1]

    @numba.njit(parallel=True, fastmath={"contract"})
    def with_numba(a, b, out):
        for item in numba.prange(len(a)):
            for i in range(n):
                for j in range(n):
                    total = np.float32(0)
                    for k in range(n):
                        total += a[item, i, k] * b[item, k, j]
                    out[item, i, j] = total
        return out

    stack = ti.types.ndarray(ti.types.matrix(n, n, ti.f32), 1)

    @ti.kernel
    def with_taichi(a: stack, b: stack, out: stack):
        for item in a:
            out[item] = a[item] @ b[item]

    matrix = wp.types.matrix((n, n), wp.float32)

    @wp.kernel(module="unique")
    def with_warp(
        a: wp.array(dtype=matrix), b: wp.array(dtype=matrix), out: wp.array(dtype=matrix)
    ):
        out[wp.tid()] = a[wp.tid()] * b[wp.tid()]

    return {
        "Numba": lambda: with_numba(a, b, np.empty_like(a)),
        "Taichi": by_taichi(with_taichi, a.shape, a, b),
        "Warp": by_warp(with_warp, a.shape, matrix, [(a, matrix), (b, matrix)]),
    }


def pack(x: np.ndarray) -> Run:
    n = x.shape[-1]

    @ti.kernel
    def with_taichi(x: ti.types.ndarray(ti.f32, 3), out: ti.types.ndarray(ti.f32, 2)):
        for item, i in ti.ndrange(x.shape[0], n):
            first = i * n - i * (i + 1) // 2
            for j in range(i, n):
                out[item, first + j] = x[item, i, j]

    return by_taichi(with_taichi, (len(x), n * (n + 1) // 2), x)


def _parallel(types: str, layout: str, loop, *inputs) -> Run:
    compiled = cache(lambda: numba.guvectorize([types], layout, target="parallel")(loop))
    return lambda: compiled()(*inputs)


def time_warping(a: np.ndarray, b: np.ndarray) -> dict[str, Run]:
    n = a.shape[-1]

    def with_numba(a, b, out):
        row = np.full(len(b), np.inf, np.float32)
        for i in range(len(a)):
            left, corner = np.float32(np.inf), np.float32(np.inf if i else 0)
            for j in range(len(b)):
                above = row[j]
                left = row[j] = abs(a[i] - b[j]) + min(min(corner, above), left)
                corner = above
        out[0] = row[-1]

    series = ti.types.ndarray(ti.f32, 2)

    @ti.kernel
    def with_taichi(a: series, b: series, out: ti.types.ndarray(ti.f32, 1)):
        for item in range(a.shape[0]):
            row = ti.Vector.one(ti.f32, n) * ti.math.inf
            for i in range(n):
                left, corner = ti.math.inf, ti.select(i == 0, 0.0, ti.math.inf)
                for j in range(n):
                    above = row[j]
                    left = ti.abs(a[item, i] - b[item, j]) + ti.min(corner, above, left)
                    row[j], corner = left, above
            out[item] = row[n - 1]

    vector = wp.types.vector(n, wp.float32)

    @wp.kernel(module="unique")
    def with_warp(
        a: wp.array2d(dtype=float), b: wp.array2d(dtype=float), out: wp.array(dtype=float)
    ):
        item, row = wp.tid(), vector(wp.inf)
        for i in range(n):
            left, corner = float(wp.inf), wp.where(i == 0, 0.0, float(wp.inf))
            for j in range(n):
                above = row[j]
                left = wp.abs(a[item, i] - b[item, j]) + wp.min(wp.min(corner, above), left)
                row[j] = left
                corner = above
        out[item] = row[n - 1]

    return {
        "Numba": _parallel("void(f4[::1], f4[::1], f4[::1])", "(n),(m)->()", with_numba, a, b),
        "Taichi": by_taichi(with_taichi, (len(a),), a, b),
        "Warp": by_warp(with_warp, (len(a),), float, [(a, float), (b, float)]),
    }


def moving_average(x: np.ndarray, alpha: float) -> dict[str, Run]:
    rate = np.float32(alpha)

    def with_numba(x, out):
        average = np.float32(np.nan)
        for i in range(len(x)):
            if not np.isnan(x[i]):
                average = x[i] if np.isnan(average) else average + rate * (x[i] - average)
            out[i] = average

    @ti.kernel
    def with_taichi(x: ti.types.ndarray(ti.f32, 2), out: ti.types.ndarray(ti.f32, 2)):
        for item in range(x.shape[0]):
            average = ti.math.nan
            for i in range(x.shape[1]):
                value = x[item, i]
                if not ti.math.isnan(value):
                    moved = average + alpha * (value - average)
                    average = ti.select(ti.math.isnan(average), value, moved)
                out[item, i] = average

    @wp.kernel(module="unique")
    def with_warp(x: wp.array2d(dtype=float), out: wp.array2d(dtype=float)):
        item, average = wp.tid(), float(wp.nan)
        for i in range(x.shape[1]):
            value = x[item, i]
            if not wp.isnan(value):
                average = wp.where(wp.isnan(average), value, average + alpha * (value - average))
            out[item, i] = average

    return {
        "Numba": _parallel("void(f4[::1], f4[::1])", "(n)->(n)", with_numba, x),
        "Taichi": by_taichi(with_taichi, x.shape, x),
        "Warp": by_warp(with_warp, x.shape, float, [(x, float)]),
    }
