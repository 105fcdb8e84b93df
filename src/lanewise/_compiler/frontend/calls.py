"""Calls, which are all inlined: helpers, nested functions and the library."""

from __future__ import annotations

import ast
import inspect
import os
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from lanewise._compiler.frontend import (
    arrays,
    attributes,
    batches,
    changes,
    constants,
    dicts,
    evaluation,
    functions,
    instances,
    intrinsics,
    iteration,
    library,
    messages,
    numbers,
    registry,
)
from lanewise._compiler.frontend.expressions import Expressions
from lanewise._compiler.frontend.functions import complex as on_complex
from lanewise._compiler.frontend.functions import containers
from lanewise._compiler.frontend.registry import IMPLEMENTATIONS, Implementation
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    NONE,
    Closure,
    Either,
    Frame,
    Item,
    Method,
    Number,
    Partial,
    Record,
    Static,
    Super,
    View,
    describe,
    is_none,
    plain,
)
from lanewise._compiler.objects import Object, record_problem
from lanewise._compiler.snapshots import snapshot
from lanewise._compiler.source import (
    MAX_HELPER_DEPTH,
    OWN_CLASS,
    Called,
    Source,
    Vectorized,
    is_absent,
)
from lanewise._compiler.text import as_function

_LIBRARY = os.path.dirname(library.__file__)
_MAX_FRAMES = 2 * MAX_HELPER_DEPTH
_MAX_RECURSION = 12
_TAKE_OUT = ("numpy", "ndarray", "ufunc", "scipy")
_SPECIAL = {f"builtins.{name}": name for name in ("len", "abs", "float", "int")}

_source_of = cache(snapshot)
_signature_of = cache(inspect.signature)
functions.register_all()


