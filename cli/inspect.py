"""The `inspect` command."""

from collections.abc import Iterator
from typing import Any

import click
lazy import pandas as pd

from ..errors import SettingError
from ..formats import format_truncated_list
from . import options as shared
from .help import Command
from .printing import print_json, print_lines
lazy from ..feeds.inspection import Inspection, inspect_file
lazy from ..feeds.run_files import FileOptions

KINDS = (
    "prices",
    "rates",
    "weights",
    "scores",
    "features",
    "members",
    "groups",
    "flows",
    "holdings",
    "fx-rates",
    "table",
)
MAX_TABLES, MAX_COLUMNS = 3, 16


@click.command(cls=Command, short_help="Show how a file is read.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--kind",
    type=shared.make_choice(*KINDS),
    default="prices",
    show_default=True,
    help="What the file holds.",
)
@shared.reading_options
@click.option("--start", metavar="DATE", help="The first date of the prices.")
@click.option("--end", metavar="DATE", help="The last date of the prices.")
@click.option("--cash", type=float, help="The cash of holdings without a row for it.")
@shared.json_option
def inspect(files: tuple[str, ...], kind: str, as_json: bool, **options: Any) -> None:
    """Show how a file is read: its encoding, columns, dates, units and first rows.

    If reading fails, the steps before the failure are shown, and the exit status is 1.
    """
    file_options = FileOptions(shared.get_load_options(options), kind)
    if kind == "prices":
        keywords = file_options.take_price_options(files)
    else:
        keywords = file_options.take_options(kind, files[0])
    file_options.check_all_used()
    for name, owner in {"start": "prices", "end": "prices", "cash": "holdings"}.items():
        if options[name] is not None:
            if kind != owner:
                raise SettingError(f"--{name} is for --kind {owner}, not for --kind {kind}.")
            keywords[name] = options[name]
    report = inspect_file(files, kind, **keywords)
    if as_json:
        print_json(report)
    else:
        print_lines(*_describe_report(report))
    if report["error"]:
        print_lines(f"Error: {report['error']}", err=True)
        raise click.exceptions.Exit(1)


def _describe_report(report: Inspection) -> Iterator[str]:
    tables = report["tables"]
    for table in tables[-MAX_TABLES:]:  # the last is the one at which reading stopped
        facts = dict(table)
        yield f"{facts.pop('table')}, read as {report['kind']}"
        if not report["error"]:
            facts.pop("first_lines", None)
        yield from _describe_facts(facts)
    if len(tables) > MAX_TABLES:
        yield f"{len(tables) - MAX_TABLES:,} more tables are listed with --json."
    if report["result"]:
        yield "Result"
        yield from _describe_facts(report["result"])
    if report["rows"]:
        yield from ("First rows", pd.DataFrame(report["rows"]).fillna("").to_string(index=False))
    yield from (f"Note: {note}" for note in report["notes"])


def _describe_facts(facts: dict[str, Any]) -> Iterator[str]:
    for key, value in facts.items():
        if key == "columns":
            lines = [
                f"{index} {column['header']!r}: {column['role'] or 'no role'}"
                for index, column in enumerate(value[:MAX_COLUMNS])
            ] + [f"and {len(value) - MAX_COLUMNS:,} more"] * (len(value) > MAX_COLUMNS)
        elif isinstance(value, list):
            lines = value if key == "first_lines" else [format_truncated_list(value, 12)]
        elif key in ("separator", "decimal_mark"):
            lines = [repr(value)] * (value is not None)
        else:
            lines = ["not stated" if value is None else str(value)]
        for index, line in enumerate(lines):
            yield f"  {'' if index else key.replace('_', ' ').capitalize():20}{line}"
