"""Rules that wrap other rules."""

from .wrapper import Wrapper

__all__ = ["Wrapper"]
