"""Forecasts of the next bar's price relatives, each assuming reversion to some price level."""

import math
from collections.abc import Callable

import numpy as np

from ...compiled import Floats, vector_kernel
from ...core.arrays import as_read_only
from ...core.bars import Bars
from ...core.parameters import require_integer
from ..simplex import copy

Forecast = Callable[[Bars, Floats], None]
"""Advances over the bars, writing the forecast made after each into that row of the array."""

# The maximum is below the number of bars that a rule replays when the assets change.
WINDOW = require_integer(at_least=2, at_most=200)
MAX_MEDIAN_ITERATIONS, COINCIDENCE_TOLERANCE = 200, 1e-15


def forecast_reversal(bars: Bars, forecasts: Floats) -> None:
    """Write `forecasts` of a reversion to the previous price."""
    np.reciprocal(bars.relatives, out=forecasts)


class ExponentialAverage:
    """Forecasts reversion to an average that gives the newest price the weight `alpha`."""

    def __init__(self, asset_count: int, alpha: float) -> None:
        self._alpha, self._latest = float(alpha), np.ones(asset_count)

    def __call__(self, bars: Bars, forecasts: Floats) -> None:
        _smooth_relatives(bars.relatives, self._alpha, self._latest, forecasts)


class ReweightedAverage:
    """Like `ExponentialAverage`, with a higher rate for an asset priced above its average."""

    def __init__(self, asset_count: int, theta: float) -> None:
        self._theta, self._latest = float(theta), np.ones(asset_count)

    def __call__(self, bars: Bars, forecasts: Floats) -> None:
        _reweight_relatives(bars.relatives, self._theta, self._latest, forecasts)


class RollingWindow:
    """The mean, or with `use_max` the maximum, of up to the last `length` rows."""

    def __init__(self, asset_count: int, length: int, use_max: bool = False) -> None:
        self._recent, self.bar_count, self._use_max = np.empty((length, asset_count)), 0, use_max

    def aggregate_rows(self, rows: Floats, outputs: Floats) -> None:
        _aggregate_window(as_read_only(rows), self.bar_count, self._use_max, self._recent, outputs)
        self.bar_count += len(rows)


class MovingAverage:
    """Forecasts reversion to the mean of the last `window` prices.

    As in the authors' code, the forecast is the last relative until the window is full, and with
    `flat_first_forecast` the first bar forecasts no change.
    """

    use_max = False

    def __init__(self, asset_count: int, window: int, flat_first_forecast: bool = True) -> None:
        self._window, self._length = RollingWindow(asset_count, window, self.use_max), window
        self._flat_first_forecast = flat_first_forecast

    def __call__(self, bars: Bars, forecasts: Floats) -> None:
        bar_count, prices = self._window.bar_count, bars.prices
        self._window.aggregate_rows(prices, forecasts)
        forecasts /= prices
        if (warm_up_count := self._length - bar_count) > 0:
            forecasts[:warm_up_count] = bars.relatives[:warm_up_count]
        if self._flat_first_forecast and not bar_count:
            forecasts[0] = 1.0


class MovingPeak(MovingAverage):
    """Forecasts reversion to the maximum of the last `window` prices."""

    use_max = True

    def __init__(self, asset_count: int, window: int) -> None:
        super().__init__(asset_count, window, flat_first_forecast=False)


class GrowingAverage:
    """Forecasts reversion to the mean of up to `window` prices, starting at `first_prices`."""

    def __init__(self, first_prices: Floats, window: int) -> None:
        self._window = RollingWindow(len(first_prices), window)
        self._window.aggregate_rows(first_prices[None], np.empty((1, len(first_prices))))

    def __call__(self, bars: Bars, forecasts: Floats) -> None:
        self._window.aggregate_rows(bars.prices, forecasts)
        forecasts /= bars.prices


class MovingMedian:
    """Forecasts reversion to the geometric median of the last `window` prices.

    Until the window is full, the forecast is the last relative.
    The median depends on each asset's scale, so prices are rebased to 1 after the first bar.
    """

    def __init__(self, asset_count: int, window: int, tolerance: float) -> None:
        self._recent, self._bar_count = np.empty((window, asset_count)), 0
        self._tolerance = float(tolerance)

    def __call__(self, bars: Bars, forecasts: Floats) -> None:
        if not self._bar_count:
            self._base = bars.prices[0].copy()
        rebased = bars.prices / self._base
        _forecast_medians(
            rebased, bars.relatives, self._bar_count, self._tolerance, self._recent, forecasts
        )
        self._bar_count += len(bars)


