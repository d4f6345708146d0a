"""The times up to which bars may read a user's table by date."""

import sys

import numpy as np

from ..compiled import Times
from .calendar import DAY


class CutoffTimes:
    """Gives each bar the time of the latest row of a table that it may use.

    A date's row may depend on that date's close, so intraday bars get it on the next date.
    """

    def __init__(self, table_times: Times) -> None:
        self._dtype = table_times.dtype
        self._has_times_of_day = bool((table_times != table_times.astype("M8[D]")).any())
        self._first_intraday_row, self._scanned_rows = sys.maxsize, 0

    def get_times(self, bar_times: Times, start: int, stop: int) -> Times:
        """Return the cutoffs of the rows from `start` to `stop` of `bar_times`."""
        if self._has_times_of_day:
            return bar_times[start:stop]
        first_row = max(min(self._scanned_rows, start) - 1, 0)
        dates = bar_times[first_row:stop].astype("M8[D]")
        for offset in np.flatnonzero(dates[1:] == dates[:-1])[:1].tolist():
            self._first_intraday_row = min(self._first_intraday_row, first_row + offset + 1)
        self._scanned_rows = stop
        is_intraday = np.arange(start, stop) >= self._first_intraday_row
        cutoffs: Times = (dates[start - first_row :] - is_intraday * DAY).astype(self._dtype)
        return cutoffs
