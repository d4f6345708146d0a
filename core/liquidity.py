"""Each asset's recent volatility and dollar volume, from which market impact is computed."""

import math

import numpy as np

from ..compiled import Flags, Floats, vector_kernel
from .arrays import as_read_only, grow_array
from .gaps import GAP_STATE_ROWS, weigh_return

MEMORY_BARS = 30
"""Each priced bar has a weight of 1/30 in the averages, or an equal one among the first thirty."""
PRIOR_VOLATILITY, PRIOR_RETURN_COUNT = 0.02, 5
"""Until an asset has five returns, each missing one is assumed to be 2%."""
MAX_IMPACT_SCALE = 1e6
"""Large enough that any order pays the maximum impact."""


class Liquidity:
    def __init__(self, asset_count: int) -> None:
        self.row_count = 0
        self._scales: Floats = np.empty((0, asset_count))
        self._state = np.zeros((6, asset_count))
        self._gap_state = np.zeros((GAP_STATE_ROWS, asset_count))
        self.scales = as_read_only(self._scales)
        """Per-bar volatility over the square root of mean dollar volume, as of each close."""

    def append_bars(
        self, closes: Floats, dollar_volumes: Floats, priced: Flags, capacity: int
    ) -> None:
        """Append bars. `closes` has one extra leading row; `capacity` is the rows to allocate."""
        if capacity > len(self._scales):
            self._scales = grow_array(self._scales, capacity)
            self.scales = as_read_only(self._scales)
        start, self.row_count = self.row_count, self.row_count + len(dollar_volumes)
        scales = self._scales[start : self.row_count]
        _update_scales(
            as_read_only(closes), dollar_volumes, priced, self._state, self._gap_state, scales
        )


@vector_kernel
def _update_scales(
    closes: Floats,
    dollar_volumes: Floats,
    priced: Flags,
    state: Floats,
    gap_state: Floats,
    scales: Floats,
) -> None:
    """Write `scales` for each bar. Both averages are per priced bar of the asset.

    An asset with prices but no volume so far gets the largest scale of the other assets, or
    `MAX_IMPACT_SCALE` if none has volume. An asset that is never `priced`, as the bond is, gets 0.
    """
    price_counts, mean_volumes, return_counts, variances = state[0], state[1], state[2], state[3]
    counts_at_last_move, variances_at_last_move = state[4], state[5]
    for t in range(len(scales)):
        max_scale = 0.0
        for i in range(scales.shape[1]):
            if price_counts[i] > 0:
                is_unchanged = closes[t + 1, i] == closes[t, i]
                weight, _ = weigh_return(gap_state, i, priced[t, i], is_unchanged)
                if weight > 0:
                    square = weight * (closes[t + 1, i] / closes[t, i] - 1) ** 2
                    return_counts[i] += 1
                    variances[i] += (square - variances[i]) / min(return_counts[i], MEMORY_BARS)
                elif priced[t, i]:  # stale: discard the zero returns since the last move
                    return_counts[i] = counts_at_last_move[i]
                    variances[i] = variances_at_last_move[i]
                if not is_unchanged:
                    counts_at_last_move[i] = return_counts[i]
                    variances_at_last_move[i] = variances[i]
            if priced[t, i]:
                price_counts[i] += 1
                deviation = dollar_volumes[t, i] - mean_volumes[i]
                mean_volumes[i] += deviation / min(price_counts[i], MEMORY_BARS)
            sample_weight = (
                min(return_counts[i] / PRIOR_RETURN_COUNT, 1.0) if variances[i] > 0 else 0.0
            )
            variance = sample_weight * variances[i] + (1 - sample_weight) * PRIOR_VOLATILITY**2
            scales[t, i] = math.sqrt(variance / mean_volumes[i]) if mean_volumes[i] > 0 else 0.0
            max_scale = max(max_scale, scales[t, i])
        for i in range(scales.shape[1]):
            if price_counts[i] > 0 and mean_volumes[i] == 0:
                scales[t, i] = max_scale if max_scale > 0 else MAX_IMPACT_SCALE
