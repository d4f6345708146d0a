"""Root finding and Student's t tail probability, checked against SciPy."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

from btfolio.core.numerics import compute_t_tail, find_root


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 3 - x,
        lambda x: math.exp(-x) - 1e-9,
        lambda x: 1e6 if x < 71.5 else -1e-6,
        lambda x: 5 - x**9,
    ],
)
def test_find_root_matches_brentq(function):
    expected = optimize.brentq(function, 0, 100, xtol=1e-9, maxiter=500)
    assert find_root(function, 0, 100, 1e-4) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 7, 30, 506, 5650, 200_000])
def test_student_t_tail_matches_scipy(degrees_of_freedom):
    values = [0, 1e-9, 0.3, 1, 1.96, 2.99, 3.01, 6, 15.86, 30]
    for t in (*values, *np.negative(values)):
        assert compute_t_tail(t, degrees_of_freedom) == pytest.approx(
            stats.t.sf(t, degrees_of_freedom), rel=1e-7, abs=0
        )
