"""Analyzers, observers and callbacks get the same data from PortfolioBroker and BackBroker."""

import io

import backtrader as bt
import numpy as np
import pytest
from markets import assert_same_curve, make_ragged_prices, make_random_prices, run_strategy

from btfolio.analyzers import CostsPaid, Drawdown, MarketTest, Sharpe, Turnover
from btfolio.brokers import PortfolioBroker, ProportionalCommission
from btfolio.errors import SettingError
from btfolio.feeds import add_feeds
from btfolio.strategies import CWMR


def run_on_both_brokers(configure=lambda cerebro: None, strategy=CWMR, prices=None, **settings):
    strategies = []
    for broker in (PortfolioBroker, bt.brokers.BackBroker):
        cerebro = bt.Cerebro(**settings)
        add_feeds(cerebro, prices or make_random_prices(opens=True))
        cerebro.broker = broker()
        cerebro.broker.addcommissioninfo(ProportionalCommission(bps=10))
        configure(cerebro)
        strategies.append(run_strategy(cerebro, strategy))
    portfolio_run, stock_run = strategies
    assert_same_curve(portfolio_run.analyzers.wealth.equity, stock_run.analyzers.wealth.equity)
    return portfolio_run, stock_run


def flatten_numbers(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [number for part in value for number in flatten_numbers(part)]
    return [value] if isinstance(value, int | float) else []


def test_default_cerebro_and_btfolio_analyzers_need_no_orders():
    def configure_cerebro(cerebro):
        for analyzer in (Sharpe, Drawdown, Turnover, CostsPaid, MarketTest):
            cerebro.addanalyzer(analyzer)

    portfolio_run, stock_run = run_on_both_brokers(configure_cerebro)
    assert portfolio_run.broker.orders_because is None
    assert not portfolio_run._orders
    for portfolio_item, stock_item in zip(
        portfolio_run.analyzers, stock_run.analyzers, strict=True
    ):
        assert flatten_numbers(portfolio_item.get_analysis()) == pytest.approx(
            flatten_numbers(stock_item.get_analysis())
        )


def get_key_structure(value):
    if isinstance(value, dict):
        return [(key, get_key_structure(part)) for key, part in value.items()]
    return (
        [get_key_structure(part) for part in value]
        if isinstance(value, list)
        else isinstance(value, str) and value
    )


TRADE_ANALYZERS = ["TradeAnalyzer", "Transactions", "SQN", "PyFolio"]
VALUE_ANALYZERS = (
    "PositionsValue GrossLeverage TimeReturn DrawDown Returns AnnualReturn VWR TimeDrawDown"
)


@pytest.mark.parametrize(
    "names", [*TRADE_ANALYZERS, *VALUE_ANALYZERS.split(), " ".join(TRADE_ANALYZERS)]
)
@pytest.mark.parametrize("settings", [{}, {"quicknotify": True}, {"preload": False}], ids=str)
def test_stock_analyzers_match_back_broker_without_orders(names, settings):
    def configure_cerebro(cerebro):
        for name in names.split():
            cerebro.addanalyzer(getattr(bt.analyzers, name))

    prices = make_ragged_prices(opens=True) if "TradeAnalyzer" in names else None
    portfolio_run, stock_run = run_on_both_brokers(configure_cerebro, prices=prices, **settings)
    assert portfolio_run.broker.orders_because is None
    for portfolio_item, stock_item in zip(
        portfolio_run.analyzers[:-1], stock_run.analyzers, strict=False
    ):
        expected = flatten_numbers(stock_item.get_analysis())
        assert expected
        assert flatten_numbers(portfolio_item.get_analysis()) == pytest.approx(expected, abs=1e-6)
        assert get_key_structure(portfolio_item.get_analysis()) == get_key_structure(
            stock_item.get_analysis()
        )


@pytest.mark.parametrize("settings", [{}, {"quicknotify": True}, {"runonce": False}], ids=str)
@pytest.mark.parametrize(("opens", "coc"), [(True, False), (True, True), (False, False)])
def test_orders_and_trades_are_notified_as_on_backtraders_broker(settings, opens, coc):
    class RecordingStrategy(CWMR):
        def __init__(self):
            self.notifications, self.amounts = [], []

        def notify_order(self, order):
            attributes = (
                order.getstatusname(),
                order.getordername(),
                order.created.dt,
                order.executed.dt,
            )
            self.notifications.append((len(self), order.data._name, order.isbuy(), *attributes))
            self.amounts += flatten_numbers(
                [vars(order.executed), *map(vars, order.executed.iterpending())]
            )

        def notify_trade(self, trade):
            self.notifications.append(
                (len(self), trade.data._name, trade.status, trade.dtopen, trade.barlen)
            )
            self.amounts += [trade.size, trade.price, trade.pnl, trade.pnlcomm, trade.value]

    def configure_cerebro(cerebro):
        cerebro.broker.set_coc(coc)
        cerebro.addanalyzer(CostsPaid)

    portfolio_run, stock_run = run_on_both_brokers(
        configure_cerebro, RecordingStrategy, make_ragged_prices(opens=opens), **settings
    )
    assert portfolio_run.broker.orders_because is None
    assert portfolio_run.notifications == stock_run.notifications
    assert len(portfolio_run.notifications) > 200
    assert portfolio_run.amounts == pytest.approx(stock_run.amounts, abs=1e-6)
    assert portfolio_run.analyzers[0].get_analysis() == pytest.approx(
        stock_run.analyzers[0].get_analysis()
    )


def test_trade_history_matches_back_broker():
    def get_trade_history(strategy):
        trades = [trade for feed in strategy.datas for trade in strategy._trades[feed][0]]
        return [[e.status.dt, e.status.pnlcomm, e.event.size] for t in trades for e in t.history]

    portfolio_run, stock_run = run_on_both_brokers(tradehistory=True)
    assert len(get_trade_history(portfolio_run)) > 60
    np.testing.assert_allclose(
        get_trade_history(portfolio_run), get_trade_history(stock_run), rtol=1e-12, atol=1e-6
    )


@pytest.mark.parametrize(
    "settings", [{}, {"oldtrades": True, "oldbuysell": True}, {"runonce": False}]
)
def test_default_observer_lines_match_back_broker(settings):
    class StrategyWithCallback(CWMR):
        def next(self):
            """With a callback of the user's, Backtrader runs its observers itself."""

    _, stock_run = run_on_both_brokers(strategy=StrategyWithCallback, **settings)
    for portfolio_run in run_on_both_brokers(**settings):
        for portfolio_item, stock_item in zip(
            portfolio_run.getobservers(), stock_run.getobservers(), strict=True
        ):
            for line, expected in zip(portfolio_item.lines, stock_item.lines, strict=True):
                values = expected.plot(size=60)
                assert np.isfinite(values).any()
                np.testing.assert_allclose(line.plot(size=60), values, atol=1e-6)


def test_getposition_matches_back_broker():
    portfolio_run, stock_run = run_on_both_brokers(prices=make_ragged_prices(opens=True))
    for portfolio_item, stock_item in zip(portfolio_run.datas, stock_run.datas, strict=True):
        assert portfolio_run.getposition(portfolio_item).size == pytest.approx(
            stock_run.getposition(stock_item).size
        )
        assert portfolio_run.getposition(portfolio_item).price == pytest.approx(
            stock_run.getposition(stock_item).price
        )


def test_plain_strategy_matches_back_broker():
    portfolio_run, _ = run_on_both_brokers(
        strategy=bt.strategies.MA_CrossOver, prices=make_random_prices(1, 300, opens=True)
    )
    assert portfolio_run.broker.getvalue() != portfolio_run.broker.startingcash


def test_csv_writer_output_matches_back_broker():
    outputs = []

    def configure_cerebro(cerebro):
        outputs.append(io.StringIO())
        cerebro.addwriter(bt.WriterFile, csv=True, out=outputs[-1])

    run_on_both_brokers(configure_cerebro)
    assert outputs[0].getvalue() == outputs[1].getvalue()


def test_order_from_analyzer_is_rejected_with_hint():
    class OrderingAnalyzer(bt.Analyzer):
        def next(self):
            self.strategy.buy(size=1)

    with pytest.raises(SettingError, match="orders=True"):
        run_on_both_brokers(lambda cerebro: cerebro.addanalyzer(OrderingAnalyzer))


def test_fast_path_orders_match_backtrader_orders():
    class StrategyWithCallback(CWMR):
        def next(self):
            """With a callback of the user's, orders go through `buy` and `sell`."""

    def describe_order(order):
        params = {name: getattr(order, name) for name in order.params._getkeys()}
        del params["owner"], params["data"]
        parts = [vars(order.created), vars(order.executed), vars(order.executed[0])]
        attributes = [
            order.data._name,
            order.getstatusname(),
            order.p.size,
            order.alive(),
            order.plen,
        ]
        return (
            params,
            attributes,
            [{k: v for k, v in part.items() if v and k != "exbits"} for part in parts],
        )

    fast_path_orders, standard_orders = (
        run_on_both_brokers(strategy=strategy)[1].broker.orders
        for strategy in (CWMR, StrategyWithCallback)
    )
    assert len(fast_path_orders) > 60
    assert list(map(describe_order, fast_path_orders)) == list(map(describe_order, standard_orders))
    assert "Completed" in str(fast_path_orders[0])
