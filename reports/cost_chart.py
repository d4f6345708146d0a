"""The chart of final wealth against the cost rate."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from ..core.costs import MAX_BPS
from .charts import Chart, Line, build_line_figure, build_log_axis, build_vertical_line

DEFAULT_RATES = tuple(float(rate) for rate in range(0, 55, 5))
RUIN_WEALTH = 1e-3
COST_AXIS_TITLE = "Cost of each side of a trade, in basis points"


def choose_cost_rates(
    break_even: float | None, compute_wealth: Callable[[float], float]
) -> list[float]:
    """Return evenly spaced cost rates in basis points, by default `DEFAULT_RATES`.

    The range is extended to include `break_even`, or ends at 20 or 10 if `compute_wealth` is
    already below `RUIN_WEALTH` at that rate.
    """
    max_rate = min(
        DEFAULT_RATES[-1] * max(np.ceil((break_even or 0) / DEFAULT_RATES[-1]), 1), MAX_BPS - 1
    )
    for reduced_rate in (20.0, 10.0):
        if reduced_rate > 1.2 * (break_even or 0) and compute_wealth(reduced_rate) < RUIN_WEALTH:
            max_rate = reduced_rate
    return [float(rate) for rate in np.linspace(0, max_rate, len(DEFAULT_RATES))]


def compute_wealth_by_cost(
    compute_wealth: Callable[[float], float], rates: Sequence[float]
) -> pd.Series:
    return pd.Series(
        [compute_wealth(rate) for rate in rates], pd.Index(rates, name=COST_AXIS_TITLE)
    )


def build_cost_chart(
    lines: Sequence[Line],
    break_even: float | None = None,
    title: str = "Wealth against cost",
    is_half_width: bool = True,
) -> Chart:
    height = max(320 if is_half_width else 400, 20 * len(lines))
    figure = build_line_figure(lines, build_log_axis(lines), height, mode="lines+markers")
    caption = "Final wealth on a log scale, with this rate in place of any other cost."
    if break_even is not None:
        side = "right" if break_even > lines[0].values.index[-1] / 2 else "left"
        figure["layout"]["shapes"] = [
            build_vertical_line(break_even, f"break-even {break_even:.1f} bp", side)
        ]
    return Chart(title, caption, figure, is_half_width)
