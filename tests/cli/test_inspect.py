"""Tests of `inspect`, and of the reading options on each command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import invoke_command, run_json_command

from btfolio.errors import BtfolioError, DataError
from btfolio.feeds import load_prices
from btfolio.feeds.inspection import read_table
from btfolio.feeds.weights import load_weights
from btfolio.research import backtest, compare, sweep

DAYS = pd.bdate_range("2024-01-15", periods=40, name="date")
CLOSES = pd.DataFrame(
    50 * np.exp(np.random.default_rng(0).normal(0, 0.01, (40, 4)).cumsum(axis=0)),
    DAYS,
    ["LOW", "VAR", "=A1", "Żywiec"],
)
OPTIONS = (
    "--data quotes.csv --encoding cp1250,members=utf-16 --filter board=main --columns close=px "
    "--currency USD --fx-rates fx.csv --asset-currencies VAR:EUR --members members.csv "
    "--columns members.date=when --cash-rate rates.csv --rate-column short --rate-unit percent "
    "--rate-period month"
)
KEYWORDS = {
    "encoding": "cp1250,members=utf-16",
    "filters": {"board": "main"},
    "columns": {"close": "px", "members.date": "when"},
    "currency": "USD",
    "fx_rates": "fx.csv",
    "asset_currencies": {"VAR": "EUR"},
    "members": "members.csv",
    "cash_rate": "rates.csv",
    "rate_column": "short",
    "rate_unit": "percent",
    "rate_period": "month",
}
EURO = pd.Series(np.linspace(1.1, 1.2, 40), DAYS, name="EURUSD")


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CLOSES.to_csv("prices.csv")
    quotes = CLOSES.rename(columns={"=A1": "A1"}).melt(
        var_name="ticker", value_name="px", ignore_index=False
    )
    boards = [quotes.assign(board="main"), quotes.assign(board="odd", px=1.0)]
    pd.concat(boards).to_csv("quotes.csv", encoding="cp1250")
    EURO.to_csv("fx.csv")
    pd.DataFrame({"short": 0.25, "long": 0.5}, DAYS).to_csv("rates.csv")
    Path("members.csv").write_text("when,ticker\n2024-01-15,VAR\n2024-01-15,Żywiec\n", "utf-16")
    Path("held.csv").write_text("Symbol,Qty\nVAR,10\n")
    Path("mix.csv").write_text("asset,weight\nLOW,0.5\nVAR,0.25\n")


def test_inspect_reports_encoding_roles_dates_and_rows():
    report = run_json_command("inspect quotes.csv --encoding cp1250 --filter board=main")
    (table,) = report["tables"]
    assert (table["encoding"], table["separator"], table["rows_filtered_out"]) == (
        "cp1250",
        ",",
        160,
    )
    assert [column["role"] for column in table["columns"]] == ["date", "asset", "close", None]
    assert report["result"]["last_date"] == "2024-03-08"
    assert report["rows"][0]["Żywiec"] == pytest.approx(CLOSES.iloc[0, 3])


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("prices.csv", "1 'LOW': close"),
        ("rates.csv --kind rates --columns rate=short --rate-unit percent", "0.0025"),
        ("members.csv --kind members --columns date=when", "Żywiec 2024-01-15"),
        ("held.csv --kind holdings --cash 70", "70.0"),
        ("mix.csv --kind weights", "0.75"),
        ("fx.csv --kind fx-rates", "EURUSD"),
        ("mix.csv --kind table", "0.25"),
    ],
)
def test_inspect_prints_each_kind(arguments, expected_text):
    result = invoke_command(f"inspect {arguments}")
    assert result.exit_code == 0
    assert expected_text in result.stdout


def test_command_in_error_message_shows_progress_before_failure():
    with pytest.raises(DataError) as exception_info:
        backtest("crp", "prices.csv", cash_rate="rates.csv")
    command = str(exception_info.value).partition("run: btfolio ")[2]
    result = invoke_command(f"{command} --json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    assert [column["header"] for column in report["tables"][0]["columns"]][1:] == ["short", "long"]
    assert "--rate-column" in report["error"]
    assert "date,short,long" in invoke_command(command).stdout


def test_reading_options_work_on_command_line_and_in_python():
    converted = CLOSES[["VAR", "Żywiec"]].assign(VAR=CLOSES.VAR * EURO)
    expected = backtest("crp", converted, cash_rate=1.0025**12 - 1, allocation=0.5).wealth
    command = f"--strategy crp --param allocation=0.5 {OPTIONS}"
    keywords = KEYWORDS | {"allocation": 0.5}
    wealths = [
        run_json_command(command)["wealth"],
        backtest("crp", "quotes.csv", **keywords).wealth,
        compare("crp", "quotes.csv", **keywords).set_index("strategy").wealth["crp"],
        sweep("crp", "quotes.csv", {"cost_bps": [0]}, **keywords).wealth[0],
    ]
    assert wealths == pytest.approx([expected] * 4, rel=1e-9)
    summary = invoke_command(command).stdout
    assert "assets in USD" in summary
    assert "3.04% (rates.csv)" in summary


def test_paper_account_stores_reading_options(tmp_path, monkeypatch):
    account = f"--account {tmp_path / 'account'}"
    holdings = "--holdings held.csv --cash 500 --columns shares=Qty"
    run_json_command(f"paper step {account} --strategy crp {OPTIONS} {holdings} --end 2024-03-06")
    first_equity = run_json_command(f"paper status {account}")["equity"]
    assert first_equity == pytest.approx(500 + 10 * (CLOSES.VAR * EURO)["2024-03-06"])
    monkeypatch.chdir(tmp_path.parent)
    assert run_json_command(f"paper step {account}")["date"] == "2024-03-08"


def test_orders_take_cash_option():
    command = "orders --strategy crp --data prices.csv --holdings held.csv"
    with pytest.raises(DataError, match="--cash AMOUNT"):
        run_json_command(command)
    equity = run_json_command(f"{command} --cash 5000")["equity"]
    assert equity == pytest.approx(5000 + 10 * CLOSES.VAR.iloc[-1])


def test_advice_for_benchmark_file_names_its_kind():
    pd.DataFrame({"Open": CLOSES.VAR, "High": CLOSES.LOW}).to_csv("index.csv")
    command = "--strategy market --fill close --data prices.csv --param assets=LOW"
    with pytest.raises(DataError, match=r"--columns benchmark\.close=NAME"):
        run_json_command(f"{command} --benchmark index.csv")
    summary = run_json_command(f"{command} --benchmark index.csv --columns benchmark.close=High")
    assert summary["beta"] == pytest.approx(1)


@pytest.mark.parametrize(
    "option",
    [
        "--rate-unit percent",
        "--rate-column x --cash-rate 0.02",
        "--columns members.asset=x",
        "--columns shares=x",
        "--filter rates.KEY=x",
        "--filter SERIES=EQ",
        "--encoding cp1250",
        "--date-order dmy",
        "--fx-rates fx.csv",
    ],
)
def test_option_without_its_file_is_rejected(option):
    with pytest.raises(BtfolioError, match=option.split()[0]):
        invoke_command(f"--strategy crp --data djia {option}")


def test_inspect_rejects_option_of_another_kind():
    for arguments in ("prices.csv --cash 5", "mix.csv --kind weights --returns"):
        with pytest.raises(BtfolioError, match=r"--cash|--returns"):
            invoke_command(f"inspect {arguments}")


def test_every_written_file_reads_back():
    data = "--data prices.csv --cost-bps 5"
    for command in (
        f"--strategy olmar {data} --out run",
        f"compare --strategies crp,olmar {data} --out compare",
        f"sweep --strategy olmar --grid eps=5,10 {data} --out sweep",
        f"walk-forward --strategy olmar --grid eps=5,10 --train 15 --test 10 {data} --out walk",
        f"orders --strategy crp {data} --holdings held.csv --cash 900 --out orders/orders.csv",
        f"paper step --account account --strategy crp --fill close {data} --end 2024-03-07",
        "paper step --account account",
        "paper export --account account --out export",
    ):
        result = invoke_command(command)
        assert result.exit_code == 0, result.output
    paths = sorted(Path().glob("*/*.csv"))
    assert {path.parent.name for path in paths} == {
        "run",
        "compare",
        "sweep",
        "walk",
        "orders",
        "export",
    }
    for path in paths:
        expected = pd.read_csv(path).rename(columns=lambda name: name.removeprefix("'"))
        table = read_table(path)
        assert (list(table), len(table)) == (list(expected), len(expected)), path
        numbers = expected.select_dtypes("number")
        np.testing.assert_allclose(table[list(numbers)], numbers, rtol=1e-12)
        if path.name == "weights.csv":
            weights = load_weights(path)
            assert weights.assets == list(numbers)
            np.testing.assert_allclose(weights.weights, numbers, atol=1e-12)
        elif path.name == "equity.csv" and path.parent.name != "export":
            np.testing.assert_allclose(load_prices(path).close, numbers, rtol=1e-12)
