"""EIIE's portfolios on consecutive bars, and the gradient of their mean log growth after costs.

Python calls the kernels in turn. A kernel that called them would take much longer to compile.
"""

import math
from typing import NamedTuple

import numpy as np

from ...compiled import Flags, Floats, Integers, jit_noinline, python_or_inlined, with_fixed_types
from .network import (
    CASH_SCORE,
    FILTER_WIDTH,
    Activations,
    Layers,
    Singles,
    backpropagate_scores,
    compute_scores,
)

MAX_PRICE_RATIO = 1e12
"""Prices are clipped to this multiple of the batch's last close, and its inverse, for float32."""
MIN_LOG_WEIGHT = -30.0
"""A score this far below the highest gets a weight of 0, which avoids slow subnormal numbers."""


class Episode(NamedTuple):
    """The training data, by market row and column."""

    features: tuple[Floats, Floats, Floats]
    """The closes, highs and lows. A network with one feature reads only the closes."""
    fill_prices: Floats
    cash_growth: Floats
    universe_mask: Flags
    """The assets that have a full window and may be held."""
    weights: Singles
    """The latest portfolio computed for each row: the portfolio-vector memory."""
    rates: Floats
    """The cost rates of buying (row 0) and selling (row 1)."""
    input_scale: float
    reward_delay: int


class Batch(NamedTuple):
    """The buffers of a batch. Its assets are those in the universe on any of its bars."""

    activations: Activations
    columns: Integers
    """The market column of each asset."""
    portfolios: Floats
    """Bars x assets, with cash after the last asset."""
    scratch: Floats

    @classmethod
    def from_shape(cls, feature_count: int, window: int, bar_count: int, asset_count: int) -> Batch:
        return cls(
            Activations.from_shape(feature_count, window, bar_count, asset_count),
            np.zeros(asset_count, np.int64),
            np.zeros((bar_count, asset_count + 1)),
            np.zeros((3, asset_count + 1)),
        )


def compute_portfolios(
    layers: Layers, episode: Episode, batch: Batch, first_row: int, bar_count: int
) -> int:
    """Write the portfolios of `bar_count` rows to `batch` and `episode.weights`.

    Returns:
        The number of assets in the batch.
    """
    asset_count = _load_inputs(
        episode, batch, len(layers.hidden) + FILTER_WIDTH - 1, first_row, bar_count
    )
    compute_scores(layers, batch.activations, episode.input_scale, bar_count, asset_count)
    _apply_softmax(
        episode, batch, float(layers.output[CASH_SCORE]), first_row, bar_count, asset_count
    )
    return asset_count


def compute_gradient(
    layers: Layers, episode: Episode, batch: Batch, first_row: int, bar_count: int, gradient: Layers
) -> None:
    """Write the `gradient` of minus the mean log growth of `bar_count` rows from `first_row`.

    A bar's growth is its portfolio's gross return, times 1 less the cost of trading to it from the
    previous portfolio after drift. The gradient passes through both portfolios. The first bar has
    no cost. The rewards read `1 + episode.reward_delay` rows beyond the batch.
    """
    asset_count = compute_portfolios(layers, episode, batch, first_row, bar_count)
    _differentiate_loss(episode, batch, first_row, bar_count, asset_count)
    backpropagate_scores(
        layers, batch.activations, episode.input_scale, bar_count, asset_count, gradient
    )


@with_fixed_types
@jit_noinline
def _apply_softmax(
    episode: Episode,
    batch: Batch,
    cash_score: float,
    first_row: int,
    bar_count: int,
    asset_count: int,
) -> None:
    """Turn the scores into `batch.portfolios`, and store those in `episode.weights`."""
    columns = batch.columns
    for bar in range(bar_count):
        portfolio, mask = batch.portfolios[bar], episode.universe_mask[first_row + bar]
        scores = batch.activations.scores[bar * asset_count :]
        portfolio[asset_count] = max_score = cash_score
        for i in range(asset_count):
            portfolio[i] = scores[i] if mask[columns[i]] else -np.inf
            max_score = max(max_score, portfolio[i])
        total = 0.0
        for i in range(asset_count + 1):
            log_weight = portfolio[i] - max_score
            portfolio[i] = 0.0 if log_weight < MIN_LOG_WEIGHT else math.exp(log_weight)
            total += portfolio[i]
        for i in range(asset_count + 1):
            portfolio[i] /= total
        for i in range(asset_count):
            episode.weights[first_row + bar, columns[i]] = portfolio[i]


