import datetime as dt

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import (
    assert_same_curve,
    build_user_cerebro,
    get_asset_frame,
    make_random_prices,
    run_strategy,
)

from btfolio.analyzers import CumulativeWealth
from btfolio.backtrader_adapter.array_feed import ArrayFeed
from btfolio.errors import SettingError
from btfolio.feeds import BondFeed, Prices
from btfolio.research import backtest
from btfolio.strategies import CWMR, ModelBased, QLearning

PRICES = make_random_prices(1, 100, opens=True)
FRAME = get_asset_frame(PRICES, "A0")
START = PRICES.dates[50]
MODES = [{}, {"runonce": False}, {"preload": False}, {"exactbars": 1}]


class BarRecorder(bt.Strategy):
    """Strategy that records the feeds' timestamps and the bond's bar on each step."""

    def start(self):
        self.timestamps, self.bars = [], []

    def prenext(self):
        raise AssertionError("The feeds started on different bars.")

    def next(self):
        bond = self.getdatabyname("bond")
        self.timestamps.append([feed.datetime[0] for feed in self.datas])
        self.bars.append([bond.open[0], bond.high[0], bond.low[0], bond.close[0]])


class FakeLiveFeed(bt.feeds.PandasData):
    """Live feed that backfills half of its bars, then returns no bar on every other call."""

    idle = False

    def islive(self):
        return True

    def _load(self):
        live = len(self) > 50
        self.put_notification(self.LIVE if live else self.DELAYED)
        self.idle = live and not self.idle
        return None if self.idle else super()._load()


def build_cerebro_with_bond(stock, bond_first, bond=None, resample=None, **settings):
    cerebro = bt.Cerebro(stdstats=False, **settings)
    cerebro.broker.setcash(100_000)
    bond = BondFeed(stock) if bond is None else bond
    if bond_first:
        cerebro.adddata(bond)
    if resample:
        cerebro.resampledata(stock, name="A0", timeframe=resample)
    else:
        cerebro.adddata(stock, name="A0")
    if not bond_first:
        cerebro.adddata(bond)
    return cerebro


def record_bars(cerebro):
    cerebro.addstrategy(BarRecorder)
    strategy = cerebro.run()[0]
    return np.array(strategy.timestamps), np.array(strategy.bars)


def make_csv_feed(directory, **params):
    FRAME.to_csv(directory / "stock.csv")
    return bt.feeds.GenericCSVData(
        dataname=str(directory / "stock.csv"), dtformat="%Y-%m-%d", openinterest=-1, **params
    )


FEED_FACTORIES = {
    "frame": lambda directory: bt.feeds.PandasData(dataname=FRAME),
    "array": lambda directory: ArrayFeed(dataname=PRICES),
    "csv": make_csv_feed,
    "csv in a zone": lambda directory: make_csv_feed(directory, tz="America/New_York"),
    "tokyo": lambda directory: bt.feeds.PandasData(dataname=FRAME.tz_localize("Asia/Tokyo")),
    "date column": lambda directory: bt.feeds.PandasData(
        dataname=FRAME.tz_localize("Asia/Tokyo").reset_index(), datetime="date"
    ),
}


@pytest.fixture(scope="module")
def expected():
    return backtest(ModelBased, PRICES, trade_from=START).equity


@pytest.mark.parametrize("bond_first", [False, True])
@pytest.mark.parametrize("settings", MODES)
def test_bond_compounds_by_calendar_time_on_the_stocks_bars(bond_first, settings):
    stock = bt.feeds.PandasData(dataname=FRAME)
    timestamps, bars = record_bars(
        build_cerebro_with_bond(stock, bond_first, BondFeed(stock, rate=0.05), **settings)
    )
    days = (FRAME.index - FRAME.index[0]).days
    np.testing.assert_array_equal(timestamps[:, 0], timestamps[:, 1])
    np.testing.assert_allclose(bars[:, 3] / bars[0, 3], 1.05 ** (days / 365.25), rtol=1e-12)
    assert (bars == bars[:, :1]).all()