@vector_kernel
def _smooth_relatives(relatives: Floats, alpha: float, latest: Floats, forecasts: Floats) -> None:
    for t in range(len(relatives)):
        for i in range(len(latest)):
            forecasts[t, i] = latest[i] = alpha + (1 - alpha) * latest[i] / relatives[t, i]


@vector_kernel
def _reweight_relatives(relatives: Floats, theta: float, latest: Floats, forecasts: Floats) -> None:
    for t in range(len(relatives)):
        for i in range(len(latest)):
            rate = theta * relatives[t, i] / (theta * relatives[t, i] + latest[i])
            forecasts[t, i] = latest[i] = rate + (1 - rate) * latest[i] / relatives[t, i]


@vector_kernel
def _aggregate_window(
    rows: Floats, bar_count: int, use_max: bool, recent: Floats, outputs: Floats
) -> None:
    window, asset_count = recent.shape
    for t in range(len(rows)):
        copy(rows[t], recent[(bar_count + t) % window])
        copy(recent[0], outputs[t])
        row_count = min(bar_count + t + 1, window)
        for row in range(1, row_count):
            for i in range(asset_count):
                previous, current = outputs[t, i], recent[row, i]
                outputs[t, i] = max(previous, current) if use_max else previous + current
        for i in range(0 if use_max else asset_count):
            outputs[t, i] /= row_count


@vector_kernel
def _forecast_medians(
    prices: Floats,
    relatives: Floats,
    bar_count: int,
    tolerance: float,
    recent: Floats,
    forecasts: Floats,
) -> None:
    window, asset_count = recent.shape
    ordered, median, direction = (
        np.empty((window, asset_count)),
        np.empty(asset_count),
        np.empty(asset_count),
    )
    for t in range(len(prices)):
        copy(prices[t], recent[(bar_count + t) % window])
        if bar_count + t < window:
            copy(relatives[t], forecasts[t])
            continue
        _compute_column_medians(recent, ordered, median)
        _compute_geometric_median(recent, tolerance, median, direction)
        for i in range(asset_count):
            forecasts[t, i] = median[i] / prices[t, i]


@vector_kernel
def _compute_column_medians(points: Floats, ordered: Floats, median: Floats) -> None:
    """Write each column's `median`, by a branchless insertion sort of all columns at once."""
    row_count, asset_count = points.shape
    for row in range(row_count):
        copy(points[row], median)
        for index in range(row):
            for i in range(asset_count):
                previous, current = ordered[index, i], median[i]
                ordered[index, i], median[i] = min(previous, current), max(previous, current)
        copy(median, ordered[row])
    for i in range(asset_count):
        median[i] = (ordered[(row_count - 1) // 2, i] + ordered[row_count // 2, i]) / 2


@vector_kernel
def _compute_geometric_median(
    points: Floats, tolerance: float, median: Floats, direction: Floats
) -> None:
    """Run Weiszfeld's iteration from `median`, with the Vardi-Zhang rule for coincident points."""
    row_count, asset_count = points.shape
    for _ in range(MAX_MEDIAN_ITERATIONS):
        for i in range(asset_count):
            direction[i] = 0.0
        inverse_distance_sum, is_coincident = 0.0, False
        for row in range(row_count):
            squared_distance = 0.0
            for i in range(asset_count):
                squared_distance += (points[row, i] - median[i]) ** 2
            if squared_distance < COINCIDENCE_TOLERANCE**2:
                is_coincident = True
                continue
            inverse = 1 / math.sqrt(squared_distance)
            inverse_distance_sum += inverse
            for i in range(asset_count):
                direction[i] += (points[row, i] - median[i]) * inverse
        if inverse_distance_sum == 0:
            return
        step_size = 1 / inverse_distance_sum
        if is_coincident:
            squared_norm = 0.0
            for i in range(asset_count):
                squared_norm += direction[i] ** 2
            step_size *= 1 - 1 / math.sqrt(max(squared_norm, 1.0))
        step_norm = median_norm = 0.0
        for i in range(asset_count):
            median_norm += median[i]
            step_norm += abs(step_size * direction[i])
            median[i] += step_size * direction[i]
        if step_norm <= tolerance * median_norm:
            return
