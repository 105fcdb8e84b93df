"""Loops on a CUDA device: the IR as CUDA C++, and its launch."""
