"""JAX's gradient of a complex input is the conjugate of PyTorch's."""

import jax
import numpy as np

import lanewise as lw


def test_a_kernel_follows_jaxs_convention():
    kernel = lw.kernel(lambda z, c=1j: z * z.conj() * c + z**2)
    z = np.complex64([1 + 2j, -0.5j, 3])

    def loss(function):
        return jax.jit(jax.grad(lambda z: (function(z) * (1 - 3j)).real.sum()))(z)

    wanted = loss(lambda z: z * z.conj() * (2 + 1j) + z**2)
    np.testing.assert_allclose(loss(lambda z: kernel(z, c=2 + 1j)), wanted, 1e-5)
