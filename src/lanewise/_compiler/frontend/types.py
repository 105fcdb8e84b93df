"""The types of a kernel's numbers, and which one two of them make together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lanewise._dtypes import COMPLEX, PARTS, value_type


@dataclass(frozen=True, slots=True)
class Type:
    """`name` is a dtype's, and `kind` says how it meets other types.

    A "python" number is weak: it takes the type of the number beside it. A "cast" integer, made by
    `np.uint8` and its like, wraps and promotes as in NumPy. Other integers are 64 bits wide.
    `origin` is the input, with its dtype, that the number is an unchanged copy of.
    """

    name: str
    kind: Literal["python", "numpy", "cast"] = "numpy"
    origin: tuple[str, str] | None = None

    @property
    def ir(self) -> str:
        return value_type(self.name)

    @property
    def is_float(self) -> bool:
        return self.name[0] == "f"

    @property
    def is_complex(self) -> bool:
        return self.name[0] == "c"

    @property
    def complex(self) -> Type:
        """Of a float or a complex number."""
        return Type(COMPLEX.get(self.name, self.name), self.kind)

    @property
    def part(self) -> Type:
        """The type of `.real`."""
        return Type(PARTS[self.name], self.kind) if self.is_complex else self

    @property
    def is_bool(self) -> bool:
        return self.name == "bool"

    @property
    def is_unsigned(self) -> bool:
        """Whether the top bit of its 64 is a digit and not a sign."""
        return self.name == "uint64"

    @property
    def computed(self) -> Type:
        return self if self.origin is None else replace(self, origin=None)

    @property
    def stored(self) -> Type:
        """The type as an array's element. Only inexact numbers stay weak there."""
        is_inexact = self.is_float or self.is_complex
        return replace(self, kind="numpy") if self.kind == "python" and not is_inexact else self


PYTHON_BOOL = Type("bool", "python")
PYTHON_INT = Type("int64", "python")
PYTHON_FLOAT = Type("float64", "python")
BOOL, INT64, UINT64 = Type("bool"), Type("int64"), Type("uint64")
FLOAT32, FLOAT64 = Type("float32"), Type("float64")
# An inferred output holds this until something is stored in it.
NOTHING = Type("bool", origin=("", "bool"))
OF_IR = {"bool": PYTHON_BOOL, "int64": PYTHON_INT, "float32": FLOAT32, "float64": FLOAT64}
OF_IR |= {name: Type(name) for name in PARTS}


def cast_type(name: str) -> Type:
    return Type(name) if name in OF_IR else Type(name, "cast")


def promoted(a: Type, b: Type) -> Type:
    """The type of arithmetic on the two."""
    if a.is_complex or b.is_complex:
        return promoted(a.part, b.part).complex
    if a.is_float or b.is_float:
        strong = [t.name for t in (a, b) if t.is_float and t.kind != "python"]
        return Type(max(strong)) if strong else PYTHON_FLOAT
    if a.is_bool and b.is_bool:
        return a.computed if a.kind == b.kind else BOOL
    if a.is_bool or b.is_bool:
        return (b if a.is_bool else a).computed
    if "cast" not in (a.kind, b.kind):
        return a.computed if (a.name, a.kind) == (b.name, b.kind) else INT64
    if "python" in (a.kind, b.kind):
        return (b if a.kind == "python" else a).computed
    return cast_type(np.promote_types(a.name, b.name).name)


def unified(a: Type, b: Type) -> Type:
    """The type of a variable that holds one or the other."""
    if a == b or NOTHING in (a, b):
        return b if a == NOTHING else a
    if a.is_bool and b.is_bool:
        return PYTHON_BOOL if "python" in (a.kind, b.kind) else BOOL
    both = promoted(a, b)
    return INT64 if both.is_float and not (a.is_float or b.is_float) else both
