import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import build_user_cerebro, get_asset_frame, make_random_prices, run_strategy
from scipy import stats

from btfolio.analyzers import CostsPaid, Drawdown, MarketTest, Sharpe, Turnover
from btfolio.core.calendar import REAL_DATES
from btfolio.feeds import load_rate
from btfolio.research import backtest
from btfolio.strategies import CWMR

ANALYZERS = (Sharpe, Drawdown, Turnover, CostsPaid, MarketTest)


class BuyFirstAsset(bt.Strategy):
    def nextstart(self):
        self.buy(size=300)


def run_analyzers(cerebro, strategy, **params):
    for analyzer in ANALYZERS:
        cerebro.addanalyzer(analyzer)
    strategy_instance = run_strategy(cerebro, strategy, **params)
    analysis = {
        key: value
        for attached_analyzer in strategy_instance.analyzers
        for key, value in attached_analyzer.get_analysis().items()
    }
    return analysis, strategy_instance.analyzers.wealth.equity


@pytest.mark.parametrize("preload", [True, False])
def test_analyzers_match_pandas_for_plain_strategy(preload):
    prices = make_random_prices(bars=127, opens=True)
    cerebro = build_user_cerebro(prices, preload=preload)
    cerebro.broker.setcommission(commission=0.001)
    analysis, equity = run_analyzers(cerebro, BuyFirstAsset)
    bill_returns = np.expm1(np.diff(load_rate("tbill").compute_log_growth(prices.dates.to_numpy())))
    returns, purchase_value = equity.pct_change().dropna(), 300 * prices.open.iloc[1, 0]
    market = (prices.close / prices.close.iloc[0]).mean(axis=1)
    regression = stats.linregress(
        market.pct_change().dropna() - bill_returns, returns - bill_returns
    )
    years = (prices.dates[-1] - prices.dates[0]).days / 365.25
    expected = {
        "periods": 126,
        "wealth": cerebro.broker.getvalue() / 1e5,
        "cagr": (cerebro.broker.getvalue() / 1e5) ** (1 / years) - 1,
        "annual_return": returns.mean() * 252,
        "volatility": returns.std() * 252**0.5,
        "sharpe": (returns - bill_returns).mean() / returns.std() * 252**0.5,
        "max_drawdown": (1 - equity / equity.cummax()).max(),
        "turnover": purchase_value / 1e5 / years,
        "costs_paid": purchase_value / 1000,
        "alpha": regression.intercept,
        "beta": regression.slope,
        "market_wealth": market.iloc[-1],
    }
    assert {key: analysis[key] for key in expected} == pytest.approx(expected)


def test_analyzers_exclude_training_bars_and_match_result():
    prices = make_random_prices(opens=True)
    cerebro = build_user_cerebro(prices)
    cerebro.broker.setcommission(commission=0.001)
    analysis, _ = run_analyzers(cerebro, CWMR, trade_from="2020-02-03")
    result = backtest(CWMR, prices, cost_bps=10, trade_from="2020-02-03")
    expected = result.measures | result.market_test
    common_keys = analysis.keys() & expected.keys()
    assert len(common_keys) == 18
    assert {key: analysis[key] for key in common_keys} == pytest.approx(
        {key: expected[key] for key in common_keys}
    )


def test_undefined_sharpe_ratio_has_reason():
    analysis, _ = run_analyzers(build_user_cerebro(make_random_prices()), bt.Strategy)
    assert (analysis["sharpe"], analysis["reason"]) == (None, "the returns do not vary")
    analysis, _ = run_analyzers(
        build_user_cerebro(make_random_prices()), BuyFirstAsset
    )  # fills at a NaN open
    assert (analysis["wealth"], analysis["sharpe"]) == (None, None)
    assert "NaN" in analysis["reason"]


def test_sharpe_uses_given_rate_and_periods_per_year():
    prices = make_random_prices()
    result = backtest(CWMR, prices, risk_free_rate=0.05, periods_per_year=260)
    returns = result.equity.pct_change().dropna()
    risk_free_returns = 1.05 ** (prices.dates.to_series().diff().dt.days.dropna() / 365.25) - 1
    assert result.sharpe == pytest.approx(
        (returns - risk_free_returns).mean() / returns.std() * 260**0.5
    )


@pytest.mark.parametrize(
    ("frequency", "expected"),
    [("B", 252), ("D", 365), ("W", 52), ("ME", 12), ("QE", 4), ("YE", 1), ("h", 8760)],
)
def test_periods_per_year_is_inferred_from_frequency(frequency, expected):
    times = pd.date_range("2001-01-01", periods=1000 if frequency == "h" else 200, freq=frequency)
    assert REAL_DATES.estimate_periods_per_year(times.to_numpy()) == expected


def test_feeds_in_two_zones_count_each_date_once():
    prices, cerebro = make_random_prices(2, opens=True), bt.Cerebro()
    for asset, zone in zip(prices.assets, ["America/New_York", "America/Los_Angeles"], strict=True):
        cerebro.adddata(
            bt.feeds.PandasData(dataname=get_asset_frame(prices, asset).tz_localize(zone))
        )
    analysis, _ = run_analyzers(cerebro, BuyFirstAsset)
    assert (analysis["periods"], analysis["periods_per_year"]) == (59, 252)
