"""The page and charts of a walk-forward report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...formats import format_settings
from ...reports.charts import Chart
from ...reports.page import MEASURES, Page, Table, format_cells, get_column_headers
from ..grid import Grid
from ..result import Result
from ..run_report import build_run_charts, build_run_page, to_chart_series
from .folds import Fold

COLUMNS = ("wealth", "sharpe", "max_drawdown")
MAX_SHADED_FOLDS = 60


def build_walk_forward_page(
    grid: Grid, rows: list[dict[str, Any]], rank_by: str, result: Result
) -> Page:
    page = build_run_page(result)
    measure_title, format_score = MEASURES[rank_by]
    lines = [
        [
            str(row["fold"]),
            row["start"],
            format_settings(row["params"]),
            format_score(row["train_score"]) if row["params"] else "",
            *format_cells(row, COLUMNS),
        ]
        for row in rows
    ]
    table = Table(
        "Folds",
        ["Fold", "From", "Chosen", f"In-sample {measure_title}", *get_column_headers(COLUMNS)],
        lines,
        "The in-sample figure chose the setting. The others are out of sample.",
        text_column_count=3,
    )
    return replace(
        page,
        title=f"Walk forward of {page.title}",
        assumptions={**page.assumptions, "Grid": grid.describe_axes()},
        tables=[table],
    )


def build_walk_forward_charts(folds: Sequence[Fold], result: Result) -> list[Chart]:
    wealth_chart, *other_charts = build_run_charts(result)
    if len(folds) > MAX_SHADED_FOLDS:
        return [wealth_chart, *other_charts]
    x_values = to_chart_series(result, result.values).index.astype(str)
    first_row = folds[0].test_start
    rectangle = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    wealth_chart.figure["layout"]["shapes"] = [
        rectangle
        | {"fillcolor": "rgba(31, 99, 198, 0.06)", "line": {"width": 0}}
        | {"x0": x_values[fold.test_start - first_row], "x1": x_values[fold.test_end - first_row]}
        for fold in folds[1::2]
    ]
    caption = f"{wealth_chart.caption} All of it is out of sample; every second fold is shaded."
    return [replace(wealth_chart, caption=caption), *other_charts]
