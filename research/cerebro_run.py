"""Runs a configured Cerebro, and extracts the records that a `Result` needs."""

import threading
import warnings
from contextlib import ExitStack, redirect_stdout

import backtrader as bt

from .. import progress
from ..backtrader_adapter.executor import Executor, get_executor
from ..backtrader_adapter.recorder import StatementRecorder
from ..backtrader_adapter.strategy import RunNote
from ..brokers import PortfolioBroker
from ..core.settlement import DEPLETED
from ..core.simulate import AccountHistory, Decisions


class LateBroker(PortfolioBroker):
    """A broker that delays every rebalance except the first by one bar."""

    one_bar_late = True


def run_and_record(
    cerebro: bt.Cerebro, bar_count: int, suppress_output: bool
) -> tuple[Decisions, AccountHistory, Executor]:
    with ExitStack() as scope:
        advance = scope.enter_context(progress.track_task("Running Cerebro", bar_count))
        scope.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", RunNote)  # the result's notes repeat them
        if suppress_output and threading.current_thread() is threading.main_thread():
            scope.enter_context(redirect_stdout(None))
        cerebro.addanalyzer(StatementRecorder, advance=advance)
        strategy = cerebro.run()[0]
    cerebro.analyzers.clear()  # the progress bar would keep a result from being pickled
    recorder, executor = strategy.analyzers[-1], get_executor(strategy)
    assert executor is not None
    decisions = Decisions.from_runner(executor.rule_runner)
    overrides_targets = executor.requested_exclusions is not None and (
        executor.limits.band or executor.ledger.pending_rebalance.buy_and_hold
    )
    if executor.has_user_orders or overrides_targets:
        decisions = decisions._replace(reusable=False)
    history = AccountHistory(
        recorder.curve.values,
        recorder.traded,
        recorder.fees,
        executor.uninvested,
        recorder.financing,
        recorder.flows,
        recorder.account_values,
        executor.ledger.standing == DEPLETED,
    )
    if executor.ledger.is_closed:  # Cerebro has stopped early
        if len(decisions.targets) < bar_count:
            decisions.targets.record_holds(bar_count)
            decisions = decisions._replace(reusable=False)
        history = history.pad_bars(bar_count - decisions.first_row - len(history.values))
    return decisions, history, executor
