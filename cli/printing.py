"""Text and JSON for a terminal."""

import json
import re
from typing import Any

import click

CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def print_lines(*lines: str, err: bool = False) -> None:
    """Print `lines` with control codes escaped, since names from files or brokers may hold them."""
    text = CONTROL_CODES.sub(lambda code: repr(code[0])[1:-1], "\n".join(lines))
    click.echo(text, err=err)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, allow_nan=False))
