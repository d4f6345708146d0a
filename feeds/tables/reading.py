"""File discovery, decompression and dispatch to the reader for each file format."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path, PurePath
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
lazy from pyarrow.parquet import read_metadata, read_table

from ...errors import DataError, SettingError, add_error_context
from . import limits
from .delimited import read_text
from .grids import build_tables
from .load_options import LoadOptions
from .schema import PRICES, record_columns, record_findings, resolve_column
from .table import Table, convert_frame_to_table, format_cell
from .workbook import read_sheets, read_workbook

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_BINARY_SUFFIXES = (*_PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)
SUFFIXES = (*_TEXT_SUFFIXES, ".gz", ".zip", *_BINARY_SUFFIXES)
_IGNORED_FILE_NAME = re.compile(
    r"[.~]|(readme|licen[cs]e|notice|notes)\b.*(?<!\.csv)$", re.IGNORECASE
)


def list_files(paths: Iterable[Path]) -> tuple[list[Path], list[str]]:
    """Return the files to read, sorted by name within a directory, and the skipped names."""
    files, skipped_names = [], []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        entries = sorted(item for item in path.iterdir() if not _IGNORED_FILE_NAME.match(item.name))
        price_files = [
            entry for entry in entries if entry.suffix.lower() in SUFFIXES and not entry.is_dir()
        ]
        # A zip beside other price files is most often the archive that they came from.
        price_files = [item for item in price_files if item.suffix.lower() != ".zip"] or price_files
        if not price_files:
            raise DataError(f"The directory {path} has no price files ({', '.join(SUFFIXES)}).")
        files += price_files
        skipped_names += sorted(item.name for item in set(entries) - set(price_files))
    limits.check_bytes(sum(file.stat().st_size for file in files))
    return files, skipped_names


def read_tables(
    source: Path | pd.DataFrame, options: LoadOptions, origin: str = "", name: str = ""
) -> list[Table]:
    """Return the tables in `source`, one per sheet, zip member or section, with filters applied.

    Args:
        origin, name: A DataFrame's label in messages, and the name of its only series.
    """
    if isinstance(source, Path):
        tables = _read_file(source, options)
    else:
        tables = _convert_frame(source, origin, name, options)
    if options.encoding and not is_text_source(source):
        raise SettingError(f"encoding={options.encoding!r} is only for text files.")
    for table in tables:
        record_columns(table, {})
    return [_filter_rows(table, options) for table in tables]


def is_text_source(source: object) -> bool:
    return isinstance(source, str | PurePath) and not str(source).lower().endswith(_BINARY_SUFFIXES)


def _read_file(path: Path, options: LoadOptions) -> list[Table]:
    suffix = path.suffix.lower()
    name = Path(path.stem).stem if suffix == ".gz" else path.stem
    if not path.exists():
        raise DataError("there is no such file.")
    if suffix in (".xls", ".ods", ".json"):
        raise DataError(f"{suffix} files are not read. Save the table as CSV, xlsx or Parquet.")
    if suffix in _PARQUET_SUFFIXES:
        with _translate_parser_errors("pyarrow"):
            frame = _read_parquet(path)
        return _convert_frame(frame, str(path), name, options)
    if suffix in _WORKBOOK_SUFFIXES:
        with _translate_parser_errors("openpyxl"):
            sheets = read_sheets(path)
        return read_workbook(sheets, path, options)
    with _translate_read_errors():
        if suffix == ".zip":
            return list(_read_zip(path, options))
        limits.check_bytes(size := path.stat().st_size)
        if suffix != ".gz" and path.is_file():
            return read_text(path.read_bytes(), str(path), name, options)
        content = BytesIO()  # its size is unknown in advance, so each chunk is checked
        with gzip.open(path) if suffix == ".gz" else path.open("rb") as file:
            while content.write(file.read(2**20)):
                limits.check_decompressed_size(content.tell(), size or limits.MAX_BYTES)
        return read_text(content.getvalue(), str(path), name, options)


def _convert_frame(
    frame: pd.DataFrame, origin: str, name: str, options: LoadOptions
) -> list[Table]:
    if not options.schema.header_roles:
        return [convert_frame_to_table(frame, origin, name)]
    frame = frame.reset_index(drop=not any(frame.index.names))
    rows = [list(frame.columns), *frame.to_numpy(object).tolist()]
    return build_tables(rows, origin, name, options)


def _filter_rows(table: Table, options: LoadOptions) -> Table:
    if not options.filters or (options.schema.header_roles and not any(table.headers)):
        return table
    keep_mask = np.ones(len(table.columns[0]), bool)
    for column, values in options.filters.items():
        header = str(column).removeprefix(f"{options.schema.kind}.")
        cells = table.columns[resolve_column(table.headers, "--filter", header) or 0]
        codes, unique_cells = pd.factorize(cells)
        texts = [format_cell(cell).removesuffix(".0").casefold() for cell in unique_cells]
        expected = [format_cell(value).casefold() for value in np.ravel(values)]
        keep_mask &= np.append(np.isin(texts, expected), False)[codes]
    note = "Rows are filtered by " + ", ".join(
        f"{key}={value}" for key, value in options.filters.items()
    )
    if not (keep_mask.any() or options.schema is PRICES or options.schema.header_roles):
        raise DataError(f"no row matches filters={options.filters!r}.")
    record_findings(table=table.origin, rows_filtered_out=int((~keep_mask).sum()))
    columns = [cells[keep_mask].reset_index(drop=True) for cells in table.columns]
    return replace(table, columns=columns, notes=(*table.notes, f"{note}."))


def _read_zip(path: Path, options: LoadOptions) -> Iterator[Table]:
    with ZipFile(path) as archive:
        members = {PurePath(member.filename): member for member in archive.infolist()}
        names = [name for name in members if name.suffix.lower() in _TEXT_SUFFIXES]
        names = [name for name in names if not _IGNORED_FILE_NAME.match(name.name)]
        if not names:
            raise DataError(f"the zip has no {', '.join(_TEXT_SUFFIXES)} files. Unpack it.")
        byte_count = sum(members[name].file_size for name in names)
        limits.check_decompressed_size(byte_count, path.stat().st_size)
        for name in sorted(names):
            with add_error_context(str(name)):
                content = archive.read(members[name])
                yield from read_text(content, f"{path}, {name}", name.stem, options)


def _read_parquet(path: Path) -> pd.DataFrame:
    metadata = read_metadata(path)
    limits.check_table(metadata.num_rows, metadata.num_columns, 100 * path.stat().st_size)
    table = read_table(path)
    table.validate(full=True)  # corrupt text would otherwise fail only when it is used
    frame: pd.DataFrame = table.to_pandas()
    return frame


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"it cannot be decoded ({error}). Name its encoding, as in --encoding cp1252 (in "
            "Python, encoding=)."
        ) from error
    except (OSError, EOFError, RuntimeError, zlib.error, csv.Error, BadZipFile) as error:
        raise DataError(f"the file cannot be read ({error}).") from error


@contextmanager
def _translate_parser_errors(package: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise DataError(f"to read it, run: pip install {package}") from error
    except DataError, MemoryError:
        raise
    except Exception as error:  # the parsers raise arbitrary types for a corrupt file
        raise DataError(
            f"the file is corrupt, or does not match its extension ({error})."
        ) from error
