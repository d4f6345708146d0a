from .comminfo import CommInfoBase
from .feed import AbstractDataBase
from .order import Order

class Trade:
    data: AbstractDataBase
    size: float
    price: float
    pnl: float
    pnlcomm: float
    isclosed: bool
    isopen: bool
    justopened: bool
    def __init__(self, data: AbstractDataBase | None = None) -> None: ...
    def update(
        self,
        order: Order,
        size: float,
        price: float,
        value: float,
        commission: float,
        pnl: float,
        comminfo: CommInfoBase | None,
    ) -> None: ...
