"""The choice of the best and the worst assets by their scores."""

import numpy as np

from ...compiled import Flags, Floats, Integers

COUNT_DECIMALS = 9
"""Rounding keeps 0.07 of 100 assets at 7, although the product is slightly above 7."""


def select_assets(scores: Floats, top: float | None, bottom: float | None) -> tuple[Flags, Flags]:
    """Return masks of the `top` and of the `bottom` assets in each row of `scores`.

    An asset with NaN is in neither. Of assets that tie, the earlier column ranks higher. If the two
    sides would overlap, the top keeps at least half of the assets.

    Args:
        top, bottom: A count, or a fraction of the scored assets, which is rounded up. None means
            all assets for `top`, and none for `bottom`.
    """
    scored_counts = (~np.isnan(scores)).sum(axis=1, keepdims=True)
    top_counts = scored_counts if top is None else _count_assets(top, scored_counts)
    if bottom is None:
        return _mask_highest(scores, top_counts), np.zeros(scores.shape, np.bool_)
    upper_counts = scored_counts - _count_assets(bottom, scored_counts)
    top_counts = np.minimum(top_counts, np.maximum(upper_counts, (scored_counts + 1) // 2))
    is_upper = _mask_highest(scores, np.maximum(upper_counts, top_counts))
    return _mask_highest(scores, top_counts), ~(is_upper | np.isnan(scores))


def _mask_highest(scores: Floats, counts: Integers) -> Flags:
    """Return a mask of the `counts` highest scores in each row. It avoids a slower stable sort."""
    cutoffs = -np.sort(-scores)[np.arange(len(scores))[:, None], np.maximum(counts - 1, 0)]
    is_above, is_tied = scores > cutoffs, scores == cutoffs
    tied_counts = counts - is_above.sum(axis=1, keepdims=True)
    is_highest: Flags = is_above | (is_tied & (is_tied.cumsum(axis=1) <= tied_counts))
    return is_highest


def _count_assets(size: float, scored_counts: Integers) -> Integers:
    if size >= 1:
        return np.minimum(int(size), scored_counts)
    return np.ceil((size * scored_counts).round(COUNT_DECIMALS)).astype(np.int64)
