"""`MarketTest` against published statistics."""

import numpy as np
import pytest

from btfolio.core.measures import compute_market_test
from btfolio.research import backtest
from btfolio.strategies import CWMR


def test_market_test_matches_published_statistics():
    result = backtest(CWMR, "nyse-o", variant="stdev")
    market = backtest("market", "nyse-o")
    statistics = compute_market_test(result.curve.returns, market.curve.returns, 0.000156)
    # The published final wealth is 3% lower, so the statistics agree only approximately.
    published = {"beta": 1.2132, "t": 15.9256, "p": 0, "winning_ratio": 0.5636}
    assert round(statistics.pop("alpha"), 4) == 0.0064
    assert statistics == pytest.approx(published, rel=0.005)
    assert np.isclose(result.curve.returns.mean(), 0.0070, atol=5e-5)
