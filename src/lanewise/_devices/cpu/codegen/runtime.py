"""What compiled code needs while it runs: scratch, tapes, and ways to stop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lanewise._compiler.failure import MAX_PAYLOAD, Failure
from lanewise._devices.cpu.codegen.llvm_text import (
    BITS,
    Function,
    Operand,
    Rule,
    Variable,
    constant,
    i64,
)
from lanewise._devices.job import MAX_SCRATCH_BYTES

# The status is a table of 8-byte words, one table for each thread.
OUTCOME, ITEM, CANCELLED, WATCHER, PAYLOAD = range(5)
STATUS_WORDS = PAYLOAD + MAX_PAYLOAD
# An outcome above 0 is a failed check's number.
OUT_OF_MEMORY, INTERRUPTED = -1, -2

_MAX_STACK_BYTES = 32 * 1024
_ALIGNMENT = 64
_STEPS_BETWEEN_POLLS = 2**23
# A heap slot is a pointer and its capacity. The table of them starts with a count of steps run.
SLOT_BYTES = 16


class Runtime:
    """For the function that runs a row of items. It returns -1, or the place of a failed item."""

    def __init__(self, function: Function, heap: Operand, status: Operand) -> None:
        self.f = function
        self.heap = heap
        self.status = status
        self.item = Variable(function, i64(0))
        self.failures: list[tuple[Failure, tuple[str, ...]]] = []
        self.slots = 0
        self.polls = False
        self._stack_bytes = 0

    def stop_if(self, condition: Operand, outcome: int, payload: Sequence[Operand] = ()) -> None:
        f = self.f
        with f.when(condition, rare=True):
            f.store(i64(outcome), f.offset(self.status, 8 * OUTCOME))
            for position, value in enumerate(payload, PAYLOAD):
                cast, word = ("fpext", "double") if value.is_float else ("zext", "i64")
                f.store(f.cast(cast, value, word), f.offset(self.status, 8 * position))
            f.finish(self.item.get())

    def fail_if(self, condition: Operand, failure: Failure, payload: Sequence[Operand]) -> None:
        # Lanes only say that something failed: the launcher then runs the items one by one.
        payload = [] if any(value.lanes for value in payload) else payload
        self.failures.append((failure, tuple(value.element for value in payload)))
        self.stop_if(condition, len(self.failures), payload)

    @contextmanager
    def loop(
        self, stop: Operand, step: int, work: int, rule: Rule | None = None
    ) -> Iterator[tuple[Operand, str]]:
        """Gives a counter, and the label by which to leave early.

        A loop that may be long states the `work` of a pass. It then pauses between runs of passes
        to look for Ctrl-C, so that the passes themselves hold no call.
        """
        f = self.f
        counter, first = Variable(f, i64(0)), Variable(f, i64(0))
        with f.forever() as done:
            limit = stop
            if work:
                first.set(start := counter.get())
                f.leave_unless(f.compare("slt", start, stop), done)
                run = step << (_STEPS_BETWEEN_POLLS // work).bit_length()
                limit = f.add(start, f.intrinsic("smin", f.sub(stop, start), run))
            with f.forever(rule) as paused:
                number = counter.get()
                f.leave_unless(f.compare("slt", number, limit), paused if work else done)
                yield number, done
                counter.set(f.binary("add nsw", number, step))
            if work:
                f.leave_unless(f.compare("slt", counter.get(), stop), done)
                self._poll()
        if work:
            # Many short runs add up too, even over rows of the batch.
            passes = f.binary("udiv", f.sub(counter.get(), first.get()), step)
            steps = f.add(f.load("i64", self.heap), f.mul(f.add(passes, 1), work))
            f.store(steps, self.heap)
            with f.when(f.compare("ugt", steps, _STEPS_BETWEEN_POLLS), rare=True):
                f.store(i64(0), self.heap)
                self._poll()

    def _poll(self) -> None:
        """Ask whether Ctrl-C, or another thread, wants a stop."""
        self.polls = True
        self.stop_if(self.f.call("should_stop", "i1", [self.status], declare=None), INTERRUPTED)

    def new_slot(self) -> Operand:
        self.slots += 1
        return self.f.offset(self.heap, SLOT_BYTES * self.slots)

    def reserve(self, shape: Sequence[Operand], cell_bytes: int) -> Operand:
        """Unset memory for an array. Reaching the same call again gives up what it held before."""
        f = self.f
        if all(size.text.isdigit() for size in shape):
            size = cell_bytes
            for axis in shape:
                size *= int(axis.text)
            if self._stack_bytes + size <= _MAX_STACK_BYTES:
                self._stack_bytes += size
                return f.stack("i8", max(size, 2))
        # In floating point, which cannot wrap.
        wanted = constant("double", cell_bytes)
        for axis in shape:
            wanted = f.mul(wanted, f.cast("sitofp", axis, "double"))
        self.stop_if(f.compare("ugt", wanted, MAX_SCRATCH_BYTES), OUT_OF_MEMORY)
        padded = f.add(f.cast("fptosi", wanted, "i64"), _ALIGNMENT)
        memory = self.grow("reserve", self.new_slot(), padded)
        skew = f.binary("sub", 0, f.cast("ptrtoint", memory, "i64"))
        return f.offset(memory, f.binary("and", skew, _ALIGNMENT - 1))

    def grow(self, helper: str, slot: Operand, size: Operand) -> Operand:
        memory = self.f.call(helper, "ptr", [slot, size], declare=None)
        self.stop_if(self.f.compare("eq", memory, constant("ptr", 0)), OUT_OF_MEMORY)
        return memory


class Tape:
    """A stack on the heap, of the values that a derivative needs on its way back."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.f = runtime, runtime.f
        self.slot = runtime.new_slot()
        self.base = Variable(self.f, self.f.word("ptr", self.slot, 0))
        self.capacity = Variable(self.f, self.f.word("i64", self.slot, 1))
        self.top = Variable(self.f, i64(0))

    def push(self, values: Sequence[Operand]) -> None:
        f, top = self.f, self.top.get()
        end = f.add(top, sum(_width(value.element, value.lanes) for value in values))
        with f.when(f.compare("ugt", end, self.capacity.get()), rare=True):
            self.runtime.stop_if(f.compare("ugt", end, MAX_SCRATCH_BYTES), OUT_OF_MEMORY)
            size = f.add(f.mul(end, 2), 4096)
            self.base.set(self.runtime.grow("extend", self.slot, size))
            self.capacity.set(size)
        place = f.offset(self.base.get(), top)
        for value in values:
            if value.element == "i1":
                bits = f.cast("bitcast", value, f"i{value.lanes or 1}", 0)
                f.store(f.cast("zext", bits, _word_of(value.lanes)), place)
            else:
                f.store(value, place)
            place = f.offset(place, _width(value.element, value.lanes))
        self.top.set(end)

    def pop(self, element: str, lanes: int) -> Operand:
        f = self.f
        top = f.sub(self.top.get(), _width(element, lanes))
        self.top.set(top)
        place = f.offset(self.base.get(), top)
        if element != "i1":
            return f.load(element, place, lanes)
        return f.cast(
            "bitcast",
            f.cast("trunc", f.load(_word_of(lanes), place), f"i{lanes or 1}"),
            "i1",
            lanes,
        )


