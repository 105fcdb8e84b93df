"""Runs the slices of a batch on threads."""
