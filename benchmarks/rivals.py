"""Time the baseline strategies against universal-portfolios, at equal settings and in the same run.

    python benchmarks/rivals.py [--bars N] [--slow-bars N] [NAME ...]

It needs the peer, as in docs/performance.md. Both sides get the same closes of
NYSE(O) and return final wealth. The peer's slowest rules would take hours on all of it, so for
those both sides get only the first `--slow-bars`; the table gives the bars used. Wealth need not
agree, since the peer has its own warm-ups and solvers; the tests check btfolio's.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from timing import measure_best_time

from btfolio.feeds import Prices, load_prices
from btfolio.research import backtest


class BenchmarkCase(NamedTuple):
    params: dict[str, Any]
    peer_class: str
    peer_params: dict[str, Any]
    is_slow: bool = False


# The peer's Anticor and BNN are single experts, and its RMR stops its search early.
CASES = {
    "eg": BenchmarkCase({}, "EG", {"eta": 0.05}),
    "pamr": BenchmarkCase({}, "PAMR", {"eps": 0.5}),
    "olmar": BenchmarkCase({}, "OLMAR", {"window": 5, "eps": 10}),
    "rmr": BenchmarkCase({"tolerance": 1e-3}, "RMR", {"window": 5, "eps": 5, "tau": 1e-3}),
    "tco": BenchmarkCase({"threshold": 0.01}, "TCO1", {"trx_fee_pct": 0.001, "eta": 10}),
    "ons": BenchmarkCase({}, "ONS", {"delta": 0.125, "beta": 1.0, "eta": 0.0}),
    "corn": BenchmarkCase({}, "CORN", {"window": 5, "rho": 0.1}, is_slow=True),
    "bnn": BenchmarkCase({"neighbours": 10}, "BNN", {"k": 5, "l": 10}, is_slow=True),
    "up": BenchmarkCase({}, "UP", {"eval_points": 10_000}),
    "anticor": BenchmarkCase({"min_window": 30}, "Anticor", {"window": 30, "c_version": False}),
}


def time_run(run: Callable[[], float]) -> tuple[float, float]:
    """Return the minimum seconds of the calls of `run` that start within 2 s, and the wealth."""
    wealths: list[float] = []
    seconds = measure_best_time(lambda: wealths.append(run()), max_runs=10_000, time_budget=2)
    return seconds, wealths[-1]


def run_case(name: str, prices: Prices) -> str:
    from universal import algos

    case = CASES[name]
    peer = getattr(algos, case.peer_class)
    backtest(name, prices, **case.params)  # compiles
    seconds, wealth = time_run(lambda: backtest(name, prices, **case.params).wealth)
    peer_seconds, peer_wealth = time_run(
        lambda: peer(**case.peer_params).run(prices.close, log_progress=False).total_wealth
    )
    return (
        f"| {name} | {len(prices)} | {seconds * 1000:.1f} ms | {peer_seconds:.2f} s "
        f"| {peer_seconds / seconds:.0f}x | {wealth:.3g} | {peer_wealth:.3g} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--bars", type=int, help="use only the first N bars")
    parser.add_argument("--slow-bars", type=int, default=300, help="the same, for corn and bnn")
    options = parser.parse_args()
    if unknown_names := set(options.names) - set(CASES):
        parser.error(
            f"NAME {min(unknown_names)!r} has no benchmark case; choose from {', '.join(CASES)}"
        )

    warnings.simplefilter("ignore")  # the peer's, about pandas
    print("| Strategy | Bars | btfolio | Peer | Ratio | btfolio's wealth | Peer's wealth |")
    print("|---" * 7 + "|")
    close = load_prices("nyse-o").close[: options.bars]
    for name in options.names or CASES:
        bar_limit = options.slow_bars if CASES[name].is_slow else None
        print(run_case(name, Prices(close[:bar_limit])), flush=True)


if __name__ == "__main__":
    main()
