"""`up` and `grw` against integrals and simulated random walks."""

import numpy as np
import pytest
from markets import make_random_prices
from rule_helpers import (
    compute_relatives,
    compute_weights,
    make_prices_from_relatives,
)
from scipy.integrate import quad

from btfolio.research import backtest


def test_up_matches_integral_on_two_assets():
    prices = make_random_prices(2, 40, volatility=0.25)
    relatives = compute_relatives(prices)

    def integrate_wealth(bars, power):
        return quad(lambda b: b**power * np.prod(relatives[:bars] @ [b, 1 - b]), 0, 1)[0]

    result = backtest("up", prices, samples=200_000, fill="close")
    expected = [integrate_wealth(bars, 1) / integrate_wealth(bars, 0) for bars in range(40)]
    assert np.ptp(expected) > 0.2
    np.testing.assert_allclose(result.weights["A0"], expected, atol=2e-3)
    assert result.wealth == pytest.approx(integrate_wealth(39, 0), rel=5e-3)


def test_up_matches_dirichlet_moments_on_many_assets():
    x = np.array([3.0, 0.2, 1, 1, 0.5, 2, 1])
    expected = (x.sum() + x) / (8 * x.sum())
    np.testing.assert_allclose(
        compute_weights("up", make_prices_from_relatives([x]))[1], expected, atol=1e-3
    )


@pytest.mark.parametrize("name", ["up", "grw"])
def test_wealth_depends_on_seed(name):
    prices = make_random_prices()
    assert backtest(name, prices, seed=1).wealth != backtest(name, prices, seed=2).wealth
