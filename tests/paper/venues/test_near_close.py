"""Trading shortly before the close, when the fake venue quotes the day's closing price."""

from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from paper_accounts import make_venue_broker, run_paper_command, run_step, slice_through_row

from btfolio.errors import SettingError
from btfolio.paper import AccountError, account_status
from btfolio.research import backtest
from btfolio.strategies import CRP, CWMR, TCO, PortfolioStrategy

CLOSE_FILL = {"fill": "close"}


@pytest.fixture
def trade_near_close(trade):
    return partial(trade, time_of_day="15:50", params=CLOSE_FILL)


@pytest.mark.parametrize("strategy", [CWMR, TCO])
def test_near_close_trading_matches_close_fill_backtest(alpaca, account, strategy):
    prices = alpaca.prices
    for row in range(20, 30):
        alpaca.set_time(row, "15:50")
        step_result = run_step(
            make_venue_broker(alpaca, account),
            slice_through_row(prices, row - 1),
            strategy,
            **CLOSE_FILL,
        )
        assert step_result.date == alpaca.day
        assert step_result.new_bars == 1
        assert not step_result.notes
    result = backtest(
        strategy,
        slice_through_row(prices, 29),
        trade_from=prices.dates[21],
        commission="alpaca",
        **CLOSE_FILL,
    )
    assert float(alpaca.get_equity()) == pytest.approx(result.equity.iloc[-1], rel=2e-4)
    comparison = account_status(account)["backtest"]
    assert comparison["account_wealth"] == pytest.approx(comparison["wealth"], rel=2e-4)


def test_replay_uses_stored_decision_quotes(venue, trade_near_close):
    observed_prices = []

    class RecordingStrategy(PortfolioStrategy):
        def decide(self, prices):
            observed_prices.append(prices[:, 0].copy())
            return np.full(4, 0.25)

    quotes = []
    for row, error in ((20, 1.02), (21, 0.97), (23, 1.01)):
        venue.scale["A0"], prices = error, venue.prices
        if row == 23:  # the history has since been adjusted for a dividend
            prices = replace(prices, close=prices.close * [0.99, 1, 1, 1])
        trade_near_close(row, strategy=RecordingStrategy, prices=prices)
        quotes.append(float(venue.get_price("A0")))
    closes = venue.prices.close.A0.to_numpy()
    expected = [closes[19] * 0.99, quotes[0] * 0.99, quotes[1] * 0.99, closes[22] * 0.99, quotes[2]]
    np.testing.assert_allclose(max(observed_prices, key=len)[19:], expected)


def test_no_orders_are_sent_outside_decision_window(venue, account, trade_near_close):
    for time_of_day in ("09:45", "15:20"):
        step_result = trade_near_close(20, time_of_day=time_of_day)
        assert "2020-01-29 from 15:30 to 15:58" in step_result.notes[0]
        assert not step_result.needs_attention
    assert not venue.orders
    assert account.exists()
    assert len(trade_near_close(20).fills) == 4
    for time_of_day in ("15:55", "16:05", "17:00"):
        assert not trade_near_close(20, time_of_day=time_of_day).needs_attention
    assert not trade_near_close(21, time_of_day="12:50").needs_attention
    assert len(venue.orders) == 4
    assert account_status(account)["date"] == "2020-01-29"


@pytest.mark.parametrize("time_of_day", ["15:59", "16:05", "18:00"])
def test_missed_window_trades_nothing_and_alerts_once(
    venue, account, trade_near_close, time_of_day
):
    trade_near_close(20)
    step_result = trade_near_close(21, time_of_day=time_of_day)
    assert step_result.needs_attention
    assert "No step ran in the decision window on 2020-01-30" in step_result.notes[0]
    assert not trade_near_close(22, time_of_day="12:50").needs_attention
    assert len(venue.orders) == 4
    assert trade_near_close(22).new_bars == 2


