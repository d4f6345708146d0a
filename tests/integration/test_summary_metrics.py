"""Each value that a summary reports is confirmed by rerunning the backtest with that setting."""

import numpy as np
import pandas as pd
import pytest
from markets import make_irregular_prices, make_random_prices

from btfolio.feeds import Prices
from btfolio.formats import format_break_even
from btfolio.research import backtest
from btfolio.strategies import Blend, PortfolioStrategy

STRATEGIES = ("crp", "cwmr", "olmar", "tco", "kelly", "blend", "momentum", "min-variance", "eg")
BENCHMARKS = (None, "A1", "A0:0.7,A2:0.3", "olmar", "crp", "tco")


def draw_run(seed, strategy=None):
    """Return `strategy` or one that `seed` selects, with random prices and options."""
    rng = np.random.default_rng([seed, 5])

    def choose_value(*values):
        return values[rng.integers(len(values))]

    strategy = strategy or STRATEGIES[seed % len(STRATEGIES)]
    prices = make_random_prices(5, 160, seed, opens=True)
    prices = Prices(prices.close, prices.open, volume=prices.volume * 1000)
    options = {
        "benchmark": choose_value(*BENCHMARKS),
        "fill": choose_value("close", "open", "next-close"),
        "rebalance": choose_value("every-bar", "weekly", 7),
        "cost_bps": choose_value(0, 3, 25),
        "max_weight": choose_value(None, None, 0.4),
        "lot": choose_value(None, None, None, 10),
        "cash_rate": choose_value(None, 0.03),
        "impact": choose_value(None, None, 0.5),
    }
    options |= {"momentum": dict(window=20, skip=0), "min-variance": dict(window=20)}.get(
        strategy, {}
    )
    return strategy, prices, options


def get_log_excess(strategy, prices, options, **changes):
    result = backtest(strategy, prices, **options | changes)
    return np.log(result.wealth / result.benchmark_wealth)


@pytest.mark.parametrize("seed", range(45))
def test_cost_metrics_hold_when_rerun(seed):
    strategy, prices, options = draw_run(seed)
    summary, no_impact_options = (
        backtest(strategy, prices, **options).summary(),
        options | {"impact": None},
    )
    at_10_bps = backtest(strategy, prices, **no_impact_options | {"cost_bps": 10})
    assert summary["wealth_at_10_bps"] == pytest.approx(at_10_bps.wealth, rel=1e-9)

    ranges = summary["ahead_bps_ranges"]
    for bps in {bps for span in ranges for bps in span}:
        assert get_log_excess(strategy, prices, no_impact_options, cost_bps=bps) > 0
    is_ahead_for_free = get_log_excess(strategy, prices, no_impact_options, cost_bps=0) > 1e-9
    assert summary["beats_market_for_free"] == is_ahead_for_free
    if summary["trades_depend_on_costs"]:
        return
    for bps in np.random.default_rng(seed).uniform(0, min(summary["max_tested_bps"], 200), 5):
        if not any(low - 0.1 < bps < low or high < bps < high + 0.1 for low, high in ranges):
            is_ahead = get_log_excess(strategy, prices, no_impact_options, cost_bps=bps) > 1e-9
            assert is_ahead == any(low <= bps <= high for low, high in ranges)
    if (bps := summary["break_even_bps"]) is not None:
        assert get_log_excess(strategy, prices, no_impact_options, cost_bps=bps) == pytest.approx(
            0, abs=1e-5
        )


@pytest.mark.parametrize("seed", range(45))
def test_capacity_holds_when_rerun(seed):
    strategy, prices, options = draw_run(seed)
    capacity = backtest(strategy, prices, **options).capacity

    def is_ahead(cash):
        sized_options = options | {"cash": cash}
        wealth = backtest(
            strategy, prices, **sized_options | {"impact": options["impact"] or 1}
        ).wealth
        benchmark = backtest(strategy, prices, **sized_options | {"impact": 0}).benchmark_wealth
        return wealth > benchmark * (1 + 1e-9)

    if capacity is None:
        assert is_ahead(1e15)
    elif capacity == 0:
        assert not any(map(is_ahead, (1e3, 1e5, 1e9)))
    else:
        assert is_ahead(capacity)
        assert not is_ahead(10 ** (2 * np.floor(np.log10(capacity) / 2 + 0.5) + 1))


