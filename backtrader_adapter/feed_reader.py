"""Reads Backtrader feeds into `MarketData` and tracks Cerebro's current row."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

import backtrader as bt
import numpy as np
import pandas as pd

from ..compiled import Flags, Floats
from ..core.interest import Rate
from ..core.ledger import resolve_fill
from ..core.market_data import CLOSED, MarketData
from ..core.membership import Membership
from ..core.price_checks import describe_suspected_splits, resembles_ratios
from ..core.prices import Prices, check_monthly_timestamps, format_timestamp
from ..errors import DataError, SettingError
from .array_feed import ArrayFeed
from .timestamps import (
    find_rows,
    get_calendar,
    get_period_indices,
    get_timezone,
    is_daily,
    merge_date_numbers,
    to_times,
    view_line_values,
)

Feeds = Mapping[str, bt.AbstractDataBase]


def get_feeds_by_name(cerebro: bt.Cerebro, clones: bool = False) -> dict[str, bt.AbstractDataBase]:
    """Return Cerebro's feeds by unique name. Clones are views of an asset, omitted by default."""
    feeds_by_name: dict[str, bt.AbstractDataBase] = {}
    for index, feed in enumerate(cerebro.datas):
        if clones or not (feed._clone and any(feed.data is other for other in cerebro.datas)):
            feeds_by_name[
                feed._name if feed._name and feed._name not in feeds_by_name else f"data{index}"
            ] = feed
    return feeds_by_name


def get_bond_rate(feed: bt.AbstractDataBase) -> Rate | None:
    """Return the annual rate if `feed` is the synthetic bond, otherwise None."""
    return getattr(feed.data if feed._clone else feed, "bond_rate", None)


