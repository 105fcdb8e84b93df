"""The loops as a user would first write them."""

import math

import numpy as np

import lanewise as lw
from benchmarks.loops.constants import (
    EARTH_KM,
    ESCAPE_STEPS,
    KEPLER_STEPS,
    KEPLER_TOLERANCE,
    ODE_DT,
    ODE_STEPS,
    RATE,
)
from examples.time_warping import time_warping as time_warping


def normal_cdf(x):
    return 0.5 * (1 + math.erf(x / math.sqrt(2)))


@lw.kernel("(),(),(),()->()")
def option_price(spot, strike, years, volatility):
    spread = volatility * math.sqrt(years)
    d1 = (math.log(spot / strike) + (RATE + 0.5 * volatility**2) * years) / spread
    return spot * normal_cdf(d1) - strike * math.exp(-RATE * years) * normal_cdf(d1 - spread)


@lw.kernel("(),(),(),()->()")
def great_circle(lat1, lon1, lat2, lon2):
    north, east = math.sin((lat2 - lat1) / 2), math.sin((lon2 - lon1) / 2)
    h = north**2 + math.cos(lat1) * math.cos(lat2) * east**2
    return 2 * EARTH_KM * math.asin(math.sqrt(min(h, 1.0)))


@lw.kernel("(),()->()")
def kepler(mean, e):
    anomaly = mean
    for _ in range(KEPLER_STEPS):
        step = (anomaly - e * math.sin(anomaly) - mean) / (1 - e * math.cos(anomaly))
        anomaly -= step
        if abs(step) < KEPLER_TOLERANCE:
            break
    return anomaly


@lw.kernel("()->()")
def gelu(x):
    return 0.5 * x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@lw.kernel("(n)->(n)")
def softmax(x, out):
    largest = -math.inf
    for i in range(len(x)):
        largest = max(largest, x[i])
    total = 0.0
    for i in range(len(x)):
        out[i] = math.exp(x[i] - largest)
        total += out[i]
    for i in range(len(x)):
        out[i] /= total


@lw.kernel("(n),(n),(n)->(n)")
def layer_norm(x, gain, bias, out):
    n = len(x)
    total = 0.0
    for i in range(n):
        total += x[i]
    mean = total / n
    squares = 0.0
    for i in range(n):
        squares += (x[i] - mean) ** 2
    scale = 1 / math.sqrt(squares / n + 1e-5)
    for i in range(n):
        out[i] = (x[i] - mean) * scale * gain[i] + bias[i]


@lw.kernel("(),()->()", out_dtypes=(np.int32,))
def escape_time(re, im):
    x, y, steps = 0.0, 0.0, 0
    while steps < ESCAPE_STEPS and x * x + y * y <= 4:
        x, y = x * x - y * y + re, 2 * x * y + im
        steps += 1
    return steps


def slope(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


@lw.kernel("(3)->(3)")
def lorenz(start, end):
    x, y, z = start
    h = ODE_DT
    for _ in range(ODE_STEPS):
        ax, ay, az = slope(x, y, z)
        bx, by, bz = slope(x + h / 2 * ax, y + h / 2 * ay, z + h / 2 * az)
        cx, cy, cz = slope(x + h / 2 * bx, y + h / 2 * by, z + h / 2 * bz)
        dx, dy, dz = slope(x + h * cx, y + h * cy, z + h * cz)
        x += h / 6 * (ax + 2 * bx + 2 * cx + dx)
        y += h / 6 * (ay + 2 * by + 2 * cy + dy)
        z += h / 6 * (az + 2 * bz + 2 * cz + dz)
    end[0], end[1], end[2] = x, y, z


@lw.kernel("(n)->()")
def median(x):
    ordered = np.empty(len(x))
    for i in range(len(x)):
        j = i
        while j > 0 and ordered[j - 1] > x[i]:
            ordered[j] = ordered[j - 1]
            j -= 1
        ordered[j] = x[i]
    return ordered[len(x) // 2]


@lw.kernel("(),(m)->()", out_dtypes=(np.int32,))
def table_search(value, table):
    low, high = 0, len(table)
    while low < high:
        middle = (low + high) // 2
        if table[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@lw.kernel("(3),(m,3)->()")
def pair_potential(p, others):
    energy = 0.0
    for j in range(len(others)):
        r2 = (p[0] - others[j, 0]) ** 2 + (p[1] - others[j, 1]) ** 2 + (p[2] - others[j, 2]) ** 2
        if r2 > 0:
            s = (1 / r2) ** 3
            energy += 4 * (s * s - s)
    return energy
