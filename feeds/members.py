"""Reader for universe membership from a table of intervals, or of the members on each date."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from ..core.membership import Membership
from ..core.prices import format_timestamp
from ..errors import DataError, SettingError
from ..files import resolve_paths
from .reader import build_load_options, open_tables, reject_keywords
from .sources import Columns, DateOrder, Filters, MembersSource, TableKeywords
from .tables.date_formats import TIME_DTYPE
from .tables.load_options import LoadOptions
from .tables.number_parsing import MISSING_VALUES
from .tables.schema import Schema, record_columns
from .tables.table import Row, Table

MEMBERS = Schema(
    "members",
    {
        "asset": "ticker tickers symbol symbols asset assets permno code security members "
        "constituents components name",
        "start": "startdate start from fromdate added dateadded begin begindate",
        "end": "enddate end to todate thru until removed dateremoved",
        "date": "date asof asofdate datadate tradedate snapshotdate month datum",
    },
    header_roles=[("asset", "start", "end"), ("asset", "date")],
)
_LIST_SEPARATOR = re.compile(r"[,;|]")
_FLAG = re.compile(r"(?i)[01](\.0)?|true|false|y(es)?|no?")
_CHANGE = re.compile(r"(?i)add(ed|ition)?|remov(ed?|al)|delet(ed?|ion)|drop(ped)?|in|out")
TICKER_PATTERN = re.compile(r"[\w.^=/-]+")
MIN_DATE, MAX_DATE = np.datetime64("0001-01-01", "us"), np.datetime64("9999-12-31", "us")
OPEN_ENDED_MARKERS = {
    *map(str.lower, MISSING_VALUES),
    "na",
    "nat",
    "present",
    "current",
    "9999-12-31",
    "99991231",
}


def load_members(
    source: MembersSource,
    date_order: DateOrder | None = None,
    *,
    columns: Columns | None = None,
    filters: Filters | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
) -> Membership:
    """Load the intervals during which each asset is a member of the universe.

    Args:
        source: A file or DataFrame of `ticker,start_date,end_date`, where an empty date leaves that
            end of the interval unbounded, or of `date,tickers`, which lists all members on a date.
        date_order: "dmy", "mdy" or "ymd", for ambiguous dates such as 01/02/2024.
        columns, filters, encoding, date_format: As for `load_prices`. The roles are `asset`,
            `start`, `end` and `date`.

    Returns:
        The membership intervals.

    Raises:
        DataError: If the table is unreadable, or a column, ticker or date is missing or invalid.
        SettingError: If `source` has an unsupported type or `date_order` is unknown.
    """
    keywords = TableKeywords(
        columns=columns, filters=filters, encoding=encoding, date_format=date_format
    )
    if isinstance(source, Membership):
        reject_keywords(source.source, **keywords)
        return source
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise SettingError(
            f"members takes a file or DataFrame of ticker,start_date,end_date, not {source!r:.60}."
        )
    inputs = () if isinstance(source, pd.DataFrame) else resolve_paths(source)
    label, keywords["date_order"] = str(source) if inputs else "the members table", date_order
    options = build_load_options(MEMBERS, **keywords)
    with open_tables(source, label, options) as tables:
        rows = _list_rows(tables, options)
        is_snapshot = bool(rows) and len(rows[0]) == 2
        tickers, times = (_read_snapshots if is_snapshot else _read_intervals)(rows, options)
        starts, ends = times.astype("M8[D]").astype(TIME_DTYPE).T
        for index in np.flatnonzero(ends < starts)[:1]:
            raise DataError(
                f"{tickers[index]} ends on {format_timestamp(ends[index])}, before it starts."
            )
    return replace(Membership(label, tickers, starts, ends), inputs=inputs)


def _list_rows(tables: list[Table], options: LoadOptions) -> list[Row]:
    """Return rows of `[ticker, start, end]` or of `[tickers, date]`, without footers."""
    is_indexed = any(str(column).isdecimal() for column in options.columns.values())
    sections = [table for table in tables if any(table.headers) or is_indexed]
    rows = []
    for table in sections:
        roles = MEMBERS.find_columns(table.headers, options.columns)
        has_intervals = roles.keys() >= {"start", "end"} and "date" not in options.columns
        names = ("asset", "start", "end") if has_intervals else ("asset", "date")
        if roles.keys() >= set(names):
            record_columns(table, {roles[name]: name for name in names})
            if not has_intervals:
                _reject_status_columns(table)
            cells = [[row[roles[name]] for name in names] for row in table.list_rows()]
            rows += [row for row in cells if any(row)]
    if not sections or len(set(map(len, rows))) > 1:
        raise DataError(
            "it needs the column headers ticker, start_date and end_date, or date and tickers. "
            f"Name other headers, as in {MEMBERS.format_option('asset', 'start', 'end')}."
        )
    while rows and sum(map(bool, rows[-1])) == 1 and not TICKER_PATTERN.fullmatch(max(rows[-1])):
        rows.pop()
    return rows


def _reject_status_columns(table: Table) -> None:
    """Raise if a column says that some rows are not members, which a snapshot cannot express."""
    for header, column in zip(table.headers, table.columns, strict=True):
        values = sorted(set(filter(None, column)))
        if 1 < len(values) < 5 and all(map(_CHANGE.fullmatch, values)):
            raise DataError(
                f"the column {header} makes it a list of changes. Give the columns ticker, "
                "start_date and end_date, or all members on each date."
            )
        if len(values) == 2 and all(map(_FLAG.fullmatch, values)):
            raise DataError(
                f"the column {header} may mark rows that are not members. Keep the members, as in "
                f"--filter members.{header}={values[-1]} (in Python, filters=), or remove it."
            )


def _read_snapshots(rows: list[Row], options: LoadOptions) -> tuple[list[str], np.ndarray]:
    """Convert lists of all members on a date to intervals, which end at the first omission."""
    times = _parse_dates(rows, options)[:, 0]
    members: dict[np.datetime64, dict[str, None]] = defaultdict(dict)
    for (cell, _), time in zip(rows, times, strict=True):
        if time == MIN_DATE:
            raise DataError(f"the row of {cell[:40]} has no date.")
        parts = _LIST_SEPARATOR.split(cell) if _LIST_SEPARATOR.search(cell) else [cell]
        if len(parts) == 1 and cell.count(" ") > 2 and cell.isupper():
            parts = cell.split()
        members[time] |= dict.fromkeys(filter(None, (part.strip("[]{}'\" ") for part in parts)))
    snapshots = [members[time] for time in sorted(members)]
    overlaps = [len(old.keys() & new) / max(len(old), 1) for old, new in pairwise(snapshots)]
    if overlaps and np.mean(overlaps) < 0.25 and "date" not in options.columns:
        raise DataError(
            "its dates share few tickers, so it looks like a list of changes, not of all members "
            "on each date. Give the columns ticker, start_date and end_date or, if each date does "
            f"list all members, name the dates' column, as in {MEMBERS.format_option('date')}."
        )
    tickers: list[str] = []
    intervals: list[list[np.datetime64]] = []
    open_intervals: dict[str, list[np.datetime64]] = {}
    for time, snapshot in zip(sorted(members), snapshots, strict=True):
        for ticker in open_intervals.keys() - snapshot:
            open_intervals.pop(ticker)[1] = time
        for ticker in (ticker for ticker in snapshot if ticker not in open_intervals):
            tickers.append(ticker)
            intervals.append(open_intervals.setdefault(ticker, [time, MAX_DATE]))
    if not tickers:
        raise DataError("it lists no members.")
    return tickers, np.array(intervals)


def _read_intervals(intervals: list[Row], options: LoadOptions) -> tuple[list[str], np.ndarray]:
    if not intervals:
        raise DataError("it lists no members.")
    tickers = [ticker for ticker, _, _ in intervals]
    if "" in tickers:
        raise DataError(f"the row {','.join(intervals[tickers.index('')])} has no ticker.")
    return tickers, _parse_dates(intervals, options)


def _parse_dates(rows: list[Row], options: LoadOptions) -> np.ndarray:
    """Parse the cells after each row's first together, so that any can settle the date order."""
    texts = pd.Series([text for row in rows for text in row[1:]])
    column_count = len(rows[0]) - 1
    has_date = ~texts.str.lower().isin(OPEN_ENDED_MARKERS).to_numpy()
    times = np.tile(np.array([MIN_DATE, MAX_DATE])[:column_count], len(rows))
    digit_counts = (texts.str.isdigit() * texts.str.len()).to_numpy()
    for length in np.unique(digit_counts[has_date]):  # parse years separately from full dates
        mask = has_date & (digit_counts == length)
        times[mask] = options.date_reader(texts[mask]).local
    for index in np.flatnonzero(np.isnat(times))[:1]:
        raise DataError(
            f"{rows[index // column_count][0][:40]} has {texts[index][:40]!r} for a date. Write "
            f"2024-01-31, or give the format, as in {options.date_format_option}."
        )
    return times.reshape(-1, column_count)
