"""`target_volatility` on intraday bars."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import assert_same_curve, build_user_cerebro, run_strategy

from btfolio.core import rule_runner
from btfolio.feeds import Prices
from btfolio.research import backtest
from btfolio.strategies import find_strategy

OPTIONS = {"target_volatility": 0.1, "fill": "close"}


def make_intraday_closes(day_count, minutes=1, overnight_share=None, asset_count=1):
    """Return closes of 16% annual volatility: 24-hour bars, or sessions with overnight returns."""
    is_continuous = overnight_share is None
    dates = pd.date_range("2024-01-02", periods=day_count, freq="D" if is_continuous else "B")
    offsets = np.arange(0, 1440, minutes) if is_continuous else np.arange(570, 960, minutes)
    shares = np.full(len(offsets), (1 - (overnight_share or 0)) / len(offsets))
    shares[0] += overnight_share or 0
    deviations = 0.16 * np.sqrt(np.tile(shares, day_count) / (365 if is_continuous else 252))
    steps = np.random.default_rng(0).normal(size=(len(deviations), asset_count))
    times = (dates.to_numpy()[:, None] + offsets.astype("m8[m]")).ravel()
    closes = 100 * np.exp((steps * deviations[:, None]).cumsum(axis=0))
    return pd.DataFrame(closes, pd.DatetimeIndex(times)).add_prefix("A")


@pytest.mark.parametrize("rebalance", ["daily", "every-bar"])
@pytest.mark.parametrize("overnight_share", [None, 0, 0.3])
@pytest.mark.parametrize(("day_count", "minutes"), [(30, 1), (250, 30)])
def test_realised_volatility_is_near_the_target(day_count, minutes, overnight_share, rebalance):
    close = make_intraday_closes(day_count, minutes, overnight_share)
    result = backtest("crp", close, rebalance=rebalance, **OPTIONS)
    assert result.volatility == pytest.approx(0.1, rel=0.08)


@pytest.mark.parametrize("overnight_share", [None, 0.3])
@pytest.mark.no_jit
def test_scale_is_constant_within_a_date(overnight_share):
    close = make_intraday_closes(30, 1, overnight_share)
    weights = backtest("crp", close, **OPTIONS).weights["A0"].round(9)
    assert weights.groupby(weights.index.date).nunique().median() == 1
    assert weights.diff().abs().sum() < 2


def test_session_asset_with_a_24_hour_asset_keeps_its_volatility():
    stock = make_intraday_closes(120, 30, 0.3)
    close = stock.join(make_intraday_closes(168, 30).add_prefix("COIN_"), how="outer")
    weights = backtest("crp", close, weights="A0:1", rebalance="daily", **OPTIONS).weights
    assert weights["A0"][-2000:].mean() == pytest.approx(0.1 / 0.16, rel=0.1)


@pytest.mark.parametrize("name", ["crp", "olmar", "market"])
def test_result_is_independent_of_blocks_and_later_bars(name, monkeypatch):
    close = make_intraday_closes(30, 30, 0.3, asset_count=2)
    close.iloc[100:130, 1] = np.nan
    expected = backtest(name, close, **OPTIONS).equity
    assert_same_curve(backtest(name, close[:-45], **OPTIONS).equity, expected[:-45], 1e-12)

    cerebro = build_user_cerebro(Prices(close), keep_nan=True, preload=False, stdstats=False)
    for feed in cerebro.datas:
        feed.p.timeframe = bt.TimeFrame.Minutes
    streamed = run_strategy(cerebro, find_strategy(name), **OPTIONS).analyzers.wealth.equity
    np.testing.assert_allclose(streamed, expected, rtol=1e-9)

    monkeypatch.setattr(rule_runner, "BLOCK_SECONDS", -1.0)  # halves each block, down to one bar
    assert_same_curve(backtest(name, close, **OPTIONS).equity, expected, 1e-12)
