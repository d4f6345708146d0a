"""Other strategies, feeds and timers behave as they do without btfolio."""

from itertools import combinations

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import (
    assert_same_curve,
    get_asset_frame,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.analyzers import CumulativeWealth, MarketTest, Sharpe
from btfolio.backtrader_adapter.executor import get_executor
from btfolio.brokers import PortfolioBroker
from btfolio.errors import SettingError
from btfolio.feeds import ArrayFeed, BondFeed, PandasData
from btfolio.research import backtest
from btfolio.strategies import CRP, CWMR

FEED_KINDS = ["csv", "csv in New York", "frame", "fast frame", "frame in Tokyo", "table"]
MODES = [{}, {"runonce": False}, {"preload": False}]


def make_feed(kind, prices, asset, directory):
    frame = get_asset_frame(prices, asset).dropna(subset="close")
    if kind.startswith("csv"):
        frame.to_csv(path := directory / f"{asset}.csv")
        timezone = (
            pytest.importorskip("pytz").timezone("America/New_York") if "York" in kind else None
        )
        return bt.feeds.GenericCSVData(
            dataname=str(path), dtformat="%Y-%m-%d", openinterest=-1, tz=timezone
        )
    if kind == "table":
        return ArrayFeed(dataname=prices, asset=asset)
    frame = frame.tz_localize("Asia/Tokyo") if "Tokyo" in kind else frame
    return (PandasData if "fast" in kind else bt.feeds.PandasData)(dataname=frame)


class RecordingStrategy(bt.Strategy):
    """Records its timers, orders and bars, and trades the feed named `own`."""

    def start(self):
        self.events = []
        self.add_timer(bt.timer.SESSION_END, weekdays=[1, 3])
        self.add_timer(bt.timer.SESSION_START, cheat=True)

    def notify_timer(self, timer, when):
        self.events.append((timer.p.tid, when))

    def notify_order(self, order):
        self.events.append((order.status, order.executed.dt, order.executed.price))

    def next(self):
        bars = [(len(f), f.datetime.datetime(), str(f.close[0])) for f in self.datas if len(f)]
        self.events.append((self.datetime.datetime(), bars))
        if len(self.dnames.own) and len(self) % 9 == 0:
            (self.buy if len(self) % 2 else self.sell)("own", size=3)

    prenext = next


@pytest.mark.parametrize("case", list(enumerate(combinations(FEED_KINDS, 2))), ids=str)
def test_plain_strategy_is_unaffected_by_portfolio_strategy(case, tmp_path):
    case_index, kinds = case
    prices = make_random_prices(bars=25, opens=True, seed=case_index)
    times = pd.DatetimeIndex([d + pd.Timedelta(m, "min") for d in prices.dates for m in (545, 550)])
    minutes = get_asset_frame(make_random_prices(bars=50, opens=True), "A0").set_axis(times)
    frame_with_gap = get_asset_frame(prices, "A3")
    frame_with_gap.iloc[7] = np.nan

    def record_events(with_btfolio):
        cerebro = bt.Cerebro(**MODES[case_index % 3])
        cerebro.broker = PortfolioBroker(cash=100_000)
        for asset, kind in zip(["A0", "A1", "A2"], [*kinds, kinds[0]], strict=True):
            cerebro.adddata(make_feed(kind, prices, asset, tmp_path), name=asset)
        cerebro.adddata(bt.feeds.PandasData(dataname=frame_with_gap), name="A3")
        intraday_feed = bt.feeds.PandasData(
            dataname=minutes, timeframe=bt.TimeFrame.Minutes, compression=5
        )
        cerebro.adddata(intraday_feed, name="own")
        if case_index % 4 == 0:
            cerebro.resampledata(intraday_feed, timeframe=bt.TimeFrame.Days, name="own daily")
        if with_btfolio:
            cerebro.addstrategy(CRP, assets="A0,A1,A3", allocation=0.9)
        cerebro.addstrategy(RecordingStrategy)
        finished = cerebro.run()
        if with_btfolio:
            assert len(get_executor(finished[0]).get_fills().rows) > 60
            assert not get_executor(finished[0]).rejected
        return finished[-1].events

    assert record_events(with_btfolio=True) == record_events(with_btfolio=False)


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_staggered_feeds_match_backtest(seed, mode, tmp_path):
    prices, kinds = (
        make_ragged_prices(seed, opens=True),
        np.random.default_rng(seed).permutation(FEED_KINDS),
    )
    cerebro = bt.Cerebro(**mode)
    cerebro.broker = PortfolioBroker(cash=100_000, coc=seed % 2 == 1)
    cerebro.broker.setcommission(commission=0.001)
    for asset, kind in zip(prices.assets, kinds, strict=False):
        cerebro.adddata(make_feed(kind, prices, asset, tmp_path), name=asset)
    options = {"cost_bps": 10, "fill": "close" if seed % 2 else "open"}
    if seed > 3:
        cerebro.adddata(BondFeed())
        options |= {"bond_rate": 0.02}
    strategy = "tco" if seed % 3 else "cwmr"
    expected = backtest(strategy, prices, **options)
    assert_same_curve(
        run_strategy(cerebro, expected.run.strategy).analyzers.wealth.equity, expected.equity
    )


def test_rule_that_can_read_future_bar_is_rejected(tmp_path):
    class ReadsFeed(CWMR):
        def decide(self, prices):
            return super().decide(prices) * (self.data1.close[0] > 0)

    prices, cerebro = make_random_prices(opens=True), bt.Cerebro()
    for asset, kind in (("A0", "csv"), ("A1", "frame in Tokyo")):
        cerebro.adddata(make_feed(kind, prices, asset, tmp_path), name=asset)
    with pytest.raises(SettingError, match="A1 advances to its next date"):
        run_strategy(cerebro, ReadsFeed)


@pytest.mark.parametrize("base", [bt.Strategy, CRP])
@pytest.mark.parametrize(
    "kinds", [("csv", "frame"), ("frame", "csv"), ("csv", "table"), ("table", "table")]
)
def test_monthly_session_end_timer_fires_once_per_month(base, kinds, tmp_path):
    class Depositing(base):
        def __init__(self):
            self.deposit_count = 0
            self.add_timer(bt.timer.SESSION_END, monthdays=[1], monthcarry=True)

        def notify_timer(self, timer, when):
            self.deposit_count += 1
            self.broker.add_cash(1000)

    prices, cerebro = make_random_prices(2, bars=255, opens=True), bt.Cerebro()
    for asset, kind in zip(prices.assets, kinds, strict=True):
        cerebro.adddata(make_feed(kind, prices, asset, tmp_path), name=asset)
    finished = run_strategy(cerebro, Depositing)
    assert finished.deposit_count == 12
    if base is CRP:
        wealth = finished.analyzers.wealth.get_analysis()["wealth"]
        assert wealth == pytest.approx(backtest(CRP, prices).wealth, rel=0.02)


class BidAsk(bt.feeds.GenericCSVData):
    linesoverride = True
    lines = ("bid", "ask", "datetime")
    params = dict(datetime=0, bid=1, ask=2, dtformat="%Y-%m-%d")


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("kind", ["replayed", "ticks", "bid and ask", "no closes", "spread"])
def test_market_test_reports_unreadable_feeds_without_raising(kind, preload, tmp_path):
    frame, cerebro = (
        get_asset_frame(make_random_prices(opens=True), "A0"),
        bt.Cerebro(stdstats=False, preload=preload),
    )
    if kind == "replayed":
        cerebro.replaydata(bt.feeds.PandasData(dataname=frame), timeframe=bt.TimeFrame.Weeks)
    elif kind == "bid and ask":
        frame.to_csv(tmp_path / "quotes.csv")
        cerebro.adddata(BidAsk(dataname=str(tmp_path / "quotes.csv")))
    else:
        ticks = frame.set_axis(frame.index[:30].repeat(2))
        frame = {"ticks": ticks, "no closes": frame[["open"]], "spread": frame - frame.mean()}[kind]
        cerebro.adddata(bt.feeds.PandasData(dataname=frame, timeframe=bt.TimeFrame.Ticks))
    for analyzer in (MarketTest, Sharpe, CumulativeWealth):
        cerebro.addanalyzer(analyzer)
    analyzers = cerebro.run()[0].analyzers
    metrics = dict(analyzers.markettest.get_analysis())
    assert metrics.pop("reason")
    assert set(metrics.values()) == {None}
    assert analyzers.cumulativewealth.get_analysis()["wealth"] == 1
