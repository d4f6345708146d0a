"""The content of a report as formatted strings, shared by HTML and terminal output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ..formats import (
    format_ahead_ranges,
    format_amount,
    format_decimal,
    format_multiple,
    format_percent,
)

MEASURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "wealth": ("Wealth", format_multiple),
    "cagr": ("CAGR", format_percent),
    "annual_return": ("Mean return", format_percent),
    "volatility": ("Volatility", format_percent),
    "sharpe": ("Sharpe", format_decimal),
    "max_drawdown": ("Max drawdown", format_percent),
    "sortino": ("Sortino", format_decimal),
    "calmar": ("Calmar", format_decimal),
    "turnover": ("Turnover", partial(format_decimal, digits=1)),
    "wealth_at_10_bps": ("At 10 bp", format_multiple),
    "break_even_bps": ("Break-even bp", partial(format_decimal, digits=1)),
    "wealth_one_bar_late": ("One bar late", format_multiple),
    "cost_drag": ("Annual costs", partial(format_percent, digits=2)),
    "benchmark_wealth": ("Benchmark's wealth", format_multiple),
    "sharpe_difference": ("Sharpe difference", format_decimal),
    "sharpe_difference_low": ("95% CI low", format_decimal),
    "sharpe_difference_high": ("95% CI high", format_decimal),
    "tracking_error": ("Tracking error", format_percent),
    "information_ratio": ("Information ratio", format_decimal),
    "alpha": ("Alpha per bar", partial(format_percent, digits=3)),
    "annual_alpha": ("Annual alpha", format_percent),
    "beta": ("Beta", format_decimal),
    "t": ("t of alpha", format_decimal),
    "p": ("One-sided p", partial(format_decimal, digits=4)),
    "winning_ratio": ("Hit rate", format_percent),
    "large_orders": ("Large orders", format_percent),
    "capacity": ("Capacity", format_amount),
    "max_realized_weight": ("Max weight", format_percent),
    "delisted_weight": ("Delisted weight", format_percent),
}
TEXT_COLUMNS: dict[str, tuple[str, Callable[[Mapping[str, Any]], str]]] = {
    "ahead_bps_ranges": ("Ahead at (bp)", format_ahead_ranges),
    "outperforms_benchmark": ("Win", lambda row: "yes" if row["outperforms_benchmark"] else "no"),
    "final_balance": ("Final balance", lambda row: _format_money(row.get("final_balance"))),
    "money_weighted_return": (
        "Money-weighted return",
        lambda row: format_percent(row.get("money_weighted_return")),
    ),
    "depletion_date": ("Depleted", lambda row: row.get("depletion_date") or "no"),
    "max_gross_exposure": (
        "Max gross exposure",
        lambda row: format_percent(row.get("max_gross_exposure"), 0),
    ),
    "financing_costs": ("Financing costs", lambda row: _format_money(row.get("financing_costs"))),
    "margin_calls": ("Margin calls", lambda row: str(row.get("margin_calls", 0))),
    "bankruptcy_date": ("Bankrupt", lambda row: row.get("bankruptcy_date") or "no"),
}
"""Columns that cannot be ranked by. Each formatter takes the whole row."""


class KeyFigure(NamedTuple):
    label: str
    value: str
    description: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_column_count: int = 1
    """The number of leading columns that hold text rather than numbers."""
    is_long: bool = False
    """Whether terminal output truncates the table, and the HTML page puts it after the charts."""
    is_detail: bool = False
    """Whether a notebook shows the table only on request."""
    best_cells: frozenset[tuple[int, int]] = frozenset()
    """The row and column indices of the cells to set in bold."""

    def format_rows(
        self,
        format_text: Callable[[str], str],
        format_number: Callable[[str], str],
        format_bold: Callable[[str], str],
    ) -> list[list[str]]:
        """Return the header and the rows as markup. `format_bold` wraps a formatted cell."""
        lines = [
            [
                (format_text if index < self.text_column_count else format_number)(text)
                for index, text in enumerate(row)
            ]
            for row in self.rows
        ]
        for row_index, column_index in self.best_cells:
            lines[row_index][column_index] = format_bold(lines[row_index][column_index])
        return [list(map(format_text, self.header)), *lines]


@dataclass(frozen=True)
class Page:
    title: str
    assumptions: Mapping[str, str]
    figures: Sequence[KeyFigure] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    verdict: str = ""


def get_column_headers(keys: Sequence[str]) -> list[str]:
    return [(MEASURES.get(key) or TEXT_COLUMNS[key])[0] for key in keys]


def _format_money(amount: float | None) -> str:
    return format_decimal(None) if amount is None else f"{amount:,.0f}"


def format_cells(row: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    return [
        MEASURES[key][1](row[key]) if key in MEASURES else TEXT_COLUMNS[key][1](row) for key in keys
    ]
