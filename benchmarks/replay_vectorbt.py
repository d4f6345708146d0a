"""Run by replay.py under vectorbt's own Python: prints seconds and wealth for saved weights."""

import sys

import numpy as np
import vectorbt
from timing import measure_best_time

arrays = np.load(sys.argv[1])
closes, weights, rate = arrays["closes"], arrays["weights"], float(arrays["rate"])


def replay_weights() -> float:
    portfolio = vectorbt.Portfolio.from_orders(
        closes,
        weights,
        size_type="targetpercent",
        fees=rate,
        init_cash=100_000,
        cash_sharing=True,
        group_by=True,
        call_seq="auto",
    )
    return float(portfolio.value().iloc[-1] / 100_000)


wealth = replay_weights()
print(measure_best_time(replay_weights, max_runs=1000, time_budget=2), wealth)
