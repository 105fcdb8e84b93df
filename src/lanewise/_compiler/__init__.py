"""Python to a typed loop IR, and passes over it. Knows no device and holds no arrays."""
