"""Analyzers, the summary, exports and reports, on markets up to a large ragged one."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import backtrader as bt
from cerebro_run import COMMON_ANALYZERS, run_in_cerebro
from timing import generate_closes, measure_call, print_header, print_row

from btfolio.brokers import PortfolioBroker
from btfolio.feeds import Prices
from btfolio.research import backtest

SIZES = ((2, 250, 0), (30, 5000, 0), (30, 50_000, 0), (500, 5000, 0), (500, 5000, 200))


def main() -> None:
    with tempfile.TemporaryDirectory() as output_directory:
        run = partial(backtest, "cwmr", cost_bps=10)
        jobs: dict[str, Callable[[Prices], Any]] = {
            "Array engine": run,
            "and the summary": lambda prices: run(prices).summary(),
            "and the CSV files": lambda prices: run(prices).save(output_directory),
            "and the report": lambda prices: run(prices).report(
                Path(output_directory) / "run.html"
            ),
            "Cerebro, `PortfolioBroker`": partial(run_in_cerebro, broker=PortfolioBroker),
            "and six analyzers": partial(
                run_in_cerebro, broker=PortfolioBroker, analyzer_classes=COMMON_ANALYZERS
            ),
            "Cerebro, Backtrader's broker": partial(run_in_cerebro, broker=bt.brokers.BackBroker),
        }
        names = [
            f"{assets} by {bars:,}" + f", {changes} listing changes" * bool(changes)
            for assets, bars, changes in SIZES
        ]
        print_header("CWMR", *names)
        warm_up_prices = Prices(generate_closes(4, 250, 2))
        for name, job in jobs.items():
            markets = (Prices(generate_closes(*size)) for size in SIZES)
            print_row(
                name,
                *(
                    measure_call(partial(job, market), partial(job, warm_up_prices), 300)
                    for market in markets
                ),
            )


if __name__ == "__main__":
    main()
