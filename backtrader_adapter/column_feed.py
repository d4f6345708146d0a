"""Bulk loading for feeds whose bars are stored in a table."""

from array import array
from collections.abc import Collection, Sequence
from datetime import date, time, tzinfo
from typing import TYPE_CHECKING, Any, TypedDict

import backtrader as bt
import numpy as np

from ..compiled import Floats
from ..errors import make_unknown_name_error
from .event_loop import install_event_loop

INFINITY = float("inf")

if TYPE_CHECKING:
    _Feed = bt.feed.DataBase  # the next class in the MRO
else:
    _Feed = object


class FeedParams(TypedDict, total=False):
    """The parameters that every Backtrader feed takes."""

    name: str
    timeframe: int
    compression: int
    fromdate: date | None
    todate: date | None
    sessionstart: time | None
    sessionend: time | None
    filters: Sequence[object]
    tz: str | tzinfo | None
    tzinput: str | tzinfo | None
    qcheck: float


def reject_unknown_params(feed: bt.AbstractDataBase, names: Collection[str]) -> None:
    """Raise `SettingError` if the `__init__` of `feed` received any keyword `names`.

    Backtrader's metaclass has already moved the valid keywords to `feed.p`.
    """
    for name in names:
        kind = f"parameter of {type(feed).__name__}"
        raise make_unknown_name_error(kind, name, feed.params._getkeys())


class _TickDescriptor:
    """Descriptor that reads a `tick_*` value on demand, so it need not be set on every bar."""

    def __init__(self, line: str) -> None:
        self._line_name = line

    def __get__(self, feed: bt.AbstractDataBase | None, owner: type) -> float | None:
        return getattr(feed.lines, self._line_name)[0] if feed is not None and len(feed) else None


class BulkLoadMixin(_Feed):
    """Mixin that precedes a Backtrader feed class. Subclasses implement `_read_lines`."""

    tick_open = _TickDescriptor("open")
    tick_high = _TickDescriptor("high")
    tick_low = _TickDescriptor("low")
    tick_close, tick_last = _TickDescriptor("close"), _TickDescriptor("close")
    tick_volume, tick_openinterest = _TickDescriptor("volume"), _TickDescriptor("openinterest")

    supports_cursor = True
    """Its only state in a vectorised run is its lines' index, so `Timeline` need not step it."""

    def _read_lines(self) -> list[Floats]:
        """Return the values of each of the feed's lines."""
        raise NotImplementedError

    def __init__(self, **params: object) -> None:
        reject_unknown_params(self, params)
        super().__init__()
        self._buffers: tuple[bt.LineBuffer, ...] = tuple(self.lines.lines)
        self._dates: bt.LineBuffer = self.lines.datetime
        self._bar_count = 0
        # Backtrader finds `feed.close` only after a failed lookup, which takes ten times as long.
        aliases = zip(self.getlinealiases(), self._buffers, strict=False)
        vars(self).update({name: line for name, line in aliases if not hasattr(type(self), name)})

    def start(self) -> None:
        super().start()
        self._table: Floats | None = None
        self._idx = -1  # the row last loaded, under the name that subclasses of PandasData use

    def stop(self) -> None:
        super().stop()
        self._table = None

    def _stage2(self) -> None:
        # Backtrader calls this when a strategy starts, in an optimisation's workers too.
        super()._stage2()
        install_event_loop(self._env)

    def preload(self) -> None:
        overrides_load = type(self)._load is not BulkLoadMixin._load
        if overrides_load or self._filters or self._tzinput or self._dates.extension:
            super().preload()
        else:
            columns = self._read_lines()
            date_numbers = columns[self.getlinealiases().index("datetime")]
            self._idx = len(date_numbers) - 1
            if self.fromdate > -INFINITY or self.todate < INFINITY:
                is_after_end = np.logical_or.accumulate(date_numbers > self.todate)
                in_date_range = (date_numbers >= self.fromdate) & ~is_after_end
                columns = [values[in_date_range] for values in columns]
            for line, values in zip(self._buffers, columns, strict=False):
                line.array = array("d")
                line.array.frombytes(np.ascontiguousarray(values).view(np.uint8).data)
            self.home()
        self._bar_count = self.buflen()
        self._table = None
        for name in [name for name in vars(self) if name.startswith("tick_")]:
            delattr(self, name)

    def __len__(self) -> int:
        return self._dates.lencount

    def advance_peek(self) -> float:
        dates = self._dates
        return dates.array[dates.lencount] if dates.lencount < self._bar_count else INFINITY

    def advance(
        self, size: int = 1, datamaster: bt.AbstractDataBase | None = None, ticks: bool = True
    ) -> None:
        if datamaster is not None or not ticks or len(self._buffers) != 7:
            super().advance(size, datamaster, ticks)
            return
        # This runs for every asset on every bar; a loop over the lines would double its cost.
        a, b, c, d, e, f, g = self._buffers
        a._idx = b._idx = c._idx = d._idx = e._idx = f._idx = g._idx = index = a._idx + size
        a.lencount = b.lencount = c.lencount = d.lencount = index + 1
        e.lencount = f.lencount = g.lencount = index + 1

    def _load(self) -> bool:
        if self._table is None:
            self._table = np.stack(self._read_lines())
        self._idx += 1
        if self._idx >= self._table.shape[1]:
            return False
        for line, value in zip(self._buffers, self._table[:, self._idx].tolist(), strict=False):
            line[0] = value
        return True


def deduplicate_lines[Feed: bt.AbstractDataBase](cls: type[Feed]) -> type[Feed]:
    """Remove the duplicate lines that Backtrader creates when a feed's first base is a mixin."""
    feed_base: Any = cls.__bases__[1]
    cls.lines = feed_base.lines
    return cls
