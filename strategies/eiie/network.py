"""EIIE's network: a score for each asset and bar, and the gradient of its parameters.

The kernels work in float32 on a flat sample axis, whose index is `bar * asset_count + asset`. A lag
is then a constant offset, and every inner loop is contiguous.

An input is `input_scale * (price / latest close - 1)`. Consecutive bars share all but one price of
their windows and the convolution is linear, so it runs once on the prices. Its result is divided by
each window's latest close afterwards, and the constant term moves into the filter's bias.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled import jit_noinline, python_or_inlined, with_fixed_types

Singles = NDArray[np.float32]

FILTER_COUNT, FILTER_WIDTH, UNIT_COUNT = 3, 2, 10
PREVIOUS_WEIGHT, OUTPUT_BIAS, CASH_SCORE = range(UNIT_COUNT, UNIT_COUNT + 3)
TILE_SAMPLES = 384
"""The number of samples that are processed together, so that they stay in the CPU's cache."""
ZERO = np.float32(0)


class Layers(NamedTuple):
    """The parameters of the network, or a value for each, such as their gradient."""

    vector: Singles
    """All values. The other fields are views of it."""
    filters: Singles
    """Filters x features x FILTER_WIDTH."""
    filter_biases: Singles
    hidden: Singles
    """Positions in the window x units x filters."""
    hidden_biases: Singles
    output: Singles
    """A coefficient for each unit, and then PREVIOUS_WEIGHT, OUTPUT_BIAS and CASH_SCORE."""

    @classmethod
    def from_vector(cls, vector: Singles, feature_count: int, window: int) -> Layers:
        shapes = _get_layer_shapes(feature_count, window)
        parts = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes[:-1]]))
        return cls(vector, *map(np.reshape, parts, shapes, strict=True))


def count_parameters(feature_count: int, window: int) -> int:
    return sum(map(math.prod, _get_layer_shapes(feature_count, window)))


def _get_layer_shapes(feature_count: int, window: int) -> list[tuple[int, ...]]:
    return [
        (FILTER_COUNT, feature_count, FILTER_WIDTH),
        (FILTER_COUNT,),
        (window - FILTER_WIDTH + 1, UNIT_COUNT, FILTER_COUNT),
        (UNIT_COUNT,),
        (CASH_SCORE + 1,),
    ]


class Activations(NamedTuple):
    """The network's buffers. The last axis of each is the sample axis, with spare capacity."""

    prices: Singles
    """The prices by feature, from `window - 1` bars before the first sample."""
    multipliers: Singles
    """`input_scale` over the latest close, or 0 for an asset outside the universe."""
    previous_weights: Singles
    scores: Singles
    score_gradient: Singles
    convolved: Singles
    convolved_gradient: Singles
    hidden: Singles
    filter_tile: Singles
    hidden_gradient_tile: Singles

    @classmethod
    def from_shape(
        cls, feature_count: int, window: int, bar_count: int, asset_count: int
    ) -> Activations:
        price_count, sample_count = (bar_count + window - 1) * asset_count, bar_count * asset_count
        shapes: list[tuple[int, ...]] = [
            (feature_count, price_count),
            *[(sample_count,)] * 4,
            *[(FILTER_COUNT, price_count)] * 2,
            (UNIT_COUNT, sample_count),
            (FILTER_COUNT, TILE_SAMPLES),
            (UNIT_COUNT, TILE_SAMPLES),
        ]
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))


@with_fixed_types
@jit_noinline
def compute_scores(
    layers: Layers, buffers: Activations, input_scale: float, bar_count: int, asset_count: int
) -> None:
    """Write `buffers.scores` from its `prices`, `multipliers` and `previous_weights`."""
    sample_count, position_count = bar_count * asset_count, len(layers.hidden)
    for k in range(FILTER_COUNT):
        convolved = buffers.convolved[k, : sample_count + (position_count - 1) * asset_count]
        _fill_vector(convolved, ZERO)
        for feature in range(len(buffers.prices)):
            for lag in range(FILTER_WIDTH):
                prices = buffers.prices[feature, lag * asset_count :]
                _add_multiple(layers.filters[k, feature, lag], prices, convolved)
    first, second, third = buffers.filter_tile[0], buffers.filter_tile[1], buffers.filter_tile[2]
    for start in range(0, sample_count, TILE_SAMPLES):
        stop = min(start + TILE_SAMPLES, sample_count)
        for unit in range(UNIT_COUNT):
            _fill_vector(buffers.hidden[unit, start:stop], layers.hidden_biases[unit])
        for position in range(position_count):
            _activate_filters(layers, buffers, input_scale, position * asset_count, start, stop)
            for unit in range(UNIT_COUNT):
                hidden, weights = buffers.hidden[unit, start:stop], layers.hidden[position, unit]
                a, b, c = weights[0], weights[1], weights[2]
                for n in range(len(hidden)):
                    hidden[n] += a * first[n] + b * second[n] + c * third[n]
    scores = buffers.scores[:sample_count]
    _fill_vector(scores, layers.output[OUTPUT_BIAS])
    _add_multiple(layers.output[PREVIOUS_WEIGHT], buffers.previous_weights, scores)
    for unit in range(UNIT_COUNT):
        hidden = buffers.hidden[unit]
        for n in range(sample_count):
            hidden[n] = hidden[n] if hidden[n] > ZERO else ZERO
        _add_multiple(layers.output[unit], hidden, scores)


