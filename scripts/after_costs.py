"""Print the tables of docs/after-costs.md.

python scripts/after_costs.py BPS [SET_OR_FILE[@START] ...]
"""

import sys
from pathlib import Path

import numpy as np

from btfolio.feeds import BENCHMARK_SETS, load_prices
from btfolio.research import backtest

RUNS = (("kelly", "next-close"), ("blend", "next-close"), ("crp", "next-close"), ("kelly", "close"))
HEADER = (
    "Market",
    "`kelly`",
    "`blend`",
    "`crp`",
    "`kelly`, deciding close",
    "`kelly`'s Sharpe",
    "`market`'s Sharpe",
)


def measure_market(source: str, bps: float) -> list[float]:
    """Return the wealth ratio to `market` for each of `RUNS`, then the two Sharpe ratios."""
    name, _, start = source.partition("@")
    prices = load_prices(name, start=start or None)
    results = [backtest(rule, prices, cost_bps=bps, fill=fill) for rule, fill in RUNS]
    kelly = results[0]
    ratios = [result.wealth / result.benchmark_wealth for result in results]
    return [*ratios, kelly.sharpe, kelly.sharpe - kelly.sharpe_difference]


def print_row(name: str, metrics: np.ndarray) -> None:
    ratios = (
        f"{ratio:#.3g}".rstrip(".").replace("e+0", "e").replace("e+", "e") for ratio in metrics[:-2]
    )
    print(f"| {name} | {' | '.join(ratios)} | {metrics[-2]:.2f} | {metrics[-1]:.2f} |")


def main(bps: float, sources: list[str]) -> None:
    print(f"| {' | '.join(HEADER)} |")
    print("|---" * len(HEADER) + "|")
    table = np.array([measure_market(source, bps) for source in sources])
    for source, metrics in zip(sources, table, strict=True):
        print_row(Path(source).name.replace("@", " from ").partition(".")[0], metrics)
    geometric_means = np.exp(np.log(table[:, :-2]).mean(axis=0))
    print_row("Mean", np.r_[geometric_means, table[:, -2:].mean(axis=0)])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(float(sys.argv[1]), sys.argv[2:] or [*BENCHMARK_SETS, "us20"])
