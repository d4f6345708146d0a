"""Contract tests for every venue.

The fake venue also fails any test that uses margin, sells short, buys before its sales have filled
or sends a duplicate order.
"""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from paper_accounts import (
    assert_account_matches_venue,
    assert_equal_weights,
    dump_account,
    make_venue_broker,
    run_paper_command,
    run_step,
    slice_through_row,
)

from btfolio.errors import DataError
from btfolio.paper import (
    AccountError,
    AlpacaPaperBroker,
    VenueError,
    account_status,
)
from btfolio.paper.venues.ibkr import gateway
from btfolio.research import backtest
from btfolio.strategies import CRP, CWMR, BuyAndHold, PortfolioStrategy, Replay


def step_at_alpaca(alpaca, account, prices, row, strategy, **params):
    alpaca.set_time(row)
    venue = AlpacaPaperBroker(account, wait=5, allow_missing=True)
    return run_step(venue, slice_through_row(prices, row - 1), strategy, **params)


def test_alpaca_rebalance_completes_after_halt(alpaca, account):
    close = alpaca.prices.close.copy()
    close.iloc[23:25, 1] = np.nan  # 2020-02-03 begins a month
    prices = replace(alpaca.prices, close=close)
    traded_assets = [
        {
            fill.asset
            for fill in step_at_alpaca(alpaca, account, prices, row, CRP, rebalance="monthly").fills
        }
        for row in range(23, 27)
    ]
    assert ["A1" in assets for assets in traded_assets] == [True, False, False, True]
    assert not traded_assets[2]
    assert alpaca.get_weights() == pytest.approx(dict.fromkeys(prices.assets, 0.25), abs=1e-4)
    assert not step_at_alpaca(alpaca, account, prices, 27, CRP, rebalance="monthly").fills


def test_alpaca_buy_and_hold_buys_added_member_and_sells_removed_member(alpaca, account):
    dates = alpaca.prices.dates
    intervals = [("A0", "2019", dates[24]), ("A1", "2019", None), ("A2", "2019", None)]
    members = pd.DataFrame(
        [*intervals, ("A3", dates[22], None)], columns=["ticker", "start", "end"]
    )
    for row in range(20, 28):
        previous_positions = dict(alpaca.positions)
        step_at_alpaca(alpaca, account, alpaca.prices, row, BuyAndHold, members=members)
        assert (alpaca.positions != previous_positions) == (row in (20, 23, 25))
        if row == 23:
            assert alpaca.get_weights()["A3"] == pytest.approx(0.25, abs=1e-3)
        if row == 20:
            initial_ratio = float(alpaca.positions["A1"] / alpaca.positions["A2"])
    assert not alpaca.positions["A0"]
    assert alpaca.cash < 10
    assert float(alpaca.positions["A1"] / alpaca.positions["A2"]) == pytest.approx(
        initial_ratio, rel=1e-4
    )


def test_alpaca_rule_receives_broker_positions(alpaca, account):
    observed_weights = []

    class RecordingStrategy(PortfolioStrategy):
        def decide(self, prices, context):
            observed_weights.append(context.weights)
            return [0.4, 0.3, 0.2, 0.1]

    alpaca.rejected_symbols = {"A0"}
    for row in (20, 21):
        step_at_alpaca(alpaca, account, alpaca.prices, row, RecordingStrategy)
    assert observed_weights[-1] == pytest.approx([0, 0.3, 0.2, 0.1], abs=0.02)


def test_daily_steps_reach_backtest_weights(venue, account, trade):
    result = backtest(CWMR, venue.prices, trade_from=venue.prices.dates[20])
    for row in range(20, 30):
        step_result = trade(row, strategy=CWMR)
        assert not step_result.orders
        assert not step_result.notes
        assert not step_result.needs_attention
        weights = pd.Series(venue.get_weights()).reindex(venue.prices.assets, fill_value=0.0)
        tolerance = 1e-4 if venue.has_fractions else 0.025
        np.testing.assert_allclose(weights, result.weights.iloc[row - 20], atol=tolerance)
    assert_account_matches_venue(venue, account)
    assert account_status(account)["costs_paid"] == pytest.approx(
        float(sum(e[3] for e in venue.executions))
    )
    assert {order["side"] for order in venue.orders} == {"buy", "sell"}
    submission_count, original_bytes = len(venue.get_submissions()), account.read_bytes()
    assert trade(29, strategy=CWMR).new_bars == 0
    assert len(venue.get_submissions()) == submission_count
    assert account.read_bytes() == original_bytes


def test_dry_run_changes_nothing(venue, account, trade):
    assert len(trade(20, dry_run=True).orders) == 4
    assert not account.exists()
    trade(20)
    original_bytes = account.read_bytes()
    assert trade(21, dry_run=True).orders
    assert account.read_bytes() == original_bytes
    assert len(venue.get_submissions()) == 4


def test_step_succeeds_after_outage(venue, account, trade, monkeypatch):
    trade(20)
    monkeypatch.setattr(gateway, "TIMEOUT_SECONDS", 0.7)
    venue.is_down, original_dump = True, dump_account(account)
    with pytest.raises(VenueError, match="Step again later"):
        trade(21)
    assert dump_account(account) == original_dump
    venue.is_down = False
    trade(21)
    assert_equal_weights(venue)


def test_purchases_wait_for_slow_sales_across_steps(venue, account, trade):
    trade(20, params={"weights": "A0:1"})
    venue.fill_fraction = Decimal("0.2")
    open_orders = trade(21, wait=0, accept_changes=True).orders
    assert [(o.asset, o.shares < o.filled < 0) for o in open_orders] == [("A0", True)]
    assert len(account_status(account)["open_orders"]) == 1
    assert not trade(21).orders
    assert_equal_weights(venue), assert_account_matches_venue(venue, account)


