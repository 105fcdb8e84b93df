"""An operator: a signature, a loop for one item, its types and its derivatives. Holds no arrays."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np

from lanewise._bounded import cached_property, remember
from lanewise._compiler.derivatives.forward import push_forward
from lanewise._compiler.derivatives.reverse import pull_back
from lanewise._compiler.frontend.translate import Parameters, Types, parameters_of, translate
from lanewise._compiler.ir import INT_MAX, INT_MIN, Program
from lanewise._compiler.passes.inner_loops import trust_indices
from lanewise._compiler.source import Source
from lanewise._compiler.specializer import Specializer
from lanewise._dtypes import FLOATS, value_type
from lanewise._signature import Core, Shape, Signature

_MAX_SPECIALIZERS = 128

Options = Mapping[str, Any]
# For each output, the batch axes that it is summed over, counted from the last as -1.
Summed = tuple[tuple[int, ...], ...]


class Call(NamedTuple):
    """One call, as a whole-batch path or a derivative rule sees it.

    `dtype` is the type that the inputs are promoted to.
    """

    host: Any
    inputs: Sequence[Any]
    options: Options
    dtype: str


# Derivatives stated by hand. None stands for a zero, and NotImplemented asks for the automatic one.
# (call, outputs, their gradients, which inputs want one) -> a gradient for each input
Backward = Callable[[Call, Sequence[Any], Sequence[Any], Sequence[bool]], Any]
# (call, outputs, a tangent for each input) -> a tangent for each output
Forward = Callable[[Call, Sequence[Any], Sequence[Any]], Any]
# Computes the outputs, into `out` if that is given and convenient.
Path = Callable[[Call, Any], Any]


class Recast(NamedTuple):
    """A call that is another operator's loop, on views that start where its own arrays do.

    `views` takes and gives the inputs, then the output. It is used once for each plan. Before
    that, the input whose position is in `first` is replaced by the results of the operator there,
    which alone gets the floating options.
    """

    operator: Operator
    views: Callable[..., Sequence[Any]]
    first: tuple[int, Operator] | None = None


class Foreign(Protocol):
    """Code from outside lanewise that runs in place of an operator's loop."""

    def prepare(self, plan: Any) -> Callable[[Sequence[Any], Sequence[float]], None]:
        """What fills the outputs, given the inputs and outputs, and the floating options."""

    def derived(self, step: str) -> Foreign:
        """What runs in place of the derivative that `Operator.derived` names so."""


@dataclass
class Traits:
    """How an operator departs from a user's kernel.

    promotes     "floats": only floating inputs; "all": every input; "fractional": to a float
    out_dtypes   for each output a dtype, or None; "wide" is the type that arithmetic runs in
    indices      the inputs that hold positions, and so are not promoted
    complete     each output cell is stored exactly once
    in_range     its indices are right by construction, so they need no checks
    divisible    core sizes along which it can run block by block; one the output lacks is summed
    bools        it is defined on bools
    ufunc        `out` may be larger than the result, or be one of the inputs, as in NumPy
    schedule     the CPU schedule, where the operator knows better than the compiler
    autocast     what PyTorch's autocast does to the inputs
    choose_path  (call, batch, sizes) -> a path that beats the loop at these shapes, or None
    fallback     (call) -> the result by the array library, for types that do not compile
    explain      (call, error) -> a fuller error
    backward, forward   derivatives, in place of the automatic ones
    reads_outputs       those rules need the outputs
    foreign      runs in place of the loop, which then only gives names and types
    """

    promotes: Literal["floats", "all", "fractional"] = "floats"
    out_dtypes: tuple[str | None, ...] | None = None
    indices: tuple[int, ...] = ()
    complete: bool = False
    in_range: bool = False
    divisible: tuple[str, ...] = ()
    bools: bool = True
    ufunc: bool = False
    schedule: str | None = None
    autocast: Literal["lower", "float32"] | None = None
    choose_path: Callable[[Call, Shape, Mapping[str, int]], Path | Recast | None] | None = None
    fallback: Callable[[Call], Any] | None = None
    explain: Callable[[Call, Exception], Exception] | None = None
    backward: Backward | None = None
    forward: Forward | None = None
    reads_outputs: bool = False
    foreign: Foreign | None = None


