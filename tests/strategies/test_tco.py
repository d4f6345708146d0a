"""`tco` against a NumPy implementation, and its response to costs."""

import numpy as np
import pytest
from markets import make_random_prices
from rule_helpers import (
    compute_relatives,
    compute_weights,
    make_prices_from_relatives,
)

from btfolio.research import backtest
from btfolio.strategies.simplex import project_to_simplex


@pytest.mark.parametrize("variant", [1, 2])
@pytest.mark.no_jit
def test_tco_matches_reference_with_cost_derived_threshold(variant):
    prices = make_random_prices(6, 80)
    close, portfolios = prices.close.to_numpy(), [np.full(6, 1 / 6)]
    for t, x in enumerate(compute_relatives(prices), 1):
        forecast = 1 / x
        if variant == 2:
            forecast = close[t - 4 : t + 1].mean(axis=0) / close[t] if t > 5 else x ** (t > 1)
        drifted = portfolios[-1] * x / (portfolios[-1] @ x)
        step = 10 * (forecast - forecast.mean()) / (drifted @ forecast)
        portfolios.append(drifted + np.sign(step) * np.maximum(abs(step) - 10 * 10 * 0.002, 0))
        project_to_simplex(portfolios[-1], max_weight=None)
    for params in ({"cost_bps": 20}, {"threshold": 0.2}):
        actual = compute_weights("tco", prices, variant=variant, fill="close", **params)
        np.testing.assert_allclose(actual, portfolios, atol=1e-11)


@pytest.mark.no_jit
def test_tco_sells_less_at_higher_sell_cost():
    prices = make_prices_from_relatives([[1.02, 0.98]])
    with_sell_cost, without_sell_cost = (
        compute_weights(
            "tco", prices, fill="close", commission=f"proportional:buy_bps=0,sell_bps={bps}"
        )[1, 0]
        for bps in (100, 0)
    )
    assert (with_sell_cost, without_sell_cost) == pytest.approx((0.41, 0.31), abs=1e-3)


@pytest.mark.no_jit
def test_tco_below_its_threshold_does_not_trade_the_overnight_gap():
    prices = make_random_prices(opens=True)
    result = backtest("tco", prices, threshold=100, cost_bps=10)
    assert len(result.trades) == 4
    assert result.wealth == pytest.approx(backtest("market", prices, cost_bps=10).wealth)
