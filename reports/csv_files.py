"""Tables as CSV files."""

import os
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import msgspec

from .. import progress
from ..files import atomic_write

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CELLS_PER_CHUNK = 2**18


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str], *, index: bool = True) -> None:
    """Write `frame` to `path` atomically, with full-precision numbers and formulas escaped."""
    table = frame.reset_index(allow_duplicates=True) if index else frame
    columns = [column for _, column in table.items()]
    encoders = []
    for is_float, adjacent_columns in groupby(columns, _is_finite_float_column):
        if is_float:
            encoders.append(
                partial(_encode_float_cells, [column.to_numpy() for column in adjacent_columns])
            )
        else:
            encoders += [
                partial(_look_up_cells, *_factorize_column(column)) for column in adjacent_columns
            ]
    chunk_size = max(_CELLS_PER_CHUNK // max(len(columns), 1), 1)
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("wb") as file,
        progress.track_task(f"Writing {Path(path).name}", len(table)) as advance,
    ):
        file.write(
            table[:0]
            .rename(columns=_escape_formula)
            .to_csv(index=False, lineterminator="\n")
            .encode()
        )
        for start in range(0, len(table), chunk_size):
            rows = zip(
                *(encode_cells(slice(start, start + chunk_size)) for encode_cells in encoders),
                strict=True,
            )
            file.write(b"\n".join(map(b",".join, rows)) + b"\n")
            advance(min(chunk_size, len(table) - start))


def _is_finite_float_column(column: pd.Series) -> bool:
    return column.dtype == np.float64 and bool(np.isfinite(column.to_numpy()).all())


def _encode_float_cells(columns: list[np.ndarray], rows: slice) -> list[bytes]:
    """Encode `rows` of `columns` as one comma-separated byte string per row.

    The JSON encoder gives the same digits as pandas and is ten times as fast.
    """
    block = np.column_stack([column[rows] for column in columns])
    return bytes(msgspec.json.encode(block.tolist()))[2:-2].split(b"],[")


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index into the distinct values of `column`, and those values encoded."""
    codes, values = column.factorize()
    texts = (
        values.astype(str) if column.dtype.kind == "M" else map(_escape_formula, values.tolist())
    )
    return codes, np.array([*(_quote_cell(str(text)).encode() for text in texts), b""], object)


def _look_up_cells(codes: np.ndarray, cells: np.ndarray, rows: slice) -> list[bytes]:
    return list(cells[codes[rows]].tolist())


def _quote_cell(text: str) -> str:
    return (
        '"' + text.replace('"', '""') + '"'
        if any(character in text for character in ',"\r\n')
        else text
    )


def _escape_formula(cell: Any) -> Any:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
