"""Backtrader's broker, extended to book a whole basket of trades in one call."""

from collections import defaultdict
from typing import Any

import backtrader as bt

from .basket_executor import BasketExecutor
from .billing import restore_schemes
from .commission import build_costs
from .executor import ExecutionContext, Executor
from .feed_reader import FeedReader
from .order_executor import OrderExecutor
from .user_classes import find_overridden_methods


class PortfolioBroker(bt.brokers.BackBroker):
    """Books a btfolio strategy's rebalances in compiled code.

    It makes `Order` and `Trade` objects only for those who read them. Where its ledger cannot do
    the booking, it works exactly as Backtrader's broker does, with the same results at that
    broker's speed; `orders_because` then says why. `orders=True` asks for that.
    """

    params = dict(orders=False)
    _fundval: float

    def init(self) -> None:
        self._executor: BasketExecutor | None = None
        self.orders_because: str | None = "no btfolio strategy is running"
        self.basket_traded = self.basket_fees = 0.0
        """The value traded and the fees paid on this step, which no order reports."""
        super().init()

    @property
    def positions(self) -> defaultdict[Any, bt.Position]:
        if self._executor is not None:
            self._executor.update_positions(self._positions)
        return self._positions

    @positions.setter
    def positions(self, positions: defaultdict[Any, bt.Position]) -> None:
        self._positions = positions

    @property
    def orders(self) -> list[bt.Order]:
        if self._executor is not None:
            self._order_history += self._executor.build_new_orders()
        return self._order_history

    @orders.setter
    def orders(self, orders: list[bt.Order]) -> None:
        self._order_history = orders

    def update_history(self) -> None:
        """Bring the positions and the list of orders up to date with the executor's ledger."""
        if self._executor is not None:
            self._executor.update_positions(self._positions)
            self._order_history += self._executor.build_new_orders()

    def open_executor(self, context: ExecutionContext) -> Executor:
        self.orders_because = self._find_reason_for_orders(context.strategy, context.reader)
        if self.orders_because:
            return OrderExecutor(context)
        self._executor = BasketExecutor(context)
        return self._executor

    def submit(self, order: bt.Order, check: bool = True) -> bt.Order:
        if self._executor is not None:
            self._executor.switch_to_orders()
            self._executor, self.orders_because = None, "the strategy has sent an order of its own"
        return super().submit(order, check)

    def next(self) -> None:
        if self._executor is None:
            super().next()
            return
        self.basket_traded, self.basket_fees = self._executor.activity
        self._executor.activity = (0.0, 0.0)
        while self._cash_addition:
            amount = self._cash_addition.popleft()
            self._fundshares += amount / self._fundval
            self.cash += amount
        self._valuemkt = self._valuemktlever = invested = self._executor.invested
        self._value = self._valuelever = value = self.cash + invested
        self._fundval = value / self._fundshares

    def get_notification(self) -> bt.Order | None:
        return self.notifs.popleft() if self.notifs else None

    def _find_reason_for_orders(self, strategy: bt.Strategy, reader: FeedReader) -> str | None:
        restore_schemes(self, reader.feeds)
        costs = build_costs([self.getcommissioninfo(feed) for feed in reader.feeds])
        cls, timers = type(strategy), self.cerebro._pretimers
        has_cheat_timer = any(isinstance(timer, bt.Timer) and timer.p.cheat for timer in timers)
        reasons = {
            "orders=True": self.p.orders,
            "several strategies share the account": len(self.cerebro.runningstrats) > 1,
            "a commission class has its own pricing": costs.custom_schemes,
            "slippage is set": self.p.slip_perc or self.p.slip_fixed,
            "a writer prints each bar to the last digit": self.cerebro.writers_csv,
            "a volume filler is set": self.p.filler is not None,
            "the broker replays a history": self._userhist or self._fundhist,
            "orders were sent before the first bar": self.submitted or self.pending,
            "code runs before the open": has_cheat_timer
            or find_overridden_methods(cls, "next_open", "nextstart_open", "prenext_open"),
            "the feeds stamp a date at different times": reader.staggered,
            "the strategy defines start, buy or sell": find_overridden_methods(
                cls, "start", "buy", "sell"
            ),
        }
        return next((reason for reason, applies in reasons.items() if applies), None)
