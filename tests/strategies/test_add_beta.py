"""Tie-breaking in `m0`."""

import numpy as np
from rule_helpers import (
    compute_weights,
    make_prices_from_relatives,
)


def test_m0_gives_a_tie_to_the_first_column():
    weights = compute_weights("m0", make_prices_from_relatives([[0.9, 1.1, 1.1]]))
    np.testing.assert_allclose(weights[1], [0.2, 0.6, 0.2])
