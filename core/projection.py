"""The nearest portfolio within caps by asset, limits by group and a limit on turnover.

Each projection minimises `sum((weights - targets)**2 / scales)` under the limits on weights and two
more, on the total bought and the total sold. Given the Lagrange multipliers, each weight has a
closed form, so nested searches find the multipliers: of buying, of selling, and of each group.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled import (
    Floats,
    Integers,
    allocating_kernel,
    jit_noinline,
    python_or_inlined,
    vector_kernel,
)
from .root_search import advance_search, start_search
from .targets import SUM_TOLERANCE, WEIGHT_TOLERANCE

# An outer search must tolerate the error of the inner ones. Holdings are below a cap by the sizer's
# cash reserve, and a tolerance under that would start long searches on flat functions.
GROUP_TOLERANCE, SELL_TOLERANCE, BUY_TOLERANCE = 1e-12, 1e-11, 4e-11
ROUNDING_ERROR = 2e-15
"""The error of a weight, as a fraction of the multipliers."""
# The rows of a problem, whose columns are the assets in `WeightLimits.order`.
TARGETS, SCALES, HOLDINGS, LOWER_BOUNDS, UPPER_BOUNDS, WEIGHTS = range(6)


class WeightLimits(NamedTuple):
    """The limits on the absolute weights of one universe. An absent limit is infinite."""

    caps: Floats
    groups: Integers
    """Each asset's index in `group_caps`."""
    group_caps: Floats
    max_gross: float
    allow_short: bool
    order: Integers
    """The assets, sorted by group."""
    group_starts: Integers
    """The index in `order` at which each group starts, followed by the number of assets."""

    @classmethod
    def from_groups(
        cls, caps: Floats, groups: Integers, group_caps: Floats, max_gross: float, allow_short: bool
    ) -> WeightLimits:
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(len(group_caps) + 1))
        return cls(caps, groups, group_caps, float(max_gross), bool(allow_short), order, starts)

    @property
    def capacity(self) -> float:
        """The largest gross weight that `caps` and `group_caps` allow."""
        cap_totals = np.bincount(self.groups, self.caps, len(self.group_caps))
        return float(np.minimum(cap_totals, self.group_caps).sum())

    def select_assets(self, columns: Integers) -> WeightLimits:
        caps, groups = self.caps[columns], self.groups[columns]
        return self.from_groups(caps, groups, self.group_caps, self.max_gross, self.allow_short)

    def widen_to_budget(self) -> WeightLimits:
        """Return the limits scaled up, if necessary, so that weights can sum to 1."""
        if (capacity := self.capacity) >= 1:
            return self
        if capacity == 0:
            return self._replace(
                caps=np.full_like(self.caps, np.inf), group_caps=self.group_caps + 1
            )
        return self._replace(caps=self.caps / capacity, group_caps=self.group_caps / capacity)


@jit_noinline
def compute_max_scale(weights: Floats, limits: WeightLimits) -> float:
    """Return the largest multiple of `weights` that is within the caps of assets and groups."""
    max_scale = math.inf
    for group in range(len(limits.group_caps)):
        gross = 0.0
        for i in limits.order[limits.group_starts[group] : limits.group_starts[group + 1]]:
            weight = abs(weights[i])
            gross += weight
            if weight > 0:
                max_scale = min(max_scale, limits.caps[i] / weight)
        if gross > 0:
            max_scale = min(max_scale, limits.group_caps[group] / gross)
    return max_scale


@allocating_kernel
def redistribute_excess(weights: Floats, limits: WeightLimits) -> float:
    """Move the excess over `limits` pro rata to the other non-zero `weights` of the same sign.

    This is the nearest portfolio when each squared change is divided by the absolute weight. If the
    two sides compete for the capacity of their groups, they shrink in proportion.

    Returns:
        The gross weight that no asset could take.
    """
    problem = np.zeros((WEIGHTS + 1, len(weights)))
    long_total = short_total = long_capacity = short_capacity = capacity = 0.0
    for group in range(len(limits.group_caps)):
        long_caps = short_caps = 0.0
        for k in range(limits.group_starts[group], limits.group_starts[group + 1]):
            weight, cap = weights[limits.order[k]], limits.caps[limits.order[k]]
            cap = cap if abs(weight) > WEIGHT_TOLERANCE else min(cap, abs(weight))
            problem[TARGETS, k], problem[SCALES, k] = weight, abs(weight)
            if weight > 0:
                problem[UPPER_BOUNDS, k] = cap
                long_total, long_caps = long_total + weight, long_caps + cap
            else:
                problem[LOWER_BOUNDS, k] = -cap
                short_total, short_caps = short_total - weight, short_caps + cap
        long_capacity += min(long_caps, limits.group_caps[group])
        short_capacity += min(short_caps, limits.group_caps[group])
        capacity += min(long_caps + short_caps, limits.group_caps[group])
    gross = long_total + short_total
    invested = min(min(long_total, long_capacity) + min(short_total, short_capacity), capacity)
    bought = max(invested * long_total / gross, invested - min(short_total, short_capacity))
    bought = min(bought, long_total, long_capacity)
    _solve_problem(problem, limits, math.inf, bought, invested - bought, True, weights)
    return gross - invested


