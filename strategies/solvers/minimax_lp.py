"""The portfolio with the highest minimum payoff: a matrix game, solved by the simplex method."""

import numpy as np

from ...compiled import Floats, vector_kernel
from ..simplex import normalise

# For payoffs scaled to a range of 1. Among columns within this tolerance, the first is chosen.
PIVOT_TOLERANCE = 1e-10


@vector_kernel
def maximise_minimum(payoffs: Floats, portfolio: Floats) -> None:
    """Write the `portfolio` that maximises `min(payoffs @ portfolio)`.

    The payoffs are mapped to losses from 1 to 2, and sum(x) is maximised under losses · x <= 1.
    """
    row_count, asset_count = payoffs.shape
    low = high = payoffs[0, 0]
    for row in range(row_count):
        for i in range(asset_count):
            low, high = min(low, payoffs[row, i]), max(high, payoffs[row, i])
    tableau = np.ones((row_count + 1, asset_count + 1))
    basic, nonbasic = np.arange(asset_count, asset_count + row_count), np.arange(asset_count)
    for row in range(row_count):
        for i in range(asset_count):
            tableau[row, i] += (high - payoffs[row, i]) / max(high - low, 1e-3)

    for _ in range(20 * (row_count + asset_count)):  # the limit ends any degenerate cycle
        column, gain = -1, 0.0
        for i in range(asset_count):
            if tableau[row_count, i] > gain + PIVOT_TOLERANCE:
                column, gain = i, tableau[row_count, i]
        pivot_row, min_ratio = -1, np.inf
        for row in range(row_count if column >= 0 else 0):
            if (
                tableau[row, column] > PIVOT_TOLERANCE
                and tableau[row, asset_count] < (min_ratio - PIVOT_TOLERANCE) * tableau[row, column]
            ):
                pivot_row, min_ratio = row, tableau[row, asset_count] / tableau[row, column]
        if pivot_row < 0:
            break
        inverse, tableau[pivot_row, column] = 1 / tableau[pivot_row, column], 1.0
        for i in range(asset_count + 1):
            tableau[pivot_row, i] *= inverse
        for row in range(row_count + 1):
            if row != pivot_row:
                factor, tableau[row, column] = tableau[row, column], 0.0
                for i in range(asset_count + 1):
                    tableau[row, i] -= factor * tableau[pivot_row, i]
        basic[pivot_row], nonbasic[column] = nonbasic[column], basic[pivot_row]

    for i in range(asset_count):
        portfolio[i] = 0.0
    for row in range(row_count):
        if basic[row] < asset_count:
            portfolio[basic[row]] = max(tableau[row, asset_count], 0.0)
    normalise(portfolio)
