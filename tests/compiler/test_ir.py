"""The printer, the checker, and what the builder folds and proves."""

import itertools
import math
import random
import textwrap

import numpy as np
import pytest
from kernel_text import kernel_from

from lanewise._compiler import ir, ranges
from lanewise._compiler.builder import Builder
from lanewise._compiler.checker import MalformedProgram, check_program
from lanewise._compiler.ir import BOOL, F32, F64, INT, Array, Block, Compute, Const, Value
from lanewise._compiler.operations import OPERATIONS
from lanewise._compiler.printer import format_program


def positive_sum():
    builder, n = Builder(), Value(INT, "n", 0, 100)
    x, out = Array("x", "input", F32, "float16", (n,)), Array("out", "output", F32, F32, ())

    def body(i, carried):
        term = builder.load(x, [i])
        is_positive = builder.op("lt", 0, term)
        return builder.branch(
            is_positive, lambda: [builder.op("add", *carried, term)], lambda: carried
        )

    builder.store(out, [], *builder.loop(n, [Const(0, F32)], body, name="i"))
    return ir.Program("positive_sum", [x], [out], {"n": n}, {}, builder.block)


def test_a_program_prints():
    assert format_program(positive_sum()) == textwrap.dedent("""\
        program positive_sum:
          size %n: int64
          input @x: float32[%n], kept as float16
          output @out: float32[]
          %0: float32 = loop %i below %n with %1 = 0.0:
            %2: float32 = load @x[%i]
            %3: bool = lt 0.0, %2
            %4: float32 = if %3:
              %5: float32 = add %1, %2
              yield %5
            else:
              yield %1
            yield %4
          set @out[], %0
        """)


# The error, and a statement that spoils `positive_sum`.
FAULTS = [
    ("defined twice", "loop.body.statements.append(load)"),
    ("out of scope in a store", "store.value = add"),
    ("out of scope in a yield", "branch.orelse.yields = [add]"),
    ("out of scope in lt", "loop.body.statements[:2] = less, load"),
    ("out of scope in a count", "loop.index.count = Value(INT)"),
    ("x is out of scope", "program.inputs.clear()"),
    ("add has 1 operands", "add.args = add.args[:1]"),
    ("for add, got", "add.args = (load, Const(1, F64))"),
    ("add does not give float64", "add.type = F64"),
    ("xor does not take float32", "add.op = 'xor'"),
    ("plus is not an operation", "add.op = 'plus'"),
    ("for a yield, got", "branch.then.yields = []"),
    ("for a condition", "branch.condition = load"),
    ("for the indices of x", "load.indices = ()"),
    ("for a loop's first values", "loop.inits = [ir.integer(0)]"),
    ("flag is no bool", "loop.alive = 0"),
    ("may end early", "loop.reverse, loop.index.count = True, None"),
    ("input x is written", "store.array, store.indices = load.array, (ir.integer(0),)"),
]


@pytest.mark.parametrize(("message", "fault"), FAULTS)
def test_the_checker_rejects(message, fault):
    program = positive_sum()
    check_program(program)
    loop, load, less, branch, add, store = ir.walk(*program.body.statements)
    exec(fault, globals(), locals())
    with pytest.raises(MalformedProgram, match=f"after a pass: .*{message}"):
        check_program(program, "a pass")


def test_every_pass_is_checked(monkeypatch):
    monkeypatch.setattr(Builder, "convert", lambda self, value, type_: value)
    with pytest.raises(MalformedProgram):
        kernel_from("def loop(x, k):\n    return x * k", "(),()->()")(np.ones(2), np.arange(2))


def test_each_row_is_whole():
    for name, row in OPERATIONS.items():
        assert len(row.partials) in (0, len(row.operands)), name
        for spellings in (row.llvm, row.cuda):
            assert not isinstance(spellings, tuple) or len(spellings) == len(row.kinds), name


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def run(value, known):
    """What the builder's code gives."""
    if isinstance(value, Compute) and value not in known:
        known[value] = wrapped(OPERATIONS[value.op].exact(*(run(a, known) for a in value.args)))
    return value.value if isinstance(value, Const) else known[value]


