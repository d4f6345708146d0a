"""Detection of split-like price jumps: unexplained ones raise an error, others get a note."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...core.price_checks import (
    SPLIT_RANGE,
    describe_jumps,
    find_large_jumps,
    is_large_jump,
    is_market_wide,
)
from ...core.prices import format_timestamp
from ...errors import DataError
from ..tables.load_options import Period
from ..tables.series import AssetSeries
from .evidence import compute_on_tick_fraction, compute_overnight_moves, estimate_volatility

_WINDOW_BARS = 20
VOLUME_SURGE_FACTOR = 3.0  # multiple of median dollar volume, which a split leaves unchanged
_OUTLIER_THRESHOLD = 5.0  # standard deviations
_FRACTIONAL_OUTLIER_THRESHOLD = 8.0  # real moves of this size are far more common
_FRACTIONAL_RATIOS = (Fraction(5, 2), Fraction(5, 3), Fraction(4, 3), Fraction(5, 4))
_MIN_PRICE_CHANGES = 4  # excludes toy data such as 10, 10, 20, 20
_MAX_GAP_MULTIPLE = 5  # a long weekend is not a halt
_MAX_REPORTED_JUMPS = 5


class JumpContext(NamedTuple):
    """Information from the file or the user about one asset's jumps."""

    adjusted: bool = False
    """Whether the prices are split-adjusted, so that every jump is a real return."""
    user_split_times: Sequence[np.datetime64] = ()
    suspect_intervals: Sequence[tuple[np.datetime64, np.datetime64]] = ()
    """Intervals around listed splits for which the prices have no jump on the listed date."""


def check_jumps(assets: Sequence[tuple[AssetSeries, JumpContext]], period: Period) -> list[str]:
    """Raise `DataError` for unexplained splits, and return notes on the jumps accepted as real."""
    series_by_file = defaultdict(list)
    for series, _ in assets:
        series_by_file[series.origin].append(series)
    adjusted_files: dict[str, bool] = {}
    accepted, unexplained = [], []
    for series, context in assets:
        times, close = series.timestamps.local, series.values["close"]
        for row in find_large_jumps(times, close, SPLIT_RANGE).tolist():
            time, move = times[row], close[row] / close[row - 1]
            if not period.contains(times[row - 1 : row + 1]).all():
                continue
            if any(times[row - 1] < split_time <= time for split_time in context.user_split_times):
                continue
            if series.origin not in adjusted_files:
                adjusted_files[series.origin] = _is_mostly_adjusted(series_by_file[series.origin])
            is_suspect = any(start < time < end for start, end in context.suspect_intervals)
            is_explained = (context.adjusted or adjusted_files[series.origin]) and not is_suspect
            ratio = None if is_explained else _detect_split(series, row)
            if ratio and (
                is_large_jump(move) or not is_market_wide(move, _list_moves(assets, time))
            ):
                unexplained.append((series, row, ratio))
            elif is_large_jump(move):
                accepted.append((series.asset, time, move))
    if unexplained:
        raise _make_split_error(unexplained)
    return describe_jumps(accepted)


def _list_moves(
    assets: Sequence[tuple[AssetSeries, JumpContext]], time: np.datetime64
) -> list[float]:
    """Return the price relatives of the `assets` that have a bar at `time`."""
    return [
        series.values["close"][row] / series.values["close"][row - 1]
        for series, _ in assets
        for row in np.flatnonzero(series.timestamps.local[1:] == time) + 1
    ]


def _get_quoted_closes(series: AssetSeries) -> np.ndarray:
    return series.values.get("as_traded", series.values["close"])


def _is_mostly_adjusted(assets: list[AssetSeries]) -> bool:
    """Return whether most of `assets` start with off-tick prices, which implies adjustment."""
    starts = (_get_quoted_closes(series)[:_WINDOW_BARS] for series in assets)
    off_tick_count = sum(compute_on_tick_fraction(closes) < 0.5 for closes in starts)
    return len(assets) > 4 and 2 * off_tick_count > len(assets)


