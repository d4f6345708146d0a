"""Tests of `eiie` on markets with a known signal, and of its inputs."""

import pickle
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markets import make_business_days, make_irregular_prices, make_random_prices
from paper_accounts import assert_matches_backtest, run_step, slice_through_row
from scipy.signal import lfilter

from btfolio import progress
from btfolio.brokers import ProportionalCommission
from btfolio.core.config import FILLS
from btfolio.core.market_data import MarketData
from btfolio.core.universe import Universe
from btfolio.errors import SettingError
from btfolio.feeds import Prices
from btfolio.paper import LocalBroker
from btfolio.research import backtest, run_seeds
from btfolio.research.seeds import summarize_with_seeds
from btfolio.strategies import EIIE
from btfolio.strategies.eiie.experience import Experience

SHORT_RUN = dict(window=5, steps=20)
LEARNING_RUN = dict(window=4, steps=600, learning_rate=0.002, online_steps=0, risk_free_rate=0)


def make_signal_prices(coefficients, seed=0, bars=1200):
    """Return 4 assets without drift, whose returns are a moving average of 2% noise."""
    noise = np.random.default_rng([seed, 5]).normal(0, 0.02, (bars, 4))
    returns = lfilter([1, *coefficients], [1], noise, axis=0)
    return pd.DataFrame(
        100 * np.cumprod(1 + returns, axis=0), make_business_days(bars), list("ABCD")
    )


def get_targets(result):
    return result.decisions.targets.weights[: len(result.run.market)]


def test_eiie_finds_planted_signal():
    assert backtest(EIIE, make_signal_prices([-0.3]), fill="close", **LEARNING_RUN).sharpe > 3


def test_eiie_earns_nothing_on_noise():
    """One path's Sharpe ratio has a deviation of 0.65, so this mean has one of 0.15."""
    options = LEARNING_RUN | dict(steps=200, online_steps=1, fill="close")
    sharpes = [
        backtest(EIIE, make_signal_prices([], seed), seed=seed, **options).sharpe
        for seed in range(20)
    ]
    assert abs(np.mean(sharpes)) < 0.4


def test_turnover_falls_as_costs_rise():
    prices = make_signal_prices([-0.2])
    turnovers = [
        backtest(EIIE, prices, fill="close", cost_bps=bps, **LEARNING_RUN).measures["turnover"]
        for bps in (0, 25, 50, 200)
    ]
    assert turnovers == sorted(turnovers, reverse=True)
    assert turnovers[-1] < turnovers[0] / 20


@pytest.mark.parametrize(("fill", "sign"), [("close", 1), ("open", -1), ("next-close", -1)])
def test_eiie_trades_the_return_that_follows_its_fill(fill, sign):
    """A rise predicts a rise on the next bar, and then a fall. Each open equals its close."""
    close = make_signal_prices([0.3, -0.3])
    result = backtest(EIIE, Prices(close, close), fill=fill, **LEARNING_RUN)
    returns = close.pct_change().loc[result.weights.index]
    assert (sign * result.weights.corrwith(returns) > 0.2).all()
    assert result.sharpe > 2


def test_open_fill_learns_signal_that_only_opens_have():
    close = make_signal_prices([])
    open_ = close * (1 + 0.5 * close.pct_change().shift(1).fillna(0))
    assert backtest(EIIE, Prices(close, open_), fill="open", **LEARNING_RUN).sharpe > 3


def test_only_online_learning_finds_signal_that_starts_in_trading():
    prices = make_signal_prices([-0.4])
    options = LEARNING_RUN | dict(steps=0, fill="close", trade_from=prices.index[100])
    frozen, online = (
        backtest(EIIE, prices, **options | dict(online_steps=steps)) for steps in (0, 1)
    )
    assert (frozen.rule.agent.step_count, online.rule.agent.step_count) == (0, 1100)
    assert online.sharpe > max(frozen.sharpe, 0) + 2


def test_seed_repeats_exactly_and_other_seeds_differ():
    prices = make_random_prices(3, 300)
    table = run_seeds(EIIE, prices, seeds=3, cost_bps=5, **SHORT_RUN)
    assert table["wealth"].nunique() == 3
    assert table["wealth"][2] == backtest(EIIE, prices, seed=2, cost_bps=5, **SHORT_RUN).wealth


@pytest.mark.parametrize("fill", FILLS)
def test_future_bars_of_any_field_do_not_change_decisions(fill):
    prices, future_prices = (make_random_prices(3, 130, seed, opens=True) for seed in (0, 1))
    options = dict(SHORT_RUN, online_steps=3, fill=fill, cost_bps=5, trade_from=prices.dates[100])
    expected = get_targets(backtest(EIIE, prices, **options))
    for row in (100, 101, 115):
        tables = {
            field: pd.concat([table[:row], getattr(future_prices, field)[row:]])
            for field, table in prices.tables().items()
        }
        actual = get_targets(backtest(EIIE, Prices(**tables), **options))
        np.testing.assert_array_equal(actual[:row], expected[:row])
        assert (actual[row] != expected[row]).all()


