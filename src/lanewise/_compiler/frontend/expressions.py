"""Python expressions to IR."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.frontend import (
    attributes,
    changes,
    constants,
    dicts,
    iteration,
    lists,
    messages,
    operators,
)
from lanewise._compiler.frontend.control import Control
from lanewise._compiler.frontend.liveness import own_names
from lanewise._compiler.frontend.values import (
    FALSE,
    NONE,
    UNBOUND,
    Item,
    Mapping,
    Number,
    Slice,
    Static,
    View,
    describe,
    parts_of,
    plain,
)
from lanewise._compiler.ir import Const, Value
from lanewise._compiler.source import Refused


class Expressions(Control):
    @abstractmethod
    def assign(self, target: ast.expr, item: Item) -> None:
        """Translate an assignment."""

    def evaluate(self, node: ast.expr) -> Item:
        frame = self.frames[-1]
        outer, frame.node = frame.node, node
        path = frame.source.path_of(node)
        if path in frame.source.names:
            item = constants.item_of(self, frame.source.names[path])
        elif handler := getattr(self, f"on_{type(node).__name__}", None):
            item = handler(node)
        else:
            self.refuse(f"{ast.unparse(node)} is not supported; use numbers, arrays and tuples")
        frame.node = outer
        if isinstance(item, Refused):
            self.refuse(item.problem)
        if self.trying and not isinstance(item, Number | View):
            changes.note_read(self, item)
        return item

    def test(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            found = self.short_circuit(node, node.values, lambda part: plain(self.test(part)))
            return operators.truth(self, found)
        with self.at(node):
            return operators.truth(self, self.evaluate(node))

    def on_Constant(self, node: ast.Constant) -> Item:
        return constants.item_of(self, node.value)

    def on_Name(self, node: ast.Name) -> Item:
        frame = self.frames[-1]
        while frame.parent and node.id not in own_names(frame.tree):
            frame = frame.parent
        if node.id not in frame.names and node.id not in own_names(frame.tree):
            if node.id in frame.source.names:
                return constants.item_of(self, frame.source.names[node.id])
            self.refuse(f"{node.id} is not defined; define it before the kernel is called")
        return self.usable(frame.names.get(node.id, UNBOUND), node.id)

    def on_NamedExpr(self, node: ast.NamedExpr) -> Item:
        if self.frames[-1].tree.name == "<comprehension>":
            self.refuse(":= in a comprehension is not supported; write a for loop")
        self.assign(node.target, item := self.evaluate(node.value))
        return item

    def on_Tuple(self, node: ast.Tuple | ast.Set) -> Item:
        return tuple(self.spread(node.elts))

    def on_List(self, node: ast.List) -> Item:
        found, parts = None, list[Item]()
        for element in node.elts:
            item = self.evaluate(element.value if isinstance(element, ast.Starred) else element)
            is_spread = isinstance(element, ast.Starred)
            known = iteration.known_parts(self, item, iteration.MAX_SPREAD) if is_spread else [item]
            parts += known or ()
            if known is None:
                found, parts = self._joined(self._joined(found, tuple(parts)), item), []
        return lists.make(self, parts) if found is None else self._joined(found, tuple(parts))

    def _joined(self, first: Item | None, second: Item) -> Item:
        rest = self.call(Static(list), second)
        if first is None or parts_of(first) == []:
            return rest
        return first if second == () else operators.binary(self, ast.Add, first, rest)

    def on_Dict(self, node: ast.Dict) -> Item:
        parts: dict[Any, Item] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                parts |= self.keywords_of(self.evaluate(value))
            else:
                known = dicts.key_of(self, self.evaluate(key))
                parts[known] = self.evaluate(value)
        return dicts.make(self, parts)

    def keywords_of(self, item: Item) -> dict[Any, Item]:
        if not isinstance(item, Mapping):
            self.refuse(f"** takes a dict, got {describe(item)}")
        return dicts.certain(self, item)

    def on_Set(self, node: ast.Set) -> Item:
        return self.call(Static(set), self.on_Tuple(node))

    def on_Slice(self, node: ast.Slice) -> Item:
        ends = (node.lower, node.upper, node.step)
        return Slice(*(self.evaluate(end) if end else NONE for end in ends))

    def on_JoinedStr(self, node: ast.JoinedStr) -> Item:
        return messages.joined([self.evaluate(piece) for piece in node.values])

    def on_FormattedValue(self, node: ast.FormattedValue) -> Item:
        spec = constants.python_of(self.evaluate(node.format_spec)) if node.format_spec else ""
        if not isinstance(spec, str):
            self.refuse("a format must be known while compiling")
        conversion = chr(node.conversion) if node.conversion > 0 else None
        return messages.shown(self.evaluate(node.value), spec, conversion)

    def spread(self, nodes: list[ast.expr]) -> list[Item]:
        found: list[Item] = []
        for node in nodes:
            item = self.evaluate(node.value if isinstance(node, ast.Starred) else node)
            parts = [item]
            if isinstance(node, ast.Starred):
                known = iteration.known_parts(self, item, iteration.MAX_SPREAD)
                if known is None:
                    self.refuse(
                        f"* needs a length that is known while compiling, got {describe(item)}; "
                        "give that size as a number in the signature"
                    )
                parts = known
            found += parts
        return found

    def on_Attribute(self, node: ast.Attribute) -> Item:
        source = self.frames[-1].source
        path = source.path_of(node)
        if path and not any(path.startswith(f"{known}.") for known in source.names):
            self.refuse(f"{path} is not defined; define it before the kernel is called")
        return attributes.load(self, self.evaluate(node.value), node.attr)

    def on_Subscript(self, node: ast.Subscript) -> Item:
        base = self.evaluate(node.value)
        return attributes.subscript(self, base, self.evaluate(node.slice))

    def on_BinOp(self, node: ast.BinOp) -> Item:
        left = self.evaluate(node.left)
        return operators.binary(self, type(node.op), left, self.evaluate(node.right))

    def on_UnaryOp(self, node: ast.UnaryOp) -> Item:
        if isinstance(node.op, ast.Not):
            return plain(self.builder.op("not", self.test(node.operand)))
        return operators.unary(self, type(node.op), self.evaluate(node.operand))

    def on_BoolOp(self, node: ast.BoolOp) -> Item:
        return self.short_circuit(node, node.values, self.evaluate)

    def short_circuit(
        self, node: ast.BoolOp, operands: list[ast.expr], evaluate: Callable[[ast.expr], Item]
    ) -> Item:
        first, is_or = evaluate(operands[0]), isinstance(node.op, ast.Or)
        if len(operands) == 1:
            return first

        def rest() -> Item:
            return self.short_circuit(node, operands[1:], evaluate)

        holds = operators.truth(self, first)
        if isinstance(first, Number) and first.type.is_bool:
            first = Number(Const(is_or, ir.BOOL), first.type)
        sides = (lambda: first), rest
        return self.choose(holds, *(sides if is_or else sides[::-1]))

    def on_Compare(self, node: ast.Compare) -> Item:
        def chain(left: Item, position: int) -> Item:
            operand = node.comparators[position]
            symbol = type(node.ops[position])
            if isinstance(operand, ast.Set) and symbol in (ast.In, ast.NotIn):
                # Here a set may hold more than constants.
                right = self.on_Tuple(operand)
            else:
                right = self.evaluate(operand)
            holds = operators.compare(self, symbol, left, right)
            if position + 1 == len(node.ops):
                return holds
            truth = operators.truth(self, holds)
            return self.choose(truth, lambda: chain(right, position + 1), lambda: FALSE)

        return chain(self.evaluate(node.left), 0)

    def on_IfExp(self, node: ast.IfExp) -> Item:
        return self.choose(
            self.test(node.test),
            lambda: self.evaluate(node.body),
            lambda: self.evaluate(node.orelse),
        )
