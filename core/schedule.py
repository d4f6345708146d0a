"""The rebalance schedule."""

import numpy as np

from ..compiled import Flags
from .market_data import MarketData

type Schedule = str | int | Flags

PERIOD_ENDS = {
    "week-end": "weekly",
    "month-end": "monthly",
    "quarter-end": "quarterly",
    "year-end": "yearly",
}
"""The frequency of each schedule that is due on the last bar of a period."""


def compute_due_mask(
    schedule: Schedule, market: MarketData, begin: int, stop: int, first_traded: int
) -> Flags:
    """Return a mask of the due rows from `begin` to `stop`, with trading from `first_traded`."""
    due = np.ones(stop - begin, np.bool_)
    if isinstance(schedule, np.ndarray):
        due[:] = schedule[begin:stop]
    elif not isinstance(schedule, str):
        due[:] = np.arange(begin, stop) % schedule == first_traded % schedule
    elif schedule == "once":
        due[:] = False
    elif schedule in PERIOD_ENDS:
        due[:] = find_period_ends(market, PERIOD_ENDS[schedule], begin, stop)
    elif schedule != "every-bar":
        first_compared_row = max(begin, 1)
        period_indices = market.calendar.get_period_indices(
            market.times[first_compared_row - 1 : stop], schedule
        )
        due[first_compared_row - begin :] = period_indices[1:] != period_indices[:-1]
    if first_traded >= begin:
        due[: first_traded - begin] = False
        due[first_traded - begin : first_traded - begin + 1] = True
    return due


def find_period_ends(market: MarketData, frequency: str, begin: int, stop: int) -> Flags:
    """Return a mask of the rows from `begin` to `stop` that end a period of `frequency`."""
    get_indices = market.calendar.get_period_indices
    is_end: Flags = get_indices(market.times[begin:stop], frequency) != get_indices(
        market.get_next_times(begin, stop), frequency
    )
    return is_end


def is_period_end(schedule: Schedule) -> bool:
    """Return whether `schedule` is due on the last bar of each period."""
    return isinstance(schedule, str) and schedule in PERIOD_ENDS
