"""Killed and concurrent steps neither lose nor duplicate records and orders."""

import itertools
import os
from functools import cache, partial

import pytest
from markets import make_random_prices
from paper_accounts import (
    dump_account,
    make_venue_broker,
    run_and_kill_at,
    run_step,
    slice_through_row,
    start_child,
    wait_for_exit_code,
)

from btfolio.paper import AccountError, account_status
from btfolio.paper import account as account_module
from btfolio.strategies import CRP

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


@pytest.fixture(params=["local", "alpaca", "ibkr"])
def runner(request):
    """Return a runner of morning steps, for each broker."""
    if request.param == "local":
        get_prices = cache(partial(slice_through_row, make_random_prices(3, 30, opens=True)))
        return StepRunner(lambda account, row: run_step(account, get_prices(row - 1), CRP))
    venue = request.getfixturevalue(request.param)
    get_prices = cache(partial(slice_through_row, venue.prices.select(["A0", "A1"])))
    return StepRunner(
        lambda account, row: run_step(make_venue_broker(venue, account), get_prices(row - 1), CRP),
        venue,
    )


class StepRunner:
    def __init__(self, task, venue=None):
        self.task, self.venue = task, venue

    def run(self, account, last_row, inject_fault=None):
        """Step a new account up to `last_row`, calling `inject_fault` before the last step."""
        if self.venue:
            assert not self.venue.violations
            self.venue.reset(self.venue.prices, 20)
            if self.venue.kind == "ibkr":
                self.venue.apply_checklist()
        for row in range(20, last_row + 1):
            if self.venue:
                self.venue.set_time(row)
            if (
                row == last_row
                and inject_fault
                and not inject_fault(lambda row=row: self.task(account, row))
            ):
                return None
            self.task(account, row)
        venue_state = self.venue and (
            self.venue.cash,
            self.venue.positions,
            len(self.venue.get_submissions()),
        )
        return dump_account(account), venue_state


@pytest.mark.parametrize("row", [20, 21], ids=["opening", "rebalancing"])
def test_step_killed_at_any_write_or_request_recovers_to_same_state(tmp_path, runner, row):
    expected = runner.run(tmp_path / "clean.db", row)
    for point in itertools.count(1):
        actual = runner.run(
            tmp_path / f"{point}.db", row, lambda task, at=point: run_and_kill_at(at, task)
        )
        if actual is None:
            break
        assert actual == expected, f"killed at point {point}"
    assert point > 6


@pytest.mark.parametrize("row", [20, 21], ids=["opening", "rebalancing"])
def test_concurrent_steps_equal_single_step(tmp_path, runner, row):
    def run_four_concurrently(task):
        children = [start_child(task) for _ in range(4)]
        assert [wait_for_exit_code(child) for child in children] == [0] * 4
        return True

    assert runner.run(tmp_path / "a.db", row, run_four_concurrently) == runner.run(
        tmp_path / "clean.db", row
    )


def test_account_lock_blocks_steps_but_not_status(account, monkeypatch):
    prices = make_random_prices(3, 30)
    run_step(account, slice_through_row(prices, 10))
    monkeypatch.setattr(account_module, "LOCK_TIMEOUT_SECONDS", 0.05)
    with account_module.open_for_update(account, dry_run=False):
        assert account_status(account)["cash"] == 100_000
        with pytest.raises(AccountError, match="Another step holds the lock"):
            run_step(account, slice_through_row(prices, 11))
