"""`Kernel.explain`: how a call will run, in a few lines."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence

import numpy as np

from lanewise._compiler import ir
from lanewise._devices.cpu.advice import find_slow_lines, scratch_bytes
from lanewise._devices.cpu.compiling import JobDispatch
from lanewise._devices.cpu.dispatch import Dispatch
from lanewise._devices.cpu.launch import Launch
from lanewise._devices.cpu.parallel import threads
from lanewise._devices.cpu.ragged import Ragged
from lanewise._devices.cpu.scheduling.traversal import MIN_SLICE_STEPS
from lanewise._devices.job import Job
from lanewise._dtypes import ITEMSIZE
from lanewise._hosts.plan import Plan

_WORTH_THREADS = 40 * MIN_SLICE_STEPS


def explanation(plan: Plan, job: Job, on_gpu: bool) -> str:
    count = math.prod(plan.batch)
    sizes = "".join(f", {name} = {size:,}" for name, size in plan.sizes.items())
    types = " and ".join(dict.fromkeys(plan.input_dtypes))
    lines = [f"{job.name}: {count:,} item{'s' * (count != 1)} of {types}{sizes}"]
    results = zip(plan.shapes, plan.dtypes, strict=True)
    made = sum(math.prod(s) * (ITEMSIZE.get(own) or np.dtype(own).itemsize) for s, own in results)
    if on_gpu:
        lines += ['schedule: CUDA threads; source("cuda", ...) shows how they share the work']
        lines += [f"memory: {_amount(made)} of results"]
    elif job.items:
        lines += _on_cpu(Launch(job), made)
    return "\n".join(lines)


def _on_cpu(launch: Launch, made: int) -> Iterator[str]:
    job, uneven = launch.job, launch.uneven
    main, how = _main_dispatch(launch)
    lanes, bits = main.config.lanes, 8 * launch.target.vector_bytes
    if lanes:
        yield f"schedule: an item in each lane{how}"
        yield f"lanes: {main.config.width} items at a time, in {bits}-bit vectors"
    else:
        has_axes = any(array.shape for array in job.program.arrays)
        yield f"schedule: {'one item at a time' if has_axes else 'a plain loop over items'}{how}"
        yield f"lanes: {bits}-bit vectors along {'its inner loops' if has_axes else 'the batch'}"
    most = min(main.slices, threads.allowed())
    if main.slices > 1:
        yield f"threads: up to {most}, which share {main.slices} slices"
    elif launch.work < _WORTH_THREADS or uneven:
        yield "threads: 1, since the call is short"
    else:
        yield "threads: 1, since nothing here can be shared out; give more items, or use lw.grid"
    allocs = (n for n in ir.walk(*job.program.body.statements) if isinstance(n, ir.Alloc))
    scratch = sum(scratch_bytes(node, launch.guesses, lanes) for node in allocs)
    extra = f"about {_amount(scratch)} of scratch for each thread" if scratch else "no scratch"
    yield f"memory: {_amount(made)} of results, and {extra}"
    whole = launch.undivided("within") if main.parts is not None else main
    findings = find_slow_lines(whole.program, whole.config, launch.guesses)
    for location, advice in findings:
        yield f"slow: {os.path.basename(location.file)}, line {location.line}: {location.text}"
        yield f"    {advice}"
    if not findings:
        yield "slow: no line stands out"


def _main_dispatch(launch: Launch) -> tuple[JobDispatch, str]:
    how = ""
    dispatches: Sequence[Dispatch] = launch.dispatches
    if isinstance(launch.uneven, Ragged):
        how, dispatches = "; unusually long groups are set aside", [launch.uneven.tries[0][0]]
    elif launch.uneven:
        how, dispatches = ", with its long loops cut into parts", launch.uneven.dispatches
    elif any(own.parts is not None for own in dispatches):
        how = ", with its grid cut into parts"
    main = max(dispatches, key=lambda own: own.slices)
    assert isinstance(main, JobDispatch)
    return main, how


def _amount(size: float) -> str:
    power = min(int(math.log10(max(size, 1))) // 3, 3)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB')[power]}"
