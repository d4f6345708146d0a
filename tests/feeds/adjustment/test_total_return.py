"""Tests that a simulated market, written in each notation, loads with the same total returns."""

from fractions import Fraction
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from btfolio.errors import DataError, SettingError
from btfolio.feeds import load_prices


def simulate_stock(seed, bar_count=300, splits=2, dividends=4, volatility=0.012):
    """Return unadjusted bars rounded to cents, their events, and the `total` return index."""
    rng = np.random.default_rng(seed)
    days = pd.bdate_range("2021-01-04", periods=bar_count, name="date")
    split, payout = np.ones(bar_count), np.zeros(bar_count)
    split[rng.choice(np.arange(5, bar_count - 5, 7), splits, False)] = rng.choice(
        [2, 3, 1.5, 4, 0.5, 0.1], splits
    )
    payout[rng.choice(np.arange(3, bar_count - 5, 2), dividends, False)] = rng.uniform(0.005, 0.03)
    overnight_returns, intraday_returns = rng.normal(0, volatility, (2, bar_count)) * [[0.4], [0.9]]
    close = (
        200 * np.cumprod(np.exp(overnight_returns + intraday_returns) * (1 - payout) / split)
    ).round(2)
    previous_close = np.append(close[0], close[:-1]) / split
    dividend = (previous_close * payout).round(2)
    frame = pd.DataFrame(
        {"open": (close / np.exp(intraday_returns)).round(2), "close": close}, days
    )
    frame["volume"] = (1e6 * np.cumprod(split) * rng.uniform(0.7, 1.3, bar_count)).round()
    total = np.cumprod(close / (previous_close - dividend))
    factor = total / total[-1] * close[-1] / close
    later_split_factor = np.cumprod(split)[-1] / np.cumprod(split)
    return frame.assign(
        split=split,
        dividend=dividend,
        total=close * factor,
        factor=factor,
        later_split_factor=later_split_factor,
    )


def select_quotes(stock):
    return stock[["open", "close", "volume"]]


def select_quotes_and_events(stock):
    return select_quotes(stock).assign(dividend=stock.dividend, split=stock.split)


def format_split_ratio(ratio):
    return "" if ratio == 1 else f"{ratio * 2:g}:2" if ratio > 1 else f"1-for-{1 / ratio:g}"


NOTATIONS = {
    "events": select_quotes_and_events,
    "closes alone": lambda stock: select_quotes_and_events(stock)[["close", "dividend", "split"]],
    "blanks for no event": lambda stock: select_quotes_and_events(stock).replace(
        {"dividend": {0: None}, "split": {1: None}}
    ),
    "inverted splits": lambda stock: select_quotes_and_events(stock).assign(split=1 / stock.split),
    "splits in words": lambda stock: select_quotes_and_events(stock).assign(
        split=stock.split.map(format_split_ratio)
    ),
    "newest first, repeated": lambda stock: pd.concat([select_quotes_and_events(stock)[::-1]] * 2),
    "French": lambda stock: select_quotes(stock).assign(**{"Clôture ajustée": stock.total}),
    "Korean": lambda stock: select_quotes(stock).assign(수정종가=stock.total),
    "in brackets": lambda stock: select_quotes(stock).assign(**{"Close (adjusted)": stock.total}),
    "everything": lambda stock: select_quotes_and_events(stock).assign(
        adjClose=stock.total, ret=stock.total.pct_change()
    ),
    "adjusted for splits only": lambda stock: select_quotes_and_events(stock).assign(
        adj_close=stock.close / stock.later_split_factor
    ),
    "return": lambda stock: select_quotes(stock).assign(RET=stock.total.pct_change()),
    "per cent": lambda stock: select_quotes(stock).assign(pct_chg=100 * stock.total.pct_change()),
    "per cent signs": lambda stock: select_quotes(stock).assign(
        **{"Change %": stock.total.pct_change().map("{:.8%}".format, na_action="ignore")}
    ),
    "log return": lambda stock: select_quotes(stock).assign(log_return=np.log(stock.total).diff()),
    "change of price": lambda stock: select_quotes(stock).assign(
        change=stock.close - stock.close.shift() / stock.split + stock.dividend
    ),
    "previous close": lambda stock: select_quotes(stock).assign(
        pre_close=stock.close.shift() / stock.split - stock.dividend
    ),
    "raw previous close": lambda stock: select_quotes_and_events(stock).assign(
        prev_close=stock.close.shift()
    ),
    "multiplier": lambda stock: select_quotes(stock).assign(
        adj_factor=stock.factor / stock.factor.iloc[0]
    ),
    "divisor": lambda stock: select_quotes(stock).assign(**{"Adjustment Factor": 1 / stock.factor}),
    "CRSP": lambda stock: select_quotes(stock).assign(
        CFACPR=stock.later_split_factor, DIVAMT=stock.dividend
    ),
    "Compustat": lambda stock: select_quotes(stock).assign(
        ajexdi=stock.later_split_factor, trfd=stock.factor * stock.later_split_factor
    ),
    "already adjusted, with a factor": lambda stock: pd.DataFrame(
        {"close": stock.total, "factor": stock.factor}
    ),
    "already adjusted, with events": lambda stock: select_quotes_and_events(stock).assign(
        open=stock.open * stock.factor,
        close=stock.total,
        dividend=stock.dividend / stock.later_split_factor,
    ),
    "yfinance": lambda stock: pd.DataFrame(
        {
            "Close": stock.total,
            "Dividends": stock.dividend / stock.later_split_factor,
            "Stock Splits": stock.split.replace(1, 0),
        }
    ),
    "splits applied, dividends not": lambda stock: select_quotes_and_events(stock).assign(
        open=stock.open / stock.later_split_factor,
        close=stock.close / stock.later_split_factor,
        dividend=stock.dividend / stock.later_split_factor,
    ),
}


