"""The projection and solvers under an upper bound on each weight, against SciPy."""

import numpy as np
import pytest
from scipy.optimize import brentq, linprog

from btfolio.strategies.simplex import enforce_cap, project_to_simplex
from btfolio.strategies.solvers.capped_minimax import maximise_capped_minimum
from btfolio.strategies.solvers.log_optimal import maximise_growth
from btfolio.strategies.solvers.quadratic import minimise_quadratic


def generate_cases(case_count):
    """Yield a generator, an asset count and a feasible cap; half of the caps are exactly 1/k."""
    random = np.random.default_rng(0)
    for index in range(case_count):
        asset_count = int(random.integers(2, 40))
        divisor = (
            random.integers(2, asset_count + 1) if index % 2 else random.uniform(1, asset_count)
        )
        yield random, asset_count, float(1 / divisor)


def make_start(random, asset_count, max_weight):
    start = random.random(asset_count) * (random.random(asset_count) < random.random())
    start[random.integers(asset_count)] = 1.0
    start /= start.sum()
    enforce_cap(start, max_weight)
    return start


def assert_feasible(portfolio, max_weight):
    assert portfolio.min() >= 0
    assert portfolio.max() <= max_weight + 1e-12
    assert portfolio.sum() == pytest.approx(1, abs=1e-11)


def assert_optimal(portfolio, gradient, max_weight, tolerance):
    """Assert the KKT conditions: no transfer of weight between two assets lowers the objective."""
    assert_feasible(portfolio, max_weight)
    min_buy_gradient = gradient[portfolio < max_weight - 1e-9].min(initial=np.inf)
    assert gradient[portfolio > 1e-9].max() - min_buy_gradient <= tolerance


@pytest.mark.no_jit
def test_capped_projection_matches_scipy_root_finding():
    for random, asset_count, max_weight in generate_cases(400):
        point = (random.normal(size=asset_count) * 10 ** random.uniform(-2, 2)).round(2)
        threshold = brentq(
            lambda shift, p=point, cap=max_weight: (p - shift).clip(0, cap).sum() - 1 + 1e-13,
            point.min() - 1,
            point.max(),
            xtol=1e-14,
        )
        expected = (point - threshold).clip(0, max_weight)
        project_to_simplex(point, max_weight)
        np.testing.assert_allclose(point, expected, atol=1e-10)


def test_capped_projection_of_a_huge_step_fills_the_best_assets():
    for random, asset_count, max_weight in generate_cases(200):
        point = random.normal(size=asset_count) * 1e12
        ranks = (-point).argsort().argsort()
        project_to_simplex(point, max_weight)
        np.testing.assert_allclose(point, (1 - ranks * max_weight).clip(0, max_weight), atol=1e-13)


def test_capped_quadratic_is_minimised_from_any_start():
    for random, asset_count, max_weight in generate_cases(300):
        root = random.normal(size=(asset_count + 2, asset_count))
        hessian = root.T @ root
        linear = random.normal(size=asset_count) * 10 ** random.uniform(-2, 3)
        portfolio = make_start(random, asset_count, max_weight)
        minimise_quadratic(hessian, hessian @ portfolio + linear, portfolio, max_weight)
        assert_optimal(portfolio, hessian @ portfolio + linear, max_weight, 1e-9)


@pytest.mark.no_jit
def test_capped_quadratic_accepts_a_start_above_the_cap_by_rounding():
    for random, asset_count, _ in generate_cases(300):
        holding_count = random.integers(1, asset_count)
        portfolio = (np.arange(asset_count) < holding_count) / holding_count
        portfolio *= 1 + 3e-16 * random.integers(-1, 2, asset_count)
        root, linear = (
            random.normal(size=(asset_count + 2, asset_count)),
            random.normal(size=asset_count),
        )
        hessian = 1e-3 * root.T @ root
        minimise_quadratic(hessian, hessian @ portfolio + linear, portfolio, 1 / holding_count)
        assert_optimal(portfolio, hessian @ portfolio + linear, 1 / holding_count, 1e-9)


@pytest.mark.parametrize("volatility", [1e-5, 0.02, 0.5, 3.0])
def test_capped_growth_is_maximised_from_any_start(volatility):
    for random, asset_count, max_weight in generate_cases(200):
        relatives = np.exp(random.normal(0, volatility, (300, asset_count)))
        relatives[:, random.integers(asset_count)] = relatives[:, 0]
        rows = random.permutation(300)[: int(300 ** random.random())]
        portfolio = make_start(random, asset_count, max_weight) * random.integers(2)
        maximise_growth(relatives, rows, portfolio, max_weight)
        gradient = -(relatives[rows].T / (relatives[rows] @ portfolio)).mean(axis=1)
        assert_optimal(portfolio, gradient, max_weight, 1e-8)


@pytest.mark.parametrize("decimals", [1, 2, 12])
def test_capped_minimax_matches_linprog(decimals):
    for random, asset_count, max_weight in generate_cases(100):
        row_count = random.integers(1, 30)
        payoffs = random.normal(1, 0.05, (row_count, asset_count)).round(decimals)
        expected = linprog(
            np.append(np.zeros(asset_count), -1),
            np.column_stack([-payoffs, np.ones(row_count)]),
            np.zeros(row_count),
            [np.append(np.ones(asset_count), 0)],
            [1],
            [(0, max_weight)] * asset_count + [(None, None)],
        )
        portfolio = np.empty(asset_count)
        maximise_capped_minimum(payoffs, max_weight, portfolio)
        assert_feasible(portfolio, max_weight)
        assert (payoffs @ portfolio).min() == pytest.approx(-expected.fun, abs=1e-8)
