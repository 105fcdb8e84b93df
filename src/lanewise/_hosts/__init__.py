"""Who owns the arrays of a call. No library but NumPy is imported until its arrays are seen."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._hosts.base import Host
from lanewise._hosts.containers import SEQUENCES, arrays_in
from lanewise._hosts.numpy import NUMPY, repeat
from lanewise._operator import Callee, Options
from lanewise._operator.options import is_source

_NEUTRAL = (bool, int, float, complex, *SEQUENCES, range, np.generic, type(None))
# A call with only these types goes straight to that host. PyTorch's adds itself when it loads.
# They are tuples, since PyTorch 2.6 cannot trace a search of a set.
USUAL_TYPES: list[tuple[tuple[type, ...], Host]] = [((np.ndarray, float, int), NUMPY)]
_LABELS = {"numpy": "NumPy", "torch": "PyTorch", "cupy": "CuPy", "dask": "Dask", "jax": "JAX"}
_OWNERS = {
    ("cupy", "ndarray"): "cupy",
    ("dask", "Array"): "dask",
    ("jax", "Tracer"): "jax",
    # The arrays of `lw.verify`, `lw.vjp` and `lw.jvp`, which bring their own host.
    ("lanewise", "Probe"): "probe",
    ("lanewise", "Tracked"): "probe",
}


def apply(callee: Callee, inputs: Sequence[Any], out: Any, options: Options) -> Any:
    """The one call path."""
    if out is None and inputs and type(inputs[0]) is np.ndarray:
        callee = callee.current()
        result = repeat(callee, inputs, options)
        if result is not None:
            return result
    operands = inputs if out is None else (*inputs, *out) if type(out) is tuple else (*inputs, out)
    return host_of(callee.name, operands).call(callee, inputs, out, options)


def bind_functions(
    callee: Callee, inputs: Sequence[Any], options: Options
) -> tuple[Callee, dict[str, Any]]:
    """Move the options that are not plain data, such as functions, into the kernel's source."""
    functions = {name: value for name, value in options.items() if is_source(value)}
    if functions:
        callee = host_of(callee.name, inputs).with_functions(callee, functions)
    return callee, {name: value for name, value in options.items() if name not in functions}


def host_of(function: str, operands: Sequence[Any]) -> Host:
    for kinds, host in USUAL_TYPES:
        for operand in operands:
            if type(operand) not in kinds:
                break
        else:
            return host
    libraries = {
        _library_of(type(operand)) for operand in operands if not isinstance(operand, _NEUTRAL)
    }
    if "torch" not in libraries and any(map(_holds_followed_tensors, operands)):
        libraries.add("torch")
    if "torch" not in libraries and any(map(_holds_tracers, operands)):
        libraries.add("jax")
    if "probe" in libraries:
        own: Host = next(x.host for x in operands if _library_of(type(x)) == "probe")
        return own
    if "dask" in libraries or "jax" in libraries:
        libraries.discard("numpy")
    if len(libraries) > 1:
        found = " and ".join(sorted(_LABELS[library] for library in libraries))
        raise TypeError(
            f"{function}: expected arrays of one library, got {found}; convert one side yourself, "
            "for instance with torch.as_tensor or cupy.asarray"
        )
    if "torch" in libraries:
        from lanewise._hosts.torch import TORCH

        return TORCH
    if "cupy" in libraries:
        from lanewise._hosts.cupy import CUPY

        return CUPY
    if "dask" in libraries:
        from lanewise._hosts.dask import DASK

        return DASK
    if "jax" in libraries:
        from lanewise._hosts.jax import JAX

        return JAX
    return NUMPY


def _holds_followed_tensors(operand: Any) -> bool:
    """Other tensors in a list are only numbers, which NumPy reads."""
    if not isinstance(operand, SEQUENCES) or "torch" not in sys.modules:
        return False
    items = arrays_in(operand)
    if not any(_library_of(kind) == "torch" for kind in set(map(type, items))):
        return False
    from lanewise._hosts.torch.conversion import must_stay_tensors

    return must_stay_tensors(items)


def _holds_tracers(operand: Any) -> bool:
    if not isinstance(operand, SEQUENCES) or "jax" not in sys.modules:
        return False
    return any(_library_of(kind) == "jax" for kind in set(map(type, arrays_in(operand))))


def _library_of(kind: type) -> str:
    # `torch.compile` can follow this for a `Parameter`, but not a walk over its bases.
    if hasattr(kind, "__torch_dispatch__") and hasattr(kind, "untyped_storage"):
        return "torch"
    for base in kind.__mro__:
        owner = _OWNERS.get((base.__module__.partition(".")[0], base.__name__))
        if owner is not None:
            return owner
    return "numpy"
