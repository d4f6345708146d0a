"""`anticor` against a NumPy implementation of its definition."""

import numpy as np
import pytest
from markets import make_random_prices
from rule_helpers import (
    compute_relatives,
    compute_weights,
    mix_by_wealth,
)

from btfolio.feeds import load_prices


def run_anticor_expert(relatives, window, drift):
    logs = np.log(relatives)
    portfolios = [np.full(relatives.shape[1], 1 / relatives.shape[1])]
    for t, x in enumerate(relatives, 1):
        b = portfolios[-1] * x / (portfolios[-1] @ x) if drift else portfolios[-1]
        if t >= 2 * window:
            early, late = logs[t - 2 * window : t - window], logs[t - window : t]
            means = late.mean(axis=0)
            early, late = early - early.mean(axis=0), late - means
            scale = np.sqrt(np.outer((early**2).sum(axis=0), (late**2).sum(axis=0)))
            r = np.divide(early.T @ late, scale, out=np.zeros_like(scale), where=scale > 0)
            reversal_scores = np.maximum(-np.diag(r), 0)
            claims = (r + reversal_scores[:, None] + reversal_scores) * (
                (means[:, None] >= means) & (r > 0)
            )
            claims += np.diag(claims.sum(axis=1) == 0)
            b = b / claims.sum(axis=1) @ claims
        portfolios.append(b)
    return np.array(portfolios)


@pytest.mark.parametrize("drift", [False, True])
@pytest.mark.parametrize("min_window", [2, 9])
def test_anticor_matches_reference_implementation(drift, min_window):
    prices = make_random_prices(7, 80)
    relatives = compute_relatives(prices)
    experts = [run_anticor_expert(relatives, window, drift) for window in range(min_window, 10)]
    actual = compute_weights("anticor", prices, window=9, min_window=min_window, drift=drift)
    np.testing.assert_allclose(actual, mix_by_wealth(experts, relatives), atol=1e-11)


@pytest.mark.slow
def test_anticor_reference_is_sensitive_to_input_rounding():
    """The definition above gives the toolbox's figure, but only from the exact decimals."""
    quotients = compute_relatives(load_prices("nyse-o"))

    def compute_error(relatives):
        experts = np.array(
            [run_anticor_expert(relatives, window, False) for window in range(2, 31)]
        )
        return abs((experts[:, :-1] * relatives).sum(axis=2).prod(axis=1).mean() / 20410280.61 - 1)

    np.testing.assert_allclose(quotients, quotients.round(5), rtol=1e-15)
    assert compute_error(quotients.round(5)) < 1e-6 < compute_error(quotients)
