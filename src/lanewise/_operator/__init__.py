"""The one definition of built-ins and kernels: signature, loop, typing, rules and routes."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol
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
from lanewise._operator.definition import (
    Call,
    Hints,
    HostProtocol,
    Options,
    Route,
    Routes,
    Rules,
    Runner,
    Summed,
    Typing,
)
from lanewise._signature import Core, Signature

__all__ = [
    "Call", "Callee", "Derivative", "Hints", "HostProtocol", "Operator", "Options", "Route",
    "Routes", "Rules", "Runner", "Summed", "Typing", "broadcast_axes", "registry",
]  # fmt: skip

_MAX_SPECIALIZERS = 128


class Callee(Protocol):
    """What a host is handed: an operator, or a kernel, whose operator follows its globals."""

    name: str
    key: str

    def current(self) -> Operator: ...


# A graph of `torch.compile` can hold only text, so it finds an operator here by its key.
registry: WeakValueDictionary[str, Callee] = WeakValueDictionary()
_serials = itertools.count()


class Operator:
    """It holds no arrays. `read` gives the loop, and is first called when that is needed."""

    # The derivatives that lead to this operator from the one that was written.
    derivatives: tuple[Derivative, ...] = ()

    def __init__(
        self,
        name: str,
        key: str,
        signature: Signature,
        typing: Typing,
        read: Callable[[], Source],
        rules: Rules = Rules(),
        routes: Routes = Routes(),
        hints: Hints = Hints(),
    ) -> None:
        self.name, self.key, self.signature, self._read = name, key, signature, read
        self.typing, self.rules, self.routes, self.hints = typing, rules, routes, hints
        self.serial = next(_serials)
        self.plans: dict[Any, Any] = {}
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
            array.complete = self.hints.complete
        return Specializer(trust_indices(program) if self.hints.in_range else program)

    def types(self, dtypes: tuple[str, ...], dtype: str) -> Types:
        typing, wide = self.typing, value_type(dtype)
        if dtype == "bool" and not typing.accepts_bools:
            raise TypeError(
                f"{self.name}: expected numbers, got only bools; convert them to integers"
            )
        everything = typing.promotes != "floats"
        loaded = tuple(
            wide if k not in typing.indices and (everything or own in FLOATS) else value_type(own)
            for k, own in enumerate(dtypes)
        )
        told = typing.out_dtypes or (None,) * len(self.signature.outputs)
        usual = dtype if everything else None
        outputs = tuple(wide if own == "wide" else own or usual for own in told)
        return Types(dtypes, loaded, dtype if dtype in FLOATS else "float64", outputs, everything)

    def pullback(self, wanted: Sequence[int], given: Sequence[int]) -> Operator:
        """Takes the inputs and the `given` outputs' gradients, and gives the `wanted` inputs'."""
        return self.derived(str(Derivative(True, wanted, given)))

    def pushforward(self, moving: Sequence[int], floating: Sequence[int]) -> Operator:
        """Takes the inputs and the `moving` ones' tangents, and gives the `floating` outputs'."""
        return self.derived(str(Derivative(False, moving, floating)))

    def derived(self, step: str) -> Operator:
        """The derivative whose key is this one's, a slash and `step`."""
        return self._derived.get(step) or self._derived.setdefault(
            step, _Differentiated(self, step)
        )


class Derivative(NamedTuple):
    """One derivative: its mode, and the positions of the inputs and outputs that take part."""

    backward: bool
    inputs: Sequence[int]
    outputs: Sequence[int]

    def __str__(self) -> str:
        lists = (",".join(map(str, positions)) for positions in (self.inputs, self.outputs))
        return ":".join(["back" if self.backward else "forward", *lists])

    @classmethod
    def parse(cls, text: str) -> Derivative:
        mode, *lists = text.split(":")
        inputs, outputs = ([int(k) for k in positions.split(",")] for positions in lists)
        return cls(mode == "back", inputs, outputs)


class _Differentiated(Operator):
    def __init__(self, base: Operator, step: str) -> None:
        self.base = base
        self.backward, self.of_inputs, self.of_outputs = Derivative.parse(step)
        inputs = tuple(base.signature.inputs[k] for k in self.of_inputs)
        outputs = tuple(base.signature.outputs[k] for k in self.of_outputs)
        extra, results = (
            (tuple(map(_as_names, outputs)), inputs) if self.backward else (inputs, outputs)
        )
        signature = Signature(base.signature.inputs + extra, results)
        key, routes = f"{base.key}/{step}", Routes(external=base.routes.external)
        super().__init__(base.name, key, signature, Typing(), lambda: base.source, routes=routes)
        self.derivatives = (*base.derivatives, Derivative.parse(step))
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
