"""Conversions between Backtrader's date numbers, local times and trading dates."""

from collections.abc import Sequence
from datetime import tzinfo

import backtrader as bt
import numpy as np
import pandas as pd

from ..compiled import Floats, Integers, Times
from ..core.calendar import REAL_DATES, Calendar

UNIX_EPOCH = 719_163
MILLISECONDS_PER_DAY = 86_400_000


def to_date_numbers(times: Times) -> Floats:
    days, remainders = np.divmod(times.view(np.int64), ticks := _count_ticks_per_day(times))
    date_numbers: Floats = (days + UNIX_EPOCH) + remainders / ticks
    return date_numbers


def has_one_bar_per_date(index: pd.DatetimeIndex) -> bool:
    times = (index if index.tz is None else index.tz_localize(None)).to_numpy()
    days = times.view(np.int64) // _count_ticks_per_day(times)
    return bool((days[1:] > days[:-1]).all()) or len(np.unique(days)) == len(days)


def _count_ticks_per_day(times: Times) -> int:
    return int(np.datetime64(1, "D").astype(times.dtype).view(np.int64))


def to_times(date_numbers: Floats, timezone: tzinfo | str | None = None) -> Times:
    """Convert `date_numbers` to local times in `timezone`.

    A bar at the last instant of a day, as in CSV feeds, maps to midnight at the start of that day.
    """
    # A date number resolves only 10 microseconds, so times are rounded to the millisecond.
    milliseconds = (np.asarray(date_numbers) - UNIX_EPOCH) * MILLISECONDS_PER_DAY
    rounded = np.round(milliseconds)
    times, is_rounded_up = rounded.astype(np.int64).view("M8[ms]"), milliseconds < rounded - 0.006
    if timezone is not None:
        times = pd.DatetimeIndex(times, tz="UTC").tz_convert(timezone).tz_localize(None).to_numpy()
    local = times.astype("M8[ms]", copy=False).view(np.int64)
    if is_rounded_up.any():
        is_day_end = is_rounded_up & (local % MILLISECONDS_PER_DAY == 0)
        local = local - is_day_end * MILLISECONDS_PER_DAY
    local_times: Times = (local * 1000).view("M8[us]")
    return local_times


def get_period_indices(times: Times, timeframe: int) -> Integers:
    """Return the index of the `timeframe` period (a day or longer) containing each of `times`."""
    timeframes = bt.TimeFrame
    period_names = {
        timeframes.Weeks: "weekly",
        timeframes.Months: "monthly",
        timeframes.Years: "yearly",
    }
    return REAL_DATES.get_period_indices(times, period_names.get(timeframe, "daily"))


def get_calendar(feed: bt.AbstractDataBase) -> Calendar:
    """Return the calendar of `feed`. Only btfolio's feeds can have nominal dates."""
    return getattr(feed.data if feed._clone else feed, "bar_calendar", REAL_DATES)


def view_line_values(line: bt.LineBuffer) -> Floats:
    """Return all values of a preloaded `line`, which cannot grow while the view exists."""
    return np.asarray(line.array, dtype=float)[: line.buflen()]


def merge_date_numbers(calendars: Sequence[Floats]) -> Floats:
    """Return the sorted union of `calendars`, most of which are usually slices of the longest."""
    longest = max(calendars, key=len)
    others = [dates for dates in calendars if not isinstance(find_rows(longest, dates), slice)]
    return np.unique(np.concatenate([longest, *others])) if others else longest


def find_rows(all_dates: Floats, dates: Floats) -> slice | Integers:
    """Return where each of `dates` belongs in `all_dates`: a slice if they are a part of it."""
    start = int(np.searchsorted(all_dates, dates[0])) if len(dates) else 0
    rows = slice(start, start + len(dates))
    return rows if np.array_equal(all_dates[rows], dates) else np.searchsorted(all_dates, dates)


def get_timezone(feed: bt.AbstractDataBase) -> tzinfo | str | None:
    """Return the time zone that converts the feed's date numbers to local dates, or None."""
    if getattr(feed, "has_date_only_index", False):
        return None
    index = _get_frame_index(feed)
    if index is None:
        return getattr(feed, "_tz", None)
    return index.tz or feed.p.tzinput


def is_daily(feed: bt.AbstractDataBase) -> bool:
    """Return whether `feed` has at most one bar per date.

    A frame's index is checked too, since intraday frames often keep the default timeframe.
    """
    index = None if feed.resampling else _get_frame_index(feed)
    return feed._timeframe >= bt.TimeFrame.Days and (index is None or has_one_bar_per_date(index))


def are_staggered(feeds: Sequence[bt.AbstractDataBase]) -> bool:
    """Return whether `feeds` are daily feeds that reach one date on different Cerebro steps.

    Frames use local midnight and CSV feeds the end of the session, each converted to UTC. Processed
    step by step, one asset would appear to trade while the others were halted, and the sells of a
    rebalance could not fund its buys.
    """
    all_daily = all(not (feed.islive() or feed.resampling) and is_daily(feed) for feed in feeds)
    return all_daily and len(set(map(_get_time_convention, feeds))) > 1


def to_trading_dates(feed: bt.AbstractDataBase, date_numbers: Floats) -> Floats:
    """Return the date number of midnight on the local date of each of `date_numbers`."""
    return to_date_numbers(to_times(date_numbers, get_timezone(feed)).astype("M8[D]"))


def get_trading_date(feed: bt.AbstractDataBase, ago: int = 0) -> float:
    """Return the trading date of the bar at offset `ago`, or -inf before the first bar."""
    if len(feed) + ago <= 0:
        return -np.inf
    return float(to_trading_dates(feed, np.array([feed.datetime[ago]]))[0])


_LOCAL_MIDNIGHT = ("None", "00:00:00")


def _get_time_convention(feed: bt.AbstractDataBase) -> tuple[str, str]:
    if getattr(feed, "has_date_only_index", False):
        return _LOCAL_MIDNIGHT
    index = _get_frame_index(feed)
    time_of_day = feed.p.sessionend if index is None or index.empty else index[0].time()
    return str(get_timezone(feed)), str(time_of_day)


def _get_frame_index(feed: bt.AbstractDataBase) -> pd.DatetimeIndex | None:
    frame = feed.p.dataname
    if not isinstance(frame, pd.DataFrame):
        return None
    column = getattr(feed, "_colmapping", {}).get("datetime")
    if column is None:
        return frame.index if isinstance(frame.index, pd.DatetimeIndex) else None
    return pd.DatetimeIndex(frame[column] if isinstance(column, str) else frame.iloc[:, column])
