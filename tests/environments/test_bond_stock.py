"""Tests of `btfolio/BondStock-v0`."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from episodes import BOND_STOCK, draw_options, run_episode
from gymnasium.utils.env_checker import check_env
from markets import assert_same_curve, make_random_prices

from btfolio.environments import BondStockVectorEnv
from btfolio.errors import RuleError, SettingError
from btfolio.feeds import Prices
from btfolio.research import backtest


def make_env(prices=None, **options):
    return gymnasium.make(BOND_STOCK, prices=prices, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("options", "state_count", "action_count"),
    [({}, 81, 6), ({"mem": 2, "episode_length": 5}, 9, 6), ({"model": "model-based"}, 2, 2)],
)
def test_check_env_passes_with_the_spaces_of_the_paper(options, state_count, action_count):
    env = make_env(**options).unwrapped
    check_env(env)
    assert (env.observation_space.n, env.action_space.n) == (state_count, action_count)


@pytest.mark.parametrize(("action", "expected_wealth"), [(0, 1.169692), (5, 1.524640)])
def test_constant_action_earns_the_bond_or_the_stock(action, expected_wealth):
    episode = run_episode(make_env(), lambda state: action)
    assert len(episode.rewards) == 1993
    assert np.exp(episode.rewards.sum()) == pytest.approx(expected_wealth, abs=1e-6)


@pytest.mark.parametrize("listing_row", [0, 100])
def test_states_are_terciles_of_the_bars_before_trade_from(listing_row):
    close = make_random_prices(2, 200).close
    close.iloc[:listing_row, 0] = np.nan
    env = make_env(close, mem=2, observe="A1", trade_from=close.index[150])
    episode = run_episode(env, lambda state: 0)
    returns = close.pct_change().dropna()
    training = returns.loc[: close.index[149]]
    levels = sum(returns > training.quantile(level) for level in (1 / 3, 2 / 3))
    expected = levels["A0"] + 3 * levels["A0"].shift() + 9 * levels["A1"]
    assert episode.observations == expected.loc[close.index[149] :].tolist()
    assert env.unwrapped.state_labels[2 + 3 * 0 + 9 * 1] == "high, low, A1 middle"


def test_future_prices_change_no_state():
    close = make_random_prices(1, 300).close
    changed = pd.concat([close.iloc[:200], close.iloc[200:] * np.linspace(1, 9, 100)[:, None]])
    expected, actual = (
        run_episode(make_env(table), lambda state: 3).observations for table in (close, changed)
    )
    assert actual[:51] == expected[:51]
    assert actual != expected


def test_return_reward_is_that_of_the_paper():
    prices = make_random_prices(1, 300).with_bond(0.02)
    episode = run_episode(make_env(prices, fill="close", reward="return"), lambda state: state % 6)
    returns = prices.close.pct_change().loc[episode.equity.index[1:]]
    weights = episode.actions[0].to_numpy() / 5
    expected = weights * returns["A0"] + (1 - weights) * returns["bond"]
    np.testing.assert_allclose(episode.rewards, expected, atol=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_equity_matches_replay_under_random_options(seed):
    prices, options = make_random_prices(1, 200, seed, opens=True), draw_options(seed)
    options["bond_rate"] = 0.03
    episode = run_episode(make_env(prices, mem=2, **options), lambda state: state % 6)
    weights = pd.DataFrame({"A0": episode.actions[0] / 5, "bond": 1 - episode.actions[0] / 5})
    start = episode.equity.index[1]
    result = backtest("replay", prices, weights=weights, trade_from=start, **options)
    assert_same_curve(episode.equity, result.equity)


def test_native_environment_matches_gymnasium_sync_vector():
    options = {"prices": make_random_prices(1, 100), "mem": 2, "cost_bps": 5}
    native = gymnasium.make_vec(BOND_STOCK, 3, **options)
    reference = gymnasium.make_vec(BOND_STOCK, 3, "sync", **options)
    assert type(native) is BondStockVectorEnv
    np.testing.assert_array_equal(native.reset()[0], reference.reset()[0], strict=True)
    for actions in np.random.default_rng(0).integers(6, size=(70, 3)):
        np.testing.assert_allclose(native.step(actions)[:4], reference.step(actions)[:4])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (6, "must be an integer from 0 to 5, not 6"),
        (-1, "not -1"),
        (0.4, r"not 0\.4"),
        (np.nan, "not NaN"),
        ([1, 2], r"has shape \(2,\); expected \(\)"),
    ],
)
def test_invalid_action_is_named(action, message):
    env = make_env()
    env.reset()
    with pytest.raises(RuleError, match=message):
        env.unwrapped.step(action)


@pytest.mark.parametrize(
    ("asset_count", "options", "message"),
    [
        (2, {}, "trades one stock, but has A0, A1"),
        (1, {"model": "cwmr"}, "model must be q-learning or model-based"),
        (1, {"model": "model-based", "mem": 2}, "Unknown model-based parameter 'mem'"),
        (1, {"window": 5}, "Unknown environment option 'window'"),
    ],
)
def test_unusable_option_is_rejected_by_name(asset_count, options, message):
    with pytest.raises(SettingError, match=message):
        make_env(make_random_prices(asset_count, 300), **options)


def test_stock_that_is_delisted_before_the_last_bar_is_rejected():
    prices = make_random_prices(1, 300).with_bond()
    close = prices.close.copy()
    close.iloc[250:, 0] = np.nan
    with pytest.raises(SettingError, match="requires prices of A0 from trade_from to the last"):
        make_env(Prices(close, bond_rate=prices.bond_rate))
