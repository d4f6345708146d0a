"""Accounts that earlier releases wrote, in formats 1 to 3."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices
from paper_accounts import (
    STORED_ACCOUNT_DIRECTORY,
    assert_matches_backtest,
    run_and_kill_at,
    run_step,
    slice_through_row,
)

from btfolio.brokers import ProportionalCommission
from btfolio.feeds import Prices
from btfolio.paper import (
    AccountError,
    LocalBroker,
    account_status,
    rewind,
)
from btfolio.paper.account import open_read_only
from btfolio.paper.run_step import step_run
from btfolio.research import backtest
from btfolio.research.run import Run
from btfolio.strategies import (
    CRP,
    CWMR,
    TCO,
    BuyAndHold,
    MinVariance,
    QLearning,
    find_strategy,
)

PRICES = make_random_prices(4, 40, seed=1)

STORED_ACCOUNTS = {
    "crp-capped": (CRP, dict(weights="A0:0.6,A1:0.4", max_weight=0.4), True),
    "crp-loose-cap": (CRP, dict(weights="A0:0.6,A1:0.4", max_weight=0.7, rebalance=4), False),
    "cwmr": (CWMR, {}, False),
    "min-variance": (MinVariance, dict(window=15, rebalance="weekly"), True),
    "tco": (TCO, {}, False),
    "tco-capped": (TCO, dict(max_weight=0.3, eta=100), True),
}
"""Each was stepped on rows 20, 21 and 25 at 10 bp. The flag says that its targets now differ."""


def make_broker(account, **settings):
    return LocalBroker(account, commission=ProportionalCommission(bps=10), **settings)


def read_file_version(account):
    with closing(sqlite3.connect(account)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_version_1_file_continues_to_match_backtest(account):
    """The fixture was stepped on the first four of these bars, with CWMR at 10 bp."""
    closes = {"A": [10, 11, 10.5, 11.5, 12, 11], "B": [20, 19, 21, 20.5, 20, 22]}
    prices = Prices(pd.DataFrame(closes, pd.bdate_range("2024-01-01", periods=6)))
    shutil.copy(STORED_ACCOUNT_DIRECTORY / "account-v1.sqlite", account)
    assert account_status(account)["date"] == "2024-01-04"
    for row in (4, 5):
        run_step(
            LocalBroker(account, commission=ProportionalCommission(bps=10)),
            slice_through_row(prices, row),
        )
    result = backtest(CWMR, prices, cost_bps=10, fill="close")
    assert list(account_status(account)["history"].values()) == pytest.approx(list(result.equity))


@pytest.mark.parametrize(
    ("name", "strategy", "prices", "first_row"),
    [
        ("learner", QLearning, make_random_prices(1, 140, opens=True).with_bond(), 120),
        ("market", BuyAndHold, make_random_prices(3, 40, opens=True), 10),
    ],
)
def test_version_1_account_keeps_history_and_continues(account, name, strategy, prices, first_row):
    """Each fixture was stepped on six bars from `first_row` on, at 10 bp."""
    shutil.copy(STORED_ACCOUNT_DIRECTORY / f"account-v1-{name}.sqlite", account)
    previous_status = account_status(account)
    assert previous_status["periods"] == 5
    assert read_file_version(account) == 1
    for row in range(first_row + 6, len(prices)):
        assert not run_step(make_broker(account), slice_through_row(prices, row), strategy).notes
    assert read_file_version(account) == 5
    assert previous_status["history"].items() < account_status(account)["history"].items()
    if strategy is BuyAndHold:  # the learner's stored trades came from close-to-close rewards
        assert_matches_backtest(account, prices, first_row, strategy)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_migration_recovers_from_kill_at_any_write(tmp_path):
    prices, outcomes, point = slice_through_row(make_random_prices(3, 40, opens=True), 16), [], 0
    run_step(LocalBroker(tmp_path / "warm.db"), prices, TCO)  # so that no child has to compile
    while not outcomes or outcomes[-1][0]:
        account, point = tmp_path / f"{point}.db", point + 1
        shutil.copy(STORED_ACCOUNT_DIRECTORY / "account-v1-tco.sqlite", account)
        killed = run_and_kill_at(point, lambda: run_step(make_broker(account), prices, TCO))  # noqa: B023
        assert account_status(account)["periods"] == {1: 5, 5: 6}[read_file_version(account)]
        run_step(make_broker(account), prices, TCO)
        outcomes.append((killed, account_status(account)))
    assert len(outcomes) > 4
    assert all(status == outcomes[-1][1] for _, status in outcomes)


@pytest.mark.parametrize("name", STORED_ACCOUNTS)
def test_version_3_account_requires_acceptance_only_if_decisions_changed(name, tmp_path):
    strategy, params, has_changed = STORED_ACCOUNTS[name]
    account = shutil.copy(STORED_ACCOUNT_DIRECTORY / f"account-v3-{name}.sqlite", tmp_path)
    previous_status = account_status(account)
    assert previous_status["risk_free_source"] == "tbill"
    if has_changed:
        with pytest.raises(AccountError, match=r"this version of btfolio.*--accept-changes"):
            run_step(make_broker(account), slice_through_row(PRICES, 26), strategy, **params)
        assert read_file_version(account) == 3
        assert account_status(account)["history"] == previous_status["history"]
    run_step(
        make_broker(account, accept_changes=has_changed),
        slice_through_row(PRICES, 26),
        strategy,
        **params,
    )
    run_step(make_broker(account), slice_through_row(PRICES, 27), strategy, **params)
    status = account_status(account, fills=1000)
    assert previous_status["history"].items() <= status["history"].items()
    assert all(fill in status["fills"] for fill in previous_status["fills"])


def test_version_2_account_keeps_fill_and_rewinds_to_its_last_bar(account):
    """It was stepped on rows 10 to 15, when prices without opens filled at the deciding close."""
    prices = Prices(make_random_prices(4, 40, seed=1, opens=True, volatility=0.015).close)
    shutil.copy(STORED_ACCOUNT_DIRECTORY / "account-v2-tco.sqlite", account)
    for attempt in range(2):
        for row in range(16, 22):
            broker = LocalBroker(account, commission=ProportionalCommission(bps=10))
            assert not run_step(broker, slice_through_row(prices, row), TCO).notes
        result = backtest(
            TCO,
            slice_through_row(prices, 21),
            trade_from=prices.dates[11],
            cost_bps=10,
            fill="close",
        )
        assert list(account_status(account)["history"].values()) == pytest.approx(
            list(result.equity)
        )
        assert attempt or rewind(account, prices.dates[15])


@pytest.mark.parametrize("name", ["Scaled", "Excluding"])
@pytest.mark.parametrize("entry_point", ["cerebro", "run"])
def test_version_3_account_of_user_subclass_continues_unchanged(account, name, entry_point):
    """Release 0.2.0 stepped each fixture on rows 20 to 25, at 10 bp."""
    strategy = find_strategy(f"{STORED_ACCOUNT_DIRECTORY / 'subclasses.py'}:{name}")
    shutil.copy(STORED_ACCOUNT_DIRECTORY / f"account-v3-subclass-{name.lower()}.sqlite", account)
    digest = account_status(account)["settings"]["code"]
    for row in (26, 27):
        prices = slice_through_row(PRICES, row)
        if entry_point == "cerebro":
            run_step(make_broker(account), prices, strategy)
        else:
            step_run(
                Run.from_options(strategy, prices, cost_bps=10), LocalBroker(account), None, None
            )
    assert account_status(account)["settings"]["code"] == digest
    assert_matches_backtest(account, prices, 20, strategy)


def test_version_1_positions_are_restored_from_fills_and_closes(account):
    shutil.copy(STORED_ACCOUNT_DIRECTORY / "account-v1-market.sqlite", account)
    prices = make_random_prices(3, 40, opens=True)
    with open_read_only(account) as store:
        first_record, *records = store.read_equity_records()
    expected = prices.close.iloc[11:16] * pd.Series(account_status(account)["positions"])
    assert first_record.get_position_values() == {}
    positions = pd.DataFrame(record.get_position_values() for record in records)
    np.testing.assert_allclose(positions.sum(axis=1), expected.sum(axis=1))
    np.testing.assert_allclose(positions[-3:], expected[-3:])  # the file stores three closes


def test_version_3_snapshot_is_upgraded_by_rewind(account):
    shutil.copy(STORED_ACCOUNT_DIRECTORY / "account-v3-crp-loose-cap.sqlite", account)
    rewind(account, PRICES.dates[21])
    settings = account_status(account)["settings"]
    assert settings["parameter weights"] == "A0:0.6,A1:0.4"
    assert "weights" not in settings
    strategy, params, _ = STORED_ACCOUNTS["crp-loose-cap"]
    assert run_step(
        make_broker(account), slice_through_row(PRICES, 22), strategy, **params
    ).new_bars


def test_version_4_account_keeps_history_and_pays_pending_withdrawal(account):
    """It was stepped on rows 20 to 24, with a deposit of 30,000 and a withdrawal of 50,000."""
    shutil.copy(STORED_ACCOUNT_DIRECTORY / "account-v4-flows.sqlite", account)
    stored = account_status(account)
    assert (stored["wealth"], stored["equity"]) == pytest.approx(
        (0.9908460544514756, 128839.71246032535)
    )
    run_step(make_broker(account), slice_through_row(PRICES, 25), CRP)
    status = account_status(account)
    assert stored["history"].items() <= status["history"].items()
    assert (status["deposits"], status["withdrawal_pending"]) == (-20_000, 0)
    assert status["cash"] == pytest.approx(0, abs=1e-6)
    assert "1 later action" in rewind(account, PRICES.dates[23])


def test_version_3_actions_are_repeated_after_rewind(account):
    """Release 0.2.0 stepped it on rows 20 to 27, with each kind of action and A3 renamed to Z."""
    shutil.copy(STORED_ACCOUNT_DIRECTORY / "account-v3-actions.sqlite", account)
    prices, expected = Prices(PRICES.close.rename(columns={"A3": "Z"})), account_status(account)
    assert "4 later actions" in rewind(account, PRICES.dates[20])
    for row in range(21, 28):
        run_step(make_broker(account), slice_through_row(prices, row), CRP)
    status = account_status(account)
    assert status["equity"] == pytest.approx(expected["equity"], rel=1e-11)
    assert status["deposits"] == expected["deposits"] == 20_000
    # The repeated flows are booked at their fills, as in a backtest, up to the sell-all.
    flows = {PRICES.dates[21]: 50_000, PRICES.dates[22]: -30_000}
    result = backtest(CRP, prices, cost_bps=10, trade_from=PRICES.dates[21], cash_flows=flows)
    np.testing.assert_allclose([*status["history"].values()][:5], result.equity[:5], rtol=1e-9)
    with open_read_only(account) as store:
        assert store.require_state().former_names == {"A3": "Z"}
