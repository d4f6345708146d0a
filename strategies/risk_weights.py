"""Risk-based weights as plain functions of a window of returns, or of a covariance matrix."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ..compiled import Flags, Floats, Integers, vector_kernel
from ..core.projection import WeightLimits
from ..core.targets import SUM_TOLERANCE
from .lookback import MIN_VARIANCE
from .simplex import SolverLimits, copy, dot, enforce_cap, normalise, select_limits
from .solvers.covariance import estimate_covariance
from .solvers.hierarchical import Linkage, compute_hrp_weights
from .solvers.incomplete_returns import (
    IncompleteReturns,
    find_incomplete_windows,
    repair_correlation,
)
from .solvers.quadratic import minimise_quadratic

type RiskWeighting = Literal["inverse-volatility", "min-variance", "risk-parity", "hrp"]
type Optimiser = Callable[[RiskEstimate, SolverLimits, Floats], None]
"""Moves its last argument, a portfolio within the limits, to the optimum."""

CONVERGENCE_TOLERANCE, MAX_SWEEPS = 1e-11, 5000


class RiskEstimate(NamedTuple):
    """The `covariance` of those `columns` of a window of returns that vary."""

    covariance: Floats
    columns: Integers


def compute_risk_weights(
    weighting: RiskWeighting,
    returns: Floats,
    missing: Flags | None = None,
    *,
    shrink: float | None = None,
    limits: SolverLimits = None,
) -> Floats:
    """Return the long-only weights, with a sum of 1, of the strategy named `weighting`.

    Args:
        returns: One window of simple returns, of shape (bars, assets).
        missing: The missing or stale closes, of shape (bars + 1, assets), as from
            `History.find_missing`.
        shrink: The parameter of the covariance-based strategies.
        limits: A result of `get_solver_limits`, for `min-variance` and `risk-parity`.
    """
    returns, weights = np.ascontiguousarray(returns), np.zeros(returns.shape[1])
    if missing is None:
        missing = np.zeros((len(returns) + 1, len(weights)), np.bool_)
    if weighting == "inverse-volatility":
        ends = np.array([len(returns)])
        solve_inverse_volatility(returns, missing, ends, len(returns), weights[None])
    else:
        gaps = missing if missing.any() else None
        solve_covariance_window(OPTIMISERS[weighting], returns, gaps, shrink, limits, weights)
    return weights


def solve_inverse_volatility(
    returns: Floats, missing: Flags, ends: Integers, window: int, portfolios: Floats
) -> None:
    """Write into `portfolios`, all zeros, the weights for the `window` before each of `ends`."""
    incomplete = find_incomplete_windows(missing, ends - window, ends + 1)
    for row in np.flatnonzero(incomplete).tolist():
        start, end = ends[row] - window, ends[row]
        portfolios[row] = IncompleteReturns(returns[start:end], missing[start : end + 1]).variances
    _compute_inverse_volatility_weights(returns, ends, window, incomplete, portfolios)


def solve_covariance_window(
    optimise: Optimiser,
    returns: Floats,
    missing: Flags | None,
    shrink: float | None,
    limits: SolverLimits,
    portfolio: Floats,
) -> None:
    """Move `portfolio`, a warm start or all zeros, to the optimum for one window of `returns`.

    `missing` is None if the window has no gaps. An asset whose returns do not vary gets no weight.
    """
    sample = None if missing is None else IncompleteReturns(returns, missing)
    returns = returns if sample is None else sample.centred
    columns, weights = np.empty(len(portfolio), np.int64), np.empty(len(portfolio))
    if not (column_count := _initialise_portfolio(returns, portfolio, columns, weights)):
        portfolio[:] = 1 / len(portfolio)
        return
    columns, weights = columns[:column_count], weights[:column_count]
    if column_count < len(portfolio):
        returns, limits = returns.take(columns, axis=1), select_limits(limits, columns)
        portfolio[:] = 0.0
    if limits is not None:
        enforce_cap(weights, limits)
    covariance, intensity = estimate_covariance(returns, -1.0 if shrink is None else float(shrink))
    if sample is not None:
        covariance = _estimate_incomplete_covariance(sample, columns, intensity)
    optimise(RiskEstimate(covariance, columns), limits, weights)
    portfolio[columns] = weights


def minimise_variance(estimate: RiskEstimate, limits: SolverLimits, portfolio: Floats) -> None:
    minimise_quadratic(estimate.covariance, estimate.covariance @ portfolio, portfolio, limits)


def equalise_risk(estimate: RiskEstimate, limits: SolverLimits, portfolio: Floats) -> None:
    """Equalise the risk of the assets below their caps. Groups are left to the rule's wrapper."""
    caps = (
        limits.caps if isinstance(limits, WeightLimits) else np.full(len(portfolio), limits or 1.0)
    )
    if (capacity := caps.sum()) <= 1 + SUM_TOLERANCE:
        portfolio[:] = caps / capacity
    else:
        _equalise_risk(estimate.covariance, caps, portfolio)


