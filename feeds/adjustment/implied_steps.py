"""Adjustments implied by a column of returns, previous closes or cumulative factors.

A step is the log of the factor that a bar applies to all earlier prices.
"""

import numpy as np
import pandas as pd

from ...compiled import Flags, Floats
from .evidence import compute_overnight_moves, estimate_rounding_step, score_steps

LARGE_STEP = 0.15
"""A step above this magnitude is a split or spin-off, not a dividend or rounding error."""
_MAX_RELATIVE_ERROR = 0.25
_MAX_CLOSURE = np.timedelta64(14, "D")


def infer_steps_from_returns(
    times: np.ndarray, close: np.ndarray, returns: np.ndarray
) -> np.ndarray | None:
    """Infer steps from `returns`, or return None if they are inconsistent with `close`.

    `returns` is read as fractions, percentages, log returns, ratios or price changes, whichever
    fits best.
    """
    rounding_step = estimate_rounding_step(returns)
    with np.errstate(all="ignore"):
        candidates = [
            (np.log1p(returns), rounding_step),
            (np.log1p(returns / 100), rounding_step / 100),
            (returns, rounding_step),
            (np.log(returns), rounding_step),
            (np.log(close / (close - returns)), rounding_step / close),
        ]
    return _fit_steps(times, close, candidates)


def infer_steps_from_previous_close(
    times: np.ndarray, close: np.ndarray, previous_close: np.ndarray
) -> np.ndarray | None:
    rounding = estimate_rounding_step(previous_close) / close
    with np.errstate(all="ignore"):
        return _fit_steps(times, close, [(np.log(close / previous_close), rounding)])


def infer_steps_from_factor(
    close: np.ndarray, opens: np.ndarray | None, factor: np.ndarray
) -> np.ndarray:
    """Infer steps from `factor`, detecting whether it multiplies, divides or is already applied."""
    steps: Floats = compute_factor_steps(factor)
    moves = compute_overnight_moves(close, opens)
    large_rows = np.flatnonzero(abs(steps) > LARGE_STEP)
    if not large_rows.size:
        return -steps * float(np.sign(steps.sum()))  # dividends lower the earlier prices
    scores = {
        sign: score_steps(moves, large_rows, sign * steps[large_rows]).sum() for sign in (-1, 1)
    }
    sign = max(scores, key=scores.__getitem__)
    return sign * steps * bool(scores[sign] > 0)


def compute_factor_steps(factor: np.ndarray) -> np.ndarray:
    """Return the log of each event in `factor`, which holds single or cumulative factors."""
    valid_factors = np.where((factor > 0) & (factor < np.inf), factor, np.nan)
    event_mask = np.nan_to_num(valid_factors, nan=1.0) != 1
    if np.count_nonzero(event_mask[1:] & event_mask[:-1]) <= event_mask.sum() / 4:
        return np.log(np.where(event_mask, valid_factors, 1.0))
    log_factors = np.log(pd.Series(valid_factors).ffill().bfill().to_numpy())
    return np.diff(log_factors, prepend=log_factors[0])


def _fit_steps(
    times: np.ndarray, close: np.ndarray, candidates: list[tuple[np.ndarray, float | np.ndarray]]
) -> np.ndarray | None:
    """Return the steps of the candidate that best fits `close`, or None if none fits.

    Each of `candidates` is a pair of log returns and their rounding step.
    """
    moves = np.diff(np.log(close), prepend=np.nan)

    def compute_median_error(log_returns: np.ndarray) -> float:
        errors = abs(moves - log_returns)[np.isfinite(moves - log_returns)]
        return float(np.median(errors)) if 2 * len(errors) >= len(moves) - 1 > 0 else np.inf

    log_returns, rounding = min(candidates, key=lambda pair: compute_median_error(pair[0]))
    tick_size = min(estimate_rounding_step(close), 0.01 if np.median(close) < 1000 else 1)
    tolerance = np.minimum(rounding, 0.005) / 2 + tick_size / close * 1.05 + 1e-9
    median_move = np.median(abs(moves[1:])) if len(moves) > 1 else 0.0
    max_error = max(_MAX_RELATIVE_ERROR * median_move, np.median(tolerance))
    if compute_median_error(log_returns) > max_error:
        return None
    steps = np.where(np.isfinite(moves - log_returns), moves - log_returns, 0.0)
    event_mask = _detect_events(times, moves, steps, abs(steps) > tolerance)
    # Use precise returns on every bar: a dividend can be smaller than the price rounding error.
    is_precise = event_mask.any() and np.max(rounding) <= 1e-6
    event_steps: np.ndarray = steps * (event_mask | (is_precise & (abs(steps) <= tolerance)))
    return event_steps


