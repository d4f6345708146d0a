"""A local account, stepped day by day, against one backtest."""

from dataclasses import replace

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import build_user_cerebro, make_ragged_prices, make_random_prices, run_strategy
from paper_accounts import (
    run_step,
    slice_through_row,
)

from btfolio.brokers import InteractiveBrokersFixed, ProportionalCommission
from btfolio.errors import SettingError
from btfolio.paper import LocalBroker, account_status
from btfolio.research import backtest
from btfolio.strategies import CRP, CWMR, BuyAndHold, QLearning, find_strategy

TEN_BPS = ProportionalCommission(bps=10)


def step_through(
    account, prices, rows, strategy=CWMR, commission=TEN_BPS, publish=slice_through_row, **params
):
    for row in rows:
        broker = LocalBroker(account, commission=commission, allow_missing=True)
        run_step(broker, publish(prices, row), strategy, **params)
    return account_status(account, fills=10_000)


def run_reference_backtest(prices, first_row, strategy=CWMR, commission=TEN_BPS, **params):
    start = prices.dates[first_row + 1]
    return backtest(strategy, prices, trade_from=start, commission=commission, **params)


def assert_same_equity(status, result):
    assert list(status["history"]) == list(result.equity.index.strftime("%Y-%m-%d"))
    np.testing.assert_allclose(list(status["history"].values()), result.equity, rtol=1e-9)
    assert status["equity"] == pytest.approx(result.equity.iloc[-1], rel=1e-9)


def adjust_history(prices, asset, ex_row, factor):
    """Rescale the history of `asset`, as a vendor does for a dividend or split on `ex_row`."""
    scale = pd.DataFrame(1.0, prices.dates, prices.assets)
    scale.loc[prices.dates[:ex_row], asset] = factor
    return replace(prices, close=prices.close * scale, open=prices.open * scale)


@pytest.mark.parametrize("opens", [True, False])
def test_sixty_steps_match_backtest(account, opens):
    prices = make_random_prices(5, 91, opens=opens)
    status = step_through(account, prices, range(30, 91))
    result = run_reference_backtest(
        prices, 30, broker="stock", fill="open" if opens else "next-close"
    )
    assert_same_equity(status, result)
    assert status["sharpe"] == pytest.approx(result.sharpe)
    assert status["costs_paid"] == pytest.approx(result.costs_paid)
    trades = result.trades.sort_values(["decision_date", "asset"])
    fills = pd.DataFrame(status["fills"])
    assert list(fills.fill_date) == list(trades.fill_date.dt.strftime("%Y-%m-%d"))
    np.testing.assert_allclose(fills.filled, trades.shares, atol=1e-7)
    np.testing.assert_allclose(fills.price, trades.price)


def test_sixty_steps_of_seeded_learner_match_backtest(account):
    prices = make_random_prices(1, 261, opens=True).with_bond()
    costs = {None: TEN_BPS, "bond": ProportionalCommission()}
    status = step_through(account, prices, range(200, 261), QLearning, seed=3)
    assert_same_equity(status, run_reference_backtest(prices, 200, QLearning, costs, seed=3))
    assert len(status["fills"]) > 4


@pytest.mark.parametrize(
    ("strategy", "params"),
    [
        (CWMR, dict(lot=1, commission=InteractiveBrokersFixed())),
        (CWMR, dict(rebalance="weekly", allocation=0.6)),
        (CRP, dict(band=0.02)),
        (BuyAndHold, {}),
        (find_strategy("tco"), {}),
    ],
)
def test_limits_and_schedules_match_backtest(account, strategy, params):
    prices = make_random_prices(4, 30, opens=True)
    status = step_through(account, prices, range(12, 30), strategy, **params)
    assert_same_equity(status, run_reference_backtest(prices, 12, strategy, **params))


def test_listings_halts_and_delistings_match_backtest(account):
    prices = make_ragged_prices(opens=True, bars=45)
    assert_same_equity(
        step_through(account, prices, range(5, 45)), run_reference_backtest(prices, 5)
    )


def test_dividend_and_split_adjustments_preserve_equity(account):
    final_prices = make_random_prices(3, 30, opens=True)
    events = [("A0", 14, 0.98), ("A1", 18, 0.25), ("A0", 19, 0.5), ("A2", 25, 10.0)]

    def get_published_prices(prices, row):
        for asset, day, factor in events:
            prices = adjust_history(prices, asset, 30, 1 / factor) if day > row else prices
        return slice_through_row(prices, row)

    status = step_through(account, final_prices, range(10, 30), CRP, publish=get_published_prices)
    assert_same_equity(status, run_reference_backtest(final_prices, 10, CRP))


def test_late_dividend_adjustment_preserves_shares_bought_that_day(account):
    prices = make_random_prices(1, 20, opens=True)

    def get_published_prices(prices, row):
        return slice_through_row(
            adjust_history(prices, "A0", 11, 1.02) if row <= 11 else prices, row
        )

    status = step_through(account, prices, range(10, 14), BuyAndHold, publish=get_published_prices)
    assert_same_equity(
        status, run_reference_backtest(slice_through_row(prices, 13), 10, BuyAndHold)
    )


