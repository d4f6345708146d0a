"""The entry point from a loader to the table reader, with errors that point to `inspect`."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

import pandas as pd

from ..errors import DataError, add_error_context
from .sources import PathLike, TableKeywords
from .tables import limits
from .tables.dates import DateReader
from .tables.load_options import LoadOptions
from .tables.schema import PRICES, Schema, findings
lazy from .tables.reading import read_tables
lazy from .tables.table import Table

_HINT = "To see how it is read, run:"


def build_load_options(
    schema: Schema, *, period_end: bool = False, **keywords: Unpack[TableKeywords]
) -> LoadOptions:
    """Validate a loader's `keywords`. With `period_end`, a month or year is its last day."""
    for name in keywords.keys() - TableKeywords.__annotations__.keys():
        raise TypeError(f"The loader of {schema.kind} takes no keyword {name!r}.")
    return LoadOptions(
        schema,
        keywords.get("columns") or {},
        keywords.get("filters"),
        keywords.get("encoding"),
        DateReader(keywords.get("date_order"), keywords.get("date_format"), period_end),
    )


def reject_keywords(label: object, **keywords: object) -> None:
    """Raise `DataError` if any of `keywords` is set, for a source `label` that is not a table."""
    for name in (name for name, value in keywords.items() if value):
        raise DataError(f"{name}={keywords[name]!r} is for a file, and {label!s:.60} is not one.")


@contextmanager
def point_to_inspect(schema: Schema, *paths: PathLike) -> Iterator[None]:
    """Append the command that inspects `paths` to any `DataError` raised in the block."""
    try:
        yield
    except DataError as error:
        if findings.get() is not None or not 0 < len(paths) < 4 or _HINT in str(error):
            raise
        kind = [] if schema is PRICES else ["--kind", schema.kind]
        command = shlex.join(["btfolio", "inspect", *map(str, paths), *kind])
        raise DataError(f"{error} {_HINT} {command}") from error.__cause__


@contextmanager
def open_tables(
    source: PathLike | pd.DataFrame, label: str, options: LoadOptions
) -> Iterator[list[Table]]:
    """Yield the tables of `source`. An error in the block is prefixed with `label`."""
    opened = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
    paths = [opened] if isinstance(opened, Path) and opened.exists() else []
    with point_to_inspect(options.schema, *paths), add_error_context(label):
        try:
            yield read_tables(opened, options, label, "value")
        except MemoryError:
            raise limits.make_out_of_memory_error("the table") from None
