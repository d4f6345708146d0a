"""Short positions and leverage: a case that other engines agree on, and the limits."""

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

from btfolio.analyzers import CostsPaid
from btfolio.brokers import PortfolioBroker
from btfolio.errors import RuleError, SettingError
from btfolio.feeds import load_rate
from btfolio.research import backtest, compare, sweep, walk_forward
from btfolio.strategies import CRP, PortfolioStrategy

DATES = pd.to_datetime(["2024-01-03", "2024-01-04", "2024-01-05", "2024-01-08", "2024-01-09"])
CASE = pd.DataFrame({"A": [100, 102, 101, 105, 104.0], "B": [50, 49, 52, 51, 48.0]}, DATES)
FREE_MARGIN = dict(allow_short=True, max_leverage=2, borrow_fee=0, margin_rate=0, fill="close")
BROKERS = [bt.brokers.BackBroker, PortfolioBroker]
every_path = pytest.mark.parametrize("path", ENGINE_OPTIONS)


class Fixed(PortfolioStrategy):
    params = dict(targets=(1.5, -0.3), stop=None)

    def decide(self, prices):
        return self.p.targets if len(prices) <= (self.p.stop or len(prices)) else None


class Reversing(PortfolioStrategy):
    def decide(self, prices):
        weights = np.sin(len(prices) + 2 * np.arange(prices.shape[1]))
        return 1.8 * weights / np.abs(weights).sum()


@every_path
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 107_061.109551),  # cvxportfolio, bt, and Backtrader with leverage=2
        ({"cost_bps": 10}, 106_851.171229),
        # cvxportfolio's 5% is for a year of 365.24 days.
        ({"borrow_fee": 1.05 ** (365.25 / 365.24) - 1}, 107_036.169574),
        ({"borrow_fee": "A:1,B:" + repr(1.05 ** (365.25 / 365.24) - 1)}, 107_036.169574),
        ({"margin_rate": 0.06}, 107_041.252463),  # bt's Margin, and cvxportfolio
    ],
)
def test_long_short_case_matches_other_engines(path, options, expected):
    result = backtest(Fixed, CASE, **FREE_MARGIN | options, **path)
    assert result.equity.iloc[-1] == pytest.approx(expected, abs=1e-6)
    assert result.costs_paid == pytest.approx(result.trades["fee"].sum() + result.financing_costs)
    profit = result.profits.sum() - result.financing_costs
    assert profit == pytest.approx(expected - 100_000, abs=1e-5)


@every_path
def test_bankrupt_account_does_not_recover(path, tmp_path):
    closes = pd.DataFrame({"A": [50, 80, 110, 60, 40.0]}, DATES)
    options = dict(targets=[-1], stop=1, maintenance_margin=0, adjusted=True)
    result = backtest(Fixed, closes, **options, **FREE_MARGIN, **path)
    np.testing.assert_allclose(result.equity, [100_000, 40_000, 0, 0, 0])
    assert not result.weights.iloc[2:].any(axis=None)
    assert result.profits["A"] == pytest.approx(-120_000)
    summary = result.summary()
    assert (summary["wealth"], summary["bankruptcy_date"]) == (0, "2024-01-05")
    assert (summary["max_drawdown"], summary["sharpe"]) == (1, None)
    assert not summary["outperforms_benchmark"]
    result.report(tmp_path / "report.html")
    assert "went bankrupt on 2024-01-05" in (tmp_path / "report.html").read_text("utf-8")


@every_path
def test_margin_call_restores_target_exposure_outside_schedule(path):
    closes = pd.DataFrame({"A": [50, 60, 85, 85, 85.0]}, DATES)
    options = dict(targets=[-1], rebalance="yearly", band=0.9, adjusted=True)
    result = backtest(Fixed, closes, **options, **FREE_MARGIN, **path)
    assert (result.margin_calls, result.max_gross_exposure) == (1, pytest.approx(170 / 30))
    np.testing.assert_allclose(result.trades["shares"], [-2000, 2000 - 30_000 / 85])


@every_path
def test_bankruptcy_between_rebalances_books_no_sale(path):
    closes = pd.DataFrame({"A": [50, 50, 49, 30, 30.0]}, DATES)
    options = dict(allocation=3, max_leverage=3, rebalance="once", cost_bps=10, adjusted=True)
    result = backtest("crp", closes, **options, **path)
    assert (len(result.trades), result.bankruptcy_date) == (1, "2024-01-08")
    assert "it went bankrupt on 2024-01-08" in result.verdict


def test_default_margin_rate_is_bill_rate_plus_spread():
    closes = pd.DataFrame({"A": 10.0}, pd.to_datetime(["2019-03-05", "2019-03-06"]))
    bills = load_rate("tbill")
    rate = bills.rates[np.searchsorted(bills.dates, closes.index[0].to_datetime64(), "right") - 1]
    result = backtest("crp", closes, allocation=2, max_leverage=2, fill="close")
    assert result.financing_costs == pytest.approx(1e5 * ((1.015 + rate) ** (1 / 365.25) - 1))


@pytest.mark.parametrize("strategy", ["cwmr", "market", "tco"])
def test_margin_options_do_not_change_long_only_run(strategy):
    prices, options = make_ragged_prices(opens=True), dict(cost_bps=10, lot=1)
    result = backtest(strategy, prices, allow_short=True, **options)
    assert_same_curve(result.equity, backtest(strategy, prices, **options).equity)


