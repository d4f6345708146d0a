"""Tests that text files in varied formats load the same prices or raise a specific error."""

import gzip

import numpy as np
import pandas as pd
import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds import load_prices
from btfolio.feeds.tables import limits

DAYS = pd.to_datetime(["2024-02-12", "2024-02-13", "2024-03-01"])
CLEAN_CSV = "Date,AAA,BBB\n2024-02-12,9.5,995.25\n2024-02-13,9.75,1020.5\n2024-03-01,10,1003\n"
CLOSES = [[9.5, 995.25], [9.75, 1020.5], [10, 1003]]


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, name="KO.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return load_prices(tmp_path / name, **options)

    return load_text


def join_rows(header, *lines):
    return "\n".join([header, *lines]) + "\n"


def make_csv_with_dates(dates):
    return join_rows("Date,Close", *(f'"{date}",{10 + row}' for row, date in enumerate(dates)))


def quote_cells(text, separator):
    return "\n".join(separator.join(f'"{c}"' for c in line.split(",")) for line in text.split())


EQUIVALENT_FILES = {
    "old Mac line ends": CLEAN_CSV.replace("\n", "\r"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "spaces": CLEAN_CSV.replace(",", "  "),
    "quoted with tabs": quote_cells(CLEAN_CSV, "\t"),
    "quoted with spaces": quote_cells(CLEAN_CSV, ", "),
    "titles": 'sep=,\nMy prices; "draft"\nExported,2024-05-01\nRows,3\n\n' + CLEAN_CSV,
    "export date": "Date:,2024-05-01\n" + CLEAN_CSV.removeprefix("Date"),
    "group names": ",Cheap,Dear\n" + CLEAN_CSV,
    "units": CLEAN_CSV.replace("BBB\n", "BBB\n,USD,USD\n"),
    "footer": CLEAN_CSV + ",,\n  \nSource: my broker\n",
    "repeated headers": CLEAN_CSV + CLEAN_CSV,
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "no date header": CLEAN_CSV.removeprefix("Date"),
    "row numbers": "\n".join(f"{n - 1 if n else ''},{x}" for n, x in enumerate(CLEAN_CSV.split())),
    "remarks": CLEAN_CSV.replace("BBB", "BBB,Remark").replace("995.25", "995.25,checked"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ",").replace("10", "1.0", 1),
    "spaced thousands": CLEAN_CSV.replace("1020.5", "1\u202f020.5 USD").replace("1003", "€1'003"),
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_formatting_variants_load_same_prices(load_text, text):
    prices = load_text(text)
    assert (prices.assets, list(prices.dates)) == (["AAA", "BBB"], list(DAYS))
    assert prices.close.to_numpy().tolist() == CLOSES


@pytest.mark.parametrize(
    "date_format",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%Y/%m/%d", "%Y%m%d", "%Y%m%d%H%M%S"),
        *("%d %b %Y", "%b %d, %Y", "%A, %B %dth %Y", "%d%b%Y", "%Y-%b-%d", "%Y年%m月%d日"),
        *("%m/%d/%Y 4:00 PM", "%Y-%m-%dT05:00:00.000Z", "%Y-%m-%d 16:00:00 EST"),
    ],
)
def test_date_formats_are_detected(load_text, date_format):
    assert list(
        load_text(make_csv_with_dates(day.strftime(date_format) for day in DAYS)).dates
    ) == list(DAYS)


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Tokyo", "Europe/Paris"])
def test_unix_times_of_local_midnight_load_as_dates(load_text, per_second, zone):
    counts = [int(day.timestamp()) * per_second for day in DAYS.tz_localize(zone)]
    assert list(load_text(make_csv_with_dates(counts)).dates) == list(DAYS)


def test_other_formats_among_iso_dates_are_parsed(load_text):
    assert list(
        load_text(make_csv_with_dates(["2024-02-12", "2024/02/13", "1 Mar 2024"])).dates
    ) == list(DAYS)


@pytest.mark.parametrize("invalid_date", ["2024-02-30", "0024-02-13", "today"])
def test_invalid_date_among_iso_dates_is_rejected(load_text, invalid_date):
    with pytest.raises(DataError, match=f"'{invalid_date}' is not a date"):
        load_text(make_csv_with_dates(["2024-02-12", invalid_date, "2024-03-01"]))


def test_spreadsheet_serial_dates_and_months_are_parsed(load_text):
    assert list(load_text(make_csv_with_dates([45334, 45335, 45352])).dates) == list(DAYS)
    for months in (["2024-01", "2024-02"], [202401, 202402], ["Jan 2024", "Feb 2024"]):
        assert list(load_text(make_csv_with_dates(months)).dates) == list(
            pd.to_datetime(["2024-01-31", "2024-02-29"])
        )


@pytest.mark.parametrize(
    ("dates", "order", "second"),
    [
        (["01/02/2024", "01/03/2024"], "dmy", "2024-03-01"),
        (["01/02/2024", "01/03/2024"], "mdy", "2024-01-03"),
        (["24/02/12", "24/02/13"], "ymd", "2024-02-13"),
    ],
)
def test_ambiguous_dates_require_date_order(load_text, dates, order, second):
    with pytest.raises(DataError, match=f"--date-order {order}"):
        load_text(make_csv_with_dates(dates))
    assert load_text(make_csv_with_dates(dates), date_order=order).dates[1] == pd.Timestamp(second)


VENDORS = {
    "tiingo": join_rows(
        "date,close,high,low,open,volume,adjClose,adjHigh,adjLow,adjOpen,adjVolume,divCash",
        "2024-02-12T00:00:00.000Z,20,22,16,18,5,10,11,8,9,10,0",
        "2024-02-13T00:00:00.000Z,11,12,9,10,10,11,12,9,10,10,0",
    ),
    "polygon": join_rows(
        "v,vw,o,c,h,l,t,n",
        "10,9.5,9,10,11,8,1707714000000,3",
        "10,10.5,10,11,12,9,1707800400000,3",
    ),
    "crsp": join_rows(
        "date,TICKER,BIDLO,ASKHI,PRC,VOL,RET,CFACPR,OPENPRC",
        "20240212,KO,16,22,20,10,C,2,18",
        "20240213,KO,9,12,11,10,0.1,1,10",
    ),
    "alpha vantage": join_rows(
        "date,1. open,2. high,3. low,4. close,5. adjusted close,6. volume",
        "2024-02-13,10,12,9,11,11,10",
        "2024-02-12,18,22,16,20,10,10",
    ),
    "quantmod": join_rows(
        "Index KO.Open KO.High KO.Low KO.Close KO.Volume KO.Adjusted",
        "2024-02-12 18 22 16 20 10 10",
        "2024-02-13 10 12 9 11 10 11",
    ),
    "flattened levels": join_rows(
        "Date,Adj Close_KO,Close_KO,High_KO,Low_KO,Open_KO,Volume_KO",
        "2024-02-12,10,20,22,16,18,10",
        "2024-02-13,11,11,12,9,10,10",
    ),
    "german": join_rows(
        "Datum;Eröffnung;Hoch;Tief;Schlusskurs (EUR);Volumen",
        "12.02.2024;9,00;11,00;8,00;10,00;10",
        "13.02.2024;10,00;12,00;9,00;11,00;0,01K",
    ),
}


@pytest.mark.parametrize("text", VENDORS.values(), ids=VENDORS)
def test_vendor_formats_load_same_bars(load_text, text):
    prices = load_text(text)
    assert (prices.assets, list(prices.dates)) == (["KO"], list(DAYS[:2]))
    fields = (prices.open, prices.high, prices.low, prices.close, prices.volume)
    assert [table["KO"].tolist() for table in fields] == [
        [9, 10],
        [11, 12],
        [8, 9],
        [10, 11],
        [10, 10],
    ]


@pytest.mark.parametrize(
    "tickers",
    ["LOW,OPEN,C,T", "TIME,DAY,NAV,VOL", "7203,0700,600519,10107", "a,b,c,NA", "KO,PRC,GE,F"],
)
def test_tickers_resembling_headers_or_numbers_load_as_assets(load_text, tickers):
    wide = load_text(join_rows(f"Date,{tickers}", "20240212,1,2,3,4", "20240213,2,3,4,5"))
    lines = [f"2024-02-12,{ticker},{n}" for n, ticker in enumerate(tickers.split(","), 1)]
    long = load_text(join_rows("date,symbol,close", *lines))
    assert wide.assets == long.assets == tickers.split(",")
    assert wide.close.iloc[0].tolist() == long.close.iloc[0].tolist() == [1, 2, 3, 4]


def test_ticker_case_variants_merge_into_one_asset(load_text):
    lines = ("2024-02-12,ko ,10", "2024-02-13,KO,11", "2024-02-14,KO,12")
    assert load_text(join_rows("date,ticker,price", *lines)).close.to_dict("list") == {
        "KO": [10, 11, 12]
    }


@pytest.mark.parametrize("blank", ["", "NA", "n/a", "#N/A N/A", "-", "null", "."])
def test_missing_value_markers_load_as_nan(load_text, blank):
    close = load_text(CLEAN_CSV.replace("9.75", blank)).close
    assert close.isna().to_numpy().tolist() == [[False, False], [True, False], [False, False]]


@pytest.mark.parametrize(
    "text",
    [
        join_rows("Date,Time,Close", "02/13/2024,9:30,10", "02/13/2024,1:05 PM,11"),
        join_rows("<DATE>,<TIME>,<CLOSE>", "20240213,093000,10", "20240213,130500,11"),
        join_rows("time,close", "2024-02-13T09:30:00-05:00,10", "2024-02-13T13:05:00-05:00,11"),
        join_rows("Date,Time,KO", "2024-02-13,09:30,10", "2024-02-13,13:05,11"),
    ],
)
def test_intraday_bars_keep_their_times(load_text, text):
    prices = load_text(text)
    assert prices.assets == ["KO"]
    assert list(map(str, prices.dates)) == ["2024-02-13 09:30:00", "2024-02-13 13:05:00"]


@pytest.mark.parametrize(
    ("zone", "date_format"), [(None, None), ("America/New_York", None), (None, "%m/%d/%Y %I:%M %p")]
)
def test_large_intraday_file_keeps_local_times(load_text, zone, date_format):
    times = pd.date_range("2024-03-01", periods=31_000, freq="min", tz=zone)
    prices = load_text(pd.Series(5.0, times, name="Close").to_csv(date_format=date_format))
    assert list(prices.dates[::997]) == list(times.tz_localize(None)[::997])


INVALID_FILES = {
    "unquoted separator": (CLEAN_CSV.replace("1020.5", "1,020.5"), "no header"),
    "late unquoted separator": (
        CLEAN_CSV + CLEAN_CSV[13:] * 20 + "2024-03-04,1,2,3\n",
        "does not fit",
    ),
    "open quote": (CLEAN_CSV.replace("9.75", '"9.75'), "unmatched quote"),
    "mistyped first date": (
        CLEAN_CSV.replace("2024-02-12", "2024-O2-12"),
        "'2024-O2-12' is not a date",
    ),
    "mistyped first date, no date header": (
        CLEAN_CSV[4:].replace("2024-02-12", "x"),
        r"among 0 \(x\), AAA",
    ),
    "missing date": (CLEAN_CSV.replace("2024-02-13", ""), "9.75 has no date"),
    "total": (CLEAN_CSV + "Total,29.25,3018.75", "'Total' is not a date"),
    "mixed orders": (
        make_csv_with_dates(["13/02/2024", "14/02/2024", "02/15/2024"]),
        "'02/15/2024'",
    ),
    "spreadsheet error": (CLEAN_CSV.replace("9.75", "#REF!"), "AAA has '#REF!'.* on 2024-02-13"),
    "two decimal marks": (CLEAN_CSV.replace("9.75", '"9,75"'), "AAA has '9,75'"),
    "ambiguous comma": (
        join_rows("Date;KO", "2024-02-12;1,234", "2024-02-13;1,235"),
        "'1,234' could",
    ),
    "ambiguous point": (
        join_rows("Date;KO", "2024-02-12;995", "2024-02-13;1.020"),
        "'1.020' could",
    ),
    "no dates": (join_rows("AAA,BBB", "10,20", "11,21"), "no date column.*date=none.*--ratios"),
    "no ticker": (
        join_rows("date,ticker,close", "20240212,A,1", "20240212,B,1", "20240213,,1"),
        "ticker",
    ),
    "unknown ticker header": (
        join_rows("date,id,close", "20240212,A,1", "20240212,B,2"),
        "asset=NAME",
    ),
    "two closes": (CLEAN_CSV.replace("AAA,BBB", "Close,Close"), "two different columns"),
    "date column per asset": (
        join_rows("Date,A,Date,B", "2024-02-12,1,2024-02-13,2"),
        "date columns",
    ),
    "json": ('{"Note": "slow down"}', "JSON"),
}


@pytest.mark.parametrize(("text", "cause"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_error_names_file_and_cause(load_text, text, cause):
    with pytest.raises(DataError, match=rf"KO\.csv: .*{cause}"):
        load_text(text)


def test_ohlc_with_unknown_headers_requires_columns_option(load_text):
    close = 50 * np.exp(np.random.default_rng(1).normal(0, 0.01, 31).cumsum())
    ends = np.array([close[:-1], close[1:]])
    bars = {"Avaus": ends[0], "Ylin": ends.max(0) + 0.1, "Alin": ends.min(0), "Päätös": ends[1]}
    text = pd.DataFrame(bars, pd.bdate_range("2024-01-01", periods=30, name="Päivä")).to_csv()
    with pytest.raises(DataError, match=r"one asset's.*--columns"):
        load_text(text)
    prices = load_text(text, columns={"close": "päätös", "open": "Avaus"})
    assert prices.close["KO"].to_numpy() == pytest.approx(ends[1])
    assert prices.open["KO"].to_numpy() == pytest.approx(ends[0])


def test_date_column_none_loads_nominal_dates(load_text):
    prices = load_text(join_rows("AAA,BBB", "10,20", "11,21"), columns={"date": "none"})
    assert prices.nominal_dates
    assert prices.close.to_numpy().tolist() == [[10, 20], [11, 21]]


def test_invalid_options_are_rejected(load_text):
    with pytest.raises(DataError, match=r"no column 'Last' for close\. It has Date, AAA, BBB"):
        load_text(CLEAN_CSV, columns={"close": "Last"})
    with pytest.raises(SettingError, match="Did you mean 'close'"):
        load_text(CLEAN_CSV, columns={"clse": "AAA"})
    with pytest.raises(SettingError, match="dmy, mdy"):
        load_text(CLEAN_CSV, date_order="european")


def test_directory_merges_files_and_notes_skipped_files(tmp_path):
    lines = CLEAN_CSV.split()
    (tmp_path / "a.CSV").write_text(join_rows(lines[0], *lines[2:]))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(join_rows(*lines[:3]).encode()))
    for skipped_name in ("LICENSE-2.0.txt", ".hidden.csv", "~$a.xlsx", "CCC.xls"):
        (tmp_path / skipped_name).write_text("not prices")
    prices = load_prices(str(tmp_path))
    assert prices.close.to_numpy().tolist() == CLOSES
    assert prices.notes == ("Not read from the directory: CCC.xls.",)


def test_parquet_and_workbooks_match_csv(load_text, tmp_path):
    close = load_text(CLEAN_CSV).close
    close.to_parquet(tmp_path / "wide.parquet")
    close.to_excel(tmp_path / "wide.xlsx", startrow=2, startcol=1)
    with pd.ExcelWriter(tmp_path / "sheets.xlsx") as writer:
        pd.DataFrame({"About": ["my prices"]}).to_excel(writer, sheet_name="Notes", index=False)
        for name in close:
            close[name].rename("Close").to_excel(writer, sheet_name=name)
    pd.concat({"Open": close, "Close": close}, axis=1).to_excel(tmp_path / "levels.xlsx")
    for name in ("wide.parquet", "wide.xlsx", "sheets.xlsx", "levels.xlsx"):
        assert load_prices(tmp_path / name).close.equals(close), name


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.xls"])
def test_content_that_does_not_match_extension_is_rejected(load_text, name):
    with pytest.raises(DataError, match=name):
        load_text(CLEAN_CSV, name)


def test_missing_file_and_empty_directory_are_rejected(tmp_path):
    with pytest.raises(DataError, match="no price files"):
        load_prices(tmp_path)
    with pytest.raises(DataError, match="no file or directory"):
        load_prices(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("Date,Nestlé,Société Générale", "cp1252"),
        ("Päivä,Päätös,Sää", "utf-8"),
        ("Date,Nestlé,Société Générale", "utf-16"),
        ("Date,Nestlé,Société Générale", "utf-16-le"),
        ("日期,贵州茅台酒股份,中国平安保险集团", "gb18030"),
        ("日付,トヨタ自動車,ソニーグループ", "cp932"),
    ],
)
def test_encoding_is_detected(tmp_path, header, encoding):
    (tmp_path / "a.csv").write_text(CLEAN_CSV.replace("Date,AAA,BBB", header), encoding)
    close = load_prices(tmp_path).close
    assert (list(close), close.to_numpy().tolist()) == (header.split(",")[1:], CLOSES)


@pytest.mark.parametrize(
    "dates",
    [
        ["lun. 12 févr. 2024", "mar. 13 févr. 2024", "ven. 1er mars 2024"],
        ["12. Februar 2024", "13. Februar 2024", "1. März 2024"],
        ["12 de febrero de 2024", "13 de febrero de 2024", "1 de marzo de 2024"],
        ["12 lut 2024", "13 lut 2024", "1 mar 2024"],
        ["12 февраля 2024", "13 февраля 2024", "1 марта 2024"],
        ["2024년 2월 12일", "2024년 2월 13일", "2024년 3월 1일"],
    ],
)
def test_non_english_month_names_are_parsed(load_text, dates):
    assert list(load_text(make_csv_with_dates(dates)).dates) == list(DAYS)


@pytest.mark.parametrize("date_format", ["%y%m%d", "%d%m%y", "%d%m%Y", "%Y-day-%j"])
def test_undetected_format_requires_matching_date_format(load_text, date_format):
    text = make_csv_with_dates(DAYS.strftime(date_format))
    with pytest.raises(DataError, match="--date-format"):
        load_text(text)
    assert list(load_text(text, date_format=date_format).dates) == list(DAYS)
    with pytest.raises(DataError, match="does not fit the date format"):
        load_text(text, date_format="%Y/%m")
    with pytest.raises(SettingError, match="with a year"):
        load_text(text, date_format="dd/mm/yyyy")


@pytest.mark.parametrize(
    "row", ["2024-02-09,0,5", "2024-02-09,see note,5", "2024-02-30,4,5", "2024-02-08,4,5"]
)
def test_invalid_row_outside_period_is_skipped(load_text, row):
    text = CLEAN_CSV.replace("BBB\n", f"BBB\n2024-02-08,9.1,990\n{row}\n2024-02-10,9.2,991\n")
    with pytest.raises(DataError):
        load_text(text)
    assert load_text(text, start="2024-02-12").close.to_numpy().tolist() == CLOSES


@pytest.mark.parametrize(
    "non_prices", [np.random.default_rng(0).integers(5e5, 9e5, 30), [5930] * 30]
)
def test_volumes_and_codes_with_unknown_headers_are_rejected(load_text, non_prices):
    close = (54_000 * np.exp(np.random.default_rng(1).normal(0, 0.01, 30).cumsum())).round()
    days = pd.bdate_range("2024-01-01", periods=30, name="Päivä")
    text = pd.DataFrame({"Päätös": close, "Vaihto": non_prices}, days).to_csv()
    with pytest.raises(DataError, match=r"Vaihto looks like .*--columns"):
        load_text(text)
    assert load_text(text, columns={"close": "Päätös"}).assets == ["KO"]
    assert load_text(text, columns={"volume": None}).assets == ["Päätös", "Vaihto"]


def test_input_over_size_limits_is_rejected(load_text, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PRICES", 5)
    with pytest.raises(DataError, match="2 assets by 3 bars is over the limit"):
        load_text(CLEAN_CSV)
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    (tmp_path / "small.csv.gz").write_bytes(gzip.compress(CLEAN_CSV.encode() * 100))
    (tmp_path / "large.csv").write_text(CLEAN_CSV * 100)
    for name in ("small.csv.gz", "large.csv"):
        with pytest.raises(DataError, match="cannot be loaded at once"):
            load_prices(tmp_path / name)


@pytest.mark.parametrize("seconds", ["", "00"])
def test_compact_timestamps_keep_times_and_reject_invalid_hours(load_text, seconds):
    timestamps = [f"20240213{clock}{seconds}" for clock in ("0930", "1305", "2505")]
    dates = load_text(make_csv_with_dates(timestamps[:2])).dates
    assert list(map(str, dates)) == ["2024-02-13 09:30:00", "2024-02-13 13:05:00"]
    with pytest.raises(DataError, match="is not a date"):
        load_text(make_csv_with_dates(timestamps))
