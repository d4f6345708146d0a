"""Performance measures, and Backtrader analyzers that report them."""

from .market import InformationRatio, MarketTest, SharpeDifference, TrackingError
from .performance import Calmar, CostsPaid, CumulativeWealth, Drawdown, Sharpe, Sortino, Turnover

__all__ = [
    "Calmar",
    "CostsPaid",
    "CumulativeWealth",
    "Drawdown",
    "InformationRatio",
    "MarketTest",
    "Sharpe",
    "SharpeDifference",
    "Sortino",
    "TrackingError",
    "Turnover",
]
