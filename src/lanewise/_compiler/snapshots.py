"""Takes a function's snapshot: reads its names, and freezes what they hold, helpers included."""

from __future__ import annotations

import ast
import builtins
import hashlib
import inspect
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from lanewise._compiler import imports, objects
from lanewise._compiler.callables import (
    inner_function,
    is_compilable,
    is_library,
    is_object,
    is_plain_instance,
    is_scipy,
    only_quietens,
    under_numba,
)
from lanewise._compiler.objects import Object
from lanewise._compiler.origins import unchecked
from lanewise._compiler.source import (
    ABSENT,
    ELEMENTS,
    MAX_HELPER_DEPTH,
    MAX_TABLE_SIZE,
    MISSING,
    OWN_CLASS,
    UNDER_NUMBA,
    UNPATCHED,
    WRAPPED,
    WRAPPED_INPUTS,
    Called,
    Frozen,
    Refused,
    Source,
    Vectorized,
    Watch,
    attribute_of,
    dotted_path,
    import_marker,
    key_of,
    local_names_of,
    table_from,
    too_large,
)
from lanewise._compiler.text import parse_function, read_text
from lanewise._errors import KernelError
from lanewise._signature import parse

_MAX_HELPERS = 1000
_CONSTANTS = (
    inspect.Signature, np.ndarray, np.generic, np.ufunc, np.dtype,
    int, float, complex, str, tuple, list, dict,
)  # fmt: skip
_DICTS = (dict, OrderedDict, MappingProxyType)


def snapshot(
    function: Any, watches: list[Watch] | None = None, options: Mapping[str, Any] | None = None
) -> Source:
    """Take the snapshot. It is current for as long as each of `watches` gives the same object.

    `options` replace defaults. `function` may be a snapshot already.
    """
    watches, outer = [] if watches is None else watches, _taking.get()
    is_inner = outer is not None and outer.watches is watches
    taker = _Taker(watches, outer if is_inner else None)
    taker.reads_scipy = str(getattr(function, "__module__", "")).startswith("scipy.")
    token = _taking.set(taker)
    try:
        source = function if isinstance(function, Source) else taker.of_callable(function)
        given = {name: taker.freeze(value) for name, value in (options or {}).items()}
        if not is_inner:
            taker.complete_objects()
    finally:
        _taking.reset(token)
    assert isinstance(source, Source)
    if source is not function:
        source = _as_wrapper(source, function)
    return replace(source, defaults=source.defaults | given) if given else source


