"""A separable quadratic program for one rebalance, with per-asset forecasts, risks and costs."""

from typing import NamedTuple

import numpy as np

from ...compiled import Floats, jit_inline, python_or_inlined
from ...core.projection import WeightLimits
from ...core.root_search import advance_search, start_search
from ..simplex import dispatch_on_limits

MAX_ITERATIONS, SUM_TOLERANCE = 100, 1e-14


class StepProblem(NamedTuple):
    """Maximise, over weights w within the bounds that sum to 1, the sum over assets of

    gain w - curvature (w - anchor)² / 2 - anchor_cost |w - anchor|
        - buy_cost (w - current_weight)⁺ - sell_cost (current_weight - w)⁺
    """

    gains: Floats
    curvatures: Floats
    anchors: Floats
    anchor_costs: Floats
    current_weights: Floats
    buy_costs: Floats
    sell_costs: Floats
    lower_bounds: Floats
    upper_bounds: Floats

    @classmethod
    def allocate_arrays(cls, asset_count: int) -> StepProblem:
        rows = np.zeros((9, asset_count))
        rows[-1] = 1.0
        return cls(*rows)


@jit_inline
def _apply_group_caps(problem: StepProblem, weights: Floats, limits: WeightLimits) -> None:
    """Also bound each asset by its weight in the optimum at which its group is at the cap."""
    for i in range(len(weights)):
        _cap_bounds(problem, i, limits.caps[i])
    for group in range(len(limits.group_caps)):
        members = limits.order[limits.group_starts[group] : limits.group_starts[group + 1]]
        minimum = maximum = curvature = 0.0
        for i in members:
            minimum, maximum = minimum + problem.lower_bounds[i], maximum + problem.upper_bounds[i]
            curvature = max(curvature, problem.curvatures[i])
        cap = max(limits.group_caps[group], minimum)
        if maximum <= cap:
            continue
        search = start_search(0.0, -np.inf)
        while not search.is_done:
            _evaluate_weights(problem, search.point, weights)
            excess = -cap
            for i in members:
                excess += weights[i]
            search = advance_search(search, excess, SUM_TOLERANCE, len(members) / curvature)
        for i in members:
            problem.upper_bounds[i] = weights[i]


@dispatch_on_limits(_apply_group_caps)
@python_or_inlined
def apply_caps(problem: StepProblem, weights: Floats, cap: float) -> None:
    """Lower the bounds of an otherwise complete `problem` to `cap`. `weights` is workspace."""
    for i in range(len(weights)):
        _cap_bounds(problem, i, cap)


@python_or_inlined
def _cap_bounds(problem: StepProblem, asset: int, cap: float) -> None:
    problem.upper_bounds[asset] = min(problem.upper_bounds[asset], cap)
    problem.lower_bounds[asset] = min(problem.lower_bounds[asset], cap)


@jit_inline
def solve_step(problem: StepProblem, weights: Floats) -> bool:
    """Write the optimum into `weights`, and return whether it differs from `current_weights`.

    At a given Lagrange multiplier of the budget, each weight is its current value clamped to an
    interval. The sum is piecewise linear in the multiplier, so a bracketed Newton iteration finds
    the exact root.
    """
    asset_count, current_weights = len(weights), problem.current_weights
    low, high, min_multiplier, max_multiplier = np.inf, -np.inf, np.inf, -np.inf
    invested, capacity, over_cap_count = 0.0, 0.0, 0
    for i in range(asset_count):
        deviation = current_weights[i] - problem.anchors[i]
        slope = problem.gains[i] - problem.curvatures[i] * deviation
        buy_margin = (
            slope - problem.buy_costs[i] - problem.anchor_costs[i] * (1 if deviation >= 0 else -1)
        )
        sell_margin = (
            slope + problem.sell_costs[i] - problem.anchor_costs[i] * (1 if deviation > 0 else -1)
        )
        high = max(high, buy_margin) if current_weights[i] < problem.upper_bounds[i] else high
        low = min(low, sell_margin) if current_weights[i] > problem.lower_bounds[i] else low
        max_slope = (
            problem.curvatures[i]
            + problem.anchor_costs[i]
            + problem.buy_costs[i]
            + problem.sell_costs[i]
        )
        min_multiplier, max_multiplier = (
            min(min_multiplier, problem.gains[i] - max_slope),
            max(max_multiplier, problem.gains[i] + max_slope),
        )
        invested, capacity = invested + current_weights[i], capacity + problem.upper_bounds[i]
        over_cap_count += current_weights[i] > problem.upper_bounds[i]
        weights[i] = current_weights[i]
    if over_cap_count or abs(invested - 1) > 1e-9:
        low, high = min_multiplier, max_multiplier
    elif high <= low:
        return False
    multiplier = low if capacity <= 1 else (low + high) / 2
    total = 1.0
    for _ in range(MAX_ITERATIONS):
        total, sum_slope = _evaluate_weights(problem, multiplier, weights)
        if abs(total - 1) <= SUM_TOLERANCE * asset_count or capacity <= 1:
            break
        low, high = (multiplier, high) if total > 1 else (low, multiplier)
        guess = multiplier + (total - 1) / sum_slope if sum_slope > 0 else low
        guess = guess if low < guess < high else (low + high) / 2
        if guess == multiplier:
            break
        multiplier = guess
    for i in range(asset_count if total > 1 else 0):
        weights[i] /= total
    return True


@python_or_inlined
def _evaluate_weights(
    problem: StepProblem, multiplier: float, weights: Floats
) -> tuple[float, float]:
    """Write the `weights` at `multiplier`. Return their sum, and minus its derivative."""
    total = sum_slope = 0.0
    for i in range(len(weights)):
        gain, anchor_cost, inverse_curvature = (
            problem.gains[i] - multiplier,
            problem.anchor_costs[i],
            1 / problem.curvatures[i],
        )
        buy_gain, sell_gain = gain - problem.buy_costs[i], gain + problem.sell_costs[i]
        lower = (
            problem.anchors[i]
            + (max(buy_gain - anchor_cost, 0.0) + min(buy_gain + anchor_cost, 0.0))
            * inverse_curvature
        )
        upper = (
            problem.anchors[i]
            + (max(sell_gain - anchor_cost, 0.0) + min(sell_gain + anchor_cost, 0.0))
            * inverse_curvature
        )
        unbounded = min(max(problem.current_weights[i], lower), upper)
        weights[i] = weight = min(max(unbounded, problem.lower_bounds[i]), problem.upper_bounds[i])
        total += weight
        is_interior = (
            (weight == unbounded)
            & (unbounded != problem.current_weights[i])
            & (unbounded != problem.anchors[i])
        )
        sum_slope += inverse_curvature * is_interior
    return total, sum_slope
