"""Add-beta rules: weights proportional to each asset's score plus a constant."""

import numpy as np

from ..compiled import Flags, Floats
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.parameters import number, parameter
from .base import PortfolioStrategy
from .simplex import RELATIVE_TIE_TOLERANCE


class AddBeta(Algorithm):
    """Base class of the rules that weight each asset by a cumulative score.

    Args:
        beta: The initial score of every asset.
    """

    class Parameters(Algorithm.Parameters):
        beta: float = parameter(0.5, number(above=0, at_most=1e12))

    p: Parameters

    def compute_increments(self, relatives: Floats, increments: Floats) -> None:
        """Write each bar's score `increments`, of shape (bars, assets)."""
        raise NotImplementedError

    def prepare(self, market: Market) -> None:
        self.scores = np.full(market.size, float(self.p.beta))

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self.compute_increments(bars.relatives, weights)
        weights[0] += self.scores
        np.cumsum(weights, axis=0, out=weights)
        self.scores[:] = weights[-1]
        weights /= weights.sum(axis=1, keepdims=True)

    def resize(self, change: AssetChange) -> bool:
        self.scores = change.carry(self.scores)
        return True


class M0Rule(AddBeta):
    def compute_increments(self, relatives: Floats, increments: Floats) -> None:
        best = relatives >= relatives.max(axis=1, keepdims=True) - RELATIVE_TIE_TOLERANCE
        increments[:] = 0.0
        increments[np.arange(len(increments)), best.argmax(axis=1)] = 1.0


class M0(PortfolioStrategy):
    """Weights each asset by the number of bars on which it did best.

    On a tie only the first column scores.
    """

    name = "m0"
    source = "Borodin, El-Yaniv and Gogan, LATIN 2000"
    rule_class = M0Rule
    p: M0Rule.Parameters


class T0Rule(AddBeta):
    def compute_increments(self, relatives: Floats, increments: Floats) -> None:
        np.log2(1 + relatives, out=increments)


class T0(PortfolioStrategy):
    """Weights each asset by its sum of log2(1 + price relative)."""

    name = "t0"
    source = "Borodin, El-Yaniv and Gogan, LATIN 2000"
    rule_class = T0Rule
    p: T0Rule.Parameters
