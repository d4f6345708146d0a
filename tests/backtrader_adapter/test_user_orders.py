"""User-submitted orders and rebalances share one position per asset."""

import backtrader as bt
import numpy as np
import pytest
from markets import (
    assert_same_curve,
    build_user_cerebro,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.brokers import PortfolioBroker
from btfolio.research import backtest
from btfolio.strategies import CRP, CWMR


class RandomOrders(CWMR):
    """Sends seeded orders of every kind, and checks the account on each bar."""

    def __init__(self):
        self.random, self.fills, self.margin_rejections = np.random.default_rng(self.p.seed), [], 0

    def notify_order(self, order):
        self.fills += [
            (order.data._name, execution.size, execution.price)
            for execution in order.executed.iterpending()
        ]
        self.margin_rejections += order.status == order.Margin and "cash_needed" in order.info

    def next(self):
        assert self.broker.getcash() >= 0
        for feed in (feed for feed in self.datas if len(feed)):
            position, close = self.getposition(feed).size, feed.close[0]
            assert position >= 0
            kind = self.random.integers(24) if len(self) > 5 else None
            if kind in (0, 1):
                self.close(feed)
            if kind in (1, 2):
                self.sell(feed, position, close * 0.98, exectype=bt.Order.Stop)
            if kind == 3:
                self.sell(feed, 2 * position, close * 1.02, exectype=bt.Order.Limit)
            if kind == 4:
                self.sell(feed, position, exectype=bt.Order.StopTrail, trailpercent=0.03)
            if kind == 5:
                self.buy(feed, 2000 / close, close * 0.99, exectype=bt.Order.Limit)
            if kind == 6:
                self.order_target_percent(feed, 0.3)
            if kind == 7:
                bracket_prices = {
                    "price": close,
                    "stopprice": close * 0.97,
                    "limitprice": close * 1.03,
                }
                self.buy_bracket(feed, 1000 / close, **bracket_prices)

    prenext = next


@pytest.mark.parametrize("seed", range(12))
def test_random_orders_never_short_or_overdraw(seed):
    prices = (make_ragged_prices if seed % 2 else make_random_prices)(seed=seed, opens=True)
    options = {"seed": seed, "allocation": 0.8 if seed % 3 else 1, "lot": 1 if seed % 4 else None}
    finished = []
    for broker in (bt.brokers.BackBroker, PortfolioBroker):
        cerebro = build_user_cerebro(prices, preload=seed % 5 > 0)
        cerebro.broker = broker(cash=100_000, coc=seed > 7)
        cerebro.broker.setcommission(commission=0.001)
        finished.append(strategy := run_strategy(cerebro, RandomOrders, **options))
        names, sizes, fill_prices = map(np.array, zip(*strategy.fills, strict=True))
        cash = 100_000 - sizes @ fill_prices - 0.001 * np.abs(sizes) @ fill_prices
        assert cerebro.broker.getcash() == pytest.approx(cash, abs=1e-5)
        assert min(sizes[names == name].cumsum().min() for name in set(names)) > -1e-9
        assert strategy.margin_rejections == 0
    assert_same_curve(
        *(strategy_run.analyzers.wealth.equity for strategy_run in finished), tolerance=1e-8
    )


@pytest.mark.parametrize("broker", ["portfolio", "stock"])
def test_rebalance_skips_asset_with_pending_close(broker):
    class Closing(CRP):
        def next(self):
            if len(self) == 10:
                self.close("A2")

    prices = make_random_prices(opens=True)
    result = backtest(Closing, prices, broker=broker)
    trades = result.trades.query("asset == 'A2'").set_index("fill_date")
    position = trades.shares.cumsum()
    assert position[prices.dates[10]] == 0 < position[prices.dates[11]]
    assert trades.price[prices.dates[10]] == prices.open.A2.iloc[10]
    assert result.rejected_orders == 0


@pytest.mark.parametrize("fill", ["open", "close"])
def test_resting_stop_sells_position_remaining_after_rebalances(fill):
    class Stopped(CRP):
        def next(self):
            if len(self) == 2:
                self.sell("A0", 1e6, trigger_price, exectype=bt.Order.Stop)

    prices = make_random_prices(opens=True, seed=2)
    trigger_price = prices.low.A0.iloc[:25].min()
    trigger_date = (trigger_price >= prices.low.A0).idxmax()
    assert trigger_date > prices.dates[3]
    result = backtest(Stopped, prices, fill=fill)
    trades = result.trades.query("asset == 'A0'").reset_index()
    stop_index = (trades.shares.cumsum().abs() < 1e-9).idxmax()
    assert trades.fill_date[stop_index] == trigger_date
    assert trades.price[stop_index] == pytest.approx(
        min(trigger_price, prices.open.A0[trigger_date])
    )
    is_before_trigger = prices.dates < trigger_date
    assert_same_curve(
        result.equity[is_before_trigger], backtest(CRP, prices, fill=fill).equity[is_before_trigger]
    )
    wealth_at_10_bps = backtest(Stopped, prices, fill=fill, cost_bps=10).wealth
    assert result.summary()["wealth_at_10_bps"] == pytest.approx(wealth_at_10_bps)


def test_rebalance_reserves_cash_for_resting_buy():
    class LimitBuyer(CRP):
        def nextstart(self):
            self.bid = self.buy(self.data0, 100, trigger_price, exectype=bt.Order.Limit)

    prices = make_random_prices(opens=True, seed=2)
    trigger_price = prices.low.A0.iloc[:25].min()
    finished = run_strategy(build_user_cerebro(prices), LimitBuyer, assets="A1,A2")
    assert finished.bid.status == bt.Order.Completed


def test_orders_from_next_open_give_same_equity_on_both_brokers():
    class AtTheOpen(CRP):
        def next_open(self):
            if len(self) % 7 == 0:
                self.close(self.data1)

        def next(self):
            assert self.getposition(self.data1).size >= 0

    curves = []
    for broker in (PortfolioBroker, bt.brokers.BackBroker):
        cerebro = build_user_cerebro(make_random_prices(opens=True), cheat_on_open=True)
        cerebro.broker = broker(cash=100_000)
        curves.append(run_strategy(cerebro, AtTheOpen).analyzers.wealth.equity)
    assert_same_curve(*curves)


def test_unfillable_order_does_not_delay_delisting():
    class ClosesAfterDelisting(CRP):
        def next(self):
            if len(self) == 35:
                self.close("A2")

    prices = make_ragged_prices(opens=True)
    assert_same_curve(backtest(ClosesAfterDelisting, prices).equity, backtest(CRP, prices).equity)
