"""A moving average that skips NaN. Each step waits for the last, so series share a vector."""

import numpy as np
from scipy.signal import lfilter

import lanewise as lw


@lw.kernel("(n)")
def moving_average(x, alpha=0.1):
    """The exponential moving average: NaN until the first number, and unchanged by a gap."""
    averages, average = np.empty(len(x)), np.nan
    for i, value in enumerate(x):
        if not np.isnan(value):
            average = value if np.isnan(average) else average + alpha * (value - average)
        averages[i] = average
    return averages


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
