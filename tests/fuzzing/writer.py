"""Writes random kernels whose every branch is decided by exactly reproducible arithmetic.

The compiler may reorder or fuse a plain accumulator, and its `exp` is not NumPy's. So each
variable has one role:

- `f`, `g` and the arrays `out`, `t`, `u`, `table` hold any correctly rounded expression whose last
  operation is not an addition, and so are never accumulators;
- `total` and the array `sums` only add up multiples of 1/16, which is exact in any order;
- `loose` adds up inexact functions, and is returned but never read.
"""

import re

PRELUDE = """\
def blend(a, b=0.5):
    if a > b:
        return (a - b) * 0.5
    return a * b


def exchange(v, i, j):
    v[i], v[j] = v[j], v[i]


def halve_above(v, limit):
    for i in range(len(v)):
        if v[i] > limit:
            v[i] *= 0.5
            return i
    return -1


def ordered(a, b):
    return (a, b) if a < b else (b, a)


"""

INPUTS = {"x": "(n)", "m": "(k,n)", "p": "(n)", "w": "()"}
OUTPUTS = {"out": "(n)", "sums": "(k)", "counts": "(k)", "marks": "(n)"}
RETURNED = ("f", "g", "total", "a", "b", "flag", "loose")
KINDS = {"counts": "i", "a": "i", "b": "i", "marks": "b", "flag": "b"}
OPTIONS = ("gain", "shift", "flip")
_AXES = {
    "x": "n", "m": "kn", "p": "n", "out": "n", "sums": "k", "counts": "k", "marks": "n",
    "t": "n", "u": "n", "table": "kk",
}  # fmt: skip
_STARTS = {
    "f": "f = w", "g": "g = x[0]", "total": "total = 0.0", "a": "a = 0", "b": "b = p[-1]",
    "flag": "flag = False", "loose": "loose = 0.0", "t": "t = np.zeros(n)",
    "u": "u = np.full(n, w)", "table": "table = np.ones((k, k))",
    "counts": "counts[0] = 1", "marks": "marks[-1] = w > 0",
}  # fmt: skip
_RESULTS = "<results>"


