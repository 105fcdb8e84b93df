"""What is known of integers: linear forms, and proofs that an index is in range."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.ir import INT, INT_MAX, INT_MIN, Bound, Compute, Const, Index, Value

# A sum of multiples of values; the key None holds the constant.
Form = dict[Value | None, int]

_PROOF_STEPS = 60
_FORM_DEPTH = 12


def combine(a: Form, b: Form, factor: int) -> Form:
    """a + factor * b"""
    result = dict(a)
    for term, coefficient in b.items():
        result[term] = result.get(term, 0) + factor * coefficient
    return {term: coefficient for term, coefficient in result.items() if coefficient}


def form(value: Value, depth: int = _FORM_DEPTH) -> Form:
    """`value` as a linear form. An operation that might wrap stays a term of its own."""
    if isinstance(value, Const):
        return {None: value.value} if value.value else {}
    if isinstance(value, Compute) and depth and (value.low, value.high) != (INT_MIN, INT_MAX):
        a, b = value.args[0], value.args[-1]
        if value.op in ("add", "sub"):
            return combine(form(a, depth - 1), form(b, depth - 1), 1 if value.op == "add" else -1)
        if value.op == "neg":
            return combine({}, form(a, depth - 1), -1)
        if value.op == "mul" and isinstance(b, Const):
            return combine({}, form(a, depth - 1), b.value)
    return {value: 1}


def difference(a: Value, b: Value, offset: int = 0) -> Form:
    """a - b + offset"""
    return combine(combine(form(a), form(b), -1), {None: offset}, 1)


def facts_of(condition: Value, holds: bool, depth: int = 4) -> list[Form]:
    """Forms that are at least 0 wherever `condition` is `holds`."""
    if not isinstance(condition, Compute) or not depth:
        return []
    op, a, b = condition.op, condition.args[0], condition.args[-1]
    if op == "not":
        return facts_of(a, not holds, depth - 1)
    if op == ("and" if holds else "or"):
        return facts_of(a, holds, depth - 1) + facts_of(b, holds, depth - 1)
    if a.type != INT:
        return []
    if op in ("lt", "le"):
        strict = (op == "lt") == holds
        return [difference(b, a, -strict) if holds else difference(a, b, -strict)]
    if op == ("eq" if holds else "ne"):
        return [difference(a, b), difference(b, a)]
    if op in ("eq", "ne") and isinstance(b, Const) and b.value == a.low:
        return [difference(a, b, -1)]
    return []


def is_non_negative(goal: Form, facts: Sequence[Form]) -> bool:
    """True only if `goal >= 0` follows from the facts and from how its terms are defined."""
    steps = _PROOF_STEPS

    def prove(goal: Form) -> bool:
        nonlocal steps
        terms = [term for term in goal if term is not None]
        least = sum(goal[t] * (t.low if goal[t] > 0 else t.high) for t in terms)
        if least + goal.get(None, 0) >= 0:
            return True
        steps -= 1
        if not terms or steps < 0:
            return False
        term = max(terms, key=lambda t: t.serial)
        factor = goal[term]
        rest = {t: c for t, c in goal.items() if t is not term}
        for fact in reversed(facts):
            if fact.get(term) == (1 if factor > 0 else -1) and _is_latest(term, fact):  # noqa: SIM102
                if prove(combine(goal, fact, -abs(factor))):
                    return True
        return any(
            all(prove(combine(rest, limit, factor)) for limit in limits)
            for limits in _limits(term, lower=factor > 0)
        )

    return prove(goal)


def _is_latest(term: Value, fact: Form) -> bool:
    return all(other is None or other.serial <= term.serial for other in fact)


def _limits(term: Value, lower: bool) -> list[list[Form]]:
    """Alternatives; `term` is no lower (or no higher) than the worst form of each."""
    found: list[list[Form]] = []
    below: Value | None = None
    if isinstance(term, Compute) and term.op in ("min", "max"):
        forms = [form(arg) for arg in term.args]
        found = [forms] if (term.op == "min") == lower else [[one] for one in forms]
    elif isinstance(term, Compute) and term.op == "select":
        found = [[form(arg) for arg in term.args[1:]]]
    elif isinstance(term, Compute) and term.op == "mod" and term.args[1].low >= 0:
        below = term.args[1]
    elif isinstance(term, Index):
        below = term.count
    elif isinstance(term, Bound):
        below = term.size
    if below is not None and not lower:
        found.append([combine(form(below), {None: -1}, 1)])
    return [*found, [{None: term.low if lower else term.high}]]
