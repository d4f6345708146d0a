"""Missing and stale prices, which risk estimates must not treat as zero returns.

A price is stale once it has been unchanged for `MIN_STALE_BARS` bars. An asset that also had an
unchanged close in the `TICK_MEMORY_BARS` bars before that run has a coarse tick size or a low
volatility, and its price is stale only after `MAX_STALE_BARS` bars.
"""

import math

import numpy as np

from ..compiled import Flags, Floats, kernel, python_or_inlined

MIN_STALE_BARS, MAX_STALE_BARS, TICK_MEMORY_BARS = 6, 22, 20
STALE_LOOKBACK_BARS = MAX_STALE_BARS + TICK_MEMORY_BARS
"""Whether a price is stale depends on no more than this number of earlier bars."""

HALT_SPAN_RATIO = 3.0
"""A span above this multiple of the asset's mean span is a halt. A long weekend is below it."""
SPAN_MEMORY = 10
"""Each new span has a weight of 1/10 in the mean span."""

# The rows of a gap state, which has a column per asset and is initially all zeros.
GAP_STATE_ROWS = 5
RUN_LENGTH, RUN_LIMIT, TICK_COUNTDOWN, ELAPSED_BARS, MEAN_SPAN = range(GAP_STATE_ROWS)


def find_missing_prices(closes: Floats, priced: Flags) -> Flags:
    """Return a mask of the `closes` (bars x assets) that are not `priced` or are stale.

    Each row depends only on that row and earlier ones, so the start of a stale run is not marked.
    """
    missing, unchanged = ~priced, closes[1:] == closes[:-1]
    long_runs = unchanged
    for _ in range(MIN_STALE_BARS - 1):
        long_runs = long_runs[1:] & long_runs[:-1]
    if long_runs.any():
        _mark_stale_prices(unchanged, np.zeros((GAP_STATE_ROWS, closes.shape[1])), missing[1:])
    return missing


@kernel
def scale_relatives(relatives: Floats, priced: Flags, state: Floats, spans: Floats) -> None:
    """Apply `weigh_return` to `relatives` (bars x assets) in place, and write their `spans`."""
    for t in range(len(relatives)):
        for i in range(relatives.shape[1]):
            weight, spans[t, i] = weigh_return(state, i, priced[t, i], relatives[t, i] == 1)
            if weight < 1:
                relatives[t, i] **= math.sqrt(weight)


@python_or_inlined
def weigh_return(
    state: Floats, asset: int, is_priced: bool, is_unchanged: bool
) -> tuple[float, float]:
    """Advance the gap `state` of `asset` by one bar, and return `(weight, span)` for its return.

    `weight` multiplies the squared return, and `span` is the number of bars that the product
    represents. Both are 0 for a missing or stale price, and for an infinite `ELAPSED_BARS`. The
    return across a halt is scaled to the asset's mean span.
    """
    span = state[ELAPSED_BARS, asset] = state[ELAPSED_BARS, asset] + 1
    if _update_stale_run(state, asset, is_priced, is_unchanged) or not is_priced:
        return 0.0, 0.0
    state[ELAPSED_BARS, asset] = 0.0
    if span == np.inf:
        return 0.0, 0.0
    mean_span = state[MEAN_SPAN, asset] if state[MEAN_SPAN, asset] > 0 else span
    max_span = HALT_SPAN_RATIO * mean_span
    state[MEAN_SPAN, asset] = mean_span + (min(span, max_span) - mean_span) * (1 / SPAN_MEMORY)
    return (mean_span / span, mean_span) if span > max_span else (1.0, span)


@python_or_inlined
def _update_stale_run(state: Floats, asset: int, is_priced: bool, is_unchanged: bool) -> bool:
    """Advance the run of unchanged closes of `asset`, and return whether its price is stale."""
    countdown = state[TICK_COUNTDOWN, asset]
    state[TICK_COUNTDOWN, asset] = TICK_MEMORY_BARS if is_unchanged and is_priced else countdown - 1
    if not is_unchanged:
        state[RUN_LENGTH, asset] = 0.0
        return False
    if state[RUN_LENGTH, asset] == 0:
        state[RUN_LIMIT, asset] = MAX_STALE_BARS if countdown > 0 else MIN_STALE_BARS
    state[RUN_LENGTH, asset] += 1
    return state[RUN_LENGTH, asset] >= state[RUN_LIMIT, asset]  # type: ignore[no-any-return]


@kernel
def _mark_stale_prices(unchanged: Flags, state: Floats, missing: Flags) -> None:
    for t in range(len(missing)):
        for i in range(missing.shape[1]):
            missing[t, i] |= _update_stale_run(state, i, not missing[t, i], unchanged[t, i])
