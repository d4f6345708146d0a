"""Alpaca-specific behaviour, tested against the fake server."""

import json
import shutil
import socket
from decimal import Decimal

import numpy as np
import pytest
from fake_alpaca import KEY, SECRET, make_uuid
from markets import make_random_prices
from paper_accounts import (
    STORED_ACCOUNT_DIRECTORY,
    make_venue_broker,
    run_paper_command,
    run_step,
    slice_through_row,
)

from btfolio.errors import DataError, SettingError
from btfolio.feeds import Prices
from btfolio.paper import (
    AccountError,
    AlpacaError,
    account_status,
    alpaca_prices,
    sell_all,
)
from btfolio.paper.venues.alpaca import api as alpaca_api
from btfolio.paper.venues.alpaca import venue as alpaca_venue
from btfolio.strategies import CRP, BuyAndHold

EQUAL_WEIGHTS = pytest.approx(dict.fromkeys(["A0", "A1", "A2", "A3"], 0.25), abs=1e-4)


@pytest.fixture
def venue(alpaca):
    return alpaca


def test_keys_are_not_stored_and_dry_run_sends_only_get_requests(alpaca, account, trade):
    trade(20)
    assert KEY.encode() not in account.read_bytes()
    assert SECRET.encode() not in account.read_bytes()
    alpaca.requests = []
    assert len(trade(21, dry_run=True).orders) == 4
    assert {method for method, _, _ in alpaca.requests} == {"GET"}


def test_missing_sip_subscription_error_suggests_iex_feed(alpaca, account):
    alpaca.feeds = {"iex"}
    options = ["step", "--broker", "alpaca", "--strategy", "crp", "--tickers", "A0,A1", "--account"]
    with pytest.raises(AlpacaError, match=r"keys are valid.*--feed iex"):
        run_paper_command(*options, account)
    run_paper_command(*options, account, "--feed", "iex")
    alpaca.set_time(21)
    assert run_paper_command("step", "--account", account, "--json")["new_bars"] == 1


def test_purchases_stay_within_buying_power(alpaca, trade):
    alpaca.buying_power_override = Decimal(40_000)
    assert not trade(20).needs_attention
    assert alpaca.cash >= 60_000


@pytest.mark.parametrize("version", [1, 2])
def test_old_format_account_killed_while_sending_resumes(alpaca, account, trade, version):
    """The fixture was stepped on rows 20 to 22 and got no response to its last sale."""
    fixture = STORED_ACCOUNT_DIRECTORY / f"account-v{version}-alpaca.sqlite"
    reference_account = account.with_name("twin.db")
    for row in (20, 21, 22):
        alpaca.set_time(row)
        run_step(
            make_venue_broker(alpaca, reference_account),
            slice_through_row(alpaca.prices, row - 1),
            CRP,
        )
    expected, venue_state = (
        dict(alpaca.positions),
        json.loads(fixture.with_suffix(".json").read_text()),
    )
    alpaca.reset(alpaca.prices, 22)
    alpaca.cash = Decimal(venue_state["cash"])
    alpaca.positions = {
        symbol: Decimal(shares) for symbol, shares in venue_state["positions"].items()
    }
    alpaca.submit_order(
        venue_state["sent"][0] | {"side": "sell", "type": "market", "time_in_force": "day"}
    )
    shutil.copy(fixture, account)
    assert len(account_status(account)["open_orders"]) == 1
    assert not trade(22).notes
    assert alpaca.positions == expected
    assert len(alpaca.orders) == 4
    assert account_status(account)["history"] == pytest.approx(
        account_status(reference_account)["history"]
    )
    assert not trade(23).notes
    assert alpaca.get_weights() == EQUAL_WEIGHTS


@pytest.mark.parametrize(
    ("faults", "post_count"),
    [
        ((429, 429, 429), 7),
        (("late 504",), 4),
        ((504, 500), 6),
        (("late hang",), 4),
        (("hang",), 5),
        (("late cut", "cut"), 5),
    ],
)
def test_order_request_faults_never_duplicate_orders(
    alpaca, trade, monkeypatch, faults, post_count
):
    monkeypatch.setattr(alpaca_api, "TIMEOUT_SECONDS", 0.7)
    alpaca.inject_faults("POST", "/orders", *faults)
    alpaca.inject_faults("GET", "/positions", 429, 503)
    trade(20)
    assert (len(alpaca.orders), len(alpaca.get_submissions())) == (4, post_count)
    assert alpaca.get_weights() == EQUAL_WEIGHTS


