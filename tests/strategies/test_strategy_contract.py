"""Tests of the contract of every registered strategy, with its defaults and in each variant."""

from dataclasses import dataclass, field

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)
from rule_helpers import compute_weights

from btfolio.errors import SettingError
from btfolio.feeds import Prices, add_feeds
from btfolio.research import backtest
from btfolio.strategies import registered
from btfolio.strategies.registry import build_catalogue

VARIANTS = {
    "anticor": [{"drift": True, "window": 6}],
    "bnn": [{"neighbours": 4, "window": 2}],
    "corn": [{"variant": "uniform"}, {"variant": "top-k"}],
    "cwmr": [{"variant": "stdev", "sample": True}, {"form": "journal"}],
    "dual-momentum": [{"rebalance": "every-bar"}],
    "grw": [{"sigma": 0.1}],
    "gtaa": [{"rebalance": "every-bar"}],
    "olmar": [{"variant": 2}],
    "ons": [{"eta": 0.2}],
    "pamr": [{"variant": 1, "c": 5}, {"variant": 2}],
    "rank": [{"top": 2, "weighting": "inverse-volatility", "window": 5}],
    "tco": [{"variant": 2}],
}
SHORT_WINDOWS = {"inverse-volatility": {"window": 5}, "momentum": {"window": 5, "skip": 1}}
SHORT_WINDOWS |= {
    name: {"window": 8} for name in ("min-variance", "risk-parity", "hrp", "max-sharpe")
}
SHORT_WINDOWS["eiie"] = {"window": 4, "steps": 10}
SHORT_LOOKBACKS = {"rank": {"lookbacks": 1}, "gtaa": {"months": 2}, "dual-momentum": {"months": 1}}
BARS, TRAINING_BARS, TWO_MONTHS = 70, 300, 45


@dataclass
class Case:
    name: str
    params: dict = field(default_factory=dict)

    def __str__(self):
        return ",".join([self.name, *(f"{key}={value}" for key, value in self.params.items())])

    @property
    def strategy(self):
        return registered()[self.name]

    @property
    def training_bars(self):
        if self.name in (*SHORT_LOOKBACKS, "eiie"):
            return TWO_MONTHS
        return TRAINING_BARS if self.strategy.needs_bond else 0

    @property
    def may_hold_cash(self):
        return self.name in ("gtaa", "dual-momentum", "eiie", "max-sharpe")

    def make_prices(self, assets=4, **shape):
        """Return random prices; for a bond/stock strategy, one stock with training bars."""
        assets = 1 if self.strategy.needs_bond else assets
        return make_random_prices(assets, self.training_bars + BARS, **shape)

    def make_ragged_prices(self):
        """Return prices with gaps; a bond/stock strategy's stock halts, delists and relists."""
        if not self.strategy.needs_bond:
            return make_ragged_prices(bars=BARS)
        prices = self.make_prices().with_bond()
        close = prices.close.copy()
        close.iloc[self.training_bars + np.r_[8, 20:23, 40:55], 0] = np.nan
        return Prices(close, bond_rate=prices.bond_rate)

    def build_params(self, prices):
        start = {"trade_from": prices.dates[self.training_bars]} if self.training_bars else {}
        return self.params | start

    def run_backtest(self, prices, **options):
        return backtest(self.name, prices, **self.build_params(prices) | options)

    def compute_decisions(self, prices, **options):
        return get_decisions(self.run_backtest(prices, **options))


def get_decisions(result):
    """Return the rule's targets. On `hold` rows, `result.weights` has the holdings instead."""
    targets, reported = result.decisions.targets, result.weights
    return pd.DataFrame(
        targets.weights[targets.first_row :][: len(reported)], reported.index, reported.columns
    )


