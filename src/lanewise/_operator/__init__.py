"""The one definition of built-ins and kernels: signature, loop, typing, rules and routes."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from lanewise._bounded import cached_property, remember
from lanewise._compiler.draws import HIDDEN_INPUTS
from lanewise._compiler.failure import Location
from lanewise._compiler.fingerprint import fingerprint
from lanewise._compiler.frontend.forms import Parameters, parameters_of
from lanewise._compiler.ir import Program
from lanewise._compiler.source import Source
from lanewise._compiler.specializer import Specializer
from lanewise._devices import records
from lanewise._devices.cpu.forking import no_fork
from lanewise._dtypes import COMPLEX, FLOATS, PARTS, value_type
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
from lanewise._operator.options import as_plain, is_plain
from lanewise._signature import Core, Formula, Signature, Size

# The compiler is imported on first need, since a call that the disk cache knows has none.
if TYPE_CHECKING:
    from lanewise._compiler.frontend.translate import Types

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
        made: Specializer = self._cached(self._make_specializer, dtypes, dtype, options, 0)
        if order and made.generic.orders is not None:
            made = self._cached(self._make_specializer, dtypes, dtype, options, order)
        return made

    def completed(self, dtypes: tuple[str, ...], dtype: str, options: Options) -> Operator:
        """The variant whose signature has this call's outputs, if its own leaves them out."""
        if self.signature.outputs:
            return self

        def infer() -> str:
            outputs = self._cached(self._infer_outputs, dtypes, dtype, options)
            return self.with_outputs(outputs).key.rpartition("/")[2]

        key = self.record_key(dtypes, dtype, options)
        return self.derived(self.recalled(key, "outputs", infer))

    @cached_property
    def _content(self) -> str | None:
        """All that its programs follow from, but for a call's types and options."""
        steps = [step for step in self.key.split("/")[1:] if not step.startswith("silent:")]
        silenced = self.silenced and sorted(map(repr, self.silenced))
        own = type(self).__name__, self.signature, self.typing, self.hints, steps, silenced
        return records.key_of(fingerprint(self.source), own)

    def record_key(self, dtypes: tuple[str, ...], dtype: str, options: Options) -> str | None:
        """Names `specializer(dtypes, dtype, options)` in the disk cache. None if nothing can."""
        given = [(n, type(v) if type(v) in (float, complex) else v) for n, v in options.items()]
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
        # The key holds their repr, since 1, 1.0 and True are equal.
        baked = repr(
            [
                (n, 0j if type(v) is complex else v)
                for n, v in options.items()
                if n in self.parameters.options and type(v) is not float
            ]
        )
        key = (make.__name__, self.key.partition("/")[2], self.silenced, dtypes, dtype, baked, more)
        known = self.cache.get(key)
        return known or remember(self.cache, key, make(dtypes, dtype, options, *more), _MAX_CACHED)

    def baked(self, options: Options) -> Options:
        """A complex one is given at run time, so only its type is here."""
        given = self.arguments(options).items()
        return {n: 0j if type(v) is complex else v for n, v in given if type(v) is not float}

    def _infer_outputs(
        self, dtypes: tuple[str, ...], dtype: str, options: Options
    ) -> tuple[Core, ...]:
        with no_fork:
            from lanewise._compiler.frontend.translate import infer_outputs

        types = replace(self.types(dtypes, dtype), outputs=())
        return infer_outputs(self.source, self.signature.inputs, types, self.baked(options))

    def _make_specializer(
        self, dtypes: tuple[str, ...], dtype: str, options: Options, order: int
    ) -> Specializer:
        with no_fork:
            from lanewise._compiler.frontend.translate import translate
            from lanewise._compiler.passes.inner_loops import trust_indices

        types, baked = self.types(dtypes, dtype), self.baked(options)
        read = partial(translate, self.source, self.signature, types, baked, silenced=self.silenced)
        if order:
            with no_fork:
                from lanewise._compiler.derivatives.splitting import with_splitting
            program = with_splitting(partial(read, order=order), self.silenced is not None)
        else:
            program = read()
        for array in program.outputs:
            array.complete = self.hints.complete
        program = trust_indices(program) if self.hints.in_range else program
        # A built-in meets every size in a program that never varies any one of them.
        return Specializer(program, adapts=self.is_snapshot)

    def types(self, dtypes: tuple[str, ...], dtype: str) -> Types:
        with no_fork:
            from lanewise._compiler.frontend.translate import Types

        typing, wide = self.typing, value_type(dtype)
        if dtype == "bool" and not typing.accepts_bools:
            raise TypeError(
                f"{self.name}: expected numbers, got only bools; convert them to integers"
            )
        everything = typing.promotes != "floats"
        loaded = [value_type(own) for own in dtypes]
        for k, own in enumerate(dtypes):
            if k not in (*typing.indices, *typing.weak) and (everything or own in FLOATS):
                loaded[k] = typing.compute or wide
            elif own in PARTS and k not in typing.weak:
                loaded[k] = COMPLEX[typing.compute or wide]
        told = typing.out_dtypes or (None,) * len(self.signature.outputs)
        usual = dtype if everything else None
        outputs = tuple(wide if own == "wide" else own or usual for own in told)
        floating = dtype if dtype in FLOATS else "float64"
        return Types(dtypes, tuple(loaded), floating, outputs, everything, compute=typing.compute)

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


