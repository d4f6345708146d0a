"""The HTML report of an account, built from pandas objects and formatted strings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..core.prices import format_timestamp
from . import time_charts
from .charts import Chart, Line, build_line_figure
from .document import write_page
from .page import KeyFigure, Page, Table


def write_account_report(
    path: str | Path,
    *,
    title: str,
    assumptions: Mapping[str, str],
    figures: Mapping[str, str],
    equity: pd.Series,
    amounts: Mapping[str, pd.Series] | None = None,
    benchmarks: Mapping[str, pd.Series] | None = None,
    backtest: pd.Series | None = None,
    weights: pd.DataFrame | None = None,
    tables: Mapping[str, pd.DataFrame | Table] | None = None,
    notes: Sequence[str] = (),
    verdict: str = "",
) -> None:
    """Write an account's HTML report to `path`.

    `equity`, `amounts`, `benchmarks`, `backtest` and `weights` are indexed by date. `equity`
    excludes cash flows, and `amounts` are in money. The index of each of `tables` is omitted.
    """
    charts: list[Chart] = []
    if len(equity) > 1:
        lines = [Line("account", equity)]
        lines += [Line(name, curve, benchmark=True) for name, curve in (benchmarks or {}).items()]
        charts = [
            time_charts.build_wealth_chart(lines),
            time_charts.build_drawdown_chart(lines),
            time_charts.build_yearly_returns_chart(lines),
        ]
    if backtest is not None:
        overlapping_equity = equity[backtest.index[0] : backtest.index[-1]]
        comparison_lines = [
            Line("account", overlapping_equity),
            Line("backtest", backtest, benchmark=True),
        ]
        charts.insert(
            1, time_charts.build_wealth_chart(comparison_lines, "The account against its backtest")
        )
    if amounts and len(equity) > 1:
        lines = [Line(name, values, benchmark=name != "equity") for name, values in amounts.items()]
        figure = build_line_figure(lines, time_charts.MONEY_AXIS)
        charts.append(Chart("Equity", "In money, with deposits and withdrawals.", figure))
    if weights is not None and len(weights) > 1 and not weights.empty:
        charts.append(time_charts.build_weights_chart(weights))
    key_figures = [KeyFigure(label, value) for label, value in figures.items()]
    page_tables = [_build_table(name, frame) for name, frame in (tables or {}).items()]
    write_page(path, Page(title, assumptions, key_figures, page_tables, notes, verdict), charts)


def _build_table(title: str, frame: pd.DataFrame | Table) -> Table:
    if isinstance(frame, Table):
        return frame
    is_numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    rows = [[_format_cell(value) for value in row] for row in frame.itertuples(index=False)]
    header = [str(name) for name in frame.columns]
    return Table(title, header, rows, "" if rows else "None.", [*is_numeric, True].index(True))


def _format_cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 100 else f"{value:.4g}"
    return format_timestamp(value) if isinstance(value, pd.Timestamp) else str(value)
