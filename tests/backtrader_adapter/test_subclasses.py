"""Subclasses that use Backtrader's API run as regular Backtrader strategies."""

import pickle

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from indicator_strategy import TrendFilteredCWMR
from markets import (
    assert_same_curve,
    build_user_cerebro,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)
from paper_accounts import slice_through_row

from btfolio.brokers import PortfolioBroker
from btfolio.errors import SettingError
from btfolio.feeds import add_feeds
from btfolio.paper import LocalBroker, account_status
from btfolio.research import backtest, check_look_ahead, compare, run_seeds, sweep, walk_forward
from btfolio.strategies import CRP, CWMR, BuyAndHold, PortfolioStrategy, find_strategy

MODES = [{}, {"runonce": False}, {"preload": False}, {"exactbars": -1}]
BROKERS = [bt.brokers.BackBroker, PortfolioBroker]


def make_cerebro(broker, prices, **mode):
    cerebro = build_user_cerebro(prices, **mode)
    cerebro.broker = broker(cash=100_000)
    return cerebro


class Flagged(PortfolioStrategy):
    def __init__(self, period=10):
        self.average = bt.indicators.SMA(self.data0, period=period)

    def next(self):
        self.rising = self.data0.close[0] > self.average[0]

    def decide(self, prices):
        return {"A0": 1.0} if self.rising else {"A1": 0.5}


class ReadsIndicator(PortfolioStrategy):
    def __init__(self, period=10):
        self.average = bt.indicators.SMA(period=period)

    def decide(self, prices):
        return {"A0": 1.0} if prices[-1, 0] > self.average[0] else {"A1": 0.5}


class InNumPy(PortfolioStrategy):
    params = dict(period=10)

    @property
    def warm_up(self):
        return self.p.period

    def decide(self, prices):
        return {"A0": 1.0} if prices[-1, 0] > prices[-self.p.period :, 0].mean() else {"A1": 0.5}


class FilteredInNumPy(CWMR):
    def decide(self, prices):
        above = prices[-1] >= prices[-10:].mean(axis=0)
        return super().decide(prices) * above if len(prices) >= 10 else None


EQUIVALENT_STRATEGIES = [
    (Flagged, InNumPy),
    (ReadsIndicator, InNumPy),
    (TrendFilteredCWMR, FilteredInNumPy),
]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("broker", BROKERS)
@pytest.mark.parametrize(("cerebro_class", "standalone_class"), EQUIVALENT_STRATEGIES)
@pytest.mark.parametrize("options", [{}, {"trade_from": "2020-02-03"}], ids=str)
def test_decide_reads_current_indicators_and_state(
    mode, broker, cerebro_class, standalone_class, options
):
    prices = make_random_prices(opens=True)
    finished = run_strategy(make_cerebro(broker, prices, **mode), cerebro_class, **options)
    assert_same_curve(
        finished.analyzers.wealth.equity, backtest(standalone_class, prices, **options).equity
    )


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("name", ["cwmr", "tco", "market"])
def test_built_in_waits_for_indicators_on_monthly_schedule(mode, name):
    class Waiting(find_strategy(name)):
        def __init__(self):
            self.average = bt.indicators.SMA(period=12)

    prices = make_random_prices(opens=True)
    finished = run_strategy(build_user_cerebro(prices, **mode), Waiting, rebalance="monthly")
    expected = backtest(name, prices, rebalance="monthly", trade_from=prices.dates[12])
    assert_same_curve(finished.analyzers.wealth.equity, expected.equity)


@pytest.mark.parametrize("preload", [True, False])
def test_indicators_that_are_never_ready_raise(preload):
    with pytest.raises(SettingError, match="indicators of Flagged are not ready"):
        run_strategy(
            build_user_cerebro(make_random_prices(), preload=preload, runonce=False),
            Flagged,
            period=99,
        )


@pytest.mark.parametrize("with_next", [False, True])
def test_init_runs_once_and_takes_arguments(with_next):
    instances = []

    class Periodic(PortfolioStrategy):
        def __init__(self, interval, weight=0.2):
            instances.append(self)
            self.interval, self.weight, self.call_count = interval, weight, 0

        def decide(self, prices):
            self.call_count += 1
            return None if (len(prices) - 1) % self.interval else [self.weight] * 4

    if with_next:
        Periodic = type("Periodic", (Periodic,), {"next": lambda self: None})
    cerebro = build_user_cerebro(prices := make_random_prices())
    cerebro.addstrategy(Periodic, 7, weight=0.25)
    (finished,) = cerebro.run()
    assert [id(instance) for instance in instances] == [id(finished)]
    assert finished.call_count == 60
    result = backtest(Periodic, prices, interval=7, weight=0.25)
    assert result.equity.iloc[-1] == pytest.approx(cerebro.broker.getvalue())
    assert result.trades.decision_date.nunique() == 9
    with pytest.raises(SettingError, match="needs a value for interval"):
        backtest(Periodic, prices)


