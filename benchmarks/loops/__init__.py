"""Users' loops beside ISPC, Dr.Jit, JAX and Numba. Each system has a module of the same loops."""

import os
import sys
from pathlib import Path

# `make bench` installs ISPC and LLVM from conda-forge here, beside its own environment.
TOOLS = Path(sys.prefix).parent / ".venv-ispc"

# Dr.Jit loads LLVM when it is imported, and aborts with Debian 12's, which is too old for it.
for library in TOOLS.glob("lib/libLLVM.so.*"):
    os.environ.setdefault("DRJIT_LIBLLVM_PATH", str(library))
