"""What changes an account's cash besides trades: interest, borrow fees and scheduled flows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..compiled import Floats, python_or_inlined
from ..errors import SettingError
from .arrays import grow_array
from .calendar import DAYS_PER_YEAR
from .cash_flows import CashFlows
from .interest import Rate, accrue_interest
from .market_data import MarketData
from .trade_limits import TradeLimits, describe_margin, uses_margin

# The columns of `FinancingArrays.table`.
YEARS, LOAN_GROWTH, PERIODIC_AMOUNT, FRACTION, DATED_AMOUNT, PRICE_INDEX = range(6)


@dataclass(frozen=True, eq=False)
class AccountTerms:
    """The financing rates and the cash flows of an account. By default it has neither."""

    borrow_fees: Floats | None = None
    """Each asset's annual fee on a short position. None for an account without margin."""
    margin_rate: Rate = 0.0
    cash_flows: CashFlows | None = None
    cash_flow_growth: float = 0.0

    def __bool__(self) -> bool:
        return self.borrow_fees is not None or self.cash_flows is not None


CASH_ACCOUNT = AccountTerms()


def reject_terms(terms: AccountTerms, limits: TradeLimits, account: str) -> None:
    """Raise `SettingError` if `terms` has margin or cash flows, which `account` cannot have."""
    if terms:
        setting = (
            describe_margin(limits) if uses_margin(limits) else f"cash_flows={terms.cash_flows}"
        )
        raise SettingError(
            f"{setting} is not supported for {account}. Use it in a backtest of one strategy, or "
            "on a local paper account."
        )


class FinancingArrays(NamedTuple):
    table: Floats
    """A row per bar, or none for `CASH_ACCOUNT`. Growth and time are since the previous bar."""
    log_borrow_fees: Floats
    """Empty for an account without margin."""


class Financing:
    """The `terms` of an account on each bar of `market`."""

    def __init__(self, terms: AccountTerms, market: MarketData) -> None:
        self._terms, self._market, self._row_count = terms, market, 0
        fees = terms.borrow_fees
        self._arrays = FinancingArrays(
            np.empty((0, 6)), np.empty(0) if fees is None else np.log1p(fees)
        )
        self.is_active = bool(terms)
        """False while the account has neither margin nor flows."""

    @property
    def arrays(self) -> FinancingArrays | None:
        """The arrays for the bars so far, which are one object until their capacity changes."""
        if not self.is_active:
            return None
        if self._terms and self._row_count < len(self._market):
            self._append_rows(self._row_count, len(self._market))
        return self._arrays

    def _append_rows(self, start: int, stop: int) -> None:
        terms, market, calendar = self._terms, self._market, self._market.calendar
        if stop > len(self._arrays.table):
            self._arrays = self._arrays._replace(table=grow_array(self._arrays.table, stop))
        rows, self._row_count = self._arrays.table[start:stop], stop
        times = market.times[np.maximum(np.arange(start - 1, stop), 0)]
        rows[:] = 0.0
        if terms.borrow_fees is not None:
            rows[:, YEARS] = np.diff(calendar.to_days(times)) / DAYS_PER_YEAR
            accrual = accrue_interest(terms.margin_rate, times, calendar)
            rows[:, LOAN_GROWTH] = accrual[1:] / accrual[:-1]
        if (flows := terms.cash_flows) is not None:
            years = calendar.get_period_indices(np.append(market.times[0], times[1:]), "yearly")
            rows[:, PRICE_INDEX] = (1 + terms.cash_flow_growth) ** (years[1:] - years[0])
            rows[:, PERIODIC_AMOUNT], rows[:, FRACTION] = flows.compute_periodic_flows(
                times, calendar
            )
            if not start:  # the first bar takes the flows of its own day
                times[0] = times[0].astype("M8[D]") - np.timedelta64(1, "us")
            rows[:, DATED_AMOUNT] = flows.sum_dated_amounts(times)


@python_or_inlined
def accrue_cash(
    financing: FinancingArrays | None,
    row: int,
    cash: float,
    growth: float,
    shares: Floats,
    closes: Floats,
) -> tuple[float, float]:
    """Return the cash after the interest and borrow fees up to `row`, and the financing cost.

    Args:
        growth: The growth factor of positive cash.
        closes: The closes before `row`, at which short positions are valued.
    """
    if financing is None:
        return cash * growth, 0.0
    log_fees = financing.log_borrow_fees
    if not len(log_fees):
        return cash * growth, 0.0
    cost = max(-cash, 0.0) * (financing.table[row, LOAN_GROWTH] - 1)
    log_fee = fee = 0.0
    for i in range(len(shares)):
        if log_fees[i] != log_fee:
            log_fee, fee = log_fees[i], math.expm1(log_fees[i] * financing.table[row, YEARS])
        cost += max(-shares[i], 0.0) * closes[i] * fee
    return (cash * growth if cash > 0 else cash) - cost, cost


@python_or_inlined
def get_scheduled_flow(
    financing: FinancingArrays | None, row: int, first_row: int
) -> tuple[float, float]:
    """Return the amount, and the fraction of the account, that belong to the close of `row`.

    Periodic flows begin after `first_row`, the row of the first decision, in money of that year.
    """
    if financing is None:
        return 0.0, 0.0
    table = financing.table
    if not (len(table) and 0 <= first_row <= row):
        return 0.0, 0.0
    if row == first_row or table[row, PRICE_INDEX] == 0:
        return table[row, DATED_AMOUNT], 0.0
    index = table[row, PRICE_INDEX] / table[first_row, PRICE_INDEX]
    return table[row, DATED_AMOUNT] + table[row, PERIODIC_AMOUNT] * index, table[row, FRACTION]
