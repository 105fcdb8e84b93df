"""Automatic derivatives of users' kernels, and `register_backward`."""

import math

import numpy as np
import pytest
import torch
from forcing import forcing
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import lanewise as lw
from lanewise._devices.cpu.codegen import runtime


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def gradient(function, values, dtype=torch.float64):
    x = torch.tensor(values, dtype=dtype, requires_grad=True)
    function(x).sum().backward()
    return x.grad.tolist()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@lw.kernel("(n)->()")
def product(x):
    result = 1
    for i in range(len(x)):
        result *= x[i]
    return result


@lw.kernel("(n)->()")
def inverse_sum(x):
    total = 0
    for i in range(len(x)):
        total += x[i]
    return 1 / total


@lw.kernel("(n),()->(n)")
def recurrence(x, decay, out):
    out[0] = x[0]
    for i in range(1, len(x)):
        out[i] = math.tanh(decay * out[i - 1] + x[i])
        out[i - 1] *= out[i]


@lw.kernel("(n),(m)->()")
def warping(a, b):
    above, row = np.full(len(b) + 1, math.inf), np.full(len(b) + 1, math.inf)
    above[0] = 0
    for i in range(len(a)):
        row[0] = math.inf
        for j in range(len(b)):
            row[j + 1] = (a[i] - b[j]) ** 2 + min(above[j], above[j + 1], row[j])
        above, row = row, above
    return above[-1]


@lw.kernel("(n)->(),()")
def wander(x):
    i, value = -1, 1
    while True:
        i += 1
        if i == len(x) or x[i] > 1.5:
            break
        if abs(x[i]) < 0.3:
            continue
        if x[i] < -1.8:
            return math.exp(value), -1
        value = math.sin(value) + x[i] * value / 2
    return value, i


def swap_if_greater(values, i):
    if values[i] > values[i + 1]:
        values[i], values[i + 1] = values[i + 1], values[i]


def cube(x):
    return x * x * x


@lw.kernel("(n)->(n)")
def sorted_cubes(x, out):
    for i in range(len(x)):
        out[i] = cube(x[i])
    for done in range(len(x)):
        for i in range(len(x) - 1 - done):
            swap_if_greater(out, i)


@lw.kernel("(n),(m)->(m),(n)")
def interpolate(table, places, values, hits):
    for k in range(len(places)):
        place = (math.tanh(places[k]) + 1) / 2 * (len(table) - 1)
        i = min(int(place), len(table) - 2)
        values[k] = table[i] + (place - i) * (table[i + 1] - table[i])
        hits[i] += values[k] * values[k]


@lw.kernel("(n),(m)->(n,m),(1)")
def outer_and_total(a, b, out, total):
    for i, j in lw.grid(len(a), len(b)):
        out[i, j] = a[i] * a[i] * b[j]
        total[0] += a[i] * b[j]


@lw.kernel("()->()")
def newton_root(x):
    guess = x * x + 1
    while abs(guess * guess - (x * x + 1)) > 1e-13:
        guess = (guess + (x * x + 1) / guess) / 2
    return guess


CASES = {
    "overwritten variable": (product, [(9, 4)]),
    "output read back": (recurrence, [(9, 35), ()]),
    "scratch read back": (warping, [(9, 1, 4), (2, 35)]),
    "while, break and return": (lambda x: wander(x)[0], [(19, 6)]),
    "helpers": (sorted_cubes, [(9, 5)]),
    "indices from data": (interpolate, [(5,), (9, 4)]),
    "grid": (outer_and_total, [(9, 3), (2,)]),
    "loop of unknown length": (newton_root, [(19,)]),
}
STRICT = {"fast_mode": True, "rtol": 1e-5, "atol": 1e-7}


@pytest.mark.parametrize("case", CASES)
def test_reverse_and_forward(case, schedule):
    function, shapes = CASES[case]
    assert gradcheck(function, [leaf(*s) for s in shapes], check_forward_ad=True, **STRICT)


