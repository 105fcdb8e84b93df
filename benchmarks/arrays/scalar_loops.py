"""The functions of numpy_style.py, as someone who wants speed would write their loops."""

import math

import numpy as np

from benchmarks.arrays import numpy_style

TAPS, STEP = (tuple(table.ravel().tolist()) for table in (numpy_style.TAPS, numpy_style.STEP))


def cross(ax, ay, az, bx, by, bz):
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


def mean(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total / len(x)


def deviation(x, centre):
    total = 0.0
    for i in range(len(x)):
        total += (x[i] - centre) ** 2
    return math.sqrt(total / len(x))


def rotate(q, v, out):
    w, x, y, z = q
    tx, ty, tz = cross(2 * x, 2 * y, 2 * z, v[0], v[1], v[2])
    ux, uy, uz = cross(x, y, z, tx, ty, tz)
    out[0], out[1], out[2] = v[0] + w * tx + ux, v[1] + w * ty + uy, v[2] + w * tz + uz


def face_normal(corners, out):
    ax, ay, az = corners[0]
    bx, by, bz = corners[1]
    cx, cy, cz = corners[2]
    x, y, z = cross(bx - ax, by - ay, bz - az, cx - ax, cy - ay, cz - az)
    length = math.sqrt(x * x + y * y + z * z)
    out[0], out[1], out[2] = x / length, y / length, z / length


def kalman_covariance(p, h, out):
    moved, predicted, gain = np.zeros((4, 4)), np.zeros((4, 4)), np.zeros(4)
    for i in range(4):
        for j in range(4):
            for k in range(4):
                moved[i, j] += STEP[4 * i + k] * p[k, j]
    variance = 0.1
    for i in range(4):
        predicted[i, i] = 0.01
        for j in range(4):
            for k in range(4):
                predicted[i, j] += moved[i, k] * STEP[4 * j + k]
            gain[i] += predicted[i, j] * h[j]
        variance += h[i] * gain[i]
    for i in range(4):
        scaled = gain[i] / variance
        for j in range(4):
            for k in range(4):
                out[i, j] += ((i == k) - scaled * h[k]) * predicted[k, j]


def log_softmax(x, out):
    largest, total = x[0], 0.0
    for i in range(len(x)):
        largest = max(largest, x[i])
    for i in range(len(x)):
        total += math.exp(x[i] - largest)
    shift = math.log(total)
    for i in range(len(x)):
        out[i] = x[i] - largest - shift


def perceptron(x, hidden, bias, readout):
    """The weights are inputs, which a loop reads faster than it does long tuples."""
    total = 0.0
    for i in range(len(bias)):
        unit = bias[i]
        for j in range(len(x)):
            unit += hidden[i, j] * x[j]
        total += readout[i] * math.tanh(unit)
    return total


def middle(v):
    """Sorts an odd number of values by a network, which keeps the lanes in step."""
    for turn in range(len(v)):
        for i in range(turn % 2, len(v) - 1, 2):
            v[i], v[i + 1] = min(v[i], v[i + 1]), max(v[i], v[i + 1])
    return v[len(v) // 2]


def median_deviation(x):
    v = np.empty(len(x))
    for i in range(len(x)):
        v[i] = x[i]
    centre = middle(v)
    for i in range(len(x)):
        v[i] = abs(x[i] - centre)
    return middle(v)


def polygon_area(x, y):
    total = x[0] * y[-1] - y[0] * x[-1]
    for i in range(1, len(x)):
        total += x[i] * y[i - 1] - y[i] * x[i - 1]
    return 0.5 * abs(total)


def smooth(x, out):
    for i in range(len(out)):
        total = 0.0
        for k in range(len(TAPS)):
            total += x[i + k] * TAPS[len(TAPS) - 1 - k]
        out[i] = total


def correlation(x, y):
    mean_x, mean_y, xy, xx, yy = mean(x), mean(y), 0.0, 0.0, 0.0
    for i in range(len(x)):
        dx, dy = x[i] - mean_x, y[i] - mean_y
        xy += dx * dy
        xx += dx * dx
        yy += dy * dy
    return xy / math.sqrt(xx * yy)


def mean_gain(x):
    total, count = 0.0, 0
    for i in range(len(x)):
        if x[i] > 0:
            total += x[i]
            count += 1
    return total / count


def nearest(p, cloud):
    best, least = 0, math.inf
    for i in range(len(cloud)):
        distance = 0.0
        for k in range(len(p)):
            distance += (cloud[i, k] - p[k]) ** 2
        if distance < least:
            best, least = i, distance
    return best


def standardize(x, out):
    centre = mean(x)
    spread = deviation(x, centre)
    for i in range(len(x)):
        out[i] = (x[i] - centre) / spread


def sharpe_ratio(prices):
    returns, before = np.empty(len(prices) - 1), math.log(prices[0])
    for i in range(len(returns)):
        after = math.log(prices[i + 1])
        returns[i], before = after - before, after
    centre = mean(returns)
    return math.sqrt(252) * centre / deviation(returns, centre)