CASES = [
    Case(name, (SHORT_WINDOWS | SHORT_LOOKBACKS).get(name, {}) | variant)
    for name in registered()
    if name not in ("policy", "replay")  # they require an input, and have their own test files
    for variant in [{}, *VARIANTS.get(name, [])]
]
parametrize_cases = pytest.mark.parametrize("case", CASES, ids=str)
parametrize_causal_cases = pytest.mark.parametrize(
    "case", [case for case in CASES if not case.strategy.hindsight], ids=str
)


def assert_fully_invested(case, weights):
    """Assert long weights that sum to 1, or to at most 1 for a strategy that may hold cash."""
    assert (weights.to_numpy() >= 0).all()
    totals = weights.sum(axis=1)
    np.testing.assert_allclose(totals.clip(lower=1) if case.may_hold_cash else totals, 1, atol=1e-9)


@parametrize_cases
@pytest.mark.parametrize("volatility", [1e-9, 0.03, 1.0])
def test_weights_are_valid_at_low_and_high_volatility(case, volatility):
    result = case.run_backtest(case.make_prices(assets=9, volatility=volatility), cost_bps=5)
    assert_fully_invested(case, result.weights)
    assert 0 < result.wealth < np.inf


@parametrize_causal_cases
def test_future_bars_do_not_change_decisions(case):
    prices = case.make_prices()
    full = case.compute_decisions(prices, cost_bps=5)
    for cutoff_row in (
        case.training_bars + 3 + SHORT_WINDOWS.get(case.name, {}).get("window", 0),
        case.training_bars + 40,
    ):
        perturbed_close = prices.close.copy()
        perturbed_close.iloc[cutoff_row:] *= case.make_prices(seed=1).close.iloc[cutoff_row:] / 100
        for close in (perturbed_close, perturbed_close[:cutoff_row]):
            prefix = case.compute_decisions(Prices(close), cost_bps=5).loc[
                : prices.dates[cutoff_row - 1]
            ]
            np.testing.assert_array_equal(prefix, full[: len(prefix)])


@parametrize_causal_cases
def test_streaming_decisions_match_block_decisions(case):
    prices = case.make_prices().with_bond() if case.strategy.needs_bond else case.make_prices()
    cerebro = bt.Cerebro(preload=False, stdstats=False)
    add_feeds(cerebro, prices)
    streamed = run_strategy(cerebro, case.strategy, **case.build_params(prices))
    # Bit-identical: block sizes depend on elapsed time, and must not affect a result.
    # Only what a rule reads from two brokers' accounts may differ, by their rounding.
    tolerance = 1e-12 * case.strategy.needs_account
    np.testing.assert_allclose(
        streamed.decisions(), case.compute_decisions(prices), rtol=0, atol=tolerance
    )


@parametrize_cases
@pytest.mark.parametrize("fill", ["close", "open", "next-close"])
def test_engines_agree(case, fill):
    prices = case.make_prices(opens=True)
    array, *cerebro_results = (
        case.run_backtest(prices, fill=fill, cost_bps=10, **path) for path in ENGINE_OPTIONS
    )
    for cerebro_result in cerebro_results:
        assert cerebro_result.rejected_orders == 0
        assert_same_curve(cerebro_result.equity, array.equity)


@parametrize_cases
def test_ragged_prices_give_valid_weights_in_every_engine(case):
    prices = case.make_ragged_prices()
    array, *cerebro_results = (
        case.run_backtest(prices, cost_bps=10, **path) for path in ENGINE_OPTIONS
    )
    targets = get_decisions(array)
    # With a later fill, a sleeve of `blend` that holds can have cash from a late sale.
    assert_fully_invested(case, case.compute_decisions(prices, cost_bps=10, fill="close"))
    unlisted = prices.close.ffill(limit=10).isna().loc[targets.index].to_numpy()
    assert unlisted.any()
    assert (targets.to_numpy()[unlisted] == 0).all()
    for cerebro_result in cerebro_results:
        assert_same_curve(cerebro_result.equity, array.equity)


