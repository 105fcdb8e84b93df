"""NumPy's functions, written in the kernel language, so that each runs wherever a kernel does."""
