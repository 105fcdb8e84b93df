"""Calls, which are all inlined: helpers, nested functions, comprehensions and the library."""

from __future__ import annotations

import ast
import inspect
import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from types import FunctionType
from typing import Any

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.frontend import (
    arrays,
    attributes,
    batches,
    constants,
    functions,
    intrinsics,
    iteration,
    library,
    lists,
    memory,
    messages,
    numbers,
    registry,
    sizes,
    views,
)
from lanewise._compiler.frontend.expressions import Expressions
from lanewise._compiler.frontend.registry import IMPLEMENTATIONS, Implementation
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import (
    NONE,
    Closure,
    Frame,
    Item,
    Iterable,
    Mapping,
    Method,
    Number,
    Record,
    Shape,
    Static,
    View,
    describe,
    is_none,
    plain,
)
from lanewise._compiler.source import MAX_HELPER_DEPTH, Called, Source, Vectorized, snapshot
from lanewise._compiler.text import as_function
from lanewise._signature import MAX_SIZE

_LIBRARY = os.path.dirname(library.__file__)
_MAX_FRAMES = 2 * MAX_HELPER_DEPTH

_source_of = cache(snapshot)
_signature_of = cache(inspect.signature)
functions.register_all()


class Calls(Expressions):
    @abstractmethod
    def run_function(self) -> Item:
        """Translate the body of the innermost frame."""

    def on_Call(self, node: ast.Call) -> Item:
        callee, args = self.evaluate(node.func), self.spread(node.args)
        keywords: dict[str, Item] = {}
        for keyword in node.keywords:
            item = self.evaluate(keyword.value)
            if keyword.arg is None and not isinstance(item, Mapping):
                self.refuse(f"** takes a dict, got {describe(item)}")
            keywords |= {keyword.arg: item} if keyword.arg else getattr(item, "parts", {})
        return self.call(callee, *args, **keywords)

    def call(self, callee: Item, /, *args: Item, **keywords: Item) -> Item:
        if isinstance(callee, Closure):
            outer = callee.frame
            frame = Frame(outer.source, callee.tree, {}, callee.tree, self.site, outer.blame, outer)
            return self.inline(frame, callee.defaults, args, keywords)
        if isinstance(callee, Method):
            return self.call_method(callee, args, keywords)
        function = callee.value if isinstance(callee, Static) else None
        if isinstance(function, Source):
            return self.call_helper(function, args, keywords)
        if name := registry.name_of(function):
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
        text = self.callee_text()
        self.refuse(
            f"{text} cannot be compiled; to debug with it, call kernel.reference(...)"
            if function is print or function is breakpoint
            else f"{text} cannot be called in a kernel; docs/kernels.md lists the functions that "
            "can, and anything else can be written as a plain Python helper"
        )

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
        for name in defaults.keys() - names.keys():
            own = defaults[name]
            names[name] = own if frame.parent else constants.item_of(self, own)
        if not fits or len(names) < len(wanted):
            called = self.callee_text() if frame.blame else frame.tree.name
            self.refuse(f"these arguments do not fit {called}({', '.join(wanted)})")
        if spec.vararg:
            names[spec.vararg.arg] = tuple(args[len(positional) :])
        if spec.kwarg:
            names[spec.kwarg.arg] = Mapping(spare)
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
        found, keywords, is_ufunc = (
            IMPLEMENTATIONS[name],
            dict(keywords),
            isinstance(function, np.ufunc),
        )
        out = (
            keywords.pop("out", NONE)
            if name.startswith(("numpy", "nd", "ufunc", "scipy"))
            else NONE
        )
        where = keywords.pop("where", NONE) if is_ufunc else NONE
        if is_ufunc and len(args) == function.nin + 1:
            *args, out = args
        if is_ufunc and not is_none(dtype := keywords.pop("dtype", NONE)):
            args = [self.call(Static(np.asarray), arg, dtype) for arg in args]
        if functions.complex.holds_complex([*args, *keywords.values()]):
            found = functions.complex.implementation(self, name)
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

    def on_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Item:
        first = node.generators[0]
        source = self.evaluate(first.iter)
        if len(node.generators) == 1 and not first.ifs:
            element = functions.frozen(self.closure(_element_function(node)))
            parts = iteration.known_parts(self, source)
            if parts is not None:
                return lists.make(self, [self.call(element, part) for part in parts])
            own = iteration.linear(self, source)
            rows = self.mapped(own, lambda i: self.call(element, own.at(i)))
            return lists.of_rows(self, rows)
        return self.call(self.closure(_list_function(node)), source)

    on_GeneratorExp = on_ListComp

    def mapped(self, own: Iterable, element: Callable[[Shape], Item]) -> View:
        """The array with a row for each element."""
        builder, mark = self.builder, sizes.mark()
        count = builder.op("max", own.shape[0], 0)
        with builder.inside(ir.Block()):
            sample = element((ir.Value(ir.INT, "", 0, MAX_SIZE),))
            sample = sample if isinstance(sample, Number) else arrays.as_array(self, sample)
        if isinstance(sample, Number) or not sample.rank:
            return memory.tabulate(self, (count,), lambda i: self.number_of(element(i)))
        hoister = sizes.Hoister(builder, mark, self.capacities)
        shape = tuple(filter(None, map(hoister.exactly, sample.shape)))
        if len(shape) < sample.rank:
            self.refuse("the arrays in a comprehension must all have one shape; write a for loop")
        rows = memory.allocate(self, (count, *shape), sample.type)

        def fill(i: Shape) -> None:
            row = arrays.as_array(self, element(i))
            arrays.fill(self, views.at(self, rows, i), replace(row, shape=shape))

        memory.each_cell(self, (count,), fill, in_order=True)
        return rows


def _made(node: ast.expr, body: list[ast.stmt]) -> ast.FunctionDef:
    spec = ast.arguments([], [ast.arg("<given>")], None, [], [], None, [])
    function = ast.FunctionDef("<comprehension>", spec, body, [], None)
    return ast.fix_missing_locations(ast.copy_location(function, node))


@lru_cache(maxsize=1024)
def _element_function(node: ast.ListComp | ast.GeneratorExp) -> ast.FunctionDef:
    taking = ast.Assign([node.generators[0].target], ast.Name("<given>", ast.Load()))
    return _made(node, [taking, ast.Return(node.elt)])


@lru_cache(maxsize=1024)
def _list_function(node: ast.ListComp | ast.GeneratorExp) -> ast.FunctionDef:
    found = ast.Name("<list>", ast.Load())
    body: ast.stmt = ast.Expr(ast.Call(ast.Attribute(found, "append", ast.Load()), [node.elt], []))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        source = ast.Name("<given>", ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, source, [body], [])
    start = ast.Assign([ast.Name("<list>", ast.Store())], ast.List([], ast.Load()))
    return _made(node, [start, body, ast.Return(found)])
