"""Soft dynamic time warping as a loss: one loop, and no backward pass to write.

It recovers the shape of a pulse from copies that are shifted in time, where their mean is a smear.
"""

import numpy as np

import lanewise as lw


def soft_minimum(a, b, c, gamma):
    low = min(a, b, c)
    total = np.exp((low - a) / gamma) + np.exp((low - b) / gamma) + np.exp((low - c) / gamma)
    return low - gamma * np.log(total)


@lw.kernel("(n),(m)")
def soft_time_warping(a, b, gamma=1.0):
    """The cost of aligning two series. It tends to that of the best alignment as `gamma` falls."""
    row = np.full(len(b), np.inf)
    for i, u in enumerate(a):
        diagonal, left = 0.0 if i == 0 else np.inf, np.inf
        for j, v in enumerate(b):
            above = row[j]
            left = (u - v) ** 2 + soft_minimum(diagonal, above, left, gamma)
            diagonal, row[j] = above, left
    return row[-1]


def in_plain_pytorch(a, b, gamma):
    import torch

    costs, table = (a[..., :, None] - b[..., None, :]) ** 2, {}
    for i, j in np.ndindex(costs.shape[-2:]):
        before = [table[cell] for cell in [(i - 1, j - 1), (i - 1, j), (i, j - 1)] if cell in table]
        softest = -gamma * (torch.stack(before) / -gamma).logsumexp(0) if before else 0
        table[i, j] = costs[..., i, j] + softest
    return table[i, j]


def main():
    import torch

    # The tensors are too small to repay a second thread.
    torch.set_num_threads(1)
    lw.set_num_threads(1)
    torch.manual_seed(0)
    time, centres = torch.linspace(0, 1, 40), 0.25 + 0.5 * torch.rand(32, 1)
    pulses = torch.exp(-(((time - centres) / 0.07) ** 2))

    mean = pulses.mean(0)
    shape = mean.clone().requires_grad_()
    losses = [f(shape, pulses, gamma=0.1).mean() for f in (soft_time_warping, in_plain_pytorch)]
    torch.testing.assert_close(*losses)
    gradients = [torch.autograd.grad(loss, shape) for loss in losses]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)

    for step in range(100):
        loss = soft_time_warping(shape, pulses, gamma=0.1).mean()
        (gradient,) = torch.autograd.grad(loss, shape)
        with torch.no_grad():
            shape -= 0.05 * gradient
        if step % 20 == 0:
            print(f"step {step:3}: loss {loss.item():.4f}")
    height = shape.max().item()
    print(f"height of the pulses 1, of their mean {mean.max():.2f}, of the fit {height:.2f}")
    assert loss < losses[0] and mean.max() < 0.5 and abs(height - 1) < 0.2


if __name__ == "__main__":
    main()
