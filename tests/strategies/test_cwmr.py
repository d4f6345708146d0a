from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, make_random_prices
from scipy.optimize import minimize

from btfolio.core.parameters import parse_value
from btfolio.errors import SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest

NAMES = {"cwmr": "cwmr", "ubah": "market", "ucrp": "crp"}
REFERENCE = pd.read_csv(Path(__file__).parents[1] / "reference" / "wealth.csv").fillna("")
ROWS = list(REFERENCE[REFERENCE.strategy.isin(NAMES)].itertuples())


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(map(str, row[1:5])))
def test_wealth_matches_reference(row):
    pairs = (pair.split("=") for pair in row.params.split(";") if pair)
    params = {key: parse_value(text) for key, text in pairs}
    # MSCI has a bar of equal relatives, on which the authors' code takes an arbitrary step.
    tolerance = 1e-3 if (params.get("form"), row.dataset) == ("journal", "msci") else 1e-6
    result = backtest(NAMES[row.strategy], row.dataset, cost_bps=row.cost_bps, **params)
    assert result.wealth == pytest.approx(row.wealth, rel=tolerance)


@pytest.mark.parametrize(
    ("data", "break_even", "delayed_wealth"),
    [("nyse-o", 35.7, 7.11e6), ("nyse-n", 10.6, 2.50e4), ("tse", 27.9, 18.5)],
)
def test_break_even_and_delayed_wealth_match_reference(data, break_even, delayed_wealth):
    result = backtest("cwmr", data)
    assert result.break_even_bps == pytest.approx(break_even, abs=0.05)
    assert result.sensitivity.simulate_delayed_wealth() == pytest.approx(delayed_wealth, rel=3e-3)


@pytest.mark.no_jit
def test_mean_update_matches_slsqp():
    """With phi = 0 the journal form is the nearest portfolio whose last return is at most eps."""
    x = np.array([1.05, 0.97, 1.01])
    prices = pd.DataFrame([np.ones(3), x], pd.bdate_range("2024-01-01", periods=2), list("abc"))
    constraints = [
        {"type": "eq", "fun": lambda b: b.sum() - 1},
        {"type": "ineq", "fun": lambda b: 1 - b @ x},
    ]
    expected = minimize(
        lambda b: ((b - 1 / 3) ** 2).sum(), np.ones(3) / 3, constraints=constraints, tol=1e-14
    )
    weights = backtest("cwmr", prices, form="journal", phi=0, eps=1.0).weights.iloc[-1]
    np.testing.assert_allclose(weights, expected.x, atol=1e-7)


@pytest.mark.parametrize("variant", ["var", "stdev"])
def test_wealth_is_independent_of_column_order(variant):
    prices = load_prices("nyse-o")
    shuffled = prices.select(list(np.random.default_rng(0).permutation(prices.assets)))
    wealth = backtest("cwmr", prices, variant=variant).wealth
    assert backtest("cwmr", shuffled, variant=variant).wealth == pytest.approx(wealth, rel=1e-9)


def test_confidence_is_equivalent_to_phi():
    prices = make_random_prices(volatility=0.3)
    by_phi = backtest("cwmr", prices, phi=1.6448536269514722, eps=0.0)
    assert backtest("cwmr", prices, confidence=0.95, eps=0.0).wealth == pytest.approx(by_phi.wealth)
    assert backtest("cwmr", prices, eps=0.0).wealth != pytest.approx(by_phi.wealth)


def test_sampling_is_seeded_and_matches_published_mean():
    prices = load_prices("tse")
    wealths = [backtest("cwmr", prices, sample=True, seed=seed).wealth for seed in range(50)]
    assert len(set(wealths)) == 50
    assert backtest("cwmr", prices, sample=True, seed=7).wealth == wealths[7]
    assert np.mean(wealths) == pytest.approx(318.58, rel=0.05)


@pytest.mark.parametrize(
    "params", [{}, {"variant": "stdev"}, {"form": "journal", "variant": "stdev"}]
)
@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize(
    ("closes", "wealth"),
    [
        ([[1], [2], [3]], 3),
        ([[1, 1], [2, 1]], 1.5),
        ([[5, 7, 9]] * 30, 1),
        ([[100, 100], [1, 100], [1, 100], [1, 100]], 0.505),
        ([[100, 100], [1, 1], [1, 1]], 0.01),
    ],
)
@pytest.mark.no_jit
def test_small_and_extreme_markets_give_expected_wealth(closes, wealth, path, params):
    prices = pd.DataFrame(closes, pd.bdate_range("2024-01-01", periods=len(closes)))
    result = backtest("cwmr", prices.add_prefix("A"), fill="close", **path, **params)
    assert result.wealth == pytest.approx(wealth, rel=1e-9)
    assert all(np.isfinite(v) for v in result.summary().values() if isinstance(v, float))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"variant": "variance"}, "var or stdev"),
        ({"phi": -1}, "at least 0"),
        ({"eps": float("nan")}, "eps must be a number"),
        ({"confidence": 95}, "below 1"),
        ({"phi": 1, "confidence": 0.9}, "not both"),
        ({"sample": "yes"}, "true or false"),
        ({"epsilon": 1}, "Did you mean 'eps'"),
        ({"lot": 0}, "above 0"),
        ({"trade_from": "03/04/2020"}, "2015-01-31"),
        ({"trade_from": "2030-01-01"}, "last bar is 2020-03-24"),
        ({"start": "2021-01-01"}, "runs from 2020-01-01"),
        ({"start": "2020-03-24"}, "two bars"),
        ({"fill": "open"}, "requires opening prices"),
        ({"cash": 0}, "above 0"),
        ({"assets": "A0,B"}, "Unknown asset 'B'"),
    ],
)
def test_invalid_parameters_raise_setting_error(params, message):
    with pytest.raises(SettingError, match=message):
        backtest("cwmr", make_random_prices(), **params)
