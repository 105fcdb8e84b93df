"""Kernels that change lists, dicts and objects under several names, hold None, and catch errors."""

import random
from dataclasses import dataclass

import numpy as np
from fuzzing.plain import Chooser, PlainProgram, batch_of, definition, indent

HELPERS = """\
class Box:
    def __init__(self, value):
        self.value = value
        self.count = 0

    def add(self, amount, limit):
        if limit > 0.5:
            return self.value
        self.value += amount
        self.count += 1
        return -amount


def checked(value, test):
    if test > 0.3:
        raise ValueError("too large")
    return value


def fresh(value, test):
    if test > 0:
        return [value, 1.0, 2.0]
    return [0.5, value, test]


"""

_START = {
    "s": "w",
    "o": "None",
    "y": "x * 2",
    "a": "[x[0], 1.0, w]",
    "b": "[0.5, x[1], x[2]]",
    "g": "[w]",
    "d": "{'p': x[3], 'q': 2.0}",
    "e": "{'p': 1.0, 'q': w}",
    "u": "Box(x[4])",
    "v": "Box(1.5)",
}
_RESULT = (
    "s + (3 if o is None else o), y, a[0] + 2 * a[1] + 3 * a[2] + 5 * b[0] + 7 * b[1] + b[2], "
    "sum(g) + len(g), d['p'] + 2 * d['q'] + 3 * e['p'] + 5 * e['q'] + d.get('z', 7), "
    "u.value + 2 * v.value + 3 * u.count + 5 * v.count"
)


@dataclass(repr=False)
class ContainerProgram(PlainProgram):
    # Each says that two names may stand for one thing, or that a `try` left a name uncertain.
    refusals = ("read-only", "may or may not", "cannot change here", "different kinds of thing")

    @property
    def source(self):
        return HELPERS + self.text


class _Writer(Chooser):
    def __init__(self, random):
        super().__init__(random)
        self.budget, self.counters = self.any(3, 5, 8), []
        self.topics = random.sample(["list", "stack", "dict", "object", "none", "try"], 2)

    def datum(self):
        """Nothing changes it, so a test on it does not depend on rounding."""
        return self.any("w", "x[1]", "x[k]", *[f"x[{i}]" for i in self.counters] * 2)

    def condition(self):
        return self.any(f"{self.datum()} > 0", f"{self.datum()} < 0.6", "k > 1")

    def cell(self, topic):
        return {
            "list": f"{self.any('a', 'b')}[{self.usually(self.any('0', '2', '-1'), 'k % 3')}]",
            "stack": f"g[{self.any('0', '-1')}]",
            "dict": f"{self.any('d', 'e')}[{self.any('p', 'q')!r}]",
            "object": f"{self.any('u', 'v')}.value",
        }.get(topic, self.any("s", "y[k]"))

    def number(self):
        cell = self.cell(self.any(*self.topics))
        return self.any(cell, f"{cell} * 0.5 + {self.datum()}", f"s - {cell}", self.datum())

    def rebinding(self, first, second, new):
        one, other = self.random.sample([first, second], 2)
        return self.any(
            f"{one} = {other}",
            f"{one}, {other} = {other}, {one}",
            f"{one} = {other} if {self.condition()} else {one}",
            f"{one} = {new}",
        )

    def simple(self):
        topic, n = self.any(*self.topics), self.number()
        own = {
            "list": [
                self.rebinding("a", "b", self.any(f"[{n}, s, 1.0]", f"fresh({n}, w)", "list(a)")),
                f"{self.any('a', 'b')}.reverse()",
            ],
            "stack": [
                f"g.append({n})",
                f"g.insert({self.any('0', 'k', '-1')}, {n})",
                f"s += g.pop({self.any('', '0')}) if len(g) > 1 else 1",
            ],
            "dict": [
                self.rebinding("d", "e", self.any(f"dict(p={n}, q=s)", f"{{'p': s, 'q': {n}}}")),
                f"d['z'] = {n}",
                f"s += d.{self.any('pop', 'get', 'setdefault')}('z', 0.25)",
            ],
            "object": [
                self.rebinding("u", "v", f"Box({n})"),
                f"s += {self.any('u', 'v')}.add({n}, {self.datum()})",
            ],
            "none": [
                f"o = {n} if o is None else o * 0.5",
                f"o = None if {self.condition()} else {n}",
                "s += 1 if o is None else o",
                "o = None",
            ],
            "try": [f"s = {n}"],
        }[topic]
        return [
            self.any(
                *own * 2,
                *[f"{self.cell(topic)} {self.any('=', '+=')} {n}"] * 3,
                f"y = np.array([item * {self.cell(topic)} for item in x])",
                f"s = {n}",
            )
        ]

    def block(self, depth):
        lines = self.statement(depth)
        while self.budget > 0 and self.chance(0.5):
            lines += self.statement(depth)
        return indent(lines)

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *self.block(depth)]
        return [*lines, "else:", *self.block(depth)] if self.chance(0.4) else lines

    def loop(self, depth):
        self.counters.append(i := f"i{depth}")
        count = self.any("k", "k", "2", depth == 1 and "len(x)")
        lines = [f"for {i} in range({count}):", *self.block(depth)]
        if self.chance(0.3):
            jump = [f"if {self.condition()}:", f"    {self.any('break', 'continue')}"]
            lines += indent(jump + self.simple())
        self.counters.pop()
        return lines

    def attempt(self, depth):
        risky = self.any(
            [f"s = checked({self.number()}, {self.datum()})"],
            ["s += x[k * len(x) // 2]"],
            [f"y[0] = {self.datum()}", f"s = checked(s, {self.datum()}) + x[20 * k]"],
            ["for j in range(len(x)):", "    y[j] = checked(y[j] * 0.5, x[j] - 1)"],
        )
        lines = ["try:", *indent(risky), "except ValueError:", *self.block(depth)]
        lines += ["except IndexError:", *self.block(depth)]
        return [*lines, "else:", *self.block(depth)] if self.chance(0.3) else lines

    def statement(self, depth):
        self.budget -= 1
        nested = [self.branch, self.loop] + [self.attempt] * 2 * ("try" in self.topics)
        if depth < 2 and self.budget > 0 and self.chance(0.45):
            return self.random.choice(nested)(depth + 1)
        return self.simple()


def write_containers(seed, differentiable=False):
    chooser, numbers = random.Random(seed), np.random.default_rng(seed)
    writer, body = _Writer(chooser), [f"{name} = {value}" for name, value in _START.items()]
    while writer.budget > 0:
        body += writer.statement(0)
    n = chooser.choice([5, 18, 35])
    draws = [
        lambda count: numbers.uniform(-1.5, 1.5, (count, n)),
        lambda count: numbers.uniform(-1.5, 1.5, count),
        lambda count: numbers.integers(0, 4, count),
    ]
    inputs, batch = batch_of(chooser, draws, 6)
    text, outputs = definition("xwk", [*body, f"return {_RESULT}"]), list("012345")
    signature = "(n),(),()->(),(n),(),(),(),()"
    return ContainerProgram(seed, text, signature, inputs, {}, outputs, batch, [], 10**7)
