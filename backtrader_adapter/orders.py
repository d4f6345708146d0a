"""Lightweight Backtrader market orders that are cheaper to create, copy and store."""

from typing import Any, cast

import backtrader as bt
from backtrader.order import OrderData
from backtrader.utils import AutoOrderedDict


class _LightweightOrder:
    """Mixin that stores constant order attributes on the class and clones without `copy`.

    The broker clones an order at each status change and retains it for the whole run.
    """

    pricelimit = valid = oco = trailamount = trailpercent = broker = _plimit = None
    parent: Any = None
    comminfo: Any = None
    triggered = simulated = histnotify = False
    transmit = _active = True
    tradeid = position = 0
    exectype = bt.Order.Market

    def clone(self: Any) -> Any:
        self.executed.markpending()
        order = _shallow_copy(self)
        order.executed = _shallow_copy(self.executed)
        return order

    @property
    def dteos(self: Any) -> float:
        return int(self.created.dt) + float(self.data.sessionend)


class _BuyOrder(_LightweightOrder, bt.BuyOrder):
    pass


class _SellOrder(_LightweightOrder, bt.SellOrder):
    pass


def create_market_order(owner: bt.Strategy, feed: Any, size: float, price: float) -> bt.Order:
    """Create an order for `size` shares (negative to sell), as `broker.buy` or `sell` does."""
    order: Any = object.__new__(_BuyOrder if size > 0 else _SellOrder)
    order.p = order.params = params = object.__new__(order.params)
    order.owner = params.owner = owner
    order.data = params.data = feed
    order.size, params.size, params.price = size, abs(size), price
    order.ref = next(order.refbasis)
    order.status = bt.Order.Created
    order.info = AutoOrderedDict()
    order.created = OrderData(size=size, price=price)
    order.executed = OrderData(remsize=size)
    order.created.exbits, order.executed.exbits = (), []  # an empty deque takes 600 bytes
    return cast(bt.Order, order)


def _shallow_copy(original: Any) -> Any:
    duplicate = object.__new__(type(original))
    duplicate.__dict__ = original.__dict__.copy()
    return duplicate


def dispatch_order_notification(strategy: bt.Strategy, order: bt.Order, after_next: bool) -> None:
    """Pass an order to `notify_order` alone, without Backtrader pairing its fills into trades."""
    order = order.clone()
    strategy._orderspending.append(order)
    if after_next or strategy.env.p.quicknotify:
        strategy.notify_order(order)
        for analyzer in (*strategy.analyzers, *strategy._slave_analyzers):
            analyzer._notify_order(order)