class Writer:
    """A `smooth` program stays finite and raises nothing, so that it can be differentiated."""

    def __init__(self, random, smooth):
        self.random, self.smooth = random, smooth
        self.risky = not smooth and random.random() < 0.3
        self.budget = random.randint(3, random.choice([8, 8, 16]))
        self.floats = random.sample(["f", "g"], random.randint(1, 2))
        self.integers = random.sample(["a", "b"], random.randint(1, 2))
        self.arrays = random.choice([["out"], ["t"], ["out", "t"], ["t", "u"], ["table"]])
        self.sums = random.choice([[], ["total"], ["sums"], ["total", "sums"]])
        self.extras = random.sample(["counts", "marks", "flag", "loose"], random.randint(0, 2))
        self.sources = random.choice([["x"], ["x"], ["x", "m"]])
        self.counters = []
        self.loops = 0
        self.serial = 0
        self.in_grid = False
        self.nests_long_loops = False

    def function(self):
        """The text of `fuzzed`, and the names of its inputs, outputs and options."""
        body = []
        if self.random.random() < 0.1:
            body, self.budget = self.grid(), self.random.randint(0, 2)
        while self.budget > 0:
            body += self.statement(0)
        for name in self.arrays:
            if name != "out" and _mentions(body, name):
                body.append(f"f = ({self.cell(name)} + {self.cell(name)} * 0.5 - f) * 0.5")
        returned = [name for name in RETURNED if _mentions(body, name)] or ["f"]
        body = [re.sub(_RESULTS, lambda _: self.results(returned), line) for line in body]
        body.append(f"return {', '.join(returned)}")
        if any(re.search(r"\S.*\bout\b|out\[.*\*=", line) for line in body):
            # An output's type follows what is stored, and that may be only its own cells.
            body.insert(0, "out[-1] = x[0] * 0.5")
        body = [line for name, line in _STARTS.items() if _mentions(body, name)] + body
        written = [name for name in OUTPUTS if _mentions(body, name)]
        inputs = [name for name in INPUTS if name == "x" or _mentions(body, name)]
        options = [name for name in OPTIONS if _mentions(body, name)]
        options += [] if "m" in inputs else ["k"]
        sizes = "k, n = m.shape" if "m" in inputs else "n = len(x)"
        parameters = ", ".join(inputs + written + (["*", *options] if options else []))
        lines = [f"def fuzzed({parameters}):", *_indent([sizes, *body])]
        return "\n".join(lines) + "\n", inputs, written + returned, options

    def results(self, names):
        """Some are constants, which the compiler folds into the flags that stand for jumps."""
        constants = {"i": ["0", "0", "1"], "b": ["False", "True"], "f": ["0.0", "0.0", "1.0"]}
        return ", ".join(self.pick(name, name, *constants[KINDS.get(name, "f")]) for name in names)

    def pick(self, *choices):
        """A choice is a text, or a function that writes one; false ones are left out."""
        choice = self.random.choice([choice for choice in choices if choice])
        return choice() if callable(choice) else choice

    def dares(self, chance=0.15):
        return self.risky and not self.in_grid and self.random.random() < chance

    def has(self, name):
        return not self.in_grid and name in self.extras + self.sums

    def index(self, size, depth=1):
        if self.dares():
            return self.pick(self.linear, lambda: self.integer(depth))
        within = [name for name, limit in self.counters if limit == size]
        if within and self.random.random() < 0.7:
            i = self.pick(*within)
            return self.pick(i, i, i, f"{i} - 1", f"-1 - {i}", f"{size} - 1 - {i}")
        if depth and self.random.random() < 0.6:
            return f"{self.integer(depth - 1)} % {size}" + self.pick(" + 0", f" - {size}")
        return self.pick("0", "-1", f"{size} // 2")

    def linear(self):
        """The kind of index whose check the compiler tries to prove or to hoist."""
        counters = [name for name, _ in self.counters]
        first = self.pick(*counters * 4, *self.integers)
        second = self.pick(*counters, *self.integers, "1", "2", "n", "k", "shift", "n // 2")
        return self.pick(
            f"{first} + {second}",
            f"{first} - {second}",
            f"{second} - {first}",
            f"2 * {first} - {second}",
            f"{self.pick('min', 'max')}({first} + 1, {second})",
        )

    def guarded(self):
        """A risky program's guard may be off by one."""
        index = self.linear()
        low = self.pick("0 <=", "-1 <", "-n <=", self.risky and "-n - 1 <=")
        high = self.pick("< n", "<= n - 1", self.risky and "<= n")
        target = self.pick(*self.floats, lambda: self.cell(self.pick(*self.arrays)))
        use = f"{target} = x[{index}] * {self.real(0)}"
        if self.random.random() < 0.5:
            return [f"if {low} {index} {high}:", f"    {use}"]
        return [
            f"if {index} {high}:",
            f"    if not {low} {index}:",
            "        pass",
            "    else:",
            f"        {use}",
        ]

    def local_scratch(self):
        """Made afresh on each pass of any loop around it, with a size that may differ by item."""
        name, i = self.fresh("s"), self.fresh("i")
        size = self.pick("3", "k", lambda: f"1 + {self.integer(0)} % 4")
        return [
            f"{name} = {self.pick(f'np.zeros({size})', f'np.full({size}, {self.real(0)})')}",
            f"for {i} in range(1, len({name})):",
            f"    {name}[{i}] = ({name}[{i} - 1] - {self.real(0)}) * 0.5",
            f"{name}[{self.integer(0)} % len({name})] *= {self.real(0)}",
            f"{self.pick(*self.floats)} = {name}[-1] * {name}[0]",
        ]

    def chosen_row(self):
        name, f = self.fresh("r"), self.pick(*self.floats)
        rows = [array for array in self.arrays if array != "table"] * 2
        if rows:
            first, second = self.pick(*rows), self.pick(*rows, "u")
            use = f"{name}[{self.index('n')}], {f} = {self.real(1)}, {name}[{self.index('n')}]"
        else:
            first, second = (f"m[{self.index('k')}]" for _ in range(2))
            use = f"{f} = {name}[{self.index('n')}]"
        return [f"{name} = {first} if {self.condition(0)} else {second}", use]

    def cell(self, array, depth=1):
        indices = [self.index(size, depth) for size in _AXES[array]]
        return f"{array}[{self.pick(', ', '][').join(indices)}]"

    def integer(self, depth):
        if depth <= 0 or self.random.random() < 0.3:
            return self.pick(
                *([] if self.in_grid else self.integers),
                *(name for name, _ in self.counters),
                lambda: self.cell("p", 0),
                lambda: self.cell("p", 0),
                lambda: self.pick("n", "k", "shift", "1", "2", "3", "(-2)"),
                self.has("counts") and (lambda: self.cell("counts", 0)),
            )
        a, b = self.integer(depth - 1), self.integer(depth - 1)
        divisor = b if self.dares(0.4) else self.pick("2", "3", "-3", f"({b} | 1)")
        return self.pick(
            lambda: f"({a} {self.pick('+', '-', '*', '&', '|', '^')} {b})",
            lambda: f"({a} {self.pick('+', '-')} {b})",
            lambda: f"({a} {self.pick('//', '%')} {divisor})",
            lambda: f"{self.pick('min', 'max')}({a}, {b})",
            lambda: self.pick(f"abs({a})", f"(-{a})", f"(~{a})", f"({a} % 5) ** 2"),
            lambda: self.pick(f"({a} >> 1)", f"({a} << {b} % 3)", f"({a} % 3) ** ({b} % 4)"),
            lambda: f"({a} if {self.condition(depth - 1)} else {b})",
            lambda: self.pick(f"({a} or {b})", f"({a} and {b})", f"(2, 0, {a})[{b} % 3]"),
            lambda: f"int({self.condition(depth - 1)})",
            self.risky
            and not self.in_grid
            and (lambda: f"{self.pick('int', 'math.floor', 'round')}({self.datum()})"),
        )

    def datum(self):
        return self.pick("w", *(lambda name=name: self.cell(name) for name in self.sources * 2))

    def exact(self):
        return self.pick(
            self.datum,
            lambda: f"{self.datum()} * {self.datum()}",
            lambda: f"{self.datum()} * float({self.integer(1)} % 4)",
        )

    def real(self, depth):
        """Never a bare literal, which Python would keep in float64."""
        if depth <= 0 or self.random.random() < 0.2:
            if self.in_grid:
                return self.datum()
            return self.pick(
                self.datum,
                *self.floats,
                lambda: self.cell(self.pick(*self.arrays)),
                self.has("total") and "((total - w) * 0.5)",
                self.has("sums") and (lambda: f"({self.cell('sums')} * 0.5)"),
            )
        a, b = self.real(depth - 1), self.real(depth - 1)
        literal = self.pick("0.75", "-0.5", "0.3", "gain", "HALF")
        rough = [
            f"({a} / {b})",
            lambda: f"({a} {self.pick('//', '%')} {self.pick(b, '1.5', '-2')})",
            lambda: f"np.{self.pick('sqrt', 'floor', 'rint')}({a})",
            lambda: f"({a} * {self.pick('math.inf', '2', '-0.0')})",
        ]
        return self.pick(
            lambda: f"(({a} {self.pick('+', '-')} {b}) * {literal})",
            lambda: f"(({a} * {b} - {self.real(0)}) * {literal})",
            f"({a} * {b})",
            f"({a} / (1 + abs({b})))",
            lambda: self.pick(f"(-{a})", f"abs({a})", f"({a} ** 2)", f"np.sqrt(1 + {a} ** 2)"),
            lambda: f"{self.pick('min', 'max', 'np.minimum', 'np.maximum')}({a}, {b})",
            lambda: f"({a} if {self.condition(depth - 1)} else {b})",
            lambda: self.pick(f"blend({a})", f"blend({a}, b={b})"),
            lambda: f"({a} * float({self.integer(depth - 1)} % 3 - 1))",
            *([] if self.smooth else rough),
        )

    def condition(self, depth):
        relation = self.pick("<", "<=", ">", ">=", "<", ">", "==", "!=")
        simple = [
            lambda: f"{self.real(depth)} {relation} {self.pick('0', '0.5', self.datum)}",
            lambda: f"{self.real(0)} {relation} {self.real(0)}",
            lambda: f"{self.integer(depth)} {relation} {self.integer(0)}",
            lambda: self.pick(
                "flip",
                f"-1 < {self.real(0)} <= 1.5",
                not self.smooth and f"math.{self.pick('isnan', 'isfinite')}({self.real(0)})",
                self.has("flag") and "flag",
                self.has("marks") and f"bool({self.cell('marks', 0)})",
            ),
        ]
        if depth <= 0 or self.random.random() < 0.7:
            return self.pick(*simple)
        joint = self.pick("and", "or", "and not", "or not")
        return f"({self.condition(depth - 1)} {joint} {self.condition(depth - 1)})"

    def block(self, depth):
        lines = self.statement(depth)
        while self.budget > 0 and self.random.random() < 0.55:
            lines += self.statement(depth)
        return _indent(lines)

    def statement(self, depth):
        self.budget -= 1
        roll = self.random.random()
        if self.budget > 0 and depth < 3 and roll < (0.7, 0.35, 0.2)[depth]:
            loops = [self.for_loop, self.for_loop, self.while_loop] * (self.loops < 2)
            kinds = [self.branch, *loops, *([self.grid] if depth == 0 and roll < 0.3 else [])]
            return self.random.choice(kinds)(depth + 1)
        if self.random.random() < 0.2:
            return self.random.choice([self.guarded, self.local_scratch, self.chosen_row])()
        if depth and self.random.random() < 0.06:
            return self.jump()
        if roll > (0.75 if self.loops else 0.92):
            return [f"if {self.condition(1)}:", *_indent(self.jump())]
        if self.dares():
            return [f"assert {self.condition(0)} or {self.condition(0)}, 'no'"]
        return [self.assignment()]

    def jump(self):
        before = [self.assignment()] if self.random.random() < 0.3 else []
        if self.dares(0.4):
            return [*before, f"raise LookupError('found', {self.integer(0)})"]
        return [*before, self.pick(f"return {_RESULTS}", *["break", "continue"] * 2 * self.loops)]

    def assignment(self):
        f, a, array = self.pick(*self.floats), self.pick(*self.integers), self.pick(*self.arrays)
        size = _AXES[array][-1]
        row = f"table[{self.index('k')}]" if array == "table" else array
        sign = self.pick("+=", "+=", "-=")
        function = self.pick("exp", "sin", "tanh", "log1p", "cos")
        return self.pick(
            lambda: f"{f} = {self.real(2)}",
            lambda: f"{f} = {self.real(1)}",
            lambda: f"{self.cell(array)} = {self.real(2)}",
            lambda: f"{self.cell(array)} = {self.real(1)}",
            lambda: f"{self.pick(f, self.cell(array))} *= {self.real(0)}",
            lambda: self.pick(f"{a} = {self.integer(2)} % 11 - 3", f"{a} {sign} 1", f"{a} = 0"),
            lambda: self.pick(
                f"f, g = g, {self.real(1)}",
                f"f, g = ordered({self.real(0)}, {self.real(0)})",
                f"{f}, {self.cell(array)} = {self.real(0)}, {f}",
                f"exchange({row}, {self.index(size)}, {self.index(size)})",
                f"{a} = halve_above({row}, {self.real(0)})",
            ),
            *["t, u = u, t"] * 2 * ("u" in self.arrays),
            *[lambda: f"total {sign} {self.exact()}"] * 2 * self.has("total"),
            *[lambda: f"{self.cell('sums')} {sign} {self.exact()}"] * 2 * self.has("sums"),
            self.has("counts")
            and (lambda: f"{self.cell('counts')} {self.pick('=', sign)} {self.integer(1)} % 5"),
            self.has("marks") and (lambda: f"{self.cell('marks')} = {self.condition(1)}"),
            self.has("flag")
            and (lambda: f"flag = {self.pick('True', 'False', self.condition(1))}"),
            self.has("loose")
            and (lambda: f"loose += np.{function}(1 / (1 + abs({self.real(1)})))"),
        )

    def branch(self, depth):
        lines = [f"if {self.condition(1)}:", *self.block(depth)]
        if self.budget > 0 and self.random.random() < 0.2:
            lines += [f"elif {self.condition(1)}:", *self.block(depth)]
        return lines + (["else:", *self.block(depth)] if self.random.random() < 0.4 else [])

    def fresh(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def for_loop(self, depth):
        outer = [name for name, limit in self.counters if limit]
        is_long = any(limit == "n" for _, limit in self.counters)
        size = "k" if is_long and self.random.random() < 0.8 else self.pick("n", "n", "k")
        bounds = self.pick(
            size,
            size,
            self.pick(f"1, {size}", f"{size} - 1, -1, -1", f"0, {size}, 2", f"{size} // 2"),
            lambda: f"{self.integer(1)} % ({size} + 1)",
            lambda: f"{self.integer(0)} % {size}, {size}, 1 + {self.integer(0)} % 3",
            outer and f"{outer[-1]}, {size}",
        )
        if self.random.random() < 0.1:
            step = f"{self.integer(0)} % 5 - 2" if self.dares(0.5) else self.pick("-2", "3")
            bounds, size = f"{self.integer(0)} % 9 - 4, {self.integer(0)} % 9 - 4, {step}", None
        name = self.fresh("i")
        self.nests_long_loops |= is_long and size == "n"
        head = [f"for {name} in range({bounds}):"]
        if self.random.random() < 0.15:
            limit = self.pick("k", "n // 2", "shift", *outer, lambda: self.integer(0))
            head.append(f"    if {name} {self.pick('<', '<=', '>', '>=')} {limit}:")
            return self.loop(head, name, size, depth, _indent)
        lines = self.loop(head, name, size, depth)
        if self.random.random() < 0.1:
            return [f"{name} = -1", *lines, f"{self.pick(*self.integers)} = {name}"]
        return lines

    def while_loop(self, depth):
        name, limit = self.fresh("j"), self.pick("3", "k", "6")
        head = self.pick(
            [f"while {name} < {limit} and {self.condition(1)}:", f"    {name} += 1"],
            [f"while {name} < {self.integer(0)} % 5:", f"    {name} += 1"],
            ["while True:", f"    {name} += 1", f"    if {name} > {limit}:", "        break"],
        )
        return self.loop([f"{name} = 0", *head], name, None, depth)

    def loop(self, head, name, size, depth, arrange=list):
        self.counters.append((name, size))
        self.loops += 1
        lines = head + arrange(self.block(depth))
        self.loops -= 1
        self.counters.pop()
        return lines + (["else:", *self.block(depth)] if self.random.random() < 0.15 else [])

    def grid(self, depth=0):
        i, j = self.fresh("i"), self.fresh("i")
        self.in_grid, self.counters = True, [(i, "n")]
        own_cell = f"out[{i}] {self.pick('=', '=', '*=')} {self.real(1)}"
        self.counters.append((j, "k"))
        shared = [
            *self.random.choice([[], [f"if {self.condition(0)}:", "    continue"]]),
            f"{self.cell('sums')} += {self.exact()}",
            *self.random.choice([[], [], [f"counts[{self.index('k')}] += {i} % 3"]]),
        ]
        self.in_grid, self.counters = False, []
        if self.random.random() < 0.5:
            head = self.pick(f"for {i}, {j} in lw.grid(n, k):", f"for {j}, {i} in lw.grid(k, n):")
            return [head, *_indent([f"if {j} == 0:", f"    {own_cell}", *shared])]
        inner = f"for {j} in {self.pick('range', 'lw.grid')}({self.pick('k', f'{i} % k + 1')}):"
        return [f"for {i} in lw.grid(n):", *_indent([own_cell, inner, *_indent(shared)])]


def _indent(lines):
    return [f"    {line}" for line in lines]


def _mentions(lines, name):
    return any(re.search(rf"\b{name}\b(?!=)", line) for line in lines)
