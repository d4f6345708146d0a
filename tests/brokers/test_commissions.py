from itertools import product

import backtrader as bt
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_random_prices,
    run_strategy,
)

from btfolio.backtrader_adapter.commission import build_costs
from btfolio.brokers import (
    AlpacaCommission,
    FlatCommission,
    InteractiveBrokersFixed,
    PerShareCommission,
    ProportionalCommission,
)
from btfolio.errors import SettingError
from btfolio.research import backtest
from btfolio.strategies import CRP


@pytest.mark.parametrize(
    ("scheme", "size", "price", "expected_fee"),
    [
        (ProportionalCommission(bps=10), -100, 100, 10),
        (ProportionalCommission(bps=5, buy_bps=55), 100, 100, 55),
        (ProportionalCommission(bps=5, buy_bps=55), -100, 100, 5),
        (FlatCommission(per_order=3), -0.5, 100, 3),
        (FlatCommission(per_order=3), 0, 100, 0),
        (PerShareCommission(per_share=0.01, minimum=2), 500, 9, 5),
        # Interactive Brokers' own three examples
        (InteractiveBrokersFixed(), 100, 25, 1.00),
        (InteractiveBrokersFixed(), 1000, 25, 5.00),
        (InteractiveBrokersFixed(), 1000, 0.25, 2.50),
        (InteractiveBrokersFixed(), -1000, 25, 5 + 0.515 + 0.195),
        (AlpacaCommission(), 1000, 25, 0.003),
        (AlpacaCommission(), -100_000, 10, 0.3 + 20.60 + 9.79),
    ],
)
def test_scheme_charges_expected_fee(scheme, size, price, expected_fee):
    assert isinstance(scheme, bt.CommInfoBase)
    assert scheme.getcommission(size, price) == pytest.approx(expected_fee)


def test_plain_strategy_pays_scheme_fees():
    class RoundTrip(bt.Strategy):
        def next(self):
            {1: self.buy, 5: self.sell}.get(len(self), dict)(size=10)

    prices = make_random_prices(1, opens=True)
    cerebro = build_user_cerebro(prices)
    cerebro.broker.addcommissioninfo(FlatCommission(per_order=7))
    cerebro.addstrategy(RoundTrip)
    cerebro.run()
    opens = prices.open["A0"]
    assert cerebro.broker.getvalue() == pytest.approx(
        1e5 + 10 * (opens.iloc[5] - opens.iloc[1]) - 14
    )


@pytest.mark.parametrize(
    "make_scheme",
    [
        lambda: ProportionalCommission(commission=0.001),
        lambda: ProportionalCommission(0.001),
        lambda: ProportionalCommission(rate=0.001),
    ],
)
def test_rate_without_unit_is_rejected(make_scheme):
    with pytest.raises(SettingError, match="bps"):
        make_scheme()


class SquareRootCommission(bt.CommInfoBase):
    params = dict(stocklike=True)

    def _getcommission(self, size, price, pseudoexec):
        return 0.05 * (abs(size) * price) ** 0.5


SCHEMES = [
    ProportionalCommission(bps=5, buy_bps=55),
    FlatCommission(per_order=3),
    PerShareCommission(per_share=0.01),
    PerShareCommission(per_share=0, minimum=2, cap_bps=10),
    InteractiveBrokersFixed(),
    AlpacaCommission(),
    bt.CommInfoBase(commission=0.1, stocklike=True, commtype=bt.CommInfoBase.COMM_PERC),
    SquareRootCommission(),
]


@pytest.mark.parametrize("left", SCHEMES[:6], ids=repr)
def test_sum_of_schemes_charges_the_sum_of_their_fees(left):
    for right, size, price in product(SCHEMES, [0, 3, -3, 5000, -90_000], [0.2, 40]):
        expected = left.getcommission(size, price) + right.getcommission(size, price)
        for combined in (left + right, right + left):
            assert combined.getcommission(size, price) == pytest.approx(expected)
            assert build_costs([combined]).compute_fee(0, size, price) == pytest.approx(expected)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_cost_bps_adds_to_each_commission_but_the_bonds(path):
    commission = {None: "ibkr", "A1": "flat:2+proportional:buy_bps=50"}
    prices = make_random_prices(3, 20, opens=True)
    result = backtest("crp", prices, commission=commission, cost_bps=5, bond_rate=0.02, **path)
    expected = 0
    for trade in result.trades.query("asset != 'bond'").itertuples():
        value = trade.shares * trade.price
        expected += 0.0005 * abs(value) + (
            2 + 0.005 * max(value, 0)
            if trade.asset == "A1"
            else InteractiveBrokersFixed().getcommission(trade.shares, trade.price)
        )
    assert result.costs_paid == pytest.approx(expected, rel=1e-9)


def test_sum_in_own_cerebro_equals_commission_with_cost_bps():
    prices = make_random_prices(3, 20, opens=True)
    cerebro = build_user_cerebro(prices)
    cerebro.broker.addcommissioninfo(InteractiveBrokersFixed() + ProportionalCommission(bps=5))
    expected = backtest("crp", prices, commission="ibkr", cost_bps=5)
    assert_same_curve(run_strategy(cerebro, CRP).analyzers.wealth.equity, expected.equity)
    assert expected.assumptions["costs"].endswith(") + 5 bp a side")


def test_cost_bps_adds_to_a_custom_commission_class():
    options = {"commission": SquareRootCommission(), "cost_bps": 5, "engine": "backtrader"}
    result = backtest("crp", make_random_prices(3, 20), **options)
    values = abs(result.trades.shares * result.trades.price)
    assert result.costs_paid == pytest.approx((0.05 * values**0.5 + 0.0005 * values).sum())


@pytest.mark.parametrize(
    ("other", "message"),
    [(5, "not 5. For a rate"), (ProportionalCommission(bps=3000), "below 5000, not 6000")],
)
def test_invalid_sum_is_rejected(other, message):
    with pytest.raises(SettingError, match=message):
        ProportionalCommission(bps=3000) + other


def test_scheme_for_unknown_asset_is_rejected():
    with pytest.raises(SettingError, match="ZZZ"):
        backtest("crp", make_random_prices(), commission={"ZZZ": "flat:1"})