@pytest.mark.parametrize("case", CASES)
def test_second_order(case):
    function, shapes = CASES[case]
    assert gradgradcheck(function, [leaf(*s) for s in shapes], check_fwd_over_rev=True, **STRICT)


def test_case_23_running_product(schedule):
    assert gradient(product, [[2, 3, 4], [2, 0, 4]]) == [[12, 8, 6], [0, 8, 0]]
    assert gradient(product, [1] * 100 + [2]) == [2] * 100 + [1]


def test_case_24_inverse_of_a_sum(schedule):
    assert gradient(inverse_sum, [1, 3]) == [-0.0625, -0.0625]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_narrow_types(dtype):
    assert gradient(product, [2, 3, 4], dtype) == [12, 8, 6]


def test_one_large_item_of_a_grid_on_any_number_of_threads():
    a, b, seed, found = leaf(900), leaf(800), torch.randn(900, 800, dtype=torch.float64), []
    for threads in 1, 3:
        with forcing(threads=threads):
            out, total = outer_and_total(a, b)
            found.append(torch.autograd.grad((out * seed).sum() + total.sum(), (a, b)))
    assert_close(found[0], found[1], rtol=0, atol=0)
    assert_close(found[0], torch.autograd.grad(a**2 @ seed @ b + a.sum() * b.sum(), (a, b)))


def test_integer_outputs_and_inputs_take_no_part():
    value, steps = wander(leaf(3, 4))
    assert value.requires_grad and not steps.requires_grad and steps.dtype == torch.int64

    @lw.kernel("(n),(k)->(k)")
    def take(x, places, out):
        for k in range(len(places)):
            out[k] = x[places[k]]

    @lw.kernel("()->()")
    def is_positive(x):
        return x > 0

    assert gradient(lambda x: take(x, torch.tensor([[2, 2], [0, -1]])), [1, 2, 3]) == [1, 0, 3]
    assert not is_positive(leaf(2)).requires_grad
    assert gradient(lambda x: x * is_positive(x), [-1, 2]) == [0, 1]


def test_an_unused_output_or_input():
    @lw.kernel("(),(),()->(),()")
    def pair(x, y, unused):
        return 2 * x, math.sqrt(y)

    inputs = [torch.zeros((), requires_grad=True) for _ in range(3)]
    assert [g.item() for g in torch.autograd.grad(pair(*inputs)[0], inputs)] == [2, 0, 0]


def test_a_branch_that_did_not_run_leaves_no_nan(schedule):
    @lw.kernel("()->()")
    def guarded(x):
        return math.sqrt(x) + math.log(x) if x > 0 else 3 * x

    assert gradient(guarded, [-1, 0, 4] * 6) == [3, 3, 0.5] * 6


def test_kinks_follow_pytorch():
    @lw.kernel("(),()->(6)")
    def kinks(x, y, out):
        out[0], out[1], out[2] = abs(x), np.maximum(x, y), np.minimum(x, y)
        out[3], out[4], out[5] = math.floor(x), x**2, (x + 1) ** y

    def twin(x, y):
        parts = x.abs(), x.maximum(y), x.minimum(y), x.floor(), x**2, (x + 1) ** y
        return torch.stack(parts)

    zeros = torch.zeros(()), torch.zeros(())
    for jacobian in torch.func.jacrev, torch.func.jacfwd:
        assert_close(jacobian(kinks, (0, 1))(*zeros), jacobian(twin, (0, 1))(*zeros))


def test_options_reach_the_derivative():
    @lw.kernel("()->(k)")
    def powers(x, out, *, k, factor=1.0):
        for i in range(k):
            out[i] = factor * x**i

    assert gradient(lambda x: powers(x, k=3), [2]) == [5]
    assert gradient(lambda x: powers(x, k=4, factor=0.5), [2]) == [8.5]
    with pytest.raises(TypeError, match="pass arrays as inputs"):
        powers(leaf(), k=2, factor=leaf())


