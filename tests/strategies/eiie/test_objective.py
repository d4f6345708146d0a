"""Tests of EIIE's kernels against a direct float64 implementation of the network and its loss."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from btfolio.core.arrays import as_read_only
from btfolio.strategies.eiie.agent import Agent
from btfolio.strategies.eiie.network import TILE_SAMPLES, Layers, count_parameters
from btfolio.strategies.eiie.objective import Batch, Episode, compute_gradient

WINDOW = FIRST_ROW = 4


def make_episode(bar_count, reward_delay):
    """Return 5 assets. Column 1 lists in the batch, 2 is never a member, and 3 leaves."""
    random, shape = np.random.default_rng(0), (FIRST_ROW + bar_count + 2, 5)
    closes = random.uniform(5, 200, 5) * np.exp(random.normal(0, 0.03, shape).cumsum(axis=0))
    closes[:3, 1] = 0
    highs, lows, opens = (
        as_read_only(closes * np.exp(random.uniform(*bounds, shape)))
        for bounds in ((0, 0.02), (-0.02, 0), (-0.01, 0.01))
    )
    mask = np.ones(shape, bool)
    mask[: 2 + WINDOW, 1] = mask[:, 2] = mask[FIRST_ROW + 4 :, 3] = False
    return Episode(
        (as_read_only(closes), highs, lows),
        opens,
        as_read_only(random.uniform(1, 1.01, shape[0])),
        mask,
        (random.uniform(0, 0.3, shape) * mask).astype(np.float32),
        random.uniform(0.01, 0.05, (2, 5)),
        20.0,
        reward_delay,
    )


def compute_reference(layers, episode, bar_count):
    """Return the loss, and the portfolios with cash in the last column."""
    rows, feature_count = FIRST_ROW + np.arange(bar_count), layers.filters.shape[1]
    prices = np.stack(episode.features[:feature_count], axis=2)
    prices = np.where(prices > 0, prices, 1.0)
    windows = sliding_window_view(prices, WINDOW, axis=0)[rows - WINDOW + 1]
    inputs = episode.input_scale * (windows / prices[rows, :, :1, None] - 1)
    filtered = np.einsum("tafpw,kfw->tapk", sliding_window_view(inputs, 2, axis=3), layers.filters)
    filtered = np.maximum(filtered + layers.filter_biases, 0)
    hidden = np.maximum(
        np.einsum("tapk,puk->tau", filtered, layers.hidden) + layers.hidden_biases, 0
    )
    *unit_weights, previous_coefficient, bias, cash_score = layers.output
    scores = hidden @ unit_weights + previous_coefficient * episode.weights[rows - 1] + bias
    portfolios = np.c_[
        np.exp(scores) * episode.universe_mask[rows], [np.exp(cash_score)] * bar_count
    ]
    portfolios /= portfolios.sum(axis=1, keepdims=True)
    exit_rows = rows + 1 + episode.reward_delay
    fills = np.where(episode.fill_prices > 0, episode.fill_prices, 1.0)
    values = (
        portfolios * np.c_[fills[exit_rows] / fills[exit_rows - 1], episode.cash_growth[exit_rows]]
    )
    growths = values.sum(axis=1)
    trades = (portfolios[1:] - (values / growths[:, None])[:-1])[:, :-1]
    costs = trades.clip(min=0) @ episode.rates[0] - trades.clip(max=0) @ episode.rates[1]
    return -np.log(growths * (1 - np.r_[0, costs])).mean(), portfolios


def compute_finite_differences(vector, feature_count, episode, bar_count):
    def compute_loss(offset):
        layers = Layers.from_vector(vector + offset, feature_count, WINDOW)
        return compute_reference(layers, episode, bar_count)[0]

    offsets = 1e-7 * np.eye(len(vector))
    return np.array([compute_loss(offset) - compute_loss(-offset) for offset in offsets]) / 2e-7


@pytest.mark.parametrize(
    ("feature_count", "reward_delay", "bar_count"),
    [pytest.param(1, 0, 7, marks=pytest.mark.no_jit), (3, 1, 7), (3, 1, TILE_SAMPLES // 4 + 9)],
)
def test_gradient_matches_finite_differences(feature_count, reward_delay, bar_count):
    episode = make_episode(bar_count, reward_delay)
    vector = np.random.default_rng(1).normal(0, 0.4, count_parameters(feature_count, WINDOW))
    layers, gradient = (
        Layers.from_vector(vector.astype(np.float32), feature_count, WINDOW) for _ in range(2)
    )
    expected = compute_finite_differences(layers.vector, feature_count, episode, bar_count)
    free_episode = episode._replace(rates=0 * episode.rates)
    without_costs = compute_finite_differences(
        layers.vector, feature_count, free_episode, bar_count
    )
    expected_portfolios = compute_reference(layers, episode, bar_count)[1]

    batch = Batch.from_shape(feature_count, WINDOW, bar_count, 5)
    compute_gradient(layers, episode, batch, FIRST_ROW, bar_count, gradient)

    np.testing.assert_allclose(gradient.vector, expected, rtol=1e-3, atol=2e-7)
    assert np.abs(expected - without_costs).max() > 1e-3
    np.testing.assert_allclose(
        episode.weights[FIRST_ROW : FIRST_ROW + bar_count], expected_portfolios[:, :-1], atol=1e-5
    )


@pytest.mark.no_jit
def test_training_matches_adam_on_finite_differences():
    episode, agent = make_episode(7, 0), Agent(1, WINDOW, 5, 0.01, seed=0)
    means = variances = 0
    for step in (1, 2, 3):
        previous_vector = agent.layers.vector.astype(float)
        gradient = compute_finite_differences(previous_vector, 1, episode, 7)
        means, variances = 0.9 * means + 0.1 * gradient, 0.999 * variances + 0.001 * gradient**2
        agent.take_step(episode, FIRST_ROW, FIRST_ROW + 7)
        is_live = variances > 1e-11  # elsewhere the decay and Adam's epsilon are significant
        expected = -0.01 * means[is_live] / (1 - 0.9**step)
        expected /= np.sqrt(variances[is_live] / (1 - 0.999**step))
        assert is_live.sum() > 20
        np.testing.assert_allclose(
            (agent.layers.vector - previous_vector)[is_live], expected, atol=5e-5
        )


def test_batches_favor_recent_rows_geometrically():
    agent = Agent(1, WINDOW, 5, 0.01, seed=0)
    distances = [agent._draw_distance(60_000) for _ in range(5000)]
    expected = np.random.default_rng(1).geometric(5e-5, 100_000) - 1
    assert np.mean(distances) == pytest.approx(expected[expected <= 60_000].mean(), rel=0.04)
    assert {agent._draw_distance(2) for _ in range(100)} == {0, 1, 2}


def test_published_network_has_944_parameters():
    assert count_parameters(3, 31) == 944
