"""What differs between the versions of PyTorch that we support."""

import torch
from torch.torch_version import TorchVersion

_OLDEST = "2.6"

# A build from source is called 2.6.0a0, which would count as earlier than 2.6.
if TorchVersion(".".join(torch.__version__.split(".")[:2])) < _OLDEST:
    raise ImportError(
        f"lanewise: expected PyTorch {_OLDEST} or later, got {torch.__version__}; upgrade it, "
        "or pass NumPy arrays"
    )

# Marks an operator that Inductor must run outside of CUDA graphs. None if it cannot be told to.
CUDAGRAPH_UNSAFE = getattr(torch.Tag, "cudagraph_unsafe", None)

# In 2.6 only `torch.export` sets the flag that `is_compiling` reads.
is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)


def is_tracing() -> bool:
    """Whether a graph is being made. Older versions deny it while AOTAutograd traces."""
    return bool(torch.compiler.is_compiling() or torch._guards.TracingContext.try_get())
