"""User code in the Cerebro run of a paper account."""

import backtrader as bt
import numpy as np
import pytest
from markets import build_user_cerebro, make_random_prices, run_strategy
from paper_accounts import dump_account, make_venue_broker, run_step, slice_through_row

from btfolio.errors import SettingError
from btfolio.paper import LocalBroker, account_status
from btfolio.research import backtest
from btfolio.strategies import CRP, TCO, Blend, BuyAndHold, PortfolioStrategy

PRICES = make_random_prices(3, 24, opens=True)
STEP_ROWS = (10, 11, 15, 16)


def add_logging(strategy):
    class Logging(strategy):
        name = strategy.name

        def next(self):
            self.last_value = self.broker.getvalue()

    return Logging


def exclude_first_asset(strategy):
    strategy.leave_out("A0" if len(strategy) > 12 else [])


class Excluding(CRP):
    def next(self):
        exclude_first_asset(self)


def assert_same_records(account, expected_account):
    status, expected = (account_status(path, 1000) for path in (account, expected_account))
    for key in ("history", "targets", "positions"):
        assert status[key] == pytest.approx(expected[key], rel=1e-12)
    assert status["backtest"]["gap"] == pytest.approx(expected["backtest"]["gap"], abs=1e-12)


@pytest.mark.parametrize(
    ("strategy", "params"), [(CRP, {"band": 0.01}), (TCO, {}), (BuyAndHold, {}), (Blend, {})]
)
def test_logging_subclass_trades_like_its_base_class(tmp_path, strategy, params):
    for name, cls in (("base", strategy), ("logging", add_logging(strategy))):
        for row in STEP_ROWS:
            run_step(tmp_path / name, slice_through_row(PRICES, row), cls, **params)
    assert_same_records(tmp_path / "logging", tmp_path / "base")


def test_logging_subclass_trades_near_close(alpaca, account):
    strategy = add_logging(CRP)
    for row in (20, 21):
        alpaca.set_time(row, "15:50")
        prices = slice_through_row(alpaca.prices, row - 1)
        assert run_step(make_venue_broker(alpaca, account), prices, strategy, fill="close").fills
    with pytest.raises(SettingError, match="calls leave_out"):
        run_step(make_venue_broker(alpaca, account), prices, Excluding, fill="close")
    assert alpaca.get_weights() == pytest.approx(dict.fromkeys(prices.assets, 0.25), abs=1e-3)


def test_decide_runs_once_per_bar_with_feeds_and_broker_at_that_bar(account):
    calls = []

    class Recording(PortfolioStrategy):
        def decide(self, prices, context):
            calls.append((len(prices), len(cerebro.datas[0]), cerebro.broker.getvalue()))
            return [0.5, 0.3, 0.2]

    for row in STEP_ROWS[:3]:
        calls.clear()
        cerebro = build_user_cerebro(slice_through_row(PRICES, row))
        cerebro.broker = LocalBroker(account)
        run_strategy(cerebro, Recording)
    bar_counts, feed_lengths, values = zip(*calls, strict=True)
    assert bar_counts == feed_lengths == tuple(range(bar_counts[0], 17))
    np.testing.assert_allclose(values[-6:], list(account_status(account)["history"].values()))


def test_analyzers_receive_value_after_step_at_venue(alpaca, account):
    for row in (20, 21):
        alpaca.set_time(row)
        cerebro = build_user_cerebro(slice_through_row(alpaca.prices, row - 1))
        cerebro.broker = make_venue_broker(alpaca, account)
        strategy = run_strategy(cerebro, add_logging(CRP))
    assert strategy.analyzers.wealth.equity.iloc[-1] == account_status(account)["equity"]


def test_leave_out_called_through_function_matches_backtest(account):
    class ExcludingInline(CRP):
        def next(self):
            self.leave_out("A0" if len(self) > 12 else [])

    for row in range(10, 16):
        run_step(account, slice_through_row(PRICES, row), Excluding)
    status = account_status(account)
    expected = backtest(ExcludingInline, slice_through_row(PRICES, 15), trade_from=PRICES.dates[11])
    np.testing.assert_allclose(list(status["history"].values()), expected.equity, rtol=1e-9)
    assert "A0" not in status["positions"]


def test_leave_out_with_band_is_rejected_before_creating_file(account):
    with pytest.raises(SettingError, match="no band"):
        run_step(account, PRICES, Excluding, band=0.1)
    assert not list(account.parent.iterdir())


def test_own_order_on_newest_bar_leaves_account_unchanged(account):
    class Ordering(CRP):
        def next(self):
            if len(self) == 12:
                bt.Strategy.buy(self, size=1)

    run_step(account, slice_through_row(PRICES, 10), Ordering)
    expected = dump_account(account)
    with pytest.raises(SettingError, match="own orders"):
        run_step(account, slice_through_row(PRICES, 11), Ordering)
    assert dump_account(account) == expected


def test_commission_set_in_start_is_charged(account):
    class Charging(CRP):
        def start(self):
            self.broker.setcommission(commission=0.001)

    for row in (10, 11):
        run_step(account, slice_through_row(PRICES, row), Charging)
    assert account_status(account)["costs_paid"] == pytest.approx(100, rel=0.01)
