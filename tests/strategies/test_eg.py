"""Underflow in `eg`."""

import numpy as np
from rule_helpers import (
    compute_weights,
    make_prices_from_relatives,
)


def test_eg_recovers_a_weight_that_underflowed():
    weights = compute_weights("eg", make_prices_from_relatives([[2, 1], [1, 4]]), eta=2000)
    np.testing.assert_array_equal(weights[1:], [[1, 0], [0, 1]])
