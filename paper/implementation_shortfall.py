"""Implementation shortfall: an account's gap to a backtest of the same bars and fill, by cause."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..compiled import Flags, Floats, Integers
from ..core.cash_flows import compute_time_weighted_values
from ..core.ledger import Ledger
from ..core.market_data import MarketData
from ..core.prices import format_timestamp
from ..core.rule_runner import RuleRunner
from ..core.simulate import AccountHistory
from ..core.targets import Targets
from .account import AccountStore
from .inputs import StepInputs
from .records import EquityRecord, Order, State
from .replay import Replay
from .revisions import find_row, find_row_index, is_split


class ShortfallTracker:
    """Create it before the step trades, and call `compare_with_backtest` afterwards.

    The cost of missed days is measured by booking the account's decisions twice: on every bar, and
    only on the bars with a step. Fees, slippage and dividends are summed from the account's
    records.
    """

    def __init__(
        self, inputs: StepInputs, replay: Replay, account: AccountStore, state: State
    ) -> None:
        self._inputs, self._account, self._market = inputs, account, replay.market
        self._fill, self._targets = replay.ledger.fill, replay.runner.targets
        self._last_row = len(inputs.market) - 1
        since = state.opened if state.compared_from is None else state.compared_from
        records = account.read_equity_records(since) if since else []
        self._initial_record = records[0] if records else None
        self._first_row = self._find_row(records[0]) if records else self._last_row
        self._is_comparable = self._first_row < self._last_row and not (
            inputs.costs.custom_schemes or state.paused
        )
        self._decides_early = replay.market is not inputs.market
        may_differ = replay.runner.needs.ledger or self._decides_early
        # Without a rerun, the backtest reuses the account's decisions.
        is_rerun = self._is_comparable and may_differ and replay.is_repeatable
        self._backtest = self._rerun_backtest() if is_rerun else None

    def compare_with_backtest(self) -> dict[str, Any] | None:
        """Return the comparison to store, or None. The rule must have decided on every bar."""
        account, first_row = self._account, self._first_row
        if not self._is_comparable or self._initial_record is None:
            return None
        records = account.read_equity_records(self._initial_record.date)
        records = [record for record in records if self._find_row(record) <= self._last_row]
        if len(records) < 2:
            return None
        start, end, bar_count = (
            records[0],
            records[-1],
            self._find_row(records[-1]) - first_row,
        )
        equity = {record.date: record.equity for record in records[:-1]}
        costs = {
            day: np.divide(paid, equity[day])
            for day, paid in account.read_trading_costs().items()
            if day in equity
        }
        fees, slippage = np.array([(0.0, 0.0), *costs.values()]).T
        every_bar, stepped = self._simulate_decisions(self._get_stepped_rows(costs))
        backtest = self._backtest or every_bar
        # A rule that depends on the account decides differently after each missed day.
        reference = every_bar if self._decides_early else backtest
        if not all(history.values[bar_count] for history in (stepped, reference, backtest)):
            return None  # a bankrupt backtest has no log wealth
        gaps = {
            "fill_prices": np.log1p(-slippage).sum(),
            "fees": np.log1p(-fees).sum()
            - np.log1p(-stepped.fees / stepped.capital)[:bar_count].sum(),
            "missed_days": np.log(stepped.values[bar_count] / reference.values[bar_count]),
            "deciding_early": np.log(reference.values[bar_count] / backtest.values[bar_count]),
            "dividends": -self._sum_unpaid_dividends(records),
            "since_the_close": np.log(
                _compute_ratio_to_close(end) / _compute_ratio_to_close(start)
            ),
        }
        wealth, curve = (
            compute_wealth(records)[-1],
            backtest.values[: bar_count + 1] / backtest.values[0],
        )
        log_gap = np.log(wealth / curve[-1])
        gaps["other"] = log_gap - sum(gaps.values())
        # Scale the additive log gaps so that they sum to the difference in wealth.
        scale = (wealth - curve[-1]) / log_gap if abs(log_gap) > 1e-9 else wealth
        times = self._market.times[first_row : first_row + bar_count + 1]
        return {
            "start": start.date,
            "end": end.date,
            "fill": self._fill,
            "wealth": float(curve[-1]),
            "account_wealth": float(wealth),
            "gap": {cause: float(gap * scale) for cause, gap in gaps.items()},
            "times": times.astype("M8[s]").astype(np.int64).tolist(),
            "values": curve.tolist(),
        }

    def _find_row(self, record: EquityRecord) -> int:
        return find_row_index(self._market, record.date)

    def _create_ledger(self) -> Ledger:
        """Return a ledger with the account's holdings on the first compared bar."""
        inputs, record, row = self._inputs, self._initial_record, self._first_row
        assert record is not None
        ledger_arguments = inputs.market, inputs.costs, inputs.limits, record.equity, self._fill
        ledger = Ledger(
            *ledger_arguments, terms=inputs.terms, buy_and_hold=inputs.rule.buy_and_hold
        )
        ledger.open_at(row)
        self._set_initial_holdings(ledger)
        return ledger

    def _set_initial_holdings(self, ledger: Ledger) -> None:
        record, row = self._initial_record, self._first_row
        assert record is not None
        ledger.sync_account(row, record.get_shares(self._market, row), record.cash)
        ledger.update_standing()

    def _book_targets(self, ledger: Ledger, targets: Targets) -> AccountHistory:
        start = self._create_ledger()
        value = start.cash + float(start.shares @ start.market.last_closes[self._first_row])
        ledger.book_targets(targets)
        return AccountHistory.from_ledger(ledger, self._first_row, value)

    def _rerun_backtest(self) -> AccountHistory:
        inputs, ledger = self._inputs, self._create_ledger()
        runner = RuleRunner(inputs.rule, ledger, inputs.observed, inputs.schedule)
        runner.start_at(self._first_row)
        self._set_initial_holdings(ledger)  # `start_at` skips any warm-up, which must be booked too
        runner.decide(self._last_row)
        return self._book_targets(ledger, runner.targets)

    def _get_stepped_rows(self, trade_dates: Iterable[str]) -> Integers:
        """Return the rows with a step: all for a local account, only `trade_dates` at a venue."""
        snapshot_dates = self._account.read_snapshot_dates()
        earlier_dates = [
            day for day in trade_dates if not snapshot_dates or day < snapshot_dates[0]
        ]
        days = np.array(earlier_dates + snapshot_dates, self._market.times.dtype)
        rows = np.unique(np.searchsorted(self._market.times[: self._last_row], days))
        return rows[(rows >= self._first_row) & (rows < self._last_row)]

    def _simulate_decisions(self, stepped_rows: Integers) -> tuple[AccountHistory, AccountHistory]:
        """Simulate the account's decisions when due, and delayed to the next of `stepped_rows`."""
        decisions, first_row, last_row = (
            self._targets.traded_targets,
            self._first_row,
            self._last_row,
        )
        due_mask = np.zeros(last_row + 1, np.bool_)
        if decisions.first_row is not None:
            due_mask[first_row:last_row] = decisions.rebalance[first_row:last_row]
            due_mask[first_row] = decisions.first_row <= first_row
        due_counts, delayed = np.cumsum(due_mask)[stepped_rows], np.zeros_like(due_mask)
        delayed[stepped_rows] = np.diff(due_counts, prepend=0) > 0
        every_bar = self._simulate_schedule(decisions, due_mask)
        return every_bar, every_bar if (due_mask == delayed).all() else self._simulate_schedule(
            decisions, delayed
        )

    def _simulate_schedule(self, decisions: Targets, rebalance: Flags) -> AccountHistory:
        first_row = max(self._first_row, decisions.first_row or 0)
        targets = Targets.make_empty(
            len(rebalance), decisions.weights.shape[1], first_row, decisions.buy_and_hold
        )
        rows = np.flatnonzero(rebalance)
        targets.weights[rows], targets.rebalance[:] = decisions.weights[rows], rebalance
        targets.is_whole_account = decisions.is_whole_account
        return self._book_targets(self._create_ledger(), targets)

    def _sum_unpaid_dividends(self, records: list[EquityRecord]) -> float:
        """Return the unpaid dividends as a fraction of equity."""
        signs, dates = {"dividend": 1.0, "dividend paid": -1.0}, [record.date for record in records]
        return sum(
            signs[event.kind] * event.amount / records[np.searchsorted(dates, event.date)].equity
            for event in self._account.read_events()
            if event.kind in signs and event.amount and dates[0] < event.date <= dates[-1]
        )


