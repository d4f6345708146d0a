"""Benchmarks with equal or given weights."""

from collections.abc import Mapping

import numpy as np

from ..compiled import Flags, Floats, Integers
from ..core.algorithm import Algorithm
from ..core.bars import Bars, Market
from ..core.benchmark import EqualHoldings
from ..core.history import History
from ..core.parameters import parameter
from ..core.prices import find_asset_indices
from ..core.rule import Requirements
from ..feeds.weights import parse_weights
from .base import PortfolioStrategy


class BuyAndHoldRule(EqualHoldings, Algorithm):
    pass


class BuyAndHold(PortfolioStrategy):
    """Buys equal amounts of every asset but the bond, and holds them."""

    name = "market"
    source = "The usual benchmark"
    rule_class = BuyAndHoldRule


class CRPRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        weights: str | Mapping[str, float] | None = parameter(None)

    p: Parameters

    replay = 1

    def check_parameters(self) -> None:
        weights = self.p.weights
        self._mix = {} if weights is None else parse_weights(weights, self.config)

    @property
    def needs(self) -> Requirements:
        return super().needs | Requirements(assets=tuple(filter(self._mix.get, self._mix)))

    def get_initial_weights(self, market: Market) -> Floats:
        return self._compute_target(market.bar.history)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        weights[:] = self._compute_target(bars.history)

    def _compute_target(self, history: History) -> Floats:
        if not (mix := self._mix):
            return np.full(len(history.assets), 1 / len(history.assets))
        indices = find_asset_indices(list(mix), history.market.assets, "asset in weights")
        return reindex_weights(np.array([[*mix.values()]]), indices, history).ravel()


class CRP(PortfolioStrategy):
    """Rebalances to equal weights, or to the `weights` given, such as SPY:0.6,TLT:0.4."""

    name = "crp"
    source = "Cover, Mathematical Finance 1991"
    rule_class = CRPRule
    p: CRPRule.Parameters


def reindex_weights(weights: Floats, indices: Integers, history: History) -> Floats:
    """Map rows of `weights` to the rule's assets, which share the weight of any absent asset.

    In a row with short positions, each side keeps its total. In other rows, cash takes its share.

    Args:
        indices: The market's column for each column of `weights`, or -1 for cash.
    """
    market_weights = np.zeros((len(weights), history.market.asset_count + 1))  # plus cash
    np.add.at(market_weights.T, indices, weights.T)
    asset_weights, reindexed = market_weights[:, :-1], market_weights[:, history.columns]
    if len(history.columns) == history.market.asset_count:
        return reindexed
    min_totals = (asset_weights >= 0).all(axis=1, keepdims=True)
    for sign in (1, -1):
        totals = np.maximum(sign * asset_weights, 0.0).sum(axis=1, keepdims=True)
        absent = totals - np.maximum(sign * reindexed, 0.0).sum(axis=1, keepdims=True)
        absent /= np.maximum(np.maximum(totals, min_totals), 1e-300)
        is_shared = (absent > 1e-12) & (absent < 1 - 1e-9) & (sign * reindexed > 0)
        reindexed /= np.where(is_shared, 1 - absent, 1.0)
    return reindexed
