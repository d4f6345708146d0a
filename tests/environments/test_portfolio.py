"""Tests of `btfolio/Portfolio-v0`."""

import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
from episodes import (
    PORTFOLIO,
    assert_same_observation,
    draw_options,
    follow_observation,
    make_portfolio_env,
    run_episode,
    scale_actions,
)
from gymnasium.utils.env_checker import check_env
from markets import assert_same_curve, make_irregular_prices, make_ragged_prices, make_random_prices

from btfolio.core.config import get_options
from btfolio.environments.process import SUPPORTED_OPTIONS
from btfolio.errors import RuleError, SettingError
from btfolio.feeds import Prices
from btfolio.research import backtest


def make_features(prices):
    values = np.random.default_rng(5).normal(size=(len(prices.dates), 2))
    return pd.DataFrame(values, prices.dates, ["sentiment", "spread"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options", [{}, {"episode_length": 8, "reward": "differential-sharpe", "observe": "A0"}]
)
def test_check_env_passes_without_warnings(options):
    prices = make_ragged_prices()
    env = make_portfolio_env(prices, features=make_features(prices), cost_bps=10, **options)
    check_env(env.unwrapped)


@pytest.mark.parametrize("seed", range(24))
def test_rewards_sum_to_log_wealth_of_replay(seed):
    prices, options = make_irregular_prices(seed), draw_options(seed)
    if seed % 3 == 0:
        starts = {"start_date": prices.dates[[0, 0, 0, 40, 0, 0]]}
        ends = {"end_date": [None, None, prices.dates[70], None, None, None]}
        options["members"] = pd.DataFrame({"ticker": prices.assets[:6], **starts, **ends})
    if seed % 4 == 1:
        groups = {name: f"G{index % 3}" for index, name in enumerate(prices.assets)}
        options |= {"groups": groups, "max_group_weight": "G0:0.25", "max_weight": "A1:0.1,0.4"}
    env = make_portfolio_env(prices, episode_length=90 if seed % 2 else None, **options)
    generator, space = np.random.default_rng(seed), env.action_space
    episode = run_episode(env, lambda _: generator.uniform(space.low, 1) * generator.random(), seed)
    weights = scale_actions(episode.actions, options)
    weights.columns, dates = env.unwrapped.assets, episode.equity.index
    result = backtest("replay", prices, weights=weights, trade_from=dates[1], **options)
    expected = result.equity.loc[: dates[-1]]
    assert_same_curve(episode.equity, expected)
    expected_log_wealth = np.log(expected.iloc[-1] / expected.iloc[0])
    assert episode.rewards.sum() == pytest.approx(expected_log_wealth, abs=1e-9)


@pytest.mark.no_jit
def test_observation_matches_pandas():
    prices = make_ragged_prices()
    features = make_features(prices).iloc[::7]
    env = make_portfolio_env(prices, features=features, observe="A3", fill="close")
    episode = run_episode(env, lambda _: [0.2, 0.0, 0.0, 0.0])
    log_returns = np.log(prices.close.ffill()).diff().fillna(0.0)
    assert episode.equity.index.equals(prices.dates[5:])
    for time, observation in zip(episode.equity.index, episode.observations, strict=True):
        window = log_returns.loc[:time].iloc[-5:]
        np.testing.assert_allclose(observation["returns"], window.drop(columns="A3"), atol=1e-8)
        np.testing.assert_allclose(observation["observed"], window[["A3"]], atol=1e-8)
        np.testing.assert_allclose(observation["features"], features.asof(time), rtol=1e-6)
    masks = {row: episode.observations[row - 5]["mask"].tolist() for row in (14, 15, 36, 59)}
    assert masks == {14: [1, 0, 1, 1], 15: [1, 1, 1, 1], 36: [1, 1, 1, 0], 59: [1, 1, 0, 1]}
    relatives = np.exp(log_returns["A0"].iloc[6:])
    held_weights = [observation["weights"][0] for observation in episode.observations]
    np.testing.assert_allclose(held_weights, [0, *(relatives / (relatives + 4))], rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_future_prices_and_features_change_no_observation_or_reward(seed):
    prices, cutoff_row = make_ragged_prices(seed, opens=True), 30
    features = make_features(prices)
    options = draw_options(seed) | {"observe": "A3", "reward": "differential-sharpe"}
    factors = np.random.default_rng(seed).uniform(0.5, 2, prices.close.shape)
    factors[:cutoff_row] = 1
    changed_prices = Prices(**{key: table * factors for key, table in prices.tables().items()})
    expected, actual = (
        run_episode(make_portfolio_env(table, features=values, **options), follow_observation)
        for table, values in ((prices, features), (changed_prices, features * factors[:, :2]))
    )
    step_count = cutoff_row - 5
    for index in range(step_count):
        assert_same_observation(actual.observations[index], expected.observations[index])
    np.testing.assert_array_equal(
        actual.rewards[: step_count - 1], expected.rewards[: step_count - 1]
    )
    assert actual.rewards[-1] != expected.rewards[-1]


def test_intraday_bars_observe_daily_features_from_the_next_date():
    times = pd.date_range("2024-01-02 10:00", periods=4).repeat(3)
    times += pd.to_timedelta([0, 1, 2] * 4, "h")
    close = make_random_prices(2, 12).close.set_axis(times)
    features = pd.Series([2.0, 3, 4, 5], pd.date_range("2024-01-02", periods=4))
    episode = run_episode(
        make_portfolio_env(close, window=1, features=features), follow_observation
    )
    observed = [observation["features"].item() for observation in episode.observations]
    assert observed == (episode.equity.index.day - 1).tolist()
    assert len(observed) == 9


def test_episode_starts_after_every_feature_has_a_value():
    prices = make_random_prices()
    env = make_portfolio_env(prices, features=prices.close.rolling(20).mean())
    assert env.reset()[1]["time"] == prices.dates[20]


def test_seed_repeats_episodes_exactly():
    prices = make_random_prices()
    env, reused_env = (make_portfolio_env(prices, episode_length=10, cost_bps=5) for _ in range(2))
    run_episode(reused_env, follow_observation, seed=9)
    expected = run_episode(env, follow_observation, seed=3)
    assert len(expected.rewards) == 10
    assert run_episode(reused_env, follow_observation, seed=3).equity.equals(expected.equity)
    seeded = make_portfolio_env(prices, episode_length=10, cost_bps=5, seed=3)
    assert run_episode(seeded, follow_observation, seed=None).equity.equals(expected.equity)


def test_random_starts_cover_every_possible_bar():
    prices = make_random_prices(bars=20)
    env = make_portfolio_env(prices, episode_length=10, seed=0)
    assert {env.reset()[1]["time"] for _ in range(100)} == set(prices.dates[5:10])


def test_changing_an_observation_does_not_change_later_ones():
    env = make_portfolio_env(make_random_prices())
    expected = {key: array.copy() for key, array in env.reset()[0].items()}
    for array in env.reset()[0].values():
        array[:] = 7
    assert_same_observation(env.reset()[0], expected)


def test_differential_sharpe_is_derivative_of_moving_sharpe_ratio():
    prices, rate = make_random_prices(), 0.05
    env = make_portfolio_env(prices, reward="differential-sharpe", adaptation_rate=rate, cost_bps=5)
    run_episode(env, follow_observation)  # its moments must not reach the next episode
    episode = run_episode(env, follow_observation)
    moments = np.array([0.0, (prices.close.pct_change().iloc[1:6].to_numpy() ** 2).mean()])
    for value, reward in zip(episode.equity.pct_change().iloc[1:], episode.rewards, strict=True):
        change = np.array([value, value**2]) - moments
        lower, upper = (
            mean / np.sqrt(mean_square - mean**2)
            for mean, mean_square in (moments - 1e-6 * change, moments + 1e-6 * change)
        )
        assert reward == pytest.approx((upper - lower) / 2e-6, abs=1e-7)
        moments += rate * change


def test_differential_sharpe_is_finite_on_flat_prices():
    env = make_portfolio_env(make_random_prices(volatility=0), reward="differential-sharpe")
    np.testing.assert_array_equal(run_episode(env, lambda _: np.zeros(4)).rewards, 0.0)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0.1, np.nan, 0.1, 0.1], "On 2020-01-08: The action gives A1 a weight of NaN"),
        ([0.1, 0.1, np.inf, 0.1], "A2 a weight of inf. Every weight must be finite"),
        ([0.1, 0.1, 0.1, -0.2], "A3 a weight of -0.2. .*allow_short=True"),
        (np.zeros(5), r"action has shape \(5,\); expected \(4,\)"),
        (np.zeros((1, 4)), r"action has shape \(1, 4\); expected \(4,\)"),
        (0.5, r"action has shape \(\)"),
        (None, r"action has shape \(\)"),
        ({"A0": 1}, "action must be an array of numbers"),
    ],
)
def test_invalid_action_raises_and_leaves_the_episode_usable(action, message):
    env = make_portfolio_env(prices := make_random_prices())
    env.reset()
    with pytest.raises(RuleError, match=message):
        env.unwrapped.step(action)
    assert env.step(np.zeros(4))[4]["time"] == prices.dates[6]