@with_fixed_types
@jit_noinline
def _differentiate_loss(
    episode: Episode, batch: Batch, first_row: int, bar_count: int, asset_count: int
) -> None:
    """Write the `score_gradient` of `batch`, from its last bar to its first."""
    columns, rates = batch.columns, episode.rates
    relatives, marginal_rates, slopes = batch.scratch[0], batch.scratch[1], batch.scratch[2]
    for i in range(asset_count + 1):
        slopes[i] = marginal_rates[i] = 0.0
    for bar in range(bar_count - 1, -1, -1):
        portfolio, fill_row = batch.portfolios[bar], first_row + bar + episode.reward_delay
        entry_prices, exit_prices = episode.fill_prices[fill_row], episode.fill_prices[fill_row + 1]
        relatives[asset_count] = episode.cash_growth[fill_row + 1]
        for i in range(asset_count):
            entry_price = entry_prices[columns[i]]
            relatives[i] = exit_prices[columns[i]] / entry_price if entry_price > 0 else 1.0
        growth = 0.0
        for i in range(asset_count + 1):
            growth += portfolio[i] * relatives[i]
        # The next bar's cost, and its derivative by each of that bar's weights.
        cost = drifted_rate = 0.0
        if bar + 1 < bar_count:
            next_portfolio = batch.portfolios[bar + 1]
            for i in range(asset_count):
                drifted = portfolio[i] * relatives[i] / growth
                trade = next_portfolio[i] - drifted
                rate = rates[0, columns[i]] * (trade > 0) - rates[1, columns[i]] * (trade < 0)
                marginal_rates[i] = rate
                cost, drifted_rate = cost + rate * trade, drifted_rate + rate * drifted
            for i in range(asset_count):
                slopes[i] -= marginal_rates[i] / (1 - cost)
            _write_score_gradient(batch, bar + 1, bar_count, asset_count)
        # The derivative of the sum of log growths by this bar's weights, without its own cost.
        for i in range(asset_count + 1):
            slopes[i] = (
                relatives[i] / growth * (1 + (marginal_rates[i] - drifted_rate) / (1 - cost))
            )
    _write_score_gradient(batch, 0, bar_count, asset_count)


@python_or_inlined
def _write_score_gradient(batch: Batch, bar: int, bar_count: int, asset_count: int) -> None:
    """Pass the slopes in `batch.scratch[2]` back through the softmax of `bar`."""
    portfolio, slopes, mean_slope = batch.portfolios[bar], batch.scratch[2], 0.0
    score_gradient = batch.activations.score_gradient[bar * asset_count :]
    for i in range(asset_count + 1):
        mean_slope += portfolio[i] * slopes[i]
    for i in range(asset_count):
        score_gradient[i] = portfolio[i] * (mean_slope - slopes[i]) / bar_count


@with_fixed_types
@jit_noinline
def _load_inputs(
    episode: Episode, batch: Batch, window: int, first_row: int, bar_count: int
) -> int:
    """Write `batch.columns` and the network's inputs, and return the number of assets."""
    columns, buffers, asset_count = batch.columns, batch.activations, 0
    closes, stop_row = episode.features[0], first_row + bar_count
    for column in range(len(columns)):
        for row in range(first_row, stop_row):
            if episode.universe_mask[row, column]:
                columns[asset_count] = column
                asset_count += 1
                break
    # Dividing by a close before rounding to float32 makes the inputs independent of the unit.
    inverse_closes = batch.scratch[0]
    for i in range(asset_count):
        inverse_closes[i] = 1 / closes[stop_row - 1, columns[i]]
    for feature in range(len(buffers.prices)):
        table = episode.features[feature]
        for offset in range(bar_count + window - 1):
            prices = table[first_row - window + 1 + offset]
            inputs = buffers.prices[feature, offset * asset_count :]
            for i in range(asset_count):
                ratio = prices[columns[i]] * inverse_closes[i]
                inputs[i] = min(max(ratio, 1 / MAX_PRICE_RATIO), MAX_PRICE_RATIO)
    for bar in range(bar_count):
        mask, weights = episode.universe_mask[first_row + bar], episode.weights[first_row + bar - 1]
        latest_closes = buffers.prices[0, (bar + window - 1) * asset_count :]
        multipliers = buffers.multipliers[bar * asset_count :]
        previous_weights = buffers.previous_weights[bar * asset_count :]
        for i in range(asset_count):
            multipliers[i] = episode.input_scale / latest_closes[i] * mask[columns[i]]
            previous_weights[i] = weights[columns[i]]
    return asset_count
