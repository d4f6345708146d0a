"""The universe: the set of assets that a rule decides on at each bar."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compiled import Flags, Integers
from .market_data import CLOSED, NOT_IN_UNIVERSE, UNLISTED, MarketData
from .prices import find_asset_indices

CHUNK_BARS = 2048


class AssetSet(NamedTuple):
    row: int
    """The first row to which this set applies."""
    columns: Integers
    warm_up_end_row: int
    """The first row on which all of these assets had their warm-up."""


class Universe:
    """Tracks the assets that are listed, members, not suspended, and have `warm_up` prices.

    Args:
        allowed_mask: The assets that may be in the universe; by default, all.
        required_assets: `first_row` waits until each of these has had its warm-up.
    """

    def __init__(
        self,
        market: MarketData,
        warm_up: int,
        allowed_mask: Flags | None = None,
        required_assets: Sequence[str] = (),
    ) -> None:
        self.changes: deque[AssetSet] = deque()
        """The queue of asset sets that have not yet been applied, oldest first."""
        self.first_row: int | None = None
        """The first row with a non-empty universe in which no required asset is awaited."""
        self.awaited_mask = np.zeros(market.asset_count, np.bool_)
        """The required assets that have not yet had their warm-up."""
        if required_assets:
            indices = find_asset_indices(required_assets, market.assets, "asset in weights")
            self.awaited_mask[indices[indices >= 0]] = True
        self._market, self._warm_up = market, warm_up
        self._row_count, self._allowed_mask = 0, allowed_mask
        self._universe_mask = np.zeros(market.asset_count, np.bool_)
        self._price_counts = np.zeros(market.asset_count, np.int64)

    def process_new_bars(self) -> None:
        """Scan the bars appended to the market since the last call, and queue the changes."""
        market = self._market
        while (start := self._row_count) < len(market):
            is_regular = self._warm_up <= 1 and not market.irregular[start : len(market)].any()
            stop = start + 1 if is_regular else min(start + CHUNK_BARS, len(market))
            if not (is_regular and self._universe_mask.all()):
                self._scan_rows(start, stop)
            self._row_count = len(market) if is_regular else stop

    def _scan_rows(self, start: int, stop: int) -> None:
        status = self._market.status[start:stop]
        universe_mask, is_warm = status & NOT_IN_UNIVERSE == 0, status & UNLISTED == 0
        if self._allowed_mask is not None:
            universe_mask &= self._allowed_mask
        if self._warm_up > 1:
            cumulative_counts = self._price_counts + np.cumsum(status & CLOSED == 0, axis=0)
            price_counts = cumulative_counts - np.maximum.accumulate(
                np.where(status & UNLISTED, cumulative_counts, 0)
            )
            is_warm &= price_counts >= self._warm_up
            universe_mask &= is_warm
            self._price_counts = price_counts[-1]
        changed = (universe_mask != np.vstack([self._universe_mask, universe_mask[:-1]])).any(
            axis=1
        )
        for offset in np.flatnonzero(changed).tolist():
            row, columns, warm_up_end_row = start + offset, np.flatnonzero(universe_mask[offset]), 0
            if self._warm_up > 1 and len(columns):
                warm_up_end_row = row - int(price_counts[offset, columns].min() - self._warm_up)
            self.changes.append(AssetSet(row, columns, warm_up_end_row))
        if self.first_row is None:
            has_warmed_up = np.logical_or.accumulate(is_warm[:, self.awaited_mask], axis=0)
            self.awaited_mask[self.awaited_mask] = ~has_warmed_up[-1]
            if (is_ready := universe_mask.any(axis=1) & has_warmed_up.all(axis=1)).any():
                self.first_row = start + int(is_ready.argmax())
        self._universe_mask = universe_mask[-1]
