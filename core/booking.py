"""The kernel that books a ledger's bars, and the arrays on which it works."""

from typing import NamedTuple

import numpy as np

from ..compiled import Flags, Floats, jit_noinline, python_or_inlined
from .financing import FinancingArrays, accrue_cash, get_scheduled_flow
from .frictions import FrictionArrays, set_rows
from .market_data import Statuses
from .pending_rebalance import DECISION_ROW, PendingRebalance, set_pending_rebalance
from .rebalancing import size_rebalance
from .settlement import (
    BANKRUPT,
    CASH,
    DUE_AMOUNT,
    DUE_FRACTION,
    ROW,
    STANDING,
    settle_flow,
    take_adjustment,
    update_standing,
)
from .sizing import Basket, SizingResult
from .targets import DECIDED, FIRST, TargetArrays
from .trade_limits import TradeLimits

CLOSE, OPEN, NEXT_CLOSE = range(3)
EQUITY, TRADED, FEES, UNINVESTED, DECISION, CLOSING_CASH, FINANCING, FLOW, UNIT_CHANGE = range(9)
JOURNAL_WIDTH = 9


class LedgerArrays(NamedTuple):
    """The state of a ledger, in the form passed to kernels."""

    last_closes: Floats
    opens: Floats
    status: Statuses
    irregular: Flags
    cash_growth: Floats
    financing: FinancingArrays | None
    frictions: FrictionArrays
    limits: TradeLimits
    pending_rebalance: PendingRebalance
    shares: Floats
    balance: Floats
    """Indexed by CASH and the other constants of `settlement`."""
    scratch: Floats
    journal: Floats
    trades: Floats
    fill: int
    is_delayed: bool
    keep_trades: bool


class FinancedLedgerArrays(LedgerArrays):
    """Arrays whose `financing` is not None. Its class tells `with_fixed_types` of that."""

    __slots__ = ()


@python_or_inlined
def get_decision_row(order: PendingRebalance, sizing: SizingResult, row: int) -> int:
    """Return the decision row of a rebalance, even if deferred, or `row` for a forced sale."""
    return row if np.isnan(sizing.uninvested) else order.state[DECISION_ROW]


@python_or_inlined
def find_decision_row(row: int, is_delayed: bool, targets: TargetArrays) -> int:
    first_row = targets.cursor[FIRST]
    decided = row - 2 if is_delayed and row - 1 > first_row >= 0 else row - 1
    is_unbooked = decided == row - 1 or decided != first_row
    return decided if targets.rebalance[decided] and is_unbooked else -1


@jit_noinline
def book_bars(ledger: LedgerArrays, targets: TargetArrays, stop: int) -> None:
    """Book the bars up to row `stop`, or up to the last bar that has a preceding decision."""
    closes, status, shares, order = (
        ledger.last_closes,
        ledger.status,
        ledger.shares,
        ledger.pending_rebalance,
    )
    caps, units, journal = ledger.scratch[0], ledger.scratch[1], ledger.journal
    balance, frictions, financing = ledger.balance, ledger.frictions, ledger.financing
    cash, limits = balance[CASH], TradeLimits(frictions.lots, *ledger.limits[1:])
    for t in range(int(balance[ROW]) + 1, min(stop, targets.cursor[DECIDED]) + 1):
        balance[ROW], first_row = t, targets.cursor[FIRST]
        trades = ledger.trades[t if ledger.keep_trades else 0]
        if balance[STANDING] >= BANKRUPT:
            for i in range(len(trades)):
                trades[i] = 0.0
            for column in range(JOURNAL_WIDTH):
                journal[t, column] = np.nan if column == UNINVESTED else 0.0
            continue
        fill_row = t - 1 if ledger.fill == CLOSE else t
        marks = ledger.opens[t] if ledger.fill == OPEN else closes[fill_row]
        decided = find_decision_row(t, ledger.is_delayed, targets)
        if decided >= 0:
            set_pending_rebalance(
                order, decided, targets.weights[decided], status[decided], marks, shares
            )
        for i in range(len(caps)):
            caps[i] = np.inf
        set_rows(frictions, fill_row, t - 1)
        amount, fraction = get_scheduled_flow(financing, t - 1, first_row)
        balance[DUE_AMOUNT] += amount
        balance[DUE_FRACTION] += fraction
        # Interest accrues from the first decision, on what is held between two closes.
        growth, financing_cost = ledger.cash_growth[t] if t > first_row >= 0 else 1.0, 0.0
        if ledger.fill != CLOSE:
            cash, financing_cost = accrue_cash(financing, t, cash, growth, shares, closes[t - 1])
        basket = Basket(marks, marks, marks, caps, units, trades)
        decision_status, fill_status = status[t - 1], status[fill_row]
        adjustment = take_adjustment(
            financing,
            order,
            basket,
            decision_status,
            fill_status,
            shares,
            cash,
            balance,
            limits,
            frictions.table,
        )
        sizing = size_rebalance(
            order,
            t - 1,
            basket,
            decision_status,
            fill_status,
            not (ledger.irregular[t - 1] or ledger.irregular[fill_row]),
            shares,
            cash,
            0.0,
            limits,
            frictions.table,
            adjustment,
        )
        sizing, flow, unit_change = settle_flow(adjustment, sizing, basket, shares, balance)
        cash, invested = sizing.cash, 0.0
        for i in range(len(shares)):
            shares[i] += trades[i]
            invested += shares[i] * closes[t, i]
        if ledger.fill == CLOSE:
            cash, financing_cost = accrue_cash(financing, t, cash, growth, shares, closes[t - 1])
        if update_standing(financing, shares, closes[t], cash + invested, balance, limits):
            cash = invested = 0.0
            for i in range(len(shares)):
                shares[i] = 0.0
        journal[t, EQUITY] = cash + invested
        journal[t, CLOSING_CASH] = cash
        journal[t, TRADED] = sizing.traded
        journal[t, FEES] = sizing.fees
        journal[t, UNINVESTED] = sizing.uninvested
        journal[t, DECISION] = get_decision_row(order, sizing, t - 1)
        journal[t, FINANCING] = financing_cost
        journal[t, FLOW] = flow
        journal[t, UNIT_CHANGE] = unit_change
    balance[CASH] = cash
