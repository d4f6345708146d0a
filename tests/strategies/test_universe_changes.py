"""Tests that rules with a long history keep their state when assets are added or removed."""

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices
from scipy.optimize import minimize

from btfolio.research import backtest
from btfolio.strategies import EG, PortfolioStrategy

BARS, LISTING_ROW = 700, 600
CLOSE = make_random_prices(6, BARS, volatility=0.02).close


def get_targets(strategy, close, **params):
    result = backtest(strategy, close, **params)
    return pd.DataFrame(result.decisions.targets.weights[:BARS], close.index, close.columns)


def compute_turnover(left, right):
    return (left - right).abs().sum(axis=1) / 2


@pytest.mark.parametrize("name", ["eg", "up", "t0", "m0", "ons", "adaptive-ons"])
def test_one_day_listing_barely_changes_later_targets(name):
    """The baseline is a restart on the last 250 bars, after the transient asset is suspended."""
    with_transient = CLOSE.assign(TRANSIENT=np.where(np.arange(BARS) == LISTING_ROW, 10.0, np.nan))
    baseline, actual = (
        get_targets(name, close)[CLOSE.columns][LISTING_ROW + 12 :]
        for close in (CLOSE, with_transient)
    )
    restarted = backtest(name, CLOSE[LISTING_ROW - 240 :]).weights[252:]
    assert compute_turnover(baseline, actual).max() < min(
        compute_turnover(baseline, restarted).max() / 4, 0.02
    )


@pytest.mark.parametrize("name", ["eg", "m0", "t0", "up"])
def test_added_asset_starts_near_equal_weight(name):
    close = CLOSE.assign(NEW=CLOSE.A0.iloc[LISTING_ROW:] * 0 + 10)
    assert get_targets(name, close).NEW.iloc[LISTING_ROW] == pytest.approx(1 / 7, abs=0.01)


@pytest.mark.no_jit
def test_ons_imputes_mean_return_for_added_asset():
    """The reference is SLSQP on the gradients of the whole history."""
    close = CLOSE.iloc[:80].copy()
    close.iloc[:50, 0] = close.iloc[20:, 5] = np.nan
    weights = backtest("ons", close).decisions.targets.weights[:80]
    relatives = (close.ffill() / close.ffill().shift()).fillna(1.0).to_numpy()[1:]
    held_weights = weights[:-1].copy()
    suspension_row = int(np.argmax(close.index > close.index[19] + pd.Timedelta(days=14)))
    held_weights[suspension_row - 1, 5] = 0
    held_weights /= held_weights.sum(axis=1, keepdims=True)
    gradients = (relatives / (held_weights * relatives).sum(axis=1, keepdims=True))[:, :5]
    gradients[:49, 0] = gradients[:49, 1:].mean(axis=1)

    def compute_loss(p):
        return (p @ p + ((gradients @ p) ** 2).sum()) / 2 - 0.25 * (gradients @ p).sum()

    budget_constraint = {"type": "eq", "fun": lambda p: p.sum() - 1}
    expected = minimize(
        compute_loss, np.full(5, 0.2), bounds=[(0, 1)] * 5, constraints=budget_constraint, tol=1e-14
    )
    np.testing.assert_allclose(weights[-1, :5], expected.x, atol=1e-4)


def test_anticor_backfills_windows_of_added_member():
    intervals = [(name, "2019", None) for name in CLOSE.columns[1:]] + [
        ("A0", CLOSE.index[100], None)
    ]
    members = pd.DataFrame(intervals, columns=["ticker", "start_date", "end_date"])
    log_relatives = [
        backtest("anticor", CLOSE[:105], window=8, **options).rule._lower_layer.log_relatives
        for options in ({}, {"members": members})
    ]
    np.testing.assert_allclose(*log_relatives)


def test_subclass_with_extra_state_is_restarted():
    class AssetCounter(EG):
        def prepare(self, market):
            super().prepare(market)
            self.asset_count = market.size

        def learn(self, bars, weights, hold):
            assert weights.shape[1] == self.asset_count
            super().learn(bars, weights, hold)

    class Smoothing(EG):
        previous = 0.0

        def decide(self, prices):
            self.previous = (self.previous + super().decide(prices)) / 2
            return self.previous

    close = CLOSE[:60].assign(NEW=CLOSE.A0[30:60])
    assert (
        backtest(AssetCounter, close).rule.asset_count
        == len(backtest(Smoothing, close).rule.previous)
        == 7
    )


def test_user_rule_resize_preserves_state():
    class BarCounter(PortfolioStrategy):
        def prepare(self, market):
            self.bars = np.zeros(market.size)

        def resize(self, change):
            self.bars = change.carry(self.bars, 0.0)
            return True

        def decide(self, prices):
            self.bars += 1
            return self.bars / self.bars.sum()

    close = CLOSE.assign(A0=CLOSE.A0[LISTING_ROW:])
    assert backtest(BarCounter, close).rule.bars.tolist() == [BARS - LISTING_ROW, *[BARS] * 5]


def test_learner_keeps_its_action_values_through_long_halt():
    """Offline and greedy, its targets depend only on the training bars and the last two returns."""
    complete, halted = (make_random_prices(1, 500).with_bond() for _ in range(2))
    halted.close.iloc[300:330, 0] = np.nan
    params = dict(mem=2, online=False, epsilon_trade=0, update="all", gamma=0.5)
    expected, actual = (backtest("q-learning", prices, **params) for prices in (complete, halted))
    np.testing.assert_array_equal(actual.rule.agent.values, expected.rule.agent.values)
    expected_weights, weights = (run.decisions.targets.weights[:500] for run in (expected, actual))
    assert set(expected_weights[332:345, 0]) == {0, 1}
    np.testing.assert_array_equal(weights[332:], expected_weights[332:])
