"""CWMR's weights on NYSE(N) with fees, replayed by `bt` and vectorbt.

The peers are given the weights; btfolio's time includes computing them.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import bt
import numpy as np
import pandas as pd
from timing import format_duration, measure_best_time, print_header, print_row

from btfolio.feeds import load_prices
from btfolio.research import backtest

BPS = 10


def replay_in_bt(closes: pd.DataFrame, weights: pd.DataFrame) -> float:
    strategy = bt.Strategy("replay", [bt.algos.WeighTarget(weights), bt.algos.Rebalance()])
    run = bt.Backtest(
        strategy,
        closes,
        initial_capital=100_000,
        integer_positions=False,
        commissions=lambda size, price: abs(size) * price * BPS / 1e4,
        progress_bar=False,
    )
    run.run()
    return float(run.strategy.values.iloc[-1] / run.strategy.values.iloc[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectorbt-python", help="a Python that has vectorbt 1.2 or later")
    vectorbt_python = parser.parse_args().vectorbt_python
    prices = load_prices("nyse-n")
    # The peers would trade the last row, which btfolio only reports.
    weights = backtest("cwmr", prices).weights.iloc[:-1]
    print_header("btfolio", "Time", "Wealth", "Peer", "Time", "Wealth", "Ratio")

    def print_comparison(engine: str, peer: str, seconds: float, wealth: float) -> None:
        run = partial(backtest, "cwmr", prices, cost_bps=BPS, engine=engine)
        btfolio_seconds = measure_best_time(lambda: run().equity, max_runs=1000, time_budget=2)
        btfolio_cells = (
            f"`engine={engine!r}`",
            format_duration(btfolio_seconds),
            f"{run().wealth:.6g}",
        )
        print_row(
            *btfolio_cells,
            peer,
            format_duration(seconds),
            f"{wealth:.6g}",
            f"{seconds / btfolio_seconds:.1f}x",
        )

    run_bt = partial(replay_in_bt, prices.close, weights)
    print_comparison("backtrader", "`bt`", measure_best_time(run_bt), run_bt())

    if vectorbt_python:
        with tempfile.TemporaryDirectory() as directory:
            weights_path = Path(directory) / "weights.npz"
            np.savez(
                weights_path,
                closes=prices.close,
                weights=weights.reindex(prices.dates),
                rate=BPS / 1e4,
            )
            script = Path(__file__).with_name("replay_vectorbt.py")
            output = subprocess.check_output([vectorbt_python, script, weights_path], text=True)
        print_comparison("array", "vectorbt", *map(float, output.split()))


if __name__ == "__main__":
    main()
