"""Writes the files that a version of lanewise makes, and the answers that it gives for them.

PYTHONPATH=<that version's src> python tests/storage/make_stored_files.py released
"""

import json
import os
import pickle
import sys
from pathlib import Path
from types import ModuleType

import torch

import lanewise as lw


def imported(name):
    """By a relative path, since a kernel stores the name of its file."""
    module = sys.modules[name] = ModuleType(name)
    exec(compile(Path(f"{name}.py").read_text(), f"{name}.py", "exec"), vars(module))
    return module


def main(folder):
    stored, taichi = imported("stored_kernels"), imported("stored_taichi")
    calls, model = stored.calls(), stored.Model()
    found = {name: stored.answers(*call) for name, call in calls.items()}
    found["model"] = stored.answers(model, [stored.X], {})
    lines = (f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in found.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (folder / "calls.pickle").write_bytes(pickle.dumps(calls))
    (folder / "oldest_protocol.pickle").write_bytes(pickle.dumps(calls["own backward"], 0))
    searches = lw.cosine_topk(stored.X, k=1), lw.cosine_pairs(stored.X, threshold=-1)
    (folder / "searches.pickle").write_bytes(pickle.dumps(searches))
    wrapped = lw.from_taichi(taichi.doubled, "()->()", reference=stored.closure(2, (1, 0)))
    wrapped.register_backward(stored.straight_through)
    (folder / "taichi.pickle").write_bytes(pickle.dumps(wrapped))
    torch.save(model, folder / "model.pt")


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    main(Path(sys.argv[1]))
