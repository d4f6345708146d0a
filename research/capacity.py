"""Capacity: the largest account value at which a strategy outperforms after market impact."""

import math
from collections.abc import Callable

import numpy as np

from ..core.ledger import Fills
from ..core.numerics import find_root
from .run import Run

LARGE_ORDER_FRACTION = 0.1
"""The fraction of a bar's dollar volume above which an order counts as large."""
MIN_EXPONENT, MAX_EXPONENT = 3, 15
TOLERANCE, ROUNDING_STEPS = 1e-4, 5


def compute_large_order_share(run: Run, fills: Fills) -> float | None:
    """Return the fraction of `fills` above `LARGE_ORDER_FRACTION` of their bar's volume."""
    market, is_not_bond = run.market, fills.assets != run.market.bond
    rows = (fills.rows - (run.fill == "close"))[is_not_bond]
    dollar_volumes = market.compute_dollar_volumes(0, len(market))[rows, fills.assets[is_not_bond]]
    order_values = abs(fills.sizes * fills.prices)[is_not_bond]
    has_volume = dollar_volumes > 0  # a delisted asset is cashed out on a bar without trade
    return (
        float(np.mean(order_values[has_volume] > LARGE_ORDER_FRACTION * dollar_volumes[has_volume]))
        if has_volume.any()
        else None
    )


def find_capacity(
    get_margin: Callable[[float], float], cash: float, is_smooth: bool
) -> float | None:
    """Return the largest starting value at which the run was found to be ahead.

    Args:
        get_margin: Maps an initial value to a number that is positive if the run is ahead.
        cash: The run's own starting value, which is always tested.
        is_smooth: The decisions do not depend on the size, so fewer sizes are tested.

    Returns:
        A size of three significant digits, or one of those tested; None if the run is ahead at
        the largest size tested, and 0 if it is ahead at no size.
    """
    exponents = range(MIN_EXPONENT, MAX_EXPONENT + 1, 2 if is_smooth else 1)
    sizes = sorted({cash, *(10.0**exponent for exponent in exponents)}, reverse=True)
    index = next((index for index, size in enumerate(sizes) if get_margin(size) > 0), None)
    if not index:
        return 0.0 if index is None else None
    ahead_size, behind_size = sizes[index], sizes[index - 1]
    bracket = 0.0, math.log(behind_size / ahead_size)
    root = ahead_size * math.exp(
        find_root(lambda x: get_margin(ahead_size * math.exp(x)), *bracket, TOLERANCE)
    )
    unit = 10 ** (math.floor(math.log10(root)) - 2)
    # If the decisions depend on the size, the margin may be negative just below the root.
    candidates = (float((root // unit - step) * unit) for step in range(ROUNDING_STEPS))
    return next(
        (size for size in candidates if size > ahead_size and get_margin(size) > 0), ahead_size
    )
