"""What a Python name can hold while a kernel is translated.

Only storages, frames and what is `Changing` ever change. The rest are not frozen, since that slows
the import.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NoReturn

from lanewise._compiler import ir
from lanewise._compiler.frontend import types
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.ir import Const, Value
from lanewise._compiler.objects import Object
from lanewise._compiler.source import Refused, Source

ZERO, ONE = ir.integer(0), ir.integer(1)

Shape = tuple[Value, ...]
# A place in the kernel, with the calls that lead to it. It is the same in every attempt.
Site = Hashable
# For each leading axis of nested sequences, its class in Python: `list`, `tuple`, or `object` where
# that varies. A list of pairs has `(list, tuple)`, a list of arrays `(list,)`, and an array `()`.
Nesting = tuple[type, ...]


@dataclass(eq=False, repr=False)
class Number:
    """One that `is_cell` may also be read as `w[0]`, as under Numba's `guvectorize`.

    A Python integer past 64 bits wraps in `value`, and is kept whole in `exact`.
    """

    value: Value
    type: Type
    is_cell: bool = False
    exact: int | None = None


@dataclass(eq=False, repr=False)
class Static:
    """A Python object that is known while compiling: a function, a type, a string or None."""

    value: Any


@dataclass(eq=False, repr=False)
class Storage:
    """The cells behind an array and its views. Times are those of the translation's clock.

    `origins` are the storages that it was copied from, and that Python might have shared with it.
    """

    shape: Shape
    type: Type
    created: int
    site: Site = None
    origins: frozenset[Storage] = frozenset()
    is_c_ordered: bool = True


@dataclass(eq=False, repr=False, kw_only=True)
class Buffer(Storage):
    """Cells in memory. Integers that are stored must fit in the dtype `limit`."""

    array: ir.Array
    limit: str | None = None
    is_inferred: bool = False
    written: int = 0
    readers: dict[Lazy, int] = field(default_factory=dict)


@dataclass(eq=False, repr=False, kw_only=True)
class Lazy(Storage):
    """Cells that are computed where they are read.

    `compute` may call nested functions. They must see the `names` that each open frame had when the
    array was made.
    """

    compute: Callable[[Shape], Number]
    frame: Frame
    names: dict[Frame, dict[str, Item]]
    cost: int = 0
    can_fail: bool = False
    reads: float = 0
    last_read: tuple[ir.Block, Shape, Number, int] | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Flattened(Storage):
    """The cells of `base`, in C order along one axis."""

    base: View


@dataclass(eq=False, repr=False, kw_only=True)
class Component(Flattened):
    """The real or the imaginary parts of `base`, which keep its shape."""

    is_imag: bool


@dataclass(eq=False, repr=False)
class View:
    """An array. Its cell `i` is `storages[choice]` at `starts + sum(i[k] * steps[k])`.

    There are several storages where names swap arrays. A `()` output that `is_cell` may also be
    written as `out[0]`. One with a `nesting` holds the cells of a Python list or tuple.
    """

    storages: tuple[Storage, ...]
    shape: Shape
    starts: Shape
    steps: tuple[Shape, ...]
    choice: Value = ZERO
    is_cell: bool = False
    nesting: Nesting = ()

    @staticmethod
    def of(storage: Storage) -> View:
        axes = range(len(storage.shape))
        steps = tuple(tuple(ONE if a == b else ZERO for b in axes) for a in axes)
        return View((storage,), storage.shape, (ZERO,) * len(axes), steps)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Type:
        found = self.storages[0].type
        for other in self.storages[1:]:
            found = types.unified(found, other.type)
        return found


@dataclass(eq=False, repr=False)
class Masked:
    """A mask, with a row of its set cells' indices for each axis.

    `current` is the number of the set cell that a loop over the mask stands at, and its indices.
    """

    mask: View
    listed: View
    key: Hashable
    current: tuple[Value, Shape] | None = None


class Record(tuple["Item", ...]):
    """A named tuple."""

    fields: tuple[str, ...]

    def __new__(cls, parts: Sequence[Item], fields: tuple[str, ...]) -> Record:
        record = super().__new__(cls, parts)
        record.fields = fields
        return record


class Members(tuple["Item", ...]):
    """A set of constants, or a dict's keys or items. It differs from a tuple when compared."""