@cache
def simulate_market(seed):
    return {name: simulate_stock(10 * seed + index) for index, name in enumerate("ABC")}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("notation", NOTATIONS)
def test_every_notation_loads_expected_total_return(notation, seed, tmp_path):
    market = simulate_market(seed)
    frames = {name: NOTATIONS[notation](stock) for name, stock in market.items()}
    if seed % 2:
        pd.concat(frames, names=["ticker"]).to_csv(tmp_path / "long.csv")
    else:
        for name, frame in frames.items():
            frame.to_csv(tmp_path / f"{name}.csv")
    prices = load_prices(tmp_path)
    for name, expected in market.items():
        assert_allclose(prices.close[name], expected.total, rtol=1e-8)
        if prices.open is not None:
            assert_allclose(prices.open[name], expected.open * expected.factor, rtol=1e-8)
        if "with a factor" not in notation:
            assert_allclose(prices.as_traded[name], expected.close, rtol=1e-8)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("raw", [True, False])
def test_dividends_without_a_split_are_applied_once(seed, raw):
    stock = simulate_stock(seed, splits=0)
    frame = pd.DataFrame({"close": stock.close if raw else stock.total, "dividend": stock.dividend})
    assert load_prices(frame).close["asset"].to_numpy() == pytest.approx(stock.total)


def test_rounded_change_column_implies_events_without_adding_noise():
    stock = simulate_stock(0)
    close = load_prices(
        select_quotes(stock).assign(chg=(100 * stock.total.pct_change()).round(2))
    ).close
    assert close["asset"].to_numpy() == pytest.approx(stock.total, rel=3e-4)
    eventless_stock = simulate_stock(0, splits=0, dividends=0)
    frame = select_quotes(eventless_stock).assign(
        chg=(100 * eventless_stock.close.pct_change()).round(2)
    )
    assert load_prices(frame).close["asset"].tolist() == eventless_stock.close.tolist()


@pytest.mark.parametrize("missing", [[40], [41], [42], range(20, 280, 9), range(100, 160)])
def test_rows_missing_from_a_file_are_not_dividends(missing):
    stock = simulate_stock(1, splits=0, dividends=0)
    frame = (
        select_quotes(stock).assign(prev_close=stock.close.shift()).drop(stock.index[list(missing)])
    )
    assert load_prices(frame).close["asset"].tolist() == frame.close.tolist()


def test_inconsistent_return_column_is_ignored_with_note():
    stock = simulate_stock(2, splits=0, dividends=0)
    frame = select_quotes(stock).assign(ret=stock.close.pct_change().shift(-1))
    prices = load_prices(frame)
    assert prices.close["asset"].tolist() == stock.close.tolist()
    assert "not used" in prices.notes[-1]
    with pytest.raises(DataError, match="'ret' does not follow the closes"):
        load_prices(frame, columns={"return": "ret"})


def test_a_split_in_one_year_adjusts_the_files_of_earlier_years(tmp_path):
    stock = simulate_stock(3)
    for year, part in select_quotes_and_events(stock).assign(ticker="KO").groupby(stock.index.year):
        part.to_csv(tmp_path / f"{year}.csv")
    assert load_prices(tmp_path).close["KO"].to_numpy() == pytest.approx(stock.total)


def test_events_on_separate_rows_are_applied(tmp_path):
    stock = simulate_stock(4)
    lines = select_quotes(stock).to_csv().splitlines()
    lines += [f"{day:%Y-%m-%d},{paid} Dividend" for day, paid in stock.dividend.items() if paid]
    lines += [
        f"{day:%Y-%m-%d},{10 * n:g}:10 Stock Splits" for day, n in stock.split.items() if n != 1
    ]
    (tmp_path / "KO.csv").write_text("\n".join(lines))
    assert load_prices(tmp_path).close["KO"].to_numpy() == pytest.approx(stock.total)