def _width(element: str, lanes: int) -> int:
    return max(lanes // 8, 4) if element == "i1" else BITS[element] // 8 * (lanes or 1)


def _word_of(lanes: int) -> str:
    """The type that holds a bit for each lane."""
    return f"i{8 * _width('i1', lanes)}"


def helper_functions() -> list[Function]:
    # Scratch starts afresh, so LLVM may take it for a new allocation; a tape keeps its contents.
    return [_grow("noalias ptr @reserve"), _grow("ptr @extend"), should_stop()]


def _grow(header: str) -> Function:
    """Gives a slot's memory, at least `size` bytes and with its contents, or null."""
    f = Function(f"internal {header}", ["ptr", "i64"], "noinline")
    slot, size = f.parameters
    with f.when(f.compare("ugt", size, f.word("i64", slot, 1))):
        memory = f.call("realloc", "ptr", [f.word("ptr", slot, 0), size])
        with f.when(f.compare("eq", memory, constant("ptr", 0))):
            f.finish(memory)
        f.store(memory, slot)
        f.store(size, f.offset(slot, 8))
    f.close(f.word("ptr", slot, 0))
    return f


def should_stop() -> Function:
    f = Function("internal i1 @should_stop", ["ptr"], "noinline optnone")
    (status,) = f.parameters
    watcher = f.word("ptr", status, WATCHER)
    with f.when(f.compare("ne", watcher, constant("ptr", 0))):
        wants_stop = f.call(watcher, "i32", [])
        with f.when(f.compare("ne", wants_stop, 0)):
            f.finish(constant("i1", 1))
    f.close(f.compare("ne", f.word("i64", status, CANCELLED), 0))
    return f