@pytest.mark.parametrize("seed", range(18))
def test_one_bar_delay_equals_a_rule_that_repeats_the_previous_targets(seed):
    strategy, prices, options = draw_run(seed)
    options |= {"benchmark": None}
    if strategy in ("tco", "kelly", "blend"):  # their delayed targets depend on the delay
        strategy = "pamr"
    result = backtest(strategy, prices, **options)
    targets, first_row = result.decisions.targets, result.first

    class Delayed(PortfolioStrategy):
        def decide(self, closes):
            row = len(closes) - 1
            source_row = row if row == first_row else row - 1
            is_traded = row == first_row or (
                source_row > first_row and targets.rebalance[source_row]
            )
            return targets.weights[source_row] if is_traded else None

    account_options = {
        key: options[key] for key in ("fill", "cost_bps", "lot", "cash_rate", "impact")
    }
    expected = backtest(Delayed, prices, **account_options).wealth
    assert result.summary()["wealth_one_bar_late"] == pytest.approx(expected, rel=1e-9)


def test_strategy_that_trades_less_than_its_benchmark_is_ahead_above_break_even():
    summary = backtest("crp", "tse", benchmark="olmar").summary()
    ((low, high),) = summary["ahead_bps_ranges"]
    assert low == pytest.approx(summary["break_even_bps"], abs=0.1)
    assert high == summary["max_tested_bps"]
    assert not summary["beats_market_for_free"]
    assert f"ahead at {low:g} to" in format_break_even(summary)[1]


@pytest.mark.parametrize("seed", range(40))
def test_blend_stays_above_its_stated_floor_on_every_bar(seed):
    _, prices, options = draw_run(seed, "blend")
    rng = np.random.default_rng(seed)
    if seed % 2:
        prices, options = make_irregular_prices(seed), options | {"benchmark": None}
    options |= {
        "floor": rng.choice([0.5, 0.8, 1.0]),
        "strategies": "cwmr,olmar",
        "cost_bps": rng.choice([0, 100]),
        "target_volatility": rng.choice([None, 0.1]),
        "delisting_return": rng.choice([None, -0.5]),
    }
    result = backtest("blend", prices, **options)
    (note,) = (
        note
        for note in result.notes
        if note.startswith(("The floor is 0", "The floor is 1", "No floor"))
    )
    if options["lot"] or options["impact"]:
        assert result.floor_reference_wealth is None
        assert note.startswith("No floor is in force")
        return
    reference = result.floor_reference
    assert reference.name in note
    assert (result.equity / 1e5 >= options["floor"] * reference * (1 - 1e-9)).all()
    assert result.floor_reference_wealth == reference.iloc[-1]


@pytest.mark.parametrize("limits", [{}, {"max_weight": 0.15}, {"target_volatility": 0.05}])
def test_floor_reference_is_the_benchmark_under_the_runs_limits(limits):
    prices, options = make_random_prices(5, 160), dict(cost_bps=10, **limits)
    result = backtest("blend", prices, benchmark="A1", strategies="cwmr", **options)
    expected = backtest("crp", prices, weights="A1:1", **options).wealth
    assert result.floor_reference_wealth == pytest.approx(expected, rel=1e-9)
    assert result.summary()["floor_reference_wealth"] == result.floor_reference.iloc[-1]
    assert any("not measured against the benchmark" in note for note in result.notes) == bool(
        limits
    )


@pytest.mark.parametrize("engine", ["array", "backtrader"])
def test_blend_benchmark_is_an_asset_named_like_a_strategy(engine):
    closes = make_random_prices(3, 80).close.rename(columns={"A0": "momentum"})
    result = backtest("blend", closes, benchmark="momentum", fill="close", engine=engine)
    expected = closes.momentum.iloc[-1] / closes.momentum.iloc[0]
    assert result.floor_reference_wealth == pytest.approx(expected)


class HalvedBlend(Blend):
    def decide(self, prices):
        return super().decide(prices) / 2


class FilteredBlend(Blend):
    def next(self):
        self.leave_out(self.datas[: len(self) % 2])


@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        ("blend", {"floor": 0}),
        ("blend", {"band": 0.05}),
        ("blend", {"allocation": 0.5}),
        ("blend", {"commission": "flat:5"}),
        (HalvedBlend, {}),
        (FilteredBlend, {}),
    ],
)
def test_blend_without_floor_adds_note(strategy, options):
    result = backtest(strategy, make_random_prices(), strategies="cwmr", **options)
    assert result.floor_reference_wealth is None
    assert sum(note.startswith("No floor is in force") for note in result.notes) == 1


@pytest.mark.parametrize("engine", ["array", "backtrader"])
def test_max_realized_weight_includes_drift(engine):
    closes = pd.DataFrame({"A": [10.0, 15, 20, 20], "B": 10.0}, pd.bdate_range("2020", periods=4))
    options = dict(rebalance="yearly", max_weight=0.5, fill="close", engine=engine)
    result = backtest("crp", Prices(closes), **options)
    assert result.max_realized_weight == pytest.approx(2 / 3)
    assert any("Prices moved a holding to 66.7%" in note for note in result.notes)
