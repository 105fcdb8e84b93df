"""Linear algebra on one matrix, in the kernel language. docs/linalg.md says what it promises."""

from lanewise._compiler.frontend.library.linalg import names, scipy_names

__all__ = ["names", "scipy_names"]
