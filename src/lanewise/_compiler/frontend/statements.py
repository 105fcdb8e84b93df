"""Python statements to IR. Jumps become flags."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial

from lanewise._compiler import ir
from lanewise._compiler.frontend import (
    arrays,
    attributes,
    indexing,
    instances,
    iteration,
    lists,
    memory,
    numbers,
    operators,
)
from lanewise._compiler.frontend.context import Refusal, Unreachable
from lanewise._compiler.frontend.control import BROKE, RESULT, RETURNED, SKIP
from lanewise._compiler.frontend.exceptions import Exceptions
from lanewise._compiler.frontend.liveness import always_leaves, names_set
from lanewise._compiler.frontend.values import (
    NONE,
    POISON,
    TRUE,
    UNBOUND,
    UNREACHED,
    Buffer,
    Either,
    FixedList,
    Item,
    Mapping,
    Method,
    StoredList,
    View,
    constant_of,
    describe,
    is_none,
    nesting_of,
)
from lanewise._compiler.ir import Const
from lanewise._compiler.source import import_marker

MAX_STATEMENTS = 10_000
# Our own functions count too, but for less, since the user cannot shorten them.
_LIBRARY_SHARE = 0.1

_ADVICE: dict[type, str] = {
    ast.Nonlocal: "nonlocal is not supported; return the new value",
    ast.Match: "match takes only plain values as its cases; use if and elif",
}
_DEBUGGING = ("print", "breakpoint", "set_trace")


class TooLong(Exception):
    """The kernel has more statements than the limit."""


class Translator(Exceptions):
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

    def do_Global(self, node: ast.Global) -> None:
        if not self.frames[-1].source.local_names.isdisjoint(node.names):
            self.refuse("a global cannot be assigned; a kernel changes only its outputs")

    def do_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        """What it names has been read with the function's globals."""
        source = self.frames[-1].source
        for name in (alias.asname or alias.name.partition(".")[0] for alias in node.names):
            failed = source.names.get(import_marker(name))
            if (failed is not None or name in source.local_names) and not self.lenient:
                self.refuse(
                    f"{name} cannot be imported here; import it at the top of the file",
                    ImportError if failed else None,
                )

    do_ImportFrom = do_Import

    def do_FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = [self.evaluate(own) for own in node.decorator_list]
        function: Item = self.closure(node)
        for decorator in reversed(decorators):
            function = self.call(decorator, function)
        self.bind(node.name, function)

    def do_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            base = self.evaluate(target.value) if isinstance(target, ast.Subscript) else None
            if isinstance(target, ast.Name):
                self.names[target.id] = UNBOUND
            elif isinstance(target, ast.Subscript) and isinstance(
                base, Mapping | FixedList | StoredList
            ):
                self.call(Method(base, "pop"), self.evaluate(target.slice))
            else:
                self.refuse(
                    "del takes names and parts of lists or dicts; use np.delete on an array"
                )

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
        elif isinstance(target, ast.Attribute):
            self.set_attribute(self.owner_of(target), target.attr, item)
        else:
            self.refuse("only names, elements and attributes can be assigned")

    def owner_of(self, target: ast.Attribute) -> Item:
        if self.frames[-1].source.path_of(target):
            self.refuse("an object from outside the kernel is read-only; return the new value")
        return self.evaluate(target.value)

    def set_attribute(self, owner: Item, name: str, item: Item) -> None:
        def one(own: Item) -> Item:
            instances.store(self, own, name, item)
            return NONE

        self.each_way(one, owner)

    def unpack(self, targets: list[ast.expr], item: Item) -> Sequence[Item]:
        if isinstance(item, Either):
            found = self.each_way(lambda own: tuple(self.unpack(targets, own)), item)
            assert isinstance(found, tuple)
            return found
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
        if isinstance(target, ast.Attribute):
            old = attributes.load(self, owner := self.owner_of(target), target.attr)
            self.set_attribute(owner, target.attr, self.updated(symbol, old, node.value))
            return
        assert isinstance(target, ast.Subscript)
        base, key = self.evaluate(target.value), self.evaluate(target.slice)
        part = indexing.index(self, base, key) if isinstance(base, View) else None
        if not isinstance(part, View):
            old = attributes.subscript(self, base, key)
            if isinstance(base, View):
                new = operators.binary(self, symbol, old, self.evaluate(node.value))
            else:
                new = self.updated(symbol, old, node.value)
            if new is not old or not isinstance(base, FixedList | StoredList):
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
        return self.each_way(partial(self._updated, symbol), old, self.evaluate(operand))

    def _updated(self, symbol: type[ast.operator], old: Item, change: Item) -> Item:
        if method := instances.special(self, old, f"i{operators.METHODS[symbol]}"):
            return self.call(method, change)
        if nesting_of(old)[:1] == (tuple,):
            return operators.binary(self, symbol, old, change)
        if isinstance(old, FixedList | StoredList | Mapping):
            if symbol is not (ast.BitOr if isinstance(old, Mapping) else ast.Add):
                self.refuse(f"{describe(old)} does not change in this way here; write a = a * b")
            self.call(Method(old, "extend" if symbol is ast.Add else "update"), change)
        elif not isinstance(old, View):
            return operators.binary(self, symbol, old, change)
        elif old.nesting:
            self.refuse("a list that is in another list keeps its length; use np.array on it")
        elif symbol is ast.MatMult:
            arrays.assign(self, old, operators.binary(self, symbol, old, change))
        else:
            arrays.update(self, old, symbol, change)
        return old


def _jumps(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Return | ast.Break | ast.Continue)
