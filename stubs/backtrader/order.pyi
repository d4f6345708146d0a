from collections.abc import Iterator
from typing import Any, ClassVar, Self

from .broker import BrokerBase
from .comminfo import CommInfoBase
from .feed import AbstractDataBase
from .metabase import ParamsBase
from .strategy import Strategy
from .utils import AutoOrderedDict

class OrderExecutionBit:
    dt: float
    size: float
    price: float
    comm: float

class OrderData:
    dt: float
    size: float
    remsize: float
    price: float
    pclose: float
    psize: float
    pprice: float
    value: float
    comm: float
    exbits: Any
    def __init__(
        self, dt: float | None = None, size: float = 0, price: float = 0.0, remsize: float = 0
    ) -> None: ...
    def add(
        self,
        dt: float,
        size: float,
        price: float,
        closed: float = 0,
        closedvalue: float = 0.0,
        closedcomm: float = 0.0,
        opened: float = 0,
        openedvalue: float = 0.0,
        openedcomm: float = 0.0,
        pnl: float = 0.0,
        psize: float = 0,
        pprice: float = 0.0,
    ) -> None: ...
    def iterpending(self) -> Iterator[OrderExecutionBit]: ...
    def markpending(self) -> None: ...

class Order(ParamsBase):
    Market: ClassVar[int]
    Close: ClassVar[int]
    Limit: ClassVar[int]
    Stop: ClassVar[int]
    StopTrail: ClassVar[int]
    Historical: ClassVar[int]
    Created: ClassVar[int]
    Submitted: ClassVar[int]
    Accepted: ClassVar[int]
    Partial: ClassVar[int]
    Completed: ClassVar[int]
    Canceled: ClassVar[int]
    Expired: ClassVar[int]
    Margin: ClassVar[int]
    Rejected: ClassVar[int]
    refbasis: ClassVar[Iterator[int]]
    comminfo: CommInfoBase | None
    created: OrderData
    data: AbstractDataBase
    executed: OrderData
    exectype: int
    histnotify: bool
    info: AutoOrderedDict
    owner: Strategy
    pannotated: float | None
    parent: Order | None
    plen: int
    price: float | None
    ref: int
    size: float
    status: int
    def accept(self, broker: BrokerBase | None = None) -> None: ...
    def active(self) -> bool: ...
    def addcomminfo(self, comminfo: CommInfoBase) -> None: ...
    def addinfo(self, **kwargs: object) -> None: ...
    def alive(self) -> bool: ...
    def cancel(self) -> None: ...
    def clone(self) -> Self: ...
    def completed(self) -> None: ...
    def execute(
        self,
        dt: float,
        size: float,
        price: float,
        closed: float,
        closedvalue: float,
        closedcomm: float,
        opened: float,
        openedvalue: float,
        openedcomm: float,
        margin: float | None,
        pnl: float,
        psize: float,
        pprice: float,
    ) -> None: ...
    def getstatusname(self, status: int | None = None) -> str: ...
    def isbuy(self) -> bool: ...
    def issell(self) -> bool: ...
    def margin(self) -> None: ...
    def reject(self, broker: BrokerBase | None = None) -> bool: ...
    def submit(self, broker: BrokerBase | None = None) -> None: ...

class BuyOrder(Order): ...
class SellOrder(Order): ...
