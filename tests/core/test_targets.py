"""Targets with rounding errors are clipped, and those with larger errors are rejected."""

import numpy as np
import pytest
from markets import make_random_prices

from btfolio.core.targets import WEIGHT_TOLERANCE
from btfolio.errors import RuleError
from btfolio.research import backtest
from btfolio.strategies import PortfolioStrategy

pytestmark = pytest.mark.no_jit


def compute_recorded_targets(target):
    class FixedTarget(PortfolioStrategy):
        def learn(self, bars, weights, hold):
            weights[:] = target

    return backtest(FixedTarget, make_random_prices(2, 5)).decisions.targets.weights[1:5]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ([-WEIGHT_TOLERANCE / 2, 0.5], [0, 0.5]),
        ([0.5 + WEIGHT_TOLERANCE / 4] * 2, [0.5, 0.5]),
    ],
)
def test_error_within_tolerance_is_clipped(target, expected):
    np.testing.assert_allclose(compute_recorded_targets(target), [expected] * 4, rtol=1e-15)


@pytest.mark.parametrize(
    "target", [[-2 * WEIGHT_TOLERANCE, 0.5], [0.5 + WEIGHT_TOLERANCE] * 2, [np.nan, 0.5]]
)
def test_error_beyond_tolerance_raises_rule_error(target):
    with pytest.raises(RuleError, match="2020-01-02"):
        compute_recorded_targets(target)
