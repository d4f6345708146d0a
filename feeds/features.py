"""The reader for a user's features: numbers by date, which an agent observes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ..compiled import Floats, Times
from ..errors import DataError, SettingError
from ..files import resolve_paths
from .reader import build_load_options, open_tables, reject_keywords
from .sources import TableKeywords
from .tables.date_formats import TIME_DTYPE
from .tables.schema import Schema
from .tables.table import Table
lazy from .dated_numbers import ValueColumns, read_dated_numbers
lazy from .tables.layout import is_text_column

FEATURES = Schema("features", {"date": "", "feature": ""})


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """Features in ascending time order, from the first time at which all of them have a value."""

    source: str
    times: Times
    names: list[str]
    values: Floats
    inputs: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return self.source


def load_features(source: Any, **keywords: Unpack[TableKeywords]) -> FeatureTable:
    """Load a table with a row per date and a column per feature. A gap takes the previous value."""
    if isinstance(source, FeatureTable):
        reject_keywords(source, **keywords)
        return source
    if isinstance(source, pd.Series):
        source = source.to_frame(source.name or "feature")
    if is_frame := isinstance(source, pd.DataFrame):
        names = [" ".join(map(str, key)) if isinstance(key, tuple) else key for key in source]
        source = source.set_axis(names, axis=1)
        source = source.astype(dict.fromkeys(source.select_dtypes(bool), float))
    elif not isinstance(source, str | os.PathLike):
        raise SettingError(
            f"features takes a DataFrame, Series or file of numbers by date, not {source!r:.60}."
        )
    label = "the table of features" if is_frame else str(source)
    options = build_load_options(FEATURES, period_end=True, **keywords)
    with open_tables(source, label, options) as tables:
        frame = read_dated_numbers(tables, options, _select_columns).ffill()
        for name in frame.columns[frame.iloc[-1].isna()]:
            raise DataError(f"the column {name} has no values. Remove it.")
        for name in frame.columns[frame.abs().max() > np.finfo(np.float32).max]:
            raise DataError(f"the column {name} has values beyond the range of float32. Scale it.")
    frame = frame.dropna()
    inputs = () if is_frame else resolve_paths(source)
    return FeatureTable(
        label, frame.index.to_numpy(TIME_DTYPE), list(frame.columns), frame.to_numpy(), inputs
    )


def _select_columns(table: Table, roles: dict[str, int], indices: list[int]) -> ValueColumns:
    """Select every numeric column, and reject text, which an agent cannot observe."""
    for index, header in enumerate(table.headers):
        if index != roles["date"] and header.lower() != "time" and is_text_column(table, index):
            raise DataError(
                f"the column {header or index} holds text. Give one row per date, with a column "
                "of numbers for each feature."
            )
    headers = [table.headers[index] for index in indices]
    for header in (header for header in headers if headers.count(header) > 1):
        raise DataError(f"two columns are named {header!r}. Give each feature its own name.")
    return ValueColumns(indices)
