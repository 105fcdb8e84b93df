"""Libraries that must be told of lanewise before they are used, whichever is imported first."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from lanewise._devices.cpu.parallel import threads
from lanewise._hosts.lookup import import_builtins


def _join_torch(_: ModuleType) -> None:
    """`torch.export.load` looks our operator up. Only a call refuses a PyTorch that is too old."""
    with suppress(ImportError):
        import lanewise._hosts.torch  # noqa: F401
    # A first use might come while `torch.export` has replaced some of Python's own functions.
    import_builtins()


def _join_threadpoolctl(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "lanewise"
        # It finds pools by the loaded shared libraries. We have none, but NumPy's is there.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return threads.get_num_threads()

        def set_num_threads(self, count: int) -> None:
            threads.set_num_threads(min(max(count, 1), threads.MAX_THREADS))

        def get_version(self) -> Any:
            return sys.modules["lanewise"].__version__

    threadpoolctl.register(Controller)


class _AfterImport:
    """An import finder that finds nothing itself, and calls a function once a module has run."""

    def __init__(self, waiting: dict[str, Callable[[Any], None]]) -> None:
        self.waiting = waiting

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        join = self.waiting.pop(name, None)
        if join is None:
            return None
        try:
            spec = find_spec(name)
        finally:
            # The caller may only be asking whether the module exists.
            self.waiting[name] = join
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self.waiting)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, waiting: dict[str, Callable[[Any], None]]) -> None:
        self._loader, self._waiting = loader, waiting

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if join := self._waiting.pop(module.__name__, None):
            join(module)


def join_companions() -> None:
    waiting: dict[str, Callable[[Any], None]] = {}
    for name, join in (("torch", _join_torch), ("threadpoolctl", _join_threadpoolctl)):
        if (module := sys.modules.get(name)) is None:
            waiting[name] = join
        else:
            join(module)
    if waiting:
        sys.meta_path.insert(0, _AfterImport(waiting))
