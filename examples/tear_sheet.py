"""A quantstats tear sheet from a run in Cerebro. Needs `pip install quantstats`."""

import backtrader as bt
import quantstats

from btfolio.brokers import PortfolioBroker, ProportionalCommission
from btfolio.feeds import PandasData, load_prices
from btfolio.strategies import CRP

cerebro = bt.Cerebro()
for name, closes in load_prices("us20", start="2018").close.items():
    cerebro.adddata(PandasData(dataname=closes.to_frame("close")), name=name)
cerebro.broker = PortfolioBroker(cash=100_000)
cerebro.broker.addcommissioninfo(ProportionalCommission(bps=10))
cerebro.addstrategy(CRP, rebalance="monthly")
cerebro.addanalyzer(bt.analyzers.PyFolio)

returns = cerebro.run()[0].analyzers.pyfolio.get_pf_items()[0]
quantstats.reports.html(returns.tz_localize(None), title="Equal weights", output="tear_sheet.html")
print(f"wealth {(1 + returns).prod():.3f}; see tear_sheet.html")
