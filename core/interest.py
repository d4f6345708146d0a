"""Interest accrual for cash, the bond and the risk-free rate, from a constant or a series."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ..compiled import Floats, Times
from ..errors import DataError, SettingError
from .calendar import DAYS_PER_YEAR, REAL_DATES, Calendar

GRACE_DAYS = 7.0
"""The last rate of a series applies for this many days, or for 1.5 intervals if that is longer."""


@dataclass(frozen=True, eq=False)
class RateSeries:
    """Annual rates as fractions, oldest first. Each holds from its date until the next."""

    source: str
    dates: Times
    rates: Floats
    inputs: tuple[Path, ...] = ()
    extends_forward: bool = False
    """The last rate holds for all later dates."""
    extends_backward: bool = False
    """The first rate holds for all earlier dates."""

    def __str__(self) -> str:
        return self.source

    def compute_log_growth(self, times: Any) -> Any:
        """Return the log growth from the first date of the series to each of `times`."""
        days, (knots, cumulative_logs) = REAL_DATES.to_days(times), self._integral
        days_before, days_after = np.maximum(knots[0] - days, 0), np.maximum(days - knots[-1], 0)
        starts_early = days_before.any() and not self.extends_backward
        if starts_early or (days_after.any() and not self.extends_forward):
            first_date, last_date = np.datetime_as_string(self.dates[[0, -1]], "D")
            uncovered_time = np.min(times) if starts_early else np.max(times)
            raise DataError(
                f"The rates of {self.source} run from {first_date} to {last_date}, and the run "
                f"reaches {np.datetime_as_string(uncovered_time, 'D')}. Give a file of dates and "
                "rates that covers it, such as the series DTB3 as FRED exports it, or a number "
                "such as 0.04, or shorten the run with --start or --end."
            )
        first_rate, last_rate = np.log1p(self.rates[[0, -1]]) / DAYS_PER_YEAR
        return (
            np.interp(days, knots, cumulative_logs)
            + days_after * last_rate
            - days_before * first_rate
        )

    def describe_extension(self, times: Times) -> list[str]:
        """Return a note for each end of `times` that lies beyond the dates of the series."""
        first_date, last_date = np.datetime_as_string(self.dates[[0, -1]], "D")
        notes = []
        if self.extends_backward and times[0] < self.dates[0]:
            notes.append(
                f"The rates of {self.source} start on {first_date}, and that rate, "
                f"{self.rates[0]:.2%}, is used for earlier bars."
            )
        if self.extends_forward and times[-1] > self.dates[-1]:
            notes.append(
                f"The last rate of {self.source}, {self.rates[-1]:.2%} from {last_date}, is "
                "carried forward to later bars."
            )
        return notes

    @cached_property
    def _integral(self) -> tuple[Floats, Floats]:
        days = REAL_DATES.to_days(self.dates)
        interval = float(np.median(np.diff(days))) if len(days) > 1 else 0.0
        knots = np.append(days, days[-1] + max(GRACE_DAYS, 1.5 * interval))
        return knots, np.append(
            0.0, np.cumsum(np.log1p(self.rates) * np.diff(knots) / DAYS_PER_YEAR)
        )


type Rate = float | RateSeries


def accrue_interest(rate: Rate, times: Any, calendar: Calendar = REAL_DATES) -> Any:
    """Return the value of 1 at each of `times`, accrued from the start of 2000 or of the series."""
    if not isinstance(rate, RateSeries):
        check_rate(rate)
        return (1.0 + rate) ** (calendar.to_days(times) / DAYS_PER_YEAR)
    if calendar.nominal_year is not None:
        raise SettingError(
            f"These prices have no real dates to match with {rate}. Give the rate as a number."
        )
    return np.exp(rate.compute_log_growth(times))


def compute_mean_rate(rate: Rate, times: Times) -> float:
    """Return the constant annual rate equivalent to `rate` over the range of `times`."""
    if not isinstance(rate, RateSeries):
        return rate
    endpoints = np.array([times[0], max(times[-1], times[0] + np.timedelta64(1, "h"))])
    years = np.ptp(REAL_DATES.to_days(endpoints)) / DAYS_PER_YEAR
    return float(np.expm1(np.diff(rate.compute_log_growth(endpoints))[0] / years))


def check_rate(rate: Any) -> None:
    if not isinstance(rate, RateSeries) and not (isinstance(rate, Real) and -1 < float(rate) < 1):
        raise SettingError(
            f"An interest rate must be a fraction a year, such as 0.02, not {rate!r}."
        )


def describe_rate(rate: Rate | None) -> float | str | None:
    """Return `rate` as a JSON value: a series becomes the name of its source."""
    return str(rate) if isinstance(rate, RateSeries) else rate
