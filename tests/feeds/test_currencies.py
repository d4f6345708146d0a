"""Tests of stated currencies and their conversion, against products computed by hand."""

import numpy as np
import pandas as pd
import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds import Prices, load_prices
from btfolio.research import backtest

DAYS = pd.bdate_range("2024-01-15", periods=3, name="date")
RATES = pd.DataFrame({"EURUSD": [1.1, np.nan, 1.2], "USDGBP": 0.8}, DAYS)
CLOSES = pd.DataFrame({"A": [10.5, 11, 12], "B": [20.5, 21, 22]}, DAYS)
IN_DOLLARS = CLOSES.assign(B=CLOSES.B * [1.1, 1.1, 1.2])
LONG = CLOSES.melt(var_name="ticker", value_name="close", ignore_index=False)
MIXED_FILES = {
    "symbols": CLOSES.apply(lambda c: c.map(("${:.2f}" if c.name == "A" else "€{:.2f}").format)),
    "column": LONG.assign(currency=["USD"] * 3 + ["EUR"] * 3),
    "long symbols": LONG.assign(close=LONG.close.astype(str) + ([" USD"] * 3 + [" €"] * 3)),
    "header row": CLOSES.set_axis(pd.MultiIndex.from_arrays([["A", "B"], ["USD", "EUR"]]), axis=1),
}


@pytest.mark.parametrize("name", MIXED_FILES)
def test_mixed_currencies_require_currency_option(name, tmp_path):
    text = MIXED_FILES[name].to_csv().replace(",A,B\n,USD,EUR\ndate,,", "date,A,B\n,USD,EUR")
    (path := tmp_path / "prices.csv").write_text(text)
    with pytest.raises(DataError, match=r"different currencies.*--currency USD --fx-rates FILE"):
        load_prices(path)
    with pytest.raises(DataError, match="requires --fx-rates FILE"):
        load_prices(path, currency="USD")
    prices = load_prices(path, currency="USD", fx_rates=RATES)
    np.testing.assert_allclose(prices.close, IN_DOLLARS)
    assert prices.currency == "USD"


@pytest.mark.parametrize(
    ("code", "base", "factors"),
    [
        ("USD", "EUR", [1 / 1.1, 1 / 1.1, 1 / 1.2]),
        ("GBp", "USD", [0.0125] * 3),
        ("EUR", "GBP", [0.88, 0.88, 0.96]),
    ],
)
def test_money_is_converted_and_share_volume_is_not(code, base, factors):
    tables = {name: CLOSES * n for n, name in enumerate(("open", "as_traded", "money_traded"), 2)}
    source = Prices(CLOSES, volume=CLOSES * 9, **tables)
    prices = load_prices(source, currency=base, fx_rates=RATES, asset_currencies=code)
    for name, table in source.tables().items():
        expected = table if name == "volume" else table.mul(factors, axis=0)
        np.testing.assert_allclose(prices.tables()[name], expected)


def test_pence_become_pounds_unless_pence_are_requested():
    prices = load_prices(LONG.assign(currency="GBX"))
    assert prices.currency == "GBP"
    np.testing.assert_allclose(prices.close, CLOSES / 100)
    np.testing.assert_allclose(load_prices(LONG.assign(ccy="GBp"), currency="GBp").close, CLOSES)


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        (RATES[1:], "no EURUSD rate in the 7 days up to 2024-01-15"),
        (RATES.shift(-9, "D"), r"up to 2024-01-16.*the latest is of 2024-01-08"),
        (RATES[["USDGBP"]], "no rate from EUR to USD"),
        (RATES.set_axis(["euro", "pound"], axis=1), "as in EURUSD"),
        (-RATES, "not above 0"),
    ],
)
def test_missing_stale_or_invalid_rates_are_rejected(rates, message):
    with pytest.raises(DataError, match=message):
        load_prices(CLOSES, currency="USD", fx_rates=rates, asset_currencies={"B": "EUR"})


def test_rates_are_needed_only_while_asset_has_prices():
    late = CLOSES.assign(B=[np.nan, np.nan, 22])
    prices = load_prices(late, currency="USD", fx_rates=RATES[2:], asset_currencies="B:EUR")
    assert prices.close["B"].iloc[-1] == pytest.approx(26.4)


def test_intraday_bars_use_previous_days_rate():
    closes = pd.Series([10.0, 10.0], DAYS[2] + pd.to_timedelta(["10h", "11h"]), name="B")
    prices = load_prices(closes, currency="USD", fx_rates=RATES, asset_currencies="EUR")
    assert prices.close["B"].tolist() == pytest.approx([11, 11])


def test_ambiguous_symbol_requires_asset_currencies():
    source, rates = CLOSES[["A"]].map("${:.2f}".format), RATES.assign(USDCAD=1.25)
    with pytest.raises(DataError, match=r"could be CAD, USD.*--asset-currencies"):
        load_prices(source, currency="USD", fx_rates=rates)
    prices = load_prices(source, currency="USD", fx_rates=rates, asset_currencies="A:CAD")
    np.testing.assert_allclose(prices.close, CLOSES[["A"]] / 1.25)


def test_asset_in_two_currencies_requires_filter():
    source = LONG.assign(currency=["USD"] * 5 + ["EUR"])
    with pytest.raises(DataError, match=r"B is quoted in EUR and USD.*--filter currency=EUR"):
        load_prices(source)
    assert load_prices(source, filters={"currency": "EUR"}).close.to_dict("list") == {"B": [22]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fx_rates": RATES}, "requires the currency"),
        ({"currency": "USD", "fx_rates": RATES}, "nothing to convert"),
        ({"currency": "dollars"}, "a code such as USD"),
        ({"asset_currencies": {"Z": "EUR"}}, "Unknown asset"),
    ],
)
def test_unusable_currency_options_are_rejected(options, message):
    with pytest.raises(SettingError, match=message):
        load_prices(CLOSES, **options)


def test_benchmark_in_another_currency_is_converted_or_rejected(tmp_path):
    CLOSES["B"].rename("Close (EUR)").to_csv(benchmark := tmp_path / "index.csv")
    options = {"benchmark": benchmark, "asset_currencies": "USD", "fill": "close"}
    with pytest.raises(DataError, match=r"is in USD and .* is in EUR"):
        backtest("market", IN_DOLLARS[["B"]], **options)
    result = backtest("market", IN_DOLLARS[["B"]], currency="USD", fx_rates=RATES, **options)
    assert result.summary()["benchmark_wealth"] == pytest.approx(result.wealth)
    assert result.summary()["currency"] == "USD"
