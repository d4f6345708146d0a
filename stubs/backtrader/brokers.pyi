from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from .broker import BrokerBase
from .feed import AbstractDataBase
from .order import Order
from .position import Position

class BackBroker(BrokerBase):
    cash: float
    startingcash: float
    notifs: deque[Order]
    orders: list[Order]
    pending: deque[Order]
    positions: defaultdict[AbstractDataBase, Position]
    submitted: deque[Order]
    _cash_addition: deque[float]
    _fundhist: Any
    _fundshares: float
    _fundval: float
    _userhist: list[Any]
    _value: float
    _valuelever: float
    _valuemkt: float
    _valuemktlever: float
    def add_cash(self, cash: float) -> None: ...
    def check_submitted(self) -> None: ...
    def get_orders_open(self, safe: bool = False) -> list[Order]: ...
    def notify(self, order: Order) -> None: ...
    def set_cash(self, cash: float) -> None: ...
    def set_coc(self, coc: bool) -> None: ...
    def setcash(self, cash: float) -> None: ...
    def submit(self, order: Order, check: bool = True) -> Order: ...
    def _execute(
        self,
        order: Order,
        ago: int | None = None,
        price: float | None = None,
        cash: float | None = None,
        position: Position | None = None,
        dtcoc: float | None = None,
    ) -> float | None: ...
    def _get_value(
        self, datas: Sequence[AbstractDataBase] | None = None, lever: bool = False
    ) -> float: ...
    def _ocoize(self, order: Order, oco: Order | None) -> None: ...
    def _slip_down(
        self, pmin: float, price: float, doslip: bool = True, lim: bool = False
    ) -> float | None: ...
    def _slip_up(
        self, pmax: float, price: float, doslip: bool = True, lim: bool = False
    ) -> float | None: ...
    def _try_exec(self, order: Order) -> None: ...
