"""Writes NumPy views and expressions of a wanted shape. A shape is a tuple of formulas."""

from fuzzing.plain import Chooser

HELPERS = """\
def smoothed(v):
    s = v.copy()
    s[1:] += v[:-1]
    return s * 0.5


def flipped(v):
    return v[::-1]


def either(u, v, c):
    if c > 0:
        return u * 0.5
    return u - v


def shift(v, c):
    v[:-1] = v[1:]
    v[-1:] = c


def parts(u, v):
    return u + v, u - v


"""

# Nothing writes to `y` or `b`, so a test on them does not depend on rounding.
INPUTS = {"x": ("n",), "y": ("n",), "a": ("m", "n"), "b": ("n", "n"), "p": ("n",), "k": (), "w": ()}
READ_ONLY = ("y", "b")
# `k` is from 0 to 3, `p` from -5 to 4, and `m` and `n` are at least 6.
_PARTS = {
    "n - 1": ["1:", ":-1", "-2::-1", ":0:-1", "1:n"],
    "n // 2": ["1::2", ":n // 2", "-2::-2", "n - n // 2:"],
    "3": [":3", "-3:", "k:k + 3", "0:5:2", "2::-1", "-1:-4:-1"],
    "k": [":k", "k:2 * k", "k:0:-1", "-1 - k:-1", ":2 * k:2"],
}


def slices(whole, part):
    """The slices that cut an axis of one size down to another."""
    if whole == part:
        return [":", ":", ":", ":", "::-1", ":99999", "-99999:"]
    return _PARTS.get(part, []) if whole == "n" or (whole == "m" and "n" not in part) else []


