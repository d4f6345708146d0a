"""Deposits and withdrawals: their schedule, and the returns of an account that has them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..compiled import Floats, Times
from ..errors import SettingError
from .calendar import Calendar
from .numerics import find_root
from .prices import format_timestamp

FLOW_PERIODS = ("weekly", "monthly", "quarterly", "yearly")
MAX_LOG_RATE = 700.0
"""The exponent at which a float overflows."""


class PeriodicFlow(NamedTuple):
    """A flow on the first bar of each `period`. A negative `amount` is a withdrawal."""

    amount: float
    period: str
    is_fraction: bool
    """Whether `amount` is a fraction of the account's value, and not an amount of money."""

    def __str__(self) -> str:
        amount = f"{100 * self.amount:.12g}%" if self.is_fraction else f"{self.amount:.12g}"
        return f"{amount}:{self.period}"


@dataclass(frozen=True, eq=False)
class CashFlows:
    """Periodic flows, and single `amounts` on sorted `dates`."""

    periodic: Sequence[PeriodicFlow] = ()
    dates: Times = field(default_factory=lambda: np.empty(0, "M8[us]"))
    amounts: Floats = field(default_factory=lambda: np.empty(0))
    inputs: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return ", ".join([*map(str, self.periodic), *["a table"] * bool(len(self.dates))])

    @property
    def has_periodic_amounts(self) -> bool:
        return any(not flow.is_fraction for flow in self.periodic)

    def compute_periodic_flows(self, times: Times, calendar: Calendar) -> tuple[Floats, Floats]:
        """Return the amount, and the fraction of the account, of each bar after the first."""
        amounts, factors = np.zeros(len(times) - 1), np.ones(len(times) - 1)
        for flow in self.periodic:
            period_counts = np.diff(calendar.get_period_indices(times, flow.period))
            if flow.is_fraction:
                factors *= (1 + flow.amount) ** period_counts
            else:
                amounts += flow.amount * period_counts
        return amounts, factors - 1

    def sum_dated_amounts(self, times: Times) -> Floats:
        """Return the dated amounts that belong to each of `times` after the first."""
        rows = np.searchsorted(times, self.dates)
        return np.bincount(rows, self.amounts, len(times) + 1)[1:-1].astype(float)

    def select_until(self, time: np.datetime64) -> CashFlows:
        """Return these flows without the dated amounts after `time`."""
        is_included = self.dates <= time
        return replace(self, dates=self.dates[is_included], amounts=self.amounts[is_included])

    def sum_until(self, time: np.datetime64) -> float:
        """Return the sum of the dated amounts up to `time`, inclusive."""
        return float(self.select_until(time).amounts.sum())

    def check_dates(self, times: Times, first_row: int, has_ended: bool = True) -> None:
        """Raise `SettingError` for a dated flow that an account opened at `first_row` cannot book.

        Args:
            has_ended: No bar follows `times`, so a flow of the last close has no fill.
        """
        rows = np.searchsorted(times, self.dates)
        is_early = (rows < first_row) | (self.dates < times[0].astype("M8[D]"))
        is_late = (rows >= len(times) - 1) & has_ended
        for index in np.flatnonzero(is_early | is_late)[:1]:
            bound = (
                f"before the first decision, on {format_timestamp(times[first_row])}"
                if is_early[index]
                else f"after {format_timestamp(times[-2])}, the last close that has a fill"
            )
            raise SettingError(
                f"cash_flows has {self.amounts[index]:,.2f} on "
                f"{format_timestamp(self.dates[index])}, which is {bound}. Remove that row, or "
                "change the dates of the run."
            )


def compute_time_weighted_values(balances: Floats, flows: Floats, unit_changes: Floats) -> Floats:
    """Return the values that `balances` would have had without their cash flows.

    The account is treated as a fund, which issues and redeems units for each flow.

    Args:
        flows: The net deposit booked on each bar after the first.
        unit_changes: The relative change in the number of units that each flow caused. It is -1 for
            the withdrawal that depletes the account, after which the value is constant.
    """
    units = np.append(1.0, np.cumprod(1 + unit_changes))
    open_count = np.count_nonzero(units)
    values = np.empty(len(balances))
    values[:open_count] = balances[:open_count] / units[:open_count]
    if open_count < len(values):
        values[open_count:] = -flows[open_count - 1] / units[open_count - 1]
    return values


def compute_trading_capital(balances: Floats, flows: Floats) -> Floats:
    """Return the money that each bar after the first starts with, including its deposit.

    It is infinite once the account is closed, so that any fraction of it is 0.
    """
    capital = balances[:-1] + np.maximum(flows, 0.0)
    return np.where(capital > 0, capital, np.inf)


def compute_money_weighted_return(years: Floats, deposits: Floats) -> float | None:
    """Return the annual internal rate of return, or None if there is no finite one.

    Args:
        years: The time of each of `deposits`, in ascending order.
        deposits: The starting value, each net deposit, and the final value as a withdrawal.
    """
    if not (deposits < 0).any():
        return -1.0
    years, deposits = years[deposits != 0] - years[0], deposits[deposits != 0]

    def compute_present_value(log_rate: float) -> float:
        exponents = -log_rate * years
        return float(-deposits @ np.exp(exponents - exponents.max()))

    bound = 0.25
    while not compute_present_value(-bound) > 0 >= compute_present_value(bound):
        if (bound := 2 * bound) > MAX_LOG_RATE:
            return None
    return float(np.expm1(find_root(compute_present_value, -bound, bound, 1e-13)))