def test_order_arriving_after_lookup_is_not_marked_rejected(alpaca, trade):
    alpaca.inject_faults("POST", "/orders", "late 504")
    alpaca.inject_faults("GET", "/orders:by_client_order_id", 404)
    assert [order.status for order in trade(20).fills] == ["filled"] * 4
    assert len(alpaca.orders) == 4


def test_rate_limit_waits_until_reset(alpaca):
    start_time = alpaca.get_time()
    alpaca.inject_faults("GET", "/account", 429)
    assert alpaca_api.AlpacaApi().get("/account")["status"] == "ACTIVE"
    assert alpaca.get_time() - start_time == 60


def test_orders_unsent_during_outage_are_dropped_on_next_bar(alpaca, trade):
    alpaca.inject_faults("POST", "/orders", *[503] * alpaca_api.MAX_ATTEMPTS)
    with pytest.raises(AlpacaError):
        trade(20, strategy=BuyAndHold)
    step_result = trade(21, strategy=BuyAndHold)
    assert [order.status for order in step_result.fills] == ["dropped"] * 4 + ["filled"] * 4
    assert alpaca.get_weights() == EQUAL_WEIGHTS


def test_non_fractionable_asset_is_bought_with_limit_order(alpaca, trade):
    alpaca.non_fractionable, alpaca.untradable = {"A1"}, {"A3"}
    assert "does not trade A3" in trade(20).notes[0]
    order_types = {order["symbol"]: order["type"] for order in alpaca.orders}
    assert order_types == {"A0": "market", "A1": "limit", "A2": "market"}
    trade(21)
    assert alpaca.get_weights()["A1"] == pytest.approx(0.25, abs=0.01)


def test_external_positions_and_reserved_cash_are_untouched(alpaca, trade, monkeypatch):
    monkeypatch.setattr(alpaca_venue, "ORDERS_PER_PAGE", 3)
    alpaca.positions["MINE"] = Decimal(1000)
    order = dict(symbol="MINE", side="buy", type="limit", time_in_force="gtc", qty="100")
    for index in range(8):
        alpaca.submit_order(order | {"limit_price": "50", "client_order_id": f"mine-{index}"})
    trade(20), trade(21)
    assert alpaca.positions["MINE"] == 1000
    assert len(alpaca.get_open_orders()) == 8
    assert 40_000 <= alpaca.cash < 40_002
    alpaca.submit_order(order | {"symbol": "A2", "limit_price": "1", "client_order_id": "mine"})
    with pytest.raises(AccountError, match="open order in A2 that is not from this account"):
        trade(22)


def test_untradable_account_errors_name_the_cause(alpaca, trade, monkeypatch):
    alpaca.unlisted = {"A2"}
    with pytest.raises(AccountError, match="lists no A2"):
        trade(20)
    alpaca.unlisted = set()
    trade(20)
    alpaca.account["trading_blocked"] = True
    with pytest.raises(AccountError, match="trading_blocked"):
        trade(21)
    alpaca.account["id"] = make_uuid(9)
    with pytest.raises(AccountError, match="Alpaca account was"):
        trade(21)
    monkeypatch.setenv("APCA_API_SECRET_KEY", "wrong")
    with pytest.raises(AlpacaError, match=r"HTTP 401.*current keys"):
        trade(21)
    assert len(alpaca.orders) == 4


@pytest.mark.parametrize(("time_of_day", "last_row"), [("09:45", 19), ("16:05", 19), ("16:20", 20)])
def test_alpaca_prices_paginates_and_returns_only_finished_bars(alpaca, time_of_day, last_row):
    tables = {f: getattr(alpaca.prices, f) for f in ("close", "open", "high", "low", "volume")}
    alpaca.prices = Prices(**{f: t.rename(columns={"A1": "BRK.B"}) for f, t in tables.items()})
    alpaca.bars_per_page = 15
    alpaca.set_time(20, time_of_day)
    prices = alpaca_prices("BRK-B,A0")
    assert prices.assets == ["BRK-B", "A0"]
    assert list(prices.dates) == list(alpaca.prices.dates[: last_row + 1])
    np.testing.assert_array_equal(prices.open, tables["open"][["A1", "A0"]][: last_row + 1])
    with pytest.raises(DataError, match="no daily bars for NOPE"):
        alpaca_prices(["A0", "NOPE"])


