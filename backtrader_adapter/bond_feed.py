"""The synthetic bond as a Backtrader feed."""

from array import array
from collections.abc import Sequence
from typing import Any, cast

import backtrader as bt
import numpy as np
import pandas as pd

from ..compiled import Floats, Times
from ..core.calendar import REAL_DATES
from ..core.prices import BOND, BOND_VOLUME, DateLike, Prices, compute_bond_prices
from ..errors import SettingError
from .feed_reader import get_bond_rate
from .hooks import StepHook, remove_hooks
from .timestamps import (
    are_staggered,
    get_timezone,
    get_trading_date,
    to_date_numbers,
    to_times,
    to_trading_dates,
    view_line_values,
)

type BondCalendar = (
    bt.AbstractDataBase
    | Prices
    | Sequence[DateLike]
    | Times
    | pd.Index
    | pd.Series[float]
    | pd.Series[pd.Timestamp]
    | pd.DataFrame
)
"""The feed or the dates on which the bond has bars."""


class BondFeed(bt.feed.DataBase):
    """Implementation of the public `BondFeed`; `rate` is already parsed."""

    params = dict(rate=0.02, name=BOND)
    resampling: bool

    def __init__(self, calendar: BondCalendar | None = None) -> None:
        self.bond_rate = self.p.rate
        # Backtrader takes both keywords for its own parameters.
        candidates = (calendar, self.p.calendar, self.p.dataname)
        calendar = next((value for value in candidates if value is not None), None)
        self.p.calendar = self.p.dataname = None
        self._source_feed = calendar if isinstance(calendar, bt.AbstractDataBase) else None
        self._has_source_feeds = calendar is None or self._source_feed is not None
        self.source_feeds: list[bt.AbstractDataBase] = []
        self.trade_from, self.bar_calendar = None, REAL_DATES
        if isinstance(calendar, Prices):
            self.trade_from, self.bar_calendar = calendar.trade_from, calendar.calendar
        if not self._has_source_feeds:
            dates = _read_dates(calendar)
            self.p.dataname = pd.DataFrame(index=dates)  # `get_timezone` reads this index
            self._date_numbers = to_date_numbers(
                (dates if dates.tz is None else dates.tz_convert(None)).to_numpy()
            )
            if not dates.normalize().is_unique and self.p.timeframe == bt.TimeFrame.Days:
                self.p.timeframe = bt.TimeFrame.Minutes

    def islive(self) -> bool:
        return any(source.islive() for source in self.source_feeds)

    def start(self) -> None:
        super().start()
        self._bars: list[list[float]] | None = None
        self._source_bar_count = 0
        self._is_staggered: bool | None = None
        if not self._has_source_feeds:
            return
        cerebro = self._env
        self.source_feeds = self._find_source_feeds()
        if self.resampling and not any(source.resampling for source in self.source_feeds):
            raise SettingError(
                "BondFeed has the bars of the feed that it follows, so resample that feed, and "
                "add the bond with adddata."
            )
        # Cerebro takes its time from the feeds that are not resampled, if there are any.
        self.resampling = all(source.resampling for source in self.source_feeds)
        if cerebro._dopreload:
            cerebro.datas.append(cast(bt.AbstractDataBase, _PreloadSentinel(cerebro)))
        else:
            # Run before the other hooks, so that strategies see the bond's bar on the same step.
            cerebro._pretimers.insert(
                0, StepHook(self, self._update_from_sources, before_broker=True)
            )

    def stop(self) -> None:
        remove_hooks(self._env, lambda owner: owner is self)

    def _start(self) -> None:
        super()._start()
        if self._has_source_feeds:
            self._copy_time_settings(self.source_feeds[0])

    def preload(self) -> None:
        if not self._has_source_feeds:
            super().preload()

    def next(
        self, datamaster: bt.AbstractDataBase | None = None, ticks: bool = True
    ) -> bool | None:
        if self._has_source_feeds and len(self) >= self.buflen():
            return False
        return super().next(datamaster, ticks)

    def _load(self) -> bool:
        if self._bars is None:
            self._bars = self._build_table(self._date_numbers).T[::-1].tolist()
        if not self._bars:
            return False
        self._updatebar(self._bars.pop())
        return True

    def _find_source_feeds(self) -> list[bt.AbstractDataBase]:
        feeds = [feed for feed in self._env.datas if not isinstance(feed, _PreloadSentinel)]
        if self._source_feed is not None:
            sources = [feed for feed in feeds if feed is self._source_feed]
        else:
            sources = [feed for feed in feeds if not feed._clone and get_bond_rate(feed) is None]
        if not sources:
            raise SettingError(
                "BondFeed has no feed to follow in this Cerebro. Add that feed too, or give the "
                "bond its dates, as in BondFeed(frame.index)."
            )
        return sources

    def _copy_time_settings(self, source: bt.AbstractDataBase) -> None:
        """Copy the attributes of `source` that define how its date numbers are interpreted."""
        for param in ("dataname", "tzinput", "sessionstart", "sessionend"):
            setattr(self.p, param, getattr(source.p, param))
        for attribute in ("_colmapping", "has_date_only_index", "trade_from", "bar_calendar"):
            if hasattr(source, attribute):
                setattr(self, attribute, getattr(source, attribute))
        self._timeframe, self._compression = source._timeframe, source._compression
        # `_tz` is not set until the feed has started.
        self._tz = vars(source).get("_tz", bt.utils.tzparse(source.p.tz))
        self.lines.datetime._settz(self._tz)

    def _use_dates_if_staggered(self) -> bool:
        """Return whether the source feeds are staggered; if so, use one midnight bar per date."""
        if self._is_staggered is None:
            self._is_staggered = are_staggered(self.source_feeds)
        if self._is_staggered:
            self.has_date_only_index, self._tz = True, None
            self.lines.datetime._settz(None)
        return self._is_staggered

    def _preload_from_sources(self) -> None:
        self._copy_time_settings(self.source_feeds[0])
        date_numbers_by_feed = [view_line_values(feed.lines.datetime) for feed in self.source_feeds]
        if self._use_dates_if_staggered():
            date_numbers_by_feed = list(
                map(to_trading_dates, self.source_feeds, date_numbers_by_feed, strict=True)
            )
        date_numbers = np.unique(np.concatenate(date_numbers_by_feed))
        table = self._build_table(
            date_numbers[(self.fromdate <= date_numbers) & (date_numbers <= self.todate)]
        )
        for line, values in zip(self.itersize(), table, strict=True):
            line.array = array("d", values.tobytes()) + line.array  # any lookahead stays last
        self.home()

    def _update_from_sources(self, now: float) -> None:
        sources = self.source_feeds
        if self.islive():
            self._laststatus = self.LIVE  # the source feeds determine whether a bar is live
        date_number = max((feed.datetime[0] for feed in sources if len(feed)), default=np.nan)
        if self._use_dates_if_staggered():
            date_number = max(map(get_trading_date, sources))
        if not self.fromdate <= date_number <= self.todate or (
            len(self) and date_number <= self.datetime[0]
        ):
            return
        source_bar_count = sum(map(len, sources))
        bar = self._build_table(np.array([date_number]))[:, 0].tolist()
        self._updatebar(
            bar, forward=source_bar_count != self._source_bar_count
        )  # replay updates in place
        self._tick_fill(force=True)
        self._source_bar_count = source_bar_count

    def _build_table(self, date_numbers: Floats) -> Floats:
        """Return the feed's values at `date_numbers`, with shape (lines, bars)."""
        prices = compute_bond_prices(
            self.bond_rate, to_times(date_numbers, get_timezone(self)), self.bar_calendar
        )
        non_price_values: dict[str, Floats | float] = {
            "datetime": date_numbers,
            "volume": BOND_VOLUME,
            "openinterest": 0.0,
        }
        table = np.empty((self.size(), len(date_numbers)))
        for row, alias in enumerate(self.getlinealiases()):
            table[row] = non_price_values.get(alias, prices)
        return table


