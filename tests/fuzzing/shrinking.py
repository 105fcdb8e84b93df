"""Cuts a failing program down, for as long as it fails in the same way."""

import ast
import copy
from dataclasses import replace


def _smaller_texts(text):
    """The text with one statement or operation left out, or replaced by a part of itself."""
    tree = ast.parse(text)
    for position, node in enumerate(ast.walk(tree)):
        for field in ("body", "orelse"):
            block = getattr(node, field, None)
            for k, statement in enumerate(block if isinstance(block, list) else []):
                inner = [getattr(statement, part, []) for part in ("body", "orelse")]
                for kept in [[], *filter(None, inner)]:
                    yield _with(tree, position, field, block[:k] + kept + block[k + 1 :])
        for field, child in ast.iter_fields(node):
            if isinstance(child, ast.BinOp | ast.Call | ast.Subscript | ast.IfExp):
                for part in ast.iter_child_nodes(child):
                    if isinstance(part, ast.expr):
                        yield _with(tree, position, field, part)


def _with(tree, position, field, value):
    tree = copy.deepcopy(tree)
    setattr(list(ast.walk(tree))[position], field, value)
    return ast.unparse(tree) + "\n"


def _failure(trial):
    try:
        trial.program.expected  # noqa: B018
    except Exception:
        return None
    try:
        trial.run()
    except Exception as error:
        return type(error), str(error).strip()[:12]
    return None


def shrunk(trial):
    failure = _failure(trial)
    while failure:
        texts = _smaller_texts(trial.program.text)
        trials = (trial._replace(program=replace(trial.program, text=text)) for text in texts)
        smaller = next((other for other in trials if _failure(other) == failure), None)
        if smaller is None:
            break
        trial = smaller
    return trial
