"""The text and tables of a sweep report."""

from ...formats import (
    format_assumptions,
    format_count,
    format_decimal,
    format_percent,
    format_setting,
    format_settings,
    format_wealths,
    get_benchmark_label,
)
from ...reports.page import MEASURES, KeyFigure, Page, Table, format_cells, get_column_headers
from ...reports.verdict import format_sharpe_difference, format_verdict
from ..grid import Grid
from ..result import Result
from ..study import Row
from .deflation import estimate_max_sharpe
from .rows import COST_KEYS

COLUMNS = ("wealth", "cagr", "sharpe", "max_drawdown", "turnover")
ACCOUNT_COLUMNS = ("final_balance", "depletion_date", "bankruptcy_date")


def build_sweep_page(
    grid: Grid,
    rows: list[Row],
    rank_by: str,
    trial_sharpes: list[float],
    resumed_count: int,
    best_result: Result,
) -> Page:
    ranked_rows = sort_ranked_rows(rows)
    best, failed_rows = ranked_rows[0], [row for row in rows if row["error"]]
    assumptions = format_assumptions(best | {"params": grid.params}) | {
        "Grid": grid.describe_axes()
    }
    if any(key in grid.axes for key in COST_KEYS):
        assumptions["Costs"] = "as in the grid"
    best_settings = format_settings({key: best["params"][key] for key in grid.axes})
    wealth_text, benchmark_text = format_wealths(best["wealth"], best["benchmark_wealth"])
    key_figures = [
        KeyFigure("Combinations", f"{len(rows):,}", f"best: {best_settings}"),
        KeyFigure("The best", wealth_text, f"with costs: {best['costs']}"),
        KeyFigure("Its benchmark", benchmark_text, get_benchmark_label(best)),
        KeyFigure(
            "Sharpe difference",
            format_sharpe_difference(best)[0],
            f"chance alone would give {format_decimal(estimate_max_sharpe(trial_sharpes))} to the "
            f"best of {len(trial_sharpes):,}",
        ),
        KeyFigure(
            "Deflated confidence",
            format_percent(best["deflated_lead"]),
            "that the Sharpe difference exceeds the best by chance; 95% is the usual threshold",
        ),
    ]
    account_columns = [key for key in ACCOUNT_COLUMNS if any(row.get(key) for row in ranked_rows)]
    columns = list(dict.fromkeys([*COLUMNS, rank_by, *account_columns]))

    def format_axis_values(row: Row) -> list[str]:
        return [format_setting(row["params"][key]) for key in grid.axes]

    lines = [
        [str(row["rank"]), *format_axis_values(row), *format_cells(row, columns)]
        for row in ranked_rows
    ]
    header, left_column_count = ["#", *grid.axes, *get_column_headers(columns)], len(grid.axes) + 1
    tables = [
        Table(
            f"Ranked by {MEASURES[rank_by][0]}",
            header,
            lines,
            text_column_count=left_column_count,
            is_long=True,
        )
    ]
    notes = best_result.notes
    if len(starts := sorted({row["start"] for row in ranked_rows})) > 1:
        notes.append(
            f"The grid varies the period, so rows start from {starts[0]} to {starts[-1]}, and "
            "their figures cover different bars."
        )
    if failed_rows:
        lines = [[*format_axis_values(row), row["error"]] for row in failed_rows]
        tables.append(
            Table(
                "Failed",
                [*grid.axes, "Error"],
                lines,
                text_column_count=left_column_count,
                is_long=True,
            )
        )
        notes.append(f"{format_count(len(failed_rows), 'combination')} of {len(rows):,} failed.")
    if resumed_count:
        notes.append(f"Resumed: {format_count(resumed_count, 'row')} came from the journal.")
    title = f"Sweep of {best['strategy']} on {best['data']}"
    verdict = format_verdict(best, "the top-ranked setting", len(trial_sharpes))
    return Page(title, assumptions, key_figures, tables, notes, verdict)


def sort_ranked_rows(rows: list[Row]) -> list[Row]:
    return sorted((row for row in rows if row["rank"]), key=lambda row: row["rank"])
