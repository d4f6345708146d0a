"""One Anticor expert: weight transfers from winners to laggards, by the paper's "claims"."""

import math

import numpy as np

from ...compiled import Floats, Integers, jit_noinline, python_or_inlined, vector_kernel
from ..simplex import RELATIVE_TIE_TOLERANCE, apply_drift, copy, dot, normalise

# A correlation below this is rounding error.
MIN_CORRELATION = 1e-13
TILE_SIZE = 4
"""The number of assets and of bars whose correlations are computed at once, in registers."""
ROW_ALIGNMENT = 16
"""Rows are padded to a multiple of this, so that no loop over them has a scalar remainder."""


@vector_kernel
def advance_anticor_expert(
    relatives: Floats,
    log_relatives: Floats,
    window: int,
    applies_drift: bool,
    portfolio: Floats,
    returns: Floats,
    next_portfolios: Floats,
) -> None:
    """Write the expert's gross `returns` and `next_portfolios` for each bar of `relatives`.

    `log_relatives` ends at the same bar as `relatives`.
    """
    asset_count = len(portfolio)
    padded_window, padded_width = (
        -(-window // TILE_SIZE) * TILE_SIZE,
        -(-asset_count // ROW_ALIGNMENT) * ROW_ALIGNMENT,
    )
    earlier_window, later_window = (
        np.zeros((padded_window, padded_width)),
        np.zeros((padded_window, padded_width)),
    )
    rows, claims, order = (
        np.zeros((5, padded_width)),
        np.zeros((TILE_SIZE, padded_width)),
        np.arange(asset_count),
    )
    means, scales, reversal_scores, weights, new_weights = (
        rows[0],
        rows[1],
        rows[2],
        rows[3],
        rows[4],
    )
    for t in range(len(relatives)):
        returns[t] = dot(portfolio, relatives[t])
        if applies_drift:
            apply_drift(portfolio, relatives[t])
        stop = len(log_relatives) - len(relatives) + t + 1
        if stop >= 2 * window:
            # A claimant's growth is no higher, so sorting by growth skips half of the pairs.
            _sort_by_growth(log_relatives[stop - window : stop], means, scales, order)
            _standardise_columns(
                log_relatives[stop - 2 * window : stop - window],
                order,
                earlier_window,
                means,
                scales,
            )
            _standardise_columns(
                log_relatives[stop - window : stop], order, later_window, means, scales
            )
            for i in range(asset_count):
                weights[i] = portfolio[order[i]]
            _transfer_weights(
                earlier_window,
                later_window,
                means[:asset_count],
                weights,
                reversal_scores,
                claims,
                new_weights,
            )
            for i in range(asset_count):
                portfolio[order[i]] = new_weights[i]
            normalise(portfolio)
        copy(portfolio, next_portfolios[t])


@jit_noinline
def _sort_by_growth(log_relatives: Floats, sums: Floats, totals: Floats, order: Integers) -> None:
    """Sort `order` by growth with Shellsort; numba's own sort takes seconds to compile."""
    asset_count = len(order)
    for i in range(asset_count):
        sums[i] = 0.0
    for row in range(len(log_relatives)):
        for i in range(asset_count):
            sums[i] += log_relatives[row, i]
    for i in range(asset_count):
        totals[i] = sums[order[i]]  # the previous bar's order is nearly sorted
    gap = asset_count
    while gap > 1:
        gap = gap * 2 // 7 | 1
        for i in range(gap, asset_count):
            total, asset, index = totals[i], order[i], i
            # Ties are broken by column, so the result is independent of the previous order.
            while index >= gap and (
                totals[index - gap] > total
                or (totals[index - gap] == total and order[index - gap] > asset)
            ):
                totals[index], order[index] = totals[index - gap], order[index - gap]
                index -= gap
            totals[index], order[index] = total, asset


@jit_noinline
def _standardise_columns(
    log_relatives: Floats, order: Integers, block: Floats, means: Floats, scales: Floats
) -> None:
    """Fill `block` with the columns in `order`, at mean 0 and norm 1 (0 if constant)."""
    window, padded_width = len(log_relatives), len(means)
    for i in range(padded_width):
        means[i] = scales[i] = 0.0
    for row in range(window):
        for i in range(len(order)):
            block[row, i] = log_relatives[row, np.uint64(order[i])]  # unsigned: no wraparound
        for i in range(padded_width):
            means[i] += block[row, i]
    for i in range(padded_width):
        means[i] /= window
    for row in range(window):
        for i in range(padded_width):
            block[row, i] -= means[i]
            scales[i] += block[row, i] ** 2
    for i in range(padded_width):
        scales[i] = (scales[i] > RELATIVE_TIE_TOLERANCE**2) / math.sqrt(max(scales[i], 1e-300))
    for row in range(window):
        for i in range(padded_width):
            block[row, i] *= scales[i]


@jit_noinline
def _transfer_weights(
    earlier_window: Floats,
    later_window: Floats,
    means: Floats,
    weights: Floats,
    reversal_scores: Floats,
    claims: Floats,
    new_weights: Floats,
) -> None:
    """Write `new_weights`: split each asset's weight among its claimants, itself included."""
    asset_count, padded_width = len(means), len(new_weights)
    for i in range(padded_width):
        reversal_scores[i] = new_weights[i] = 0.0
    for row in range(len(later_window)):
        for i in range(padded_width):
            reversal_scores[i] -= earlier_window[row, i] * later_window[row, i]
    for i in range(padded_width):
        reversal_scores[i] = max(reversal_scores[i], 0.0)
    claimant_count = 0
    for first_asset in range(0, asset_count, TILE_SIZE):
        stop, column_count = min(first_asset + TILE_SIZE, asset_count), claimant_count
        while (
            column_count < asset_count
            and means[column_count] <= means[stop - 1] + RELATIVE_TIE_TOLERANCE
        ):
            column_count += 1
        column_count = -(-column_count // ROW_ALIGNMENT) * ROW_ALIGNMENT
        _correlate_tile(earlier_window, later_window, first_asset, column_count, claims)
        for i in range(first_asset, stop):
            while (
                claimant_count < asset_count
                and means[claimant_count] <= means[i] + RELATIVE_TIE_TOLERANCE
            ):
                claimant_count += 1
            for j in range(claimant_count, column_count):
                claims[i - first_asset, j] = 0.0
            if not _distribute_weight(
                claims[i - first_asset, :column_count],
                reversal_scores,
                reversal_scores[i],
                weights[i],
                new_weights,
            ):
                new_weights[i] += weights[i]


@jit_noinline
def _distribute_weight(
    claims: Floats,
    reversal_scores: Floats,
    reversal_score: float,
    weight: float,
    new_weights: Floats,
) -> bool:
    """Convert correlations to `claims` and split `weight` by them; return whether any exist."""
    total = 0.0
    for j in range(len(claims)):
        claim = claims[j] + reversal_score + reversal_scores[j]
        claims[j] = claim = claim if claims[j] > MIN_CORRELATION else 0.0
        total += claim
    share = weight / total if total else 0.0
    for j in range(len(claims)):
        new_weights[j] += share * claims[j]
    return total > 0


@jit_noinline
def _correlate_tile(
    earlier_window: Floats,
    later_window: Floats,
    first_asset: int,
    column_count: int,
    claims: Floats,
) -> None:
    """Correlate four assets' earlier window with the later window of `column_count` assets."""
    for asset in range(TILE_SIZE):
        for j in range(column_count):
            claims[asset, j] = 0.0
    for row in range(0, len(later_window), TILE_SIZE):
        a, b = (
            _read_tile_column(earlier_window, row, first_asset),
            _read_tile_column(earlier_window, row, first_asset + 1),
        )
        c, d = (
            _read_tile_column(earlier_window, row, first_asset + 2),
            _read_tile_column(earlier_window, row, first_asset + 3),
        )
        for j in range(column_count):
            w, x, y, z = (
                later_window[row, j],
                later_window[row + 1, j],
                later_window[row + 2, j],
                later_window[row + 3, j],
            )
            claims[0, j] += a[0] * w + a[1] * x + a[2] * y + a[3] * z
            claims[1, j] += b[0] * w + b[1] * x + b[2] * y + b[3] * z
            claims[2, j] += c[0] * w + c[1] * x + c[2] * y + c[3] * z
            claims[3, j] += d[0] * w + d[1] * x + d[2] * y + d[3] * z


@python_or_inlined
def _read_tile_column(block: Floats, row: int, asset: int) -> tuple[float, float, float, float]:
    return block[row, asset], block[row + 1, asset], block[row + 2, asset], block[row + 3, asset]
