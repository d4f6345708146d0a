"""The steps of a run on preloaded feeds, computed before it starts."""

from collections.abc import Callable, Sequence
from math import inf

import backtrader as bt
import numpy as np

from ..compiled import Floats
from .cursor import Cursor, can_attach
from .timestamps import find_rows, merge_date_numbers, view_line_values
from .user_classes import is_library_method

STEPPING_METHODS = ("advance", "advance_peek", "home", "__len__")


class Timeline:
    """Advances feeds as Cerebro does, but a feed that `supports_cursor` costs nothing per step."""

    def __init__(self, feeds: Sequence[bt.AbstractDataBase]) -> None:
        self._feeds = feeds
        shared: dict[tuple[int, float], Floats] = {}
        self._dates: dict[int, Floats] = {}
        """Each feed's date numbers, by its `id`. Feeds with equal dates share one array."""
        for feed in feeds:
            dates = view_line_values(feed.lines.datetime)
            key = len(dates), float(dates.sum())
            if key not in shared or not np.array_equal(shared[key], dates):
                shared[key] = dates.copy()
            self._dates[id(feed)] = shared[key]
        self._calendars = list({id(dates): dates for dates in self._dates.values()}.values())
        self.date_numbers: Floats = merge_date_numbers(self._calendars)
        """The date number of each step."""
        self._cursor = Cursor()

    @property
    def is_predictable(self) -> bool:
        """Whether Cerebro's loop would take exactly the steps in `date_numbers`."""
        feeds = self._feeds
        return (
            len(self._dates) == len(feeds)
            and all(is_library_method(feed, *STEPPING_METHODS) for feed in feeds)
            and all((np.diff(dates) > 0).all() for dates in self._calendars)
            and len(self.date_numbers) > 0
            and bool(np.isfinite(self.date_numbers).all())
        )

    def start(self) -> None:
        """Attach the feeds, which must stand before their first bar."""
        indices_by_calendar: dict[int, Sequence[int]] = {}
        self._stepped_feeds = []
        for feed in self._feeds:
            if not (getattr(feed, "supports_cursor", False) and can_attach(feed.lines.lines)):
                self._stepped_feeds.append(feed)
                continue
            if (key := id(self._dates[id(feed)])) not in indices_by_calendar:
                has_bar = np.zeros(len(self.date_numbers) + 1, np.int32)
                has_bar[1:][find_rows(self.date_numbers, self._dates[id(feed)])] = 1
                indices_by_calendar[key] = (has_bar.cumsum(dtype=np.int32) - 1).data
            self._cursor.attach_lines(feed.lines.lines, indices_by_calendar[key])
        self._upcoming = iter(self.date_numbers.tolist())

    def advance_feeds(self) -> float:
        """Take a step and return its date number, or infinity after the last."""
        if self._cursor.is_attached:
            feeds, date_number = self._stepped_feeds, next(self._upcoming, inf)
            self._cursor.step += date_number < inf
        else:  # user code has moved a feed
            feeds, date_number = list(self._feeds), min(f.advance_peek() for f in self._feeds)
        for feed in feeds:
            if feed.advance_peek() <= date_number < inf:
                feed.advance()
        return date_number

    def stop(self) -> None:
        self._cursor.detach_lines()

    def skip_to_end(self) -> None:
        """Put each feed at its last bar, instead of `start` and `advance_feeds`."""
        for feed in self._feeds:
            feed.home()
            if feed.buflen():
                feed.advance(feed.buflen())

    def make_status_getter(self, strategy: bt.Strategy) -> Callable[[], int]:
        """Return a constant-time `_getminperstatus` for `strategy`. Only its sign is exact."""
        first_steps = np.zeros(2)  # at which every feed has its minimum period, and one bar more
        for feed, period in zip(strategy.datas, strategy._minperiods, strict=True):
            dates = np.append(self._dates[id(feed)][period - 1 : period + 1], [inf, inf])[:2]
            first_steps = np.maximum(first_steps, np.searchsorted(self.date_numbers, dates) + 1)
        cursor, (ready_step, running_step) = self._cursor, first_steps.tolist()

        def get_status() -> int:
            if not cursor.is_attached:
                return bt.Strategy._getminperstatus(strategy)
            status = strategy._minperstatus = (cursor.step < ready_step) - (
                cursor.step >= running_step
            )
            return status

        return get_status
