"""Python statements to IR. Jumps become flags, and helpers are inlined."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.failure import MAX_PAYLOAD, Failure, Field, Template
from lanewise._compiler.frontend import items, operators
from lanewise._compiler.frontend.context import Frame
from lanewise._compiler.frontend.expressions import BROKE, RESULT, RETURNED, SKIP
from lanewise._compiler.frontend.items import NONE, Item, Static, View, describe
from lanewise._compiler.frontend.liveness import always_leaves
from lanewise._compiler.frontend.loops import Loops
from lanewise._compiler.ir import FALSE, TRUE, Const, Value
from lanewise._compiler.source import Source

MAX_STATEMENTS = 10_000

_ADVICE: dict[type, str] = {
    ast.Try: "try is not supported; test the condition with if",
    ast.With: "with is not supported; remove it, or put it around the call",
    ast.FunctionDef: "a def inside a kernel is not supported; define the helper outside",
    ast.Global: "global is not supported; a kernel changes only its outputs",
    ast.Nonlocal: "nonlocal is not supported; a kernel changes only its outputs",
    ast.Import: "import is not supported here; import at the top of the file",
    ast.ImportFrom: "import is not supported here; import at the top of the file",
    ast.Match: "match is not supported; use if and elif",
}
_DEBUGGING = ("print", "breakpoint", "set_trace")


class Translator(Loops):
    statements = 0

    def inline(
        self, helper: Source, args: Sequence[Item], keywords: dict[str, Item], borrowed: bool
    ) -> Item:
        self.frames.append(
            Frame(helper, self.arguments(helper, args, keywords), helper.tree, borrowed)
        )
        for name, item in list(self.names.items()):
            self.bind(name, item)
        result = self.run_function()
        self.frames.pop()
        return result

    def run_function(self) -> Item:
        frame, reachable = self.frames[-1], self.reachable
        self.resume(frame.source.tree.body)
        frame.node = frame.source.tree
        result = self.names[RESULT]
        if not self.reachable:
            # It always raises; the caller goes on as dead code, with a stand-in.
            self.reachable = reachable
            return ir.Undefined(ir.BOOL)
        if result is items.UNREACHED or (isinstance(result, Static) and result.value is None):
            return NONE
        if not always_leaves(frame.source.tree.body):
            returned = self.truth(self.names[RETURNED])
            self.require(returned, TypeError, "it ended without returning a value")
        return self.usable(result, RESULT)

    def arguments(
        self, helper: Source, args: Sequence[Item], keywords: dict[str, Item]
    ) -> dict[str, Item]:
        spec = helper.tree.args
        if spec.vararg or spec.kwarg:
            self.refuse(f"the helper {helper.name} takes *args or **kwargs; name its parameters")
        positional = [arg.arg for arg in spec.posonlyargs + spec.args]
        wanted = positional + [arg.arg for arg in spec.kwonlyargs]
        given = dict(zip(positional, args, strict=False))
        names = {name: self.constant(value) for name, value in helper.defaults.items()}
        names |= given | keywords
        if len(args) > len(positional) or given.keys() & keywords or set(names) != set(wanted):
            self.refuse(f"these arguments do not fit {helper.name}({', '.join(wanted)})")
        return names

    def run(self, block: list[ast.stmt]) -> None:
        for position, node in enumerate(block):
            self.frames[-1].node = node
            self.statements += 1
            if self.statements > MAX_STATEMENTS:
                self.refuse(
                    f"the kernel has more than {MAX_STATEMENTS} statements with its helpers "
                    "inlined; use loops in place of repeated code"
                )
            rest = block[position + 1 :]
            if isinstance(node, ast.If) and rest and _jumps(node.body) != _jumps(node.orelse):
                # What follows belongs to the side that does not jump, and then needs no flag.
                sides = [side if _jumps(side) else side + rest for side in (node.body, node.orelse)]
                self.conditional(node.test, *sides)
                return
            handler = getattr(self, f"do_{type(node).__name__}", None)
            if handler is None:
                self.refuse(_ADVICE.get(type(node), "this statement is not supported; remove it"))
            handler(node)
            if not self.reachable or not rest:
                return
            skip = self.truth(self.names[SKIP])
            if not isinstance(skip, Const) or skip.value:
                self.branch(skip, lambda: self.bind(SKIP, TRUE), lambda: self.resume(rest))  # noqa: B023
                return

    def conditional(self, test: ast.expr, then: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        self.branch(self.test(test), lambda: self.run(then), lambda: self.run(orelse))

    def do_If(self, node: ast.If) -> None:
        self.conditional(node.test, node.body, node.orelse)

    def do_Pass(self, node: ast.Pass) -> None:
        pass

    def do_Import(self, node: ast.Import) -> None:
        if not self.lenient:
            self.refuse(_ADVICE[ast.Import])

    def do_Expr(self, node: ast.Expr) -> None:
        callee = ast.unparse(node.value.func) if isinstance(node.value, ast.Call) else ""
        if not (self.lenient and callee.endswith(_DEBUGGING)):
            self.evaluate(node.value)

    def do_Continue(self, node: ast.Continue) -> None:
        self.names[SKIP] = TRUE

    def do_Break(self, node: ast.Break) -> None:
        self.names.update({SKIP: TRUE, BROKE: TRUE})

    def do_Return(self, node: ast.Return) -> None:
        result = NONE if node.value is None else self.evaluate(node.value)
        self.names.update({SKIP: TRUE, BROKE: TRUE, RETURNED: TRUE, RESULT: result})

    def do_Assign(self, node: ast.Assign) -> None:
        item = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, item)

    def do_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value))

    def assign(self, target: ast.expr, item: Item) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, item)
        elif isinstance(target, ast.Tuple | ast.List):
            for inner, part in zip(target.elts, self.unpack(item, len(target.elts)), strict=True):
                self.assign(inner, part)
        else:
            self.write(self.cell(target), self.number(item))

    def unpack(self, item: Item, count: int) -> Sequence[Item]:
        if isinstance(item, View):
            size = self.shape(item)[0]
            fits = self.builder.op("eq", size, count)
            self.require(fits, ValueError, f"expected {count} values to unpack, got {{0}}", size)
            rows = [self.index(item, [ir.integer(k)]) for k in range(count)]
            return [row if row.rank else self.read(row) for row in rows]
        if not isinstance(item, tuple) or len(item) != count:
            self.refuse(f"expected {count} values to unpack, got {describe(item)}")
        return item

    def cell(self, target: ast.expr) -> View:
        if not isinstance(target, ast.Subscript):
            self.refuse("only names and array elements can be assigned")
        cell = self.subscript(self.evaluate(target.value), target.slice)
        if cell.rank:
            self.refuse("a whole row cannot be assigned; loop over its elements")
        return cell

    def do_AugAssign(self, node: ast.AugAssign) -> None:
        symbol = type(node.op)
        if isinstance(node.target, ast.Name):
            old = self.on_Name(node.target)
            self.bind(
                node.target.id, operators.binary(self, symbol, old, self.evaluate(node.value))
            )
            return
        cell = self.cell(node.target)
        old, stores = self.read(cell), self.stores
        change = self.number(self.evaluate(node.value))
        adds_in_place = (
            symbol in (ast.Add, ast.Sub)
            and stores == self.stores
            and old.type == items.wider(change.type, old.type) != ir.BOOL
            and all(array.type == old.type and array not in self.limited for array in cell.arrays)
        )
        if not adds_in_place:
            self.write(cell, operators.binary(self, symbol, old, change))
            return
        change = self.builder.convert(change, old.type)
        change = self.builder.op("neg", change) if symbol is ast.Sub else change
        self.write(cell, change, "sum" if self.loop_depth and ir.is_float(old.type) else "add")

    def do_Assert(self, node: ast.Assert) -> None:
        message = [] if node.msg is None else [node.msg]
        self.branch(self.test(node.test), lambda: None, lambda: self.fail(AssertionError, message))

    def do_Raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        named = call.func if call else node.exc
        item = NONE if named is None else self.evaluate(named)
        kind = item.value if isinstance(item, Static) else None
        is_exception = isinstance(kind, type) and issubclass(kind, BaseException)
        if not is_exception or node.cause or (call and call.keywords):
            self.refuse('raise takes an exception class and plain arguments: ValueError("why")')
        self.fail(kind, call.args if call else [])

    def fail(self, kind: Any, arguments: list[ast.expr]) -> None:
        payload: list[Value] = []
        parts = tuple(self.message(argument, payload) for argument in arguments)
        if len(payload) > MAX_PAYLOAD:
            self.refuse(f"an exception can carry at most {MAX_PAYLOAD} numbers")
        self.builder.check(FALSE, Failure(kind, parts, self.location, by_user=True), payload)
        self.reachable = False

    def message(self, node: ast.expr, payload: list[Value]) -> Any:
        """An exception's argument, with the numbers that it needs added to `payload`."""
        if not isinstance(node, ast.JoinedStr):
            item = self.evaluate(node)
            if isinstance(item, Static | Const):
                return item.value
            payload.append(self.number(item))
            return Field(len(payload) - 1)
        text = ""
        for piece in node.values:
            inner = piece.value if isinstance(piece, ast.FormattedValue) else piece
            part, spec = self.message(inner, payload), ""
            if isinstance(piece, ast.FormattedValue) and piece.format_spec:
                spec = self.message(piece.format_spec, payload).text
            if isinstance(part, Field):
                text += f"{{{part.position}:{spec}}}"
            else:
                text += format(part, spec).replace("{", "{{").replace("}", "}}")
        return Template(text)


def _jumps(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Return | ast.Break | ast.Continue)
