"""Statistics that indicate how prices were adjusted. A score is a log-likelihood ratio."""

import numpy as np

DECISIVE_SCORE = 6.0
_DEGREES_OF_FREEDOM = 4  # of Student's t distribution: returns have fat tails
_MIN_VOLATILITY = 1e-3


def compute_overnight_moves(close: np.ndarray, opens: np.ndarray | None) -> np.ndarray:
    """Return the log of each bar's first price over the previous close; 0 for the first bar."""
    moves = np.diff(np.log(close), prepend=np.log(close[0]))
    if opens is None:
        return moves
    gaps = moves + np.log(opens / close)
    # Some sources repeat the last close for an open, and others adjust only the closes.
    has_distinct_opens = np.mean(abs(gaps[1:]) > 1e-9) > 0.5 if len(gaps) > 1 else False
    has_valid_opens = has_distinct_opens and np.nanmedian(abs(gaps)) <= np.median(abs(moves)) * 1.5
    return np.where(np.isnan(gaps), moves, gaps) if has_valid_opens else moves


def estimate_volatility(moves: np.ndarray) -> float:
    """Estimate the standard deviation of the log returns `moves`, robustly against jumps."""
    return max(1.5 * float(np.median(abs(moves))), _MIN_VOLATILITY) if len(moves) else 0.02


def score_steps(moves: np.ndarray, rows: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return, for each of `rows`, the score that its move includes the `expected` step."""
    if not rows.size:
        return np.empty(0)
    scale = _DEGREES_OF_FREEDOM * estimate_volatility(np.delete(moves, np.append(rows, 0))) ** 2
    observed = moves[rows]
    likelihood_ratios = (scale + observed**2) / (scale + (observed - expected) ** 2)
    scores: np.ndarray = (_DEGREES_OF_FREEDOM + 1) / 2 * np.log(likelihood_ratios)
    return scores


def compute_on_tick_fraction(prices: np.ndarray) -> float:
    """Return the fraction of `prices` that are whole cents or sixty-fourths, like traded prices.

    Prices below 1 are excluded. The result is NaN if none remain.
    """
    prices = prices[prices >= 1]  # lower prices have a smaller tick size
    if not prices.size:
        return np.nan
    tolerance = 1e-6 + 1.2e-7 * prices  # single precision, printed to six decimals
    cents, fractions = (
        abs(prices - np.round(prices * denominator) / denominator) <= tolerance
        for denominator in (100, 64)
    )
    return float(np.mean(cents | fractions))


def estimate_rounding_step(numbers: np.ndarray) -> float:
    """Return the power of ten to which most `numbers` are rounded, or 1e-9 if they are not."""
    sample = numbers[np.isfinite(numbers)][:: max(len(numbers) // 200, 1)]
    for decimals in range(9):
        scaled = sample * 10**decimals
        is_rounded = sample.size and np.mean(abs(scaled - np.round(scaled)) < 1e-3) > 0.95
        if is_rounded and (np.round(scaled).any() or not sample.any()):
            return 10.0**-decimals
    return 1e-9


def compute_adjustment_factors(steps: np.ndarray) -> np.ndarray:
    """Return each price's factor from `steps`, the log factor of each bar on all earlier prices."""
    factors: np.ndarray = np.exp(steps.sum() - steps.cumsum())
    return factors
