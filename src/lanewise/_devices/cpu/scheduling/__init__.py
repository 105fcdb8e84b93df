"""Chooses how a batch runs: its loop order, its slices and its lanes."""

from lanewise._devices.cpu.scheduling import traversal as walk  # noqa: F401
