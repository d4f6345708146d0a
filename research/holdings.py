"""An account's realized holdings at each close, and the measures derived from them."""

import numpy as np

from ..compiled import Floats
from ..core.ledger import Fills
from ..core.market_data import UNLISTED, MarketData
from .summary import HoldingsMeasures


def accumulate_fills(fills: Fills, first_row: int, market: MarketData) -> Floats:
    """Return the shares held of each asset at each close from `first_row` on."""
    row_count, asset_count = len(market) - first_row, market.asset_count
    flat_indices = np.maximum(fills.rows - first_row, 0) * asset_count + fills.assets
    trades = np.bincount(flat_indices, fills.sizes, row_count * asset_count).astype(
        float, copy=False
    )
    return trades.reshape(row_count, asset_count).cumsum(axis=0)


def measure_holdings(weights: Floats, first_row: int, market: MarketData) -> HoldingsMeasures:
    """Return `max_realized_weight` and `delisted_weight`.

    Args:
        weights: The weights held at each close from `first_row` on.
    """
    delisted_weight, rows = 0.0, slice(first_row, len(market))
    if market.irregular[rows].any():
        is_unlisted = market.status[rows] & UNLISTED != 0
        delisted_weight = float(abs(weights[:-1][is_unlisted[1:] & ~is_unlisted[:-1]]).sum())
    return {
        "max_realized_weight": float(max(weights.max(), -weights.min())),
        "delisted_weight": delisted_weight,
    }
