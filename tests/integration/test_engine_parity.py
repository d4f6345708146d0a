"""Backtrader's own broker is the independent check on the compiled ledger."""

import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.brokers import FlatCommission, PerShareCommission, ProportionalCommission
from btfolio.errors import DataError
from btfolio.feeds import load_prices
from btfolio.research import backtest

COMMISSIONS = {
    "free": ProportionalCommission(bps=0),
    "proportional": ProportionalCommission(bps=25),
    "stamp duty": ProportionalCommission(buy_bps=55, sell_bps=5),
    "flat": FlatCommission(per_order=9.95),
    "per share": PerShareCommission(per_share=0.02, minimum=3, cap_bps=50),
    "ibkr": "ibkr",
    "alpaca": "alpaca",
    "by asset": {"A0": "flat:5", "A2": "ibkr", None: "proportional:10"},
}


def assert_paths_agree(strategy, prices, **options):
    array_result, *cerebro_results = (
        backtest(strategy, prices, **path, **options) for path in ENGINE_OPTIONS
    )
    for result in cerebro_results:
        assert_same_curve(result.equity, array_result.equity)
        assert result.rejected_orders == 0
        assert result.turnover == pytest.approx(array_result.turnover, rel=1e-8)
        assert result.costs_paid == pytest.approx(array_result.costs_paid, rel=1e-8)
        pd.testing.assert_frame_equal(result.weights, array_result.weights, atol=1e-9)
        pd.testing.assert_frame_equal(result.trades, array_result.trades, rtol=1e-6, atol=1e-5)
    return array_result


@pytest.mark.parametrize("lot", [None, 1])
@pytest.mark.parametrize("fill", ["close", "open"])
@pytest.mark.parametrize("commission", COMMISSIONS)
def test_engines_agree_for_every_scheme_fill_and_lot(commission, fill, lot):
    prices = make_random_prices(opens=True, seed=3)
    result = assert_paths_agree(
        "cwmr", prices, commission=COMMISSIONS[commission], fill=fill, lot=lot
    )
    assert (result.costs_paid > 0) == (commission != "free")
    assert lot is None or (result.trades["shares"] % 1 == 0).all()


@pytest.mark.parametrize("seed", range(24))
def test_engines_agree_for_random_settings_on_ragged_markets(seed):
    rng = np.random.default_rng(seed)

    def choose_value(*choices):
        return choices[rng.integers(len(choices))]

    assert_paths_agree(
        choose_value("cwmr", "cwmr", "crp", "market"),
        make_ragged_prices(seed, opens=True),
        commission=choose_value(*COMMISSIONS.values()),
        fill=choose_value("close", "open"),
        lot=choose_value(None, None, 1, 10),
        cash=choose_value(300, 1e4, 1e9),
        rebalance=choose_value("daily", "daily", "weekly", "monthly"),
        band=choose_value(0, 0, 0.05),
        allocation=choose_value(1, 1, 0.6),
        trade_from=choose_value(None, "2020-01-20"),
        bond_rate=choose_value(None, 0.03),
    )


def test_engines_agree_on_real_data_with_minimum_fees():
    assert_paths_agree("cwmr", load_prices("us20", start="2021-06"), commission="ibkr", lot=1)


def test_engines_agree_on_asset_subset():
    prices = make_ragged_prices(opens=True)
    subset_result = assert_paths_agree("cwmr", prices, assets="A1,A3", observe="A0")
    assert_same_curve(subset_result.equity, backtest("cwmr", prices.select(["A1", "A3"])).equity)


def test_engines_agree_on_intraday_bars():
    close = make_random_prices(bars=26).close
    close.index = [
        day + pd.Timedelta(hours=9.5, minutes=30 * bar)
        for day in pd.bdate_range("2024-01-02", periods=2)
        for bar in range(13)
    ]
    result = assert_paths_agree("cwmr", close, cost_bps=5)
    assert result.periods == 25
    assert assert_paths_agree("crp", close, rebalance="daily").trades.fill_date.nunique() == 2
    assert result.periods_per_year == 13 * 252


parametrize_paths = pytest.mark.parametrize("path", ENGINE_OPTIONS)


def test_whole_share_orders_with_bond_are_never_rejected():
    options = dict(assets="MSFT,bond", start="2015", end="2019", lot=1, bond_rate=0.02, band=0.6)
    for path in ENGINE_OPTIONS:
        result = backtest("crp", "us20", cost_bps=10, fill="close", **options, **path)
        assert (result.rejected_orders, round(result.wealth, 5)) == (0, 2.42876)


@parametrize_paths
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_wealth_overflow_raises_data_error(path):
    alternating_prices = np.where(np.arange(400) % 2, 1e4, 100.0)
    close = pd.DataFrame(
        {"A": alternating_prices, "B": alternating_prices[::-1]},
        pd.bdate_range("2020", periods=400),
    )
    with pytest.raises(DataError, match="value overflowed on 2020-"):
        backtest("crp", close, **path)


@pytest.mark.parametrize("strategy", ["crp", "cwmr"])
def test_slippage_on_close_fill_equals_proportional_cost(strategy):
    prices = make_random_prices(opens=True)
    cerebro = build_user_cerebro(prices)
    cerebro.broker.set_coc(True)
    cerebro.broker.set_slippage_perc(0.0005)
    expected = backtest(strategy, prices, fill="close", cost_bps=5)
    finished_strategy = run_strategy(cerebro, expected.run.strategy)
    assert_same_curve(finished_strategy.analyzers.wealth.equity, expected.equity)
