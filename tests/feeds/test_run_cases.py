"""Tests of commands on invented files in real layouts, following any advice that an error gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_json_command

from btfolio.errors import DataError
from btfolio.feeds import load_members, load_prices
from btfolio.feeds.holdings import load_holdings

CASES = Path(__file__).with_name("run_cases")
MARKET = "--strategy market --fill close --data"
CRP = "--strategy crp --fill close --data prices.csv"
ORDERS = "orders --strategy crp --data prices.csv --holdings held.csv"
RATE = f"{CRP} --risk-free-rate rate.csv"
COMMANDS = {
    "asset-column-override": (f"{MARKET} values.csv", "wealth", 1.02046),
    "decimal-year-month": (f"{MARKET} LONG.csv", "wealth", 0.947141),
    "dividends-misclassified": (f"{MARKET} prices.csv --param assets=WQA", "wealth", 2.12915),
    "dst-duplicate-date": (f"{MARKET} ABCXYZ.csv", "wealth", 1.01106),
    "duplicate-symbol-series": (f"{MARKET} days", "wealth", 0.97733),
    "holdings-cash-row": (ORDERS, "equity", 58092.9),
    "holdings-multi-section": (ORDERS, "equity", 6212),
    "membership-snapshots": (f"{CRP} --members members.csv", "wealth", 1.07924),
    "month-abbreviation": (f"{MARKET} INDQ.csv", "wealth", 1.47307),
    "rate-column-selection": (RATE, "risk_free_rate", 0.0257337),
    "rate-unit-per-period": (RATE, "risk_free_rate", 0.0402712),
    "rate-unit-percent": (RATE, "risk_free_rate", 0.00139771),
    "raw-close-misclassified": (f"{MARKET} FNDA.csv", "wealth", 1.16247),
    "split-with-large-return": (f"{MARKET} prices.csv", "wealth", 1.15568),
    "unknown-column-names": (f"{MARKET} BQRA.csv", "wealth", 0.927265),
    "utc-date-offset": (
        f"{MARKET} NRW.csv --start 2021-01-06 --end 2021-06-28 --benchmark same.csv",
        "beta",
        1,
    ),
    "weights-layouts": (f"{CRP} --param weights=weights.csv", "wealth", 0.992808),
}
ADVICE = {
    "asset-column-override": ("--columns asset=NAME", "--columns 'asset=Scheme Code'"),
    "duplicate-symbol-series": ("--filter SERIES=EQ", "--filter SERIES=EQ"),
    "rate-unit-per-period": ("--rate-period month", "--rate-period month"),
    "unknown-column-names": ("--columns close=NAME", "--columns close=Terakhir"),
}


def read_expected(name, **options):
    return pd.read_csv(CASES / name / "expected.csv", **options)


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_case_gives_expected_value(name, monkeypatch):
    monkeypatch.chdir(CASES / name / "input")
    command, key, expected = COMMANDS[name]
    if name in ADVICE:
        with pytest.raises(DataError, match=f"{ADVICE[name][0]} .*btfolio inspect"):
            run_json_command(command)
        command += f" {ADVICE[name][1]}"
    assert run_json_command(command)[key] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "file"), [("utc-date-offset", "NRW.csv"), ("dst-duplicate-date", "ABCXYZ.csv")]
)
def test_evening_bars_get_their_trading_dates(name, file):
    expected = read_expected(name, index_col=0, parse_dates=True)
    close = load_prices(CASES / name / "input" / file).close
    np.testing.assert_allclose(close.loc[expected.index], expected)


@pytest.mark.parametrize(
    ("name", "file", "options"),
    [
        ("decimal-year-month", "LONG.csv", {}),
        ("decimal-year-month", "LONG.csv", {"date_format": "%Y.%m"}),
        ("month-abbreviation", "INDQ.csv", {}),
    ],
)
def test_month_labels_load_as_month_ends(name, file, options):
    expected = read_expected(name, index_col=0, parse_dates=True)
    close = load_prices(CASES / name / "input" / file, **options).close
    assert list(close.index) == list(expected.index + pd.offsets.MonthEnd(0))
    np.testing.assert_allclose(close, expected)


@pytest.mark.parametrize("name", ["holdings-cash-row", "holdings-multi-section"])
def test_broker_export_gives_expected_positions(name):
    expected = read_expected(name, index_col=0)["shares"].to_dict()
    assert load_holdings(CASES / name / "input/held.csv").to_dict() == expected


def test_snapshots_equal_intervals():
    actual, expected = (
        load_members(CASES / "membership-snapshots" / file)
        for file in ("input/members.csv", "expected.csv")
    )
    assert list(actual.tickers) == list(expected.tickers)
    np.testing.assert_array_equal([actual.starts, actual.ends], [expected.starts, expected.ends])


def test_one_assets_dividends_do_not_decide_for_another_without_raw_closes():
    frame = pd.read_csv(CASES / "dividends-misclassified/input/prices.csv")
    close = load_prices(frame.drop(columns="closeunadj")).close["WQA"]
    np.testing.assert_allclose(close, read_expected("dividends-misclassified")["WQA"], rtol=1e-6)


def test_fields_under_unknown_headers_are_not_compounded_as_returns():
    with pytest.raises(DataError, match="--columns close=NAME"):
        load_prices(CASES / "unknown-column-names/input/BQRA.csv", returns=True)


def test_replay_of_one_allocation_points_to_crp(monkeypatch):
    monkeypatch.chdir(CASES / "weights-layouts/input")
    with pytest.raises(DataError, match=r"--strategy crp --param weights=.*weights\.csv"):
        run_json_command("--strategy replay --data prices.csv --param weights=weights.csv")
