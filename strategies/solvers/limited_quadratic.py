"""Minimisation of a convex quadratic over the portfolios within `WeightLimits` that sum to 1."""

import numpy as np

from ...compiled import Flags, Floats, Integers, python_or_inlined, vector_kernel
from ...core.projection import WeightLimits
from ..simplex import enforce_cap

RIDGE = 1e-13
"""The fraction added to the Hessian's diagonal, so that a singular one has a Newton step."""
RATE_TOLERANCE, GAIN_TOLERANCE = 1e-12, 1e-13


@vector_kernel
def minimise_within_limits(
    hessian: Floats, gradient: Floats, portfolio: Floats, limits: WeightLimits
) -> None:
    """Move `portfolio`, which sums to 1, to the minimum by a primal active-set method.

    `gradient` is evaluated at `portfolio`, and is updated with it. A free asset keeps its sign, so
    each limit on a gross weight is linear; an asset changes sign by being fixed at 0 first. The
    limits are indexed by group, followed by the limit on all assets.
    """
    asset_count, limit_count = len(portfolio), len(limits.group_caps) + 1
    start = portfolio.copy()
    enforce_cap(portfolio, limits)
    for i in range(asset_count):
        _update_gradient(hessian[i], portfolio[i] - start[i], gradient)
    signs, is_free = np.ones(asset_count), np.zeros(asset_count, np.bool_)
    is_active, scale, largest_asset = np.zeros(limit_count, np.bool_), 1e-300, 0
    for i in range(asset_count):
        signs[i] = -1.0 if portfolio[i] < 0 else 1.0
        is_free[i] = 0 < abs(portfolio[i]) < limits.caps[i]
        largest_asset = i if portfolio[i] > portfolio[largest_asset] else largest_asset
        scale = max(scale, hessian[i, i], abs(gradient[i]))
    is_free[largest_asset] = True  # the budget needs a free asset

    for _ in range(20 * (asset_count + limit_count)):  # the limit ends any cycle due to rounding
        free_assets, active_limits = np.flatnonzero(is_free), np.flatnonzero(is_active)
        solution = _solve_kkt_system(
            hessian, gradient, scale, signs, free_assets, active_limits, limits
        )
        step_size, blocking = _find_step_size(
            solution, portfolio, signs, free_assets, is_active, limits
        )
        for k in range(len(free_assets)):
            i, delta = free_assets[k], step_size * solution[k]
            magnitude = min(max(signs[i] * (portfolio[i] + delta), 0.0), limits.caps[i])
            if i == blocking:
                magnitude, is_free[i] = limits.caps[i] if signs[i] * solution[k] > 0 else 0.0, False
            portfolio[i] = signs[i] * magnitude
            _update_gradient(hessian[i], delta, gradient)
        if blocking >= asset_count:
            is_active[blocking - asset_count] = True
        elif blocking < 0:
            multipliers = np.zeros(limit_count + 1)  # the last is that of the budget
            multipliers[limit_count] = solution[len(free_assets)]
            for k, limit in enumerate(active_limits):
                multipliers[limit] = solution[len(free_assets) + 1 + k]
            state = signs, is_free, is_active
            if not _release_constraint(gradient, scale, multipliers, portfolio, limits, *state):
                break


@python_or_inlined
def _update_gradient(hessian_row: Floats, delta: float, gradient: Floats) -> None:
    for j in range(len(gradient) if delta else 0):
        gradient[j] += delta * hessian_row[j]


@vector_kernel
def _solve_kkt_system(
    hessian: Floats,
    gradient: Floats,
    scale: float,
    signs: Floats,
    free_assets: Integers,
    active_limits: Integers,
    limits: WeightLimits,
) -> Floats:
    """Return the step of each free asset, then the multipliers of the budget and active limits."""
    free_count = len(free_assets)
    row_count = free_count + 1 + len(active_limits)
    matrix, right_side = np.zeros((row_count, row_count)), np.zeros(row_count)
    for row, i in enumerate(free_assets):
        for column, j in enumerate(free_assets):
            matrix[row, column] = hessian[i, j] / scale
        matrix[row, row] += RIDGE * max(matrix[row, row], RIDGE)
        matrix[row, free_count] = matrix[free_count, row] = 1.0
        for k, limit in enumerate(active_limits):
            if limit == limits.groups[i] or limit == len(limits.group_caps):
                matrix[row, free_count + 1 + k] = matrix[free_count + 1 + k, row] = signs[i]
        right_side[row] = -gradient[i] / scale
    solution: Floats = np.linalg.solve(matrix, right_side)
    return solution


@vector_kernel
def _find_step_size(
    step: Floats,
    portfolio: Floats,
    signs: Floats,
    free_assets: Integers,
    is_active: Flags,
    limits: WeightLimits,
) -> tuple[float, int]:
    """Return the feasible fraction of `step`, and what blocks it.

    That is an asset, the number of assets plus the index of a limit, or -1 for a full step.
    """
    last_limit = len(limits.group_caps)
    rates, exposures = np.zeros(last_limit + 1), np.zeros(last_limit + 1)
    step_size, blocking, min_rate = 1.0, -1, RATE_TOLERANCE
    for k in range(len(free_assets)):
        min_rate = max(min_rate, RATE_TOLERANCE * abs(step[k]))
    for i in range(len(portfolio)):
        exposures[limits.groups[i]] += abs(portfolio[i])
        exposures[last_limit] += abs(portfolio[i])
    for k, i in enumerate(free_assets):
        rate = signs[i] * step[k]
        rates[limits.groups[i]] += rate
        rates[last_limit] += rate
        slack = max(limits.caps[i] - abs(portfolio[i]), 0.0) if rate > 0 else abs(portfolio[i])
        if abs(rate) > min_rate and slack < step_size * abs(rate):
            step_size, blocking = slack / abs(rate), i
    for limit in range(last_limit + 1):
        cap = limits.max_gross if limit == last_limit else limits.group_caps[limit]
        slack = max(cap - exposures[limit], 0.0)
        if not is_active[limit] and rates[limit] > min_rate and slack < step_size * rates[limit]:
            step_size, blocking = slack / rates[limit], len(portfolio) + limit
    return step_size, blocking


@python_or_inlined
def _release_constraint(
    gradient: Floats,
    scale: float,
    multipliers: Floats,
    portfolio: Floats,
    limits: WeightLimits,
    signs: Floats,
    is_free: Flags,
    is_active: Flags,
) -> bool:
    """Release the limit or fixed asset that gains most. Return False if none gains."""
    max_gain, best_limit, best_asset, best_sign = GAIN_TOLERANCE, -1, -1, 1.0
    for limit in range(len(is_active)):
        if -multipliers[limit] > max_gain:
            max_gain, best_limit = -multipliers[limit], limit
    for i in range(len(portfolio)):
        if not is_free[i] and limits.caps[i] > 0:
            slope = gradient[i] / scale + multipliers[-1]
            sign = signs[i] if portfolio[i] else -1.0 if limits.allow_short and slope > 0 else 1.0
            cost = sign * slope + multipliers[limits.groups[i]] + multipliers[-2]
            if (gain := cost if portfolio[i] else -cost) > max_gain:
                max_gain, best_asset, best_sign = gain, i, sign
    if best_asset >= 0:
        is_free[best_asset], signs[best_asset] = True, best_sign
    elif best_limit >= 0:
        is_active[best_limit] = False
    return max_gain > GAIN_TOLERANCE
