"""Kernels are compiled from source, so a frozen program needs ours, and that of its own."""

import site
import sysconfig
from pathlib import Path
from typing import Any

from PyInstaller.log import getLogger

# Each is frozen only if the program imports it, with the parts that we then import on first use.
_OPTIONAL = {
    "cloudpickle": [],
    "cupy": ["cupyx"],
    "cupyx": [],
    "dask": ["dask.array"],
    "distributed": [],
    "IPython": [],
    "jax": ["jax.experimental.custom_partitioning", "jax.extend.core"],
    "PyInstaller": [],
    "scipy": [],
    "taichi": [],
    "torch": [],
    "tqdm": ["tqdm.auto"],
    "xarray": [],
}

module_collection_mode = "pyz+py"
excludedimports = list(_OPTIONAL)


def hook(api: Any) -> None:
    graph, package = api.module_graph, Path(api.__file__).parent
    for path in package.rglob("*.py"):
        parts = path.relative_to(package.parent).with_suffix("").parts
        if "pyinstaller" not in parts:
            api.add_imports(".".join(parts).removesuffix(".__init__"))
    for name, needed in _OPTIONAL.items():
        if graph.find_node(name) is not None:
            api.add_imports(*needed)
    for node in _modules_with_kernels(graph):
        getLogger(__name__).info("lanewise: including the source of %s", node.filename)
        if type(node).__name__ == "Script":
            api.add_datas([(node.filename, ".")])
        else:
            api.set_module_collection_mode(node.identifier, "pyz+py")


def _modules_with_kernels(graph: Any) -> list[Any]:
    """Those that import lanewise, and the program's own that they import, for their helpers."""
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    found, pending = [], list(graph.incoming(graph.find_node("lanewise")))
    while pending:
        node = pending.pop()
        is_source = node is not None and str(node.filename).endswith((".py", ".pyw"))
        if is_source and node not in found and node.identifier.partition(".")[0] != "lanewise":
            found.append(node)
            imported = filter(None, graph.outgoing(node))
            pending += [own for own in imported if not str(own.filename).startswith(installed)]
    return found