class Callee(Protocol):
    """What a host is handed: an operator, or a kernel, whose operator follows its globals."""

    name: str
    key: str

    def current(self) -> Operator: ...


# By key, for the graphs of `torch.compile`, which can hold only text.
registry: WeakValueDictionary[str, Callee] = WeakValueDictionary()
_serials = itertools.count()


class Operator:
    def __init__(
        self, name: str, key: str, signature: Signature, traits: Traits, read: Callable[[], Source]
    ) -> None:
        self.name, self.key, self.signature, self.traits = name, key, signature, traits
        self.serial = next(_serials)
        self.plans: dict[Any, Any] = {}
        self._read = read
        self._specializers: dict[Any, Specializer] = {}
        self._derived: dict[str, Operator] = {}
        registry[key] = self

    def current(self) -> Operator:
        return self

    @property
    def is_snapshot(self) -> bool:
        """Whether it is, or derives from, a kernel as its globals were at one moment."""
        return "@" in self.key

    @cached_property
    def source(self) -> Source:
        return self._read()

    @cached_property
    def parameters(self) -> Parameters:
        return parameters_of(self.source, self.signature)

    @cached_property
    def option_names(self) -> tuple[str, ...]:
        """A size that no input has is an option too, even where the loop does not take it."""
        given = {size for core in self.signature.inputs for size in core}
        free = [name for name in self.signature.names() if name not in given]
        return tuple(dict.fromkeys([*self.parameters.options, *free]))

    def check_count(self, inputs: Sequence[Any]) -> None:
        names = self.parameters.inputs
        if len(inputs) != len(names):
            raise TypeError(
                f"{self.name}: expected {len(names)} inputs ({', '.join(names)}), "
                f"got {len(inputs)}; give outputs as out=, and options by name"
            )

    def bind(self, options: Options) -> dict[str, Any]:
        """Every option, with the defaults, as a bool, an int or a float."""
        for name in options.keys() - set(self.option_names):
            known = ", ".join([*self.option_names, "out"])
            raise TypeError(f"{self.name}: expected only the keywords {known}, got {name}")
        bound = {}
        for name in self.option_names:
            if name not in options and name not in self.source.defaults:
                raise TypeError(f"{self.name}: expected the option {name}=, got none")
            value = options[name] if name in options else self.source.defaults[name]
            bound[name] = self._option(name, value)
        return bound

    def _option(self, name: str, value: Any) -> bool | int | float:
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if isinstance(value, numbers.Integral):
            if not INT_MIN <= int(value) <= INT_MAX:
                raise OverflowError(f"{self.name}: expected {name} to fit in 64 bits, got {value}")
            return int(value)
        is_size = name in self.signature.names()
        if isinstance(value, numbers.Real) and not is_size:
            return float(value)
        wanted = "an int, since it is a size" if is_size else "a bool, an int or a float"
        raise TypeError(
            f"{self.name}: expected the option {name} to be {wanted}, got {type(value).__name__}"
            f"{'' if is_size else '; pass arrays as inputs'}"
        )

    def specializer(self, dtypes: tuple[str, ...], dtype: str, options: Options) -> Specializer:
        """For inputs kept as `dtypes` and promoted to `dtype`, with bound options."""
        baked = {
            name: value
            for name, value in options.items()
            if name in self.parameters.options and not isinstance(value, float)
        }
        key = (dtypes, dtype, repr(baked))
        return self._specializers.get(key) or remember(
            self._specializers, key, self._make_specializer(dtypes, dtype, baked), _MAX_SPECIALIZERS
        )

    def _make_specializer(self, dtypes: tuple[str, ...], dtype: str, baked: Options) -> Specializer:
        program = translate(self.source, self.signature, self.types(dtypes, dtype), baked)
        for array in program.outputs:
            array.complete = self.traits.complete
        return Specializer(trust_indices(program) if self.traits.in_range else program)

    def types(self, dtypes: tuple[str, ...], dtype: str) -> Types:
        traits, wide = self.traits, value_type(dtype)
        if dtype == "bool" and not traits.bools:
            raise TypeError(
                f"{self.name}: expected numbers, got only bools; convert them to integers"
            )
        everything = traits.promotes != "floats"
        loaded = tuple(
            wide if k not in traits.indices and (everything or own in FLOATS) else value_type(own)
            for k, own in enumerate(dtypes)
        )
        told = traits.out_dtypes or (None,) * len(self.signature.outputs)
        usual = dtype if everything else None
        outputs = tuple(wide if own == "wide" else own or usual for own in told)
        return Types(dtypes, loaded, dtype if dtype in FLOATS else "float64", outputs, everything)

    def pullback(self, wanted: Sequence[int], given: Sequence[int]) -> Operator:
        """(inputs, gradients of the `given` outputs) -> gradients of the `wanted` inputs"""
        return self.derived(str(Step(True, wanted, given)))

    def pushforward(self, moving: Sequence[int], floating: Sequence[int]) -> Operator:
        """(inputs, tangents of the `moving` inputs) -> tangents of the `floating` outputs"""
        return self.derived(str(Step(False, moving, floating)))

    def derived(self, step: str) -> Operator:
        """The derivative whose key is this one's, a slash and `step`."""
        return self._derived.get(step) or self._derived.setdefault(step, _Derivative(self, step))


