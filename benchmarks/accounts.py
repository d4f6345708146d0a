"""Long/short weights with financing against cvxportfolio, and monthly cash flows against bt."""

import logging
import warnings
from collections.abc import Callable

import bt
import cvxportfolio as cvx
import numpy as np
import pandas as pd
from timing import format_duration, generate_closes, measure_best_time, print_header, print_row

from btfolio.feeds import load_prices
from btfolio.research import backtest

CASH, BPS, BORROW_FEE, MARGIN_RATE, MONTHLY_DEPOSIT = 1e5, 5, 0.02, 0.04, 500


def run_cvxportfolio(closes: pd.DataFrame, weights: pd.DataFrame) -> float:
    years = closes.index.to_series().diff().shift(-1).dt.days / 365.25
    returns = closes.pct_change().shift(-1).assign(USDOLLAR=(1 + MARGIN_RATE) ** years - 1)
    data = cvx.UserProvidedMarketData(returns, min_history=pd.Timedelta(0))
    costs = [cvx.TransactionCost(a=BPS / 1e4, b=None), cvx.HoldingCost(short_fees=100 * BORROW_FEE)]
    policy = cvx.FixedWeights(weights.assign(USDOLLAR=1 - weights.sum(axis=1)))
    result = cvx.MarketSimulator(market_data=data, costs=costs).backtest(
        policy, start_time=weights.index[0], initial_value=CASH
    )
    return float(result.final_value)


def run_bt(closes: pd.DataFrame) -> float:
    algos = bt.algos
    monthly = algos.RunMonthly(run_on_first_date=False)
    deposit = bt.core.AlgoStack(monthly, algos.CapitalFlow(MONTHLY_DEPOSIT))
    chain = [algos.Or([deposit, algos.RunMonthly()]), algos.SelectAll(), algos.WeighEqually()]
    strategy = bt.Strategy("flows", [*chain, algos.Rebalance()])
    run = bt.Backtest(strategy, closes, initial_capital=CASH, integer_positions=False)
    run.run()
    return float(run.strategy.values.iloc[-1])


def print_comparison(
    job: str, run: Callable[[], float], peer: str, run_peer: Callable[[], float]
) -> None:
    balance, peer_balances = run(), []
    seconds = measure_best_time(run, max_runs=200, time_budget=2)
    peer_seconds = measure_best_time(lambda: peer_balances.append(run_peer()), time_budget=5)
    print_row(
        *(job, format_duration(seconds), f"{balance:,.0f}"),
        *(peer, format_duration(peer_seconds), f"{peer_balances[0]:,.0f}"),
        f"{peer_seconds / seconds:,.0f}x",
    )


def compare_on(closes: pd.DataFrame) -> None:
    prices, size = load_prices(closes), f"{closes.shape[1]} by {len(closes):,}"
    signs = np.where(np.arange(closes.shape[1]) % 4, 2.0, -2.0) / closes.shape[1]
    noise = np.random.default_rng(0).uniform(0.9, 1, (len(closes) - 1, closes.shape[1]))
    weights = pd.DataFrame(signs * noise, closes.index[1:], closes.columns)
    margin = dict(allow_short=True, max_leverage=2, borrow_fee=BORROW_FEE, margin_rate=MARGIN_RATE)
    long_short = dict(weights=weights, cost_bps=BPS, cash_rate=MARGIN_RATE, **margin)
    flows = dict(rebalance="monthly", cash_flows=f"{MONTHLY_DEPOSIT}:monthly")
    print_comparison(
        f"Long/short with financing, {size}",
        lambda: backtest("replay", prices, fill="close", **long_short).balance.iloc[-1],
        "cvxportfolio",
        lambda: run_cvxportfolio(closes, weights),
    )
    print_comparison(
        f"Monthly deposits, {size}",
        lambda: backtest("crp", prices, fill="close", **flows).balance.iloc[-1],
        "bt",
        lambda: run_bt(closes),
    )


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print_header("Job", "Time", "Final balance", "Peer", "Time", "Final balance", "Ratio")
    compare_on(load_prices("us20", start="2010").close)
    compare_on(generate_closes(200, 1500))


if __name__ == "__main__":
    main()
