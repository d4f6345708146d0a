"""The deflated Sharpe ratio of a sweep's best combination."""

import math

import numpy as np
import pytest
from markets import make_random_prices
from scipy import stats

from btfolio.research import backtest, sweep
from btfolio.research.sweeps.deflation import compute_deflated_sharpe, estimate_max_sharpe

PRICES = make_random_prices(bars=120, opens=True)


def test_deflated_sharpe_uses_only_trials_with_equal_costs():
    table = sweep("cwmr", PRICES, {"eps": [-1, -0.1, -0.01, 0, 0.01], "cost_bps": [0, 30]})
    (best,) = table.dropna(subset="deflated_sharpe").to_dict("records")
    assert best["rank"] == 1
    curve = backtest("cwmr", PRICES, **best["params"]).curve
    returns = curve.returns - curve.risk_free_returns
    ratio, ratios = returns.mean() / returns.std(ddof=1), table.sharpe[::2] / 252**0.5
    threshold = ratios.std() * np.dot([0.42278, 0.57722], stats.norm.isf([1 / 5, 1 / 5 / math.e]))
    variance = 1 - stats.skew(returns) * ratio + (stats.kurtosis(returns) + 2) / 4 * ratio**2
    expected = stats.norm.cdf((ratio - threshold) * math.sqrt(118 / variance))
    assert best["deflated_sharpe"] == pytest.approx(expected, 1e-4)


def test_deflated_sharpe_rejects_best_of_pure_noise():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(400, 100))
    assert np.mean([estimate_max_sharpe(d) for d in draws]) == pytest.approx(
        draws.max(1).mean(), 0.02
    )
    base_row = {"skewness": 0, "kurtosis": 3, "periods": 252, "periods_per_year": 252}
    deflated = [compute_deflated_sharpe(base_row | {"sharpe": d.max()}, d) for d in draws]
    undeflated = [compute_deflated_sharpe(base_row | {"sharpe": d.max()}, []) for d in draws]
    assert np.mean(np.greater(deflated, 0.95)) < 0.05 < 0.9 < np.mean(np.greater(undeflated, 0.95))
