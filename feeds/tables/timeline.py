"""A common timeline for assets from different sources: trading dates or aligned intraday times."""

from collections.abc import Sequence

import numpy as np

from ...core.calendar import DAY
from ...core.prices import check_monthly_timestamps
from ...errors import DataError
from .date_formats import TIME_DTYPE
from .dates import Timestamps
from .series import AssetSeries

_MICROSECONDS_PER_DAY = 86_400_000_000
_MIN_DAILY_GAP = np.timedelta64(20, "h")


def align_bar_times(all_series: Sequence[AssetSeries]) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Return the bar times of each series, and a note if they were converted to UTC."""
    local = [series.timestamps.local for series in all_series]
    has_times = [has_times_of_day(times) for times in local]
    intraday = [flag and _is_intraday(times) for times, flag in zip(local, has_times, strict=True)]
    if not any(intraday):
        dates = [
            convert_to_bar_times(series.timestamps, series.values[series.close_role])
            if has_time
            else times
            for series, times, has_time in zip(all_series, local, has_times, strict=True)
        ]
        by_length = sorted(zip(all_series, dates, strict=True), key=lambda pair: len(pair[1]))
        check_monthly_timestamps({series.asset: times for series, times in by_length})
        return dates, ()
    for series, has_time in zip(all_series, has_times, strict=True):
        if not has_time and len(series.timestamps.local) > 1:
            # A day's close, dated at its midnight, would be known before that day's other bars.
            raise DataError(
                f"{series.origin}: {series.asset} has daily bars, but "
                f"{all_series[intraday.index(True)].asset} has intraday bars. Use one bar length."
            )
    offsets = [series.timestamps.utc_offset for series in all_series]
    if any(offset is None for offset in offsets):
        return local, ()
    utc = [times - offset for times, offset in zip(local, offsets, strict=True)]
    if _is_order_preserved(np.concatenate(local), np.concatenate(utc)):
        return local, ()
    return utc, ("Times are in UTC, because the local clocks differ or go back.",)


def has_times_of_day(times: np.ndarray) -> bool:
    ticks = times.view(np.int64)
    # This is several times faster than a remainder.
    return bool((ticks // _MICROSECONDS_PER_DAY * _MICROSECONDS_PER_DAY != ticks).any())


def _is_intraday(times: np.ndarray) -> bool:
    gaps = np.diff(np.sort(times))
    gaps = gaps[gaps > np.timedelta64(0, "us")]
    return bool(gaps.size) and 2 * int(np.sum(gaps < _MIN_DAILY_GAP)) >= gaps.size


def convert_to_bar_times(timestamps: Timestamps, values: np.ndarray) -> np.ndarray:
    """Return the trading dates of daily rows, or the local times of intraday rows.

    A bar that starts in the evening, such as at an eastern midnight in UTC, is the next day's.
    Rows that repeat the previous of `values` may only fill a weekend, so they are no evidence.
    """
    times = timestamps.local
    if not has_times_of_day(times) or _is_intraday(times):
        return times
    in_utc = timestamps.utc_offset is not None and not timestamps.utc_offset.any()
    days = times.astype("datetime64[D]")
    next_days = (times - np.timedelta64(1, "us")).astype("datetime64[D]") + DAY
    # On a local clock, an earlier hour may be the close of a market that trades on Sundays.
    is_evening = ((times - days) >= np.timedelta64(10 if in_utc else 21, "h")) | (times == days)
    order = np.argsort(times, kind="stable")
    active_rows = order[1:][np.diff(values[order]) != 0]
    has_weekend = not np.is_busday(days[np.append(order[0], active_rows)]).all()
    shares_dates = len(np.unique(days)) < len(np.unique(next_days))  # where clocks change
    is_late = has_weekend and np.is_busday(next_days[active_rows]).all()
    if is_evening.all() and (is_late or shares_dates):
        days = next_days
    return days.astype(TIME_DTYPE)


def _is_order_preserved(local: np.ndarray, utc: np.ndarray) -> bool:
    """Return whether the `local` times have the same order as the `utc` times."""
    order = np.argsort(utc, kind="stable")
    signs = [np.sign(np.diff(times[order].view(np.int64))) for times in (local, utc)]
    return np.array_equal(signs[0], signs[1])
