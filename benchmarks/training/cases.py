"""Each job's race: one step, which gives the result and the gradients of all that is learnt."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import lanewise as lw
from benchmarks.measure import Case, Run, Trial, options
from benchmarks.training import by_torch, inputs, ours

JOBS = {
    "ctc": "CTC, 64 x 200 steps, 40 labels",
    "selective_scan": "selective scan, 2,048 x 256 steps, 16 states",
    "gru": "GRU, 1,024 x 50 steps, 16 to 32",
    "render": "ragged ray rendering, 1M samples",
    "hash_grid": "hash grid, 65,536 points, 8 levels",
    "bilinear": "bilinear sampling, 500,000 points",
    "chamfer": "Chamfer distance, 8,000 x 8,000",
    "soft_time_warping": "soft time warping, 256 x 64 x 64",
}
TOLERANCE = 1e-3


def tensors_of(job: str) -> list[torch.Tensor]:
    arrays, learnt = getattr(inputs, job)()
    return [torch.from_numpy(x).requires_grad_(k in learnt) for k, x in enumerate(arrays)]


def seed_like(result: torch.Tensor) -> torch.Tensor:
    return torch.rand(result.shape, generator=torch.Generator().manual_seed(0))


def step(function: Callable, tensors: Sequence[torch.Tensor], seed: torch.Tensor) -> tuple:
    result = function(*tensors)
    learnt = [tensor for tensor in tensors if tensor.requires_grad]
    return result.detach(), *torch.autograd.grad(result, learnt, seed)


def jax_step(job: str, tensors: Sequence[torch.Tensor], seed: torch.Tensor) -> Run:
    import jax

    from benchmarks.training import by_jax

    learnt = [k for k, tensor in enumerate(tensors) if tensor.requires_grad]

    @jax.jit
    def run(arrays: list, seed: Any) -> tuple:
        def function(*moving: Any) -> Any:
            given = dict(enumerate(arrays)) | dict(zip(learnt, moving, strict=True))
            return getattr(by_jax, job)(*given.values())

        result, pullback = jax.vjp(function, *(arrays[k] for k in learnt))
        return result, *pullback(seed)

    *arrays, given = (jax.numpy.asarray(tensor.detach().numpy()) for tensor in (*tensors, seed))
    return lambda: jax.block_until_ready(run(arrays, given))


def largest_error(expected: Sequence[Any], found: Sequence[Any]) -> float:
    pairs = zip(map(np.asarray, expected), map(np.asarray, found), strict=True)
    return float(np.max([np.abs(a - b).max() / np.abs(a).max() for a, b in pairs]))


def race(job: str) -> Trial:
    torch.set_num_threads(lw.get_num_threads())
    tensors, kernel, written = tensors_of(job), getattr(ours, job), getattr(by_torch, job)
    seed = seed_like(kernel(*tensors))
    functions = {"eager": written(lambda function: function)}
    if job in by_torch.OWN_OPERATORS:
        functions["PyTorch"] = by_torch.OWN_OPERATORS[job]
    if options.wants("Inductor"):
        functions["Inductor"] = written(partial(torch.compile, dynamic=False))
    peers: dict[str, Run] = {name: partial(step, f, tensors, seed) for name, f in functions.items()}
    if options.wants("JAX"):
        peers["JAX"] = jax_step(job, tensors, seed)
    run, error = partial(step, kernel, tensors, seed), partial(largest_error, peers["eager"]())
    if not (found := error(run())) < TOLERANCE:
        raise AssertionError(f"{job}: lanewise is {found:.1g} away from PyTorch")
    return Trial(run, peers, error)


CASES = [Case(title, 0.8, partial(race, job), "training") for job, title in JOBS.items()]
