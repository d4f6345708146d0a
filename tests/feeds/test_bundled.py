import pytest

from btfolio.errors import SettingError
from btfolio.feeds import BENCHMARK_SETS, load_prices


@pytest.mark.parametrize(
    ("name", "periods", "assets", "market"),
    [
        ("nyse-o", 5651, 36, 14.49730828),
        ("nyse-n", 6431, 23, 18.05654798),
        ("tse", 1259, 88, 1.612917709),
        ("sp500", 1276, 25, 1.341643866),
        ("msci", 1043, 24, 0.9063524627),
        ("djia", 507, 30, 0.7643610323),
    ],
)
def test_benchmark_sets_match_reference_market_wealth(name, periods, assets, market):
    prices = load_prices(name.upper())
    assert name in BENCHMARK_SETS
    assert prices.nominal_dates
    assert "nominal" in prices.notes[0]
    assert prices.close.shape == (periods + 1, assets)
    assert (prices.close.iloc[0] == 1).all()
    assert prices.close.iloc[-1].mean() == pytest.approx(market, rel=1e-8)


def test_dated_sets_have_expected_assets_and_dates():
    us20, index, wmt = map(load_prices, ("us20", "sp500-index", "wmt"))
    assert us20.close.shape == (8313, 20)
    assert us20.dates.equals(index.dates)
    assert index.close.loc["2022-12-28"].to_dict() == {"SP500": 3783.22}
    assert wmt.assets == ["WMT"]
    assert not wmt.nominal_dates
    span = [str(day.date()) for day in (wmt.dates[0], wmt.trade_from, wmt.dates[-1])]
    assert span == ["1999-12-31", "2009-01-01", "2016-11-30"]


def test_unknown_data_set_error_suggests_closest_name():
    with pytest.raises(SettingError, match="Did you mean 'nyse-o'"):
        load_prices("nyse_o")


def test_directory_shadowed_by_bundled_name_adds_note(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "djia").mkdir()
    (tmp_path / "djia" / "KO.csv").write_text("Date,Close\n2024-02-12,60\n")
    assert "./djia" in load_prices("djia").notes[0]
    assert load_prices("./djia").assets == ["KO"]
