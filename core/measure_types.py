"""The keys and value types of each group of measures. None means that a measure is undefined."""

from datetime import datetime
from typing import TypedDict


class GrowthMeasures(TypedDict):
    wealth: float | None
    cagr: float | None
    periods: int


class ReturnMeasures(TypedDict):
    annual_return: float | None
    volatility: float | None
    sharpe: float | None
    periods_per_year: float
    risk_free_rate: float


class SharpeMeasures(ReturnMeasures):
    reason: str | None
    """Why `sharpe` is None."""


class SortinoMeasures(TypedDict):
    sortino: float | None


class CalmarMeasures(TypedDict):
    calmar: float | None


class DrawdownMeasures(TypedDict):
    max_drawdown: float | None
    peak: datetime
    trough: datetime


class CostMeasures(TypedDict):
    costs_paid: float
    cost_drag: float | None


class AccountMeasures(
    GrowthMeasures, ReturnMeasures, SortinoMeasures, CalmarMeasures, CostMeasures
):
    """The measures of an account that need no benchmark."""

    max_drawdown: float | None
    turnover: float | None


class RunMeasures(AccountMeasures):
    """The measures of a run that need no further simulation."""

    rejected_orders: int
    uninvested: float


class TrackingMeasures(TypedDict):
    tracking_error: float | None
    information_ratio: float | None


class RegressionMeasures(TypedDict):
    alpha: float | None
    beta: float | None
    t: float | None
    p: float | None
    winning_ratio: float | None


class MarketTestMeasures(RegressionMeasures):
    annual_alpha: float | None


class SharpeDifferenceMeasures(TypedDict):
    sharpe_difference: float | None
    sharpe_difference_low: float | None
    sharpe_difference_high: float | None


class OutperformanceMeasures(SharpeDifferenceMeasures):
    outperforms_benchmark: bool
    failed_conditions: list[str]
