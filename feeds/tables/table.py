"""Header detection, and the `Table` of headers and unparsed columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError
from .date_formats import is_date
from .headers import CLOSE_ROLES, get_role
from .number_parsing import is_number, is_word

Row = list[str]

HEADER_SEARCH_ROWS = 60
"""The number of leading rows that are searched for headers."""


class NoDataError(DataError):
    """No row holds a date and a number."""


@dataclass(frozen=True)
class Table:
    origin: str
    """The table's label in error messages."""
    name: str
    """The default asset name, for a single-asset table without a ticker."""
    headers: Row
    """One header per column; empty for a column without one."""
    assets: Row | None
    """Each column's asset, if the header has two levels."""
    columns: list[pd.Series]
    decimal: str | None = None
    notes: tuple[str, ...] = ()
    preamble: Sequence[Row] = ()
    """The rows above the body: titles, headers and units."""
    removed_symbol: str = ""
    """A currency symbol that was removed from the numbers."""

    def get_first_value(self, index: int) -> str:
        """Return the text of the first non-empty cell of column `index`."""
        return next(filter(None, map(format_cell, self.columns[index].array)), "")

    def list_rows(self) -> list[Row]:
        return [list(map(format_cell, row)) for row in zip(*self.columns, strict=True)]

    def format_columns(self) -> str:
        labels = [
            header or f"{index} ({self.get_first_value(index)[:24]})"
            for index, header in enumerate(self.headers[:12])
        ]
        return ", ".join(labels) + (", ..." if len(self.headers) > 12 else "")

    def holds_labels(self, index: int) -> bool:
        """Return whether column `index` could hold tickers: texts, or whole numbers above 0."""
        sample = pd.Series(self.columns[index].array[:60]).dropna().astype(object)
        numbers = pd.to_numeric(sample, errors="coerce")
        if numbers.isna().any():
            return not all(is_number(text) or not is_word(text) for text in map(str, sample))
        return bool(((numbers % 1 == 0) & (numbers > 0)).all())


def convert_frame_to_table(frame: pd.DataFrame, origin: str, name: str) -> Table:
    if frame.empty:
        raise DataError("there are no rows.")
    if isinstance(frame.columns, pd.DatetimeIndex | pd.PeriodIndex):
        frame = frame.T
    index = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    # An unnamed index of small integers is a row counter.
    index = [i for i in index if i.name or i.dtype.kind not in "iu" or i.max() >= 10_000_000]
    labels = [_get_index_header(level, len(index)) for level in index]
    levels = [
        labels + [format_cell(label) for label in frame.columns.get_level_values(level)]
        for level in range(frame.columns.nlevels)
    ]
    headers, assets = _combine_header_levels(*levels[-2:]) if levels[1:] else (levels[0], None)
    columns = [pd.Series(level) for level in index] + [cells for _, cells in frame.items()]
    return Table(origin, name, headers, assets, columns)


def format_cell(cell: Any) -> str:
    return "" if pd.isna(cell) is True else str(cell).strip()


