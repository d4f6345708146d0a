"""Elapsed time between bars, for real and nominal dates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..compiled import Floats, Integers, Times
from ..errors import SettingError
from .parameters import number

DAYS_PER_YEAR = 365.25
NOMINAL_YEAR = 252.0
FIRST_NOMINAL_DAY = np.datetime64("2000-01-03")
PERIODS_PER_YEAR = {"daily": 365, "weekly": 52, "monthly": 12, "quarterly": 4, "yearly": 1}
STANDARD_BAR_COUNTS, BAR_COUNT_TOLERANCE = (252, 365, 52, 12, 26, 4, 2, 1), 0.05

RECENT_BARS = 22
"""The number of bars from which the spacing of the next one is estimated."""
MIN_WEEKLY_DAYS, MIN_MONTHLY_DAYS = 5, 25

DAY = np.timedelta64(1, "D")
_UNITS = {"daily": "M8[D]", "weekly": "M8[W]", "monthly": "M8[M]", "yearly": "M8[Y]"}

type NextTimeFinder = Callable[[Times], np.datetime64]
"""Maps the times of the bars so far to the time of the next bar, or to the next trading day."""


@dataclass(frozen=True)
class Calendar:
    """A day-count convention. Nominal dates are consecutive business days that number the bars."""

    nominal_year: float | None = None
    """The bars per year if the dates are nominal; None if they are real."""

    def to_days(self, times: Any) -> Floats:
        """Convert `times` to days since the start of 2000."""
        days: Floats = (
            (times - np.datetime64("2000-01-01")) / DAY
            if self.nominal_year is None
            else _get_bar_numbers(times) * (DAYS_PER_YEAR / self.nominal_year)
        )
        return days

    def get_period_indices(self, times: Times, frequency: str) -> Integers:
        """Return the index of each time's period at `frequency`. Weeks begin on Monday."""
        if self.nominal_year is not None:
            periods: Floats = (
                _get_bar_numbers(times) * PERIODS_PER_YEAR[frequency] // self.nominal_year
            )
            return periods.astype(int)
        if frequency == "quarterly":
            return self.get_period_indices(times, "monthly") // 3
        shift = 3 * DAY * (frequency == "weekly")  # NumPy's weeks begin on Thursdays
        return (times + shift).astype(_UNITS[frequency]).astype(np.int64)

    def subtract_months(self, times: Times, next_times: Times, month_counts: Integers) -> Times:
        """Return `times` less `month_counts` months, which broadcast against each other.

        A month's last bar, which `next_times` identifies, maps to the end of the earlier month.
        """
        months = self.get_period_indices(times, "monthly")
        is_month_end = months != self.get_period_indices(next_times, "monthly")
        months = months - month_counts
        if self.nominal_year is not None:
            month_bars = self.nominal_year / 12
            bar_numbers = np.where(
                is_month_end,
                np.ceil((months + 1) * month_bars) - 1,
                _get_bar_numbers(times) - np.round(month_counts * month_bars),
            )
            return np.busday_offset(FIRST_NOMINAL_DAY, bar_numbers.astype(int)).astype(times.dtype)
        ends = (months + 1).astype("M8[M]").astype(times.dtype) - np.timedelta64(1, "us")
        same_days = months.astype("M8[M]").astype(times.dtype) + (times - times.astype("M8[M]"))
        return np.where(is_month_end, ends, np.minimum(same_days, ends))

    def predict_next_time(
        self, times: Times, find_next_day: NextTimeFinder | None = None
    ) -> np.datetime64:
        """Predict the time of the bar after `times`. Bars longer than a day keep their spacing.

        Args:
            find_next_day: An exchange's calendar, for daily bars. Without it, the next trading day
                is the next weekday, or the next day if recent bars fall on weekends.

        Raises:
            SettingError: `find_next_day` is given, and the bars are intraday.
        """
        recent = times[-RECENT_BARS:]
        dates, last_time = recent.astype("M8[D]"), pd.Timestamp(recent[-1])
        if self.nominal_year is not None:
            step = np.diff(_get_bar_numbers(recent))[-1] if len(recent) > 1 else 1
            return np.datetime64(np.busday_offset(dates[-1], step, "forward"), "us")
        if is_intraday(times):
            if find_next_day is not None:
                raise SettingError(
                    "With intraday bars, a paper account or a live feed cannot tell which bar ends "
                    "a day, a week or a month. Give daily bars, or a strategy that uses no "
                    "period's end, with a rebalance such as monthly."
                )
            previous_close = pd.Timestamp(times[max(times.searchsorted(dates[-1]), 1) - 1])
            if last_time.time() < previous_close.time():
                return np.datetime64(recent[-1] + np.diff(recent).min(), "us")
        day_count = int(np.diff(dates).min() / DAY) if len(dates) > 1 else 1
        if day_count >= MIN_MONTHLY_DAYS:
            month_count = round(12 * day_count / DAYS_PER_YEAR)
            return np.datetime64(last_time + pd.DateOffset(months=month_count), "us")
        if day_count >= MIN_WEEKLY_DAYS:
            return np.datetime64(last_time + pd.Timedelta(weeks=round(day_count / 7)), "us")
        if find_next_day is not None:
            return find_next_day(times)
        weekmask = "1111100" if np.is_busday(dates).all() else "1111111"
        return np.datetime64(np.busday_offset(dates[-1], 1, weekmask=weekmask), "us")

    def estimate_periods_per_year(self, times: Times) -> float:
        """Estimate the bars per year, rounding to a standard count such as 252 if within 5%."""
        if self.nominal_year is not None:
            # The feeds may be resampled, so the span can exceed the number of bars.
            span = _get_bar_numbers(times[-1]) - _get_bar_numbers(times[0])
            return float(self.nominal_year * ((len(times) - 1) / span if span else 1))
        dates, bar_counts = np.unique(times.astype("M8[D]"), return_counts=True)
        full_day_counts = bar_counts[1:-1]  # the data may begin and end within a day
        return _estimate_dates_per_year(dates) * float(
            full_day_counts.mean() if len(full_day_counts) else bar_counts.max()
        )


