"""The figure data of the reports' charts."""

from html import escape
from itertools import product

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices

from btfolio.reports import time_charts
from btfolio.reports.breakdown_charts import build_profit_chart
from btfolio.reports.charts import Line
from btfolio.reports.document import write_page
from btfolio.reports.page import KeyFigure, Page
from btfolio.research.sweeps.charts import build_parameter_charts

LONG_NAMES = [f"<b>a long prefix that they share, {i}, and a long shared suffix" for i in range(12)]


def make_rows(axes, seed=0, failed_indices=()):
    """Return the rows of a sweep over `axes`, with random measures, ranked by Sharpe ratio."""
    rng = np.random.default_rng(seed)
    rows = [
        dict(zip(axes, values, strict=True))
        | {"sharpe": rng.normal(), "wealth": rng.lognormal(), "cagr": rng.normal(0, 0.1)}
        for values in product(*axes.values())
    ]
    for index in failed_indices:
        rows[index] = {"rank": None}
    valid_rows = [row for row in rows if "sharpe" in row]
    for rank, row in enumerate(sorted(valid_rows, key=lambda row: -row["sharpe"]), 1):
        row["rank"] = rank
    return rows


def get_best_row(rows):
    return next(row for row in rows if row["rank"] == 1)


@pytest.mark.parametrize(
    ("frequency", "timezone", "expected"),
    [
        ("B", None, "%Y-%m-%d"),
        ("ME", None, "%Y-%m-%d"),
        ("D", "America/Sao_Paulo", "%Y-%m-%d"),
        ("h", "America/New_York", "%Y-%m-%d %H:%M"),
        ("15s", None, "%Y-%m-%d %H:%M:%S"),
        ("250ms", None, "%Y-%m-%d %H:%M:%S.%4f"),
    ],
)
def test_time_charts_hover_with_full_timestamp(frequency, timezone, expected):
    index = pd.date_range("2020-01-01", periods=150, freq=frequency, tz=timezone)
    close = make_random_prices(12, 150).close.set_axis(index)
    weights = close.div(close.sum(axis=1), axis=0)
    lines = [Line(name, values) for name, values in close.items()]
    for chart in (
        time_charts.build_wealth_chart(lines),
        time_charts.build_drawdown_chart(lines),
        time_charts.build_rolling_excess_return_chart(close.A0, close.A1, 252),
        time_charts.build_turnover_chart(weights.A0),
        time_charts.build_weights_chart(weights),
        time_charts.build_weights_chart(weights.iloc[:, :3]),
        time_charts.build_sleeves_chart(weights),
    ):
        assert chart.figure["layout"]["xaxis"]["hoverformat"] == expected, chart.title


def test_hover_has_time_if_any_line_is_intraday():
    daily, hourly = (pd.Series(1.0, pd.date_range("2020", periods=5, freq=unit)) for unit in "Dh")
    chart = time_charts.build_wealth_chart([Line("daily", daily), Line("hourly", hourly)])
    assert chart.figure["layout"]["xaxis"]["hoverformat"] == "%Y-%m-%d %H:%M"


def test_hover_gives_exact_bar_number_for_nominal_dates():
    chart = time_charts.build_wealth_chart(
        [Line("run", time_charts.index_by_bar(pd.Series(np.ones(20_000))))]
    )
    assert chart.figure["layout"]["xaxis"]["hoverformat"] == ",d"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("value_count", [2, 21, 450, 5000])
def test_single_axis_sweep_is_sorted_line_with_best_point_marked(value_count, seed):
    windows = np.random.default_rng(seed).permutation(value_count).tolist()
    axes = {"eps": [10], "window": windows}
    rows = make_rows(axes, seed)
    best, rows_by_window = get_best_row(rows), {row["window"]: row for row in rows}
    charts = build_parameter_charts(axes, rows, ["sharpe", "wealth"])
    for chart, measure in zip(charts, ["sharpe", "wealth"], strict=True):
        line, marker = chart.figure["data"]
        assert line["type"] == "scatter"
        assert line["x"] == sorted(line["x"])
        assert min(value_count, 1000) <= len(line["x"]) <= 2000
        expected = [rows_by_window[window][measure] for window in line["x"]]
        assert line["y"] == pytest.approx(expected, 1e-5)
        assert marker["x"] == [best["window"]]
        assert marker["y"] == pytest.approx([best[measure]], 1e-5)
        assert f"window={best['window']}," in chart.caption


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5, 2], "linear"),
        (list(range(1, 451)), "linear"),
        ([0, 1, 10, 1000], "linear"),
        ([0.001, 0.01, 0.1, 1], "log"),
        (["weekly", "monthly"], "category"),
        ([None, 0.1, 0.2], "category"),
        ([True, False], "category"),
        ([1.0, float("inf")], "category"),
    ],
)
def test_single_axis_type_follows_its_values(values, expected):
    (chart,) = build_parameter_charts({"x": values}, make_rows({"x": values}), ["sharpe"])
    assert chart.figure["layout"]["xaxis"]["type"] == expected
    assert len(set(chart.figure["data"][0]["x"])) == len(values)