def test_early_close_moves_decision_window(venue, account, trade_near_close):
    dates = pd.bdate_range(end="2024-11-27", periods=21).append(pd.DatetimeIndex(["2024-11-29"]))
    venue.prices = replace(
        venue.prices, **{f: t[:22].set_axis(dates) for f, t in venue.prices.tables().items()}
    )
    venue.early_closes = {"2024-11-29": "13:00"}
    assert not trade_near_close(20, time_of_day="12:50").fills
    assert trade_near_close(20).fills
    assert trade_near_close(21, time_of_day="12:50").new_bars == 1
    assert not trade_near_close(21).needs_attention


def test_stale_quotes_stop_step(venue, account, trade_near_close):
    trade_near_close(20)
    venue.quote_age = {"A1": 6}
    with pytest.raises(
        AccountError, match=r"no quote from the last 5 minutes for A1.*--allow-missing"
    ):
        trade_near_close(21)
    assert len(venue.orders) == 4
    traded = {fill.asset for fill in trade_near_close(21, allow_missing=True).fills}
    assert traded
    assert "A1" not in traded


def test_delayed_quotes_are_rejected_as_stale(ibkr, account):
    ibkr.subscribed, file = False, account.with_name("prices.csv")
    ibkr.prices.close[:20].to_csv(file)
    ibkr.set_time(20, "15:50")
    options = f"--broker ibkr --port {ibkr.settings['port']} --strategy crp --fill close"
    with pytest.raises(AccountError, match="Live market data is required"):
        run_paper_command("step", "--account", account, "--data", file, *options.split())
    ibkr.subscribed = True
    assert len(run_paper_command("step", "--account", account, "--json")["fills"]) == 4
    assert "trading near the close" in run_paper_command("status", "--account", account)


def test_no_order_is_sent_after_close(venue, account, trade_near_close):
    venue.seconds_per_order = 90
    step_result = trade_near_close(20, time_of_day="15:57")
    assert step_result.needs_attention
    assert len(venue.orders) == 2
    venue.seconds_per_order = 0
    trade_near_close(21)
    assert venue.get_weights() == pytest.approx(dict.fromkeys(venue.prices.assets, 0.25), abs=0.012)


def test_orders_open_at_close_are_cancelled(venue, trade_near_close):
    venue.fill_fraction = Decimal(0)
    trade_near_close(20, wait=0)
    assert {order.status for order in trade_near_close(20, time_of_day="16:05").fills} == {
        "canceled"
    }


def test_split_only_in_quotes_is_not_treated_as_price_drop(venue, account, trade_near_close):
    trade_near_close(20, strategy=CWMR), trade_near_close(21, strategy=CWMR)
    symbol = max(venue.get_weights(), key=venue.get_weights().get)
    venue.apply_split(symbol, 4)
    trade_near_close(22, strategy=CWMR)
    result = backtest(CWMR, venue.prices, trade_from=venue.prices.dates[21], **CLOSE_FILL)
    targets = pd.Series(account_status(account)["targets"]).reindex(venue.prices.assets).fillna(0)
    np.testing.assert_allclose(targets, result.weights.iloc[2], atol=1e-3)


def test_strategies_needing_more_than_quotes_are_rejected(trade_near_close, trade):
    class NeedsHigh(CRP):
        needs_fields = ("high",)

    for settings, message in [
        (dict(strategy=NeedsHigh), "needs high"),
        (dict(params=CLOSE_FILL | {"observe": "A3"}), "observes prices"),
        (dict(params={"fill": "open"}), "leave out fill"),
    ]:
        with pytest.raises(SettingError, match=message):
            trade_near_close(20, **settings)


def test_context_has_past_volumes_and_repeats_the_last_for_the_quoted_bar(venue, trade_near_close):
    observed_volumes = []

    class RecordingStrategy(PortfolioStrategy):
        def decide(self, prices, context):
            observed_volumes.append(context.volume[:, 0].copy())
            return np.full(4, 0.25)

    trade_near_close(20, strategy=RecordingStrategy)
    volumes = venue.prices.volume.A0.to_numpy()
    np.testing.assert_array_equal(observed_volumes[-1], [*volumes[:20], volumes[19]])
