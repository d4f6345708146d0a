"""`grw` against simulated random walks."""

import numpy as np
from markets import make_random_prices
from rule_helpers import (
    compute_relatives,
    compute_weights,
    mix_by_wealth,
)


def test_grw_matches_wealth_weighted_mean_of_random_walks():
    prices = make_random_prices(3, 8, volatility=0.5)
    steps = np.random.default_rng(0).normal(0, 0.7, (100_000, 8, 3))
    steps[:, 0] = 0
    paths = np.exp(steps.cumsum(axis=1))
    expected = mix_by_wealth(paths / paths.sum(axis=2, keepdims=True), compute_relatives(prices))
    assert np.ptp(expected) > 0.1
    actual = compute_weights("grw", prices, sigma=0.7, particles=50_000, floor=0.1)
    np.testing.assert_allclose(actual, 0.7 * expected + 0.1, atol=6e-3)