@dataclass(eq=False, repr=False, kw_only=True)
class Changing:
    """Something that Python changes in place. One with no `region` comes from outside the kernel.

    One that `is_copied` stands for the same object as another, which would not see a change.
    `readers` are the sites of the lazy arrays that read it.
    """

    site: Site = None
    created: int = 0
    region: ir.Block | None = None
    is_copied: bool = False
    readers: list[Site] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class FixedList(Changing):
    """A list whose length is known while compiling.

    A copy has the sites of its `sources`. One that became a row of a stored list has a `token`,
    which shares cells with that list.
    """

    parts: list[Item]
    sources: frozenset[Site] = frozenset()
    token: View | None = None


@dataclass(eq=False, repr=False)
class StoredList(Changing):
    """A list whose elements are the rows of an array. One that grows keeps its `length` in a cell.

    Its room is worked out in `prelude`, before the list is made, as each `append` is met. An
    element that is not `filled` is None, or the `[None]` that some code uses in its place.
    """

    rows: View
    length: View | None = None
    filled: View | None = None
    prelude: ir.Block | None = None
    mark: int = 0


@dataclass(eq=False, repr=False)
class Fields(Changing):
    parts: dict[Any, Item]


@dataclass(eq=False, repr=False)
class Mapping(Fields):
    """A dict whose keys are known while compiling."""


@dataclass(eq=False, repr=False)
class Instance(Fields):
    """An object that the kernel made. Its own class is the first of its `classes`."""

    classes: tuple[Object, ...]


@dataclass(eq=False, repr=False)
class Super:
    instance: Item
    classes: tuple[Object, ...]


@dataclass(eq=False, repr=False)
class Partial:
    """A `functools.partial`, or a bound method."""

    function: Item
    args: tuple[Item, ...]
    keywords: dict[str, Item]


@dataclass(eq=False, repr=False)
class Either:
    """`options[tag]`, where these are of different kinds, such as None and a number."""

    tag: Value
    options: tuple[Item, ...]


@dataclass(eq=False, repr=False)
class Raised:
    """An exception that is being handled."""

    text: Text
    again: Callable[[], NoReturn]


@dataclass(eq=False, repr=False)
class Iterable:
    """Has an element for each cell of `shape`, in C order. It may be the `.flat` of an array.

    A size may be negative, as that of `range(5, n)` may. One that `is_fixed` draws on a tuple.
    """

    shape: Shape
    at: Callable[[Shape], Item]
    flat: View | None = None
    is_fixed: bool = False


@dataclass(eq=False, repr=False)
class Slice:
    start: Item
    stop: Item
    step: Item


@dataclass(eq=False, repr=False)
class Text:
    """A message: strings, and numbers from the data with their formats."""

    pieces: tuple[str | tuple[Value, str], ...]


@dataclass(eq=False, repr=False)
class Closure:
    tree: ast.FunctionDef
    frame: Frame
    defaults: dict[str, Item]


@dataclass(eq=False, repr=False)
class Method:
    owner: Item
    name: str


@dataclass(eq=False, repr=False)
class Maybe:
    """A name that is bound only where `bound` holds."""

    item: Item
    bound: Value


Item = (
    Number
    | View
    | Static
    | FixedList
    | StoredList
    | Mapping
    | Instance
    | Super
    | Partial
    | Either
    | Raised
    | Iterable
    | Slice
    | Text
    | Closure
    | Method
    | Maybe
    | Refused
    | tuple["Item", ...]
)


@dataclass(eq=False, repr=False)
class Frame:
    """One inlined call. `parent` is the frame of the function that this one is nested in.

    Our own code has `blame`, the user's line that its errors quote.
    """

    source: Source
    tree: ast.FunctionDef
    names: dict[str, Item]
    node: ast.AST
    caller: Site = None
    blame: tuple[Source, ast.AST] | None = None
    parent: Frame | None = None


