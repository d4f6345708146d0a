"""Square-root impact and capacity."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices

from btfolio.core.market_data import MarketData
from btfolio.errors import SettingError
from btfolio.feeds import Prices, load_prices
from btfolio.research import backtest

PRICES = make_random_prices(4, 120, opens=True)


def compute_trailing_mean(table):
    """Average the first 30 rows equally, then give each new row a weight of 1/30."""
    start = table[:30].expanding().mean()
    return pd.concat(
        [start[:-1], pd.concat([start[-1:], table[30:]]).ewm(alpha=1 / 30, adjust=False).mean()]
    )


def compute_liquidity_estimates():
    volatility = compute_trailing_mean(PRICES.close.pct_change()[1:] ** 2) ** 0.5
    return volatility, compute_trailing_mean(PRICES.volume * PRICES.close)


@pytest.mark.parametrize("fill", ["close", "open"])
@pytest.mark.no_jit
def test_impact_uses_estimates_at_decision_time(fill):
    volatility, dollar_volume = compute_liquidity_estimates()
    trades = backtest("olmar", PRICES, impact=0.7, cost_bps=3, fill=fill).trades
    for trade in trades[trades.decision_date >= PRICES.dates[5]].itertuples():
        key, value = (trade.decision_date, trade.asset), abs(trade.value)
        rate = 0.7 * volatility.loc[key] * np.sqrt(value / dollar_volume.loc[key])
        assert trade.fee == pytest.approx(value * (3e-4 + rate))


def test_impact_cost_matches_cvxportfolio():
    cvx = pytest.importorskip("cvxportfolio")
    volatility, dollar_volume = compute_liquidity_estimates()
    returns = PRICES.close.pct_change().shift(-1)[5:-1].assign(USDOLLAR=0.0)
    data = cvx.UserProvidedMarketData(returns, dollar_volume[5:-1], min_history=pd.Timedelta(0))
    cost = cvx.TransactionCost(a=0.0, b=1.0, sigma=volatility[4:-1])
    expected = cvx.MarketSimulator(market_data=data, costs=[cost]).backtest(
        cvx.Uniform(), start_time=PRICES.dates[10], initial_value=1e5
    )
    actual = backtest("crp", PRICES, impact=1, fill="close", trade_from=PRICES.dates[11])
    # cvxportfolio pays costs by overdrawing cash, whereas btfolio reduces its purchases.
    assert actual.costs_paid == pytest.approx(expected.costs["TransactionCost"].sum(), rel=0.03)


@pytest.mark.no_jit
def test_split_does_not_change_impact_cost():
    bars = {field: getattr(PRICES, field)["A0"] for field in ("close", "volume")}
    split = pd.Series(np.where(np.arange(120) == 60, 4.0, 1.0), PRICES.dates)
    split_factor = split.prod() / split.cumprod()
    raw = pd.DataFrame(
        {
            "close": bars["close"] * split_factor,
            "volume": bars["volume"] / split_factor,
            "split": split,
        }
    )
    costs_paid = [
        backtest("crp", frame, weights="asset:0.5", impact=1, **path).costs_paid
        for frame in (pd.DataFrame(bars), raw, pd.DataFrame(bars).assign(split=split))
        for path in ({}, {"broker": "stock"})
    ]
    assert costs_paid == pytest.approx([costs_paid[0]] * 6)


def make_mean_reverting_prices():
    noise = np.random.default_rng(0).normal(0, 0.02, (300, 4))
    close = pd.DataFrame(50 * np.exp(noise), pd.bdate_range("2020", periods=300), list("ABCD"))
    return Prices(close, volume=close * 0 + 1e6)


@pytest.mark.parametrize("name", ["olmar", "tco"])
@pytest.mark.parametrize("options", [{}, {"cash": 1e11, "impact": 0.5, "benchmark": "A"}])
def test_wealth_equals_benchmark_at_capacity(name, options):
    capacity = backtest(name, make_mean_reverting_prices(), cost_bps=5, **options).summary()[
        "capacity"
    ]
    result = backtest(
        name,
        make_mean_reverting_prices(),
        cost_bps=5,
        **{"impact": 1} | options | {"cash": capacity},
    )
    assert result.wealth == pytest.approx(result.benchmark_wealth, rel=2e-3)


def test_underperforming_run_has_zero_capacity_and_counts_large_orders():
    result = backtest("olmar", PRICES, cost_bps=200)
    trades = result.trades
    volumes = [
        PRICES.volume.loc[row.fill_date, row.asset] * PRICES.close.loc[row.fill_date, row.asset]
        for row in trades.itertuples()
    ]
    assert result.capacity == 0
    assert 0 < result.large_orders == np.mean(trades.value.abs() > 0.1 * np.array(volumes))
    assert "capacity" not in backtest("olmar", "djia").summary()


def test_custom_commission_pays_impact_in_summary():
    class CustomCommission(bt.CommInfoBase):
        params = dict(stocklike=True)

        def _getcommission(self, size, price, pseudoexec):
            return 0.001 * abs(size) * price

    summary = backtest(
        "crp", PRICES, commission=CustomCommission(), impact=1, broker="stock"
    ).summary()
    assert summary["wealth"] == pytest.approx(backtest("crp", PRICES, cost_bps=10, impact=1).wealth)


def test_impact_without_volumes_is_rejected():
    partial_volumes = load_prices(
        {"A": pd.DataFrame({"close": PRICES.close.A0, "volume": 9}), "B": PRICES.close.A1}
    )
    for prices, names in (("us20", "AAPL"), (partial_volumes, "B")):
        with pytest.raises(SettingError, match=f"none for {names}.*--cost-bps"):
            backtest("crp", prices, impact=1)


def compute_impact_scales(close, volume):
    return MarketData.from_prices(Prices(close, volume=volume)).get_impact_scales()[: len(close)]


@pytest.mark.parametrize("is_filled", [False, True])
@pytest.mark.no_jit
def test_gap_changes_impact_volatility_neither_during_nor_after(is_filled):
    close = make_random_prices(1, 300, volatility=0.01).close
    close.iloc[220:] *= 1.2 * close.iloc[99] / close.iloc[220]
    close.iloc[100:220] = close.iloc[99, 0] if is_filled else np.nan
    close["OTHER"] = make_random_prices(1, 300, seed=1).close
    scales = compute_impact_scales(close, 1e6 / close)[:, 0]
    assert scales[110:220] == pytest.approx(scales[99])
    assert scales[220] == pytest.approx(scales[99], rel=0.1)


@pytest.mark.no_jit
def test_weekend_bars_of_other_asset_do_not_change_impact():
    stock = make_random_prices(1, 200).close
    mixed = stock.asfreq("D").assign(COIN=lambda table: 100.0 + np.arange(len(table)))
    scales = compute_impact_scales(mixed, 1e6 / mixed)[mixed["A0"].notna(), 0]
    assert scales == pytest.approx(compute_impact_scales(stock, 1e6 / stock)[:, 0])


@pytest.mark.no_jit
def test_asset_without_volume_so_far_pays_the_largest_impact():
    volume = PRICES.volume.copy()
    volume.iloc[:50, 0] = 0
    scales = compute_impact_scales(PRICES.close, volume)
    assert (scales[:50, 0] == scales[:50, 1:].max(axis=1)).all()
    assert (scales[:30] == compute_impact_scales(PRICES.close[:30], volume[:30])).all()


@pytest.mark.no_jit
def test_orders_pay_the_maximum_until_any_asset_has_volume_and_the_bond_is_free():
    volume = PRICES.volume.copy()
    volume.iloc[:3] = 0
    prices = Prices(PRICES.close, volume=volume)
    trades = backtest("crp", prices, impact=1, bond_rate=0.02, fill="close").trades
    early = trades[(trades.decision_date < PRICES.dates[3]) & (trades.asset != "bond")]
    assert len(early)
    assert early.fee.to_numpy() == pytest.approx(early.value.abs().to_numpy() / 2)
    assert trades.fee[trades.asset == "bond"].max() == 0