def add_backtest_prices(
    account: AccountStore, market: MarketData, fill: str, last_processed_row: int
) -> list[Order]:
    """Return the venue fills whose bar has just become final, with their `backtest_price` set."""
    prices, updated_orders = market.opens if fill == "open" else market.last_closes, []
    since = format_timestamp(market.times[max(last_processed_row - 2, 0)])
    for order in account.read_orders(since):
        row = find_row(market, order.date)
        if order.backtest_price or not order.price or order.is_open or row is None:
            continue
        row += fill != "close"
        if (
            row < len(market)
            and order.asset in market.assets
            and market.assets.index(order.asset) != market.bond
        ):
            asset = market.assets.index(order.asset)
            ratio = market.share_ratios[row, asset] if market.with_share_ratios else 1.0
            price = float(prices[row, asset] / ratio)
            has_split = is_split(price / order.price)
            updated_orders.append(
                order._replace(backtest_price=order.price if has_split else price)
            )
    return updated_orders


def compute_wealth(records: list[EquityRecord]) -> Floats:
    """Return the growth of 1 at each of `records`, excluding deposits and withdrawals."""
    equity, deposits, flows, unit_changes = np.array(
        [(record.equity, record.deposits, record.flow, record.unit_change) for record in records]
    ).T
    at_close = np.diff(deposits) - flows[1:]  # the owner's and a venue's, after the bar's return
    factors = np.divide(
        equity[1:], equity[1:] - at_close, out=np.ones_like(at_close), where=equity[1:] > 0
    )
    unit_changes = (1 + unit_changes[1:]) * factors - 1
    return compute_time_weighted_values(equity, flows[1:], unit_changes) / float(equity[0])


def _compute_ratio_to_close(record: EquityRecord) -> float:
    """Return recorded equity divided by equity at the close; a venue reports it later."""
    return record.equity / (record.cash + sum(record.get_position_values().values()))
