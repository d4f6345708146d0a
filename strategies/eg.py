"""Exponentiated gradient."""

import numpy as np

from ..compiled import Flags, Floats, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.parameters import number, parameter
from .base import PortfolioStrategy
from .simplex import copy, dot, softmax, uniform


class EGRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        eta: float = parameter(0.05, number(at_least=0, at_most=1e6))

    p: Parameters

    def prepare(self, market: Market) -> None:
        self.portfolio = uniform(market.size)
        # The scores are log weights, so a weight that has underflowed to 0 can recover.
        self._scores = np.zeros(market.size)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        _compute_weights(bars.relatives, float(self.p.eta), self._scores, self.portfolio, weights)

    def resize(self, change: AssetChange) -> bool:
        self._scores, self.portfolio = (
            change.reindex_log_weights(self._scores),
            change.reindex_weights(self.portfolio),
        )
        return True


class EG(PortfolioStrategy):
    """Exponentiated gradient: tilts a little towards each bar's winners.

    Args:
        eta: The learning rate.
    """

    name = "eg"
    source = "Helmbold, Schapire, Singer and Warmuth, Mathematical Finance 1998"
    rule_class = EGRule
    p: EGRule.Parameters


@vector_kernel
def _compute_weights(
    relatives: Floats, eta: float, scores: Floats, portfolio: Floats, weights: Floats
) -> None:
    for t in range(len(relatives)):
        rate = eta / dot(portfolio, relatives[t])
        for i in range(len(scores)):
            scores[i] += rate * relatives[t, i] - eta
        softmax(scores, portfolio)
        copy(portfolio, weights[t])
