"""Tests of the shared solvers against optimality conditions and SLSQP."""

import numpy as np
import pytest
from general_solver import solve_with_slsqp

from btfolio.strategies.simplex import project_to_simplex
from btfolio.strategies.solvers.log_optimal import maximise_growth
from btfolio.strategies.solvers.quadratic import minimise_quadratic


def assert_optimal(portfolio, gradient, tolerance):
    """Assert the KKT conditions on the simplex: the held assets have the minimum `gradient`."""
    assert portfolio.min() >= 0
    assert portfolio.sum() == pytest.approx(1, abs=1e-12)
    assert gradient[portfolio > 0].max() - gradient.min() <= tolerance


def make_start(random, asset_count):
    start = random.random(asset_count) * (random.random(asset_count) < random.random())
    start[random.integers(asset_count)] = 1.0
    return start / start.sum()


@pytest.mark.no_jit
def test_projection_is_the_nearest_portfolio():
    random = np.random.default_rng(0)
    for _ in range(500):
        scale = 10.0 ** random.integers(-6, 10)
        point = (random.normal(size=random.integers(1, 40)) * scale).round(random.integers(1, 9))
        projected = point.copy()
        project_to_simplex(projected, max_weight=None)
        assert_optimal(projected, projected - (point - point.max()), 1e-12)


def test_quadratic_is_minimised_from_any_start():
    random = np.random.default_rng(0)
    for _ in range(300):
        asset_count = random.integers(1, 40)
        root = random.normal(size=(asset_count + 2, asset_count))
        hessian, linear = (
            root.T @ root,
            random.normal(size=asset_count) * 10 ** random.uniform(-2, 2),
        )
        portfolio = make_start(random, asset_count)
        minimise_quadratic(hessian, hessian @ portfolio + linear, portfolio, max_weight=None)
        assert_optimal(portfolio, hessian @ portfolio + linear, 1e-10)


@pytest.mark.parametrize("volatility", [1e-5, 0.02, 0.5, 3.0])
def test_growth_is_maximised_over_few_or_many_bars_from_any_start(volatility):
    random = np.random.default_rng(0)
    for trial in range(200):
        asset_count = random.integers(1, 40)
        relatives = np.exp(random.normal(0, volatility, (400, asset_count)))
        relatives[:, random.integers(asset_count)] = relatives[:, 0]
        rows = random.permutation(400)[: int(400 ** random.random())]
        portfolio = make_start(random, asset_count) * (trial % 2)
        maximise_growth(relatives, rows, portfolio, max_weight=None)
        selected = relatives[rows]
        assert_optimal(portfolio, -(selected.T / (selected @ portfolio)).mean(axis=1), 1e-9)


@pytest.mark.no_jit
@pytest.mark.parametrize(("volatility", "max_weight"), [(0.3, None), (0.1, 0.22)])
def test_log_optimal_portfolio_matches_slsqp(volatility, max_weight):
    relatives = np.exp(np.random.default_rng(1).normal(0, volatility, (100, 8)))
    expected = solve_with_slsqp(lambda w: -np.log(relatives @ w).sum(), 8, max_weight or 1)
    portfolio = np.zeros(8)
    maximise_growth(relatives, np.arange(100), portfolio, max_weight)
    assert max_weight is None or portfolio.max() == pytest.approx(max_weight)
    np.testing.assert_allclose(portfolio, expected.x, atol=1e-5)


@pytest.mark.parametrize("start", [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0.1, 0.2, 0.7]])
@pytest.mark.no_jit
def test_assets_with_equal_relatives_get_equal_weights(start):
    portfolio = np.array(start, dtype=float)
    maximise_growth(
        np.array([[1.1, 0.9, 1.1], [1.0, 1.0, 1.0]]), np.arange(2), portfolio, max_weight=None
    )
    np.testing.assert_allclose(portfolio, [0.5, 0, 0.5])
