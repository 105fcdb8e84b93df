"""Small kernels at corners that random programs and the table of NumPy's functions seldom reach."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.linalg
import scipy.spatial.distance
import scipy.special
from forcing import forcing
from kernel_text import function_from, kernel_from

import lanewise as lw
from lanewise._compiler.primitives import add_quad_products


@dataclass
class Spring:
    stiffness: float

    def force(self, x):
        return -self.stiffness * x


NAMES = {"scipy": scipy, "spring": Spring(3.0)}
# Each is a number made from the vector `x`.
CASES = {
    "np.polyfit(x, x * x, 1, w=x)[0]": [1.0, 2, 4],
    "np.linalg.lstsq(x[:, None], x * x)[0][0]": [1.0, 2, 4],
    "np.nancumsum(x)[-1]": [1.0, np.nan, 4],
    "sorted(x)[0]": [2.0, 1, 4],
    "int(x[0])": [-2.5],
    "np.int8(x[0]) + (len(x) + 100)": [100, 0],
    "np.max((x > 5)[x > 0])": [1.0] * 40,
    "np.arcsin(x[0])": [0.49],
    "np.tan(x[0])": [0.7],
    "np.linalg.det(np.diag(x))": [1e-200] * 3,
    "spring.force(x[0])": [2.0],
    "scipy.linalg.solve_triangular(np.diag(x), x)[0]": [1.0, 2],
    "scipy.special.betainc(x[0], x[1], x[2])": [0, 1, 1.5],
    "scipy.special.rel_entr(x[0], x[1])": [0.7000000001, 0.7],
    "scipy.spatial.distance.cdist(x[None], x[None], 'cosine')[0, 0] >= 0": [1.0, 1, 1],
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("formula", CASES)
def test_a_kernel_gives_what_its_function_does(formula):
    text, x = f"def loop(x):\n    return {formula}", np.array(CASES[formula])
    found = kernel_from(text, "(n)->()", **NAMES)(x)
    np.testing.assert_allclose(float(found), float(function_from(text, **NAMES)(x)), rtol=1e-13)


def slope_of(formula, x):
    kernel = kernel_from(f"def loop(x):\n    return {formula}", "(n)->()")
    return lw.vjp(kernel, np.array(x))[1](1.0)[0]


def test_the_slope_of_lgamma_is_right_to_the_last_digits():
    assert slope_of("math.lgamma(x[0])", [0.5]) == pytest.approx(scipy.special.psi(0.5), abs=5e-15)


def test_a_norm_of_low_order_has_no_slope_at_zero():
    assert slope_of("np.linalg.norm(x, 0.5)", [0.0, 0.0]).tolist() == [0, 0]


def test_equal_singular_values_are_split():
    text = """
    def loop(a):
        u, s, vh = np.linalg.svd(a)
        return (u * s @ vh)[0, 1]
    """
    turn = np.array([[0.0, 1], [1, 0]])
    assert lw.jvp(kernel_from(text, "(n,n)->()"), (np.eye(2),), (turn,))[1] == pytest.approx(1)


def test_a_renamed_key_of_a_global_dict_is_followed():
    table = {"a": 2.0}
    kernel = kernel_from("def loop(x):\n    return table.get('a', x)", "()->()", table=table)
    assert kernel(1.0) == 2
    table["b"] = table.pop("a")
    assert kernel(1.0) == 1


def test_verify_rebuilds_an_object():
    kernel = kernel_from("def loop(x):\n    return spring.force(x)", "()->()", **NAMES)
    assert lw.verify(kernel, np.arange(3.0)).ok


def test_products_of_bytes_with_no_instruction_for_them():
    text = "def loop(a, b):\n    return add(np.float32(0), a, b)"
    a, b = np.uint8([200, 3, 130, 7]), np.int8([-5, 100, 9, -128])
    with forcing(schedule="within"):
        kernel = kernel_from(text, "(),()->()", add=add_quad_products)
        found = kernel(a.view(np.float32), b.view(np.float32))
    assert found.view(np.int32) == a.astype(int) @ b


def test_the_gradient_of_weights_in_every_other_column():
    text = """
    def loop(w, x):
        total = 0.0
        for j in range(len(w)):
            row = 0.0
            for k in range(len(x)):
                row += w[j, 2 * k] * x[k]
            total += row * row
        return total
    """
    numbers = np.random.default_rng(0)
    w, x = numbers.normal(size=(40, 32)), numbers.normal(size=(50, 16))
    found = lw.vjp(kernel_from(text, "(m,c),(n)->()"), w, x)[1](np.ones(50))[0]
    np.testing.assert_allclose(found[:, ::2], 2 * w[:, ::2] @ x.T @ x)
    assert not found[:, 1::2].any()
