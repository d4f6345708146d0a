"""What the learning strategies share: the training period, and the returns that a fill can earn.

A decision holds its position from its own fill to the fill of the next decision. With a fill at the
deciding close, that return is known one bar after the decision; with a later fill, two bars after.
"""

import numpy as np
import pandas as pd

from ..compiled import Floats, Times
from ..core.bars import Bars

MIN_TRAINING_RETURNS = 30


def find_midpoint(times: Times | None) -> pd.Timestamp | None:
    """Return the midpoint of `times`, or None for a live feed, which trains on back-fill."""
    if times is None:
        return None
    return pd.DatetimeIndex(times)[min((len(times) + 1) // 2, len(times) - 1)]


def _get_fill(bars: Bars) -> str:
    """Return the fill on the scale of `bars`. A resampled bar's fill is nearest to its close."""
    ledger = bars.account.ledger
    return ledger.fill if bars.history.market is ledger.market else "close"


def get_reward_delay(bars: Bars) -> int:
    """Return the number of bars from a decision to its fill: 0 at the deciding close, else 1."""
    return int(_get_fill(bars) != "close")


def get_fill_prices(bars: Bars) -> Floats:
    """Return the fill prices of every market row and column; 0 before an asset's first price."""
    market = bars.history.market
    return market.opens if _get_fill(bars) == "open" else market.last_closes


def compute_fill_relatives(bars: Bars) -> Floats:
    """Return each fill price of `bars` over the previous one (bars x assets); 1 before a listing.

    Row t is the reward of the decision at row `t - 1 - get_reward_delay(bars)`.
    """
    prices = get_fill_prices(bars)[bars.start - 1 : bars.stop].take(bars.history.columns, axis=1)
    return np.divide(prices[1:], prices[:-1], out=np.ones_like(prices[1:]), where=prices[:-1] > 0)