@pytest.mark.no_jit
def test_bankruptcy_terminates_with_a_finite_reward():
    close = pd.DataFrame({"A": [50.0, 50, 55, 170, 60]}, pd.bdate_range("2024-01-02", periods=5))
    env = make_portfolio_env(close, window=1, allow_short=True, fill="close")
    assert env.action_space.low.tolist() == [-1]
    env.reset()
    assert env.step([-1])[2:4] == (False, False)
    observation, reward, terminated, _, info = env.step([-1])
    assert (terminated, info["equity"], observation["weights"].item()) == (True, 0, 0)
    assert reward == pytest.approx(np.log(1e-9))
    with pytest.raises(RuleError, match="after the episode has ended"):
        env.step([0])
    assert env.reset()[1]["equity"] == 100_000
    assert not env.step([0])[2]


def test_withdrawals_change_the_balance_and_not_the_rewards():
    prices, options = make_random_prices(1), {"cash_flows": "-30000:weekly", "fill": "close"}
    env = make_portfolio_env(prices, **options)
    episode = run_episode(env, lambda _: [1.0])
    result = backtest("crp", prices, trade_from=prices.dates[6], **options)
    assert len(episode.rewards) < 30  # the account is depleted
    assert_same_curve(episode.equity, result.equity.loc[: episode.equity.index[-1]])
    log_returns = np.log(prices.close["A0"]).diff().loc[episode.equity.index[1:-1]]
    np.testing.assert_allclose(episode.rewards[:-1], log_returns, atol=1e-9)
    env.reset()
    balances = [env.step([1.0])[4]["balance"] for _ in episode.rewards]
    np.testing.assert_allclose(balances, result.balance.iloc[1 : len(balances) + 1])


