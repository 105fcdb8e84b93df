"""Users' own kernels, as the examples write them, and a whole training step."""

from functools import partial

import numpy as np
import torch
from torch import nn

import lanewise as lw
from benchmarks import handwritten
from benchmarks.data import against, last, normal, traffic
from benchmarks.measure import Case, Trial
from benchmarks.operators import plain_gram
from examples.moving_average import moving_average, scipy_moving_average
from examples.time_warping import numpy_time_warping, time_warping


def warping(count: int, n: int) -> Trial:
    a, b = normal(count, n), normal(count, n)
    error = against(numpy_time_warping(last(a), last(b)))
    return Trial(lambda: time_warping(a, b), handwritten.time_warping(a, b), error)


def smoothing(count: int, n: int) -> Trial:
    x = normal(count, n)
    x[normal(count, n) > 1.28] = np.nan
    error = against(np.array([scipy_moving_average(row, 0.1) for row in last(x)]))
    return Trial(
        lambda: moving_average(x), handwritten.moving_average(x, 0.1), error, traffic(x, x)
    )


class Recommender(nn.Module):
    """Dense features and 26 embeddings meet in pairwise dot products, as in DLRM."""

    def __init__(self, width: int, interact) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.interact = interact
        self.table = nn.Embedding(5000, width)
        self.bottom = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, width))
        self.top = nn.Sequential(nn.Linear(378, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
        features = torch.cat([self.bottom(dense)[:, None], self.table(sparse)], 1)
        return self.top(self.interact(features))[:, 0]


def training_step(batch: int, width: int) -> Trial:
    rows, cols = np.triu_indices(27)
    plain = partial(plain_gram, places=torch.from_numpy(rows * 27 + cols))
    dense, labels = torch.from_numpy(normal(batch, 13)), torch.from_numpy(normal(batch))
    sparse = torch.randint(5000, (batch, 26))

    def stepper(interact):
        model = Recommender(width, interact)
        optimizer = torch.optim.SGD(model.parameters(), 1e-5)

        def step():
            optimizer.zero_grad()
            predictions = model(dense, sparse)
            nn.functional.mse_loss(predictions, labels).backward()
            optimizer.step()
            return predictions.detach()

        return step

    with torch.no_grad():
        expected = Recommender(width, plain).double()(dense.double(), sparse).numpy()
    return Trial(stepper(lw.gram_triangle), {"PyTorch": stepper(plain)}, against(expected))


CASES = [
    Case("time warping, 8,192 pairs of 64", 4, partial(warping, 8192, 64)),
    Case("moving average 4,096 x 1,000", 1.5, partial(smoothing, 4096, 1000)),
    Case("training step, batch 4,096", 1, partial(training_step, 4096, 32)),
    Case("time warping, 9,001 pairs of 48", 4, partial(warping, 9001, 48), "nearby"),
    Case("moving average 4,001 x 999", 1.5, partial(smoothing, 4001, 999), "nearby"),
]