@allocating_kernel
def limit_turnover(
    weights: Floats, holdings: Floats, max_turnover: float, limits: WeightLimits
) -> bool:
    """Move `weights` to the nearest portfolio within `limits` and `max_turnover` of `holdings`.

    Turnover, with cash included, is the larger of the total bought and the total sold.

    Returns:
        Whether `limits` required more than `max_turnover`. The turnover is then the least possible.
    """
    problem = np.empty((WEIGHTS + 1, len(weights)))
    for k, i in enumerate(limits.order):
        problem[TARGETS, k], problem[SCALES, k], problem[HOLDINGS, k] = weights[i], 1.0, holdings[i]
        problem[LOWER_BOUNDS, k] = -limits.caps[i] if limits.allow_short else 0.0
        problem[UPPER_BOUNDS, k] = limits.caps[i]
    turnover = max(_compute_min_turnover(problem, limits), max_turnover)
    _solve_problem(problem, limits, limits.max_gross, turnover, turnover, False, weights)
    return turnover > max_turnover + SUM_TOLERANCE


@allocating_kernel
def project_within_limits(point: Floats, limits: WeightLimits) -> None:
    """Move `point` to the nearest long-only portfolio within `limits` that sums to 1."""
    # No weight is above 1, so a gap above 1 between sorted entries has the effect of a gap of 1.
    # Closing the gaps keeps the precision after a huge step.
    previous_entry, level = -math.inf, 0.0
    for rank, i in enumerate(np.argsort(-point)):
        level -= min(previous_entry - point[i], 1.0) if rank else 0.0
        previous_entry, point[i] = point[i], level
    problem = np.zeros((WEIGHTS + 1, len(point)))
    for k, i in enumerate(limits.order):
        problem[TARGETS, k], problem[SCALES, k] = point[i], 1.0
        problem[UPPER_BOUNDS, k] = limits.caps[i]
    # An asset has at most its weight in the projection at which its group is at the cap.
    for group in range(len(limits.group_caps)):
        start, stop = limits.group_starts[group], limits.group_starts[group + 1]
        if problem[UPPER_BOUNDS, start:stop].sum() > limits.group_caps[group]:
            _shift_to_total(problem, start, stop, limits.group_caps[group])
            for k in range(start, stop):
                problem[UPPER_BOUNDS, k] = problem[WEIGHTS, k]
    _shift_to_total(problem, 0, len(point), 1.0)
    for k, i in enumerate(limits.order):
        point[i] = problem[WEIGHTS, k]


@jit_noinline
def _shift_to_total(problem: Floats, start: int, stop: int, total: float) -> None:
    """Write the weights of the columns `start` to `stop`, shifted equally to sum to `total`."""
    search = start_search(0.0, -math.inf)
    while not search.is_done:
        excess = _write_weights(problem, start, stop, search.point, 0.0, 0.0) - total
        # After the groups' searches, the largest possible sum can be below 1 by their errors.
        tolerance = ROUNDING_ERROR * (stop - start) * (1 + abs(search.point))
        search = advance_search(search, excess, tolerance, float(stop - start))


@python_or_inlined
def _compute_min_turnover(problem: Floats, limits: WeightLimits) -> float:
    """Return the least turnover that brings the holdings within `limits`.

    Exposure above a limit is removed by selling long positions or by covering short ones.
    """
    bought = sold = min_bought = min_sold = excess = long_total = short_total = 0.0
    for group in range(len(limits.group_caps)):
        longs = shorts = 0.0
        for k in range(limits.group_starts[group], limits.group_starts[group + 1]):
            holding = problem[HOLDINGS, k]
            weight = min(max(holding, problem[LOWER_BOUNDS, k]), problem[UPPER_BOUNDS, k])
            bought, sold = bought + max(weight - holding, 0.0), sold + max(holding - weight, 0.0)
            longs, shorts = longs + max(weight, 0.0), shorts + max(-weight, 0.0)
        group_excess = max(longs + shorts - limits.group_caps[group], 0.0)
        min_bought += max(group_excess - longs, 0.0)
        min_sold += max(group_excess - shorts, 0.0)
        excess += group_excess
        long_total, short_total = long_total + longs, short_total + shorts
    excess = max(excess, long_total + short_total - limits.max_gross)
    return max(
        bought + max(min_bought, excess - long_total),
        sold + max(min_sold, excess - short_total),
        (bought + sold + excess) / 2,
    )


