"""Tests of the step-by-step interface to the ledger."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from markets import make_ragged_prices, make_random_prices

from btfolio.core.simulator import Simulator
from btfolio.errors import RuleError, SettingError
from btfolio.research import backtest
from btfolio.research.run import Run


def make_simulator(prices, account_count=None, first_row=0, **options):
    run = Run.from_options("crp", prices, **options)
    return Simulator(run.build_ledger(), run.config, first_row, account_count)


@pytest.mark.no_jit
def test_step_matches_closed_form_with_proportional_fee():
    close = pd.DataFrame({"A": [10, 11], "B": [20, 19]}, pd.bdate_range("2024-01-02", periods=2))
    simulator = make_simulator(close, cost_bps=25, fill="close", cash=1000)
    simulator.reset()
    simulator.step([0.5, 0.3])
    wealth_after_fee = 1000 / (1 + 0.0025 * 0.8)
    assert simulator.equity[0] == pytest.approx(wealth_after_fee * (0.55 + 0.285 + 0.2))
    assert simulator.log_growth[0] == pytest.approx(np.log(simulator.equity[0] / 1000))
    np.testing.assert_allclose(simulator.weights[0], np.array([0.55, 0.285]) / 1.035)
    assert simulator.truncated[0]
    assert not simulator.terminated[0]


@pytest.mark.parametrize("rebalance", ["every-bar", 4, "weekly"])
def test_accounts_with_different_starts_each_match_backtest(rebalance):
    prices, start_rows = make_random_prices(), [0, 7, 7, 18]
    options = {"cost_bps": 10, "lot": 1, "rebalance": rebalance}
    simulator = make_simulator(prices, 4, **options)
    simulator.reset(start_rows, step_count=30)
    for _ in range(30):
        simulator.step(np.ones((4, 4)))
    for account, row in enumerate(start_rows):
        result = backtest("crp", prices, trade_from=prices.dates[row + 1], **options)
        assert simulator.equity[account] == pytest.approx(result.equity.iloc[30], rel=1e-12)


def test_invalid_weights_advance_no_account():
    simulator = make_simulator(make_random_prices(), 3)
    simulator.reset()
    weights = np.full((3, 4), 0.2)
    weights[2, 1] = np.nan
    with pytest.raises(RuleError, match=r"Account 2 on 2020-01-01: .* A1 a weight of NaN"):
        simulator.step(weights)
    assert simulator.rows.tolist() == [0, 0, 0]
    simulator.step(weights, np.array([0, 1]))
    assert simulator.rows.tolist() == [1, 1, 0]


def test_step_before_reset_raises():
    with pytest.raises(RuleError, match="before an episode has started"):
        make_simulator(make_random_prices()).step(np.zeros(4))


@pytest.mark.parametrize(("row", "step_count"), [(4, None), (59, None), (50, 10), (10, 0)])
def test_reset_rejects_episode_outside_the_prices(row, step_count):
    with pytest.raises(SettingError, match="within rows 5 to 59"):
        make_simulator(make_random_prices(), first_row=5).reset(row, step_count)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_continues_like_the_original(clone):
    actions = np.random.default_rng(0).random((50, 2, 5))
    original = make_simulator(make_ragged_prices(), 2, cost_bps=10)
    original.reset([0, 3])
    for action in actions[:21]:
        original.step(action)
    duplicate = clone(original)
    for simulator in (duplicate, original):
        for action in actions[21:]:
            simulator.step(action)
    np.testing.assert_allclose(duplicate.equity, original.equity, rtol=1e-13)
