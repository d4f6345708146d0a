"""A wrapper that scales any rule's targets to a volatility."""

import math
from copy import copy
from typing import Self

import numpy as np

from ...compiled import Flags, Floats, vector_kernel
from ...core.bars import Bars
from ...core.calendar import DAYS_PER_YEAR
from ...core.constraints import Constraints
from ...core.projection import WeightLimits, compute_max_scale
from ...core.rule import Requirements, Rule
from ...core.targets import WEIGHT_TOLERANCE
from ..solvers.incomplete_returns import find_incomplete_windows
from .volatility_forecast import MAX_RETURNS, MIN_RETURNS, VolatilityForecast, find_intraday_rows
from .wrapper import Wrapper

SCALE_TOLERANCE = 1e-12
"""A smaller change in the volatility scale is rounding error, and causes no trade."""


class TargetVolatility(Wrapper):
    """Scales a target by its volatility over the last 60 bars, or 12 weeks if intraday.

    It scales up only if `constraints` allow leverage, and only until one of their limits binds.
    """

    def __init__(self, inner: Rule, target: float, constraints: Constraints) -> None:
        super().__init__(inner)
        self.constraints = constraints
        self.target, self._scale = target, np.ones(1)
        self._forecast = VolatilityForecast()

    @property
    def needs(self) -> Requirements:
        return self.inner.needs | Requirements(warm_up=MIN_RETURNS + 1)

    def copy_for_restart(self) -> Self:
        rule = super().copy_for_restart()
        rule._forecast = copy(self._forecast)
        return rule

    def adjust(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        history, market = bars.history, bars.history.market
        # Before this row some asset had no real prices, and would seem to have no risk.
        listing_row = history.warm_up_end_row - max(self.needs.warm_up - 1, MIN_RETURNS)
        start = max(min(bars.start, max(bars.start - MAX_RETURNS, listing_row)), 0)
        closes = history.get_window("close", start, bars.stop)
        years = market.calendar.to_days(market.times[start : bars.stop]) / DAYS_PER_YEAR
        returns = closes[1:] / closes[:-1] - 1
        variances = np.full(len(bars), np.nan)
        if not self._forecast.is_regular(history, start, bars.stop):
            self._forecast_irregular_rows(bars, returns, years, listing_row, weights, variances)
        first_return = listing_row - start
        limits = self.constraints.get_limits(history) if self.constraints.max_gross > 1 else None
        _scale_rows(
            returns, years, first_return, variances, self.target, limits, self._scale, weights, hold
        )

    def _forecast_irregular_rows(
        self,
        bars: Bars,
        returns: Floats,
        years: Floats,
        listing_row: int,
        weights: Floats,
        variances: Floats,
    ) -> None:
        """Write the `variances` of the rows that are intraday or have gaps in their window."""
        history, start = bars.history, bars.stop - len(years)
        rows = np.arange(bars.start, bars.stop)
        times = history.market.times[max(bars.start - MAX_RETURNS, 0) : bars.stop]
        intraday, is_warm = find_intraday_rows(times, len(bars)), rows >= listing_row + MIN_RETURNS
        incomplete = np.zeros(len(bars), np.bool_)
        if not intraday.all() and (missing := history.find_missing(start, bars.stop)).any():
            ends = rows - start
            starts = np.clip(listing_row - start, np.maximum(ends - MAX_RETURNS, 0), ends)
            incomplete = find_incomplete_windows(missing, starts, ends + 1) & ~intraday & is_warm
        intraday &= is_warm
        # Each forecast may store an estimate for later rows, so the rows are processed in order.
        for segment in np.split(np.arange(len(bars)), np.flatnonzero(np.diff(intraday)) + 1):
            if intraday[segment[0]]:
                variances[segment] = self._forecast.forecast_intraday(
                    history, rows[segment], listing_row, weights[segment]
                )
            for index in segment[incomplete[segment]].tolist():
                first_row, end = starts[index], ends[index]
                window = (
                    returns[first_row:end],
                    missing[first_row : end + 1],
                    years[end] - years[first_row],
                )
                variances[index] = self._forecast.forecast_incomplete(
                    *window, history.columns, weights[index]
                )


@vector_kernel
def _scale_rows(
    returns: Floats,
    years: Floats,
    first_return: int,
    variances: Floats,
    target: float,
    limits: WeightLimits | None,
    scale: Floats,
    weights: Floats,
    hold: Flags,
) -> None:
    """Scale each row of `weights` to the `target` volatility; without `limits`, only down.

    A row's annualised variance is its entry in `variances` or, if that is NaN, the sample variance
    of `returns` from `first_return` on. The last row is decided after the last of `returns`.
    """
    for t in range(len(weights)):
        stop = len(returns) - (len(weights) - 1 - t)
        start = max(stop - MAX_RETURNS, first_return, 0)
        annual_variance, return_count = variances[t], stop - start
        if math.isnan(annual_variance) and return_count > 1:
            total = squares = 0.0
            for row in range(start, stop):
                portfolio_return = 0.0
                for i in range(weights.shape[1]):
                    portfolio_return += weights[t, i] * returns[row, i]
                total, squares = (
                    total + portfolio_return,
                    squares + portfolio_return * portfolio_return,
                )
            variance = (squares - total * total / return_count) / (return_count - 1)
            annual_variance = variance * return_count / (years[stop] - years[start])
        factor = target / math.sqrt(annual_variance) if annual_variance > target * target else 1.0
        if limits is not None:
            gross = 0.0
            for i in range(weights.shape[1]):
                gross += abs(weights[t, i])
            if not gross <= limits.max_gross * (1 + WEIGHT_TOLERANCE):
                continue  # scaling would hide the error from `Targets.record_weights`
            if gross > WEIGHT_TOLERANCE and 0 < annual_variance < target * target:
                max_factor = min(limits.max_gross / gross, compute_max_scale(weights[t], limits))
                factor = max(min(target / math.sqrt(annual_variance), max_factor), 1.0)
        for i in range(weights.shape[1]):
            weights[t, i] *= factor
        hold[t] = hold[t] and abs(factor - scale[0]) <= SCALE_TOLERANCE
        scale[0] = factor
