"""The table that a study returns, and its output files."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import SettingError
from ..files import atomic_write, atomic_writes, check_writable
from ..reports.charts import Chart
from ..reports.csv_files import write_csv
from ..reports.document import write_page
from ..reports.page import Page
from ..reports.text import TABLE_FORMATTERS
from .result import Result
lazy from ..reports.notebook import render_page_html

Row = dict[str, Any]
OutputPath = str | Path | None


class StudyTable(pd.DataFrame):
    """A DataFrame with additional attributes. Slices and copies are plain DataFrames."""

    rows: list[Row]
    """The rows as dicts, with None for undefined values."""
    page: Page
    """The assumptions, key figures and notes, as formatted text."""
    equity: pd.DataFrame
    """Each strategy's account value by date. Set only by `compare`."""
    result: Result
    """The result of the joined run. Set only by `walk_forward`."""

    @classmethod
    def from_rows(cls, rows: list[Row], page: Page, **extras: Any) -> StudyTable:
        table = cls(rows)
        if "rank" in table:
            table["rank"] = table["rank"].astype("Int64")
        table.__dict__.update(rows=rows, page=page, **extras)
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = {
            key: vars(self)[key] for key in StudyTable.__annotations__ if key in vars(self)
        }
        return _restore_study_table, (type(self), pd.DataFrame(self), attributes)


class ComparisonTable(StudyTable):
    """The result of `compare`, which a notebook shows as its verdict and main columns."""

    def _repr_html_(self) -> str:
        if self.shape != pd.DataFrame(self.rows).shape or not self.index.is_monotonic_increasing:
            return pd.DataFrame(self).to_html(notebook=True)  # it was modified in place
        return render_page_html(self.page)


def _restore_study_table(
    cls: type[StudyTable], frame: pd.DataFrame, attributes: dict[str, Any]
) -> StudyTable:
    table = cls(frame)
    table.__dict__.update(attributes)
    return table


class StudyOutputs:
    """The output paths of a study. The constructor rejects unwritable paths and input files.

    `out` is a directory, or the file of the main table, in whose directory the other files are
    written. A CSV file has every column; Markdown, LaTeX and text files have the printed tables.
    """

    def __init__(
        self,
        name: str,
        out: OutputPath,
        report: OutputPath,
        extra_filenames: Sequence[str],
        inputs: Sequence[Path],
    ) -> None:
        self.report = report
        self._table_path, self._prefix = None, ""
        if out is not None:
            out = Path(out).expanduser()
            if out.suffix.lower() in (".csv", *TABLE_FORMATTERS):
                self._table_path, self._prefix = out, f"{out.stem}."
            else:
                check_writable(out, is_directory=True, inputs=inputs)
                self._table_path = out / f"{name}.csv"
        paths = [
            path
            for path in (self._table_path, report, *map(self.get_sibling_path, extra_filenames))
            if path
        ]
        for path in paths:
            check_writable(path, inputs=inputs)
        if len({Path(path).expanduser().resolve() for path in paths}) < len(paths):
            raise SettingError(
                f"report={str(report)!r} would overwrite a table; give another path."
            )

    def get_sibling_path(self, name: str) -> Path | None:
        return self._table_path and self._table_path.with_name(self._prefix + name)

    @atomic_writes()
    def write_study(
        self,
        study: StudyTable,
        build_charts: Callable[[], Sequence[Chart]],
        build_extra_tables: Callable[[], Mapping[str, pd.DataFrame]] = dict,
    ) -> StudyTable:
        if self._table_path is not None and (
            format_table := TABLE_FORMATTERS.get(self._table_path.suffix.lower())
        ):
            with atomic_write(self._table_path) as temporary_path:
                temporary_path.write_text(
                    "\n".join(map(format_table, study.page.tables)), encoding="utf-8"
                )
        elif self._table_path is not None:
            cells = (cell for row in study.rows for cell in row.items())
            nested_keys = {key for key, cell in cells if isinstance(cell, dict | list)}
            json_columns = {
                key: study[key].map(json.dumps, na_action="ignore") for key in nested_keys
            }
            write_csv(study.assign(**json_columns), self._table_path, index=False)
            for name, table in build_extra_tables().items():
                write_csv(table, self._table_path.with_name(self._prefix + name), index=False)
        if self.report:
            write_page(self.report, study.page, build_charts())
        return study
