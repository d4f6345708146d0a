"""Behaviour specific to Interactive Brokers: the real ib_async client against the fake TWS."""

import socket
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices
from paper_accounts import (
    assert_account_matches_venue,
    assert_equal_weights,
    run_paper_command,
    run_step,
    slice_through_row,
)

from btfolio.errors import DataError, SettingError
from btfolio.feeds import Prices
from btfolio.paper import AccountError, IBError, IBPaperBroker, account_status, ib_prices, sell_all
from btfolio.paper.account import read_stored_state
from btfolio.paper.venues.ibkr import bars, gateway
from btfolio.paper.venues.ibkr import venue as ib_venue


@pytest.fixture
def venue(ibkr):
    return ibkr


@pytest.mark.parametrize("accounts", [["U123"], ["DU123", "U456"], ["F1", "DU123"]])
def test_live_login_is_rejected_before_any_order(ibkr, account, trade, accounts):
    ibkr.accounts = accounts
    with pytest.raises(SettingError, match="not a paper account"):
        trade(20, ib_account="DU123")
    assert set(ibkr.requests) == {71, 61}
    assert not account.exists()


def test_existing_account_is_rejected_under_different_login(ibkr, account, trade):
    trade(20)
    ibkr.accounts = ["U123"]
    for command in ("sell-all", "step --strategy crp --data us20 --broker ibkr"):
        address = f"--port {ibkr.settings['port']}" * command.startswith("step")
        with pytest.raises(SettingError, match="not a paper account"):
            run_paper_command(*f"{command} {address}".split(), "--account", account)
    ibkr.accounts = ["DU999"]
    with pytest.raises(AccountError, match="account was DU123 and is now DU999"):
        trade(21)
    assert len(ibkr.placed) == 4


def test_login_with_several_accounts_requires_ib_account(ibkr, trade):
    ibkr.accounts = ["DU123", "DU456"]
    with pytest.raises(SettingError, match=r"DU123, DU456.*--ib-account"):
        trade(20)
    assert len(trade(20, ib_account="du123").fills) == 4


def test_unreachable_gateway_raises_ib_error(account, ibkr):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(IBError, match=r"No TWS or IB Gateway answers.*--port"):
            run_step(
                IBPaperBroker(account, port=unused.getsockname()[1]),
                slice_through_row(ibkr.prices, 19),
            )


@pytest.mark.parametrize("request_kind", [61, 6, 16, 49])
def test_request_timeout_raises_instead_of_reading_empty_account(
    ibkr, trade, monkeypatch, request_kind
):
    trade(20)
    monkeypatch.setattr(gateway, "TIMEOUT_SECONDS", 0.3)
    ibkr.ignored_requests = {request_kind}
    with pytest.raises(IBError, match="Step again later"):
        trade(21, accept_changes=True)
    assert len(ibkr.placed) == 4


def test_gateway_with_lost_link_raises_ib_error(ibkr, trade):
    ibkr.has_link = False
    with pytest.raises(IBError, match="lost its link"):
        trade(20)
    assert not ibkr.placed


@pytest.mark.parametrize("code", [10349, 399])
def test_order_warning_is_not_treated_as_cancellation(ibkr, trade, code):
    ibkr.warning_code, ibkr.fill_fraction = code, Decimal("0.2")
    step_result = trade(20)
    assert [order.status for order in step_result.fills] == ["filled"] * 4
    assert not step_result.notes
    assert len(ibkr.placed) == 4


def test_delayed_quotes_size_orders_without_subscription(ibkr, trade):
    ibkr.subscribed = False
    trade(20)
    limits = {order["symbol"]: float(order["limit_price"]) for order in ibkr.orders}
    assert limits == pytest.approx({s: float(ibkr.get_price(s)) * 1.02 for s in limits}, abs=0.01)
    with pytest.raises(DataError, match=r"A0.*162.*--feed yahoo"):
        ib_prices("A0", **ibkr.settings)


def test_cash_after_ex_date_is_not_booked_as_dividend(ibkr, account, trade):
    trade(20)
    prices = replace(ibkr.prices, close=ibkr.prices.close * [0.98, 1, 1, 1])
    assert "pays none on paper" in trade(21, prices=prices).notes[0]
    ibkr.cash += 480
    trade(22, prices=prices)
    assert account_status(account)["deposits"] == pytest.approx(480)


@pytest.mark.parametrize(("time_of_day", "last_row"), [("09:45", 19), ("16:05", 19), ("16:20", 20)])
def test_ib_prices_returns_only_finished_bars(ibkr, time_of_day, last_row):
    tables = ibkr.prices.tables()
    ibkr.prices = Prices(**{f: t.rename(columns={"A1": "BRK B"}) for f, t in tables.items()})
    ibkr.set_time(20, time_of_day)
    prices = ib_prices("BRK-B,A0", "2020-01-02", **ibkr.settings)
    assert prices.assets == ["BRK-B", "A0"]
    np.testing.assert_array_equal(prices.open, tables["open"][["A1", "A0"]][1 : last_row + 1])
    with pytest.raises(DataError, match="no daily bars for NOPE"):
        ib_prices(["A0", "NOPE"], **ibkr.settings)


def test_step_and_status_commands_report_rejected_orders(ibkr, account):
    options = f"--broker ibkr --port {ibkr.settings['port']} --strategy crp --tickers A0,A1"
    run_paper_command("step", "--account", account, *options.split())
    ibkr.set_time(25)
    ibkr.rejected_symbols = {"A0", "A1"}
    assert "rejected the order" in run_paper_command("step", "--account", account, status=1)
    output = run_paper_command("status", "--account", account)
    assert "Interactive Brokers paper" in output
    assert "Order rejected" in output
    assert read_stored_state(account).address == ibkr.settings | {"ib_account": None}


