"""Parser for date columns. Ambiguous formats raise an error."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core.calendar import FIRST_NOMINAL_DAY
from ...errors import DataError, SettingError, make_unknown_name_error
from .date_formats import (
    DATE_ORDERS,
    TIME_DTYPE,
    TIMEDELTA_DTYPE,
    is_plausible,
    parse_date_candidates,
    parse_with_format,
)
from .table import factorize

_NAT = int(np.iinfo(np.int64).min)
_SECOND = 1_000_000
_SPREADSHEET_EPOCH = 25_569
_LARGE_ROW_COUNT = 30_000  # more rows than one asset has daily bars
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_COMPACT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d", 14: "%Y%m%d"}
"""The format of the date in a number, by its digits. Any further digits are the time of day."""


@dataclass(frozen=True)
class Timestamps:
    """Local times, with NaT for unparseable cells, and their UTC offsets if known."""

    local: np.ndarray
    utc_offset: np.ndarray | None = None

    def __getitem__(self, rows: Any) -> Timestamps:
        offsets = None if self.utc_offset is None else self.utc_offset[rows]
        return Timestamps(self.local[rows], offsets)


class DateReader:
    """Parser for the date columns of one load, with a cache for dates that recur across files.

    Args:
        period_end: Read a label without a day, such as 2020-01 or 2020, as the last day of that
            period instead of the first.
    """

    def __init__(
        self, order: str | None = None, date_format: str | None = None, period_end: bool = False
    ) -> None:
        if order is not None and order not in DATE_ORDERS:
            raise make_unknown_name_error("date order", str(order), DATE_ORDERS)
        if order and date_format:
            raise SettingError(
                f"Give --date-order or --date-format, not both: date_order={order!r} "
                f"conflicts with date_format={date_format!r}."
            )
        self._order, self.date_format, self._period_end = order, date_format, period_end
        self._format_width = 0 if date_format is None else _measure_format_width(date_format)
        self._longest_column: tuple[Any, Timestamps]
        """The longest column parsed so far. Most other columns are slices of it."""
        self._row_by_cell: dict[object, int] = {}
        self._cached_texts = pd.Index([], dtype=object)
        self._cached_candidates = np.empty((4, 0), np.int64)

    def __call__(self, cells: pd.Series) -> Timestamps:
        if isinstance(cells.dtype, pd.PeriodDtype):
            starts, last_days = cells.dt.start_time, cells.dt.end_time.dt.normalize()
            cells = starts.mask(last_days > starts, last_days) if self._period_end else starts
        if cells.dtype.kind == "M":
            return _convert_datetime_index(pd.DatetimeIndex(cells))
        if cells.dtype == object:  # equal instants in two zones are two local times
            cells = cells.map(str, na_action="ignore")
        if len(cells) >= _LARGE_ROW_COUNT:
            codes, unique_cells = factorize(cells)
            with_missing = range(len(unique_cells) + (codes.min() < 0))
            return self._parse_cells(pd.Series(unique_cells).reindex(with_missing))[codes]
        start = self._row_by_cell.get(cells.array[0], -1)
        rows = slice(start, start + len(cells))
        if start >= 0 and self._longest_column[0][rows].equals(cells.array):
            return self._longest_column[1][rows]
        timestamps = self._parse_cells(cells)
        if len(self._row_by_cell) < len(cells) and not np.isnat(timestamps.local).any():
            self._longest_column = cells.array, timestamps
            self._row_by_cell = {cell: row for row, cell in enumerate(cells.tolist())}
        return timestamps

    def _parse_cells(self, cells: pd.Series) -> Timestamps:
        # A number loses the final zero of 1951.10, so that format is also read by value.
        if cells.dtype.kind in "iuf" and self.date_format in (None, "%Y.%m"):
            return _parse_numeric_dates(cells.to_numpy(float, na_value=np.nan), self._period_end)
        texts = cells.astype(object).to_numpy(object, na_value="")
        if self.date_format:
            stripped = (str(text).strip().removesuffix(".0") for text in texts)
            padded = [
                text.zfill(self._format_width) if text.isdecimal() else text for text in stripped
            ]
            dated = np.array(
                [text if any(map(str.isdecimal, text)) else "" for text in padded]
            )  # not "now"
            times = parse_with_format(dated, self.date_format, self._period_end)
            return _convert_datetime_index(times)
        first_text = next((str(text).strip() for text in texts if text != ""), "")
        if _NUMBER.fullmatch(first_text):
            return _parse_numeric_dates(pd.to_numeric(texts, errors="coerce"), self._period_end)
        if _PLAIN_ISO.fullmatch(first_text) and len(set(map(len, texts))) == 1:
            with suppress(ValueError):  # NumPy's parser is the fastest, but takes only this format
                if is_plausible(local := texts.astype(TIME_DTYPE)).all():
                    return Timestamps(local)
        *candidates, offsets = self._parse_cached(texts)
        if self._order:
            local = candidates[DATE_ORDERS.index(self._order)]
        else:
            local = _select_date_order(candidates, texts)
        has_zone = offsets != _NAT
        utc_offsets = (offsets * has_zone).view(TIMEDELTA_DTYPE) if has_zone.any() else None
        return Timestamps(local.view(TIME_DTYPE), utc_offsets)

    def _parse_cached(self, texts: np.ndarray) -> np.ndarray:
        requested = pd.Index(texts, dtype=object, copy=False)
        if (indices := self._cached_texts.get_indexer(requested)).min() < 0:
            uncached = requested[indices < 0].unique()
            self._cached_texts = pd.Index(np.append(self._cached_texts, uncached), dtype=object)
            candidates = parse_date_candidates(uncached, self._period_end)
            self._cached_candidates = np.hstack([self._cached_candidates, candidates])
            indices = self._cached_texts.get_indexer(requested)
        return self._cached_candidates.take(indices, axis=1)


def parse_times_of_day(cells: pd.Series) -> np.ndarray:
    """Parse times of day such as 9:30, 930 or 93000. Unparseable cells are NaT."""
    codes, unique_cells = pd.factorize(cells)
    texts = [str(cell).strip().removesuffix(".0") for cell in unique_cells.tolist()]
    digit_count = 4 if max(map(len, texts), default=0) <= 4 else 6
    clocks = [
        ":".join(re.findall("..", text.zfill(digit_count))) if text.isdigit() else text
        for text in texts
    ]
    epoch_texts = [f"1970-01-01 {clock}" for clock in clocks]
    microseconds: np.ndarray = parse_date_candidates([*epoch_texts, ""], False)[0]
    return microseconds.view(TIMEDELTA_DTYPE)[codes]


def make_nominal_days(row_count: int) -> np.ndarray:
    """Return `row_count` consecutive business days, for a table without dates."""
    return np.busday_offset(FIRST_NOMINAL_DAY, np.arange(row_count)).astype(TIME_DTYPE)


def _measure_format_width(date_format: str) -> int:
    sample = pd.Timestamp("2001-11-12 13:14:15", tz="UTC")
    with suppress(ValueError, TypeError, re.error):
        text = sample.strftime(date_format)
        if pd.to_datetime(text, format=date_format).year == sample.year:
            return len(text)
    raise SettingError(
        f"--date-format takes a pattern with a year, such as %y%m%d, not {date_format!r}."
    )


def _convert_datetime_index(times: pd.DatetimeIndex) -> Timestamps:
    local = times.tz_localize(None).to_numpy(TIME_DTYPE)
    if times.tz is None:
        return Timestamps(local)
    return Timestamps(local, local - times.tz_convert(None).to_numpy(TIME_DTYPE))


def _select_date_order(candidates: list[np.ndarray], texts: np.ndarray) -> np.ndarray:
    """Return the candidate whose date order parses the most `texts`. Raise if it is ambiguous."""
    counts = [np.count_nonzero(times != _NAT) for times in candidates]
    best, *ties = (index for index, count in enumerate(counts) if count == max(counts))
    for tie in ties:
        for row in np.flatnonzero(candidates[best] != candidates[tie])[:1]:
            # Any dd/mm/yy also parses as yy/mm/dd, but then spans more years.
            spans = [np.ptp(candidates[i][candidates[i] != _NAT]) for i in (best, tie)]
            if DATE_ORDERS[tie] != "ymd" or spans[1] < spans[0]:
                raise DataError(
                    f"dates such as {texts[row]!r} do not show which number is the day and which "
                    f"the month. Say so with --date-order {DATE_ORDERS[best]} or --date-order "
                    f"{DATE_ORDERS[tie]} (in Python, date_order={DATE_ORDERS[best]!r})."
                )
    return candidates[best]


def _parse_numeric_dates(numbers: np.ndarray, period_end: bool) -> Timestamps:
    """Parse compact dates, spreadsheet serial dates or Unix times, distinguished by magnitude."""
    is_finite = np.isfinite(numbers)
    local = np.full(len(numbers), _NAT).view(TIME_DTYPE)
    values = numbers[is_finite]
    if not values.size:
        return Timestamps(local)
    digit_count = len(str(int(abs(values).max())))
    years = values // 10.0 ** (digit_count - 4)
    if digit_count in _COMPACT_FORMATS and np.mean((years >= 1800) & (years < 2200)) > 0.5:
        if digit_count == 4 and ((values % 1 > 0) & (values % 1 < 0.095)).any():  # as in 1951.01
            values, digit_count = (100 * values).round(6), 6
        is_valid = (years >= 1800) & (values % 1 == 0)
        padding = 100 if digit_count == 12 else 1
        integers = np.where(is_valid, values, 0).astype(np.int64) * padding
        days, clocks = np.divmod(integers, 10**6 if digit_count > 8 else 1)
        codes, unique_days = pd.factorize(days)
        date_format = _COMPACT_FORMATS[digit_count]
        dates = parse_with_format(unique_days.astype(str), date_format, period_end).to_numpy()
        hours, minutes, seconds = clocks // 10_000, clocks // 100 % 100, clocks % 100
        times = dates[codes] + (hours * 3600 + minutes * 60 + seconds).astype("m8[s]")
        is_valid = is_plausible(times) & (hours < 24) & (minutes < 60) & (seconds < 60)
        local[is_finite] = np.where(is_valid, times, np.datetime64("NaT", "us"))
    elif digit_count == 5 and values.min() > 3000:
        seconds = np.rint((values - _SPREADSHEET_EPOCH) * 86_400)
        local[is_finite] = seconds.astype(np.int64) * _SECOND
    elif 9 <= digit_count <= 19:
        local[is_finite] = np.rint(values * 1000.0 ** (2 - (digit_count - 9) // 3)).astype(np.int64)
        return Timestamps(local, np.zeros(len(local), dtype=TIMEDELTA_DTYPE))
    return Timestamps(local)