@pytest.mark.parametrize("variable", ["APCA_API_BASE_URL", "APCA_API_DATA_URL"])
@pytest.mark.parametrize(
    "address",
    [
        "https://api.alpaca.markets",
        "http://paper-api.alpaca.markets",
        "https://paper-api.alpaca.markets.example.invalid",
        "https://paper-api.alpaca.markets@example.invalid",
        "http://127.0.0.1.example.invalid",
        "http://localhost:80@example.invalid",
    ],
)
def test_non_paper_urls_are_rejected_before_connecting(alpaca, monkeypatch, variable, address):
    def fail_on_connection(*arguments, **settings):
        pytest.fail("A connection was attempted.")

    monkeypatch.setattr(socket, "getaddrinfo", fail_on_connection)
    monkeypatch.setattr(socket.socket, "connect", fail_on_connection)
    monkeypatch.setenv(variable, address)
    with pytest.raises(SettingError, match="paper only"):
        alpaca_api.AlpacaApi()  # the only Alpaca client; its constructor sends nothing


def test_base_url_accepts_version_suffix_and_keys_are_required(alpaca, monkeypatch):
    monkeypatch.setenv("APCA_API_BASE_URL", f"{alpaca.address}/v2/")
    assert alpaca_venue.AlpacaVenue().get_clock().is_open
    monkeypatch.delenv("APCA_API_KEY_ID")
    with pytest.raises(SettingError, match="Set APCA_API_KEY_ID"):
        alpaca_api.AlpacaApi()


def test_200_orders_are_sent_within_rate_limit_before_cutoff(alpaca, trade):
    alpaca.reset(make_random_prices(200, 23, opens=True), 20)
    alpaca.positions = dict.fromkeys(alpaca.prices.assets[:100], Decimal(100))
    alpaca.seconds_per_request = 0.1
    step_result = trade(20, "15:57:59", params={"fill": "close"})
    assert [order.status for order in step_result.fills] == ["filled"] * 200
    assert alpaca.rate_limited_count == 0
    assert alpaca.orders[-1]["submitted_at"] < "2020-01-29T20:59:40"


def test_order_is_not_retried_after_cutoff(alpaca, trade):
    alpaca.inject_order_faults(429, 429, 429)
    step_result = trade(20, "15:57:59", params={"fill": "close"})
    assert step_result.needs_attention
    assert not alpaca.orders


def test_invalid_symbol_does_not_discard_other_quotes(alpaca, trade):
    settings = dict(params={"fill": "close"}, symbols={"A1": "BAC-PL"}, allow_missing=True)
    step_result = trade(20, "15:50", **settings)
    assert {order.asset for order in step_result.fills} == {"A0", "A2", "A3"}
    assert any("invalid symbol: BAC-PL" in note for note in step_result.notes)


def test_quote_failure_shows_its_reason(alpaca, trade):
    alpaca.feeds = set()
    with pytest.raises(AccountError, match="does not permit querying IEX") as error:
        trade(20, "15:50", params={"fill": "close"}, allow_missing=True)
    assert "--allow-missing" not in str(error.value)


def test_invalid_symbol_does_not_discard_other_bars(alpaca):
    with pytest.raises(DataError, match=r"for BAC-PL \(.*invalid symbol"):
        alpaca_prices("A0,BAC-PL,A1")
    assert alpaca_prices("A0,BAC-PL,A1", allow_missing=True).assets == ["A0", "A1"]


def test_active_untradable_asset_is_sold(alpaca, account, trade):
    trade(20)
    alpaca.untradable = {"A0", "A1"}
    trade(21, params={"weights": "A1:0.5,A2:0.5"}, accept_changes=True)
    assert not alpaca.positions["A0"]
    assert alpaca.get_weights()["A1"] < 0.3
    assert not sell_all(account).needs_attention
    assert not alpaca.positions["A1"]


def test_open_multi_leg_order_without_symbol_is_ignored(alpaca, trade):
    order = dict(id=make_uuid(7), client_order_id="legs", order_class="mleg", status="new")
    alpaca.other_orders = [order | dict(type="limit", time_in_force="day", notional=None, qty="1")]
    assert len(trade(20).fills) == 4


def test_replaced_order_is_followed(alpaca, trade):
    trade(19, "17:00")
    alpaca.replace_order(alpaca.orders[0])
    step_result = trade(20)
    assert [order.status for order in step_result.fills] == ["filled"] * 4
    assert not step_result.needs_attention


def test_keys_are_removed_from_error_messages(alpaca, account, trade):
    trade(20)
    alpaca.rejected_symbols = {KEY, SECRET}
    order = dict(symbol=SECRET, side="buy", type="market", time_in_force="day", qty="1")
    with pytest.raises(AlpacaError, match="asset <key> is restricted"):
        alpaca_api.AlpacaApi().post("/orders", order | {"client_order_id": "x"}, dict, lambda: True)
