"""Tests of loading tables of returns in different layouts and units."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds import load_prices

MONTHS = pd.date_range("2019-01-01", periods=30, freq="MS", name="date")
RETURNS = pd.DataFrame(np.random.default_rng(0).normal(0.005, 0.04, (30, 2)), MONTHS, ["A", "B"])
RETURNS = RETURNS.round(4)
GROWTH = np.vstack([[1, 1], (1 + RETURNS).cumprod()])


def convert_to_long(returns, header):
    return returns.melt(var_name="ticker", value_name=header, ignore_index=False)


FILES = {
    "wide": (RETURNS.to_csv(), True),
    "long": (convert_to_long(RETURNS, "ret").to_csv(), True),
    "long, ambiguous header": (convert_to_long(RETURNS, "value").to_csv(), True),
    "long, beside prices": (convert_to_long(RETURNS, "RET").assign(PRC=-5.0).to_csv(), "fraction"),
    "per cent": ((100 * RETURNS).to_csv(), "percent"),
    "per cent, inferred unit": ((100 * RETURNS).to_csv(), True),
    "signs": (RETURNS.map("{:.2%}".format).to_csv(), True),
    "signs, explicit unit": (RETURNS.map("{:.2%}".format).to_csv(), "percent"),
    "brackets": (RETURNS.map(lambda r: f"({-r:.2%})" if r < 0 else f"{r:.2%}").to_csv(), True),
    "decimal commas": ((100 * RETURNS).round(2).to_csv(sep=";", decimal=","), "percent"),
    "months": (RETURNS.rename_axis("yyyymm").to_csv(date_format="%Y%m"), True),
    "suffixes": (RETURNS.add_suffix("_return").to_csv(), True),
}


@pytest.mark.parametrize(("text", "unit"), FILES.values(), ids=FILES)
def test_returns_compound_from_one(text, unit, tmp_path):
    (tmp_path / "r.csv").write_text(text)
    prices = load_prices(tmp_path / "r.csv", returns=unit)
    assert prices.assets == ["A", "B"]
    assert prices.close.to_numpy() == pytest.approx(GROWTH)
    expected = MONTHS.insert(0, pd.Timestamp("2018-12-01"))
    is_labelled_by_month = text.startswith("yyyymm")
    assert list(prices.dates) == list(
        expected + pd.offsets.MonthEnd(0) if is_labelled_by_month else expected
    )


@pytest.mark.parametrize("name", ["wide", "long", "per cent", "signs", "suffixes"])
def test_returns_loaded_as_prices_error_suggests_returns_option(name, tmp_path):
    (tmp_path / "r.csv").write_text(FILES[name][0])
    with pytest.raises(DataError, match="--returns"):
        load_prices(tmp_path / "r.csv")


@pytest.mark.parametrize("separator", [",", " "])
def test_zip_with_preamble_and_missing_value_codes_loads_first_table(separator, tmp_path):
    def format_table(title, returns, date_format):
        rows = (
            separator.join([f"{day:{date_format}}".rjust(6), *(f"{r:7.2f}" for r in row)])
            for day, row in zip(returns.index, returns.to_numpy(), strict=True)
        )
        return ["", f"  {title}", separator.join(["", "A", "B"]), *rows, ""]

    percent = 100 * RETURNS
    percent.iloc[:3, 1] = -99.99
    lines = ["This file was created using the 202412 database.", "It holds returns, by month."]
    lines += [f"Line {n} of the preamble says a good deal." for n in range(20)]
    lines += ["Missing data are indicated by -99.99 or -999."]
    lines += format_table("Value Weighted Returns -- Monthly", percent, "%Y%m")
    lines += format_table("Equal Weighted Returns -- Monthly", percent + 1, "%Y%m")
    lines += [*format_table("Annual", percent[::12], "%Y"), "Copyright 2024, by its author"]
    with zipfile.ZipFile(tmp_path / "library.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Library.CSV", "\r\n".join(lines))
    prices = load_prices(tmp_path / "library.zip", returns=True)
    assert prices.close["A"].to_numpy() == pytest.approx(GROWTH[:, 0])
    assert prices.close["B"].dropna().to_numpy() == pytest.approx(GROWTH[3:, 1] / GROWTH[3, 1])
    assert "'Equal Weighted Returns -- Monthly'" in prices.notes[0]
    with pytest.raises(DataError, match="--returns"):
        load_prices(tmp_path / "library.zip")


def test_month_end_returns_with_total_loss_compound_to_positive_price():
    returns = pd.Series([0.1, -0.02, 0.01, -1.0], pd.date_range("2020-02-29", periods=4, freq="ME"))
    close = load_prices(returns, returns=True).close["asset"]
    assert close.index[0] == pd.Timestamp("2020-01-31")
    assert 0 < close.iloc[-1] < 1e-8


def test_delisting_return_compounds_with_last_return():
    frame = convert_to_long(RETURNS, "RET").assign(DLRET=[np.nan] * 59 + [-0.3])
    assert load_prices(frame, returns=True).close["B"].iloc[-1] == pytest.approx(
        0.7 * GROWTH[-1, 1]
    )


@pytest.mark.parametrize(
    ("frame", "options", "error", "cause"),
    [
        (100 * RETURNS, {"returns": "fraction"}, DataError, "--returns percent"),
        (abs(RETURNS) + 0.3, {"returns": True}, DataError, "could be per cent"),
        (50 + RETURNS, {"returns": True}, DataError, "Leave out --returns"),
        (1 + RETURNS, {"returns": True}, DataError, "--ratios"),
        (RETURNS, {"returns": "bp"}, SettingError, "percent or fraction"),
        (RETURNS, {"returns": True, "ratios": True}, SettingError, "not both"),
        (RETURNS, {"returns": True, "splits": "A:2020-01-01:2"}, SettingError, "is for prices"),
    ],
)
def test_invalid_returns_or_options_are_rejected(frame, options, error, cause):
    with pytest.raises(error, match=cause):
        load_prices(frame, **options)
