"""Heuristics that detect input that is not adjusted prices."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..formats import format_truncated_list
from .market_data import DELISTING_DAYS
from .prices import format_timestamp

_MIN_RATIO, _MAX_RATIO = 0.69, 1.8
SPLIT_RANGE = (0.835, 1.44)
"""The price relatives between those of a 5-for-4 split and a 2-for-3 split, less a tolerance."""
MIN_PEER_COUNT = 5


def resembles_ratios(close: np.ndarray) -> bool:
    """Return whether `close` resembles price relatives: near 1, and not persistent like prices."""
    if not ((low := np.fmin.reduce(close)) < 1).any():
        return False
    high = np.fmax.reduce(close)
    straddling = [column[~np.isnan(column)] for column in close.T[(low < 1) & (high > 1)]]
    scattered = [c for c in straddling if np.mean((c - 1) ** 2) < 0.9 * np.mean(np.diff(c) ** 2)]
    return 2 * len(scattered) > int(np.sum(low < high)) and sum(map(len, scattered)) >= 30


def resembles_ohlc(columns: Sequence[np.ndarray]) -> bool:
    """Return whether four adjacent `columns` behave as open, high, low and close, in any order."""
    for index in range(len(columns) - 3 if len(columns) <= 15 else 0):
        bars = np.column_stack(columns[index : index + 4])
        bars = bars[np.isfinite(bars).all(axis=1)]
        if len(bars) < 10:
            continue
        high, low = bars.max(axis=1), bars.min(axis=1)
        extreme_masks = [(bars == extreme[:, None]).mean(axis=0) > 0.98 for extreme in (high, low)]
        inner = bars[:, ~(extreme_masks[0] | extreme_masks[1])]
        if extreme_masks[0].any() and extreme_masks[1].any() and inner.shape[1] == 2:
            rising_fraction = np.mean(inner[:, 0] < inner[:, 1])
            has_narrow_range = np.median(high - low) < 6 * np.median(abs(np.diff(inner[:, 0])))
            if has_narrow_range and 0.15 < rising_fraction < 0.85:
                return True
    return False


def has_mixed_adjustment(values: dict[str, np.ndarray]) -> bool:
    """Return whether the closes in `values` are adjusted and the opens are not, or the reverse."""
    close, opens = values["close"], values["open"]
    low, high = values.get("low", opens * 0.7), values.get("high", opens / 0.7)
    out_of_range = (close < 0.99 * low) | (close > 1.01 * high)
    return int(out_of_range.sum()) > max(5, 0.05 * len(close))


def is_large_jump(ratio: float) -> bool:
    return not _MIN_RATIO <= ratio <= _MAX_RATIO


def is_market_wide(move: float, moves: Sequence[float] | np.ndarray) -> bool:
    """Return whether a crash of the assets with the price relatives `moves` explains `move`."""
    median_move = float(np.median(moves)) if len(moves) >= MIN_PEER_COUNT else 1.0
    max_median = 0.85 if is_large_jump(move) else 0.96
    return 0.55 < median_move < max_median and not is_large_jump(move / median_move)


def find_large_jumps(
    times: np.ndarray, close: np.ndarray, bounds: tuple[float, float] = (_MIN_RATIO, _MAX_RATIO)
) -> np.ndarray:
    """Return the rows at which one asset's price relative is outside `bounds`."""
    ratios = close[1:] / close[:-1]
    if not ratios.size or bounds[0] <= ratios.min() <= ratios.max() <= bounds[1]:
        return np.empty(0, int)
    rows = np.flatnonzero((ratios < bounds[0]) | (ratios > bounds[1])) + 1
    # An asset that relists after a year may have any price.
    jump_rows: np.ndarray = rows[
        (times[rows] - times[rows - 1]) / np.timedelta64(1, "D") <= DELISTING_DAYS
    ]
    return jump_rows


def describe_jumps(jumps: Sequence[tuple[str, np.datetime64, float]]) -> list[str]:
    """Return a note on the `jumps`, each `(asset, time, ratio)`, that are near a split ratio."""
    split_like = [
        f"{asset} {ratio - 1:+.0%} on {format_timestamp(time)}"
        for asset, time, ratio in jumps
        if (magnitude := max(ratio, 1 / ratio)) > 2.8
        or abs(magnitude - 2) < 0.1
        or abs(magnitude - 1.5) < 0.02
    ]
    note = (
        "Jumps that look like splits, so check that prices are adjusted: "
        f"{format_truncated_list(split_like)}."
    )
    return [note] if split_like else []


def describe_suspected_splits(close: pd.DataFrame) -> list[str]:
    """Return notes on suspected splits, for prices declared adjusted or without split data."""
    jumps = []
    for asset, column in zip(close.columns, close.to_numpy().T, strict=True):
        times, prices = close.index.to_numpy()[~np.isnan(column)], column[~np.isnan(column)]
        rows = find_large_jumps(times, prices)
        jumps += [(asset, times[row], prices[row] / prices[row - 1]) for row in rows]
    return describe_jumps(jumps)
