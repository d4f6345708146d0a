"""A point-in-time universe: the intervals in which each asset may be held."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np

from ..compiled import Flags, Integers, Times
from ..errors import DataError
from ..formats import format_count, format_truncated_list


@dataclass(frozen=True, eq=False)
class Membership:
    """A row per membership interval. A member is bought from its start and sold on its end date."""

    source: str
    tickers: list[str]
    starts: Times
    ends: Times
    inputs: tuple[Path, ...] = ()
    """The source file, which no output may replace."""

    def __str__(self) -> str:
        return self.source

    def find_columns(self, assets: Sequence[str]) -> Integers:
        """Return each interval's index in `assets`, or -1.

        Exact names take precedence; otherwise case and separators are ignored, so BRK.B matches
        brk-b.
        """
        column_by_name = {name: column for column, name in enumerate(assets)}
        column_by_normalized_name = {
            _normalize_ticker(name): column for name, column in column_by_name.items()
        }
        columns = np.array(
            [
                column_by_name.get(
                    ticker, column_by_normalized_name.get(_normalize_ticker(ticker), -1)
                )
                for ticker in self.tickers
            ]
        )
        if (columns < 0).all():
            raise DataError(
                f"{self.source} names none of the assets: it has "
                f"{format_truncated_list(self.tickers)}, and the prices have "
                f"{format_truncated_list(assets)}. Use the same tickers in both."
            )
        return columns

    def build_mask(self, times: Times, columns: Integers, asset_count: int) -> Flags:
        """Return a mask (times x assets) of the members. `columns` is from `find_columns`."""
        start_rows = np.searchsorted(times, self.starts)
        end_rows = np.searchsorted(times, self.ends)
        members = np.zeros((len(times), asset_count), np.bool_)
        for interval in np.flatnonzero((columns >= 0) & (start_rows < end_rows)).tolist():
            members[start_rows[interval] : end_rows[interval], columns[interval]] = True
        return members

    def get_notes(self, times: Times, assets: Sequence[str], bond: int | None) -> list[str]:
        """Return notes on members without prices, and on assets that are never members."""
        columns = self.find_columns(assets)
        overlaps_period = (self.starts <= times[-1]) & (self.ends > times[0])
        unpriced = sorted(
            {self.tickers[index] for index in np.flatnonzero(overlaps_period & (columns < 0))}
        )
        members = {*columns[overlaps_period].tolist(), bond}
        non_members = [name for column, name in enumerate(assets) if column not in members]
        notes = []
        if unpriced:
            notes.append(
                f"There are no prices for {format_count(len(unpriced), 'member')} of "
                f"{self.source}: {format_truncated_list(unpriced, 5)}. Omitting failed companies "
                "causes survivorship bias."
            )
        if non_members:
            notes.append(
                "Never members in this period, so not traded: "
                f"{format_truncated_list(non_members, 5)}."
            )
        return notes


def _normalize_ticker(ticker: str) -> str:
    return re.sub(r"[./_ ]", "-", normalize("NFKC", ticker).strip().rstrip(".")).casefold()
