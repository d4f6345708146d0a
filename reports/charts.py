"""Lines, bars and heat maps, as plotly figure dictionaries.

A figure's `layout.meta` holds settings for the page that plotly itself does not read:
`full_names` pairs each abbreviated label with its name, and `wrap_columns` splits a heat map into
panels when its cell labels do not fit the page's width.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Spec = dict[str, Any]

# Mid-luminance and translucent colours, legible in both the light and the dark theme.
COLOURS = (
    *("#2f7be0", "#e07b1a", "#1fa876", "#d9485a", "#8f6ad9", "#14a9bf"),
    *("#b8960c", "#d45fa6", "#a5734f", "#78a82a", "#5566b8", "#f0998a"),
    *("#7fb2f5", "#e6b840", "#2d8a70", "#b0406a", "#bfa5f0", "#6fd6b5"),
)
GAIN, LOSS, HIGHLIGHT = COLOURS[0], COLOURS[3], COLOURS[1]
GREY, GRID, TRANSLUCENT_GREY = "#808c9c", "rgba(128, 140, 156, 0.18)", "rgba(128, 140, 156, 0.3)"
COLOUR_SCALE = [[0, "rgba(47, 123, 224, 0.04)"], [1, "rgba(47, 123, 224, 0.9)"]]
MAX_NAME_LENGTH, MAX_TICK_LENGTH = 44, 22
MAX_HOVER_LINES = 12


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: Spec
    is_half_width: bool = False
    """Whether the chart occupies half the page's width."""

    @property
    def full_names(self) -> list[tuple[str, str]]:
        """The `(label, name)` pairs of the names that `figure` abbreviates."""
        pairs: list[tuple[str, str]] = self.figure["layout"]["meta"]["full_names"]
        return pairs

    @property
    def has_hidden_traces(self) -> bool:
        """Whether a trace is hidden on screen until its legend entry is clicked."""
        return any(trace.get("visible") == "legendonly" for trace in self.figure["data"])


class Line(NamedTuple):
    name: str
    values: pd.Series
    """The y values. The index gives the x values and, unless it holds dates, the axis title."""
    benchmark: bool = False
    hindsight: bool = False


def build_line_figure(
    lines: Sequence[Line], y_axis: Spec, height: int = 320, x_axis: Spec | None = None, **style: Any
) -> Spec:
    traces = [
        trace
        | {
            "type": "scatter",
            "mode": "lines",
            "line": {
                "color": trace["marker"]["color"],
                "width": 1.2 if line.benchmark else 1.7,
                "dash": "dot" if line.hindsight else "solid",
            },
            **style,
        }
        for line, trace in zip(lines, _build_traces(lines), strict=True)
    ]
    index = lines[0].values.index.append([line.values.index for line in lines[1:]])
    x_axis = _build_axis(index.rename(lines[0].values.index.name)) | (x_axis or {})
    return _build_figure(traces, height, x_axis, y_axis, _list_line_abbreviations(lines))


def build_bar_figure(lines: Sequence[Line], y_axis: Spec) -> Spec:
    traces = [trace | {"type": "bar"} for trace in _build_traces(lines)]
    x_axis = _build_axis(lines[0].values.index)
    return _build_figure(traces, 320, x_axis, y_axis, _list_line_abbreviations(lines))


def build_heat_map_figure(
    table: pd.DataFrame, value_format: str, texts: pd.DataFrame | None = None
) -> Spec:
    """Build a heat map of `table`. `value_format` is the d3 format of its values.

    `texts` replace the values in hovers, and label the cells if the page has the space for them.
    """
    axes = ((table.index, "%{y}"), (table.columns, "%{x}"))
    cell_name = ", ".join(
        f"{escape_plotly_text(index.name)} {value}" if index.name else value
        for index, value in axes
    )
    trace: Spec = {
        "type": "heatmap",
        "x": _get_axis_values(table.columns),
        "y": _get_axis_values(table.index),
        "z": [_round_values(row) for row in table.to_numpy(float)],
        "colorscale": COLOUR_SCALE,
        "colorbar": {"thickness": 12, "len": 0.85, "outlinewidth": 0, "tickformat": value_format},
        "hoverongaps": False,
        "hovertemplate": f"{cell_name}: %{{z:{value_format}}}<extra></extra>",
    }
    if texts is not None:
        trace["text"] = texts.to_numpy().tolist()
        trace["hovertemplate"] = f"{cell_name}: %{{text}}<extra></extra>"
        trace |= {"texttemplate": "%{text}", "xgap": 2, "ygap": 2}
    height = min(max(16 * len(table) + 70, 320), 640)
    no_grid = {"showgrid": False, "zeroline": False, "ticks": ""}
    y_axis = _build_axis(table.index) | no_grid | {"autorange": "reversed"}
    full_names = _list_tick_abbreviations(table.index) + _list_tick_abbreviations(table.columns)
    figure = _build_figure(
        [trace], height, _build_axis(table.columns) | no_grid, y_axis, full_names
    )
    figure["layout"]["hovermode"] = "closest"
    return figure


