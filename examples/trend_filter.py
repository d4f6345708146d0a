"""CWMR's weight for a stock above its 100-day average, and cash in its place otherwise."""

import backtrader as bt

from btfolio.research import compare
from btfolio.strategies import CWMR


class TrendFilter(CWMR):
    params = dict(period=100)

    def __init__(self) -> None:
        self.averages = [bt.indicators.SMA(feed, period=self.p.period) for feed in self.datas]

    def next(self) -> None:
        pairs = zip(self.datas, self.averages, strict=True)
        self.leave_out(feed for feed, average in pairs if feed.close[0] < average[0])


if __name__ == "__main__":
    table = compare([TrendFilter, "cwmr", "market"], "us20", start="2018", cost_bps=10)
    for row in table.itertuples():
        print(f"{row.label}: wealth {row.wealth:.3f}, drawdown {row.max_drawdown:.1%}")
