"""Caps, volatility targets and schedules over any rule, with interest and impact, on each path."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, assert_same_curve, make_irregular_prices, make_random_prices

from btfolio.brokers import ProportionalCommission
from btfolio.errors import SettingError
from btfolio.feeds import Prices, add_feeds, load_prices
from btfolio.paper import LocalBroker, account_status
from btfolio.paper.account import AccountError
from btfolio.research import backtest
from btfolio.strategies import PortfolioStrategy, find_strategy

US20 = load_prices("us20", start="2018", end="2021")
ALL_OPTIONS = {"max_weight": 0.3, "target_volatility": 0.15, "cash_rate": 0.05, "impact": 0.1}


def get_rebalance_targets(result):
    recorded = result.decisions.targets
    return recorded.weights[: len(recorded)][recorded.rebalance[: len(recorded)]]


class FixedWeights(PortfolioStrategy):
    params = dict(weights=None)

    def decide(self, prices):
        return self.p.weights


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0.7, 0.2, 0.1, 0], [0.4, 0.4, 0.2, 0]),
        ([0.5, 0.1, 0, 0], [0.4, 0.2, 0, 0]),
        ([0.3, 0.3, 0.3, 0.1], [0.3, 0.3, 0.3, 0.1]),
    ],
)
@pytest.mark.no_jit
def test_excess_goes_pro_rata_to_non_zero_targets(weights, expected):
    result = backtest(FixedWeights, make_random_prices(), weights=weights, max_weight=0.4)
    assert result.weights.iloc[-1].tolist() == pytest.approx(expected)
    assert not result.notes


def test_infeasible_cap_leaves_cash_and_adds_note():
    result = backtest("cwmr", US20, max_weight=0.03)
    assert get_rebalance_targets(result) == pytest.approx(0.03)
    assert "A cap of 3% on 20 assets lets only 60%" in " ".join(result.notes)


def test_cap_limits_buy_and_hold_drift():
    assert backtest("market", US20, fill="close").weights.max(axis=None) > 0.2
    assert (
        backtest("market", US20, max_weight=0.1, fill="close").weights.max(axis=None) <= 0.1 + 1e-9
    )


@pytest.mark.no_jit
def test_forecast_volatility_equals_target_and_realised_is_near():
    result, returns = backtest("crp", US20, target_volatility=0.1), US20.close.pct_change()
    for day, weights in result.weights[100::50].iterrows():
        recent = returns[:day][-61:]
        years = (recent.index[-1] - recent.index[0]).days / 365.25
        forecast = (recent[1:] @ weights).std() * np.sqrt(60 / years)
        if forecast != pytest.approx(0.1):
            assert forecast < 0.1
            assert weights.sum() == pytest.approx(1)
    assert 0.09 < result.volatility < 0.125


@pytest.mark.parametrize(
    ("schedule", "dates"),
    [
        ("yearly", ["2018-01-02", "2019-01-02", "2020-01-02", "2021-01-04"]),
        ("quarterly", ["2018-01-02", "2018-04-02", "2018-07-02", "2018-10-01"]),
        (21, US20.dates[:84:21]),
    ],
)
def test_schedule_gives_expected_decision_dates(schedule, dates):
    decision_dates = backtest("crp", US20, rebalance=schedule).trades.decision_date.unique()
    assert list(decision_dates[:4]) == list(pd.to_datetime(dates))


@pytest.mark.parametrize("fill", ["close", "open", "next-close"])
@pytest.mark.parametrize(
    ("seed", "name", "params"),
    [
        (0, "cwmr", {"rebalance": 4}),
        (1, "tco", {}),
        (2, "market", {"bond_rate": "tbill"}),
        (3, "risk-parity", {"window": 12, "rebalance": "weekly", "cash_rate": "tbill"}),
        (4, "momentum", {"window": 30, "skip": 2, "lot": 1, "band": 0.02}),
    ],
)
def test_engines_agree_with_all_options_on_messy_prices(seed, name, params, fill):
    options = ALL_OPTIONS | params | {"fill": fill, "cost_bps": 5}
    array, *cerebro_results = (
        backtest(name, make_irregular_prices(seed), **options, **path) for path in ENGINE_OPTIONS
    )
    assert get_rebalance_targets(array).max() <= 0.3 + 1e-12
    for cerebro_result in cerebro_results:
        assert cerebro_result.rejected_orders == 0
        assert_same_curve(cerebro_result.equity, array.equity)
        assert (
            cerebro_result.costs_paid == pytest.approx(array.costs_paid) == array.trades.fee.sum()
        )


@pytest.mark.parametrize("name", ["olmar", "tco"])
def test_future_bars_do_not_change_equity(name):
    prices = make_random_prices(5, 120, opens=True)
    expected = backtest(name, prices, **ALL_OPTIONS).equity
    assert_same_curve(backtest(name, prices.head(70), **ALL_OPTIONS).equity, expected[:-50], 1e-12)


@pytest.mark.parametrize(
    ("name", "params"), [("tco", {}), ("min-variance", {"window": 10, "rebalance": 3})]
)
def test_paper_account_matches_backtest(name, params, tmp_path):
    prices = make_random_prices(5, 45, opens=True)

    def run_paper_step(bars, **changes):
        cerebro = bt.Cerebro(stdstats=False)
        cerebro.broker = LocalBroker(tmp_path / "a.db", benchmark="A0:0.6,A1:0.4")
        cerebro.broker.addcommissioninfo(ProportionalCommission(bps=5))
        add_feeds(cerebro, prices.head(bars))
        cerebro.addstrategy(find_strategy(name), **ALL_OPTIONS | params | changes)
        cerebro.run()

    for bars in range(30, 45):
        run_paper_step(bars)
    options = {"trade_from": prices.dates[30], "cost_bps": 5, "benchmark": "A0:0.6,A1:0.4"}
    expected = backtest(name, prices.head(44), **ALL_OPTIONS | params | options)
    status = account_status(tmp_path / "a.db")
    assert status["equity"] == pytest.approx(expected.values[-1], rel=1e-9)
    assert status["sharpe"] == pytest.approx(expected.sharpe)
    cost_free_benchmark = expected.sensitivity.simulate_cost_free_benchmark()
    assert status["benchmark_wealth"] == pytest.approx(
        cost_free_benchmark[-1] / cost_free_benchmark[0]
    )
    assert "while A0:0.6,A1:0.4" in status["verdict"]
    with pytest.raises(AccountError, match=r"max_weight was 0\.3 and is now 0\.5"):
        run_paper_step(45, max_weight=0.5)


def test_user_parameter_may_have_the_name_of_a_reading_option():
    class Scaled(PortfolioStrategy):
        params = dict(returns=1)

        def decide(self, prices):
            return [0.4 * self.p.returns, 0, 0, 0]

    for path in ENGINE_OPTIONS:
        result = backtest(Scaled, Prices(make_random_prices().close), returns=2, **path)
        assert result.weights.iloc[-1, 0] == 0.8


@pytest.mark.parametrize(
    "options", [{"max_weight": 15}, {"target_volatility": 10}, {"rebalance": 0}, {"impact": -1}]
)
def test_invalid_limits_raise_setting_error(options):
    with pytest.raises(SettingError, match=f"{next(iter(options))} must be"):
        backtest("crp", US20, **options)
