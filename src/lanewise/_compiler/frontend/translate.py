"""A kernel's function, signature and types to a `Program` whose sizes are all given at run time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from lanewise._compiler import ir, pipeline
from lanewise._compiler.failure import Location
from lanewise._compiler.frontend import (
    arrays,
    batches,
    constants,
    dicts,
    memory,
    results,
    streams,
    types,
)
from lanewise._compiler.frontend.context import Hints, Refusal, Unreachable
from lanewise._compiler.frontend.forms import (
    Parameters,
    count_inputs,
    parameters_of,
    positional_names,
)
from lanewise._compiler.frontend.pairs import PARTS_AXIS, Pair
from lanewise._compiler.frontend.statements import MAX_STATEMENTS, TooLong, Translator
from lanewise._compiler.frontend.types import Type
from lanewise._compiler.frontend.values import NONE, Buffer, Frame, Item, Number, View
from lanewise._compiler.ir import F64, INT, Array, Program, Value
from lanewise._compiler.source import Refused, Source, is_absent
from lanewise._dtypes import PARTS, value_type
from lanewise._errors import KernelError
from lanewise._signature import MAX_SIZE, Core, Formula, Signature, Size

__all__ = ["Parameters", "Types", "count_inputs", "infer_outputs", "parameters_of", "translate"]

_MAX_REPORTED = 20

Result = TypeVar("Result")


@dataclass(frozen=True)
class Types:
    """Inputs are kept as `inputs` and read as `loaded`. An output of None is inferred.

    Where `wraps`, integers wrap into a narrower output as NumPy's do; otherwise that is an error.
    `compute` is the type of floating arithmetic, if that is wider than `floating`.
    """

    inputs: tuple[str, ...]
    loaded: tuple[str, ...]
    floating: str
    outputs: tuple[str | None, ...]
    wraps: bool = False
    compute: str | None = None


def translate(
    source: Source,
    signature: Signature,
    types: Types,
    options: Mapping[str, Any],
    lenient: bool = False,
    silenced: frozenset[Location] | None = frozenset(),
    order: int = 0,
    rule_order: int = 0,
) -> Program:
    """`options` has the baked ones; others are floats. `lenient` skips debugging statements.

    Derivative rules are written out for a program that will be differentiated `order` times, or to
    `rule_order` if that is given.
    """

    def build(entry: _Entry) -> Program:
        entry.translator.order, entry.translator.rule_order = order, rule_order or order
        entry.declare_outputs()
        with suppress(Unreachable):
            entry.translator.each_way(entry.store, entry.run())
        return entry.finish()

    program = _until_settled(build, source, signature, types, options, lenient, silenced)
    return pipeline.after_translation(program)


def infer_outputs(
    source: Source, inputs: tuple[Core, ...], types: Types, options: Mapping[str, Any]
) -> tuple[Core, ...]:
    """The sizes of what the function returns, as formulas of the inputs' sizes."""

    def build(entry: _Entry) -> tuple[Core, ...]:
        names = {value: name for name, value in entry.program.sizes.items()}
        try:
            return results.cores_of(entry.translator, entry.run(), names)
        except Unreachable:
            return ((),)

    return _until_settled(build, source, Signature(inputs, ()), types, options, False, None)


def _until_settled(
    build: Callable[[_Entry], Result],
    source: Source,
    signature: Signature,
    types: Types,
    options: Mapping[str, Any],
    lenient: bool,
    silenced: frozenset[Location] | None,
) -> Result:
    hints, floating = Hints(), value_type(types.compute or types.floating)
    while True:
        hints.stale, found = False, []
        translator = Translator(floating, hints, types.wraps, lenient, silenced)
        try:
            with suppress(Refusal):
                found.append(build(_Entry(translator, source, signature, types, options)))
        except TooLong as error:
            raise error.args[0].refuse(
                f"the kernel has more than {MAX_STATEMENTS} statements with its helpers "
                "inlined; use loops in place of repeated code"
            ) from None
        except RecursionError:
            raise source.locate(source.tree).refuse(
                "its loops, branches, early returns or expressions are nested too deeply; "
                "flatten or split them"
            ) from None
        if not hints.stale:
            break
    if translator.refusals:
        problems = [str(place.refuse(why)) for place, why in translator.refusals.items()]
        more = [f"and {len(problems) - _MAX_REPORTED} more"] * (len(problems) > _MAX_REPORTED)
        raise KernelError("\n".join(problems[:_MAX_REPORTED] + more))
    return found[0]


