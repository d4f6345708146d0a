"""CWMR on NYSE(O) against the usual Backtrader recipe and universal-portfolios, in one run."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import backtrader as bt
import recipe
from cerebro_run import ALL_ANALYZERS, BACKTRADER_ANALYZERS, COMMON_ANALYZERS, run_in_cerebro
from timing import (
    ENTRY_COMMAND,
    format_duration,
    measure_best_time,
    measure_command,
    print_header,
    print_row,
)
from universal import algos

from btfolio.brokers import PortfolioBroker
from btfolio.feeds import load_prices
from btfolio.research import backtest
from btfolio.strategies import CWMR


def print_comparison(path: str, seconds: float, peer: str, peer_seconds: float) -> None:
    print_row(
        path,
        format_duration(seconds),
        peer,
        format_duration(peer_seconds),
        f"{peer_seconds / seconds:,.1f}x",
    )


def main() -> None:
    prices = load_prices("nyse-o")
    print_header("btfolio", "Time", "Peer", "Time", "Ratio")
    recipe_seconds = measure_best_time(partial(recipe.run_recipe, prices.close), max_runs=2)
    analyzer_sets = {
        "no analyzers": [],
        "six analyzers": COMMON_ANALYZERS,
        "all analyzers": ALL_ANALYZERS,
        "four of Backtrader's analyzers": BACKTRADER_ANALYZERS,
    }
    for label, classes in analyzer_sets.items():
        job = partial(run_in_cerebro, prices, PortfolioBroker, classes)
        seconds = measure_best_time(job, max_runs=10)
        print_comparison(
            f"Cerebro, `PortfolioBroker`, {label}", seconds, "the recipe", recipe_seconds
        )
    stock_broker_seconds = measure_best_time(partial(run_in_cerebro, prices, bt.brokers.BackBroker))
    print_comparison(
        "Cerebro, Backtrader's broker", stock_broker_seconds, "the recipe", recipe_seconds
    )

    array_seconds = measure_best_time(
        lambda: backtest(CWMR, prices, engine="array").wealth, max_runs=1000, time_budget=5
    )
    peer_seconds = measure_best_time(lambda: algos.CWMR().run(prices.close).total_wealth)
    print_comparison("Array engine", array_seconds, "universal-portfolios", peer_seconds)

    with tempfile.TemporaryDirectory() as directory:
        prices.close.to_csv(csv_path := Path(directory) / "nyse-o.csv")
        script = measure_command([sys.executable, recipe.__file__, csv_path])
    command = min(measure_command([*ENTRY_COMMAND, "--strategy", "cwmr"]) for _ in range(5))
    ratio = f"{script.seconds / command.seconds:.1f}x"
    print_row("The whole command", command, "the recipe as a script", script, ratio)


if __name__ == "__main__":
    main()
