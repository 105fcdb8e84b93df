"""Caches that cannot grow without bound, and that take no lock, so a fork cannot strand one."""

from typing import TYPE_CHECKING, TypeVar

__all__ = ["cached_property", "remember"]

Key = TypeVar("Key")
Entry = TypeVar("Entry")


def remember(cache: dict[Key, Entry], key: Key, entry: Entry, limit: int) -> Entry:
    """Add an entry, dropping the oldest past `limit`."""
    cache[key] = entry
    if len(cache) > limit:
        for old in list(cache)[: max(limit // 8, 1)]:
            cache.pop(old, None)
    return entry


if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """Python 3.11's own holds one lock for all instances while it computes."""

        def __init__(self, compute):
            self.compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.compute.__name__, self.compute(instance))
