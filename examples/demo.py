"""lanewise on real data: a photograph and handwritten digits, both shipped with scikit-learn.

The photograph is china.jpg by danielbuechele, CC BY 2.0. The digits are the UCI data "Optical
Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import sys
import time
import timeit

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.datasets import load_digits, load_sample_image

import lanewise as lw

# RGB to luma and chroma, by ITU-R BT.601.
RED, BLUE = 0.299, 0.114
LUMA = np.array([RED, 1 - RED - BLUE, BLUE])
TO_YCBCR = np.float32(
    [LUMA, ([0, 0, 1] - LUMA) / (2 - 2 * BLUE), ([1, 0, 0] - LUMA) / (2 - 2 * RED)]
)


def milliseconds(call):
    time.sleep(0.1)  # BLAS threads spin on after a call, and would slow what is timed next
    return 1e3 * min(timeit.repeat(call, number=1, repeat=7))


def step(title, operator, inputs, with_numpy, **options):
    result = operator(*inputs, **options)
    report = lw.verify(operator, *inputs, kwargs=options)
    assert report.ok, report
    ours = milliseconds(lambda: operator(*inputs, **options))
    theirs = milliseconds(lambda: with_numpy(*inputs))
    print(
        f"{title:<42}{report.max_abs_error:>9.1e}"
        f"{ours:>9.2f} ms{theirs:>8.2f} ms{theirs / ours:>7.1f}x"
    )
    return result


def units(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def numpy_top_k(x, k=7):
    scores = units(x) @ units(x).T
    np.fill_diagonal(scores, -np.inf)
    best = np.argpartition(-scores, k)[:, :k]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)


@lw.kernel("(n,n)")
def edge_strength(patch):
    """How much more a patch changes in one direction than across it."""
    down, across = patch[1:, :-1] - patch[:-1, :-1], patch[:-1, 1:] - patch[:-1, :-1]
    slopes = np.stack([down.ravel(), across.ravel()])
    weak, strong = np.linalg.eigvalsh(slopes @ slopes.T)
    return strong - weak


def numpy_edge_strength(patches):
    corner = patches[..., :-1, :-1]
    slopes = np.stack([patches[..., 1:, :-1] - corner, patches[..., :-1, 1:] - corner], -3)
    slopes = slopes.reshape(*slopes.shape[:-2], -1)
    return np.diff(np.linalg.eigvalsh(slopes @ slopes.mT))[..., 0]


@lw.kernel("(3),(k,3)")
def soft_distance(colour, palette):
    return -logsumexp(-100 * ((palette - colour) ** 2).sum(axis=1)) / 100


@lw.kernel("(3),(k,3)")
def nearest(colour, palette):
    return np.argmin(((palette - colour) ** 2).sum(axis=1))


@lw.kernel("(n),(),()")
def group_deviation(values, start, stop):
    return values[start:stop].std()


def numpy_group_deviation(values, starts, stops):
    lengths = stops - starts
    centred = values - np.repeat(np.add.reduceat(values, starts) / lengths, lengths)
    return np.sqrt(np.add.reduceat(centred**2, starts) / lengths)


def fitted_palette(pixels, size=8):
    def loss_and_gradient(flat):
        palette = flat.reshape(size, 3).astype(np.float32)
        distances, pullback = lw.vjp(lambda palette: soft_distance(pixels, palette), palette)
        (gradient,) = pullback(np.full_like(distances, 1000 / len(pixels)))
        return 1000 * distances.mean(dtype=float), gradient.ravel().astype(float)

    guess, start = pixels[:: len(pixels) // size].ravel()[: 3 * size], time.perf_counter()
    fit = minimize(loss_and_gradient, guess, jac=True, method="L-BFGS-B", options={"maxiter": 25})
    assert fit.fun < loss_and_gradient(guess)[0]
    taken = time.perf_counter() - start
    print(f"vjp: {size} colours fitted to every pixel, in {fit.nfev} steps and {taken:.1f} s")
    return fit.x.reshape(size, 3).astype(np.float32)


def own_kernels(rgb):
    luma, pixels = rgb @ LUMA.astype(np.float32), rgb.reshape(-1, 3)
    patches = sliding_window_view(luma, (4, 4))
    edges = step(
        "a kernel: eigenvalues of each patch", edge_strength, [patches], numpy_edge_strength
    )
    palette = fitted_palette(pixels)
    labels = step(
        "a kernel: the nearest of those colours",
        nearest,
        (pixels, palette),
        lambda p, c: ((c * c).sum(1) - 2 * p @ c.T).argmin(1),
    )
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    stops = np.append(starts[1:], len(labels))
    inputs = luma.ravel(), starts, stops
    grain = step(
        "a kernel: grain of each run of one colour", group_deviation, inputs, numpy_group_deviation
    )
    return {
        "edges": edges**0.25,
        "a fitted palette": palette[labels].reshape(rgb.shape).clip(0, 1),
        "grain of each run": np.repeat(grain, stops - starts).reshape(luma.shape),
    }


def photograph(rgb):
    ycbcr = step(
        "transform: RGB to YCbCr",
        lw.transform,
        (TO_YCBCR, rgb),
        lambda m, v: v.reshape(-1, 3) @ m.T,
    )
    back = step(
        "solve_vectors: and back",
        lw.solve_vectors,
        (TO_YCBCR, ycbcr),
        lambda m, v: np.linalg.solve(m, v.reshape(-1, 3).T),
    )
    assert np.abs(back - rgb).max() < 1e-5

    down, across = np.gradient(8 * ycbcr[..., 0])
    zero, one = np.zeros_like(down), np.ones_like(down)
    tangents = np.stack([one, zero, across], -1), np.stack([zero, one, down], -1)
    normals = step("cross: surface normals from brightness", lw.cross, tangents, np.cross)
    normals = step("normalize: to unit length", lw.normalize, (normals,), units)
    return {
        "chroma (Cr)": ycbcr[..., 2],
        "solved back to RGB": back.clip(0, 1),
        "surface normals": (normals + 1) / 2,
    }


def digits():
    pixels = load_digits().data.astype(np.float32)
    found = step("cosine_topk: 7 like each digit", lw.cosine_topk, (pixels,), numpy_top_k, k=7)
    groups = pixels[np.column_stack([np.arange(len(pixels)), found.indices])]
    similar = step(
        "cosine_similarity: within each group",
        lw.cosine_similarity,
        (groups,),
        lambda x: (u := units(x)) @ u.mT,
    )
    rows, cols = np.triu_indices(8, 1)
    packed = step(
        "pack_triangle: each pair once",
        lw.pack_triangle,
        (similar,),
        lambda x: x.reshape(-1, 64).take(rows * 8 + cols, 1),
        diagonal=False,
    )
    sheet = groups[:5].reshape(5, 8, 8, 8).swapaxes(1, 2).reshape(40, 64)
    return {
        "a digit, then its nearest": -sheet,
        "one group's similarities": similar[2],
        "packed, a group to a row": packed[:18],
    }


def main(path="demo.png"):
    print(f"On {lw.get_num_threads()} threads. The error is the largest against plain Python.\n")
    print(f"{'step':<42}{'error':>9}{'lanewise':>12}{'NumPy':>11}")
    rgb = load_sample_image("china.jpg").astype(np.float32) / 255
    pictures = own_kernels(rgb) | photograph(rgb) | digits()
    figure = Figure(figsize=(11, 8), layout="constrained")
    for axes, (title, picture) in zip(figure.subplots(3, 3).flat, pictures.items(), strict=True):
        axes.imshow(picture, cmap="gray" if "digit" in title else "viridis")
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
    print(f"\nSaved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
