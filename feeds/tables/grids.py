"""Conversion of rows of cells, from text or a workbook, into tables."""

from itertools import pairwise, zip_longest
from typing import Any

import pandas as pd

from . import limits
from .date_formats import is_date
from .load_options import LoadOptions
from .number_parsing import detect_decimal_mark
from .table import HEADER_SEARCH_ROWS, Row, Table, find_headers, format_cell, is_transposed

Grid = list[list[Any]]


def build_tables(rows: Grid, origin: str, name: str, options: LoadOptions) -> list[Table]:
    """Return the table in the non-empty `rows`, or one for each header that the schema defines.

    Rows above the first such header form a table without headers.
    """
    limits.check_table(len(rows), max(map(len, rows), default=0), sum(map(len, rows)) * 10)
    if options.schema.header_roles:
        texts = [list(map(format_cell, row)) for row in rows]
        return _split_sections(texts, origin, name, options)
    if is_transposed(head := _format_head(rows)):
        start = max(index for index, row in enumerate(head) if any(map(is_date, row[:200])))
        rows = [list(column) for column in zip_longest(*rows[start:], fillvalue="")]
        rows[0][0] = "date"
        head = _format_head(rows)
    start, headers, assets = find_headers(head)
    columns = _build_columns(rows[start:], len(headers))
    return [Table(origin, name, headers, assets, columns, preamble=head[:start])]


def _format_head(rows: Grid) -> list[Row]:
    padding = [""] * max(map(len, rows), default=0)
    return [[*map(format_cell, row), *padding[len(row) :]] for row in rows[:HEADER_SEARCH_ROWS]]


def _build_columns(rows: Grid, column_count: int) -> list[pd.Series]:
    return [
        pd.Series([row[index] if index < len(row) else "" for row in rows], dtype=object)
        for index in range(column_count)
    ]


def _split_sections(rows: list[Row], origin: str, name: str, options: LoadOptions) -> list[Table]:
    starts = [i for i, row in enumerate(rows) if options.schema.is_header(row, options.columns)]
    if rows and len(starts) == len(rows) and (len(rows) > 1 or not options.schema.aliases):
        # Every row matches columns by index, so the header is the first row of full width.
        widths = [max((i for i, cell in enumerate(row) if cell), default=0) for row in rows]
        start = widths.index(max(widths))
        is_data = options.columns and any(map(str.isdecimal, "".join(rows[start])))
        starts = [] if is_data else [start]
    decimal = detect_decimal_mark(cell for row in rows for cell in row)
    tables = []
    for start, stop in pairwise([-1, *starts, len(rows)]):
        headers, body = rows[start] if start >= 0 else [], rows[start + 1 : stop]
        column_count = max(map(len, [headers, *body]))
        padded = headers + [""] * (column_count - len(headers))
        if body or headers:
            columns = _build_columns(body, column_count)
            tables.append(Table(origin, name, padded, None, columns, decimal))
    return tables