def test_adjusted_close_with_unknown_header_requires_columns_option():
    stock = simulate_stock(5, splits=0)
    frame = select_quotes(stock).assign(
        Oikaistu=stock.total.round(2), Arvo=stock.close * 4e9, Keski=stock.open
    )
    with pytest.raises(DataError, match="--columns adj_close=Oikaistu"):
        load_prices(frame)
    for column, expected in (("Oikaistu", frame.Oikaistu), (None, stock.close)):
        prices = load_prices(frame, columns={"adj_close": column})
        assert prices.close["asset"].tolist() == expected.tolist()
    assert len(load_prices(frame.drop(columns="Oikaistu"))) == len(stock)


def test_repeated_annual_dividend_and_text_changes_cause_no_adjustment():
    stock = simulate_stock(6, splits=0, dividends=0)
    change = stock.close.diff().round(2).astype(object).mask(stock.close.diff().abs() < 0.3, "unch")
    prices = load_prices(select_quotes(stock).assign(Dividend=4.0, Change=change))
    assert prices.close["asset"].tolist() == stock.close.tolist()
    assert "'Dividend' does not follow the closes" in prices.notes[-1]


def test_dividend_above_price_is_rejected():
    frame = select_quotes_and_events(simulate_stock(6, splits=0))
    frame.iloc[9, frame.columns.get_loc("dividend")] = 5000
    with pytest.raises(DataError, match=r"dividend of 5000 on 2021-01-15.*dividend=none"):
        load_prices(frame)


@pytest.mark.parametrize("has_separate_row", [False, True])
@pytest.mark.parametrize("delisting_return", [-0.3, -1.0])
def test_delisting_return_is_included_in_wealth(delisting_return, has_separate_row):
    from btfolio.research import backtest

    days = pd.bdate_range("2021-01-04", periods=60, name="date")
    delisted = pd.DataFrame({"PERMNO": 1, "PRC": 20.0, "OPENPRC": 20.0, "DLRET": np.nan}, days[:21])
    delisted.loc[days[20], ["PRC", "DLRET"]] = (
        np.nan if has_separate_row else 20.0,
        delisting_return,
    )
    listed = pd.DataFrame({"PERMNO": 2, "PRC": 30.0, "OPENPRC": 30.0}, days)
    prices = load_prices(pd.concat([delisted, listed]))
    assert f"1 {delisting_return:+.0%} on 2021-02-01" in prices.notes[-1]
    for fill in ("open", "close"):
        assert backtest("market", prices, fill=fill).wealth == pytest.approx(
            1 + delisting_return / 2
        )


def make_unadjusted_split(ratio=2.0, seed=7):
    stock = select_quotes(simulate_stock(seed, splits=0, dividends=0))
    is_after_split = stock.index >= "2021-06-01"
    stock.loc[is_after_split, ["open", "close"]] = (
        stock.loc[is_after_split, ["open", "close"]] / ratio
    ).round(2)
    stock.loc[is_after_split, "volume"] *= ratio
    return stock


@pytest.mark.parametrize(
    ("ratio", "text"), [(2, "2"), (1.5, "1.5"), (3, "3"), (10, "10"), (0.5, "1/2"), (0.125, "1/8")]
)
@pytest.mark.parametrize("fields", [["close"], ["open", "close", "volume"]])
def test_unexplained_split_requires_splits_or_adjusted_option(ratio, text, fields):
    source = {"KO": make_unadjusted_split(ratio)[fields]}
    with pytest.raises(DataError, match=f"--split KO:2021-06-01:{text}\\..*--adjusted"):
        load_prices(source)
    adjusted_prices = load_prices(source, splits=f"ko:2021-06-01:{text}")
    assert adjusted_prices.close["KO"].pct_change().abs().max() < 0.06
    assert adjusted_prices.as_traded["KO"].tolist() == source["KO"].close.tolist()
    for options in ({"adjusted": True}, {"splits": {"KO": {"2021-06-01": 1}}}):
        prices = load_prices(source, **options)
        assert prices.close["KO"].tolist() == source["KO"].close.tolist()
        assert not any("look like" in note for note in prices.notes)
    assert len(load_prices(source, end="2021-05-31")) == 106


def add_volume_surge(stock):
    stock.loc["2021-06-01", "volume"] *= 8
    return stock


def make_drop_intraday(stock):
    stock.loc["2021-06-01", "open"] *= 2
    return stock


