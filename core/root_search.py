"""A safeguarded secant search for the root of a decreasing function.

The caller evaluates the function, because numba does not cache a kernel that takes another kernel
as an argument. On a piecewise linear function, the search ends at the exact root.
"""

import math
from typing import NamedTuple

from ..compiled import python_or_inlined

MAX_EVALUATIONS = 200
MAX_SECANT_GROWTH, FLAT_GROWTH = 1000.0, 8.0
"""Until the root is bracketed, the ratio of a step to the previous one."""


class RootSearch(NamedTuple):
    point: float
    """Where to evaluate next. Once `is_done`, it is the root, and was evaluated last."""
    is_done: bool
    minimum: float
    low: float
    high: float
    previous_point: float
    previous_value: float
    previous_step: float
    older_step: float
    evaluation_count: int


@python_or_inlined
def start_search(point: float, minimum: float) -> RootSearch:
    """Start at `point`. The search ends at `minimum` if the function is negative there."""
    return RootSearch(point, False, minimum, -math.inf, math.inf, point, 0.0, math.inf, math.inf, 0)


@python_or_inlined
def advance_search(
    search: RootSearch, value: float, tolerance: float, initial_slope: float
) -> RootSearch:
    """Return the next state, given the function's `value` at `search.point`.

    Args:
        tolerance: The largest absolute `value` at a root.
        initial_slope: An estimate of minus the derivative, for the first step.
    """
    point, is_first = search.point, search.evaluation_count == 0
    low, high = (point, search.high) if value > 0 else (search.low, point)
    slope = initial_slope if is_first else 0.0
    if point != search.previous_point:
        slope = (search.previous_value - value) / (point - search.previous_point)
    step = abs(value) / slope if slope > 0 else math.inf
    is_bracketed = high - low < math.inf
    if not is_bracketed:
        step = min(step, (MAX_SECANT_GROWTH if slope > 0 else FLAT_GROWTH) * search.previous_step)
    next_point = max(point + math.copysign(step, value), search.minimum)
    if is_bracketed and not (low < next_point < high and step < search.older_step / 2):
        next_point, step = (low + high) / 2, (high - low) / 2
    is_done = (
        not abs(value) > tolerance
        or (value < 0 and point <= search.minimum)
        or (is_bracketed and not low < next_point < high)
        or search.evaluation_count == MAX_EVALUATIONS
    )
    return RootSearch(
        point if is_done else next_point,
        is_done,
        search.minimum,
        low,
        high,
        point,
        value,
        step,
        search.previous_step,
        search.evaluation_count + 1,
    )