@pytest.mark.parametrize("commission", ["flat:9", "ibkr"])
@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("broker", BROKERS)
def test_reversals_in_user_cerebro_match_backtest(broker, preload, commission):
    prices = make_ragged_prices(opens=True).select(["A0", "A1", "A3"])
    options = dict(allow_short=True, max_leverage=2, borrow_fee=0.3, cash_flows="900:weekly")
    expected = backtest(Reversing, prices, commission=commission, **options)
    cerebro = build_user_cerebro(prices, keep_nan=True, preload=preload)
    cerebro.broker = broker(cash=100_000)
    cerebro.broker.addcommissioninfo(expected.run.schemes[0])
    cerebro.addanalyzer(CostsPaid, _name="costs")
    strategy = run_strategy(cerebro, Reversing, **options)
    assert_same_curve(strategy.analyzers.wealth.equity, expected.balance)
    assert strategy.analyzers.wealth.get_analysis()["wealth"] == pytest.approx(expected.wealth)
    costs = strategy.analyzers.costs.get_analysis()
    assert costs == pytest.approx({key: expected.measures[key] for key in costs})


def test_trades_of_reversals_match_backtrader_loop():
    def run_with(broker):
        cerebro = build_user_cerebro(make_random_prices(3, 30, opens=True))
        cerebro.broker = broker
        cerebro.broker.setcommission(commission=0.002)
        cerebro.addanalyzer(bt.analyzers.TradeAnalyzer, _name="trades")
        strategy = run_strategy(cerebro, Reversing, allow_short=True, max_leverage=2)
        analysis = strategy.analyzers.trades.get_analysis()
        return analysis.short.total, analysis.short.pnl.total, analysis.pnl.net.total

    assert run_with(PortfolioBroker()) == pytest.approx(run_with(bt.brokers.BackBroker()))


@pytest.mark.parametrize("broker", ["portfolio", "stock"])
def test_user_orders_sell_short_within_max_leverage(broker):
    class Hedging(Fixed):
        def next(self):
            if len(self) == 2:
                self.sell(self.data1, size=1000)
                self.sell(self.data1, size=5000)

    options = FREE_MARGIN | dict(targets=(1, 0), stop=1, borrow_fee=0.1, broker=broker)
    result = backtest(Hedging, CASE, **options)
    assert result.rejected_orders == 1 and result.financing_costs > 0
    expected = 1000 * 104 + 1000 * (49 - 48) - result.financing_costs
    assert result.equity.iloc[-1] == pytest.approx(expected)


def test_studies_report_margin_and_flows():
    prices = make_random_prices(bars=120)
    options = dict(max_leverage=2, cash_flows="-30000:monthly", cost_bps=5)
    table = compare([("crp", {"allocation": 2}), "market"], prices, **options)
    assert table["depletion_date"].notna().all() and set(table["periods"]) == {119}
    table = sweep("crp", prices, {"allocation": [1, 2]}, **options)
    assert sorted(table["financing_costs"] > 0) == [False, True]
    options |= dict(cash_flows="100:weekly", allocation=2, train=30, test=30)
    result = walk_forward("crp", prices, {"rebalance": [1, 5]}, **options).result
    assert result.net_deposits > 0 and result.financing_costs > 0


@pytest.mark.parametrize(
    ("strategy", "options", "error", "message"),
    [
        (Fixed, {"max_leverage": 2}, RuleError, "B a weight of -0.3.*--allow-short"),
        (Fixed, {"allow_short": True}, RuleError, "absolute values sum to 1.8.*--max-leverage"),
        (CRP, {"margin_rate": 0.1}, SettingError, "margin_rate=0.1 has no effect without"),
        (CRP, {"borrow_fee": 0.1, "max_leverage": 2}, SettingError, "without allow_short"),
        (CRP, {"margin_rate": 5, "max_leverage": 2}, SettingError, "margin_rate: .* not 5"),
        (CRP, {"allocation": 2}, SettingError, "allocation=2 is above max_leverage=1"),
        (CRP, {"max_leverage": 5}, SettingError, "max_leverage=5 .* maintenance_margin=0.25"),
        (CRP, {"allow_short": True, "borrow_fee": {"C": 0.1}}, SettingError, "borrow_fee.*C"),
        (CRP, {"allow_short": True, "borrow_fee": "A:-1"}, SettingError, "borrow_fee of A.*-1"),
        ("blend", {"allow_short": True}, SettingError, "does not support allow_short=True"),
        ("blend", {"max_leverage": 2}, SettingError, "does not support max_leverage=2"),
    ],
)
def test_invalid_margin_setting_is_named(strategy, options, error, message):
    with pytest.raises(error, match=message):
        backtest(strategy, CASE, **options)


def test_leverage_on_nominal_dates_requires_margin_rate():
    with pytest.raises(SettingError, match="max_leverage=2 needs a margin_rate"):
        backtest("crp", "djia", max_leverage=2)


def test_scheme_with_interest_is_rejected_with_short_sales():
    cerebro = build_user_cerebro(make_random_prices())
    cerebro.broker.setcommission(interest=0.05)
    with pytest.raises(SettingError, match=r"interest=0\.05.*borrow_fee"):
        run_strategy(cerebro, CRP, allow_short=True)
