"""Print the table of docs/eiie.md.

python scripts/eiie_results.py BPS SEEDS [SET_OR_FILE ...]
"""

import sys

from btfolio.core.config import Fill
from btfolio.feeds import BENCHMARK_SETS, load_prices
from btfolio.research import backtest
from btfolio.research.seeds import measure_seeds

HEADER = (
    "Data",
    "Fill",
    "`eiie`, median",
    "Lowest to highest",
    "Seeds above `market`",
    "`market`",
    "`crp`",
    "Turnover, median",
)


def measure_row(source: str, bps: float, seed_count: int, fill: Fill) -> list[str]:
    prices = load_prices(source)
    result = backtest("eiie", prices, cost_bps=bps, fill=fill)
    table, market_wealth = measure_seeds(result, seed_count), result.benchmark_wealth
    crp = backtest("crp", prices, cost_bps=bps, fill=fill, trade_from=result.run.trade_from)
    wealths = table["wealth"]
    return [
        f"`{source}`",
        f"`{fill}`",
        f"{wealths.median():.2f}",
        f"{wealths.min():.2f} to {wealths.max():.2f}",
        f"{(wealths > market_wealth).sum()} of {seed_count}",
        f"{market_wealth:.2f}",
        f"{crp.wealth:.2f}",
        f"{table['turnover'].median():.0f}",
    ]


def main(bps: float, seed_count: int, sources: list[str]) -> None:
    print(f"| {' | '.join(HEADER)} |")
    print("|---" * len(HEADER) + "|")
    for fill in ("next-close", "close"):
        for source in sources:
            print(f"| {' | '.join(measure_row(source, bps, seed_count, fill))} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or [*BENCHMARK_SETS, "us20"])
