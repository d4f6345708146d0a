"""`ons` against its closed form on two assets."""

import numpy as np
from markets import make_random_prices
from rule_helpers import (
    compute_relatives,
    compute_weights,
)


def test_ons_with_eta_learns_from_the_portfolio_that_it_holds():
    prices = make_random_prices(2, 30, volatility=0.2)
    hessian, linear_term, portfolios = np.eye(2), np.zeros(2), [np.full(2, 0.5)]
    for x in compute_relatives(prices):
        gradient = x / (portfolios[-1] @ x)
        hessian += np.outer(gradient, gradient)
        linear_term += 0.3 * (1 + 1 / 2) * gradient
        first_weight = np.clip(
            (linear_term - hessian[1]) @ [1, -1] / ([1, -1] @ hessian @ [1, -1]), 0, 1
        )
        portfolios.append(0.8 * np.array([first_weight, 1 - first_weight]) + 0.1)
    actual = compute_weights("ons", prices, eta=0.2, beta=2, delta=0.3)
    np.testing.assert_allclose(actual, portfolios, atol=1e-12)
