"""Calls that are made while their stream is being captured into a CUDA graph."""

from __future__ import annotations

# A graph refers to its kernels' machine code, and nothing tells us when the graph is destroyed.
_captured_kernels: set[object] = set()


def keep_loaded(kernel: object) -> None:
    _captured_kernels.add(kernel)


def capture_error(function: str, cause: str) -> RuntimeError:
    """For a call that has to wait for its stream. `cause` completes "it waits for the GPU to"."""
    return RuntimeError(
        f"{function}: expected a stream that is not being captured into a CUDA graph, since this "
        f"call waits for the GPU to {cause}\n"
        "Make the call outside the graph, or change it so that it has nothing to wait for; "
        'see "Streams and errors" in docs/cuda.md'
    )