def test_corrected_close_is_not_treated_as_split(account):
    prices = make_random_prices(3, 20, opens=True)
    wrong_closes = prices.close.copy()
    wrong_closes.iloc[14, 0] *= 1.2

    def get_published_prices(prices, row):
        return slice_through_row(replace(prices, close=wrong_closes) if row == 14 else prices, row)

    status = step_through(account, prices, range(10, 20), CRP, publish=get_published_prices)
    assert_same_equity(status, run_reference_backtest(prices, 10, CRP))


def test_missed_days_update_rule_without_trading(account):
    prices = make_random_prices(4, 30, opens=True)
    status = step_through(account, prices, [10, 11, 20])
    days = prices.dates.strftime("%Y-%m-%d")
    assert {fill["date"] for fill in status["fills"]} == {days[10], days[11]}
    shares = pd.Series(status["positions"])
    expected_equity = status["cash"] + prices.close[shares.index].iloc[12:21] @ shares
    np.testing.assert_allclose(list(status["history"].values())[2:], expected_equity)
    targets = pd.Series(status["targets"]).reindex(prices.assets, fill_value=0.0)
    np.testing.assert_allclose(
        targets, run_reference_backtest(prices, 10).weights.loc[days[20]], atol=1e-12
    )


def test_rebalance_due_on_missed_day_is_ordered_at_next_step(account):
    prices = make_random_prices(3, 30, opens=True)
    tuesday = 9
    assert prices.dates[tuesday].day_name() == "Tuesday"
    step_through(account, prices, [tuesday], CRP, rebalance="weekly")
    for row, is_due in [(tuesday + 1, False), (tuesday + 6, True), (tuesday + 7, False)]:
        status = step_through(account, prices, [row], CRP, rebalance="weekly")
        assert bool(status["open_orders"]) == is_due


def test_buy_and_hold_buys_once_despite_missed_days(account):
    status = step_through(account, make_random_prices(3, 30), [5, 9, 10, 20], BuyAndHold)
    assert len(status["fills"]) == 3
    assert not status["open_orders"]


def test_repeated_step_and_dry_run_leave_file_unchanged(account):
    prices = make_random_prices(4, 20, opens=True)
    assert run_step(LocalBroker(account, dry_run=True), slice_through_row(prices, 10)).orders
    assert not list(account.parent.iterdir())
    run_step(account, slice_through_row(prices, 10))
    original_bytes = account.read_bytes()
    assert run_step(account, slice_through_row(prices, 10)).new_bars == 0
    dry_run_result = run_step(LocalBroker(account, dry_run=True), slice_through_row(prices, 11))
    assert account.read_bytes() == original_bytes
    assert dry_run_result.fills
    assert run_step(account, slice_through_row(prices, 11)) == dry_run_result


@pytest.mark.parametrize("settings", [{}, dict(runonce=False, quicknotify=True)])
def test_analyzers_and_callbacks_receive_account_data(account, settings):
    class RecordingCRP(CRP):
        def start(self):
            self.notifications = []

        def notify_order(self, order):
            self.notifications.append(
                (order.data._name, order.getstatusname(), order.executed.price)
            )

    prices = make_random_prices(2, 20, opens=True)
    for row in range(15, 20):
        cerebro = build_user_cerebro(slice_through_row(prices, row), **settings)
        cerebro.broker = LocalBroker(account)
        cerebro.broker.setcash(5000)
        cerebro.broker.setcommission(commission=0.001)
        cerebro.addanalyzer(bt.analyzers.PyFolio)
        strategy = run_strategy(cerebro, RecordingCRP)
    result = run_reference_backtest(prices, 15, CRP, cash=5000)
    np.testing.assert_allclose(strategy.analyzers.wealth.equity, result.equity, rtol=1e-9)
    assert sorted(strategy.notifications) == [
        (a, "Completed", prices.open[a].iloc[-1]) for a in ("A0", "A1")
    ]
    shares = strategy.getpositionbyname("A0").size
    assert shares == pytest.approx(result.trades.groupby("asset").shares.sum()["A0"])


def test_unsupported_strategies_and_settings_are_rejected(account):
    class OrderingCRP(CRP):
        def next(self):
            self.buy(size=1)

    prices = make_random_prices(2, 10)
    for strategy, settings, params, message in [
        (find_strategy("bcrp"), {}, {}, "hindsight"),
        (CRP, dict(preload=False), {}, "preloaded"),
        (CRP, {}, dict(trade_from="2021-01-01"), "Leave out trade_from"),
        (bt.Strategy, {}, {}, "one of btfolio's strategies"),
        (OrderingCRP, {}, {}, "own orders"),
    ]:
        assert not account.exists()
        cerebro = build_user_cerebro(prices, **settings)
        cerebro.broker = LocalBroker(account)
        with pytest.raises(SettingError, match=message):
            run_strategy(cerebro, strategy, **params)
