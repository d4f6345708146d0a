"""Tests that `ArrayFeed` behaves like Backtrader's `PandasData`."""

from datetime import datetime

import backtrader as bt
import numpy as np
import pytest
from markets import get_asset_frame, make_ragged_prices, make_random_prices

from btfolio.feeds import add_feeds


class RecordingStrategy(bt.Strategy):
    """Strategy that uses indicators, ticks, history and several order types, and records values."""

    def __init__(self):
        self.signals = [
            (bt.ind.CrossOver(feed.close, bt.ind.SMA(feed, period=3)), bt.ind.ATR(feed, period=4))
            for feed in self.datas
        ]
        self.recorded = []

    def next(self):
        for feed, (cross, atr) in zip(self.datas, self.signals, strict=True):
            self.recorded += [len(feed), feed.datetime[0], feed.high[-1], feed.volume[0], atr[0]]
            if len(feed) < feed.buflen():
                self.recorded.append(feed.tick_last)
            if cross[0] > 0:
                self.buy(feed, size=3, exectype=bt.Order.Limit, price=feed.low[0])
            elif cross[0] < 0:
                self.close(feed)
        self.recorded.append(self.broker.getvalue())


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("settings", "params"),
    [
        ({}, {}),
        ({"runonce": False}, {}),
        ({"preload": False}, {}),
        ({}, {"fromdate": datetime(2020, 1, 9), "todate": datetime(2020, 3, 10)}),
    ],
)
def test_array_feed_matches_pandas_data(ragged, settings, params):
    prices = make_ragged_prices(opens=True) if ragged else make_random_prices(opens=True)
    array_cerebro, pandas_cerebro = bt.Cerebro(**settings), bt.Cerebro(**settings)
    add_feeds(array_cerebro, prices, **params)
    for asset in prices.assets:
        pandas_cerebro.adddata(
            bt.feeds.PandasData(dataname=get_asset_frame(prices, asset).dropna(), **params)
        )
    for cerebro in (array_cerebro, pandas_cerebro):
        cerebro.addstrategy(RecordingStrategy)
    expected = pandas_cerebro.run()[0].recorded
    assert pandas_cerebro.broker.getvalue() != 10_000
    for _ in range(2):
        np.testing.assert_array_equal(array_cerebro.run()[0].recorded, expected)


def test_close_only_feed_fills_plain_strategy_orders_at_previous_close():
    class BuysOnce(bt.Strategy):
        def nextstart(self):
            self.buy(size=1)

    prices, cerebro = make_random_prices(1), bt.Cerebro()
    add_feeds(cerebro, prices)
    cerebro.addstrategy(BuysOnce)
    cerebro.run()
    close = prices.close["A0"]
    assert cerebro.broker.getvalue() == pytest.approx(10_000 + close.iloc[-1] - close.iloc[0])
