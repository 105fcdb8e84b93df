"""Chooses how a batch runs: its loop order, its slices and its lanes."""