class _PreloadSentinel:
    """Sentinel appended to Cerebro's feeds; preloads the bond feeds after all the others."""

    def __init__(self, cerebro: bt.Cerebro) -> None:
        self._feeds = cerebro.datas

    def preload(self) -> None:
        self._feeds[:] = [feed for feed in self._feeds if not isinstance(feed, _PreloadSentinel)]
        for feed in self._feeds:
            if isinstance(feed, BondFeed) and feed._has_source_feeds:
                feed._preload_from_sources()

    def reset(self, size: int = 0) -> None:
        pass

    extend = _start = reset
    replaying = _clone = False


def _read_dates(calendar: Any) -> pd.DatetimeIndex:
    if isinstance(calendar, Prices):
        return calendar.dates
    if isinstance(calendar, pd.DataFrame) or (
        isinstance(calendar, pd.Series) and calendar.dtype.kind in "fi"
    ):
        calendar = calendar.index
    try:
        index = pd.Index(calendar)
        # pandas would read numbers as nanoseconds since 1970.
        parseable = index.astype(str) if index.dtype.kind in "fiu" else index
        dates = pd.DatetimeIndex(pd.to_datetime(parseable, format="ISO8601"))
    except TypeError, ValueError:
        dates = pd.DatetimeIndex([])
    if dates.empty or dates.hasnans:
        raise SettingError(
            "BondFeed takes a feed or dates such as 2015-01-31, and then its rate by name: "
            f"BondFeed(stock, rate=0.02). It got calendar={calendar!r:.60}."
        )
    return dates.unique().sort_values()
