"""User code in Cerebro is followed or rejected, however it reaches Backtrader."""

import os
import subprocess
import sys
from contextlib import suppress

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import (
    assert_same_curve,
    build_user_cerebro,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.brokers import PortfolioBroker
from btfolio.errors import CerebroRequiredError, RuleError, SettingError
from btfolio.feeds import Prices
from btfolio.paper import LocalBroker
from btfolio.research import backtest, check_look_ahead, compare, run_seeds, sweep, walk_forward
from btfolio.strategies import CRP, CWMR, EG, BuyAndHold, Momentum, PortfolioStrategy

PRICES = make_random_prices(opens=True)
every_broker = pytest.mark.parametrize("broker", [bt.brokers.BackBroker, PortfolioBroker])


def make_cerebro(broker, prices=PRICES, **settings):
    cerebro = build_user_cerebro(prices, **settings)
    cerebro.broker = broker(cash=100_000)
    return cerebro


def read_equity(strategy):
    return strategy.broker.getvalue()


class DrawdownGuard(CWMR):
    def next(self):
        self.leave_out(self.datas if read_equity(self) < 99_000 else [])


def test_cost_figures_rerun_strategy_that_reads_account_through_a_function():
    prices = make_random_prices(bars=120, volatility=0.002)
    expected = backtest(DrawdownGuard, prices, cost_bps=10).wealth
    assert expected > backtest(CWMR, prices, cost_bps=10).wealth
    assert backtest(DrawdownGuard, prices).summary()["wealth_at_10_bps"] == pytest.approx(expected)


def test_walk_forward_rejects_strategy_that_reads_account_through_a_function():
    with pytest.raises(SettingError, match="reads its account"):
        walk_forward(DrawdownGuard, PRICES, {"eps": [-0.5]}, train=20, test=20, workers=1)


def get_weights(feed):
    return {"A0": 1.0} if len(feed) > 1 and feed.close[0] > feed.close[-1] else {"A1": 0.5}


def get_first_feed(strategy):
    return strategy.data0


def build_variant(variant, cerebro):
    """Return a class and its parameters. Each reaches the first feed in a different way."""

    class Inline(PortfolioStrategy):
        def decide(self, prices):
            return get_weights(self.data0)

    class Override(Inline):
        def decide(self, prices):
            return super().decide(prices)

    class Function(PortfolioStrategy):
        def decide(self, prices):
            return get_weights(get_first_feed(self))

    class Closure(PortfolioStrategy):
        def decide(self, prices):
            return get_weights(cerebro.datas[0])

    class Parameter(PortfolioStrategy):
        params = dict(feed=None)

        def decide(self, prices):
            return get_weights(self.p.feed)

    class FeedMixin:
        def get_feed(self):
            return self.data0

    class Mixin(FeedMixin, PortfolioStrategy):
        def decide(self, prices):
            return get_weights(self.get_feed())

    class Stored(PortfolioStrategy):
        def __init__(self):
            self.feed = self.datas[0]

        def decide(self, prices):
            return get_weights(self.feed)

    class Swallowing(PortfolioStrategy):
        def decide(self, prices):
            with suppress(Exception):
                return get_weights(getattr(self, "data" + "0"))

    class Clock(PortfolioStrategy):
        def decide(self, prices):
            changes = PRICES.close.A0.diff()
            return {"A0": 1.0} if changes[str(self.datetime.date(0))] > 0 else {"A1": 0.5}

    class Length(PortfolioStrategy):
        def decide(self, prices):
            is_rising = len(self) > 1 and prices[len(self) - 1, 0] > prices[-2, 0]
            return {"A0": 1.0} if is_rising else {"A1": 0.5}

    return locals()[variant], {"feed": cerebro.datas[0]} if variant == "Parameter" else {}


SELF_VARIANTS = ["Inline", "Override", "Function", "Mixin", "Stored", "Swallowing", "Clock"]


@pytest.mark.parametrize("variant", SELF_VARIANTS)
def test_backtest_restarts_in_cerebro_however_decide_reaches_a_feed(variant):
    strategy, _ = build_variant(variant, build_user_cerebro(PRICES))
    expected = backtest(build_variant("Length", None)[0], PRICES, cost_bps=5)
    actual = backtest(strategy, PRICES, cost_bps=5)
    assert (expected.engine, actual.engine) == ("array", "backtrader, portfolio broker")
    assert_same_curve(actual.equity, expected.equity)
    with pytest.raises(SettingError, match=r"uses self\.dat.*engine='backtrader'"):
        backtest(strategy, PRICES, engine="array")


@every_broker
@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("variant", [*SELF_VARIANTS, "Closure", "Parameter", "Length"])
def test_decide_sees_current_bar_however_it_reaches_a_feed(variant, preload, broker):
    cerebro = make_cerebro(broker, preload=preload)
    strategy, params = build_variant(variant, cerebro)
    is_rising = (PRICES.close.A0.diff() > 0).astype(float)
    weights = pd.DataFrame({"A0": is_rising, "A1": 0.5 - 0.5 * is_rising})
    equity = run_strategy(cerebro, strategy, **params).analyzers.wealth.equity
    assert_same_curve(equity, backtest("replay", PRICES, weights=weights).equity, 1e-8)


@every_broker
def test_commission_and_parameters_set_in_start_are_followed(broker):
    class Configuring(CWMR):
        def start(self):
            self.broker.setcommission(commission=0.001)
            self.p.allocation, self.p.rebalance, self.p.eps = 0.7, "weekly", 0.01

    expected = backtest(CWMR, PRICES, cost_bps=10, allocation=0.7, rebalance="weekly", eps=0.01)
    equity = run_strategy(make_cerebro(broker), Configuring).analyzers.wealth.equity
    assert_same_curve(equity, expected.equity)


@every_broker
@pytest.mark.parametrize(
    ("callback", "name"),
    [("nextstart", "commission"), ("next", "allocation"), ("next", "eps"), ("start", "assets")],
)
def test_change_that_cannot_be_followed_is_rejected(callback, name, broker):
    def change_setting(self):
        if name == "commission":
            self.broker.setcommission(commission=0.001)
        else:
            setattr(self.p, name, "A0" if name == "assets" else 0.5)

    with pytest.raises(SettingError, match=f"changed .*{name} during the run"):
        run_strategy(make_cerebro(broker), type("Changing", (CWMR,), {callback: change_setting}))


@every_broker
@pytest.mark.parametrize("base", [CRP, BuyAndHold])
def test_withdrawal_is_funded_by_sales(broker, base):
    balances = []

    class Spending(base):
        def next(self):
            balances.append(self.broker.getcash())
            if len(self) % 10 == 5:
                self.broker.add_cash(-8000)

    closes = pd.DataFrame(10.0, PRICES.dates, ["A", "B"])
    cerebro = make_cerebro(broker, Prices(closes, closes))
    strategy = run_strategy(cerebro, Spending, rebalance="yearly", band=0.1)
    assert min(balances) >= 0
    assert cerebro.broker.getvalue() == pytest.approx(100_000 - 6 * 8000)
    assert strategy.analyzers.wealth.get_analysis()["wealth"] == pytest.approx(1)


@every_broker
def test_withdrawal_beyond_equity_depletes_account_and_stops_cerebro(broker):
    class Overspending(CRP):
        def next(self):
            self.broker.add_cash(-30_000)

    with pytest.warns(UserWarning, match="The account was depleted on"):
        strategy = run_strategy(make_cerebro(broker), Overspending)
    assert len(strategy) == 5 and strategy.broker.getvalue() == 0


@every_broker
def test_short_sale_at_market_is_rejected(broker):
    class Hedging(CRP):
        def next(self):
            if len(self) == 5:
                self.order_target_percent(self.data1, -0.3)

    with pytest.raises(SettingError, match="give allow_short=True"):
        run_strategy(make_cerebro(broker), Hedging)


def test_stop_on_closes_alone_fills_at_the_worse_close():
    class Stopping(BuyAndHold):
        def next(self):
            if len(self) == 3:
                self.sell(size=self.position.size, price=98, exectype=bt.Order.Stop)

    closes = pd.DataFrame({"A": [100.0, 100, 100, 80, 80]}, PRICES.dates[:5])
    trades = backtest(Stopping, Prices(closes)).trades
    assert trades.price[trades.shares < 0].tolist() == [80]


def test_allocations_above_one_are_rejected():
    cerebro = build_user_cerebro(PRICES)
    cerebro.addstrategy(CRP, assets="A0,A1")
    with pytest.raises(SettingError, match="sum to 2"):
        run_strategy(cerebro, CRP, assets="A2,A3")


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize(("calls_next", "first_row"), [(True, 4), (False, 34)])
def test_prenext_that_calls_next_trades_before_a_late_listing(calls_next, first_row, preload):
    class Averaging(CRP):
        def __init__(self):
            self.averages = [bt.indicators.SMA(feed, period=5) for feed in self.datas]

        def prenext(self):
            if calls_next:
                self.next()

    closes = PRICES.close.copy()
    closes.iloc[:30, 3] = np.nan
    prices = Prices(closes, PRICES.open.where(closes.notna()))
    equity = run_strategy(
        build_user_cerebro(prices, preload=preload), Averaging
    ).analyzers.wealth.equity
    expected = backtest(CRP, prices, trade_from=prices.dates[first_row + 1])
    assert_same_curve(equity, expected.equity)


@pytest.mark.parametrize("strategy", [CRP, type("Callback", (CRP,), {"next": lambda self: None})])
@pytest.mark.parametrize("coc", [False, True])
def test_portfolio_broker_lists_same_orders_as_backtraders_broker(strategy, coc):
    tables = []
    for broker in (bt.brokers.BackBroker, PortfolioBroker):
        cerebro = make_cerebro(broker)
        cerebro.broker.setcommission(commission=0.001)
        cerebro.broker.set_coc(coc)
        run_strategy(cerebro, strategy, rebalance="weekly")
        fills = ((order, order.executed) for order in cerebro.broker.orders)
        tables.append(
            sorted(
                (
                    fill.dt,
                    order.created.dt,
                    fill.price,
                    fill.size,
                    fill.comm,
                    fill.pnl,
                    fill.value,
                    order.status,
                )
                for order, fill in fills
            )
        )
    assert len(tables[0]) > 40
    np.testing.assert_allclose(*tables, rtol=1e-9, atol=1e-8)


def test_backtest_runs_without_jit():
    code = "import btfolio.research as r; print(r.backtest('cwmr', 'djia', cost_bps=5).wealth)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert float(output) == pytest.approx(backtest("cwmr", "djia", cost_bps=5).wealth)


class LateSeller(CRP):
    """Uses Backtrader for the first time on bar 20, from `decide`."""

    params = dict(first_bar=20)

    def decide(self, prices):
        if len(self) == self.p.first_bar:
            self.close(self.data1)
        return super().decide(prices)


class DeclaredLateSeller(LateSeller):
    requires_cerebro = True


@every_broker
@pytest.mark.parametrize("stdstats", [True, False])
def test_first_use_of_broker_late_in_a_run_equals_declared_use(broker, stdstats):
    orders = []
    for strategy in (LateSeller, DeclaredLateSeller):
        cerebro = make_cerebro(broker, stdstats=stdstats)
        cerebro.broker.setcommission(commission=0.001)
        run_strategy(cerebro, strategy, rebalance=7)
        fills = [order.executed for order in cerebro.broker.orders]
        orders.append(sorted((fill.dt, fill.price, fill.size, fill.comm) for fill in fills))
    assert len(orders[0]) == 9 * 4 + 1
    np.testing.assert_allclose(*orders, rtol=1e-9)


@pytest.mark.parametrize("engine", [None, "backtrader"])
def test_summary_reruns_decide_that_reads_the_broker(engine):
    class Guarded(CWMR):
        def decide(self, prices):
            return super().decide(prices) * (read_equity(self) >= 99_000)

    prices = make_random_prices(bars=120, volatility=0.002)
    expected = backtest(Guarded, prices, cost_bps=10).wealth
    assert expected > backtest(CWMR, prices, cost_bps=10).wealth
    summary = backtest(Guarded, prices, engine=engine).summary()
    assert summary["wealth_at_10_bps"] == pytest.approx(expected)


def test_studies_restart_in_cerebro():
    class FromFeed(PortfolioStrategy):
        params = dict(lag=1)

        def decide(self, prices):
            close = self.data0.close
            is_rising = len(prices) > 30 and close[0] > close[-self.p.lag]
            return {"A0": 1.0} if is_rising else {"A1": 0.5}

    class FromPrices(FromFeed):
        def decide(self, prices):
            is_rising = len(prices) > 30 and prices[-1, 0] > prices[-1 - self.p.lag, 0]
            return {"A0": 1.0} if is_rising else {"A1": 0.5}

    grid, strategies = {"lag": [1, 3]}, (FromFeed, FromPrices)
    np.testing.assert_allclose(*compare(strategies, PRICES, workers=1).wealth)
    np.testing.assert_allclose(*(sweep(cls, PRICES, grid, workers=1).wealth for cls in strategies))
    np.testing.assert_allclose(*(run_seeds(cls, PRICES, seeds=2).wealth for cls in strategies))
    walks = (walk_forward(cls, PRICES, grid, train=20, test=20, workers=1) for cls in strategies)
    np.testing.assert_allclose(*(walk.wealth for walk in walks))
    check_look_ahead(FromFeed, PRICES, cuts=2)


class Smoothing(PortfolioStrategy):
    """A pure rule with state in `__init__`, in a class attribute and in a bound method."""

    replay = 5
    call_count = 0

    def __init__(self):
        self.history = []
        self.record = self.append_return

    def append_return(self, prices):
        self.history = [*self.history, prices[-1, 0] / prices[0, 0]]

    def decide(self, prices):
        self.call_count += 1
        self.record(prices)
        exposure = 1 / (1 + np.mean(self.history) + 0.01 * self.call_count + 0.01 * len(self))
        return np.full(prices.shape[1], exposure / prices.shape[1])


@every_broker
@pytest.mark.parametrize("preload", [True, False])
def test_pure_rule_restarts_on_the_users_object_as_on_the_array_engine(broker, preload):
    prices = make_ragged_prices(opens=True)
    expected = backtest(Smoothing, prices)
    finished = run_strategy(make_cerebro(broker, prices, preload=preload), Smoothing)
    assert expected.rule.call_count < len(prices.dates) - 5
    assert finished.call_count == expected.rule.call_count
    assert finished.data0 is finished.datas[0]
    assert_same_curve(finished.analyzers.wealth.equity, expected.equity)


class FeedLearner(PortfolioStrategy):
    def get_initial_weights(self, market):
        return np.array([0, 0.5, 0, 0])

    def learn(self, bars, weights, hold):
        weights[:] = [1, 0, 0, 0] if "A0" in get_weights(self.data0) else [0, 0.5, 0, 0]


@pytest.mark.parametrize("engine", [None, "backtrader"])
def test_learn_never_reads_feeds_ahead_of_cerebro(engine):
    expected = backtest(build_variant("Length", None)[0], PRICES)
    assert_same_curve(backtest(FeedLearner, PRICES, engine=engine).equity, expected.equity)
    with pytest.raises(CerebroRequiredError, match="Set requires_cerebro = True"):
        run_strategy(build_user_cerebro(PRICES), FeedLearner)
    declared = type("Declared", (FeedLearner,), {"requires_cerebro": True})
    finished = run_strategy(build_user_cerebro(PRICES), declared)
    assert_same_curve(finished.analyzers.wealth.equity, expected.equity)


@pytest.mark.parametrize("engine", ["array", "backtrader"])
def test_parameters_set_in_init_are_followed_and_later_changes_are_rejected(engine):
    class Configuring(EG):
        def __init__(self):
            self.p.eta, self.p.rebalance, self.p.max_weight = 5.0, 3, 0.3

    class Adapting(EG):
        def decide(self, prices):
            self.p.eta = 0.1 * len(prices)
            return super().decide(prices)

    expected = backtest(EG, PRICES, eta=5.0, rebalance=3, max_weight=0.3)
    assert_same_curve(backtest(Configuring, PRICES, engine=engine).equity, expected.equity)
    with pytest.raises(SettingError, match="changed eta during the run"):
        backtest(Adapting, PRICES, engine=engine)


def test_state_of_the_algorithm_is_changed_through_rule():
    class Concentrated(EG):
        def prepare(self, market):
            self.rule.portfolio[:] = [0.7, 0.1, 0.1, 0.1]

    class Shadowing(EG):
        def prepare(self, market):
            self.portfolio = np.array([0.7, 0.1, 0.1, 0.1])

    class ShadowingLater(EG):
        def decide(self, prices):
            self.portfolio = np.array([0.7, 0.1, 0.1, 0.1])
            return super().decide(prices)

    assert backtest(Concentrated, PRICES).wealth != backtest(EG, PRICES).wealth
    for strategy in (Shadowing, ShadowingLater):
        with pytest.raises(RuleError, match=r"Set self\.rule\.portfolio"):
            backtest(strategy, PRICES)


def test_override_of_an_algorithms_method_needs_a_rule_class():
    def hold_first_asset(self, returns, ends, initial_weights, portfolios):
        portfolios[:, 0] = 1

    misplaced = type("Misplaced", (Momentum,), {"solve_windows": hold_first_asset})
    with pytest.raises(
        SettingError, match="overrides solve_windows, which belongs to MomentumRule"
    ):
        backtest(misplaced, PRICES, window=5, skip=0)
    rule_class = type("FirstRule", (Momentum.rule_class,), {"solve_windows": hold_first_asset})
    strategy = type("First", (Momentum,), {"rule_class": rule_class})
    assert (backtest(strategy, PRICES, window=5, skip=0).weights.A0 > 0.999).iloc[1:].all()


def test_late_use_of_broker_changes_no_earlier_decision():
    class LateReader(Smoothing):
        def decide(self, prices):
            if len(prices) == 50:
                self.broker.getvalue()
            return super().decide(prices)

    prices = make_ragged_prices(opens=True)
    result = backtest(LateReader, prices)
    pd.testing.assert_frame_equal(result.weights[:50], backtest(Smoothing, prices).weights[:50])
    finished = run_strategy(build_user_cerebro(prices), LateReader)
    assert_same_curve(finished.analyzers.wealth.equity, result.equity)


def test_prepare_may_use_feeds_in_a_class_with_decide_and_a_warm_up():
    class ByName(PortfolioStrategy):
        warm_up = 2

        def prepare(self, market):
            self.feed = self.getdatabyname("A0")

        def decide(self, prices):
            return get_weights(self.feed)

    expected = backtest(build_variant("Length", None)[0], PRICES, trade_from=PRICES.dates[2])
    finished = run_strategy(build_user_cerebro(PRICES), ByName)
    assert_same_curve(finished.analyzers.wealth.equity, expected.equity)


def test_look_ahead_check_runs_in_cerebro_despite_a_late_listing():
    class Reading(CRP):
        def next(self):
            pass

    class Peeking(Reading):
        def decide(self, prices):
            return super().decide(prices) * (self.data0.buflen() % 2)

    prices = make_ragged_prices(opens=True)
    check_look_ahead(Reading, prices, cuts=3)
    with pytest.raises(RuleError, match="looks ahead"):
        check_look_ahead(Peeking, prices, cuts=4)


def test_next_reads_the_rules_state_on_a_paper_account(tmp_path):
    means = []

    class Reading(CWMR):
        def next(self):
            means.append(self.rule.mean.copy())

    cerebro = build_user_cerebro(PRICES)
    cerebro.broker = LocalBroker(tmp_path / "account.db")
    run_strategy(cerebro, Reading)
    assert len(means) == len(PRICES.dates)
    np.testing.assert_allclose(means[-1], backtest(CWMR, PRICES).rule.mean, atol=1e-12)
