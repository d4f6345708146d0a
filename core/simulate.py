"""The array engine, which books a rule's decisions in a ledger."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ..compiled import Flags, Floats
from .account import AccountAccess, AccountView
from .booking import EQUITY, FEES, FINANCING, FLOW, TRADED, UNINVESTED, UNIT_CHANGE
from .cash_flows import compute_time_weighted_values, compute_trading_capital
from .ledger import Ledger, compute_mean_uninvested
from .measure_types import AccountMeasures
from .measures import EquityCurve, Measures, compute_account_measures
from .rule import Rule
from .rule_runner import RuleRunner
from .settlement import DEPLETED
from .targets import Targets

_CLOSE_FIELDS, _BAR_FIELDS = ("values", "balances"), ("traded", "fees", "financing", "flows")


class Decisions(NamedTuple):
    targets: Targets
    rule: Rule
    """The rule instance that made the last decision, with its learned state."""
    reusable: bool
    """The rule never read its account, so the targets are valid for any costs and delay."""

    @classmethod
    def from_runner(cls, runner: RuleRunner) -> Decisions:
        return cls(runner.targets, runner.rule, not runner.used_account)

    @property
    def first_row(self) -> int:
        """The row of the first decision that is traded."""
        return self.targets.first_row or 0


class AccountHistory(NamedTuple):
    """The history of an account from its first decision on."""

    values: Floats
    """The account value at each close, without the effect of cash flows."""
    traded: Floats
    """Value bought plus value sold, for each bar after the first."""
    fees: Floats
    uninvested: float
    """The mean fraction of the account that a rebalance could not invest."""
    financing: Floats
    """The borrow fees and margin interest of each bar after the first."""
    flows: Floats
    """The net deposit booked on each bar after the first."""
    balances: Floats
    """The money in the account at each close."""
    is_depleted: bool = False

    @classmethod
    def from_ledger(cls, ledger: Ledger, first_row: int, cash: float) -> AccountHistory:
        journal = ledger.get_journal(first_row)
        values = balances = np.append(cash, journal[:, EQUITY])
        if ledger.terms.cash_flows is not None:
            values = compute_time_weighted_values(
                balances, journal[:, FLOW], journal[:, UNIT_CHANGE]
            )
        return cls(
            values,
            journal[:, TRADED],
            journal[:, FEES],
            compute_mean_uninvested(journal[:, UNINVESTED]),
            journal[:, FINANCING],
            journal[:, FLOW],
            balances,
            ledger.standing == DEPLETED,
        )

    @property
    def closing_offset(self) -> int | None:
        """The index of the close at which the account became bankrupt or depleted, or None."""
        return None if self.balances[-1] else int(np.argmin(self.balances != 0))

    @property
    def capital(self) -> Floats:
        """The money of each bar after the first, of which its trades and costs are fractions."""
        return compute_trading_capital(self.balances, self.flows)

    def slice_bars(self, start: int, stop: int) -> AccountHistory:
        """Return the history from the close with index `start` to that with index `stop`."""
        closes, bars = slice(start, stop + 1), slice(start, stop)
        return self._replace(
            **{name: getattr(self, name)[closes] for name in _CLOSE_FIELDS},
            **{name: getattr(self, name)[bars] for name in _BAR_FIELDS},
        )

    def pad_bars(self, bar_count: int) -> AccountHistory:
        """Return the history of a closed account, extended by `bar_count` bars."""
        padded = {name: np.pad(getattr(self, name), (0, bar_count)) for name in _BAR_FIELDS}
        for name in _CLOSE_FIELDS:
            padded[name] = np.pad(getattr(self, name), (0, bar_count), "edge")
        return self._replace(**padded)  # type: ignore[arg-type]

    def extend_past_depletion(self, simulate_without_flows: Callable[[], Floats]) -> Self:
        """Return this history with the returns of an account without flows after any depletion.

        That keeps time-weighted measures comparable between accounts that last for different times.
        """
        offset = self.closing_offset
        if not self.is_depleted or offset is None or offset == len(self.values) - 1:
            return self
        values, later_values = self.values.copy(), simulate_without_flows()[offset:]
        values[offset:] *= later_values / (later_values[0] or 1.0)
        return self._replace(values=values)

    def compute_measures(self, curve: EquityCurve, rejected_orders: int = 0) -> Measures:
        """Compute the measures that need no further run. `curve` has `values` and their dates."""
        execution_metrics = {"rejected_orders": rejected_orders, "uninvested": self.uninvested}
        return self.compute_account_measures(curve) | execution_metrics

    def compute_account_measures(self, curve: EquityCurve) -> AccountMeasures:
        costs = self.fees + self.financing
        return compute_account_measures(curve, self.traded, costs, self.capital)


def simulate(runner: RuleRunner, last_row: int | None = None) -> tuple[Decisions, AccountHistory]:
    """Decide on every bar up to `last_row`, and book the decisions in the runner's ledger.

    For a rule that requires the account, booking is interleaved with the decisions. Any other rule
    decides on blocks of bars first.
    """
    ledger, cash = runner.ledger, runner.ledger.cash
    ledger.reject_custom_costs()
    runner.decide_all(None if last_row is None else last_row + 1)
    return Decisions.from_runner(runner), book_targets(runner.targets, ledger, cash, last_row)


def simulate_block(
    decide_block: Callable[[AccountView, Floats, Flags], None], schedule: Targets, ledger: Ledger
) -> AccountHistory:
    """Run a rule that is ready at the first decision, with one `decide_block` call for all bars.

    `schedule` is from a run on the same bars, in which the universe always contained every asset.
    """
    row_count, asset_count, first_row, cash = (
        len(ledger.market),
        ledger.market.asset_count,
        schedule.first_row or 0,
        ledger.cash,
    )
    targets, columns = Targets.from_schedule(schedule, first_row), np.arange(asset_count)
    block = targets.weights[first_row:row_count], np.zeros(row_count - first_row, np.bool_)
    ledger.open_at(first_row)
    decide_block(
        AccountView(
            AccountAccess(ledger, targets, True, True), columns, (*block, first_row), first_row
        ),
        *block,
    )
    targets.record_weights(columns, *block, first_row)
    return book_targets(targets, ledger, cash)


def book_targets(
    targets: Targets, ledger: Ledger, cash: float, last_row: int | None = None
) -> AccountHistory:
    """Book the remaining `targets` up to `last_row`, in a `ledger` that began with `cash`."""
    first_row = targets.first_row or 0
    ledger.open_at(first_row)
    ledger.book_targets(targets, last_row)
    return AccountHistory.from_ledger(ledger, first_row, cash)
