"""`delisting_return` and `delisted_weight`."""

import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_irregular_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.errors import SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest
from btfolio.strategies import CWMR

DATES = pd.bdate_range("2020-01-01", periods=40)
CLOSES = pd.DataFrame({"A": 10.0, "B": pd.Series(20.0, DATES[:10])}, DATES)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize("fill", ["close", "next-close"])
@pytest.mark.parametrize("delisting_return", [None, -1, -0.3, 0.2])
def test_delisted_position_is_cashed_out_with_the_return(delisting_return, fill, path):
    result = backtest("market", CLOSES, delisting_return=delisting_return, fill=fill, **path)
    assert result.wealth == pytest.approx(1 + 0.5 * (delisting_return or 0))
    assert result.benchmark_wealth == pytest.approx(result.wealth)
    assert result.delisted_weight == pytest.approx(0.5)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_stated_delisting_return_is_kept(path):
    table = CLOSES.assign(C=CLOSES.B).stack().dropna().rename("close")
    table = table.rename_axis(["date", "ticker"]).reset_index().assign(DLRET=np.nan)
    table.loc[table.index[table.ticker == "B"][-1], "DLRET"] = -0.6
    result = backtest("market", load_prices(table), delisting_return=-0.3, **path)
    assert result.wealth == pytest.approx((1 + 0.4 + 0.7) / 3)


@pytest.mark.parametrize("seed", range(8))
def test_engines_agree_and_decisions_do_not_change(seed):
    prices, options = make_irregular_prices(seed), dict(cost_bps=10, delisting_return=-0.4)
    options["fill"] = ("close", "open", "next-close")[seed % 3]
    expected, *cerebro_results = (
        backtest(CWMR, prices, **options, **path) for path in ENGINE_OPTIONS
    )
    for result in cerebro_results:
        assert_same_curve(result.equity, expected.equity)
    unstressed = backtest(CWMR, prices, **options | {"delisting_return": None})
    np.testing.assert_array_equal(expected.weights, unstressed.weights)


@pytest.mark.parametrize("keep_nan", [False, True])
@pytest.mark.parametrize("preload", [False, True])
def test_user_cerebro_applies_delisting_return(preload, keep_nan):
    prices = make_random_prices(opens=True)
    for table in prices.tables().values():
        table.iloc[20:, 1] = np.nan
    cerebro = build_user_cerebro(prices, keep_nan, preload=preload)
    equity = run_strategy(cerebro, CWMR, eps=1, delisting_return=-0.5).analyzers.wealth.equity
    assert_same_curve(equity, backtest(CWMR, prices, eps=1, delisting_return=-0.5).equity)
    assert equity.iloc[-1] < 0.95 * backtest(CWMR, prices, eps=1).equity.iloc[-1]


@pytest.mark.parametrize("value", [-30, "a lot", np.nan])
def test_invalid_delisting_return_is_rejected(value):
    with pytest.raises(SettingError, match="delisting_return must be a fraction from -1 to 1"):
        backtest("market", CLOSES, delisting_return=value)