@pytest.mark.parametrize("seed", range(4))
def test_folds_intervals_and_proofs_hold_for_every_input(seed):
    """Random integer code, on small ranges and on ranges where it wraps, against brute force."""
    chooser, proofs = random.Random(seed), 0
    ops = ["add", "sub", "add", "sub", "mul", "neg", "abs", "min", "max", "and", "mod", "floordiv"]
    for _ in range(150):
        starts = chooser.choices([-3, -1, 0, 0, 1, ir.INT_MIN, ir.INT_MAX - 3, 2**62], k=2)
        builder, inputs = Builder(), [Value(INT, "", start, start + 3) for start in starts]
        points = list(itertools.product(*(range(start, start + 4) for start in starts)))
        # Each value, with what it should be at each point.
        pool = [(x, [point[k] for point in points]) for k, x in enumerate(inputs)]
        pool += [(ir.integer(k), [k] * len(points)) for k in chooser.sample(range(-2, 4), 2)]
        alive = set(range(len(points)))

        def apply(op, *args, builder=builder):
            exact, columns = OPERATIONS[op].exact, zip(*(arg[1] for arg in args), strict=True)
            return builder.op(op, *(arg[0] for arg in args)), [wrapped(exact(*c)) for c in columns]

        for _ in range(8):
            op, (a, b) = chooser.choice([*ops, "select", "assume"]), chooser.choices(pool, k=2)
            test = apply(chooser.choice(["lt", "le", "eq", "ne"]), *chooser.choices(pool, k=2))
            if op == "assume":
                holds = chooser.random() < 0.5
                builder.assume(test[0], holds)
                alive &= {k for k, truth in enumerate(test[1]) if truth == holds}
                continue
            if op in ("mod", "floordiv"):
                alive &= {k for k, divisor in enumerate(b[1]) if divisor}
            args = (test, a, b) if op == "select" else (a, b)[: len(OPERATIONS[op].operands)]
            pool.append(apply(op, *args))
        for (value, expected), k in itertools.product(pool, alive):
            assert run(value, dict(zip(inputs, points[k], strict=True))) == expected[k]
            assert value.low <= expected[k] <= value.high
        for (a, ones), (b, others) in itertools.product(pool[4:], pool):
            for offset in (0, -1):
                if builder.proves(ranges.difference(a, b, offset)):
                    proofs += 1
                    assert all(ones[k] - others[k] + offset >= 0 for k in alive)
    assert proofs > 1000


def test_what_a_branch_learns_stays_in_it():
    builder, i = Builder(), Value(INT)
    with builder.inside(Block()):
        builder.assume(builder.op("le", 0, i))
        inner = builder.op("add", i, 5)
        assert builder.proves(ranges.form(i))
    assert not builder.proves(ranges.form(i))
    assert builder.op("add", i, 5) is not inner


def test_an_undefined_value_never_stands_in_for_a_zero():
    builder, condition = Builder(), Value(BOOL)
    zero, undefined, work = Const(0, F32), ir.Undefined(F32), Compute("neg", (Value(F32),), F32)
    for a, b in itertools.permutations([zero, undefined]):
        assert builder.select(condition, a, b) is zero
        assert builder.join(condition, Block([work], [a]), Block([], [b])) == [zero]


def test_constants_fold_as_compiled_code_rounds_them():
    builder, x = Builder(), Value(F32)
    assert builder.op("add", Const(2**24, F32), 1.0).value == 2**24
    assert builder.op("div", Const(-1, F64), 0.0).value == -math.inf
    assert builder.convert(builder.convert(x, F64), F32) is x
    assert builder.convert(builder.convert(Value(F64), F32), F64).args[0].type == F32
    assert builder.convert(builder.convert(Value(INT), F64), F32).args[0].type == F64
    table = Array("table", "input", INT, INT, (ir.integer(2),), data=np.array([4, 7]))
    assert builder.load(table, [ir.integer(1)]).value == 7
    assert isinstance(builder.load(table, [ir.integer(2)]), ir.Load)


# Each index would be in range, but for wrapping or for a fact that does not hold where it is used.
UNPROVEN = [
    ("x[k + 1] if 0 <= k and k + 1 < len(x) else 0.0", ir.INT_MAX),
    ("x[2 * k] if 0 <= k and 2 * k < len(x) else 0.0", 2**62),
    ("x[abs(k)] if abs(k) < len(x) else 0.0", ir.INT_MIN),
    ("x[-k] if k <= 0 and -k < len(x) else 0.0", ir.INT_MIN),
    ("x[k] if k >= 0 or k < len(x) else 0.0", 40),
    ("0.0 if k < 0 and k >= len(x) else x[k]", 40),
    ("x[k % (len(x) + 1)]", 40),
    ("x[min(k, len(x) - 1)]", -41),
    ("x[max(k, 0) & 63]", 40),
]


@pytest.mark.parametrize(("expression", "k"), UNPROVEN)
def test_an_index_that_only_seems_safe_is_checked(expression, k):
    kernel = kernel_from(f"def loop(x, k):\n    return {expression}", "(n),()->()")
    with pytest.raises(IndexError):
        kernel(np.ones(40), np.array([k]))


def test_a_guarded_division_is_not_run_ahead_of_its_guard(schedule):
    kernel = kernel_from("def loop(a, b):\n    return a // b if b != 0 else -7", "(),()->()")
    a, b = np.array([5, ir.INT_MIN, 9, -9] * 4), np.array([0, -1, 2, 2] * 4)
    assert kernel(a, b).tolist() == [-7, ir.INT_MIN, 4, -5] * 4


def test_nans_of_two_signs_are_two_constants():
    text = "def loop(x):\n    return math.copysign(x, math.nan), math.copysign(x, -math.nan)"
    assert [r.item() for r in kernel_from(text, "()->(),()")(np.ones(1))] == [1, -1]
