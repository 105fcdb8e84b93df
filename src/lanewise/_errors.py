"""The exception types that lanewise adds to Python's and NumPy's."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_POSITIONS_SHOWN = 8


class KernelError(TypeError):
    """A kernel uses something that lanewise cannot compile.

    The message gives the file, the line, its text and what to write instead.

    >>> import lanewise as lw
    >>> @lw.kernel("(n)->()")
    ... def first(x):
    ...     return open("file")
    >>> try:
    ...     first([1.0, 2.0])
    ... except lw.KernelError as error:
    ...     print(str(error).splitlines()[-1].strip())
    return open("file")
    """

    __module__ = "lanewise"


class Warned(Exception):
    """Compiled code has met a `warnings.warn`. The call issues it, and then runs again."""

    def __init__(self, warning: BaseException, location: Any) -> None:
        super().__init__(warning, location)
        self.warning, self.location = warning, location


class SingularMatrixError(np.linalg.LinAlgError):
    """Some matrices are singular or, for `cholesky`, not positive definite.

    `indices` lists their batch positions as tuples, in order.

    >>> import lanewise as lw
    >>> try:
    ...     lw.solve_vectors([[[2, 0], [0, 2]], [[1, 2], [2, 4]]], [1, 1])
    ... except lw.SingularMatrixError as error:
    ...     print(error.indices)
    [(1,)]
    """

    __module__ = "lanewise"

    def __init__(self, function: str = "solve", indices: Iterable[tuple[int, ...]] = ()) -> None:
        self._function = function
        self.indices = [tuple(map(int, position)) for position in indices]
        flaw = "not positive definite" if function == "cholesky" else "singular"
        super().__init__(
            f"{function}: {_describe(self.indices, flaw)}; pass singular='nan' or singular='zero' "
            "to fill those answers and keep the rest"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self.indices)


class SingularItemError(SingularMatrixError):
    """As compiled code raises it. That stops at the first such item, so `indices` has only one."""

    def __init__(self, message: str, indices: Iterable[tuple[int, ...]] = ()) -> None:
        np.linalg.LinAlgError.__init__(self, message)
        self._function, self.indices = message, list(indices)


def format_position(position: tuple[int, ...]) -> str:
    return str(position[0]) if len(position) == 1 else str(position)


def _describe(indices: list[tuple[int, ...]], flaw: str) -> str:
    if not indices or indices == [()]:
        return f"the matrix is {flaw}"
    shown = ", ".join(map(format_position, indices[:_POSITIONS_SHOWN]))
    if len(indices) == 1:
        return f"the matrix of item {shown} is {flaw}"
    more = ", ..." if len(indices) > _POSITIONS_SHOWN else ""
    return f"{len(indices)} matrices are {flaw}, those of items {shown}{more}"
