import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markets import make_ragged_prices, make_random_prices
from report_parser import ReportParser

from btfolio.errors import SettingError
from btfolio.reports.account import write_account_report
from btfolio.research import backtest, compare, run_seeds, sweep, walk_forward
from btfolio.strategies import PortfolioStrategy

MARKUP_NAMES = ["<b>x</b>", "=1+1", "</script><img src=x>", "$a$ & b"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def test_run_report_matches_result_and_has_no_external_links(path):
    prices = make_random_prices(bars=400)
    result = backtest("cwmr", prices, cost_bps=10)
    result.report(path)
    page = ReportParser(path)
    assert not page.links
    assert page.texts.index("10 bp a side") < page.texts.index("Sharpe ratio")
    strategy_trace, market, rebalanced = page.charts["Wealth"]
    np.testing.assert_allclose(strategy_trace["y"], result.equity / 100_000, rtol=1e-5)
    for trace, name in ((market, "market"), (rebalanced, "crp")):
        assert trace["y"][-1] == pytest.approx(backtest(name, prices, cost_bps=10).wealth, 1e-5)
    assert min(page.charts["Drawdown"][0]["y"]) == pytest.approx(-result.max_drawdown, 1e-5)
    years = page.charts["Yearly returns"][0]
    assert years["x"] == ["2020", "2021"]
    assert np.prod(np.add(years["y"], 1)) == pytest.approx(result.wealth, 1e-4)
    by_cost = page.charts["Wealth against cost"][0]
    highest_cost_wealth = backtest("cwmr", prices, cost_bps=by_cost["x"][-1]).wealth
    assert by_cost["y"][-1] == pytest.approx(highest_cost_wealth, 1e-5)
    annual_turnover = (
        np.mean(page.charts["Two-way turnover"][0]["y"]) * result.periods / result.curve.years
    )
    assert annual_turnover == pytest.approx(result.turnover, 1e-4)
    stacked = np.sum([trace["y"] for trace in page.charts["Weights"]], axis=0)
    np.testing.assert_allclose(stacked, 1, rtol=1e-5)


def test_asset_names_are_escaped(path):
    close = make_random_prices().close.set_axis(MARKUP_NAMES, axis=1)
    backtest("crp", close, assets=MARKUP_NAMES).report(path)
    page = ReportParser(path)
    assert "img" not in page.tags
    assert any("<b>x</b>" in text for text in page.texts)
    assert {trace["name"] for trace in page.charts["Weights"]} == {
        *("&lt;b&gt;x&lt;/b&gt;", "=1+1", "&lt;/script&gt;&lt;img src=x&gt;"),
        "&#36;a&#36; &amp; b",
    }


@pytest.mark.parametrize(("assets", "bars"), [(500, 1000), (3, 40_000)])
def test_large_runs_make_small_pages_with_exact_extremes(path, assets, bars):
    result = backtest("cwmr", make_random_prices(assets, bars, volatility=0.01))
    result.report(path)
    charts = ReportParser(path).charts
    assert path.stat().st_size < 7e6
    assert charts["Wealth"][0]["y"][-1] == pytest.approx(result.wealth, 1e-5)
    assert min(charts["Drawdown"][0]["y"]) == pytest.approx(-result.max_drawdown, 1e-5)


@pytest.mark.parametrize(
    "prices",
    [make_random_prices(1, 2), make_random_prices(volatility=0), make_ragged_prices(opens=True)],
)
def test_report_has_core_charts_for_degenerate_markets(path, prices):
    result = backtest("cwmr", prices)
    result.report(path)
    charts = ReportParser(path).charts
    assert {"Wealth", "Rolling excess return", "Profit by asset", "Weights"} <= set(charts)
    np.testing.assert_allclose(charts["Wealth"][0]["y"], result.equity / 1e5, rtol=1e-5)


def test_breakdown_charts_match_separate_runs(path):
    prices = make_random_prices(bars=120, opens=True)
    result = backtest("blend", prices, cost_bps=5, strategies="cwmr", cash=1e4)
    result.report(path)
    charts = ReportParser(path).charts
    ratio = (result.equity / result.benchmark_equity).to_numpy()
    np.testing.assert_allclose(
        charts["Rolling excess return"][0]["y"], ratio[30:] / ratio[:-30] - 1, 1e-5
    )
    assert sum(charts["Profit by asset"][0]["x"]) == pytest.approx(result.values[-1] - 1e4, 1e-4)
    by_size = charts["Wealth against account size"][0]
    settings = dict(cost_bps=5, strategies="cwmr", impact=1, cash=by_size["x"][-1])
    assert by_size["y"][-1] == pytest.approx(backtest("blend", prices, **settings).wealth, 1e-5)
    shares = {trace["name"]: trace["y"] for trace in charts["Sleeves over time"]}
    assert [values[0] for values in shares.values()] == pytest.approx([0.8, 0.2])
    assert {name: values[-1] for name, values in shares.items()} == pytest.approx(
        result.sleeves, 1e-5
    )


def test_profits_match_each_asset_return():
    prices = make_random_prices(2, 30)
    growth = prices.close.iloc[-1] / prices.close.iloc[0] - 1
    np.testing.assert_allclose(backtest("market", prices, fill="close").profits, 50_000 * growth)


def test_weights_heat_map_has_span_labels_and_cash_row(path):
    close = (
        make_random_prices(12, 400).close.add_suffix("-a-long-name").add_prefix("A very long name ")
    )
    backtest("crp", close, allocation=0.6).report(path)
    (heat_map,) = ReportParser(path).charts["Weights"]
    assert len(set(heat_map["y"])) == 13
    assert heat_map["y"][-1] == "Cash"
    assert heat_map["z"][-1] == pytest.approx([0.4] * 134)
    assert heat_map["customdata"][0][0] == "2020-01-01 to 2020-01-03"


def test_report_states_loss_and_does_not_clip_axes(path):
    backtest("cwmr", "us20", start="2010", cost_bps=10).report(path)
    page = ReportParser(path)
    assert (
        page.texts[2] == "After costs it lost 99.0%, while equal-weight buy-and-hold gained 559%."
    )
    assert {"lost 99.0%", "gained 559%"} <= set(page.texts)
    assert "minallowed" not in json.dumps(page.layouts)


def test_seed_report_states_median_and_plots_percentiles(path):
    seeds = run_seeds("q-learning", seeds=21)
    backtest("q-learning").report(path, seeds)
    page, median = ReportParser(path), seeds.wealth.median()
    assert page.texts[2].startswith(f"The median of 21 seeds gained {median - 1:.1%}")
    final_wealths = {
        trace["name"].partition(" (")[0]: trace["y"][-1] for trace in page.charts["Wealth"]
    }
    percentile_wealths = [
        final_wealths[name] for name in ("5th percentile", "median", "95th percentile")
    ]
    assert percentile_wealths == pytest.approx(list(seeds.wealth.quantile([0.05, 0.5, 0.95])), 1e-5)


def test_ahead_column_distinguishes_always_tie_and_never():
    rising = np.exp(
        np.outer(np.arange(60), [0.2, 0.0]) + np.random.default_rng(0).normal(0, 0.01, (60, 2))
    )
    close = pd.DataFrame(rising, pd.bdate_range("2020", periods=60), ["up", "flat"])
    entries = [("crp", {"weights": "up:1"}), ("crp", {"weights": "flat:1"}), "market"]
    table = compare(entries, close).page.tables[2]
    column = table.header.index("Ahead at (bp)")
    assert [row[column] for row in table.rows] == ["0 to 4,999", "tie", "none"]


def test_rule_ahead_only_with_costs_has_break_even():
    class CostDependentRule(PortfolioStrategy):
        needs_costs = True

        def learn(self, bars, weights, hold):
            weights[:] = [0, 1] if bars.account.is_free else [1, 0]

    close = make_random_prices(2, 60, volatility=0.001).close * np.exp(
        np.outer(np.arange(60), [0.002, 0])
    )
    summary = backtest(CostDependentRule, close, cost_bps=5).summary()
    assert not summary["beats_market_for_free"]
    assert summary["break_even_bps"] > 5
    break_even_result = backtest(CostDependentRule, close, cost_bps=summary["break_even_bps"])
    assert break_even_result.wealth == pytest.approx(break_even_result.benchmark_wealth, 1e-6)


def test_sweep_best_below_benchmark_reports_low_deflated_difference(path):
    table = sweep("crp", "us20", {"band": [0, 0.01, 0.02]}, start="2010", cost_bps=200, report=path)
    best = table[table["rank"] == 1].iloc[0]
    assert best.sharpe_difference < 0
    assert best.deflated_lead < 0.5 < 0.99 < best.deflated_sharpe
    page = ReportParser(path)
    assert f"{best.deflated_lead:.1%}" in page.texts
    assert f"{best.deflated_sharpe:.1%}" not in page.texts
    assert page.charts["Sharpe by band"][1]["x"] == [[0, 0.01, 0.02][best.name]]


def test_notebook_html_has_summary_and_wealth_svg():
    result = backtest(
        "crp",
        make_random_prices().close.set_axis(MARKUP_NAMES, axis=1),
        benchmark={MARKUP_NAMES[2]: 1},
    )
    text, svg = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    assert "Sharpe ratio" in text.text
    assert MARKUP_NAMES[2] in "".join(svg.itertext())
    heights = [
        float(point.split(",")[1]) for point in svg.find("{*}polyline").get("points").split()
    ]
    assert np.corrcoef(heights, np.log(result.values))[0, 1] == pytest.approx(-1, abs=1e-4)


def test_plot_returns_log_wealth_figure():
    result = backtest("cwmr", make_random_prices())
    figure = result.plot()
    assert figure.layout.yaxis.type == "log"
    assert figure.data[0].y[-1] == pytest.approx(result.wealth, 1e-5)


def test_heat_map_cell_is_maximum_over_other_axes(path):
    grid = {"variant": ["var", "stdev"], "eps": [-1, -0.1, 0, 0.01], "phi": [1, 3, -1]}
    table = sweep("cwmr", make_random_prices(), grid, report=path)
    (heat_map,) = ReportParser(path).charts["Sharpe by eps and phi"]
    expected = table.pivot_table("sharpe", "phi", "eps", aggfunc="max")
    assert (heat_map["x"], heat_map["y"]) == (["-1", "-0.1", "0", "0.01"], ["1", "3", "-1"])
    np.testing.assert_allclose(heat_map["z"][:2], expected, rtol=1e-5)
    assert heat_map["z"][2] == [None] * 4


def test_comparison_labels_hindsight(path):
    compare("cwmr,market,bcrp", make_random_prices(), report=path)
    assert ReportParser(path).charts["Wealth"][-1]["name"] == "bcrp (hindsight)"


def test_walk_forward_report_benchmark_matches_backtest(path):
    prices = make_random_prices()
    table = walk_forward("cwmr", prices, {"eps": [-1, 0]}, train=20, test=10, report=path)
    strategy_trace, _, rebalanced = ReportParser(path).charts["Wealth"]
    assert strategy_trace["y"][-1] == pytest.approx(table.result.wealth, 1e-5)
    expected = backtest("crp", prices, trade_from=prices.dates[21]).wealth
    assert rebalanced["y"][-1] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("days", [0, 1, 5])
def test_account_report_renders_plain_data(path, days):
    equity = pd.Series(100.0 + np.arange(days), pd.bdate_range("2024-01-01", periods=days))
    write_account_report(
        path,
        title="<i>mine</i>",
        assumptions={"Broker": "local"},
        figures={"Value": "104"},
        equity=equity,
        weights=pd.DataFrame({"A": 0.5}, equity.index),
        tables={"Positions": pd.DataFrame({"asset": MARKUP_NAMES, "shares": 1.5})},
    )
    page = ReportParser(path)
    assert {"<i>mine</i>", "local", "104", "1.5", *MARKUP_NAMES} <= set(page.texts)
    assert len(page.charts) == (4 if days > 1 else 0)


def test_report_rejects_directory_path(tmp_path):
    with pytest.raises(SettingError, match="Cannot write"):
        backtest("crp", make_random_prices()).report(tmp_path)


def test_importing_research_loads_no_charts_or_cluster():
    code = "import sys, btfolio.research; print({'plotly', 'dask', 'scipy.stats'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