def bisect_hierarchy(
    estimate: RiskEstimate, limits: SolverLimits, portfolio: Floats, linkage: Linkage = "ward"
) -> None:
    """Write the hierarchical risk parity weights. `limits` are left to the rule's wrapper."""
    portfolio[:] = compute_hrp_weights(estimate.covariance, linkage)


def _estimate_incomplete_covariance(
    sample: IncompleteReturns, columns: Integers, shrinkage: float
) -> Floats:
    """Return the positive semidefinite covariance of `columns`, with shrunk correlations."""
    correlation = sample.estimate_correlation().take(columns, 0).take(columns, 1)
    correlation *= 1 - shrinkage
    np.fill_diagonal(correlation, 1.0)
    correlation = repair_correlation(correlation, shrinkage)
    volatilities = np.sqrt(sample.variances[columns])
    covariance: Floats = correlation * np.outer(volatilities, volatilities)
    return covariance


@vector_kernel
def _compute_inverse_volatility_weights(
    returns: Floats, ends: Integers, window: int, incomplete: Flags, portfolios: Floats
) -> None:
    """Write the weights for the `window` returns before each of `ends`.

    On entry, `portfolios` holds variances in the rows that are `incomplete`, and zeros elsewhere.
    """
    asset_count = returns.shape[1]
    sums = np.empty(asset_count)
    for row in range(len(ends)):
        weights, total = portfolios[row], 0.0
        for i in range(asset_count):
            sums[i] = 0.0
        for t in range(ends[row] if incomplete[row] else ends[row] - window, ends[row]):
            for i in range(asset_count):
                sums[i] += returns[t, i]
                weights[i] += returns[t, i] ** 2
        divisor = 1 if incomplete[row] else window
        for i in range(asset_count):
            variance = weights[i] / divisor - (sums[i] / divisor) ** 2
            weights[i] = 1 / math.sqrt(variance) if variance > MIN_VARIANCE else 0.0
            total += weights[i]
        for i in range(asset_count):
            weights[i] = weights[i] / total if total else 1 / asset_count


@vector_kernel
def _initialise_portfolio(
    returns: Floats, previous_weights: Floats, varying_columns: Integers, weights: Floats
) -> int:
    """Write `varying_columns`, the assets whose returns vary, and return their count.

    `weights` receives their `previous_weights`, scaled to a sum of 1.
    """
    varying_count, total = 0, 0.0
    for i in range(len(previous_weights)):
        for t in range(len(returns)):
            if (returns[t, i] - returns[0, i]) ** 2 > MIN_VARIANCE:
                varying_columns[varying_count], total = i, total + previous_weights[i]
                varying_count += 1
                break
    for k in range(varying_count):
        weights[k] = (
            previous_weights[varying_columns[k]] / total if total > 0 else 1 / varying_count
        )
    return varying_count


@vector_kernel
def _equalise_risk(covariance: Floats, caps: Floats, portfolio: Floats) -> None:
    """Minimise w'Σw/2 - budget * sum(log w) by coordinate descent, scaling budget to sum(w) = 1."""
    asset_count = len(portfolio)
    marginal_risks, previous_weights = np.empty(asset_count), np.empty(asset_count)
    for i in range(asset_count):
        marginal_risks[i] = dot(covariance[i], portfolio)
    budget = max(dot(marginal_risks, portfolio) / asset_count, MIN_VARIANCE)
    for _ in range(MAX_SWEEPS):
        copy(portfolio, previous_weights)
        capped_total = free_total = change = 0.0
        for i in range(asset_count):
            cross_term = dot(covariance[i], portfolio) - covariance[i, i] * portfolio[i]
            root = math.sqrt(cross_term * cross_term + 4 * covariance[i, i] * budget)
            optimum = (
                2 * budget / (root + cross_term)
                if cross_term > 0
                else (root - cross_term) / covariance[i, i] / 2
            )
            portfolio[i] = min(optimum, caps[i]) if caps[i] < 1 else optimum
            capped_total += portfolio[i] * (portfolio[i] < optimum)
            free_total += portfolio[i] * (portfolio[i] == optimum)
        scale = min(max((1 - capped_total) / free_total, 0.5), 2.0) if free_total else 0.5
        budget *= scale * scale
        for i in range(asset_count):
            if caps[i] >= 1 or portfolio[i] < caps[i]:
                portfolio[i] *= scale
            change = max(change, abs(portfolio[i] - previous_weights[i]))
        if change < CONVERGENCE_TOLERANCE and abs(scale - 1) < CONVERGENCE_TOLERANCE * asset_count:
            break
    normalise(portfolio)


OPTIMISERS: dict[str, Optimiser] = {
    "min-variance": minimise_variance,
    "risk-parity": equalise_risk,
    "hrp": bisect_hierarchy,
}