class FeedReader:
    """Builds `MarketData` with one row per Cerebro step on which a traded feed has a price.

    Preloaded feeds are read in full before the run, as Backtrader does for indicators.

    Args:
        fields: Additional lines to read: "high", "low" or both.
    """

    staggered = False

    def __init__(
        self,
        cerebro: bt.Cerebro,
        traded: Feeds,
        observed: Feeds | None = None,
        *,
        fields: Sequence[str] = (),
        members: Membership | None = None,
        cash_rate: Rate | None = None,
        delisting_return: float | None = None,
    ) -> None:
        self.feeds = list(traded.values())
        bond_indices = [
            index for index, feed in enumerate(self.feeds) if get_bond_rate(feed) is not None
        ]
        sources = [feed.data if feed._clone else feed for feed in self.feeds]
        self._unadjusted_feeds = {
            index: feed
            for index, feed in enumerate(sources)
            if isinstance(feed, ArrayFeed) and feed.is_as_traded
        }
        self.market = MarketData(
            list(traded),
            bond=bond_indices[0] if bond_indices else None,
            with_opens=True,
            with_share_ratios=bool(self._unadjusted_feeds),
            nominal_prices=any(getattr(feed, "nominal_prices", False) for feed in sources),
            calendar=get_calendar(self.feeds[0]),
            members=members,
            cash_rate=cash_rate,
            delisting_return=delisting_return,
            with_delisting_return=[
                name
                for name, feed in zip(traded, sources, strict=True)
                if getattr(feed, "has_delisting_return", False)
            ],
        )
        self._assumes_close_fill = any(getattr(f, "assumes_close_fill", False) for f in sources)
        self.observed = MarketData(list(observed)) if observed else None
        self.preloaded: bool = cerebro._dopreload
        self.date_numbers: list[float] = []
        self.row = -1
        """Index of the row at Cerebro's current step."""
        self.nan_feed_indices: set[int] = set()
        """Indices of the feeds that have NaN closes."""
        self._observed_feeds = dict(observed or {})
        self.all_feeds = [*self.feeds, *self._observed_feeds.values()]
        self._timezone = None if self.staggered else get_timezone(self.feeds[0])
        self._patched_feeds: list[bt.AbstractDataBase] = []
        requested_fields = dict.fromkeys(["volume", *fields])
        available_fields = [
            name
            for name in requested_fields
            if any(name not in get_imputed_fields(f) for f in self.feeds)
        ]
        self._fields = list(dict.fromkeys(["close", "open", *available_fields]))
        self._is_live = any(feed.islive() for feed in self.feeds)
        # A delisting can be detected only in historical data.
        self._is_historical = not self._is_live and isinstance(
            cerebro.broker, bt.brokers.BackBroker
        )
        self._resampled_feeds = [f for f in self.feeds if f.resampling and is_daily(f)]
        self._lengths = [0] * len(self.feeds)
        self._latest_date_numbers = np.full(len(self.feeds), -np.inf)
        self._pending_rows: dict[float, Floats] = {}
        self._observed_closes = np.full(len(self._observed_feeds), np.nan)
        if self.preloaded:
            self._read_preloaded()

    def advance_to(self, date_number: float) -> bool:
        """Advance to Cerebro's `date_number` and return whether the current row changed."""
        row = self.row
        if self.preloaded:
            if row + 1 < len(self.date_numbers) and self.date_numbers[row + 1] <= date_number:
                self.row = row + 1
        else:
            self._read_new_bars(date_number)
            self.row = len(self.date_numbers) - 1
        return self.row > row

    def resolve_fill(self, requested: str | None, cheat_on_close: bool) -> str:
        """Return the fill for these feeds, given the strategy's `fill` and the broker's `coc`."""
        assumes_close = cheat_on_close or self._assumes_close_fill
        return resolve_fill(requested, self.market.has_field("open"), assumes_close)

    def find_first_ready_row(
        self, required_bars: Sequence[tuple[bt.AbstractDataBase, int]]
    ) -> int | None:
        """Return the first row at which each preloaded feed has its required bars, or None."""
        if any(feed.buflen() < bar_count for feed, bar_count in required_bars):
            return None
        row = bisect_left(
            self.date_numbers,
            max(feed.datetime.array[bar_count - 1] for feed, bar_count in required_bars),
        )
        return row if row < len(self.date_numbers) else None

    @property
    def can_peek(self) -> bool:
        """Whether the next bar of each feed can be read, and the feed then rewound."""
        lines = [feed.lines.datetime for feed in self.feeds]
        return not any(feed.resampling for feed in self.feeds) and all(
            line.mode == line.UnBounded for line in lines
        )

    def peek_next_time(self) -> np.datetime64 | None:
        """Return the next row's time for non-preloaded feeds, or None if it cannot be peeked."""
        if not self.can_peek:
            return None
        next_keys = [
            *(key for key, bar in self._pending_rows.items() if not np.isnan(bar[0]).all()),
            *(self._peek_next_key(feed, needs_close=True) for feed in self.feeds),
        ]
        return (
            to_times(np.array([min(next_keys)]), self._timezone)[0]
            if min(next_keys) < np.inf
            else None
        )

    def is_ahead(self, asset: int) -> bool:
        """Return whether the feed of `asset` has advanced past the current row's date."""
        return False

    def reject_feeds_ahead(self) -> None:
        """Raise if a feed is past the current row, where a strategy could read future prices."""

    def has_stale_prices(self, feed: bt.AbstractDataBase) -> bool:
        """Return whether the last price of the preloaded `feed` precedes the last row."""
        last_key = self._to_row_keys(feed, _get_priced_bars(feed._name, feed)[0][-1:])
        return bool(to_times(last_key, self._timezone)[0] < self.market.times[len(self.market) - 1])

    @property
    def is_current(self) -> bool:
        """Whether no feed is back-filling and none has a bar after the current row."""
        backfilling_feeds = [f for f in self.feeds if f.islive() and f._laststatus != f.LIVE]
        return not backfilling_feeds and not self._pending_rows

    def patch_missing_closes(self, positions: Mapping[bt.AbstractDataBase, bt.Position]) -> None:
        """Temporarily replace NaN closes of the feeds in `positions` with their last prices.

        Backtrader values every position, even an empty one, at `close[0]`, including NaN.
        """
        self._patched_feeds = []
        for index in self.nan_feed_indices:
            feed = self.feeds[index]
            if feed in positions and feed.close[0] != feed.close[0]:
                feed.close[0] = self.market.last_closes[self.row, index] if self.row >= 0 else 0.0
                self._patched_feeds.append(feed)

    def patch_closes_from(self, asset: int, first_row: int) -> None:
        """Do what `patch_missing_closes` does over a run in which `asset` is held from a row on."""
        if asset in self.nan_feed_indices:
            lines = self.feeds[asset].lines
            rows = np.searchsorted(self.date_numbers, view_line_values(lines.datetime), "right") - 1
            closes = view_line_values(lines.close)
            is_patched = np.isnan(closes) & (rows >= first_row)
            closes[is_patched] = self.market.last_closes[rows[is_patched], asset]

    def mark_delisted_feeds(self) -> None:
        """Write each delisted asset's price after `delisting_return` to its feed's last bar.

        Backtrader's broker values the position at that bar's close until it is sold.
        """
        market, row = self.market, self.row
        for index in np.flatnonzero(market.find_delistings(row, row + 1)).tolist():
            if index not in self.nan_feed_indices or not np.isnan(self.feeds[index].close[0]):
                self.feeds[index].close[0] = market.last_closes[row, index]

    def restore_missing_closes(self) -> None:
        for feed in self._patched_feeds:
            feed.close[0] = np.nan

    def validate_prices(self) -> None:
        """Apply the ratio and split checks of `load_prices` to feeds that bypassed it."""
        market = self.market
        if all(isinstance(feed.p.dataname, Prices) for feed in self.feeds):
            return
        has_close = market.status[: len(market)] & CLOSED == 0
        closes = np.where(has_close, market.last_closes[: len(market)], np.nan)
        if resembles_ratios(closes):
            raise DataError(
                "The feeds' closes are all near 1, which suggests price ratios. Read them "
                "with load_prices(..., ratios=True) or, if they are prices, multiply them by 100."
            )
        table = pd.DataFrame(closes, market.times[: len(market)], market.assets)
        for note in describe_suspected_splits(table):
            warnings.warn(note, stacklevel=2)

    def _to_row_keys(self, feed: bt.AbstractDataBase, date_numbers: Floats) -> Floats:
        """Map `date_numbers` to row keys, which are equal for all feeds' bars of one row."""
        return date_numbers

    def _get_completion_steps(self, keys: Floats) -> Floats:
        """Return the date number of the Cerebro step that completes each row in `keys`."""
        return keys

    def _peek_next_key(self, feed: bt.AbstractDataBase, needs_close: bool = False) -> float:
        """Peek at the next bar of `feed`, as Cerebro does, and return its row key or infinity.

        With `needs_close`, the bars whose close is NaN are skipped.
        """
        peeked_count, date_number = 0, np.inf
        while date_number == np.inf and feed.next(ticks=False):
            peeked_count += 1
            if not (needs_close and np.isnan(feed.close[0])):
                date_number = feed.datetime[0]
        feed.rewind(peeked_count)
        if date_number == np.inf:
            return np.inf
        return float(self._to_row_keys(feed, np.array([date_number]))[0])

    def _read_preloaded(self) -> None:
        named_pairs = zip(self.market.assets, self.feeds, strict=True)
        priced_bars = [(feed, *_get_priced_bars(name, feed)) for name, feed in named_pairs]
        bars = [
            (self._to_row_keys(feed, feed_keys), has_close)
            for feed, feed_keys, has_close in priced_bars
        ]
        row_keys = merge_date_numbers([feed_keys for feed_keys, _ in bars])
        row_keys = np.unique(row_keys) if self.staggered else row_keys
        tables = np.full((len(self._fields), len(bars), len(row_keys)), np.nan)
        for index, (feed, (feed_keys, has_close)) in enumerate(zip(self.feeds, bars, strict=True)):
            rows = find_rows(row_keys, feed_keys)
            for table, field in zip(tables, self._fields, strict=True):
                if field not in get_imputed_fields(feed):
                    table[index, rows] = view_line_values(getattr(feed.lines, field))[has_close]
            if len(missing_opens := _get_missing_opens(feed)):
                tables[1, index, np.isin(row_keys, missing_opens)] = np.nan
            if len(feed_keys) < feed.buflen():
                self.nan_feed_indices.add(index)
        observed_closes = np.empty((len(row_keys), len(self._observed_feeds)))
        for index, (name, feed) in enumerate(self._observed_feeds.items()):
            feed_keys, has_close = _get_priced_bars(name, feed)
            closes = np.append(np.nan, view_line_values(feed.lines.close)[has_close])
            observed_closes[:, index] = closes[
                np.searchsorted(self._to_row_keys(feed, feed_keys), row_keys, side="right")
            ]
        if self._observed_feeds or any(len(feed_keys) < len(row_keys) for feed_keys, _ in bars):
            self._check_monthly_dates()
        self._add_rows(
            row_keys,
            self._get_completion_steps(row_keys),
            tables.transpose(0, 2, 1),
            observed_closes,
        )

    def _check_monthly_dates(self) -> None:
        names = [*self.market.assets, *self._observed_feeds]
        feeds = {
            name: feed
            for name, feed in zip(names, self.all_feeds, strict=True)
            if get_bond_rate(feed) is None
        }
        if all(feed.buflen() > 1 and _has_short_step(feed) for feed in feeds.values()):
            return
        dates = {
            name: to_times(_get_priced_bars(name, feed)[0], get_timezone(feed)).astype("M8[D]")
            for name, feed in feeds.items()
        }
        check_monthly_timestamps(dates)

    def _read_new_bars(self, now: float) -> None:
        for index, feed in enumerate(self.feeds):
            if self._has_new_bar(index, feed):
                self._buffer_bar(index, feed)
        self._add_complete_rows(now)

    def _add_complete_rows(self, now: float) -> None:
        for index, feed in enumerate(self._observed_feeds.values()):
            if len(feed) and not np.isnan(feed.close[0]):
                self._observed_closes[index] = feed.close[0]
        for key in sorted(self._pending_rows):
            date_number = key if self._is_live else float(self._latest_date_numbers.max())
            if len(self._pending_rows) == 1 and self._is_waiting_for_feed(date_number):
                break
            bar = self._pending_rows.pop(key)
            if not np.isnan(bar[0]).all():
                date_numbers = np.array([date_number])
                self._add_rows(
                    date_numbers, date_numbers, bar[:, None], self._observed_closes[None]
                )

    def _get_pending_key(self, index: int) -> float | None:
        """Return the key of the pending row for the feed's new bar, or None to drop the bar.

        Live feeds may each be at a different bar; a simulation has one pending row at a time.
        """
        if self.date_numbers and self._latest_date_numbers[index] <= self.date_numbers[-1]:
            return None  # late bar, such as a delisted feed's last week, sent at the end of the run
        return float(self._latest_date_numbers[index]) if self._is_live else 0.0

    def _buffer_bar(self, index: int, feed: bt.AbstractDataBase) -> None:
        if (key := self._get_pending_key(index)) is None:
            return
        if key not in self._pending_rows:
            self._pending_rows[key] = np.full((len(self._fields), len(self.feeds)), np.nan)
        bar, imputed_fields = self._pending_rows[key][:, index], get_imputed_fields(feed)
        bar[:] = [
            np.nan if f in imputed_fields else getattr(feed.lines, f)[0] for f in self._fields
        ]
        if (
            len(missing_opens := _get_missing_opens(feed))
            and self._latest_date_numbers[index] in missing_opens
        ):
            bar[1] = np.nan
        if np.isnan(bar[0]):
            self.nan_feed_indices.add(index)

    def _is_waiting_for_feed(self, date_number: float) -> bool:
        if self._is_live:
            active = self._latest_date_numbers >= (
                self.date_numbers[-1] if self.date_numbers else -np.inf
            )
            return bool((active & (self._latest_date_numbers < date_number)).any())
        # A week that ends on a holiday is delivered a step before the other feeds' same week.
        for feed in self._resampled_feeds:
            if len(feed) < feed.buflen():
                times = to_times(np.array([date_number, feed.datetime[1]]), self._timezone)
                current_period, next_period = get_period_indices(times, feed._timeframe)
                if next_period == current_period:
                    return True
        return False

    def _has_new_bar(self, index: int, feed: bt.AbstractDataBase) -> bool:
        length = len(feed)
        if not length:
            return False
        date_number, name = feed.datetime[0], self.market.assets[index]
        if length == self._lengths[index]:
            if date_number != self._latest_date_numbers[index]:
                raise SettingError(
                    f"Backtrader changed the current bar of {name} in place. Use resampledata "
                    "instead of replaydata, and exactbars=-1 instead of exactbars=1."
                )
            return False
        if date_number <= self._latest_date_numbers[index]:
            raise _make_ordering_error(name, date_number)
        self._lengths[index], self._latest_date_numbers[index] = length, date_number
        return True

    def _add_rows(
        self, keys: Floats, date_numbers: Floats, tables: Floats, observed_closes: Floats
    ) -> None:
        times = to_times(keys, self._timezone)
        upcoming = self._peek_bars if self._is_historical else None
        fields = dict(zip(self._fields, tables, strict=True))
        if self._unadjusted_feeds:
            ratios = np.ones((2, len(times), len(self.feeds)))
            for index, feed in self._unadjusted_feeds.items():
                ratios[:, :, index] = feed.get_ratios(times)
            fields["share_ratio"], fields["volume_ratio"] = ratios
        self.market.append_bars(times, fields, upcoming)
        if self.observed is not None:
            self.observed.append_bars(times, {"close": observed_closes})
        self.date_numbers += date_numbers.tolist()

    def _peek_bars(self, asset: int) -> Iterator[tuple[np.datetime64, float, float]]:
        """Yield `(time, close, volume)` for the undelivered bars of `asset`, by peeking."""
        if self.preloaded:
            return
        feed = self.feeds[asset]
        for source in getattr(feed, "source_feeds", None) or [feed.data if feed._clone else feed]:
            if source.lines.datetime.mode != source.lines.datetime.UnBounded:
                raise SettingError("A feed with long gaps needs exactbars=-1, not exactbars=1.")
            bars, peeked_count = [], 0
            while source.next(ticks=False):
                peeked_count += 1
                bars.append((source.datetime[0], source.close[0], source.volume[0]))
                if source.volume[0] > 0 and source.close[0] > 0:
                    break
            source.rewind(peeked_count)
            for date_number, close, volume in bars:
                yield (
                    to_times(self._to_row_keys(source, np.array([date_number])), self._timezone)[0],
                    close,
                    volume,
                )