@pytest.mark.parametrize("bond_first", [False, True])
@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("kind", FEED_FACTORIES)
def test_equity_matches_array_engine_for_each_calendar_feed(
    kind, preload, bond_first, tmp_path, expected
):
    cerebro = build_cerebro_with_bond(FEED_FACTORIES[kind](tmp_path), bond_first, preload=preload)
    strategy = run_strategy(cerebro, ModelBased, trade_from=START)
    np.testing.assert_allclose(strategy.analyzers.wealth.equity, expected, rtol=1e-9)
    np.testing.assert_array_equal(strategy.decisions().index, expected.index)
    assert [feed._name for feed in cerebro.datas] == ["A0", "bond"][:: -1 if bond_first else 1]


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("kind", ["frame", "csv", "tokyo"])
@pytest.mark.parametrize(
    "dates",
    [
        FRAME.index,
        FRAME,
        FRAME["close"],
        PRICES,
        FRAME.index.tz_localize("America/New_York"),
        [day.date() for day in FRAME.index],
        list(FRAME.index.strftime("%Y-%m-%d"))[::-1],
    ],
)
def test_explicit_calendar_dates_match_array_engine(dates, kind, preload, tmp_path, expected):
    cerebro = build_cerebro_with_bond(
        FEED_FACTORIES[kind](tmp_path), True, BondFeed(dates), preload=preload
    )
    curve = run_strategy(cerebro, ModelBased, trade_from=START).analyzers.wealth.equity
    np.testing.assert_allclose(curve, expected, rtol=1e-9)


@pytest.mark.parametrize("bond_first", [False, True])
@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("follow", [True, False])
def test_observed_feed_in_another_time_zone_does_not_change_equity(
    follow, preload, bond_first, tmp_path
):
    index = make_random_prices(2, 100, seed=3).select(["A1"])
    stock = FEED_FACTORIES["tokyo"](tmp_path)
    cerebro = build_cerebro_with_bond(
        stock, bond_first, BondFeed(stock if follow else None), preload=preload
    )
    frame = get_asset_frame(index, "A1").tz_localize("America/New_York")
    cerebro.adddata(bt.feeds.PandasData(dataname=frame), name="A1")
    options = dict(trade_from=START, observe="A1")
    curve = run_strategy(cerebro, ModelBased, **options).analyzers.wealth.equity
    assert_same_curve(curve, backtest(ModelBased, PRICES.join(index), **options).equity)


@pytest.mark.parametrize("bond_first", [False, True])
@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("follow", [True, False])
def test_bond_on_intraday_bars_matches_backtest(follow, preload, bond_first):
    times = pd.date_range("2024-03-04 09:30", periods=100, freq="7min")
    prices = Prices(PRICES.close.set_axis(times), PRICES.open.set_axis(times))
    stock = bt.feeds.PandasData(dataname=FRAME.set_axis(times))
    cerebro = build_cerebro_with_bond(
        stock, bond_first, BondFeed(stock if follow else times), preload=preload
    )
    curve = run_strategy(cerebro, ModelBased, trade_from=times[50]).analyzers.wealth.equity
    assert_same_curve(curve, backtest(ModelBased, prices, trade_from=times[50]).equity)


@pytest.mark.parametrize("bond_first", [False, True])
def test_bond_follows_resampled_calendar(bond_first):
    daily = make_random_prices(1, 403, opens=True)
    frame = get_asset_frame(daily, "A0")
    weekly = frame.assign(day=frame.index).resample("W")
    weeks = weekly["day"].last()
    prices = Prices(
        *(
            column.set_axis(weeks).to_frame("A0")
            for column in (weekly.close.last(), weekly.open.first())
        )
    )
    stock = bt.feeds.PandasData(dataname=frame)
    cerebro = build_cerebro_with_bond(stock, bond_first, resample=bt.TimeFrame.Weeks)
    start = weeks.iloc[40]
    curve = run_strategy(cerebro, ModelBased, trade_from=start).analyzers.wealth.equity
    expected = backtest(ModelBased, prices, trade_from=start).equity
    np.testing.assert_allclose(curve, expected, rtol=1e-9)


def test_bond_follows_replayed_calendar():
    cerebro, stock = bt.Cerebro(stdstats=False), bt.feeds.PandasData(dataname=FRAME)
    bond = cerebro.adddata(BondFeed(stock))
    cerebro.replaydata(stock, timeframe=bt.TimeFrame.Weeks)
    timestamps, _ = record_bars(cerebro)
    np.testing.assert_array_equal(timestamps[:, 0], timestamps[:, 1])
    assert len(bond) == len(stock) == 21


