"""Reads daily feeds that reach one date on different steps of Cerebro."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import backtrader as bt
import numpy as np

from ..compiled import Floats
from ..core.prices import format_timestamp
from ..errors import SettingError
from .feed_reader import FeedReader, Feeds
from .timestamps import (
    are_staggered,
    get_trading_date,
    to_date_numbers,
    to_times,
    to_trading_dates,
    view_line_values,
)


class StaggeredReader(FeedReader):
    """Builds one row per date, on the first step at which all feeds have reached that date."""

    staggered = True

    def advance_to(self, date_number: float) -> bool:
        if is_new := super().advance_to(date_number):
            self.date_numbers[self.row] = date_number  # later if two dates ended on one step
        return is_new

    def is_ahead(self, asset: int) -> bool:
        current_date = to_date_numbers(self.market.times[self.row : self.row + 1])[0]
        return asset != self.market.bond and bool(
            get_trading_date(self.feeds[asset]) > current_date
        )

    def reject_feeds_ahead(self) -> None:
        for asset in filter(self.is_ahead, range(len(self.feeds))):
            raise SettingError(
                f"The feed {self.market.assets[asset]} advances to its next date before the others "
                f"finish {format_timestamp(self.market.times[self.row])}, so the strategy could "
                "read future prices. Give the feeds the same time zone and time of day, or read "
                "them with load_prices and add_feeds."
            )

    def _to_row_keys(self, feed: bt.AbstractDataBase, date_numbers: Floats) -> Floats:
        return to_trading_dates(feed, date_numbers)

    def _get_completion_steps(self, keys: Floats) -> Floats:
        steps = np.full(len(keys), -np.inf)
        for feed in self.all_feeds:
            date_numbers = view_line_values(feed.lines.datetime)
            dates = to_trading_dates(feed, date_numbers)
            is_row_date = np.isin(dates, keys)
            np.maximum.at(
                steps, np.searchsorted(keys, dates[is_row_date]), date_numbers[is_row_date]
            )
        return np.maximum.accumulate(steps)

    def _get_pending_key(self, index: int) -> float:
        return get_trading_date(self.feeds[index])

    def _add_complete_rows(self, now: float) -> None:
        date = min(self._pending_rows, default=None)
        if date is None or any(
            get_trading_date(f) < date and self._peek_next_key(f) <= date for f in self.all_feeds
        ):
            return
        for index, feed in enumerate(self._observed_feeds.values()):
            ago = next(ago for ago in count(0, -1) if get_trading_date(feed, ago) <= date)
            if len(feed) + ago > 0 and not np.isnan(feed.close[ago]):
                self._observed_closes[index] = feed.close[ago]
        bar = self._pending_rows.pop(date)
        if not np.isnan(bar[0]).all():
            keys, steps = np.array([date]), np.array([now])
            self._add_rows(keys, steps, bar[:, None], self._observed_closes[None])

    def _peek_bars(self, asset: int) -> Iterator[tuple[np.datetime64, float, float]]:
        for date, bar in sorted(self._pending_rows.items()):
            yield to_times(np.array([date]))[0], bar[0, asset], np.nan
        yield from super()._peek_bars(asset)


def create_reader(
    cerebro: bt.Cerebro, traded: Feeds, observed: Feeds | None = None, **options: Any
) -> FeedReader:
    """Create a `StaggeredReader` if the feeds are staggered, otherwise a `FeedReader`."""
    sources = [source for feed in traded.values() for source in getattr(feed, "source_feeds", ())]
    staggered = are_staggered([*traded.values(), *(observed or {}).values(), *sources])
    return (StaggeredReader if staggered else FeedReader)(cerebro, traded, observed, **options)
