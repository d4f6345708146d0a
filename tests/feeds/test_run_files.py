"""What a run's files state about currencies, units and rows is used or rejected."""

import pandas as pd
import pytest
from markets import make_random_prices
from paper_accounts import run_paper_command

from btfolio.errors import DataError
from btfolio.feeds import load_members, load_prices, load_rate
from btfolio.feeds.holdings import load_holdings
from btfolio.feeds.weights import load_any_weights, load_weights
from btfolio.paper import AccountError, orders_for
from btfolio.research import backtest

CLOSE = make_random_prices(2).close
EURUSD = make_random_prices(1, seed=1, volatility=0.01).close.A0.rename("EURUSD") / 100


@pytest.fixture
def write_file(tmp_path):
    def write_table(text, name="table.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return str(tmp_path / name)

    return write_table


@pytest.mark.parametrize("benchmark_name", ["A0", "INDEX"])
def test_asset_currency_applies_to_prices_and_benchmark_alike(write_file, benchmark_name):
    benchmark = write_file(CLOSE.A0.rename(benchmark_name).to_csv())
    currencies = {"A0": "USD", "A1": "EUR", benchmark_name: "USD"}
    conversion = {"currency": "EUR", "fx_rates": EURUSD, "asset_currencies": currencies}
    result = backtest("crp", CLOSE, benchmark=benchmark, fill="close", **conversion)
    converted = CLOSE.assign(A0=CLOSE.A0 / EURUSD)
    assert result.wealth == pytest.approx((converted.pct_change().mean(axis=1) + 1).prod())
    assert result.benchmark_wealth == pytest.approx(converted.A0.iloc[-1] / converted.A0.iloc[0])


def test_currency_of_the_benchmark_does_not_override_those_that_the_prices_state(write_file):
    prices = write_file(CLOSE.set_axis(["A0 (USD)", "A1 (EUR)"], axis=1).to_csv(), "prices.csv")
    benchmark = write_file(CLOSE.A0.rename("INDEX").to_csv())
    conversion = {"currency": "EUR", "fx_rates": EURUSD}
    unstated = backtest("crp", prices, benchmark=benchmark, **conversion)
    stated = backtest(
        "crp", prices, benchmark=benchmark, asset_currencies="INDEX:USD", **conversion
    )
    assert stated.wealth == unstated.wealth
    assert "The benchmark states no currency, and is taken to be in EUR." in unstated.notes


def test_paper_account_stops_when_its_currency_changes(write_file, tmp_path):
    step = "step", "--account", tmp_path / "account.db"
    files = (
        "--data",
        write_file(CLOSE.to_csv()),
        "--fx-rates",
        write_file(EURUSD.to_csv(), "fx.csv"),
    )
    currencies = "--asset-currencies", "A0:USD,A1:EUR", "--currency", "EUR"
    run_paper_command(*step, "--strategy", "crp", *files, *currencies)
    with pytest.raises(AccountError, match="currency was EUR and is now USD"):
        run_paper_command(*step, "--currency", "USD")


@pytest.mark.parametrize("suffix", ["p", " GBp", " GBX"])
def test_pence_in_cells_are_read(write_file, suffix):
    text = f"date,BP,HSBA\n2024-01-15,473.5{suffix},£6.10\n2024-01-16,456.25{suffix},£6.20\n"
    assert load_prices(write_file(text), currency="GBP").close.BP.tolist() == pytest.approx(
        [4.735, 4.5625]
    )


def test_renamed_column_of_a_fred_file_is_not_taken_for_per_cent(write_file):
    path = write_file("observation_date,rate\n2023-01-03,0.0441\n2023-01-04,0.0451\n")
    assert load_rate(path).rates.tolist() == [0.0441, 0.0451]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Date,Action,Symbol,Quantity\n2023-03-29,Buy,A0,10\n2023-03-29,Sell,A0,10", "has 'Sell'"),
        ("Symbol,Quantity,Side\nA0,10,Long\nA1,5,Sell\ncash,1,", "has 'Sell'"),
        ("Symbol,Quantity,Value,Currency\nCash,,10,USD\nCash,,50,JPY", "cash in JPY and USD"),
    ],
)
def test_holdings_that_do_not_add_up_are_rejected(write_file, text, message):
    with pytest.raises(DataError, match=message):
        load_holdings(write_file(text))


def test_holdings_of_several_dates_load_with_either_advised_option(write_file):
    path = write_file("Date,Symbol,Quantity\n2023-03-30,A0,10\n2023-03-31,A0,12\n")
    with pytest.raises(DataError, match=r"holdings\.Date=2023-03-31.*holdings\.date=none"):
        load_holdings(path, 0)
    assert load_holdings(path, 0, filters={"Date": "2023-03-31"}).shares == {"A0": 12}
    assert load_holdings(path, 0, columns={"date": "none"}).shares == {"A0": 22}


def test_cash_in_another_currency_than_the_prices_is_rejected(write_file):
    holdings = write_file("Symbol,Quantity,Value,Currency\nA0,10,,EUR\nCash,,1000,USD\n")
    with pytest.raises(DataError, match="cash is in USD, and the prices are in EUR"):
        orders_for("crp", CLOSE, holdings, asset_currencies="EUR")


def test_members_with_a_status_column_are_rejected_or_filtered(write_file):
    with pytest.raises(DataError, match="action makes it a list of changes"):
        load_members(write_file("date,ticker,action\n2023-01-03,KO,add\n2023-02-01,KO,remove\n"))
    path = write_file("date,ticker,in_index\n2023-01-03,KO,1\n2023-01-03,LOW,0\n")
    with pytest.raises(DataError, match=r"--filter members\.in_index=1"):
        load_members(path)
    assert load_members(path, filters={"in_index": 1}).tickers == ["KO"]


def test_weights_follow_a_per_cent_header_and_skip_their_total(write_file):
    allocation = load_any_weights(write_file("Ticker,Weight (%)\nKO,0.5\nLOW,30\nTotal,30.5\n"))
    assert allocation == pytest.approx({"KO": 0.005, "LOW": 0.3})
    table = load_weights(
        write_file("Date,Symbol,Weight (%)\n2023-01-17,KO,50\n2023-01-17,LOW,40\n")
    )
    assert table.weights.tolist() == [[0.5, 0.4]]
    assert table.times[0] == pd.Timestamp("2023-01-17")