@pytest.mark.parametrize("bond_first", [False, True])
def test_strategy_trains_on_backfill_of_live_calendar(bond_first):
    strategy = run_strategy(
        build_cerebro_with_bond(FakeLiveFeed(dataname=FRAME), bond_first), ModelBased
    )
    expected = backtest(ModelBased, PRICES, trade_from=PRICES.dates[51]).weights
    pd.testing.assert_series_equal(
        strategy.decisions()["A0"],
        expected["A0"],
        check_index_type=False,
        check_names=False,
        check_freq=False,
    )


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("processes", [1, 2])
def test_optstrategy_with_bond_matches_backtest(processes, preload):
    cerebro = build_cerebro_with_bond(bt.feeds.PandasData(dataname=FRAME), True, preload=preload)
    options = dict(mem=1, trade_from=START)
    expected = [backtest(QLearning, PRICES, seed=seed, **options).wealth for seed in range(3)]
    cerebro.optstrategy(QLearning, seed=range(3), **options)
    cerebro.addanalyzer(CumulativeWealth)
    runs = cerebro.run(maxcpus=processes)
    assert [result.analyzers[0].get_analysis()["wealth"] for (result,) in runs] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("preload", [True, False])
def test_multi_asset_strategy_trades_bond_without_commission(preload):
    full_prices = make_random_prices(3, opens=True)
    listed_mask = full_prices.close.notna()
    listed_mask.iloc[:10, 0] = False
    prices = Prices(full_prices.close.where(listed_mask), full_prices.open.where(listed_mask))
    cerebro = build_user_cerebro(prices, preload=preload)
    cerebro.adddata(BondFeed(rate=0.04))
    cerebro.broker.setcommission(commission=0.001)
    expected = backtest(CWMR, prices, bond_rate=0.04, cost_bps=10)
    assert expected.weights["bond"].max() > 0
    assert_same_curve(run_strategy(cerebro, CWMR).analyzers.wealth.equity, expected.equity)


@pytest.mark.parametrize("preload", [True, False])
def test_two_bonds_stay_aligned_across_repeated_runs(preload):
    cerebro = build_cerebro_with_bond(
        bt.feeds.PandasData(dataname=FRAME), True, BondFeed(), preload=preload
    )
    second_bond = cerebro.adddata(BondFeed(rate=0.05), name="other")
    timestamps, _ = record_bars(cerebro)
    assert timestamps.shape == (100, 3)
    assert (timestamps == timestamps[:, :1]).all()
    np.testing.assert_array_equal(cerebro.run()[0].timestamps, timestamps)
    assert second_bond.close[0] == pytest.approx(PRICES.with_bond(0.05).close["bond"].iloc[-1])


def test_bond_follows_date_range_of_calendar_feed():
    limits = dict(fromdate=dt.date(2020, 2, 3), todate=dt.date(2020, 2, 14))
    timestamps, _ = record_bars(
        build_cerebro_with_bond(bt.feeds.PandasData(dataname=FRAME, **limits), True)
    )
    assert timestamps.shape == (10, 2)
    np.testing.assert_array_equal(timestamps[:, 0], timestamps[:, 1])


def test_indicators_can_read_the_bond():
    class Average(bt.Strategy):
        def __init__(self):
            self.mean = bt.ind.SMA(self.data0, period=5)

    cerebro = build_cerebro_with_bond(bt.feeds.PandasData(dataname=FRAME), True)
    cerebro.addstrategy(Average)
    closes = PRICES.with_bond().close["bond"]
    assert cerebro.run()[0].mean[0] == pytest.approx(closes.iloc[-5:].mean())


@pytest.mark.parametrize("calendar", [0.02, "WMT", [], ["01/02/2024"], [1, 2], FRAME.reset_index()])
def test_bond_feed_rejects_invalid_calendar(calendar):
    with pytest.raises(SettingError, match="takes a feed or dates"):
        BondFeed(calendar)


@pytest.mark.parametrize("rate", [2, "2%", float("nan"), None])
def test_bond_feed_rejects_non_fractional_rate(rate):
    with pytest.raises(SettingError, match="fraction a year"):
        BondFeed(rate=rate)


def test_bond_feed_rejects_calendar_missing_from_cerebro():
    bond = BondFeed(bt.feeds.PandasData(dataname=FRAME))
    with pytest.raises(SettingError, match="Add that feed too"):
        build_cerebro_with_bond(bt.feeds.PandasData(dataname=FRAME), True, bond).run()


def test_bond_feed_rejects_resampling_without_its_calendar():
    cerebro = build_user_cerebro(PRICES)
    cerebro.resampledata(BondFeed(cerebro.datas[0]), timeframe=bt.TimeFrame.Weeks)
    with pytest.raises(SettingError, match="resample that feed"):
        cerebro.run()
