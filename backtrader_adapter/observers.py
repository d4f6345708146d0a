"""Steps Backtrader's trade observers only on the bars that have an order or a trade."""

from array import array
from collections import defaultdict
from math import nan
from sys import maxsize
from typing import Any

import backtrader as bt

from .cursor import Cursor, can_attach
from .user_classes import is_unmodified

TRADE_OBSERVERS = (bt.observers.BuySell, bt.observers.Trades, bt.observers.DataTrades)


def get_line_padding(strategy: bt.Strategy) -> int:
    """Return how many NaNs follow an observer's values, since a vectorised run allocates twice."""
    return int(strategy._clock.buflen())


class SparseObservers:
    """Stands in for a strategy's trade observers, and calls their `next` only where it has work.

    Each `BuySell` would otherwise scan every order on every bar.
    """

    _analyzers = ()

    def __init__(self, strategy: bt.Strategy) -> None:
        self._strategy, self._cursor = strategy, Cursor()
        self._active_observers: list[Any] = strategy.getobservers()
        self._all_observers = list(self._active_observers)
        self._observers = [
            observer
            for observer in self._all_observers
            if type(observer) in TRADE_OBSERVERS
            and is_unmodified(observer)
            and can_attach(observer.lines.lines)
        ]
        self._markers_by_feed: defaultdict[int, list[bt.Observer]] = defaultdict(list)
        self._trade_observers = []
        for observer in self._observers:
            if isinstance(observer, bt.observers.BuySell):
                self._markers_by_feed[id(observer.data)].append(observer)
            else:
                self._trade_observers.append(observer)
        replaced_ids = set(map(id, self._observers))
        self._active_observers[:] = [o for o in self._all_observers if id(o) not in replaced_ids]

    def start(self, step_count: int) -> None:
        """Allocate the lines for `step_count` steps, and join the strategy's observers."""
        self._step_count, length = step_count, get_line_padding(self._strategy) + step_count
        lines = [line for observer in self._observers for line in observer.lines.lines]
        for line in lines:
            line.array = array("d", [nan]) * length
        self._cursor.attach_lines(lines, range(-1, maxsize - 1))
        if self._observers:
            self._active_observers.insert(0, self)
            vars(self._strategy)["getobservers"] = self._all_observers.copy

    def stop(self) -> None:
        self._cursor.detach_lines()
        self._active_observers[:] = self._all_observers
        vars(self._strategy).pop("getobservers", None)
        length = get_line_padding(self._strategy) + len(self)
        for observer in self._observers:
            for line in observer.lines.lines:
                del line.array[length:]

    def __len__(self) -> int:
        return self._cursor.step

    def forward(self) -> None:
        if self._cursor.step == self._step_count:  # user code has rewound a feed
            self._cursor.detach_lines()
        self._cursor.step += 1
        if not self._cursor.is_attached:
            for observer in self._observers:
                observer.forward()

    def next(self) -> None:
        strategy = self._strategy
        if orders := strategy._orderspending:
            orders_by_feed = defaultdict(list)
            for order in orders:
                if order.executed.size:
                    orders_by_feed[id(order.data)].append(order)
            for feed_id, strategy._orderspending in orders_by_feed.items():
                for observer in self._markers_by_feed[feed_id]:
                    observer.next()
            strategy._orderspending = orders
        if strategy._tradespending:
            for observer in self._trade_observers:
                observer.next()

    prenext = nextstart = next
