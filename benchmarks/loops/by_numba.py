"""The loops in parallel Numba, with fast-math, and float32 constants so that nothing widens."""

import math
from functools import partial

import numba
import numpy as np
from numba import float32 as f
from numba import prange

import lanewise as lw
from benchmarks.loops import constants as c
from benchmarks.measure import Run

# All of fast-math but the promise that there is no infinity, which time warping would break.
FLAGS = {"fastmath": {"nnan", "nsz", "arcp", "contract", "afn", "reassoc"}, "error_model": "numpy"}
helper = numba.njit(inline="always", **FLAGS)
parallel = partial(numba.njit, parallel=True, **FLAGS)


def prepare(name, inputs, like, n) -> Run:
    numba.set_num_threads(lw.get_num_threads())
    loop = parallel(globals()[name])

    def run():
        out = np.empty_like(like)
        loop(*inputs, out)
        return out

    return run


@helper
def normal_cdf(x):
    return f(0.5) * (f(1) + math.erf(x * f(0.5**0.5)))


def option_price(spot, strike, years, volatility, out):
    for i in prange(len(out)):
        s, k, t, v = spot[i], strike[i], years[i], volatility[i]
        spread = v * math.sqrt(t)
        d1 = (math.log(s / k) + (f(c.RATE) + f(0.5) * v * v) * t) / spread
        out[i] = s * normal_cdf(d1) - k * math.exp(f(-c.RATE) * t) * normal_cdf(d1 - spread)


def great_circle(lat1, lon1, lat2, lon2, out):
    for i in prange(len(out)):
        north = math.sin(f(0.5) * (lat2[i] - lat1[i]))
        east = math.sin(f(0.5) * (lon2[i] - lon1[i]))
        h = north * north + math.cos(lat1[i]) * math.cos(lat2[i]) * east * east
        out[i] = f(2 * c.EARTH_KM) * math.asin(math.sqrt(min(h, f(1))))


def kepler(means, eccentricities, out):
    for i in prange(len(out)):
        mean, e, anomaly = means[i], eccentricities[i], means[i]
        for _ in range(c.KEPLER_STEPS):
            step = (anomaly - e * math.sin(anomaly) - mean) / (f(1) - e * math.cos(anomaly))
            anomaly -= step
            if abs(step) < f(c.KEPLER_TOLERANCE):
                break
        out[i] = anomaly


def gelu(values, out):
    for i in prange(len(out)):
        x = values[i]
        out[i] = x / (f(1) + math.exp(f(-1.5957691216) * (x + f(0.044715) * x * x * x)))


def softmax(rows, results):
    for item in prange(len(rows)):
        x, out = rows[item], results[item]
        largest, total = x[0], f(0)
        for i in range(len(x)):
            largest = max(largest, x[i])
        for i in range(len(x)):
            out[i] = math.exp(x[i] - largest)
            total += out[i]
        for i in range(len(x)):
            out[i] /= total


def layer_norm(rows, gain, bias, results):
    for item in prange(len(rows)):
        x, out = rows[item], results[item]
        total, squares = f(0), f(0)
        for i in range(len(x)):
            total += x[i]
        mean = total / f(len(x))
        for i in range(len(x)):
            squares += (x[i] - mean) * (x[i] - mean)
        scale = f(1) / math.sqrt(squares / f(len(x)) + f(1e-5))
        for i in range(len(x)):
            out[i] = (x[i] - mean) * scale * gain[i] + bias[i]


def escape_time(re, im, out):
    for i in prange(len(out)):
        x, y, steps = f(0), f(0), 0
        while steps < c.ESCAPE_STEPS and x * x + y * y <= f(4):
            x, y = x * x - y * y + re[i], f(2) * x * y + im[i]
            steps += 1
        out[i] = steps


@helper
def slope(x, y, z):
    return f(10) * (y - x), x * (f(28) - z) - y, x * y - f(8 / 3) * z


def lorenz(starts, ends):
    """The inner loop runs over a block of items, so that LLVM can vectorise it."""
    h, half, sixth, two = f(c.ODE_DT), f(c.ODE_DT / 2), f(c.ODE_DT / 6), f(2)
    for block in prange((len(starts) + 255) // 256):
        part = slice(256 * block, 256 * block + 256)
        xs, ys, zs = starts[part, 0].copy(), starts[part, 1].copy(), starts[part, 2].copy()
        for _ in range(c.ODE_STEPS):
            for i in range(len(xs)):
                x, y, z = xs[i], ys[i], zs[i]
                ax, ay, az = slope(x, y, z)
                bx, by, bz = slope(x + half * ax, y + half * ay, z + half * az)
                cx, cy, cz = slope(x + half * bx, y + half * by, z + half * bz)
                dx, dy, dz = slope(x + h * cx, y + h * cy, z + h * cz)
                xs[i] = x + sixth * (ax + two * (bx + cx) + dx)
                ys[i] = y + sixth * (ay + two * (by + cy) + dy)
                zs[i] = z + sixth * (az + two * (bz + cz) + dz)
        for i in range(len(xs)):
            item = 256 * block + i
            ends[item, 0], ends[item, 1], ends[item, 2] = xs[i], ys[i], zs[i]


def time_warping(a, b, out):
    for item in prange(len(out)):
        row = np.empty(c.SERIES, np.float32)
        for j in range(c.SERIES):
            row[j] = np.inf
        for i in range(c.SERIES):
            left, corner = f(np.inf), f(np.inf if i else 0)
            for j in range(c.SERIES):
                above = row[j]
                left = row[j] = abs(a[item, i] - b[item, j]) + min(min(corner, above), left)
                corner = above
        out[item] = row[-1]


def median(windows, out):
    for block in prange((len(out) + 1023) // 1024):
        v = np.empty(c.WINDOW, np.float32)
        for item in range(1024 * block, min(1024 * block + 1024, len(out))):
            for i in range(c.WINDOW):
                v[i] = windows[item, i]
            for turn in range(c.WINDOW):
                for i in range(turn % 2, c.WINDOW - 1, 2):
                    v[i], v[i + 1] = min(v[i], v[i + 1]), max(v[i], v[i + 1])
            out[item] = v[c.WINDOW // 2]


def table_search(values, table, out):
    for i in prange(len(out)):
        low, left = 0, len(table)
        while left > 1:
            low += (left // 2) * (table[np.uint64(low + left // 2 - 1)] < values[i])
            left -= left // 2
        out[i] = low + (table[low] < values[i])


def pair_potential(points, others, out):
    xs, ys, zs = others[:, 0].copy(), others[:, 1].copy(), others[:, 2].copy()
    for i in prange(len(out)):
        x, y, z, energy = points[i, 0], points[i, 1], points[i, 2], f(0)
        for j in range(len(xs)):
            r2 = (x - xs[j]) ** 2 + (y - ys[j]) ** 2 + (z - zs[j]) ** 2
            s = (f(1) / r2) ** 3 if r2 > 0 else f(0)
            energy += s * s - s
        out[i] = f(4) * energy