def test_default_settings_are_reported_with_their_remedies(default_ibkr, account):
    fake, prices = default_ibkr, slice_through_row(default_ibkr.prices, 19)
    for _ in range(2):
        with pytest.raises(SettingError, match=r'Read-Only mode.*Untick "Read-Only API"'):
            run_step(IBPaperBroker(account, **fake.settings), prices)
    fake.is_read_only = False
    step_result = run_step(IBPaperBroker(account, **fake.settings), prices)
    assert step_result.needs_attention
    assert "Total Value Limit" in step_result.notes[0]
    assert "Bypass Order Precautions" in step_result.notes[0]


@pytest.mark.parametrize("status", ["canceled", "rejected"])
@pytest.mark.parametrize("ignored_requests", [set(), {99}])
def test_late_rejection_keeps_its_reason(ibkr, trade, monkeypatch, status, ignored_requests):
    monkeypatch.setattr(
        ib_venue, "COMPLETED_ORDERS_TIMEOUT_SECONDS", 0.05 if ignored_requests else 5
    )
    ibkr.late_rejections, ibkr.ignored_requests = {"A1": status}, ignored_requests
    (note,) = trade(20).notes
    assert "rejected the order in A1: 201" in note
    assert "No trading permissions" in note


def test_rejection_between_steps_keeps_its_reason(ibkr, trade):
    ibkr.fill_fraction = Decimal(0)
    assert not trade(20, wait=0).needs_attention
    ibkr.late_rejections = {"A1": "canceled"}
    ibkr.process_orders()
    assert "rejected the order in A1: Rejected by System" in trade(20, wait=0).notes[0]


def test_inactive_order_alerts_with_its_reason(ibkr, trade):
    ibkr.late_rejections = {"A1": "done_for_day"}
    step_result = trade(20, wait=0)
    assert [order.status for order in step_result.orders] == ["inactive"]
    assert step_result.needs_attention
    assert any("No trading permissions" in note for note in step_result.notes)


def test_notice_before_order_is_listed_is_not_a_rejection(ibkr, trade):
    ibkr.warning_code, ibkr.listing_delay = 10349, 2
    assert [order.status for order in trade(20).fills] == ["filled"] * 4


def test_steps_and_sell_all_do_not_need_completed_orders(ibkr, account, trade, monkeypatch):
    monkeypatch.setattr(ib_venue, "COMPLETED_ORDERS_TIMEOUT_SECONDS", 0.05)
    ibkr.ignored_requests = {99}
    assert not trade(20).needs_attention
    assert not trade(21).needs_attention
    assert_equal_weights(ibkr)
    assert not sell_all(account).needs_attention
    assert not any(ibkr.positions.values())


def test_corrected_execution_counts_once(ibkr, account, trade):
    ibkr.corrects_executions = True
    assert not trade(20).needs_attention
    assert_account_matches_venue(ibkr, account)


def test_unset_commission_is_estimated(ibkr, account, trade):
    ibkr.reported_commission = "1.7976931348623157E308"
    assert all(1 <= order.fee < 10 for order in trade(20).fills)
    assert_account_matches_venue(ibkr, account)


@pytest.mark.parametrize("master_account", ["DF1", "DI1"])
def test_paper_master_login_is_accepted(ibkr, trade, master_account):
    ibkr.accounts = ["DU123", master_account]
    assert len(trade(20, ib_account="DU123").fills) == 4


def test_market_data_error_affects_only_its_symbol(ibkr, trade):
    ibkr.quote_delay_seconds = 0.03
    ibkr.quote_errors = {"A0": (10089, "Subscription required."), "A1": (10090, "Partly.")}
    with pytest.raises(AccountError, match=r"minutes for A0 \(10089: Subscription required"):
        trade(20, "15:50", params={"fill": "close"})
    step_result = trade(20, "15:50", params={"fill": "close"}, allow_missing=True)
    assert {order.asset for order in step_result.fills} == {"A1", "A2", "A3"}
    assert "10089" in step_result.notes[0]


def test_ambiguous_symbol_resolves_to_us_or_held_listing(ibkr, trade):
    ibkr.listings = {"A0": ["LSEETF", "NYSE"], "A1": ["ARCA", "NYSE"], "A2": ["LSEETF"]}
    with pytest.raises(AccountError, match=r"several US listings of A1 \(ARCA, NYSE\)"):
        trade(20)
    ibkr.positions["A1"] = Decimal(1)
    with pytest.raises(AccountError, match="lists A2 only on LSEETF"):
        trade(20)
    del ibkr.listings["A2"]
    assert len(trade(20).fills) == 4


def test_ib_prices_default_start_does_not_roll(ibkr):
    dates = pd.bdate_range(end="2020-01-31", periods=2700)
    tables = make_random_prices(1, len(dates), opens=True).tables()
    ibkr.prices, first_dates = Prices(**{f: t.set_axis(dates) for f, t in tables.items()}), set()
    for row in (2697, 2698):
        ibkr.set_time(row)
        first_dates.add(ib_prices("A0", **ibkr.settings).dates[0])
    assert len(first_dates) == 1


def test_bar_errors_name_each_symbol_and_its_cause(ibkr, monkeypatch):
    monkeypatch.setattr(bars, "TIMEOUT_SECONDS", 0.3)
    ibkr.bar_errors = {"A0": None, "A2": (162, "Historical data request pacing violation")}
    with pytest.raises(DataError, match=r"A0 \(no response.*A2 \(162.*pacing") as error:
        ib_prices("A0,A2", **ibkr.settings)
    assert "subscription" not in str(error.value)
    assert 25 in ibkr.requests
