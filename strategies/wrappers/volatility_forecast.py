"""Annualised portfolio variances for intraday bars, and for windows with missing prices."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...compiled import Flags, Floats, Integers, Times
from ...core.calendar import DAY, DAYS_PER_YEAR, REAL_DATES
from ...core.gaps import find_missing_prices
from ...core.history import History
from ...core.market_data import CLOSED
from ..solvers.incomplete_returns import IncompleteReturns

MIN_RETURNS, MAX_RETURNS = 20, 60
INTRADAY_WINDOW = 84 * DAY
"""Twelve weeks, which contain `MAX_RETURNS` weekdays."""
MAX_INTRADAY_SAMPLES = 1024
SCAN_AHEAD_BARS = 256


class RiskModel(NamedTuple):
    """An annualised `covariance`, and `fallback_volatilities` for assets with too few returns."""

    covariance: Floats
    fallback_volatilities: Floats

    def compute_variances(self, weights: Floats) -> Floats:
        """Return each row's variance. A fallback volatility is taken to diversify nothing."""
        variances = ((weights @ self.covariance) * weights).sum(axis=-1).clip(0)
        return (np.sqrt(variances) + weights @ self.fallback_volatilities) ** 2


@dataclass
class VolatilityForecast:
    """Forecasts from past bars only. The results do not depend on how bars are split in blocks."""

    _last_variances: dict[int, float] = field(default_factory=dict)
    """By market column, the latest annualised variance estimated from a window with gaps."""
    _intraday_cache: tuple[tuple[int, int, bytes], RiskModel] | None = None
    _scan_cache: tuple[bytes, range, bool] = b"", range(0), False

    def is_regular(self, history: History, start: int, stop: int) -> bool:
        """Return True only if the rows from `start` to `stop` have no gaps and are not intraday.

        One scan also covers the next `SCAN_AHEAD_BARS` rows, for a caller that passes one bar at a
        time. The result selects a code path, and changes no forecast.
        """
        key, rows, is_regular = self._scan_cache
        if key != history.columns.tobytes() or start < rows.start or stop > rows.stop:
            rows = range(start, min(stop + SCAN_AHEAD_BARS, len(history.market)))
            times = history.market.times[max(start - MAX_RETURNS, 0) : rows.stop]
            is_intraday = find_intraday_rows(times, len(rows)).any()
            is_regular = not (is_intraday or history.find_missing(start, rows.stop).any())
            self._scan_cache = history.columns.tobytes(), rows, is_regular
        return is_regular

    def forecast_incomplete(
        self, returns: Floats, missing: Flags, years: float, columns: Integers, weights: Floats
    ) -> float:
        """Return the variance of `weights` over `returns`, which span `years`.

        `missing` marks the missing or stale closes, and `columns` are the market's columns.
        """
        # The assets without gaps are merged into one series, so the cost is linear in their count.
        has_gaps = missing.any(axis=0)
        merged = np.column_stack([returns[:, has_gaps], returns @ (weights * ~has_gaps)])
        merged_missing = np.column_stack([missing[:, has_gaps], np.zeros(len(missing), np.bool_)])
        periods_per_year = len(returns) / years
        model = self._fit_model(merged, merged_missing, periods_per_year, columns[has_gaps])
        return float(model.compute_variances(np.append(weights[has_gaps], 1.0)))

    def forecast_intraday(
        self, history: History, rows: Integers, listing_row: int, weights: Floats
    ) -> Floats:
        """Return the variance of each row of `weights`, decided at `rows`, after `listing_row`.

        The model is fitted at the first bar of each date, and whenever the number of returns since
        `listing_row` doubles, so that estimation noise causes no trades in between.
        """
        times = history.market.times[: rows[-1] + 1]
        date_starts = np.searchsorted(times, times[rows].astype("M8[D]").astype(times.dtype))
        multiples = (rows - listing_row) // MIN_RETURNS
        doubling_rows = listing_row + MIN_RETURNS * 2 ** np.log2(multiples).astype(np.int64)
        fit_rows, starts = np.unique(np.maximum(date_starts, doubling_rows), return_index=True)
        variances = np.empty(len(rows))
        for fit_row, start, stop in zip(fit_rows, starts, [*starts[1:], len(rows)], strict=True):
            key = int(fit_row), listing_row, history.columns.tobytes()
            if self._intraday_cache is None or self._intraday_cache[0] != key:
                self._intraday_cache = key, self._fit_intraday(history, int(fit_row), listing_row)
            variances[start:stop] = self._intraday_cache[1].compute_variances(weights[start:stop])
        return variances

    def _fit_intraday(self, history: History, last_row: int, listing_row: int) -> RiskModel:
        """Fit the model to the `INTRADAY_WINDOW` up to `last_row`, overnight returns included."""
        market, columns = history.market, history.columns
        times = market.times[: last_row + 1]
        window_start = int(np.searchsorted(times, times[-1] - INTRADAY_WINDOW))
        window_start = max(min(window_start, last_row - MAX_RETURNS), 0)
        first_row = max(window_start, listing_row)
        # Multiples of a power of two keep the same samples from one date to the next.
        stride = 1 << ((last_row - first_row - 1) // MAX_INTRADAY_SAMPLES).bit_length()
        inner_rows = np.arange((first_row // stride + 1) * stride, last_row, stride)
        cells = np.ix_(np.concatenate([[first_row], inner_rows, [last_row]]), columns)
        closes, priced = market.last_closes[cells], market.status[cells] & CLOSED == 0
        returns = closes[1:] / closes[:-1] - 1
        priced[1:] |= returns != 0
        years = (last_row - first_row) / _estimate_bars_per_year(times[window_start:])
        missing = find_missing_prices(closes, priced)
        return self._fit_model(returns, missing, len(returns) / years, columns)

    def _fit_model(
        self, returns: Floats, missing: Flags, periods_per_year: float, columns: Integers
    ) -> RiskModel:
        """Fit a model to `returns`. `columns` are the market's columns of its leading assets.

        An asset with too few valid returns keeps its latest estimate. If it has none, its
        forward-filled returns are used, so a price that has never moved has no risk.
        """
        sample = IncompleteReturns(returns, missing)
        variances = sample.variances * periods_per_year
        fallback_variances = np.zeros(len(variances))
        estimates = dict(zip(columns.tolist(), variances.tolist(), strict=False))
        for index in np.flatnonzero(np.isnan(variances)).tolist():
            column, filled_variance = int(columns[index]), returns[:, index].var(ddof=1)
            del estimates[column]
            variances[index] = 0.0
            fallback_variances[index] = self._last_variances.get(
                column, filled_variance * periods_per_year
            )
        self._last_variances = self._last_variances | estimates  # copies of `self` share the dict
        volatilities = np.sqrt(variances)
        covariance = sample.estimate_correlation() * np.outer(volatilities, volatilities)
        return RiskModel(covariance, np.sqrt(fallback_variances))


def find_intraday_rows(times: Times, row_count: int) -> Flags:
    """Return, for the last `row_count` of `times`, whether a date repeats within `MAX_RETURNS`."""
    dates = times.astype("M8[D]")
    repeated = dates[1:] == dates[:-1]
    if not repeated.any():
        return np.zeros(row_count, np.bool_)
    counts, rows = np.append(0, repeated.cumsum()), np.arange(len(times) - row_count, len(times))
    return counts[rows] > counts[np.maximum(rows - MAX_RETURNS, 0)]


def _estimate_bars_per_year(times: Times) -> float:
    """Return the bars in a year. Until `times` show otherwise, the market never closes."""
    if times[-1] - times[0] < 7 * DAY:
        intervals = np.diff(times) / DAY
        median_interval = float(np.median(intervals))
        if times[-1] - times[0] < DAY or intervals.max() <= 2 * median_interval:
            return DAYS_PER_YEAR / median_interval
    return REAL_DATES.estimate_periods_per_year(times)
