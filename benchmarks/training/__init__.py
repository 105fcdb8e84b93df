"""Training steps, forward and backward, beside PyTorch and JAX."""
