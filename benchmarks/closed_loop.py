"""The overhead of passing account state to a rule, and of keeping rule state as assets change.

Each peer is the same rule without that feature, in the same run.
"""

from functools import partial

import numpy as np
from timing import format_duration, generate_closes, measure_best_time, print_header, print_row

from btfolio.feeds import load_prices
from btfolio.research import backtest
from btfolio.strategies import OLMAR, ONS, Context, PortfolioStrategy

ENGINES = {"the array engine": "array", "Cerebro": "backtrader"}
WEIGHTS = np.full(36, 1 / 36)


class RuleWithoutContext(PortfolioStrategy):
    def decide(self, prices: np.ndarray) -> np.ndarray:
        return WEIGHTS


class RuleWithContext(PortfolioStrategy):
    def decide(self, prices: np.ndarray, context: Context) -> np.ndarray | None:
        return WEIGHTS if context.due and context.weights is not None else None


class RestartedONS(ONS):
    def resize(self, change: object) -> bool:
        return False


def time_backtest(*arguments: object, **options: object) -> float:
    job = partial(backtest, *arguments, **options)
    job()
    return measure_best_time(job, max_runs=200, time_budget=3)


def main() -> None:
    nyse, walmart = load_prices("nyse-o"), load_prices("wmt")
    print_header("Rule", "Time", "Peer", "Time", "Difference")
    for engine_label, engine in ENGINES.items():
        time_run = partial(time_backtest, engine=engine, cost_bps=10)
        seconds, peer_seconds = time_run("tco", nyse, variant=2), time_run(OLMAR, nyse)
        print_row(
            f"`tco`, {engine_label}",
            format_duration(seconds),
            "`olmar`",
            format_duration(peer_seconds),
            f"{seconds / peer_seconds:.1f}x",
        )
        seconds, peer_seconds = (
            time_run("q-learning", walmart),
            time_run("q-learning", walmart, cost_aware=False),
        )
        ratio = f"{seconds / peer_seconds:.1f}x"
        print_row(
            f"`q-learning`, {engine_label}",
            format_duration(seconds),
            "`cost_aware=false`",
            format_duration(peer_seconds),
            ratio,
        )
        seconds, peer_seconds = time_run(RuleWithContext, nyse), time_run(RuleWithoutContext, nyse)
        overhead = f"{(seconds - peer_seconds) / len(nyse) * 1e6:.1f} µs a bar"
        print_row(
            f"`decide` with `context`, {engine_label}",
            format_duration(seconds),
            "without",
            format_duration(peer_seconds),
            overhead,
        )

    ragged = load_prices(generate_closes(640, 1260, listing_changes=280))
    seconds, peer_seconds = (
        measure_best_time(lambda rule=rule: backtest(rule, ragged).summary(), 2)
        for rule in (ONS, RestartedONS)
    )
    ratio = f"{peer_seconds / seconds:.0f}x faster"
    print_row(
        "`ons` with its summary, ragged",
        format_duration(seconds),
        "restarting",
        format_duration(peer_seconds),
        ratio,
    )


if __name__ == "__main__":
    main()
