"""EIIE's agent: the network's parameters, and their training by Adam on random batches."""

import math

import numpy as np

from ...compiled import Floats, jit_noinline
from .network import OUTPUT_BIAS, Layers, Singles, count_parameters
from .objective import Batch, Episode, compute_gradient, compute_portfolios

BATCH_BARS = 109
RECENCY_BIAS = 5e-5
"""The parameter of the geometric distribution of a batch's distance from the newest one."""
HIDDEN_DECAY, OUTPUT_DECAY = 5e-9, 5e-8
MEAN_DECAY, VARIANCE_DECAY, ADAM_EPSILON = 0.9, 0.999, 1e-8


class Agent:
    """The state that is learned from one seed.

    Args:
        feature_count: 1 for closes alone, or 3 with highs and lows.
        asset_count: The number of market columns.
    """

    def __init__(
        self, feature_count: int, window: int, asset_count: int, learning_rate: float, seed: int
    ) -> None:
        self._shape, self._learning_rate = (feature_count, window), learning_rate
        self._random, self.step_count = np.random.default_rng(seed), 0
        self._vectors = np.zeros((3, count_parameters(*self._shape)), np.float32)
        self._adam_moments = np.zeros((2, self._vectors.shape[1]))
        self._batch = Batch.from_shape(*self._shape, BATCH_BARS, asset_count)
        self._refresh_views()
        layers = self.layers
        for weights, input_count in (
            (layers.filters, layers.filters[0].size),
            (layers.hidden, layers.hidden[:, 0].size),
            (layers.output[:OUTPUT_BIAS], OUTPUT_BIAS),
        ):
            weights[:] = self._random.uniform(-1, 1, weights.shape) * math.sqrt(3 / input_count)
        self._decays.hidden[:], self._decays.output[:OUTPUT_BIAS] = HIDDEN_DECAY, OUTPUT_DECAY

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._refresh_views()

    def take_step(self, episode: Episode, first_row: int, stop_row: int) -> None:
        """Take a gradient step on a random batch within the rows `first_row:stop_row`."""
        bar_count = min(BATCH_BARS, stop_row - first_row)
        row = stop_row - bar_count - self._draw_distance(stop_row - bar_count - first_row)
        compute_gradient(self.layers, episode, self._batch, row, bar_count, self._gradient)
        self.step_count = step = self.step_count + 1
        bias_correction = math.sqrt(1 - VARIANCE_DECAY**step) / (1 - MEAN_DECAY**step)
        vectors = self.layers.vector, self._gradient.vector, self._decays.vector
        _apply_adam(*vectors, self._adam_moments, self._learning_rate * bias_correction)

    def compute_weights(self, episode: Episode, row: int) -> Floats:
        """Return the portfolio of `row` by market column. The remainder is cash."""
        asset_count = compute_portfolios(self.layers, episode, self._batch, row, 1)
        weights = np.zeros(len(self._batch.columns))
        weights[self._batch.columns[:asset_count]] = self._batch.portfolios[0, :asset_count]
        return weights

    def _draw_distance(self, max_distance: int) -> int:
        """Draw from the geometric distribution truncated at `max_distance`, by inversion."""
        log_decay = math.log1p(-RECENCY_BIAS)
        draw = self._random.random() * math.expm1((max_distance + 1) * log_decay)
        return min(int(math.log1p(draw) / log_decay), max_distance)

    def _refresh_views(self) -> None:
        self.layers, self._gradient, self._decays = (
            Layers.from_vector(vector, *self._shape) for vector in self._vectors
        )


@jit_noinline
def _apply_adam(
    parameters: Singles, gradient: Singles, decays: Singles, adam_moments: Floats, step_size: float
) -> None:
    """Update `adam_moments` and `parameters` for `gradient` plus the L2 `decays`."""
    means, variances = adam_moments[0], adam_moments[1]
    for i in range(len(parameters)):
        slope = float(gradient[i] + decays[i] * parameters[i])
        means[i] += (1 - MEAN_DECAY) * (slope - means[i])
        variances[i] += (1 - VARIANCE_DECAY) * (slope * slope - variances[i])
        parameters[i] -= step_size * means[i] / (math.sqrt(variances[i]) + ADAM_EPSILON)
