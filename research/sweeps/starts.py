"""Aligning the first decisions of a sweep's rows, so that all are measured over the same bars."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import pandas as pd

from ..grid import Grid, Settings
from ..study import Row

PERIOD_KEYS = ("start", "end", "trade_from")
"""Options that define a period. Each period in a grid is aligned separately."""


class CommonStarts:
    """The latest first decision among the combinations of each period.

    It is estimated from the first and last combination's warm-up, which usually grows along an
    axis. If a finished row starts later, the others have to be run again.
    """

    def __init__(self, grid: Grid, combinations: list[Settings]) -> None:
        self._combinations = combinations
        periods = defaultdict(list)
        for index, combination in enumerate(combinations):
            periods[tuple(str(combination.get(key)) for key in PERIOD_KEYS)].append(index)
        self._periods = [indices for indices in periods.values() if len(indices) > 1]
        self._starts: list[pd.Timestamp | None] = []
        for indices in self._periods:
            endpoint_starts = (
                _find_start(grid, combinations[index]) for index in (indices[0], indices[-1])
            )
            starts = {start for start in endpoint_starts if start is not None}
            self._starts.append(max(starts) if len(starts) > 1 else None)

    def align_combinations(self) -> list[Settings]:
        """Return the combinations, with a `trade_from` wherever their starts would differ."""
        aligned = list(self._combinations)
        for indices, start in zip(self._periods, self._starts, strict=True):
            if start is not None:
                # Trading starts at the last close before `trade_from`.
                override = {"trade_from": (start + pd.Timedelta(microseconds=1)).isoformat()}
                for index in indices:
                    aligned[index] = aligned[index] | override
        return aligned

    def update_starts(self, rows: Mapping[int, Row]) -> list[int]:
        """Move each start to the latest in `rows`, and return the indices to run again."""
        stale_indices = []
        for period, indices in enumerate(self._periods):
            starts = {rows[index]["start"] for index in indices if not rows[index]["error"]}
            if len(starts) > 1 and (latest := pd.Timestamp(max(starts))) != self._starts[period]:
                self._starts[period] = latest
                stale_indices += indices
        return stale_indices


def _find_start(grid: Grid, combination: Settings) -> pd.Timestamp | None:
    """Return the time at which the declared warm-up ends, without running the strategy."""
    with suppress(Exception):  # a user-defined rule may raise; its row reports the error
        if not (run := grid.build_run(combination)).cerebro_requirement:
            return run.prices.dates[run.build_rule_runner().find_start()]
    return None
