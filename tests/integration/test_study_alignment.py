"""A sweep's rows and a walk forward equal the backtests of the same dates."""

import pandas as pd
import pytest
from markets import assert_same_curve, make_random_prices

from btfolio.research import backtest, compare, sweep, walk_forward
from btfolio.strategies import PortfolioStrategy

PRICES = make_random_prices(5, 420, opens=True)
RULE_TEMPLATE = """
from btfolio.strategies import PortfolioStrategy

class HoldOne(PortfolioStrategy):
    def decide(self, prices):
        return {"A%d": 1.0}
"""


class WaitThenHold(PortfolioStrategy):
    params = dict(bar_count=0)

    def decide(self, prices):
        return None if len(prices) <= self.p.bar_count else {"A0": 1.0}


@pytest.mark.parametrize(
    ("strategy", "key", "values", "first_row"),
    [
        ("min-variance", "window", [20, 60, 120], 120),
        ("min-variance", "window", [20, 120, 60], 120),
        (WaitThenHold, "bar_count", [5, 90, 5.5], 90),
    ],
)
def test_sweep_rows_start_at_the_latest_first_decision(strategy, key, values, first_row, tmp_path):
    options = dict(rebalance=7 if key == "window" else "every-bar", cost_bps=5)
    for expected_resumed in (False, True):
        table = sweep(strategy, PRICES, {key: values}, out=tmp_path, workers=1, **options)
        assert any(note.startswith("Resumed: 3") for note in table.page.notes) == expected_resumed
        for row in table.rows:
            row_options = {key: row[key], "trade_from": PRICES.dates[first_row + 1]}
            assert row["wealth"] == pytest.approx(
                backtest(strategy, PRICES, **row_options, **options).wealth
            )
            assert row["params"] == {"rebalance": options["rebalance"], key: row[key]}


def test_sweep_over_trade_from_keeps_each_period():
    grid = {"trade_from": ["2020-02-03", "2021-01-05"], "window": [30, 60]}
    table = sweep("momentum", PRICES, grid, skip=0)
    assert table.start.tolist() == ["2020-03-25"] * 2 + ["2021-01-04"] * 2


def test_compare_starts_at_first_row_of_replay():
    weights = pd.DataFrame({"A0": [1.0]}, PRICES.dates[[100]])
    table = compare(["crp", ("replay", {"weights": weights})], PRICES)
    assert table.periods.tolist() == [319, 319]


@pytest.mark.parametrize("in_grid", [False, True])
@pytest.mark.parametrize("edited", ["rule", "weights"])
def test_resumed_sweep_recomputes_after_a_sleeve_is_edited(edited, in_grid, tmp_path):
    (input_directory := tmp_path / "inputs").mkdir()
    rule_path, weights = input_directory / "rule.py", input_directory / "weights.csv"
    sleeves = {"strategies": f"{rule_path}:HoldOne:2,crp"}
    if edited == "weights":
        sleeves = {"strategies": "replay", "replay.weights": str(weights)}
    grid = {"floor": [0.2, 0.5]} | ({k: [v] for k, v in sleeves.items()} if in_grid else {})
    for column in (0, 1):
        rule_path.write_text(RULE_TEMPLATE % column)
        weights.write_text(f"date,A{column}\n2020-01-01,1\n")
        table = sweep("blend", PRICES, grid, out=tmp_path / "out", **{} if in_grid else sleeves)
        expected = backtest("blend", PRICES, floor=0.2, **sleeves).wealth
        assert table.wealth[0] == pytest.approx(expected)


@pytest.mark.parametrize("fill", ["open", "next-close"])
@pytest.mark.parametrize(
    ("strategy", "params"),
    [
        ("momentum", dict(window=20, skip=0, rebalance="yearly")),
        ("cwmr", dict(rebalance=63)),
        ("min-variance", dict(window=30, rebalance=13)),
        ("kelly", dict(rebalance="monthly")),
        ("tco", dict(band=0.05)),
        ("market", dict(max_weight=0.22)),
        ("blend", dict(rebalance="weekly")),
    ],
)
def test_walk_forward_of_one_combination_equals_its_backtest(strategy, params, fill):
    grid, options = {key: [value] for key, value in params.items()}, dict(cost_bps=10, fill=fill)
    table = walk_forward(strategy, PRICES, grid, train=100, test=45, rank_by="wealth", **options)
    expected = backtest(strategy, PRICES, trade_from=PRICES.dates[101], **params, **options)
    assert_same_curve(table.result.equity, expected.equity)
    assert table.result.floor_reference_wealth is None

    window = dict(trade_from=PRICES.dates[46], end=PRICES.dates[145])
    training = backtest(strategy, PRICES, **window, **params, **options)
    assert table.train_score[1] == pytest.approx(training.wealth, rel=1e-9)


def get_columns(table):
    return {column_name for page_table in table.page.tables for column_name in page_table.header}


def test_compare_shows_delay_only_at_the_deciding_close_and_10_bps_only_at_other_costs():
    at_close = compare("olmar,crp", PRICES, fill="close", cost_bps=10)
    assert {"Volatility", "One bar late"} <= get_columns(at_close)
    assert "At 10 bp" not in get_columns(at_close)
    at_open = compare("olmar,crp", PRICES, cost_bps=2)
    assert {"At 10 bp", "One bar late"} & get_columns(at_open) == {"At 10 bp"}
    assert at_open.page.assumptions["Risk-free rate"].endswith("(Treasury bills)")


def test_compare_verdict_reports_benchmark_ranked_first():
    verdict = compare("olmar,cwmr,market", PRICES, cost_bps=100).page.verdict
    assert verdict.startswith("The benchmark (market) ranks first. After costs, ")
    assert "ranked 2 of 3" in verdict


def test_compare_cost_chart_includes_the_benchmark(tmp_path):
    compare("olmar,crp", PRICES, benchmark="A1", report=(path := tmp_path / "report.html"))
    section = path.read_text().partition("<h2>Wealth against cost</h2>")[2].partition("<h2>")[0]
    assert '"name":"A1"' in section
