"""The loops as JAX's users write them: whole arrays, and `lax` for what repeats."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.loops import constants as c
from benchmarks.loops.ours import slope
from benchmarks.measure import Run


def prepare(name, inputs, like, n) -> Run:
    compiled, arrays = jax.jit(globals()[name]), [jnp.asarray(array) for array in inputs]
    return lambda: compiled(*arrays).block_until_ready()


def option_price(spot, strike, years, volatility):
    def cdf(x):
        return 0.5 * (1 + lax.erf(x * 0.5**0.5))

    spread = volatility * jnp.sqrt(years)
    d1 = (jnp.log(spot / strike) + (c.RATE + 0.5 * volatility**2) * years) / spread
    return spot * cdf(d1) - strike * jnp.exp(-c.RATE * years) * cdf(d1 - spread)


def great_circle(lat1, lon1, lat2, lon2):
    north, east = jnp.sin((lat2 - lat1) / 2), jnp.sin((lon2 - lon1) / 2)
    h = north**2 + jnp.cos(lat1) * jnp.cos(lat2) * east**2
    return 2 * c.EARTH_KM * jnp.arcsin(jnp.sqrt(jnp.minimum(h, 1)))


def kepler(mean, e):
    def improve(state):
        anomaly, _, k = state
        step = (anomaly - e * jnp.sin(anomaly) - mean) / (1 - e * jnp.cos(anomaly))
        return anomaly - step, jnp.abs(step).max(), k + 1

    def goes_on(state):
        return (state[1] >= c.KEPLER_TOLERANCE) & (state[2] < c.KEPLER_STEPS)

    return lax.while_loop(goes_on, improve, (mean, jnp.float32(1), 0))[0]


gelu, softmax = jax.nn.gelu, jax.nn.softmax


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias


def escape_time(re, im):
    def advance(_, state):
        x, y, steps = state
        return x * x - y * y + re, 2 * x * y + im, steps + (x * x + y * y <= 4)

    zero = jnp.zeros_like(re)
    return lax.fori_loop(0, c.ESCAPE_STEPS, advance, (zero, zero, zero.astype("i4")), unroll=4)[2]


def lorenz(start):
    def advance(_, p):
        k1 = jnp.stack(slope(*p))
        k2 = jnp.stack(slope(*(p + c.ODE_DT / 2 * k1)))
        k3 = jnp.stack(slope(*(p + c.ODE_DT / 2 * k2)))
        k4 = jnp.stack(slope(*(p + c.ODE_DT * k3)))
        return p + c.ODE_DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return lax.fori_loop(0, c.ODE_STEPS, advance, start.T).T


def time_warping(a, b):
    endless = jnp.full(len(a), jnp.inf, a.dtype)

    def cell(left, parts):
        value = parts[0] + jnp.minimum(parts[1], left)
        return value, value

    def line(state, value):
        corner, row = state
        diagonal = jnp.concatenate([corner[None], row[:-1]])
        _, row = lax.scan(cell, endless, (jnp.abs(value - b.T), jnp.minimum(diagonal, row)))
        return (endless, row), None

    first = jnp.zeros_like(endless), jnp.full_like(b.T, jnp.inf)
    return lax.scan(line, first, a.T)[0][1][-1]


def median(x):
    """A sorting network, which is many times faster than `jnp.median`."""
    v = list(x.T)
    for turn in range(len(v)):
        for i in range(turn % 2, len(v) - 1, 2):
            v[i], v[i + 1] = jnp.minimum(v[i], v[i + 1]), jnp.maximum(v[i], v[i + 1])
    return v[len(v) // 2]


def table_search(values, table):
    return jnp.searchsorted(table, values, method="scan_unrolled")


def pair_potential(points, others):
    r2 = sum((points[:, k, None] - others[:, k]) ** 2 for k in range(3))
    s = (1 / r2) ** 3
    return 4 * jnp.where(r2 > 0, s * s - s, 0).sum(1)