class Calls(Expressions):
    # The functions that are calling themselves, and what is known of the arguments.
    recursions: tuple[tuple[Object, str], ...] = ()

    @abstractmethod
    def run_function(self) -> Item:
        """Translate the body of the innermost frame."""

    def on_Call(self, node: ast.Call) -> Item:
        is_next = self.is_named(node.func, next)
        if is_next and node.args and (elements := self.new_iterator(node.args[0])):
            return containers.first_of(self, *self.spread([elements, *node.args[1:]]))
        callee, args = self.evaluate(node.func), self.spread(node.args)
        keywords: dict[str, Item] = {}
        for keyword in node.keywords:
            item = self.evaluate(keyword.value)
            more = {keyword.arg: item} if keyword.arg else self.keywords_of(item)
            if not keywords.keys().isdisjoint(more):
                self.refuse("a keyword argument is given twice", TypeError)
            keywords |= more
        return self.call(callee, *args, **keywords)

    def is_named(self, node: ast.expr, *builtins: Any) -> bool:
        source = self.frames[-1].source
        return any(source.names.get(source.path_of(node) or "") is own for own in builtins)

    def new_iterator(self, node: ast.expr) -> ast.expr | None:
        """Its elements, if it is an iterator that no name holds. Ours do not get used up."""
        if not isinstance(node, ast.Call):
            return node if isinstance(node, ast.GeneratorExp) else None
        if self.is_named(node.func, iter) and len(node.args) == 1:
            return node.args[0]
        return node if self.is_named(node.func, filter, reversed, zip) else None

    def call(self, callee: Item, /, *args: Item, **keywords: Item) -> Item:
        if isinstance(callee, Closure):
            outer = callee.frame
            frame = Frame(outer.source, callee.tree, {}, callee.tree, self.site, outer.blame, outer)
            return self.inline(frame, callee.defaults, args, keywords)
        if isinstance(callee, Partial):
            return self.call(callee.function, *callee.args, *args, **callee.keywords | keywords)
        if method := instances.special(self, callee, "call"):
            return self.call(method, *args, **keywords)
        function = callee.value if isinstance(callee, Static) else None
        if isinstance(function, Source):
            return self.call_helper(function, args, keywords)
        if isinstance(function, Object) and function.role == "class":
            return instances.make(self, function, args, keywords)
        if isinstance(function, Object) and function.role == "function":
            return self.recurse(function, args, keywords)
        if any(isinstance(own, Either) for own in (callee, *args, *keywords.values())):

            def one(own: Item, *given: Item) -> Item:
                named = dict(zip(keywords, given[len(args) :], strict=True))
                return self.call(own, *given[: len(args)], **named)

            return self.each_way(one, callee, *args, *keywords.values())
        if isinstance(callee, Method):
            called = callee.name
            if self.trying:
                changes.note_read(self, callee)
            return self.each_way(
                lambda own: self.call_method(Method(own, called), args, keywords), callee.owner
            )
        if function is super:
            return self.super_of(*args)
        if name := registry.name_of(function):
            if args and (method := instances.special(self, args[0], _SPECIAL.get(name, ""))):
                return self.call(method)
            return self.call_listed(name, function, args, keywords)
        if isinstance(function, FunctionType) and function in intrinsics.HANDLERS:
            return plain(intrinsics.HANDLERS[function](self, *args))
        if isinstance(function, FunctionType) and function.__code__.co_filename.startswith(
            _LIBRARY
        ):
            return self.call_helper(_source_of(function), args, keywords)
        if isinstance(function, Type) and len(args) == 1:
            return arrays.elementwise(
                self, lambda x: numbers.cast(self, x, function.computed), *args
            )
        if isinstance(function, Vectorized):
            helper = Static(function.source)
            return arrays.elementwise(self, lambda *x: self.call(helper, *x, **keywords), *args)
        if isinstance(function, Called):
            return batches.call_kernel(self, function, args, keywords)
        if (
            isinstance(function, type)
            and issubclass(function, tuple)
            and hasattr(function, "_fields")
        ):
            return self.make_record(function, args, keywords)
        found: Item | None = evaluation.run(self, function, args, keywords)
        if found is not None:
            return found
        text = self.callee_text()
        self.refuse(
            f"{text} cannot be compiled; to debug with it, call kernel.reference(...)"
            if function is breakpoint
            else f"{text} cannot be called in a kernel; docs/numpy.md lists the functions that "
            "can, and anything else can be written as a plain Python helper"
        )

    def recurse(self, function: Object, args: Sequence[Item], keywords: dict[str, Item]) -> Item:
        """It can end only if something that is known while compiling differs at each level."""
        given = (*args, *keywords.values())
        call = function, repr([(describe(own), constants.python_of(own)) for own in given])
        if call in self.recursions or len(self.recursions) == _MAX_RECURSION:
            self.refuse(
                f"{function.name} calls itself, and recursion is not supported unless constants "
                f"or shapes end it within {_MAX_RECURSION} calls; write a loop"
            )
        outer, self.recursions = self.recursions, (*self.recursions, call)
        try:
            return self.call_helper(function.members["function"], args, keywords)
        finally:
            self.recursions = outer

    def super_of(self, *args: Item) -> Item:
        frame = self.frames[-1]
        first = [self.names[arg.arg] for arg in frame.tree.args.args[:1]]
        kind, *this = args or (Static(frame.source.names.get(OWN_CLASS)), *first)
        own = instances.object_of(this[0], "class") if this else None
        order = own.order if own else (this and instances.classes_of(this[0])) or ()
        if (start := instances.object_of(kind)) not in order:
            self.refuse("super() works only in a method of a plain class")
        return Super(this[0], order[order.index(start) + 1 :])

    def callee_text(self) -> str:
        frame = self.frames[-1]
        node = frame.blame[1] if frame.blame else frame.node
        return ast.unparse(node.func if isinstance(node, ast.Call) else node).partition("\n")[0]

    def call_helper(self, helper: Source, args: Sequence[Item], keywords: dict[str, Item]) -> Item:
        caller, blame = self.frames[-1], None
        if helper.file.startswith(_LIBRARY):
            blame = caller.blame or (caller.source, caller.node)
        bound = [constants.item_of(self, value) for value in helper.bound]
        frame = Frame(helper, helper.tree, {}, helper.tree, self.site, blame)
        return self.inline(frame, helper.defaults, [*bound, *args], keywords)

    def inline(
        self,
        frame: Frame,
        defaults: dict[str, Any],
        args: Sequence[Item],
        keywords: dict[str, Item],
    ) -> Item:
        if len(self.frames) > _MAX_FRAMES:
            raise RecursionError
        spec = frame.tree.args
        positional = [arg.arg for arg in spec.posonlyargs + spec.args]
        wanted = positional + [arg.arg for arg in spec.kwonlyargs]
        names = dict(zip(positional, args, strict=False))
        spare = {name: item for name, item in keywords.items() if name not in wanted}
        fits = (spec.vararg or len(args) <= len(positional)) and (spec.kwarg or not spare)
        fits = fits and names.keys().isdisjoint(keywords)
        names |= {name: item for name, item in keywords.items() if name in wanted}
        for name, own in defaults.items():
            if name not in names and name not in spare and (frame.parent or not is_absent(own)):
                item = own if frame.parent else constants.item_of(self, own)
                (names if name in wanted else spare)[name] = item
        if not fits or len(names) < len(wanted):
            called = self.callee_text() if frame.blame else frame.tree.name
            self.refuse(f"these arguments do not fit {called}({', '.join(wanted)})")
        if spec.vararg:
            names[spec.vararg.arg] = tuple(args[len(positional) :])
        if spec.kwarg:
            names[spec.kwarg.arg] = dicts.make(self, spare)
        with self.within(frame):
            for name in sorted(names):
                self.bind(name, names[name])
            return self.run_function()

    def call_method(self, method: Method, args: Sequence[Item], keywords: dict[str, Item]) -> Item:
        owner = method.owner
        name = f"{attributes.family_of(owner)[0]}.{method.name}"
        if name in IMPLEMENTATIONS:
            return self.call_listed(name, None, [owner, *args], keywords)
        text = constants.python_of(owner)
        if method.name == "join" and len(args) == 1:
            parts = iteration.known_parts(self, args[0])
            args = args if parts is None else [tuple(parts)]
        if method.name == "format":
            return messages.formatted(self, text, args, keywords)
        known = constants.python_of(tuple(args))
        if known is constants.UNKNOWN or keywords:
            self.refuse(f"str.{method.name} takes only arguments that are known while compiling")
        return constants.item_of(self, getattr(text, method.name)(*known))

    def call_listed(
        self, name: str, function: Any, args: Sequence[Item], keywords: dict[str, Item]
    ) -> Item:
        """NumPy's `out=`, and a ufunc's `where=` and `dtype=`, work alike for all."""
        found, keywords = IMPLEMENTATIONS[name], dict(keywords)
        is_ufunc = isinstance(function, np.ufunc)
        out = keywords.pop("out", NONE) if name.startswith(_TAKE_OUT) else NONE
        where = keywords.pop("where", NONE) if is_ufunc else NONE
        if is_ufunc and len(args) == function.nin + 1:
            *args, out = args
        dtype = keywords.pop("dtype", NONE) if is_ufunc else NONE
        # It is the type of the result, so a test such as `np.less` leaves its operands alone.
        if not is_none(dtype) and any(loop[-1] not in "?O" for loop in function.types):
            args = [self.call(Static(np.asarray), arg, dtype) for arg in args]
        if on_complex.holds_complex([*args, *keywords.values()]):
            found = on_complex.implementation(self, name)
        if found.elementwise:
            names = list(keywords)

            def one(*cells: Item) -> Item:
                named = dict(zip(names, cells[len(args) :], strict=True))
                return self.apply(found, cells[: len(args)], named)

            result = arrays.elementwise(self, one, *args, *keywords.values())
        else:
            result = self.apply(found, args, keywords)
        if is_none(out) and is_none(where):
            return result
        if not isinstance(out, View):
            self.refuse(f"expected out= to be an array, got {describe(out)}", TypeError)
        if is_ufunc and isinstance(result, Number | View):
            arrays.check_keeps_fraction(self, out, result.type)
        if not is_none(where):
            result = self.call(Static(np.where), where, result, out)
        arrays.assign(self, out, result)
        return out

    def apply(self, found: Implementation, args: Sequence[Item], keywords: dict[str, Item]) -> Item:
        if not found.is_handler:
            return self.call_helper(_source_of(found.function), args, keywords)
        try:
            _signature_of(found.function).bind(self, *args, **keywords)
        except TypeError as error:
            self.refuse(f"{self.callee_text()} does not take these arguments in a kernel: {error}")
        result: Item = found.function(self, *args, **keywords)
        return result

    def make_record(self, kind: Any, args: Sequence[Item], keywords: dict[str, Item]) -> Item:
        if problem := record_problem(kind):
            self.refuse(problem)
        defaults = {n: constants.item_of(self, v) for n, v in kind._field_defaults.items()}
        given = defaults | dict(zip(kind._fields, args, strict=False)) | keywords
        if len(args) > len(kind._fields) or given.keys() != set(kind._fields):
            self.refuse(f"these arguments do not fit {kind.__name__}({', '.join(kind._fields)})")
        return Record([given[name] for name in kind._fields], kind._fields)

    def closure(self, tree: ast.FunctionDef) -> Closure:
        spec = tree.args
        pairs = [
            *zip((spec.posonlyargs + spec.args)[::-1], spec.defaults[::-1], strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        return Closure(tree, self.frames[-1], {a.arg: self.evaluate(d) for a, d in pairs if d})

    def on_Lambda(self, node: ast.Lambda) -> Item:
        return self.closure(as_function(node))
