"""Online regression of each asset's next excess return on its past excess returns.

The features are its returns less the mean return, summed over four disjoint lag ranges. They are
nearly uncorrelated, so each has a separate regression on the next return that an order could earn.
Each slope is shrunk by the posterior probability that it is 0.
"""

import math
from typing import NamedTuple

import numpy as np

from ...compiled import Flags, Floats, Integers, jit_inline, python_or_inlined
from ...core.bars import AssetChange

LAGS = (0, 1, 5, 21, 252)
"""The lag ranges are the last bar, bars 2 to 5, 6 to 21, and 22 to 252."""
FEATURE_COUNT = len(LAGS) - 1
MAX_DELAY = 3
RING_SIZE = 256  # a power of two above the longest lag
FEATURE_CLIP, TARGET_CLIP = 4.0, 6.0

VARIANCE_DECAY, PRIOR_BARS, MIN_VARIANCE = 0.5 ** (1 / 60), 5.0, 1e-12
SLOW_DECAY, FAST_DECAY = 0.5 ** (1 / 2000), 0.5 ** (1 / 250)
PRIOR_SLOPE_DEVIATION, PRIOR_ODDS = 0.05, 0.05
"""A slope is 0, or with odds of 1 to 20 is drawn with this deviation."""
SPREAD_MARGIN = 3.0
"""Per-asset slopes apply once their dispersion exceeds chance by this many standard errors."""

SQUARES, PRODUCTS, NOISE = range(3)


class PosteriorState(NamedTuple):
    """The regression state. Assets are on the last axis of all but `pooled` and `bar_index`."""

    sums: Floats
    """A ring buffer of each asset's cumulative relative log returns."""
    variance_sums: Floats
    """The exponentially weighted sum of their squares, and count of the bars that they span."""
    deviations: Floats
    past_features: Floats
    """A ring buffer of the features and, last, the inverse deviation; 0 for a closed asset."""
    pooled: Floats
    """SQUARES, PRODUCTS and NOISE of the regressions over all assets: the slow, then the fast."""
    per_asset: Floats
    """The same for each asset."""
    slopes: Floats
    target: Floats
    bar_index: Integers

    @classmethod
    def allocate_arrays(cls, asset_count: int) -> PosteriorState:
        return cls(
            np.zeros((RING_SIZE, asset_count)),
            np.zeros((2, asset_count)),
            np.ones(asset_count),
            np.zeros((MAX_DELAY + 1, FEATURE_COUNT + 1, asset_count)),
            np.zeros((2, 3, FEATURE_COUNT)),
            np.zeros((3, FEATURE_COUNT, asset_count)),
            np.zeros((FEATURE_COUNT, asset_count)),
            np.zeros(asset_count),
            np.zeros(1, np.int64),
        )

    def resize_assets(self, change: AssetChange) -> PosteriorState:
        """Return the state for the new assets. The pooled statistics apply to added assets too."""
        asset_fields = (name for name in self._fields if name not in ("pooled", "bar_index"))
        return self._replace(
            **{name: change.carry(getattr(self, name), 0.0) for name in asset_fields}
        )


@jit_inline
def update_posterior(
    posterior: PosteriorState,
    relatives: Floats,
    spans: Floats,
    fill_relatives: Floats,
    priced: Flags,
    delay: int,
) -> None:
    """Update `posterior` with one bar.

    `relatives` and `spans` come from `scale_relatives`. `fill_relatives` is the price relative of
    an order decided `delay` bars ago, or 0 where none could be filled.
    """
    bar_index = posterior.bar_index[0] = posterior.bar_index[0] + 1
    _update_returns(posterior, relatives, spans, bar_index)
    _update_slopes(
        posterior, fill_relatives, posterior.past_features[(bar_index - delay) % (MAX_DELAY + 1)]
    )
    features = posterior.past_features[bar_index % (MAX_DELAY + 1)]
    for i in range(len(priced)):
        features[FEATURE_COUNT, i] = priced[i] / posterior.deviations[i]
    for k in range(FEATURE_COUNT):
        newest, oldest, scale = _get_lag_bounds(posterior, k, 0)
        for i in range(len(priced)):
            features[k, i] = _clip_feature(
                (newest[i] - oldest[i]) * features[FEATURE_COUNT, i] * scale
            )


@jit_inline
def forecast_excess_returns(posterior: PosteriorState, horizon: int, gains: Floats) -> None:
    """Write into `gains` each asset's excess return over the next `horizon` bars.

    Past returns shift through the lag ranges as the horizon advances.
    """
    inverses = posterior.past_features[posterior.bar_index[0] % (MAX_DELAY + 1), FEATURE_COUNT]
    for i in range(len(gains)):
        gains[i] = 0.0
    for k in range(FEATURE_COUNT):
        for offset in range(min(horizon, LAGS[k + 1])):
            newest, oldest, scale = _get_lag_bounds(posterior, k, offset)
            for i in range(len(gains)):
                feature = _clip_feature((newest[i] - oldest[i]) * inverses[i] * scale)
                gains[i] += posterior.slopes[k, i] * feature * posterior.deviations[i]


@python_or_inlined
def _get_lag_bounds(posterior: PosteriorState, k: int, offset: int) -> tuple[Floats, Floats, float]:
    bar_index = posterior.bar_index[0]
    newest = posterior.sums[(bar_index - max(LAGS[k] - offset, 0)) % RING_SIZE]
    oldest = posterior.sums[(bar_index - (LAGS[k + 1] - offset)) % RING_SIZE]
    return newest, oldest, 1 / math.sqrt(LAGS[k + 1] - LAGS[k])


