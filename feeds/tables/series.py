"""Extraction of each asset's numeric series from a table."""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ...core.prices import format_timestamp
from ...errors import DataError
from .column_validation import check_no_other_close, check_only_closes
from .dates import Timestamps, make_nominal_days, parse_times_of_day
from .headers import ACTION_ROLES, CRSP_PRICE_HEADERS, format_columns_option, normalize_header
from .layout import MAX_FIELDS, Fields, Layout
from .load_options import RETURNS_OPTION, LoadOptions
from .number_parsing import is_number, parse_numbers, parse_split_ratio
from .schema import PRICES, record_findings
from .table import Table, factorize, format_cell, unescape_name

Values = dict[str, np.ndarray]

_MISSING_RETURN_CODES = (-99.99, -999, -66, -77, -88, -99)  # Ken French's codes, and CRSP's
_EVENT_PATTERNS = {
    "dividend": re.compile(r"(?i)(.*\d)\s*(?:cash )?(?:divid|distrib|dywid)\D*"),
    "capital_gain": re.compile(r"(?i)(.*\d)\s*capital gains?"),
    "split": re.compile(r"(?i)([\d.]+\s*[:/]\s*[\d.]+)\s*[^\W\d][^\d]*"),
}
_AMBIGUOUS_TICKER_HEADERS = ("name", "code", "security", "instrument", "stock")
ASSET_COLUMN_HINT = (
    " Remove one or, if they belong to two assets, name the tickers' column, as in "
    f"{format_columns_option(asset='NAME')}."
)


@dataclass(frozen=True)
class AssetSeries:
    """One asset's rows in input order. `values` maps roles to arrays, and includes a close."""

    asset: str
    origin: str
    timestamps: Timestamps
    values: Values
    headers: dict[str, str] = field(default_factory=dict)
    """The source header of each role, if that header names a field."""
    file_name: str | None = None
    """The fallback name if `asset`, which all rows of the file share, is not a ticker."""

    duplicate_hint: Callable[[], str] = str
    """Returns advice for rows with one date and ticker, if a column distinguishes them."""

    def __getitem__(self, rows: Any) -> AssetSeries:
        values = {role: numbers[rows] for role, numbers in self.values.items()}
        return self.with_data(self.timestamps[rows], values)

    def with_data(self, timestamps: Timestamps, values: Values) -> AssetSeries:
        origins = self.headers, self.file_name, self.duplicate_hint  # faster than replace
        return AssetSeries(self.asset, self.origin, timestamps, values, *origins)

    @property
    def close_role(self) -> str:
        return "adj_close" if "adj_close" in self.values else "close"


def read_series(table: Table, layout: Layout, options: LoadOptions) -> list[AssetSeries]:
    timestamps = read_timestamps(table, layout, options)
    undated_rows = np.flatnonzero(np.isnat(timestamps.local))
    record_findings(rows_without_date=len(undated_rows))
    reader = _FieldReader(table, layout, options, timestamps)
    hint = make_filter_hint(table, layout, options)
    all_series: list[AssetSeries] = []
    for name, fields in layout.groups.items():
        values = reader.read_fields(name, fields)
        headers = {
            role: table.headers[i] or str(i) for role, i in fields.items() if not layout.is_wide
        }
        asset = unescape_name(name)
        series_group = AssetSeries(asset, table.origin, timestamps, values, headers, None, hint)
        if undated_rows.size:
            rows = undated_rows[options.period.may_contain(timestamps.local, undated_rows)]
            check_undated_rows(table, layout, options, rows, values.values())
            series_group = series_group[~np.isnat(timestamps.local)]
        parts = [series_group]
        if layout.asset_index is not None:
            parts = _split_by_ticker(series_group, table, layout.asset_index, undated_rows)
        all_series += parts if layout.is_wide else map(_drop_empty_roles, parts)
    if not all_series:
        raise DataError("found no rows that hold a date and a number.")
    if layout.is_wide and not (options.ratios or {"asset", "volume"} & {*options.columns}):
        check_only_closes(table, {series.asset: series.values["close"] for series in all_series})
    if layout.unknown_indices:
        check_no_other_close(table, layout)
    return all_series


