"""The one definition of built-ins and kernels: signature, loop, typing, rules and routes."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from lanewise._bounded import cached_property, remember
from lanewise._compiler.draws import HIDDEN_INPUTS
from lanewise._compiler.failure import Location
from lanewise._compiler.fingerprint import fingerprint
from lanewise._compiler.frontend.forms import Parameters, parameters_of
from lanewise._compiler.source import Source
from lanewise._compiler.specializer import Specializer
from lanewise._devices import records
from lanewise._devices.cpu.forking import no_fork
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
from lanewise._operator.derivative import Derivative, broadcast_axes
from lanewise._operator.options import as_plain, is_plain
from lanewise._signature import Core, Formula, Signature, Size

__all__ = [
    "Call", "Callee", "Derivative", "Hints", "HostProtocol", "Operator", "Options", "Route",
    "Routes", "Rules", "Runner", "Summed", "Typing", "broadcast_axes", "check_out_dtypes",
    "registry",
]  # fmt: skip

_MAX_CACHED = 512


class Callee(Protocol):
    """What a host is handed: an operator, or a kernel, whose operator follows its globals."""

    name: str
    key: str

    def current(self) -> Operator: ...


# A graph of `torch.compile` can hold only text, so it finds an operator here by its key.
registry: WeakValueDictionary[str, Callee] = WeakValueDictionary()
_serials = itertools.count()


class Operator:
    """It holds no arrays. `read` gives the loop, and is first called when that is needed.

    Its variants, derivatives among them, are operators too. Each has its key, a slash and a step.
    """

    # The derivatives that lead to this operator from the one that was written.
    derivatives: tuple[Derivative, ...] = ()
    # If there are any, the operator that the last of them is taken of.
    base: Operator
    # The outputs of the operators that it derives from, whose sizes its program may still read.
    earlier_outputs: tuple[Core, ...] = ()
    # The `warnings.warn` calls that are left out. None stands for all of them.
    silenced: frozenset[Location] | None = frozenset()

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
        # What the hosts keep from one call to the next, each under keys of its own.
        self.plans: dict[Any, Any] = {}
        # What the compiler has made of the source, for this operator and its variants.
        self.cache: dict[Any, Any] = {}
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
    def draws(self) -> bool:
        """Whether a call must be given a seed, and be made through the variant "seeded"."""
        return self.source.draws and not self.source.is_seeded

    @property
    def takes_complex(self) -> bool:
        """Whether its loop runs on complex numbers, as a kernel's does."""
        return self.typing.promotes == "floats" and not (
            self.routes.external or self.routes.fallback
        )

    @cached_property
    def parameters(self) -> Parameters:
        return parameters_of(self.source, self.signature)

    @cached_property
    def option_names(self) -> tuple[str, ...]:
        """A size that no input has is an option too, even where the loop does not take it."""
        given = {size for core in self.signature.inputs for size in core}
        free = [name for name in self.signature.names() if name not in given]
        return tuple(n for n in dict.fromkeys([*self.parameters.options, *free]) if n != "out")

    def check_count(self, inputs: Sequence[Any]) -> None:
        names = self.parameters.inputs
        if len(inputs) != len(names):
            raise TypeError(
                f"{self.name}: expected {len(names)} inputs ({', '.join(names)}), "
                f"got {len(inputs)}; give outputs as out=, and options by name"
            )

    def check_names(self, options: Iterable[str]) -> None:
        for name in options:
            if name not in self.option_names:
                known = ", ".join([*self.option_names, "out"])
                raise TypeError(f"{self.name}: expected only the keywords {known}, got {name}")

    def bind(self, options: Options) -> dict[str, Any]:
        """Every option that has a plain value, given or by default."""
        self.check_names(options)
        bound, defaults, sizes = {}, self.source.defaults, self.signature.names()
        for name in self.option_names:
            if name not in options and name not in defaults:
                raise TypeError(f"{self.name}: expected the option {name}=, got none")
            if name in options or name in sizes or is_plain(defaults[name]):
                value = options[name] if name in options else defaults[name]
                bound[name] = as_plain(self.name, name, value, name in sizes)
        return bound

    def arguments(self, options: Options) -> dict[str, Any]:
        """What the loop takes for each of its options: the bound value, or its source's."""
        known = {**self.source.defaults, **options}
        return {name: known[name] for name in self.parameters.options}

    def specializer(
        self, dtypes: tuple[str, ...], dtype: str, options: Options, order: int = 0
    ) -> Specializer:
        """The programs for inputs of `dtypes` that are promoted to `dtype`, and bound options.

        They will be differentiated `order` times, which matters only if they hold derivative rules.
        """
        with no_fork:
            from lanewise._operator.programs import specializer_of

        made: Specializer = self._cached(specializer_of, dtypes, dtype, options, 0)
        if order and made.generic.orders is not None:
            made = self._cached(specializer_of, dtypes, dtype, options, order)
        return made

    def completed(self, dtypes: tuple[str, ...], dtype: str, options: Options) -> Operator:
        """The variant whose signature has this call's outputs, if its own leaves them out."""
        if self.signature.outputs:
            return self

        def infer() -> str:
            with no_fork:
                from lanewise._operator.programs import outputs_of

            outputs = self._cached(outputs_of, dtypes, dtype, options)
            return self.with_outputs(outputs).key.rpartition("/")[2]

        key = self.record_key(dtypes, dtype, options)
        return self.derived(self.recalled(key, "outputs", infer))

    @cached_property
    def _content(self) -> str | None:
        """All that its programs follow from, but for a call's types and options."""
        if self.derivatives:
            return records.key_of(self.base._content, str(self.derivatives[-1]))
        steps = [step for step in self.key.split("/")[1:] if not step.startswith("silent:")]
        silenced = self.silenced and sorted(map(repr, self.silenced))
        own = self.signature, self.typing, self.hints, steps, silenced
        return records.key_of(fingerprint(self.source), own)

    def record_key(self, dtypes: tuple[str, ...], dtype: str, options: Options) -> str | None:
        """Names `specializer(dtypes, dtype, options)` in the disk cache. None if nothing can."""
        given = _as_compiled(options, options)
        return records.key_of(self._content, dtypes, dtype, given) if records.enabled else None

    def recalled(self, key: str | None, question: str, answer: Callable[[], Any]) -> Any:
        """Plain data about the programs of this `record_key`, from the disk if it is there."""
        if key is None:
            return answer()
        if (known := self.cache.get((key, question))) is None:
            place = records.key_of(key, question)
            if (known := records.read(place)) is None:
                records.write(place, known := answer())
            remember(self.cache, (key, question), known, _MAX_CACHED)
        return known

    def _cached(
        self,
        make: Callable[..., Any],
        dtypes: tuple[str, ...],
        dtype: str,
        options: Options,
        *more: int,
    ) -> Any:
        given = _as_compiled(options, self.parameters.options)
        key = (make.__name__, self.key.partition("/")[2], self.silenced, dtypes, dtype, given, more)
        if (known := self.cache.get(key)) is None:
            known = make(self, dtypes, dtype, options, *more)
            remember(self.cache, key, known, _MAX_CACHED)
        return known

    def baked(self, options: Options) -> Options:
        """A complex one is given at run time, so only its type is here."""
        given = self.arguments(options).items()
        return {n: 0j if type(v) is complex else v for n, v in given if type(v) is not float}

    def pullback(self, wanted: Sequence[int], given: Sequence[int]) -> Operator:
        """Takes the inputs and the `given` outputs' gradients, and gives the `wanted` inputs'."""
        return self.derived(str(Derivative(True, wanted, given)))

    def pushforward(self, moving: Sequence[int], floating: Sequence[int]) -> Operator:
        """Takes the inputs and the `moving` ones' tangents, and gives the `floating` outputs'."""
        return self.derived(str(Derivative(False, moving, floating)))

    def with_weak(self, inputs: Sequence[int]) -> Operator:
        """The variant for Python floats at these positions."""
        return self.derived("weak:" + ",".join(map(str, inputs)))

    def with_outputs(self, outputs: tuple[Core, ...]) -> Operator:
        if self.typing.out_dtypes is not None:
            check_out_dtypes(self.name, self.typing.out_dtypes, outputs)
        sizes = json.dumps(outputs, separators=(",", ":"), default=lambda f: [*vars(f).values()])
        return self.derived("outputs:" + quote(sizes, safe='[],"'))

    def silencing(self, location: Location | None) -> Operator:
        """The variant that leaves out one more warning or, for None, all of them."""
        silenced = None if location is None or self.silenced is None else self.silenced | {location}
        step = f"silent:{hash(silenced)}"
        if step not in self._derived:
            self._derived[step] = self._variant(step, self.signature, self.typing, silenced)
        return self._derived[step]

    def derived(self, step: str) -> Operator:
        """The variant whose key ends in `step`. Saved graphs hold these keys."""
        return self._derived.get(step) or self._derived.setdefault(step, self._derive(step))

    def _derive(self, step: str) -> Operator:
        (kind, _, detail), signature, typing = step.partition(":"), self.signature, self.typing
        if kind == "weak":
            typing = replace(typing, weak=tuple(map(int, detail.split(","))))
        elif kind == "outputs":
            outputs = tuple(tuple(map(_size, core)) for core in json.loads(unquote(detail)))
            signature = replace(signature, outputs=outputs)
        elif kind == "seeded":
            signature = replace(signature, inputs=(*signature.inputs, *HIDDEN_INPUTS.values()))
            variant = self._variant(step, signature, typing, self.silenced)
            variant.source = replace(self.source, is_seeded=True)
            return variant
        else:
            return _Differentiated(self, step)
        return self._variant(step, signature, typing, self.silenced)

    def _variant(
        self, step: str, signature: Signature, typing: Typing, silenced: frozenset[Location] | None
    ) -> Operator:
        key, more = f"{self.key}/{step}", (self.rules, self.routes, self.hints)
        variant = Operator(self.name, key, signature, typing, lambda: self.source, *more)
        variant.cache, variant.silenced = self.cache, silenced
        return variant


