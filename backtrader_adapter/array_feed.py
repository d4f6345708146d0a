"""Backtrader feeds for the assets of a `Prices` table."""

from datetime import time
from functools import cached_property
from operator import attrgetter
from typing import Any, Unpack

import backtrader as bt
import numpy as np
import pandas as pd

from ..compiled import Floats, Times
from ..core.prices import BOND, FIELDS, Prices
from ..errors import SettingError, make_unknown_name_error
from .column_feed import BulkLoadMixin, FeedParams, deduplicate_lines, reject_unknown_params
from .timestamps import has_one_bar_per_date, to_date_numbers


class ArrayFeedParams(FeedParams, total=False):
    dataname: Prices
    asset: str


class _SharedTable:
    """Aligned prices, and the facts about their dates that all of their feeds need."""

    def __init__(self, prices: Prices) -> None:
        self.prices = prices = prices.aligned()
        self.date_numbers = to_date_numbers(prices.dates.to_numpy())
        self.has_date_only_index = prices.dates.is_normalized
        self.is_intraday = not (self.has_date_only_index or has_one_bar_per_date(prices.dates))
        self.column_indices = {name: index for index, name in enumerate(prices.assets)}


@deduplicate_lines
class ArrayFeed(BulkLoadMixin, bt.feed.DataBase):
    """Feed for one asset of a `Prices` table: `ArrayFeed(dataname=prices, asset="AAPL")`.

    Bars without a close are omitted. A missing open is imputed as the previous close, and a missing
    high or low as the maximum or minimum of open and close, so that no order can fill at NaN.

    Args:
        asset: Column name in the table. Defaults to the first column.

    Raises:
        SettingError: If `dataname` is not a `Prices` table or has no such `asset`.
    """

    params = dict(asset=None)

    def __init__(self, **params: Unpack[ArrayFeedParams]) -> None:
        reject_unknown_params(self, params)
        prices = self.p.dataname
        if not isinstance(prices, Prices | _SharedTable):
            raise SettingError(
                "ArrayFeed takes dataname=load_prices(...) and asset=NAME, but dataname has "
                f"type {type(prices).__name__}."
            )
        table = self._shared = _SharedTable(prices) if isinstance(prices, Prices) else prices
        prices = self.p.dataname = self._dataname = table.prices
        asset = prices.assets[0] if self.p.asset is None else self.p.asset
        if asset not in table.column_indices:
            raise make_unknown_name_error("asset", str(asset), prices.assets)
        self._column_index = table.column_indices[asset]
        self.p.name = self.p.name or asset
        self.bond_rate = prices.bond_rate if asset == BOND else None
        self.trade_from, self.bar_calendar = prices.trade_from, prices.calendar
        self.nominal_prices, self.is_as_traded = prices.nominal_prices, prices.as_traded is not None
        self.assumes_close_fill = prices.assumes_close_fill
        self.has_delisting_return = asset in prices.with_delisting_return
        self.has_date_only_index = table.has_date_only_index
        if table.is_intraday and self.p.timeframe == bt.TimeFrame.Days:
            self.p.timeframe = bt.TimeFrame.Minutes
        self.imputed_fields = {field for field in FIELDS if getattr(prices, field) is None}
        """Names of the lines that the table lacks, whose values are imputed."""
        self._session_ends_at_bar = self.has_date_only_index and self.p.sessionend is None
        super().__init__()

    def start(self) -> None:
        super().start()
        # With an evening `sessionend`, a SESSION_END timer never fires on bars dated at midnight.
        is_resampled = self._filters or any(map(attrgetter("_clone"), self._env.datas))
        if self._session_ends_at_bar and not is_resampled:
            self.p.sessionend = time.min

    @cached_property
    def missing_opens(self) -> Floats:
        """Date numbers of the individual bars whose open is imputed as the previous close."""
        prices: Prices = self.p.dataname
        if prices.open is None:
            return np.empty(0)
        opens, closes = (
            table.to_numpy()[:, self._column_index] for table in (prices.open, prices.close)
        )
        return self._shared.date_numbers[np.isnan(opens) & ~np.isnan(closes)]

    def get_ratios(self, times: Times) -> tuple[Floats, Floats]:
        """Return this asset's `share_ratios` and `volume_ratios` at each of `times`."""
        prices: Prices = self.p.dataname
        rows = np.searchsorted(prices.dates.to_numpy(), times + np.timedelta64(1, "ms"), "right")
        cells = np.maximum(rows - 1, 0), self._column_index
        return prices.share_ratios[cells], prices.volume_ratios[cells]

    def _read_lines(self) -> list[Floats]:
        prices: Prices = self.p.dataname
        close = prices.close.to_numpy()[:, self._column_index].copy()
        has_close = ~np.isnan(close)
        rows = slice(None) if has_close.all() else has_close
        close = close[rows]
        nan_line = np.full(len(close), np.nan)

        def read_field(field: str, fallback: Floats) -> Floats:
            table: pd.DataFrame | None = getattr(prices, field)
            if table is None:
                return fallback
            values = table.to_numpy()[rows, self._column_index]
            return np.where(np.isnan(values), fallback, values)

        opens = read_field("open", np.concatenate([close[:1], close[:-1]]))
        lines = {
            "close": close,
            "open": opens,
            "high": read_field("high", np.maximum(opens, close)),
            "low": read_field("low", np.minimum(opens, close)),
            "volume": read_field("volume", nan_line),
            "datetime": self._shared.date_numbers[rows],
        }
        return [lines.get(alias, nan_line) for alias in self.getlinealiases()]


def add_feeds(cerebro: bt.Cerebro, prices: Prices, **params: Unpack[FeedParams]) -> list[ArrayFeed]:
    """Add one `ArrayFeed` per asset to `cerebro`, named after the asset.

    Args:
        cerebro: The Cerebro that receives the feeds.
        prices: A table returned by `load_prices`.
        params: Backtrader feed parameters, such as `fromdate`.

    Returns:
        The feeds, in the order of `prices.assets`.

    Raises:
        SettingError: If `prices` is not a `Prices` table.
    """
    if not isinstance(prices, Prices):
        raise SettingError(
            f"add_feeds takes a Prices table, but prices has type {type(prices).__name__}. "
            "Call add_feeds(cerebro, load_prices(...))."
        )
    table: Any = _SharedTable(prices)
    feeds = (ArrayFeed(dataname=table, asset=asset, **params) for asset in table.column_indices)
    return [cerebro.adddata(feed) for feed in feeds]
