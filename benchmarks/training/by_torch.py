"""The jobs in PyTorch. `wrap` is `torch.compile`, or does nothing.

A recurrence is a Python loop around a wrapped step: Inductor takes minutes over the whole loop.
"""

import itertools

import torch
from torch.nn import functional

from benchmarks.training.constants import COARSEST, GROWTH, IMPOSSIBLE, LONGEST_RAY, PRIMES


def ctc(wrap):
    @wrap
    def step(alpha, may_skip, row):
        padded = functional.pad(alpha, (2, 0), value=IMPOSSIBLE)
        skip = padded[:, :-2].where(may_skip, IMPOSSIBLE)
        return torch.stack([alpha, padded[:, 1:-1], skip]).logsumexp(0) + row

    def run(logits, labels):
        states = labels.new_zeros(len(labels), 2 * labels.shape[1] + 1)
        states[:, 1::2] = labels
        may_skip = states != functional.pad(states, (2, 0))[:, :-2]
        rows = logits.log_softmax(-1).gather(2, states[:, None].expand(-1, logits.shape[1], -1))
        alpha = torch.full(states.shape, IMPOSSIBLE)
        alpha[:, 0] = 0
        alpha.requires_grad_()
        for row in rows.unbind(1):
            alpha = step(alpha, may_skip, row)
        return -alpha[:, -2:].logsumexp(1)

    return run


def selective_scan(wrap):
    @wrap
    def step(state, u, delta, a, b, c):
        state = (delta[..., None] * a).exp() * state + (delta * u)[..., None] * b
        return state, (state * c).sum(-1)

    def run(u, delta, a, b, c):
        state, ys = torch.zeros(len(u), *a.shape, requires_grad=True), []
        by_time = [x.movedim(2, 0).contiguous() for x in (u, delta, b, c)]
        for u_t, delta_t, b_t, c_t in zip(*by_time, strict=True):
            state, y = step(state, u_t, delta_t, a, b_t, c_t)
            ys.append(y)
        return torch.stack(ys, -1)

    return run


def gru(wrap):
    @wrap
    def step(h, fresh, w_hidden, b_hidden):
        fresh, kept = fresh.chunk(3, 1), functional.linear(h, w_hidden, b_hidden).chunk(3, 1)
        reset, update = (fresh[0] + kept[0]).sigmoid(), (fresh[1] + kept[1]).sigmoid()
        return (1 - update) * (fresh[2] + reset * kept[2]).tanh() + update * h

    def run(inputs, *weights):
        w_input, w_hidden, b_input, b_hidden = (each.flatten(0, 1) for each in weights)
        h = torch.zeros(len(inputs), w_hidden.shape[1], requires_grad=True)
        for fresh in functional.linear(inputs.transpose(0, 1), w_input, b_input):
            h = step(h, fresh, w_hidden, b_hidden)
        return h

    return run


def _rows(table, places):
    """Its gradient is several times faster than that of `table[places]`."""
    return table.index_select(0, places.flatten()).unflatten(0, places.shape)


def render(wrap):
    @wrap
    def run(start, stop, density, length, colour):
        places = start[:, None] + torch.arange(LONGEST_RAY)
        is_real, places = places < stop[:, None], places.clamp(max=len(density) - 1)
        depth = _rows(density * length, places) * is_real
        weight = (depth - depth.cumsum(1)).exp() * (1 - (-depth).exp())
        return (weight[..., None] * _rows(colour, places)).sum(1)

    return run


def hash_grid(wrap):
    @wrap
    def run(points, tables):
        levels, size, _ = tables.shape
        level, corners = torch.arange(levels), torch.arange(8)[:, None] >> torch.arange(3) & 1
        place = points[:, None, None] * (COARSEST << level * GROWTH)[:, None, None]
        cell = place.floor()
        x, y, z = ((cell.long() + corners) * torch.tensor(PRIMES)).unbind(-1)
        weight = torch.where(corners == 1, place - cell, 1 - (place - cell)).prod(-1)
        rows = ((x ^ y ^ z) & (size - 1)) + level[:, None] * size
        return (weight[..., None] * _rows(tables.flatten(0, 1), rows)).sum(2)

    return run


def bilinear(wrap):
    @wrap
    def run(points, image):
        (j, i), (x, y) = points.long().unbind(1), points.frac().split(1, 1)
        a, b, c, d = (
            _rows(image.flatten(0, 1), (i + down) * image.shape[1] + j + right)
            for down, right in itertools.product(range(2), repeat=2)
        )
        return (1 - y) * ((1 - x) * a + x * b) + y * ((1 - x) * c + x * d)

    return run


def _chamfer(closest):
    """The search needs no gradient."""

    def nearest(points, cloud):
        return ((points - _rows(cloud, closest(points.detach(), cloud.detach()))) ** 2).sum(1)

    return lambda a, b: nearest(a, b) + nearest(b, a)


def chamfer(wrap):
    @wrap
    def closest(points, columns):
        return sum((points[:, k, None] - columns[k]) ** 2 for k in range(len(columns))).argmin(1)

    def in_blocks(points, cloud):
        columns = cloud.T.contiguous()
        return torch.cat([closest(block, columns) for block in points.split(100)])

    return _chamfer(in_blocks)


def soft_time_warping(wrap):
    @wrap
    def step(older, last, costs):
        softest = -torch.stack([-older[:, :-1], -last[:, :-1], -last[:, 1:]]).logsumexp(0)
        return functional.pad(costs + softest, (1, 0), value=-IMPOSSIBLE)

    def run(a, b):
        """Along the anti-diagonals, whose cells do not depend on each other."""
        n, m = a.shape[1], b.shape[1]
        j = torch.arange(n + m - 1)[:, None] - torch.arange(n)
        costs = ((a[:, None] - b[:, j.clamp(0, m - 1)]) ** 2).where((j >= 0) & (j < m), -IMPOSSIBLE)
        older, last = (torch.full((len(a), n + 1), -IMPOSSIBLE) for _ in range(2))
        older[:, 0] = 0
        older.requires_grad_(), last.requires_grad_()
        for diagonal in costs.unbind(1):
            older, last = last, step(older, last, diagonal)
        return last[:, -1]

    return run


def _own_ctc(logits, labels):
    lengths = [torch.full((len(labels),), x.shape[1]) for x in (logits, labels)]
    log_probs = logits.log_softmax(-1).transpose(0, 1)
    return functional.ctc_loss(log_probs, labels, *lengths, reduction="none")


def _own_gru(inputs, *weights):
    h = torch.zeros(1, len(inputs), weights[1].shape[1])
    flat = [each.flatten(0, 1) for each in weights]
    return torch.gru(inputs, h, flat, True, 1, 0.0, True, False, True)[1][0]


def _own_bilinear(points, image):
    height, width, _ = image.shape
    grid = points * (2 / torch.tensor([width - 1, height - 1])) - 1
    image = image.permute(2, 0, 1)[None]
    return functional.grid_sample(image, grid[None, None], align_corners=True)[0, :, 0].T


def _closest_by_cdist(points, cloud):
    return torch.cat([torch.cdist(block, cloud).argmin(1) for block in points.split(100)])


OWN_OPERATORS = {
    "ctc": _own_ctc,
    "gru": _own_gru,
    "bilinear": _own_bilinear,
    "chamfer": _chamfer(_closest_by_cdist),
}
