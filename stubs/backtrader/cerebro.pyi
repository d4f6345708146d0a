from collections.abc import Callable
from typing import Any

from .analyzer import Analyzer
from .broker import BrokerBase
from .feed import AbstractDataBase
from .metabase import ParamsBase
from .strategy import Strategy

class Cerebro(ParamsBase):
    analyzers: list[tuple[type[Analyzer], tuple[Any, ...], dict[str, Any]]]
    broker: BrokerBase
    datacbs: list[Callable[..., object]]
    datas: list[AbstractDataBase]
    runningstrats: list[Strategy]
    runwriters: list[Any]
    storecbs: list[Callable[..., object]]
    strats: list[Any]
    writers_csv: bool
    _dooptimize: bool
    _dopreload: bool
    _dorunonce: bool
    _event_stop: bool
    _exactbars: int
    _pretimers: list[Any]  # timers, and btfolio's hooks
    def __getstate__(self) -> dict[str, Any]: ...
    def addanalyzer(self, ancls: type[Analyzer], *args: Any, **kwargs: Any) -> None: ...
    def adddata[Feed: AbstractDataBase](self, data: Feed, name: str | None = None) -> Feed: ...
    def addstrategy(self, strategy: type[Strategy], *args: Any, **kwargs: Any) -> int: ...
    def getbroker(self) -> BrokerBase: ...
    def run(self, **kwargs: Any) -> list[Any]: ...
    def runstop(self) -> None: ...
    def setbroker[Broker: BrokerBase](self, broker: Broker) -> Broker: ...
