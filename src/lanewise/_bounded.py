"""Dictionaries as caches that cannot grow without bound."""

from typing import TypeVar

Key = TypeVar("Key")
Entry = TypeVar("Entry")


def remember(cache: dict[Key, Entry], key: Key, entry: Entry, limit: int) -> Entry:
    """Add an entry, dropping the oldest past `limit`. Needs no lock, so a fork cannot strand one."""
    cache[key] = entry
    if len(cache) > limit:
        for old in list(cache)[: max(limit // 8, 1)]:
            cache.pop(old, None)
    return entry
