"""Tests of loading DataFrames: layouts, time zones, ratios and notes."""

import numpy as np
import pandas as pd
import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds import load_prices


def make_random_walks(bar_count=60, asset_count=3, seed=0, start=50):
    steps = np.random.default_rng(seed).normal(0, 0.01, (bar_count, asset_count))
    dates = pd.bdate_range("2024-02-26", periods=bar_count, name="date").as_unit("us")
    return pd.DataFrame(
        start * np.exp(steps.cumsum(0)), dates, [f"A{n}" for n in range(asset_count)]
    )


def make_closes_with_gaps(seed):
    close = make_random_walks(seed=seed)
    gaps = np.random.default_rng(seed).random(close.shape) < 0.2
    gaps[:, 0] = False
    return close.mask(gaps)


def make_bars(close):
    return pd.DataFrame({"Open": close * 0.999, "Close": close})


def convert_to_long(close):
    return close.melt(var_name="ticker", value_name="close", ignore_index=False).dropna()


def assert_frames_close(table, expected):
    pd.testing.assert_frame_equal(table, expected, check_freq=False, rtol=1e-12)


LAYOUTS = {
    "wide": lambda close: close,
    "newest first": lambda close: close[::-1],
    "shuffled": lambda close: close.reset_index().sample(frac=1, random_state=0),
    "text dates": lambda close: close.set_axis(close.index.strftime("%m/%d/%Y")),
    "date objects": lambda close: close.set_axis(close.index.date),
    "periods": lambda close: close.to_period("D"),
    "nullable": lambda close: close.astype("Float64"),
    "objects": lambda close: close.astype(object),
    "zoned": lambda close: close.tz_localize("Asia/Tokyo"),
    "winter time all year": lambda close: close.tz_localize("America/New_York").tz_convert(
        "Etc/GMT+5"
    ),
    "timestamped at the close": lambda close: close.shift(16, "h"),
    "long": lambda close: convert_to_long(close).reset_index(),
    "long, indexed": lambda close: (
        convert_to_long(close).set_index("ticker", append=True).swaplevel()
    ),
    "stacked": lambda close: pd.concat({name: close[name] for name in close}),
    "field above asset": lambda close: pd.concat({"Open": close, "Close": close}, axis=1),
    "asset above field": lambda close: pd.concat({n: make_bars(close[n]) for n in close}, axis=1),
    "dict of bars": lambda close: {name: make_bars(close[name].dropna()) for name in close},
    "dict of series": lambda close: {name: close[name].rename("x") for name in close},
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("reshape", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_with_gaps_loads_same_closes(reshape, seed):
    close = make_closes_with_gaps(seed)
    assert_frames_close(load_prices(reshape(close)).close, close)


def test_single_asset_uses_series_name_or_default():
    close = make_random_walks()["A0"]
    for name in ("A0", "stock", "LOW", "T"):
        assert load_prices(close.rename(name)).assets == load_prices({name: close}).assets == [name]
    assert (
        load_prices(close.rename(None)).assets == load_prices(make_bars(close)).assets == ["asset"]
    )


def test_input_frame_is_not_mutated_or_aliased():
    close = make_random_walks()
    prices = load_prices(close)
    assert_frames_close(close, make_random_walks())
    close.iloc[0, 0] = 1.0
    assert_frames_close(prices.close, make_random_walks())


def test_prices_instance_is_returned_or_sliced_by_date():
    prices = load_prices(make_random_walks())
    assert load_prices(prices) is prices
    assert len(load_prices(prices, start="2024-03", end="2024-03")) == 21
    with pytest.raises(SettingError, match="do not apply"):
        load_prices(prices, ratios=True)


@pytest.mark.parametrize(
    "source", [None, 5, [], {}, "", np.ones((3, 2)), [make_random_walks()]], ids=type
)
def test_unsupported_source_raises_setting_error(source):
    with pytest.raises(SettingError, match="Prices come from"):
        load_prices(source)


@pytest.mark.parametrize("joined", [False, True])
def test_daily_bars_from_three_zones_share_their_dates(joined):
    close = make_random_walks()
    zones = ("America/New_York", "Europe/London", "Asia/Tokyo")
    series_by_asset = {
        name: close[name].tz_localize(zone) for name, zone in zip(close, zones, strict=True)
    }
    source = pd.concat(series_by_asset, axis=1, sort=True) if joined else series_by_asset
    assert_frames_close(load_prices(source).close, close)


def test_a_market_that_closes_on_sunday_evenings_keeps_its_dates():
    close = make_random_walks().shift(-1, "D")
    assert_frames_close(load_prices(close.shift(17, "h")).close, close)


def test_intraday_bars_from_two_zones_are_aligned_in_utc():
    close = pd.Series([1.0, 2, 3], pd.date_range("2024-02-12 15:00", periods=3, freq="h", tz="UTC"))
    prices = load_prices({"A": close.tz_convert("America/New_York"), "B": close.tz_convert("CET")})
    assert list(prices.dates.hour) == [15, 16, 17]
    assert prices.close.notna().all(axis=None)
    assert "UTC" in prices.notes[0]


def test_repeated_hour_at_end_of_daylight_saving_is_kept():
    times = pd.date_range("2024-11-03", periods=5, freq="h", tz="America/New_York")
    assert len(load_prices(pd.Series([5.0, 6, 7, 8, 9], times))) == 5


def test_mixed_daily_and_intraday_bars_are_rejected():
    daily = make_random_walks()["A0"]
    hourly = daily.set_axis(pd.date_range("2024-02-26 09:00", periods=60, freq="h"))
    with pytest.raises(DataError, match="D has daily bars, but H has intraday"):
        load_prices({"D": daily, "H": hourly})


def test_opens_are_kept_only_if_every_asset_has_them():
    close = make_random_walks()
    prices = load_prices({"A": make_bars(close["A0"]), "B": close["A1"]})
    assert prices.open is None
    assert "none for B" in prices.notes[-1]


def test_an_open_of_zero_is_missing():
    frame = make_bars(make_random_walks()["A0"])
    frame.iloc[3, 0] = 0
    assert np.flatnonzero(load_prices(frame).open.isna()).tolist() == [3]


def test_unadjusted_opens_with_adjusted_closes_are_dropped():
    close = make_random_walks()["A0"]
    frame = make_bars(close).assign(High=close * 1.01, Low=close * 0.99, Close=close * 0.9)
    prices = load_prices(frame)
    assert prices.open is None
    assert "do not match" in prices.notes[-1]
    assert load_prices(frame.rename(columns={"Close": "Adj Close"})).open is None


@pytest.mark.parametrize("name", ["nyse-o", "tse", "djia"])
def test_ratios_load_only_with_ratios_option(name):
    close = load_prices(name).close
    ratios = (close / close.shift())[1:]
    for source in (ratios, ratios[:20], ratios.iloc[:, 0], (close / close.shift()).fillna(1)):
        with pytest.raises(DataError, match=r"--ratios.*ratios=True"):
            load_prices(source)
    for source in (ratios, close / close.shift(), ratios.reset_index(drop=True)):
        prices = load_prices(source, ratios=True)
        np.testing.assert_allclose(prices.close, close, rtol=1e-11)
        assert prices.nominal_dates or prices.dates.equals(close.index)


def test_late_listing_starts_one_bar_before_first_ratio():
    ratios = pd.DataFrame(
        {"A": [1.1, 1.0, 0.9], "B": [np.nan, np.nan, 1.2]}, make_random_walks(3).index
    )
    close = load_prices(ratios, ratios=True).close
    np.testing.assert_allclose(close, [[1, np.nan], [1.1, np.nan], [1.1, 1], [0.99, 1.2]])
    assert close.index[0] == pd.Timestamp("2024-02-23")


def test_prices_near_one_are_not_detected_as_ratios():
    for seed in range(40):
        assert len(load_prices(make_random_walks(40, 1 + seed % 3, seed, start=1))) == 40


def test_prices_as_ratios_and_returns_as_prices_are_rejected():
    with pytest.raises(DataError, match="leave out --ratios"):
        load_prices(make_random_walks(), ratios=True)
    with pytest.raises(DataError, match="If these are returns, give --returns"):
        load_prices(make_random_walks().pct_change())


def test_notes_stay_short_with_many_splits():
    close = make_random_walks(asset_count=500)
    close.iloc[30:] /= 4
    close.iloc[29, 0] = np.nan
    (note,) = load_prices(close).notes
    assert "A0 -7" in note
    assert "on 2024-04-08" in note
    assert "497 more" in note
    assert len(note) < 200
