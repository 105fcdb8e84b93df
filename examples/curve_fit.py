"""Fit a damped oscillation with `scipy.optimize`, on the kernel's own exact derivatives."""

import numpy as np
from scipy import optimize

import lanewise as lw


@lw.kernel("(4),()")
def ringing(p, t):
    amplitude, decay, frequency, phase = p
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


rng = np.random.default_rng(0)
times = np.linspace(0, 10, 20_000)
truth, guess = np.array([2.0, 0.3, 3.0, 0.5]), np.array([1.0, 0.5, 2.8, 0.0])
measured = ringing(truth, times) + rng.normal(0, 0.05, times.shape)


def loss_and_gradient(p):
    """One backward pass gives the whole gradient, summed over the samples that share `p`."""
    model, pullback = lw.vjp(lambda p: ringing(p, times), p)
    residuals = model - measured
    (gradient,) = pullback(2 * residuals / len(times))
    return np.mean(residuals**2), gradient


def jacobian(p):
    """One forward pass for each parameter."""
    return np.stack([lw.jvp(ringing, (p, times), (step, None))[1] for step in np.eye(4)], axis=1)


by_gradient = optimize.minimize(loss_and_gradient, guess, jac=True, method="L-BFGS-B")
by_jacobian = optimize.least_squares(lambda p: ringing(p, times) - measured, guess, jacobian)

print("truth        ", truth)
print("L-BFGS-B     ", by_gradient.x.round(3), f"in {by_gradient.nfev} evaluations")
print("least squares", by_jacobian.x.round(3), f"in {by_jacobian.nfev} evaluations")
np.testing.assert_allclose([by_gradient.x, by_jacobian.x], [truth, truth], atol=0.01)
