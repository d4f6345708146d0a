"""The limits within which an account trades."""

from typing import Any, NamedTuple

import numpy as np

from ..compiled import Floats, python_or_inlined


class TradeLimits(NamedTuple):
    """The limits within which a strategy trades."""

    lots: Floats
    """Each asset's trading unit; 0 for fractional shares."""
    allocation: float = 1.0
    band: float = 0.0
    allow_short: bool = False
    max_leverage: float = 1.0
    maintenance_margin: float = 0.0

    @classmethod
    def from_params(cls, params: Any, asset_count: int, bond: int | None) -> TradeLimits:
        """Build from a strategy's `params`. The synthetic bond is always fractional."""
        lots = np.full(asset_count, float(params.lot or 0))
        if bond is not None:
            lots[bond] = 0.0
        margin = params.max_leverage, params.maintenance_margin
        allocation, band = float(params.allocation), float(params.band)
        return cls(lots, allocation, band, bool(params.allow_short), *map(float, margin))


@python_or_inlined
def uses_margin(limits: TradeLimits) -> bool:
    return limits.allow_short or limits.max_leverage > 1


def describe_margin(limits: TradeLimits) -> str:
    """Return the option that makes `uses_margin` true, with its value, for a message."""
    return "allow_short=True" if limits.allow_short else f"max_leverage={limits.max_leverage:g}"
