"""Calls of kernels that draw random numbers.

The seed and each item's place in the batch become two more inputs. So a new seed compiles nothing,
and whatever later cuts, maps or differentiates the call keeps each item's draws.
"""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._compiler.draws import MASK
from lanewise._devices.job import batch_origin
from lanewise._hosts import outs, pieces
from lanewise._hosts.plan import Plan
from lanewise._operator import Call, HostProtocol, Operator, Options

# Keywords that no option can be called. The second is the whole batch, of which a call is a block.
SEED, WHOLE_BATCH = "<seed>", "<batch>"

# A larger batch runs in pieces, so that its places take no more memory than this many do.
_MAX_PLACES = 2**20


def call(host: Any, operator: Operator, inputs: Sequence[Any], out: Any, options: Options) -> Any:
    seed, options = take_seed(operator, options)
    if host.array_type is np.ndarray and "jax" in sys.modules:
        host, seed = _beside_jax(host, operator.name, seed)
    operator, arrays = host.convert(operator, inputs)
    batch = _batch_of(operator, arrays, options)
    is_plain = WHOLE_BATCH not in options and host.runs_directly(arrays, out)
    if is_plain and math.prod(batch) > _MAX_PLACES:
        seed = host.fresh_seed(operator.name, arrays[0]) if seed is None else seed
        seed = int(checked(operator.name, seed)) % 2**64
        results = _in_pieces(host, operator, arrays, out, options, seed, batch)
        if results is not None:
            return results[0] if len(results) == 1 else tuple(results)
    operator, arrays, options = _with_inputs(host, operator, arrays, options, seed, batch)
    return host.call(operator, arrays, out, options)


def seeded(
    host: HostProtocol, operator: Operator, arrays: Sequence[Any], options: Options
) -> tuple[Operator, list[Any], Options]:
    """The same call, of an operator that is a plain function of its inputs."""
    if not operator.draws:
        return operator, list(arrays), options
    seed, options = take_seed(operator, options)
    return _with_inputs(host, operator, arrays, options, seed, _batch_of(operator, arrays, options))


def take_seed(operator: Operator, options: Options) -> tuple[Any, dict[str, Any]]:
    """An option of the kernel's own that is called `seed` stays among the options."""
    rest = dict(options)
    seed = None if "seed" in operator.option_names else rest.pop("seed", None)
    return rest.pop(SEED, seed), rest


def checked(function: str, seed: Any) -> Any:
    """A Python int, or an integer array of another library, which may be traced."""
    dtype = str(getattr(seed, "dtype", "")).removeprefix("torch.")
    is_cell = dtype.startswith(("int", "uint")) and seed.ndim == 0
    if is_cell and not isinstance(seed, (np.ndarray, np.generic)):
        return seed
    if not is_cell and (isinstance(seed, bool) or not isinstance(seed, numbers.Integral)):
        found = f"{dtype} of shape {tuple(np.shape(seed))}" if dtype else type(seed).__name__
        raise TypeError(f"{function}: expected seed to be one integer or None, got {found}")
    if not 0 <= int(seed) < 2**64:
        raise ValueError(f"{function}: expected seed to be from 0 to 2**64 - 1, got {seed}")
    return int(seed)


def is_jax_key(seed: Any) -> bool:
    return str(getattr(seed, "dtype", "")).startswith("key<")


def _beside_jax(host: Any, function: str, seed: Any) -> tuple[Any, Any]:
    """The seed may be the only thing that JAX traces, and a missing one would be drawn once."""
    core = sys.modules["jax._src.core"]
    if isinstance(seed, core.Tracer) or (seed is None and not core.trace_state_clean()):
        from lanewise._hosts.jax import JAX

        return JAX, seed
    if not is_jax_key(seed):
        return host, seed
    from lanewise._hosts.jax.arrays import key_words

    with sys.modules["jax"].ensure_compile_time_eval():
        high, low = key_words(function, seed).tolist()
    return host, high << 32 | low


def words(seed: int, first_place: int = 0) -> Any:
    return np.array([seed & MASK, seed >> 32, first_place], np.int64)


def place_type(batch: Sequence[int]) -> str:
    return "int32" if math.prod(batch) < 2**31 else "int64"


def _batch_of(operator: Operator, arrays: Sequence[Any], options: Options) -> tuple[int, ...]:
    bound = operator.bind({name: own for name, own in options.items() if name != WHOLE_BATCH})
    shapes = [array.shape for array in arrays]
    return operator.signature.resolve(
        operator.name, operator.parameters.inputs, shapes, bound
    ).batch


def _with_inputs(
    host: Any,
    operator: Operator,
    arrays: Sequence[Any],
    options: dict[str, Any],
    seed: Any,
    batch: tuple[int, ...],
) -> tuple[Operator, list[Any], Options]:
    like, whole = arrays[0], options.pop(WHOLE_BATCH, None)
    if whole is None:
        places = host.numbered(batch, like)
    else:
        places = host.from_numpy(_places_in(whole, batch_origin.get(), batch)[None], like)[0, ...]
    seed = host.fresh_seed(operator.name, like) if seed is None else seed
    hidden = [host.seed_words(operator.name, seed, like), places]
    return operator.derived("seeded"), [*arrays, *hidden], options


def _places_in(whole: Sequence[int], origin: Sequence[int], block: Sequence[int]) -> Any:
    places = np.zeros((), np.int64)
    for length, start, own in zip(whole, origin, block, strict=True):
        places = places[..., None] * length + np.arange(start, start + own)
    return places


def _in_pieces(
    host: Any,
    operator: Operator,
    arrays: Sequence[Any],
    out: Any,
    options: Options,
    seed: int,
    batch: tuple[int, ...],
) -> Sequence[Any] | None:
    """None if an output may overlap another operand, so that the batch must run whole."""
    like, operator = arrays[0], operator.derived("seeded")
    places = host.numbered((_MAX_PLACES,), like)

    def hidden(piece: tuple[slice, ...]) -> list[Any]:
        shape = [len(range(n)[cut]) for cut, n in zip(piece, batch, strict=True)]
        first = int(np.ravel_multi_index([cut.start for cut in piece], batch))
        return [
            host.from_numpy(words(seed, first), like),
            places[: math.prod(shape)].reshape(shape),
        ]

    sample = [*arrays, host.from_numpy(words(seed), like), places[0, ...]]
    operator = host.completed(operator, sample, options)
    whole = Call(host, sample, operator.bind(options), host.dtype_for(operator, sample))
    targets = None if out is None else outs.as_tuple(host, operator, out)
    plan = Plan(operator, whole, targets, ())
    if targets and (not plan.overlaps or plan.overlaps(host.addresses([*sample, *targets]))):
        return None
    results = targets or plan.allocate()
    own = whole._replace(inputs=arrays)
    pieces.run_in_pieces(operator, own, results, batch, _MAX_PLACES, hidden)
    return results
