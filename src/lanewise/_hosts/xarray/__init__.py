"""`DataArray`s, by their dimensions' names. The arrays inside them go to their own host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import xarray as xr

from lanewise._hosts.named import DIM_KEYWORDS
from lanewise._hosts.xarray import dimensions
from lanewise._hosts.xarray.dimensions import Dims
from lanewise._signature import Core, Signature


def by_names(
    function: str,
    names: Sequence[str],
    signature: Signature,
    call: Callable[[Sequence[Any]], Any],
    inputs: Sequence[Any],
    keywords: dict[str, Any],
    infer: Callable[[Sequence[Any]], Sequence[Core]] | None = None,
) -> Any:
    """`call` takes plain inputs. So does `infer`, which gives outputs that a signature lacks."""
    labelled = [k for k, x in enumerate(inputs) if isinstance(x, xr.DataArray)]
    _check(function, names, inputs, keywords)
    cores = signature.inputs
    chosen = _core_dims(function, names, cores, inputs, keywords)
    apart = dimensions.unaligned(cores, chosen)
    join = xr.get_options()["arithmetic_join"]
    aligned = xr.align(*(inputs[k] for k in labelled), join=join, exclude=apart, copy=False)

    def plain(arrays: Sequence[Any]) -> list[Any]:
        own = dict(zip(labelled, arrays, strict=True))
        return [own.get(k, x) for k, x in enumerate(inputs)]

    outputs: Sequence[Core] = signature.outputs
    if infer is not None and not outputs:
        outputs = infer(plain([x.data for x in aligned]))
    is_told = "output_core_dims" in keywords
    if is_told:
        wanted = dimensions.listed(function, "output_core_dims", keywords["output_core_dims"], None)
    else:
        wanted = dimensions.of_outputs(function, cores, chosen, outputs)
    batch = {
        d for k, x in zip(labelled, aligned, strict=True) for d in x.dims if d not in chosen[k]
    }
    if clash := [dim for dims in wanted for dim in dims if dim in batch]:
        raise ValueError(
            f"{function}: expected output_core_dims to differ from the batch's dimensions, "
            f"got {clash[0]!r}"
        )
    kinds = []

    def run(*arrays: Any) -> Any:
        results = call(plain(arrays))
        each = results if isinstance(results, tuple) else (results,)
        ranks = [y.ndim - len(batch) for y in each]
        if ranks != [len(dims) for dims in wanted]:
            raise ValueError(
                f"{function}: expected names for {ranks} axes of the outputs, besides the batch's, "
                f"got {wanted}; give output_core_dims, and make each input that has batch axes "
                "a DataArray"
            )
        kinds.append(type(results))
        return results

    # xarray would hold an output's axis to the length of an input's of the same name.
    unnamed = [[object() for _ in dims] for dims in wanted]
    results = xr.apply_ufunc(
        run,
        *aligned,
        input_core_dims=[chosen[k] for k in labelled],
        output_core_dims=unnamed,
        exclude_dims=apart,
        dask="allowed",
    )
    finished = []
    for n, y in enumerate(results if isinstance(results, tuple) else [results]):
        y = y.rename(dict(zip(unnamed[n], wanted[n], strict=True)))
        # Where a dimension stands for several sizes, only the output's own size may label it.
        roles = set(zip(wanted[n], outputs[n] if n < len(outputs) else (), strict=False))
        for k, x in zip(labelled, aligned, strict=True):
            foreign = {
                d for d, size in zip(chosen[k], cores[k], strict=True) if (d, size) not in roles
            }
            y = _with_core_coordinates(y, x, chosen[k], foreign & apart)
        like = next((x.dims for x in aligned if set(x.dims) == set(y.dims)), None)
        finished.append(y if is_told or like is None else y.transpose(*like))
    if len(finished) == 1:
        return finished[0]
    return getattr(kinds[0], "_make", tuple)(finished)


def _check(
    function: str, names: Sequence[str], inputs: Sequence[Any], keywords: dict[str, Any]
) -> None:
    for name in keywords:
        if name not in DIM_KEYWORDS:
            raise TypeError(f"{function}: expected no {name}= beside dimensions' names, got one")
    if ("dim" in keywords) == ("input_core_dims" in keywords):
        found = "both" if "dim" in keywords else "neither"
        raise TypeError(f"{function}: expected dim or input_core_dims, got {found}")
    for name, x in zip(names, inputs, strict=True):
        if isinstance(x, xr.Dataset | xr.Variable):
            raise TypeError(
                f"{function}: expected {name} to be a DataArray or a plain array, got a "
                f"{type(x).__name__}; use Dataset.map, or xarray.DataArray({name})"
            )
    if not any(isinstance(x, xr.DataArray) for x in inputs):
        found = " and ".join(type(x).__name__ for x in inputs)
        raise TypeError(
            f"{function}: expected a DataArray among the inputs, since dimensions are named, "
            f"got {found}; choose axes by position instead"
        )


def _core_dims(
    function: str,
    names: Sequence[str],
    cores: Sequence[Core],
    inputs: Sequence[Any],
    keywords: dict[str, Any],
) -> list[Dims]:
    """An input that is no `DataArray` has its core axes last, and no names for them."""
    present = [x.dims if isinstance(x, xr.DataArray) else None for x in inputs]
    if "dim" in keywords:
        chosen = dimensions.picked(function, keywords["dim"], present)
        dimensions.check_inputs(function, names, cores, present, chosen)
        dimensions.check_roles(function, names, cores, chosen)
        return chosen
    given = keywords["input_core_dims"]
    if isinstance(given, list | tuple) and all(x is None for x in inputs[len(given) :]):
        given = [*given, *[()] * (len(inputs) - len(given))]
    told = dimensions.listed(function, "input_core_dims", given, len(inputs))
    chosen = [() if dims is None else own for dims, own in zip(present, told, strict=True)]
    dimensions.check_inputs(function, names, cores, present, chosen)
    return chosen


def _with_core_coordinates(result: Any, source: Any, core: Dims, excluded: set[Any]) -> Any:
    """Those of the source's coordinates along its core axes that still fit."""
    dropped = [
        name
        for name, along in source.coords.items()
        if name in result.coords
        or set(along.dims).isdisjoint(core)
        or any(d in excluded or result.sizes.get(d) != n for d, n in along.sizes.items())
    ]
    return result.assign_coords(source.drop_vars(dropped).coords)
