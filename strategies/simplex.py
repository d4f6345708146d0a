"""Operations on portfolios: non-negative vectors that sum to 1."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ..compiled import FASTMATH_FLAGS, Floats, Integers, jit_inline, python_or_inlined
from ..core.config import RunConfig
from ..core.history import History
from ..core.projection import WeightLimits, compute_max_scale, project_within_limits
from ..core.targets import WEIGHT_TOLERANCE

type SolverLimits = float | WeightLimits | None
"""One cap for all assets, limits by asset and group, or None. Weights can sum to 1 within them."""

# Relatives are quotients of prices, so equal moves can differ by rounding. Within this, they tie.
RELATIVE_TIE_TOLERANCE = 1e-13
# A weight within this distance of `max_weight` differs from it by rounding error only.
CAP_TOLERANCE = 1e-14
# The same for `WeightLimits`, as a fraction of a limit.
LIMIT_TOLERANCE = 1e-12


def get_feasible_cap(max_weight: float | None, asset_count: int) -> float | None:
    """Return the upper bound that a projection or solver applies to each weight.

    It is at least `1 / asset_count`, so that a fully invested portfolio exists; `MaxWeight` then
    moves the remaining excess to cash. It is None without a cap: numba compiles a separate
    specialisation for None, which contains none of the capped branches.
    """
    if max_weight is None or max_weight >= 1:
        return None
    return max(float(max_weight), 1 / asset_count)


def get_solver_limits(
    config: RunConfig,
    history: History,
    columns: Integers | None = None,
    *,
    budget: float = 1.0,
    signed: bool = False,
) -> SolverLimits:
    """Return the `Constraints` of `config` as a projection or solver takes them.

    Like `get_feasible_cap`, they are widened until a fully invested portfolio exists.

    Args:
        columns: The assets of `history` that may have a weight; by default, all.
        budget: The factor by which the caller scales the solution.
        signed: Whether the solver may sell short, if `config` allows that.
    """
    constraints = config.constraints
    signed = signed and constraints.allow_short and constraints.max_gross > 1
    if constraints.is_uniform and not signed:
        cap = constraints.largest_cap
        asset_count = len(history.assets if columns is None else columns)
        return get_feasible_cap(cap and cap / budget, asset_count)
    limits = constraints.get_limits(history)
    limits = limits._replace(
        caps=limits.caps / budget, group_caps=limits.group_caps / budget, allow_short=signed
    )
    return limits.widen_to_budget() if columns is None else select_limits(limits, columns)


def select_limits(limits: SolverLimits, columns: Integers) -> SolverLimits:
    """Return `limits` for the assets at `columns`, widened so that those can sum to 1."""
    if isinstance(limits, WeightLimits):
        return limits.select_assets(columns).widen_to_budget()
    return get_feasible_cap(limits, len(columns))


def dispatch_on_limits[Result](
    general: Callable[..., Result],
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Decorate a kernel for one cap, so that `general` is called if it is given `WeightLimits`.

    In a kernel the choice is made by type when compiling, so neither is compiled for the other.
    """

    def add_dispatch(uniform: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(uniform, updated=())
        def call_kernel(*arguments: Any, **keywords: Any) -> Result:
            is_general = isinstance(arguments[-1], WeightLimits)
            return (general if is_general else uniform)(*arguments, **keywords)

        @overload(call_kernel, jit_options={"fastmath": FASTMATH_FLAGS, "forceinline": True})
        def select_kernel(*arguments: Any) -> Callable[..., Result]:
            selected = general if isinstance(arguments[-1], types.BaseNamedTuple) else uniform

            def call_selected(*arguments: Any) -> Result:
                return selected(*arguments)

            return call_selected

        return call_kernel

    return add_dispatch


@dispatch_on_limits(project_within_limits)
@jit_inline
def project_to_simplex(point: Floats, max_weight: float | None = None) -> None:
    """Move `point`, in place, to the nearest portfolio with no weight above `max_weight`.

    Michelot's (1986) method needs no sort: the threshold only rises, and each pass drops the
    entries below it. Starting from `max(point) - budget` needs few passes after a long step.
    Entries that exceed `max_weight` are fixed at it, marked as -inf, and the rest are projected
    again on the remaining budget. `max_weight` must be at least `1 / len(point)`.
    """
    budget, capped_count = 1.0, 0
    while True:
        # Measured from the largest entry, huge steps lose no precision.
        total, max_entry = 0.0, find_max(point)
        for i in range(len(point)):
            point[i] -= max_entry
            total += point[i]
        threshold = max((total - budget) / len(point), -budget)
        previous_support = len(point) + 1
        while True:
            total, support_size = 0.0, 0
            for i in range(len(point)):
                total += point[i] if point[i] > threshold else 0.0
                support_size += point[i] > threshold
            if support_size >= previous_support or support_size == 0:
                break
            previous_support, threshold = support_size, (total - budget) / support_size
        if max_weight is None:
            break
        previous_count = capped_count
        for i in range(len(point)):
            if point[i] - threshold > max_weight + CAP_TOLERANCE:
                point[i] = -np.inf
                capped_count += 1
        if capped_count == previous_count or capped_count == len(point):
            break
        budget = 1 - capped_count * max_weight
    for i in range(len(point)):
        weight = max(point[i] - threshold, 0.0)
        if max_weight is not None:
            weight = max_weight if point[i] == -np.inf else min(weight, max_weight)
        point[i] = weight


@jit_inline
def find_max(values: Floats) -> float:
    """Return the maximum of `values`. It is not vectorised, so four accumulators are pipelined."""
    a = b = c = d = values[0]
    for quad in range(len(values) // 4):
        a, b = max(a, values[4 * quad]), max(b, values[4 * quad + 1])
        c, d = max(c, values[4 * quad + 2]), max(d, values[4 * quad + 3])
    for i in range(len(values) // 4 * 4, len(values)):
        a = max(a, values[i])
    return float(max(max(a, b), max(c, d)))


@jit_inline
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@jit_inline
def combine_rows(coefficients: Floats, rows: Floats, total: Floats) -> None:
    """Write `coefficients @ rows` into `total`."""
    row_count = len(rows)
    for i in range(len(total)):
        total[i] = 0.0
    # Four rows at a time: the loop is bound by reading and writing `total`.
    for row in range(0, row_count - 3, 4):
        a, b, c, d = (
            coefficients[row],
            coefficients[row + 1],
            coefficients[row + 2],
            coefficients[row + 3],
        )
        for i in range(len(total)):
            partial_sum = a * rows[row, i] + b * rows[row + 1, i]
            total[i] += partial_sum + c * rows[row + 2, i] + d * rows[row + 3, i]
    for row in range(row_count - row_count % 4, row_count):
        a = coefficients[row]
        for i in range(len(total)):
            total[i] += a * rows[row, i]


@jit_inline
def normalise(values: Floats) -> None:
    """Scale `amounts` to sum to 1, in place."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    for i in range(len(values)):
        values[i] /= total


@jit_inline
def apply_drift(portfolio: Floats, relatives: Floats) -> None:
    """Update `portfolio`, in place, to its weights after a bar of `relatives` without trading."""
    for i in range(len(portfolio)):
        portfolio[i] *= relatives[i]
    normalise(portfolio)


@jit_inline
def softmax(scores: Floats, portfolio: Floats) -> None:
    """Write weights in proportion to exp(scores)."""
    max_entry = find_max(scores)
    for i in range(len(scores)):
        portfolio[i] = math.exp(scores[i] - max_entry)
    normalise(portfolio)


@jit_inline
def copy(source: Floats, target: Floats) -> None:
    """Copy `source` into `target`. Slice assignment is equivalent, but is slow to compile."""
    for i in range(len(source)):
        target[i] = source[i]


def uniform(asset_count: int) -> Floats:
    return np.full(asset_count, 1 / asset_count)


@jit_inline
def cap_weights(weights: Floats, max_weight: float) -> float:
    """Distribute the excess over `max_weight` pro rata among the other non-zero `weights`.

    A weight of at most `WEIGHT_TOLERANCE` is a solver's rounding error, and counts as zero.

    Returns:
        The excess that remains once every non-zero weight equals `max_weight`.
    """
    excess = 0.0
    for _ in range(len(weights) + 1):
        excess = uncapped_total = 0.0
        for i in range(len(weights)):
            excess += max(weights[i] - max_weight, 0.0)
            weights[i] = min(weights[i], max_weight)
            uncapped_total += weights[i] * (WEIGHT_TOLERANCE < weights[i] < max_weight)
        if excess == 0 or uncapped_total == 0:
            break
        for i in range(len(weights)):
            if WEIGHT_TOLERANCE < weights[i] < max_weight:
                weights[i] *= 1 + excess / uncapped_total
    return excess


@python_or_inlined
def _enforce_limits(portfolio: Floats, limits: WeightLimits) -> None:
    gross = 0.0
    for i in range(len(portfolio)):
        gross += abs(portfolio[i])
    if min(compute_max_scale(portfolio, limits), limits.max_gross / gross) < 1 - LIMIT_TOLERANCE:
        project_within_limits(portfolio, limits)


@dispatch_on_limits(_enforce_limits)
@jit_inline
def enforce_cap(portfolio: Floats, max_weight: float) -> None:
    """Make `portfolio` a feasible start for a solver: within `max_weight`, with a sum of 1.

    Zero weights stay zero if the others can absorb the excess, which keeps a warm start sparse.
    """
    if cap_weights(portfolio, max_weight) > CAP_TOLERANCE:
        project_to_simplex(portfolio, max_weight)


@python_or_inlined
def _compute_limited_capacity(portfolio: Floats, limits: WeightLimits) -> float:
    capacity = 0.0
    for group in range(len(limits.group_caps)):
        cap_total = 0.0
        for i in limits.order[limits.group_starts[group] : limits.group_starts[group + 1]]:
            cap_total += limits.caps[i] if portfolio[i] > WEIGHT_TOLERANCE else 0.0
        capacity += min(cap_total, limits.group_caps[group])
    return capacity


@dispatch_on_limits(_compute_limited_capacity)
@python_or_inlined
def compute_held_capacity(portfolio: Floats, max_weight: float) -> float:
    """Return the largest total weight that the assets held in `portfolio` may have."""
    holding_count = 0
    for i in range(len(portfolio)):
        holding_count += portfolio[i] > WEIGHT_TOLERANCE
    return holding_count * max_weight
