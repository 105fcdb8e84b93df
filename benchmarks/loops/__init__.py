"""Users' loops beside ISPC, Dr.Jit, JAX and Numba. Each system has a module with the same names."""
