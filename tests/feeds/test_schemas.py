"""Tests that each kind of file is read by its own rules, whatever its tickers and formatting."""

import numpy as np
import pandas as pd
import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds import load_members, load_prices, load_rate
from btfolio.feeds.holdings import load_holdings
from btfolio.feeds.weights import load_allocation, load_weights

DAYS = pd.bdate_range("2024-01-15", periods=12, name="date")
TICKERS = "LOW OPEN VAR RET CASH NA DATE TIME CODE SYM VOL DIV NAV CHG CCY END TO C T KO GE F"
FORMATS = [
    {},
    {"sep": ";", "decimal": ","},
    {"sep": "\t", "lineterminator": "\r\n"},
    {"sep": "|", "lineterminator": "\r"},
]


@pytest.fixture
def write_table(tmp_path):
    def write_table(content, encoding="utf-8", **dialect):
        text = content if isinstance(content, str) else content.to_csv(**dialect)
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write_table


def melt_frame(frame, header):
    return frame.melt(var_name="ticker", value_name=header, ignore_index=False)


def convert_weights_to_frame(table):
    return pd.DataFrame(table.weights, pd.DatetimeIndex(table.times), table.assets)


@pytest.mark.parametrize("seed", range(60))
def test_tickers_resembling_headers_read_back_in_every_kind(write_table, seed):
    rng = np.random.default_rng(seed)
    tickers = rng.choice(TICKERS.split()[: 7 if seed % 2 else None], rng.integers(2, 8), False)
    tickers, dialect = tickers.tolist(), FORMATS[rng.integers(len(FORMATS))]
    title = "My table, exported today\n\n" * int(rng.integers(2))

    def save(frame, **options):
        return write_table(title + frame.to_csv(**dialect, **options))

    def assert_same(actual, expected):
        assert list(actual.columns) == tickers
        assert list(actual.index[-len(DAYS) :]) == list(DAYS)
        np.testing.assert_allclose(actual[-len(DAYS) :], expected, rtol=1e-9)

    returns = pd.DataFrame(rng.normal(0, 0.01, (len(DAYS), len(tickers))), DAYS, tickers).round(5)
    growth = (1 + returns).cumprod()
    closes = (growth * rng.uniform(20, 200, len(tickers))).round(4)
    weights = pd.DataFrame(rng.dirichlet(np.ones(len(tickers)), len(DAYS)), DAYS, tickers)
    weights = (0.99 * weights).round(5)
    for frame in (closes, melt_frame(closes, "close")):
        assert_same(load_prices(save(frame)).close, closes)
    for frame in (returns, melt_frame(returns, "ret")):
        assert_same(load_prices(save(frame), returns="fraction").close, growth)
    for frame in (weights, melt_frame(weights, "weight"), weights.T.rename_axis("asset")):
        assert_same(convert_weights_to_frame(load_weights(save(frame))), weights)

    allocation = weights.iloc[0].rename("weight").rename_axis("asset")
    for header in (True, False):
        assert load_allocation(save(allocation, header=header)) == allocation.to_dict()
    shares = pd.Series([*range(1, len(tickers) + 1), 0.25], [*tickers, "cash"], name="shares")
    assert load_holdings(save(shares.rename_axis("asset"))).to_dict() == shares.to_dict()
    intervals = pd.DataFrame({"ticker": tickers, "start_date": DAYS[0], "end_date": None})
    snapshots = pd.DataFrame({"tickers": ",".join(tickers)}, DAYS).reset_index()
    for frame in (intervals, snapshots, melt_frame(weights, "w")["ticker"].reset_index()):
        members = load_members(save(frame, index=False))
        assert list(members.tickers) == tickers
        assert set(members.starts) == {DAYS[0].to_datetime64()}


@pytest.mark.parametrize("change_case", [str, str.lower])
def test_large_table_of_returns_keeps_all_tickers(write_table, change_case):
    tickers = ["VAR", "LOW", "PRC", "RET", *(f"T{number}" for number in range(329))]
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (12, 333)), DAYS, tickers)
    prices = load_prices(write_table(change_case(returns.to_csv())), returns=True)
    assert prices.assets == list(map(change_case, tickers))


def test_assets_named_like_fields_require_asset_header_option(write_table):
    path = write_table("date,Close,Volume,Price\n2024-01-15,1.5,2.5,3.5\n")
    assert load_prices(path, columns={"asset": "header"}).assets == ["Close", "Volume", "Price"]
    path = write_table("date,Low,Open\n2024-01-15,1.5,2.5\n")
    with pytest.raises(DataError, match="--columns asset=header"):
        load_prices(path)
    assert load_prices(path, columns={"asset": "header"}).assets == ["Low", "Open"]


