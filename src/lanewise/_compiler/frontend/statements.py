"""Python statements to IR. Jumps become flags."""

from __future__ import annotations

import ast
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.failure import Failure
from lanewise._compiler.frontend import (
    arrays,
    attributes,
    constants,
    indexing,
    iteration,
    lists,
    memory,
    messages,
    numbers,
    operators,
)
from lanewise._compiler.frontend.context import Caught, Handler, Refusal, Unreachable
from lanewise._compiler.frontend.control import BROKE, RESULT, RETURNED, SKIP
from lanewise._compiler.frontend.liveness import always_leaves, names_set
from lanewise._compiler.frontend.loops import Loops
from lanewise._compiler.frontend.values import (
    NONE,
    POISON,
    TRUE,
    UNBOUND,
    UNREACHED,
    Buffer,
    FixedList,
    Item,
    Method,
    StoredList,
    View,
    constant_of,
    is_none,
)
from lanewise._compiler.ir import Const
from lanewise._compiler.operations import BINARY_MATH, UNARY_MATH

MAX_STATEMENTS = 10_000
# Our own functions count too, but for less, since the user cannot shorten them.
_LIBRARY_SHARE = 0.1

_ADVICE: dict[type, str] = {
    ast.Global: "global is not supported; a kernel changes only its outputs",
    ast.Nonlocal: "nonlocal is not supported; return the new value",
    ast.Import: "import is not supported here; import at the top of the file",
    ast.ImportFrom: "import is not supported here; import at the top of the file",
    ast.Match: "match is not supported; use if and elif",
}
_DEBUGGING = ("print", "breakpoint", "set_trace")
# Python raises these from floating operations that give infinity or NaN in a kernel.
_QUIET: dict[type[Exception], frozenset[str]] = {
    ZeroDivisionError: frozenset({"div", "pow", "fmod"}),
    ValueError: UNARY_MATH | BINARY_MATH,
    OverflowError: UNARY_MATH | BINARY_MATH,
}


class TooLong(Exception):
    """The kernel has more statements than the limit."""


