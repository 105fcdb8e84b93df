"""The values that an option may have.

A float or a complex number is passed at run time, and any other value is baked into the code. Plain
values travel with a call, into graphs and to workers. A function cannot, so it becomes part of the
kernel's source.
"""

from __future__ import annotations

import enum
import numbers
from typing import Any

import numpy as np

from lanewise._compiler.ir import INT_MAX, INT_MIN

# PyTorch 2.6 cannot trace a search of a set.
PLAIN_TYPES = (float, int, bool, str, type(None), complex)


def is_plain(value: Any) -> bool:
    return all(map(is_plain, value)) if type(value) is tuple else type(value) in PLAIN_TYPES


def is_source(value: Any) -> bool:
    """Whether it is a function, a dtype, a named tuple, an Enum or a dataclass, or holds one."""
    if type(value) is tuple:
        return any([is_source(item) for item in value])  # noqa: C419 (torch.compile traces this)
    if callable(value):
        return True
    is_member = isinstance(value, enum.Enum) and not isinstance(value, int)
    is_record = isinstance(value, (tuple, np.dtype)) or hasattr(type(value), "__dataclass_fields__")
    return is_record or is_member


def as_plain(function: str, name: str, value: Any, is_size: bool) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        if not INT_MIN <= int(value) <= INT_MAX:
            raise OverflowError(f"{function}: expected {name} to fit in 64 bits, got {value}")
        return int(value)
    found = type(value).__name__
    if is_size:
        raise TypeError(
            f"{function}: expected the option {name} to be an int, since it is a size, got {found}"
        )
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, numbers.Complex):
        return complex(value)
    if type(value) is tuple:
        return tuple(as_plain(function, name, item, False) for item in value)
    if isinstance(value, str):
        return str.__str__(value)
    if value is None:
        return None
    raise TypeError(
        f"{function}: expected the option {name} to be a bool, an int, a float, None, a string, "
        f"a tuple or a function, got {found}; pass arrays as inputs"
    )
