"""Annualisation for real and nominal dates at any bar frequency."""

from pathlib import Path

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, make_random_prices, run_strategy

from btfolio.analyzers import Sharpe
from btfolio.errors import SettingError
from btfolio.feeds import BondFeed, add_feeds, load_prices
from btfolio.research import backtest
from btfolio.strategies import Bond


def make_undated_prices(bars):
    ratios = 1 + np.random.default_rng(0).normal(0.01, 0.04, (bars, 1))
    return load_prices(pd.DataFrame(ratios, columns=["A"]), ratios=True)


def test_mixed_trading_weeks_raise_periods_per_year_but_not_years():
    result = backtest(
        "market", Path(__file__).with_name("cases") / "periods-per-year", fill="close"
    )
    assert result.cagr == pytest.approx(1.0, abs=0.001)
    assert result.periods_per_year == pytest.approx(6 * 365.25 / 7)


def test_weekly_bars_on_different_weekdays_annualise_by_elapsed_time():
    days = pd.date_range("2015-01-05", "2019-12-31")
    level = pd.Series(1.129 ** ((days - days[0]).days / 365.25), days)
    close = pd.DataFrame({"A": level[days.day_of_week == 0], "B": level[days.day_of_week == 4]})
    result = backtest("market", close, fill="close")
    assert result.cagr == pytest.approx(0.129, abs=0.001)
    assert result.periods_per_year == pytest.approx(104.4, abs=0.2)
    years = (close.index[-1] - close.index[0]).days / 365.25
    assert result.turnover == pytest.approx(2 / years, rel=0.01)


@pytest.mark.parametrize("bars", [2, 3, 5, 6, 10, 13, 40])
@pytest.mark.parametrize(("frequency", "expected"), [("B", 252), ("W", 52), ("ME", 12)])
def test_short_sample_has_standard_periods_per_year(bars, frequency, expected):
    close = make_random_prices(bars=bars).close
    close.index = pd.date_range("2023-01-04", periods=bars, freq=frequency)
    assert backtest("crp", close).periods_per_year == expected


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_interest_on_nominal_dates_uses_periods_per_year(path):
    prices, options = make_undated_prices(120), dict(periods_per_year=12, bond_rate=0.04, **path)
    assert backtest("bond", prices, fill="close", **options).cagr == pytest.approx(0.04)
    result = backtest("market", prices, fill="close", **options)
    returns = result.equity.pct_change().dropna()
    excess = returns.mean() - (1.04 ** (1 / 12) - 1)
    assert result.sharpe == pytest.approx(excess / returns.std() * 12**0.5)
    assert result.cagr == pytest.approx(result.wealth**0.1 - 1)


def test_bond_on_nominal_dates_earns_its_rate_in_user_cerebro():
    cerebro = bt.Cerebro()
    (stock,) = add_feeds(cerebro, make_undated_prices(504))
    cerebro.adddata(BondFeed(stock, rate=0.04))
    cerebro.addanalyzer(Sharpe)
    analysis = run_strategy(cerebro, Bond, fill="close").analyzers.wealth.get_analysis()
    assert (analysis["periods"], analysis["wealth"], analysis["cagr"]) == pytest.approx(
        (252, 1.04, 0.04)
    )


@pytest.mark.parametrize(("periods_per_year", "expected_interval"), [(None, 21), (12, 1), (48, 4)])
def test_nominal_month_is_one_twelfth_of_periods_per_year(periods_per_year, expected_interval):
    result = backtest("crp", "djia", rebalance="monthly", periods_per_year=periods_per_year)
    rows = result.run.prices.dates.get_indexer(result.trades.decision_date.unique())
    assert set(np.diff(rows)) == {expected_interval}


@pytest.mark.parametrize("periods", [float("inf"), float("nan"), 0, -1, 1e300, "many"])
def test_invalid_periods_per_year_is_rejected(periods):
    with pytest.raises(SettingError, match="periods_per_year must be"):
        backtest("crp", "djia", periods_per_year=periods)
