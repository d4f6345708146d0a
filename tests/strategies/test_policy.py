"""Tests of `policy`, which must trade as the environment that trained it."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from command_line import run_json_command
from episodes import (
    assert_same_observation,
    draw_options,
    follow_observation,
    make_portfolio_env,
    run_episode,
)
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    make_irregular_prices,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.errors import BtfolioError, RuleError, SettingError
from btfolio.feeds import add_feeds
from btfolio.research import backtest, compare, sweep, walk_forward
from btfolio.strategies import Policy

AGENT_SOURCE = """
import numpy as np

LIMIT = 3

def act(observation):
    return np.exp(9 * observation["returns"].sum(axis=0))
"""


class RecordingAgent:
    """Has the interface of a model of Stable-Baselines3."""

    def __init__(self):
        self.observations = []

    def predict(self, observation, state=None, deterministic=False):
        assert deterministic
        self.observations.append(observation)
        return follow_observation(observation), state


@pytest.fixture
def agent_path(tmp_path):
    (path := tmp_path / "agent.py").write_text(AGENT_SOURCE)
    return path


def run_policy(prices, **options):
    return backtest("policy", prices, **{"policy": follow_observation, "window": 5} | options)


@pytest.mark.parametrize("seed", range(8))
def test_every_engine_matches_environment_under_random_options(seed):
    prices, options = make_irregular_prices(seed, bars=90), draw_options(seed)

    def choose_action(observation):
        action = options["max_leverage"] * follow_observation(observation)
        action[::3] *= -1 if options["allow_short"] else 1
        return action

    episode = run_episode(make_portfolio_env(prices, **options), choose_action)
    for engine in ENGINE_OPTIONS:
        result = run_policy(prices, policy=choose_action, **options, **engine)
        assert_same_curve(result.equity, episode.equity, 1e-8)


@pytest.mark.no_jit
def test_policy_receives_the_observations_of_the_environment():
    prices, agent = make_ragged_prices(), RecordingAgent()
    options = {"observe": "A3", "features": prices.close["A0"].iloc[::3] / 100, "cost_bps": 10}
    episode = run_episode(make_portfolio_env(prices, **options), follow_observation)
    run_policy(prices, policy=agent, **options)
    for actual, expected in zip(agent.observations, episode.observations, strict=True):
        assert_same_observation(actual, expected)


@pytest.mark.parametrize("trained_until", [None, "2020-01-24"])
def test_streamed_feeds_give_the_same_equity(trained_until):
    prices = make_random_prices()
    params = {"window": 5, "features": prices.close["A0"] / 100, "trained_until": trained_until}
    params |= {"policy": follow_observation, "observe": "A3"}
    cerebro = bt.Cerebro(preload=False, stdstats=False)
    cerebro.broker.setcash(100_000)
    add_feeds(cerebro, prices)
    streamed = run_strategy(cerebro, Policy, **params)
    assert_same_curve(streamed.analyzers.wealth.equity, run_policy(prices, **params).equity)


@pytest.mark.parametrize("engine", ENGINE_OPTIONS, ids=str)
@pytest.mark.parametrize("trained_until", ["2020-01", "2020-01-31", pd.Timestamp("2020-02-02")])
def test_first_decision_follows_trained_until(trained_until, engine):
    prices, agent = make_random_prices(), RecordingAgent()
    options = {"fill": "close", "trade_from": "2020-01-15", "trained_until": trained_until}
    result = run_policy(prices, policy=agent, **options, **engine)
    assert result.equity.index[0] == pd.Timestamp("2020-02-03")
    assert len(agent.observations) == len(result.equity)
    assert any("trades only later bars" in note for note in result.notes)


def test_memorised_bars_give_no_win():
    prices = make_random_prices(bars=300)
    returns = prices.close.pct_change().shift(-2).fillna(0.0)
    memorised = returns.mul(prices.dates <= "2020-11-30", axis=0)
    options = {"policy": lambda observation: observation["features"] > 0, "features": memorised}
    in_sample = run_policy(prices, cost_bps=1, **options)
    assert in_sample.summary()["outperforms_benchmark"]
    assert any("No trained_until is given" in note for note in in_sample.notes)
    out_of_sample = run_policy(prices, cost_bps=1, trained_until="2020-11", **options)
    assert not out_of_sample.summary()["outperforms_benchmark"]
    assert out_of_sample.wealth == 1


def test_studies_start_after_trained_until(agent_path):
    prices = make_random_prices(bars=120)
    params = {"policy": f"{agent_path}:act", "window": 5, "trained_until": "2020-01"}
    expected = run_policy(prices, **params)
    comparison = compare([("policy", params), "crp"], prices)
    assert comparison.equity.index[0] == pd.Timestamp("2020-02-03")
    assert expected.wealth in comparison["wealth"].tolist()
    grid = {"window": [params.pop("window"), 10]}
    assert expected.wealth in sweep("policy", prices, grid=grid, **params)["wealth"].tolist()
    with pytest.raises(SettingError, match="first decision is on 2020-02-03, after trading"):
        walk_forward("policy", prices, grid=grid, train=15, test=20, **params)


def test_resampled_policy_matches_environment_on_weekly_prices():
    close = make_random_prices(bars=103).close  # the last bar is a Friday
    options = {"fill": "close", "cost_bps": 10}
    env = make_portfolio_env(close[close.index.day_of_week == 4], **options)
    expected = run_episode(env, follow_observation).equity
    equity = run_policy(close, resample="weekly", **options).equity
    assert_same_curve(equity[equity.index.day_of_week == 4], expected)


def test_policy_is_called_only_on_due_bars():
    agent = RecordingAgent()
    run_policy(make_random_prices(), policy=agent, rebalance=10)
    assert len(agent.observations) == 6


def test_mask_excludes_assets_in_the_warm_up_of_a_volatility_target():
    agent = RecordingAgent()
    run_policy(make_ragged_prices(), policy=agent, target_volatility=0.1)
    # At row 20, A1 has listed late and A3 has been halted, so neither has 21 prices.
    assert agent.observations[0]["mask"].tolist() == [1, 0, 1, 0, 1]
    assert agent.observations[0]["returns"][:, 1].any()


def test_summary_describes_parameters_without_addresses_or_values():
    prices = make_random_prices()
    params = run_policy(prices, features=prices.close["A0"]).summary()["params"]
    assert params["policy"] == "<function follow_observation>"
    assert params["features"] == "a table of 60 rows"


def test_file_of_features_takes_reading_options_and_is_not_overwritten(agent_path, monkeypatch):
    monkeypatch.chdir(agent_path.parent)
    prices = make_random_prices()
    prices.close.to_csv("prices.csv")
    (features := prices.close[["A0"]] / 100).to_csv("equity.csv", date_format="%y/%d/%m")
    expected = run_policy(prices, features=features).wealth
    result = run_policy(prices, features="equity.csv", date_format="features=%y/%d/%m")
    assert result.wealth == pytest.approx(expected)
    with pytest.raises(BtfolioError, match=r"equity\.csv"):
        result.save(".")
    summary = run_json_command(
        "--strategy policy --data prices.csv --param policy=agent.py:act --param window=5 "
        "--param features=equity.csv --date-format 'features=%y/%d/%m'"
    )
    assert summary["wealth"] == pytest.approx(run_policy(prices, policy="agent.py:act").wealth)
    assert agent_path in run_policy(prices, policy="agent.py:act").run.inputs


def test_features_that_end_early_are_reported():
    prices = make_random_prices()
    result = run_policy(prices, features=prices.close["A0"].iloc[:40] / 100)
    assert any("is dated 2020-02-25, and is used for all later" in note for note in result.notes)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0, np.nan, 0, 0], "policy on 2020-01-08: The action gives A1 a weight of NaN"),
        ((0.5, 0.5), r"policy on 2020-01-08: The action has shape \(2,\); expected \(4,\)"),
        ([-1, 0, 0, 0], "allow_short=True"),
    ],
)
def test_invalid_action_is_named(action, message):
    with pytest.raises(RuleError, match=message):
        run_policy(make_random_prices(), policy=lambda observation: action)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"policy": None}, "requires the policy parameter"),
        ({"policy": "model.zip"}, "policy must be a function of the observation"),
        ({"policy": RecordingAgent}, "policy must be a function of the observation"),
        ({"policy": "missing.py:act"}, "no Python file missing.py. Write --param policy="),
        ({"policy": "agent.py:akt"}, "Unknown name in agent.py 'akt'. Did you mean 'act'"),
        ({"policy": "agent.py:LIMIT"}, "agent.py:LIMIT must be a function or an object"),
        ({"trained_until": "01/02/2020"}, "trained_until must be a date"),
        ({"trained_until": 2020}, "can decide only after 2020-12-31, and the last bar is"),
    ],
)
def test_invalid_parameter_is_named(params, message, agent_path, monkeypatch):
    monkeypatch.chdir(agent_path.parent)
    with pytest.raises(SettingError, match=message):
        run_policy(make_random_prices(), **params)
