"""An earlier name."""

from lanewise._operator.abstract import AbstractCall as Outline

__all__ = ["Outline"]
