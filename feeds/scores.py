"""The reader for a table of scores by date and asset."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from ..compiled import Floats, Times
from ..errors import SettingError
from ..files import resolve_paths
from .reader import build_load_options, open_tables, reject_keywords
from .sources import PathLike, TableKeywords
from .tables.date_formats import TIME_DTYPE
from .tables.layout import is_text_column
from .tables.schema import Schema
from .tables.table import Table
from .weights import WEIGHTS
lazy from .dated_numbers import ValueColumns, find_long_columns, read_dated_numbers

SCORES = Schema(
    "scores",
    {
        "date": "",
        "asset": WEIGHTS.aliases["asset"],
        "score": "score scores signal factor alpha zscore prediction forecast value",
    },
)


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """Scores by the time at which they are known, in ascending order. NaN is no score."""

    source: str
    times: Times
    assets: list[str]
    scores: Floats
    has_period_labels: bool = False
    """Whether the rows are dated by month or by year, without a day."""
    inputs: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return self.source

    def truncate_rows(self, last_time: np.datetime64) -> Self:
        """Return the rows up to `last_time`, or with period labels, up to the end of its month."""
        unit = "M8[M]" if self.has_period_labels else self.times.dtype
        row_count = self.times.astype(unit).searchsorted(last_time.astype(unit), "right")
        return replace(self, times=self.times[:row_count], scores=self.scores[:row_count])


type ScoresSource = PathLike | pd.DataFrame | ScoreTable


def load_scores(source: Any, **keywords: Unpack[TableKeywords]) -> ScoreTable:
    """Load scores by date from a wide, long or transposed table."""
    if isinstance(source, ScoreTable):
        reject_keywords(source, **keywords)
        return source
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise SettingError(
            "scores takes a file or DataFrame of scores by date and asset, not a "
            f"{type(source).__name__}."
        )
    if is_frame := isinstance(source, pd.DataFrame):
        source = source.dropna(axis=1, how="all")
    label = "the table of scores" if is_frame else str(source)
    options = build_load_options(SCORES, period_end=True, **keywords)
    read_starts, has_period_labels = build_load_options(SCORES, **keywords).date_reader, []

    def select_columns(table: Table, roles: dict[str, int], indices: list[int]) -> ValueColumns:
        cells = table.columns[roles["date"]]
        ends = options.date_reader(cells)
        has_period_labels.append((read_starts(cells).local < ends.local).any())
        columns = find_long_columns(options, table, roles, indices)
        if columns.label_index is not None or columns.name is not None:
            return columns
        # Every column of a wide table is an asset, so text in one is an error.
        text_indices = [
            index
            for index, header in enumerate(table.headers)
            if index != roles["date"] and header.lower() != "time" and is_text_column(table, index)
        ]
        return ValueColumns(sorted([*columns.indices, *text_indices]))

    with open_tables(source, label, options) as tables:
        table = read_dated_numbers(tables, options, select_columns)
    return ScoreTable(
        label,
        table.index.to_numpy(TIME_DTYPE),
        list(table.columns),
        np.ascontiguousarray(table.to_numpy(float)),
        all(has_period_labels),
        () if is_frame else resolve_paths(source),
    )
