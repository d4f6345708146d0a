"""The paper's baseline and its oracle."""

import numpy as np

from ...compiled import Flags, Floats
from ...core.bars import Bars, Market
from .pair import BondStockRule, BondStockStrategy


class BondRule(BondStockRule):
    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._write_weights(self._initial_stock_weight, weights)


class Bond(BondStockStrategy):
    """Keeps everything in the bond."""

    name = "bond"
    rule_class = BondRule


class OracleRule(BondStockRule):
    hindsight = True

    def prepare(self, market: Market) -> None:
        super().prepare(market)
        future = market.future
        assert future is not None
        self._first_row = max(market.bar.start, future.first_traded)
        self._stock_wins = np.zeros(max(len(future), 1))
        if self._stock_index is not None and len(future):
            weeks = market.calendar.get_period_indices(future.times, "weekly")
            week = weeks - weeks[0]
            excess_returns = (
                future.relatives[:, self._stock_index] - future.relatives[:, self._bond_index]
            )
            self._stock_wins[:] = np.bincount(week, excess_returns)[week] > 0
        self._initial_stock_weight = float(self._get_stock_weights(market.bar)[0])

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._write_weights(self._get_stock_weights(bars), weights)

    def _get_stock_weights(self, bars: Bars) -> Floats:
        """Return the stock's weight over the first return that each decision of `bars` earns."""
        rows = np.arange(bars.start, bars.stop) - self._first_row
        return self._stock_wins.take(rows, mode="clip")


class Oracle(BondStockStrategy):
    """Holds the bond or the stock, whichever will have the better calendar week."""

    name = "oracle"
    rule_class = OracleRule
