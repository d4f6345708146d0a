"""A strategy at a live broker for which btfolio has no adapter."""

from collections import defaultdict, deque

import backtrader as bt
import numpy as np
import pandas as pd
import pytest

from btfolio.backtrader_adapter.executor import get_executor
from btfolio.errors import SettingError
from btfolio.strategies import CRP, BuyAndHold, find_strategy

DATES = pd.bdate_range("2024-01-01", periods=6)
CLOSES = {"A": [10.0, 10, 10, 20, 10, 20], "B": [50.0, 50, 50, 50, 50, 50]}
BACKFILL_BARS = 2
IDLE_LOOPS = 4


class LiveFeed(bt.feed.DataBase):
    """Back-fills, then delivers each bar after `IDLE_LOOPS` empty polls."""

    def islive(self):
        return True

    def start(self):
        super().start()
        self.row = self.idle_count = 0
        self.put_notification(self.DELAYED)

    def _load(self):
        if self.row >= BACKFILL_BARS and self.idle_count < IDLE_LOOPS:
            self.idle_count += 1
            return None
        if self.row == len(DATES):
            return False
        if self.row == BACKFILL_BARS:
            self.put_notification(self.LIVE)
        self.lines.datetime[0] = bt.date2num(DATES[self.row])
        for line in (self.lines.open, self.lines.high, self.lines.low, self.lines.close):
            line[0] = self.p.dataname[self.row]
        self.row, self.idle_count = self.row + 1, 0
        return True


class LiveBroker(bt.BrokerBase):
    """Fills the newest order first, a little above the close, and checks cash when it is sent."""

    params = dict(stalled_rows=(), rejecting_rows=(), zero_position_rows=(), initial_positions=None)

    def start(self):
        super().start()
        self.startingcash = self.cash = 10_000.0
        self.positions = defaultdict(bt.Position)
        for name, size in (self.p.initial_positions or {}).items():
            self.positions[self.cerebro.datasbyname[name]].update(size, 1.0)
        self.sent_orders, self.open_orders, self.notifications = [], [], deque()

    @property
    def row(self):
        return len(self.cerebro.datas[0]) - 1

    def getcash(self):
        return self.cash

    def getvalue(self, datas=None):
        return self.cash + sum(p.size * f.close[0] for f, p in self.positions.items() if len(f))

    def getposition(self, data):
        return bt.Position() if self.row in self.p.zero_position_rows else self.positions[data]

    def buy(self, owner, data, size, **kwargs):
        return self.submit(bt.BuyOrder(owner=owner, data=data, size=size))

    def sell(self, owner, data, size, **kwargs):
        return self.submit(bt.SellOrder(owner=owner, data=data, size=size))

    def submit(self, order):
        self.sent_orders.append((self.row, order.data._name, order.size))
        order.addcomminfo(self.getcommissioninfo(order.data))
        order.submit(self)
        committed_cash = sum(
            o.size * o.data.close[0] for o in [*self.open_orders, order] if o.isbuy()
        )
        assert committed_cash <= self.cash, "a purchase relies on the proceeds of an unfilled sale"
        if self.row in self.p.rejecting_rows:
            order.reject(self)
        else:
            self.open_orders.append(order)
        self.notifications.append(order.clone())
        return order

    def next(self):
        if self.open_orders and self.row not in self.p.stalled_rows:
            order = self.open_orders.pop()
            size, price = order.size, order.data.close[0] * (1.02 if order.isbuy() else 1)
            position_update = self.positions[order.data].update(size, price)
            self.cash -= size * price
            assert self.cash >= 0
            order.execute(
                order.data.datetime[0],
                size,
                price,
                position_update[3],
                0,
                0,
                position_update[2],
                *[0] * 6,
            )
            self.notifications.append(order.clone())

    def get_notification(self):
        return self.notifications.popleft() if self.notifications else None


