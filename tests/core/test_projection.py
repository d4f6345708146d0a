"""The projections on the limits of weights and turnover, against a general solver."""

import cvxpy as cp
import numpy as np
import pytest
from general_solver import (
    assert_within_limits,
    build_constraints,
    compute_turnover,
    make_limits,
    solve_with_clarabel,
)

from btfolio.core.projection import (
    WeightLimits,
    limit_turnover,
    project_within_limits,
    redistribute_excess,
)

pytestmark = [pytest.mark.no_jit, pytest.mark.filterwarnings("ignore:Solution may be inaccurate")]


def make_portfolio(random, limits):
    """Return sparse weights that use all or part of `limits.max_gross`, and no other limit."""
    asset_count = len(limits.caps)
    weights = random.random(asset_count) ** 3 + 1e-3
    weights *= random.random(asset_count) < random.uniform(0.3, 1.3)
    weights[random.integers(asset_count)] = 0.5
    if limits.allow_short:
        weights *= random.choice([-1, 1], asset_count)
    return weights / abs(weights).sum() * limits.max_gross * min(random.uniform(0.3, 2), 1)


def generate_cases(allow_short, case_count=50):
    random = np.random.default_rng(allow_short)
    for _ in range(case_count):
        max_gross = random.choice([1.0, 2.0])
        yield random, make_limits(random, random.integers(1, 25), allow_short, max_gross)


@pytest.mark.parametrize("allow_short", [False, True])
def test_limit_turnover_matches_clarabel(allow_short):
    conflict_count = 0
    for random, limits in generate_cases(allow_short):
        target, holdings = make_portfolio(random, limits), make_portfolio(random, limits)
        for weights in (target, holdings)[: random.integers(3)]:
            redistribute_excess(weights, limits)
        holdings *= random.choice([1, 1.1])
        max_turnover = random.choice([0, 0.01, 0.1, 0.3, 1])
        actual = target.copy()
        has_conflict = limit_turnover(actual, holdings, max_turnover, limits)

        expected = cp.Variable(len(target))
        turnover = (cp.norm1(expected - holdings) + cp.abs(cp.sum(expected - holdings))) / 2
        min_turnover = solve_with_clarabel(turnover, build_constraints(expected, limits))
        turnover_bound = max(max_turnover, min_turnover) + 1e-10
        constraints = [*build_constraints(expected, limits), turnover <= turnover_bound]
        distance = solve_with_clarabel(cp.norm2(expected - target), constraints)
        assert np.linalg.norm(actual - target) == pytest.approx(distance, abs=1e-8)
        assert_within_limits(actual, limits)
        assert compute_turnover(actual, holdings) <= turnover_bound
        assert has_conflict == (min_turnover > max_turnover + 1e-9)
        np.testing.assert_allclose(actual, expected.value, atol=1e-5)
        conflict_count += has_conflict
    assert conflict_count > 5


@pytest.mark.parametrize("allow_short", [False, True])
def test_redistribute_excess_matches_clarabel(allow_short):
    for random, limits in generate_cases(allow_short):
        target = make_portfolio(random, limits)
        actual = target.copy()
        cash = redistribute_excess(actual, limits)

        expected, signs = cp.Variable(len(target)), np.sign(target)
        constraints = [*build_constraints(expected, limits), cp.multiply(signs, expected) >= 0]
        constraints += [cp.multiply(signs == 0, expected) == 0]
        sides = [signs * (signs == side) for side in (1, -1)]
        totals = [side @ expected <= side @ target for side in sides]
        max_invested = -solve_with_clarabel(-signs @ expected, constraints + totals)
        assert abs(actual).sum() == pytest.approx(max_invested, abs=1e-8)
        assert cash == pytest.approx(abs(target).sum() - max_invested, abs=1e-8)
        assert all(side @ actual <= side @ target + 1e-10 for side in sides)
        solve_with_clarabel(
            cp.sum_squares((expected - target) / np.sqrt(abs(target) + (signs == 0))),
            constraints + [side @ expected >= side @ actual - 1e-10 for side in sides] + totals,
        )
        assert_within_limits(actual, limits)
        np.testing.assert_allclose(actual, expected.value, atol=1e-5)


def test_project_within_limits_matches_clarabel():
    for random, limits in generate_cases(False):
        limits = limits.widen_to_budget()
        point = random.normal(size=len(limits.caps)) * 10 ** random.uniform(-2, 1)
        expected = cp.Variable(len(point))
        constraints = [*build_constraints(expected, limits, 1 + 1e-11), cp.sum(expected) == 1]
        solve_with_clarabel(cp.sum_squares(expected - point), constraints)
        project_within_limits(point, limits)
        np.testing.assert_allclose(point, expected.value, atol=1e-5)


def test_projection_of_a_huge_step_fills_the_best_assets():
    limits = WeightLimits.from_groups(
        np.full(4, 0.4), np.array([0, 0, 1, 1]), np.array([0.55, 0.7]), 1, False
    )
    point = np.array([3e14, 9e14, -2e14, 1e14])
    project_within_limits(point, limits)
    np.testing.assert_allclose(point, [0.15, 0.4, 0.05, 0.4], atol=1e-12)


def test_sides_that_share_a_full_group_shrink_in_proportion():
    limits = WeightLimits.from_groups(
        np.full(3, np.inf), np.zeros(3, np.int64), np.array([1.0]), 2, True
    )
    weights = np.array([0.9, 0.6, -0.5])
    assert redistribute_excess(weights, limits) == pytest.approx(1)
    np.testing.assert_allclose(weights, [0.45, 0.3, -0.25])


def test_tiny_target_takes_the_excess_and_rounding_error_does_not():
    limits = WeightLimits.from_groups(
        np.full(3, np.inf), np.array([0, 1, 1]), np.array([0.5, 0.6]), 1, False
    )
    weights = np.array([1 - 2e-6 - 1e-9, 2e-6, 1e-9])
    assert redistribute_excess(weights, limits) == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(weights, [0.5, 0.5, 0], atol=1e-8)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e9])
def test_projection_on_many_assets_is_fully_invested_within_limits(scale):
    random = np.random.default_rng(0)
    for _ in range(6):
        limits = make_limits(random, 300).widen_to_budget()
        point = scale * random.normal(size=300)
        project_within_limits(point, limits)
        assert_within_limits(point, limits)
        assert point.sum() == pytest.approx(1, abs=1e-9)
