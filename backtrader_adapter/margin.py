"""Lets Backtrader's broker lend cash and shares, within a strategy's `max_leverage`."""

from typing import Any

import backtrader as bt
import numpy as np

from ..core.config import RunConfig
from ..errors import SettingError
from .billing import SchemeProxy
from .executor import Executor

LEVERAGE_TOLERANCE = 1e-9


class _ProRataCommission(SchemeProxy):
    """Proxy that splits the fee of an order between the shares that it closes and those it opens.

    Backtrader would charge a minimum or flat fee on each part of an order that reverses a position.
    """

    def __init__(self, scheme: bt.CommInfoBase, size: float) -> None:
        self._scheme, self._size = scheme, size

    def getcommission(self, size: float, price: float) -> float:
        return self._scheme.getcommission(self._size, price) * size / self._size


def check_margin_settings(broker: Any, feeds: list[bt.AbstractDataBase], config: RunConfig) -> None:
    """Raise `SettingError` if a setting of `broker` conflicts with the financing of shorts."""
    if not config.allow_short:
        return
    if not broker.p.shortcash:
        raise SettingError("allow_short=True needs the broker's default shortcash=True.")
    for feed in feeds:
        if interest := broker.getcommissioninfo(feed).p.interest:
            raise SettingError(
                f"The commission scheme of {feed._name} has interest={interest:g}, which would "
                "charge a short position twice. Give that rate as borrow_fee instead."
            )


def execute_on_margin(
    executor: Executor, order: Any, is_rebalance: bool, ago: int, price: float, **keywords: Any
) -> None:
    """Execute `order` whatever the cash, unless a user's order would exceed `max_leverage`.

    The broker refuses to open a position only if that leaves its cash negative, so it is given a
    temporary credit or debit.
    """
    broker: Any = executor.broker
    size, scheme = order.executed.remsize, broker.getcommissioninfo(order.data)
    credit = abs(broker.cash) + 2 * (abs(size) * price + abs(scheme.getcommission(size, price)))
    if not is_rebalance and _exceeds_leverage(executor, order.data, size, price):
        credit = -credit
    if (position := broker.positions[order.data].size) * (position + size) < 0:
        broker.getcommissioninfo = lambda feed: _ProRataCommission(scheme, size)
    broker.cash += credit
    try:
        type(broker)._execute(broker, order, ago, price, **keywords)
    finally:
        broker.cash -= credit
        vars(broker).pop("getcommissioninfo", None)


def _exceeds_leverage(executor: Executor, feed: Any, size: float, price: float) -> bool:
    """Value the other positions at the close before the fill, which is when the order was sent."""
    broker: Any = executor.broker
    shares, reader, asset = (
        executor.read_shares(),
        executor.reader,
        executor.asset_indices[id(feed)],
    )
    values = shares * executor.market.last_closes[max(reader.row - executor.is_on_new_bar, 0)]
    values[asset] = shares[asset] * price
    max_gross_value = executor.limits.max_leverage * (broker.cash + values.sum())
    values[asset] += size * price
    return bool(np.abs(values).sum() > max_gross_value * (1 + LEVERAGE_TOLERANCE))
