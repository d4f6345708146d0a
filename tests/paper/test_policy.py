"""Tests of a trained agent on a paper account."""

from functools import partial

import numpy as np
import pytest
from episodes import follow_observation, make_portfolio_env, run_episode
from markets import make_random_prices
from paper_accounts import run_paper_command, run_step, slice_through_row

from btfolio.brokers import ProportionalCommission
from btfolio.paper import LocalBroker, account_status
from btfolio.paper.account import AccountError
from btfolio.strategies import Policy

AGENT_SOURCE = """
def act(observation):
    return 0.2 + observation["returns"].sum(axis=0).clip(0) + 0.01 * observation["features"]
"""


class Model:
    def predict(self, observation):
        return follow_observation(observation)


def make_broker(account):
    broker = LocalBroker(account)
    broker.addcommissioninfo(ProportionalCommission(bps=10))
    return broker


@pytest.mark.parametrize("make_policy", [Model, lambda: partial(follow_observation)])
def test_account_matches_environment_with_a_new_policy_object_at_each_step(make_policy, tmp_path):
    prices, account = make_random_prices(bars=26, opens=True), tmp_path / "account.db"
    features, policies = prices.close["A0"] / 100, []
    for row in range(20, 26):
        policies.append(make_policy())  # each is kept alive, and so has its own address
        params = {"policy": policies[-1], "features": features.iloc[: row + 1], "window": 5}
        run_step(make_broker(account), slice_through_row(prices, row), Policy, **params)
    env = make_portfolio_env(prices, features=features, cost_bps=10, trade_from=prices.dates[21])
    history = list(account_status(account)["history"].values())
    np.testing.assert_allclose(history, run_episode(env, follow_observation).equity, rtol=1e-9)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_account_stays_in_cash_until_trained_until(tmp_path):
    prices, account = make_random_prices(bars=26), tmp_path / "account.db"
    params = {"policy": follow_observation, "window": 5, "trained_until": prices.dates[22]}
    for row in range(20, 26):
        run_step(make_broker(account), slice_through_row(prices, row), Policy, **params)
    env = make_portfolio_env(prices, cost_bps=10, trade_from=prices.dates[24])
    expected = [100_000] * 3 + run_episode(env, follow_observation).equity.tolist()
    status = account_status(account)
    np.testing.assert_allclose(list(status["history"].values()), expected)
    assert status["backtest"]["wealth"] == pytest.approx(expected[-1] / expected[0])


def test_command_line_stores_absolute_paths_and_detects_an_edit(tmp_path, monkeypatch):
    prices, account = make_random_prices(bars=26), tmp_path / "account.db"
    prices.close.to_csv(tmp_path / "prices.csv")
    (prices.close["A0"] / 100).to_csv(tmp_path / "features.csv")
    (agent_path := tmp_path / "agent.py").write_text(AGENT_SOURCE)
    step_until = partial(run_paper_command, "step", "--account", account, "--end")
    monkeypatch.chdir(tmp_path)
    params = ("policy=agent.py:act", "features=features.csv", "window=5")
    step_until(
        "2020-01-29", "--strategy=policy", "--data=prices.csv", *map("--param={}".format, params)
    )
    monkeypatch.chdir(tmp_path.parent)
    agent_path.write_text(f"# A comment changes nothing.{AGENT_SOURCE}")
    step_until("2020-01-30")
    agent_path.write_text(AGENT_SOURCE.replace("0.2", "0.1"))
    with pytest.raises(AccountError, match="the strategy's own code was edited"):
        step_until("2020-01-31")
    step_until("2020-01-31", "--accept-changes")
    assert len(account_status(account)["history"]) == 3
