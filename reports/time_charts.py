"""Time-series charts of accounts, downsampled to bound the size of a page.

A series is indexed by date or, where the dates are nominal, by bar number.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..compiled import Integers
from ..core.measures import compute_drawdowns
from ..core.prices import format_timestamp
from ..formats import format_count, format_percent
from .charts import (
    GAIN,
    GREY,
    LOSS,
    TRANSLUCENT_GREY,
    Chart,
    Line,
    Spec,
    build_bar_figure,
    build_heat_map_figure,
    build_line_figure,
    build_log_axis,
)

POINTS_PER_CHART, POINTS_PER_LINE = 24_000, 6_500
MAX_BUCKETS = 160
MAX_STACKED_ASSETS, MAX_HEAT_MAP_ASSETS, MAX_BAR_SERIES = 10, 36, 4
NOMINAL_BARS_PER_YEAR = 252
YEARLY_ROW_HEIGHT = 22  # pixels
MONEY_AXIS = {"tickformat": ",.0f", "hoverformat": ",.2f"}
PERCENT_AXIS = {"tickformat": ",.3~%", "hoverformat": ",.1%"}
MIN_DISPLAYED_WEIGHT = 1e-6


def index_by_bar(values: pd.Series) -> pd.Series:
    return values.set_axis(pd.RangeIndex(len(values), name="Trading day"))


DIVERGING_SCALE = [[0, LOSS], [0.5, "rgba(128, 140, 156, 0.05)"], [1, GAIN]]


def build_wealth_chart(
    lines: Sequence[Line], title: str = "Wealth", is_half_width: bool = False
) -> Chart:
    sampled_lines = []
    for line in lines:
        growth = line.values / line.values.iloc[0]
        sampled_lines.append(
            line._replace(values=_downsample_min_max(growth, _get_max_points(lines)))
        )
    figure = build_line_figure(
        sampled_lines,
        build_log_axis(sampled_lines),
        340 if is_half_width else max(400, 20 * len(lines)),
    )
    return Chart(title, "Growth of 1 invested, on a log scale.", figure, is_half_width)


def build_drawdown_chart(lines: Sequence[Line]) -> Chart:
    sampled_lines = []
    for line in lines:
        declines = pd.Series(-compute_drawdowns(line.values.to_numpy()), line.values.index)
        sampled_lines.append(
            line._replace(values=_downsample_min_max(declines, _get_max_points(lines) // 2))
        )
    figure = build_line_figure(sampled_lines, PERCENT_AXIS)
    for line_index, (trace, line) in enumerate(zip(figure["data"], lines, strict=True)):
        trace["line"]["width"] = 1
        trace["visible"] = True if line_index < 2 or line.benchmark else "legendonly"
    caption = "Decline from the previous peak."
    return Chart("Drawdown", caption, figure, len(lines) <= 2)


def build_yearly_returns_chart(lines: Sequence[Line]) -> Chart:
    yearly_lines = [line._replace(values=_compute_yearly_returns(line.values)) for line in lines]
    caption = "The first and last years may be partial."
    if len(lines) <= MAX_BAR_SERIES:
        return Chart(
            "Yearly returns", caption, build_bar_figure(yearly_lines, PERCENT_AXIS), len(lines) <= 2
        )
    table = pd.DataFrame({line.name: line.values for line in yearly_lines}).T
    texts = table.map(partial(format_percent, digits=0), na_action="ignore").fillna("")
    figure = build_heat_map_figure(table, ",.0%", texts)
    figure["data"][0] |= {
        "colorscale": DIVERGING_SCALE,
        "zmin": -1,
        "zmax": 1,
        "showscale": False,
        "opacity": 0.75,  # keeps the labels legible on the darkest cells
    }
    figure["layout"]["height"] = YEARLY_ROW_HEIGHT * len(table) + 50
    figure["layout"]["yaxis"]["dtick"] = 1
    figure["layout"]["meta"]["wrap_columns"] = True
    return Chart("Yearly returns", f"{caption} The colour scale is capped at ±100%.", figure)


def build_rolling_excess_return_chart(
    equity: pd.Series, benchmark: pd.Series, bars_per_year: float
) -> Chart:
    """Chart the geometric excess return of `equity` over `benchmark` in a trailing window.

    The window is `bars_per_year` bars, or a quarter of the run if that is shorter.
    """
    window = max(min(round(bars_per_year), len(equity) // 4), 1)
    ratio = equity / benchmark
    excess = _downsample_min_max(
        (ratio / ratio.shift(window) - 1).iloc[window:], POINTS_PER_LINE // 2
    )
    figure = build_line_figure(
        [Line("Excess return", excess)], PERCENT_AXIS, fill="tozeroy", fillcolor=TRANSLUCENT_GREY
    )
    caption = f"Geometric excess return over the benchmark, trailing {format_count(window, 'bar')}."
    return Chart("Rolling excess return", caption, figure, is_half_width=True)


def build_turnover_chart(traded_fractions: pd.Series) -> Chart:
    """Chart `traded_fractions`: the value traded on each bar over the account value."""
    means, spans, caption = _average_buckets(traded_fractions.to_frame())
    figure = build_line_figure(
        [Line("Turnover", means.iloc[:, 0])],
        PERCENT_AXIS,
        fill="tozeroy",
        fillcolor=TRANSLUCENT_GREY,
    )
    _add_span_labels(figure, spans)
    caption = f"Purchases plus sales per bar, as a share of account value.{caption}"
    return Chart("Two-way turnover", caption, figure, is_half_width=True)


def build_weights_chart(table: pd.DataFrame) -> Chart:
    means, spans, caption = _average_buckets(table.fillna(0.0))
    cash = (1 - means.sum(axis=1)).clip(lower=0)
    is_signed = bool((means.to_numpy() < -MIN_DISPLAYED_WEIGHT).any())
    means = means[means.abs().mean().sort_values(ascending=False, kind="stable").index]
    means = means.loc[:, means.abs().max() > MIN_DISPLAYED_WEIGHT]
    caption = f"Each asset's share of account value.{caption}"
    if means.shape[1] > MAX_HEAT_MAP_ASSETS:
        share = means.iloc[:, :MAX_HEAT_MAP_ASSETS].abs().sum(axis=1).mean()
        caption += (
            f" These are the {MAX_HEAT_MAP_ASSETS} of {table.shape[1]:,} assets with the "
            f"largest mean weights, which sum to {share:.0%}."
        )
    lines = [
        Line(str(name), column) for name, column in means.iloc[:, :MAX_HEAT_MAP_ASSETS].items()
    ]
    lines += [Line("Cash", cash, benchmark=True)] * int(
        (cash.max() > MIN_DISPLAYED_WEIGHT and not is_signed) or not lines
    )
    if means.shape[1] <= MAX_STACKED_ASSETS and not is_signed:
        top = float(means.sum(axis=1).max())
        return Chart("Weights", caption, _build_stacked_figure(lines, spans, max(round(top, 2), 1)))
    cells = pd.DataFrame([line.values for line in lines], [line.name for line in lines])
    figure = build_heat_map_figure(cells, ".3~%")
    # plotly ignores `zmin` unless `zmax` is set too. A large cash weight must not set `zmax`,
    # or every asset would have the colour of 0.
    max_weight = float(means.iloc[:, :MAX_HEAT_MAP_ASSETS].abs().to_numpy().max())
    if cash.max() > max_weight and not is_signed:
        caption += f" The colour scale is capped at {format_percent(max_weight)}; cash exceeds it."
    figure["data"][0] |= {"zmin": 0, "zmax": max_weight, "customdata": [spans] * len(lines)}
    if is_signed:
        figure["data"][0] |= {"zmin": -max_weight, "colorscale": DIVERGING_SCALE}
    figure["data"][0]["hovertemplate"] = "%{y}, %{customdata}: %{z:.3~%}<extra></extra>"
    figure["layout"]["yaxis"]["dtick"] = 1
    return Chart("Weights", caption, figure)


def build_exposure_chart(weights: pd.DataFrame) -> Chart:
    """Chart the long, short and net exposure of `weights`, by date and asset."""
    long, short = weights.clip(lower=0).sum(axis=1), weights.clip(upper=0).sum(axis=1)
    exposures = pd.DataFrame({"long": long, "short": short, "net": long + short})
    means, spans, caption = _average_buckets(exposures)
    lines = [Line(str(name), column, benchmark=name == "net") for name, column in means.items()]
    figure = build_line_figure(lines, PERCENT_AXIS)
    _add_span_labels(figure, spans)
    return Chart("Exposure", f"Market value as a share of equity.{caption}", figure)


def build_balance_chart(balance: pd.Series, paid_in: pd.Series) -> Chart:
    """Chart an account's money against its starting value plus its net deposits."""
    lines = [Line("balance", balance), Line("paid in", paid_in, benchmark=True)]
    max_points = _get_max_points(lines)
    sampled = [line._replace(values=_downsample_min_max(line.values, max_points)) for line in lines]
    figure = build_line_figure(sampled, MONEY_AXIS)
    return Chart("Balance", "In money, with deposits and withdrawals.", figure)


