// Each loop does the items from `start` to `stop`. `arrays` holds the inputs and then the output,
// and `n` is the length of a row or a table.
#define LOOP(name) \
    export void name(uniform int start, uniform int stop, uniform int n, void *uniform *uniform arrays)
#define FLOATS(name, place) uniform float *uniform name = (uniform float *uniform)arrays[place]
#define INTS(name, place) uniform int *uniform name = (uniform int *uniform)arrays[place]
#define INFINITE floatbits(0x7f800000)

// ISPC has no erf. This is formula 26.2.17 of Abramowitz and Stegun, good to 7.5e-8.
static inline float normal_cdf(float x) {
    float t = rcp(1.0f + 0.2316419f * abs(x));
    float series = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
    series = t * (0.319381530f + t * (-0.356563782f + t * series));
    float tail = 0.3989422804f * exp(-0.5f * x * x) * series;
    return x > 0 ? 1.0f - tail : tail;
}

LOOP(option_price) {
    FLOATS(spot, 0); FLOATS(strike, 1); FLOATS(years, 2); FLOATS(volatility, 3); FLOATS(out, 4);
    foreach (i = start ... stop) {
        float s = spot[i], k = strike[i], t = years[i], v = volatility[i];
        float spread = v * sqrt(t);
        float d1 = (log(s / k) + (RATE + 0.5f * v * v) * t) / spread;
        out[i] = s * normal_cdf(d1) - k * exp(-RATE * t) * normal_cdf(d1 - spread);
    }
}

LOOP(great_circle) {
    FLOATS(lat1, 0); FLOATS(lon1, 1); FLOATS(lat2, 2); FLOATS(lon2, 3); FLOATS(out, 4);
    foreach (i = start ... stop) {
        float north = sin(0.5f * (lat2[i] - lat1[i])), east = sin(0.5f * (lon2[i] - lon1[i]));
        float h = north * north + cos(lat1[i]) * cos(lat2[i]) * east * east;
        out[i] = 2 * EARTH_KM * asin(sqrt(min(h, 1.0f)));
    }
}

LOOP(kepler) {
    FLOATS(means, 0); FLOATS(eccentricities, 1); FLOATS(out, 2);
    foreach (i = start ... stop) {
        float mean = means[i], e = eccentricities[i];
        float anomaly = mean;
        // A lane that has converged loses nothing by further steps, so no lane is masked.
        for (uniform int k = 0; k < KEPLER_STEPS; ++k) {
            float s, c;
            sincos(anomaly, &s, &c);
            float step = (anomaly - e * s - mean) / (1.0f - e * c);
            anomaly -= step;
            if (all(abs(step) < KEPLER_TOLERANCE))
                break;
        }
        out[i] = anomaly;
    }
}

// ISPC has no tanh, and (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)).
LOOP(gelu) {
    FLOATS(values, 0); FLOATS(out, 1);
    foreach (i = start ... stop) {
        float x = values[i];
        out[i] = x / (1.0f + exp(-1.5957691216f * (x + 0.044715f * x * x * x)));
    }
}

LOOP(softmax) {
    FLOATS(rows, 0); FLOATS(results, 1);
    for (uniform int item = start; item < stop; ++item) {
        uniform float *uniform x = rows + item * n, *uniform out = results + item * n;
        float most = -INFINITE, total = 0;
        foreach (i = 0 ... n) most = max(most, x[i]);
        uniform float largest = reduce_max(most);
        foreach (i = 0 ... n) {
            float e = exp(x[i] - largest);
            out[i] = e;
            total += e;
        }
        uniform float scale = 1.0f / reduce_add(total);
        foreach (i = 0 ... n) out[i] *= scale;
    }
}

LOOP(layer_norm) {
    FLOATS(rows, 0); FLOATS(gain, 1); FLOATS(bias, 2); FLOATS(results, 3);
    for (uniform int item = start; item < stop; ++item) {
        uniform float *uniform x = rows + item * n, *uniform out = results + item * n;
        float total = 0, squares = 0;
        foreach (i = 0 ... n) total += x[i];
        uniform float mean = reduce_add(total) / n;
        foreach (i = 0 ... n) squares += (x[i] - mean) * (x[i] - mean);
        uniform float scale = 1.0f / sqrt(reduce_add(squares) / n + 1e-5f);
        foreach (i = 0 ... n) out[i] = (x[i] - mean) * scale * gain[i] + bias[i];
    }
}