@python_or_inlined
def _clip_feature(feature: float) -> float:
    return min(max(feature, -FEATURE_CLIP), FEATURE_CLIP)


@python_or_inlined
def _update_returns(
    posterior: PosteriorState, relatives: Floats, spans: Floats, bar_index: int
) -> None:
    previous_sums, sums = (
        posterior.sums[(bar_index - 1) % RING_SIZE],
        posterior.sums[bar_index % RING_SIZE],
    )
    squares, counts, asset_count = (
        posterior.variance_sums[0],
        posterior.variance_sums[1],
        len(spans),
    )
    total = valid_count = 0.0
    for i in range(asset_count):
        sums[i] = math.log(relatives[i]) * (spans[i] > 0)
        total, valid_count = total + sums[i], valid_count + (spans[i] > 0)
    mean, all_squares, all_counts = total / max(valid_count, 1.0), 0.0, 0.0
    for i in range(asset_count):
        excess_return, decay = (
            (sums[i] - mean) * (spans[i] > 0),
            VARIANCE_DECAY if spans[i] > 0 else 1.0,
        )
        sums[i] = previous_sums[i] + excess_return
        squares[i], counts[i] = (
            decay * squares[i] + excess_return * excess_return,
            decay * counts[i] + spans[i],
        )
        all_squares, all_counts = all_squares + squares[i], all_counts + counts[i]
    prior_squares = PRIOR_BARS * all_squares / max(all_counts, 1.0)
    for i in range(asset_count):
        variance = (squares[i] + prior_squares) / (counts[i] + PRIOR_BARS)
        posterior.deviations[i] = math.sqrt(max(variance, MIN_VARIANCE))


@python_or_inlined
def _update_slopes(posterior: PosteriorState, fill_relatives: Floats, features: Floats) -> None:
    asset_count, target, inverses = len(fill_relatives), posterior.target, features[FEATURE_COUNT]
    total = valid_count = 0.0
    for i in range(asset_count):
        usable = (fill_relatives[i] > 0) & (inverses[i] > 0)
        total, valid_count = total + fill_relatives[i] * usable, valid_count + usable
    scale = valid_count / total if total > 0 else 0.0
    for i in range(asset_count):
        excess_return = (fill_relatives[i] * scale - 1) * inverses[i] * (fill_relatives[i] > 0)
        target[i] = min(max(excess_return, -TARGET_CLIP), TARGET_CLIP)
    for k in range(FEATURE_COUNT):
        square = product = 0.0
        for i in range(asset_count):
            square += features[k, i] ** 2 * (fill_relatives[i] > 0)
            product += features[k, i] * target[i]
        slope = 0.0
        for timescale in range(2):  # the fast regression fits the slow one's residual
            sums, decay = posterior.pooled[timescale], FAST_DECAY if timescale else SLOW_DECAY
            sums[SQUARES, k] = decay * sums[SQUARES, k] + square
            sums[PRODUCTS, k] = decay * sums[PRODUCTS, k] + product
            # Summed over assets before it is squared, so correlated assets count as one.
            sums[NOISE, k] = decay * decay * sums[NOISE, k] + product * product
            unexplained = sums[PRODUCTS, k] - slope * sums[SQUARES, k]
            slope += _compute_posterior_mean(unexplained, sums[SQUARES, k], sums[NOISE, k])
        _update_asset_slopes(posterior, k, features[k], fill_relatives, slope)


@python_or_inlined
def _compute_posterior_mean(products: float, squares: float, noise: float) -> float:
    """Return the posterior mean of a slope under a spike-and-slab prior."""
    if squares < 1e-6:
        return 0.0
    estimate, error = products / squares, max(noise, squares / 2) / squares**2
    shrink = PRIOR_SLOPE_DEVIATION**2 / (PRIOR_SLOPE_DEVIATION**2 + error)
    null_odds = math.exp(-(estimate**2) / error * shrink / 2) / math.sqrt(1 - shrink) / PRIOR_ODDS
    return estimate * shrink / (1 + null_odds)


@python_or_inlined
def _update_asset_slopes(
    posterior: PosteriorState, k: int, features: Floats, fill_relatives: Floats, pooled: float
) -> None:
    """Shrink each asset's slope towards `pooled`, by the estimated variance between assets."""
    squares, products, noise = (
        posterior.per_asset[SQUARES, k],
        posterior.per_asset[PRODUCTS, k],
        posterior.per_asset[NOISE, k],
    )
    asset_count, target = len(features), posterior.target
    common = posterior.pooled[0, PRODUCTS, k] / max(posterior.pooled[0, SQUARES, k], 1e-6)
    scatter = precision = valid_count = 0.0
    for i in range(asset_count):
        x = features[i] * (fill_relatives[i] > 0)
        squares[i] = SLOW_DECAY * squares[i] + x * x
        products[i] = SLOW_DECAY * products[i] + x * (target[i] - common * x)
        noise[i] = SLOW_DECAY**2 * noise[i] + (x * target[i]) ** 2
        inverse = 1 / max(noise[i], squares[i] / 2, 1e-6)
        scatter += products[i] ** 2 * inverse
        precision += squares[i] ** 2 * inverse
        valid_count += squares[i] > 1e-6
    excess = scatter - valid_count - SPREAD_MARGIN * math.sqrt(2 * valid_count)
    slope_variance = excess / precision if excess > 0 and valid_count > 0 else 0.0
    for i in range(asset_count):
        weight = (
            slope_variance
            * squares[i]
            / (slope_variance * squares[i] ** 2 + max(noise[i], squares[i] / 2, 1e-6))
        )
        posterior.slopes[k, i] = pooled + products[i] * weight
