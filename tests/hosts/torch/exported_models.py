"""The models whose exported graphs are kept in `exported/`, and the script that made those.

    python exported_models.py FOLDER

A graph names a kernel by a digest of its text, so the kernels here must never be edited.
"""

import io
import json
import lzma
import math
import sys
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import lanewise as lw

GAIN, POWER, WEIGHTS = 1.5, 2, (0.25, 0.75)


def bend(x, floor=0.5):
    return math.sqrt(floor + x**POWER)


@lw.kernel("(n),(n)->()")
def bent_distance(a, b, *, scale=1.0, skip=0, signed=False):
    total = 0
    for i in range(skip, len(a)):
        total += bend(WEIGHTS[0] * a[i] - WEIGHTS[1] * b[i])
    return GAIN * scale * (-total if signed else total)


@lw.kernel("(n)->(n*(n+1)//2),()", out_dtypes=[torch.float32, torch.int32])
def products(x, out):
    place = 0
    for i in range(len(x)):
        for j in range(i + 1):
            out[place] = x[i] * x[j]
            place += 1
    return place


def make_powers(base):
    @lw.kernel("()->(k)")
    def powers(x, out, *, k):
        for i in range(k):
            out[i] = base * x**i

    return powers


powers = make_powers(3)


@lw.kernel("()->()")
def straight_through(x):
    return float(math.floor(x))


straight_through.register_backward(lambda inputs, outputs, seeds: (7 * seeds[0],))


def kernels(x, y, matrix):
    return [
        bent_distance(x, y[0]),
        bent_distance(x, y, scale=0.5, skip=1, signed=True),
        *products(x),
        powers(matrix, k=3),
    ]


def own_backward(x, y, matrix):
    return [straight_through(x)]


def builtins(x, y, matrix):
    return [
        *(f(x, y[0]) for f in (lw.add, lw.subtract, lw.multiply, lw.divide)),
        *(f(x, y) for f in (lw.cross, lw.vecdot, lw.paired_cosine, lw.cosine_similarity)),
        lw.length(x),
        lw.normalize(x),
        lw.matmul(x, matrix),
        lw.transform(matrix, x),
        lw.transform(matrix, x, y[0]),
        lw.transform_points(matrix, x[:, :2]),
        lw.transform_points(matrix[:2], x[:, :2]),
        lw.solve(matrix, x.mT),
        lw.solve_vectors(matrix, x, singular="nan"),
        lw.solve_vectors(matrix, x, singular="zero"),
        lw.gram_triangle(x),
        lw.pack_triangle(matrix),
        lw.pack_triangle(matrix, lower=True, diagonal=False),
        lw.pack_triangle(matrix, diagonal_scale=0.5),
        lw.unpack_triangle(x, symmetric=True),
        lw.unpack_triangle(x, lower=True, diagonal_scale=0.5),
        lw.unpack_triangle(x, diagonal=False, fill_diagonal=y),
        *lw.cosine_topk(x, y, k=2),
        *lw.cosine_topk(x, k=1),
    ]


def loss(results):
    return sum(result.sin().sum() for result in results if result.is_floating_point())


def derivatives(*inputs):
    def total(*inputs):
        return loss([*kernels(*inputs), *builtins(*inputs)])

    def bent(x):
        return bent_distance(x, inputs[1]).sum()

    second = torch.func.grad(lambda x: torch.func.grad(bent)(x).square().sum())(inputs[0])
    tangents = tuple(x.cos() for x in inputs)
    gradients = torch.func.grad(total, (0, 1, 2))(*inputs)
    return [*gradients, torch.func.jvp(total, inputs, tangents)[1], second]


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y, matrix):
        return self.function(x, y, matrix)


def inputs(rows=4):
    numbers = torch.arange(1.0, 6 * rows + 10, dtype=torch.float64).square().sin().reshape(-1, 3)
    return numbers[:rows].clone(), numbers[rows:-3].clone(), numbers[-3:] + 3 * torch.eye(3)


def answers(module, rows, with_gradients):
    given = [x.requires_grad_(with_gradients) for x in inputs(rows)]
    results = list(module(*given))
    if with_gradients:
        results += torch.autograd.grad(loss(results), given, materialize_grads=True)
    return [[str(result.dtype), result.tolist()] for result in results]


def save(path, function, rows=4, with_gradients=True, **settings):
    program = torch.export.export(Model(function), inputs(), **settings)
    for node in program.graph.nodes:
        # These hold the paths of the machine that made the file.
        for name in ("stack_trace", "from_node", "nn_module_stack", "source_fn_stack"):
            node.meta.pop(name, None)
    call = {"rows": rows, "with_gradients": with_gradients}
    record = {"call": call, "answers": answers(program.module(), **call)}
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"record": json.dumps(record)})
    path.with_suffix(".pt2.xz").write_bytes(lzma.compress(file.getvalue()))


if __name__ == "__main__":
    folder, batch = Path(sys.argv[1]), {0: torch.export.Dim("batch")}
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / "kernels", kernels, rows=5, strict=True, dynamic_shapes=(batch, batch, None))
    save(folder / "own_backward", own_backward)
    save(folder / "builtins", builtins)
    save(folder / "derivatives", make_fx(derivatives)(*inputs()), with_gradients=False)
