"""User options for one load: the date range, and how to interpret the tables."""

import codecs
from dataclasses import dataclass, field

import numpy as np

from ...core.prices import DateLike, parse_period_end, parse_timestamp
from ...errors import SettingError
from ..sources import Columns, Filters
from .dates import DateReader
from .schema import PRICES, Schema

RETURNS_OPTION = "--returns (in Python, returns=True)"
RETURN_UNITS = ("fraction", "percent")


@dataclass(frozen=True)
class Period:
    """Inclusive date range. An invalid row outside it is dropped instead of raising an error."""

    start: np.datetime64 = np.datetime64("0001-01-01", "us")  # noqa: RUF009
    end: np.datetime64 = np.datetime64("9999-12-31", "us")  # noqa: RUF009

    @classmethod
    def from_dates(cls, start: DateLike | None, end: DateLike | None) -> Period:
        start_time = cls.start if start is None else parse_timestamp(start, "start").to_datetime64()
        end_time = cls.end if end is None else parse_period_end(end).to_datetime64()
        return cls(start_time.astype("M8[us]"), end_time.astype("M8[us]"))

    def contains(self, times: np.ndarray) -> np.ndarray:
        """Return a mask of the `times` within the period; False for NaT."""
        return (times >= self.start) & (times <= self.end)

    def may_contain(self, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the undated `rows` that may be within the period.

        A row is excluded if its dated neighbors are both before the period or both after it.
        """
        dated_rows = np.flatnonzero(~np.isnat(times))
        next_indices = np.searchsorted(dated_rows, rows)
        if not dated_rows.size:
            return np.ones(len(rows), bool)
        neighbors = np.clip([next_indices - 1, next_indices], 0, len(dated_rows) - 1)
        earliest, latest = np.sort(times[dated_rows[neighbors]], axis=0)
        may_overlap: np.ndarray = (latest >= self.start) & (earliest <= self.end)
        return may_overlap


@dataclass(frozen=True)
class LoadOptions:
    schema: Schema = PRICES
    columns: Columns = field(default_factory=dict)
    filters: Filters | None = None
    encoding: str | None = None
    date_reader: DateReader = field(default_factory=DateReader)
    period: Period = field(default_factory=Period)
    ratios: bool = False
    returns: bool | str = False
    """True infers the unit from the values."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", self.schema.check_columns(self.columns))
        if not hasattr(self.filters or {}, "items"):
            raise SettingError(f"filters must map columns to values, not {self.filters!r:.60}.")
        try:
            codecs.encode("", self.encoding or "utf-8")
        except LookupError, TypeError:
            raise SettingError(f"encoding={self.encoding!r} is no codec, such as cp1250.") from None
        if self.returns not in (False, True, *RETURN_UNITS):
            raise SettingError(f"returns takes True, percent or fraction, not {self.returns!r}.")
        if self.ratios and self.returns:
            raise SettingError(
                f"Give --ratios or --returns, not both: ratios=True conflicts with "
                f"returns={self.returns!r}."
            )

    @property
    def date_format_option(self) -> str:
        prefix = self.schema.qualify_name("").replace(".", "=")
        return f"--date-format {prefix}%y%m%d (in Python, date_format=)"

    @property
    def needs_compounding(self) -> bool:
        """Whether the values are returns or ratios instead of prices."""
        return bool(self.ratios or self.returns)