LOOP(escape_time) {
    FLOATS(res, 0); FLOATS(ims, 1); INTS(out, 2);
    foreach (i = start ... stop) {
        float re = res[i], im = ims[i], x = 0, y = 0;
        int steps = 0;
        // A point that has escaped never comes back, so only the count needs a mask.
        for (uniform int k = 0; k < ESCAPE_STEPS; ++k) {
            float xx = x * x, yy = y * y;
            bool inside = xx + yy <= 4.0f;
            if (!any(inside))
                break;
            steps += inside ? 1 : 0;
            y = 2.0f * x * y + im;
            x = xx - yy + re;
        }
        out[i] = steps;
    }
}

static inline float<3> slope(float<3> p) {
    float<3> d = {10.0f * (p.y - p.x), p.x * (28.0f - p.z) - p.y, p.x * p.y - 8.0f / 3.0f * p.z};
    return d;
}

LOOP(lorenz) {
    FLOATS(starts, 0); FLOATS(ends, 1);
    foreach (i = start ... stop) {
        float<3> p = {starts[3 * i], starts[3 * i + 1], starts[3 * i + 2]};
        for (uniform int k = 0; k < ODE_STEPS; ++k) {
            float<3> a = slope(p);
            float<3> b = slope(p + ODE_DT / 2 * a);
            float<3> c = slope(p + ODE_DT / 2 * b);
            float<3> d = slope(p + ODE_DT * c);
            p += ODE_DT / 6 * (a + 2.0f * b + 2.0f * c + d);
        }
        ends[3 * i] = p.x;
        ends[3 * i + 1] = p.y;
        ends[3 * i + 2] = p.z;
    }
}

LOOP(time_warping) {
    FLOATS(firsts, 0); FLOATS(seconds, 1); FLOATS(out, 2);
    foreach (item = start ... stop) {
        float b[SERIES], row[SERIES];
        unmasked {
            for (uniform int j = 0; j < SERIES; ++j)
                row[j] = INFINITE;
        }
        for (uniform int j = 0; j < SERIES; ++j)
            b[j] = seconds[item * SERIES + j];
        for (uniform int i = 0; i < SERIES; ++i) {
            float a = firsts[item * SERIES + i], left = INFINITE, corner = i ? INFINITE : 0.0f;
            for (uniform int j = 0; j < SERIES; ++j) {
                float above = row[j];
                row[j] = left = abs(a - b[j]) + min(min(corner, above), left);
                corner = above;
            }
        }
        out[item] = row[SERIES - 1];
    }
}

// A sorting network, unrolled so that the window stays in registers. Windows are turned into columns
// by scalar moves, a block at a time, which is faster than gathers.
#define BLOCK 64
LOOP(median) {
    FLOATS(windows, 0); FLOATS(out, 1);
    uniform float columns[WINDOW][BLOCK];
    for (uniform int first = start; first < stop; first += BLOCK) {
        uniform int count = min((uniform int)BLOCK, stop - first);
        uniform float *uniform window = windows + first * WINDOW;
        for (uniform int item = 0; item < count; ++item, window += WINDOW) {
#pragma unroll
            for (uniform int i = 0; i < WINDOW; ++i)
                columns[i][item] = window[i];
        }
        foreach (item = 0 ... count) {
            float v[WINDOW];
#pragma unroll
            for (uniform int i = 0; i < WINDOW; ++i)
                v[i] = columns[i][item];
#pragma unroll
            for (uniform int turn = 0; turn < WINDOW; ++turn) {
#pragma unroll
                for (uniform int i = 0; i + 1 < WINDOW; ++i) {
                    if (i % 2 == turn % 2) {
                        float low = min(v[i], v[i + 1]);
                        v[i + 1] = max(v[i], v[i + 1]);
                        v[i] = low;
                    }
                }
            }
            out[first + item] = v[WINDOW / 2];
        }
    }
}

// Every lane takes the same number of steps, with no branch.
LOOP(table_search) {
    FLOATS(values, 0); FLOATS(table, 1); INTS(out, 2);
    foreach (i = start ... stop) {
        float value = values[i];
        int low = 0;
        for (uniform int left = n; left > 1; left -= left / 2)
            low += table[low + left / 2 - 1] < value ? left / 2 : 0;
        out[i] = low + (table[low] < value ? 1 : 0);
    }
}

LOOP(pair_potential) {
    FLOATS(points, 0); FLOATS(others, 1); FLOATS(out, 2);
    foreach (i = start ... stop) {
        float x = points[3 * i], y = points[3 * i + 1], z = points[3 * i + 2], energy = 0;
        for (uniform int j = 0; j < n; ++j) {
            float dx = x - others[3 * j], dy = y - others[3 * j + 1], dz = z - others[3 * j + 2];
            float r2 = dx * dx + dy * dy + dz * dz;
            float inverse = rcp(r2);
            float s = inverse * inverse * inverse;
            energy += select(r2 > 0, s * s - s, 0.0f);
        }
        out[i] = 4.0f * energy;
    }
}
