"""NumPy-style functions beside the same text under Numba, and beside scalar loops."""
