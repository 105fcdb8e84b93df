"""Writes a program as LLVM assembly."""