class _Entry:
    """The kernel's own frame, with its inputs, outputs and options bound."""

    def __init__(
        self,
        translator: Translator,
        source: Source,
        signature: Signature,
        types: Types,
        options: Mapping[str, Any],
    ) -> None:
        self.translator, self.signature, self.types = translator, signature, types
        self.parameters = parameters = parameters_of(source, signature)
        self.program = Program(source.name, [], [], {}, {}, translator.builder.block)
        self.options, self.buffers = options, list[Buffer]()
        self.returned: list[View] = []
        translator.frames.append(Frame(source, source.tree, {}, source.tree))
        spec = source.tree.args
        for arg, value in zip(spec.posonlyargs + spec.args, source.bound, strict=False):
            translator.bind(arg.arg, constants.item_of(translator, value))
        taken = {arg.arg for arg in spec.posonlyargs + spec.args + spec.kwonlyargs}
        spare = {}
        for name in parameters.options:
            if name in taken:
                translator.bind(name, self._option(name))
            elif not is_absent(options.get(name)):
                spare[name] = self._option(name)
        self.named = {name: self._size(name) for name in signature.names()}
        given = zip(parameters.inputs, signature.inputs, types.inputs, types.loaded, strict=True)
        inputs = [self._input(*each) for each in given]
        if source.is_seeded:
            del inputs[-2:]
            streams.start_seeded(translator, *self.program.inputs[-2:])
        elif source.draws:
            streams.start_unseeded(translator)
        for name, item in zip(positional_names(source), inputs, strict=False):
            translator.bind(name, item)
        if spec.vararg:
            translator.bind(spec.vararg.arg, tuple(inputs[len(positional_names(source)) :]))
        if spec.kwarg:
            translator.bind(spec.kwarg.arg, dicts.make(translator, spare))

    def _option(self, name: str) -> Item:
        if name not in self.options:
            self.program.floats[name] = Value(F64, name)
            return Number(self.program.floats[name], self.translator.python_float)
        value = self.options[name]
        if type(value) is complex:
            both = {f"{name}.{part}": Value(F64, name) for part in ("real", "imag")}
            self.program.floats |= both
            return Number(Pair(*both.values()), self.translator.python_float.complex)
        return value if isinstance(value, Refused) else constants.item_of(self.translator, value)

    def _size(self, size: Size) -> Value:
        if isinstance(size, int) or size in self.options:
            return ir.integer(size if isinstance(size, int) else self.options[str(size)])
        return self.program.sizes.setdefault(str(size), Value(INT, str(size), 0, MAX_SIZE))

    def _declare(self, array: Array, core: Core, type_: Type) -> tuple[Buffer, View]:
        translator = self.translator
        array.shape = tuple(map(self._size, core))
        buffer = Buffer(array.shape, type_, 0, (array.role, array.name), array=array)
        if array.role == "input" or self.parameters.written[len(self.buffers)]:
            # The body sees a formula as itself, so that indices can be proven against it.
            buffer.shape = tuple(
                batches.size_value(translator, size, self.named)
                if isinstance(size, Formula)
                else own
                for size, own in zip(core, array.shape, strict=True)
            )
        if type_.is_complex:
            array.type, array.dtype = PARTS[array.type], PARTS[array.dtype]
            array.shape += (PARTS_AXIS,)
        return buffer, View.of(buffer)

    def _input(self, name: str, core: Core, dtype: str, loaded: str) -> Item:
        translator, array = self.translator, Array(name, "input", loaded, dtype, ())
        is_unsigned = dtype == "uint64" and loaded == INT and not translator.wraps
        origin = (name, dtype) if dtype != loaded and dtype not in PARTS else None
        type_ = Type("uint64" if is_unsigned else loaded, origin=origin)
        if dtype == loaded and type_.part.name == F64 != self.types.floating and not core:
            own = translator.python_float
            type_ = own.complex if type_.is_complex else own
        self.program.inputs.append(array)
        buffer, view = self._declare(array, core, type_)
        if not core:
            return replace(memory.read(translator, view), is_cell=self.parameters.reads_cells)
        if buffer.site not in translator.hints.stored:
            return view
        copy = memory.allocate(translator, view.shape, type_, buffer.site)
        arrays.fill(translator, copy, view)
        return copy

    def declare_outputs(self) -> None:
        translator, parameters = self.translator, self.parameters
        for name, core, told, is_written in zip(
            parameters.outputs,
            self.signature.outputs,
            self.types.outputs,
            parameters.written,
            strict=True,
        ):
            type_ = translator.hints.types.get(("output", name), types.NOTHING)
            if told:
                type_ = (
                    types.UINT64
                    if told == "uint64" and not translator.wraps
                    else Type(value_type(told))
                )
            array = Array(name, "output", type_.ir, told or type_.ir, ())
            buffer, view = self._declare(array, core, type_)
            buffer.is_inferred, buffer.limit = not told, told if type_.ir == INT != told else None
            self.buffers.append(buffer)
            if is_written:
                translator.outputs.append(buffer)
                translator.bind(name, view if core else replace(view, is_cell=True))
            else:
                self.returned.append(view)

    def run(self) -> Item:
        return self.translator.run_function()

    def store(self, result: Item) -> Item:
        results.store(self.translator, result, self.returned, self.signature)
        return NONE

    def finish(self) -> Program:
        self.program.orders = self.translator.order if self.translator.reads_order else None
        if self.translator.stream:
            streams.count_ahead(self.program.body)
        for buffer in self.buffers:
            self.program.outputs.append(buffer.array)
            if buffer.is_inferred:
                memory.settle_type(self.translator, buffer)
                type_ = buffer.type
                own = type_.name if type_.kind == "cast" else type_.ir
                own = self.types.floating if type_.is_float else own
                own = value_type(self.types.floating) if type_.is_complex else own
                buffer.array.dtype = type_.origin[1] if type_.origin else own
        return self.program
