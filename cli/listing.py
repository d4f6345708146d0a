"""The `list` command."""

import click

from ..reports.text import format_labelled_rows
from . import options as shared
from .help import Command
from .printing import print_json, print_lines
lazy from ..feeds import BUNDLED
lazy from ..strategies.registry import KINDS, build_catalogue, format_params, get_common_parameters

INDENT = 22


@click.command("list", cls=Command)
@shared.json_option
def list_strategies(as_json: bool) -> None:
    """Show the strategies, their parameters and the bundled data."""
    entries = build_catalogue()
    if as_json:
        print_json(entries)
        return
    for kind in KINDS:
        rows = []
        for entry in (entry for entry in entries if entry["kind"] == kind):
            rows.append((f"  {entry['name']}", f"{entry['summary']} [{entry['source']}]"))
            if entry["params"]:
                rows.append(("", format_params(entry["params"])))
        if rows:
            print_lines(
                kind + " (these see the future)" * (kind == "Hindsight"),
                *format_labelled_rows(rows, INDENT),
                "",
            )
    common_rows = [
        ("All take", format_params(get_common_parameters())),
        ("Data sets", " ".join(BUNDLED)),
    ]
    print_lines(*format_labelled_rows(common_rows, INDENT))
