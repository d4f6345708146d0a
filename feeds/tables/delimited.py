"""Reader for delimited text files, such as CSV."""

import csv
import re
import warnings
from dataclasses import replace
from functools import partial
from io import BytesIO, StringIO, TextIOWrapper
from itertools import product
from typing import Any, BinaryIO

import pandas as pd
lazy import chardet

from ...errors import DataError
from . import limits
from .grids import build_tables
from .headers import get_role
from .load_options import LoadOptions
from .number_parsing import MISSING_VALUES, detect_decimal_mark
from .schema import record_findings
from .table import HEADER_SEARCH_ROWS, Row, Table, find_headers, is_transposed

_SEPARATORS = "\t;|, "
_MAX_LINE_LENGTH = 10**7


def read_text(content: bytes, origin: str, name: str, options: LoadOptions) -> list[Table]:
    # Below the header of a table by date, digits outweigh the letters that show the encoding.
    sample = content if options.schema.header_roles else BytesIO(content).readline()
    encoding = options.encoding or chardet.detect(sample)["encoding"]
    encoding = (encoding or "utf-8").lower().replace("ascii", "utf-8")
    record_findings(table=origin, encoding=encoding)
    file = BytesIO(content if encoding == "utf-8" else content.decode(encoding).encode())
    is_guessed = not (options.encoding or encoding.startswith("utf"))
    notes = (f"Text is read as {encoding}. If names are garbled, give --encoding.",) * is_guessed
    lines, starts = _read_first_lines(file)
    head = "".join(lines).strip()
    if not head:
        raise DataError("the file is empty.")
    if re.match(r"(?i)<(!doctype|html|head|body|\?xml)", head) or head[0] == "{":
        raise DataError("this is an HTML or JSON page, not a table. Download it again.")
    separator = _detect_separator(head, options)
    split_lines = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, rows, ends = split_lines(lines), [], [0]
    for row in reader:
        rows.append(list(map(str.strip, row)))
        ends.append(reader.line_num)
    record_findings(separator=separator, first_lines=[line[:200].rstrip() for line in lines[:5]])
    if options.schema.header_roles or is_transposed(rows):
        all_rows = split_lines(StringIO(file.getvalue().decode("utf-8-sig"), newline=""))
        grid = [row for row in all_rows if any(map(str.strip, row))]
        return [replace(table, notes=notes) for table in build_tables(grid, origin, name, options)]
    if separator == " ":
        rows = _insert_blank_date_header(rows)
    start, headers, assets = find_headers(rows)
    decimal = detect_decimal_mark(cell for row in rows[start:] for cell in row)
    if decimal is None and separator == ",":
        decimal = "."
    file.seek(starts[ends[start]])
    if start and (options.returns or re.search(r"\s-\d", head)):
        body, title = _extract_first_table(file.read(), lines[ends[start] - 1])
        notes += (f"Only the first table is read; {title!r} and any later are not.",) * bool(title)
        file = BytesIO(body)
    if len(headers) > 1000:
        body = file.read()
        limits.check_table(body.count(b"\n") + 1, len(headers), 10 * len(body))
        file = BytesIO(body)
    labels = _find_label_columns(headers, options)
    if removed_symbol := "$" * ("$" in lines[-1] and not labels):
        # Without the sign pandas reads the numbers itself, which is many times faster.
        file = BytesIO(file.read().replace(b"$", b""))
    read = partial(
        _read_body,
        file,
        file.tell(),
        sep=separator,
        names=range(len(headers)),
        decimal=decimal or ".",
        # NA is a ticker as well as R's missing value.
        na_values=MISSING_VALUES if labels else (*MISSING_VALUES, "NA"),
        skipinitialspace=f"{separator} " in head,
    )
    frame = read(dtype=None if decimal else object)
    if decimal and any(pd.api.types.infer_dtype(frame[index]) != "string" for index in labels):
        # Keep the leading zero of 0700. Forcing str on the first read would slow other tables.
        frame = read(dtype=dict.fromkeys(labels, str))
    if frame.empty:
        raise DataError("there are no rows below the header.")
    cells, preamble = [column for _, column in frame.items()], rows[:start]
    return [Table(origin, name, headers, assets, cells, decimal, notes, preamble, removed_symbol)]


