"""The benchmarks' own checks can fail, and a partial run keeps the other results."""

import shutil

import pytest

import lanewise as lw
from benchmarks import report
from benchmarks.measure import Row
from benchmarks.public.inputs import between
from benchmarks.public.sample import Function, Sample
from benchmarks.public.trial import Trial, WrongResult


def halve(x):
    return x / 2


def test_a_run_replaces_only_its_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "RESULTS", shutil.copy(report.RESULTS, tmp_path / "results.csv"))
    others = [row for row in report.load() if row.group != "nearby"]
    report.save([Row("nearby", "new", "lanewise", "ours", 0.5)])
    *kept, new = report.load()
    assert kept == others
    assert (new.case, new.seconds) == ("new", 0.5)
    assert f"{lw.get_num_threads()} threads" in new.machine


def test_a_public_function_with_one_wrong_item_is_caught():
    trial = Trial("halve", halve, Function("halve", "()->()", [between(1, 2)]))
    trial.run()
    trial.expected[0][-1] *= 1 + 1e-7
    with pytest.raises(WrongResult, match="item 36"):
        trial.run()


def test_a_signature_must_suit_the_plain_function():
    with pytest.raises(ValueError, match="returns shapes"):
        Trial("halve", halve, Function("halve", "(n)->(n-1)", [between(1, 2, 3)]))


def test_a_list_of_public_functions_must_follow_the_rule():
    def listing(path):
        return Sample("colours", ["colorsys"], [Function(path.partition(".")[2], "", [])])

    first, second, *_ = listing("").candidates()
    assert listing(first).chosen()[0][0] == first
    with pytest.raises(ValueError, match="the rule chooses"):
        listing(second).chosen()
