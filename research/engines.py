"""The engines that execute a run. Each returns the same `Result`."""

import backtrader as bt

from ..brokers import PortfolioBroker
from ..core.simulate import Decisions
from ..errors import SettingError
from .result import Result
from .run import Run

BROKERS = {"portfolio": PortfolioBroker, "stock": bt.brokers.BackBroker}


def run_fastest(run: Run, cached_decisions: Decisions | None = None) -> Result:
    """Execute `run` on the array engine, unless the strategy requires Cerebro."""
    return run.retry_in_cerebro(
        lambda: (
            run_in_cerebro(run, "portfolio")
            if run.cerebro_requirement
            else run_on_arrays(run, cached_decisions)
        )
    )


def run_on_arrays(run: Run, cached_decisions: Decisions | None = None) -> Result:
    """Execute `run` on the array engine, reusing `cached_decisions` if they are still valid."""
    if run.cerebro_requirement:
        raise SettingError(
            f"{run.strategy.__name__} {run.cerebro_requirement}, so it requires Cerebro. Use "
            "engine='backtrader'."
        )
    return Result(run, *run.simulate_on_arrays(cached_decisions), engine="array")


def run_in_cerebro(run: Run, broker: str) -> Result:
    decisions, account_history, executor = run.run_in_cerebro(BROKERS[broker])
    return Result(
        run,
        decisions,
        account_history,
        engine=f"backtrader, {broker} broker",
        rejected_orders=executor.rejected,
        broker_fills=executor.get_fills(),
    )
