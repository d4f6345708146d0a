"""A benchmark mix whose parts come from other prices than the traded ones."""

import pandas as pd
import pytest

from btfolio.errors import DataError
from btfolio.feeds import load_prices
from btfolio.research import backtest

ALL_CLOSES = load_prices("us20", start="2019", end="2020").close
CLOSES = ALL_CLOSES.loc["2020":, ["KO", "PEP", "XOM"]]


def compute_mix_wealth(closes, weights):
    """Return the wealth of a daily rebalanced mix without costs, from the second bar on."""
    return (1 + closes.loc[CLOSES.index[1] :].pct_change().dropna() @ weights).prod()


def test_mix_of_index_file_and_asset_equals_pandas(tmp_path):
    ALL_CLOSES.JPM.to_csv(path := tmp_path / "bank.csv", sep=";", date_format="%y%m%d")
    index = load_prices("sp500-index").close.iloc[:, 0]
    closes = pd.concat([index, ALL_CLOSES.JPM, CLOSES.KO], axis=1, join="inner")
    options = dict(date_format="benchmark=%y%m%d", cost_bps=50)
    result = backtest("crp", CLOSES, benchmark=f"sp500-index:0.5,{path}:30%,ko:0.2", **options)
    assert result.benchmark_wealth == pytest.approx(compute_mix_wealth(closes, [0.5, 0.3, 0.2]))
    assert result.summary()["benchmark"] == "sp500-index:0.5,bank.csv:0.3,KO:0.2"
    assert path in result.run.inputs


def test_mix_of_prices_with_same_name_keeps_both():
    mix = {
        load_prices(ALL_CLOSES.JPM.rename("close")): 0.6,
        load_prices(ALL_CLOSES.AMD.rename("close")): 0.4,
    }
    expected = compute_mix_wealth(ALL_CLOSES[["JPM", "AMD"]], [0.6, 0.4])
    assert backtest("crp", CLOSES, benchmark=mix).benchmark_wealth == pytest.approx(expected)


def test_parts_are_converted_to_run_currency():
    fx_rates = pd.DataFrame({"EURUSD": ALL_CLOSES.PG / ALL_CLOSES.PG.iloc[0]})
    options = dict(currency="EUR", fx_rates=fx_rates, asset_currencies="USD")
    result = backtest("crp", CLOSES, benchmark="sp500-index:0.5,KO:0.5", **options)
    closes = load_prices("sp500-index").close.join(CLOSES.KO, how="right")
    expected = compute_mix_wealth(closes.div(fx_rates.EURUSD, axis=0).dropna(), [0.5, 0.5])
    assert result.benchmark_wealth == pytest.approx(expected)


def test_no_win_is_claimed_against_part_without_dividends():
    days = (CLOSES.index - CLOSES.index[0]).days
    for part in ("sp500-price-index", load_prices(CLOSES.KO.rename("I") / 1.03 ** (days / 365))):
        summary = backtest("crp", CLOSES, benchmark={part: 0.5, "XOM": 0.5}).summary()
        assert "total_return" in summary["failed_conditions"]


def test_each_part_must_cover_run():
    mix = {load_prices(ALL_CLOSES.JPM[:"2020-06"]): 0.5, "KO": 0.5}
    with pytest.raises(DataError, match="JPM runs from 2019-01-02 to 2020-06-30"):
        backtest("crp", CLOSES, benchmark=mix)
