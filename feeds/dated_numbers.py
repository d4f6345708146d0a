"""Conversion of tables of dated values other than prices, such as rates and weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..core.prices import format_timestamp
from ..errors import DataError
from .tables.headers import normalize_name
from .tables.layout import (
    Layout,
    find_date_column,
    is_blank_or_row_counter,
    is_text_column,
    make_no_date_error,
)
from .tables.load_options import LoadOptions
from .tables.number_parsing import parse_numbers
from .tables.schema import record_columns
from .tables.series import check_undated_rows, make_filter_hint, read_timestamps
from .tables.table import Table, format_cell, unescape_name
from .tables.timeline import convert_to_bar_times


class ValueColumns(NamedTuple):
    """The columns that a schema selects from one table."""

    indices: Sequence[int]
    label_index: int | None = None
    """In a long table, the column that names each row's series."""
    name: str | None = None
    """The name of the only series, if that is not its header."""


type ColumnSelector = Callable[[Table, dict[str, int], list[int]], ValueColumns]
"""Selects from a table, given the index of each role's column and those of all numeric ones."""


def read_dated_numbers(
    tables: Sequence[Table], options: LoadOptions, select_columns: ColumnSelector
) -> pd.DataFrame:
    """Return the values by time, oldest first, with a column per series.

    A cell such as 1.5% is read as 0.015.
    """
    records, hint_formatters = read_dated_records(tables, options, select_columns)
    names = records["name"].cat.categories if len(tables) == 1 else records["name"].unique()
    records, names = records.dropna(), pd.Index(list(names))
    if records.empty:
        raise DataError(f"it has no {options.schema.kind}.")
    rows, times = pd.factorize(records["time"], sort=True)
    columns, values = pd.Categorical(records["name"], names).codes, records["value"].to_numpy()
    grid = np.full((len(times), len(names)), np.nan)
    grid[rows[::-1], columns[::-1]] = values[::-1]  # the first record of each cell is written last
    for time, name, value in records[grid[rows, columns] != values][:1].to_numpy():
        hint = next(
            filter(None, (format_hint() for format_hint in hint_formatters)), " Remove one."
        )
        raise DataError(
            f"{name} has two different values on {format_timestamp(time)}, one of which is "
            f"{value:.10g}.{hint}"
        )
    return pd.DataFrame(grid, times.rename("time"), names, copy=False)


def read_dated_records(
    tables: Sequence[Table], options: LoadOptions, select_columns: ColumnSelector
) -> tuple[pd.DataFrame, list[Callable[[], str]]]:
    """Return each value with its `time` and `name`, and the functions that advise on duplicates."""
    parts = [_read_records(table, options, select_columns) for table in tables]
    return pd.concat([part for part, _ in parts], ignore_index=True), [hint for _, hint in parts]


def find_long_columns(
    options: LoadOptions, table: Table, roles: dict[str, int], numeric_indices: list[int]
) -> ValueColumns:
    """Select a long table's labels and values, or else every numeric column.

    The schema's roles after `date` are those of the labels and of the values.
    """
    _, label_role, value_role = options.schema.aliases
    label_index, value_index = roles.get(label_role), roles.get(value_role)
    if label_role not in options.columns:
        if label_index is not None and not table.holds_labels(label_index):
            label_index = None  # a ticker such as SYM
        text_indices = [i for i in range(len(table.headers)) if is_text_column(table, i)]
        if label_index is None and value_index is not None and len(numeric_indices) == 1:
            label_index = next((i for i in text_indices if i != roles["date"]), None)
    others = [index for index in numeric_indices if index != label_index]
    if label_index is None:
        if value_index is not None and (value_role in options.columns or len(others) == 1):
            return ValueColumns([value_index], name=table.name)
        if value_index is not None and len(table.headers[value_index]) > 5:
            raise DataError(
                f"it has the column {table.headers[value_index]}, but none that names each "
                f"{label_role}. Name it, as in {options.schema.format_option(label_role)}."
            )
        return ValueColumns(others)
    if value_index is None and len(others) != 1:
        raise DataError(
            f"found no {value_role} column among {table.format_columns()}. Name it, as in "
            f"{options.schema.format_option(value_role)}."
        )
    return ValueColumns(others if value_index is None else [value_index], label_index)


def _read_records(
    table: Table, options: LoadOptions, select_columns: ColumnSelector
) -> tuple[pd.DataFrame, Callable[[], str]]:
    """Return rows of `time`, `name` and `value`, and a function that advises on duplicates."""
    if (date_index := find_date_column(table, options)) is None:
        raise make_no_date_error(table, options)
    roles = options.schema.find_columns(table.headers, {**options.columns, "date": date_index})
    time_index = next(
        (
            index
            for index, header in enumerate(table.headers)
            if header.lower() == "time" and index != date_index
            if ":" in table.get_first_value(index)
        ),
        None,
    )
    numeric_indices = [
        index
        for index in range(len(table.headers))
        if index not in (date_index, time_index) and not is_text_column(table, index)
        if not any(table.headers)
        or not is_blank_or_row_counter(table, index, bool(options.columns))
    ]
    indices, label_index, name = select_columns(table, roles, numeric_indices)
    if not indices:
        raise DataError(f"found no column of {options.schema.kind} among {table.format_columns()}.")
    *_, label_role, value_role = options.schema.aliases
    used_roles = dict.fromkeys(indices, value_role) | {date_index: "date"}
    record_columns(table, used_roles | ({} if label_index is None else {label_index: label_role}))
    layout = Layout(date_index, time_index, label_index, {})
    timestamps = read_timestamps(table, layout, options)
    is_dated = ~np.isnat(timestamps.local)
    columns = [_parse_values(table, index, timestamps.local) for index in indices]
    check_undated_rows(table, layout, options, np.flatnonzero(~is_dated), columns)
    values = np.array(columns)[:, is_dated]
    codes, unique_times = pd.factorize(timestamps.local[is_dated])
    first_rows = np.flatnonzero(is_dated)[np.unique(codes, return_index=True)[1]]
    times = convert_to_bar_times(timestamps[first_rows], np.arange(len(unique_times)))[codes]
    if label_index is None:
        headers = [name or (table.assets or table.headers)[i] or table.name for i in indices]
        name_codes, names = np.arange(len(indices)).repeat(len(times)), pd.Index(headers)
    else:
        name_codes, names = pd.factorize(
            table.columns[label_index][is_dated], use_na_sentinel=False
        )
    texts = pd.Series([unescape_name(format_cell(label)) for label in names])
    if label_index is not None:  # ko and KO are one series
        texts = texts.groupby(texts.map(normalize_name)).transform("first")
    if (texts == "").any():
        raise DataError(f"a row has no name in the column {table.headers[label_index or 0]}.")
    text_codes, unique_texts = pd.factorize(texts)
    records = {
        "time": np.tile(times, len(indices)),
        "name": pd.Categorical.from_codes(text_codes[name_codes], unique_texts),
        "value": values.ravel(),
    }
    return pd.DataFrame(records), make_filter_hint(table, layout, options)


def _parse_values(table: Table, index: int, times: np.ndarray) -> np.ndarray:
    numbers, text_rows = parse_numbers(table.columns[index], table.decimal, percents=True)
    invalid_rows = np.append(text_rows, np.flatnonzero(np.isinf(numbers)))
    for row in invalid_rows[~np.isnat(times[invalid_rows])][:1]:
        raise DataError(
            f"the column {table.headers[index] or index} has "
            f"{format_cell(table.columns[index].iloc[row])[:40]!r} on "
            f"{format_timestamp(times[row])}. Put a number there, or leave the cell empty."
        )
    return numbers
