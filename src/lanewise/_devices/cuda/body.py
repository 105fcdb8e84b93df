"""Writes a program's statements as CUDA C++, for one unit of work."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce

import numpy as np

from lanewise._compiler import ir
from lanewise._compiler.failure import Failure
from lanewise._compiler.ir import F32, F64, INT, Array, Block, Compute, Const, Loop, Value
from lanewise._compiler.passes.accumulators import count_uses, lone_product
from lanewise._devices.cuda import expressions
from lanewise._devices.cuda.expressions import ELEMENT_TYPES, VALUE_TYPES, bare, call
from lanewise._devices.cuda.function import Function
from lanewise._devices.cuda.memory import Memory, dense_strides
from lanewise._devices.cuda.schedule import Schedule
from lanewise._devices.cuda.workspace import Region, SizeBounds, stack_of
from lanewise._dtypes import ITEMSIZE

_MAX_INLINE_TEXT = 60
# Larger scratch goes in global memory: the driver reserves local memory for every possible thread.
_MAX_LOCAL_BYTES = 2048
_AS_WORD = {F32: "__float_as_uint", F64: "__double_as_longlong"}
_FROM_WORD = {F32: "__uint_as_float", F64: "__longlong_as_double"}

# A way for a kernel to end early: a failed check, or the number of a region that is too small.
# The strings are the types of the values that it sends back to the host.
Exit = tuple[Failure | int, tuple[str, ...]]


class Body:
    def __init__(self, function: Function, schedule: Schedule, known: Mapping[Value, int]) -> None:
        self.f, self.schedule = function, schedule
        self.texts: dict[Value, str] = {}
        self.memory: dict[Array, Memory] = {}
        # Accesses that go to a pack in registers, and not to their array.
        self.packed: dict[ir.Load | ir.Store, Memory] = {}
        self.enter_grid: Callable[[Loop], object] = lambda loop: self.block(loop.body)
        self.exits: list[Exit] = []
        self.regions: list[Region] = []
        self._uses = count_uses(*schedule.program.body.statements)
        self._bounds = SizeBounds(schedule.program.body.statements, known)
        self._stacks: dict[Hashable, tuple[str, int]] = {}
        self._local_bytes = 0
        # Outside its shared loops a warp is uniform: all its lanes compute the same values.
        self.is_uniform = False

    def write(self) -> None:
        for node in ir.walk(*self.schedule.program.body.statements):
            if isinstance(node, ir.Push) and stack_of(node.slot) not in self._stacks:
                name = self.f.name("tape")
                region = self._reserve(name, node.slot.type, self._bounds.tape(node.slot))
                self._stacks[stack_of(node.slot)] = name, region
                self.f.line(f"i64 {name}_top = 0;")
            elif isinstance(node, ir.Load) and node.array.data is not None:
                self._embed(node.array, node.array.data)
        self.block(self.schedule.program.body)

    def _embed(self, table: Array, data: np.ndarray) -> None:
        """Declares a constant table by its bits, since C++ has no literal for a NaN."""
        if table in self.memory:
            return
        name, word = self.f.name(table.name), f"uint{8 * data.itemsize}"
        cells = ", ".join(map(hex, data.reshape(-1).view(word).tolist()))
        self.f.line(f"static const {ELEMENT_TYPES[word]} {name}[] = {{{cells or 0}}};")
        from_bits = _FROM_WORD.get(table.type, VALUE_TYPES[table.type])
        strides = dense_strides(self.each(table.shape))
        self.memory[table] = Memory(name, table.type, strides, from_bits=from_bits)

    def get(self, value: Value) -> str:
        return expressions.literal(value) if isinstance(value, Const) else self.texts[value]

    def each(self, values: Sequence[Value]) -> list[str]:
        return [self.get(value) for value in values]

    def declare(self, value: Value, text: str, qualifier: str = "const ") -> str:
        name = self.texts[value] = self.f.name(value.name)
        self.f.line(f"{qualifier}{VALUE_TYPES[value.type]} {name} = {bare(text)};")
        return name

    def named(self, hint: str, text: str) -> str:
        return self.declare(Value(INT, hint), text)

    def block(self, block: Block) -> list[str]:
        for node in block.statements:
            self.statement(node)
        return self.each(block.yields)

    def statement(self, node: ir.Statement) -> None:
        getattr(self, f"on_{type(node).__name__}")(node)

    def on_Compute(self, node: Compute) -> None:
        if node.op == "sum":
            text = self._accumulate(self.get(node.args[0]), node.args[1])
        else:
            text = expressions.compute(node, self.each(node.args))
        if self._uses[node] == 1 and len(text) <= _MAX_INLINE_TEXT:
            self.texts[node] = text
        else:
            self.declare(node, text)

    def _accumulate(self, total: str, term: Value) -> str:
        product = lone_product(term, self._uses)
        if product is None:
            return f"({total} + {self.get(term)})"
        (a, b), negated = self.each(product[:2]), product[2]
        return expressions.math_call("fma", term.type, f"-{a}" if negated else a, b, total)

    def _memory_of(self, access: ir.Load | ir.Store) -> Memory:
        return self.packed.get(access, self.memory[access.array])

    def _read(self, access: ir.Load | ir.Store) -> str:
        memory = self._memory_of(access)
        raw = memory.load(self.each(access.indices))
        return expressions.decode(raw, memory.dtype, access.array.type)

    def on_Load(self, node: ir.Load) -> None:
        self.declare(node, self._read(node))

    def on_Store(self, node: ir.Store) -> None:
        array, indices, text = node.array, self.each(node.indices), self.get(node.value)
        memory = self._memory_of(node)
        if node.mode != "set" and array in self.schedule.atomic:
            statement = call("atomic_add", f"&{memory.cell(indices)}", text)
        else:
            if node.mode != "set":
                text = self._added(self._read(node), node)
            statement = memory.store(indices, expressions.encode(text, array.type, memory.dtype))
        if self.is_uniform:
            self.barrier([node])
            self.f.line(f"if (lane == 0) {statement};")
            self.barrier([node])
        else:
            self.f.line(f"{statement};")

    def _added(self, old: str, store: ir.Store) -> str:
        if store.array.type == INT:
            return call("wrap_add", old, self.get(store.value))
        if store.mode == "sum":
            return self._accumulate(old, store.value)
        return f"({old} + {self.get(store.value)})"

    def barrier(self, nodes: Sequence[ir.Statement]) -> None:
        """If these statements store, a barrier must part them from the other lanes' accesses."""
        writes = any(isinstance(node, ir.Store) for node in nodes)
        if writes and self.f.lines[-1].strip() != "__syncwarp();":
            self.f.line("__syncwarp();")

    def _exit_if(self, condition: str, why: Failure | int, *payload: tuple[str, str]) -> None:
        """Ends the worker and records why. `payload` pairs each value's text with its type.

        The host reports only the lowest unit that failed, so the worker skips its later units.
        """
        with self.f.braces(f"if ({bare(condition)})"):
            if self.is_uniform:
                self.f.line("if (lane) return;")
            self.f.line("i64* const record = records + worker * record_words;")
            self.f.line(f"record[0] = {len(self.exits)};")
            for position, (text, type_) in enumerate(payload, 1):
                self.f.line(f"record[{position}] = {call(_AS_WORD.get(type_, 'i64'), text)};")
            self.f.line("return report(lowest, unit);")
        self.exits.append((why, tuple(type_ for _, type_ in payload)))

    def on_Check(self, node: ir.Check) -> None:
        payload = [(self.get(value), value.type) for value in node.payload]
        self._exit_if(f"!{self.get(node.condition)}", node.failure, *payload)

    def on_Bound(self, node: ir.Bound) -> None:
        index, size = self.get(node.index), self.get(node.size)
        wrapped = f"{index} < 0 ? {index} + {size} : {index}"
        position = self.declare(node, wrapped if node.index.low < 0 else index)
        self._exit_if(f"u64({position}) >= u64({size})", node.failure, (index, INT), (size, INT))

    def on_Alloc(self, node: ir.Alloc) -> None:
        array, shape = node.array, self.each(node.array.shape)
        name, cells = self.f.name(array.name), array.fixed_size()
        self.memory[array] = Memory(name, array.type, dense_strides(shape))
        if cells is not None and not self.is_uniform:
            local_bytes = self._local_bytes + cells * ITEMSIZE[array.type]
            if local_bytes <= _MAX_LOCAL_BYTES:
                self._local_bytes = local_bytes
                self.f.line(f"{ELEMENT_TYPES[array.type]} {name}[{max(cells, 1)}];")
                return
        region = self._reserve(name, array.type, self._bounds.scratch(array))
        wanted = reduce(lambda a, b: call("capped_mul", a, b), shape) if shape else "1"
        self._require(name, region, wanted)

    def _reserve(self, name: str, type_: str, region: Region) -> int:
        number, element = len(self.regions), ELEMENT_TYPES[type_]
        self.regions.append(region)
        space = self.f.pointer(f"{element}*", f"{name}_space", ("space", number))
        capacity = self.f.number(f"{name}_capacity", ("capacity", number))
        if self.schedule.shared:
            self.f.line(f"{element}* const {name} = {space} + worker * {capacity};")
        else:
            self.f.line(f"const Interleaved<{element}> {name} = {{{space} + worker, workers}};")
        return number

    def _require(self, name: str, region: int, cells: str) -> None:
        if self.regions[region].checked:
            self._exit_if(f"{cells} > {name}_capacity", region, (cells, INT))

    def on_Push(self, node: ir.Push) -> None:
        name, region = self._stacks[stack_of(node.slot)]
        self._require(name, region, f"{name}_top + 1")
        self.f.line(f"{name}[{name}_top++] = {bare(self.get(node.value))};")

    def on_Pop(self, node: ir.Pop) -> None:
        name, _ = self._stacks[stack_of(node.slot)]
        self.declare(node, expressions.decode(f"{name}[--{name}_top]", node.type, node.type))

    def _assign(self, names: Sequence[str], texts: Sequence[str]) -> None:
        for name, text in zip(names, texts, strict=True):
            if name != text:
                self.f.line(f"{name} = {bare(text)};")

    def on_If(self, node: ir.If) -> None:
        names = [self.declare(result, "0", "") for result in node.results]
        with self.f.braces(f"if ({bare(self.get(node.condition))})"):
            self._assign(names, self.block(node.then))
        if names or node.orelse.statements:
            with self.f.braces("else"):
                self._assign(names, self.block(node.orelse))

    def on_Loop(self, node: Loop) -> None:
        if node in self.schedule.grid:
            self.enter_grid(node)
        else:
            self._plain_loop(node)

    def _plain_loop(self, node: Loop) -> None:
        pairs = zip(node.carried, self.each(node.inits), strict=True)
        names = [self.declare(carried, init, "") for carried, init in pairs]
        index = self.texts[node.index] = self.f.name(node.index.name or "i")
        count = None if node.index.count is None else self.get(node.index.count)
        if node.reverse:
            header = f"for (i64 {index} = greater({count}, 0); {index}-- > 0;)"
        else:
            tests = [] if count is None else [f"{index} < {count}"]
            tests += [] if node.alive is None else [names[node.alive]]
            header = f"for (i64 {index} = 0; {' && '.join(tests)}; ++{index})"
        self.passes(header, node, names)
        self.texts.update(zip(node.results, names, strict=True))

    def passes(self, header: str, node: Loop, names: Sequence[str]) -> None:
        with self.f.braces(header):
            ends = self.block(node.body)
            for k, (value, end) in enumerate(zip(node.carried, ends, strict=True)):
                # The carried values change all at once, as in `a, b = b, a`.
                if any(name in end for name in names[:k]):
                    ends[k] = self.declare(Value(value.type, f"next {value.name}"), end)
            self._assign(names, ends)
