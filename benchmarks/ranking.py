"""Monthly `rank` against bt's chain of algos, and on 3,000 assets by 20 years."""

import warnings
from functools import partial
from typing import Any

import bt
import pandas as pd
from timing import format_duration, generate_closes, measure_best_time, print_header, print_row

from btfolio.feeds import Prices, load_prices
from btfolio.research import backtest

YEAR = pd.DateOffset(years=1)


def run_bt(prices: Prices, top: int, weigh: bt.Algo) -> None:
    steps = [
        bt.algos.RunAfterDays(252),
        bt.algos.RunMonthly(run_on_end_of_period=True),
        bt.algos.SelectAll(),
        bt.algos.SelectMomentum(top, lookback=YEAR),
        weigh,
        bt.algos.Rebalance(),
    ]
    bt.Backtest(bt.Strategy("rank", steps), prices.close, integer_positions=False).run()


def run_rank(prices: Prices, **params: Any) -> float:
    return backtest("rank", prices, rebalance="month-end", fill="close", **params).wealth


def main() -> None:
    warnings.simplefilter("ignore")
    us20, wide_prices = load_prices("us20"), load_prices(generate_closes(500, 2520))
    print_header("Monthly momentum", "btfolio", "bt", "Faster by")
    for label, prices, top, weighting, weigh in (
        ("5 of us20", us20, 5, "equal", bt.algos.WeighEqually()),
        ("5 of us20", us20, 5, "inverse-volatility", bt.algos.WeighInvVol(YEAR)),
        ("50 of 500 by 10 years", wide_prices, 50, "equal", bt.algos.WeighEqually()),
    ):
        seconds = measure_best_time(partial(run_rank, prices, top=top, weighting=weighting), 20)
        peer_seconds = measure_best_time(partial(run_bt, prices, top, weigh), time_budget=4)
        durations = map(format_duration, (seconds, peer_seconds))
        print_row(f"{label}, {weighting}", *durations, f"{peer_seconds / seconds:,.0f}x")

    print_header("The top tenth of 3,000 assets by 20 years", "Time")
    closes = generate_closes(3000, 5040, listing_changes=1500)
    large_prices, daily_scores = load_prices(closes), closes.pct_change(252)
    for label, params in {
        "momentum": {},
        "momentum, inverse volatility": {"weighting": "inverse-volatility"},
        "monthly scores": {"scores": daily_scores.resample("BME").last()},
        "daily scores": {"scores": daily_scores},
    }.items():
        job = partial(run_rank, large_prices, top=0.1, **params)
        print_row(label, format_duration(measure_best_time(job, 2, time_budget=4)))


if __name__ == "__main__":
    main()