def test_highs_and_lows_are_features_only_if_they_differ_from_closes():
    prices = make_random_prices(3, 100, opens=True)
    flat = replace(prices, open=prices.close, high=prices.close, low=prices.close)
    feature_counts = [
        backtest(EIIE, table, **SHORT_RUN).rule.agent.layers.filters.shape[1]
        for table in (prices, flat, Prices(prices.close))
    ]
    assert feature_counts == [3, 1, 1]


@pytest.mark.parametrize("seed", range(4))
def test_training_universe_matches_rule_universe(seed):
    prices = make_irregular_prices(seed)
    market = MarketData.from_prices(prices)
    universe, expected = Universe(market, 5), np.zeros((len(market), market.asset_count), bool)
    universe.process_new_bars()
    for change in universe.changes:
        expected[change.row :] = np.isin(np.arange(market.asset_count), change.columns)
    experience = Experience(market, 5, 40)
    for stop in (41, 90, len(market)):
        experience.extend_rows(stop)
    np.testing.assert_array_equal(experience._universe_mask[: len(market)], expected)


def test_eiie_learns_from_assets_that_have_all_delisted():
    close = make_signal_prices([-0.4])
    close.iloc[700:, :2] = close.iloc[:690, 2:] = np.nan
    result = backtest(EIIE, close, fill="close", trade_from=close.index[750], **LEARNING_RUN)
    assert not result.weights[["A", "B"]].any(axis=None)
    assert result.sharpe > 3


def test_universe_change_keeps_the_trained_network():
    close = make_random_prices(3, 200).close
    close.iloc[:120, 0] = close.iloc[150:, 1] = np.nan
    result = backtest(EIIE, close, **SHORT_RUN)
    assert result.rule.agent.step_count == SHORT_RUN["steps"] + result.periods
    assert (result.weights["A0"] > 0).idxmax() == close.index[124]


@pytest.mark.parametrize(("name", "params"), [("eiie", SHORT_RUN), ("model-based", {})])
def test_resampled_learner_trains_on_period_closes_under_any_fill(name, params):
    prices = make_random_prices(1, 500, opens=True)
    expected, *other_targets = (
        get_targets(backtest(name, prices, resample="weekly", fill=fill, **params))
        for fill in FILLS
    )
    assert np.ptp(expected[260:, 0]) > 0
    for targets in other_targets:
        np.testing.assert_array_equal(targets, expected)


def test_paper_account_matches_backtest(tmp_path):
    prices, account = make_random_prices(3, 70, opens=True), tmp_path / "account.db"
    for row in range(60, 70):
        broker = LocalBroker(account, commission=ProportionalCommission(bps=10))
        run_step(broker, slice_through_row(prices, row), EIIE, **SHORT_RUN)
    assert_matches_backtest(account, prices, 60, EIIE, **SHORT_RUN)


@pytest.mark.parametrize(("fill", "first_row"), [("close", 34), ("next-close", 35)])
def test_too_few_training_bars_raise_setting_error(fill, first_row):
    prices, options = make_random_prices(2, 50), dict(SHORT_RUN, fill=fill)
    with pytest.raises(SettingError, match=r"at least 30 training returns.*has 29.*trade_from"):
        backtest(EIIE, prices, trade_from=prices.dates[first_row], **options)
    assert backtest(EIIE, prices, trade_from=prices.dates[first_row + 1], **options).wealth > 0


def test_training_reports_every_step_to_the_progress_display():
    steps_by_task = {}

    @contextmanager
    def record_task(label, step_count):
        yield steps_by_task.setdefault((label, step_count), []).append

    with progress.use_display(record_task):
        backtest(EIIE, make_random_prices(2, 100), window=5, steps=120)
    assert sum(steps_by_task["Training eiie", 120]) == 120


def test_summary_gives_training_periods_and_suggests_seeds():
    result = backtest(EIIE, make_random_prices(2, 101), **SHORT_RUN)
    summary = summarize_with_seeds(result, None)
    assert (summary["training_periods"], summary["periods"], summary["cost_aware"]) == (
        50,
        50,
        True,
    )
    assert not summary["break_even_searched"]
    assert any("--seeds" in note for note in summary["notes"])


def test_unpickled_agent_keeps_its_layers_as_views():
    agent = backtest(EIIE, make_random_prices(2, 100), **SHORT_RUN).rule.agent
    layers = pickle.loads(pickle.dumps(agent)).layers
    np.testing.assert_array_equal(layers.vector, agent.layers.vector)
    assert np.shares_memory(layers.vector, layers.hidden)