def _as_wrapper(source: Source, function: Any) -> Source:
    """What a decorator's `*args` and `**kwargs` stand for."""
    spec = source.tree.args
    if not hasattr(function, "__wrapped__") or not (spec.vararg or spec.kwarg):
        return source
    try:
        parameters = inspect.signature(inspect.unwrap(function)).parameters.values()
    except (TypeError, ValueError):
        return source
    named = [own for own in parameters if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
    inputs = [own for own in named if own.default is own.empty and own.kind != own.KEYWORD_ONLY]
    taken = source.local_names & {arg.arg for arg in spec.posonlyargs + spec.args + spec.kwonlyargs}
    options = {own.name: ABSENT for own in named[len(inputs) :] if own.name not in taken}
    return replace(
        source,
        names=source.names | {WRAPPED_INPUTS: len(inputs) if spec.vararg else 0},
        defaults=(options if spec.kwarg else {}) | source.defaults,
    )


class _Taker:
    """Takes the snapshots of one kernel and its helpers.

    A kernel that another calls has a taker of its own, which shares objects with the `outer` one.
    """

    def __init__(self, watches: list[Watch], outer: _Taker | None = None) -> None:
        self.watches = watches
        self.taken: dict[FunctionType, Source | Object] = {}
        self.depth, self.reads_scipy = 0, False
        # By id, each with the thing itself.
        self.objects: dict[int, tuple[Object, Any]] = outer.objects if outer else {}
        self.mentioned: set[str] = outer.mentioned if outer else set(objects.SPECIAL)

    def watch(self, read: Callable[[], Any]) -> Any:
        value = read()
        if read() is not value:
            # An attribute such as `.shape` or a bound method is a new object at each read.
            read = partial(_unless_changed, read, value)
        self.watches.append((read, value))
        return value

    def watch_contents(self, read: Callable[[], Any]) -> None:
        """For what can change in place. `read` gives bytes, or a tuple of objects' ids."""
        self.watches.append((partial(_unless_changed, read, value := read()), value))

    def of_callable(self, function: Any) -> Source | Object:
        """An object stands for a function that is still being read, since it calls itself."""
        if isinstance(function, FunctionType) and only_quietens(function):
            function = function.__wrapped__  # type: ignore[attr-defined]
        if isinstance(function, FunctionType):
            function = unchecked(function)
            found = self.taken.get(function) or self.take(function)
            if isinstance(found, Object):
                self.objects[id(found)] = found, None
            return found
        if is_plain_instance(function):
            function = function.__call__
        inner = self.of_callable(inner_function(function))
        if isinstance(function, MethodType | partial):
            if isinstance(inner, Object):
                raise KernelError(f"{inner.name} calls itself, and recursion is not supported")
            if isinstance(function, MethodType):
                return replace(inner, bound=(*inner.bound, self.freeze(function.__self__)))
            keywords = {name: self.freeze(value) for name, value in function.keywords.items()}
            bound = inner.bound + self.freeze(function.args)
            return replace(inner, defaults=inner.defaults | keywords, bound=bound)
        if isinstance(inner, Source) and under_numba(function) and "is " in inner.text:
            inner.names[UNDER_NUMBA] = True
        return inner

    def take(self, function: FunctionType) -> Source:
        code = self.watch(partial(getattr, function, "__code__"))
        text, first_line = read_text(code, code.co_filename)
        self.taken[function] = itself = Object("function", function.__name__)
        tree = parse_function(text, first_line)
        names: dict[str, Any] = {}
        package = function.__globals__.get("__package__")
        imported = imports.made_in(tree, package) if "import" in text else {}
        names |= {import_marker(n): True for n, own in imported.items() if own is imports.FAILED}
        self.mentioned |= _mentioned(tree)
        if "__class__" in code.co_freevars:
            names[OWN_CLASS] = self.freeze(self.resolve(function, "__class__", {})[1])
        for path in dict.fromkeys(_paths(tree.body, local_names_of(tree))):
            try:
                known, value = self.resolve(function, path, imported)
                if value is not MISSING and known not in names:
                    names[known] = self.freeze(value)
            except (KernelError, RecursionError):
                raise
            except Exception as error:
                # A property, or a module that loads on first use. The line may never be reached.
                problem = str(error).partition("\n")[0]
                names[path] = Refused(f"reading {path} raised {type(error).__name__}: {problem}")
        if isinstance(wrapped := getattr(function, "__wrapped__", None), FunctionType):
            names[WRAPPED] = self.freeze(wrapped)
        positional = code.co_varnames[: code.co_argcount]
        given = reversed(self.watch(partial(getattr, function, "__defaults__")) or ())
        defaults = dict(zip(reversed(positional), given, strict=False))
        if code.co_kwonlyargcount:
            defaults.update(self.watch(partial(getattr, function, "__kwdefaults__")) or {})
        defaults = {name: self.freeze(value) for name, value in defaults.items()}
        source = Source(function.__name__, text, code.co_filename, first_line, names, defaults)
        self.taken[function] = itself.members["function"] = source
        return source

    def resolve(
        self, function: FunctionType, path: str, imported: Mapping[str, Any]
    ) -> tuple[str, Any]:
        """As much of the path as names a constant. The methods of a constant are left over."""
        known, *attributes = path.split(".")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if known in imported:
            value = MISSING if imported[known] is imports.FAILED else self.watch(imported[known])
        elif known in cells:
            value = self.watch(partial(_contents, cells[known]))
        else:
            value = self.watch(partial(function.__globals__.get, known, MISSING))
            if value is MISSING:
                value = UNPATCHED["builtins"].get(known, getattr(builtins, known, MISSING))
        for attribute in attributes:
            is_plain = isinstance(getattr(value, attribute, None), int | float | tuple)
            if isinstance(value, _CONSTANTS) and not is_plain:
                break
            known += f".{attribute}"
            if value is math:
                value = attribute_of("math", attribute)
            elif value is not MISSING:
                value = self.watch(partial(getattr, value, attribute, MISSING))
        return known, value

    def freeze(self, value: Any) -> Any:
        if isinstance(value, np.integer | np.floating | np.bool_):
            return float(value) if isinstance(value, np.floating) else value.item()
        if isinstance(value, np.complexfloating):
            return complex(value)
        if isinstance(value, np.ndarray):
            return self.freeze_array(value)
        if type(value).__module__ == "numba.core.types.scalars" and str(value) in ELEMENTS:
            return np.dtype(str(value)).type
        if is_scipy(value) and not self.reads_scipy:
            return value
        if is_object(value):
            return self.freeze_object(value)
        if isinstance(value, partial) and (is_library(value) or not is_compilable(value)):
            parts = self.freeze((value.func, value.args, *value.keywords.values()))
            return Frozen("partial", parts, tuple(value.keywords))
        is_container = type(value) in (*_DICTS, list, set, frozenset) or isinstance(value, tuple)
        is_spread = isinstance(value, np.vectorize) and not (value.signature or value.excluded)
        is_helper = is_compilable(value) and not (
            is_library(value) or isinstance(value, np.vectorize)
        )
        if not (is_container or is_spread or is_helper or hasattr(type(value), "_as_helper")):
            return value
        if isinstance(value, tuple):
            return self.freeze_container(value)
        if self.depth == MAX_HELPER_DEPTH or len(self.taken) > _MAX_HELPERS:
            return Refused(
                f"helpers are nested too deeply, past {MAX_HELPER_DEPTH}, or number more than "
                f"{_MAX_HELPERS}; flatten them"
            )
        self.depth += 1
        try:
            if is_container:
                return self.freeze_container(value)
            if is_spread:
                inner = self.freeze(value.pyfunc)
                return Vectorized(inner) if isinstance(inner, Source) else value
            return self.freeze_helper(value) if is_helper else value._as_helper(self.watches)
        finally:
            self.depth -= 1

    def freeze_helper(self, function: Any) -> Any:
        try:
            source = self.of_callable(function)
        except KernelError as error:
            return Refused(str(error))
        kind = type(function).__name__
        if isinstance(source, Object):
            return source
        if kind == "GUFunc":
            return Called(source, parse(function.signature))
        return Vectorized(source) if kind == "DUFunc" else source

    def freeze_object(self, value: Any) -> Object:
        """Its members are read later, when more is known of which are needed."""
        if id(value) not in self.objects:
            is_class = isinstance(value, type)
            bases = objects.bases_of(value if is_class else type(value))[is_class:]
            own = Object(
                "class" if is_class else "instance",
                (value if is_class else type(value)).__name__,
                objects.own_names(value),
                tuple(map(self.freeze_object, bases)),
            )
            self.objects[id(value)] = own, value
            self.watch_contents(partial(len, getattr(value, "__dict__", ())))
        return self.objects[id(value)][0]

    def freeze_member(self, value: Any, name: str) -> Any:
        member = self.watch(partial(objects.read_own, value, name, MISSING))
        if isinstance(value, type) and name == "__init__" and objects.has_generated_init(value):
            text, names, defaults = objects.generated_init(value)
            self.mentioned |= _mentioned(parse_function(text, 1))
            names, defaults = ({n: self.freeze(v) for n, v in d.items()} for d in (names, defaults))
            return Source(name, text, f"<dataclass {value.__name__}>", 1, names, defaults)
        wrapped = objects.wrapped_member(member) if isinstance(value, type) else None
        return Frozen(wrapped[0], self.freeze(wrapped[1]), ()) if wrapped else self.freeze(member)

    def complete_objects(self) -> None:
        while pending := [
            (own, value, name)
            for own, value in self.objects.values()
            for name in own.names
            if name in self.mentioned and name not in own.members
        ]:
            is_full = len(self.objects) > _MAX_HELPERS
            refused = Refused(f"the kernel reaches more than {_MAX_HELPERS} objects; use arrays")
            for own, value, name in pending:
                own.members[name] = refused if is_full else self.freeze_member(value, name)
        _give_keys([own for own, _ in self.objects.values()])

    def freeze_container(self, value: Any) -> Any:
        if len(value) > MAX_TABLE_SIZE:
            return too_large(type(value).__name__, len(value))
        parts = value.values() if isinstance(value, _DICTS) else value
        if not isinstance(value, tuple | frozenset):
            keys = value if isinstance(value, _DICTS) else ()
            self.watch_contents(lambda: (*keys, *map(id, parts)))
            # Held on to, so that no other object can take one of those ids.
            self.watches.append((lambda held=tuple(parts): None, None))  # type: ignore[misc]
        items = tuple(map(self.freeze, parts))
        if isinstance(value, tuple):
            named = getattr(value, "_fields", None)
            if named is not None and (problem := objects.record_problem(type(value))):
                return Refused(problem)
            return items if named is None else Frozen("namedtuple", items, tuple(named))
        if isinstance(value, _DICTS):
            return Frozen("dict", items, tuple(value))
        return Frozen("list" if isinstance(value, list) else "set", items, ())

    def freeze_array(self, array: np.ndarray[Any, Any]) -> Any:
        found = table_from(array)
        if not isinstance(found, Refused):
            self.watch_contents(lambda: (array.shape, array.dtype, array.tobytes()))
        return found


_taking: ContextVar[_Taker | None] = ContextVar("taking", default=None)


def _give_keys(found: list[Object]) -> None:
    """They may refer to each other in circles, so a key is a place and a digest of them all."""
    for place, own in enumerate(found):
        own.key = str(place)
    memo: dict[Source, str] = {}
    held = [key_of((own.classes, *own.members.values()), memo) for own in found]
    heads = [(own.role, own.name, own.names, [*own.members]) for own in found]
    digest = hashlib.sha256(ascii((heads, held)).encode()).hexdigest() if found else ""
    for own in found:
        own.key += f" {digest}"


def _mentioned(tree: ast.FunctionDef) -> set[str]:
    """The attributes that it may read. `getattr` takes them as strings."""
    found = (getattr(node, "attr", None) or getattr(node, "value", None) for node in ast.walk(tree))
    return {own for own in found if isinstance(own, str) and own.isidentifier()}


def _unless_changed(read: Callable[[], Any], first: Any) -> Any:
    now = read()
    is_comparable = type(now) is type(first) and not isinstance(now, np.ndarray)
    return first if is_comparable and now == first else now


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _paths(nodes: list[Any], local_names: frozenset[str]) -> Iterator[str]:
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if path := dotted_path(node, local_names):
            yield path
        else:
            pending.extend(ast.iter_child_nodes(node))
