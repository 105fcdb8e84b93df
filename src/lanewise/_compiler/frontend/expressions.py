"""Python expressions to IR, and the branching that both they and statements need."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import reduce

from lanewise._compiler import ir
from lanewise._compiler.frontend import functions, items, operators
from lanewise._compiler.frontend.context import Context
from lanewise._compiler.frontend.items import (
    UNBOUND,
    UNREACHED,
    Item,
    Maybe,
    Static,
    View,
    describe,
)
from lanewise._compiler.ir import Block, Const, Value
from lanewise._compiler.source import Refused, Source

# Flags that stand in for jumps. No Python name can collide with them.
SKIP, BROKE, RETURNED, RESULT = "<skip>", "<break>", "<return>", "the returned value"
FLAGS = (SKIP, BROKE, RETURNED, RESULT)
_CHOSEN = "this expression"

_ADVICE: dict[type, str] = {
    ast.List: "a list is not supported; use a tuple, or a scratch array from np.zeros",
    ast.ListComp: "a comprehension is not supported; write a for loop",
    ast.GeneratorExp: "a generator is not supported; write a for loop",
    ast.Slice: "a slice is not supported; loop over the indices",
    ast.Lambda: "a lambda is not supported; define a helper function outside the kernel",
    ast.NamedExpr: ":= is not supported; assign on a line of its own",
    ast.JoinedStr: "an f-string is supported only as the message of raise or assert",
}


class Expressions(Context):
    reachable = True

    @property
    def names(self) -> dict[str, Item]:
        return self.frames[-1].names

    def branch(
        self, condition: Value, then: Callable[[], None], orelse: Callable[[], None]
    ) -> None:
        """Translate both sides, and merge what they leave in the names."""
        if isinstance(condition, Const):
            (then if condition.value else orelse)()
            return
        frame, builder = self.frames[-1], self.builder
        before, visible, reachable = frame.names, dict(self.shapes), self.reachable
        blocks, ends = (Block(), Block()), []
        for block, side, holds in zip(blocks, (then, orelse), (True, False), strict=True):
            frame.names, self.reachable = dict(before), reachable
            with builder.inside(block):
                builder.assume(condition, holds)
                side()
            ends.append(frame.names if self.reachable else None)
            self.shapes = dict(visible)
        self.reachable = ends != [None, None]
        frame.names, kinds, pairs = {}, {}, {}
        for name in {**before, **(ends[0] or {}), **(ends[1] or {})}:
            a, b = pairs[name] = _left_by(ends[0], name), _left_by(ends[1], name)
            if a is b or all(item in (UNREACHED, before.get(name)) for item in (a, b)):
                frame.names[name] = b if a is UNREACHED else a
            else:
                kinds[name] = items.unify(items.kind_of(a), items.kind_of(b), name, visible)
        for position, block in enumerate(blocks):
            with builder.inside(block):
                for name, kind in kinds.items():
                    block.yields += items.flatten(pairs[name][position], kind, builder)
        merged = iter(builder.join(condition, *blocks))
        for name, kind in kinds.items():
            self.bind(name, items.assemble(kind, merged))

    def choose(
        self, condition: Value, then: Callable[[], Item], orelse: Callable[[], Item]
    ) -> Item:
        self.branch(
            condition, lambda: self.bind(_CHOSEN, then()), lambda: self.bind(_CHOSEN, orelse())
        )
        return self.usable(self.names.pop(_CHOSEN), _CHOSEN)

    def bind(self, name: str, item: Item) -> None:
        named = item.arrays[0] if isinstance(item, View) else item
        if isinstance(named, Value | ir.Array) and not isinstance(named, Const) and not named.name:
            named.name = name if name.isidentifier() else ""
        self.names[name] = item

    def usable(self, item: Item, name: str) -> Item:
        if isinstance(item, Refused):
            self.refuse(item.problem)
        if item is UNBOUND:
            self.refuse(f"{name} is read before it is assigned; give it a value first")
        if isinstance(item, Maybe):
            self.require(item.bound, UnboundLocalError, f"{name} is read before it is assigned")
            return item.item
        return ir.Undefined(ir.BOOL) if item is UNREACHED else item

    def evaluate(self, node: ast.expr) -> Item:
        frame = self.frames[-1]
        outer, frame.node = frame.node, node
        if path := frame.source.path_of(node):
            item = self.outer_name(path)
        elif handler := getattr(self, f"on_{type(node).__name__}", None):
            item = handler(node)
        else:
            fallback = f"{ast.unparse(node)} is not supported; use numbers, tuples and arrays"
            self.refuse(_ADVICE.get(type(node), fallback))
        frame.node = outer
        return item

    def test(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            return self.truth(self.short_circuit(node, node.values, self.test))
        return self.truth(self.evaluate(node))

    def outer_name(self, path: str) -> Item:
        known = self.frames[-1].source.names
        if path not in known:
            self.refuse(f"{path} is not defined; define it before the kernel is called")
        value = known[path]
        if isinstance(value, Refused):
            self.refuse(value.problem)
        if isinstance(value, list | dict | set) or (
            hasattr(value, "shape") and not callable(value)
        ):
            self.refuse(
                f"{path} is a global {type(value).__name__}; pass arrays as inputs, "
                "or keep constants in a tuple"
            )
        return self.constant(value)

    def on_Constant(self, node: ast.Constant) -> Item:
        return self.constant(node.value)

    def on_Name(self, node: ast.Name) -> Item:
        return self.usable(self.names.get(node.id, UNBOUND), node.id)

    def on_Tuple(self, node: ast.Tuple) -> Item:
        return tuple(self.spread(node.elts))

    def spread(self, nodes: list[ast.expr]) -> list[Item]:
        found: list[Item] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                found.append(self.evaluate(node))
            elif isinstance(parts := self.evaluate(node.value), tuple):
                found += parts
            else:
                self.refuse(f"* takes a tuple, got {describe(parts)}")
        return found

    def on_Attribute(self, node: ast.Attribute) -> Item:
        view = self.evaluate(node.value)
        if not isinstance(view, View) or node.attr not in ("shape", "size", "ndim", "dtype"):
            self.refuse(
                f".{node.attr} is not supported on {describe(view)}; an array has only .shape, "
                ".size, .ndim and .dtype, so write the loop"
            )
        shape = self.shape(view)
        if node.attr == "size":
            return reduce(lambda a, b: self.builder.op("mul", a, b), shape)
        if node.attr == "dtype":
            return Static(view.arrays[0].type)
        return shape if node.attr == "shape" else ir.integer(view.rank)

    def on_Subscript(self, node: ast.Subscript) -> Item:
        base = self.evaluate(node.value)
        if isinstance(base, tuple):
            return self.tuple_item(base, self.integer(self.evaluate(node.slice), "an index"))
        view = self.subscript(base, node.slice)
        return view if view.rank else self.read(view)

    def subscript(self, base: Item, node: ast.expr) -> View:
        if not isinstance(base, View):
            self.refuse(
                f"cannot index {describe(base)}; a () input arrives as a number, "
                "and a () output is returned"
            )
        subscripts = self.evaluate(node)
        return self.index(base, subscripts if isinstance(subscripts, tuple) else (subscripts,))

    def tuple_item(self, parts: tuple[Item, ...], index: Value) -> Item:
        if isinstance(index, Const):
            if not -len(parts) <= index.value < len(parts):
                self.refuse(f"index {index.value} is out of range for {describe(parts)}")
            return parts[int(index.value)]
        if not parts:
            self.refuse("cannot index an empty tuple")
        op, size = self.builder.op, len(parts)
        inside = op("and", op("le", -size, index), op("lt", index, size))
        self.require(
            inside, IndexError, f"index {{0}} is out of range for a tuple of {size}", index
        )
        position = self.builder.select(op("lt", index, 0), op("add", index, size), index)
        kind = reduce(
            lambda a, b: items.unify(a, b, "the tuple", self.shapes), map(items.kind_of, parts)
        )
        columns = zip(*(items.flatten(part, kind, self.builder) for part in parts), strict=True)
        picked = (items.pick(self.builder, position, list(column)) for column in columns)
        return self.usable(items.assemble(kind, picked), "the tuple")

    def on_BinOp(self, node: ast.BinOp) -> Item:
        left = self.evaluate(node.left)
        return operators.binary(self, type(node.op), left, self.evaluate(node.right))

    def on_UnaryOp(self, node: ast.UnaryOp) -> Item:
        if isinstance(node.op, ast.USub) and getattr(node.operand, "value", None) == 2**63:
            return self.constant(-node.operand.value)  # type: ignore[attr-defined]
        operand = (self.test if isinstance(node.op, ast.Not) else self.evaluate)(node.operand)
        return operators.unary(self, type(node.op), operand)

    def on_BoolOp(self, node: ast.BoolOp) -> Item:
        return self.short_circuit(node, node.values, self.evaluate)

    def short_circuit(
        self, node: ast.BoolOp, operands: list[ast.expr], evaluate: Callable[[ast.expr], Item]
    ) -> Item:
        first = self.number(evaluate(operands[0]))
        if len(operands) == 1:
            return first

        def rest() -> Item:
            return self.short_circuit(node, operands[1:], evaluate)

        is_or = isinstance(node.op, ast.Or)
        settled = Const(is_or, ir.BOOL) if first.type == ir.BOOL else first
        if is_or:
            return self.choose(self.truth(first), lambda: settled, rest)
        return self.choose(self.truth(first), rest, lambda: settled)

    def on_Compare(self, node: ast.Compare) -> Item:
        def chain(left: Item, position: int) -> Item:
            right = self.evaluate(node.comparators[position])
            holds = operators.compare(self, type(node.ops[position]), left, right)
            if position + 1 == len(node.ops):
                return holds
            return self.choose(holds, lambda: chain(right, position + 1), lambda: ir.FALSE)

        return chain(self.evaluate(node.left), 0)

    def on_IfExp(self, node: ast.IfExp) -> Item:
        return self.choose(
            self.test(node.test),
            lambda: self.evaluate(node.body),
            lambda: self.evaluate(node.orelse),
        )

    def on_Call(self, node: ast.Call) -> Item:
        callee, name = self.evaluate(node.func), ast.unparse(node.func)
        function = callee.value if isinstance(callee, Static) else None
        handler = functions.handler_for(function)
        if handler is None and not isinstance(function, Source):
            self.refuse(
                f"{name} cannot be compiled; to debug with it, call kernel.reference(...)"
                if function in (print, breakpoint)
                else f"{name} cannot be called in a kernel; call math functions and plain Python "
                "helpers, and write anything else as a loop"
            )
        args = self.spread(node.args)
        if any(keyword.arg is None for keyword in node.keywords):
            self.refuse("** in a call is not supported; name each argument")
        keywords = {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.keywords}
        if handler is None:
            assert isinstance(function, Source)
            return self.inline(function, args, keywords, self.frames[-1].borrowed)
        try:
            inspect.signature(handler).bind(self, *args, **keywords)
        except TypeError as error:
            self.refuse(f"{name} does not take these arguments in a kernel: {error}")
        literal = functions.literal_call(function, args, self.floating)
        return literal or handler(self, *args, **keywords)


def _left_by(names: dict[str, Item] | None, name: str) -> Item:
    """What one side of a branch leaves in a name. After a return, only the flags matter."""
    if names is None or (name not in FLAGS and names[RETURNED] is ir.TRUE):
        return UNREACHED
    return names.get(name, UNBOUND)
