"""The hindsight benchmarks against closed-form cases."""

import pytest
from rule_helpers import make_prices_from_relatives

from btfolio.research import backtest


@pytest.mark.parametrize("name", ["best-stock", "bcrp"])
@pytest.mark.no_jit
def test_hindsight_uses_only_traded_bars(name):
    prices = make_prices_from_relatives([[9, 1], [1, 1.1], [1, 1.1]])
    assert backtest(name, prices, trade_from=prices.dates[2], fill="close").wealth == pytest.approx(
        1.21
    )


@pytest.mark.no_jit
def test_bcrp_matches_cover_example():
    result = backtest("bcrp", make_prices_from_relatives([[1, 2], [1, 0.5]] * 5), fill="close")
    assert result.wealth == pytest.approx((9 / 8) ** 5)
