import ast
import operator

import pytest
from fuzzing.programs import program_count
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from lanewise._signature import evaluate, parse

PIECES = [*"(),+-*%/?. \n\0", "()", "(n)", "->", "//", "**", "n", "m", "é", "²", "٣", "0", "9" * 20]
ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}

formulas = st.recursive(
    st.sampled_from(["n", "m", "1", "2", "17"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}{}{}", "( {} {} {} )"]),
        inner,
        st.sampled_from(["+", "-", "*", "//", "%"]),
        inner,
    ),
    max_leaves=12,
)


@st.composite
def damaged_signatures(draw):
    text = f"(n,m),(),(3)->({draw(formulas)}),()"
    start = draw(st.integers(0, len(text)))
    patch = "".join(draw(st.lists(st.sampled_from(PIECES), max_size=3)))
    return text[:start] + patch + text[start + draw(st.integers(0, 3)) :]


def python_value(node, sizes):
    if isinstance(node, ast.BinOp):
        left, right = python_value(node.left, sizes), python_value(node.right, sizes)
        return ARITHMETIC[type(node.op)](left, right)
    return sizes[node.id] if isinstance(node, ast.Name) else node.value


@settings(max_examples=program_count(400))
@given(st.lists(st.sampled_from(PIECES)).map("".join) | damaged_signatures())
def test_any_text_is_refused_clearly_or_survives_a_round_trip(text):
    try:
        signature = parse(text)
    except ValueError as error:
        assert str(error).startswith(f"kernel: bad signature {text!r}")
    else:
        assert parse(str(signature)) == signature


@settings(max_examples=program_count(150))
@given(formulas, st.integers(0, 50), st.integers(0, 50))
def test_a_formula_has_pythons_value(text, n, m):
    size, sizes = parse(f"(n,m)->({text})").outputs[0][0], {"n": n, "m": m}
    try:
        expected = python_value(ast.parse(text, mode="eval").body, sizes)
    except ZeroDivisionError:
        with pytest.raises(ZeroDivisionError):
            evaluate(size, sizes)
    else:
        assert evaluate(size, sizes) == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("(n)" + " " * 10**6 + "->()", "at most 1000 characters"),
        ("(n)->(" + "(" * 400 + "n" + ")" * 400 + ")", "16 levels"),
        ("(n)->(" + "+".join("n" * 65) + ")", "64 terms"),
        (",".join(["()"] * 32) + "->()", "more than 32"),
        ("(a,b,c,d,e,f,g,h,i)->()", "8 core axes"),
        ("(n)->(" + "9" * 900 + ")", "larger than 2"),
        ("(n)->(9**9**9)", "expected a size"),
        ("(n)->(__import__('os'))", "has no meaning"),
    ],
    ids=lambda text: text[:20],
)
def test_limits_and_mistakes_are_named(text, problem):
    with pytest.raises(ValueError, match=problem):
        lw.kernel(text)
