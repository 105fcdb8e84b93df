"""Which dimensions of each operand are its core axes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import permutations
from typing import Any

from lanewise._signature import Core, Size

Dims = tuple[Hashable, ...]


def listed(function: str, keyword: str, given: Any, count: int | None) -> list[Dims]:
    """`input_core_dims` or `output_core_dims`, checked."""
    if not isinstance(given, list | tuple) or not all(isinstance(d, list | tuple) for d in given):
        raise TypeError(
            f"{function}: expected {keyword} to hold a list of names for each operand, "
            f"such as [['time'], []], got {given!r}"
        )
    if count is not None and len(given) != count:
        raise ValueError(f"{function}: expected {count} lists in {keyword}, got {len(given)}")
    return [_distinct(function, keyword, dims) for dims in given]


def picked(function: str, dim: Any, present: Sequence[Dims | None]) -> list[Dims]:
    """Each labelled input takes those of `dim` that it has, in the order of `dim`."""
    chosen = _distinct(function, "dim", dim if isinstance(dim, list | tuple) else [dim])
    known = tuple(dict.fromkeys(name for dims in present for name in dims or ()))
    for name in chosen:
        if name not in known:
            raise ValueError(f"{function}: expected dim to be among {known}, got {name!r}")
    return [tuple(name for name in chosen if name in (dims or ())) for dims in present]


def check_inputs(
    function: str,
    names: Sequence[str],
    cores: Sequence[Core],
    present: Sequence[Dims | None],
    chosen: Sequence[Dims],
) -> None:
    for name, core, dims, own in zip(names, cores, present, chosen, strict=True):
        if dims is not None and (len(own) != len(core) or not set(own) <= set(dims)):
            raise ValueError(
                f"{function}: expected {len(core)} of the dimensions {dims} of {name} as its core "
                f"axes, got {own}; name them in dim, or for each input in input_core_dims"
            )
        stray = [d for d in dims or () if d not in own and any(d in other for other in chosen)]
        if stray:
            raise ValueError(
                f"{function}: expected {stray[0]!r} to be a core axis of every input that has it, "
                f"got a batch axis of {name}; rename one of them"
            )


def check_roles(
    function: str, names: Sequence[str], cores: Sequence[Core], chosen: Sequence[Dims]
) -> None:
    """With `dim` in the wrong order, a square matrix would meet a vector along the wrong axis."""
    roles = [dict(zip(own, core, strict=False)) for own, core in zip(chosen, cores, strict=True)]
    for (name, ours), (other, theirs) in permutations(zip(names, roles, strict=True), 2):
        for dim, size in ours.items():
            if theirs.get(dim, size) != size and size in theirs.values():
                raise ValueError(
                    f"{function}: expected {dim!r} to be the same core axis in {name} and {other}, "
                    f"got {size} and {theirs[dim]}; list dim in the signature's order, or give "
                    "input_core_dims"
                )


def of_outputs(
    function: str, inputs: Sequence[Core], chosen: Sequence[Dims], outputs: Sequence[Core]
) -> list[Dims]:
    """An output's axis takes the name that its size has in the inputs, if that is beyond doubt."""
    known: dict[Size, dict[Hashable, None]] = {}
    for core, own in zip(inputs, chosen, strict=True):
        for size, dim in zip(core, own, strict=False):
            known.setdefault(size, {})[dim] = None
    found = []
    for k, core in enumerate(outputs):
        left = {size: list(known.get(size, ())) for size in core}
        is_clear = all(len(dims) == core.count(size) for size, dims in left.items())
        dims = tuple(left[size].pop(0) for size in core) if is_clear else ()
        if len(set(dims)) != len(core):
            raise ValueError(
                f"{function}: expected output_core_dims, since the inputs do not say what to call "
                f"the core axes ({', '.join(map(str, core))}) of output {k}, got none"
            )
        found.append(dims)
    return found


def unaligned(cores: Sequence[Core], chosen: Sequence[Dims]) -> set[Hashable]:
    """The dimensions that stand for different sizes, as the times of two series in "(n),(m)"."""
    sizes: dict[Hashable, set[Size]] = {}
    for core, own in zip(cores, chosen, strict=True):
        for size, dim in zip(core, own, strict=False):
            sizes.setdefault(dim, set()).add(size)
    return {dim for dim, own in sizes.items() if len(own) > 1}


def _distinct(function: str, keyword: str, dims: Sequence[Hashable]) -> Dims:
    if not all(isinstance(name, Hashable) for name in dims) or len(set(dims)) != len(dims):
        raise ValueError(f"{function}: expected different names in {keyword}, got {dims!r}")
    return tuple(dims)
