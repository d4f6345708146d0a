"""The log-optimal constant portfolio over a subset of bars."""

import numpy as np

from ...compiled import Floats, Integers, python_or_inlined, vector_kernel
from ...core.projection import WeightLimits
from ..simplex import (
    RELATIVE_TIE_TOLERANCE,
    SolverLimits,
    copy,
    dispatch_on_limits,
    dot,
    project_to_simplex,
)
from .quadratic import minimise_quadratic

# At the optimum, each asset's mean return relative to the portfolio's is at most 1, within this.
OPTIMALITY_TOLERANCE = 1e-12
# Newton's method converges quadratically, so it stops once no bar's return changes by more.
STEP_TOLERANCE = 1e-6
# With fewer bars than assets the Hessian is singular. A ridge damps steps, but moves no optimum.
RIDGE = 1e-11
MIN_ADDED_ASSETS, MAX_ITERATIONS = 3, 200
# Gains multiplied by this project to the best assets, each at the cap.
GREEDY_SCALE = 1e9


@vector_kernel
def _maximise_limited_growth(
    relatives: Floats, rows: Integers, portfolio: Floats, limits: WeightLimits
) -> None:
    """Do as `maximise_growth` does, with every asset in the working set."""
    returns, gains = np.empty(len(rows)), np.empty(len(portfolio))
    for row in range(len(rows)):
        returns[row] = dot(portfolio, relatives[rows[row]])
    if returns[0] == 0:
        _start_at_best_asset(relatives, rows, portfolio, returns, gains, limits)
    _optimise_working_set(relatives, rows, np.arange(len(portfolio)), portfolio, returns, limits)


@dispatch_on_limits(_maximise_limited_growth)
@vector_kernel
def maximise_growth(
    relatives: Floats, rows: Integers, portfolio: Floats, max_weight: float | None = None
) -> None:
    """Move `portfolio` to the one with the largest sum of log returns over `rows` of `relatives`.

    It starts from `portfolio`, or from the best asset if that is all zeros. Optima hold few assets,
    so Newton's method runs on a working set, and one pass over all assets finds which to add.
    No weight exceeds `max_weight`, which the initial `portfolio` must also satisfy.
    """
    asset_count = len(portfolio)
    gains, working_set = np.empty(asset_count), np.empty(asset_count, np.int64)
    returns = np.empty(len(rows))
    for row in range(len(rows)):
        returns[row] = 0.0
    for asset in range(asset_count):
        if portfolio[asset] > 0:
            for row in range(len(rows)):
                returns[row] += portfolio[asset] * relatives[rows[row], asset]
    if returns[0] == 0:
        _start_at_best_asset(relatives, rows, portfolio, returns, gains, max_weight)

    for iteration in range(MAX_ITERATIONS):
        _compute_marginal_gains(relatives, rows, returns, gains)
        if max_weight is not None:
            # An asset enters if its gain exceeds that of any holding, which is 0 without a cap.
            min_gain = np.inf
            for asset in range(asset_count):
                min_gain = min(min_gain, gains[asset]) if portfolio[asset] > 0 else min_gain
            for asset in range(asset_count):
                gains[asset] -= min_gain
        working_count, added_count = _build_working_set(portfolio, gains, working_set)
        if not added_count and (iteration or working_count == 1):
            break
        _optimise_working_set(
            relatives, rows, working_set[:working_count], portfolio, returns, max_weight
        )
    _equalise_duplicates(relatives, rows, portfolio, working_set)


@python_or_inlined
def _start_at_best_asset(
    relatives: Floats,
    rows: Integers,
    portfolio: Floats,
    returns: Floats,
    gains: Floats,
    max_weight: SolverLimits,
) -> None:
    for row in range(len(rows)):
        returns[row] = 1.0
    _compute_marginal_gains(relatives, rows, returns, gains)
    if max_weight is not None:
        for asset in range(len(gains)):
            portfolio[asset] = GREEDY_SCALE * gains[asset]
        project_to_simplex(portfolio, max_weight)
        for row in range(len(rows)):
            returns[row] = dot(portfolio, relatives[rows[row]])
        return
    best = 0
    for asset in range(len(gains)):
        if gains[asset] > gains[best]:
            best = asset
    portfolio[best] = 1.0
    for row in range(len(rows)):
        returns[row] = relatives[rows[row], best]


@python_or_inlined
def _compute_marginal_gains(
    relatives: Floats, rows: Integers, returns: Floats, gains: Floats
) -> None:
    """Write `gains`: each asset's mean ratio of its relative to the portfolio's return, less 1."""
    row_count = len(rows)
    for asset in range(len(gains)):
        gains[asset] = 0.0
    # Four bars at a time: the loop is bound by reading and writing `gains`.
    for row in range(0, row_count - 3, 4):
        a, b, c, d = rows[row], rows[row + 1], rows[row + 2], rows[row + 3]
        inverse_a, inverse_b = 1 / returns[row], 1 / returns[row + 1]
        inverse_c, inverse_d = 1 / returns[row + 2], 1 / returns[row + 3]
        for asset in range(len(gains)):
            partial_sum = relatives[a, asset] * inverse_a + relatives[b, asset] * inverse_b
            gains[asset] += (
                partial_sum + relatives[c, asset] * inverse_c + relatives[d, asset] * inverse_d
            )
    for row in range(row_count - row_count % 4, row_count):
        for asset in range(len(gains)):
            gains[asset] += relatives[rows[row], asset] / returns[row]
    for asset in range(len(gains)):
        gains[asset] = gains[asset] / row_count - 1


