"""Deposits and withdrawals in a backtest, against bt and closed forms."""

import backtrader
import bt
import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, assert_same_curve, make_random_prices
from scipy.optimize import brentq

from btfolio.analyzers import CumulativeWealth
from btfolio.brokers import PortfolioBroker
from btfolio.errors import SettingError
from btfolio.feeds import add_feeds
from btfolio.research import backtest, walk_forward
from btfolio.strategies import CRP

PRICES = make_random_prices(bars=300, opens=True)


@pytest.mark.parametrize("amount", [2500, -2500])
def test_monthly_flows_match_capital_flow_of_bt(amount):
    algos = bt.algos
    flow = bt.core.AlgoStack(algos.RunMonthly(run_on_first_date=False), algos.CapitalFlow(amount))
    chain = [algos.Or([flow, algos.RunMonthly()]), algos.SelectAll(), algos.WeighEqually()]
    strategy = bt.Strategy("peer", [*chain, algos.Rebalance()])
    peer = bt.Backtest(strategy, PRICES.close, initial_capital=1e5, integer_positions=False)
    peer.run()
    options = dict(rebalance="monthly", fill="close", cash_flows=f"{amount}:monthly")
    result = backtest("crp", PRICES, **options)
    # bt shows a flow at its own close, and btfolio at the next.
    has_no_flow = np.append(result.account_history.flows == 0, True)
    assert_same_curve(result.balance[has_no_flow], peer.strategy.values.iloc[1:][has_no_flow])
    assert result.net_deposits == pytest.approx(peer.strategy.flows.iloc[1:].sum())


@pytest.mark.parametrize("fill", ["close", "open", "next-close"])
@pytest.mark.parametrize("strategy", ["cwmr", "market"])
def test_cost_free_flows_leave_time_weighted_measures_unchanged(strategy, fill):
    options = dict(rebalance="quarterly", fill=fill)
    result = backtest(strategy, PRICES, cash_flows=["4000:weekly", "-9%:monthly"], **options)
    expected = backtest(strategy, PRICES, **options)
    assert_same_curve(result.equity, expected.equity)
    assert_same_curve(result.benchmark_equity, expected.benchmark_equity)


def test_deposits_below_one_lot_accumulate_until_invested():
    closes = pd.DataFrame({"A": 150.0, "B": 110.0}, PRICES.dates)
    result = backtest("crp", closes, cash=1000, cash_flows="100:weekly", rebalance="once", lot=1)
    assert 0 <= result.final_balance - result.trades["value"].sum() < 150 + 110


def test_benchmark_pays_costs_of_same_flows():
    options = dict(cash_flows="20000:monthly", commission="flat:50")
    expected = backtest("market", PRICES, **options).wealth
    assert backtest("cwmr", PRICES, **options).benchmark_wealth == pytest.approx(expected)
    assert expected < backtest("market", PRICES, commission="flat:50").wealth


def test_money_weighted_return_matches_general_solver():
    flows = pd.Series([30_000, -55_000], pd.to_datetime(["2020-03-07", "2020-09-01"]))
    result = backtest("crp", PRICES, cash_flows=flows, fill="close")
    dates = pd.DatetimeIndex([PRICES.dates[0], "2020-03-09", "2020-09-01", PRICES.dates[-1]])
    years, amounts = (dates - dates[0]).days / 365.25, [1e5, *flows, -result.final_balance]
    expected = brentq(lambda rate: np.dot(amounts, (1 + rate) ** -years), -0.9, 9)
    assert result.money_weighted_return == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_indexed_withdrawals_deplete_account_and_end_run(path, tmp_path):
    closes = pd.DataFrame({"A": 10.0}, pd.date_range("2000-01-31", periods=90, freq="ME"))
    options = dict(cash_flows="-30000:yearly", cash_flow_growth=0.1, fill="close")
    result = backtest("crp", closes, **options, **path)
    np.testing.assert_allclose(result.balance.round(4).unique(), [1e5, 67_000, 30_700, 0])
    assert result.depletion_date == "2003-02-28" == result.summary()["end"]
    assert (result.wealth, result.net_deposits) == pytest.approx((1, -1e5))
    assert result.money_weighted_return == pytest.approx(0, abs=1e-9)
    result.save(tmp_path)
    assert list(pd.read_csv(tmp_path / "equity.csv")) == ["date", "equity", "balance"]


@pytest.mark.parametrize("flows", ["3000:monthly", "-20000:monthly"])
def test_cerebro_without_loop_matches_backtest(flows):
    expected = backtest("crp", PRICES, cash_flows=flows)
    add_feeds(cerebro := backtrader.Cerebro(), PRICES)
    cerebro.broker = PortfolioBroker(cash=100_000)
    cerebro.addstrategy(CRP, cash_flows=flows)
    cerebro.addanalyzer(CumulativeWealth, _name="wealth")
    analyzer = cerebro.run()[0].analyzers.wealth
    assert_same_curve(analyzer.equity, expected.balance)
    assert analyzer.get_analysis()["wealth"] == pytest.approx(expected.wealth)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize(
    ("date", "message"),
    [("2020-02-03", "before the first decision"), ("2030-01-01", "the last close that has a fill")],
)
def test_flow_outside_dates_is_rejected(path, date, message):
    with pytest.raises(SettingError, match=f"cash_flows has 500.00 on {date}.*{message}"):
        backtest("crp", PRICES, cash_flows={date: 500}, trade_from="2020-06-01", **path)


def test_walk_forward_rejects_flow_before_first_test_fold():
    options = dict(cash_flows={"2020-02-03": 500}, train=100, test=100)
    with pytest.raises(SettingError, match="before the first decision"):
        walk_forward("crp", PRICES, {"rebalance": [1, 5]}, **options)


def test_flows_after_depletion_are_left_out():
    result = backtest("crp", PRICES, cash_flows={"2020-06-01": -1e6, "2020-09-01": 500})
    assert result.summary()["depletion_date"] == "2020-06-02" and result.final_balance == 0


def test_growth_without_periodic_amount_is_rejected():
    with pytest.raises(SettingError, match=r"cash_flow_growth=0\.03 .* cash_flows is -4%:yearly"):
        backtest("crp", PRICES, cash_flows="-4%:yearly", cash_flow_growth=0.03)