def build_sleeves_chart(shares: pd.DataFrame) -> Chart:
    means, spans, caption = _average_buckets(shares)
    lines = [Line(str(name), column) for name, column in means.items()]
    caption = (
        f"Each sleeve's share of their total value, with no rebalancing between them.{caption}"
    )
    return Chart("Sleeves over time", caption, _build_stacked_figure(lines, spans))


def _build_stacked_figure(lines: Sequence[Line], spans: list[str], top: float = 1) -> Spec:
    figure = build_line_figure(lines, PERCENT_AXIS | {"range": [0, top]}, stackgroup="shares")
    figure["layout"]["showlegend"] = True
    for trace in figure["data"]:
        colour = trace["line"]["color"]
        trace["fillcolor"] = TRANSLUCENT_GREY if colour == GREY else colour
        trace["line"] |= {"width": 0, "shape": "hv"}
    _add_span_labels(figure, spans)
    return figure


def _add_span_labels(figure: Spec, spans: list[str]) -> None:
    """Add `spans` to the hover labels of `figure`, which plots each mean at its first bar."""
    for trace in figure["data"]:
        trace |= {"customdata": spans, "hovertemplate": "%{y}, %{customdata}"}


def _downsample_min_max(values: pd.Series, max_points: int) -> pd.Series:
    """Downsample `values` to about `max_points`: the endpoints and each bucket's min and max."""
    if len(values) <= max_points:
        return values
    bucket_length = -(-len(values) // (max_points // 2))
    buckets = np.pad(values.to_numpy(), (0, -len(values) % bucket_length), "edge").reshape(
        -1, bucket_length
    )
    starts = np.arange(len(buckets)) * bucket_length
    rows: list[Any] = [
        starts + buckets.argmin(axis=1),
        starts + buckets.argmax(axis=1),
        [0, len(values) - 1],
    ]
    return values.iloc[np.unique(np.concatenate(rows))]


def _get_max_points(lines: Sequence[Line]) -> int:
    return min(POINTS_PER_CHART // len(lines), POINTS_PER_LINE)


def _get_bucket_starts(row_count: int, max_buckets: int) -> Integers:
    """Return the first row of each of at most `max_buckets` buckets of equal length."""
    return np.arange(0, row_count, -(-row_count // max_buckets))


def _average_buckets(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str], str]:
    """Average `table` over buckets of rows. Return the means, span labels and a caption suffix."""
    starts = _get_bucket_starts(len(table), MAX_BUCKETS)
    lengths = np.diff(starts, append=len(table))
    means = np.add.reduceat(table.to_numpy(float), starts) / lengths[:, None]
    caption = f" Averaged over {lengths[0]:,} bars." if lengths[0] > 1 else ""
    format_bound = format_timestamp if isinstance(table.index, pd.DatetimeIndex) else str
    bounds = zip(table.index[starts], table.index[starts + lengths - 1], strict=True)
    spans = [" to ".join(dict.fromkeys(map(format_bound, pair))) for pair in bounds]
    return pd.DataFrame(means, table.index[starts], table.columns), spans, caption


def _compute_yearly_returns(values: pd.Series) -> pd.Series:
    values_after_first = values.iloc[1:]
    if isinstance(values.index, pd.DatetimeIndex):
        years = values.index[1:].year.rename(None)
    else:
        years = ((values_after_first.index - 1) // NOMINAL_BARS_PER_YEAR + 1).rename(
            f"Year of {NOMINAL_BARS_PER_YEAR} bars"
        )
    year_end_values = values_after_first.groupby(years).last()
    return (year_end_values / year_end_values.shift(fill_value=values.iloc[0]) - 1).rename(
        index=str
    )
