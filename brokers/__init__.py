"""Commission schemes, exact trade sizing and `PortfolioBroker`."""

from ..backtrader_adapter.commission import CombinedCommission
from ..backtrader_adapter.portfolio_broker import PortfolioBroker
from .commissions import (
    AlpacaCommission,
    FlatCommission,
    InteractiveBrokersFixed,
    PerShareCommission,
    ProportionalCommission,
)

__all__ = [
    "AlpacaCommission",
    "CombinedCommission",
    "FlatCommission",
    "InteractiveBrokersFixed",
    "PerShareCommission",
    "PortfolioBroker",
    "ProportionalCommission",
]
