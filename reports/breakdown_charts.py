"""Charts of profit by asset and of wealth by account size."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .charts import (
    GAIN,
    LOSS,
    Chart,
    Line,
    build_bar_figure,
    build_line_figure,
    build_log_axis,
    build_vertical_line,
)

MAX_BARS = 20
SIZE_COUNT = 9


def build_profit_chart(profits: pd.Series) -> Chart:
    """Chart `profits` in currency. Beyond `MAX_BARS` assets, sum the middle ranks in one bar."""
    ranked, bars_per_side = profits[profits != 0].sort_values(), MAX_BARS // 2
    if len(ranked) > MAX_BARS:
        middle_total = pd.Series(
            {
                f"{len(ranked) - 2 * bars_per_side + 1:,} others": ranked.iloc[
                    bars_per_side - 1 : -bars_per_side
                ].sum()
            }
        )
        ranked = pd.concat(
            [ranked.iloc[: bars_per_side - 1], middle_total, ranked.iloc[-bars_per_side:]]
        )
    figure = build_bar_figure([Line("Profit", ranked.rename_axis(None))], {"hoverformat": ",.6~r"})
    trace, layout = figure["data"][0], figure["layout"]
    trace["x"], trace["y"], trace["orientation"] = trace["y"], trace["x"], "h"
    trace["marker"] = {"color": [GAIN if profit > 0 else LOSS for profit in ranked]}
    layout["xaxis"], layout["yaxis"] = (
        layout["yaxis"],
        layout["xaxis"] | {"dtick": 1, "showgrid": False},
    )
    layout["hovermode"] = "y unified"
    caption = (
        "In money, after fees and before interest. Later years count more in a larger account."
    )
    return Chart("Profit by asset", caption, figure, is_half_width=True)


def choose_account_sizes(cash: float, capacity: float | None) -> list[float]:
    """Return `SIZE_COUNT` log-spaced account sizes that span `cash` and `capacity`.

    They range from a tenth of the smaller to ten times the larger.
    """
    bounds = [cash, capacity or 1000 * cash]
    return [float(size) for size in np.geomspace(min(bounds) / 10, max(bounds) * 10, SIZE_COUNT)]


def build_account_size_chart(lines: Sequence[Line], capacity: float | None) -> Chart:
    x_axis = {"type": "log", "exponentformat": "B", "hoverformat": ",.3r", "dtick": 1}
    figure = build_line_figure(lines, build_log_axis(lines), x_axis=x_axis, mode="lines+markers")
    if capacity:
        is_in_right_half = capacity > lines[0].values.index[SIZE_COUNT // 2]
        figure["layout"]["shapes"] = [
            build_vertical_line(capacity, "capacity", "right" if is_in_right_half else "left")
        ]
    caption = "Final wealth on a log scale. The run pays market impact, and the benchmark does not."
    return Chart("Wealth against account size", caption, figure, is_half_width=True)