class Expressions(Chooser):
    """With `exact`, every number is whole, and so anything may be compared with anything."""

    def __init__(self, random, exact):
        super().__init__(random)
        self.exact = exact
        self.arrays = {name: INPUTS[name] for name in ("x", "y", "a", "b")}
        # Reshaping any other array gives a view or a copy, as its layout happens to allow.
        self.dense = {"a"}
        self.positions = ["0", "-1", "k", "p[0]", "2"]
        self.favourite = self.any("x", "x", "a")

    def size(self):
        return self.any("n", "n", "n", "n - 1", "n - 1", "n // 2", "3", "k", "m")

    def shape(self):
        return self.any(
            *[lambda: (self.size(),)] * 3,
            lambda: self.any(("m", "n"), ("n", "m"), ("m", self.size()), (self.size(), "n")),
        )

    def view_of(self, name, shape):
        """None where the array has no such part."""
        own = self.arrays[name]
        if len(own) == 2 and self.chance(0.3):
            name, own = f"{name}.T", own[::-1]
        if len(own) == len(shape):
            cuts = list(map(slices, own, shape))
        elif len(own) == 2 and len(shape) == 1:
            cuts = [slices(own[0], shape[0]), self.positions_in(own[1])]
            cuts = self.any(cuts, [self.positions_in(own[0]), slices(own[1], shape[0])])
        elif not shape:
            cuts = list(map(self.positions_in, own))
        else:
            return None
        if not all(cuts):
            return None
        index = [self.any(*cut) for cut in cuts]
        if index[-1] == ":" and self.chance(0.8):
            index = [] if set(index) == {":"} else index[:-1]
        elif index[0] == ":" and self.chance(0.2):
            index[0] = "..."
        return f"{name}[{', '.join(index)}]" if index else name

    def positions_in(self, size):
        return self.positions if size in ("m", "n", "n - 1") else ["0", "-1"] * (size != "k")

    def view(self, shape, names=None):
        """Most views are of one array, so that they overlap."""
        names = list(self.arrays if names is None else names)
        for _ in range(12):
            is_favourite = self.favourite in names and self.chance(0.4)
            found = self.view_of(self.favourite if is_favourite else self.any(*names), shape)
            if found:
                return found
        return None

    def array(self, shape, depth):
        """A view or a new array."""
        view = self.view(shape) if depth <= 0 or self.chance(0.3) else None
        return view or self.fresh(shape, depth)

    def operand(self, shape, depth):
        """Something that broadcasts to the shape."""
        if self.chance(0.5):
            return self.array(shape, depth)
        number = lambda: self.number(depth)  # noqa: E731
        if len(shape) == 1:
            return self.any(number, number, lambda: f"{self.array(('n',), depth)}[k:k + 1]")
        return self.any(
            number,
            lambda: self.array(shape[1:], depth),
            lambda: f"{self.array(shape[:1], depth)}[:, None]",
            lambda: f"{self.array(shape[1:], depth)}[None]",
            lambda: f"{self.array(shape[:1], depth)}.reshape({self.any('-1', shape[0])}, 1)",
            lambda: f"{self.array(shape, depth)}.sum(axis={self.any(0, 1)}, keepdims=True)",
        )

    def mask(self, shape):
        tested = self.array(shape, 0) if self.exact else self.view(shape, READ_ONLY)
        if tested is None:
            cells = " * ".join(f"({size})" for size in shape)
            return f"(np.arange({cells}) % 3 > 0).reshape({_text(shape)})"
        one = f"({tested} {self.any('>', '<', '>=')} {self.any('0', 'w', '1')})"
        return self.any(one, one, f"(~{one})", f"({one} {self.any('&', '|')} ({tested} < 2))")

    def indices(self, size):
        """Integers that fit an axis of `m` or `n`, with repeats, or None."""
        cuts = slices("n", size)
        return cuts and self.any(f"p[{self.any(*cuts)}]", f"np.arange({size}) % 5")

    def made(self, shape):
        return self.any(
            f"np.full({_text(shape)}, w)",
            f"np.{self.any('zeros', 'ones')}({_text(shape)})",
            len(shape) == 1 and f"(np.arange({shape[0]}) * w)",
        )

    def fresh(self, shape, depth):
        """A new array."""
        if depth < 0:
            return self.made(shape)

        def same():
            return self.array(shape, depth - 1)

        def other():
            return self.operand(shape, depth - 1)

        def arithmetic():
            left, right = self.random.sample([same(), other()], 2)
            return f"({left} {self.any(*'+-*')} {right})"

        def gathered():
            source = self.array((self.any("m", "n"), *shape[1:]), depth - 1)
            return f"{source}[{self.indices(shape[0])}]"

        axis = self.random.randrange(len(shape))
        return self.any(
            *[arithmetic] * 5,
            lambda: f"np.where({self.mask(shape)}, {same()}, {other()})",
            lambda: f"np.{self.any('maximum', 'minimum')}({same()}, {other()})",
            lambda: self.any(f"(-{same()})", f"np.abs({same()})", f"({same()} ** 2)"),
            lambda: self.any(f"{same()}.copy()", f"np.clip({same()}, -1, 2)", self.made(shape)),
            not self.exact and (lambda: self.any(f"np.tanh({same()})", f"({same()} / 3)")),
            lambda: self.any(f"smoothed({same()})", f"either({same()}, {same()}, w)"),
            *[lambda: self.from_library(shape, same, axis)] * 3,
            bool(slices("n", shape[0])) and gathered,
            *[lambda: (self.vector if len(shape) == 1 else self.matrix)(*shape, depth - 1)] * 4,
        )

    def from_library(self, shape, same, axis):
        """A new array of the shape, from functions that are written in the kernel language."""
        size, is_long = shape[axis], "k" not in shape
        last = ":, " * axis

        def ordered():
            keys = self.array(shape, 0) if self.exact else self.view(shape, READ_ONLY)
            order = f"np.argsort({keys}, {axis}, kind='stable')"
            return f"np.take_along_axis({same()}, {order}, {axis})" if keys else f"({same()} + w)"

        def padded():
            widths = [(0, 0)] * axis + [(2, 1)] + [(0, 0)] * (len(shape) - 1 - axis)
            mode = self.any("constant", *["edge", "wrap", "reflect", "symmetric"] * is_long)
            return f"np.pad({same()}, {widths}, '{mode}')[{last}{self.any('3:', ':-3')}].copy()"

        def centred():
            name = self.any("median", "ptp", "nanmax", *["std", "linalg.norm"] * (not self.exact))
            return f"({same()} - np.{name}({same()}, axis={axis}, keepdims=True))"

        return self.any(
            lambda: f"np.{self.any('cumsum', 'sort', 'maximum.accumulate')}({same()}, axis={axis})",
            lambda: f"np.roll({same()}, {self.any('1', '-2', 'k')}, axis={axis})",
            lambda: f"np.diff({same()}, axis={axis}, {self.any('prepend', 'append')}=w)",
            lambda: f"(np.flip({same()}, {self.any(axis, None)}) + w)",
            lambda: f"np.stack(({same()}, {same()}), {axis}).{self.any('sum', 'max')}({axis})",
            lambda: f"np.repeat({same()}, 2, {axis})[{last}:{size}].copy()",
            lambda: f"np.select([{self.mask(shape)}, {self.mask(shape)}], [{same()}, w], 1)",
            lambda: f"np.polyval([w, -1, 2], {same()})",
            lambda: f"(np.einsum('...,...->...', {same()}, {same()}) + w)",
            ordered,
            padded,
            is_long and centred,
            is_long and (lambda: f"np.delete(np.insert({same()}, 1, w, {axis}), k - 1, {axis})"),
            len(shape) == 2 and (lambda: f"np.{self.any('triu', 'tril')}({same()}, k - 1)"),
            len(shape) == 1 and is_long and (lambda: f"np.convolve({same()}, y[:3], 'same')"),
            not self.exact and (lambda: f"np.interp({same()}, np.arange(n) * 0.2 - 1, y)"),
            not self.exact and (lambda: f"np.logaddexp({same()}, {same()})"),
        )

    def selected(self, shape, depth):
        """A number from the cells that a mask selects, which it may do more than once."""
        mask = self.mask(shape)
        one, other = (f"{self.array(shape, depth)}[{mask}]" for _ in range(2))
        return self.any(
            f"{one}.sum()",
            f"({one} * {other}).sum()",
            f"({one} @ {other}[::-1])",
            f"np.{self.any('max', 'min')}({one} - {other}, initial=w)",
            f"(np.cumsum({one}) * {other}).sum()",
            f"(np.count_nonzero({mask}) * w)",
        )

    def vector(self, size, depth):
        inner = self.any("n", "m", "3")

        def reduced():
            axis = self.any(0, 1, -1)
            source = self.array((size, inner) if axis else (inner, size), depth)
            return self.reduction(source, f"axis={axis}")

        def joined():
            ends = [self.array(("n - 1",), depth), f"{self.array(('n',), depth)}[-1:]"]
            return f"np.concatenate(({', '.join(self.random.sample(ends, 2))}))"

        return self.any(
            reduced,
            reduced,
            lambda: f"({self.array((size, inner), depth)} @ {self.array((inner,), depth)})",
            lambda: f"({self.array((inner,), depth)} @ {self.array((inner, size), depth)})",
            size == "n" and joined,
            size == "n - 1" and (lambda: f"np.diff({self.array(('n',), depth)})"),
            size == "3" and (lambda: f"np.array([{self.number(depth)}, w, {self.number(0)}])"),
            size == "n" and (lambda: f"({self.array(('m', 'n'), depth)}.ravel()[1:n + 1] * w)"),
        )

    def matrix(self, rows, columns, depth):
        inner = self.any("n", "3", "3", "k")
        return self.any(
            lambda: f"({self.array((rows, inner), depth)} @ {self.array((inner, columns), depth)})",
            lambda: f"np.outer({self.array((rows,), depth)}, {self.array((columns,), depth)})",
            lambda: f"({self.array((columns, rows), depth)}.T * w)",
            lambda: f"({self.array((columns, rows), depth)}.reshape({rows}, {columns}) + w)",
        )

    def reduction(self, source, axis="", may_be_empty=False):
        names = ["sum"] * 2 + ["max", "min", *["mean", "var"] * (not self.exact)] * (
            not may_be_empty
        )
        name = self.any(*names)
        return self.any(f"{source}.{name}({axis})", f"np.{name}({source}{axis and ', '}{axis})")

    def number(self, depth):
        if depth <= 0:
            return self.any("w", "2.0", lambda: self.view(()) or "w")
        shape = self.shape()
        source = self.array(shape, depth - 1)
        return self.any(
            *[lambda: self.reduction(source, may_be_empty="k" in shape)] * 2,
            *[lambda: self.selected(shape, depth - 1)] * 2,
            len(shape) == 1 and (lambda: f"({source} @ {self.array(shape, depth - 1)})"),
            lambda: f"{self.array(('n',), depth - 1)}[np.arg{self.any('max', 'min')}(y)]",
        )


def _text(shape):
    return shape[0] if len(shape) == 1 else f"({', '.join(shape)})"
