import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, make_random_prices
from scipy.optimize import brentq

from btfolio.backtrader_adapter.commission import build_costs
from btfolio.brokers.parsing import parse_scheme
from btfolio.core.sizing import Basket
from btfolio.core.sizing import size_basket as size_basket
from btfolio.research import backtest

SCHEMES = ["proportional:30", "flat:7", "ibkr", "per-share:0.5,minimum=20,cap_bps=300"]


def size_trades(weights, shares, cash, prices, scheme, lot=0.0):
    asset_count = len(prices)
    basket, costs = (
        Basket.from_marks(np.array(prices, float)),
        build_costs([parse_scheme(scheme)] * asset_count),
    )
    basket.units[:] = np.divide(weights, prices)
    sized = size_basket(
        basket, np.array(shares, float), cash, 0.0, np.full(asset_count, lot), costs
    )
    return basket.trades, sized


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.no_jit
def test_proportional_fees_solve_the_self_financing_equation(seed):
    rng = np.random.default_rng(seed)
    current_weights, target = rng.dirichlet(np.full(9, 0.3), 2)
    rate, prices = rng.choice([1e-4, 0.01, 0.3]), rng.uniform(1, 500, 8)
    retained_fraction = brentq(
        lambda w: w - 1 + rate * np.abs(w * target - current_weights)[:8].sum(), 0, 1, xtol=1e-15
    )
    shares = 1e6 * current_weights[:8] / prices
    trades, _ = size_trades(
        target[:8], shares, 1e6 * current_weights[8], prices, f"proportional:{rate * 1e4}"
    )
    np.testing.assert_allclose(
        (shares + trades) * prices, 1e6 * retained_fraction * target[:8], atol=2e-4
    )


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.no_jit
def test_sizing_buys_largest_affordable_whole_quantity(scheme):
    rng, get_fee = np.random.default_rng(0), parse_scheme(scheme).getcommission
    for cash, price in zip(rng.uniform(100, 5000, 100), rng.uniform(0.6, 90, 100), strict=True):
        expected = max(
            n for n in range(int(cash / price) + 1) if n * price + get_fee(n, price) <= cash
        )
        assert size_trades([1], [0], cash, [price], scheme, lot=1)[0][0] == expected


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("lot", [0.0, 1.0, 100.0])
@pytest.mark.no_jit
def test_sizing_never_overdraws_cash_or_goes_short(scheme, lot):
    rng, get_fee = np.random.default_rng(1), parse_scheme(scheme).getcommission
    for _ in range(200):
        prices = 10 ** rng.uniform(-1, 3, 6)
        shares = np.floor(10 ** rng.uniform(-1, 4, 6))
        cash = 10 ** rng.uniform(-2, 5)
        trades, sized = size_trades(
            rng.dirichlet(np.full(6, 0.2)), shares, cash, prices, scheme, lot
        )
        remaining_cash = cash - trades @ prices - sum(map(get_fee, trades, prices, strict=True))
        assert remaining_cash >= 0
        assert sized.cash == pytest.approx(remaining_cash, abs=1e-6)
        assert (shares + trades >= 0).all()


@pytest.mark.no_jit
def test_sizing_spends_all_cash_when_prices_divide_it():
    assert size_trades([0.5, 0.5], [0, 0], 10_000.0, [50, 100], "flat:0", lot=1)[0].tolist() == [
        100,
        50,
    ]


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.no_jit
def test_rounding_error_incurs_no_flat_fee(path):
    assert len(backtest("crp", make_random_prices(1), commission="flat:5", **path).trades) == 1


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_fee_is_charged_on_first_purchase_with_no_final_sale(path):
    constant_prices = pd.DataFrame({"A": 10.0, "B": 20.0}, pd.bdate_range("2024-01-01", periods=5))
    assert backtest("crp", constant_prices, cost_bps=100, **path).wealth == pytest.approx(
        1 / 1.01, rel=1e-11
    )


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_cash_below_one_share_is_reported(path):
    result = backtest("crp", make_random_prices(), cash=4, lot=1, **path)
    assert result.wealth == 1
    assert result.uninvested == pytest.approx(1)
    assert any("could not be invested" in note for note in result.notes)
