"""Conditions that stop a step without changing the account, and the options that override them."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from markets import make_random_prices
from paper_accounts import (
    dump_account,
    run_step,
    slice_through_row,
)

from btfolio.brokers import ProportionalCommission
from btfolio.paper import AccountError, LocalBroker, account_status, revisions
from btfolio.strategies import CRP, CWMR

PRICES = make_random_prices(3, 30, opens=True)

NEXT_PRICES = slice_through_row(PRICES, 12)


@pytest.fixture
def active_account(account):
    for row in (10, 11):
        run_step(account, slice_through_row(PRICES, row), CRP)
    return account


def assert_step_fails(account, message, prices=NEXT_PRICES, strategy=CRP, params=None, **settings):
    original_dump = dump_account(account)
    with pytest.raises(AccountError, match=message):
        run_step(LocalBroker(account, **settings), prices, strategy, **params or {})
    assert dump_account(account) == original_dump


def remove_closes(prices, rows, asset):
    close = prices.close.copy()
    close.loc[close.index[rows], asset] = np.nan
    return replace(prices, close=close)


def distort_closes(prices):
    return replace(prices, close=prices.close.mul(np.arange(1, len(prices) + 1), axis=0))


@pytest.mark.parametrize(
    ("message", "prices", "strategy", "params", "settings"),
    [
        ("strategy was crp and is now cwmr", NEXT_PRICES, CWMR, {}, {}),
        ("parameter band was 0.0 and is now 0.1", NEXT_PRICES, CRP, dict(band=0.1), {}),
        ("costs was none", NEXT_PRICES, CRP, {}, dict(commission=ProportionalCommission(bps=5))),
        ("fill was open", NEXT_PRICES, CRP, {}, dict(coc=True)),
        ("the assets lost A1", NEXT_PRICES.select(["A0", "A2"]), CRP, {}, {}),
        ("another order", NEXT_PRICES.select(["A2", "A1", "A0"]), CRP, {}, {}),
        ("12 bars from 2020-01-01 and is now 10", NEXT_PRICES.between("2020-01-03"), CRP, {}, {}),
        ("no split or dividend", distort_closes(NEXT_PRICES), CRP, {}, {}),
    ],
)
def test_change_stops_step_until_accepted_once(
    active_account, message, prices, strategy, params, settings
):
    assert_step_fails(
        active_account, f"{message}.*--accept-changes", prices, strategy, params, **settings
    )
    accepted = run_step(
        LocalBroker(active_account, accept_changes=True, **settings), prices, strategy, **params
    )
    assert accepted.new_bars == 1
    assert accepted.notes[0].startswith("Accepted")
    assert not run_step(LocalBroker(active_account, **settings), prices, strategy, **params).notes
    assert account_status(active_account)["equity"] == pytest.approx(100_000, rel=0.3)


def test_removed_asset_is_sold_at_last_price(active_account):
    previous_status = account_status(active_account)
    step_result = run_step(
        LocalBroker(active_account, accept_changes=True), NEXT_PRICES.select(["A0", "A2"]), CRP
    )
    assert step_result.fills[0][1:6:4] == ("A1", previous_status["prices"]["A1"])
    assert step_result.fills[0].filled == -previous_status["positions"]["A1"]
    assert set(account_status(active_account)["positions"]) == {"A0", "A2"}


def test_changed_starting_cash_is_rejected(active_account):
    assert_step_fails(active_account, "opened with 100,000.00", cash=5, accept_changes=True)


def test_prices_older_than_account_are_rejected_as_stale(active_account):
    assert_step_fails(
        active_account,
        "has seen 2020-01-16.*stale",
        slice_through_row(PRICES, 10),
        accept_changes=True,
    )


@pytest.mark.parametrize("bar_count", [1, 8])
def test_missing_newest_price_stops_step_regardless_of_gap_length(active_account, bar_count):
    prices = remove_closes(slice_through_row(PRICES, 11 + bar_count), slice(12, None), "A1")
    assert_step_fails(active_account, "missing for A1.*--allow-missing", prices)
    assert (
        run_step(LocalBroker(active_account, allow_missing=True), prices, CRP).new_bars == bar_count
    )


@pytest.mark.parametrize("observe", [None, "A2"])
def test_first_step_rejects_asset_whose_prices_ended(account, observe):
    with pytest.raises(AccountError, match="missing for A2"):
        run_step(account, remove_closes(NEXT_PRICES, slice(4, None), "A2"), CRP, observe=observe)
    with pytest.raises(AccountError, match="There is no account"):
        account_status(account)


def test_prices_without_new_bars_become_stale(active_account, monkeypatch):
    class FutureDate(date):
        @classmethod
        def today(cls):
            return date.today() + timedelta(days=8)

    monkeypatch.setattr(revisions, "date", FutureDate)
    assert_step_fails(
        active_account, "stale.*no bar after 2020-01-16 for 8 days", slice_through_row(PRICES, 11)
    )
    assert run_step(active_account, NEXT_PRICES, CRP).new_bars == 1
