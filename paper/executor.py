"""The executor that takes a paper step during a run of Cerebro, and replays the account to it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import backtrader as bt

from ..backtrader_adapter.executor import ExecutionContext, Executor
from ..backtrader_adapter.feed_reader import get_bond_rate, get_feeds_by_name
from ..backtrader_adapter.orders import dispatch_order_notification
from ..backtrader_adapter.recorder import notify_account_value
from ..backtrader_adapter.user_classes import RULE_METHODS, find_overridden_methods
from ..compiled import Floats
from ..core.prices import Prices
from ..core.rule import Rule
from ..core.rule_runner import RuleRunner
from ..errors import SettingError
from ..research.cerebro_benchmark import read_other_prices
from ..strategies import PortfolioStrategy
from .account import AccountPath, open_for_update, record_failures
from .backend import Backend
from .inputs import StepInputs, StepOptions, describe_strategy
from .records import EquityRecord, Order
from .revisions import find_row
from .step import StepOutcome, create_replay, step_account

BACKTRADER_STATUSES = {
    "filled": bt.Order.Completed,
    "expired": bt.Order.Expired,
    "rejected": bt.Order.Rejected,
}


@dataclass
class ReportedAccount:
    """The values that a paper broker reports to Cerebro on the current bar."""

    starting_cash: float = 0.0
    cash: float = 0.0
    equity: float = 0.0
    positions: defaultdict[bt.AbstractDataBase, bt.Position] = field(
        default_factory=lambda: defaultdict(bt.Position)
    )
    outcome: StepOutcome | None = None
    """The result of the step, once it has been taken."""


class PaperExecutor(Executor):
    """Calls `step_account` once per run, and keeps `reported` at Cerebro's current bar.

    Without user code in the loop, the step precedes the first bar. Otherwise the rule decides
    on each bar in turn, and the step follows the last `next`.
    """

    live = True

    def __init__(
        self,
        context: ExecutionContext,
        path: AccountPath,
        backend: Backend,
        options: StepOptions,
        reported: ReportedAccount,
    ) -> None:
        super().__init__(context)
        self._path, self._backend, self._options, self._reported = path, backend, options, reported
        self._steps_last = self.decides_after_next or self.runs_user_code
        self._last_row = len(self.market) - 1
        self._balances: tuple[Floats, float] | None = None

    def start(self, runner: RuleRunner) -> None:
        self._inputs = inputs = self._collect_inputs(runner.rule)
        with record_failures(self._path, self._options.dry_run):
            self._replay = replay = create_replay(self._path, inputs, self._backend)
        replay.runner.earliest_row = runner.earliest_row
        replay.sync_account, replay.amend_targets = self.sync_account, self.apply_exclusions
        replay.is_repeatable = not (
            inputs.decisions_read_feeds
            or find_overridden_methods(type(self.strategy), *RULE_METHODS)
        )
        self.market, self.ledger = replay.market, replay.ledger
        super().start(replay.runner)
        reported, state = self._reported, replay.initial_state
        reported.starting_cash = reported.cash = reported.equity = state.starting_cash
        self._first_new_row = self._last_row if state.is_new else self._find_row(state.newest) + 1
        if self._steps_last:
            with open_for_update(self._path, dry_run=True) as account:
                self._index_records(self._backend.preview_records(inputs, replay, account))

    @property
    def is_on_unprocessed_bar(self) -> bool:
        """Whether no earlier step processed the current bar, from the opening bar on."""
        return self.reader.row >= self._first_new_row

    def leave_out(self, assets: Sequence[Any]) -> None:
        if self.limits.band or self.ledger.pending_rebalance.buy_and_hold:
            raise SettingError(
                "On a paper account, leave_out needs a rule that rebalances, and no band."
            )
        if self.market is not self._inputs.market:
            raise SettingError(
                f"{self.label} calls leave_out, but its feeds have no bar before the close. Leave "
                "out fill."
            )
        self._replay.is_repeatable = False
        super().leave_out(assets)

    def allow_user_code(self) -> None:
        super().allow_user_code()
        if self.market is not self._inputs.market:
            raise SettingError(
                f"{self.label} reads Backtrader's feeds, which have no bar before the close. Leave "
                "out fill."
            )

    def execute_bar(self, row: int) -> None:
        reported = self._reported
        if self._steps_last:
            self._report_recorded_holdings(row)
            return
        if row == 0:  # stepping first gives the account's value on every bar
            self._index_records(self._take_step().records)
        if row == self._last_row:
            self._report_outcome()
        elif record := self._records.get(row):
            reported.cash, reported.equity = record.cash, record.equity

    def decide_live(self, row: int) -> None:
        """Decide on a replayed bar. On the newest, the step first settles the account."""
        needs_step = self.decides_after_next or self.rule_runner.needs.ledger
        if self._steps_last and not (row == self._last_row and needs_step):
            self._replay.decide_row(row, self._balances)

    def send_orders(self, row: int) -> None:
        if self._steps_last and row == self._last_row:
            self._take_step()
            self._report_outcome()
            notify_account_value(self.strategy)

    def _collect_inputs(self, rule: Rule) -> StepInputs:
        reader, strategy, market = self.reader, self.strategy, self.reader.market
        feeds, prices = get_feeds_by_name(strategy.env, clones=True), reader.feeds[0].p.dataname
        observed_assets = reader.observed.assets if reader.observed else []
        return StepInputs(
            describe_strategy(cast("PortfolioStrategy", strategy), self.config, rule),
            rule,
            market,
            reader.observed,
            self.costs,
            self.limits,
            self.terms,
            schedule=self.config.schedule,
            fill=self.config.fill,
            trade_from=self.config.trade_from,
            bond_rate=None if market.bond is None else get_bond_rate(reader.feeds[market.bond]),
            source=prices.source if isinstance(prices, Prices) else None,
            assumes_close_fill=reader.resolve_fill(None, cheat_on_close=False) == "close",
            stale_observed_assets=[
                name for name in observed_assets if reader.has_stale_prices(feeds[name])
            ],
            currency=prices.currency if isinstance(prices, Prices) else None,
            read_other_prices=partial(read_other_prices, reader, strategy.env),
            decisions_read_feeds=self.decisions_read_feeds,
        )

    def _take_step(self) -> StepOutcome:
        self._reported.outcome = outcome = step_account(
            self._path, self._inputs, self._backend, self._options, self._replay
        )
        holdings = outcome.state.get_holdings(self.market.assets)
        for feed, holding in zip(self.reader.feeds, holdings, strict=True):
            self._reported.positions[feed] = bt.Position(holding.shares, holding.price)
        self.rejected = sum(order.status == "rejected" for order in outcome.step.fills)
        return outcome

    def _find_row(self, date: str) -> int:
        """Return the row of `date` among the finished bars, or the row count if there is none."""
        row = find_row(self._inputs.market, date)
        return self._last_row + 1 if row is None else row

    def _index_records(self, records: list[EquityRecord]) -> None:
        self._records = {self._find_row(record.date): record for record in records}

    def _report_recorded_holdings(self, row: int) -> None:
        """Report the latest holdings recorded by `row`, pricing each change at that row's close."""
        reported, market = self._reported, self._inputs.market
        if record := self._records.get(row):
            self._balances = record.get_shares(self.market, row), record.cash
        if self._balances is None:
            return
        (shares, cash), closes = self._balances, market.last_closes[row]
        reported.cash = cash
        reported.equity = record.equity if record else cash + float(shares @ closes)
        for feed, size, close in zip(self.reader.feeds, shares, closes, strict=True):
            position = reported.positions[feed]
            position.update(float(size) - position.size, float(close))

    def _report_outcome(self) -> None:
        reported = self._reported
        assert reported.outcome is not None
        step, state, _ = reported.outcome
        reported.cash, reported.equity = state.cash, state.equity
        for order in step.fills:
            if order.asset in self.market.assets:
                self._notify_order(order)

    def _notify_order(self, record: Order) -> None:
        """Call only `notify_order`: Backtrader's trades cannot pair fills across runs."""
        feed = self.reader.feeds[self.market.assets.index(record.asset)]
        order_class = bt.BuyOrder if record.shares > 0 else bt.SellOrder
        order = order_class(owner=self.strategy, data=feed, size=abs(record.shares))
        if record.filled and record.price:
            order.executed.add(feed.datetime[0], record.filled, record.price, openedcomm=record.fee)
        order.status = BACKTRADER_STATUSES.get(record.status, bt.Order.Canceled)
        dispatch_order_notification(self.strategy, order, after_next=self._steps_last)
