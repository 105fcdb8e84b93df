"""A kernel's `warnings.warn` stops its call like a failed check. The call then starts again."""

from __future__ import annotations

import warnings
from contextvars import ContextVar
from typing import Any

from lanewise._compiler.failure import Location
from lanewise._errors import Warned
from lanewise._operator import Operator

# While a call runs piece by piece, the warnings that its earlier pieces have given.
shown: ContextVar[set[Location] | None] = ContextVar("shown", default=None)
# Python's filters note here, for each file, the lines that have warned.
_registries: dict[str, dict[Any, Any]] = {}


def after_warning(operator: Operator, warned: Warned) -> Operator:
    """Issue the warning, and give the operator that goes on past it."""
    if operator.derivatives:
        # The call that it belongs to has warned already.
        return operator.silencing(None)
    location, earlier = warned.location, shown.get()
    if earlier is None or location not in earlier:
        registry = _registries.setdefault(location.file, {})
        warning: Any = warned.warning
        warnings.warn_explicit(warning, None, location.file, location.line, registry=registry)
    if earlier is not None:
        earlier.add(location)
    return operator.silencing(location)
