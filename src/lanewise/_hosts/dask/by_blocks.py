"""One call on Dask arrays, as one task for each block of its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import dask.array as da
from dask.array.utils import meta_from_array
from dask.base import tokenize

from lanewise._dtypes import HALVES
from lanewise._hosts import seeding
from lanewise._hosts.base import SCALARS, Host
from lanewise._hosts.dask import chunks as cutting
from lanewise._hosts.dask.chunks import Label
from lanewise._hosts.dask.serialization import Serialized, serialize
from lanewise._hosts.dask.tasks import BlockCall
from lanewise._hosts.fallback import fallback_dtypes
from lanewise._operator import Call, Operator, Options
from lanewise._operator.abstract import AbstractCall


def by_blocks(
    host: Host,
    operator: Operator,
    operands: Sequence[Any],
    options: Options,
    seed: int | None,
) -> list[Any]:
    """`operands` are Dask arrays, and Python scalars, which each task is given as they are."""
    is_builtin = not operator.is_snapshot
    # Each task makes an ordinary call, which finds its own variant of the operator.
    sent = Serialized(operator.key) if is_builtin else serialize(operator)
    operator, arrays = host.convert(operator, operands)
    if all(a.ndim >= len(core) for a, core in zip(arrays, operator.signature.inputs, strict=True)):
        places = cutting.places_of(arrays, cutting.labels_of(operator, arrays))
        cutting.check_unknown(operator, arrays, places)
    shaped = [_ShapeDtype.of(array) for array in arrays]
    call = Call(host, shaped, operator.bind(options), host.dtype_for(operator, arrays))
    abstract = AbstractCall(operator, call)
    dtypes = abstract.dtypes if abstract.compiles else fallback_dtypes(operator, call)
    blocks = _Blocks(abstract.operator, operands, arrays, abstract)
    if seed is not None:
        if any(math.isnan(sum(blocks.chunks[label])) for label in blocks.batch[1:]):
            raise ValueError(
                f"{operator.name}: expected known chunk sizes on all batch axes but the first, "
                "since an item's draws follow from its place; call .compute_chunk_sizes() first"
            )
        whole = tuple(map(int, abstract.batch))
        abstract.options = {**call.options, seeding.SEED: seed, seeding.WHOLE_BATCH: whole}
    may_fail = not is_builtin or operator.routes.explain is not None
    if len(dtypes) > 1:
        return blocks.several_results(sent, may_fail, dtypes)
    return [blocks.one_result(sent, may_fail, dtypes[0])]


class _Unknown(int):
    """Stands for a size that `check_unknown` has let through. As 1, it broadcasts with any."""

    def __repr__(self) -> str:
        return "nan"


class _ShapeDtype(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any

    @staticmethod
    def of(array: Any) -> _ShapeDtype:
        shape = tuple(_Unknown(1) if math.isnan(n) else n for n in array.shape)
        return _ShapeDtype(shape, array.dtype)


class _Blocks:
    def __init__(
        self,
        operator: Operator,
        operands: Sequence[Any],
        arrays: Sequence[Any],
        abstract: AbstractCall,
    ) -> None:
        self.operator, self.operands, self.abstract = operator, operands, abstract
        like = next(x for x in operands if type(x) not in SCALARS)
        # A result's sample is cast from this one, which warns if that drops an imaginary part.
        self.like = like.real if like.dtype.kind == "c" else like
        self.batch: list[Label] = list(range(-len(abstract.batch), 0))
        self.labels = cutting.labels_of(operator, arrays)
        self.places = cutting.places_of(arrays, self.labels)
        self.summed = self._summed(arrays)
        cut = {*self.batch, *self.summed, *operator.signature.outputs[0]}
        whole = [
            cutting.joined(array, [axis for axis, label in enumerate(own) if label not in cut])
            for array, own in zip(arrays, self.labels, strict=True)
        ]
        self.arrays, self.chunks = cutting.aligned(whole, self.labels, self.places)

    def _summed(self, arrays: Sequence[Any]) -> list[Label]:
        """The axes that are too long to join, along which partial results are added instead."""
        return [
            size
            for size in self.operator.routes.divisible
            if size not in self.operator.signature.outputs[0]
            and any(
                math.isnan(arrays[k].shape[axis])
                or (arrays[k].numblocks[axis] > 1 and not cutting.fits_joined(arrays[k], [axis]))
                for k, axis in self.places[size]
            )
        ]

    def one_result(self, sent: Serialized, may_fail: bool, dtype: Any) -> Any:
        core, new_axes = self._core(0)
        if not self.summed:
            return self._calls(sent, may_fail, core, new_axes, dtype)
        wide = dtype
        if dtype in HALVES:
            wide, self.arrays = "float32", [array.astype("float32") for array in self.arrays]
        parts = self._calls(sent, may_fail, core, new_axes, wide)
        return parts.sum(tuple(range(-len(self.summed), 0)), dtype=wide).astype(dtype)

    def several_results(self, sent: Serialized, may_fail: bool, dtypes: Sequence[Any]) -> list[Any]:
        tuples = self._calls(sent, may_fail, [], {}, dtypes[0])
        results = []
        for k, dtype in enumerate(dtypes):
            core, new_axes = self._core(k)
            index = (*self.batch, *core)
            results.append(
                da.blockwise(
                    itemgetter(k),
                    _as_text(index),
                    tuples,
                    _as_text(self.batch),
                    name=f"{self.operator.name}-output-{tokenize(tuples.name, k)}",
                    new_axes=new_axes,
                    meta=meta_from_array(self.like, len(index), dtype),
                )
            )
        return results

    def _core(self, output: int) -> tuple[list[Label], dict[str, int]]:
        """The labels of an output's core axes, and the sizes of those that no input gives it."""
        labels: list[Label] = []
        new_axes = {}
        lengths = self.abstract.shapes[output][len(self.batch) :]
        for axis, size in enumerate(self.operator.signature.outputs[output]):
            if size in self.operator.routes.divisible:
                labels.append(str(size))
            else:
                labels.append(f"result {axis}")
                new_axes[f"result {axis}"] = lengths[axis]
        return labels, new_axes

    def _calls(
        self,
        sent: Serialized,
        may_fail: bool,
        core: Sequence[Label],
        new_axes: dict[str, int],
        dtype: Any,
    ) -> Any:
        arguments: list[Any] = []
        for operand, array, own in zip(self.operands, self.arrays, self.labels, strict=True):
            arguments += [operand, None] if type(operand) in SCALARS else [array, _as_text(own)]
        located = self.batch if may_fail else []
        for label in located:
            starts = cutting.block_starts(self.chunks[label], self.arrays, self.places[label])
            arguments += [starts, _as_text([label])]
        paired = [
            tuple((k, axis) for k, axis in own)
            for label, own in self.places.items()
            if len(own) > 1 and math.isnan(sum(self.chunks[label]))
        ]
        first = zip(self.arrays[0].shape, self.labels[0], strict=True)
        stretched = tuple(length == 1 for length, label in first if label in self.batch)
        options = self.abstract.options
        task = BlockCall(sent, options, len(located), tuple(paired), stretched, len(self.summed))
        index = (*self.batch, *core, *self.summed)
        sizes: dict[str, Any] = {
            str(label): 1 if label in self.summed else self.chunks[label]
            for label in index
            if label in self.chunks
        }
        # The name comes from their repr, since 1, 1.0 and True are equal, and so are 0.0 and -0.0.
        given = [x.name if isinstance(x, da.Array) else repr(x) for x in arguments]
        return da.blockwise(
            task,
            _as_text(index),
            *arguments,
            name=f"{self.operator.name}-{tokenize(sent.key, repr(options), given, index)}",
            new_axes=new_axes,
            adjust_chunks=sizes,
            align_arrays=False,
            meta=meta_from_array(self.like, len(index), dtype),
        )


def _as_text(labels: Sequence[Label]) -> tuple[str, ...]:
    """Dask sorts its indices, so they must be of one type."""
    return tuple(map(str, labels))