@python_or_inlined
def _build_working_set(portfolio: Floats, gains: Floats, working_set: Integers) -> tuple[int, int]:
    """Write the held assets, then those with the highest `gains`. Return (total, added) counts."""
    holding_count = 0
    for asset in range(len(portfolio)):
        if portfolio[asset] > 0:
            working_set[holding_count] = asset
            holding_count += 1
            gains[asset] = 0.0
    working_count = holding_count
    for _ in range(max(holding_count, MIN_ADDED_ASSETS)):
        best = 0
        for asset in range(len(gains)):
            if gains[asset] > gains[best]:
                best = asset
        if not gains[best] > OPTIMALITY_TOLERANCE:
            break
        working_set[working_count], gains[best] = best, 0.0
        working_count += 1
    return working_count, working_count - holding_count


@vector_kernel
def _optimise_working_set(
    relatives: Floats,
    rows: Integers,
    assets: Integers,
    portfolio: Floats,
    returns: Floats,
    max_weight: SolverLimits,
) -> None:
    """Run Newton's method over `assets`, updating `portfolio` and its `returns`."""
    asset_count, row_count = len(assets), len(rows)
    columns, excess = np.empty((asset_count, row_count)), np.empty((asset_count, row_count))
    hessian, gradient = np.empty((asset_count, asset_count)), np.empty(asset_count)
    weights, target, change = np.empty(asset_count), np.empty(asset_count), np.empty(row_count)
    for row in range(row_count):
        for i in range(asset_count):
            columns[i, row] = relatives[rows[row], assets[i]]
    for i in range(asset_count):
        weights[i] = portfolio[assets[i]]

    for _ in range(MAX_ITERATIONS):
        if not _compute_derivatives(columns, returns, excess, change, hessian, gradient):
            break
        copy(weights, target)
        minimise_quadratic(hessian, gradient, target, max_weight)
        for row in range(row_count):
            change[row] = 0.0
        for i in range(asset_count):
            delta = target[i] - weights[i]
            if delta != 0:
                for row in range(row_count):
                    change[row] += delta * excess[i, row]
        changed_count = halved_count = 0
        for row in range(row_count):
            changed_count += abs(change[row]) > STEP_TOLERANCE
            halved_count += change[row] < -0.5
        # Growth is guaranteed to rise while no bar's return falls by more than half.
        step_size = 0.5 if halved_count else 1.0
        for i in range(asset_count):
            weights[i] = (1 - step_size) * weights[i] + step_size * target[i]
        for row in range(row_count):
            returns[row] *= 1 + step_size * change[row]
        if not changed_count:
            break
    for i in range(asset_count):
        portfolio[assets[i]] = weights[i]


@python_or_inlined
def _compute_derivatives(
    columns: Floats,
    returns: Floats,
    excess: Floats,
    inverse: Floats,
    hessian: Floats,
    gradient: Floats,
) -> bool:
    """Write the negative log growth's `gradient` and `hessian`; return whether assets differ."""
    asset_count, row_count = columns.shape
    for row in range(row_count):
        inverse[row] = 1 / returns[row]
    scale = 0.0
    for i in range(asset_count):
        total = 0.0
        for row in range(row_count):
            excess[i, row] = columns[i, row] * inverse[row] - 1
            total += excess[i, row]
        gradient[i] = -total
        for j in range(i + 1):
            hessian[i, j] = hessian[j, i] = dot(excess[i], excess[j])
        scale += hessian[i, i] / asset_count
    # Steps sum to 0, so adding a constant changes no step, but makes the Cholesky factor exist.
    for i in range(asset_count):
        for j in range(asset_count):
            hessian[i, j] += scale
        hessian[i, i] += RIDGE * scale
    has_curvature: bool = scale > row_count * RELATIVE_TIE_TOLERANCE**2
    return has_curvature


@python_or_inlined
def _equalise_duplicates(
    relatives: Floats, rows: Integers, portfolio: Floats, duplicates: Integers
) -> None:
    """Give equal weights to assets with equal relatives, for any start and column order."""
    for asset in range(len(portfolio)):
        if portfolio[asset] == 0:
            continue
        duplicate_count, total = 0, 0.0
        for other_asset in range(len(portfolio)):
            if other_asset == asset or _has_equal_relatives(relatives, rows, asset, other_asset):
                duplicates[duplicate_count] = other_asset
                duplicate_count += 1
                total += portfolio[other_asset]
        for i in range(duplicate_count):
            portfolio[duplicates[i]] = total / duplicate_count


@python_or_inlined
def _has_equal_relatives(relatives: Floats, rows: Integers, asset: int, other_asset: int) -> bool:
    for row in rows:
        if abs(relatives[row, asset] - relatives[row, other_asset]) > RELATIVE_TIE_TOLERANCE:
            return False
    return True
