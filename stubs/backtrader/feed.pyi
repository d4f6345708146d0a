from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, ClassVar

from .cerebro import Cerebro
from .linebuffer import LineBuffer
from .lineseries import LineSeries

class TimeFrame:
    Minutes: ClassVar[int]
    Days: ClassVar[int]
    Weeks: ClassVar[int]
    Months: ClassVar[int]
    Years: ClassVar[int]

class AbstractDataBase(LineSeries):
    LIVE: ClassVar[int]
    datetime: LineBuffer
    open: LineBuffer
    high: LineBuffer
    low: LineBuffer
    close: LineBuffer
    volume: LineBuffer
    data: AbstractDataBase  # the original of a clone
    fromdate: float
    todate: float
    sessionend: float
    replaying: bool
    resampling: bool
    _clone: bool
    _compression: int
    _env: Cerebro
    _filters: list[Any]
    _laststatus: int
    _name: str
    _timeframe: int
    _tz: tzinfo | None
    _tzinput: tzinfo | None
    def advance(
        self, size: int = 1, datamaster: AbstractDataBase | None = None, ticks: bool = True
    ) -> None: ...
    def advance_peek(self) -> float: ...
    def islive(self) -> bool: ...
    def next(
        self, datamaster: AbstractDataBase | None = None, ticks: bool = True
    ) -> bool | None: ...
    def preload(self) -> None: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def _load(self) -> bool | None: ...
    def _start(self) -> None: ...
    def _tick_fill(self, force: bool = False) -> None: ...
    def _updatebar(self, bar: Sequence[float], forward: bool = False, ago: int = 0) -> None: ...

class DataBase(AbstractDataBase): ...
