"""The log-optimal portfolio of many assets, solved on those that a bound cannot rule out.

An asset stays out of the optimum if its mean ratio to the portfolio's gross return r is at most 1.
By the Cauchy-Schwarz inequality, that mean is at most mean(x) * mean(1/r) + sd(x) * sd(1/r) for the
asset's relatives x. The bound needs only each asset's sums, which nested sets of bars share.
Only the assets that pass it have their exact mean ratio computed.
"""

import math

import numpy as np

from ...compiled import Flags, Floats, Integers, python_or_inlined, vector_kernel
from .log_optimal import maximise_growth

MIN_SCREENED_ASSETS, MIN_SCREENED_BARS = 100, 20
BOUND_MARGIN = 1e-7
"""Covers rounding errors, and includes the assets that tie with a holding."""


@vector_kernel
def update_sums(relatives: Floats, rows: Integers, is_summed: Flags, sums: Floats) -> None:
    """Make `sums` each asset's sum of returns (row 0) and of their squares (row 1) over `rows`.

    `is_summed` marks the bars that `sums` includes. Only the bars that differ are read.
    """
    is_requested = np.zeros(len(is_summed), np.bool_)
    for row in rows:
        is_requested[row] = True
    totals, squares = sums[0], sums[1]
    for row in range(len(is_summed)):
        if is_requested[row] != is_summed[row]:
            sign, is_summed[row] = 1.0 if is_requested[row] else -1.0, is_requested[row]
            for asset in range(len(totals)):
                asset_return = relatives[row, asset] - 1
                totals[asset] += sign * asset_return
                squares[asset] += sign * asset_return * asset_return


@vector_kernel
def maximise_screened_growth(
    asset_returns: Floats, rows: Integers, sums: Floats, portfolio: Floats
) -> None:
    """Do as `maximise_growth` does without limits, given the `update_sums` of `rows`.

    `asset_returns` is the relatives less 1, with a row per asset.
    """
    asset_count, row_count = len(portfolio), len(rows)
    candidates, is_candidate = np.empty(asset_count, np.int64), np.empty(asset_count, np.bool_)
    returns, positions, best = np.empty(row_count), np.empty(row_count, np.int64), 0
    for asset in range(asset_count):
        best = asset if sums[0, asset] > sums[0, best] else best
        is_candidate[asset] = portfolio[asset] > 0
    is_candidate[best] = True
    for index in range(row_count):
        returns[index], positions[index] = 1 + asset_returns[best, rows[index]], index
    _add_candidates(asset_returns, rows, returns, sums, is_candidate)
    while True:
        candidate_count = 0
        for asset in range(asset_count):
            candidates[candidate_count] = asset
            candidate_count += is_candidate[asset]
        relatives, weights = np.empty((row_count, candidate_count)), np.empty(candidate_count)
        for i in range(candidate_count):
            weights[i], source = portfolio[candidates[i]], asset_returns[candidates[i]]
            for index in range(row_count):
                relatives[index, i] = 1 + source[rows[index]]
        maximise_growth(relatives, positions, weights, None)
        for index in range(row_count):
            returns[index] = 0.0
        for i in range(candidate_count):
            portfolio[candidates[i]] = weights[i]
            for index in range(row_count if weights[i] > 0 else 0):
                returns[index] += weights[i] * relatives[index, i]
        if not _add_candidates(asset_returns, rows, returns, sums, is_candidate):
            return


@python_or_inlined
def _add_candidates(
    asset_returns: Floats, rows: Integers, returns: Floats, sums: Floats, is_candidate: Flags
) -> int:
    """Mark the assets that improve on or tie with the gross `returns`, and return their number.

    `returns` is overwritten with its inverse.
    """
    row_count, total, square, added_count = len(returns), 0.0, 0.0, 0
    for index in range(row_count):
        returns[index] = 1 / returns[index]
        excess = returns[index] - 1
        total, square = total + excess, square + excess * excess
    inverse_mean = total / row_count
    inverse_variance = max(square / row_count - inverse_mean**2, 0.0)
    for asset in range(len(is_candidate)):
        mean = sums[0, asset] / row_count
        variance = max(sums[1, asset] / row_count - mean**2, 0.0)
        bound = (1 + mean) * (1 + inverse_mean) + math.sqrt(variance * inverse_variance)
        if bound > 1 - BOUND_MARGIN and not is_candidate[asset]:
            gain, source = total, asset_returns[asset]
            for index in range(row_count):
                gain += source[np.uint64(rows[index])] * returns[index]
            is_candidate[asset] = gain / row_count > -BOUND_MARGIN
            added_count += is_candidate[asset]
    return added_count