def get_imputed_fields(feed: bt.AbstractDataBase) -> set[str]:
    """Return the names of the lines of a btfolio feed whose values are imputed."""
    return set() if feed.resampling else getattr(feed, "imputed_fields", set())


def _has_short_step(feed: bt.AbstractDataBase) -> bool:
    """Return whether the last two bars of `feed` have prices, and are too close to be monthly."""
    dates, closes = feed.lines.datetime.array[-2:], feed.lines.close.array[-2:]
    return bool(1 <= dates[1] - dates[0] < 27 and closes[0] > 0 and closes[1] > 0)


def _get_missing_opens(feed: bt.AbstractDataBase) -> Floats:
    return np.empty(0) if feed.resampling else getattr(feed, "missing_opens", np.empty(0))


def _get_priced_bars(name: str, feed: bt.AbstractDataBase) -> tuple[Floats, Flags | slice]:
    """Return the date numbers of a preloaded feed's bars that have a close, and their mask."""
    date_numbers, closes = view_line_values(feed.lines.datetime), view_line_values(feed.lines.close)
    if len(unordered_indices := np.flatnonzero(date_numbers[1:] <= date_numbers[:-1])):
        raise _make_ordering_error(name, date_numbers[unordered_indices[0] + 1])
    has_close = ~np.isnan(closes)
    if not has_close.any():
        raise DataError(f"The feed {name} has no closing prices. Check its dates and columns.")
    selection = slice(None) if has_close.all() else has_close
    return date_numbers[selection], selection


def _make_ordering_error(name: str, date_number: float) -> DataError:
    return DataError(
        f"The feed {name} repeats a date or runs backwards at "
        f"{format_timestamp(to_times(np.array([date_number]))[0])}. Sort it oldest first, give "
        "intraday bars their timeframe, or read it with load_prices and add_feeds."
    )
