"""Chooses when a strategy's rule runs in Cerebro. An executor only trades the resulting targets."""

from enum import Enum, auto

from .executor import Executor
from .next_bar import make_next_time_finder


class Timing(Enum):
    """When the rule decides on a bar."""

    AHEAD = auto()
    """Before the run, in blocks, since nothing in the run can affect or observe a decision."""
    BEFORE_BROKER = auto()
    """When the bar arrives, because the feeds are not preloaded."""
    AFTER_BROKER = auto()
    """After the bar's fills, because the rule reads the account or user code can read the rule."""
    AFTER_NEXT = auto()
    """After the strategy's `next`, because user code takes part in the decision."""


class DecisionScheduler:
    """Runs the rule at its `timing`, and calls the executor on each bar."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._runner, self._reader = executor, executor.rule_runner, executor.reader
        self.timing = self._choose_timing()
        market = self._reader.market
        market.find_next_time = market.find_next_time or make_next_time_finder(
            executor.strategy.env, self._reader, executor.live
        )

    @property
    def acts_after_broker(self) -> bool:
        return self.timing is Timing.AFTER_BROKER

    @property
    def acts_after_next(self) -> bool:
        executor = self._executor
        return self.timing is Timing.AFTER_NEXT or executor.runs_user_code or executor.live

    def start(self) -> None:
        """Find the first traded bar of a preloaded history, and decide ahead if that is allowed."""
        runner = self._runner
        if self._executor.live or not self._reader.preloaded:
            return
        if runner.earliest_row is not None or self.timing is not Timing.AFTER_NEXT:
            runner.find_start()
        if self.timing is Timing.AHEAD:
            runner.decide_all()
            self._executor.rewind_ledger()

    def run_before_broker(self) -> None:
        row, executor = self._reader.row, self._executor
        if not (self._reader.preloaded or executor.live):
            executor.resolve_fill()
            self._runner.decide_new_bars(row + 1 if self.timing is Timing.BEFORE_BROKER else row)
        executor.execute_bar(row)

    def run_after_broker(self) -> None:
        self._decide_row(self._reader.row, wait_for_start=True)

    def run_after_next(self) -> None:
        row, executor, runner = self._reader.row, self._executor, self._runner
        if self.timing is Timing.AFTER_NEXT or executor.requested_exclusions is not None:
            if not executor.live and runner.start is None and runner.earliest_row is not None:
                runner.expect_bar(row, self._reader.peek_next_time())
            if len(runner.targets) <= row:
                self._decide_row(row, wait_for_start=False)
            if executor.requested_exclusions is not None or executor.decisions_read_feeds:
                self._reader.reject_feeds_ahead()
            if len(runner.targets) > row:
                executor.apply_exclusions(row)
        executor.send_orders(row)

    def stop(self) -> None:
        """Decide on any bar that was deferred, and raise if no bar was tradable."""
        if self.timing is not Timing.AHEAD and not self._executor.live and len(self._runner.market):
            self._runner.find_start()
            self._runner.decide_all(self._reader.row + 1)

    def _choose_timing(self) -> Timing:
        executor = self._executor
        if executor.decides_after_next:
            return Timing.AFTER_NEXT
        if executor.live or executor.runs_user_code:
            return Timing.AFTER_BROKER
        needs_account = self._runner.needs.ledger
        if not self._reader.preloaded:
            return Timing.AFTER_BROKER if needs_account else Timing.BEFORE_BROKER
        if needs_account and not executor.can_precompute_account():
            return Timing.AFTER_BROKER
        return Timing.AHEAD

    def _decide_row(self, row: int, wait_for_start: bool) -> None:
        runner, executor = self._runner, self._executor
        if executor.live:
            executor.decide_live(row)
            return
        if runner.needs.ledger and (runner.start is None or row >= runner.start):
            executor.read_account(row)
        runner.decide_new_bars(row + 1, wait_for_start)