@with_fixed_types
@jit_noinline
def backpropagate_scores(
    layers: Layers,
    buffers: Activations,
    input_scale: float,
    bar_count: int,
    asset_count: int,
    gradient: Layers,
) -> None:
    """Write `gradient` from `buffers.score_gradient`, after `compute_scores` on the same batch."""
    sample_count, position_count = bar_count * asset_count, len(layers.hidden)
    convolved_count = sample_count + (position_count - 1) * asset_count
    score_gradient, deltas = buffers.score_gradient[:sample_count], buffers.hidden_gradient_tile
    _fill_vector(gradient.vector, ZERO)
    # The softmax is unchanged if all scores move together, so these two are opposite.
    gradient.output[OUTPUT_BIAS] = _compute_sum(score_gradient)
    gradient.output[CASH_SCORE] = -gradient.output[OUTPUT_BIAS]
    gradient.output[PREVIOUS_WEIGHT] = _compute_dot(score_gradient, buffers.previous_weights)
    for unit in range(UNIT_COUNT):
        gradient.output[unit] = _compute_dot(score_gradient, buffers.hidden[unit])
    for k in range(FILTER_COUNT):
        _fill_vector(buffers.convolved_gradient[k, :convolved_count], ZERO)
    for start in range(0, sample_count, TILE_SAMPLES):
        stop = min(start + TILE_SAMPLES, sample_count)
        upstream = score_gradient[start:stop]
        for unit in range(UNIT_COUNT):
            hidden, delta = buffers.hidden[unit, start:stop], deltas[unit, : stop - start]
            weight = layers.output[unit]
            for n in range(len(delta)):
                delta[n] = weight * upstream[n] * np.float32(hidden[n] > ZERO)
            gradient.hidden_biases[unit] += _compute_sum(delta)
        for position in range(position_count):
            offset = position * asset_count
            _activate_filters(layers, buffers, input_scale, offset, start, stop)
            _add_hidden_gradient(buffers, stop - start, gradient.hidden[position])
            for k in range(FILTER_COUNT):
                gradient.filter_biases[k] += _backpropagate_filter(
                    layers.hidden[position], buffers, k, offset, start, stop
                )
    for k in range(FILTER_COUNT):
        convolved_gradient = buffers.convolved_gradient[k, :convolved_count]
        for feature in range(len(buffers.prices)):
            for lag in range(FILTER_WIDTH):
                gradient.filters[k, feature, lag] = (
                    _compute_dot(convolved_gradient, buffers.prices[feature, lag * asset_count :])
                    - input_scale * gradient.filter_biases[k]
                )


@python_or_inlined
def _activate_filters(
    layers: Layers, buffers: Activations, input_scale: float, offset: int, start: int, stop: int
) -> None:
    """Write `filter_tile` for the samples `start:stop`, at `offset` samples into their windows."""
    multipliers = buffers.multipliers[start:stop]
    for k in range(FILTER_COUNT):
        filter_sum = 0.0
        for feature in range(len(buffers.prices)):
            for lag in range(FILTER_WIDTH):
                filter_sum += layers.filters[k, feature, lag]
        bias = np.float32(layers.filter_biases[k] - input_scale * filter_sum)
        convolved, output = buffers.convolved[k, start + offset :], buffers.filter_tile[k]
        for n in range(len(multipliers)):
            value = convolved[n] * multipliers[n] + bias
            output[n] = value if value > ZERO else ZERO


@python_or_inlined
def _add_hidden_gradient(buffers: Activations, sample_count: int, gradient: Singles) -> None:
    """Add a tile's part of `gradient` (units x filters). Two units share each load of a filter."""
    first, second, third = buffers.filter_tile[0], buffers.filter_tile[1], buffers.filter_tile[2]
    for unit in range(0, UNIT_COUNT, 2):
        even, odd = buffers.hidden_gradient_tile[unit], buffers.hidden_gradient_tile[unit + 1]
        a = b = c = d = e = f = ZERO
        for n in range(sample_count):
            a, b, c = a + even[n] * first[n], b + even[n] * second[n], c + even[n] * third[n]
            d, e, f = d + odd[n] * first[n], e + odd[n] * second[n], f + odd[n] * third[n]
        even_sums, odd_sums = (a, b, c), (d, e, f)
        for k in range(FILTER_COUNT):
            gradient[unit, k] += even_sums[k]
            gradient[unit + 1, k] += odd_sums[k]


@python_or_inlined
def _backpropagate_filter(
    weights: Singles, buffers: Activations, k: int, offset: int, start: int, stop: int
) -> np.float32:
    """Add a tile's part of `convolved_gradient[k]`, and return that of the bias of filter `k`."""
    activations, deltas = buffers.filter_tile[k], buffers.hidden_gradient_tile
    multipliers = buffers.multipliers[start:stop]
    convolved_gradient, bias_gradient = buffers.convolved_gradient[k, start + offset :], ZERO
    for n in range(len(multipliers)):
        total = ZERO
        for unit in range(UNIT_COUNT):
            total += weights[unit, k] * deltas[unit, n]
        total = total if activations[n] > ZERO else ZERO
        bias_gradient += total
        convolved_gradient[n] += total * multipliers[n]
    return bias_gradient


@python_or_inlined
def _fill_vector(values: Singles, value: np.float32) -> None:
    for n in range(len(values)):
        values[n] = value


@python_or_inlined
def _add_multiple(factor: np.float32, source: Singles, target: Singles) -> None:
    for n in range(len(target)):
        target[n] += factor * source[n]


@python_or_inlined
def _compute_sum(values: Singles) -> np.float32:
    total = ZERO
    for n in range(len(values)):
        total += values[n]
    return total


@python_or_inlined
def _compute_dot(left: Singles, right: Singles) -> np.float32:
    total = ZERO
    for n in range(len(left)):
        total += left[n] * right[n]
    return total
