"""The charts of a sweep report."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...formats import format_settings
from ...reports.charts import (
    Chart,
    Line,
    Spec,
    build_heat_map_figure,
    build_line_figure,
    build_log_axis,
    mark_cell,
    mark_point,
)
from ...reports.page import MEASURES
from ..grid import Grid
from ..result import Result
from ..run_report import build_run_charts
from ..study import Row

MAX_CELLS_PER_AXIS, MAX_LINE_POINTS, MAX_MARKERS = 200, 2000, 60


def build_sweep_charts(grid: Grid, rows: list[Row], rank_by: str, best: Result) -> list[Chart]:
    """Chart two measures over `grid`, then the `best` run. `rows` are in the grid's order."""
    measures = (rank_by, "sharpe" if rank_by == "wealth" else "wealth")
    run_overview = [
        replace(chart, title=f"{chart.title} (best combination)")
        for chart in build_run_charts(best)[:3]
    ]
    return [*build_parameter_charts(grid.axes, rows, measures), *run_overview]


def build_parameter_charts(
    axes: dict[str, list[Any]], rows: list[Row], measures: Sequence[str]
) -> list[Chart]:
    """Chart each of `measures`: as a line if one of `axes` varies, as a heat map if more do.

    `rows` are in the order of the product of `axes`, and were ranked by `measures[0]`.
    """
    varying_axes = {name: values for name, values in axes.items() if len(values) > 1}
    if not varying_axes:
        return []
    build_chart = _build_line_chart if len(varying_axes) == 1 else _build_heat_map
    ranks = np.array([row["rank"] or np.inf for row in rows], float)
    charts = []
    for measure in measures:
        values = np.array([row[measure] if row["rank"] else None for row in rows], float)
        best_value = _format_value(values[ranks.argmin()], measure)
        criterion = "" if measure == measures[0] else f" by {MEASURES[measures[0]][0]}"
        best_label = f"Best{criterion}: {best_value}"
        charts.append(build_chart(varying_axes, ranks, values, measure, best_label))
    return charts


def _build_line_chart(
    axes: dict[str, list[Any]], ranks: np.ndarray, values: np.ndarray, measure: str, best_label: str
) -> Chart:
    ((name, parameters),) = axes.items()
    is_numeric = all(type(value) in (int, float) and math.isfinite(value) for value in parameters)
    order = np.argsort(parameters) if is_numeric else np.arange(len(parameters))
    order = order[_sample_indices(len(order), int(ranks[order].argmin()), MAX_LINE_POINTS)]
    index = pd.Index(parameters if is_numeric else _format_ticks(parameters), name=name)[order]

    title = MEASURES[measure][0]
    lines = [Line(title, pd.Series(values[order], index))]
    is_log_x = is_numeric and _is_geometric(index.to_numpy(float))
    figure = build_line_figure(
        lines,
        build_log_axis(lines) if measure == "wealth" else {"tickformat": _get_tick_format(measure)},
        x_axis={"type": "log", "dtick": 1, "exponentformat": "power"} if is_log_x else None,
        # A marker keeps a point visible between two failed combinations.
        mode="lines+markers" if len(order) <= MAX_MARKERS or np.isnan(values).any() else "lines",
        customdata=[_format_value(value, measure) for value in values[order]],
        hovertemplate="%{customdata}",
    )
    mark_point(figure, int(ranks[order].argmin()), best_label)
    caption = f"The best combination, {_format_best_combination(axes, ranks)}, is circled."
    caption += _describe_sampling(name, len(order), len(parameters))
    caption += " Wealth is on a log scale." * (measure == "wealth")
    return Chart(f"{title} by {name}", caption, figure, is_half_width=True)


