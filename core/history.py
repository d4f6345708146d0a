"""The price history of the assets in a rule's universe."""

import numpy as np
import pandas as pd

from ..compiled import Flags, Floats, Integers
from .arrays import as_read_only, grow_array
from .gaps import STALE_LOOKBACK_BARS, find_missing_prices
from .market_data import CLOSED, UNLISTED, MarketData
from .universe import AssetSet


class History:
    """Read-only tables with a column per asset and no gaps, back-filled before a listing."""

    def __init__(
        self, market: MarketData, observed: MarketData | None, asset_set: AssetSet
    ) -> None:
        self.market, self.observed = market, observed
        self.columns, self.warm_up_end_row = asset_set.columns, asset_set.warm_up_end_row
        self.assets = [market.assets[column] for column in asset_set.columns.tolist()]
        self._universe_row = asset_set.row
        self._has_all_assets = len(self.assets) == market.asset_count
        self._buffers: dict[str, Floats] = {}
        self._tables: dict[str, Floats] = {}
        self._dates: pd.DatetimeIndex | None = None

    def select(self, indices: Integers) -> History:
        """Return the history of the assets at `indices`, which are in ascending order."""
        asset_set = AssetSet(self._universe_row, self.columns[indices], self.warm_up_end_row)
        return History(self.market, self.observed, asset_set)

    def get_window(self, field: str, start: int, stop: int) -> Floats:
        """Return the rows of `field` from `start` to `stop`."""
        market, universe_row = self.market, self._universe_row
        values = market.get_window(field, start, stop)
        if not self._has_all_assets:
            values = values.take(self.columns, axis=1)
        if start < universe_row and market.irregular[start:universe_row].any():
            values = values.copy() if self._has_all_assets else values
            unlisted = market.status[start:universe_row].take(self.columns, axis=1) & UNLISTED != 0
            for index in np.flatnonzero(unlisted.any(axis=0)).tolist():
                listing_offset = int(np.flatnonzero(unlisted[:, index])[-1]) + 1
                first_close = market.last_closes[start + listing_offset, self.columns[index]]
                values[:listing_offset, index] = 0.0 if field == "volume" else first_close
        return as_read_only(values) if values.flags.writeable else values

    def get_priced_mask(self, start: int, stop: int) -> Flags:
        """Return a mask of the assets with a quoted price on the rows from `start` to `stop`."""
        is_priced: Flags = self.market.status[start:stop].take(self.columns, axis=1) & CLOSED == 0
        return is_priced

    def find_missing(self, start: int, stop: int) -> Flags:
        """Return a mask of the missing or stale prices on the rows from `start` to `stop`."""
        first_row = max(start - STALE_LOOKBACK_BARS, 0)
        closes = self.get_window("close", first_row, stop)
        priced = self.get_priced_mask(first_row, stop)
        missing = find_missing_prices(closes, priced)[start - first_row :]
        if self.market.bond is not None:
            missing[:, self.columns == self.market.bond] = False
        return missing

    def get_rows_before(self, field: str, stop: int) -> Floats:
        """Return all rows of `field` before `stop`, from an incrementally extended cache."""
        table = self._tables.get(field)
        if table is None or len(table) < stop:
            start, row_count = 0 if table is None else len(table), len(self.market)
            is_observed = field == "observed"
            new_rows = (
                self._get_observed_closes(start, row_count)
                if is_observed
                else self.get_window(field, start, row_count)
            )
            if table is None:
                self._buffers[field] = new_rows
            else:
                self._buffers[field] = grow_array(self._buffers[field], row_count)
                self._buffers[field][start:row_count] = new_rows
            table = self._tables[field] = as_read_only(self._buffers[field][:row_count])
        return table[:stop]

    def get_dates(self, stop: int) -> pd.DatetimeIndex:
        """Return the times of all rows before `stop`."""
        if self._dates is None or len(self._dates) < stop:
            self._dates = pd.DatetimeIndex(self.market.times[: len(self.market)], name="date")
        return self._dates[:stop]

    def _get_observed_closes(self, start: int, stop: int) -> Floats:
        if self.observed is None:
            return np.empty((stop - start, 0))
        closes = self.observed.last_closes[start:stop]
        return np.where(closes > 0, closes, np.nan)
