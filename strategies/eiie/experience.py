"""The market history on which EIIE trains, including the assets that have left the universe."""

import numpy as np

from ...compiled import Floats
from ...core.arrays import as_read_only, grow_array
from ...core.bars import Bars
from ...core.market_data import CLOSED, NOT_IN_UNIVERSE, UNLISTED, MarketData
from ..training import get_fill_prices, get_reward_delay
from .objective import Episode

RANGE_FIELDS = ("high", "low")
MIN_MEAN_MOVE = 1e-4
"""The smallest divisor of the inputs. A smaller one would amplify float32 rounding errors."""
MAX_COST_RATE = 0.45
"""A full turnover trades twice the account, and its linear cost must stay below 1."""


class Experience:
    """Tables by market row and column, which are extended as bars arrive.

    Args:
        training_stop: The rows before this one set the features and the input scale.
    """

    def __init__(self, market: MarketData, window: int, training_stop: int) -> None:
        self._market, self._window, self._row_count = market, window, 0
        asset_count = market.asset_count
        self._universe_mask = np.zeros((0, asset_count), np.bool_)
        self._weights = np.zeros((0, asset_count), np.float32)
        self._price_counts = np.zeros(asset_count, np.int64)
        self._rates = np.zeros((2, asset_count))
        closes = market.last_closes[:training_stop]
        has_ranges = all(map(market.has_field, RANGE_FIELDS)) and bool(
            (market.get_window("high", 0, training_stop) > closes).any()
        )
        self._ranges = {field: np.zeros((0, asset_count)) for field in RANGE_FIELDS * has_ranges}
        self.feature_count = 1 + len(self._ranges)
        self.extend_rows(training_stop)
        mask = self._universe_mask[:training_stop]
        self.first_row = int(mask.any(axis=1).argmax()) if mask.any() else training_stop
        """The first row with an asset in the universe."""
        rows, columns = np.nonzero(mask)
        moves = np.abs(np.log(closes[rows, columns] / closes[rows - window + 1, columns]))
        self._input_scale = 1 / max(float(moves.sum()) / max(len(moves), 1), MIN_MEAN_MOVE)

    def extend_rows(self, stop: int) -> None:
        """Append the market's rows before `stop`, each with an equal-weight portfolio."""
        if (start := self._row_count) >= stop:
            return
        status = self._market.status[start:stop]
        counts = self._price_counts + np.cumsum(status & CLOSED == 0, axis=0)
        counts -= np.maximum.accumulate(np.where(status & UNLISTED, counts, 0))
        mask = (status & NOT_IN_UNIVERSE == 0) & (counts >= self._window)
        self._price_counts, self._row_count = counts[-1], stop
        self._universe_mask = grow_array(self._universe_mask, stop)
        self._weights = grow_array(self._weights, stop)
        self._universe_mask[start:stop] = mask
        self._weights[start:stop] = mask / (1 + mask.sum(axis=1, keepdims=True))
        for field, table in self._ranges.items():
            table = self._ranges[field] = grow_array(table, stop)
            table[start:stop] = self._market.get_window(field, start, stop)

    def build_episode(self, bars: Bars) -> Episode:
        """Return the tables up to the end of `bars`. `update_rates` changes the result's rates."""
        self.extend_rows(bars.stop)
        closes = self._market.last_closes
        highs, lows = (as_read_only(self._ranges.get(field, closes)) for field in RANGE_FIELDS)
        return Episode(
            (closes, highs, lows),
            get_fill_prices(bars),
            self._market.cash_growth,
            self._universe_mask,
            self._weights,
            self._rates,
            self._input_scale,
            get_reward_delay(bars),
        )

    def update_rates(self, bars: Bars, index: int) -> None:
        """Read the cost rates at bar `index`. An asset outside the universe gets their mean."""
        rates: Floats = bars.account.arrays.rates
        bars.account.get_weights(index)  # books the earlier decisions, and writes `rates`
        rates, columns = np.fmin(rates, MAX_COST_RATE), bars.history.columns
        if len(columns) < self._market.asset_count:
            self._rates[:] = rates.mean(axis=1, keepdims=True)
        self._rates[:, columns] = rates
