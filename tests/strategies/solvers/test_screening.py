"""Tests that screening assets leaves the log-optimal portfolio and the experts unchanged."""

import numpy as np
import pytest

from btfolio.strategies.solvers.log_optimal import maximise_growth
from btfolio.strategies.solvers.matching import (
    NEAREST_SHARE,
    TILE_BARS,
    WITHIN_RADIUS,
    compute_expert_weights,
)
from btfolio.strategies.solvers.screening import (
    MIN_SCREENED_ASSETS,
    maximise_screened_growth,
    update_sums,
)


def make_relatives(bar_count, asset_count, volatility):
    random = np.random.default_rng(0)
    noise = random.normal(0, volatility, (bar_count, asset_count))
    log_returns = noise * random.uniform(0.2, 2, asset_count)
    return np.exp(log_returns + random.normal(0, volatility, (bar_count, 1)))


def solve_unscreened(relatives, rows):
    maximise_growth(relatives, rows, portfolio := np.zeros(relatives.shape[1]), None)
    return portfolio


@pytest.mark.no_jit
@pytest.mark.parametrize("volatility", [0.01, 0.3])
def test_screened_portfolio_matches_unscreened_with_duplicate_assets(volatility):
    relatives = np.tile(make_relatives(80, 15, volatility), 2)
    portfolio, sums, is_summed = np.zeros(30), np.zeros((2, 30)), np.zeros(80, bool)
    for rows in (np.arange(0, 80, 2), np.arange(80), np.arange(50, 75)):
        update_sums(relatives, rows, is_summed, sums)
        np.testing.assert_allclose(sums[1], ((relatives[rows] - 1) ** 2).sum(axis=0))
        maximise_screened_growth(np.ascontiguousarray(relatives.T - 1), rows, sums, portfolio)
        np.testing.assert_allclose(portfolio, solve_unscreened(relatives, rows), atol=1e-8)


@pytest.mark.parametrize(
    ("window", "method", "thresholds"),
    [(3, NEAREST_SHARE, [0.5, 0.2, 0.2, 0.02]), (0, WITHIN_RADIUS, [0.0])],
)
def test_experts_on_many_assets_match_direct_search(window, method, thresholds):
    asset_count, start = MIN_SCREENED_ASSETS + 3, TILE_BARS - 2
    relatives = make_relatives(start + 5, asset_count, 0.05)
    tables = relatives, np.ascontiguousarray(relatives.T - 1)
    group = window, method, np.array(thresholds), None
    actual, bar_by_bar = np.empty((2, 5, len(thresholds), asset_count))
    solutions = np.zeros((2, *actual.shape[1:]))
    compute_expert_weights(*tables, start, *group, solutions[0], actual)
    for index, t in enumerate(range(start, start + 5)):
        compute_expert_weights(*tables, t, *group, solutions[1], bar_by_bar[index : index + 1])
        latest = relatives[t + 1 - window : t + 1]
        distances = [
            ((relatives[i - window : i] - latest) ** 2).sum() for i in range(window, t + 1)
        ]
        for expert, share in enumerate(thresholds):
            rows = window + np.argsort(distances)[: int(share * (t + 1)) if window else None]
            expected = solve_unscreened(relatives, np.sort(rows))
            np.testing.assert_allclose(actual[index, expert], expected, atol=1e-8)
    np.testing.assert_array_equal(actual, bar_by_bar)
