"""Comprehensions and generators, each as a nested function that gives a list."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from lanewise._compiler import ir
from lanewise._compiler.frontend import (
    arrays,
    iteration,
    lists,
    memory,
    sizes,
    views,
)
from lanewise._compiler.frontend.calls import Calls
from lanewise._compiler.frontend.values import (
    Item,
    Iterable,
    Number,
    Shape,
    Static,
    nesting_of,
)


class Comprehensions(Calls):
    def on_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Item:
        first = node.generators[0]
        source = self.evaluate(first.iter)
        if len(node.generators) == 1 and not first.ifs:
            element = self.closure(_element_function(node))
            parts = iteration.known_parts(self, source)
            if parts is not None:
                return lists.make(self, [self.call(element, part) for part in parts])
            own = iteration.linear(self, source)
            return self.mapped(own, lambda i: self.call(element, own.at(i)))
        return self.call(self.closure(_list_function(node)), source)

    on_GeneratorExp = on_ListComp

    def on_DictComp(self, node: ast.DictComp | ast.SetComp) -> Item:
        maker = dict if isinstance(node, ast.DictComp) else set
        return self.call(Static(maker), self.on_ListComp(_as_list(node)))

    on_SetComp = on_DictComp

    def mapped(self, own: Iterable, element: Callable[[Shape], Item]) -> Item:
        """A list, for elements whose number is not known while compiling."""
        builder, mark, started = self.builder, sizes.mark(), self.tick()
        count = builder.op("max", own.shape[0], 0)
        with builder.inside(ir.Block()):
            sample = element(sizes.any_cell(1))
            nesting = (list, *nesting_of(sample))
            sample = sample if isinstance(sample, Number) else arrays.as_array(self, sample)
        if isinstance(sample, Number) or not sample.rank:
            cells = memory.tabulate(self, (count,), lambda i: self.number_of(element(i)))
            return lists.of_rows(self, cells, nesting)
        hoister = sizes.Hoister(builder, mark, self.capacities)
        shape = tuple(filter(None, map(hoister.exactly, sample.shape)))
        if len(shape) < sample.rank:
            self.refuse("the arrays in a comprehension must all have one shape; write a for loop")
        rows = memory.allocate(self, (count, *shape), sample.type)
        older = (root for root in memory.roots_of(sample) if root.created < started)
        memory.may_share(self, rows, frozenset(older))

        def fill(i: Shape) -> None:
            row = arrays.as_array(self, element(i))
            arrays.fill(self, views.at(self, rows, i), replace(row, shape=shape))

        memory.each_cell(self, (count,), fill, in_order=True)
        return lists.of_rows(self, rows, nesting)


@lru_cache(maxsize=1024)
def _as_list(node: ast.DictComp | ast.SetComp) -> ast.ListComp:
    pair = isinstance(node, ast.DictComp) and ast.Tuple([node.key, node.value], ast.Load())
    listed = ast.ListComp(pair or node.elt, node.generators)  # type: ignore[union-attr]
    return ast.fix_missing_locations(ast.copy_location(listed, node))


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
