"""Pattern-matching experts, which optimise over the bars that followed similar past windows."""

import math

import numpy as np

from ...compiled import Floats, Integers, kernel, python_or_inlined, vector_kernel
from ..simplex import RELATIVE_TIE_TOLERANCE, SolverLimits, copy
from .log_optimal import maximise_growth
from .screening import MIN_SCREENED_ASSETS, MIN_SCREENED_BARS, maximise_screened_growth, update_sums

# The unit of an expert's threshold: a distance, a share of past bars, a count, or a correlation.
WITHIN_RADIUS, NEAREST_SHARE, NEAREST, CORRELATED = range(4)
TILE_BARS = 512
"""The earlier bars that are compared together, so that each is read from memory once a call."""


@kernel
def compute_expert_weights(
    relatives: Floats,
    asset_returns: Floats,
    start: int,
    window: int,
    method: int,
    thresholds: Floats,
    limits: SolverLimits,
    solutions: Floats,
    expert_weights: Floats,
) -> None:
    """Write, for each bar from `start` on, the portfolio of each expert that has this `window`.

    `asset_returns` is the relatives less 1, with a row per asset. `thresholds` has an entry per
    expert, from the loosest to the strictest; `solutions` has their last optima, as warm starts.
    `expert_weights` has shape (bars, experts, assets). A `window` of 0 matches every bar. No weight
    is outside `limits`.
    """
    stop, asset_count = start + len(expert_weights), relatives.shape[1]
    # Row t compares bar `first_compared + t` with each earlier bar.
    first_compared = max(start - window + 1, 0) if window else stop
    pairs = np.zeros((stop - first_compared, stop))
    means, scales = np.empty(stop + 1), np.empty(stop + 1)
    distances, ranked, matches = np.empty(stop), np.empty(stop), np.empty(stop, np.int64)
    uses_correlation = method == CORRELATED
    if uses_correlation:
        _compute_window_statistics(asset_returns, window, stop, means, scales)
    _compare_bars(asset_returns, first_compared, uses_correlation, pairs)
    # Screening is faster only if its sums are shared: by several experts, or by consecutive bars.
    may_screen = limits is None and asset_count >= MIN_SCREENED_ASSETS
    may_screen &= len(thresholds) > 1 or window == 0
    sums, is_summed = np.zeros((2, asset_count)), np.zeros(stop, np.bool_)

    for t in range(start, stop):
        bar_count = t + 1
        if may_screen and window:
            sums, is_summed = np.zeros((2, asset_count)), np.zeros(stop, np.bool_)
        has_history = bar_count > window + 1
        if has_history:
            _sum_pairs(pairs[: max(bar_count - first_compared, 0)], window, bar_count, distances)
            if uses_correlation:
                _convert_to_correlations(
                    window * asset_count, window, bar_count, means, scales, distances
                )
            copy(distances[:bar_count], ranked)
        match_count = unranked_count = bar_count
        # Screening starts from the strictest expert, so that each adds bars to the sums.
        step = -1 if may_screen else 1
        for index in range(len(thresholds)):
            expert = len(thresholds) - 1 - index if may_screen else index
            previous_count = match_count if index else -1
            if not has_history:
                match_count = 0
            elif method in (NEAREST, NEAREST_SHARE):
                requested_count = (
                    thresholds[expert] if method == NEAREST else thresholds[expert] * bar_count
                )
                match_count = min(int(requested_count), bar_count)
                if match_count:
                    cutoff = _select_rank(ranked, unranked_count, match_count - 1)
                    _select_matches(distances, bar_count, cutoff, match_count, matches)
                    unranked_count = bar_count if may_screen else match_count
            else:
                cutoff = -thresholds[expert] if uses_correlation else thresholds[expert] ** 2
                match_count = _select_matches(distances, bar_count, cutoff, bar_count, matches)

            if match_count == 0:
                for i in range(asset_count):
                    expert_weights[t - start, expert, i] = 1 / asset_count
                continue
            if match_count == previous_count:
                copy(solutions[expert - step], solutions[expert])
            elif may_screen and match_count >= MIN_SCREENED_BARS:
                update_sums(relatives, matches[:match_count], is_summed, sums)
                maximise_screened_growth(
                    asset_returns, matches[:match_count], sums, solutions[expert]
                )
            else:
                maximise_growth(relatives, matches[:match_count], solutions[expert], limits)
            copy(solutions[expert], expert_weights[t - start, expert])


