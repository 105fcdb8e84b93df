"""Rewrites that keep a program's meaning and make it faster or simpler to lower."""