class Step(NamedTuple):
    """One derivative: its mode, and the positions of the inputs and outputs that take part."""

    backward: bool
    inputs: Sequence[int]
    outputs: Sequence[int]

    def __str__(self) -> str:
        lists = (",".join(map(str, positions)) for positions in (self.inputs, self.outputs))
        return ":".join(["back" if self.backward else "forward", *lists])

    @classmethod
    def parse(cls, text: str) -> Step:
        mode, *lists = text.split(":")
        inputs, outputs = ([int(k) for k in positions.split(",")] for positions in lists)
        return cls(mode == "back", inputs, outputs)


class _Derivative(Operator):
    def __init__(self, base: Operator, step: str) -> None:
        self.base = base
        self.backward, self.of_inputs, self.of_outputs = Step.parse(step)
        inputs = tuple(base.signature.inputs[k] for k in self.of_inputs)
        outputs = tuple(base.signature.outputs[k] for k in self.of_outputs)
        extra, results = (
            (tuple(map(_as_names, outputs)), inputs) if self.backward else (inputs, outputs)
        )
        signature = Signature(base.signature.inputs + extra, results)
        traits = Traits(foreign=base.traits.foreign and base.traits.foreign.derived(step))
        super().__init__(base.name, f"{base.key}/{step}", signature, traits, lambda: base.source)
        own = base.parameters
        self.option_names = base.option_names
        self.parameters = Parameters(
            own.inputs + tuple(f"derivative {k}" for k in range(len(extra))),
            tuple(f"result {k}" for k in range(len(results))),
            own.options,
        )

    def _make_specializer(self, dtypes: tuple[str, ...], dtype: str, baked: Options) -> Specializer:
        count = len(self.base.signature.inputs)
        base = self.base.specializer(dtypes[:count], dtype, baked)

        def derive(program: Program) -> Program:
            try:
                if self.backward:
                    return pull_back(program, self.of_inputs, self.of_outputs, dtypes[count:])
                return push_forward(program, self.of_inputs, dtypes[count:])
            except NotImplementedError as error:
                raise NotImplementedError(f"{self.name}: {error}") from None

        # Small sizes are baked in first: code that is fully unrolled needs no tape.
        return Specializer(derive(base.generic), lambda sizes: derive(base.within(sizes)))


def _as_names(core: Core) -> Core:
    return tuple(size if isinstance(size, int) else str(size) for size in core)


def broadcast_axes(own: Sequence[int], batch: Sequence[int]) -> tuple[int, ...]:
    """The axes of `batch`, from the last as -1, along which an operand's `own` is stretched."""
    padded = (1,) * (len(batch) - len(own)) + tuple(own)
    return tuple(k - len(batch) for k, n in enumerate(padded) if n == 1 and batch[k] != 1)
