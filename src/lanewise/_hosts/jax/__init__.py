"""JAX's tracers. An array that holds values is read by NumPy's host, like any other container.

`primitive` puts a call in JAX's program, and `linear` its derivative. `lowering` makes it a foreign
function, whose `handler` runs the call's `Site` on XLA's buffers.
"""

import jax

_OLDEST = (0, 10)

if jax.__version_info__ < _OLDEST:
    raise ImportError(
        f"lanewise: expected JAX {'.'.join(map(str, _OLDEST))} or later under its transforms, got "
        f"{jax.__version__}; upgrade it: pip install 'lanewise[jax]'"
    )

from lanewise._hosts.jax.primitive import JAX  # noqa: E402

__all__ = ["JAX"]