def test_the_gradient_is_that_of_the_globals_at_the_call():
    factor = 2

    @lw.kernel("()->()")
    def scaled(x):
        return factor * x

    x = leaf()
    before = scaled(x)
    factor = 3
    assert [torch.autograd.grad(y, x)[0].item() for y in (before, scaled(x))] == [2, 3]


def test_a_given_backward_is_itself_differentiated():
    @lw.kernel("()->()")
    def log_gamma(x):
        return math.lgamma(x)

    log_gamma.register_backward(lambda inputs, _, seeds: (seeds[0] * inputs[0].digamma(),))
    x = (leaf(3).detach().abs() + 1).requires_grad_()
    assert gradcheck(log_gamma, x) and gradgradcheck(log_gamma, x)


def test_a_record_that_outgrows_its_limit_is_a_memory_error(monkeypatch):
    @lw.kernel("()->()")
    def hoard(x):
        value = x
        for _ in range(10**6):
            value = value * value
        return value

    monkeypatch.setattr(runtime, "MAX_SCRATCH_BYTES", 2**20)
    with pytest.raises(MemoryError, match=r"hoard: .*record for its derivative"):
        gradient(hoard, [1])


def make_scaled_sum():
    @lw.kernel("(n),()->(),()")
    def scaled_sum(x, factor):
        total = 0
        for i in range(len(x)):
            total += x[i]
        return total * factor, len(x)

    return scaled_sum


def test_register_backward_gets_three_tuples_and_may_leave_batch_axes():
    kernel, seen = make_scaled_sum(), []

    @kernel.register_backward
    def backward(*given):
        seen.append(given)
        (x, _), _, (seed, _) = given
        return None, 10 * seed * x.sum(-1)

    x, factor = leaf(4, 3), leaf()
    total, count = kernel(x, factor)
    total.sum().backward()
    assert x.grad is None
    assert_close(factor.grad, 10 * x.sum())
    assert all(type(part) is tuple for part in seen[0]) and callable(backward)
    assert_close(seen[0], ((x, factor), (total, count), (torch.ones_like(total), 0 * count)))


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        (torch.ones(3), TypeError, "tuple of 2 gradients or None, one for each input, got Tensor"),
        ((None,), TypeError, "tuple of 2 gradients or None, one for each input, got 1"),
        ((np.ones(3), None), TypeError, "gradient of x to be a tensor or None, got ndarray"),
        ((torch.ones(2), None), ValueError, r"gradient of x to have shape \(3,\), got shape \(2,"),
        ((torch.ones(5, 3), None), ValueError, r"gradient of x to have shape \(3,\)"),
    ],
)
def test_a_bad_backward_is_explained(returned, error, message):
    kernel = make_scaled_sum()
    kernel.register_backward(lambda *_: returned)
    with pytest.raises(error, match=f"scaled_sum: .*{message}"):
        kernel(leaf(3), leaf())[0].backward()


def test_register_backward_refuses_what_it_cannot_vouch_for():
    kernel, x = make_scaled_sum(), leaf(3)
    with pytest.raises(TypeError, match="register_backward: expected a function"):
        kernel.register_backward(None)
    kernel.register_backward(lambda inputs, *_: (inputs[1].detach().expand(3), None))
    (first,) = torch.autograd.grad(kernel(x, x[0])[0], x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        first.sum().backward()
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: kernel(x, 2.0)[0], (x,), (x,))


def test_register_backward_under_vmap():
    kernel, x = make_scaled_sum(), leaf(4, 3)
    kernel.register_backward(lambda inputs, _, seeds: (seeds[0][..., None] * inputs[0], None))
    assert_close(torch.vmap(torch.func.grad(lambda row: kernel(row, 2.0)[0]))(x), x)
