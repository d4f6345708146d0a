"""Replay of rules on prices with gaps, and of rules that read the account."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markets import make_irregular_prices, make_random_prices
from paper_accounts import (
    assert_matches_backtest,
    run_paper_command,
    run_step,
    slice_through_row,
)

from btfolio.brokers import ProportionalCommission
from btfolio.feeds import Prices
from btfolio.paper import AccountError, LocalBroker, account_status
from btfolio.research import backtest
from btfolio.strategies import CRP, TCO, BuyAndHold, PortfolioStrategy, Replay


class PathDependent(PortfolioStrategy):
    """A strategy whose decisions depend on all of its past weights."""

    def prepare(self, market):
        self.weight_sums = np.ones(market.size)

    def decide(self, prices, context):
        self.weight_sums += context.weights
        return self.weight_sums**-8 / (self.weight_sums**-8).sum()

    def resize(self, change):
        self.weight_sums = change.carry(self.weight_sums)
        return True


def make_broker(account):
    return LocalBroker(account, commission=ProportionalCommission(bps=10), allow_missing=True)


@pytest.mark.parametrize(
    ("seed", "strategy", "params"),
    [
        (1, TCO, dict(rebalance="weekly", fill="close")),
        (2, TCO, dict(band=0.2, lot=1)),
        (3, CRP, dict(rebalance="monthly", fill="next-close")),
        (5, PathDependent, dict(rebalance="weekly")),
        (6, BuyAndHold, {}),
        (7, BuyAndHold, dict(fill="close")),
    ],
)
def test_daily_steps_with_closures_and_listings_match_backtest(account, seed, strategy, params):
    prices = make_irregular_prices(seed, 70, with_listing_changes=False)
    close = prices.close.copy()
    close.iloc[:25, -1] = np.nan
    prices = replace(prices, close=close).aligned()
    intervals = [(name, "2020", None) for name in prices.assets[1:]] + [
        ("A0", "2020", "2021-02-13")
    ]
    params |= {"members": pd.DataFrame(intervals, columns=["ticker", "start_date", "end_date"])}
    for row in range(5, len(prices)):
        run_step(make_broker(account), slice_through_row(prices, row), strategy, **params)
    assert_matches_backtest(account, prices, 5, strategy, **params)


def test_long_halt_carries_position_and_adds_note(account):
    close = make_random_prices(2, 30, volatility=0).close.copy()
    close.iloc[3:25, 1], close.iloc[25:, 1] = np.nan, close.iloc[0, 1] * 0.4
    notes = [
        run_step(make_broker(account), slice_through_row(Prices(close), row), CRP).notes
        for row in range(30)
    ]
    assert "A1 has not traded since 2020-01-03" in notes[20][0]
    assert account_status(account)["wealth"] == pytest.approx(0.7, abs=0.002)


def test_zero_volume_bar_does_not_stop_step(account):
    prices = make_random_prices(2, 12, opens=True)
    prices.close.iloc[11, 0], prices.volume.iloc[11, 0] = prices.close.iloc[10, 0], 0.0
    run_step(account, slice_through_row(prices, 10), CRP)
    assert [fill.asset for fill in run_step(account, prices, CRP).fills] == ["A1"]


def test_rule_receives_actual_weights_after_missed_days(account):
    observed_weights = {}

    class RecordingStrategy(PortfolioStrategy):
        def decide(self, prices, context):
            observed_weights[context.time] = context.weights
            return np.eye(3)[len(prices) % 3] * 0.5 + 0.1

    prices = make_random_prices(3, 30)
    for row in (10, 11, 20):
        run_step(account, slice_through_row(prices, row), RecordingStrategy)
    status = account_status(account)
    assert observed_weights[prices.dates[20]] == pytest.approx(
        [status["weights"][a] for a in prices.assets]
    )


def test_account_trades_only_after_warm_up(account):
    class WarmUpCRP(CRP):
        warm_up = 8

    prices = make_random_prices(2, 12)
    assert (
        "warm-up"
        in run_step(make_broker(account), slice_through_row(prices, 5), WarmUpCRP).notes[0]
    )
    for row in range(6, 12):
        run_step(make_broker(account), slice_through_row(prices, row), WarmUpCRP)
    expected = backtest(WarmUpCRP, prices, cost_bps=10, fill="next-close").wealth
    assert account_status(account)["wealth"] == pytest.approx(expected)


def test_step_command_accepts_members_and_next_close_fill(account, tmp_path):
    (members := tmp_path / "members.csv").write_text("ticker,start,end\nKO,2020,\nPEP,2020,\n")
    arguments = "--strategy", "tco", "--data", "us20", "--fill", "next-close", "--cost-bps", 10
    run_paper_command(
        "step", "--account", account, *arguments, "--members", members, "--end", "2022-12-01"
    )
    for day in ("02", "05", "06"):
        run_paper_command("step", "--account", account, "--end", f"2022-12-{day}")
    options = dict(members=members, fill="next-close", trade_from="2022-12-02", end="2022-12-06")
    expected = backtest(TCO, "us20", cost_bps=10, **options).wealth
    assert account_status(account)["wealth"] == pytest.approx(expected, rel=1e-9)
    assert "at the close after each decision" in run_paper_command("status", "--account", account)


def test_adding_members_table_is_reported_as_change(account):
    prices = make_random_prices(2, 12)
    run_step(account, slice_through_row(prices, 10), CRP)
    members = pd.DataFrame({"ticker": ["A0"], "start_date": "2020", "end_date": None})
    with pytest.raises(AccountError, match="table of members is new"):
        run_step(account, prices, CRP, members=members)


@pytest.mark.parametrize("new_bar_count", [0, 1])
@pytest.mark.parametrize("late_row", [10, 12])
def test_late_weights_are_traded_once_at_next_step(account, new_bar_count, late_row):
    prices = make_random_prices(2, 20, opens=True)
    weights = pd.DataFrame([[1, 0], [0, 1]], prices.dates[[5, late_row]], prices.assets)
    for row in range(10, late_row + 1):
        run_step(account, slice_through_row(prices, row), Replay, weights=weights[:1])
    orders = [
        run_step(account, slice_through_row(prices, row), Replay, weights=weights).orders
        for row in range(late_row + new_bar_count, 16)
    ]
    assert [bool(step_orders) for step_orders in orders] == [True] + [False] * (len(orders) - 1)
    assert account_status(account)["positions"].keys() == {"A1"}


@pytest.mark.parametrize(("strategy", "start_row"), [(BuyAndHold, 11), (CRP, 10)])
def test_late_member_is_bought_at_next_step(account, strategy, start_row):
    prices = make_random_prices(3, 20, opens=True)
    members = pd.DataFrame({"ticker": prices.assets, "start": prices.dates[[0, 0, start_row]]})
    members["end"] = None
    params = {"rebalance": "yearly"} if strategy is CRP else {}
    for row in range(10, 15):
        known_members = members[: 2 + (row > 12)]
        run_step(account, slice_through_row(prices, row), strategy, members=known_members, **params)
    assert account_status(account)["weights"]["A2"] == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize("strategy", [BuyAndHold, CRP])
@pytest.mark.parametrize("next_row", [14, 15, 18])
def test_late_exit_of_member_is_not_sold_retroactively(account, strategy, next_row):
    prices = make_random_prices(3, 20, opens=True)
    members = pd.DataFrame({"ticker": prices.assets, "start": prices.dates[0], "end": None})
    params = {"rebalance": "yearly"} if strategy is CRP else {}
    for row in range(10, 15):
        run_step(account, slice_through_row(prices, row), strategy, members=members, **params)
    members["end"] = [None, None, prices.dates[12]]
    first_step, second_step = (
        run_step(account, slice_through_row(prices, row), strategy, members=members, **params)
        for row in (next_row, next_row + 1)
    )
    assert not first_step.fills
    assert [order.asset for order in first_step.orders if order.shares < 0] == ["A2"]
    assert [order.asset for order in second_step.fills if order.shares < 0] == ["A2"]
