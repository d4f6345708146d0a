"""Reconciliation of positions, cash and splits, at each venue."""

from dataclasses import replace
from decimal import Decimal

import pandas as pd
import pytest
from paper_accounts import (
    assert_account_matches_venue,
    assert_equal_weights,
    make_venue_broker,
    rescale_asset,
)

from btfolio.errors import SettingError
from btfolio.paper import AccountError, VenueError, account_status, deposit
from btfolio.strategies import CRP, BuyAndHold


def test_external_order_or_short_position_stops_step(venue, trade):
    venue.positions["MINE"] = Decimal(1000)
    order = dict(symbol="MINE", side="buy", type="limit", time_in_force="gtc", qty="800")
    venue.submit_order(order | {"limit_price": "50", "client_order_id": "mine"})
    trade(20)
    assert venue.positions["MINE"] == 1000
    assert 40_000 <= venue.cash < 41_600
    venue.submit_order(order | {"symbol": "A2", "limit_price": "1", "client_order_id": "too"})
    with pytest.raises(AccountError, match="open order in A2 that is not from this account"):
        trade(21)
    venue.expire_orders()
    venue.positions["A1"] = Decimal(-1)
    with pytest.raises(AccountError, match="is short A1"):
        trade(21)


def test_missing_position_stops_step(venue, account, trade):
    trade(20)
    del venue.positions["A1"]
    with pytest.raises(AccountError, match=r"has 0 A1, not \d.*--accept-changes"):
        trade(21)
    assert len(venue.orders) == 4
    trade(21, accept_changes=True)
    assert_equal_weights(venue)
    assert account_status(account)["wealth"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("strategy", [CRP, BuyAndHold])
def test_deposit_is_invested_and_excluded_from_returns(venue, account, trade, strategy):
    trade(20, strategy=strategy, params={"rebalance": "yearly"})
    venue.set_time(21)
    wealth = float(venue.get_equity()) / 100_000
    venue.cash += 50_000
    assert (
        "50,000.00 came in" in trade(21, strategy=strategy, params={"rebalance": "yearly"}).notes[0]
    )
    assert venue.cash < 2000
    assert account_status(account)["wealth"] == pytest.approx(wealth)
    with pytest.raises(AccountError, match="A broker sets its paper balance"):
        deposit(account, 5)
    with pytest.raises(SettingError, match="add_cash cannot change"):
        make_venue_broker(venue, account).add_cash(5)


@pytest.mark.parametrize("stale_read_count", [1, 3])
def test_stale_cash_after_sales_is_not_booked_as_withdrawal(
    venue, account, trade, stale_read_count
):
    trade(20, params={"weights": "A0:1"})
    venue.stale_read_count = stale_read_count
    if stale_read_count > 1:
        with pytest.raises(VenueError, match="the fills should have left"):
            trade(21, accept_changes=True)
    trade(21, accept_changes=True)
    assert_equal_weights(venue)
    assert not venue.stale_read_count
    assert account_status(account)["deposits"] == 0


@pytest.mark.parametrize("ratio", [4, 1.5, 0.1])
@pytest.mark.parametrize("applied", [True, False], ids=["applied", "never applied"])
@pytest.mark.parametrize("adjusted_on", [21, 22, 23], ids=["early", "on time", "late"])
def test_split_does_not_change_wealth(venue, account, trade, ratio, applied, adjusted_on):
    """The split is on row 22. Only a listed split or the position can explain late adjustment."""
    growth, notes = 1.0, []
    for row in range(20, 26):
        previous_equity = float(venue.get_equity())
        venue.set_time(row)
        growth *= float(venue.get_equity()) / previous_equity
        if row == 22:
            venue.apply_split("A0", ratio, applied, listed=True)
        prices = rescale_asset(venue.prices, "A0", 1 / ratio if row >= adjusted_on else 1)
        if row == 22 < adjusted_on and not applied and venue.kind == "ibkr":
            with pytest.raises(AccountError, match=r"quotes A0 at .* looks like a split"):
                trade(row, prices=prices, accept_changes=True)
            continue
        notes += trade(row, prices=prices).notes
        assert venue.get_weights()["A0"] == pytest.approx(0.25, abs=0.02)
    assert sum(f"A0 has split {ratio:g} for 1" in note for note in notes) == 1
    assert any("has not applied it" in note for note in notes) != applied
    assert account_status(account)["wealth"] == pytest.approx(
        growth, abs=0.002 if applied else 0.03
    )
    assert_account_matches_venue(venue, account)


def test_split_applied_late_by_broker_is_reconciled(venue, account, trade):
    trade(20)
    shares, prices = venue.positions["A0"], rescale_asset(venue.prices, "A0", 0.25)
    venue.apply_split("A0", 4, applied=False)
    trade(21, prices=prices)
    venue.positions["A0"] += 3 * shares
    assert "has now applied the split of A0" in trade(22, prices=prices).notes[0]
    assert account_status(account)["wealth"] == pytest.approx(1, abs=0.03)


def test_unadjusted_split_stops_step_despite_accept_changes(venue, account, trade):
    trade(20)
    venue.apply_split("A0", 4)
    trade(21)
    adjusted_prices = rescale_asset(venue.prices, "A0", 0.25)
    unadjusted_prices = replace(
        adjusted_prices, close=pd.concat([venue.prices.close[:21], adjusted_prices.close[21:]])
    )
    with pytest.raises(AccountError, match=r"A0 goes from .* looks like a split"):
        trade(22, prices=unadjusted_prices, accept_changes=True)
    trade(22, prices=adjusted_prices)
    assert account_status(account)["wealth"] == pytest.approx(1, abs=0.03)


def test_real_crash_requires_adjusted_flag_once(venue, account, trade):
    trade(20)
    close, opens = venue.prices.close.copy(), venue.prices.open.copy()
    close.iloc[21:, 0] *= 0.5
    opens.iloc[21:, 0] *= 0.5
    venue.prices = replace(venue.prices, close=close, open=opens)
    with pytest.raises(AccountError, match="--adjusted"):
        trade(21)
    trade(21, adjusted=True), trade(21), trade(22)
    assert account_status(account)["wealth"] == pytest.approx(0.875, abs=0.02)
