"""Backtrader's `PandasData` with bulk loading."""

from math import fsum

import backtrader as bt
import numpy as np
import pandas as pd

from ..compiled import Floats
from ..errors import DataError
from .column_feed import BulkLoadMixin, deduplicate_lines
from .timestamps import UNIX_EPOCH, to_date_numbers


@deduplicate_lines
class PandasData(BulkLoadMixin, bt.feeds.PandasData):
    """Replacement for `bt.feeds.PandasData` with the same parameters, lines and values."""

    def _read_lines(self) -> list[Floats]:
        frame, lines = self.p.dataname, []
        # Selecting a column costs pandas more than converting a whole frame of numbers.
        is_numeric = all(dtype.kind in "fi" for dtype in frame.dtypes.to_numpy())
        table = frame.to_numpy(float, na_value=np.nan) if is_numeric else None
        for alias in self.getlinealiases():
            column = self._colmapping[alias]
            if alias == "datetime":
                dates = frame.index if column is None else frame.iloc[:, column]
                lines.append(_to_exact_date_numbers(dates))
            elif column is None:
                lines.append(np.full(len(frame), np.nan))
            else:
                lines.append(_read_column(frame, column) if table is None else table[:, column])
        return lines


def _read_column(frame: pd.DataFrame, column: int) -> Floats:
    try:
        return np.asarray(frame.iloc[:, column].to_numpy(float, na_value=np.nan), np.float64)
    except (TypeError, ValueError) as error:
        name = frame.columns[column]
        raise DataError(f"The column {name!r} has non-numeric values: {error}") from None


def _to_exact_date_numbers(dates: pd.Index | pd.Series) -> Floats:
    """Convert `dates` to date numbers, summing as `bt.date2num` does for bit-identical values."""
    if (
        isinstance(dates, pd.DatetimeIndex)
        and dates.tz is None
        and dates.is_normalized
        and not dates.hasnans
    ):
        return to_date_numbers(dates.to_numpy())
    if len(dates) and (
        pd.api.types.infer_dtype(dates) not in ("datetime64", "datetime", "date")
        or dates.isna().any()
    ):
        raise DataError(
            "PandasData needs a date on every row, in the index or in the column that datetime= "
            f"names. The dates have dtype {dates.dtype}; convert text with pd.to_datetime."
        )
    times = pd.DatetimeIndex(pd.to_datetime(dates, utc=True, cache=False)).tz_localize(None)
    days: Floats = times.to_numpy().astype("M8[D]").astype(float) + UNIX_EPOCH
    if times.is_normalized:
        return days
    parts = (
        days,
        times.hour / 24,
        times.minute / 1440,
        times.second / 86_400,
        times.microsecond / 86_400e6,
    )
    return np.fromiter(map(fsum, zip(*(part.tolist() for part in parts), strict=True)), float)
