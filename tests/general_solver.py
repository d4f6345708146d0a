"""General-purpose solvers, as references for btfolio's own."""

import numpy as np
from scipy.optimize import minimize


def solve_with_slsqp(objective, asset_count, cap=1):
    """Return SciPy's result for the minimum over the weights from 0 to `cap` that sum to 1."""
    return minimize(
        objective,
        np.full(asset_count, 1 / asset_count),
        method="SLSQP",
        bounds=[(0, cap)] * asset_count,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        options={"ftol": 1e-15, "maxiter": 500},
    )


def build_constraints(weights, limits, scale=1):
    """Return `WeightLimits` as cvxpy constraints on `weights`, each multiplied by `scale`."""
    import cvxpy as cp

    constraints = [cp.norm1(weights) <= limits.max_gross * scale]
    constraints += [] if limits.allow_short else [weights >= 0]
    if (capped := np.isfinite(limits.caps)).any():
        constraints.append(cp.abs(weights[capped]) <= limits.caps[capped] * scale)
    for group, cap in enumerate(limits.group_caps):
        if np.isfinite(cap) and (members := limits.groups == group).any():
            constraints.append(cp.norm1(weights[members]) <= cap * scale)
    return constraints


def solve_with_clarabel(objective, constraints):
    """Minimise the cvxpy expression `objective`, and return its value."""
    import cvxpy as cp

    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    assert problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    return problem.value


def assert_within_limits(weights, limits, tolerance=1e-10):
    assert limits.allow_short or weights.min() >= 0
    assert (abs(weights) <= limits.caps + tolerance).all()
    group_weights = np.bincount(limits.groups, abs(weights), len(limits.group_caps))
    assert (group_weights <= limits.group_caps + tolerance).all()
    assert abs(weights).sum() <= limits.max_gross + tolerance


def compute_turnover(weights, holdings):
    """Return half the sum of the absolute weight changes, cash included, along the last axis."""
    changes = np.asarray(weights) - np.asarray(holdings)
    return (abs(changes).sum(axis=-1) + abs(changes.sum(axis=-1))) / 2


def make_limits(random, asset_count, allow_short=False, max_gross=1.0):
    """Return random `WeightLimits`. Half are multiples of 0.05, which makes limits tie."""
    from btfolio.core.projection import WeightLimits

    group_count = random.integers(1, min(asset_count, 6) + 1)
    caps = random.uniform(0, 5 * max_gross / asset_count, asset_count)
    group_caps = random.uniform(0, 3 * max_gross / group_count, group_count)
    for values in (caps, group_caps):
        values[random.random(len(values)) < random.random() ** 2] = np.inf
    if random.random() < 0.5:
        caps, group_caps = np.round(20 * caps) / 20, np.round(20 * group_caps) / 20
    groups = random.integers(group_count, size=asset_count)
    return WeightLimits.from_groups(caps, groups, group_caps, max_gross, allow_short)
