"""Scores from a table, aligned to the bars by date and to the assets by label."""

import numpy as np
import pandas as pd

from ...compiled import Flags, Floats, Integers, Times
from ...core.calendar import DAY, REAL_DATES, is_intraday
from ...core.market_data import MarketData
from ...errors import SettingError
from ...feeds.scores import ScoreTable
from ...formats import format_count, format_truncated_list
from .signals import Signal

# By default, a row is stale after this multiple of the longest of the intervals before it.
STALE_INTERVALS, RECENT_INTERVALS = 1.5, 12
MIN_AGE_DAYS, FIRST_ROW_AGE_DAYS = 7.0, 366.0
MAX_HOLIDAY_GAP = 5 * DAY
"""The longest time between two daily bars."""


class TableSignal(Signal):
    """The scores in the latest row of `table` that is known at each close.

    Args:
        max_age: If given, each asset's latest score is used for this many days instead, in
            whichever row it is.
    """

    def __init__(self, table: ScoreTable, max_age: float | None) -> None:
        self._table, self._max_age = table, max_age
        self._score_rows: Integers | None = None
        """With `max_age`, the row of each asset's latest score up to each row, or 0."""
        if max_age is None:
            intervals = pd.Series(REAL_DATES.to_days(table.times)).diff()
            limits = STALE_INTERVALS * intervals.rolling(RECENT_INTERVALS, 1).max()
            self._max_ages = limits.clip(MIN_AGE_DAYS).fillna(FIRST_ROW_AGE_DAYS).to_numpy()
        else:
            self._max_ages = np.full(len(table.times), float(max_age))
            rows = np.arange(len(table.times))[:, None] * ~np.isnan(table.scores)
            self._score_rows = np.maximum.accumulate(rows, axis=0)
        self._assets: list[str] = []
        self._unmatched_assets: list[str] = []
        self._missing_count = self._stale_count = self._rebalance_count = self._late_count = 0

    def compute_scores(self, market: MarketData, rows: Integers, columns: Integers) -> Floats:
        scores, is_stale = self._read_scores(market, rows, columns)
        return np.where(is_stale, np.nan, scores)

    def find_ready_row(self, market: MarketData, listing_row: int) -> int | None:
        self._match_assets(market.assets)
        rows = np.arange(listing_row, len(market))
        ready_rows = rows[self._find_table_rows(market, rows) >= 0]
        return int(ready_rows[0]) if len(ready_rows) else None

    def describe_warm_up(self) -> str:
        return f"a row of {self._table}"

    def record_exclusions(
        self, market: MarketData, rows: Integers, columns: Integers, is_excluded: Flags
    ) -> None:
        if is_excluded.any():
            is_missing = np.isnan(self._read_scores(market, rows, columns)[0])
            self._missing_count += int((is_excluded & is_missing).sum())
            self._stale_count += int((is_excluded & ~is_missing).sum())
            self._rebalance_count += int(is_excluded.any(axis=1).sum())
        rows = rows[rows < len(market) - 1]
        next_table_rows = self._table.times.searchsorted(market.times[rows + 1]) - 1
        if len(rows) and not is_intraday(market.times[: len(market)]):
            self._late_count += int((next_table_rows > self._find_table_rows(market, rows)).sum())

    def get_counts(self) -> dict[str, int]:
        return {"missing_scores": self._missing_count, "stale_scores": self._stale_count}

    def get_notes(self) -> list[str]:
        notes = []
        if self._rebalance_count:
            notes.append(
                f"{self._table} has {self._missing_count:,} missing and {self._stale_count:,} "
                f"stale scores at {format_count(self._rebalance_count, 'rebalance')}, and those "
                "assets were not ranked. max_age sets the days for which a score is used."
            )
        if self._late_count:
            notes.append(
                f"At {format_count(self._late_count, 'rebalance')}, the next row of {self._table} "
                "is dated before the following bar, such as on a weekend, so an older row was "
                "used. If a row is known at the earlier close, give it that date, or only a month."
            )
        if unmatched := self._unmatched_assets:
            notes.append(
                f"{self._table} has scores for {format_truncated_list(unmatched)}, which are not "
                "among the traded assets."
            )
        return [note[0].upper() + note[1:] if note.startswith("the ") else note for note in notes]

    def _match_assets(self, assets: list[str]) -> None:
        """Find the column of the table for each of `assets`, ignoring case, or -1 for none."""
        if assets is self._assets:
            return
        labels = self._table.assets
        indices = {label.casefold(): index for index, label in enumerate(labels)}
        indices |= {label: index for index, label in enumerate(labels)}
        columns = [indices.get(name, indices.get(name.casefold(), -1)) for name in assets]
        if max(columns) < 0:
            raise SettingError(
                f"None of the assets in {self._table} ({format_truncated_list(labels)}) is among "
                f"those of the prices ({format_truncated_list(assets)}). Give them the same names."
            )
        self._unmatched_assets = [labels[i] for i in np.setdiff1d(range(len(labels)), columns)]
        self._table_columns, self._assets = np.array(columns), assets

    def _read_scores(
        self, market: MarketData, rows: Integers, columns: Integers
    ) -> tuple[Floats, Flags]:
        """Return the latest scores (rows x columns), and a mask of those that are stale."""
        self._match_assets(market.assets)
        table, table_columns = self._table, self._table_columns[columns]
        latest_rows = self._find_table_rows(market, rows)
        score_rows = np.maximum(latest_rows, 0)[:, None]
        if self._score_rows is not None:
            score_rows = self._score_rows[score_rows, table_columns]
        scores = table.scores[score_rows, table_columns]
        scores[latest_rows < 0] = scores[:, table_columns < 0] = np.nan
        ages = (market.times[rows, None].astype("M8[D]") - table.times[score_rows]) / DAY
        return scores, ages > self._max_ages[score_rows]

    def _find_table_rows(self, market: MarketData, rows: Integers) -> Integers:
        """Return the latest row of the table that is known at each of `rows`, or -1."""
        return self._table.times.searchsorted(self._get_cutoff_times(market, rows), "right") - 1

    def _get_cutoff_times(self, market: MarketData, rows: Integers) -> Times:
        """Return the latest time of a row that each bar may use.

        A date's row is known at that date's last bar, and a month's row at that month's last bar.
        """
        table, times = self._table, market.times[rows]
        if (table.times != table.times.astype("M8[D]")).any():
            return times
        dates = times.astype("M8[D]")
        if table.has_period_labels or is_intraday(market.times[: len(market)]):
            next_times = market.get_next_times(rows[0], rows[-1] + 1)[rows - rows[0]]
            next_dates = next_times.astype("M8[D]")
            last_days = (dates.astype("M8[M]") + np.timedelta64(1, "M")).astype("M8[D]") - DAY
            ends_month = (next_dates > last_days) & (next_dates - dates <= MAX_HOLIDAY_GAP)
            dates = np.where(
                ends_month & table.has_period_labels, last_days, dates - DAY * (next_dates == dates)
            )
        return dates.astype(table.times.dtype)
