"""Tests of the options that every strategy inherits from `PortfolioStrategy`."""

import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, make_random_prices

from btfolio.research import backtest


def test_trade_from_trains_on_earlier_bars_and_decides_at_previous_close():
    prices = make_random_prices()
    late, full = (
        backtest("cwmr", prices, trade_from="2020-02-03", fill="close"),
        backtest("cwmr", prices, fill="close"),
    )
    assert late.equity.index[0] == pd.Timestamp("2020-01-31")
    pd.testing.assert_frame_equal(late.weights, full.weights.loc["2020-01-31":])
    assert late.wealth == pytest.approx(full.equity.iloc[-1] / full.equity["2020-01-31"])


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_market_buys_once_at_equal_weights(path):
    prices = make_random_prices(opens=True)
    result = backtest("market", prices, trade_from="2020-02-03", **path)
    assert len(result.trades) == 4
    assert result.wealth == pytest.approx(
        (prices.close.iloc[-1] / prices.open.loc["2020-02-03"]).mean()
    )
    growth = prices.close.iloc[-1] / prices.open.loc["2020-02-03"]
    np.testing.assert_allclose(result.weights.iloc[-1], growth / growth.sum())


@pytest.mark.parametrize(("rebalance", "period"), [("weekly", "W"), ("monthly", "M")])
def test_schedule_rebalances_on_first_bar_of_each_period(rebalance, period):
    close = make_random_prices().close.drop(pd.Timestamp("2020-02-03"))
    period_starts = close.index[~close.index.to_period(period).duplicated()]
    decision_dates = backtest("crp", close, rebalance=rebalance).trades["decision_date"].unique()
    assert list(decision_dates) == list(period_starts)


def test_band_trades_only_when_deviation_exceeds_it():
    close, band = make_random_prices(bars=200).close, 0.03
    value, weights, rebalance_count = 1.0, np.zeros(4), 0
    for relatives in (close / close.shift(1)).to_numpy()[1:]:
        if np.abs(weights - 0.25).max() > band:
            weights, rebalance_count = np.full(4, 0.25), rebalance_count + 1
        value *= weights @ relatives
        weights = weights * relatives / (weights @ relatives)
    result = backtest("crp", close, band=band, fill="close")
    assert result.wealth == pytest.approx(value, rel=1e-9)
    assert 1 < result.trades["decision_date"].nunique() == rebalance_count < 50


def test_wide_band_does_not_block_initial_purchase():
    assert len(backtest("crp", make_random_prices(40), band=0.2).trades) == 40


def test_trades_record_decision_and_fill_dates():
    prices = make_random_prices(opens=True)
    first_trade = backtest("crp", prices).trades.iloc[0]
    assert (first_trade.decision_date, first_trade.fill_date) == tuple(prices.dates[:2])
    assert first_trade.price == prices.open.iloc[1, 0]
    assert backtest("crp", prices).weights.index.name == "decision_date"
