"""Agents, random options and episode recording for the tests of environments and policies."""

from typing import NamedTuple

import gymnasium
import numpy as np
import pandas as pd

import btfolio.environments  # noqa: F401

PORTFOLIO, BOND_STOCK = "btfolio/Portfolio-v0", "btfolio/BondStock-v0"


class Episode(NamedTuple):
    observations: list
    actions: pd.DataFrame
    rewards: np.ndarray
    equity: pd.Series


def make_portfolio_env(prices, **options):
    return gymnasium.make(PORTFOLIO, prices=prices, **{"window": 5} | options)


def run_episode(env, choose_action, seed=0):
    observation, info = env.reset(seed=seed)
    observations, actions, rewards, infos = [observation], [], [], [info]
    has_ended = False
    while not has_ended:
        actions.append(choose_action(observation))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
        infos.append(info)
        has_ended = terminated or truncated
    equity = pd.DataFrame(infos).set_index("time")["equity"]
    table = pd.DataFrame(actions, equity.index[:-1], dtype=float)
    return Episode(observations, table, np.array(rewards), equity)


def follow_observation(observation):
    """Return an action that depends on every entry of `observation`. Its sum varies around 1."""
    score = 4 * observation["returns"].sum(axis=0, dtype=float) + observation["mask"]
    for key in observation.keys() & {"features", "observed"}:
        score[0] += observation[key].sum(dtype=float)
    return 0.3 / (1 + np.exp(-score)) + 0.1 * observation["weights"].clip(0, 1)


def draw_options(seed):
    """Return random options of a backtest, for prices that have opens and volumes."""
    generator = np.random.default_rng([seed, 29])
    choices = {
        "fill": ["close", "open", "next-close"],
        "rebalance": ["every-bar", "every-bar", "every-bar", 3, "weekly", "week-end", "once"],
        "band": [0.0, 0.0, 0.15],
        "lot": [None, 1, 10],
        "allocation": [1.0, 0.7],
        "cash": [1e4, 1e6],
        "impact": [None, 0.5],
        "cash_rate": [None, 0.05],
        "bond_rate": [None, 0.03],
        "delisting_return": [None, -0.4],
        "allow_short": [False, True],
        "max_leverage": [1.0, 1.0, 2.0],
        "borrow_fee": [0.005, 0.3],
        "cash_flows": [None, None, "500:weekly", "-2%:monthly"],
        "max_weight": [None, None, 0.2],
        "max_turnover": [None, None, 0.1],
    }
    costs = [{"cost_bps": 25}, {"commission": "ibkr"}, {"commission": "flat:3"}]
    options = {key: values[generator.integers(len(values))] for key, values in choices.items()}
    if not options["allow_short"]:
        del options["borrow_fee"]
    return options | costs[generator.integers(len(costs))]


def scale_actions(actions, options):
    """Return the table of `actions` with each gross exposure limited to `max_leverage`."""
    return actions.div((actions.abs().sum(axis=1) / options["max_leverage"]).clip(lower=1), axis=0)


def assert_same_observation(actual, expected):
    assert actual.keys() == expected.keys()
    for key in expected:
        np.testing.assert_array_equal(actual[key], expected[key], key, strict=True)
