"""Populates Backtrader's default observers after a run, from its fills and its journal."""

from array import array
from collections.abc import Callable
from math import nan
from typing import Any, NamedTuple

import backtrader as bt
import numpy as np

from ..compiled import Floats, Integers
from ..core.ledger import Fills
from ..core.round_trips import close_trades
from .feed_reader import FeedReader
from .observers import TRADE_OBSERVERS, get_line_padding
from .timestamps import view_line_values
from .user_classes import is_unmodified

ACCOUNT_OBSERVERS = (bt.observers.Broker, bt.observers.Cash, bt.observers.Value)


class AccountSteps(NamedTuple):
    """What the broker reports on each step of Cerebro."""

    date_numbers: Floats
    cash: Floats
    values: Floats
    fund_shares: Floats
    traded: Floats
    fees: Floats


def write_line(line: bt.LineBuffer, values: Floats, padding: int = 0) -> None:
    """Make `line` hold `values` and then `padding` NaNs, and stand at the last of the values."""
    line.array = array("d", [nan]) * (len(values) + padding)
    np.frombuffer(line.array)[: len(values)] = values
    line.idx, line.lencount = len(values) - 1, len(values)


class _UnwrittenLine(bt.LineBuffer):
    """A line of a few markers among NaNs, which becomes an ordinary one when it is first read."""

    markers: tuple[Integers, Floats, int]
    """The steps, their values, and the length of the line."""

    def __getattr__(self, name: str) -> Any:
        if name != "array":
            raise AttributeError(name)
        steps, values, length = vars(self).pop("markers")
        self.array = array("d", [nan]) * length
        np.frombuffer(self.array)[steps] = values
        self.__class__ = bt.LineBuffer  # type: ignore[assignment]
        return self.array


def observers_need_orders(strategy: bt.Strategy) -> bool:
    """Return whether any observer of `strategy` may read orders or trades on each bar."""
    return any(
        not is_unmodified(observer)
        or (type(observer) in TRADE_OBSERVERS and not _can_defer_observers(strategy.env))
        for observer in strategy.getobservers()
    )


class DeferredObservers:
    """Removes observers from the per-bar loop, and populates their lines after the run."""

    def __init__(self, strategy: bt.Strategy) -> None:
        self._strategy, self._all_observers = strategy, list(strategy.getobservers())
        self._trade_observers: list[Any] = []
        self._account_observers: list[Any] = []

    def defer_trade_observers(self) -> None:
        if _can_defer_observers(self._strategy.env):
            self._trade_observers = self._remove_observers(TRADE_OBSERVERS)

    def defer_account_observers(self, steps: AccountSteps) -> None:
        self._account_observers, self._steps = self._remove_observers(ACCOUNT_OBSERVERS), steps

    def populate_lines(self, reader: FeedReader, read_fills: Callable[[], Fills]) -> None:
        """Return the observers to the strategy, with their values up to its current bar."""
        strategy = self._strategy
        strategy.getobservers()[:] = self._all_observers
        for observer in self._account_observers:
            steps, stop = self._steps, len(strategy)
            series = {"cash": steps.cash, "value": steps.values}
            if getattr(observer, "_fundmode", False):
                series = {"cash": steps.cash * nan, "value": steps.values / steps.fund_shares}
            for alias, line in zip(observer.getlinealiases(), observer.lines, strict=True):
                write_line(line, series[alias][:stop], get_line_padding(strategy))
        if self._trade_observers:
            self._populate_trade_lines(reader, read_fills())

    def _remove_observers(self, classes: tuple[type, ...]) -> list[Any]:
        observers = self._strategy.getobservers()
        removed = {
            id(item): item for item in observers if type(item) in classes and is_unmodified(item)
        }
        observers[:] = [observer for observer in observers if id(observer) not in removed]
        return list(removed.values())

    def _populate_trade_lines(self, reader: FeedReader, fills: Fills) -> None:
        strategy, step_count = self._strategy, len(self._strategy)
        date_numbers = np.array(reader.date_numbers)[fills.rows]
        steps = np.searchsorted(
            view_line_values(strategy.lines.datetime)[:step_count], date_numbers
        )
        gross, net = np.full((2, len(steps)), np.nan)
        totals = np.zeros((3, len(reader.feeds)))
        close_trades(fills.assets, fills.sizes, fills.prices, fills.fees, totals, gross, net)
        asset_order = np.argsort(fills.assets, kind="stable")
        fill_counts = np.bincount(fills.assets, minlength=len(reader.feeds))
        indices_by_feed = dict(
            zip(map(id, reader.feeds), np.split(asset_order, fill_counts.cumsum()), strict=False)
        )

        def write_fills(line: Any, selection: Any, values: Floats) -> None:
            line.idx, line.lencount = step_count - 1, step_count
            del line.array
            line.__class__ = _UnwrittenLine
            line.markers = steps[selection], values, step_count + get_line_padding(strategy)

        def get_fill_indices(feed: Any) -> Any:
            return indices_by_feed.get(id(feed), asset_order[:0])

        for observer in self._trade_observers:
            if isinstance(observer, bt.observers.BuySell):
                feed, fill_indices = observer.data, get_fill_indices(observer.data)
                low = high = fills.prices[fill_indices]
                if observer.p.barplot:
                    bars = (
                        np.searchsorted(
                            view_line_values(feed.lines.datetime),
                            date_numbers[fill_indices],
                            "right",
                        )
                        - 1
                    )
                    low = view_line_values(feed.lines.low)[bars] * (1 - observer.p.bardist)
                    high = view_line_values(feed.lines.high)[bars] * (1 + observer.p.bardist)
                write_fills(
                    observer.lines.buy,
                    fill_indices,
                    np.where(fills.sizes[fill_indices] > 0, low, np.nan),
                )
                write_fills(
                    observer.lines.sell,
                    fill_indices,
                    np.where(fills.sizes[fill_indices] < 0, high, np.nan),
                )
            elif isinstance(observer, bt.observers.Trades):
                profit = net if observer.p.pnlcomm else gross
                write_fills(observer.lines.pnlplus, profit >= 0, profit[profit >= 0])
                write_fills(observer.lines.pnlminus, profit < 0, profit[profit < 0])
            else:
                for line, feed in zip(observer.lines, observer.datas, strict=False):
                    write_fills(line, get_fill_indices(feed), gross[get_fill_indices(feed)])


def _can_defer_observers(cerebro: bt.Cerebro) -> bool:
    return bool(cerebro._dopreload and cerebro._dorunonce and not cerebro.writers_csv)