def test_closed_market_queues_purchases_but_defers_rebalance(venue, account, trade):
    assert len(trade(20, "17:00").orders) == 4
    assert len(trade(21).fills) == 4
    evening_result = trade(
        21, "17:00", params=(tilted_params := {"weights": "A0:0.5,A1:0.5"}), accept_changes=True
    )
    assert "market is closed" in evening_result.notes[1]
    assert "2020-01-31 09:30" in evening_result.notes[1]
    assert len(venue.orders) == 4
    assert account_status(account)["rebalance_pending"]
    trade(22, params=tilted_params)
    assert_equal_weights(venue, ["A0", "A1"])


def test_stepping_only_while_market_is_closed_raises_error(trade):
    trade(20, params={"weights": "A0:1"})
    trade(20, "17:00", accept_changes=True)
    with pytest.raises(AccountError, match=r"never completed.*while the market is open"):
        trade(21, "17:00")
    assert trade(22).fills


def test_rejected_sale_alerts_and_its_proceeds_are_not_spent(venue, trade):
    venue.cash, venue.positions = Decimal(1000), {"A0": Decimal(500), "A1": Decimal(500)}
    venue.rejected_symbols = {"A0"}
    step_result = trade(20)
    assert step_result.needs_attention
    assert len(step_result.notes) == 1
    assert f"{venue.name} rejected the order in A0" in step_result.notes[0]
    assert "restricted" in step_result.notes[0]
    assert venue.positions["A0"] == 500
    assert venue.cash >= 0
    venue.rejected_symbols = set()
    assert not trade(21).needs_attention
    assert_equal_weights(venue)


def test_order_rejected_for_size_alerts(venue, trade):
    venue.max_order_value = 20_000
    step_result = trade(20)
    assert step_result.needs_attention
    assert "too large" in step_result.notes[0]
    assert not venue.orders


@pytest.mark.parametrize("fund", [None, "bnd"])
def test_bond_is_held_as_cash_or_bond_fund(venue, trade, fund):
    for row in (20, 21):
        assert not trade(row, prices=venue.prices.select(["A0"]).with_bond(), bond_fund=fund).notes
        expected = {"A0": 0.5, "BND": 0.5} if fund else {"A0": 0.5}
        assert venue.get_weights() == pytest.approx(
            expected, abs=1e-4 if venue.has_fractions else 0.012
        )


def test_removed_asset_is_sold(venue, account, trade):
    trade(20)
    venue.set_time(21)
    wealth, reduced_prices = (
        float(venue.get_equity()) / 100_000,
        venue.prices.select(["A0", "A2", "A3"]),
    )
    trade(20, "17:00", prices=reduced_prices, accept_changes=True)
    assert "A1" in account_status(account)["positions"]
    trade(21, prices=reduced_prices)
    assert_equal_weights(venue, reduced_prices.assets), assert_account_matches_venue(venue, account)
    assert account_status(account)["equity"] == pytest.approx(wealth * 100_000, abs=10)
    assert account_status(account)["deposits"] == 0


def test_position_under_former_symbol_is_sold(venue, account, trade):
    prices = venue.prices.select(["A0"]).with_bond()
    trade(20, prices=prices, bond_fund="BND")
    trade(21, prices=prices, accept_changes=True)
    assert not venue.positions["BND"]
    assert account_status(account)["deposits"] == 0
    assert_account_matches_venue(venue, account)


def test_bars_must_end_on_last_finished_day(venue, account):
    for row, message in [(18, "stale.*traded on 2020-01-28"), (20, "not a finished trading day")]:
        with pytest.raises(AccountError, match=message):
            run_step(make_venue_broker(venue, account), slice_through_row(venue.prices, row))
    assert not venue.orders
    assert not account.exists()


def test_unknown_symbol_creates_no_account(venue, account, trade):
    venue.unlisted = {"A2"}
    with pytest.raises(AccountError, match="lists no A2"):
        trade(20)
    assert not account.exists()
    assert "does not trade A2" in trade(20, allow_missing=True).notes[0]


def test_untradable_fraction_is_not_sold(venue, trade):
    venue.non_fractionable, venue.positions = {"A1"}, {"A1": Decimal("10.5")}
    trade(20, params={"weights": "A0:1"})
    assert venue.positions["A1"] == Decimal("0.5")


def test_failed_download_of_one_symbol_does_not_stop_the_others(venue, account):
    options = f"--broker {venue.kind} --strategy crp --tickers A0,A1,A2".split()
    options += ["--port", venue.settings["port"]] if venue.settings else []
    run_paper_command("step", "--account", account, *options)
    shares, venue.published = venue.positions["A1"], venue.prices.select(["A0", "A2"])
    venue.bar_errors = {"A1": (162, "HMDS query returned no data")}
    venue.set_time(21)
    with pytest.raises(DataError, match=r"no daily bars for A1.*--allow-missing"):
        run_paper_command("step", "--account", account)
    step_result = run_paper_command("step", "--account", account, "--allow-missing", "--json")
    assert step_result["new_bars"] == 1
    assert any("no daily bars for A1" in note for note in step_result["notes"])
    assert venue.positions["A1"] == shares


def test_late_weights_are_traded_on_the_same_day(venue, trade):
    weights = pd.DataFrame({"A0": [1, 0], "A1": [0, 1]}, venue.prices.dates[[5, 20]])
    for row, row_count in ((20, 1), (21, 1), (21, 2)):
        trade(row, strategy=Replay, params={"weights": weights[:row_count]})
    assert venue.get_weights()["A1"] > 0.97