def make_filter_hint(table: Table, layout: Layout, options: LoadOptions) -> Callable[[], str]:
    """Return a function that advises a filter on a text column in which repeated rows differ."""
    keys = [index for index in (layout.date_index, layout.asset_index) if index is not None]
    labels = [index for index, cells in enumerate(table.columns) if cells.dtype.kind == "O"]
    columns = {index: table.columns[index] for index in (*keys, *labels[:MAX_FIELDS])}
    headers = table.headers  # the numeric columns are not kept alive

    def format_hint() -> str:
        frame = pd.DataFrame(columns)
        others = [index for index in columns if keys and index not in keys]
        for index in sorted(others, key=lambda index: frame[index].nunique()):
            is_key = frame.duplicated([*keys, index]).sum() < frame.duplicated(keys).sum()
            if is_key and not is_number(value := str(frame[index].mode()[0])):
                name = options.schema.qualify_name(headers[index] or str(index))
                return (
                    f" The rows differ in the column {headers[index]}: keep some with --filter "
                    f"{shlex.quote(f'{name}={value}')} (in Python, filters={ {name: value} })."
                ) + ASSET_COLUMN_HINT * (layout.asset_index is None and options.schema is PRICES)
        return ""

    return format_hint


def read_timestamps(table: Table, layout: Layout, options: LoadOptions) -> Timestamps:
    if layout.date_index is None:
        return Timestamps(make_nominal_days(len(table.columns[0])))
    timestamps = options.date_reader(table.columns[layout.date_index])
    if layout.time_index is None:
        return timestamps
    times_of_day = parse_times_of_day(table.columns[layout.time_index])
    if np.isnat(times_of_day).all():
        return timestamps
    return replace(timestamps, local=timestamps.local.astype("datetime64[D]") + times_of_day)


@dataclass(frozen=True)
class _FieldReader:
    table: Table
    layout: Layout
    options: LoadOptions
    timestamps: Timestamps

    def read_fields(self, name: str, fields: Fields) -> Values:
        values: Values = {}
        events: Values = {}
        for role, index in fields.items():
            cells, is_return = self.table.columns[index], self._is_return_role(role)
            numbers, text_rows = parse_numbers(
                cells, self.table.decimal, suffixes=role == "volume", percents=is_return
            )
            header = normalize_header(self.table.headers[index])
            if is_return:
                codes = _MISSING_RETURN_CODES[: 2 if self.options.returns == "percent" else None]
                numbers = np.where(np.isin(numbers, codes), np.nan, numbers)
            elif header in CRSP_PRICE_HEADERS and not self.layout.is_wide:
                numbers = np.where(numbers == 0, np.nan, abs(numbers))
            values[role] = numbers
            if text_rows.size and role != "volume":  # no price depends on the volume
                self._parse_text_cells(name, role, cells, text_rows, values, events)
        return values | {
            role: np.where(np.isnan(event_values), values.get(role, np.nan), event_values)
            for role, event_values in events.items()
        }

    def _is_return_role(self, role: str) -> bool:
        return role.endswith("return") or (role == "close" and bool(self.options.returns))

    def _parse_text_cells(
        self,
        name: str,
        role: str,
        cells: pd.Series,
        rows: np.ndarray,
        values: Values,
        events: Values,
    ) -> None:
        """Parse cells such as "2:1" or "0.31 Dividend". Reject other text within the period."""
        times = self.timestamps.local
        rows = rows[~np.isnat(times[rows])]  # the others are footers or repeated headers
        for row, cell in zip(rows.tolist(), cells.array[rows], strict=True):
            text = format_cell(cell)
            if role == "split" and (ratio := parse_split_ratio(text)):
                values[role][row] = ratio
            elif event := self._parse_event(text):
                events.setdefault(event[0], np.full(len(cells), np.nan))[row] = event[1]
            elif self._is_return_role(role) and len(text) == 1:  # CRSP missing-return codes
                continue
            elif role in ("return", "previous_close") and role not in self.options.columns:
                continue  # such as "unch"; the column is checked against the closes later
            elif self.options.period.contains(times[row]):
                index = self.layout.asset_index
                asset = name if index is None else self.table.columns[index].iloc[row]
                hint = "Put a number there, or leave the cell empty."
                if text.endswith("%") and role == "close":
                    hint = f"If these are returns, give {RETURNS_OPTION}."
                elif role in ACTION_ROLES:
                    hint = f"Put a number there, or give {format_columns_option(**{role: None})}."
                raise DataError(
                    f"{asset} has {text[:40]!r} for its {role} on {format_timestamp(times[row])}. "
                    f"{hint}"
                )

    def _parse_event(self, text: str) -> tuple[str, float] | None:
        for role, pattern in _EVENT_PATTERNS.items():
            if len(text) < 60 and (match := pattern.fullmatch(text)):
                amounts, text_rows = parse_numbers(pd.Series([match[1]]), self.table.decimal or ".")
                payment = not text_rows.size and amounts[0]
                amount = parse_split_ratio(match[1]) if role == "split" else payment
                return (role, float(amount)) if amount else None
        return None


