"""Sends notifications for a ledger's fills, as Backtrader's broker would."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import backtrader as bt

from .deferred_observers import observers_need_orders

if TYPE_CHECKING:
    from .portfolio_broker import PortfolioBroker

type Fill = tuple[int, float, float, float]
"""The asset, the size, the price and the fee."""

# The only order attribute that `Trade.update` reads when trade history is off.
STUB_ORDER: Any = SimpleNamespace(p=SimpleNamespace(simulated=False))


class FillNotifier:
    """Creates only the `Transactions` entries, `Trade`s and `Order`s that have a listener."""

    def __init__(
        self, strategy: bt.Strategy, feeds: list[bt.AbstractDataBase], runs_user_code: bool
    ) -> None:
        self._strategy, self._feeds = strategy, feeds
        self._schemes = [strategy.broker.getcommissioninfo(feed) for feed in feeds]
        analyzers = list(iter_analyzers(strategy))
        order_listeners = [
            analyzer for analyzer in analyzers if _has_handler(analyzer, "notify_order")
        ]
        self._transactions = [
            analyzer for analyzer in order_listeners if type(analyzer) is bt.analyzers.Transactions
        ]
        self._has_trade_listeners = any(
            _has_handler(analyzer, "notify_trade") for analyzer in analyzers
        )
        self.creates_orders = bool(
            len(order_listeners) > len(self._transactions)
            or runs_user_code
            or observers_need_orders(strategy)
            or strategy._tradehistoryon
            or (self._has_trade_listeners and strategy.env.p.quicknotify)
        )
        self.has_listeners = (
            self.creates_orders or self._has_trade_listeners or bool(self._transactions)
        )

    def notify_fills(
        self, fills: Iterable[Fill], create_order: Callable[[int, float, float], bt.Order]
    ) -> None:
        """Apply one bar's `fills` to the broker's positions and queue the notifications."""
        broker = cast("PortfolioBroker", self._strategy.broker)
        accepted, completed = [], []
        positions, fill_time = broker._positions, None
        for asset, size, price, fee in fills:
            feed = self._feeds[asset]
            fill_time = fill_time or feed.datetime.datetime()
            if self.creates_orders:
                order = create_order(asset, size, price)
                accepted.append(order.clone())
                completed.append(
                    self.complete_order(
                        order, asset, fee, positions[feed], feed.datetime[0], fill_time
                    )
                )
                continue
            positions[feed].update(size, price, fill_time)
            for analyzer in self._transactions:
                analyzer._positions[feed._name].update(size, price)
            if self._has_trade_listeners:
                self._update_trade(asset, size, price, fee)
        broker.notifs.extend(accepted + completed)
        broker._order_history.extend(completed)

    def complete_order(
        self,
        order: Any,
        asset: int,
        fee: float,
        position: bt.Position,
        date_number: float,
        fill_time: Any,
    ) -> Any:
        """Record the execution of `order` on the bar of `date_number`, and update `position`."""
        size, price, entry_price = order.size, order.created.price, position.price
        position_size, mean_price, opened, closed = position.update(size, price, fill_time)
        is_cheat_on_close = order.exectype == order.Market and self._strategy.broker.p.coc
        date_number = order.created.dt if is_cheat_on_close else date_number
        closing = (
            (closed, -closed * entry_price, fee * (closed / size)) if closed else (0, 0.0, 0.0)
        )
        opening = (opened, opened * price, fee * (opened / size)) if opened else (0, 0.0, 0.0)
        profit = -closed * (price - entry_price)
        order.executed.add(
            date_number, size, price, *closing, *opening, profit, position_size, mean_price
        )
        order.executed.markpending()
        order.comminfo = scheme = self._schemes[asset]
        order.executed.margin, order.status = scheme.margin, order.Completed
        return order

    def _update_trade(self, asset: int, size: float, price: float, fee: float) -> None:
        feed = self._feeds[asset]
        trades = self._strategy._trades[feed][0]
        if trades and (position := trades[-1].size) * (position + size) < 0:  # a reversal
            closing_fee = fee * -position / size
            self._update_trade(asset, -position, price, closing_fee)
            size, fee = size + position, fee - closing_fee
        if not trades or trades[-1].isclosed:
            trades.append(bt.Trade(data=feed))
        trade = trades[-1]
        trade.update(STUB_ORDER, size, price, 0.0, fee, 0.0, self._schemes[asset])
        if trade.justopened or trade.isclosed:
            self._strategy._tradespending.append(copy(trade))


def iter_analyzers(strategy: bt.Strategy) -> Iterator[bt.Analyzer]:
    stack = [*strategy.analyzers, *strategy._slave_analyzers]
    while stack:
        yield (analyzer := stack.pop())
        stack += analyzer._children


def _has_handler(analyzer: bt.Analyzer, event: str) -> bool:
    handler = getattr(type(analyzer), event)
    return handler is not getattr(bt.Analyzer, event) and not hasattr(handler, "knows_baskets")
