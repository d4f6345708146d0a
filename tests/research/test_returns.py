"""A result's returns by bar and month, and its regret."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

from btfolio.feeds import load_prices
from btfolio.research import backtest
from btfolio.research.returns import compute_regret, compute_returns

CLOSES = load_prices("us20", start="2019-01-31", end="2020-06-10").close[["KO", "PEP"]]


def test_returns_of_one_asset_equal_its_price_changes():
    result = backtest("market", CLOSES.KO, fill="close")
    expected = CLOSES.KO.pct_change().dropna()
    assert result.returns.to_dict() == pytest.approx(expected.to_dict())
    expected = (1 + expected).resample("ME").prod() - 1
    assert result.monthly_returns.to_dict() == pytest.approx(expected.to_dict())
    assert result.monthly_returns.index[0] == pd.Timestamp("2019-02-28")


@pytest.mark.parametrize("step", [1, 70])
def test_returns_compound_to_wealth_after_costs(step):
    result = backtest("crp", CLOSES.iloc[3::step], cost_bps=20, fill="close")
    assert len(result.returns) == result.periods
    for returns in (result.returns, result.monthly_returns):
        assert np.prod(1 + returns.to_numpy()) == pytest.approx(result.wealth)


def test_regret_equals_shortfall_from_optimal_constant_mix():
    relatives = (1 + CLOSES.pct_change()).loc["2019-06-03":].to_numpy()
    optimum = minimize_scalar(
        lambda weight: -np.log(relatives @ [weight, 1 - weight]).sum(),
        bounds=(0, 1),
        options={"xatol": 1e-10},
    )
    result = backtest("olmar", CLOSES, fill="close", trade_from="2019-06-03")
    assert result.regret == pytest.approx(-optimum.fun - np.log(result.wealth), abs=1e-7)


def test_regret_of_bcrp_is_zero_with_costs():
    assert backtest("bcrp", CLOSES, cost_bps=10).regret == pytest.approx(0, abs=1e-12)


def test_zero_equity_has_zero_returns_and_no_regret():
    assert compute_returns(pd.Series([2.0, 0.0, 0.0])).tolist() == [-1, 0]
    assert compute_regret(0.0, 1.5) is None


def test_regret_with_custom_commission_equals_that_with_same_builtin_scheme():
    class Custom(bt.CommInfoBase):
        params = dict(stocklike=True)

        def _getcommission(self, size, price, pseudoexec):
            return abs(size) * price * 0.001

    result = backtest("crp", CLOSES, commission=Custom(), engine="backtrader")
    assert result.regret == pytest.approx(backtest("crp", CLOSES, cost_bps=10).regret)
