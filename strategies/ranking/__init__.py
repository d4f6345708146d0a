"""Strategies that rank assets by a score, and weight the best."""

from .rank import Rank
from .tactical import GTAA, DualMomentum

__all__ = ["GTAA", "DualMomentum", "Rank"]
