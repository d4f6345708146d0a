"""The standard portfolios, and equal weights with impact, against skfolio, bt and cvxportfolio."""

import logging
import warnings

import bt
import cvxportfolio as cvx
import numpy as np
import pandas as pd
from skfolio.model_selection import WalkForward, cross_val_predict
from skfolio.optimization import HierarchicalRiskParity, MeanRisk, ObjectiveFunction, RiskBudgeting
from timing import format_duration, generate_closes, measure_best_time, print_header, print_row

from btfolio.feeds import Prices, load_prices
from btfolio.research import backtest

US20 = load_prices("us20", start="2011", end="2022")
RETURNS = US20.close.pct_change()[1:]
MAXIMIZE_RATIO = ObjectiveFunction.MAXIMIZE_RATIO


def run_skfolio(model: HierarchicalRiskParity | MeanRisk | RiskBudgeting) -> None:
    cross_val_predict(model, RETURNS, cv=WalkForward(train_size=252, test_size=21))


def run_bt() -> None:
    weigh = bt.algos.WeighInvVol(lookback=pd.DateOffset(years=1))
    steps = [bt.algos.RunAfterDays(252), bt.algos.RunMonthly(), bt.algos.SelectAll(), weigh]
    strategy = bt.Strategy("inverse volatility", [*steps, bt.algos.Rebalance()])
    bt.Backtest(strategy, US20.close, integer_positions=False).run()


def run_cvxportfolio(prices: Prices) -> None:
    returns = RETURNS.assign(USDOLLAR=0.0)
    dollar_volume = (prices.volume * prices.close)[1:]
    data = cvx.UserProvidedMarketData(returns, dollar_volume, min_history=pd.Timedelta(0))
    simulator = cvx.MarketSimulator(market_data=data, costs=[cvx.TransactionCost(a=5e-4, b=1.0)])
    simulator.backtest(cvx.Uniform(), start_time=returns.index[252], initial_value=5e6)


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    volumes = np.random.default_rng(0).lognormal(15, 0.4, US20.close.shape)
    prices_with_volume = Prices(US20.close, volume=US20.close * 0 + volumes)
    monthly = {"prices": US20, "rebalance": "monthly"}
    impact = {
        "prices": prices_with_volume,
        "impact": 1,
        "cost_bps": 5,
        "cash": 5e6,
        "trade_from": "2012-01-04",
    }
    print_header("Job", "btfolio", "Against", "Its time", "Faster by")
    for name, options, peer_name, run_peer in (
        ("min-variance", monthly, "skfolio", lambda: run_skfolio(MeanRisk())),
        ("risk-parity", monthly, "skfolio", lambda: run_skfolio(RiskBudgeting())),
        ("hrp", monthly, "skfolio", lambda: run_skfolio(HierarchicalRiskParity())),
        ("max-sharpe", monthly, "skfolio", lambda: run_skfolio(MeanRisk(MAXIMIZE_RATIO))),
        ("inverse-volatility", monthly, "bt", run_bt),
        ("crp", impact, "cvxportfolio", lambda: run_cvxportfolio(prices_with_volume)),
    ):
        seconds = measure_best_time(
            lambda name=name, options=options: backtest(name, **options).wealth, 30
        )
        peer_seconds = measure_best_time(run_peer, time_budget=5)
        print_row(
            name,
            format_duration(seconds),
            peer_name,
            format_duration(peer_seconds),
            f"{peer_seconds / seconds:,.0f}x",
        )

    print_header("500 assets by 20 years, monthly", "Time")
    large_prices = load_prices(generate_closes(500, 5040))
    for name in ("min-variance", "risk-parity", "inverse-volatility", "momentum"):
        print_row(
            name,
            format_duration(
                measure_best_time(lambda n=name: backtest(n, large_prices, rebalance="monthly"), 2)
            ),
        )


if __name__ == "__main__":
    main()
