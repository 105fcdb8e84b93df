"""Runs a PTX kernel. All the threads that are at one instruction run it together, in NumPy."""

from collections import defaultdict
from functools import cache

import numpy as np
from emulator import KernelFault

from ptx import races
from ptx.arithmetic import TYPES, UnknownInstruction, decode, encode, flushed, operation, with_carry
from ptx.memory import Memory
from ptx.parse import literal, members
from ptx.races import WARP, Access

_GARBAGE = 0xABAB_ABAB_ABAB_ABAB
_MAX_STEPS = 2_000_000
_SPACES = {"global", "local", "const"}
_ATOMICS = {
    "add": lambda old, x: flushed(flushed(old) + flushed(x)) if x.dtype == "f4" else old + x,
    "max": np.maximum,
    "min": np.minimum,
    "cas": lambda old, guess, x: np.where(old == guess, x, old),
}


class Kernel:
    """Every instruction is decoded here, so an unknown one fails even if no thread reaches it."""

    def __init__(self, module, name):
        self.module, self.name = module, name
        self.actions = {
            name: [_action(instruction) for instruction in function.instructions]
            for name, function in module.functions.items()
        }

    def launch(self, blocks, block_threads, arguments, spans):
        count = blocks * block_threads
        threads = np.arange(count)
        block, place = np.divmod(threads.astype(np.uint64), block_threads)
        given = dict(zip(self.module.functions[self.name].parameters, arguments, strict=True))
        # A structure lies in memory, since a kernel may take its address.
        tables = {name: x.tobytes() for name, x in given.items() if isinstance(x, np.void)}
        memory = Memory(spans, self.module._replace(tables=self.module.tables | tables), block)
        frame = Frame(self, memory, np.zeros(count, int))
        frame.registers.update({"%ctaid.x": block, "%tid.x": place})
        frame.set("%ntid.x", threads, block_threads)
        frame.set("%nctaid.x", threads, blocks)
        for name in given.keys() - tables.keys():
            frame.set((name, 0), threads, int.from_bytes(given[name].tobytes(), "little"))
        with np.errstate(all="ignore"):
            frame.run(self.name, threads)
        races.check(memory.log)
        memory.copy_back()


class Frame:
    """The registers of one call of a function. A parameter is a register named (name, offset)."""

    def __init__(self, kernel, memory, barriers):
        self.kernel, self.memory, self.barriers = kernel, memory, barriers
        self.registers = dict(memory.symbols)

    def get(self, operand, threads):
        if operand in self.registers:
            return self.registers[operand][threads]
        if operand[0] == "!":
            return (self.get(operand[1:], threads) == 0).astype(np.uint64)
        return np.full(len(threads), _constant(operand), np.uint64)

    def set(self, register, threads, bits):
        if register not in self.registers:
            self.registers[register] = np.full(len(self.barriers), _GARBAGE, np.uint64)
        self.registers[register][threads] = bits

    def values(self, operands, types, threads):
        return [decode(self.get(x, threads), t) for x, t in zip(operands, types, strict=True)]

    def locate(self, instruction, kind, size, operand, threads):
        base, offset = _address(operand)
        addresses = self.get(base, threads).view(np.int64) + offset
        if "shared" in instruction.modifiers:
            addresses = self.memory.windows[threads] + addresses % 2**32
        barriers = self.barriers[threads]
        return self.memory.locate(
            Access(instruction.text, kind, size, addresses, threads, barriers)
        )

    def run(self, name, threads):
        """The threads that are furthest behind go first, so that those that parted meet again."""
        function, actions = self.kernel.module.functions[name], self.kernel.actions[name]
        ready, waiting = defaultdict(list, {0: [threads]}), defaultdict(list)
        for _ in range(_MAX_STEPS):
            if not ready:
                if not waiting:
                    return
                for place, groups in waiting.items():
                    ready[place + 1] = [_whole_warps(groups, function.instructions[place])]
                    actions[place](self, ready[place + 1][0])
                waiting.clear()
            place = min(ready)
            groups = ready.pop(place)
            threads = groups[0] if len(groups) == 1 else np.concatenate(groups)
            instruction = function.instructions[place]
            if instruction.guard:
                holds = self.get(instruction.guard, threads) != 0
                if not holds.all():
                    ready[place + 1].append(threads[~holds])
                    threads = threads[holds]
            if not len(threads) or instruction.name == "ret":
                continue
            if instruction.name == "bra":
                ready[function.labels[instruction.operands[0]]].append(threads)
            elif instruction.name in ("bar", "shfl"):
                waiting[place].append(threads)
            else:
                actions[place](self, threads)
                ready[place + 1].append(threads)
        raise KernelFault(f"{name} did not end within {_MAX_STEPS} steps")


