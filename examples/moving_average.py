"""A moving average that skips NaN. Each step waits for the last, so series share a vector."""

import math

import numpy as np
from scipy.signal import lfilter

import lanewise as lw


@lw.kernel("(n)->(n)")
def moving_average(x, out, *, alpha=0.1):
    """The exponential moving average: NaN until the first number, and unchanged by a gap."""
    average = math.nan
    for i in range(len(x)):
        if not math.isnan(x[i]):
            average = x[i] if math.isnan(average) else average + alpha * (x[i] - average)
        out[i] = average


def scipy_moving_average(series, alpha):
    present = ~np.isnan(series)
    numbers = series[present]
    smooth, _ = lfilter([alpha], [1, alpha - 1], numbers, zi=(1 - alpha) * numbers[:1])
    return np.concatenate([[np.nan], smooth])[np.cumsum(present)]


def main():
    rng = np.random.default_rng(0)
    prices = 100 + rng.normal(size=(200, 365)).cumsum(-1)
    prices[rng.random(prices.shape) < 0.1] = np.nan
    averages = moving_average(prices, alpha=0.2)
    np.testing.assert_allclose(averages, [scipy_moving_average(row, 0.2) for row in prices], 1e-12)
    print(f"smoothed {len(prices)} series across {np.isnan(prices).sum()} gaps")


if __name__ == "__main__":
    main()
