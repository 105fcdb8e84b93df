"""Opens the pickles of lanewise 0.1.0, which call `Kernel(source, signature, traits)`.

They also name `Source`, `Refused`, `Signature`, `Formula`, `grid`, the classes of `_taichi` and the
built-in functions. If one of those moves, its old name belongs here.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from lanewise._operator import Route, Routes, Typing


class Traits:
    out_dtypes: tuple[str | None, ...] | None
    backward: Any
    foreign: Any

    def upgraded(self) -> tuple[Typing, Routes, Any]:
        """The kernel's typing, its routes and the function given to `register_backward`."""
        routes = Routes(external=self.foreign and Route(self.foreign))
        backward = self.backward and self.backward.__self__.function
        return Typing(out_dtypes=self.out_dtypes), routes, backward


class _OwnBackward:
    """A pickle holds its two methods, bound to an instance that has the user's `function`."""

    def backward(self) -> None: ...

    forward = backward


class _Search(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in ("cosine_topk", "cosine_pairs", "TopK", "Pairs"):
            raise AttributeError(name)
        return getattr(import_module("lanewise._search"), name)


def install_old_names() -> None:
    vars(sys.modules["lanewise._operator"])["Traits"] = Traits
    vars(sys.modules["lanewise._kernel"])["_OwnBackward"] = _OwnBackward
    sys.modules["lanewise._ops.search"] = _Search("lanewise._ops.search")
