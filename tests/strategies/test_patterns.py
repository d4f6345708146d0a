"""`bk`, `bnn` and `corn` against a NumPy implementation and closed-form cases."""

import numpy as np
import pytest
from markets import make_random_prices
from rule_helpers import (
    compute_relatives,
    compute_weights,
    make_prices_from_relatives,
    mix_by_wealth,
)

from btfolio.feeds import Prices
from btfolio.strategies import patterns
from btfolio.strategies.solvers.log_optimal import maximise_growth


def run_pattern_expert(relatives, window, select_matches):
    """Return an expert's portfolios. `select_matches(latest, past, t)` picks the past windows."""
    portfolios = np.full((len(relatives) + 1, relatives.shape[1]), 1 / relatives.shape[1])
    for t in range(window + 2, len(portfolios)):
        windows = np.array([relatives[i - window : i].ravel() for i in range(window, t + 1)])
        indices = np.array(select_matches(windows[-1], windows[:-1], t), dtype=np.int64)
        if len(indices):
            portfolios[t] = 0.0
            maximise_growth(relatives, indices + window, portfolios[t], max_weight=None)
    return portfolios


def make_radius_matcher(radius):
    return lambda latest, past, t: np.flatnonzero(np.linalg.norm(past - latest, axis=1) <= radius)


def make_nearest_matcher(get_neighbour_count, window):
    def select_matches(latest, past, t):
        order = np.linalg.norm(past - latest, axis=1).argsort(kind="stable")
        return [*order, *range(-window, 0)][: get_neighbour_count(t)]

    return select_matches


def make_correlation_matcher(rho):
    return lambda latest, past, t: np.flatnonzero(np.corrcoef(latest, past)[0, 1:] >= rho)


FULL_HISTORY = (0, make_radius_matcher(1))
PATTERN_CASES = [
    (
        "bk",
        dict(window=3, levels=2, c=0.2),
        [
            FULL_HISTORY,
            *((k, make_radius_matcher(radius)) for k in (1, 2, 3) for radius in (0.2, 0.1)),
        ],
    ),
    (
        "bnn",
        dict(window=4, levels=2),
        [
            FULL_HISTORY,
            *((k, make_nearest_matcher(lambda t: t // 50, k)) for k in (1, 2, 3, 4)),
            *((k, make_nearest_matcher(lambda t: t * 52 // 100, k)) for k in (1, 2, 3, 4)),
        ],
    ),
    ("bnn", dict(window=3, neighbours=6), [(3, make_nearest_matcher(lambda t: 6, 3))]),
    ("corn", dict(window=3, rho=0.2), [(3, make_correlation_matcher(0.2))]),
    (
        "corn",
        dict(variant="uniform", window=2),
        [(k, make_correlation_matcher(0.1)) for k in (1, 2)],
    ),
    (
        "corn",
        dict(variant="top-k", window=2, levels=3, share=0.3),
        [(k, make_correlation_matcher(level / 3)) for k in (1, 2) for level in range(3)],
    ),
]


@pytest.mark.parametrize(("name", "params", "experts"), PATTERN_CASES)
@pytest.mark.no_jit
def test_pattern_matching_matches_reference_implementation(name, params, experts):
    prices = make_random_prices(5, 110)
    relatives = compute_relatives(prices)
    portfolios = [run_pattern_expert(relatives, *expert) for expert in experts]
    expected = mix_by_wealth(portfolios, relatives, top_count=2 if "share" in params else None)
    np.testing.assert_allclose(compute_weights(name, prices, **params), expected, atol=1e-7)


@pytest.mark.no_jit
def test_bnn_breaks_distance_ties_by_earlier_window():
    flat = [1.0, 1.0]
    prices = make_prices_from_relatives([flat, [1.0, 1.5], flat, [1.5, 1.0], flat])
    np.testing.assert_array_equal(
        compute_weights("bnn", prices, window=1, neighbours=1)[-1], [0, 1]
    )


@pytest.mark.no_jit
def test_corn_matches_nothing_to_constant_window():
    prices = make_prices_from_relatives(
        [[1.1, 1.1], [1.2, 0.9], [1.0, 0.9], [1.1, 0.8], [1.1, 1.1]]
    )
    weights = compute_weights("corn", prices, window=1, rho=-1)
    np.testing.assert_array_equal(weights[-2:], [[1, 0], [0.5, 0.5]])


def test_threaded_weights_equal_serial_weights(monkeypatch):
    prices = make_random_prices(5, 100)
    serial = compute_weights("bnn", prices)
    monkeypatch.setattr(patterns, "MIN_THREADED_CELLS", 0)
    np.testing.assert_array_equal(compute_weights("bnn", prices), serial)


def test_pattern_matching_keeps_history_after_delisting():
    prices = make_random_prices(4, 400)
    close = prices.close.copy()
    close.iloc[350:, 3] = np.nan
    without = compute_weights("corn", prices.select(prices.assets[:3]))
    np.testing.assert_allclose(
        compute_weights("corn", Prices(close))[360:, :3], without[360:], atol=1e-7
    )