def test_weights_are_read_from_weight_column_beside_returns(write_table):
    path = write_table("date,ticker,weight,return\n2024-01-15,A,0.6,0.01\n2024-01-15,B,0.4,0.02\n")
    assert load_weights(path).weights.tolist() == [[0.6, 0.4]]
    assert load_weights(path, columns={"weight": "return"}).weights.tolist() == [[0.01, 0.02]]


def test_ambiguous_weight_column_requires_columns_option(write_table):
    path = write_table("date,ticker,w,score\n2024-01-15,A,0.6,0.1\n2024-01-15,B,0.4,0.2\n")
    with pytest.raises(DataError, match=r"--columns weights\.weight=NAME.*--kind weights"):
        load_weights(path)
    assert load_weights(path, columns={"weights.weight": "w"}).weights.tolist() == [[0.6, 0.4]]


def test_weights_with_numeric_identifiers_require_asset_column(write_table):
    path = write_table("date,id,weight\n2024-01-15,101,0.6\n2024-01-15,102,0.4\n")
    with pytest.raises(DataError, match=r"--columns weights\.asset=NAME"):
        load_weights(path)
    assert load_weights(path, columns={"asset": "id"}).assets == ["101", "102"]


def test_rows_of_several_models_require_filter(write_table):
    path = write_table("date,model,ticker,weight\n2024-01-15,fast,A,0.6\n2024-01-15,slow,A,0.4\n")
    with pytest.raises(DataError, match=r"--filter weights\.model=fast"):
        load_weights(path)
    assert load_weights(path, filters={"weights.model": "fast"}).weights.tolist() == [[0.6]]
    with pytest.raises(DataError, match="no row matches"):
        load_weights(path, filters={"model": "other"})


@pytest.mark.parametrize(
    ("header", "value", "advice", "options", "expected"),
    [
        ("EONIA", 0.05, "--rate-unit percent", {"unit": "percent"}, 0.0005),
        ("rate", 0.155, "--rate-unit fraction", {"unit": "fraction"}, 0.155),
        ("rate", 0.5, "--rate-unit percent", {"unit": "percent"}, 0.005),
        ("rf", 0.0001, "--rate-period day", {"period": "day"}, 1.0001**252 - 1),
        ("RF", 0.0004, "--rate-period year", {"period": "year"}, 0.0004),
        ("one,three", "2.5,3.5", "--rate-column NAME", {"column": "three"}, 0.035),
    ],
)
def test_ambiguous_rates_require_advised_option(
    write_table, header, value, advice, options, expected
):
    path = write_table(f"date,{header}\n" + "".join(f"{day:%F},{value}\n" for day in DAYS))
    with pytest.raises(DataError, match=advice) as exception_info:
        load_rate(path)
    assert "price" not in str(exception_info.value).replace(str(path), "")
    assert load_rate(path, **options).rates == pytest.approx(expected)


def test_rate_options_are_rejected_without_table_or_against_percent_signs(write_table):
    with pytest.raises(DataError, match="unit='percent' is for a file"):
        load_rate(0.02, unit="percent")
    with pytest.raises(DataError, match="contradict"):
        load_rate(write_table("date,rate\n2024-01-15,2%\n"), unit="fraction")
    with pytest.raises(SettingError, match="Unknown rate period"):
        load_rate(write_table("date,rate\n2024-01-15,2%\n"), period="annum")


def test_unrecognized_dates_of_rates_require_date_format(write_table):
    path = write_table("date,rate\n2024-day-015,2.5\n2024-day-016,2.6\n")
    with pytest.raises(DataError, match="--date-format rates=%"):
        load_rate(path)
    assert list(load_rate(path, date_format="%Y-day-%j").dates) == list(DAYS[:2])


def test_list_of_changes_is_not_read_as_snapshots(write_table):
    path = write_table("date,ticker\n2024-01-15,A\n2024-01-16,B\n")
    with pytest.raises(DataError, match=r"list of changes.*--columns members\.date=NAME"):
        load_members(path)
    assert load_members(path, columns={"members.date": "date"}).ends[0] == DAYS[1]


def test_member_that_returns_gets_second_interval(write_table):
    members = load_members(
        write_table("date,tickers\n2024-01-15,A|B\n2024-01-16,A\n2024-01-17,A|B\n")
    )
    assert list(members.tickers) == ["A", "B", "B"]
    assert list(members.starts) == list(DAYS[[0, 0, 2]])


