"""An earlier name."""

from lanewise._operator.definition import Runner

__all__ = ["Runner"]
