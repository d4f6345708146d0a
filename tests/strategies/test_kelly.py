"""Tests of `kelly`: its step against SLSQP, and its trades on synthetic AR(1) markets."""

import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, assert_same_curve, make_irregular_prices
from scipy.optimize import minimize

from btfolio.feeds import Prices
from btfolio.research import backtest
from btfolio.strategies.solvers.cost_aware_qp import StepProblem, solve_step


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.no_jit
def test_solve_step_matches_slsqp(seed):
    random, asset_count = np.random.default_rng(seed), 2 + seed % 7
    cap = 1.0 if seed % 3 else 1.5 / asset_count
    current_weights = random.dirichlet(np.full(asset_count, 0.5)) * (seed % 5 > 0)
    problem = StepProblem(
        random.normal(0, random.choice([0.1, 1, 5]), asset_count),
        random.uniform(0.5, 5, asset_count),
        random.dirichlet(np.ones(asset_count)),
        random.uniform(0, 0.5, asset_count),
        current_weights,
        *random.uniform(0, 1, (2, asset_count)),
        np.zeros(asset_count),
        np.full(asset_count, cap),
    )

    def compute_loss(w, bought, sold, deviation):
        risk = problem.curvatures @ (w - problem.anchors) ** 2 / 2
        return (
            risk
            - problem.gains @ w
            + problem.buy_costs @ bought
            + problem.sell_costs @ sold
            + problem.anchor_costs @ deviation
        )

    def compute_slack(x):
        w, bought, sold, deviation = x.reshape(4, asset_count)
        return np.r_[
            bought - (w - current_weights),
            sold - (current_weights - w),
            deviation - (w - problem.anchors),
            deviation + (w - problem.anchors),
        ]

    expected = minimize(
        lambda x: compute_loss(*x.reshape(4, asset_count)),
        np.r_[np.full(asset_count, 1 / asset_count), np.ones(3 * asset_count)],
        method="SLSQP",
        bounds=[(0, cap)] * asset_count + [(0, None)] * (3 * asset_count),
        constraints=[
            {"type": "eq", "fun": lambda x: x[:asset_count].sum() - 1},
            {"type": "ineq", "fun": compute_slack},
        ],
        options={"ftol": 1e-14, "maxiter": 500},
    )
    solve_step(problem, weights := np.empty(asset_count))
    assert weights == pytest.approx(expected.x[:asset_count], abs=2e-6)
    assert weights.sum() == pytest.approx(1)


def make_ar1_closes(autocorrelations, seed=0, assets=10):
    shocks = np.random.default_rng(seed).normal(0, 0.015, (len(autocorrelations), assets))
    for t in range(1, len(shocks)):
        shocks[t] += autocorrelations[t] * shocks[t - 1]
    return pd.DataFrame(
        100 * np.exp(shocks.cumsum(axis=0)), pd.bdate_range("2000", periods=len(shocks))
    )


def test_kelly_tracks_market_and_stops_trading_on_random_walks():
    results = [
        backtest("kelly", Prices(make_ar1_closes(np.zeros(2500), seed)), cost_bps=10, fill="close")
        for seed in range(15)
    ]
    late_turnover = [(r.account_history.traded / r.values[:-1])[-500:].sum() for r in results]
    assert np.median([r.wealth / r.benchmark_wealth for r in results]) > 0.95
    assert np.median(late_turnover) < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_kelly_detects_reversion_then_momentum(seed):
    result = backtest(
        "kelly",
        Prices(make_ar1_closes(np.repeat([-0.2, 0.2], 1250), seed)),
        cost_bps=10,
        fill="close",
    )
    relative_wealth = (result.equity / result.benchmark_equity).to_numpy()
    assert relative_wealth[1250] > 2
    assert relative_wealth[-1] / relative_wealth[1250] > 2


def test_kelly_ignores_signal_that_fill_cannot_capture():
    """Each close has a pricing error that reverts at the next open."""
    true_close = make_ar1_closes(np.zeros(1500))
    errors = np.exp(np.random.default_rng(1).normal(0, 0.01, true_close.shape))
    prices = Prices(true_close * errors, open=true_close.shift().bfill())
    turnover = {
        f: backtest("kelly", prices, cost_bps=10, fill=f).turnover for f in ("close", "open")
    }
    assert turnover["close"] > 100
    assert turnover["open"] < 1


def test_kelly_respects_per_asset_costs_and_cap():
    prices = Prices(make_ar1_closes(np.full(1000, -0.3), assets=5))
    result = backtest(
        "kelly",
        prices,
        commission={None: "proportional:2", "0": "proportional:300"},
        max_weight=0.4,
        fill="close",
    )
    traded = result.trades.value.abs().groupby(result.trades.asset).sum()
    assert traded["0"] < traded["1"] / 100
    assert result.decisions.targets.weights[: len(prices)].max() <= 0.4 + 1e-12


def test_pooled_slopes_persist_after_listing():
    close = make_ar1_closes(np.full(600, -0.3))
    close.iloc[:590, 0] = np.nan
    slopes = backtest("kelly", Prices(close), cost_bps=10, fill="close").rule.posterior.slopes
    assert slopes[0] == pytest.approx(-0.28, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_engines_agree_on_messy_prices(seed):
    prices = make_irregular_prices(seed, bars=400)
    noise = np.exp(0.1 * np.random.default_rng(seed).normal(size=prices.close.shape))
    options = {"cost_bps": 5, "fill": "close", "bond_rate": 0.02}
    array, *cerebro_results = (
        backtest("kelly", Prices(prices.close * noise), **options, **p) for p in ENGINE_OPTIONS
    )
    assert array.turnover > 20
    assert array.weights["bond"].max() == 0
    for cerebro_result in cerebro_results:
        assert_same_curve(cerebro_result.equity, array.equity, 1e-8)
