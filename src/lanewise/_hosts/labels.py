"""Warns where labelled inputs meet by position, and their own library would have aligned them."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from lanewise._hosts.containers import SEQUENCES, arrays_in, packages_of, warn

# For each input, the names of its last axes. Axes of one name meet, and the others broadcast.
Cores = Sequence[Sequence[Any]]

# The functions that look at their arrays before they choose an operator, and so a signature.
_CORES: dict[str, Cores] = {
    "matmul": ("nk", "km"),
    "solve": ("nc", "nk"),
    "transform_points": ("rn", "n"),
    "unpack_triangle": ("p", "n"),
    **dict.fromkeys(("cosine_similarity", "cosine_topk", "cosine_pairs"), ("nd", "md")),
    "topk": ("nd", "md", "nm"),
    "pairs": ("nd", "md"),
}


class _Axis(NamedTuple):
    dimension: Any
    labels: Any


def check_labels(
    function: str, names: Sequence[str], operands: Sequence[Any], cores: Cores | None = None
) -> None:
    """With no `cores`, a function that is not listed above works along an axis unknown here."""
    if "pandas" not in sys.modules and "polars" not in sys.modules and "pyarrow" not in sys.modules:
        return
    cores = cores or _CORES.get(function)
    earlier: list[tuple[str, list[_Axis], dict[Any, list[_Axis]]]] = []
    for k, (name, operand) in enumerate(zip(names, operands, strict=True)):
        if type(operand) is np.ndarray:
            continue
        is_list = isinstance(operand, SEQUENCES)
        items = arrays_in(operand) if is_list else [operand]
        kinds = {kind for kind, item in {type(x): x for x in items}.items() if _axes(item)}
        for number, axes in enumerate(_axes(x) for x in items if type(x) in kinds):
            core = list(cores[k]) if cores else []
            if cores and len(axes) == 1 and len(core) > 1 and not is_list and len(cores) == 2:
                # One vector in place of a matrix has the axis that the two operands share.
                core = [size for size in core if size in cores[1 - k]]
            roles = _by_role(axes, core)
            for other, other_axes, other_roles in earlier:
                if not cores and len(axes) != len(other_axes):
                    problem = _problem({0: other_axes}, {0: axes})
                else:
                    problem = _problem(other_roles, roles)
                if problem:
                    both = f"the items of {name}" if other == name else f"{other} and {name}"
                    warn(f"{function}: {both} have {problem}")
                    return
            if not number:
                earlier.append((name, axes, roles))


def _axes(operand: Any) -> list[_Axis]:
    packages = packages_of(operand)
    if "xarray" in packages and hasattr(operand, "dims"):
        indexes = getattr(operand, "indexes", {})
        return [_Axis(dimension, indexes.get(dimension)) for dimension in operand.dims]
    if "pandas" in packages:
        return [_Axis(None, index) for index in getattr(operand, "axes", ())]
    if not packages.isdisjoint(("polars", "pyarrow")) and hasattr(type(operand), "columns"):
        if hasattr(type(operand), "collect"):
            return []
        columns = operand.column_names if "pyarrow" in packages else operand.columns
        return [_Axis(None, None), _Axis(None, columns)]
    return []


def _by_role(axes: Sequence[_Axis], core: Sequence[Any]) -> dict[Any, list[_Axis]]:
    """An axis's role is its size's name in the core, or else its place from the batch's end."""
    roles = [*range(len(core) - len(axes), 0), *map(str, core)]
    found = defaultdict(list)
    for role, axis in zip(roles[-len(axes) :], axes, strict=True):
        found[role].append(axis)
    return found


def _problem(first: dict[Any, list[_Axis]], second: dict[Any, list[_Axis]]) -> str | None:
    named = [{a.dimension for axes in each.values() for a in axes} for each in (first, second)]
    shared = (named[0] & named[1]) - {None}
    for role in first.keys() & second.keys():
        sides = first[role], second[role]
        ours, theirs = ([axis.dimension for axis in side] for side in sides)
        is_paired = len(ours) == len(theirs)
        differ = ours != theirs if is_paired else set(ours).isdisjoint(theirs)
        if differ and not shared.isdisjoint(ours + theirs):
            return (
                "the same dimension names in another order, but they meet by position; "
                "align them first, with .transpose() or xarray.broadcast()"
            )
        pairs = zip(*sides, strict=True) if is_paired else product(*sides)
        if any(_is_reordered(a.labels, b.labels) for a, b in pairs):
            return (
                "the same labels in another order, but they meet by position; "
                "align them first, with .reindex() or .reindex_like(), or select columns by name"
            )
    return None


def _is_reordered(a: Any, b: Any) -> bool:
    if a is None or b is None or len(a) != len(b) or not len(a):
        return False
    if isinstance(a, list) or isinstance(b, list):
        return list(a) != list(b) and set(a) == set(b)
    if a.nlevels != b.nlevels or a.equals(b) or a[0] not in b or b[0] not in a:
        return False
    return bool(a.isin(b).all() and b.isin(a).all())