def test_step_after_the_end_raises():
    env = make_portfolio_env(make_random_prices())
    run_episode(env, follow_observation)
    with pytest.raises(RuleError, match=r"after the episode has ended\. Call reset"):
        env.step(np.zeros(4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost_bp": 5}, "Unknown environment option 'cost_bp'. Did you mean 'cost_bps'"),
        ({"trained_until": "2020"}, "Unknown environment option 'trained_until'"),
        ({"window": 59}, "policy needs 60 bars before its first decision"),
        ({"window": 0}, "window must be a whole number"),
        ({"episode_length": 55}, "episode_length is 55, but only 54 bars"),
        ({"reward": "sharpe"}, "reward must be log-growth, return or differential-sharpe"),
        ({"adaptation_rate": 0.1}, "adaptation_rate is for reward='differential-sharpe'"),
        *(
            ({name: 0.1}, f"{name} is not an option of an environment")
            for name in sorted(get_options().keys() - SUPPORTED_OPTIONS)
        ),
    ],
)
def test_unusable_option_is_rejected_by_name(options, message):
    with pytest.raises(SettingError, match=message):
        make_portfolio_env(make_random_prices(), **options)


def test_reset_options_and_render_mode_are_rejected():
    with pytest.raises(SettingError, match=r"reset takes no options, but got \['start'\]"):
        make_portfolio_env(make_random_prices()).reset(options={"start": 3})
    with pytest.warns(match="render_mode"), pytest.raises(TypeError, match="must be None"):
        gymnasium.make(PORTFOLIO, render_mode="rgb_array")


def test_only_environments_require_gymnasium():
    script = (
        "import sys; sys.modules['gymnasium'] = None\n"
        "import btfolio.strategies\n"
        "assert 'btfolio.strategies.observation' not in sys.modules\n"
        "import btfolio.environments"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'btfolio[gymnasium]'" in process.stderr


def test_delisting_return_is_not_observed():
    close = make_random_prices(2).close.copy()
    close.iloc[20:, 1] = np.nan
    env = make_portfolio_env(close, delisting_return=-0.3)
    env.reset()
    returns = [env.step([1, 0])[0]["returns"][-1, 1] for _ in range(45)]
    assert not any(returns[20:])


def test_differential_sharpe_is_bounded_after_long_time_in_cash():
    options = dict(reward="differential-sharpe", adaptation_rate=0.5, cost_bps=10)
    env = make_portfolio_env(make_random_prices(), **options)
    env.reset()
    rewards = [env.step(np.full(4, step >= 45))[1] for step in range(50)]
    assert rewards[45] < -0.5 and np.abs(rewards).max() < 500


def test_series_action_is_aligned_by_label():
    env = make_portfolio_env(make_random_prices(3), max_leverage=2)
    env.reset()
    observation = env.step(pd.Series({"A2": 2.0, "A0": 0.0, "A1": 0.0}))[0]
    assert observation["weights"] == pytest.approx(env.action_space.high * [0, 0, 1])
    with pytest.raises(RuleError, match="labelled A0, A1, B; expected each of"):
        env.step(pd.Series(0.1, ["A0", "A1", "B"]))