def run_strategy(broker, strategy=CRP, feed=LiveFeed, **params):
    cerebro = bt.Cerebro(stdstats=False)
    cerebro.broker = broker
    for name, closes in CLOSES.items():
        cerebro.adddata(feed(dataname=closes), name=name)
    cerebro.addstrategy(strategy, **params)
    return cerebro.run()[0]


def get_order_rows(broker):
    return sorted({row for row, _, _ in broker.sent_orders})


def test_live_rebalance_skips_backfill_and_sells_whole_shares_before_buying():
    broker = LiveBroker()
    run_strategy(broker)
    assert get_order_rows(broker) == [2, 3, 4, 5]
    assert all(size == int(size) for _, _, size in broker.sent_orders)
    assert [(name, size > 0) for row, name, size in broker.sent_orders if row == 3] == [
        ("A", False),
        ("B", True),
    ]
    for feed, position in broker.positions.items():
        assert position.size * CLOSES[feed._name][-1] / broker.getvalue() == pytest.approx(
            0.5, abs=0.02
        )


def test_fractional_lot_allows_fractional_orders():
    broker = LiveBroker()
    run_strategy(broker, lot=0.01)
    assert any(size != int(size) for _, _, size in broker.sent_orders)


def test_no_order_is_sent_while_earlier_orders_are_open():
    broker = LiveBroker(stalled_rows=(2, 3))
    run_strategy(broker)
    assert get_order_rows(broker) == [2, 5]


def test_rejected_rebalance_is_counted_and_retried_on_next_bar():
    broker = LiveBroker(rejecting_rows=(2,))
    assert get_executor(run_strategy(broker, BuyAndHold)).rejected == 2
    assert get_order_rows(broker) == [2, 3]


def test_initial_positions_are_read_from_broker():
    broker = LiveBroker(initial_positions={"A": 3000})
    run_strategy(broker, BuyAndHold)
    assert [(name, size > 0) for _, name, size in broker.sent_orders] == [("A", False), ("B", True)]


def test_position_misreported_as_zero_is_not_bought_again():
    broker = LiveBroker(zero_position_rows=(3, 4))
    with pytest.warns(UserWarning, match="no position in A"):
        run_strategy(broker, allocation=0.4)
    assert get_order_rows(broker) == [2, 5]


def test_back_broker_fills_orders_on_live_feeds():
    strategy = run_strategy(bt.brokers.BackBroker(cash=10_000, coc=True))
    filled = [order for order in strategy.broker.orders if order.status == order.Completed]
    assert get_executor(strategy).rejected == 0
    assert len(filled) == 8
    assert min(bt.num2date(order.created.dt) for order in filled) == DATES[BACKFILL_BARS]


def test_live_broker_rejects_hindsight_and_historical_feeds():
    class HistoricalFeed(LiveFeed):
        def islive(self):
            return False

    with pytest.raises(SettingError, match="hindsight"):
        run_strategy(LiveBroker(), find_strategy("bcrp"))
    with pytest.raises(SettingError, match="no real orders on historical bars"):
        run_strategy(LiveBroker(), feed=HistoricalFeed)


@pytest.mark.parametrize("stalled_rows", [(), (3,), (3, 4)])
@pytest.mark.parametrize("bar", [4, 5])
def test_user_sale_and_rebalance_never_sell_same_shares(bar, stalled_rows):
    class ClosingStrategy(CRP):
        def next(self):
            assert self.getposition(self.data0).size >= 0
            if len(self) == bar:
                self.close("A")
                self.close("A")

    run_strategy(broker := LiveBroker(stalled_rows=stalled_rows), ClosingStrategy)
    position_sizes = np.cumsum([size for _, name, size in broker.sent_orders if name == "A"])
    assert 0 <= position_sizes.min() < position_sizes[0] / 3


def test_leaving_out_all_feeds_liquidates_live_positions():
    class LiquidatingStrategy(CRP):
        def next(self):
            self.leave_out(self.datas if len(self) > 4 else [])

    run_strategy(broker := LiveBroker(), LiquidatingStrategy, rebalance="monthly")
    assert get_order_rows(broker) == [2, 4]
    assert not any(broker.positions.values())