@python_or_inlined
def _compare_bars(
    asset_returns: Floats, first_bar: int, uses_correlation: bool, pairs: Floats
) -> None:
    """Add to row t the inner products or squared distances of bar `first_bar + t`."""
    asset_count = len(asset_returns)
    for start in range(0, pairs.shape[1], TILE_BARS):
        # Four assets at a time: the loop is bound by reading and writing `totals`.
        for asset in range(0, asset_count - 3, 4):
            a, b = asset_returns[asset, start:], asset_returns[asset + 1, start:]
            c, d = asset_returns[asset + 2, start:], asset_returns[asset + 3, start:]
            for t in range(max(start - first_bar, 0), len(pairs)):
                latest = first_bar + t - start
                latest_a, latest_b, latest_c, latest_d = a[latest], b[latest], c[latest], d[latest]
                totals = pairs[t, start:]
                for bar in range(min(TILE_BARS, latest)):
                    total = totals[bar] + _compare_returns(latest_a, a[bar], uses_correlation)
                    total += _compare_returns(latest_b, b[bar], uses_correlation)
                    total += _compare_returns(latest_c, c[bar], uses_correlation)
                    totals[bar] = total + _compare_returns(latest_d, d[bar], uses_correlation)
    for asset in range(asset_count - asset_count % 4, asset_count):
        returns = asset_returns[asset]
        for t in range(len(pairs)):
            latest_return = returns[first_bar + t]
            for bar in range(first_bar + t):
                pairs[t, bar] += _compare_returns(latest_return, returns[bar], uses_correlation)


@python_or_inlined
def _compare_returns(latest_return: float, past_return: float, uses_correlation: bool) -> float:
    return (
        latest_return * past_return
        if uses_correlation
        else (latest_return - past_return) * (latest_return - past_return)
    )


@python_or_inlined
def _sum_pairs(pairs: Floats, window: int, bar_count: int, distances: Floats) -> None:
    """Compare each bar's preceding window with the latest; bars without one get infinity."""
    for bar in range(bar_count):
        distances[bar] = math.inf if bar < window else 0.0
    candidates = distances[window:bar_count]
    for lag in range(1, window + 1):
        lagged = pairs[len(pairs) - lag, window - lag :]
        for bar in range(len(candidates)):
            candidates[bar] += lagged[bar]


@vector_kernel
def _compute_window_statistics(
    asset_returns: Floats, window: int, stop: int, means: Floats, scales: Floats
) -> None:
    """Write the mean and inverse centred norm (NaN if constant) of the window before each bar."""
    sums, squares = np.zeros(stop), np.zeros(stop)
    for asset in range(len(asset_returns)):
        for bar in range(stop):
            sums[bar] += asset_returns[asset, bar]
            squares[bar] += asset_returns[asset, bar] ** 2
    cell_count = window * len(asset_returns)
    for bar in range(window, stop + 1):
        total = square = 0.0
        for lag in range(1, window + 1):
            total += sums[bar - lag]
            square += squares[bar - lag]
        means[bar] = total / cell_count
        spread = square - total * means[bar]
        varies = spread > RELATIVE_TIE_TOLERANCE * (square + cell_count * RELATIVE_TIE_TOLERANCE)
        scales[bar] = 1 / math.sqrt(spread) if varies else math.nan


@python_or_inlined
def _convert_to_correlations(
    cell_count: int, window: int, bar_count: int, means: Floats, scales: Floats, distances: Floats
) -> None:
    """Convert the inner products in `distances` to negated correlations, so smaller is nearer."""
    for bar in range(window, bar_count):
        distances[bar] = (
            (cell_count * means[bar_count] * means[bar] - distances[bar])
            * scales[bar_count]
            * scales[bar]
        )


@python_or_inlined
def _select_matches(
    distances: Floats, bar_count: int, cutoff: float, max_count: int, matches: Integers
) -> int:
    """Write the bars within `cutoff` into `matches`, and return their count.

    Above `max_count`, the latest bars that are exactly at `cutoff` are dropped.
    """
    match_count = 0
    for bar in range(bar_count):
        matches[match_count] = bar
        match_count += distances[bar] <= cutoff
    index = match_count
    while match_count > max_count:
        index -= 1
        if distances[matches[index]] == cutoff:
            match_count -= 1
            matches[index] = matches[match_count]
    return match_count


@python_or_inlined
def _select_rank(values: Floats, count: int, rank: int) -> float:
    """Return the value of `rank` among the first `count`, moving smaller values before it."""
    low, high = 0, count
    while True:
        pivot = values[(low + high) // 2]
        below = _partition_values(values, low, high, pivot)
        if rank < below:
            high = below
            continue
        low = _partition_values(values, below, high, np.nextafter(pivot, math.inf))
        if rank < low or pivot == math.inf:
            return float(pivot)


@python_or_inlined
def _partition_values(values: Floats, low: int, high: int, pivot: float) -> int:
    """Move the values below `pivot` to the front, without a branch to mispredict."""
    for index in range(low, high):
        value = values[index]
        values[index] = values[low]
        values[low] = value
        low += value < pivot
    return low
