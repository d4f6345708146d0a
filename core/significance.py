"""Significance of a Sharpe ratio difference, by a seeded, paired circular block bootstrap."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..compiled import Floats
from .measure_types import SharpeDifferenceMeasures
from .measures import MIN_DEVIATION, EquityCurve, compute_simple_returns

CONFIDENCE = 0.95
DRAWS, SEED = 2000, 0
MIN_RETURNS = 30
SHARPE_TOLERANCE = 1e-8
"""A smaller difference is rounding error, and is treated as 0."""
RESOLUTION = 0.005
"""An end of the interval that is this close to 0 is taken as 0, as it would be printed."""
CASH_LIKE_VOLATILITY = 0.01
"""Below this annual volatility, a small fee or spread gives a Sharpe ratio of any size."""
NEGLIGIBLE_SHARPE = 0.05
"""A cash-like side with a smaller Sharpe ratio earns the risk-free rate."""
_BLOCKS_PER_BATCH = 2**18


class SharpeDifference(NamedTuple):
    """An account's Sharpe ratio minus its benchmark's. Fields are None if undefined."""

    value: float | None = None
    draws: Floats | None = None
    """The difference in each bootstrap sample."""

    def get_metrics(self, critical_value: float = 0.0) -> SharpeDifferenceMeasures:
        """Return `value` and its percentile interval.

        The interval is widened to at least `critical_value` standard errors on each side.
        """
        low, high = self._compute_interval(critical_value)
        return {
            "sharpe_difference": self.value,
            "sharpe_difference_low": low,
            "sharpe_difference_high": high,
        }

    def _compute_interval(self, critical_value: float) -> tuple[float | None, float | None]:
        if self.value is None or self.draws is None:
            return None, None
        low, high = np.quantile(self.draws, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        if critical_value:
            margin = critical_value * self.draws.std()
            low, high = min(low, self.value - margin), max(high, self.value + margin)
        low, high = (0.0 if abs(bound) < RESOLUTION else float(bound) for bound in (low, high))
        return low, high


def get_block_length(return_count: int) -> int:
    """Return the bootstrap block length, which is long enough to preserve volatility clusters."""
    return math.ceil(math.pow(return_count, 1 / 3))


def bootstrap_sharpe_difference(curve: EquityCurve, benchmark: Floats) -> SharpeDifference:
    """Bootstrap `curve` against the `benchmark` values on its bars, with shared blocks."""
    returns = np.stack([curve.returns, compute_simple_returns(benchmark)])
    return_count = returns.shape[1]
    if (
        return_count < 2
        or not np.isfinite(returns).all()
        or returns.std(axis=1).min() < MIN_DEVIATION
    ):
        return SharpeDifference()
    means = returns.mean(axis=1, keepdims=True)
    centred = returns - means
    terms = np.vstack([returns - curve.risk_free_returns, centred, centred**2]).T

    def compute_difference(sums: Floats) -> Floats:
        excess, mean, square = np.split(sums / return_count, 3, axis=-1)
        with np.errstate(all="ignore"):
            ratios = excess / np.sqrt((square - mean**2) * return_count / (return_count - 1))
            differences = (ratios[..., 0] - ratios[..., 1]) * math.sqrt(curve.periods_per_year)
        return np.where(abs(differences) < SHARPE_TOLERANCE, 0.0, differences)

    value = float(compute_difference(terms.sum(axis=0)))
    volatilities = returns.std(axis=1) * math.sqrt(curve.periods_per_year)
    annual_excess = terms[:, :2].mean(axis=0) * curve.periods_per_year
    has_excess = abs(annual_excess) > NEGLIGIBLE_SHARPE * volatilities
    if return_count < MIN_RETURNS or (has_excess & (volatilities < CASH_LIKE_VOLATILITY)).any():
        return SharpeDifference(value)
    draws = compute_difference(_resample_sums(terms))
    return SharpeDifference(value, draws if np.isfinite(draws).all() else None)


def compute_joint_critical_value(differences: Sequence[SharpeDifference]) -> float:
    """Return the simultaneous 95% critical value for `differences`, in standard errors.

    They share bootstrap samples, so highly correlated strategies count as little more than one.
    """
    draws = [
        difference.draws
        for difference in differences
        if difference.draws is not None and difference.draws.any()
    ]
    if len(draws) < 2:
        return 0.0
    standardized_errors = np.array(
        [abs(samples - samples.mean()) / samples.std() for samples in draws]
    )
    return float(np.quantile(standardized_errors.max(axis=0), CONFIDENCE))


def compute_bonferroni_critical_value(trial_count: int) -> float:
    """Return the Bonferroni critical value for the best of `trial_count` trials without draws."""
    return NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / 2 / trial_count) if trial_count > 1 else 0.0


def _resample_sums(terms: Floats) -> Floats:
    """Return the column sums of `terms` for each draw. Cumulative sums make each block O(1)."""
    return_count, block_size = len(terms), get_block_length(len(terms))
    block_count, remainder = divmod(return_count, block_size)
    cumulative_sums = np.vstack([0 * terms[:1], terms, terms[:block_size]]).cumsum(axis=0)
    block_sums = np.ascontiguousarray(
        (cumulative_sums[block_size : block_size + return_count] - cumulative_sums[:return_count]).T
    )
    generator, sums = np.random.default_rng(SEED), []
    batch_size = max(_BLOCKS_PER_BATCH // block_count, 1)
    for offset in range(0, DRAWS, batch_size):
        starts = generator.integers(
            return_count, size=(min(batch_size, DRAWS - offset), block_count + 1)
        )
        full_starts, last_starts = np.ascontiguousarray(starts[:, :-1]), starts[:, -1]
        totals = np.column_stack([column.take(full_starts).sum(axis=1) for column in block_sums])
        sums.append(
            totals + cumulative_sums[last_starts + remainder] - cumulative_sums[last_starts]
        )
    return np.vstack(sums)
