"""Which Python names a loop must carry from one pass to the next, and out of it."""

import ast
from collections.abc import Iterable
from functools import lru_cache

MAX_LOOP_NESTING = 10

Names = frozenset[str]


def names_in(nodes: Iterable[ast.AST], context: type[ast.expr_context]) -> Names:
    return frozenset(
        inner.id
        for node in nodes
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, context)
    )


@lru_cache(maxsize=512)
def carried_names(function: ast.FunctionDef) -> dict[ast.stmt, list[str]]:
    """For each loop, the names that it assigns and that may be read before they are set again."""
    carried: dict[ast.stmt, list[str]] = {}

    def before(block: list[ast.stmt], live: Names, exits: tuple[Names, Names], depth: int) -> Names:
        for node in reversed(block):
            if isinstance(node, ast.If):
                live = before(node.body, live, exits, depth) | before(
                    node.orelse, live, exits, depth
                )
                live |= names_in([node.test], ast.Load)
            elif isinstance(node, ast.For | ast.While):
                live = before_loop(node, live, before(node.orelse, live, exits, depth), depth + 1)
            elif isinstance(node, ast.Break | ast.Continue):
                live = exits[isinstance(node, ast.Continue)]
            elif isinstance(node, ast.Return | ast.Raise):
                live = names_in([node], ast.Load)
            elif isinstance(node, ast.AugAssign):
                live |= names_in([node], ast.Load) | names_in([node.target], ast.Store)
            elif not isinstance(node, ast.AnnAssign) or node.value is not None:
                live = live - names_in([node], ast.Store) | names_in([node], ast.Load)
        return live

    def before_loop(node: ast.For | ast.While, after: Names, at_end: Names, depth: int) -> Names:
        if depth > MAX_LOOP_NESTING:
            raise RecursionError
        targets = [node.target] if isinstance(node, ast.For) else []
        reads = names_in([node.iter if isinstance(node, ast.For) else node.test], ast.Load)
        head = at_end if targets else at_end | reads
        for _ in range(2):
            head |= before(node.body, head, (after, head), depth) - names_in(targets, ast.Store)
        carried[node] = sorted(names_in([*targets, *node.body], ast.Store) & (head | after))
        return head | reads

    before(function.body, frozenset(), (frozenset(), frozenset()), 0)
    return carried


def jumps_in(block: list[ast.stmt]) -> set[type[ast.stmt]]:
    """The `break` and `return` statements by which control can leave a loop's body."""
    found: set[type[ast.stmt]] = set()
    for node in block:
        if isinstance(node, ast.Break | ast.Return):
            found.add(type(node))
        elif isinstance(node, ast.If):
            found |= jumps_in(node.body + node.orelse)
        elif isinstance(node, ast.For | ast.While):
            found |= (jumps_in(node.body) - {ast.Break}) | jumps_in(node.orelse)
    return found


def always_leaves(block: list[ast.stmt]) -> bool:
    """Whether every path through a function's statements ends in `return` or `raise`."""
    for node in block:
        if isinstance(node, ast.Return | ast.Raise):
            return True
        if isinstance(node, ast.If) and always_leaves(node.body) and always_leaves(node.orelse):
            return True
        if isinstance(node, ast.For | ast.While) and ast.Break not in jumps_in(node.body):
            is_endless = isinstance(node, ast.While) and getattr(node.test, "value", 0) is True
            if is_endless or always_leaves(node.orelse):
                return True
    return False
