from typing import Any, ClassVar

from .feed import AbstractDataBase
from .lineseries import LineSeries

class LineIterator(LineSeries):
    IndType: ClassVar[int]
    ObsType: ClassVar[int]
    data: AbstractDataBase
    datas: list[AbstractDataBase]
    _clock: Any
    _lineiterators: dict[int, list[Any]]
    def getindicators(self) -> list[Indicator]: ...
    def getobservers(self) -> list[Observer]: ...
    def prenext(self) -> None: ...
    def nextstart(self) -> None: ...
    def next(self) -> None: ...

class Indicator(LineIterator): ...

class Observer(LineIterator):
    _analyzers: list[Any]
