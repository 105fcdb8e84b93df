"""All that follows from a call's shapes, strides and types, worked out once and kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._dtypes import HALVES
from lanewise._hosts import outs, pieces
from lanewise._hosts.library import Runner
from lanewise._hosts.outline import Outline
from lanewise._hosts.results import allocator, check_room
from lanewise._operator import Call, Operator, Options, Path, Recast, Summed
from lanewise._signature import MAX_SIZE


class Plan(Outline):
    def __init__(
        self, operator: Operator, call: Call, targets: Sequence[Any] | None, summed: Summed
    ) -> None:
        super().__init__(operator, call, summed)
        library, traits = self.library, operator.traits
        results = list(zip(self.shapes, self.dtypes, strict=True))
        for target, (shape, dtype) in zip(targets or (), results, strict=False):
            outs.check(library, operator, target, shape, dtype)
        self.path: Path | None = None
        self.recast: Recast | None = None
        self.overlaps: outs.Overlap | None = None
        self.piece = 0
        self.on_gpu = library.on_gpu(call.inputs[0])
        if not self.compiles:
            self._check_room(targets)
            return
        if max([*self.sizes.values(), math.prod(self.batch)]) > MAX_SIZE:
            raise MemoryError(
                f"{operator.name}: expected at most 2**48 items and sizes of at most 2**48, "
                f"got a batch of {self.batch} with sizes {self.sizes}"
            )
        if traits.promotes != "floats" and len(self.shapes) == 1 and 0 in self.shapes[0]:
            # A built-in has nothing to do, however many empty items there are.
            self.path = lambda _, out: out
        elif traits.choose_path and not any(self.summed) and all(0 not in s for s in self.shapes):
            chosen = traits.choose_path(call, self.batch, self.sizes)
            self.path, self.recast = (
                (None, chosen) if isinstance(chosen, Recast) else (chosen, None)
            )
        self.float_names = list(self.specializer.generic.floats)
        self.allocate = allocator(self, call.inputs)
        self.runners: dict[bool, Runner] = {}
        if targets and all(
            outs.is_direct(library, target, *result)
            for target, result in zip(targets, results, strict=True)
        ):
            is_elementwise = traits.ufunc and not any(operator.signature.inputs)
            in_place = range(len(call.inputs) if is_elementwise else 0)
            self.overlaps = outs.Overlap(library, call.inputs, targets, in_place)
        if not any(self.summed) and not self.on_gpu:
            self._plan_pieces(call.inputs, targets)
        self._check_room(targets)

    def _check_room(self, targets: Sequence[Any] | None) -> None:
        if not targets and not self.on_gpu:
            check_room(self)

    def _plan_pieces(self, inputs: Sequence[Any], targets: Sequence[Any] | None) -> None:
        library, operator = self.library, self.operator
        self.converts = self.path is not None and (
            self.dtype in HALVES
            or any(own != self.dtype for own in self.input_dtypes)
            or any(map(library.is_swapped, inputs))
        )
        if not (targets or self.converts):
            return
        piece = pieces.items_in_piece(operator, inputs, self.batch, self.shapes)
        if piece and all(
            tuple(target.shape) == shape and outs.has_separate_cells(library, target)
            for target, shape in zip(targets or (), self.shapes, strict=False)
        ):
            # A piece may overwrite its own items, but not the first input if errors read it again.
            ranks = {len(core) for core in operator.signature.outputs}
            in_place = [
                k
                for k, core in enumerate(operator.signature.inputs)
                if ranks == {len(core)} and (k or not operator.traits.explain)
            ]
            self.piece = piece
            self.pieces_overlap = outs.Overlap(library, inputs, targets or (), in_place)

    def run(
        self, inputs: Sequence[Any], targets: Sequence[Any] | None, options: Options
    ) -> Sequence[Any]:
        library, direct = self.library, None
        if targets and self.overlaps and not self.overlaps(library.addresses([*inputs, *targets])):
            direct = targets
        if self.piece and (self.converts or direct is None):
            finished = self._run_pieces(inputs, targets, options)
            if finished is not None:
                return finished
        try:
            if self.compiles and self.path is None:
                results = direct or self.allocate()
                arrays, floats = [*inputs, *results], []
                for name in self.float_names:
                    floats.append(options[name] if name in options else self.options[name])
                runner = self.runners.get(not direct)
                if runner is None:
                    runner = self.runners[not direct] = self._prepare(arrays)
                runner(arrays, floats)
            else:
                results = self._run_path(self._call(inputs, options), direct)
        except Exception as error:
            explain = self.operator.traits.explain
            fuller = explain(self._call(inputs, options), error) if explain else error
            if fuller is error:
                raise
            raise fuller from None
        if targets is None or results is targets:
            return results
        for target, result in zip(targets, results, strict=True):
            if result is not target:
                library.assign(target, result)
        return targets

    def _call(self, inputs: Sequence[Any], options: Options) -> Call:
        options = {**self.options, **options} if options else self.options
        return Call(self.library, inputs, options, self.dtype)

    def _run_pieces(
        self, inputs: Sequence[Any], targets: Sequence[Any] | None, options: Options
    ) -> Sequence[Any] | None:
        """None if the batch must run whole: for an overlap, or an error that lists its items."""
        if targets and self.pieces_overlap(self.library.addresses([*inputs, *targets])):
            return None
        results, call = targets or self.allocate(), self._call(inputs, options)
        try:
            pieces.run_in_pieces(self.operator, call, results, self.batch, self.piece)
        except np.linalg.LinAlgError:
            if self.operator.traits.explain is None:
                raise
            return None
        return results

    def _prepare(self, arrays: Sequence[Any]) -> Runner:
        if self.operator.traits.foreign:
            return self.operator.traits.foreign.prepare(self)
        if self.recast is None:
            return self.library.prepare(self.job(arrays), arrays[0])
        if self.recast.first is None:
            return self._prepare_recast(self.recast, arrays)
        place, operator = self.recast.first
        first = Plan(operator, self._call([arrays[place]], {}), None, ())

        def replaced(arrays: Sequence[Any], floats: Sequence[float]) -> list[Any]:
            options = dict(zip(self.float_names, floats, strict=True)) if floats else {}
            made = first.run([arrays[place]], None, options)
            return [*arrays[:place], *made, *arrays[place + 1 :]]

        second = self._prepare_recast(
            self.recast, [*arrays[:place], *first.allocate(), *arrays[place + 1 :]]
        )
        return lambda arrays, floats: second(replaced(arrays, floats), ())

    def _prepare_recast(self, recast: Recast, arrays: Sequence[Any]) -> Runner:
        views = recast.views(*arrays)
        assert self.library.addresses(views) == self.library.addresses(arrays)
        job = Outline(recast.operator, self._call(views[:-1], {})).job(views)
        return self.library.prepare(job, arrays[0])

    def _run_path(self, call: Call, direct: Sequence[Any] | None) -> Sequence[Any]:
        if self.path is not None:
            return [self.path(call, (direct or self.allocate())[0])]
        fallback = self.operator.traits.fallback
        assert fallback is not None
        try:
            return [fallback(call)]
        except (TypeError, AttributeError) as error:
            if "object" not in self.input_dtypes or str(error).startswith(self.operator.name):
                raise
            name = self.operator.parameters.inputs[self.input_dtypes.index("object")]
            raise TypeError(
                f"{self.operator.name}: expected {name} to hold numbers, "
                f"got other objects ({error})"
            ) from None
