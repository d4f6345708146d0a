"""Validation of the account file."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from markets import make_random_prices
from paper_accounts import (
    run_step,
    slice_through_row,
)

from btfolio.paper import AccountError, LocalBroker, account_status
from btfolio.paper.account import open_for_update
from btfolio.strategies import CRP

PRICES = make_random_prices(3, 30, opens=True)

NEXT_PRICES = slice_through_row(PRICES, 12)


@pytest.fixture
def active_account(account):
    for row in (10, 11):
        run_step(account, slice_through_row(PRICES, row), CRP)
    return account


def assert_step_fails(account, message, prices=NEXT_PRICES, strategy=CRP, params=None, **settings):
    original_bytes = account.read_bytes()
    with pytest.raises(AccountError, match=message):
        run_step(LocalBroker(account, **settings), prices, strategy, **params or {})
    assert account.read_bytes() == original_bytes


def test_invalid_account_files_are_rejected_and_unchanged(tmp_path, active_account):
    text, foreign, damaged = tmp_path / "prices.csv", tmp_path / "other.db", tmp_path / "bad.db"
    text.write_text("date,close\n" * 100)
    shutil.copy(active_account, damaged)
    for path, statement in [
        (foreign, "CREATE TABLE mine (x)"),
        (active_account, "PRAGMA user_version = 6"),
        (damaged, "DELETE FROM state WHERE key = 'cash'"),
    ]:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)
    assert_step_fails(text, "not a database")
    assert_step_fails(foreign, "not a btfolio account")
    assert_step_fails(active_account, "newer btfolio")
    assert_step_fails(damaged, "damaged")
    with pytest.raises(AccountError, match="There is no account"):
        account_status(tmp_path / "absent.db")
    assert not (tmp_path / "absent.db").exists()


def test_commits_are_synced_with_their_directory(active_account, monkeypatch):
    monkeypatch.undo()
    with open_for_update(active_account) as store:
        assert store._select_scalar("PRAGMA synchronous") == 3  # EXTRA
        assert store._select_scalar("PRAGMA fullfsync") == 1
