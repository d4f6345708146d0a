"""Parser for formatted numbers, with currency symbols, digit grouping or a decimal comma."""

import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd

from ...errors import DataError

MISSING_VALUES = ("", "null", "NULL", "NaN", "nan", "N/A", "#N/A", "None", "-", ".")
CURRENCY_CODES = re.findall(
    r"\w+",
    "USD EUR GBP GBp GBX CHF JPY CAD AUD NZD CNY HKD SGD INR KRW SEK NOK DKK PLN BRL MXN ZAR TRY",
)
"""The codes that are recognized in headers and cells, where three capitals may be a ticker."""
PENCE_SUFFIX = r"p\b(?<=\dp)"

_MISSING_VALUE = re.compile(
    r"|-+|[.\u2013\u2014]|null|none|nan|#?n[/.]?a\.?|#n/a .*", re.IGNORECASE
)
_SYMBOL_TRANSLATION = str.maketrans("\u2212", "-", "$€£¥₹₩₽ '\u2019\t")
_CURRENCY = re.compile("|".join([*CURRENCY_CODES, "zł", "kr", PENCE_SUFFIX]))
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?")
_RATIO = re.compile(r"(?i)(\d+(?:\.\d+)?)(?:\s*(?:[:/]|-?\s*(?:for|to)\s*-?)\s*(\d+(?:\.\d+)?))?")
_ACCOUNTING_NEGATIVE = re.compile(r"(?m)^\(([\d.]+%?)\)$|^([\d.]+%?)-$")
_NO_ROWS = np.empty(0, dtype=int)
_GROUP_SEPARATORS = {".": ",", ",": "."}
_DECIMAL_PATTERNS = {
    # A mark is decimal if it is not followed by three digits, or if the other mark occurs twice.
    mark: re.compile(
        rf"-?(\d[\d{separator}]*[{mark}](\d\d?|\d{{4,}}|\d+[eE].+)|(0|\d[\d{separator}]{{3,}})[{mark}]\d+"
        rf"|\d{{1,3}}([{separator}]\d{{3}}){{2,}})"
    )
    for mark, separator in _GROUP_SEPARATORS.items()
}
_GROUPING = {
    mark: re.compile(rf"[{separator}](?<=\d.)(?=(\d\d[{separator}])*\d{{3}}(?!\d))")
    for mark, separator in _GROUP_SEPARATORS.items()
}


def is_number(text: str) -> bool:
    if _NUMBER.fullmatch(text):
        return True
    normalized = _normalize_number_text(text)
    return bool(_NUMBER.fullmatch(normalized) or _ACCOUNTING_NEGATIVE.fullmatch(normalized))


def is_word(text: str) -> bool:
    """Return whether `text` is neither a missing-value marker nor a spreadsheet error."""
    return not (text.startswith("#") or _MISSING_VALUE.fullmatch(text))


def detect_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of the first unambiguous number. 1,234 and 1.234 are ambiguous."""
    for text in (_normalize_number_text(text).rstrip("%KMBkmb").lstrip("+") for text in texts):
        for mark, pattern in _DECIMAL_PATTERNS.items():
            if len(text) < 40 and pattern.fullmatch(text):
                return mark
    return None


def parse_numbers(
    cells: pd.Series, decimal: str | None, *, suffixes: bool = False, percents: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return `cells` as floats, and the indices of rows that contain non-numeric text.

    `suffixes` allows 3.9K, M and B, and `percents` reads 1.5% as 0.015 and (2) or 2- as -2.
    """
    if cells.dtype.kind in "iuf" or cells.empty:
        return cells.to_numpy(float), _NO_ROWS
    objects = cells.to_numpy(object, na_value="")
    if pd.api.types.infer_dtype(objects) == "string":
        texts = objects.tolist()
        decimal = decimal or _detect_column_decimal_mark(texts)
    else:
        # A spreadsheet's column can mix real numbers with text.
        decimal = decimal or _detect_column_decimal_mark(
            [cell for cell in objects if isinstance(cell, str)]
        )
        texts = [
            cell if isinstance(cell, str) else str(cell).replace(".", decimal) for cell in objects
        ]
    # Cleaning the column as one string is many times faster than cleaning each cell.
    column = _normalize_number_text("\n".join(text.replace("\n", " ") for text in texts))
    column = _GROUPING[decimal].sub("", column)
    if decimal == ",":
        column = column.replace(".", "?").replace(",", ".")
    if suffixes:
        column = column.upper().replace("K", "e3").replace("M", "e6").replace("B", "e9")
    if percents:
        column = _ACCOUNTING_NEGATIVE.sub(r"-\1\2", column).replace("%", "e-2")
    numbers = pd.to_numeric(np.array(column.split("\n"), dtype=object), errors="coerce")
    nan_rows = np.flatnonzero(np.isnan(numbers)).tolist()
    text_rows = [
        row for row in nan_rows if texts[row] and not _MISSING_VALUE.fullmatch(texts[row].strip())
    ]
    return numbers.astype(float), np.array(text_rows, dtype=int)


def parse_split_ratio(text: str) -> float | None:
    """Parse 2, 3:2, 1/10 or 2-for-1 as new shares per old share. Return None if invalid."""
    match = _RATIO.fullmatch(text.strip())
    new_shares, old_shares = (float(match[1]), float(match[2] or 1)) if match else (0.0, 0.0)
    return new_shares / old_shares if new_shares and old_shares else None


def _normalize_number_text(text: str) -> str:
    return _CURRENCY.sub("", normalize("NFKC", text).translate(_SYMBOL_TRANSLATION))


def _detect_column_decimal_mark(texts: list[str]) -> str:
    if mark := detect_decimal_mark(texts):
        return mark
    numbers = [text for text in texts if is_number(text)]
    numbers_with_mark = [text for text in numbers if "," in text or "." in text]
    if numbers_with_mark and ("," in numbers_with_mark[0] or len(numbers_with_mark) < len(numbers)):
        raise DataError(
            f"{numbers_with_mark[0]!r} could have a decimal mark or a thousands separator. Save "
            "the numbers with two or four decimals, or without thousands separators."
        )
    return "."
