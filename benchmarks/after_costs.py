"""kelly against cvxportfolio's optimiser, blend against its sleeves, and the later rules."""

import logging
import warnings
from functools import partial

import cvxportfolio as cvx
import pandas as pd
from timing import format_duration, generate_closes, measure_best_time, print_header, print_row

from btfolio.feeds import load_prices
from btfolio.research import backtest

RECENT_STRATEGIES = ("ppt", "aictr", "rprt", "wmamr", "denrpo", "soft-bayes", "sspo", "spolc")
SLEEVES = (("market", {}), ("kelly", {}), ("tco", {}), ("tco", {"variant": 2}), ("cwmr", {}))
PEER_BARS = 500


def time_backtest(name: str, prices: object, **params: object) -> float:
    backtest(name, prices, cost_bps=10, **params)
    return measure_best_time(
        partial(backtest, name, prices, cost_bps=10, **params), max_runs=10, time_budget=3
    )


def time_cvxportfolio_per_bar(close: pd.DataFrame) -> float:
    returns = close.pct_change()[1:].assign(USDOLLAR=0.0)
    data = cvx.UserProvidedMarketData(returns, min_history=pd.Timedelta(0))
    cost = partial(cvx.TransactionCost, a=1e-3)
    objective = cvx.ReturnsForecast() - cvx.FullCovariance() - cost()
    policy = cvx.SinglePeriodOptimization(objective, [cvx.LongOnly(), cvx.LeverageLimit(1)])
    simulator = cvx.MarketSimulator(market_data=data, costs=[cost()])
    return (
        measure_best_time(partial(simulator.backtest, policy, returns.index[-PEER_BARS]), 1)
        / PEER_BARS
    )


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    us20, nyse = load_prices("us20", start="2011"), load_prices("nyse-o")
    btfolio_seconds, peer_seconds = (
        time_backtest("kelly", us20) / len(us20),
        time_cvxportfolio_per_bar(us20.close),
    )
    print(
        f"kelly {btfolio_seconds * 1e6:.1f} µs a bar, "
        f"cvxportfolio {format_duration(peer_seconds)}: {peer_seconds / btfolio_seconds:,.0f}x"
    )
    print_header("Assets, 5,000 bars", "kelly", "blend", "Its sleeves apart", "Ratio")
    for asset_count in (20, 100, 500):
        prices = load_prices(generate_closes(asset_count, 5000))
        blend, sleeve_seconds = (
            time_backtest("blend", prices),
            [time_backtest(n, prices, **params) for n, params in SLEEVES],
        )
        print_row(
            asset_count,
            *map(format_duration, (sleeve_seconds[1], blend, sum(sleeve_seconds))),
            f"{blend / sum(sleeve_seconds):.2f}",
        )
    print_header("On NYSE(O)", *RECENT_STRATEGIES)
    print_row("Time", *(format_duration(time_backtest(name, nyse)) for name in RECENT_STRATEGIES))


if __name__ == "__main__":
    main()