NONE = Static(None)
UNBOUND = Static(object())
# What a path holds that never reaches a use.
UNREACHED = Static(object())
# What a line that was refused leaves behind. Its uses are not reported again.
POISON = Refused("")
TRUE, FALSE = Number(ir.TRUE, types.PYTHON_BOOL), Number(ir.FALSE, types.PYTHON_BOOL)
INT_ZERO, INT_ONE = Number(ZERO, types.PYTHON_INT), Number(ONE, types.PYTHON_INT)


def plain(value: Value) -> Number:
    return Number(value, types.OF_IR[value.type])


def whole(value: int) -> Number:
    return plain(ir.integer(value))


def flag(value: object) -> Number:
    return TRUE if value else FALSE


def is_none(item: Item) -> bool:
    return isinstance(item, Static) and item.value is None


def constant_of(item: Item) -> Any:
    """The value of a number that is known while compiling, or None."""
    is_known = isinstance(item, Number) and isinstance(item.value, Const)
    return item.value.value if is_known else None  # type: ignore[union-attr]


def parts_of(item: Item) -> Sequence[Item] | None:
    """The elements of a tuple, or of a list whose length is known."""
    return item.parts if isinstance(item, FixedList) else item if isinstance(item, tuple) else None


def nesting_of(item: Item) -> Nesting:
    if isinstance(item, View | StoredList):
        return (item if isinstance(item, View) else item.rows).nesting
    parts = parts_of(item)
    if parts is None:
        return ()
    return (tuple if isinstance(item, tuple) else list, *common_nesting(*map(nesting_of, parts)))


def common_nesting(*nestings: Nesting) -> Nesting:
    return tuple(own[0] if len(set(own)) == 1 else object for own in zip_longest(*nestings))


def as_sequence(item: Item) -> Item:
    """A row of a stored list, as the list that it is in Python. It is only for reading."""
    return StoredList(item) if isinstance(item, View) and item.nesting else item


def items_in(item: Item) -> Iterator[Item]:
    """It and all that it holds, however deep."""
    pending, seen = [item], set()
    while pending:
        yield (own := pending.pop())
        if isinstance(own, Number | View | Static) or id(own) in seen:
            continue
        seen.add(id(own))
        match own:
            case tuple():
                pending += own
            case FixedList():
                pending += [*own.parts, *filter(None, [own.token])]
            case Fields():
                pending += own.parts.values()
            case StoredList():
                pending.append(own.rows)
            case Either():
                pending += own.options
            case Maybe():
                pending.append(own.item)
            case Partial():
                pending += [own.function, *own.args, *own.keywords.values()]
            case Method():
                pending.append(own.owner)


_NOUNS: dict[type, str] = {
    FixedList: "a list",
    StoredList: "a list",
    Mapping: "a dict",
    Iterable: "an iterator",
    Slice: "a slice",
    Text: "a str",
    Closure: "a function",
    Method: "a method",
    Partial: "a function",
    Instance: "an object",
    Raised: "an exception",
    Either: "different kinds of thing on different paths",
}


def describe(item: Item) -> str:
    if isinstance(item, Number) and item.type.is_complex:
        return "a complex number"
    if isinstance(item, Number):
        return "a float" if item.type.is_float else "a bool" if item.type.is_bool else "an integer"
    if isinstance(item, View) and item.nesting:
        return "a list"
    if isinstance(item, Members):
        return "a set"
    if isinstance(item, View):
        return f"an array with {item.rank} {'axis' if item.rank == 1 else 'axes'}"
    if isinstance(item, tuple):
        return f"a tuple of {len(item)}"
    if not isinstance(item, Static):
        return _NOUNS.get(type(item), "nothing")
    if isinstance(item.value, Object):
        return f"the {item.value.role} {item.value.name}".replace("instance", "instance of")
    name = {Source: "function", Type: "dtype"}.get(type(item.value), type(item.value).__name__)
    return "None" if item.value is None else f"a {name}"
