"""How much of public packages' per-item code `lw.kernel` runs unchanged."""
