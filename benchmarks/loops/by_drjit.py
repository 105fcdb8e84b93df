"""The loops in Dr.Jit's LLVM back end. Each is frozen, so that a call does not trace it again."""

import math

import drjit as dr
from drjit.llvm import Array3f, Float, Int, UInt

import lanewise as lw
from benchmarks.loops import constants as c
from benchmarks.loops.ours import slope
from benchmarks.measure import Run


def prepare(name, inputs, like, n) -> Run:
    dr.set_thread_count(lw.get_num_threads())
    arrays, loop = [Float(array.ravel()) for array in inputs], globals()[name]
    frozen = dr.freeze(lambda *arrays: loop(*arrays, len(like), n))

    def run():
        result = frozen(*arrays)
        dr.sync_thread()
        return result

    return run


def option_price(spot, strike, years, volatility, count, n):
    def cdf(x):
        return 0.5 * (1 + dr.erf(x * 0.5**0.5))

    spread = volatility * dr.sqrt(years)
    d1 = (dr.log(spot / strike) + (c.RATE + 0.5 * volatility**2) * years) / spread
    return spot * cdf(d1) - strike * dr.exp(-c.RATE * years) * cdf(d1 - spread)


def great_circle(lat1, lon1, lat2, lon2, count, n):
    north, east = dr.sin((lat2 - lat1) / 2), dr.sin((lon2 - lon1) / 2)
    h = north**2 + dr.cos(lat1) * dr.cos(lat2) * east**2
    return 2 * c.EARTH_KM * dr.asin(dr.sqrt(dr.minimum(h, 1)))


def kepler(mean, e, count, n):
    def improve(anomaly, _, k):
        sin, cos = dr.sincos(anomaly)
        step = (anomaly - e * sin - mean) / (1 - e * cos)
        return anomaly - step, step, k + 1

    def goes_on(_, step, k):
        return (abs(step) >= c.KEPLER_TOLERANCE) & (k < c.KEPLER_STEPS)

    return dr.while_loop((Float(mean), Float(1), UInt(0)), goes_on, improve)[0]


def gelu(x, count, n):
    return 0.5 * x * (1 + dr.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x, count, n):
    e = dr.exp(x - dr.repeat(dr.block_reduce(dr.ReduceOp.Max, x, n), n))
    dr.eval(e)
    return e * dr.repeat(1 / dr.block_sum(e, n), n)


def layer_norm(x, gain, bias, count, n):
    centred = x - dr.repeat(dr.block_sum(x, n) / n, n)
    scale = dr.repeat(dr.rsqrt(dr.block_sum(centred**2, n) / n + 1e-5), n)
    return centred * scale * dr.tile(gain, count) + dr.tile(bias, count)


def escape_time(re, im, count, n):
    return dr.while_loop(
        (Float(0), Float(0), dr.zeros(Int, count)),
        lambda x, y, steps: (steps < c.ESCAPE_STEPS) & (dr.fma(x, x, y * y) <= 4),
        lambda x, y, steps: (dr.fma(x, x, re - y * y), dr.fma(2 * x, y, im), steps + 1),
    )[2]


def lorenz(start, count, n):
    def advance(p, k):
        k1 = Array3f(*slope(*p))
        k2 = Array3f(*slope(*dr.fma(c.ODE_DT / 2, k1, p)))
        k3 = Array3f(*slope(*dr.fma(c.ODE_DT / 2, k2, p)))
        k4 = Array3f(*slope(*dr.fma(c.ODE_DT, k3, p)))
        return dr.fma(c.ODE_DT / 6, dr.fma(2, k2 + k3, k1 + k4), p), k + 1

    state = dr.unravel(Array3f, start), UInt(0)
    return dr.ravel(dr.while_loop(state, lambda _, k: k < c.ODE_STEPS, advance)[0])


def time_warping(a, b, count, n):
    first = dr.arange(UInt, count) * n
    others = [dr.gather(Float, b, first + j) for j in range(n)]

    def line(row, corner, i):
        value, left, below = dr.gather(Float, a, first + i), Float(math.inf), []
        for other, above in zip(others, row, strict=True):
            left = abs(value - other) + dr.minimum(dr.minimum(corner, above), left)
            corner = above
            below.append(left)
        return below, Float(math.inf), i + 1

    state = [Float(math.inf) for _ in range(n)], Float(0), dr.zeros(UInt, count)
    return dr.while_loop(state, lambda row, corner, i: i < n, line)[0][-1]


def median(x, count, n):
    v = [dr.gather(Float, x, dr.arange(UInt, count) * n + i) for i in range(n)]
    for turn in range(n):
        for i in range(turn % 2, n - 1, 2):
            v[i], v[i + 1] = dr.minimum(v[i], v[i + 1]), dr.maximum(v[i], v[i + 1])
    return v[n // 2]


def table_search(values, table, count, n):
    low, left = dr.zeros(UInt, count), n
    while left > 1:
        half = left // 2
        low = dr.select(dr.gather(Float, table, low + (half - 1)) < values, low + half, low)
        left -= half
    return dr.select(dr.gather(Float, table, low) < values, low + 1, low)


def pair_potential(points, others, count, n):
    p = dr.unravel(Array3f, points)

    def add(energy, j):
        r2 = dr.squared_norm(p - dr.gather(Array3f, others, j))
        s = (1 / r2) ** 3
        return energy + dr.select(r2 > 0, s * s - s, 0), j + 1

    return 4 * dr.while_loop((dr.zeros(Float, count), UInt(0)), lambda _, j: j < n, add)[0]
