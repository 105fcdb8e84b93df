"""What a kernel can tell of a call without running its machine code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._devices.cpu.forking import no_fork
from lanewise._devices.job import Job
from lanewise._hosts import bind_functions, host_of, seeding
from lanewise._hosts.plan import Plan
from lanewise._operator import Call, Callee, Operator, Options
from lanewise._signature import Core


def reference_results(callee: Callee, inputs: Sequence[Any], options: Options) -> Any:
    operator, (host, arrays, bound, dtype) = _call_of(callee, inputs, options)
    with no_fork:
        from lanewise._reference import run_reference

    plain = [host.to_numpy(array) for array in arrays]
    outputs = run_reference(operator, plain, bound, dtype.replace("bfloat16", "float32"))
    results = [host.from_numpy(output, arrays[0]) for output in outputs]
    if dtype == "bfloat16":
        results = [host.astype(r, dtype) if host.dtype_of(r) == "float32" else r for r in results]
    return results[0] if len(results) == 1 else tuple(results)


def explained(callee: Callee, inputs: Sequence[Any], options: Options) -> str:
    with no_fork:
        from lanewise._kernel.explaining import explanation

    return explanation(*_planned(callee, inputs, options))


def generated_source(callee: Callee, target: str, inputs: Sequence[Any], options: Options) -> str:
    if target not in ("ir", "llvm", "asm", "cuda"):
        raise ValueError(f"source: expected target 'ir', 'llvm', 'asm' or 'cuda', got {target!r}")
    _, job, _ = _planned(callee, inputs, options)
    if target == "ir":
        from lanewise._compiler.printer import format_program

        return format_program(job.program)
    if target == "cuda":
        from lanewise._devices.cuda.launch import source_of

        return source_of(job)
    from lanewise._devices.cpu.launch import Launch

    return Launch(job).source(assembly=target == "asm")


def output_cores(callee: Callee, options: Options, inputs: Sequence[Any]) -> tuple[Core, ...]:
    operator, call = _call_of(callee, inputs, options)
    dtypes = tuple(map(call.host.dtype_of, call.inputs))
    return operator.completed(dtypes, call.dtype, call.options).signature.outputs


def _planned(callee: Callee, inputs: Sequence[Any], options: Options) -> tuple[Plan, Job, bool]:
    """The last says whether the call is on a GPU."""
    operator, call = _call_of(callee, inputs, options)
    plan = Plan(operator, call, None, ())
    return plan, plan.job([*call.inputs, *plan.allocate()]), call.host.on_gpu(call.inputs[0])


def _call_of(callee: Callee, inputs: Sequence[Any], options: Options) -> tuple[Operator, Call]:
    if "out" in options:
        raise TypeError(
            f"{callee.name}: expected no out= for reference, source or explain, which write to "
            "no array, got one"
        )
    callee, options = bind_functions(callee, inputs, options)
    host = host_of(callee.name, inputs)
    operator, arrays = host.convert(callee.current(), inputs)
    operator, arrays, options = seeding.seeded(host, operator, arrays, options)
    call = Call(host, arrays, operator.bind(options), host.dtype_for(operator, arrays))
    return operator, call
