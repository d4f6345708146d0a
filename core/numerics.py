"""Root finding and Student's t distribution.

SciPy has both, but importing them takes 0.3 s, which is longer than a backtest.
"""

import math
from collections.abc import Callable

import numpy as np

MAX_ROOT_STEPS = 200


def find_root(
    function: Callable[[float], float], low: float, high: float, tolerance: float
) -> float:
    """Find a root by the Illinois method. Requires `function(low) > 0 >= function(high)`."""
    low_value, high_value, side = function(low), function(high), 0
    for step in range(MAX_ROOT_STEPS):
        if high - low <= tolerance:
            break
        # A discontinuity could keep one endpoint fixed, so every fourth step bisects.
        fraction = 0.5 if step % 4 == 3 else low_value / (low_value - high_value)
        guess = min(max(low + fraction * (high - low), low + tolerance / 2), high - tolerance / 2)
        if (value := function(guess)) > 0:
            low, low_value, high_value, side = guess, value, high_value / (1 + (side > 0)), 1
        else:
            high, high_value, low_value, side = guess, value, low_value / (1 + (side < 0)), -1
    return (low + high) / 2


def compute_t_tail(t: float, degrees_of_freedom: int) -> float:
    """Return the survival function of Student's distribution: the probability above `t`."""
    x, half_degrees = degrees_of_freedom / (degrees_of_freedom + t * t), degrees_of_freedom / 2
    if t * t > min(degrees_of_freedom, 4):
        tail = _compute_incomplete_beta(x, half_degrees, 0.5) / 2
    else:
        tail = (
            1 - _compute_incomplete_beta(t * t / (degrees_of_freedom + t * t), 0.5, half_degrees)
        ) / 2
    return tail if t > 0 else 1 - tail


def _compute_incomplete_beta(x: float, a: float, b: float) -> float:
    """Compute the regularised incomplete beta function by its hypergeometric series."""
    if x == 0:
        return 0.0
    steps = np.arange(int(80 + 40 / (1 - x)))
    series = 1 + np.cumprod(x * (a + b + steps) / (a + 1 + steps)).sum()
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return float(series * math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a)