def unescape_name(name: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from evaluating a name such as =A1."""
    return name.strip().removeprefix("'")


def factorize(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Factorize like `pd.factorize`, with a fast path for the sort column of a long table."""
    if len(cells) < 1000 or not cells.array[:8].equals(cells.array[1:9]):
        return pd.factorize(cells)
    is_run_start = pd.Series(cells.array[1:] != cells.array[:-1]).to_numpy(bool, na_value=True)
    starts = np.append(0, np.flatnonzero(is_run_start) + 1)
    codes, unique_cells = pd.factorize(cells.iloc[starts])
    return np.repeat(codes, np.diff(starts, append=len(cells))), unique_cells


def find_headers(rows: list[Row]) -> tuple[int, Row, Row | None]:
    """Return the body's start index, the headers and each column's asset, from leading `rows`."""
    first_data_row = next((index for index in range(len(rows)) if _is_data_row(rows, index)), None)
    if first_data_row is None:
        raise NoDataError("found no rows that hold a date and a number.")
    column_count = max(map(len, rows[max(first_data_row - 3, 0) :]))
    rows = [(row + [""] * column_count)[:column_count] for row in rows[: first_data_row + 1]]
    date_index = next((i for i, cell in enumerate(rows[first_data_row]) if is_date(cell)), 0)
    header_indices = [i for i in range(first_data_row) if _is_header_candidate(rows[i], date_index)]
    start = header_indices[-1] + 1 if header_indices else 0
    header_rows = [rows[index] for index in header_indices[-4:]]
    # A row with nothing outside the date column is a title, or pandas' name for the index.
    levels = [
        row
        for row in header_rows
        if column_count == 1 or any(row[:date_index] + row[date_index + 1 :])
    ]
    if not levels:
        return start, [""] * column_count, None
    for upper, lower in reversed(list(pairwise(levels))):
        # yfinance names its two levels, Price and Ticker, above the dates.
        labels = {get_role(upper[date_index]), get_role(lower[date_index])}
        if labels == {"close", "asset"}:
            upper[date_index] = lower[date_index] = "date"
            return start, *_combine_header_levels(upper, lower)
    # A terminal's export names each field twice, in words and as a code, below the assets.
    if len(levels) > 2 and all(map(_count_close_headers, levels[-2:])):
        return start, *_combine_header_levels(levels[-3], levels[-1])
    if len(levels) > 1 and max(map(_count_close_headers, levels[-2:])) > 1:
        return start, *_combine_header_levels(*levels[-2:])
    # The row with the date header may be followed by units, or by prices with a mistyped date.
    date_rows = [i for i in header_indices if _has_date_header(rows[i]) and rows[i] in levels]
    if not date_rows:
        # Rows that are labelled, as in Name, Code and Currency, describe the columns below them.
        names = [row for row in levels if get_role(row[date_index]) == "asset"]
        return start, names[0] if names and len(levels) > 1 else levels[-1], None
    body_rows = [i for i in header_indices if i > date_rows[-1] and any(map(is_number, rows[i]))]
    return min([start, *body_rows]), rows[date_rows[-1]], None


def is_transposed(rows: list[Row]) -> bool:
    """Return whether one of the leading `rows` holds the dates, and each later row an asset."""
    if not rows or is_number(rows[-1][0]) or any(map(is_date, rows[-1][:200])):
        return False
    dated_rows = [row for row in rows if any(map(is_date, row[:200]))]
    return bool(dated_rows) and all(map(is_date, filter(None, dated_rows[-1][1:] or ["."])))


def _is_data_row(rows: list[Row], index: int) -> bool:
    row = rows[index]
    number_count = sum(map(is_number, row[:200]))
    if not number_count:
        return False
    if any(map(is_date, row[:200])):
        return get_role(row[0]) != "date"
    # Numeric tickers are in a row whose date column has a header or is blank.
    if any(get_role(cell) in ("date", "time", "asset") for cell in (row[0], row[-1])):
        return False
    next_rows = rows[index + 1 : index + 2]
    if any(is_date(cell) for next_row in next_rows for cell in next_row):
        return False
    if index and len(row) > 1 and _has_date_header(rows[index - 1]):
        return True  # the date needs an explicit format
    has_enough_numbers = number_count >= max(min(2, len(row)), sum(map(bool, row[:200])) / 3)
    return has_enough_numbers and (len(row) > 1 or all(len(row) <= 1 for row in next_rows))


def _is_header_candidate(row: Row, date_index: int) -> bool:
    has_decimals = any(is_number(cell) and not cell.isdecimal() for cell in row)
    return any(row) and not is_date(row[date_index]) and (not has_decimals or _has_date_header(row))


def _has_date_header(row: Row) -> bool:
    return "date" in map(get_role, row) and not any(map(is_date, row))


def _count_close_headers(row: Row) -> int:
    return max([get_role(cell) for cell in row].count(role) for role in CLOSE_ROLES)


def _combine_header_levels(upper: Row, lower: Row) -> tuple[Row, Row | None]:
    """Return `(headers, assets)` from two header rows, with the fields in either row.

    Blanks that merged cells leave in `upper` are forward-filled.
    """
    filled_upper = list(upper)
    for index in range(1, len(filled_upper)):
        if lower[index] and not filled_upper[index]:
            filled_upper[index] = filled_upper[index - 1]
    if _count_close_headers(lower):
        return [
            cell or above for above, cell in zip(filled_upper, lower, strict=True)
        ], filled_upper
    if _count_close_headers(upper):
        return filled_upper, lower
    return [cell or above for above, cell in zip(upper, lower, strict=True)], None


def _get_index_header(level: pd.Index, level_count: int) -> str:
    if level.dtype.kind == "M" or isinstance(level, pd.PeriodIndex) or is_date(str(level[0])):
        return "datetime"
    return format_cell(level.name) or ("asset" if level_count > 1 else "")
