"""Compiles a job's kernels once, and launches them for each call. It knows no array library."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise._bounded import cached_property
from lanewise._compiler.failure import Failure
from lanewise._compiler.ir import BOOL, F32, F64, INT
from lanewise._devices.cuda import graphs, reductions
from lanewise._devices.cuda.packs import VECTOR_BYTES
from lanewise._devices.cuda.prelude import with_prelude
from lanewise._devices.cuda.schedule import schedules_of
from lanewise._devices.cuda.source import Alignment, Kernel, write_kernel
from lanewise._devices.cuda.warp import BLOCK_THREADS
from lanewise._devices.cuda.widening import widen
from lanewise._devices.job import MAX_SCRATCH_BYTES, Job, item_error, scratch_error
from lanewise._dtypes import ITEMSIZE

MAX_THREADS = 2**27
# A kernel that needs memory for each thread gets about as many threads as a large GPU runs at once.
MAX_THREADS_WITH_MEMORY = 2**18
WORKSPACE_BYTES = 2**28

_WORD_FORMATS = {BOOL: "?7x", INT: "q", F32: "f4x", F64: "d"}

# Called as a `cupy.RawKernel` is: (blocks, threads in a block, arguments).
RawKernel = Callable[[tuple[int], tuple[int], tuple[Any, ...]], None]
# What a call passes, by the keys of its kernels' parameters.
Given = dict[Hashable, Any]


class Device(NamedTuple):
    """All that a launch needs from outside. Everything happens on the caller's current stream.

    load          (source, the kernel's name) -> the kernel
    allocate      (length) -> an unset int64 array, which `tolist` brings to the host
    address       (array) -> its first byte
    is_capturing  () -> whether the stream is being captured into a CUDA graph
    """

    load: Callable[[str, str], RawKernel]
    allocate: Callable[[int], Any]
    address: Callable[[Any], int]
    is_capturing: Callable[[], bool]


class _EarlyExit(NamedTuple):
    """Where and why a kernel gave up. `why` and `payload` are as in `body.Exit`."""

    kernel: _LoadedKernel
    item: int
    why: Failure | int
    payload: tuple[Any, ...]


def kernels_of(job: Job, alignment: Alignment) -> list[Kernel]:
    copies, schedules = _copies(job), schedules_of(job, alignment is not Alignment.BYTE)
    return [
        write_kernel(job, schedule, k, alignment, copies) for k, schedule in enumerate(schedules)
    ]


def source_of(job: Job) -> str:
    """The text of all the job's kernels, as it is for arrays whose addresses are well aligned."""
    job, _ = widen(job)
    kernels = kernels_of(job, Alignment.VECTOR if _has_whole_strides(job) else Alignment.BYTE)
    return with_prelude("\n\n".join(kernel.text for kernel in kernels))


def _summed(job: Job) -> list[int]:
    return [k for k, summed in enumerate(job.summed, len(job.program.inputs)) if summed]


def _copies(job: Job) -> dict[int, reductions.Copies]:
    return {k: copies for k in _summed(job) if (copies := reductions.copies_of(job, k))}


def _has_whole_strides(job: Job) -> bool:
    return not any(s % ITEMSIZE[x.dtype] for x in job.layouts for s in (*x.batch, *x.core))


class Launch:
    def __init__(self, job: Job, device: Device) -> None:
        job, roundings = widen(job)
        self.job, self.device = job, device
        self._roundings = {k: Launch(rounding, device) for k, rounding in roundings.items()}
        self._items, self._whole_strides = job.items, _has_whole_strides(job)
        self._sizes = [ITEMSIZE[layout.dtype] for layout in job.layouts]
        self._loaded: dict[Alignment, list[_LoadedKernel]] = {}
        copies = _copies(job)
        self._summed = [_SummedOutput(job, k, copies.get(k), device) for k in _summed(job)]

    def __call__(self, addresses: Sequence[int], floats: Sequence[float]) -> None:
        if not self._roundings:
            self._compute(addresses, floats)
            return
        stand_ins = {k: self.device.allocate(each.job.items) for k, each in self._roundings.items()}
        places = list(addresses)
        for k, stand_in in stand_ins.items():
            places[k] = self.device.address(stand_in)
        self._compute(places, floats)
        for k, rounding in self._roundings.items():
            rounding([places[k], addresses[k]], ())

    def _compute(self, addresses: Sequence[int], floats: Sequence[float]) -> None:
        kernels = self._kernels_for(self._alignment(addresses)) if self._items else []
        if self.device.is_capturing():
            for kernel in kernels:
                kernel.prepare_for_capture()
        # A worker that runs out of scratch says so, and the call starts again with more.
        capacities = {each: [region.capacity for region in each.kernel.regions] for each in kernels}
        sizes = {array: n for each in kernels for array, n in each.kernel.temporaries.items()}
        temporaries = {array: kernels[0].allocate(size) for array, size in sizes.items()}
        while True:
            places = list(addresses)
            spaces = [output.begin(places) for output in self._summed]
            given: Given = {array: self.device.address(x) for array, x in temporaries.items()}
            given.update((("address", k), address) for k, address in enumerate(places))
            given.update((("option", k), option) for k, option in enumerate(floats))
            early = self._run(kernels, given, capacities)
            if early is None:
                break
            if isinstance(early.why, Failure):
                raise item_error(self.job, early.why, early.payload, early.item)
            early.kernel.grow(capacities[early.kernel], early.why, early.payload[0])
        for output, space in zip(self._summed, spaces, strict=True):
            output.finish(space, addresses)

    def _run(
        self,
        kernels: list[_LoadedKernel],
        given: Given,
        capacities: dict[_LoadedKernel, list[int]],
    ) -> _EarlyExit | None:
        """Runs the kernels in order, and gives the early exit of the lowest item, if there is one.

        After a failure the earlier items go on, since one of them may fail in a later kernel.
        """
        lowest, items = None, self._items
        for kernel in kernels:
            if items and (early := kernel.run(items, given, capacities[kernel])):
                lowest, items = early, early.item
        return lowest

    def _alignment(self, addresses: Sequence[int]) -> Alignment:
        if not self._whole_strides:
            return Alignment.BYTE
        if not any(address % VECTOR_BYTES for address in addresses):
            return Alignment.VECTOR
        is_split = any(a % size for a, size in zip(addresses, self._sizes, strict=True))
        return Alignment.BYTE if is_split else Alignment.ELEMENT

    def _kernels_for(self, alignment: Alignment) -> list[_LoadedKernel]:
        if alignment not in self._loaded:
            kernels = kernels_of(self.job, alignment)
            self._loaded[alignment] = [
                _LoadedKernel(self.job.name, each, self.device) for each in kernels
            ]
        return self._loaded[alignment]


class _LoadedKernel:
    """One kernel on the device, with the arguments that are the same for every call."""

    def __init__(self, name: str, kernel: Kernel, device: Device) -> None:
        self.name, self.kernel, self.device = name, kernel, device
        self._raw = device.load(with_prelude(kernel.text), kernel.name)
        self._units_per_item, self._lanes = kernel.units_per_item, kernel.schedule.lanes
        parameters = [(np.dtype(each.dtype).type, each.key) for each in kernel.parameters]
        self._fixed = [cast(key) if isinstance(key, int) else None for cast, key in parameters]
        self._given = [(k, *pair) for k, pair in enumerate(parameters) if self._fixed[k] is None]

    @cached_property
    def _clear_word(self) -> Launch:
        return Launch(reductions.zeroing(1, INT), self.device)

    def run(self, items: int, given: Given, capacities: list[int]) -> _EarlyExit | None:
        kernel, device = self.kernel, self.device
        units = -(-items * self._units_per_item // kernel.pack)
        workers = min(units, self._max_workers(capacities))
        given = {**given, "items": items, "units": units, "workers": workers}
        spaces = [
            self.allocate(workers * capacity * region.itemsize)
            for region, capacity in zip(kernel.regions, capacities, strict=True)
        ]
        for k, space in enumerate(spaces):
            given["space", k], given["capacity", k] = device.address(space), capacities[k]
        if not kernel.exits:
            self._launch(workers, given)
            return None
        words = given["record_words"] = kernel.record_words
        lowest, records = device.allocate(1), self.allocate(8 * workers * words)
        given["lowest"], given["records"] = device.address(lowest), device.address(records)
        self._clear_word([given["lowest"]], ())
        self._launch(workers, given)
        # This waits for the stream. The word is 0, or the complement of the lowest failed unit.
        (complement,) = lowest.tolist()
        if not complement:
            return None
        unit = ~complement
        number, *payload = records[unit % workers * words :][:words].tolist()
        why, types = kernel.exits[number]
        formats = "".join(_WORD_FORMATS[type_] for type_ in types)
        values = struct.unpack_from(f"<{formats}", struct.pack(f"<{len(payload)}q", *payload))
        return _EarlyExit(self, unit // self._units_per_item, why, values)

    def prepare_for_capture(self) -> None:
        """Raises if the host must read this kernel's outcome, which a graph cannot do."""
        if not self.kernel.exits:
            graphs.keep_loaded(self._raw)
            return
        why = self.kernel.exits[0][0]
        if not isinstance(why, Failure):
            cause = "learn whether its scratch memory, whose size depends on the data, was enough"
        else:
            where = f" at\n{why.location}" if why.location else ""
            cause = f"learn whether to raise {why.kind.__name__}{where}"
        raise graphs.capture_error(self.name, cause)

    def grow(self, capacities: list[int], number: int, wanted: int) -> None:
        most = MAX_SCRATCH_BYTES // self.kernel.regions[number].itemsize
        if wanted >= most:
            raise self._out_of_memory()
        capacities[number] = min(max(wanted, 4 * capacities[number]), most - 1)

    def _max_workers(self, capacities: list[int]) -> int:
        if not capacities and not self.kernel.exits:
            return MAX_THREADS // self._lanes
        each = sum(n * x.itemsize for n, x in zip(capacities, self.kernel.regions, strict=True))
        return max(min(MAX_THREADS_WITH_MEMORY // self._lanes, WORKSPACE_BYTES // max(each, 1)), 1)

    def _launch(self, workers: int, given: Given) -> None:
        arguments = list(self._fixed)
        # An option past float32's range becomes infinity.
        with np.errstate(over="ignore"):
            for position, cast, key in self._given:
                arguments[position] = cast(given[key])
        blocks = -(-workers * self._lanes // BLOCK_THREADS)
        self._raw((blocks,), (BLOCK_THREADS,), tuple(arguments))

    def allocate(self, size: int) -> Any:
        try:
            return self.device.allocate(max(-(-size // 8), 1))
        except MemoryError as error:
            raise self._out_of_memory() from error

    def _out_of_memory(self) -> MemoryError:
        return scratch_error(self.name, "the GPU's free memory")


class _SummedOutput:
    """Zeroes an output that the items add to, and adds up its copies afterwards if it has any."""

    def __init__(
        self, job: Job, number: int, copies: reductions.Copies | None, device: Device
    ) -> None:
        self.number, self.device = number, device
        dtype = job.layouts[number].dtype
        cells = reductions.cells_of(job, number) * (copies.count if copies else 1)
        self._words = -(-cells * ITEMSIZE[dtype] // 8)
        self._clear = Launch(reductions.zeroing(cells, dtype), device)
        self._add_up = Launch(copies.adding_up, device) if copies else None

    def begin(self, addresses: list[int]) -> Any:
        """Points `addresses` at the copies, if there are any, and returns their memory."""
        space = None
        if self._add_up:
            space = self.device.allocate(self._words)
            addresses[self.number] = self.device.address(space)
        self._clear([addresses[self.number]], ())
        return space

    def finish(self, space: Any, addresses: Sequence[int]) -> None:
        if self._add_up:
            self._add_up([self.device.address(space), addresses[self.number]], ())
