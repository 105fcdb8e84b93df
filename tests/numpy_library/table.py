"""Every NumPy and SciPy function that a kernel can call, with calls that are run both ways.

A line is one case. It stands for the outermost function that its last statement calls, or each part
of a tuple, or else the statement before.
`# flat` marks a result with no derivative to compare.

The operands: `x` and `y` are `(n,)`, `A` is `(m, n)`, `S` is `(n, n)`, `u` and `v` are `(3,)`, and
`t` is a number. `k` is `(n,)`, of integers from 0 to 3. `T` is `(2, m, n)` and `b` is `x > 0`.
"""

SECTIONS = {
    "Making arrays": """
        np.array([[t, 1], [2, n]]), np.asarray(k, float), np.asanyarray([t]), np.copy(u)
        np.ascontiguousarray(u[::2]), np.ascontiguousarray(u[1:]), np.ascontiguousarray(t)
        A.copy(), x.astype(np.float32), np.astype(k, bool)  # flat
        np.zeros((m, 2)), np.ones(n, int), np.full(m, t)
        c = np.empty(n); c[:] = t; c
        np.shape(A)
        np.require(k, float, "C")
        np.ndim(T)
        np.size(A), np.size(A, 1)
        np.size(t)
        A.item(0)
        u.tolist()[1]
        A.item(0, 1) + x[:1].item()
        np.zeros_like(A)
        np.zeros_like(k, float, shape=(2, n))
        np.ones_like(b)
        np.full_like(x, t)
        np.full_like(k, 2.5)
        c = np.empty_like(A); c[...] = t; c
        np.fromiter((c * c for c in x), float)
        np.arange(n)
        np.arange(2, n, 2)
        np.arange(n, 0, -1, dtype=float)
        np.arange(0.25, n, 0.5)
        np.arange(0.5, 4, 1.5, dtype=int)
        np.arange(0, 3, m - 3)
        np.linspace(t, 2.0, n)
        np.linspace(0, 1, n, endpoint=False, retstep=True)
        np.linspace(u, v, 3, axis=1)
        np.linspace(-3, 4, n - 1, dtype=int)
        np.logspace(0, t, n, base=2.0)
        np.geomspace(0.5, 8.0, n)
        np.eye(n)
        np.eye(m, n, 1, dtype=int)
        np.identity(n)
        np.tri(m, n, -1)
        np.tril(A)
        np.tril(x, -1)
        np.triu(T, 1)
        np.diag(x)
        np.diag(k, -1)
        np.diag(A, 1)
        np.diagflat(A[:1], 1)
        np.vander(x)
        np.vander(k, 3, increasing=True)
        np.meshgrid(x, u)
        np.meshgrid(x, u, k, indexing="ij", sparse=True)
        np.indices((m, n))
        np.fromfunction(lambda i, j: i * t + j, (m, n))
    """,
    "Views and shapes": """
        np.transpose(T, (1, 2, 0)), A.transpose(), np.swapaxes(T, 0, 2), A.swapaxes(0, 1)
        np.moveaxis(T, 0, -1)
        c = u.copy(); np.lib.stride_tricks.as_strided(c, (2, 2), c.strides * 2)
        c = u.copy(); c.setflags(write=True); c
        np.reshape(A, (n, m)), T.reshape(2, m * n), np.ravel(A), T.ravel(), A.flatten()
        A.reshape(4, -1)
        np.expand_dims(A, (0, 2)), np.squeeze(A[None], 0), x[:, None].squeeze(1)
        np.broadcast_to(x, (2, n)), np.broadcast_shapes(A.shape, (1,))[0]
        np.diagonal(A, 1), T.diagonal(0, 1, 2)
        c = np.ndindex(m, 2); d = [i * j for i, j in c]; d[-1]
        c = np.ndenumerate(u); d = [i * a for (i,), a in c]; d[2]
    """,
    "Types": """
        np.int8(k * 99), np.int16(k << 14), np.int32(k << 30), np.int64(t)  # flat
        np.uint8(-k), np.uint16(-k), np.uint32(k << 31) >> 20, np.uint64(k)
        np.float32(t), np.float64(k), np.bool(t)  # flat
        np.result_type(k, 1.5).itemsize > 2, np.promote_types(bool, int).num
        np.dtype(int).num, np.iinfo(np.int16).max, np.finfo(np.float32).bits
        np.issubdtype(k.dtype, np.integer), np.isscalar(t), np.iterable(x)
        np.errstate(all="ignore") is None
        np.seterr(all="ignore"); t
    """,
    "Joining and splitting": """
        np.concatenate((x, u, k))
        np.concatenate([A, S])
        np.concatenate((A, S), axis=1)
        np.concatenate((A, t), axis=None)
        np.concatenate(T, axis=1)
        np.concatenate([row * t for row in A])
        np.stack((x, y, k))
        np.stack([A, A * t], axis=-1)
        np.stack((x, u))
        np.stack([row * t for row in A], 1)
        np.hstack((x, t, [1, 2]))
        np.hstack((A, A))
        np.vstack((x, A))
        np.dstack((x, y))
        np.column_stack((x, S))
        np.r_[x, t, 1:4]
        np.c_[x, y]
        np.append(x, t)
        np.append(A, [x], axis=0)
        np.block([[S, A.T], [A, np.eye(m)]])
        np.block([x, t, 1])
        np.atleast_1d(t)
        np.atleast_2d(x, t)
        np.atleast_3d(A)
        np.broadcast_arrays(x, A, t)
        np.split(x, 2)
        np.split(A, [1, 3], axis=1)
        np.array_split(x, 3)
        np.hsplit(A, [2])
        np.vsplit(A, [1])
        np.dsplit(T, [1])
    """,
    "Rearranging": """
        np.flip(A)
        np.flip(T, (0, 2))
        np.flipud(A)
        np.fliplr(A)
        np.rot90(A)
        np.rot90(T, 3, (1, 2))
        np.rot90(A, 2)
        np.matrix_transpose(T)
        np.linalg.matrix_transpose(A)
        np.rollaxis(T, 2)
        np.lib.stride_tricks.sliding_window_view(x, 2)
        np.lib.stride_tricks.sliding_window_view(A, (2, m))
        np.roll(x, 2)
        np.roll(A, -m - 1)
        np.roll(A, (1, -2), (0, 1))
        np.fft.fftshift(A)
        np.fft.ifftshift(x)
        np.tile(x, 2)
        np.tile(x, (m, 1))
        np.tile(A, m - 1)
        np.resize(x, (2, 4))
        np.repeat(x, 2)
        np.repeat(t, m)
        A.repeat(k, axis=1)
        np.delete(x, -2)
        np.delete(A, [0, 2], axis=1)
        np.delete(x, slice(1, None, 2))
        np.delete(x, b)
        np.insert(x, 1, t)
        np.insert(k, -1, [7, 8])
        np.insert(A, 1, x, axis=0)
        np.insert(A, [0], 2.0, axis=1)
        np.insert(x, [2, 0, 2], u)
        np.trim_zeros(k)
        np.pad(x, 2)
        np.pad(A, ((1, 0), (2, 1)), constant_values=((t, 1), (2, 3)))
        np.pad(A, (1, 2), "edge")
        np.pad(x, 7, "reflect")
        np.pad(x, (7, 1), "symmetric")
        np.pad(x, 6, mode="wrap")
    """,
    "Reductions": """
        np.sum(A)
        np.sum(T, (0, 2), keepdims=True)
        np.sum(A, 2)
        b.sum()
        np.sum(A, 1, where=b, initial=t)
        np.sum(k, dtype=float)
        np.prod(A, 0)
        k.prod()
        np.nansum(A, 1)
        np.nanprod(x)
        np.count_nonzero(k)
        np.count_nonzero(A > 0, axis=1)
        np.max(A)
        np.amax(A, 0)
        T.max((0, 1), keepdims=True)
        np.max(x, initial=t, where=y > 0)
        np.min(k)
        np.amin(b)
        A.min(axis=-1)
        np.nanmax(A, 1)
        np.nanmin(x)
        np.ptp(A, 1)
        np.argmax(A)
        A.argmax(0, keepdims=True)
        np.argmin(x)
        k.argmin()
        np.nanargmax(A, 1)
        np.nanargmin(x)
        np.any(A > 1, 0)
        k.any()
        np.all(A, 1, keepdims=True)
        b.all(where=y > 0)
        sum(c * c for c in u)
        any(c > 1 for c in x)
        all([t > 0, n > 2])
        all(b)
    """,
    "Statistics": """
        np.mean(A)
        A.mean(0)
        np.mean(k)
        np.mean(A, 1, where=b)
        np.var(x)
        T.var((0, 2), ddof=1, keepdims=True)
        np.var(k, correction=1)
        np.var(A, 1, where=b)
        np.std(A, 1)
        x.std(ddof=1)
        np.nanmean(A, 0)
        np.nanvar(A, 1, ddof=1)
        np.nanstd(x)
        np.average(x)
        np.average(x, weights=y)
        np.average(A, 1, k, returned=True)
        np.average(A, 0, A * A, keepdims=True)
        np.cov(x)
        np.cov(x, y, bias=True)
        np.cov(T[:, 0].T, rowvar=False)
        np.cov(x, y, fweights=k + 1, aweights=1 + k * k)
        np.corrcoef(x, y)
        np.median(x)
        np.median(k)
        np.median(T, (1, 2), keepdims=True)
        np.nanmedian(A, 1)
        np.quantile(x, 0.3)
        np.quantile(A, [0, 0.6, 1], axis=1, keepdims=True)
        np.quantile(k, 0.4, method="lower")
        np.quantile(x, 0.4, method="higher")
        np.quantile(x, 0.4, method="nearest")
        np.quantile(x, 0.4, method="midpoint")
        np.quantile(x, 0.35, method="inverted_cdf")
        np.quantile(x, 0.4, method="median_unbiased")
        np.quantile(x, m / 2)
        np.percentile(k, 30)
        np.nanquantile(x, 0.7)
        np.nanpercentile(np.append(x, t), (25, 60))
    """,
    "Scans and differences": """
        np.cumsum(A)
        A.cumsum(0)
        np.cumsum(b)
        np.cumprod(x)
        k.cumprod(dtype=float)
        np.nancumsum(A, 1)
        np.nancumprod(x)
        np.diff(x)
        np.diff(A, 2, axis=0)
        np.diff(b)
        np.diff(A, prepend=0, append=A[:, :1])
        np.ediff1d(A, to_begin=t)
        np.trapezoid(y, x)
        np.trapezoid(A, dx=t, axis=0)
        np.trapezoid(A, x)
        np.gradient(x)
        np.gradient(A, t, edge_order=2)
        np.gradient(np.append(np.tanh(x), u), np.cumsum(np.r_[k + 1, 1:4]), edge_order=2)
        np.gradient(k, 2.0, axis=0)
        np.unwrap(x * 5)
        np.unwrap(k * 3, period=4)
    """,
    "Sorting": """
        np.sort(x)
        np.sort(A, 0)
        np.sort(A, None)
        np.sort(b)
        c = k.copy(); c.sort(); c
        np.argsort(x, kind="stable")
        A.argsort(0, stable=True)
        np.lexsort((x, k))
        np.partition(x, 2)[2]
        c = x.copy(); c.partition(1); c[1]
        x[np.argpartition(x, 2)[2]]
        x[x.argpartition(-1)[-1]]
        sorted(u, reverse=True)
        sorted(range(n + 1), key=lambda i: k[i - 1], reverse=True)
    """,
    "Selecting": """
        np.nonzero(A > 0)
        k.nonzero()
        np.flatnonzero(A > 0)
        np.argwhere(A > 0)
        np.take(x, k)
        np.take(A, 1, axis=0)
        np.take(x, -1)
        A.take([[5, -9]], 1, mode="wrap")
        np.take(A, k * 9, mode="clip")
        np.take_along_axis(A, np.argmax(A, 1, keepdims=True), 1)
        c = A.copy(); np.put_along_axis(c, k[None] % 2, t, 0); c
        c = A.copy(); np.put(c, k, u); c
        c = x.copy(); c.put(9, t, mode="clip"); c
        c = A.copy(); np.putmask(c, A > 0, u); c
        c = x.copy(); np.place(c, b, u); c
        c = A.copy(); np.copyto(c, x, where=b); c
        c = A.copy(); c[1:].fill(t); c
        c = A.copy(); np.fill_diagonal(c, t); c
        c = S.copy(); np.fill_diagonal(c, u); c
        np.compress(b, A, axis=1)
        x.compress([False, True])
        np.extract(A > 0, A)
        np.choose(k % 3, [x, y, t])
        k.choose((x, y), mode="clip")
        np.select([x < -1, b], [y, x * x], t)
        np.piecewise(x, [x < -1, b], [np.exp, t, lambda c: c - c.sum()])
        np.piecewise(t, [t < 0, t >= 0], [lambda c: -c, np.sqrt])
        f = np.vectorize(lambda c: c if c > 0 else t * c); f(u)
        np.apply_along_axis(lambda row, s: row @ row + s, 0, A, t)
        np.apply_along_axis(lambda row: row[::-1] * 2, 1, T)
    """,
    "Masked selections": """
        x[b].mean()
        np.std(A[A > 0])
        np.sum(A[:, b], 1)
        np.sum(S[b])
        np.max(x[y > 0])
        np.nanmin(x[y > 0])
        np.min(k[b])
        np.sum(x[x > 0] * np.log(x[x > 0]))
        np.sum(x[x > 0] * y[y > 0])
        np.dot(x[b], y[b][::-1])
        np.sum(np.cumsum(x[b]) * y[b])
        np.prod(x[np.where(b)])
        c = x.copy(); d = c[c > 0]; c -= 1; np.sum(d) + np.sum(c[c > 0])
        c = x.copy(); i = np.nonzero(b)[0]; i[:] = 0; np.sum(c[i])
        np.sum([c * x[b].sum() for c in x[b]])
        np.median(x[b])
    """,
    "Indices": """
        np.triu_indices(n, 1)
        np.tril_indices(m, -1, n)
        np.triu_indices_from(A)
        A[np.triu_indices_from(A, 1)]
        np.tril_indices_from(A, 1)
        np.diag_indices(n)
        np.diag_indices_from(A)
        np.ix_([0, 1], b)
        np.unravel_index(np.argmax(A), A.shape)
        np.unravel_index(k * 3, (m, n))
        np.ravel_multi_index((k, k), (m, 4))
        np.ravel_multi_index((5, k), (2, 3), mode="wrap")
    """,
    "Searching and counting": """
        np.searchsorted(np.cumsum(k), x * 4)
        np.searchsorted(np.sort(x), y, side="right")
        np.arange(40).searchsorted(A * 20)
        np.searchsorted(u, t, sorter=np.argsort(u))
        np.digitize(x, [-1, 0, 1])
        np.digitize(x, [1, 0, -1], right=True)
        np.digitize(t, u)
        np.interp(x * 3 + 4, np.cumsum(k + 1), y)
        np.interp(x, [-1, 0, 1], u, left=t, right=7)
        np.interp(x * 9, np.arange(-20, 20), np.arange(40) ** 2)
        np.interp(x * 9, [1, 6, 3], v, period=4)
        np.bincount(k)
        np.bincount([0, n, 0], u, minlength=3)
        np.bincount(k - 1)
        np.histogram(A, 4)
        np.histogram(x, 4, (-1, 1), weights=y)
        np.histogram(x, [-2, 0, 0.5, 1], density=True)
        np.histogram_bin_edges(k, m)
        np.unique(x)
        np.unique(k, True, True, True)
        np.isin(x, [0, 1])
        np.isin(2, k, invert=True)
        np.union1d(k, [7, 1])
        np.intersect1d(k, k[::2] + 1)
        np.setdiff1d(k, [1])
    """,
    "Polynomials and signals": """
        np.polyval(u, x)
        np.polyval([2, n], k)
        np.polyval(A, x)
        np.polynomial.polynomial.polyval(x, u)
        np.polynomial.polynomial.polyval(u, A)
        np.polynomial.polynomial.polyval(x, A, tensor=False)
        np.polynomial.chebyshev.chebval(t, k)
        np.polynomial.legendre.legval(u, k * t)
        np.polyder(x, 2)
        np.polyint(x, k=t)
        np.polyadd(x, u)
        np.polysub(k, [1, 2])
        np.convolve(x, u)
        np.convolve(x, u[:2], "same")
        np.convolve(u, k, mode="valid")
        np.correlate(x, u)
        np.correlate(u[:2], x, "same")
        np.correlate(x, y, "full")
        np.hanning(n)
        np.hamming(n)
        np.blackman(n)
        np.bartlett(n)
        np.fft.fftfreq(n, 0.5)
        np.fft.rfftfreq(n)
    """,
    "Methods of ufuncs": """
        np.add.reduce(A)
        np.multiply.reduce(b, initial=2)
        np.maximum.reduce(A, 1, keepdims=True)
        np.subtract.reduce(x)
        np.logical_and.reduce([b, y > 0, k > 0])
        np.logaddexp.reduce(A, axis=None)
        np.bitwise_xor.reduce(k)
        np.maximum.accumulate(x)
        np.add.accumulate(A, 1)
        np.logical_or.accumulate(b)
        np.add.reduceat(A, [0, 3, 1], axis=1)
        np.subtract.outer(x, A)
        np.less.outer(k, t)
        c = np.zeros(4); np.add.at(c, k, x); c
        c = A.copy(); np.maximum.at(c, (k % 2, k), y); c
        c = A.copy(); np.negative.at(c, [0, 0, 1]); c
    """,
    "Products": """
        np.matmul(A, x)
        np.matmul(T, S)
        np.linalg.matmul(x, u)
        np.dot(x, y)
        np.dot(T, S)
        A.dot(k)
        np.dot(t, x)
        np.dot(A, A)
        np.inner(A, S)
        np.vdot(A, A + 1)
        np.vecdot(A, x)
        np.linalg.vecdot(A, A, axis=0)
        np.outer(x, u)
        np.linalg.outer(k, k)
        np.tensordot(T, A)
        np.tensordot(A, T, ([0], [1]))
        np.linalg.tensordot(x, u, axes=0)
        np.kron(A, u)
        np.cross(u, v)
        np.cross(np.tile(x, 3), u)
        np.cross(np.outer(u, x), v, axisa=0, axisc=0)
        np.cross([t, 1], [2, t])
        np.linalg.cross(u, [0, 0, 1])
        np.trace(A)
        T.trace(1, 1, 2)
        np.linalg.trace(T)
        np.linalg.diagonal(T, offset=1)
        np.linalg.matrix_power(S, 3)
        np.linalg.matrix_power(S, 2 * m)
        np.linalg.matrix_power(A, 2)
        np.linalg.matrix_power(np.diag(u * u + 1) + 0.1, -2)
        np.linalg.multi_dot([A, S, x])
        np.einsum("ij,j->i", A, x)
        np.einsum("i,ij,j", x, S, y)
        np.einsum("ii", S)
        np.einsum("...j,kj->k...", T, S)
        np.einsum("ji", A)
        np.einsum("ii->i", S)
        np.einsum("i,j,i->ij", x, u, k)
    """,
    "Norms": """
        np.linalg.norm(x)
        np.linalg.norm(T)
        np.linalg.norm(k, 1)
        np.linalg.norm(A, np.inf, axis=1, keepdims=True)
        np.linalg.norm(x, -np.inf)
        np.linalg.norm(k, 0)
        np.linalg.norm(x, m + 0.5)
        np.linalg.norm(A, "fro")
        np.linalg.norm(T, 1, axis=(2, 1))
        np.linalg.norm(A, -np.inf)
        np.linalg.norm(np.outer(u, v) + np.eye(3), 2)
        np.linalg.vector_norm(A, ord=3)
        np.linalg.matrix_norm(T)
        scipy.linalg.norm(x)
    """,
    "Elementary functions": """
        np.sin(x), np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(k), np.arctan2(x, y)
        np.sinh(x), np.cosh(x), np.tanh(x), np.arcsinh(x), np.arccosh(x + 2), np.arctanh(x)
        np.exp(x), np.exp2(x), np.expm1(x), np.log(x), np.log2(x), np.log10(x), np.log1p(x)
        np.sqrt(x), np.cbrt(x), np.square(k), np.hypot(x, y), np.power(x, k)
        np.float_power(abs(x), y)
        np.degrees(x), np.radians(x), np.rad2deg(k), np.deg2rad(k)
    """,
    "Arithmetic and tests": """
        np.add(x, A), np.subtract(k, t), np.multiply(b, b), np.divide(k, 2)
        np.floor_divide(x, y), np.mod(x, y), np.fmod(x, y), np.divmod(k, 3)[1]
        np.abs(x), np.fabs(k), np.sign(x), np.copysign(x, y), np.gcd(k, 6), np.lcm(k, 4)
        np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.round(x, 1), np.around(x), x.round()
        np.modf(x)[0], np.frexp(x)[0], np.ldexp(x, k)
        np.nextafter(x, y)  # flat
        np.maximum(x, y), np.minimum(x, k), np.clip(x, -1, y), x.clip(min=t), np.where(b, x, k)
        np.bitwise_and(k, 1), np.bitwise_or(b, b), np.bitwise_xor(k, 5)
        np.left_shift(k, 2), np.right_shift(k, k)
        np.less(x, y), np.less_equal(x, y), np.greater(x, k), np.greater_equal(x, t)
        np.equal(x, y), np.not_equal(x, y), np.isclose(x, y, atol=0.5)
        np.isnan(x), np.isinf(x), np.isfinite(x)
        np.negative(x)
        np.positive(k)
        np.reciprocal(x)
        np.reciprocal(k + 1)
        np.invert(b)
        np.invert(k)
        np.logical_not(x)
        np.logical_and(x, k)
        np.logical_or(b, k)
        np.logical_xor(b, t)
        np.fmax(x, y)
        np.fmin(x, k)
        np.fix(x)
        np.heaviside(x, t)
        np.signbit(x)
        np.isposinf(x)
        np.isneginf(x)
        np.spacing(x)  # flat
        np.nan_to_num(x)
        c = x.copy(); np.nan_to_num(c, False, t, 5, -5); c
        np.logaddexp(x, y)
        np.logaddexp2(x, k)
        np.sinc(x)
        np.sinc(x / 50)
        np.allclose(x, x + 1e-9)
        np.array_equal(x, x, equal_nan=True)
        np.array_equal(x, u)
        np.array_equal(x, A)
        np.array_equiv(x, np.tile(x, (2, 1)))
        np.asarray_chkfinite(x)
    """,
    "scipy.special": """
        special.erf(x), special.erfc(x), special.gammaln(x), special.cbrt(x)
        special.expm1(x), special.log1p(x)
        special.expit(x * 30)
        special.log_expit(x * 30)
        special.softplus(x)
        special.logit(x / 4 + 0.5)
        special.logsumexp(x * 30)
        special.logsumexp(np.outer(u, v), (0, 1), keepdims=True)
        special.logsumexp(A, 1, b=k)
        special.logsumexp(u, b=v, return_sign=True)
        special.softmax(x)
        special.softmax(A, 0)
        special.log_softmax(A, axis=1)
        special.xlogy(k, x)
        special.xlog1py(x, y)
        special.entr(x)
        special.rel_entr(abs(x), y + 1)
        special.kl_div(x, y + 1)
        special.exprel(x)
        special.boxcox(abs(x), k - 1)
        special.boxcox1p(x, t)
        special.huber(t + 1, x)
        special.exp2(x)
        special.exp10(x)
        special.ndtr(x * 4)
        special.log_ndtr(x * 20)
        special.ndtri(x / 4 + 0.5)
        special.erfcx(x * x * 9 - 2)
        special.erfinv(x / 2)
        special.erfcinv(x + 1)
        special.gamma(x * 3)
        special.rgamma(x * 3)
        special.digamma(x * 3)
        special.beta(x * 3, k + t)
        special.betaln(np.hypot(u, 1) * 30, abs(v))
        special.binom(u * 3 + 0.5, n - 2)
        special.comb(n, k)
        special.comb(n, m, exact=True)
        special.factorial(np.append(k - 1, 25))
        special.gammainc(k + 0.5, x * 3)
        special.gammaincc(abs(y) * 3, abs(x) * 3)
        special.chdtr(k + 1, abs(x))
        special.chdtrc(k + 1, abs(x))
        special.betainc(k + 1, abs(t) + 1, x / 4 + 0.5)
        special.stdtr(k + 1, x * 2)
        np.i0(x * 9)
        special.i0(u)
        special.i0e(x * 20)
        special.i1(u * 20)
        special.i1e(x)
        special.ellipk(x)
        special.ellipe(x)
        special.eval_chebyt(n, u)
        special.eval_legendre(k, t)
        special.eval_hermite(n, u)
        special.eval_laguerre(n, u)
    """,
    "More of SciPy": """
        stats.norm.pdf(x, t, 2), stats.norm.logpdf(x), stats.norm.cdf(x, scale=2), stats.norm.sf(x)
        stats.norm.logcdf(u), stats.norm.ppf(u / 9 + 0.5, t), stats.norm.isf(u / 9 + 0.5)
        stats.norm.cdf(u, 0, v)
        stats.moment(np.r_[x, u], 3), stats.skew(np.r_[x, u]), stats.kurtosis(np.r_[x, u])
        stats.skew(np.r_[y, u], bias=False), stats.kurtosis(np.r_[y, u], fisher=False, bias=False)
        stats.zscore(np.r_[x, u]), stats.sem(np.r_[x, u]), stats.gmean(np.r_[x, u] ** 2)
        stats.iqr(np.r_[x, u]), stats.median_abs_deviation(np.r_[x, u])
        stats.entropy(np.r_[x, u] ** 2, base=2)
        stats.entropy(u**2 + 1, v**2 + 1)
        stats.rankdata(np.r_[x, u])
        scipy.integrate.trapezoid(A, x), scipy.integrate.cumulative_trapezoid(y, x, initial=0)
        scipy.signal.lfilter(v, [2, t], np.r_[k, u])
        distance.cdist(A, S), distance.pdist(A, "cityblock")
        distance.cdist([u], [v, u + 1], "cosine"), distance.pdist([u, v], "minkowski", p=3)
    """,
    "lanewise's operators": """
        lw.detach(x)  # flat
        lw.add(x, A)
        lw.subtract(x, t)
        lw.multiply(k, k)
        lw.divide(k, 2)
        lw.matmul(A, x)
        lw.vecdot(A, x)
        lw.cross(u, v)
        lw.cross(x, v)
        lw.transform(A, S, A[:, 0])
        lw.transform_points(S, x[1:])
        lw.transform_points(S[1:], x[1:])
        lw.length(A, axis=0)
        lw.length(x * 1e-25) * 1e25
        lw.normalize(A)
        lw.normalize(x * 1e25)
        lw.paired_cosine(A, x)
        lw.cosine_similarity(A)
        lw.cosine_similarity(A, x)
        lw.pack_triangle(S, diagonal_scale=0.5)
        lw.pack_triangle(S, lower=True, diagonal=False)
        lw.gram_triangle(T, diagonal=False)
        lw.unpack_triangle(x, symmetric=True, diagonal_scale=2)
        lw.unpack_triangle(u, lower=True, diagonal=False, fill_diagonal=v)
    """,
}

