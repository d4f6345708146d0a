"""A strategy with indicators, in a module that `optstrategy` workers can import."""

import backtrader as bt

from btfolio.strategies import CWMR


class TrendFilteredCWMR(CWMR):
    def __init__(self):
        self.averages = [bt.indicators.SMA(feed, period=10) for feed in self.datas]

    def next(self):
        pairs = zip(self.datas, self.averages, strict=True)
        self.leave_out(feed for feed, average in pairs if feed.close[0] < average[0])
