"""The data available to `decide` at a bar, in addition to the closes."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from ..compiled import Floats
from .bars import Bars

type WeightsLike = ArrayLike | Mapping[Any, float] | pd.Series | None
"""Weights by position or by asset name, or None to hold."""


class Context:
    """The data available at a bar. Tables are read-only, shaped like `prices`, and None if absent.

    On a bar without a price, the open, high and low are the last close and the volume is 0.
    """

    __slots__ = ("_account", "_history", "_stop", "_weights", "due")

    def __init__(self, bars: Bars, row: int) -> None:
        self._history, self._stop = bars.history, bars.start + row + 1
        self._account = account = bars.account
        self.due = account.is_due(row)
        """False if this bar's decision cannot be traded, so that a slow rule may return None."""
        self._weights = account.get_weights(row)

    @property
    def weights(self) -> Floats:
        """The account's actual weights at this close. Returning them causes no trade."""
        self._account.mark_used()
        return self._weights

    @property
    def time(self) -> pd.Timestamp:
        time: pd.Timestamp = pd.Timestamp(self._history.market.times[self._stop - 1])
        return time

    @property
    def times(self) -> pd.DatetimeIndex:
        """The time of each row of `prices`."""
        return self._history.get_dates(self._stop)

    @property
    def assets(self) -> list[str]:
        """The name of each column of `prices`."""
        return list(self._history.assets)

    @property
    def open(self) -> Floats | None:
        return self._get_table("open")

    @property
    def high(self) -> Floats | None:
        return self._get_table("high")

    @property
    def low(self) -> Floats | None:
        return self._get_table("low")

    @property
    def volume(self) -> Floats | None:
        return self._get_table("volume")

    @property
    def observed(self) -> Floats:
        """Closes of the feeds named in `observe`, a column each; NaN before a feed's first."""
        return self._history.get_rows_before("observed", self._stop)

    def _get_table(self, field: str) -> Floats | None:
        history = self._history
        return (
            history.get_rows_before(field, self._stop) if history.market.has_field(field) else None
        )