class Translator(Loops):
    statements = 0.0

    def run_function(self) -> Item:
        frame, spreading = self.frames[-1], self.spreading
        self.spreading = ()
        try:
            self.attempt(lambda: self.resume(frame.tree.body))
        finally:
            self.spreading = spreading
        frame.node = frame.tree
        if not self.reachable:
            raise Unreachable
        result = self.names[RESULT]
        if result is UNREACHED or is_none(result):
            return NONE
        if not always_leaves(frame.tree.body):
            self.require(self.flag(RETURNED), TypeError, "it ended without returning a value")
        return self.usable(result, RESULT)

    def run(self, block: list[ast.stmt]) -> None:
        frame = self.frames[-1]
        for position, node in enumerate(block):
            frame.node = node
            self.statements += _LIBRARY_SHARE if frame.blame else 1
            if self.statements > MAX_STATEMENTS:
                raise TooLong(self.location)
            rest, names = block[position + 1 :], frame.names
            try:
                if isinstance(node, ast.If) and rest and _jumps(node.body) != _jumps(node.orelse):
                    test = self.test(node.test)
                    if not isinstance(test, Const):
                        # What follows belongs to the side that does not jump, and needs no flag.
                        a, b = (s if _jumps(s) else s + rest for s in (node.body, node.orelse))
                        self.branch(test, lambda: self.run(a), lambda: self.run(b))  # noqa: B023
                        return
                    self.run(node.body if test.value else node.orelse)
                elif handler := getattr(self, f"do_{type(node).__name__}", None):
                    handler(node)
                else:
                    self.refuse(
                        _ADVICE.get(type(node), "this statement is not supported; remove it")
                    )
            except Refusal:
                if frame.blame:
                    raise
                frame.names, self.reachable = names, True
                self.recover(node)
            if not self.reachable or not rest:
                return
            if constant_of(self.names[SKIP]) is not False:
                skip = self.flag(SKIP)
                self.branch(skip, lambda: self.bind(SKIP, TRUE), lambda: self.resume(rest))  # noqa: B023
                return

    def recover(self, node: ast.stmt) -> None:
        """Go on past a statement that was refused, and look inside it, for more to report."""
        self.names.update(dict.fromkeys(names_set([node]), POISON))
        if isinstance(node, ast.Return):
            self.names.update({SKIP: TRUE, BROKE: TRUE, RETURNED: TRUE, RESULT: POISON})
            return
        names = self.names
        for field in (
            ("body", "orelse") if not isinstance(node, ast.FunctionDef | ast.ClassDef) else ()
        ):
            self.frames[-1].names = dict(names)
            with self.builder.inside(ir.Block()):
                self.attempt(lambda: self.resume(getattr(node, field, [])))  # noqa: B023
            self.frames[-1].names, self.reachable = names, True
        if any(isinstance(inner, ast.Return) for inner in ast.walk(node)):
            names[RESULT] = POISON

    def do_If(self, node: ast.If) -> None:
        self.branch(
            self.test(node.test), lambda: self.run(node.body), lambda: self.run(node.orelse)
        )

    def do_Pass(self, node: ast.Pass) -> None:
        pass

    def do_Import(self, node: ast.Import) -> None:
        if not self.lenient:
            self.refuse(_ADVICE[ast.Import])

    def do_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            self.refuse("a nested function cannot have a decorator; define it outside")
        self.bind(node.name, self.closure(node))

    def do_Delete(self, node: ast.Delete) -> None:
        if not all(isinstance(target, ast.Name) for target in node.targets):
            self.refuse("del takes only names here; use np.delete on an array")
        self.names.update(dict.fromkeys(names_set(node.targets), UNBOUND))

    def do_With(self, node: ast.With) -> None:
        for clause in node.items:
            found = constants.python_of(self.evaluate(clause.context_expr))
            if found is not NotImplemented or clause.optional_vars:
                self.refuse(
                    "with takes only np.errstate and catch_warnings; put others around the call"
                )
        silenced = self.silenced
        try:
            self.run(node.body)
        finally:
            self.silenced = silenced

    def do_Expr(self, node: ast.Expr) -> None:
        is_call = self.lenient and isinstance(node.value, ast.Call)
        if not (is_call and ast.unparse(node.value.func).endswith(_DEBUGGING)):  # type: ignore[attr-defined]
            self.evaluate(node.value)

    def do_Continue(self, node: ast.Continue) -> None:
        self.names[SKIP] = TRUE

    def do_Break(self, node: ast.Break) -> None:
        self.names.update({SKIP: TRUE, BROKE: TRUE})

    def do_Return(self, node: ast.Return) -> None:
        result = NONE if node.value is None else self.evaluate(node.value)
        self.last_return = node if len(self.frames) == 1 else self.last_return
        self.names.update({SKIP: TRUE, BROKE: TRUE, RETURNED: TRUE, RESULT: result})

    def do_Assign(self, node: ast.Assign) -> None:
        item = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, item)
        self.check_outputs_are_kept()

    def do_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value))
            self.check_outputs_are_kept()

    def check_outputs_are_kept(self) -> None:
        names = self.names
        for output in self.outputs if len(self.frames) == 1 else ():
            held = names.get(name := output.array.name)
            if output.written or (isinstance(held, View) and output in held.storages):
                continue
            others = (view for item in names.values() for view in memory.views_in(item))
            if not any(output in memory.roots_of(view) for view in others):
                self.object_to(
                    f"this makes {name} a new variable, and the output would stay zero; "
                    f"fill it with {name}[...] = value, or return the array"
                )
                output.written = self.tick()

    def assign(self, target: ast.expr, item: Item) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, item)
        elif isinstance(target, ast.Tuple | ast.List):
            for inner, part in zip(target.elts, self.unpack(target.elts, item), strict=True):
                self.assign(inner.value if isinstance(inner, ast.Starred) else inner, part)
        elif isinstance(target, ast.Subscript):
            base = self.evaluate(target.value)
            attributes.store(self, base, self.evaluate(target.slice), item)
        else:
            self.refuse("only names and the elements of arrays and lists can be assigned")

    def unpack(self, targets: list[ast.expr], item: Item) -> list[Item]:
        star = next((k for k, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
        if star is None:
            return list(iteration.unpacked(self, item, len(targets)))
        parts = iteration.known_parts(self, item)
        if parts is None or len(parts) < len(targets) - 1:
            self.refuse("a * target needs enough values, and their number known while compiling")
        stop = len(parts) - (len(targets) - star - 1)
        return [*parts[:star], lists.make(self, parts[star:stop]), *parts[stop:]]

    def do_AugAssign(self, node: ast.AugAssign) -> None:
        symbol, target = type(node.op), node.target
        if isinstance(target, ast.Name):
            self.bind(target.id, self.updated(symbol, self.on_Name(target), node.value))
            return
        if not isinstance(target, ast.Subscript):
            self.refuse("only names and the elements of arrays and lists can be assigned")
        base, key = self.evaluate(target.value), self.evaluate(target.slice)
        part = indexing.index(self, base, key) if isinstance(base, View) else None
        if not isinstance(part, View):
            old = attributes.subscript(self, base, key)
            new = operators.binary(self, symbol, old, self.evaluate(node.value))
            attributes.store(self, base, key, new)
        elif part.rank:
            self.updated(symbol, part, node.value)
        else:
            memory.check_unshared(self, part)
            before, written = memory.read(self, part), self.last_write
            change = self.number_of(self.evaluate(node.value))
            is_current = all(getattr(s, "written", 0) <= written for s in part.storages)
            is_current &= all(isinstance(s, Buffer) for s in part.storages)
            if not (is_current and arrays.add_in_place(self, part, (), symbol, change)):
                memory.write(self, part, (), numbers.binary(self, symbol, before, change))

    def updated(self, symbol: type[ast.operator], old: Item, operand: ast.expr) -> Item:
        change = self.evaluate(operand)
        if isinstance(old, FixedList | StoredList) and symbol is ast.Add:
            self.call(Method(old, "extend"), change)
        elif not isinstance(old, View):
            return operators.binary(self, symbol, old, change)
        elif symbol is ast.MatMult:
            arrays.assign(self, old, operators.binary(self, symbol, old, change))
        else:
            arrays.update(self, old, symbol, change)
        return old

    def do_Assert(self, node: ast.Assert) -> None:
        message = [] if node.msg is None else [node.msg]
        self.branch(self.test(node.test), lambda: None, lambda: self.throw(AssertionError, message))

    def do_Raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        named = call.func if call else node.exc
        kind = constants.python_of(self.evaluate(named)) if named else None
        if not (isinstance(kind, type) and issubclass(kind, BaseException)) or (
            call and call.keywords
        ):
            self.refuse('raise takes an exception class and plain arguments: ValueError("why")')
        self.throw(kind, call.args if call else [])

    def throw(self, kind: type[BaseException], nodes: list[ast.expr]) -> None:
        self.try_to_catch(kind)
        arguments, payload = messages.arguments_of(self, self.spread(nodes))
        by_user = self.frames[-1].blame is None or not arguments
        self.builder.check(ir.FALSE, Failure(kind, arguments, self.location, by_user), payload)
        raise Unreachable

    def do_Try(self, node: ast.Try) -> None:
        """An exception that is certain goes to its handler. One that the data decides cannot."""
        if node.finalbody:
            self.refuse("finally is not supported; put its statements after the try")
        kinds = [self.caught_by(clause) for clause in node.handlers]
        handler = Handler(sum(kinds, ()), self.builder.block)
        start, frame = len(handler.block.statements), self.frames[-1]
        self.handlers.append(handler)
        try:
            self.run(node.body)
            following = node.orelse
        except Caught as caught:
            if not issubclass(caught.kind, handler.kinds):
                raise
            pairs = zip(node.handlers, kinds, strict=True)
            following = next(own.body for own, taken in pairs if issubclass(caught.kind, taken))
        finally:
            self.handlers.pop()
        frame.node = node
        for statement in ir.walk(*handler.block.statements[start:]):
            if any(
                getattr(statement, "op", "") in quiet and issubclass(kind, handler.kinds)
                for kind, quiet in _QUIET.items()
            ):
                self.refuse(
                    "floating arithmetic gives infinity or NaN in a kernel, so this except would "
                    "never run; test the condition with if"
                )
        if self.reachable and following:
            self.branch(self.flag(SKIP), lambda: None, lambda: self.resume(following))

    def caught_by(self, clause: ast.ExceptHandler) -> tuple[Any, ...]:
        found = constants.python_of(self.evaluate(clause.type)) if clause.type else BaseException
        kinds = found if isinstance(found, tuple) else (found,)
        if not all(isinstance(kind, type) for kind in kinds):
            self.refuse("except takes exception classes")
        return kinds


def _jumps(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Return | ast.Break | ast.Continue)
