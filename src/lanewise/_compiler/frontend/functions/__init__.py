"""The functions that cannot be written in the kernel language, and so build IR themselves."""

import importlib
import pkgutil

from lanewise._compiler.frontend import library


def register_all() -> None:
    """Each file here and in the library lists its functions as it is imported."""
    for package, path in ((__name__, __path__), (library.__name__, library.__path__)):
        for module in pkgutil.iter_modules(path):
            importlib.import_module(f"{package}.{module.name}")