def _whole_warps(groups, instruction):
    threads = np.sort(np.concatenate(groups))
    if len(np.unique(threads // WARP)) * WARP != len(threads):
        raise KernelFault(f"the lanes of a warp went different ways: {instruction.text}")
    return threads


@cache
def _constant(operand):
    """The optimiser may read a register that it never set, where the value does not matter."""
    if isinstance(operand, tuple) or (operand[0] == "%" and operand[-1].isdigit()):
        return _GARBAGE
    if operand[0] not in "-0123456789":
        raise UnknownInstruction(f"the operand {operand}")
    return literal(operand)


@cache
def _address(operand):
    base, _, offset = operand.strip("[]").partition("+")
    return base, int(offset or 0)


def _action(instruction):
    """A function of (frame, threads) that carries the instruction out."""
    name, modifiers = instruction.name, instruction.modifiers
    build = _carry if "cc" in modifiers or name in ("addc", "subc", "madc") else _compute
    try:
        return _BUILDERS.get(name, build)(instruction)
    except UnknownInstruction:
        raise UnknownInstruction(instruction.text) from None


def _require(condition):
    if not condition:
        raise UnknownInstruction


def _compute(instruction):
    function, types = operation(instruction.name, instruction.modifiers)
    target, *operands = instruction.operands
    _require(len(operands) == len(types) and not set("|{") & set(target))

    def act(frame, threads):
        frame.set(target, threads, encode(function(*frame.values(operands, types, threads))))

    return act


def _carry(instruction):
    _require(instruction.name.removesuffix("c") in ("add", "sub", "mad"))
    function, types = with_carry(instruction.name, instruction.modifiers)
    target, *operands = instruction.operands

    def act(frame, threads):
        carry = frame.get(("carry", 0), threads)
        result, carry = function(carry, *frame.values(operands, types, threads))
        frame.set(target, threads, result)
        if "cc" in instruction.modifiers:
            frame.set(("carry", 0), threads, carry)

    return act


def _move(instruction):
    """Also `cvta`, since all spaces share one range of addresses. Braces pack or unpack."""
    *spaces, type_ = instruction.modifiers
    _require(type_ in TYPES and set(spaces) <= {"to", *_SPACES})
    targets, sources = map(members, instruction.operands)
    width = 8 * TYPES[type_].itemsize // max(len(targets), len(sources))

    def act(frame, threads):
        bits = frame.get(sources[0], threads)
        for k, source in enumerate(sources[1:], 1):
            bits = bits & (1 << k * width) - 1 | frame.get(source, threads) << k * width
        for k, target in enumerate(targets):
            frame.set(target, threads, bits >> k * width)

    return act


def _load_or_store(instruction):
    *flags, type_ = instruction.modifiers
    _require(type_ in TYPES and set(flags) <= {"param", "shared", "nc", "v2", "v4", *_SPACES})
    is_load, dtype = instruction.name == "ld", TYPES[type_]
    registers, place = instruction.operands if is_load else instruction.operands[::-1]
    registers = members(registers)
    kind = races.CONSTANT if "nc" in flags else races.READ if is_load else races.WRITE

    def on_parameter(frame, threads):
        name, offset = _address(place)
        if name in frame.registers:
            return on_memory(frame, threads)
        for k, register in enumerate(registers):
            slot = name, offset + k * dtype.itemsize
            source, target = (slot, register) if is_load else (register, slot)
            frame.set(target, threads, encode(decode(frame.get(source, threads), type_)))

    def on_memory(frame, threads):
        offsets = frame.locate(instruction, kind, len(registers) * dtype.itemsize, place, threads)
        cells, first = frame.memory.bytes.view(dtype), offsets // dtype.itemsize
        for k, register in enumerate(registers):
            if is_load:
                frame.set(register, threads, encode(cells[first + k]))
            else:
                cells[first + k] = decode(frame.get(register, threads), type_)

    return on_parameter if "param" in flags else on_memory


def _atomic(instruction):
    *flags, name, type_ = instruction.modifiers
    _require(type_ in TYPES and name in _ATOMICS and set(flags) <= {"global", "relaxed", "gpu"})
    dtype, operands = TYPES[type_], instruction.operands
    target, place, *operands = operands if instruction.name == "atom" else ["_", *operands]

    def act(frame, threads):
        offsets = frame.locate(instruction, races.ATOMIC, dtype.itemsize, place, threads)
        cells, places = frame.memory.bytes.view(dtype), offsets // dtype.itemsize
        while len(threads):
            # Of the threads that want the same cell, one has its turn in each round.
            chosen, turn = np.unique(places, return_index=True)
            old, values = (
                cells[chosen],
                frame.values(operands, [type_] * len(operands), threads[turn]),
            )
            cells[chosen] = _ATOMICS[name](old, *values)
            frame.set(target, threads[turn], encode(old))
            threads, places = np.delete(threads, turn), np.delete(places, turn)

    return act


def _require_all_lanes(frame, mask, threads):
    if (decode(frame.get(mask, threads), "s32") != -1).any():
        raise KernelFault("a barrier or shuffle among only some lanes")


def _barrier(instruction):
    _require(instruction.modifiers == ["warp", "sync"])

    def act(frame, threads):
        _require_all_lanes(frame, instruction.operands[0], threads)
        frame.barriers[threads] += 1

    return act


def _shuffle(instruction):
    _require(instruction.modifiers in (["sync", "bfly", "b32"], ["sync", "idx", "b32"]))
    targets, source, choice, clamp, mask = instruction.operands
    target, _, in_range = targets.partition("|")

    def act(frame, threads):
        _require_all_lanes(frame, mask, threads)
        if (decode(frame.get(clamp, threads), "u32") != WARP - 1).any():
            raise UnknownInstruction(f"a shuffle within part of a warp: {instruction.text}")
        lane = decode(frame.get(choice, threads), "s32") % WARP
        partners = threads ^ lane if "bfly" in instruction.modifiers else threads & -WARP | lane
        frame.set(target, threads, frame.get(source, partners))
        frame.set(in_range, threads, 1)

    return act


def _call(instruction):
    _require(instruction.modifiers in ([], ["uni"]))
    *results, name, arguments = instruction.operands

    def act(frame, threads):
        function = frame.kernel.module.functions[name]
        callee = Frame(frame.kernel, frame.memory, frame.barriers)
        _copy_parameters(frame, members(arguments), callee, function.parameters, threads)
        callee.run(name, threads)
        _copy_parameters(callee, function.results, frame, members("".join(results)), threads)

    return act


def _copy_parameters(source, names, target, new_names, threads):
    renamed = dict(zip(names, new_names, strict=True))
    for key in source.registers:
        if isinstance(key, tuple) and key[0] in renamed:
            target.set((renamed[key[0]], key[1]), threads, source.get(key, threads))


def _jump(instruction):
    """`Frame.run` carries these out itself."""
    _require(instruction.modifiers in ([], ["uni"]))


_BUILDERS = {
    "mov": _move, "cvta": _move, "ld": _load_or_store, "st": _load_or_store, "atom": _atomic,
    "red": _atomic, "bar": _barrier, "shfl": _shuffle, "call": _call, "bra": _jump, "ret": _jump,
}  # fmt: skip
