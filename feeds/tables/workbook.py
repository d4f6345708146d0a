"""Reader for xlsx workbooks."""

import warnings
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

lazy from openpyxl import load_workbook

from ...errors import DataError
from . import limits
from .grids import Grid, build_tables
from .load_options import LoadOptions
from .table import HEADER_SEARCH_ROWS, NoDataError, Table


def read_sheets(path: Path) -> dict[str, Grid]:
    """Return each sheet's non-empty rows, so that a distant isolated cell allocates no padding."""
    with ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
    limits.check_decompressed_size(byte_count, path.stat().st_size)
    sheets: dict[str, Grid] = {}
    cell_count = 0
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles
        closing(load_workbook(path, read_only=True, data_only=True)) as workbook,
    ):
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()
            rows = sheets[sheet.title] = []
            for row in filter(None, sheet.iter_rows()):
                limits.check_sheet(cell_count := cell_count + len(row))
                values = [
                    "" if cell.value is None or cell.data_type == "e" else cell.value
                    for cell in row
                ]
                while values and values[-1] == "":
                    values.pop()
                if values:
                    rows.append(values)
    return sheets


def read_workbook(sheets: dict[str, Grid], path: Path, options: LoadOptions) -> list[Table]:
    tables = {}
    for title, rows in sheets.items():
        with suppress(NoDataError):  # a sheet of notes or charts
            origin = f"{path}, sheet {title}"
            tables[title] = build_tables(_drop_outlying_rows(rows), origin, title, options)
    if not tables:
        raise DataError("no sheet has rows that hold a date and a number.")
    if len(tables) > 1 and not options.schema.header_roles:
        return [table for sheet_tables in tables.values() for table in sheet_tables]
    return [
        replace(table, origin=str(path), name=path.stem) for table in next(iter(tables.values()))
    ]


def _drop_outlying_rows(rows: Grid) -> Grid:
    """Drop rows whose only cells are far to the right of the table's columns."""
    lengths = sorted(map(len, rows[:HEADER_SEARCH_ROWS]))
    width = lengths[len(lengths) // 2] if rows else 0
    return [
        row for row in rows if len(row) <= width + 50 or any(cell != "" for cell in row[:width])
    ]
