"""Write the loop for one item; run it across SIMD lanes, cores, CUDA threads and Dask workers."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from lanewise._compiler.primitives import detach, grid
from lanewise._devices.cpu.forking import no_fork as _no_fork
from lanewise._devices.cpu.parallel.threads import get_num_threads, set_num_threads
from lanewise._errors import KernelError, SingularMatrixError
from lanewise._hosts.companions import join_companions as _join_companions
from lanewise._kernel import Kernel, kernel
from lanewise._linearize import jvp, vjp

# These are imported on first use, so that a program pays only for the families that it calls.
_FAMILIES = {
    "_ops.elementwise": "add divide multiply subtract",
    "_ops.geometry": "cross length normalize vecdot",
    "_ops.gram": "gram_triangle",
    "_ops.linalg": (
        "cholesky det eigh eigvalsh expm inv pinv polar qr slogdet solve_lstsq svd svdvals"
    ),
    "_ops.matmul": "matmul",
    "_ops.similarity": "cosine_similarity paired_cosine",
    "_ops.solve": "solve solve_vectors",
    "_ops.transform": "transform transform_points",
    "_ops.triangle": "pack_triangle unpack_triangle",
    "_search": "cosine_pairs cosine_topk pairs topk",
    "_taichi": "from_taichi",
    "_verify": "verify",
}

if TYPE_CHECKING:
    from lanewise._ops.elementwise import add, divide, multiply, subtract
    from lanewise._ops.geometry import cross, length, normalize, vecdot
    from lanewise._ops.gram import gram_triangle
    from lanewise._ops.linalg import (
        cholesky,
        det,
        eigh,
        eigvalsh,
        expm,
        inv,
        pinv,
        polar,
        qr,
        slogdet,
        solve_lstsq,
        svd,
        svdvals,
    )
    from lanewise._ops.matmul import matmul
    from lanewise._ops.similarity import cosine_similarity, paired_cosine
    from lanewise._ops.solve import solve, solve_vectors
    from lanewise._ops.transform import transform, transform_points
    from lanewise._ops.triangle import pack_triangle, unpack_triangle
    from lanewise._search import cosine_pairs, cosine_topk, pairs, topk
    from lanewise._taichi import from_taichi
    from lanewise._verify import verify
else:

    def __getattr__(name):
        for family, names in _FAMILIES.items():
            if name in names.split():
                with _no_fork:
                    module = _import_module(f"lanewise.{family}")
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


__version__ = "0.2.0"

__all__ = [
    "Kernel",
    "KernelError",
    "SingularMatrixError",
    "add",
    "cholesky",
    "cosine_pairs",
    "cosine_similarity",
    "cosine_topk",
    "cross",
    "det",
    "detach",
    "divide",
    "eigh",
    "eigvalsh",
    "expm",
    "from_taichi",
    "get_num_threads",
    "gram_triangle",
    "grid",
    "inv",
    "jvp",
    "kernel",
    "length",
    "matmul",
    "multiply",
    "normalize",
    "pack_triangle",
    "paired_cosine",
    "pairs",
    "pinv",
    "polar",
    "qr",
    "set_num_threads",
    "slogdet",
    "solve",
    "solve_lstsq",
    "solve_vectors",
    "subtract",
    "svd",
    "svdvals",
    "topk",
    "transform",
    "transform_points",
    "unpack_triangle",
    "vecdot",
    "verify",
    "vjp",
]

_join_companions()
