"""Exported graphs are stored data: those that earlier versions wrote must keep their answers."""

import io
import json
import lzma
import math
from pathlib import Path

import exported_models
import pytest
import torch
from torch.testing import assert_close

import lanewise as lw
from lanewise._hosts.lookup import find
from lanewise._hosts.torch.graph import Spec

FOLDER = Path(__file__).parent / "exported"


@pytest.mark.parametrize("name", ["kernels", "own_backward", "builtins", "derivatives"])
def test_a_graph_of_0_1_0_gives_its_answers(name):
    file = io.BytesIO(lzma.decompress((FOLDER / "0.1.0" / f"{name}.pt2.xz").read_bytes()))
    extra = {"record": ""}
    module = torch.export.load(file, extra_files=extra).module()
    record = json.loads(extra["record"])
    found = exported_models.answers(module, **record["call"])
    for (dtype, values), (stored_dtype, stored) in zip(found, record["answers"], strict=True):
        assert dtype == stored_dtype
        assert_close(values, stored, rtol=1e-6, atol=1e-6)


def test_the_spec_is_the_documented_one_and_survives_a_file():
    model = exported_models.Model(lambda x, y, _: exported_models.bent_distance(x, y, skip=1))
    inputs, file = exported_models.inputs(), io.BytesIO()
    torch.export.save(torch.export.export(model, inputs), file)
    program = torch.export.load(file)
    (text,) = (n.args[0] for n in program.graph.nodes if "lanewise" in str(n.target))
    spec = json.loads(text)
    assert spec.pop("operator").startswith("bent_distance#")
    assert spec == {
        "version": 1,
        "options": {"scale": 1.0, "skip": 1, "signed": False},
        "dtype": "float64",
        "summed": [],
        "latest": True,
        "results": ["float64"],
    }
    assert_close(program.module()(*inputs), model(*inputs))


def test_options_keep_their_types():
    options = {"a": None, "b": 'it\'s "so"', "c": (1, (2.0, True), ()), "d": -math.inf, "e": 2**62}
    spec = Spec(find("normalize.direction"), options, "float32", ((-1,),), False)
    assert repr(Spec.parse(spec.text([]))) == repr(spec)


def test_a_graph_from_a_newer_version_is_refused():
    lw.length(torch.ones(3))
    with pytest.raises(RuntimeError, match=r"format 1 or older, got format 2.*upgrade lanewise"):
        torch.ops.lanewise.call('{"version": 2, "anything": []}', [torch.ones(3)])