def _read_first_lines(file: BinaryIO) -> tuple[list[str], list[int]]:
    """Return the first non-blank lines and their byte offsets."""
    text = TextIOWrapper(file, encoding="utf-8", newline="")
    lines: list[str] = []
    starts: list[int] = []
    position = 0
    while len(starts) < HEADER_SEARCH_ROWS and (line := text.readline(_MAX_LINE_LENGTH)):
        if len(line) > limits.MAX_COLUMNS:
            limits.check_columns(max(map(line.count, _SEPARATORS)) + 1)
        content = line.removeprefix("\ufeff")
        position += len(line.encode())
        if content.strip():
            lines.append(content.rstrip("\r\n") + "\n")
            starts.append(position - len(content.encode()))
            if len(starts) >= 20 and all(recent_line[0].isdecimal() for recent_line in lines[-15:]):
                break  # well past any preamble
    text.detach()
    return lines, starts


def _insert_blank_date_header(rows: list[Row]) -> list[Row]:
    """Restore the blank header of the date column, which a space-delimited file loses."""
    rows = [row[:-1] if row and not row[-1] else row for row in rows]
    for index in range(len(rows) - 1):
        header, row = rows[index : index + 2]
        is_one_cell_short = len(header) + 1 == len(row) == len(rows[-1])
        if is_one_cell_short and row[0][:1].isdecimal() and not any(map(get_role, header[:1])):
            return [*rows[:index], ["", *rows[index]], *rows[index + 1 :]]
    return rows


def _extract_first_table(content: bytes, header: str) -> tuple[bytes, str]:
    """Return the first table in `content` and the title of the next table, or "".

    A next table has a title, the same `header`, and dates that restart.
    """
    header_pattern = re.escape(header.strip().lstrip(",;").encode())
    pattern = rb"\n[ \t]*([^\s\d][^\r\n]*)\s*\n[ \t,;]*%s\s+(\d+)\b" % header_pattern
    if (match := re.search(pattern, content)) is None:
        return content, ""
    dates = re.findall(rb"(?m)^\s*(\d+)\b", content[: match.start()])
    if not dates or not int(dates[0]) <= int(dates[-1]) >= int(match[2]):
        return content, ""
    return content[: match.start()], match[1].decode().strip(" ,;\t")


def _read_body(file: BinaryIO, position: int, **dialect: Any) -> pd.DataFrame:
    file.seek(position)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame: pd.DataFrame = pd.read_csv(file, keep_default_na=False, **dialect)
            return frame
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        if "out of memory" in cause:
            raise MemoryError from error
        raise DataError(
            f"a row does not fit the columns ({cause}, counting from below the header). "
            "Look for an unmatched quote or an extra separator."
        ) from error


def _detect_separator(head: str, options: LoadOptions) -> str:
    """Return the first separator found in most lines. Commas rank low, as numbers contain them."""
    lines = [line.strip(" ") for line in re.sub(r'"[^"]*"', "x", head).split("\n") if line.strip()]
    for separator, line in product(
        _SEPARATORS[:-1], lines if any(options.schema.header_roles) else ()
    ):
        if separator in line and options.schema.is_header(line.split(separator), options.columns):
            return separator
    data_lines = [line for line in lines if line[:1].isdecimal()]
    for sample in (data_lines, lines):  # a long preamble has spaces on most lines
        for separator in _SEPARATORS.removesuffix(" " if sample is data_lines else ""):
            if separator in head and 2 * sum(separator in line for line in sample) > len(sample):
                return separator
    return max(",;\t|", key=lambda separator: sum(separator in line for line in lines))


def _find_label_columns(headers: Row, options: LoadOptions) -> list[int]:
    names = {str(name).lower() for name in (options.columns.get("asset"), *(options.filters or ()))}
    is_named = [bool(names & {header.lower(), str(i)}) for i, header in enumerate(headers)]
    return [i for i, header in enumerate(headers) if is_named[i] or get_role(header) == "asset"]
