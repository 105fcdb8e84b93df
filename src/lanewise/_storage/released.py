"""Opens the pickles of lanewise 0.1.0, which call `Kernel(source, signature, traits)`.

They also name `Source`, `Refused`, `Signature`, `Formula`, `grid`, `_OwnBackward`, the classes of
`_taichi` and the built-in functions. If one of those moves, its old name belongs here.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from lanewise import _operator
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


vars(_operator)["Traits"] = Traits
_search = sys.modules["lanewise._ops.search"] = ModuleType("lanewise._ops.search")
vars(_search)["__getattr__"] = lambda name: getattr(sys.modules.get("lanewise._search"), name)
