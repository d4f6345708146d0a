"""Every fast path leaves what Backtrader's own loop leaves."""

import pickle
import random
from contextlib import suppress
from datetime import time

import backtrader as bt
import numpy as np
import pytest
from markets import get_asset_frame, make_irregular_prices, make_ragged_prices, make_random_prices

from btfolio import analyzers
from btfolio.backtrader_adapter.timeline import Timeline
from btfolio.brokers import PortfolioBroker
from btfolio.feeds import BondFeed, PandasData, add_feeds
from btfolio.strategies import CRP, CWMR, TCO, BuyAndHold

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BTFOLIO_ANALYZERS = [getattr(analyzers, name) for name in analyzers.__all__]
BACKTRADER_ANALYZERS = [
    getattr(bt.analyzers, name)
    for name in ("SharpeRatio", "DrawDown", "TimeReturn", "Returns", "PyFolio", "TradeAnalyzer")
]
OBSERVERS = [
    getattr(bt.observers, name) for name in ("Value", "Cash", "Trades", "DrawDown", "TimeReturn")
]


class StockCerebro(bt.Cerebro):
    """Overrides the loop, and so always runs Backtrader's own."""

    def _runonce(self, runstrats):
        super()._runonce(runstrats)


class Reading:
    """A mixin that records what user code can see on each bar."""

    def start(self):
        self.observations = []

    def record(self, callback):
        feeds = [(len(feed), len(feed) and feed.close[0]) for feed in self.datas]
        observers = getattr(self.stats, "buysell", ())
        markers = [observer.lines.buy.get(size=1).tolist() for observer in observers]
        time_and_value = self.datetime.datetime(), self.broker.getvalue()
        observer_lengths = [(type(item), len(item)) for item in self.getobservers()]
        self.observations.append((callback, time_and_value, feeds, markers, observer_lengths))

    def prenext(self):
        self.record("prenext")

    def nextstart(self):
        self.record("nextstart")

    def next(self):
        self.record("next")


class ReadingCWMR(Reading, CWMR):
    pass


