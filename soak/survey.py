"""Runs the tests with no mutant, to learn which pass, how long each takes and what it reaches."""

import ast
import os
import time
from collections import defaultdict
from pathlib import Path

import coverage
import pytest

from soak import workspace
from soak.isolation import Death, reports_of
from soak.mutations import FOLDERS

# The others test libraries around the compiler, and most start processes or clusters.
TESTS = (
    "tests/compiler",
    "tests/devices",
    "tests/fuzzing",
    "tests/hosts/torch/test_torch_kernels.py",
    "tests/kernel",
    "tests/numpy_library",
    "tests/ops",
)
OPTIONS = (
    "-q",
    "-p",
    "no:cacheprovider",
    "-p",
    "no:xdist",
    "-m",
    "not gpu",
    "--tb=no",
)


def quietly(arguments, plugin):
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    return pytest.main([*OPTIONS, *arguments], [plugin])


def cpu_seconds():
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


class _Tracer:
    def __init__(self, tree):
        folders = [str(tree / folder) for folder in FOLDERS]
        self.coverage = coverage.Coverage(data_file=None, config_file=False, source=folders)
        self.seconds, self.failed = {}, set()
        self.translated, self.test = defaultdict(set), None

    def pytest_collection_modifyitems(self, items):
        """The long tests of the devices take most of an hour."""
        items[:] = [
            i for i in items if not i.get_closest_marker("soak") or "/devices/" not in i.nodeid
        ]

    def pytest_sessionstart(self):
        """Code in the kernel language is translated and never run, so coverage cannot see it."""
        from lanewise._compiler.frontend.values import Frame

        def noting(frame, name, value):
            object.__setattr__(frame, name, value)
            if name == "node" and hasattr(frame, "source"):
                self.translated[frame.source.file, getattr(value, "lineno", 0)].add(self.test)

        Frame.__setattr__ = noting

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.coverage.switch_context(item.nodeid)
        self.test, start = item.nodeid, cpu_seconds()
        # The long tests are here for the library, and would take twice as long under coverage.
        if is_long := item.get_closest_marker("soak"):
            self.coverage.stop()
        result = yield
        if is_long:
            self.coverage.start()
        self.seconds[item.nodeid] = round(cpu_seconds() - start, 3)
        return result

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed.add(report.nodeid)


def _trace(tree, file):
    """A process for each file, so that no test finds its work done by those of another."""
    tracer = _Tracer(tree)
    with tracer.coverage.collect():
        quietly([file], tracer)
    data, lines = tracer.coverage.get_data(), defaultdict(lambda: defaultdict(list))
    measured = data.measured_files()
    for path in measured:
        for line, tests in data.contexts_by_lineno(path).items():
            for test in tests:
                lines[test][os.path.relpath(path, tree)].append(line)
    for (path, line), tests in tracer.translated.items():
        for test in tests if path in measured else ():
            lines[test][os.path.relpath(path, tree)].append(line)
    yield {
        test: {"seconds": seconds, "passes": test not in tracer.failed, "lines": dict(lines[test])}
        for test, seconds in tracer.seconds.items()
    }


def survey(tree):
    """By test. A file that is as it was at the last survey of this source is not run again."""
    journal = workspace.Journal("survey")
    source = workspace.digest(*(path for f in FOLDERS for path in (tree / f).rglob("*.py")))
    known, tests = {row["key"]: row["tests"] for row in journal.rows}, {}
    for place in TESTS:
        for path in [tree / place] if place.endswith(".py") else (tree / place).rglob("test_*.py"):
            key = source + workspace.digest(path)
            if key not in known:
                (known[key],) = reports_of(_trace, tree, str(path), patience=2 * 3600)
                if isinstance(known[key], Death):
                    raise SystemExit(f"{path}: {known[key].cause} with no mutant")
                journal.add(key=key, tests=known[key])
            tests |= known[key]
    return tests


def _first_line(statement):
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])


def _using(tests, mutant, statement):
    targets = [n for target in getattr(statement, "targets", ()) for n in ast.walk(target)]
    names = {node.id for node in targets if isinstance(node, ast.Name)}
    uses = {
        path.as_posix(): {
            node.lineno
            for node in ast.walk(ast.parse(path.read_text()))
            if getattr(node, "id", getattr(node, "attr", None)) in names
        }
        for path in Path(mutant.file).parent.glob("*.py")
    }
    return [
        name
        for name, test in tests.items()
        if test["passes"]
        and any(lines.intersection(test["lines"].get(file, ())) for file, lines in uses.items())
    ]


def reaching(tests, mutant, text):
    """The tests that pass and that run the mutant's statement.

    For a statement that runs on import, they are those that run a use of the name that it sets, or
    else anything in its file.
    """
    nodes = [
        node
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.stmt) and _first_line(node) <= mutant.line <= node.end_lineno
    ]
    in_body = any(isinstance(n, ast.FunctionDef) and n.body[0].lineno <= mutant.line for n in nodes)
    passing = {
        name: test["lines"].get(mutant.file, ()) for name, test in tests.items() if test["passes"]
    }
    lines = {mutant.line, nodes[-1].lineno} if in_body else set()
    if isinstance(nodes[-1], ast.FunctionDef):
        lines = set(range(nodes[-1].body[0].lineno, nodes[-1].end_lineno + 1))
    for found in (
        [name for name, reached in passing.items() if lines.intersection(reached)],
        [] if in_body else _using(tests, mutant, nodes[0]),
        [name for name, reached in passing.items() if reached],
    ):
        if found:
            return found
    return list(passing)
