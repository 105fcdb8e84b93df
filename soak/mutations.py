"""Draws mutants of the compiler and its back ends at random, with Cosmic Ray's operators."""

import ast
import hashlib
from collections import Counter
from typing import NamedTuple

from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

FOLDERS = ("src/lanewise/_compiler", "src/lanewise/_devices")


class Mutant(NamedTuple):
    file: str
    line: int
    operator: str
    occurrence: int
    # It follows from the line's text and not from its number, so it outlasts edits elsewhere.
    name: str

    def applied(self, text):
        return mutate_code(text, plugins.get_operator(self.operator)(), self.occurrence)


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def _annotations(text):
    """The spans of the type annotations, which never run."""
    found = [
        getattr(node, field, None)
        for node in ast.walk(ast.parse(text))
        for field in ("annotation", "returns")
    ]
    return [((n.lineno, n.col_offset), (n.end_lineno, n.end_col_offset)) for n in found if n]


def _places(file, text, operators):
    """The mutants of one file, grouped by the token that they change."""
    nodes, lines, places = list(ast_nodes(get_ast(text))), text.splitlines(), {}
    annotations, seen = _annotations(text), Counter()
    for name, operator in operators.items():
        spans = (span for node in nodes for span in operator.mutation_positions(node))
        for occurrence, (start, end) in enumerate(spans):
            if not any(first <= start < last for first, last in annotations):
                key = (file, lines[start[0] - 1], start[1], name)
                seen[key] += 1
                mutant = Mutant(file, start[0], name, occurrence, _digest(key, seen[key]))
                places.setdefault((start, end), []).append(mutant)
    return list(places.values())


def drawn(tree, seed):
    """One mutant for each place, in a random order.

    Places are drawn, not mutants, or else the eleven mostly absurd stand-ins for each `+` would
    crowd out the rest.
    """
    kinds = {name: plugins.get_operator(name) for name in sorted(plugins.operator_names())}
    operators = {name: kind() for name, kind in kinds.items() if not kind.arguments()}
    paths = [path for folder in FOLDERS for path in sorted((tree / folder).rglob("*.py"))]
    chosen = [
        min(place, key=lambda mutant: _digest(seed, "kind", mutant.name))
        for path in paths
        for place in _places(path.relative_to(tree).as_posix(), path.read_text(), operators)
    ]
    return sorted(chosen, key=lambda mutant: _digest(seed, "order", mutant.name))
