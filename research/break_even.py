"""The search for the cost rates at which a run's final wealth exceeds its benchmark's."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from ..core.costs import MAX_BPS
from ..core.numerics import find_root

MAX_TESTED_BPS = MAX_BPS - 1.0
SMOOTH_GRID = (0.0, 10.0, 40.0, 160.0, 640.0, MAX_TESTED_BPS)
DENSE_GRID = (*map(float, (0, 1, 2, 5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)), MAX_TESTED_BPS)
TOLERANCE_BPS = 1e-4
TIE_TOLERANCE = 1e-9
"""The largest difference in log wealth that counts as a tie."""
MIN_WEALTH = 1e-30
"""No higher rate is tested once either wealth is below this, since it would soon underflow."""


class BreakEven(NamedTuple):
    bps: float | None
    """The rate at which the two wealths cross: the end of the main range, or else its start."""
    ranges: list[list[float]]
    """The lowest and highest rate of each interval of tested rates at which the run is ahead."""
    max_tested_bps: float
    is_tie: bool


def find_break_even(
    get_wealths: Callable[[float], tuple[float, float]], is_smooth: bool, run_bps: float
) -> BreakEven:
    """Evaluate a grid of cost rates, and refine each sign change of the log excess return.

    Args:
        get_wealths: Maps a cost per side, in basis points, to the final wealths of the run and the
            benchmark.
        is_smooth: Whether both make the same decisions at every rate, so a coarse grid suffices.
        run_bps: The run's cost rate, which is always tested. Its range is the main range.
    """

    def get_margin(bps: float) -> float:
        return compute_log_ratio(*get_wealths(bps)) - TIE_TOLERANCE

    rates = []
    for bps in sorted({*(SMOOTH_GRID if is_smooth else DENSE_GRID), run_bps}):
        rates.append(bps)
        if bps >= run_bps and min(get_wealths(bps)) < MIN_WEALTH:
            break
    ranges, roots = [], []
    for is_ahead, group in groupby(range(len(rates)), lambda index: get_margin(rates[index]) > 0):
        if is_ahead:
            indices = list(group)
            low, low_root = _refine_boundary(get_margin, rates, indices[0], -1)
            high, high_root = _refine_boundary(get_margin, rates, indices[-1], 1)
            ranges.append([low, high])
            if high > low or is_smooth:  # an isolated rate shows no crossing
                roots.append((not low <= run_bps <= high, low, high_root or low_root))
    is_tie = all(abs(compute_log_ratio(*get_wealths(bps))) <= TIE_TOLERANCE for bps in rates)
    return BreakEven(min(roots)[2] if roots else None, ranges, rates[-1], is_tie)


def sample_rates(
    get_wealths: Callable[[float], tuple[float, float]], rates: Sequence[float]
) -> BreakEven:
    """Evaluate only the ascending `rates`, without searching for a crossing."""
    log_ratios = {bps: compute_log_ratio(*get_wealths(bps)) for bps in rates}
    groups = groupby(rates, lambda bps: log_ratios[bps] > TIE_TOLERANCE)
    ahead_rates = [list(group) for is_ahead, group in groups if is_ahead]
    is_tie = all(abs(log_ratio) <= TIE_TOLERANCE for log_ratio in log_ratios.values())
    ranges = [[group[0], group[-1]] for group in ahead_rates]
    return BreakEven(None, ranges, rates[-1], is_tie)


def compute_log_ratio(wealth: float, benchmark_wealth: float) -> float:
    """Return log(wealth / benchmark_wealth), which stays finite if either is 0 or infinite."""
    log_wealth, log_benchmark_wealth = (
        math.log(min(max(value, 1e-300), 1e300)) for value in (wealth, benchmark_wealth)
    )
    return log_wealth - log_benchmark_wealth


def _refine_boundary(
    get_margin: Callable[[float], float], rates: list[float], index: int, direction: int
) -> tuple[float, float | None]:
    """Find the sign change of the margin between `rates[index]` and the next in `direction`.

    Returns:
        The furthest rate that was found to be ahead, a multiple of 0.1 unless it is `rates[index]`,
        and the crossing. The crossing is None if there is no neighbour.
    """
    ahead_bps = rates[index]
    if not 0 <= index + direction < len(rates):
        return ahead_bps, None
    bracket = direction * ahead_bps, direction * rates[index + direction]
    root = find_root(lambda signed: get_margin(abs(signed)), *bracket, TOLERANCE_BPS)
    rounded = math.floor(10 * root) / 10
    is_ahead = rounded > bracket[0] and get_margin(abs(rounded)) > 0
    return abs(rounded) if is_ahead else ahead_bps, abs(root)
