"""What every array library provides, and the way from its arrays to a running operator."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise._bounded import remember
from lanewise._dtypes import FLOATS, INEXACT, ITEMSIZE, PARTS
from lanewise._errors import Warned
from lanewise._hosts import outs, seeding
from lanewise._hosts.plan import Plan
from lanewise._hosts.warning import after_warning
from lanewise._operator import Call, Callee, HostProtocol, Operator, Options, Summed
from lanewise._operator.abstract import AbstractCall

_MAX_PLANS = 256
_AT_RUN_TIME = (float, complex)
SCALARS = (bool, int, float, complex)


class Host(HostProtocol):
    # Whether its arrays are graphs of blocks, which are computed later and elsewhere.
    is_lazy = False

    @abstractmethod
    def adopt(self, function: str, names: Sequence[str], operands: Sequence[Any]) -> list[Any]:
        """The operands as this library's arrays on one device. Python's scalars stay scalars."""

    @abstractmethod
    def describe(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """A key that is equal for two calls only if one plan serves both."""

    @abstractmethod
    def promote(self, operands: Sequence[Any]) -> str:
        """The common type of arrays and Python scalars, by the library's rules."""

    def default_float(self) -> str:
        return "float64"

    def call(self, callee: Callee, inputs: Sequence[Any], out: Any, options: Options) -> Any:
        """A call from outside: any operands in, and the result as the user expects it."""
        operator = callee.current()
        if operator.draws:
            return seeding.call(self, operator, inputs, out, options)
        return self.run(*self.convert(operator, inputs), out, options)

    def fresh_seed(self, function: str, like: Any) -> Any:
        """From the library's own generator, for a call that draws and was given no seed."""
        return self.xp.random.randint(0, 2**63 - 1, dtype=np.int64)

    def seed_words(self, function: str, seed: Any, like: Any) -> Any:
        """Three integers: two whose low 32 bits are the seed's halves, and a zero."""
        seed = seeding.checked(function, seed)
        if not isinstance(seed, self.array_type):
            return self.from_numpy(seeding.words(int(seed)), like)
        seed = self.astype(seed, "int64")
        return self.xp.stack([seed, seed >> 32, seed * 0])

    def numbered(self, batch: tuple[int, ...], like: Any) -> Any:
        """Each item's place in C order."""
        places = np.arange(math.prod(batch), dtype=seeding.place_type(batch))
        return self.from_numpy(places, like).reshape(batch)

    def runs_directly(self, arrays: Sequence[Any], out: Any) -> bool:
        """Whether a call is nothing but `run`, on a CPU, so that it may be cut into pieces."""
        return False

    def with_functions(self, kernel: Any, functions: Options) -> Callee:
        """The kernel whose source holds these options."""
        callee: Callee = kernel.with_functions(functions)
        return callee

    def off_record(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(host, *arguments)` on plain arrays, unseen by derivatives and tracers."""
        return function(self, *arguments)

    def convert(self, operator: Operator, inputs: Sequence[Any]) -> tuple[Operator, list[Any]]:
        """The inputs as arrays, and the operator's variant for the Python floats among them."""
        operator.check_count(inputs)
        names = operator.parameters.inputs
        operands = self.adopt(operator.name, names, inputs)
        if not any(type(operand) in SCALARS for operand in operands):
            return operator, operands
        dtype = self.dtype_for(operator, operands)
        arrays, kept = list(operands), {}
        if operator.typing.promotes == "floats":
            kept = {bool: "bool", int: "int64", complex: "complex128"}
            floats = [k for k, operand in enumerate(operands) if type(operand) in (float, complex)]
            if floats and dtype != "float64" and not operator.routes.external:
                operator, kept[float] = operator.with_weak(floats), "float64"
        for k, operand in enumerate(operands):
            if type(operand) in SCALARS:
                try:
                    arrays[k] = self.scalar(operand, kept.get(type(operand), dtype), operands)
                except OverflowError:
                    raise OverflowError(
                        f"{operator.name}: expected {names[k]} to fit in {kept.get(int, dtype)}, "
                        f"got {operand}; convert the other inputs to a wider type"
                    ) from None
        return operator, arrays

    def completed(self, operator: Operator, inputs: Sequence[Any], options: Options) -> Operator:
        """The variant whose signature has the outputs of this call."""
        if operator.signature.outputs:
            return operator
        call = Call(self, inputs, operator.bind(options), self.dtype_for(operator, inputs))
        return AbstractCall(operator, call).operator

    def dtype_for(self, operator: Operator, operands: Sequence[Any]) -> str:
        """The type that the inputs are promoted to."""
        promotes, apart = operator.typing.promotes, operator.typing.indices + operator.typing.weak
        voters = [x for k, x in enumerate(operands) if k not in apart]
        if promotes == "floats":
            voters = [x for x in voters if type(x) not in SCALARS and self.dtype_of(x) in INEXACT]
        try:
            dtype = self.promote(voters) if voters else self.default_float()
        except (TypeError, RuntimeError):
            found = " and ".join(
                type(x).__name__ if type(x) in SCALARS else self.dtype_of(x) for x in voters
            )
            raise TypeError(
                f"{operator.name}: expected numbers that {self.label} can promote to one type, "
                f"got {found}; convert them first"
            ) from None
        if promotes == "floats":
            return PARTS.get(dtype, dtype)
        is_whole = dtype in ITEMSIZE and dtype not in FLOATS
        return self.default_float() if promotes == "fractional" and is_whole else dtype

    def plan_key(
        self, arrays: Sequence[Any], options: Options, dtype: str | None = None, summed: Summed = ()
    ) -> Any:
        key: Any = self.describe(arrays)
        if options or dtype or summed:
            key = (key, dtype, summed)
            for name, value in options.items():
                kind = type(value)
                key += (
                    name,
                    kind,
                    repr(value) if kind is tuple else isinstance(value, _AT_RUN_TIME) or value,
                )
        return key

    def run(
        self,
        operator: Operator,
        inputs: Sequence[Any],
        out: Any,
        options: Options,
        dtype: str | None = None,
        summed: Summed = (),
    ) -> Any:
        targets = None
        if out is not None:
            if not operator.signature.outputs:
                operator = self.completed(operator, inputs, options)
            targets = outs.as_tuple(self, operator, out)
        arrays = inputs if targets is None else [*inputs, *targets]
        key = self.plan_key(arrays, options, dtype, summed)
        try:
            plan = operator.plans.get(key)
        except TypeError:
            operator.bind(options)
            raise
        if plan is None:
            call = Call(
                self, inputs, operator.bind(options), dtype or self.dtype_for(operator, inputs)
            )
            plan = remember(operator.plans, key, Plan(operator, call, targets, summed), _MAX_PLANS)
        try:
            results = plan.run(inputs, targets, options)
        except Warned as error:
            warned = error
        else:
            return results[0] if len(results) == 1 else tuple(results)
        return self.run(after_warning(plan.operator, warned), inputs, out, options, dtype, summed)