@pytest.mark.parametrize(
    "evidence",
    [
        add_volume_surge,
        make_drop_intraday,
        lambda stock: stock[["close"]].set_axis(["Adj Close"], axis=1),
        lambda stock: stock * 0.9871,
        lambda stock: stock.assign(split=1.0),
        lambda stock: stock.rename(columns={"close": "PRC"}).assign(RET=stock.close.pct_change()),
    ],
)
def test_price_drop_with_evidence_against_split_is_accepted(evidence):
    close = load_prices(evidence(make_unadjusted_split())).close
    assert close.pct_change().min().item() == pytest.approx(-0.5, abs=0.02)


def test_returns_derived_from_unadjusted_closes_do_not_explain_split():
    stock = make_unadjusted_split()
    with pytest.raises(DataError, match="2-for-1 split"):
        load_prices(stock.assign(Return=stock.close.pct_change()))


def test_misdated_split_raises_unless_splits_option_corrects_it():
    stock = make_unadjusted_split()
    frame = stock.assign(split=np.where(stock.index == "2021-05-28", 2.0, 1.0))
    with pytest.raises(DataError, match="asset:2021-06-01:2"):
        load_prices(frame)
    prices = load_prices(frame, splits=[("asset", "2021-06-01", 2)])
    assert prices.as_traded["asset"].tolist() == stock.close.tolist()


@pytest.mark.parametrize(
    ("split", "error", "cause"),
    [
        ("KO:2021-06-02:2", DataError, "first day at the new price"),
        ("KO:2021-06-01:1/2", DataError, "moves by -50%"),
        ("KO:2030-06-01:2", DataError, "run from 2021-01-04"),
        ("PEP:2021-06-01:2", SettingError, "Unknown asset"),
        ("KO:2021-06-01", SettingError, "ASSET:DATE:RATIO"),
        ("KO:2021-06-01:0", SettingError, "ASSET:DATE:RATIO"),
        ("KO:2021-06-01:2,KO:2021-06-01:3", SettingError, "two ratios"),
    ],
)
def test_invalid_splits_option_is_rejected(split, error, cause):
    with pytest.raises(error, match=cause):
        load_prices({"KO": make_unadjusted_split()}, splits=split)


def test_research_functions_accept_load_options():
    from btfolio.research import backtest, compare, sweep

    source, split = {"KO": make_unadjusted_split()}, "KO:2021-06-01:2"
    wealth = backtest("crp", load_prices(source, splits=split)).wealth
    assert backtest("crp", source, splits=split).wealth == wealth
    assert compare("crp", source, splits=split).wealth[0] == wealth
    assert sweep("crp", source, {"cost_bps": [0]}, splits=split).wealth[0] == pytest.approx(wealth)


@pytest.mark.parametrize("ratio", ["5/4", "4/3", "5/3", "5/2", "2/3", "2/5"])
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fields", [["close"], ["open", "close", "volume"]])
def test_fractional_split_requires_splits_option(ratio, seed, fields):
    source = {"KO": make_unadjusted_split(float(Fraction(ratio)), seed)[fields]}
    with pytest.raises(DataError, match=f"--split KO:2021-06-01:{ratio}\\."):
        load_prices(source)
    close = load_prices(source, splits=f"KO:2021-06-01:{ratio}").close["KO"]
    expected = simulate_stock(seed, splits=0, dividends=0).close
    assert (close / close.iloc[0]).tolist() == pytest.approx(
        list(expected / expected.iloc[0]), 1e-3
    )


def test_market_wide_fall_is_not_a_fractional_split():
    ratios = {"A": 1.25, "B": 1.1, "C": 1.12, "D": 1.15, "E": 1.08}
    source = {name: make_unadjusted_split(ratio)[["close"]] for name, ratio in ratios.items()}
    assert load_prices(source).close["A"].tolist() == source["A"].close.tolist()


def test_dividend_omitted_from_adjusted_close_is_added():
    stock = simulate_stock(3, splits=0)
    row = np.flatnonzero(stock.dividend)[1]
    factor = 1 - stock.dividend.iloc[row] / stock.close.iloc[row - 1]
    adjusted = stock.total / np.where(np.arange(len(stock)) < row, factor, 1)
    prices = load_prices(stock[["close", "dividend"]].assign(adj_close=adjusted))
    assert prices.close["asset"].to_numpy() == pytest.approx(stock.total)
    assert "1 omitted or repeated distribution" in prices.notes[-1]


def test_fall_after_halt_is_not_a_fractional_split():
    stock = make_unadjusted_split(1.25)[["close"]]
    stock = stock.drop(stock.loc["2021-05-10":"2021-05-31"].index)
    assert load_prices(stock).close["asset"].tolist() == stock.close.tolist()