def _drop_empty_roles(series: AssetSeries) -> AssetSeries:
    """Drop the columns that are empty for this asset."""
    values = {
        role: numbers
        for role, numbers in series.values.items()
        if numbers.size and not (np.isnan(numbers[0]) and np.isnan(numbers).all())
    }
    if "close" not in values and "adj_close" not in values:
        values = {"close": np.full(len(series.timestamps.local), np.nan)} | values
    return series.with_data(series.timestamps, values)


def check_undated_rows(
    table: Table,
    layout: Layout,
    options: LoadOptions,
    undated_rows: np.ndarray,
    columns: Iterable[np.ndarray],
) -> None:
    for numbers in columns:
        for row in undated_rows[~np.isnan(numbers[undated_rows])][:1]:
            indices = (layout.date_index, layout.time_index)
            cells = [table.columns[index].iloc[row] for index in indices if index is not None]
            date_text = " ".join(format_cell(cell).removesuffix(".0") for cell in cells).strip()
            if not date_text:
                raise DataError(f"the row with the number {numbers[row]:g} has no date.")
            if date_format := options.date_reader.date_format:
                raise DataError(f"{date_text[:40]!r} does not fit the date format {date_format}.")
            raise DataError(
                f"{date_text[:40]!r} is not a date, or not in the order of the others. Correct it "
                f"or remove the row. If all dates have this format, give it, as in "
                f"{options.date_format_option}."
            )


def _split_by_ticker(
    series: AssetSeries, table: Table, index: int, undated_rows: np.ndarray
) -> list[AssetSeries]:
    codes, tickers = factorize(table.columns[index])
    codes = codes.astype(np.min_scalar_type(-len(tickers) - 1))  # small integers sort in one pass
    names = [unescape_name(format_cell(ticker)) for ticker in tickers]
    codes = np.delete(codes, undated_rows) if undated_rows.size else codes
    if (is_blank := codes < 0).any() or "" in names:
        is_blank |= np.isin(codes, [code for code, name in enumerate(names) if not name])
        if len(set(names) - {""}) <= 1:
            return [series]
        if is_blank.any():
            raise DataError(
                f"a row dated {format_timestamp(series.timestamps.local[is_blank.argmax()])} has "
                "no ticker. Fill it in, or name another column, as in "
                f"{format_columns_option(asset='NAME')}."
            )
    counts = np.bincount(codes, minlength=len(names))
    if np.count_nonzero(counts) == 1:
        header = normalize_header(table.headers[index])
        return [_resolve_single_asset_name(series, table, names[counts.argmax()], header)]
    ordered = series[np.argsort(codes, kind="stable")]
    ends = counts.cumsum().tolist()
    row_ranges = zip(names, [0, *ends], ends, strict=False)
    return [
        replace(ordered[start:stop], asset=name) for name, start, stop in row_ranges if stop > start
    ]


def _resolve_single_asset_name(
    series: AssetSeries, table: Table, ticker: str, header: str
) -> AssetSeries:
    """Name the only asset in `table`.

    The ticker AAA.US in AAA.txt gives AAA. A numeric value in a name column is ignored.
    """
    is_numeric_name = header == "name" and ticker.isdecimal()
    if is_numeric_name or ticker.lower().startswith(f"{table.name.lower()}."):
        return series
    is_ambiguous = header in _AMBIGUOUS_TICKER_HEADERS and ticker.lower() not in table.name.lower()
    return replace(series, asset=ticker, file_name=table.name if is_ambiguous else None)