def build_log_axis(lines: Sequence[Line]) -> Spec:
    """Build a log axis for `lines`, labelled in powers of ten if they span over 5 decades."""
    values = np.concatenate([line.values.to_numpy(float) for line in lines])
    values = values[values > 0]
    decades = math.log10(values.max()) - math.log10(values.min()) if len(values) else 0
    axis: Spec = {"type": "log", "hoverformat": ".4~g", "exponentformat": "power"}
    # No spacing is fixed, so that plotly finds labels for any range that is zoomed into.
    # With over three ticks a decade it would label every digit, and they would overlap.
    tick_count = 5 if decades > 0.5 else 8
    if decades > 0.85:
        tick_count = min(max(int(3 * decades), 3), 8)
    axis |= {"minorloglabels": "complete", "nticks": tick_count}
    return axis if decades > 5 else axis | {"tickformat": ",.4~g"}


def build_vertical_line(x: float | str, text: str, anchor: str) -> Spec:
    """Build a vertical line at `x`, labelled `text`. `anchor` is the label's side at the line."""
    label = {"textangle": 0, "textposition": "start", "xanchor": anchor, "yanchor": "bottom"}
    coordinates = {"x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
    line = {"color": GREY, "width": 1, "dash": "dash"}
    return {"type": "line", "line": line, "label": label | {"text": f" {text} "}, **coordinates}


def mark_cell(figure: Spec, column_index: int, row_index: int, label: str) -> None:
    """Outline a cell of the heat map `figure`, and annotate it with `label`.

    The page shows the annotation only if the cells are too small for their own labels.
    """
    trace, x, y = figure["data"][0], column_index, row_index
    corners = {"x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5}
    x_offset = 45 if x < len(trace["x"]) / 2 else -45
    y_offset = 30 if y < len(trace["y"]) / 2 else -30
    annotation = {"x": x, "y": y, "ax": x_offset, "ay": y_offset, "text": escape_plotly_text(label)}
    figure["layout"] |= {
        "shapes": [{"type": "rect", "line": {"color": HIGHLIGHT, "width": 3}, **corners}],
        "annotations": [annotation | {"arrowcolor": HIGHLIGHT, "bordercolor": HIGHLIGHT}],
    }


def mark_point(figure: Spec, point_index: int, label: str) -> None:
    """Mark a point of the first line of `figure`, with `label` as its legend entry."""
    trace = figure["data"][0]
    point = {"x": [trace["x"][point_index]], "y": [trace["y"][point_index]]}
    marker = {"color": HIGHLIGHT, "size": 13, "symbol": "circle-open", "line": {"width": 3}}
    style = {"type": "scatter", "mode": "markers", "marker": marker, "hoverinfo": "skip"}
    figure["data"].append({"name": escape_plotly_text(label), **point, **style})
    figure["layout"]["showlegend"] = True


def escape_plotly_text(name: object) -> str:
    """Escape plotly's tags and `%{}` templates, and the `$` that starts a notebook's formula."""
    return escape(str(name), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def _build_figure(
    traces: list[Spec], height: int, x_axis: Spec, y_axis: Spec, full_names: list[tuple[str, str]]
) -> Spec:
    axis = {
        "gridcolor": GRID,
        "zerolinecolor": TRANSLUCENT_GREY,
        "automargin": True,
        "ticklabelstandoff": 4,
    }
    has_many_traces = len(traces) > MAX_HOVER_LINES
    top_legend = {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom"}
    layout = {
        "height": height,
        "margin": {"l": 50, "r": 16, "t": 16, "b": 30},
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "color": "#3b4859"},
        "plot_bgcolor": "#fff",
        "hovermode": "closest" if has_many_traces else "x unified",
        "hoverlabel": {"namelength": -1},
        "showlegend": len(traces) > 1,
        "legend": {"traceorder": "normal"} | ({} if has_many_traces else top_legend),
        "xaxis": axis | {"ticklabelstandoff": 8} | x_axis,
        "yaxis": axis | y_axis,
        "meta": {"full_names": full_names},
    }
    return {"data": traces, "layout": layout}


def _build_traces(lines: Sequence[Line]) -> list[Spec]:
    names = _abbreviate_names([line.name for line in lines], MAX_NAME_LENGTH)
    return [
        {
            "name": escape_plotly_text(name),
            "x": _get_axis_values(line.values.index),
            "y": _round_values(line.values.to_numpy(float)),
            "marker": {"color": colour},
        }
        for line, name, colour in zip(lines, names, assign_colours(lines), strict=True)
    ]


def _abbreviate_names(names: Iterable[object], max_length: int) -> list[str]:
    """Elide the middle of each name over `max_length`. Number duplicates, which plotly merges."""
    label_counts, labels, tail_length = Counter[str](), [], max_length // 2
    for label in map(str, names):
        if len(label) > max_length:
            label = f"{label[: max_length - tail_length - 1]}…{label[-tail_length:]}"
        label_counts[label] += 1
        labels.append(label + f" ({label_counts[label]})" * (label_counts[label] > 1))
    return labels


def _list_abbreviations(names: Sequence[str], max_length: int) -> list[tuple[str, str]]:
    """Return `(label, name)` for each of `names` that is longer than `max_length`."""
    pairs = zip(_abbreviate_names(names, max_length), names, strict=True)
    return [(label, name) for label, name in pairs if len(name) > max_length]


def _list_tick_abbreviations(index: pd.Index) -> list[tuple[str, str]]:
    if _get_axis_type(index) != "category":
        return []
    return _list_abbreviations([str(name) for name in index], MAX_TICK_LENGTH)


def _list_line_abbreviations(lines: Sequence[Line]) -> list[tuple[str, str]]:
    legend_names = _list_abbreviations([line.name for line in lines], MAX_NAME_LENGTH)
    return legend_names + _list_tick_abbreviations(lines[0].values.index)


def assign_colours(lines: Sequence[Line]) -> list[str]:
    """Return a colour for each of `lines`. The first benchmark is grey in every chart."""
    first_benchmark = next((line for line in lines if line.benchmark), None)
    palette = cycle(COLOURS)
    return [GREY if line is first_benchmark else next(palette) for line in lines]


def _get_date_format(index: pd.DatetimeIndex) -> str:
    """Return the shortest d3 time format that gives every timestamp of `index` in full."""
    local_times = index.tz_localize(None)
    for unit, time_format in (("D", ""), ("min", " %H:%M"), ("s", " %H:%M:%S")):
        if (local_times == local_times.floor(unit)).all():
            return f"%Y-%m-%d{time_format}"
    return "%Y-%m-%d %H:%M:%S.%4f"


def _get_axis_type(index: pd.Index) -> str:
    if isinstance(index, pd.DatetimeIndex):
        return "date"
    return "linear" if index.dtype.kind in "iuf" else "category"


def _build_axis(index: pd.Index) -> Spec:
    axis: Spec = {"type": _get_axis_type(index)}
    # Without `hoverformat`, plotly rounds a hover's x value to the precision of the tick labels.
    if isinstance(index, pd.DatetimeIndex):
        return axis | {"hoverformat": _get_date_format(index)}
    if axis["type"] == "linear":
        axis["hoverformat"] = ",.7~g" if index.dtype.kind == "f" else ",d"
    return axis | (
        {"title": {"text": escape_plotly_text(index.name), "standoff": 8}} if index.name else {}
    )


def _get_axis_values(index: pd.Index) -> list[Any]:
    if isinstance(index, pd.DatetimeIndex):
        return list(index.tz_localize(None).astype(str))
    if _get_axis_type(index) == "linear":
        return index.tolist()
    return [escape_plotly_text(label) for label in _abbreviate_names(index, MAX_TICK_LENGTH)]


def _round_values(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]