REAL_DATES = Calendar()


def is_intraday(times: Times) -> bool:
    """Return whether two of the latest `times` share a date."""
    dates = times[-RECENT_BARS:].astype("M8[D]")
    return bool((dates[1:] == dates[:-1]).any())


def check_periods_per_year(periods: float | None) -> None:
    if periods is not None and not number(at_least=0.01, at_most=1e12).is_valid(periods):
        raise SettingError(
            f"periods_per_year must be above 0: the bars in a year, such as 252, not {periods!r}."
        )


def _get_bar_numbers(times: Any) -> Any:
    return np.busday_count(FIRST_NOMINAL_DAY, times.astype("M8[D]"))


def _estimate_dates_per_year(dates: Times) -> float:
    elapsed_days = (dates - dates[0]) / DAY
    span_days, interval_count = float(elapsed_days[-1]), len(dates) - 1
    if span_days < 7:
        return 252.0 if np.is_busday(dates).all() else 365.0
    if span_days < DAYS_PER_YEAR / 2 and interval_count * 4 >= span_days:
        # A partial week would bias a short sample of daily bars towards weekdays or weekends.
        span_days = span_days // 7 * 7
        interval_count = int((elapsed_days <= span_days).sum()) - 1
    dates_per_year = interval_count * DAYS_PER_YEAR / span_days
    if interval_count < 3 and 27 < span_days / interval_count < 32:
        return 12.0  # February alone is more than 5% shorter than the mean month
    return float(
        next(
            (
                standard
                for standard in STANDARD_BAR_COUNTS
                if abs(dates_per_year / standard - 1) <= BAR_COUNT_TOLERANCE
            ),
            dates_per_year,
        )
    )
