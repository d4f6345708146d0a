"""CWMR in Cerebro on btfolio's feeds, as the benchmarks run it."""

from collections.abc import Sequence

import backtrader as bt

from btfolio import analyzers
from btfolio.feeds import Prices, add_feeds
from btfolio.strategies import CWMR

ALL_ANALYZERS = [getattr(analyzers, name) for name in analyzers.__all__]
COMMON_ANALYZERS = [
    getattr(analyzers, name)
    for name in ("CostsPaid", "CumulativeWealth", "Drawdown", "MarketTest", "Sharpe", "Turnover")
]
BACKTRADER_ANALYZERS = [
    getattr(bt.analyzers, name) for name in ("SharpeRatio", "DrawDown", "TimeReturn", "Returns")
]


def run_in_cerebro(
    prices: Prices, broker: type[bt.BrokerBase], analyzer_classes: Sequence[type] = ()
) -> None:
    cerebro = bt.Cerebro()
    add_feeds(cerebro, prices)
    cerebro.broker = broker(cash=100_000, coc=True)
    cerebro.addstrategy(CWMR)
    for analyzer in analyzer_classes:
        cerebro.addanalyzer(analyzer)
    cerebro.run()
