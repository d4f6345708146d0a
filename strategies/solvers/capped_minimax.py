"""The matrix game of `minimax_lp.py` with an upper bound on each weight."""

import numpy as np

from ...compiled import Floats, Integers, python_or_inlined, vector_kernel
from ..simplex import CAP_TOLERANCE, dot
from .minimax_lp import PIVOT_TOLERANCE


@vector_kernel
def maximise_capped_minimum(payoffs: Floats, max_weight: float, portfolio: Floats) -> None:
    """Write the `portfolio` within `max_weight` that maximises `min(payoffs @ portfolio)`.

    This is the bounded-variable simplex method. The variables are the weights, then one slack per
    row of `payoffs`. `tableau[row, column]` is the derivative of `basic[row]` with respect to
    `nonbasic[column]`, and its last row is the gradient of the objective.
    """
    row_count, asset_count = payoffs.shape
    values, tableau = np.zeros(asset_count + row_count), np.empty((row_count + 1, asset_count))
    basic, nonbasic = np.arange(asset_count, asset_count + row_count), np.arange(asset_count)
    _initialise_tableau(payoffs, max_weight, values, basic, nonbasic, tableau)

    for _ in range(20 * len(values)):  # the limit ends any cycle at a degenerate vertex
        column, max_gain, direction = -1, 0.0, 1.0
        for i in range(asset_count):
            sign = 1.0 if values[nonbasic[i]] == 0 else -1.0
            if sign * tableau[row_count, i] > max_gain + PIVOT_TOLERANCE:
                column, max_gain, direction = i, sign * tableau[row_count, i], sign
        if column < 0:
            break
        entering = nonbasic[column]
        pivot_row, leaving_value = -1, 0.0
        step = max_weight if entering < asset_count else np.inf
        for row in range(row_count):
            rate = direction * tableau[row, column]
            bound = 0.0 if rate < 0 else max_weight if basic[row] < asset_count else np.inf
            if abs(rate) > PIVOT_TOLERANCE and (bound - values[basic[row]]) / rate < step:
                step = max((bound - values[basic[row]]) / rate, 0.0)
                pivot_row, leaving_value = row, bound
        if step == np.inf:
            break
        values[entering] += direction * step
        for row in range(row_count):
            values[basic[row]] += direction * step * tableau[row, column]
        if pivot_row >= 0:
            values[basic[pivot_row]] = leaving_value
            basic[pivot_row], nonbasic[column] = entering, basic[pivot_row]
            _pivot_tableau(tableau, pivot_row, column)

    for i in range(asset_count):
        portfolio[i] = min(values[i], max_weight) if values[i] > CAP_TOLERANCE else 0.0


@python_or_inlined
def _initialise_tableau(
    payoffs: Floats,
    max_weight: float,
    values: Floats,
    basic: Integers,
    nonbasic: Integers,
    tableau: Floats,
) -> None:
    """Start at the vertex that fills the first columns, with `payoffs` scaled to a range of 1."""
    row_count, asset_count = payoffs.shape
    last_asset = min(int(1 / max_weight), asset_count - 1)
    for i in range(last_asset):
        values[i] = max_weight
    values[last_asset] = max(1 - last_asset * max_weight, 0.0)

    slacks, worst_row = values[asset_count:], 0
    min_payoff = max_payoff = payoffs[0, 0]
    for row in range(row_count):
        slacks[row] = dot(payoffs[row], values)
        worst_row = row if slacks[row] < slacks[worst_row] else worst_row
        for payoff in payoffs[row]:
            min_payoff, max_payoff = min(min_payoff, payoff), max(max_payoff, payoff)
    scale, objective = 1 / max(max_payoff - min_payoff, 1e-3), slacks[worst_row]

    # The budget constraint determines `last_asset`, and `worst_row` determines the objective.
    basic[worst_row], nonbasic[last_asset] = last_asset, asset_count + worst_row
    for i in range(asset_count):
        tableau[row_count, i] = scale * (payoffs[worst_row, i] - payoffs[worst_row, last_asset])
    tableau[row_count, last_asset] = -1.0
    for row in range(row_count):
        slacks[row] = scale * (slacks[row] - objective)
        for i in range(asset_count):
            difference = payoffs[row, i] - payoffs[row, last_asset]
            tableau[row, i] = scale * difference - tableau[row_count, i]
    for i in range(asset_count):
        tableau[worst_row, i] = 0.0 if i == last_asset else -1.0


@python_or_inlined
def _pivot_tableau(tableau: Floats, pivot_row: int, column: int) -> None:
    """Exchange the basic variable of `pivot_row` with the nonbasic variable of `column`."""
    inverse, tableau[pivot_row, column] = 1 / tableau[pivot_row, column], -1.0
    for i in range(tableau.shape[1]):
        tableau[pivot_row, i] *= -inverse
    for row in range(len(tableau)):
        if row != pivot_row:
            factor, tableau[row, column] = tableau[row, column], 0.0
            for i in range(tableau.shape[1]):
                tableau[row, i] += factor * tableau[pivot_row, i]