class PlainRotation(Reading, bt.Strategy):
    def __init__(self):
        self.average = bt.indicators.SMA(self.datas[-1], period=3)
        self.add_timer(when=time(0), weekdays=[3])

    def notify_timer(self, timer, when):
        self.observations.append((when, len(self), len(self.data0)))

    def next(self):
        super().next()
        if len(self) % 4 == 0:
            for index, feed in enumerate(self.datas):
                if feed.close[0] > 0 and self.broker.getvalue() > 0:
                    self.order_target_percent(feed, 0.1 * ((len(self) // 4 + index) % 3))


def build_cerebro(cerebro_class, seed, broker_class=PortfolioBroker):
    """Build the random set-up of `seed`."""
    rng = random.Random(seed)
    prices = rng.choice(
        [
            lambda: make_random_prices(rng.randint(1, 5), 40, seed, opens=rng.random() < 0.5),
            lambda: make_ragged_prices(seed, opens=rng.random() < 0.5),
            lambda: make_irregular_prices(seed, 70),
        ]
    )()
    cerebro = cerebro_class(stdstats=rng.random() < 0.8, cheat_on_open=rng.random() < 0.1)
    strategy = rng.choice([CWMR, CRP, TCO, BuyAndHold, CWMR, CRP, ReadingCWMR, PlainRotation])
    if (feed_kind := rng.choice(["array", "array", "pandas", "nan", "mixed"])) == "array":
        add_feeds(cerebro, prices)
    else:
        for index, asset in enumerate(prices.assets):
            frame = get_asset_frame(prices, asset)
            keeps_nan = feed_kind == "nan" and strategy is not PlainRotation
            feed_class = bt.feeds.PandasData if feed_kind == "mixed" and index % 2 else PandasData
            frame = frame if keeps_nan else frame.dropna(subset="close")
            cerebro.adddata(feed_class(dataname=frame), name=asset)
    cerebro.broker = broker_class(cash=100_000, coc=rng.random() < 0.3)
    cerebro.broker.setcommission(commission=0.001)
    cerebro.broker.set_fundmode(rng.random() < 0.1)
    params = {}
    if strategy is not PlainRotation:
        choices = {
            "rebalance": "weekly",
            "fill": "next-close",
            "trade_from": prices.dates[12],
            "cash_rate": 0.05,
            "assets": prices.assets[-2:],
            "lot": 1,
        }
        params = {key: value for key, value in choices.items() if rng.random() < 0.25}
        params |= {"delisting_return": -0.3} if rng.random() < 0.1 else {}
        if rng.random() < 0.15:
            cerebro.adddata(BondFeed())
    cerebro.addstrategy(strategy, **params)
    for analyzer in rng.sample(BTFOLIO_ANALYZERS, 3):
        cerebro.addanalyzer(analyzer)
    for analyzer in rng.sample(BACKTRADER_ANALYZERS, rng.choice([0, 0, 3])):
        cerebro.addanalyzer(analyzer)
    for observer in rng.sample(OBSERVERS, rng.choice([0, 0, 1, 2])):
        cerebro.addobserver(observer)
    return cerebro


def describe_lines(owner):
    return [(line.idx, len(line), line.array.tolist(), type(line)) for line in owner.lines]


def describe_run(strategy):
    """Return everything that a user can read after a run."""
    broker = strategy.broker
    positions = [broker.getposition(feed) for feed in strategy.datas]
    return {
        "account": (broker.getcash(), broker.getvalue(), broker.fundvalue),
        "positions": [(position.size, position.price) for position in positions],
        "strategy": describe_lines(strategy),
        "feeds": [describe_lines(feed) for feed in strategy.datas],
        "observers": [(type(item), describe_lines(item)) for item in strategy.getobservers()],
        "analyses": [analyzer.get_analysis() for analyzer in strategy.analyzers],
        "observations": getattr(strategy, "observations", None),
    }


def assert_close(actual, expected, path="run"):
    """Compare nested containers, with a tolerance on numbers."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key, value in expected.items():
            assert_close(actual[key], value, f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple) and not all(type(v) is float for v in expected):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_close(*pair, f"{path}[{index}]")
    elif isinstance(expected, float | list | tuple):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-6, err_msg=path)
    else:
        assert actual == expected, path


@pytest.fixture
def taken_paths(monkeypatch):
    """The list to which each run appends "no loop" or "loop" if it takes that fast path."""
    paths = []
    skip_to_end, start = Timeline.skip_to_end, Timeline.start
    monkeypatch.setattr(
        Timeline, "skip_to_end", lambda t: paths.append("no loop") or skip_to_end(t)
    )
    monkeypatch.setattr(Timeline, "start", lambda t: paths.append("loop") or start(t))
    return paths


@pytest.mark.parametrize("first_seed", range(0, 120, 20))
def test_fast_paths_equal_backtraders_loop_exactly(first_seed, taken_paths):
    for seed in range(first_seed, first_seed + 20):
        expected, actual = (
            describe_run(build_cerebro(cls, seed).run()[0]) for cls in (StockCerebro, bt.Cerebro)
        )
        np.testing.assert_equal(actual, expected, f"seed {seed}")
    assert len(taken_paths) == 20
    assert set(taken_paths) == {"no loop", "loop"}


@pytest.mark.parametrize("seed", range(200, 225))
def test_observers_equal_those_stepped_on_backtraders_broker(seed, monkeypatch):
    actual = describe_run(build_cerebro(bt.Cerebro, seed).run()[0])
    reference = build_cerebro(StockCerebro, seed, bt.brokers.BackBroker)
    reference.addstrategy(bt.Strategy)  # with a second strategy, nothing is deferred
    expected = describe_run(reference.run()[0])
    assert_close(actual["account"], expected["account"])
    assert_close(actual["observers"], expected["observers"])


def build_simple_cerebro(strategy, cerebro_class=bt.Cerebro, **settings):
    cerebro = cerebro_class(**settings)
    add_feeds(cerebro, make_ragged_prices(opens=True))
    cerebro.broker = PortfolioBroker(cash=100_000)
    cerebro.addanalyzer(analyzers.CumulativeWealth)
    if strategy:
        cerebro.addstrategy(strategy)
    return cerebro


class Counter(bt.Analyzer):
    def next(self):
        self.rets["count"] = self.rets.get("count", 0) + 1


class LengthObserver(bt.Observer):
    lines = ("length",)

    def next(self):
        self.lines.length[0] = len(self.datas[1])


class NextFromInit(CRP):
    def __init__(self):
        self.observations = []
        self.next = lambda: self.observations.append(len(self.data1))


class PrivateOverride(CRP):
    observations = 0

    def clear(self):
        self.observations += 1
        super().clear()


@pytest.mark.parametrize(
    ("strategy", "configure"),
    [
        (CRP, lambda cerebro: cerebro.addanalyzer(Counter)),
        (CRP, lambda cerebro: cerebro.addobserver(LengthObserver)),
        (CRP, lambda cerebro: cerebro.add_timer(when=time(0))),
        (CRP, lambda cerebro: cerebro.addindicator(bt.indicators.SMA, period=1)),
        (NextFromInit, lambda cerebro: None),
        (PrivateOverride, lambda cerebro: None),
    ],
    ids=["analyzer", "observer", "timer", "indicator", "instance callback", "private override"],
)
def test_unknown_component_gets_the_loop(strategy, configure, taken_paths):
    runs = []
    for cerebro_class in (StockCerebro, bt.Cerebro):
        configure(cerebro := build_simple_cerebro(strategy, cerebro_class))
        runs.append(describe_run(cerebro.run()[0]))
    assert taken_paths == ["loop"]
    np.testing.assert_equal(*runs)


@pytest.mark.parametrize(
    "cls", [bt.observers.Broker, bt.observers.DataTrades, analyzers.CumulativeWealth, CRP]
)
def test_callback_patched_into_a_library_class_is_called(cls, monkeypatch):
    lengths = []
    monkeypatch.setattr(cls, "next", lambda self: lengths.append(len(self)))
    build_simple_cerebro(CRP).run()
    assert lengths[-40:] == list(range(21, 61))


def test_subclass_of_an_analyzer_and_its_child_are_notified():
    class Extended(analyzers.Sharpe):
        def __init__(self):
            self.drawdown, self.values = bt.analyzers.DrawDown(), []

        def notify_cashvalue(self, cash, value):
            self.values.append(value)

    (cerebro := build_simple_cerebro(CRP)).addanalyzer(Extended)
    wealth, extended = cerebro.run()[0].analyzers
    assert extended.values == wealth.equity.tolist()
    expected_drawdown = 100 * (1 - wealth.equity / wealth.equity.cummax()).max()
    assert extended.drawdown.get_analysis().max.drawdown == pytest.approx(expected_drawdown)


def test_csv_writer_prints_the_same(tmp_path):
    for cerebro_class in (StockCerebro, bt.Cerebro):
        cerebro = build_simple_cerebro(PlainRotation, cerebro_class)
        cerebro.addwriter(bt.WriterFile, csv=True, out=str(tmp_path / cerebro_class.__name__))
        cerebro.run()
    assert (tmp_path / "Cerebro").read_text() == (tmp_path / "StockCerebro").read_text()


class Peeking(PlainRotation):
    def next(self):
        super().next()
        if len(self) == 30:
            self.data0.advance()
            self.observations.append(self.data0.close[0])
            self.data0.rewind()
        if len(self) == 40:
            self.data0.rewind(2)


class Stopping(PlainRotation):
    def next(self):
        super().next()
        if len(self) == 30:
            self.env.runstop()


class FailingPlain(PlainRotation):
    def next(self):
        super().next()
        if len(self) == 30:
            raise ZeroDivisionError


@pytest.mark.parametrize("strategy", [Peeking, Stopping, FailingPlain])
def test_moving_a_feed_stopping_and_raising_work_as_in_backtrader(strategy):
    runs = []
    for cerebro_class in (StockCerebro, bt.Cerebro):
        cerebro = build_simple_cerebro(strategy, cerebro_class)
        with suppress(ZeroDivisionError):
            cerebro.run()
        runs.append(describe_run(finished := cerebro.runningstrats[0]))
        assert "_runonce" not in vars(cerebro)
        assert "_getminperstatus" not in vars(finished)
    np.testing.assert_equal(*runs)


class FailingAnalyzer(bt.Analyzer):
    def next(self):
        if len(self) == 30:
            raise ZeroDivisionError


def test_error_leaves_nothing_that_affects_the_next_run():
    cerebro = build_simple_cerebro(CWMR)
    cerebro.addanalyzer(FailingAnalyzer)
    with pytest.raises(ZeroDivisionError):
        cerebro.run()
    assert cerebro._pretimers == []
    assert "_execute" not in vars(cerebro.broker)
    assert len(cerebro.runningstrats[0].getobservers()) == 7
    del cerebro.analyzers[-1], cerebro.strats[0]
    cerebro.addstrategy(PlainRotation)
    expected = build_simple_cerebro(PlainRotation, StockCerebro).run()[0]
    np.testing.assert_equal(describe_run(cerebro.run()[0]), describe_run(expected))


@pytest.mark.parametrize("strategy", [CWMR, PlainRotation])
def test_second_run_works_as_in_backtrader(strategy):
    runs = []
    for cerebro_class in (StockCerebro, bt.Cerebro):
        (cerebro := build_simple_cerebro(strategy, cerebro_class)).run()
        runs.append(describe_run(cerebro.run()[0]))
    np.testing.assert_equal(*runs)
    assert pickle.loads(pickle.dumps(cerebro.datas[0].close)).array == cerebro.datas[0].close.array


@pytest.mark.parametrize("maxcpus", [1, 2])
def test_optstrategy_equals_single_runs(maxcpus):
    cerebro = build_simple_cerebro(None, maxcpus=maxcpus)
    cerebro.optstrategy(CWMR, eps=[-0.5, 0.0])
    for (outcome,) in cerebro.run():
        reference = build_simple_cerebro(None, StockCerebro)
        reference.addstrategy(CWMR, eps=outcome.p.eps)
        assert outcome.analyzers[0].get_analysis() == reference.run()[0].analyzers[0].get_analysis()


def test_cerebro_without_btfolio_feeds_or_strategies_is_untouched(taken_paths):
    cerebro, prices = bt.Cerebro(), make_random_prices(1, opens=True)
    cerebro.adddata(bt.feeds.PandasData(dataname=get_asset_frame(prices, "A0")))
    cerebro.addstrategy(PlainRotation)
    assert len(cerebro.run()[0].observations) > 60
    assert taken_paths == []
    assert bt.Cerebro._runonce.__module__ == "backtrader.cerebro"


def test_feed_with_its_own_stepping_or_repeated_dates_gets_backtraders_loop(taken_paths):
    class CountingFeed(PandasData):
        step_count = 0

        def advance(self, *args, **kwargs):
            self.step_count += 1
            super().advance(*args, **kwargs)

    frame = get_asset_frame(make_random_prices(1, opens=True), "A0")
    for feed in (PandasData(dataname=frame.iloc[[0, 1, 1, 2]]), CountingFeed(dataname=frame)):
        cerebro = bt.Cerebro()
        cerebro.adddata(feed)
        assert len(cerebro.run()[0]) == len(feed.p.dataname)
    assert feed.step_count == 60
    assert taken_paths == []
