"""What `backward` costs beside the forward pass, and beside PyTorch's own way to define one."""

from collections.abc import Iterator
from functools import partial

import torch

import lanewise as lw
from benchmarks.measure import Row, race
from benchmarks.training import ours
from benchmarks.training.cases import JOBS, seed_like, step, tensors_of


def _cost(case: str, value: float, target: float) -> Row:
    return Row("backward", case, "lanewise", "cost", value=value, target=target)


@lw.kernel("(n),(n)->(n)")
def product(a, b):
    return a * b


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx, gradient):
        a, b = ctx.saved_tensors
        return gradient * b, gradient * a


def tiny_backward() -> Iterator[Row]:
    seed = torch.ones(4, 3)
    for name, shape in ("own inputs", (4, 3)), ("a shared input", (3,)):
        a, b = torch.rand(4, 3, requires_grad=True), torch.rand(shape, requires_grad=True)
        calls = {
            who: lambda function=function, a=a, b=b: function(a, b).backward(seed)
            for who, function in (("ours", product), ("plain", Product.apply))
        }
        calls["ours"]()
        times = race(calls, budget=0.01, rounds=30)
        case = f"tiny call with backward over a plain autograd.Function: {name} (x)"
        yield _cost(case, times["ours"] / times["plain"], 1 / 0.6)


def steps_over_forward() -> Iterator[Row]:
    torch.set_num_threads(lw.get_num_threads())
    for job, title in JOBS.items():
        kernel, tensors = getattr(ours, job), tensors_of(job)
        both = partial(step, kernel, tensors, seed_like(kernel(*tensors)))
        both()
        forward = partial(kernel, *(tensor.detach() for tensor in tensors))
        times = race({"forward": forward, "both": both}, 0.02, 3)
        yield _cost(
            f"forward and backward over forward: {title} (x)", times["both"] / times["forward"], 5
        )


COSTS = [tiny_backward, steps_over_forward]