def _size(stored: Any) -> Size:
    return Formula(stored[0], *map(_size, stored[1:])) if isinstance(stored, list) else stored


def check_out_dtypes(function: str, dtypes: Sequence[Any], outputs: Sequence[Core]) -> None:
    if len(dtypes) != len(outputs):
        raise ValueError(
            f"{function}: expected out_dtypes to hold a dtype or None for each of the "
            f"{len(outputs)} outputs, got {len(dtypes)}"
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
        self.cache, self.silenced = base.cache, base.silenced
        self.earlier_outputs = base.earlier_outputs + base.signature.outputs
        self.derivatives = (*base.derivatives, Derivative.parse(step))
        own = base.parameters
        self.option_names = base.option_names
        self.parameters = replace(
            own,
            inputs=own.inputs + tuple(f"derivative {k}" for k in range(len(extra))),
            outputs=tuple(f"result {k}" for k in range(len(results))),
        )

    def silencing(self, location: Location | None) -> Operator:
        return self.base.silencing(location).derived(str(self.derivatives[-1]))

    def _make_specializer(
        self, dtypes: tuple[str, ...], dtype: str, options: Options, order: int
    ) -> Specializer:
        with no_fork:
            from lanewise._compiler.derivatives.forward import push_forward
            from lanewise._compiler.derivatives.reverse import pull_back

        count = len(self.base.signature.inputs)
        base = self.base.specializer(dtypes[:count], dtype, options, order + 1)

        self._check_kinds(base.generic, dtypes[count:])
        dtypes = tuple(PARTS.get(own, own) for own in dtypes)

        def derive(program: Program) -> Program:
            try:
                if self.backward:
                    return pull_back(program, self.of_inputs, self.of_outputs, dtypes[count:])
                return push_forward(program, self.of_inputs, dtypes[count:])
            except NotImplementedError as error:
                raise NotImplementedError(f"{self.name}: {error}") from None

        # Small sizes are baked in first: code that is fully unrolled needs no tape.
        return Specializer(
            derive(base.generic), lambda sizes: derive(base.within(sizes)), base.adapts
        )

    def _check_kinds(self, program: Program, dtypes: Sequence[str]) -> None:
        """A complex array is known by the axis of its parts."""
        cores = self.signature.inputs[len(self.base.signature.inputs) :]
        arrays, places = (
            (program.outputs, self.of_outputs)
            if self.backward
            else (program.inputs, self.of_inputs)
        )
        for k, core, dtype in zip(places, cores, dtypes, strict=True):
            if (len(arrays[k].shape) > len(core)) != (dtype in PARTS):
                wanted = "real" if dtype in PARTS else "complex"
                raise TypeError(
                    f"{self.name}: expected a {wanted} derivative for {arrays[k].name}, got {dtype}"
                )


def _as_names(core: Core) -> Core:
    return tuple(size if isinstance(size, int) else str(size) for size in core)


def broadcast_axes(own: Sequence[int], batch: Sequence[int]) -> tuple[int, ...]:
    """The axes of `batch`, from the last as -1, along which an operand's `own` is stretched."""
    padded = (1,) * (len(batch) - len(own)) + tuple(own)
    return tuple(k - len(batch) for k, n in enumerate(padded) if n == 1 and batch[k] != 1)
