"""`raise`, `assert`, `try` and `with`.

An exception that is certain goes straight to its `except`. For one that the data decides, the next
attempt at translation guards the body: it and the handlers become the two sides of a branch.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from lanewise._compiler import ir
from lanewise._compiler.builder import merge_of
from lanewise._compiler.failure import Failure, Field, Template
from lanewise._compiler.frontend import catching, changes, constants, messages
from lanewise._compiler.frontend.context import Caught, Handler, Refusal, Unreachable
from lanewise._compiler.frontend.control import SKIP
from lanewise._compiler.frontend.liveness import names_set, own_nodes
from lanewise._compiler.frontend.loops import Loops
from lanewise._compiler.frontend.pairs import split
from lanewise._compiler.frontend.values import FALSE, TRUE, Item, Raised, Static, Text, constant_of
from lanewise._compiler.ir import INT, Block, Value
from lanewise._compiler.source import Refused

Kinds = tuple[type[BaseException], ...]

_FINISHED, _HANDLED = "<finished>", "<handled>"
# Python's floats raise these from operations where NumPy's, and a kernel's, give infinity or NaN.
_QUIET: dict[type[Exception], frozenset[str]] = {
    ZeroDivisionError: frozenset({"div", "pow", "fmod"}),
    ValueError: catching.MATH,
    OverflowError: catching.MATH,
}
# Only ever raised where Python raises them. Others may stand for one of our own limits.
_AS_IN_PYTHON = (IndexError, KeyError, ZeroDivisionError)
_UNSURE = Refused(
    "this may or may not have been assigned when the try was left; assign it in the except too"
)


class Exceptions(Loops):
    def do_Assert(self, node: ast.Assert) -> None:
        def throw() -> None:
            self.throw(AssertionError, self.message([] if node.msg is None else [node.msg]))

        self.branch(self.test(node.test), lambda: None, throw)

    def do_Raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        named = call.func if call else node.exc
        found = self.evaluate(named) if named else self.names.get(_HANDLED)
        if isinstance(found, Raised):
            found.again()
        kind = constants.python_of(found) if found else None
        if not (isinstance(kind, type) and issubclass(kind, BaseException)) or (
            call and call.keywords
        ):
            self.refuse('raise takes an exception class and plain arguments: ValueError("why")')
        self.throw(kind, self.message(call.args if call else []))

    def message(self, nodes: list[ast.expr]) -> list[Item]:
        """An exception's arguments. Those that cannot be computed show as they are written."""
        frame, count = self.frames[-1], len(self.refusals)
        names, node = frame.names, frame.node
        try:
            return self.spread(nodes)
        except Refusal:
            self.withdraw(count)
            frame.names, frame.node, self.reachable = names, node, True
            return [Static(ast.unparse(own)) for own in nodes]

    def throw(self, kind: type[BaseException], items: Sequence[Item]) -> NoReturn:
        arguments, payload = messages.arguments_of(self, items)
        by_user = self.frames[-1].blame is None or not arguments
        self.raise_(Failure(kind, arguments, self.location, by_user), payload)

    def do_With(self, node: ast.With) -> None:
        outer = self.silenced, self.trapped, self.warnings_raise, self.is_in_with
        try:
            for clause in node.items:
                found = constants.python_of(self.evaluate(clause.context_expr))
                if found is not NotImplemented or clause.optional_vars:
                    self.refuse(
                        "with takes only np.errstate and catch_warnings; put others around the call"
                    )
            self.is_in_with = True
            advice = "where NumPy is told to raise; a kernel cannot go on from there"
            with self.watching(node, None, advice):
                self.run(node.body)
        finally:
            self.silenced, self.trapped, self.warnings_raise, self.is_in_with = outer

    @contextmanager
    def watching(self, node: ast.stmt, names: Collection[str] | None, why: str) -> Iterator[None]:
        """Fail where these operations, or else the trapped ones, make an infinity or a NaN."""
        block, start = self.builder.block, len(self.builder.block.statements)
        with self.at(node):
            text = Template(f"an infinity or a NaN arose {why}, so test for it with if")
            failure = Failure(FloatingPointError, (text,), self.location)
        try:
            yield
        finally:
            if names := self.trapped if names is None else names:
                block.statements[start:] = catching.watch_floats(
                    block.statements[start:], names, failure
                )

    def do_Try(self, node: ast.Try) -> None:
        if node.finalbody:
            self.refuse("finally is not supported; put its statements after the try")
        kinds, site = [self._caught_by(clause) for clause in node.handlers], self.site
        if site in self.hints.guarded:
            self._guarded(node, kinds)
            return
        block, start = self.builder.block, len(self.builder.block.statements)
        caught = None
        try:
            self._run_body(node, kinds, block)
        except Caught as error:
            if not issubclass(error.failure.kind, sum(kinds, ())):
                raise
            caught = error
        finally:
            if self._catchable(block.statements[start:], kinds):
                self.hints.learn(self.hints.guarded, site)
        if caught:
            clause = node.handlers[_place(caught.failure, kinds)]
            self._handle(clause, partial(self.raise_, caught.failure, caught.payload))
        elif self.reachable and node.orelse:
            self.branch(self.flag(SKIP), lambda: None, lambda: self.resume(node.orelse))

    def _run_body(self, node: ast.Try, kinds: list[Kinds], block: Block | None) -> None:
        taken = sum(kinds, ())
        quiet = {op for kind, ops in _QUIET.items() if issubclass(kind, taken) for op in ops}
        why = "in this try, where Python's floats would go to the except and NumPy's would not"
        self.handlers.append(Handler(taken, block, self.tick()))
        try:
            with self.watching(node, quiet, why):
                self.run(node.body)
        finally:
            self.handlers.pop()

    def _catchable(self, statements: Sequence[ir.Statement], kinds: list[Kinds]) -> list[Failure]:
        return [
            failure
            for failure in dict.fromkeys(catching.failures_in(statements))
            if issubclass(failure.kind, sum(kinds, ()))
            and not failure.is_warning
            and (failure in self.as_in_python or issubclass(failure.kind, _AS_IN_PYTHON))
        ]

    def _guarded(self, node: ast.Try, kinds: list[Kinds]) -> None:
        builder, code = self.builder, Value(INT)
        failures: list[Failure] = []
        changed: dict[Any, list[Any]] = {}

        def body() -> None:
            try:
                self._run_body(node, kinds, None)
                self.names[_FINISHED] = TRUE
            finally:
                failures.extend(self._catchable(builder.block.statements, kinds))
                failures.sort(key=lambda failure: _place(failure, kinds))
                for thing, old in self.scopes[-1].before.items():
                    keys = {**old, **thing.parts}
                    changed[thing] = [k for k in keys if old.get(k) is not thing.parts.get(k)]

        def handlers() -> None:
            if not failures:
                raise Unreachable
            unsure = names_set(node.body[:-1] if _binds_last(node.body[-1]) else node.body)
            self.names.update(dict.fromkeys(unsure, _UNSURE))
            for thing, keys in changed.items():
                changes.editable(self, thing).update(dict.fromkeys(keys, _UNSURE))
            from_(0)

        def from_(first: int) -> None:
            """The code of a failure is its place in the list, counted from one."""
            place = _place(failures[first], kinds)
            stop = sum(_place(failure, kinds) <= place for failure in failures)
            handle = partial(self._handle, node.handlers[place], partial(again, first, stop))
            is_own = ir.TRUE if stop == len(failures) else builder.op("le", code, stop)
            self.branch(is_own, handle, partial(from_, stop))

        def again(first: int, stop: int) -> NoReturn:
            for k in range(first, stop - 1):
                self.as_in_python.add(own := _without_numbers(failures[k]))
                builder.check(builder.op("ne", code, k + 1), own)
            self.raise_(_without_numbers(failures[stop - 1]), ())

        def join(tried: Block, handled: Block) -> list[Value]:
            tried.yields = split(tried.yields)
            whole = catching.caught(tried, {f: k + 1 for k, f in enumerate(failures)})
            never = Block([], [ir.Undefined(value.type) for value in whole.yields])
            values = list(map(merge_of, whole.yields[1:], never.yields[1:]))
            builder.emit(ir.If(ir.TRUE, whole, never, [code, *values]))
            return builder.join(builder.op("ne", code, 0), handled, Block([], values))

        self.names[_FINISHED] = FALSE
        self.fork(body, handlers, join, may_end_early=False)
        if self.reachable and node.orelse and constant_of(self.names[SKIP]) is not True:
            goes_on = builder.op("and", self.flag(_FINISHED), builder.op("not", self.flag(SKIP)))
            self.branch(goes_on, lambda: self.resume(node.orelse), lambda: None)

    def _handle(self, clause: ast.ExceptHandler, again: Any) -> None:
        outer, error = self.names.get(_HANDLED, FALSE), Raised(Text(("[the error]",)), again)
        self.names.update({_HANDLED: error, clause.name or _HANDLED: error})
        self.resume(clause.body)
        if self.reachable:
            self.names.update({_HANDLED: outer, _FINISHED: FALSE})

    def _caught_by(self, clause: ast.ExceptHandler) -> Kinds:
        found = constants.python_of(self.evaluate(clause.type)) if clause.type else BaseException
        kinds = found if isinstance(found, tuple) else (found,)
        if not all(isinstance(kind, type) for kind in kinds):
            self.refuse("except takes exception classes")
        return kinds


def _binds_last(node: ast.stmt) -> bool:
    """Whether it is an assignment that can no longer fail once it has set a name."""
    if not isinstance(node, ast.Assign):
        return isinstance(node, ast.AugAssign)
    targets = own_nodes(node.targets)
    return not any(isinstance(own, ast.Subscript | ast.Attribute) for own in targets)


def _place(failure: Failure, kinds: list[Kinds]) -> int:
    return next(k for k, taken in enumerate(kinds) if issubclass(failure.kind, taken))


def _without_numbers(failure: Failure) -> Failure:
    """The numbers that a check would have sent back are lost once it is caught."""

    def blank(argument: Any) -> Any:
        if isinstance(argument, Template):
            return argument.text.format(*[_Blank()] * 16)
        return "?" if isinstance(argument, Field) else argument

    return replace(failure, arguments=tuple(map(blank, failure.arguments)))


class _Blank:
    def __format__(self, spec: str) -> str:
        return "?"
