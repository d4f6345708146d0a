"""`gtaa` and `dual-momentum`, against calculations in pandas."""

import numpy as np
import pandas as pd
import pytest
from markets import assert_same_curve

from btfolio.errors import SettingError
from btfolio.feeds import Prices, load_prices, load_rate
from btfolio.research import backtest, compare

PRICES = Prices(load_prices("us20", start="2005-03-10", end="2010-12-31").close)
MONTHLY = PRICES.close[~PRICES.dates.to_period("M").duplicated(keep="last")]
YEAR_RETURNS = MONTHLY.pct_change(12).dropna()


def assert_matches_weights(result, expected):
    """Assert the weights at each month-end, and the wealth that they give."""
    expected = expected.reindex(columns=result.weights.columns, fill_value=0).astype(float)
    assert result.weights.index[0] == expected.index[0]
    np.testing.assert_allclose(result.weights.loc[expected.index], expected, atol=1e-12)
    growth = 1 + (expected * MONTHLY.pct_change().shift(-1)).sum(axis=1)
    assert result.wealth == pytest.approx(growth.prod(), rel=1e-9)


@pytest.mark.parametrize(("months", "safe_asset"), [(10, None), (6, "KO")])
def test_gtaa_matches_pandas(months, safe_asset):
    risky = MONTHLY.drop(columns=safe_asset or [])
    expected = (risky > risky.rolling(months).mean())[months - 1 :] / risky.shape[1]
    if safe_asset:
        expected[safe_asset] = 1 - expected.sum(axis=1)
    result = backtest("gtaa", PRICES, months=months, safe_asset=safe_asset, fill="close")
    assert_matches_weights(result, expected)


def compute_bill_returns():
    bills = PRICES.with_bond(load_rate("tbill")).close["bond"]
    return bills[MONTHLY.index].pct_change(12).dropna()


@pytest.mark.parametrize("tested", ["best", "first"])
@pytest.mark.parametrize("hurdle", [None, "PG", "cash", 0.1])
def test_dual_momentum_matches_pandas(hurdle, tested):
    days = MONTHLY.index.to_series().diff(12).dt.days.dropna()
    hurdles = {
        None: compute_bill_returns(),
        "PG": YEAR_RETURNS["PG"],
        "cash": 0,
        0.1: 1.1 ** (days / 365.25) - 1,
    }
    risky = YEAR_RETURNS[["GE", "XOM"]]
    passes = (risky.max(axis=1) if tested == "best" else risky["GE"]) > hurdles[hurdle]
    assert 0 < passes.mean() < 1
    params = {"risky_assets": "GE,XOM", "safe_asset": "KO", "hurdle": hurdle, "tested": tested}
    result = backtest("dual-momentum", PRICES, fill="close", **params)
    assert_matches_weights(result, pd.get_dummies(risky.idxmax(axis=1).where(passes, "KO")))


def test_dual_momentum_starts_once_each_named_asset_has_the_lookback():
    close = PRICES.close.copy()
    close.loc[:"2006-06-12", "XOM"] = np.nan
    result = backtest("dual-momentum", Prices(close), risky_assets="GE,XOM", months=6)
    assert str(result.weights.index[0].date()) == "2006-12-29"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"tested": "first"}, "requires risky_assets"),
        ({"risky_assets": "GE,cash"}, "cannot include cash"),
        ({"safe_asset": "KO,PG"}, "one asset's name"),
        ({"hurdle": 2}, "a rate a year"),
    ],
)
def test_dual_momentum_rejects_invalid_parameters(params, message):
    with pytest.raises(SettingError, match=message):
        backtest("dual-momentum", PRICES, **params)


def test_gtaa_keeps_its_schedule_as_a_benchmark_a_sleeve_and_in_a_comparison():
    prices, options = PRICES.between(end="2006-12-31"), {"fill": "close"}
    expected = backtest("gtaa", prices, **options).equity
    assert_same_curve(
        backtest("crp", prices, benchmark="gtaa", **options).benchmark_equity, expected
    )
    blend = backtest("blend", prices, floor=0, strategies="gtaa", **options)
    assert_same_curve(blend.equity, expected)
    assert_same_curve(compare("crp,gtaa", prices, workers=1, **options).equity["gtaa"], expected)