def test_failed_combination_is_gap_in_line():
    axes = {"window": [1, 2, 3, 4]}
    (chart,) = build_parameter_charts(axes, make_rows(axes, failed_indices=[1]), ["cagr"])
    assert [value is None for value in chart.figure["data"][0]["y"]] == [False, True, False, False]
    assert chart.figure["layout"]["yaxis"]["tickformat"].endswith("%")


def test_sweep_of_one_combination_has_no_parameter_chart():
    assert build_parameter_charts({"x": [1]}, make_rows({"x": [1]}), ["sharpe"]) == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(4, 3, 1), (2, 450, 3), (1, 205, 210)])
def test_heat_map_outlines_best_cell_and_gives_its_value(shape, seed):
    axes = {name: list(range(value_count)) for name, value_count in zip("abc", shape, strict=True)}
    rows = make_rows(axes, seed, failed_indices=[0])
    best = get_best_row(rows)
    sharpe_chart, wealth_chart = build_parameter_charts(axes, rows, ["sharpe", "wealth"])
    for chart, expected in (
        (sharpe_chart, best["sharpe"]),
        (wealth_chart, np.log10(best["wealth"])),
    ):
        (trace,), layout = chart.figure["data"], chart.figure["layout"]
        x_name, y_name = (layout[axis]["title"]["text"] for axis in ("xaxis", "yaxis"))
        column, row = (int(layout["shapes"][0][corner] + 0.5) for corner in ("x0", "y0"))
        assert (trace["x"][column], trace["y"][row]) == (str(best[x_name]), str(best[y_name]))
        assert trace["z"][row][column] == pytest.approx(expected, 1e-5)
        assert layout["annotations"][0]["text"].endswith(trace["text"][row][column])
        assert max(len(trace["x"]), len(trace["y"])) <= 200

    trace = sharpe_chart.figure["data"][0]
    maxima = pd.DataFrame(rows).pivot_table("sharpe", y_name, x_name, aggfunc="max")
    expected = maxima.loc[list(map(int, trace["y"])), list(map(int, trace["x"]))]
    np.testing.assert_allclose(np.array(trace["z"], float), expected, rtol=1e-5)


@pytest.mark.parametrize("allocation", [1, 0.2])
def test_weights_colour_scale_spans_zero_to_largest_asset_weight(allocation):
    weights = pd.DataFrame(allocation / 500, pd.bdate_range("2020", periods=50), range(500))
    chart = time_charts.build_weights_chart(weights)
    (trace,) = chart.figure["data"]
    assert (trace["zmin"], trace["zmax"]) == (0, pytest.approx(allocation / 500))
    assert ("cash exceeds it" in chart.caption) == (allocation < 1)


def test_yearly_heat_map_labels_every_cell():
    close = make_random_prices(10, 5000).close
    (trace,) = time_charts.build_yearly_returns_chart(
        [Line(*item) for item in close.items()]
    ).figure["data"]
    year_ends = close.A3.groupby(close.index.year).last()
    expected = year_ends / year_ends.shift(fill_value=close.A3.iloc[0]) - 1
    assert trace["texttemplate"] == "%{text}"
    assert trace["text"][3] == [f"{value:z,.0%}" for value in expected]


def test_abbreviated_names_are_listed_in_full_as_text(tmp_path):
    close = make_random_prices(12).close.set_axis(LONG_NAMES, axis=1)
    lines = [Line(*item) for item in close.items()]
    for chart in (
        time_charts.build_wealth_chart(lines),
        time_charts.build_yearly_returns_chart(lines),
        time_charts.build_weights_chart(close * 0 + 1 / 12),
        build_profit_chart(close.iloc[-1]),
        *build_parameter_charts({"x": LONG_NAMES}, make_rows({"x": LONG_NAMES}), ["sharpe"]),
    ):
        labels, names = zip(*chart.full_names, strict=True)
        assert len(set(labels)) == 12, chart.title
        assert set(names) == set(LONG_NAMES), chart.title
    write_page(tmp_path / "page.html", Page("Title", {}), [chart])
    html = (tmp_path / "page.html").read_text("utf-8")
    assert all(f"</span> {escape(name)}</p>" in html for name in LONG_NAMES)
    assert "<b>a long" not in html


def test_short_names_are_not_listed():
    assert (
        time_charts.build_wealth_chart(
            [Line(*item) for item in make_random_prices().close.items()]
        ).full_names
        == []
    )


def test_notes_follow_key_figures(tmp_path):
    page = Page("Title", {}, [KeyFigure("First figure", "1")], notes=["First note"])
    write_page(tmp_path / "page.html", page, [])
    html = (tmp_path / "page.html").read_text("utf-8")
    assert html.index("First figure") < html.index("First note")


def test_chart_titles_use_standard_terms():
    close = make_random_prices().close
    assert (
        time_charts.build_rolling_excess_return_chart(close.A0, close.A1, 252).title
        == "Rolling excess return"
    )
    assert time_charts.build_turnover_chart(close.A0 / 1000).title == "Two-way turnover"