def _detect_events(
    times: np.ndarray, moves: np.ndarray, steps: np.ndarray, differs: np.ndarray
) -> np.ndarray:
    """Return a mask of the steps that are splits or payouts, not noise or missing rows."""
    gaps = np.diff(times, prepend=times[0])
    median_gap = np.median(gaps[1:])
    is_regular_gap = gaps <= 1.5 * median_gap
    if median_gap <= np.timedelta64(1, "D"):
        days = times.astype("M8[D]")
        is_regular_gap |= np.is_busday(days).all() & (np.busday_count(np.roll(days, 1), days) == 1)
    is_short_gap = gaps <= max(_MAX_CLOSURE, 1.5 * median_gap)
    fractions = np.exp(abs(steps)) * [[3], [4]]  # a split's ratio is in thirds or quarters
    is_split = is_regular_gap & (abs(fractions.round() / fractions - 1) < 0.015).any(axis=0)
    is_explained = is_split | (abs(moves - steps) < abs(moves))
    is_large: Flags = differs & is_short_gap & (abs(steps) > LARGE_STEP) & is_explained
    is_small = differs & (abs(steps) <= LARGE_STEP)
    payouts, opposite = is_small & (steps < 0), is_small & (steps > 0)
    if (payouts & is_regular_gap).sum() <= 2 * (opposite & is_regular_gap).sum():
        return is_large
    is_payout: Flags = payouts & (is_regular_gap | (is_short_gap & ~opposite.any()))
    return is_large | is_payout


def correct_distributions(
    close: np.ndarray, steps: np.ndarray, dividends: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Return the corrections to an adjusted close's `steps` that the listed distributions require.

    A distribution that `steps` omits is added. A capital gain that is also part of its day's
    dividend is removed, if the unadjusted `close` falls by the dividends alone.
    """
    moves, corrections = compute_overnight_moves(close, None), np.zeros(len(close))
    yields = np.array([dividends + gains, dividends]) / np.append(np.nan, close[:-1])
    rows = np.flatnonzero((yields[0] > 0) & (yields[0] < 1))
    listed, without_gains = np.log1p(-yields[:, rows])
    # A listed date may be slightly off, so the steps of nearby bars without an event count too.
    nearby_steps = steps[rows] + np.convolve(steps * ~(yields[0] > 0), np.ones(5))[2:-2][rows]
    is_visible = -listed > 2 * estimate_rounding_step(close) / close[rows]
    listed_scores = score_steps(moves, rows, listed)
    is_omitted = is_visible & (abs(nearby_steps) < -listed / 10) & (listed_scores > -2)
    may_repeat = (gains[rows] > 0) & (dividends[rows] >= gains[rows])
    repeats = (score_steps(moves, rows, without_gains) - listed_scores)[may_repeat].sum() > 0
    is_repeated = may_repeat & repeats
    expected = np.where(is_repeated, without_gains, listed)
    is_wrong = is_omitted | (
        is_repeated & (abs(steps[rows] - listed) < abs(steps[rows] - expected))
    )
    corrections[rows] = (expected - steps[rows]) * is_wrong
    return corrections
