"""The deflated Sharpe ratio of Bailey and López de Prado (Journal of Portfolio Management 2014)."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from ...compiled import Floats
from ...core.measures import MIN_DEVIATION, Measures
from ...core.significance import SharpeDifference

NORMAL = NormalDist()


def compute_higher_moments(returns: Floats) -> Measures:
    """Return the `skewness` and `kurtosis` of `returns`. A normal distribution has kurtosis 3."""
    centred = returns - returns.mean()
    squares = centred * centred
    variance = float(squares.mean())
    if not variance > MIN_DEVIATION**2:
        return {"skewness": None, "kurtosis": None}
    return {
        "skewness": float((squares * centred).mean()) / variance**1.5,
        "kurtosis": float((squares * squares).mean()) / variance**2,
    }


def estimate_max_sharpe(trial_sharpes: Sequence[float]) -> float:
    """Return the expected maximum of zero-mean trials with `trial_sharpes`' count and variance."""
    trial_count = len(trial_sharpes)
    if trial_count < 2:
        return 0.0
    lower_quantile, upper_quantile = (
        NORMAL.inv_cdf(1 - 1 / (trial_count * factor)) for factor in (1, math.e)
    )
    return float(np.std(trial_sharpes, ddof=1)) * (
        (1 - np.euler_gamma) * lower_quantile + np.euler_gamma * upper_quantile
    )


def compute_deflated_sharpe(
    best_row: Mapping[str, Any], trial_sharpes: Sequence[float]
) -> float | None:
    """Return the confidence that `best_row`'s true Sharpe ratio exceeds `estimate_max_sharpe`."""
    if best_row["sharpe"] is None or best_row["skewness"] is None:
        return None
    per_bar_scale = 1 / math.sqrt(best_row["periods_per_year"])
    ratio, threshold = (
        best_row["sharpe"] * per_bar_scale,
        estimate_max_sharpe(trial_sharpes) * per_bar_scale,
    )
    variance = 1 - best_row["skewness"] * ratio + (best_row["kurtosis"] - 1) / 4 * ratio**2
    if not variance > 0:
        return None
    return NORMAL.cdf((ratio - threshold) * math.sqrt((best_row["periods"] - 1) / variance))


def compute_deflated_sharpe_difference(
    difference: SharpeDifference, trial_sharpes: Sequence[float]
) -> float | None:
    """Return the confidence that the true Sharpe `difference` exceeds `estimate_max_sharpe`.

    The standard error is that of the bootstrap samples in `difference`.
    """
    if difference.value is None or difference.draws is None or not difference.draws.std() > 0:
        return None
    return NORMAL.cdf(
        (difference.value - estimate_max_sharpe(trial_sharpes)) / float(difference.draws.std())
    )