def test_unknown_member_headers_require_columns_option(write_table):
    path = write_table("Titel,Ein,Aus\nA,2024-01-15,\n")
    with pytest.raises(DataError, match=r"--columns members\.asset=NAME"):
        load_members(path)
    members = load_members(path, columns={"asset": "Titel", "start": "Ein", "end": "Aus"})
    assert (list(members.tickers), list(members.starts)) == (["A"], [DAYS[0]])


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("Żywiec,Śnieżka Łódź", "cp1250"),
        ("Газпром,Сбербанк", "cp1251"),
        ("Şişecam,Doğuş Otomotiv", "cp1254"),
        ("台積電,鴻海精密", "big5"),
    ],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_legacy_encodings_load_exact_names(write_table, names, encoding, is_named):
    path = write_table(pd.DataFrame(10.25, DAYS, names.split(",")), encoding)
    assert load_prices(path, encoding=encoding if is_named else None).assets == names.split(",")


def test_undetected_encoding_requires_encoding_option(write_table):
    path = write_table(
        melt_frame(pd.DataFrame(10.25, DAYS, ["A", "B", "Nestlé"]), "close"), "cp1252"
    )
    with pytest.raises(DataError, match="--encoding cp1252"):
        load_prices(path)
    assert load_prices(path, encoding="cp1252").assets == ["A", "B", "Nestlé"]
    with pytest.raises(SettingError, match="no codec"):
        load_prices(path, encoding="klingon")


def test_labelled_header_rows_give_names_and_currency(write_table):
    prices = load_prices(
        write_table("Name,ALPHA,BETA\nCode,1(P),2(P)\nCURRENCY,U$,U$\n2024-01-15,1.5,2\n")
    )
    assert (prices.assets, prices.currency) == (["ALPHA", "BETA"], "USD")


def test_zero_prices_without_volume_are_missing(write_table):
    text = "date,open,close,volume\n2024-01-15,9,9.5,7\n2024-01-16,0,0,0\n2024-01-17,9,9.6,7\n"
    assert list(load_prices(write_table(text)).dates) == list(DAYS[[0, 2]])
    with pytest.raises(DataError, match="has 0 for its close"):
        load_prices(write_table(text.replace("0,0,0", "0,0,5")))


def test_named_columns_win_over_adjusted_ones(write_table):
    path = write_table(
        "date,first,close,adj open,adj close,ret\n"
        "2024-01-15,19,20,1,20,\n2024-01-16,10.5,11,1,11,0.1\n2024-01-17,11,12.1,1,12.1,0.1\n"
        "2024-01-18,12,13.31,1,13.31,0.1\n"
    )
    assert load_prices(path, columns={"open": "first"}).open["table"].iloc[0] == 19
    assert load_prices(path, columns={"return": "ret"}).close["table"].iloc[0] == pytest.approx(10)


def test_quoted_yield_uses_close_and_file_name(tmp_path):
    (tmp_path / "IRX.csv").write_text("Date,Open,Close,Volume\n2024-01-15,5.1,5.2,0\n")
    assert load_rate(tmp_path / "IRX.csv").rates == pytest.approx(0.052)
    (tmp_path / "DTB3.csv").write_text("DATE,VALUE\n2024-01-15,0.05\n")
    expected = (1 - 0.0005 * 91 / 360) ** (-365 / 91) - 1
    assert load_rate(tmp_path / "DTB3.csv").rates == pytest.approx(expected)


def test_undetected_date_column_requires_columns_option(write_table):
    path = write_table("stamp,A\n45306,0.5\n45307,0.6\n")
    with pytest.raises(DataError, match=r"--columns weights\.date=NAME"):
        load_weights(path)
    assert list(load_weights(path, columns={"weights.date": "stamp"}).times) == list(DAYS[:2])


def test_zone_and_clock_formats_give_same_times(write_table):
    for first, second in (
        ("15.01.2024 13:30:00.000 GMT+0200", "15.01.2024 14:30:00.000 GMT+0200"),
        ("Jan 15 2024 1:30 PM", "Jan 15 2024 2:30pm"),
        ("2024-01-15T13:30:00+02", "2024-01-15T14:30:00+02"),
    ):
        dates = load_prices(write_table(f"date,close\n{first},1.5\n{second},1.6\n")).dates
        assert list(map(str, dates)) == ["2024-01-15 13:30:00", "2024-01-15 14:30:00"]