@vector_kernel
def _solve_problem(
    problem: Floats,
    limits: WeightLimits,
    max_gross: float,
    buy_limit: float,
    sell_limit: float,
    is_exact: bool,
    weights: Floats,
) -> None:
    """Write the optimal `weights`. If `is_exact`, the totals bought and sold equal their limits."""
    minimum, slope = -math.inf if is_exact else 0.0, 0.0
    for k in range(len(weights)):
        slope += problem[SCALES, k]
    penalties, sell_penalty, bought = np.zeros(len(limits.group_caps) + 1), 0.0, 0.0
    buying = start_search(0.0, minimum)
    while not buying.is_done:
        selling = start_search(sell_penalty, minimum)
        while not selling.is_done:
            sell_penalty = selling.point
            _limit_exposure(
                problem, limits, max_gross, buying.point, sell_penalty, slope, penalties
            )
            bought = sold = 0.0
            for k in range(len(weights)):
                bought += max(problem[WEIGHTS, k] - problem[HOLDINGS, k], 0.0)
                sold += max(problem[HOLDINGS, k] - problem[WEIGHTS, k], 0.0)
            tolerance = _scale_tolerance(SELL_TOLERANCE, buying.point, sell_penalty)
            selling = advance_search(selling, sold - sell_limit, tolerance, slope)
        tolerance = _scale_tolerance(BUY_TOLERANCE, buying.point, sell_penalty)
        buying = advance_search(buying, bought - buy_limit, tolerance, slope)
    for k, i in enumerate(limits.order):
        weights[i] = problem[WEIGHTS, k]


@python_or_inlined
def _scale_tolerance(tolerance: float, buy_penalty: float, sell_penalty: float) -> float:
    """Return `tolerance`, widened for the rounding error that large multipliers cause."""
    rounding_error = ROUNDING_ERROR * (abs(buy_penalty) + abs(sell_penalty))
    return tolerance * (1 + rounding_error / GROUP_TOLERANCE)


@jit_noinline
def _limit_exposure(
    problem: Floats,
    limits: WeightLimits,
    max_gross: float,
    buy_penalty: float,
    sell_penalty: float,
    slope: float,
    penalties: Floats,
) -> None:
    """Write the weights at the least `penalties` that meet each group's cap, and then `max_gross`.

    `penalties` has an entry for each group and a last one for all assets, and is the warm start.
    An asset pays the larger of its group's and the last.
    """
    starts, group_count = limits.group_starts, len(limits.group_caps)
    tolerance = _scale_tolerance(GROUP_TOLERANCE, buy_penalty, sell_penalty)
    total = gross = 0.0
    for group in range(group_count):
        start, stop = starts[group], starts[group + 1]
        search = start_search(penalties[group], 0.0)
        while not search.is_done:
            gross = _write_weights(problem, start, stop, buy_penalty, sell_penalty, search.point)
            search = advance_search(search, gross - limits.group_caps[group], tolerance, slope)
        penalties[group], total = search.point, total + gross
    if total > max_gross + SELL_TOLERANCE:
        search = start_search(penalties[group_count], 0.0)
        while not search.is_done:
            total = 0.0
            for group in range(group_count):
                start, stop = starts[group], starts[group + 1]
                penalty = max(search.point, penalties[group])
                total += _write_weights(problem, start, stop, buy_penalty, sell_penalty, penalty)
            search = advance_search(search, total - max_gross, 4 * tolerance, slope)
        penalties[group_count] = search.point


@jit_noinline
def _write_weights(
    problem: Floats, start: int, stop: int, buy_penalty: float, sell_penalty: float, penalty: float
) -> float:
    """Write the optimal weights of the columns `start` to `stop`. Return their absolute sum."""
    targets, scales = problem[TARGETS, start:stop], problem[SCALES, start:stop]
    lower, upper = problem[LOWER_BOUNDS, start:stop], problem[UPPER_BOUNDS, start:stop]
    holdings, weights = problem[HOLDINGS, start:stop], problem[WEIGHTS, start:stop]
    gross = 0.0
    for k in range(len(weights)):
        threshold = scales[k] * penalty
        floor = _shrink_weight(targets[k] - scales[k] * buy_penalty, threshold, lower[k], upper[k])
        ceiling = _shrink_weight(
            targets[k] + scales[k] * sell_penalty, threshold, lower[k], upper[k]
        )
        weights[k] = weight = floor if floor > holdings[k] else min(ceiling, holdings[k])
        gross += abs(weight)
    return gross


@python_or_inlined
def _shrink_weight(weight: float, threshold: float, lower: float, upper: float) -> float:
    """Move `weight` towards 0 by `threshold`, and clip it to its bounds."""
    return min(max(weight - min(max(weight, -threshold), threshold), lower), upper)
