"""Tests on one synthetic table in many vendors' layouts, and on invalid files."""

import json
from pathlib import Path

import pandas as pd
import pytest

from btfolio.errors import DataError
from btfolio.feeds import load_prices

FILES_DIRECTORY = Path(__file__).parents[1] / "price_files"
MANIFEST = json.loads((FILES_DIRECTORY / "manifest.json").read_text())


def parametrize_cases(kind):
    return pytest.mark.parametrize("case", MANIFEST[kind], ids=lambda case: case["path"])


def assert_matches_expected(table, name="expected.csv", rtol=1e-9):
    expected = pd.read_csv(FILES_DIRECTORY / name, index_col=0)
    assert list(table.index) == list(pd.to_datetime(expected.index))
    assert list(table.columns) == list(expected.columns)
    assert table.to_numpy() == pytest.approx(expected.to_numpy(), rel=rtol)


@parametrize_cases("good")
def test_every_layout_loads_same_prices(case):
    prices = load_prices(FILES_DIRECTORY / case["path"])
    assert_matches_expected(prices.close)
    assert not any("split" in note for note in prices.notes)
    if case["has_open"]:
        assert_matches_expected(prices.open, "expected_open.csv", 1e-5)
        assert (prices.low.to_numpy() <= prices.close.to_numpy() * (1 + 1e-6)).all()
        assert (prices.high.to_numpy() >= prices.close.to_numpy() * (1 - 1e-6)).all()
        assert (prices.volume.to_numpy() > 0).all()
    else:
        assert prices.open is None


@parametrize_cases("bad")
def test_invalid_file_error_names_file_and_cause(case):
    with pytest.raises(DataError) as exception_info:
        load_prices(FILES_DIRECTORY / case["path"])
    name = Path(case["path"]).name
    assert name in str(exception_info.value)
    for word in case["message_should_name"]:
        assert word in str(exception_info.value).split(name)[1]


@pytest.mark.parametrize(
    ("directory", "columns"),
    [
        ("metatrader4", {"date": 0, "time": 1, "open": 2, "close": 5}),
        ("binance_klines", {"date": "0", "open": "1", "close": "4"}),
    ],
)
def test_files_without_headers_require_column_indices(directory, columns):
    with pytest.raises(DataError, match=r"no close column.*--columns date=0,close=N"):
        load_prices(FILES_DIRECTORY / "either" / directory)
    prices = load_prices(FILES_DIRECTORY / "either" / directory, columns=columns)
    assert_matches_expected(prices.close)
    assert_matches_expected(prices.open, "expected_open.csv")


@pytest.mark.parametrize("columns", [None, {"date": "Data", "close": "zamkniecie"}])
def test_polish_headers_are_recognized(columns):
    assert_matches_expected(
        load_prices(FILES_DIRECTORY / "either/stooq_polish", columns=columns).close
    )


def test_notes_name_the_close_column():
    assert load_prices(FILES_DIRECTORY / "yahoo_site").notes == (
        "Closes are from the column 'Adj Close'.",
    )
    mixed = load_prices([FILES_DIRECTORY / "yahoo_site/AAA.csv", FILES_DIRECTORY / "stooq/BBB.csv"])
    assert mixed.notes == ("Closes are from the columns 'Adj Close' (AAA), 'Close' (BBB).",)


@pytest.mark.parametrize("path", ["alpha_vantage", "yfinance_download_unadjusted.csv"])
def test_explicit_close_column_overrides_adjusted_close(path):
    prices = load_prices(FILES_DIRECTORY / path, columns={"close": "close"})
    assert prices.close["AAA"].iloc[0] == pytest.approx(52.35 / 0.98, rel=1e-5)
    assert prices.open["AAA"].iloc[0] == pytest.approx(52.02 / 0.98, rel=1e-5)


def test_explicit_adjusted_close_column_scales_opens():
    prices = load_prices(FILES_DIRECTORY / "yahoo_site", columns={"close": "Adj Close"})
    assert_matches_expected(prices.open, "expected_open.csv", 1e-5)


def test_explicit_close_column_is_adjusted_for_listed_split():
    prices = load_prices(FILES_DIRECTORY / "alpha_vantage", columns={"close": "close"})
    assert_matches_expected(load_prices(FILES_DIRECTORY / "alpha_vantage").close)
    assert prices.close["BBB"].pct_change().min() > -0.1
    assert "Closes are adjusted for 1 split." in prices.notes


def test_unexplained_split_raises_only_within_period():
    raw = {
        "source": FILES_DIRECTORY / "alpha_vantage",
        "columns": {"close": "close", "split": None},
    }
    with pytest.raises(DataError, match="--split BBB:2024-03-18:2"):
        load_prices(**raw)
    assert len(load_prices(**raw, start="2024-03-18").notes) == 1