def _build_heat_map(
    axes: dict[str, list[Any]], ranks: np.ndarray, values: np.ndarray, measure: str, best_label: str
) -> Chart:
    """Chart the two longest `axes`. A cell has its best-ranked row over the other axes."""
    x_name, y_name, *other_names = sorted(axes, key=lambda name: -len(axes[name]))
    row_indices = np.arange(len(ranks)).reshape([len(axis) for axis in axes.values()])
    axis_order = [list(axes).index(name) for name in (y_name, x_name, *other_names)]
    row_indices = row_indices.transpose(axis_order).reshape(
        len(axes[y_name]), len(axes[x_name]), -1
    )
    best_offsets = ranks[row_indices].argmin(axis=2, keepdims=True)
    row_indices = np.take_along_axis(row_indices, best_offsets, axis=2)[..., 0]
    best_y, best_x = np.argwhere(row_indices == ranks.argmin())[0].tolist()
    y_indices = _sample_indices(len(axes[y_name]), best_y, MAX_CELLS_PER_AXIS)
    x_indices = _sample_indices(len(axes[x_name]), best_x, MAX_CELLS_PER_AXIS)
    index, columns = (pd.Index(_format_ticks(axes[name]), name=name) for name in (y_name, x_name))
    table = pd.DataFrame(values[row_indices], index, columns).iloc[list(y_indices), list(x_indices)]

    texts = table.map(lambda value: "" if np.isnan(value) else _format_value(value, measure))
    colour_values = table.where(table > 0).transform(np.log10) if measure == "wealth" else table
    figure = build_heat_map_figure(colour_values, _get_tick_format(measure), texts)
    mark_cell(figure, x_indices.index(best_x), y_indices.index(best_y), best_label)
    caption = f"The best combination, {_format_best_combination(axes, ranks)}, is outlined."
    if other_names:
        caption += f" Each cell is its best-ranked combination over {', '.join(other_names)}."
    for name, indices in ((x_name, x_indices), (y_name, y_indices)):
        caption += _describe_sampling(name, len(indices), len(axes[name]))
    if measure == "wealth":
        caption += " The colour scale is logarithmic."
        figure["data"][0]["colorbar"] |= _build_log_ticks(colour_values.to_numpy())
    return Chart(
        f"{MEASURES[measure][0]} by {x_name} and {y_name}", caption, figure, is_half_width=True
    )


def _sample_indices(value_count: int, required_index: int, max_count: int) -> range:
    """Return at most `max_count` evenly spaced indices of `value_count`, with `required_index`."""
    step = math.ceil(value_count / max_count)
    return range(required_index % step, value_count, step)


def _describe_sampling(name: str, sample_count: int, value_count: int) -> str:
    if sample_count == value_count:
        return ""
    return f" {sample_count:,} of the {value_count:,} values of {name} are drawn, evenly spaced."


def _is_geometric(values: np.ndarray) -> bool:
    """Return whether the sorted `values` span two decades and are more even on a log scale."""
    if values[0] <= 0 or values[-1] < 100 * values[0]:
        return False
    linear_steps, log_steps = np.diff(values), np.diff(np.log(values))
    return bool(log_steps.max() / log_steps.sum() < linear_steps.max() / linear_steps.sum())


def _build_log_ticks(log_wealths: np.ndarray) -> Spec:
    """Return the ticks of a colour bar over `log_wealths`, labelled with the wealths."""
    finite = log_wealths[np.isfinite(log_wealths)]
    ticks = np.unique(np.linspace(finite.min(), finite.max(), 4)).tolist() if finite.size else []
    return {"tickvals": ticks, "ticktext": [_format_value(10**tick, "wealth") for tick in ticks]}


def _format_best_combination(axes: dict[str, list[Any]], ranks: np.ndarray) -> str:
    indices = np.unravel_index(ranks.argmin(), [len(axis) for axis in axes.values()])
    return format_settings(
        {name: axes[name][index] for name, index in zip(axes, indices, strict=True)}
    )


def _format_value(value: float, measure: str) -> str:
    return MEASURES[measure][1](None if math.isnan(value) else float(value))


def _get_tick_format(measure: str) -> str:
    """Return the d3 format that has the unit of `measure` in the tables."""
    return ",.3~%" if _format_value(0.5, measure).endswith("%") else ",.6~g"


def _format_ticks(values: list[object]) -> list[str]:
    """Format `values` with the fewest significant digits, from 3, that keep them distinct."""
    for digits in range(3, 18):
        labels = [f"{v:.{digits}g}" if isinstance(v, float) else str(v) for v in values]
        if len(set(labels)) == len(values):
            break
    return labels
