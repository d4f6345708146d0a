"""The portfolio with the highest Sharpe ratio."""

from ...compiled import Floats
from ...core.root_search import advance_search, start_search
from ..simplex import SolverLimits
from .quadratic import minimise_quadratic

RELATIVE_TOLERANCE = 1e-12
RISK_TOLERANCE_RANGE = 1e8
"""The search stays within this factor of the mean variance over the largest absolute mean."""


def maximise_sharpe(
    covariance: Floats, means: Floats, portfolio: Floats, limits: SolverLimits
) -> bool:
    """Move `portfolio`, which sums to 1 within `limits`, to the highest mean over volatility.

    That portfolio minimises `variance / 2 - risk_tolerance * mean` at the `risk_tolerance` for
    which `variance - risk_tolerance * mean` is 0. This function of it is piecewise linear.

    Returns:
        False if no portfolio within `limits` has a positive mean.
    """
    if not (max_mean := float(abs(means).max())):
        return False
    scale = float(covariance.trace()) / len(means) / max_mean
    search = start_search(scale, scale / RISK_TOLERANCE_RANGE)
    while not search.is_done:
        if search.point > scale * RISK_TOLERANCE_RANGE:
            break
        gradient = covariance @ portfolio - search.point * means
        minimise_quadratic(covariance, gradient, portfolio, limits)
        variance, mean = float(portfolio @ covariance @ portfolio), float(portfolio @ means)
        tolerance = RELATIVE_TOLERANCE * variance
        search = advance_search(search, variance - search.point * mean, tolerance, max_mean / 2)
    return bool(portfolio @ means > 0)
