"""The summary of a large run whose rule must be rerun for each cost rate."""

import pytest
from markets import make_ragged_prices

from btfolio.reports.run_text import describe_run
from btfolio.research import backtest, compare, sensitivity
from btfolio.research.run import Run

PRICES = make_ragged_prices()


@pytest.fixture
def low_size_limit(monkeypatch):
    monkeypatch.setattr(sensitivity, "MAX_SEARCHED_CELLS", 1)


@pytest.mark.parametrize(
    ("costs", "expected_count"),
    [({}, 2), ({"cost_bps": 10}, 2), ({"cost_bps": 5}, 3), ({"commission": "flat:1"}, 3)],
)
def test_summary_reruns_rule_only_for_what_it_reports(monkeypatch, costs, expected_count):
    expected = backtest("blend", PRICES, **costs).summary()
    monkeypatch.setattr(sensitivity, "MAX_SEARCHED_CELLS", 1)
    result, runs, simulate = backtest("blend", PRICES, **costs), [], Run.simulate
    monkeypatch.setattr(Run, "simulate", lambda run, *a: runs.append(run) or simulate(run, *a))
    summary = result.summary()
    assert len(runs) == expected_count
    assert not summary["break_even_searched"] and summary["break_even_bps"] is None
    assert "not searched" in "".join(describe_run(summary))
    for key in ("verdict", "wealth_at_10_bps", "wealth_one_bar_late", "beats_market_for_free"):
        assert summary[key] == expected[key]
    assert result.summary(exhaustive=True) == expected


@pytest.mark.parametrize("benchmark", ["market", "olmar", "pamr"])
def test_sampled_ranges_equal_separate_backtests(low_size_limit, benchmark):
    ranges = backtest("tco", PRICES, cost_bps=50, benchmark=benchmark).summary()["ahead_bps_ranges"]
    for bps in (0, 10, 50):
        result = backtest("tco", PRICES, cost_bps=bps, benchmark=benchmark)
        is_ahead = result.wealth > result.benchmark_wealth
        assert any(low <= bps <= high for low, high in ranges) == is_ahead


def test_search_runs_for_reusable_decisions_and_for_ranking(low_size_limit):
    assert backtest("olmar", PRICES).summary()["break_even_searched"]
    assert compare("tco", PRICES, rank_by="break_even_bps").rows[0]["break_even_searched"]
