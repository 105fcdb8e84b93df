"""Which Python names a loop must carry from one pass to the next, and out of it."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

MAX_LOOP_NESTING = 10

Names = frozenset[str]
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp)
# Where a lambda can outlive the expression that makes it.
_KEEPERS = (ast.Assign, ast.AnnAssign, ast.NamedExpr, ast.Expr, ast.List, ast.For)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Without the insides of nested functions and comprehensions."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def names_read(nodes: Iterable[ast.AST]) -> Names:
    inner = (each for node in nodes for each in ast.walk(node))
    return frozenset(n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))


def names_set(nodes: Iterable[ast.AST]) -> Names:
    found = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler) and node.name:
            found.add(node.name)
    return frozenset(found)


@lru_cache(maxsize=1024)
def own_names(function: ast.FunctionDef) -> Names:
    return names_set(function.body) | _parameters(function)


def _parameters(function: Any) -> Names:
    return frozenset(node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))


def _kept_functions(function: ast.FunctionDef) -> Iterator[ast.FunctionDef | ast.Lambda]:
    """The nested functions that may be called at any later time."""
    for node in own_nodes(function.body):
        if isinstance(node, ast.FunctionDef):
            yield node
        elif isinstance(node, _KEEPERS):
            kept = node.iter if isinstance(node, ast.For) else node
            yield from (own for own in ast.walk(kept) if isinstance(own, ast.Lambda))


@lru_cache(maxsize=1024)
def carried_names(function: ast.FunctionDef) -> dict[ast.stmt, list[str]]:
    """For each loop, the names that it assigns and that may be read before they are set again."""
    carried: dict[ast.stmt, list[str]] = {}
    captured = frozenset().union(
        *(names_read([own]) - _parameters(own) for own in _kept_functions(function))
    )

    def before(block: list[ast.stmt], live: Names, exits: tuple[Names, Names], depth: int) -> Names:
        for node in reversed(block):
            if isinstance(node, ast.If):
                sides = (before(side, live, exits, depth) for side in (node.body, node.orelse))
                live = names_read([node.test]).union(*sides)
            elif isinstance(node, ast.For | ast.While):
                live = before_loop(node, live, before(node.orelse, live, exits, depth), depth + 1)
            elif isinstance(node, ast.With):
                live = before(node.body, live, exits, depth) | names_read(node.items)
            elif isinstance(node, ast.Try):
                live = before(node.finalbody, live, exits, depth)
                paths = (node.body + node.orelse, *(handler.body for handler in node.handlers))
                live = live.union(*(before(path, live, exits, depth) for path in paths))
            elif isinstance(node, ast.Break | ast.Continue):
                live = exits[isinstance(node, ast.Continue)]
            elif isinstance(node, ast.Return | ast.Raise):
                live = names_read([node])
            elif isinstance(node, ast.AugAssign):
                live |= names_read([node]) | names_set([node.target])
            elif isinstance(node, ast.Assign):
                live = live - names_set(node.targets) | names_read([node])
            elif isinstance(node, ast.AnnAssign) and node.value is not None:
                live = live - names_set([node.target]) | names_read([node.target, node.value])
            elif not isinstance(node, ast.AnnAssign):
                live |= names_read([node])
        return live

    def before_loop(node: ast.For | ast.While, after: Names, at_end: Names, depth: int) -> Names:
        if depth > MAX_LOOP_NESTING:
            raise RecursionError
        targets = [node.target] if isinstance(node, ast.For) else []
        test = node.iter if isinstance(node, ast.For) else node.test
        head = at_end | captured | names_read(targets or [test])
        for _ in range(2):
            head |= before(node.body, head, (after, head), depth) - names_set(targets)
        carried[node] = sorted(names_set([*(targets or [test]), *node.body]) & (head | after))
        return head | names_read([test])

    before(function.body, frozenset(), (frozenset(), frozenset()), 0)
    return carried


@lru_cache(maxsize=4096)
def accumulated_names(loop: ast.For | ast.While) -> Names:
    """The names that a loop reads only to compute their own next value, cell by cell."""
    updates: set[ast.AST] = set()
    found = set()
    for node in own_nodes(loop.body):
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            own = {n for n in _operands(node.value) if getattr(n, "id", "") == target.id}
            updates |= own
            found |= {target.id} if own else set()
    reads = (n for n in ast.walk(loop) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))
    return frozenset(found - {node.id for node in reads if node not in updates})


def summed_names(loop: ast.For) -> Names:
    """The names that a loop does nothing to but `+=` and `-=`."""
    sums = {
        node.target
        for node in own_nodes(loop.body)
        if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.Sub)
    }
    names = [node for node in ast.walk(loop) if isinstance(node, ast.Name)]
    return frozenset({n.id for n in names if n in sums} - {n.id for n in names if n not in sums})


def _operands(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult):
        yield from (*_operands(node.left), *_operands(node.right))
    else:
        yield node


def _blocks(node: ast.stmt) -> list[ast.stmt]:
    """The statements inside one that is not a loop."""
    handlers = [inner for handler in getattr(node, "handlers", ()) for inner in handler.body]
    own = ("body", "orelse", "finalbody") if isinstance(node, ast.If | ast.With | ast.Try) else ()
    return [inner for name in own for inner in getattr(node, name, ())] + handlers


def jumps_in(block: list[ast.stmt]) -> set[type[ast.stmt]]:
    """The `break` and `return` statements by which control can leave a loop's body."""
    found: set[type[ast.stmt]] = set()
    for node in block:
        if isinstance(node, ast.Break | ast.Return):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= (jumps_in(node.body) - {ast.Break}) | jumps_in(node.orelse)
        else:
            found |= jumps_in(_blocks(node))
    return found


def always_leaves(block: list[ast.stmt]) -> bool:
    """Whether every path through a function's statements ends in `return` or `raise`."""
    for node in block:
        if isinstance(node, ast.Return | ast.Raise):
            return True
        if isinstance(node, ast.If) and always_leaves(node.body) and always_leaves(node.orelse):
            return True
        if isinstance(node, ast.With) and always_leaves(node.body):
            return True
        if isinstance(node, ast.Try) and all(
            map(always_leaves, [node.body + node.orelse, *(own.body for own in node.handlers)])
        ):
            return True
        if isinstance(node, ast.For | ast.While) and ast.Break not in jumps_in(node.body):
            is_endless = isinstance(node, ast.While) and getattr(node.test, "value", 0) is True
            if is_endless or always_leaves(node.orelse):
                return True
    return False