def _as_compiled(options: Options, names: Container[str]) -> str:
    """All that a program knows of these options. It is text, since 1, 1.0 and True are equal."""
    known = [(n, type(v) if type(v) in (float, complex) else v) for n, v in options.items()]
    return repr([each for each in known if each[0] in names])


def _size(stored: Any) -> Size:
    return Formula(stored[0], *map(_size, stored[1:])) if isinstance(stored, list) else stored


def check_out_dtypes(function: str, dtypes: Sequence[Any], outputs: Sequence[Core]) -> None:
    if len(dtypes) != len(outputs):
        raise ValueError(
            f"{function}: expected out_dtypes to hold a dtype or None for each of the "
            f"{len(outputs)} outputs, got {len(dtypes)}"
        )


class _Differentiated(Operator):
    def __init__(self, base: Operator, step: str) -> None:
        last = Derivative.parse(step)
        inputs = tuple(base.signature.inputs[k] for k in last.inputs)
        outputs = tuple(base.signature.outputs[k] for k in last.outputs)
        extra, results = (
            (tuple(map(_as_names, outputs)), inputs) if last.backward else (inputs, outputs)
        )
        signature = Signature(base.signature.inputs + extra, results)
        key, routes = f"{base.key}/{step}", Routes(external=base.routes.external)
        super().__init__(base.name, key, signature, Typing(), lambda: base.source, routes=routes)
        self.cache, self.silenced = base.cache, base.silenced
        self.earlier_outputs = base.earlier_outputs + base.signature.outputs
        self.base, self.derivatives = base, (*base.derivatives, last)
        own = base.parameters
        self.option_names = base.option_names
        self.parameters = replace(
            own,
            inputs=own.inputs + tuple(f"derivative {k}" for k in range(len(extra))),
            outputs=tuple(f"result {k}" for k in range(len(results))),
        )

    def silencing(self, location: Location | None) -> Operator:
        return self.base.silencing(location).derived(str(self.derivatives[-1]))


def _as_names(core: Core) -> Core:
    return tuple(size if isinstance(size, int) else str(size) for size in core)
