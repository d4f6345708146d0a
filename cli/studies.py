"""Options and output formatting shared by the research commands."""

import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

import click

from ..core.parameters import parse_value
from ..errors import SettingError
from ..reports.run_text import describe_notes
from ..reports.text import WIDTH, format_labelled_rows, format_table, wrap_sentences
from . import options as shared
from .printing import print_json, print_lines
lazy from ..reports.page import Table
lazy from ..research.grid import check_combination_count
lazy from ..research.study import StudyTable

MAX_ROWS = 20
NUMBER_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
INTEGER_RANGE = re.compile(r"([-+]?\d+)\.\.([-+]?\d+)")
LINSPACE_RANGE = re.compile(rf"({NUMBER_PATTERN}):({NUMBER_PATTERN}):(\d+)", re.IGNORECASE)

output_options = shared.combine_options(
    shared.workers_option,
    shared.json_option,
    click.option(
        "--out",
        metavar="DIR|FILE",
        help="Write the tables here: a directory, or .csv, .md, .tex or .txt.",
    ),
    click.option("--report", metavar="FILE.html", help="Write a page with charts."),
)
grid_option = click.option(
    "--grid",
    metavar="KEY=A,B,...",
    multiple=True,
    required=True,
    help="Values to try. 0..9 is the whole numbers; -1:0:5 is five evenly spaced values.",
)


def make_rank_option[Command: Callable[..., Any]](default: str) -> Callable[[Command], Command]:
    return click.option(
        "--rank-by",
        metavar="MEASURE",
        default=default,
        show_default=True,
        help="sharpe, wealth, cagr, annual_return, sortino, calmar, volatility, max_drawdown or "
        "turnover.",
    )


def select_arguments(options: shared.Options, *keys: str) -> shared.Options:
    """Return the options named by `keys` and the `output_options`, as keyword arguments."""
    return {key: options[key] for key in ("workers", "out", "report", *keys)}


def merge_arguments(arguments: shared.Options, keywords: shared.Options) -> shared.Options:
    """Merge a command's `arguments` with the `keywords` of its runs, rejecting duplicate keys."""
    for key in arguments.keys() & keywords.keys():
        raise SettingError(f"{key} is an option of this command, and cannot be set with --param.")
    return arguments | keywords


def read_grid(items: Iterable[str]) -> dict[str, list[Any]]:
    return {
        key: [value for part in text.split(",") for value in _parse_grid_values(key, part.strip())]
        for key, text in shared.parse_pairs(items, "--grid").items()
    }


def print_study(study: StudyTable, as_json: bool) -> None:
    page = study.page
    if as_json:
        print_json(study.rows)
        return
    key_figures = [
        (label, f"{value:<16}  {description}") for label, value, description in page.figures
    ]
    blocks = [
        format_labelled_rows(page.assumptions.items()),
        *map(_format_study_table, page.tables),
        format_labelled_rows(key_figures),
    ]
    blocks.insert(0, wrap_sentences(page.verdict))
    text = "\n\n".join("\n".join(block) for block in blocks if block)
    print_lines(text, *describe_notes(list(page.notes)))


def _format_study_table(table: Table) -> list[str]:
    rows = table.rows[:MAX_ROWS] if table.is_long else table.rows
    lines = [table.title, *format_table(table.header, rows, table.text_column_count)]
    if hidden_row_count := len(table.rows) - len(rows):
        lines.append(f"and {hidden_row_count:,} more, which --json and --out give")
    return [*lines, *textwrap.wrap(table.caption, WIDTH)]


def _parse_grid_values(key: str, text: str) -> list[Any]:
    if not text:
        return []
    if key in (*shared.TEXT_PARAMETERS, "start", "end"):
        return [text]
    if match := INTEGER_RANGE.fullmatch(text):
        start, end = map(int, match.groups())
        check_combination_count(abs(end - start) + 1)
        step = 1 if end >= start else -1
        return list(range(start, end + step, step))
    if match := LINSPACE_RANGE.fullmatch(text):
        low, high, value_count = float(match[1]), float(match[2]), int(match[3])
        check_combination_count(value_count)
        fractions = (step / max(value_count - 1, 1) for step in range(value_count))
        values = (float(f"{low * (1 - fraction) + high * fraction:.12g}") for fraction in fractions)
        return [int(value) if value.is_integer() else value for value in values]
    return [parse_value(text)]
