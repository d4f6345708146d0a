"""Coordinates a user's orders with the strategy's rebalances on Backtrader's broker."""

from functools import partial
from typing import Any

import backtrader as bt

from ..errors import SettingError
from .executor import get_executor
from .feed_reader import get_imputed_fields
from .margin import execute_on_margin

CASH_NEEDED = "cash_needed"
"""The key in `order.info` that marks a rebalance order when user orders may also exist."""
MARKET_ORDER_TYPES = (bt.Order.Market, bt.Order.Close, bt.Order.Historical)
STOP_ORDER_TYPES = (bt.Order.Stop, bt.Order.StopTrail)
SIZE_TOLERANCE = 1e-9


def get_user_orders(broker: bt.brokers.BackBroker) -> list[bt.Order]:
    """Return the active orders that belong to no rebalance."""
    pending_orders = (*broker.pending, *broker.submitted)
    return [order for order in pending_orders if CASH_NEEDED not in order.info and order.active()]


def estimate_purchase_cost(broker: bt.brokers.BackBroker, order: bt.Order) -> float:
    """Estimate the maximum cost of the pending buy `order` on this bar."""
    price, size, broker_params = order.created.price, order.executed.remsize, broker.p
    if order.exectype in MARKET_ORDER_TYPES and not broker_params.coc:
        price = max(price, order.data.open[0])
    price += price * broker_params.slip_perc or broker_params.slip_fixed
    return float(size * price + broker.getcommissioninfo(order.data).getcommission(size, price))


def prioritize_rebalance_orders(broker: bt.brokers.BackBroker) -> None:
    """Move rebalance orders, which fill by the open, ahead of orders that fill during the bar."""
    queue = sorted(broker.pending, key=lambda order: CASH_NEEDED not in order.info)
    broker.pending.clear()
    broker.pending.extend(queue)


def reject_short_sale(broker: bt.brokers.BackBroker, feed: Any, size: float) -> None:
    """Raise `SettingError` if `size` exceeds the shares of `feed` that are held or being bought."""
    pending_orders = (
        order for order in get_user_orders(broker) if order.data is feed and order.isbuy()
    )
    shares = broker.getposition(feed).size + sum(order.executed.remsize for order in pending_orders)
    if size > shares * (1 + SIZE_TOLERANCE):
        raise SettingError(
            f"A market order sells {size:g} shares of {feed._name}, and the account holds "
            f"{shares:g}. To sell short, give allow_short=True. Otherwise use close(), or leave "
            "that feed out of assets=."
        )


def install_order_limits(broker: Any) -> None:
    """Patch `broker` to apply `allow_short` and `max_leverage` to btfolio strategies' orders."""
    broker._execute = partial(_execute_within_limits, broker)


def remove_order_limits(broker: bt.BrokerBase) -> None:
    vars(broker).pop("_execute", None)


def _execute_within_limits(
    broker: Any, order: Any, ago: int | None = None, price: float | None = None, **keywords: Any
) -> Any:
    executor = get_executor(order.owner)
    if executor is None or id(order.data) not in executor.asset_indices:
        return type(broker)._execute(broker, order, ago, price, **keywords)
    if ago is None or price is None:  # the check on submission, which returns the remaining cash
        cash = type(broker)._execute(broker, order, ago, price, **keywords)
        return max(cash, 0.0) if ago is None and executor.config.uses_margin else cash
    if order.exectype in STOP_ORDER_TYPES and "low" in get_imputed_fields(order.data):
        # Without a real range, nothing shows that the stop's price ever traded.
        price = (max if order.isbuy() else min)(price, order.data.close[0])
    if order.issell() and not executor.limits.allow_short:
        position_size = broker.positions[order.data].size
        if position_size <= 0:
            order.cancel()
            broker.notify(order)
            broker._ococheck(order)
            broker._bracketize(order, cancel=True)
            return None
        order.executed.remsize = max(order.executed.remsize, -position_size)
    if executor.config.uses_margin:
        is_rebalance = CASH_NEEDED in order.info
        return execute_on_margin(executor, order, is_rebalance, ago, price, **keywords)
    return type(broker)._execute(broker, order, ago, price, **keywords)
