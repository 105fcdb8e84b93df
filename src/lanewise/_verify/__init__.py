"""An operator beside its slow loop."""
