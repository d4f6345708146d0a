"""Holidays, halts, listings and delistings, checked against closed-form values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    build_user_cerebro,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.backtrader_adapter.strategy import RunNote
from btfolio.errors import DataError
from btfolio.feeds import Prices, load_prices
from btfolio.research import backtest, check_look_ahead
from btfolio.strategies import CRP, PortfolioStrategy

CASES = Path(__file__).with_name("cases")
GAP = np.nan
parametrize_paths = pytest.mark.parametrize("path", ENGINE_OPTIONS)
parametrize_fills = pytest.mark.parametrize("fill", ["close", "open", "next-close"])


def make_closes(frequency="B", **closes):
    bars = len(next(iter(closes.values())))
    return pd.DataFrame(closes, pd.date_range("2024-01-01", periods=bars, freq=frequency))


def get_delisting_notes(result):
    return [note for note in result.notes if note.startswith("Delisted")]


@parametrize_paths
def test_holiday_week_causes_no_sale(path):
    result = backtest("market", CASES / "gap-sold-as-delisting", fill="close", **path)
    assert result.wealth == pytest.approx(1.30)
    assert len(result.trades) == 2
    assert not get_delisting_notes(result)


@parametrize_paths
@pytest.mark.parametrize("halt", [10, 30, 250])
def test_halted_asset_incurs_full_loss(path, halt):
    close = make_closes(A=[10.0] * (halt + 6), B=[10, 10, 10, *[GAP] * halt, 4, 4, 4])
    for strategy in ("market", "crp"):
        assert backtest(strategy, close, **path).wealth == pytest.approx(0.7)


@parametrize_paths
def test_monthly_priced_fund_stays_in_daily_universe(path):
    close = make_random_prices(2, 300).close
    close.loc[close.index.to_period("M").duplicated(), "A1"] = GAP
    result = backtest("market", close[: close.A1.last_valid_index()], fill="close", **path)
    assert result.wealth == pytest.approx((close.dropna().iloc[-1] / close.iloc[0]).mean())
    # Once its interval is known, it stays in the universe between its prices.
    assert (backtest("crp", close, fill="close", **path).weights.A1["2020-02-03":] == 0.5).all()


def test_hourly_stock_stays_in_universe_with_continuous_asset():
    close = make_random_prices(2, 24 * 15).close
    close.index = pd.date_range("2024-01-01 10:00", periods=len(close), freq="h")
    close.loc[(close.index.day_of_week > 4) | ~close.index.hour.isin(range(10, 17)), "A1"] = GAP
    expected = (close.ffill().iloc[-1] / close.iloc[0]).mean()
    assert backtest("market", close, fill="close").wealth == pytest.approx(expected)
    assert (backtest("crp", close, fill="close").weights == 0.5).all(axis=None)


@parametrize_paths
def test_market_adds_assets_that_list_later(path):
    result = backtest("market", CASES / "market-omits-closed", fill="close", **path)
    assert result.wealth == pytest.approx(1.066667 * (200 / 106.6667 + 2) / 3)
    assert backtest("crp", CASES / "market-omits-closed", fill="close").summary()[
        "market_wealth"
    ] == (pytest.approx(result.wealth))


def test_market_never_holds_bond():
    result = backtest("market", "us20", start="2015", bond_rate=0.02, cost_bps=10)
    assert result.wealth == pytest.approx(result.summary()["market_wealth"], rel=1e-12)
    assert not result.weights["bond"].any()


@parametrize_paths
def test_rebalance_on_holiday_is_deferred(path):
    class Switch(PortfolioStrategy):
        def decide(self, prices):
            return {"ZTL" if len(prices) < 4 else "QRX": 1}

    result = backtest(Switch, CASES / "rebalance-on-holiday", rebalance="monthly", **path)
    assert result.wealth == pytest.approx(150 / 112.8571)
    purchase = result.trades.iloc[-1]
    assert [str(purchase.decision_date.date()), str(purchase.fill_date.date())] == [
        "2021-07-01",
        "2021-07-02",
    ]


@parametrize_fills
def test_stocks_mixed_with_continuous_asset_rebalance_every_month(fill):
    complete = make_random_prices(3, 730, opens=True)
    days = pd.date_range("2019-01-01", periods=730)
    is_open = np.ones((730, 3), bool)
    is_open[days.day_of_week > 4, 1:] = False
    prices = Prices(*(t.set_axis(days).where(is_open) for t in (complete.close, complete.open)))
    trades = backtest("crp", prices, rebalance="monthly", fill=fill).trades
    assert trades.query("asset == 'A1'").fill_date.dt.to_period("M").nunique() == 24


@parametrize_paths
@parametrize_fills
def test_suspended_stock_is_not_traded(path, fill):
    prices = load_prices(CASES / "suspended-traded")
    trades = backtest("crp", prices, fill=fill, **path).trades
    volumes = [prices.volume.at[trade.fill_date, trade.asset] for trade in trades.itertuples()]
    assert min(volumes) > 0
    assert len(volumes) > 30


def test_index_without_volume_trades_at_unchanged_price():
    close = make_closes(A=[10, 11, 12, 13.0], INDEX=[5, 6, 6, 6.0])
    prices = Prices(close, volume=close.assign(A=100.0, INDEX=0.0))
    assert (backtest("crp", prices).trades.asset == "INDEX").sum() == 3


@parametrize_paths
@pytest.mark.filterwarnings("ignore:Jumps that look like splits")
def test_delisted_asset_is_liquidated_after_timeout_and_reported(path):
    close = make_closes(A=[10, *[20.0] * 15, 40], B=[10, 30, *[GAP] * 15])
    for strategy in ("market", "crp"):
        result = backtest(strategy, close, fill="close", **path)
        assert result.wealth == pytest.approx(2.5 * 2)
        sale = result.trades.query("asset == 'B'").iloc[-1]
        assert (sale.fill_date, sale.price) == (pd.Timestamp("2024-01-17"), pytest.approx(30))
        assert get_delisting_notes(result)[0].endswith("B (2024-01-02).")
    with pytest.warns(RunNote, match=r"crp: Delisted.* B \(2024-01-02\)"):
        run_strategy(build_user_cerebro(Prices(close)), CRP)


def test_prices_ending_within_timeout_are_not_delisted():
    result = backtest(
        "market", make_closes(A=[10, 10, 10, 10, 10, 20.0], B=[10, 30, *[GAP] * 4]), fill="close"
    )
    assert result.wealth == pytest.approx(2.5)
    assert not get_delisting_notes(result)


@parametrize_paths
def test_asset_absent_for_a_year_is_treated_as_new_listing(path):
    close = make_closes(A=[10.0] * 280, B=[10, 10, *[GAP] * 275, 1, 1, 2])
    result = backtest("market", close, **path)
    assert result.wealth == pytest.approx(1.5)
    assert get_delisting_notes(result)


def test_suspended_position_is_kept_and_weights_apply_to_remainder():
    close = make_closes(A=[10.0] * 30, B=[10.0] * 30, C=[10, 20, *[GAP] * 26, 20, 20])

    class Tilt(PortfolioStrategy):
        def decide(self, prices, context):
            return {"C": 0.5} if "C" in context.assets else {"A": 0.75, "B": 0.25}

    trades = backtest(Tilt, close, fill="close").trades.set_index("fill_date").loc["2024-01-17"]
    assert dict(zip(trades.asset, trades.value, strict=True)) == pytest.approx(
        {"A": 0.75 * 75_000, "B": 0.25 * 75_000}
    )


@parametrize_paths
@parametrize_fills
def test_later_listing_does_not_change_earlier_results(path, fill):
    prices = make_ragged_prices(opens=True)
    baseline = backtest("cwmr", prices.select(["A0", "A2", "A3", "A4"]), fill=fill, **path)
    result = backtest("cwmr", prices, fill=fill, **path)
    np.testing.assert_allclose(result.equity[:16], baseline.equity[:16], rtol=1e-12)
    assert (result.weights["A1"][:15] == 0).all()
    assert result.weights["A1"].max() > 0.5


@pytest.mark.parametrize("strategy", ["cwmr", "ons", "olmar", "market"])
def test_targets_are_independent_of_future_relisting(strategy):
    delisted_prices = make_ragged_prices()
    relisted_closes = delisted_prices.close.copy()
    relisted_closes.iloc[-2:, 2] = 50.0
    targets = [
        backtest(strategy, p).decisions.targets.weights[:58]
        for p in (delisted_prices, relisted_closes)
    ]
    np.testing.assert_array_equal(*targets)
    check_look_ahead("tco", delisted_prices, cost_bps=5)


def test_column_order_does_not_change_wealth():
    prices = make_ragged_prices()
    reversed_prices = prices.select(prices.assets[::-1])
    assert backtest("cwmr", reversed_prices).wealth == pytest.approx(
        backtest("cwmr", prices).wealth
    )


def test_zero_price_error_names_asset_and_date():
    close = make_random_prices().close.copy()
    close.iloc[3, 2] = 0
    with pytest.raises(DataError, match=r"A2 .* 2020-01-06"):
        backtest("cwmr", Prices(close))


@parametrize_paths
def test_next_close_fills_one_bar_after_decision(path):
    close = make_random_prices().close
    result = backtest("cwmr", close, fill="next-close", **path)
    period_growth = (result.weights.shift(2) * (close / close.shift(1))).sum(axis=1)[2:]
    assert result.wealth == pytest.approx(period_growth.prod(), rel=1e-9)
    assert (result.trades.fill_date > result.trades.decision_date).all()
