"""Users' kernels that between them reach every way of running on a GPU."""

import math

import numpy as np

import lanewise as lw


@lw.kernel("(n),(n)->()")
def distance(a, b):
    total = 0
    for i in range(len(a)):
        total += (a[i] - b[i]) ** 2
    return math.sqrt(total)


@lw.kernel("(n)->()")
def product(x):
    total = 1.0
    for i in range(len(x)):
        total *= x[i]
    return total


@lw.kernel("(),()->()")
def halvings(x, limit):
    while x > limit:
        x = x * math.exp(-0.01) + 1e-9 * x * x
    return x


@lw.kernel("(n)->(n)")
def centred(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    for i in lw.grid(len(x)):
        out[i] = x[i] - total / len(x)


@lw.kernel("(n)->(n)")
def floored(x, out):
    """In a warp, one lane writes `out[0]` and all of them read it back."""
    for i in range(len(x)):
        out[i] = x[i] - 2
    if out[0] < 0:
        out[0] = 5
    first = out[0]
    for i in range(1, len(x)):
        out[i] += first


@lw.kernel("(n),(n)->(bins)")
def histogram(places, weights, out, *, bins):
    for i in lw.grid(len(places)):
        out[places[i]] += weights[i]


@lw.kernel("(n),(m)->(n,m)")
def outer(a, b, out):
    for i, j in lw.grid(len(a), len(b)):
        out[i, j] = a[i] * b[j]


@lw.kernel("(n)->(n)")
def backwards(x, out):
    held = np.empty(len(x))
    for i in range(len(x)):
        held[len(x) - 1 - i] = x[i]
    for i in range(len(x)):
        out[i] = held[i] + out[i - 1]


@lw.kernel("()->()")
def triangular(n):
    counts = np.zeros((n, 2))
    for i in range(1, n):
        counts[i, 1] = counts[i - 1, 1] + i
    return counts[n - 1, 1]


@lw.kernel("()->()")
def root(x, *, floor=0.0):
    if x < floor:
        raise ValueError(x, x < -5, int(x))
    return math.sqrt(x)


@lw.kernel("(n)->(n),(n)")
def two_checks(x, first, second):
    for i in lw.grid(len(x)):
        assert x[i] != 1, "first"
        first[i] = x[i]
    for i in lw.grid(len(x)):
        assert x[i] != 2, "second"
        second[i] = x[i]


@lw.kernel("(),()->(),(),(),()")
def integers(a, b):
    return a // b, a % b, a * b + abs(a), (a << 3) ^ (-b >> 1)


@lw.kernel("(n),()->(),(),(),()")
def by_length(x, k):
    return len(x) // k, len(x) % k, k // len(x), k % len(x)


@lw.kernel("(n),()->()")
def element(x, place):
    return x[place]


@lw.kernel("(),()->(16)")
def functions(x, y, out):
    out[0] = math.exp(x) + math.exp2(x) + math.expm1(x) + math.cbrt(x)
    out[1] = math.log(y) + math.log2(y) + math.log10(y) + math.log1p(y)
    out[2] = math.sin(x) + math.cos(x) + math.tan(x)
    out[3] = math.asin(x) + 2 * math.acos(x) + math.atan(x)
    out[4] = math.sinh(x) + math.cosh(x) + math.tanh(x)
    out[5] = math.asinh(x) + math.acosh(y) + math.atanh(x)
    out[6] = math.erf(x) + 2 * math.erfc(x)
    out[7] = math.gamma(y) + math.lgamma(y)
    out[8] = np.floor(y) + np.ceil(y) + np.trunc(y) + np.rint(y)
    out[9] = y**x + math.atan2(x, y) + math.hypot(x, y)
    out[10] = math.fmod(y, x) + math.remainder(y, x)
    out[11] = math.copysign(y, -x) + math.nextafter(x, y)
    out[12] = math.ldexp(x, 3) + math.frexp(y)[1]
    out[13] = np.minimum(x, y) - np.maximum(x, y)
    out[14] = -math.inf if x > 0 else math.nan
    out[15] = y // x + y % x


@lw.kernel("()->()")
def sine(x):
    return math.sin(x)


@lw.kernel("(n)->()")
def positive_total(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    assert total >= 0, "negative"
    return total


@lw.kernel("(n)->(n)")
def sign_of_total(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    for i in range(len(x)):
        out[i] = math.copysign(1.0, total)


@lw.kernel("(n,m)->(m)")
def channel_sums(x, out):
    for i in range(x.shape[0]):
        for c in range(x.shape[1]):
            out[c] += x[i, c]


@lw.kernel("(n,m),(m)->(n,m)")
def scaled_channels(x, scales, out):
    for i, c in lw.grid(x.shape[0], x.shape[1]):
        out[i, c] = x[i, c] * scales[c]


@lw.kernel("(n)->(n)")
def interleaved(x, out):
    for i in range(len(x) // 2):
        out[2 * i] = x[i]
    for i in range(len(x)):
        out[len(x) - 1 - i] += x[i]


@lw.kernel("(n)->(n)")
def mirrored(x, out):
    held = np.empty(len(x))
    for i in range(len(x)):
        held[i] = 2 * x[i]
    held[1] = held[0] + held[2]
    for i in range(len(x)):
        out[i] = held[len(x) - 1 - i]


@lw.kernel("(n)->(n)")
def overwritten(x, out):
    """Nothing reads `out`, but the order of the lanes' stores to it still matters."""
    for i in range(len(x)):
        out[i] = x[i]
    out[5] = -1
    for i in range(7, len(x)):
        out[i] = 3 * x[i - 7]


@lw.kernel("(n)->(n),(2)")
def relaxed(x, out, state):
    while state[0] < 3:
        total = 0.0
        for i in range(len(x)):
            total += out[len(x) - 1 - i]
        for i in range(len(x)):
            out[i] += x[i] + state[0]
        if total > state[1]:
            state[1] = total + out[9]
        state[0] += 1


@lw.kernel("(n)->(n,n)")
def scaled_rows(x, out):
    for i in lw.grid(len(x)):
        for j in range(len(x)):
            out[i, j] = x[i] + x[j]
        corner = out[i, 0]
        for j in range(len(x)):
            out[i, j] *= corner


@lw.kernel("(n)->(n)")
def column_sums(x, out):
    for i in lw.grid(len(x)):
        for j in range(len(x)):
            out[j] += x[i] * x[j]


@lw.kernel("(n)->(n)")
def shifted(x, out):
    for i in range(len(x) - 1):
        out[i + 1] = out[i] + x[i]


@lw.kernel("(n)->(n)")
def halved_places(x, out):
    for i in range(len(x)):
        out[i // 2] += x[i]


@lw.kernel("(n)->(n)")
def diagonals(x, out):
    for i in range(len(x) - 1):
        for j in range(2):
            out[i + j] += x[i]


@lw.kernel("(n)->(n,n)")
def crossed(x, out):
    for i in range(len(x)):
        out[i, 3] = x[i]
        out[40, i] = -x[i]


@lw.kernel("(n)->()")
def restarted_sum(x):
    total = 0.0
    for i in range(len(x)):
        total = total + x[i] if x[i] > 0 else 0.0
    return total


# The lanes of a warp share loops of these kernels, and meet in memory between them.
BY_WARPS = [floored, centred, mirrored, overwritten, relaxed, scaled_rows, column_sums, interleaved]
# The loops of these look much the same, but one pass touches what another does.
NOT_BY_WARPS = [shifted, halved_places, diagonals, crossed, restarted_sum]


@lw.kernel("(n)->(n)")
def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


@lw.kernel("(n)->()")
def log_sum_exp(x):
    peak = -math.inf
    for i in range(len(x)):
        peak = max(peak, x[i])
    total = 0.0
    for i in range(len(x)):
        total += math.exp(x[i] - peak)
    return peak + math.log(total)


@lw.kernel("(n)->(),(),(),(),(),(),(),(),()")
def extremes(x):
    """Ties, zeros of both signs and NaN all tell the passes apart."""
    low, last, peak, above, below, count = math.inf, -1, -math.inf, -1, -1, 0
    for i in range(len(x)):
        if x[i] <= low:
            low, last = x[i], i
        peak = np.maximum(peak, x[i])
        if x[i] * x[i] > 0:
            above = i
            count += 1
        else:
            below = i
    return low, last, peak, above, below, count, x.argmax(), x.min(), np.any(x != x)


@lw.kernel("(m),(n)->()")
def gathered_sum(x, places):
    total = 0.0
    for i in range(len(places)):
        total += x[places[i]]
    return total


@lw.kernel("(n),()->(n)")
def smoothed(x, rate, out):
    level = 0.0
    for i in range(len(x)):
        level = level + rate * (x[i] - level)
        out[i] = level


@lw.kernel("(n),(m)->(k)")
def correlated(x, taps, out, *, k):
    """Its indices are in range only if k + m - 1 <= n, and `out[-1]` counts from the end."""
    assert len(taps) <= len(x), "too many taps"
    for i in range(len(out)):
        out[i] = x[i - 1]
        for j in range(len(taps)):
            out[i] += x[i + j] * taps[j]
