"""Price moves that may be unadjusted splits or errors."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from command_line import run_json_command
from markets import make_random_prices
from paper_accounts import (
    dump_account,
    read_equity_history,
    run_paper_command,
    run_step,
    scale_first_asset,
    slice_through_row,
)

from btfolio.feeds import Prices, load_prices
from btfolio.paper import AccountError, LocalBroker, account_status
from btfolio.research import backtest
from btfolio.strategies import CRP

PRICES = make_random_prices(3, 40, opens=True, volatility=0.01)


@pytest.mark.parametrize(
    "wrong_prices",
    [
        scale_first_asset(PRICES, slice(0, 25), 4),
        scale_first_asset(PRICES, slice(0, 25), 1.5),
        scale_first_asset(PRICES, slice(0, 25), 0.1),
        scale_first_asset(PRICES, 25, 10, ["close"]),
        scale_first_asset(PRICES, 25, 0.01, ["close"]),
    ],
    ids=["4-for-1", "3-for-2", "1-for-10", "decimal error", "pence as pounds"],
)
def test_suspect_jump_is_not_booked_until_prices_are_corrected(account, wrong_prices):
    for row in range(20, 25):
        run_step(account, slice_through_row(wrong_prices, row), CRP)
    original_dump = dump_account(account)
    for row in (25, 27):
        with pytest.raises(AccountError, match=r"A0 goes from .* on 2020-02-05.*--adjusted"):
            run_step(
                LocalBroker(account, accept_changes=True), slice_through_row(wrong_prices, row), CRP
            )
    assert dump_account(account) == original_dump
    for row in range(25, 30):
        run_step(account, slice_through_row(PRICES, row), CRP)
    result = backtest(CRP, slice_through_row(PRICES, 29), trade_from=PRICES.dates[21])
    np.testing.assert_allclose(read_equity_history(account), result.equity, rtol=1e-9)


def test_first_step_rejects_suspect_jump(account):
    with pytest.raises(AccountError, match="looks like a split"):
        run_step(account, slice_through_row(scale_first_asset(PRICES, 25, 10), 25), CRP)


def test_crash_is_accepted_with_volume_surge_or_adjusted_flag(account):
    crash = scale_first_asset(PRICES, slice(25, None), 0.5)
    run_step(account, slice_through_row(crash, 24), CRP)
    high_volume_prices = replace(crash, volume=scale_first_asset(crash, 25, 50, ["volume"]).volume)
    assert (
        run_step(
            LocalBroker(account, dry_run=True), slice_through_row(high_volume_prices, 25), CRP
        ).new_bars
        == 1
    )
    assert (
        "Accepted as real"
        in run_step(LocalBroker(account, adjusted=True), slice_through_row(crash, 25), CRP).notes[0]
    )
    assert not run_step(account, slice_through_row(crash, 26), CRP).notes


def test_market_wide_crash_is_accepted(account):
    close = make_random_prices(6, 30, volatility=0.01).close
    close.iloc[-1] *= [0.5, 0.7, 0.75, 0.7, 0.8, 0.72]
    assert run_step(account, Prices(close), CRP).new_bars == 1


def test_stored_adjusted_flag_does_not_accept_next_jump(account, tmp_path):
    file = tmp_path / "prices.csv"
    scale_first_asset(PRICES, slice(25, None), 0.25).close.round(2).to_csv(file)
    options = ["--strategy", "crp", "--adjusted", "--end", "2020-02-04", "--data"]
    run_paper_command("step", "--account", account, *options, file)
    with pytest.raises(AccountError, match="--split A0:2020-02-05:4"):
        run_paper_command("step", "--account", account)
    assert "rescaled" not in run_paper_command(
        "step", "--account", account, "--split", "A0:2020-02-05:4"
    )
    assert account_status(account)["wealth"] == pytest.approx(1, abs=0.05)


def test_crash_in_bundled_data_is_accepted(account):
    prices = load_prices("us20", start="2000", end="2000-09-29")
    assert prices.close.AAPL.iloc[-1] / prices.close.AAPL.iloc[-2] < 0.5
    for row in (-2, -1):
        assert run_step(account, slice_through_row(prices, row), CRP).new_bars == 1


@pytest.mark.parametrize("ratio", ["5/4", "4/3", "5/3", "5/2", "2/3", "2/5"])
def test_fractional_split_stops_step_until_split_is_given(ratio, tmp_path):
    days = pd.bdate_range("2024-01-02", periods=70, name="date")
    walks = 60 * np.exp(np.random.default_rng(0).normal(0, 0.01, (70, 2)).cumsum(axis=0))
    closes = pd.DataFrame(walks, days, ["A", "B"])
    expected = 50_000 * (closes.iloc[-1] / closes.iloc[-2]).sum()
    closes.loc[days[-1], "A"] /= float(Fraction(ratio))
    closes.to_csv(path := tmp_path / "prices.csv")
    step = f"paper step --account {tmp_path / 'account'}"
    run_json_command(f"{step} --strategy crp --fill close --data {path} --end {days[-2]:%F}")
    with pytest.raises(AccountError, match=f"--split A:{days[-1]:%F}:{ratio}"):
        run_json_command(step)
    run_json_command(f"{step} --split A:{days[-1]:%F}:{ratio}")
    assert run_json_command(step.replace("step", "status", 1))["equity"] == pytest.approx(expected)
