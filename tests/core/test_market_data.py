"""`MarketData` validates, realigns and write-protects the prices that a rule reads."""

import backtrader as bt
import numpy as np
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.core.market_data import MarketData
from btfolio.errors import DataError
from btfolio.feeds import add_feeds
from btfolio.research import backtest
from btfolio.strategies import CWMR, PortfolioStrategy

parametrize_paths = pytest.mark.parametrize("path", ENGINE_OPTIONS)


@parametrize_paths
@pytest.mark.parametrize(
    "prices", [make_random_prices(), make_ragged_prices()], ids=["whole", "ragged"]
)
def test_prices_are_read_only_for_rules(path, prices):
    class PriceMutator(PortfolioStrategy):
        def learn(self, bars, weights, hold):
            np.divide(bars.prices, 2, out=bars.prices)

    with pytest.raises(ValueError, match="read-only"):
        backtest(PriceMutator, prices, **path)


@parametrize_paths
def test_columns_modified_in_place_are_realigned_or_rejected(path):
    prices = make_random_prices(opens=True)
    expected = backtest(CWMR, prices.select(["A0", "A2", "A3"])).equity
    del prices.close["A1"]
    assert_same_curve(backtest(CWMR, prices, **path).equity, expected)
    add_feeds(cerebro := bt.Cerebro(), prices)
    assert_same_curve(run_strategy(cerebro, CWMR).analyzers.wealth.equity, expected / 10)
    prices.close["NEW"] = 5.0
    with pytest.raises(DataError, match="closes for NEW but no opens"):
        backtest(CWMR, prices, **path)


def test_extend_rejects_table_of_wrong_shape():
    market, times = MarketData(["A", "B"], with_opens=True), make_random_prices().dates.to_numpy()
    with pytest.raises(DataError, match="opens has the shape"):
        market.append_bars(times, {"close": np.ones((60, 2)), "open": np.ones((60, 3))})


@parametrize_paths
def test_row_without_any_price_is_dropped(path):
    prices = make_random_prices(opens=True)
    prices.close.iloc[[0, 7]] = np.nan
    assert backtest(CWMR, prices, **path).equity.index.equals(prices.dates.delete([0, 7]))