# What docs/numpy.md says under each section's functions.
DIFFERENCES = {
    "Making arrays": [
        "Only C order is supported. `np.empty` gives zeros.",
        "`np.meshgrid` always copies. `np.require` cannot ask for an array that owns its cells.",
    ],
    "Views and shapes": [
        "`squeeze` needs `axis=`, unless the signature says which axes are 1.",
        "Views that NumPy makes read-only, such as `np.diagonal` and `np.broadcast_to`, can be "
        "written.",
    ],
    "Types": ["Only `np.errstate` can ask for an error. `np.seterr` changes nothing."],
    "Joining and splitting": [
        "`np.r_` and `np.c_` take arrays, numbers and slices, but no strings or complex steps.",
        "An array splits into at most 16 parts, and their number must be known while compiling.",
    ],
    "Rearranging": [
        "`np.pad` has the modes `constant`, `edge`, `wrap`, `reflect` and `symmetric`.",
        "`np.insert` takes no mask, and `np.trim_zeros` takes one axis.",
    ],
    "Reductions": [
        "A sum may add its terms in another order than NumPy does, so its last bits can differ.",
        "The first of several equal cells takes the whole gradient of `max` or `min`.",
        "Python's `sum` of an empty array has the array's type.",
    ],
    "Statistics": [
        "`np.cov` and `np.corrcoef` of a matrix with one row give shape `(1, 1)`, not `()`.",
        "The quantiles have every method but `averaged_inverted_cdf` and `closest_observation`, "
        "and take no weights.",
        "`np.nanquantile` of an empty array has the shape of `q`.",
        "The gradient of `std` is zero where all cells are equal.",
    ],
    "Sorting": [
        "Every sort is stable, whatever `kind` is. `partition` and `argpartition` sort the whole "
        "row.",
        "`np.lexsort` takes keys with one axis. Python's `sorted` raises `ValueError` on a NaN.",
    ],
    "Selecting": ["`np.fill_diagonal` has no `wrap`, and `np.copyto` no `casting`."],
    "Searching and counting": [
        "On a row that is not sorted, `searchsorted` and `interp` can give other answers than "
        "NumPy's.",
        'A histogram takes a number of bins or their edges, but no rule such as `"auto"`.',
        "`np.unique` takes no `axis`.",
    ],
    "Methods of ufuncs": ["`reduce` takes no `where`."],
    "Products": [
        "`np.cross` takes vectors of 2 only where the signature or a literal gives that size.",
        "`np.einsum` takes its subscripts as a string, and picks its own order for the products.",
        "`multi_dot` multiplies from the left, or from the right if the last array is a vector.",
    ],
    "Norms": ["The gradient of a norm is zero at a zero vector."],
    "Arithmetic and tests": ["`np.reciprocal` of the integer 0 raises `ZeroDivisionError`."],
    "scipy.special": [
        "`special` is `scipy.special`. lanewise never imports SciPy.",
        "`digamma`, `betaln` and `binom` have a small absolute error near their zeros, not a small "
        "relative one.",
        "The incomplete gamma and beta functions, and the distributions made from them, raise "
        "`ValueError` for a parameter past 1e10. They lose a digit for each factor of 10 past 1e3.",
        "The `eval_` polynomials take an integer degree. With `exact=True`, a result past 64 bits "
        "raises `OverflowError`.",
    ],
    "More of SciPy": [
        "`stats` is `scipy.stats`, and `distance` is `scipy.spatial.distance`.",
        "The statistics take no `nan_policy` or `keepdims`, and `rankdata` no other method.",
        "The distances are `euclidean`, `sqeuclidean`, `cityblock`, `chebyshev`, `minkowski` and "
        "`cosine`, or a function of two rows.",
    ],
    "lanewise's operators": ["They take neither `out=` nor the keywords for named axes."],
}
