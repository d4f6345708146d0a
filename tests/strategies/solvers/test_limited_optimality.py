"""The solvers under limits by asset and group, against a general solver."""

import cvxpy as cp
import numpy as np
import pytest
from general_solver import assert_within_limits, build_constraints, make_limits, solve_with_clarabel

from btfolio.strategies.simplex import project_to_simplex
from btfolio.strategies.solvers.cost_aware_qp import StepProblem, apply_caps, solve_step
from btfolio.strategies.solvers.log_optimal import maximise_growth
from btfolio.strategies.solvers.quadratic import minimise_quadratic
from btfolio.strategies.solvers.sharpe import maximise_sharpe

pytestmark = [pytest.mark.no_jit, pytest.mark.filterwarnings("ignore:Solution may be inaccurate")]


def generate_cases(allow_short, case_count=30):
    """Yield a generator, limits, a feasible start, and a cvxpy variable with its constraints."""
    random = np.random.default_rng(allow_short)
    for _ in range(case_count):
        asset_count, max_gross = random.integers(1, 25), random.choice([1.3, 2, 5])
        limits = make_limits(random, asset_count, allow_short, max_gross if allow_short else 1)
        limits = limits.widen_to_budget()
        start = random.normal(size=asset_count) * 10 ** random.uniform(-2, 1)
        project_to_simplex(start, limits)
        weights = cp.Variable(asset_count)
        constraints = [*build_constraints(weights, limits, 1 + 1e-11), cp.sum(weights) == 1]
        yield random, limits, start, weights, constraints


def assert_fully_invested(portfolio, limits):
    assert_within_limits(portfolio, limits)
    assert portfolio.sum() == pytest.approx(1, abs=1e-10)


def make_returns(random, asset_count):
    """Return one-factor returns, with fewer bars than assets in some cases."""
    row_count = random.integers(3, 3 * asset_count + 4)
    market = random.normal(size=(row_count, 1)) * random.uniform(0, 3, asset_count)
    return 0.01 * (market + random.normal(size=(row_count, asset_count)))


@pytest.mark.parametrize("allow_short", [False, True])
def test_limited_quadratic_matches_clarabel(allow_short):
    for random, limits, portfolio, weights, constraints in generate_cases(allow_short):
        root = 100 * make_returns(random, len(portfolio))
        linear = random.normal(size=len(portfolio)) * random.choice([0, 1, 100])
        hessian = root.T @ root
        minimise_quadratic(hessian, hessian @ portfolio + linear, portfolio, limits)
        objective = cp.sum_squares(root @ weights) / 2 + linear @ weights
        expected = solve_with_clarabel(objective, constraints)
        assert_fully_invested(portfolio, limits)
        actual = portfolio @ hessian @ portfolio / 2 + linear @ portfolio
        assert actual == pytest.approx(expected, abs=1e-7, rel=1e-8)


@pytest.mark.parametrize("allow_short", [False, True])
def test_limited_sharpe_matches_clarabel(allow_short):
    for random, limits, portfolio, weights, _ in generate_cases(allow_short):
        returns = make_returns(random, len(portfolio))
        covariance = returns.T @ returns / len(returns) + 1e-5 * np.eye(len(portfolio))
        means = random.normal(random.choice([-2, 0, 1]), 1, len(portfolio))
        has_solution = maximise_sharpe(covariance, 1e-3 * means, portfolio, limits)
        # With the weights scaled to a volatility of 1, the mean is the Sharpe ratio.
        root = 100 * np.linalg.cholesky(covariance).T
        constraints = build_constraints(weights, limits, cp.sum(weights) * (1 + 1e-11))
        expected = -solve_with_clarabel(
            -means @ weights, [*constraints, cp.norm2(root @ weights) <= 1]
        )
        assert has_solution == (expected > 1e-7)
        assert_fully_invested(portfolio, limits)
        sharpe = max(means @ portfolio, 0) / np.linalg.norm(root @ portfolio)
        assert sharpe == pytest.approx(expected, abs=1e-7)


def test_limited_growth_has_no_feasible_ascent_direction():
    for random, limits, portfolio, weights, constraints in generate_cases(False):
        relatives = np.exp(make_returns(random, len(portfolio)) * random.choice([1, 20]))
        portfolio *= random.integers(2)
        maximise_growth(relatives, np.arange(len(relatives)), portfolio, limits)
        gradient = (relatives.T / (relatives @ portfolio)).mean(axis=1)
        assert_fully_invested(portfolio, limits)
        assert solve_with_clarabel(gradient @ (portfolio - weights), constraints) > -1e-8


def test_limited_cost_aware_step_matches_clarabel():
    for random, limits, portfolio, weights, constraints in generate_cases(False):
        problem = StepProblem.allocate_arrays(len(portfolio))
        for values in (problem.gains, problem.anchor_costs, problem.buy_costs, problem.sell_costs):
            values[:] = random.random(len(values)) * random.choice([0.01, 1])
        problem.curvatures[:] = random.uniform(0.1, 2, len(portfolio))
        for values in (problem.anchors, problem.current_weights):
            values[:] = random.dirichlet(np.ones(len(values)))
        deviations, trades = weights - problem.anchors, weights - problem.current_weights
        costs = problem.buy_costs @ cp.pos(trades) + problem.sell_costs @ cp.neg(trades)
        costs += problem.anchor_costs @ cp.abs(deviations) + problem.curvatures @ deviations**2 / 2
        solve_with_clarabel(costs - problem.gains @ weights, constraints)
        apply_caps(problem, portfolio, limits)
        solve_step(problem, portfolio)
        np.testing.assert_allclose(portfolio, weights.value, atol=1e-5)