@parametrize_causal_cases
@pytest.mark.no_jit
def test_late_listing_does_not_change_earlier_decisions(case):
    listing = case.training_bars + 20
    full = case.make_prices().with_bond() if case.strategy.needs_bond else case.make_prices()
    close = full.close.copy()
    close.iloc[:listing, 0] = np.nan
    late = case.compute_decisions(Prices(close, bond_rate=full.bond_rate)).loc[
        : close.index[listing - 1]
    ]
    assert (late["A0"] == 0).all()
    if case.strategy.needs_bond:
        assert (late["bond"] == 1).all()
    else:
        without = case.compute_decisions(full.select(full.assets[1:]))
        tolerance = 1e-12 * case.strategy.needs_account  # a wider account sums in another order
        without = without.loc[: close.index[listing - 1]]
        np.testing.assert_allclose(late[without.columns], without, rtol=0, atol=tolerance)


@parametrize_cases
@pytest.mark.no_jit
def test_single_asset_is_fully_invested(case):
    prices = case.make_prices(assets=1)
    result = case.run_backtest(prices)
    assert_fully_invested(case, result.weights)
    if not (case.strategy.needs_bond or case.may_hold_cash):
        close = prices.close["A0"]
        assert result.wealth == pytest.approx(close.iloc[-1] / close.iloc[result.first + 1])


@parametrize_cases
def test_flat_prices_keep_wealth_at_one(case):
    bond = {"bond_rate": 0.0} if case.strategy.needs_bond else {}
    result = case.run_backtest(case.make_prices(volatility=0), **bond)
    assert_fully_invested(case, result.weights)
    assert result.wealth == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("case", [case for case in CASES if not case.strategy.needs_bond], ids=str)
def test_decisions_are_independent_of_price_scale(case):
    """Assets that differ only in their unit of price are treated as identical ones are."""
    close = case.make_prices(assets=1).close["A0"]
    same = Prices(pd.DataFrame({"A": close, "B": close, "C": close}))
    scaled = Prices(same.close * [1, 3.3, 0.007])
    np.testing.assert_allclose(
        case.compute_decisions(scaled), case.compute_decisions(same), atol=1e-9
    )


@parametrize_cases
def test_same_seed_gives_same_decisions(case):
    prices = case.make_prices()
    expected = case.compute_decisions(prices, seed=7)
    case.run_backtest(prices, seed=8)
    np.testing.assert_array_equal(case.compute_decisions(prices, seed=7), expected)


@pytest.mark.parametrize("entry", build_catalogue(), ids=lambda entry: entry["name"])
def test_strategy_is_documented_and_rejects_nan_parameters(entry):
    assert entry["summary"].endswith(".")
    assert entry["source"]
    strategy = registered()[entry["name"]]
    for key, default in entry["params"].items():
        strategy.create_standalone(**{key: default})
        with pytest.raises(SettingError, match=key):
            strategy.create_standalone(**{key: float("nan")})


@pytest.mark.parametrize("name", ["anticor", "anticor2", "m0", "bnn", "bk", "corn"])
def test_ties_on_a_coarse_price_grid_do_not_depend_on_the_unit_of_price(name):
    ticks = np.random.default_rng(0).integers(-1, 2, (150, 5)).cumsum(axis=0) + 60
    close = pd.DataFrame(ticks / 8, pd.bdate_range("2020-01-01", periods=150))
    rescaled = Prices(close * [0.1, 3.3, 7, 1.7, 0.03])
    np.testing.assert_allclose(
        compute_weights(name, rescaled), compute_weights(name, Prices(close)), atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("up", {"samples": 10**7}, "too much memory for 20 assets; use at most 2500000"),
        ("bk", {"window": 10**6}, "window must be a whole number from 1 to 30"),
        ("bnn", {"levels": 1}, "levels must be a whole number from 2"),
        ("anticor", {"window": 5, "min_window": 6}, "min_window must not be above window"),
        ("olmar", {"variant": 3}, "variant must be"),
    ],
)
def test_invalid_parameters_raise_setting_error(name, params, message):
    with pytest.raises(SettingError, match=message):
        backtest(name, make_random_prices(20), **params)
