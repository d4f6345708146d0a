"""Moves many Backtrader lines to their next bar in constant time."""

from collections.abc import Iterable, Sequence
from datetime import date as Date
from datetime import datetime as DateTime
from datetime import tzinfo
from functools import lru_cache

import backtrader as bt

_to_datetime = lru_cache(maxsize=8)(bt.num2date)


class Cursor:
    """A step count from which attached lines derive their index when they are read."""

    __slots__ = ("_lines", "is_attached", "step")

    def __init__(self) -> None:
        self.step, self.is_attached = 0, True
        self._lines: list[bt.LineBuffer] = []

    def attach_lines(self, lines: Iterable[bt.LineBuffer], indices: Sequence[int]) -> None:
        """Make each of `lines` stand at `indices[step]` until `detach_lines`."""
        for line in lines:
            vars(line).update(_cursor=self, _indices=indices)
            line.__class__ = _AttachedLine
            self._lines.append(line)

    def detach_lines(self) -> None:
        """Turn the lines back into ordinary ones, at their current index."""
        for line in self._lines:
            index, line.__class__ = line.idx, bt.LineBuffer
            del vars(line)["_cursor"], vars(line)["_indices"]
            line.idx, line.lencount = index, index + 1
        self._lines, self.is_attached = [], False


class DateCachingLine(bt.LineBuffer):
    """A line that converts a date number once, although many feeds and analyzers ask for it."""

    def datetime(self, ago: int = 0, tz: tzinfo | None = None, naive: bool = True) -> DateTime:
        if tz is None and self._tz is None:
            return _to_datetime(self[ago])
        return super().datetime(ago, tz, naive)

    def date(self, ago: int = 0, tz: tzinfo | None = None, naive: bool = True) -> Date:
        return self.datetime(ago, tz, naive).date()


class _AttachedLine(DateCachingLine):
    """A line whose index follows a `Cursor`. Moving the line itself detaches the cursor."""

    _cursor: Cursor
    _indices: Sequence[int]

    def _get_index(self) -> int:
        return self._indices[self._cursor.step]

    def _set_index(self, index: int) -> None:
        self._cursor.detach_lines()
        self._idx = index

    def __len__(self) -> int:
        return self._indices[self._cursor.step] + 1

    def _set_length(self, length: int) -> None:
        self._cursor.detach_lines()
        self.lencount = length

    idx = _idx = property(_get_index, _set_index)
    lencount = property(__len__, _set_length)

    def __getitem__(self, ago: int) -> float:
        return self.array[self._indices[self._cursor.step] + ago]


def can_attach(lines: Iterable[bt.LineBuffer]) -> bool:
    return all(type(line) is bt.LineBuffer and line.mode == line.UnBounded for line in lines)
