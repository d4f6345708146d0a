"""The bootstrap interval of a Sharpe ratio difference: its width and its false-positive rate."""

import numpy as np
import pandas as pd
import pytest

from btfolio.core.measures import EquityCurve
from btfolio.core.significance import (
    bootstrap_sharpe_difference,
    compute_joint_critical_value,
    get_block_length,
)
from btfolio.feeds import load_prices
from btfolio.research import backtest

US20 = load_prices("us20", start="2018", end="2020").select(["KO", "PEP", "XOM", "AMD"])


def test_sharpe_difference_interval_matches_arch():
    from arch.bootstrap import CircularBlockBootstrap

    result = backtest("olmar", US20, cost_bps=10, risk_free_rate=0)
    pair = result.curve.returns, result.benchmark_equity.pct_change()[1:].to_numpy()

    def compute_sharpe_difference(returns, benchmark_returns):
        return (
            returns.mean() / returns.std(ddof=1)
            - benchmark_returns.mean() / benchmark_returns.std(ddof=1)
        ) * 252**0.5

    bootstrap = CircularBlockBootstrap(get_block_length(len(pair[0])), *pair, seed=1)
    low, high = bootstrap.conf_int(compute_sharpe_difference, 4000, "percentile")[:, 0]
    actual = result.sharpe_difference_low, result.sharpe_difference_high
    assert actual == pytest.approx((low, high), abs=0.04 * (high - low))
    assert actual[0] == backtest("olmar", US20, cost_bps=10, risk_free_rate=0).sharpe_difference_low


def test_false_positive_rate_without_signal_is_near_5_percent():
    """Six strategies and their benchmark share one true Sharpe ratio, with clustered volatility."""
    days, single_claims, adjusted_claims, unadjusted_claims = (
        pd.bdate_range("2020", periods=501).to_numpy(),
        [],
        [],
        [],
    )
    for seed in range(150):
        rng = np.random.default_rng(seed)
        volatilities = np.exp(np.convolve(rng.normal(0, 0.1, 519), np.ones(20), "valid"))
        returns = 4e-4 + 0.007 * volatilities * (rng.standard_t(5, (7, 500)) + rng.normal(size=500))
        benchmark, *strategy_values = np.hstack([np.ones((7, 1)), (1 + returns).cumprod(axis=1)])
        differences = [
            bootstrap_sharpe_difference(EquityCurve(days, values), benchmark)
            for values in strategy_values
        ]

        def get_claims(critical_value, differences=differences):
            return [
                np.prod(list(difference.get_metrics(critical_value).values())[1:]) > 0
                for difference in differences
            ]

        single_claims += get_claims(0.0)
        adjusted_claims.append(any(get_claims(compute_joint_critical_value(differences))))
        unadjusted_claims.append(any(get_claims(0.0)))
    assert 0.03 < np.mean(single_claims) < 0.08
    assert np.mean(adjusted_claims) < 0.09
    assert np.mean(unadjusted_claims) > 0.15