def _detect_split(series: AssetSeries, row: int) -> str | None:
    """Return the --split ratio that matches the move into `row`, or None if the move is real."""
    start, stop = max(row - _WINDOW_BARS, 0), row + _WINDOW_BARS
    values = {name: numbers[start:stop] for name, numbers in series.values.items()}
    quoted, jump_index = _get_quoted_closes(series)[start:stop], row - start
    on_tick_fraction = compute_on_tick_fraction(quoted[:jump_index])
    if np.isnan(on_tick_fraction):
        on_tick_fraction = compute_on_tick_fraction(quoted[jump_index:])
    if not on_tick_fraction > 0.7:
        return None
    if "volume" in values:
        dollar_volume = values["volume"] * quoted
        prior = dollar_volume[:jump_index][dollar_volume[:jump_index] > 0]
        if prior.size and dollar_volume[jump_index] > VOLUME_SURGE_FACTOR * np.median(prior):
            return None
    moves = compute_overnight_moves(values["close"], values.get("open"))
    other_moves = np.delete(moves, [0, jump_index])
    if np.count_nonzero(np.diff(quoted)) < _MIN_PRICE_CHANGES:
        return None
    is_after_halt = follows_halt(series.timestamps.local[start : row + 1], quoted[: jump_index + 1])
    return infer_split_ratio(moves[jump_index], estimate_volatility(other_moves), is_after_halt)


def follows_halt(times: np.ndarray, closes: np.ndarray) -> bool:
    """Return whether the last of `closes` ends an unusually long time without a price change."""
    gaps = np.diff(times[np.diff(closes, prepend=0.0) != 0])
    if len(gaps) < 2:
        return len(closes) > 2
    return bool(gaps[-1] > _MAX_GAP_MULTIPLE * np.median(gaps[:-1]))


def infer_split_ratio(move: float, volatility: float, is_after_halt: bool = False) -> str | None:
    """Return the split ratio that matches the log return `move`, or None.

    `volatility` is the standard deviation of the asset's other log returns. `is_after_halt` rules
    out the fractional ratios, since a move over many bars is often that large.
    """
    if abs(move) < _OUTLIER_THRESHOLD * volatility:
        return None
    multiple = float(np.exp(min(abs(move), 30)))
    nearest = max(round(multiple), 2)
    tolerances = {Fraction(nearest): min(max(3 * volatility, 0.06), 0.12), Fraction(3, 2): 0.03}
    if abs(move) > _FRACTIONAL_OUTLIER_THRESHOLD * volatility and not is_after_halt:
        fractions = _FRACTIONAL_RATIOS[: None if move < 0 else 1]
        tolerances |= dict.fromkeys(fractions, min(max(3 * volatility, 0.015), 0.04))
    for ratio in sorted(tolerances, key=lambda ratio: abs(np.log(multiple / ratio))):
        if multiple >= 2.8 or abs(np.log(multiple / ratio)) <= tolerances[ratio]:
            return str(ratio if move < 0 else 1 / ratio).replace("3/2", "1.5")
    return None


def _make_split_error(jumps: list[tuple[AssetSeries, int, str]]) -> DataError:
    split_specs = [
        f"{series.asset}:{format_timestamp(series.timestamps.local[row])}:{ratio}"
        for series, row, ratio in jumps[:_MAX_REPORTED_JUMPS]
    ]
    series, row, ratio = jumps[0]
    previous_close, close = _get_quoted_closes(series)[row - 1 : row + 1]
    ratio_text = "{}-for-{}".format(*Fraction(ratio).as_integer_ratio())
    count_text = f" It is one of {len(jumps)} such moves." if len(jumps) > 1 else ""
    options = " ".join(f"--split {shlex.quote(spec)}" for spec in split_specs)
    return DataError(
        f"{series.origin}: {series.asset} goes from {previous_close:g} to {close:g} on "
        f"{format_timestamp(series.timestamps.local[row])}, which looks like a {ratio_text} split, "
        f"and nothing in the data explains it.{count_text} If it is one, give {options}. If the "
        "prices are already adjusted and the move is real, give --adjusted. In Python: "
        "load_prices(..., "
        f"splits={split_specs}) or adjusted=True."
    )