def test_user_attributes_do_not_change_results():
    prices = make_ragged_prices(opens=True)
    expected = backtest(CWMR, prices)
    names = [name for name in vars(expected.rule) if name not in ("p", "params") and name[0] != "_"]
    names += [
        "rule",
        "executor",
        "label",
        "settings",
        "check",
        "decisions",
        "name",
        "source",
        "defaults",
    ]

    class OverwritesAttributes(CWMR):
        def __init__(self):
            self.prenext()

        def next(self):
            for name in names:
                setattr(self, name, "user value")

        prenext = next

    finished = run_strategy(build_user_cerebro(prices), OverwritesAttributes)
    assert_same_curve(finished.analyzers.wealth.equity, expected.equity)
    assert {getattr(finished, name) for name in names} == {"user value"}


def test_decide_may_read_feeds_and_positions_without_any_callback():
    class Once(PortfolioStrategy):
        def decide(self, prices):
            assert self.data0.close[0] == prices[-1, 0]
            return None if self.getposition(self.data0) else {"A0": 1}

    assert len(backtest(Once, make_random_prices()).trades) == 1
    with pytest.raises(SettingError, match=r"uses self.data0.*engine='backtrader'"):
        backtest(Once, make_random_prices(), engine="array")


def test_cerebro_subclass_decides_once_per_bar_across_listing_changes():
    class Counting(CWMR):
        def start(self):
            self.decision_times = []

        def decide(self, prices, context):
            self.decision_times.append(context.time)
            return super().decide(prices)

    prices = make_ragged_prices(opens=True)
    assert run_strategy(build_user_cerebro(prices), Counting).decision_times == list(prices.dates)


@pytest.mark.parametrize("broker", BROKERS)
@pytest.mark.parametrize("base", [CRP, BuyAndHold])
@pytest.mark.parametrize("options", [{"rebalance": "monthly"}, {"band": 0.6}], ids=str)
def test_leave_out_trades_immediately_despite_schedule_and_band(broker, base, options):
    class Excluding(base):
        def start(self):
            self.has_position = []

        def next(self):
            self.has_position.append([self.getposition(feed).size > 0 for feed in self.datas])
            if (assets := {5: "A1", 8: self.datas, 11: []}.get(len(self))) is not None:
                self.leave_out(assets)

    cerebro = make_cerebro(broker, make_random_prices(opens=True))
    has_position = np.array(run_strategy(cerebro, Excluding, **options).has_position)
    assert has_position[1:5].all()
    assert has_position[11:].all()
    assert not has_position[8:11].any()
    assert (has_position[5:8] == [True, False, True, True]).all()


def test_leave_out_rejects_unknown_asset():
    class Misspelt(CRP):
        def next(self):
            self.leave_out("A11")

    with pytest.raises(SettingError, match="leave out 'A11'"):
        backtest(Misspelt, make_random_prices())


@pytest.mark.parametrize(("cerebro_class", "standalone_class"), EQUIVALENT_STRATEGIES)
@pytest.mark.parametrize("rerun", [False, True])
def test_cerebro_subclass_metrics_match_standalone_rule(cerebro_class, standalone_class, rerun):
    if rerun:  # a class with `notify_order` is rerun for each cost and delay
        cerebro_class = type(
            "WithNotifyOrder", (cerebro_class,), {"notify_order": lambda self, order: None}
        )
    prices = make_random_prices(opens=True, seed=3)
    table = compare([cerebro_class, standalone_class], prices, cost_bps=5).set_index("label")
    assert table.engine[cerebro_class.__name__].startswith("backtrader")
    for key in ("wealth", "turnover", "wealth_at_10_bps", "wealth_one_bar_late", "market_wealth"):
        assert table[key].iloc[0] == pytest.approx(table[key].iloc[1], rel=1e-9)
    pd.testing.assert_frame_equal(
        backtest(cerebro_class, prices).weights, backtest(standalone_class, prices).weights
    )


def test_studies_and_look_ahead_check_support_cerebro_subclass():
    prices, grid = make_random_prices(bars=160), {"period": [5, 10], "cost_bps": [0, 20]}
    actual, expected = (sweep(strategy, prices, grid) for strategy in (Flagged, InNumPy))
    np.testing.assert_allclose(actual.wealth, expected.wealth, rtol=1e-9)
    walks = [
        walk_forward(s, prices, {"period": [5, 10]}, train=40, test=30) for s in (Flagged, InNumPy)
    ]
    np.testing.assert_allclose(walks[0].wealth, walks[1].wealth, rtol=1e-9)
    assert run_seeds(Flagged, prices, seeds=2).wealth.nunique() == 1
    check_look_ahead(Flagged, prices, cuts=3)


