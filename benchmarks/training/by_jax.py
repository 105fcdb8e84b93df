"""The jobs in JAX, for whole batches."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.nn import logsumexp, sigmoid

from benchmarks.training.constants import COARSEST, GROWTH, IMPOSSIBLE, LONGEST_RAY, PRIMES


def ctc(logits, labels):
    states = jnp.zeros((len(labels), 2 * labels.shape[1] + 1), labels.dtype).at[:, 1::2].set(labels)
    may_skip = states != jnp.pad(states, ((0, 0), (2, 0)))[:, :-2]
    rows = jnp.take_along_axis(jax.nn.log_softmax(logits), states[:, None], 2)

    def step(alpha, row):
        padded = jnp.pad(alpha, ((0, 0), (2, 0)), constant_values=IMPOSSIBLE)
        skip = jnp.where(may_skip, padded[:, :-2], IMPOSSIBLE)
        return logsumexp(jnp.stack([alpha, padded[:, 1:-1], skip]), 0) + row, None

    first = jnp.full(states.shape, IMPOSSIBLE, logits.dtype).at[:, 0].set(0)
    return -logsumexp(lax.scan(step, first, rows.swapaxes(0, 1))[0][:, -2:], 1)


def selective_scan(u, delta, a, b, c):
    def step(state, given):
        u, delta, b, c = given
        state = jnp.exp(delta[..., None] * a) * state + (delta * u)[..., None] * b
        return state, (state * c).sum(-1)

    by_time = [jnp.moveaxis(x, 2, 0) for x in (u, delta, b, c)]
    return jnp.moveaxis(lax.scan(step, jnp.zeros((len(u), *a.shape), a.dtype), by_time)[1], 0, -1)


def gru(inputs, w_input, w_hidden, b_input, b_hidden):
    def gates(x, weights, bias):
        return jnp.split(x @ weights.reshape(-1, x.shape[-1]).T + bias.ravel(), 3, -1)

    def step(h, fresh):
        kept = gates(h, w_hidden, b_hidden)
        reset, update = sigmoid(fresh[0] + kept[0]), sigmoid(fresh[1] + kept[1])
        return (1 - update) * jnp.tanh(fresh[2] + reset * kept[2]) + update * h, None

    first = jnp.zeros((len(inputs), w_hidden.shape[1]), inputs.dtype)
    return lax.scan(step, first, gates(inputs.swapaxes(0, 1), w_input, b_input))[0]


def render(start, stop, density, length, colour):
    places = start[:, None] + jnp.arange(LONGEST_RAY)
    is_real, places = places < stop[:, None], jnp.minimum(places, len(density) - 1)
    depth = (density * length)[places] * is_real
    weight = jnp.exp(depth - depth.cumsum(1)) * (1 - jnp.exp(-depth))
    return (weight[..., None] * colour[places]).sum(1)


def hash_grid(points, tables):
    levels, size, _ = tables.shape
    level, corners = jnp.arange(levels), jnp.arange(8)[:, None] >> jnp.arange(3) & 1
    place = points[:, None, None] * (COARSEST << level * GROWTH).astype(points.dtype)[:, None, None]
    cell = jnp.floor(place)
    keys = (cell.astype(jnp.int32) + corners).astype(jnp.uint32) * jnp.array(PRIMES, jnp.uint32)
    weight = jnp.where(corners == 1, place - cell, 1 - (place - cell)).prod(-1)
    rows = (keys[..., 0] ^ keys[..., 1] ^ keys[..., 2]) & (size - 1)
    return (weight[..., None] * tables[level[:, None], rows]).sum(2)


def bilinear(points, image):
    (j, i), (x, y) = points.astype(jnp.int32).T, (points - jnp.floor(points)).T[..., None]
    upper = (1 - x) * image[i, j] + x * image[i, j + 1]
    lower = (1 - x) * image[i + 1, j] + x * image[i + 1, j + 1]
    return (1 - y) * upper + y * lower


def chamfer(a, b):
    def nearest(points, cloud):
        """The search needs no gradient."""
        squares = sum((points[:, k, None] - cloud[:, k]) ** 2 for k in range(cloud.shape[1]))
        return ((points - cloud[squares.argmin(1)]) ** 2).sum(1)

    return nearest(a, b) + nearest(b, a)


def soft_time_warping(a, b):
    """Along the anti-diagonals, whose cells do not depend on each other."""
    n, m = a.shape[1], b.shape[1]
    j = jnp.arange(n + m - 1)[:, None] - jnp.arange(n)
    costs = jnp.where((j >= 0) & (j < m), (a[:, None] - b[:, j.clip(0, m - 1)]) ** 2, -IMPOSSIBLE)

    def step(state, diagonal):
        older, last = state
        softest = -logsumexp(-jnp.stack([older[:, :-1], last[:, :-1], last[:, 1:]]), 0)
        new = jnp.pad(diagonal + softest, ((0, 0), (1, 0)), constant_values=-IMPOSSIBLE)
        return (last, new), None

    edge = jnp.full((len(a), n + 1), -IMPOSSIBLE, a.dtype)
    return lax.scan(step, (edge.at[:, 0].set(0), edge), costs.swapaxes(0, 1))[0][1][:, -1]
