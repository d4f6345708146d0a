"""Minimisation of a convex quadratic over the simplex."""

import math

import numpy as np

from ...compiled import Floats, Integers, python_or_inlined, vector_kernel
from ..simplex import dispatch_on_limits, normalise
from .limited_quadratic import minimise_within_limits

# Gradients and pivots below this fraction of the Hessian's diagonal are rounding error.
ROUNDING_TOLERANCE = 1e-14


@dispatch_on_limits(minimise_within_limits)
@vector_kernel
def minimise_quadratic(
    hessian: Floats, gradient: Floats, portfolio: Floats, max_weight: float | None = None
) -> None:
    """Call `minimise_capped`, with no upper bound if `max_weight` is None."""
    minimise_capped(hessian, gradient, portfolio, np.inf if max_weight is None else max_weight)


@vector_kernel
def minimise_capped(hessian: Floats, gradient: Floats, portfolio: Floats, cap: float) -> None:
    """Move `portfolio` to the minimum by an active-set method, which is fast from a warm start.

    `hessian` is positive definite. `gradient` is evaluated at `portfolio`, and is updated with it.
    The Cholesky factor of the free assets' Hessian is updated as assets enter and leave that set.
    An asset at 0 or at `cap` is not free.
    """
    asset_count = len(portfolio)
    free_assets, factor = np.empty(asset_count, np.int64), np.empty((asset_count, asset_count))
    step, ones = np.empty(asset_count), np.empty(asset_count)
    free_count = largest_asset = 0
    for asset in range(asset_count):
        portfolio[asset] = min(portfolio[asset], cap)  # a rounding excess would reverse a step
        largest_asset = asset if portfolio[asset] > portfolio[largest_asset] else largest_asset
        if 0 < portfolio[asset] < cap:
            free_assets[free_count] = asset
            _append_factor_row(hessian, free_assets, free_count, factor)
            free_count += 1
    if free_count == 0:
        free_assets[0], free_count = largest_asset, 1
        _append_factor_row(hessian, free_assets, 0, factor)

    for _ in range(10 * asset_count):  # the limit ends any cycle due to rounding
        _compute_newton_step(factor, gradient, free_assets, free_count, step, ones)
        step_size, blocking_index = 1.0, -1
        for i in range(free_count if free_count > 1 else 0):
            if portfolio[free_assets[i]] + step_size * step[i] < 0:
                step_size, blocking_index = -portfolio[free_assets[i]] / step[i], i
            elif portfolio[free_assets[i]] + step_size * step[i] > cap:
                step_size, blocking_index = (cap - portfolio[free_assets[i]]) / step[i], i
        for i in range(free_count):
            asset, delta = free_assets[i], step_size * step[i]
            portfolio[asset] = min(max(portfolio[asset] + delta, 0.0), cap)
            for other_asset in range(asset_count):
                gradient[other_asset] += delta * hessian[asset, other_asset]
        if blocking_index >= 0:
            portfolio[free_assets[blocking_index]] = 0.0 if step[blocking_index] < 0 else cap
            _remove_factor_row(blocking_index, free_assets, free_count, factor)
            free_count -= 1
            continue

        min_gradient = max_gradient = gradient[free_assets[0]]
        for i in range(free_count):
            min_gradient, max_gradient = (
                min(min_gradient, gradient[free_assets[i]]),
                max(max_gradient, gradient[free_assets[i]]),
            )
        max_gain, entering = 0.0, -1
        for asset in range(asset_count):
            gain = (
                min_gradient - gradient[asset]
                if portfolio[asset] < cap
                else gradient[asset] - max_gradient
            )
            if gain > max(max_gain, ROUNDING_TOLERANCE * hessian[asset, asset]):
                max_gain, entering = gain, asset
        if entering < 0:
            break
        free_assets[free_count] = entering
        _append_factor_row(hessian, free_assets, free_count, factor)
        free_count += 1
    normalise(portfolio)


@python_or_inlined
def _compute_newton_step(
    factor: Floats,
    gradient: Floats,
    free_assets: Integers,
    free_count: int,
    step: Floats,
    ones: Floats,
) -> None:
    """Write the `step` to the minimum over `free_assets`, constrained only by their fixed sum."""
    cross = norm = 0.0
    for i in range(free_count):
        descent, ones_entry = gradient[free_assets[0]] - gradient[free_assets[i]], 1.0
        for j in range(i):
            descent -= factor[i, j] * step[j]
            ones_entry -= factor[i, j] * ones[j]
        step[i], ones[i] = descent / factor[i, i], ones_entry / factor[i, i]
        cross += step[i] * ones[i]
        norm += ones[i] * ones[i]
    for i in range(free_count):
        step[i] -= cross / norm * ones[i]
    for i in range(free_count - 1, -1, -1):
        solved = step[i] = step[i] / factor[i, i]
        for j in range(i):
            step[j] -= solved * factor[i, j]


@python_or_inlined
def _append_factor_row(hessian: Floats, free_assets: Integers, row: int, factor: Floats) -> None:
    asset = free_assets[row]
    pivot = hessian[asset, asset]
    for i in range(row):
        entry = hessian[asset, free_assets[i]]
        for j in range(i):
            entry -= factor[i, j] * factor[row, j]
        factor[row, i] = entry / factor[i, i]
        pivot -= factor[row, i] ** 2
    factor[row, row] = math.sqrt(max(pivot, ROUNDING_TOLERANCE * hessian[asset, asset]))


@python_or_inlined
def _remove_factor_row(row: int, free_assets: Integers, free_count: int, factor: Floats) -> None:
    """Delete `row` of `factor`, then restore its triangular form with Givens rotations."""
    for i in range(row, free_count - 1):
        free_assets[i] = free_assets[i + 1]
        for j in range(i + 2):
            factor[i, j] = factor[i + 1, j]
    for j in range(row, free_count - 1):
        radius = math.sqrt(factor[j, j] ** 2 + factor[j, j + 1] ** 2)
        cosine, sine = factor[j, j] / radius, factor[j, j + 1] / radius
        for i in range(j, free_count - 1):
            left, right = factor[i, j], factor[i, j + 1]
            factor[i, j] = cosine * left + sine * right
            factor[i, j + 1] = cosine * right - sine * left
