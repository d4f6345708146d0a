"""Rules that require the account receive its actual state on every execution path."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.brokers import PortfolioBroker
from btfolio.core import rule_runner
from btfolio.core.account import update_account
from btfolio.errors import RuleError
from btfolio.feeds import load_prices
from btfolio.research import backtest, compare, walk_forward
from btfolio.strategies import BCRP, CWMR, TCO, PortfolioStrategy
from btfolio.strategies.wrappers import Wrapper

parametrize_paths = pytest.mark.parametrize("path", ENGINE_OPTIONS)


def compute_held_weights(result):
    """Compute the weights at each close from the trades alone."""
    prices, booking_delay = result.run.prices, int(result.run.fill == "close")
    traded_shares = result.trades.pivot_table("shares", "fill_date", "asset", "sum")
    shares = (
        traded_shares.reindex(index=result.equity.index, columns=prices.assets).fillna(0).cumsum()
    )
    return (shares.shift(booking_delay).fillna(0) * prices.close.loc[shares.index]).div(
        result.equity, axis=0
    )


def project_to_simplex(point):
    ordered = np.sort(point)[::-1]
    thresholds = (ordered.cumsum() - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - thresholds[ordered > thresholds][-1], 0)


@parametrize_paths
@pytest.mark.parametrize(
    "options",
    [{"rebalance": "monthly"}, {"band": 0.3}, {"lot": 10}, {"fill": "next-close", "band": 0.2}],
    ids=str,
)
@pytest.mark.no_jit
def test_tco_updates_from_actual_holdings(path, options):
    prices = make_random_prices(5, 90, opens=True)
    result = backtest(TCO, prices, cost_bps=10, **options, **path)
    forecasts, held_weights = (
        (prices.close.shift() / prices.close).to_numpy(),
        compute_held_weights(result),
    )
    for row in range(2, 90):
        weights = held_weights.iloc[row].to_numpy() / held_weights.iloc[row].sum()
        step = 10 * (forecasts[row] - forecasts[row].mean()) / (weights @ forecasts[row])
        expected = project_to_simplex(weights + np.sign(step) * np.maximum(abs(step) - 0.1, 0))
        np.testing.assert_allclose(result.decisions.targets.weights[row], expected, atol=1e-9)


class RateRecorder(PortfolioStrategy):
    """Holds equal weights, and records the cost rates at each bar."""

    needs_costs = True

    def prepare(self, market):
        self.rates = {}

    def learn(self, bars, weights, hold):
        account = bars.account.arrays
        for row in range(len(bars)):
            update_account(account, row)
            self.rates[pd.Timestamp(bars.times[row])] = account.rates.copy()
            weights[row] = 1 / weights.shape[1]


@pytest.mark.parametrize("path", ENGINE_OPTIONS[:2])
@pytest.mark.no_jit
def test_cost_rates_use_current_prices_and_equity(path):
    prices = load_prices("us20", end="2015-01-31").select(["AAPL", "KO"])
    result = backtest(RateRecorder, prices, commission="ibkr", trade_from="2015", **path)
    for day in result.equity.index:
        np.testing.assert_allclose(result.rule.rates[day][0], 0.005 / prices.close.loc[day])
    assert result.rule.rates[day][0, 0] == pytest.approx(2e-4, rel=0.1)
    flat = backtest(RateRecorder, make_random_prices(20), commission="flat:5", cash=1e4, **path)
    np.testing.assert_allclose(flat.rule.rates[flat.equity.index[-1]], 100 / flat.equity.iloc[-1])


def test_tco_equity_is_independent_of_distant_history():
    long, short = (
        backtest(TCO, "us20", commission="ibkr", trade_from="2015", start=start)
        for start in (None, "2014-12-01")
    )
    assert_same_curve(long.equity, short.equity)


class TenBasisPoints(bt.CommInfoBase):
    def _getcommission(self, size, price, pseudoexec):
        return abs(size) * price * 0.001


def test_slippage_and_custom_commission_match_equivalent_cost_rate():
    prices = make_ragged_prices()
    expected = backtest(TCO, prices, cost_bps=10).equity
    custom_result = backtest(TCO, prices, commission=TenBasisPoints(), engine="backtrader")
    assert_same_curve(custom_result.equity, expected)
    cerebro = build_user_cerebro(prices)
    cerebro.broker.set_slippage_perc(0.001)
    assert_same_curve(run_strategy(cerebro, TCO).analyzers.wealth.equity, expected)


@parametrize_paths
@pytest.mark.no_jit
def test_learner_with_band_decides_from_actual_position(path):
    """Without exploration or learning, the action is optimal for the actual position."""
    prices = make_random_prices(1, 400, volatility=0.01)
    options = dict(mem=1, online=False, epsilon_trade=0.0, cost_bps=10, band=0.5, gamma=0.5)
    result = backtest("q-learning", prices, fill="close", **options, **path)
    states = np.searchsorted(
        result.rule.terciles[:, 0], prices.close.A0.pct_change()[result.first :]
    )
    levels, held_weights = (
        np.arange(6) / 5,
        (compute_held_weights(result).A0.to_numpy() * 5).round() / 5,
    )
    action_values = result.rule.agent.values[states] - 0.001 * abs(levels - held_weights[:, None])
    actual_targets = result.decisions.targets.weights[result.first : 400, 0]
    np.testing.assert_array_equal(actual_targets, levels[action_values.argmax(axis=1)])
    assert (actual_targets[:-1] != held_weights[1:]).mean() > 0.1


@pytest.mark.parametrize("broker", [bt.brokers.BackBroker, PortfolioBroker])
def test_deposit_buys_present_weights_pro_rata(broker):
    recorded_weights = []

    class Depositor(bt.Analyzer):
        def next(self):
            if len(self) == 5:
                self.strategy.broker.add_cash(self.strategy.broker.getvalue())

    class BuyOnce(PortfolioStrategy):
        def decide(self, prices, context):
            recorded_weights.append(context.weights[0])
            return [0.8] if len(prices) == 1 else None

    cerebro = build_user_cerebro(make_random_prices(1, 8, volatility=0))
    cerebro.broker = broker()
    cerebro.addanalyzer(Depositor)
    run_strategy(cerebro, BuyOnce)
    assert recorded_weights == pytest.approx([0] + [0.8] * 7)
    assert cerebro.broker.getcash() == pytest.approx(0.4 * cerebro.broker.startingcash)


@pytest.mark.parametrize("strategy", ["tco", "q-learning"])
def test_block_length_does_not_change_values(strategy, monkeypatch):
    prices = make_random_prices(1 if strategy == "q-learning" else 5, 300)
    expected = backtest(strategy, prices, cost_bps=10).values
    monkeypatch.setattr(rule_runner, "BLOCK_SECONDS", 0)
    np.testing.assert_array_equal(backtest(strategy, prices, cost_bps=10).values, expected)


def test_summary_reruns_account_dependent_rule_for_cost_sensitivity():
    prices = make_random_prices(5, 120)
    summary = backtest(TCO, prices, cost_bps=2, rebalance="weekly").summary()
    rerun = backtest(TCO, prices, cost_bps=10, rebalance="weekly")
    assert summary["cost_aware"]
    assert summary["wealth_at_10_bps"] == pytest.approx(rerun.wealth)


def test_walk_forward_passes_joined_account_to_each_fold():
    prices = make_random_prices(5, 200)
    options = dict(cost_bps=10, band=0.3)
    table = walk_forward(TCO, prices, {"eta": [10]}, train=50, test=30, **options)
    expected = backtest(TCO, prices, trade_from=prices.dates[51], **options)
    assert_same_curve(table.result.equity, expected.equity)


def test_undeclared_account_access_raises_rule_error():
    class Undeclared(RateRecorder):
        needs_costs = False

    with pytest.raises(RuleError, match="needs_account = True"):
        backtest(Undeclared, make_random_prices())


class Halved(Wrapper):
    def adjust(self, bars, weights, hold):
        weights /= 2
        hold[:] = False


def make_halved_strategy(strategy):
    class Half(PortfolioStrategy):
        def as_rule(self):
            return Halved(strategy.create_standalone().as_rule())

    return Half


@parametrize_paths
@pytest.mark.parametrize("strategy", [CWMR, BCRP, TCO])
def test_wrapper_inherits_requirements_of_inner_rule(strategy, path):
    class Subclassed(strategy):
        def decide(self, prices):
            return super().decide(prices) / 2

    prices, options = make_ragged_prices(opens=True), dict(cost_bps=10, **path)
    result = backtest(make_halved_strategy(strategy), prices, **options)
    assert_same_curve(result.equity, backtest(Subclassed, prices, **options).equity)
    assert result.summary()["hindsight"] == (strategy is BCRP)
    if strategy is not TCO:
        np.testing.assert_allclose(result.weights, backtest(strategy, prices).weights / 2)


def test_wrapped_hindsight_benchmark_is_labelled_and_listed_last():
    table = compare([make_halved_strategy(BCRP), "crp"], make_random_prices())
    assert table.label.tolist() == ["crp", "Half (hindsight)"]
