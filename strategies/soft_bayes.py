"""Soft-Bayes."""

import math

from ..compiled import Flags, Floats, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from .base import PortfolioStrategy
from .simplex import copy, dot, uniform


class SoftBayesRule(Algorithm):
    def prepare(self, market: Market) -> None:
        self.portfolio, self._bar_count = uniform(market.size), 0

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        _compute_weights(bars.relatives, self._bar_count, self.portfolio, weights)
        self._bar_count += len(bars)

    def resize(self, change: AssetChange) -> bool:
        self.portfolio = change.reindex_weights(self.portfolio)
        return True


class SoftBayes(PortfolioStrategy):
    """Lets a shrinking share of the portfolio drift, with a regret bound that no crash breaks."""

    name = "soft-bayes"
    source = "Orseau, Lattimore and Legg, ALT 2017"
    rule_class = SoftBayesRule


@vector_kernel
def _compute_weights(relatives: Floats, bar_count: int, portfolio: Floats, weights: Floats) -> None:
    asset_count = len(portfolio)
    for t in range(len(relatives)):
        step_number, growth = bar_count + t + 1, dot(portfolio, relatives[t])
        rate, retained_share = (
            math.sqrt(math.log(asset_count) / (2 * asset_count * step_number)),
            math.sqrt(step_number / (step_number + 1)),
        )
        for i in range(asset_count):
            drifted = portfolio[i] * (1 - rate + rate * relatives[t, i] / growth)
            portfolio[i] = retained_share * drifted + (1 - retained_share) / asset_count
        copy(portfolio, weights[t])
