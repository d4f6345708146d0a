"""Tests of the vector environments."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from episodes import PORTFOLIO, draw_options, follow_observation, make_portfolio_env
from markets import make_irregular_prices, make_random_prices

from btfolio.environments import PortfolioVectorEnv
from btfolio.errors import RuleError, SettingError


def make_vector_env(prices, account_count=3, **options):
    return gymnasium.make_vec(PORTFOLIO, account_count, prices=prices, window=5, **options)


def assert_close(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected.keys() - {"time"}:
            assert_close(actual[key], expected[key])
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9, strict=True)


@pytest.mark.parametrize("seed", range(4))
def test_native_environment_matches_gymnasium_sync_vector(seed):
    prices = make_irregular_prices(seed, bars=60)
    options = draw_options(seed) | {"reward": ["log-growth", "differential-sharpe"][seed % 2]}
    native = make_vector_env(prices, **options)
    reference = make_vector_env(prices, vectorization_mode="sync", **options)
    assert type(native) is PortfolioVectorEnv
    assert native.observation_space == reference.observation_space
    assert native.action_space == reference.action_space
    assert_close(native.reset(seed=0)[0], reference.reset(seed=0)[0])
    native.action_space.seed(seed)
    for _ in range(130):  # more than two episodes
        actions = native.action_space.sample()
        actual, expected = native.step(actions), reference.step(actions)
        for actual_part, expected_part in zip(actual, expected, strict=True):
            assert_close(actual_part, expected_part)
        assert actual[4]["time"].tolist() == expected[4]["time"].tolist()


def test_accounts_at_random_starts_match_single_environments():
    prices, options = make_irregular_prices(1), {"cost_bps": 10, "rebalance": 2}
    env = make_vector_env(prices, 4, episode_length=20, **options)
    observations, info = env.reset(seed=1)
    rows = prices.dates.get_indexer(info["time"])
    assert len(set(rows)) == 4
    singles = [
        make_portfolio_env(prices, trade_from=prices.dates[row + 1], **options) for row in rows
    ]
    single_observations = [single.reset()[0] for single in singles]
    for _ in range(20):
        actions = np.array(list(map(follow_observation, single_observations)))
        observations, rewards, _, truncated, _ = env.step(actions)
        for account, single in enumerate(singles):
            single_observations[account], reward, *_ = single.step(actions[account])
            assert rewards[account] == pytest.approx(reward, abs=1e-12)
            observation = {key: array[account] for key, array in observations.items()}
            assert_close(observation, single_observations[account])
    assert truncated.all()


def test_bankrupt_account_is_reset_while_the_others_continue():
    close = pd.DataFrame({"A": [50.0] * 6 + [170, 60, 70]}, pd.bdate_range("2024-01-02", periods=9))
    env = make_vector_env(close, 2, allow_short=True, fill="close")
    env.reset()
    assert env.step([[-1], [1]])[2].tolist() == [True, False]
    _, rewards, terminated, _, info = env.step([[np.nan], [1]])
    np.testing.assert_allclose(rewards, [0, np.log(60 / 170)])
    np.testing.assert_allclose(info["equity"], [100_000, 120_000])
    assert close.index.get_indexer(info["time"]).tolist() == [5, 7]
    assert not terminated.any()


def test_seed_repeats_starts_across_automatic_resets():
    def record_times(seed):
        env = make_vector_env(make_random_prices(), episode_length=3)
        env.reset(seed=seed)
        return np.array([env.step(np.ones((3, 4)))[4]["time"] for _ in range(12)])

    np.testing.assert_array_equal(record_times(4), record_times(4))
    assert (record_times(4) != record_times(5)).any()


def test_invalid_arguments_are_named():
    with pytest.raises(SettingError, match="num_envs must be a whole number"):
        make_vector_env(make_random_prices(), 0)
    env = make_vector_env(make_random_prices(), 1)
    with pytest.raises(RuleError, match="before an episode has started"):
        env.step(np.ones((1, 4)))
    env.reset()
    with pytest.raises(RuleError, match=r"shape \(4,\); expected \(1, 4\)"):
        env.step(np.ones(4))
