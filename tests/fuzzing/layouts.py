"""The same values in other places in memory, and outputs that start full of rubbish."""

import numpy as np


def rearranged(array, random):
    """A copy with its axes in any order, and maybe with a gap or a reversal along one of them."""
    order = list(range(array.ndim))
    roll = random.random()
    if roll < 0.5 or not array.ndim:
        return array.copy()
    if roll < 0.7:
        order[1:] = order[:0:-1]
    elif roll < 0.85:
        random.shuffle(order)
    steps = [1] * array.ndim
    if roll > 0.8:
        steps[random.randrange(array.ndim)] = random.choice([2, -1])
    room = np.empty([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


def dirty(likes, random):
    """What to give as `out=`. A cell that the kernel forgets to set cannot pass for a zero."""
    return tuple(rearranged(np.full(like.shape, 77).astype(like.dtype), random) for like in likes)


def skewed(array, skew, gap=0):
    """A copy that starts `skew` cells past a multiple of 16 bytes, with a gap after each row."""
    *leading, width = array.shape
    cells = int(np.prod(leading)) * (width + gap)
    room = np.full(cells + skew + 16, 55, array.dtype)
    start = -room.ctypes.data % 16 // array.itemsize + skew
    view = room[start:][:cells].reshape(*leading, width + gap)[..., :width]
    view[...] = array
    return view
