"""One changed import and one changed broker, against Backtrader's own, in a user's Cerebro."""

from functools import cache, partial
from typing import Any

import backtrader as bt
import numpy as np
import pandas as pd
from timing import format_duration, generate_closes, measure_best_time, print_header, print_row

from btfolio.brokers import PortfolioBroker
from btfolio.feeds import PandasData
from btfolio.strategies import CRP, CWMR

BAR_COUNT = 1_250


class CRPWithOrderCallback(CRP):
    def notify_order(self, order: bt.Order) -> None:
        self.last_status = order.status


class MonthlyEqualWeights(bt.Strategy):
    month = 0

    def next(self) -> None:
        if (month := self.datetime.date().month) != self.month:
            self.month = month
            for feed in self.datas:
                if len(feed):
                    self.order_target_percent(feed, 0.98 / len(self.datas))

    prenext = next


@cache
def generate_frames(asset_count: int, is_ragged: bool) -> dict[str, pd.DataFrame]:
    """Generate a frame per asset. If `is_ragged`, half list or delist, and all lack some bars."""
    frames, rng = {}, np.random.default_rng(0)
    closes = generate_closes(asset_count, BAR_COUNT, is_ragged * asset_count // 2)
    for name, column in closes.items():
        close = column[rng.random(BAR_COUNT) >= 0.02 * is_ragged].dropna()
        opens = close.shift().fillna(close)
        frames[name] = close.to_frame("close").assign(open=opens, high=close, low=close, volume=1e6)
    return frames


def run_cerebro(
    feed: type,
    broker: type,
    asset_count: int,
    strategy: type,
    analyzer: Any = None,
    is_ragged: bool = False,
) -> float:
    cerebro = bt.Cerebro()
    for name, frame in generate_frames(asset_count, is_ragged).items():
        cerebro.adddata(feed(dataname=frame), name=name)
    cerebro.broker = broker(cash=100_000)
    cerebro.broker.setcommission(commission=0.001)
    cerebro.addstrategy(strategy)
    if analyzer:
        cerebro.addanalyzer(analyzer)
    cerebro.run()
    return float(cerebro.broker.getvalue())


def print_comparison(label: str, broker: type, *job: Any) -> None:
    run_btfolio, run_peer = (
        partial(run_cerebro, PandasData, broker, *job),
        partial(run_cerebro, bt.feeds.PandasData, bt.brokers.BackBroker, *job),
    )
    value, peer_values = run_btfolio(), []
    seconds, peer_seconds = (
        measure_best_time(run_btfolio, max_runs=10, time_budget=2),
        measure_best_time(lambda: peer_values.append(run_peer()), max_runs=3, time_budget=2),
    )
    assert abs(value / peer_values[0] - 1) < 1e-9
    print_row(
        label,
        job[0],
        format_duration(seconds),
        format_duration(peer_seconds),
        f"{peer_seconds / seconds:.1f}x",
    )


if __name__ == "__main__":
    print_header("Set-up", "Assets", "btfolio", "Backtrader", "Ratio")
    for strategy in (CRP, CWMR):
        for assets in (10, 36):
            name = f"`{strategy.name}`"
            print_comparison(
                f"{name} with PyFolio",
                PortfolioBroker,
                assets,
                strategy,
                bt.analyzers.PyFolio,
            )
            print_comparison(name, PortfolioBroker, assets, strategy)
            print_comparison(f"{name}, ragged", PortfolioBroker, assets, strategy, None, True)
    print_comparison(
        "`crp` with `TradeAnalyzer`", PortfolioBroker, 10, CRP, bt.analyzers.TradeAnalyzer
    )
    print_comparison("`crp` with `notify_order`", PortfolioBroker, 10, CRPWithOrderCallback)
    print_comparison("Plain monthly equal weights", PortfolioBroker, 200, MonthlyEqualWeights)
    print_comparison("The same, ragged", PortfolioBroker, 200, MonthlyEqualWeights, None, True)
    print_comparison(
        "SMA crossover, only the feed changed",
        bt.brokers.BackBroker,
        1,
        bt.strategies.MA_CrossOver,
    )
