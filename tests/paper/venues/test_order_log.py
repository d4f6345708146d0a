"""Orders that are unconfirmed, partly filled or stuck, at each venue."""

from decimal import Decimal

import pytest
from paper_accounts import (
    assert_account_matches_venue,
    assert_equal_weights,
)

from btfolio.paper import AccountError, VenueError, account_status
from btfolio.paper.venues.alpaca import api as alpaca_api
from btfolio.paper.venues.ibkr import gateway
from btfolio.strategies import BuyAndHold


@pytest.mark.parametrize("faults", [["hang"], ["late hang"], ["cut"], ["late cut", "cut"]])
def test_order_without_response_is_sent_once(venue, account, trade, monkeypatch, faults):
    monkeypatch.setattr(alpaca_api, "TIMEOUT_SECONDS", 0.7)
    monkeypatch.setattr(gateway, "TIMEOUT_SECONDS", 0.7)
    venue.inject_order_faults(*faults)
    for _ in range(3):
        try:
            trade(20)
        except VenueError as error:
            assert "no order will be sent twice" in str(error)
    assert len(venue.orders) == 4
    assert_equal_weights(venue), assert_account_matches_venue(venue, account)


def test_unconfirmed_order_is_recovered_days_later(venue, account, trade):
    venue.inject_order_faults("late cut" if venue.kind == "ibkr" else "late 401")
    with pytest.raises(VenueError):
        trade(20)
    venue.process_orders()
    fill_price = float(venue.orders[0]["filled_avg_price"])
    first_fill, *other_fills = trade(23).fills
    assert (first_fill.status, first_fill.price) == ("filled", pytest.approx(fill_price))
    assert [order.status for order in other_fills[:3]] == ["dropped"] * 3
    assert_equal_weights(venue), assert_account_matches_venue(venue, account)
    assert account_status(account)["deposits"] == 0


def test_step_waits_for_partial_fills(venue, account, trade):
    venue.fill_fraction = Decimal("0.3")
    for row in (20, 21):
        assert not trade(row).orders
        assert_equal_weights(venue), assert_account_matches_venue(venue, account)


@pytest.mark.parametrize("cancel_delay", [None, 0, 9])
def test_unfilled_remainder_is_ordered_next_day(venue, account, trade, cancel_delay):
    venue.fill_fraction = Decimal("0.4")
    trade(20, strategy=BuyAndHold, wait=0)
    venue.fill_fraction, venue.cancel_delay = Decimal(0), cancel_delay or 0
    if cancel_delay is None:
        venue.expire_orders()
    ended_orders = trade(20, "17:00", BuyAndHold).fills
    assert len(ended_orders) == 4
    assert all(0 < order.filled < order.shares for order in ended_orders)
    venue.fill_fraction = Decimal(1)
    trade(21, strategy=BuyAndHold)
    assert venue.get_weights() == pytest.approx(dict.fromkeys(venue.prices.assets, 0.25), abs=0.015)
    assert_account_matches_venue(venue, account)


@pytest.mark.parametrize("status", ["pending_cancel", "done_for_day"])
def test_stuck_order_stops_steps_until_abandoned(venue, account, trade, status):
    venue.fill_fraction = Decimal(0)
    trade(20, wait=0)
    venue.expire_orders()
    venue.orders[0]["status"], venue.cancel_delay, venue.fill_fraction = status, 10**6, Decimal(1)
    for row in (21, 22):
        with pytest.raises(AccountError, match=r"not cancelled the orders.* A0 .*--accept-changes"):
            trade(row)
    assert trade(22, accept_changes=True).fills[0].status == "abandoned"
    assert not trade(23).notes
    assert 24_000 < venue.cash < 27_000  # reserved for the stuck order


@pytest.mark.parametrize("status", ["canceled", "expired", "rejected"])
def test_order_that_ends_unfilled_alerts(venue, account, trade, status):
    venue.late_rejections = {"A1": status}
    step_result = trade(20)
    assert step_result.needs_attention
    (note,) = step_result.notes
    assert "order in A1" in note
    assert ("No trading permissions" if venue.kind == "ibkr" else status) in note
    assert account_status(account)["events"][-1]["text"] == note


def test_order_that_expires_overnight_alerts(venue, trade):
    venue.fill_fraction = Decimal("0.4")
    trade(20, wait=0)
    venue.expire_orders()
    venue.fill_fraction = Decimal(1)
    step_result = trade(21)
    assert step_result.needs_attention
    assert sum("shares filled" in note for note in step_result.notes) == 4


def test_requested_cancellation_does_not_alert_in_a_later_step(venue, trade):
    venue.fill_fraction = Decimal(0)
    trade(20, wait=0)
    venue.cancel_delay = 10**6
    with pytest.raises(AccountError, match="has not cancelled"):
        trade(20, "17:00")
    venue.cancel_delay = 0
    step_result = trade(20, "17:05")
    assert {order.status for order in step_result.fills} == {"canceled"}
    assert not step_result.needs_attention
