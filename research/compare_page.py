"""The text and tables of a comparison report."""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose

from ..formats import (
    FILLS,
    format_assumptions,
    format_multiple,
    format_settings,
    get_benchmark_label,
)
from ..reports.page import MEASURES, Page, Table, format_cells, get_column_headers
from ..reports.verdict import format_verdict
from .study import Row

COLUMNS = ("wealth", "cagr", "volatility", "sharpe", "max_drawdown", "turnover")
BENCHMARK_COLUMNS = (
    *("outperforms_benchmark", "sharpe_difference", "sharpe_difference_low"),
    *("sharpe_difference_high", "annual_alpha", "tracking_error"),
)
ACCOUNT_TABLES = {
    "Cash flows": (
        ("final_balance", "money_weighted_return", "depletion_date"),
        "The other tables are time-weighted. After a depletion, they use returns without flows.",
    ),
    "Margin": (
        ("max_gross_exposure", "financing_costs", "margin_calls", "bankruptcy_date"),
        "Financing costs are borrow fees and margin interest.",
    ),
}
CAPACITY_COLUMNS = ("large_orders", "capacity")
SEARCHED_MEASURES = ("break_even_bps", *CAPACITY_COLUMNS)
"""The measures that the summary of a large run may leave out."""


def build_compare_page(rows: list[Row], rank_by: str, source: str) -> Page:
    """Build the report page from ranked `rows`, in which hindsight benchmarks come last.

    Args:
        source: The name of the prices that the strategies share.
    """
    tradable, hindsight = (
        [r for r in rows if r["hindsight"] == is_hindsight] for is_hindsight in (False, True)
    )
    columns, best = list(dict.fromkeys([*COLUMNS, rank_by])), rows[0]
    is_shown = {
        "wealth_at_10_bps": any(row["costs"] != "10 bp a side" for row in rows),
        "wealth_one_bar_late": any(row["fill"] == "close" for row in rows),
        "ahead_bps_ranges": True,
        "max_realized_weight": True,
        **{key: all(key in row for row in rows) for key in CAPACITY_COLUMNS},
    }
    sensitivity_columns = [key for key in is_shown if is_shown[key]]
    trial_count = best["strategies_tried"]
    # A strategy's own assets, costs, fill or schedule also apply to its benchmark.
    has_one_benchmark = all(
        isclose(row["benchmark_wealth"], best["benchmark_wealth"]) for row in tradable
    )
    detail_tables = [
        _build_table(
            f"Against {' or '.join(dict.fromkeys(map(get_benchmark_label, rows)))}"
            + f", whose wealth is {format_multiple(best['benchmark_wealth'])}" * has_one_benchmark,
            tradable,
            BENCHMARK_COLUMNS if has_one_benchmark else ("benchmark_wealth", *BENCHMARK_COLUMNS),
            "CI is the confidence interval of the Sharpe difference"
            + f", adjusted for {trial_count} trials" * (trial_count > 1)
            + ".",
        ),
        _build_table(
            "Costs, timing and size",
            tradable,
            sensitivity_columns,
            "Rates are for each side of a trade. A strategy ends ahead of the benchmark at the "
            "rates tested in those ranges."
            + " Large orders are over a tenth of a bar's volume. Capacity is the largest starting "
            "value at which it is ahead of a benchmark that pays no impact."
            * ("capacity" in sensitivity_columns),
        ),
    ]
    tables = [
        _build_table(
            f"Ranked by {MEASURES[rank_by][0]}",
            tradable,
            columns,
            "Turnover is two-way, in multiples of the account a year.",
        ),
        *(
            _build_table(title, tradable, keys, caption)
            for title, (keys, caption) in ACCOUNT_TABLES.items()
            if any(keys[0] in row for row in tradable)
        ),
        *(replace(table, is_detail=True) for table in detail_tables),
        _build_table("Hindsight", hindsight, columns, "These see the future and cannot be traded."),
    ]
    widest_row = max(rows, key=lambda row: (row["data"] == source, row["assets"]))
    assumptions = format_assumptions(widest_row)
    del assumptions["Strategy"]
    assumptions["Costs"] = " or ".join(dict.fromkeys(row["costs"] for row in rows))
    assumptions["Fill"] = " or ".join(dict.fromkeys(FILLS[row["fill"]] for row in rows))
    if params_text := _format_parameters(rows, source):
        assumptions["Parameters"] = params_text
    notes: dict[str, None] = {}
    for row in tradable:
        for note in row["notes"]:
            is_common = all(note in other_row["notes"] for other_row in rows)
            notes[note if is_common else f"{row['label']}: {note}"] = None
    nonempty_tables = [table for table in tables if table.rows]
    title = f"Strategies compared on {source}"
    return Page(
        title,
        assumptions,
        (),
        nonempty_tables,
        list(notes),
        _format_comparison_verdict(tradable or rows),
    )


def _format_parameters(rows: list[Row], source: str) -> str:
    """Format the parameters that all `rows` share, then those specific to each strategy."""
    first_items = rows[0]["params"].items()
    other_items = [row["params"].items() for row in rows[1:]]
    shared_params = dict(
        item
        for item in first_items
        if other_items and all(item in params for params in other_items)
    )
    texts = [format_settings(shared_params)]
    for row in rows:
        params = {key: value for key, value in row["params"].items() if key not in shared_params}
        params |= {} if row["data"] == source else {"data": row["data"]}
        text = f"{row['strategy']} {format_settings(params)}".strip()
        if not row["label"].startswith(row["strategy"]):
            texts.append(f"{row['label']}: {text}")
        elif params:
            texts.append(text)
    return "; ".join(filter(None, texts))


def _format_comparison_verdict(rows: list[Row]) -> str:
    """State the verdict of the top row that is not the benchmark itself, and name every win."""
    candidates = [row for row in rows if not row["ties_at_every_rate"]]
    best = (candidates or rows)[0]
    subject = f"{best['label']}, ranked {best['rank']} of {len(rows)},"
    text = format_verdict(
        best, subject if len(rows) > 1 and best["rank"] else best["label"], best["strategies_tried"]
    )
    if best is not rows[0]:
        text = f"The benchmark ({rows[0]['label']}) ranks first. {text}"
    winners = [row["label"] for row in rows if row["outperforms_benchmark"] and row is not best]
    if winners:
        verb = "is also" if best["outperforms_benchmark"] else "is"
        return f"{text} A win {verb} claimed for {', '.join(winners)}."
    return text if len(candidates) < 2 else f"{text} No other strategy shows a win."


def _build_table(title: str, rows: list[Row], columns: Sequence[str], caption: str) -> Table:
    lines = [
        [
            str(row["rank"] or ""),
            row["label"].removesuffix(" (hindsight)"),
            *format_cells(row, columns),
        ]
        for row in rows
    ]
    return Table(
        title, ["#", "Strategy", *get_column_headers(columns)], lines, caption, text_column_count=2
    )