@pytest.mark.parametrize(("cerebro_class", "standalone_class"), EQUIVALENT_STRATEGIES)
def test_paper_account_matches_backtest(cerebro_class, standalone_class, tmp_path):
    prices, account = make_random_prices(opens=True, bars=30), tmp_path / "account.db"
    for row in range(15, 30):
        cerebro = bt.Cerebro()
        add_feeds(cerebro, slice_through_row(prices, row))
        cerebro.broker = LocalBroker(account)
        run_strategy(cerebro, cerebro_class)
    expected = backtest(standalone_class, prices, trade_from=prices.dates[16])
    assert account_status(account)["equity"] == pytest.approx(expected.equity.iloc[-1], rel=1e-9)


@pytest.mark.parametrize("broker", BROKERS)
@pytest.mark.parametrize("strategy", [CWMR, TrendFilteredCWMR])
def test_optstrategy_returns_complete_strategies_from_workers(broker, strategy):
    prices = make_random_prices(3, opens=True)
    cerebro = make_cerebro(broker, prices, maxcpus=2, optreturn=False)
    cerebro.optstrategy(strategy, eps=[-0.5, 0.1])
    for (finished,) in cerebro.run():
        expected = backtest(strategy, prices, eps=finished.p.eps)
        assert finished.broker.getvalue() == pytest.approx(expected.equity.iloc[-1])
        assert len(finished.decisions()) == len(expected.weights)
        single_run = run_strategy(make_cerebro(broker, prices), strategy, eps=finished.p.eps)
        np.testing.assert_array_equal(
            finished.stats.datatrades.A0.array, single_run.stats.datatrades.A0.array
        )


def test_result_equity_excludes_deposits():
    class Depositing(CRP):
        def next(self):
            if len(self) % 20 == 10:
                self.broker.add_cash(30_000)

    prices = make_random_prices()
    result, expected = (
        backtest(Depositing, prices, fill="close"),
        backtest(CRP, prices, fill="close"),
    )
    assert_same_curve(result.equity, expected.equity)


def test_cerebro_result_survives_pickling():
    result = backtest(TrendFilteredCWMR, make_random_prices())
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()


def test_paper_account_rejects_user_orders_before_creating_file(tmp_path):
    prices = make_random_prices()

    class Buying(CRP):
        def next(self):
            if len(self) == len(prices):
                self.buy(size=1)

    cerebro = build_user_cerebro(prices)
    cerebro.broker = LocalBroker(tmp_path / "account.db")
    with pytest.raises(SettingError, match="own orders"):
        run_strategy(cerebro, Buying)
    assert not list(tmp_path.iterdir())


def test_learner_training_cutoff_is_unchanged_without_preload():
    class Halved(find_strategy("q-learning")):
        def decide(self, prices):
            return 0.5 * super().decide(prices)

    prices, start = make_random_prices(1, bars=200).with_bond(0.02), "2020-06-01"
    cerebro = bt.Cerebro(preload=False)
    add_feeds(cerebro, prices)
    cerebro.broker.setcash(100_000)
    finished = run_strategy(
        cerebro, type("WithNext", (Halved,), {"next": lambda self: None}), trade_from=start
    )
    assert_same_curve(
        finished.analyzers.wealth.equity, backtest(Halved, prices, trade_from=start).equity
    )


def test_next_reads_rule_state_as_of_current_bar():
    class ReadsRuleState(CWMR):
        def next(self):
            if len(self) == 30:
                self.rule_mean = self.rule.mean.copy()

    prices = make_random_prices()
    expected = backtest(CWMR, slice_through_row(prices, 29)).rule.mean
    np.testing.assert_allclose(
        run_strategy(build_user_cerebro(prices), ReadsRuleState).rule_mean, expected, atol=1e-12
    )


def test_feed_keyed_weights_and_warm_up_from_init_match_standalone_rule():
    class ByFeed(PortfolioStrategy):
        def __init__(self, **options):
            self.period = options["period"]

        @property
        def warm_up(self):
            return self.period

        def decide(self, prices):
            rising = prices[-1, 0] > np.mean(self.data0.close.get(size=self.period))
            return {self.data0: 1.0} if rising else {self.data1: 0.5}

    actual, expected = (
        backtest(strategy, make_random_prices(), period=7).summary()
        for strategy in (ByFeed, InNumPy)
    )
    for key in ("start", "wealth", "wealth_at_10_bps", "cost_aware"):
        assert actual[key] == pytest.approx(expected[key])
