"""Scores that are computed from prices over whole months."""

from collections.abc import Sequence

import numpy as np

from ...compiled import Flags, Floats, Integers
from ...core.market_data import SUSPENDED, UNLISTED, MarketData
from ...core.schedule import find_period_ends
from ...formats import format_count
from ..momentum import TIE_DECIMALS

MAX_MONTHS = 600


class Signal:
    """A source of scores. A higher score is better."""

    def compute_scores(self, market: MarketData, rows: Integers, columns: Integers) -> Floats:
        """Return the scores (rows x columns) at the closes of ascending `rows`; NaN for none."""
        raise NotImplementedError

    def find_ready_row(self, market: MarketData, listing_row: int) -> int | None:
        """Return the first row with scores for assets listed by `listing_row`, if there is one."""
        raise NotImplementedError

    def describe_warm_up(self) -> str:
        """Return a noun phrase for what `find_ready_row` waits for."""
        raise NotImplementedError

    def record_exclusions(
        self, market: MarketData, rows: Integers, columns: Integers, is_excluded: Flags
    ) -> None:
        """Record that the assets `is_excluded` (rows x columns) had no score at a rebalance."""

    def get_counts(self) -> dict[str, int]:
        """Return the counts of excluded assets so far, by their keys in a summary."""
        return {}

    def get_notes(self) -> list[str]:
        """Return notes on the scores so far."""
        return []


class MonthlySignal(Signal):
    """A function of the closes at whole numbers of months before each bar.

    Args:
        months: Those numbers of months.
    """

    def __init__(self, months: Sequence[int]) -> None:
        self._months = months

    def combine_closes(self, closes: Floats) -> Floats:
        """Return the scores for `closes`, whose first axis is that of `months`."""
        raise NotImplementedError

    def compute_scores(self, market: MarketData, rows: Integers, columns: Integers) -> Floats:
        past_rows = find_past_rows(market, rows, self._months)
        closes = market.last_closes[past_rows].take(columns, axis=2)
        closes[market.status[past_rows].take(columns, axis=2) & (SUSPENDED | UNLISTED) != 0] = (
            np.nan
        )
        closes[past_rows < 0] = np.nan
        return self.combine_closes(closes).round(TIE_DECIMALS)

    def find_ready_row(self, market: MarketData, listing_row: int) -> int | None:
        """Return the first month's end that has all of the closes."""
        is_end = find_period_ends(market, "monthly", listing_row, len(market))
        if not len(ends := listing_row + np.flatnonzero(is_end)[: max(self._months) + 1]):
            return None
        ready_rows = ends[find_past_rows(market, ends, [max(self._months)])[0] >= listing_row]
        return int(ready_rows[0]) if len(ready_rows) else None

    def describe_warm_up(self) -> str:
        return f"prices at {format_count(max(self._months) + 1, 'month-end')}"


class MeanReturn(MonthlySignal):
    """The mean of the returns from each of `lookbacks` months ago to `skip` months ago."""

    def __init__(self, lookbacks: Sequence[int], skip: int = 0) -> None:
        super().__init__([skip, *lookbacks])

    def combine_closes(self, closes: Floats) -> Floats:
        returns: Floats = (closes[0] / closes[1:]).mean(axis=0) - 1
        return returns


class Trend(MonthlySignal):
    """The close divided by the mean of the last `month_count` monthly closes, less 1."""

    def __init__(self, month_count: int) -> None:
        super().__init__(range(month_count))

    def combine_closes(self, closes: Floats) -> Floats:
        ratios: Floats = closes[0] / closes.mean(axis=0) - 1
        return ratios


def find_past_rows(market: MarketData, rows: Integers, months: Sequence[int]) -> Integers:
    """Return the last row at least each of `months` before each of `rows`, or -1 if there is none.

    For a month's last bar it is the last bar of the earlier month. The shape is (months, rows).
    """
    times = market.times[: rows[-1] + 1]
    next_times = market.get_next_times(rows[0], rows[-1] + 1)[rows - rows[0]]
    cutoffs = market.calendar.subtract_months(times[rows], next_times, np.array(months)[:, None])
    return np.minimum(times.searchsorted(cutoffs, "right") - 1, rows)
