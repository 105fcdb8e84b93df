"""Users' loops beside ISPC, Dr.Jit, JAX and Numba. Each system has a module of the same loops."""

import sys
from pathlib import Path

# `make bench` installs ISPC and LLVM from conda-forge here, beside its own environment.
TOOLS = Path(sys.prefix).parent / ".venv-ispc"
