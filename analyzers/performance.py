"""Backtrader analyzers that report performance measures for any strategy on any broker."""

from typing import TypedDict

import pandas as pd

from ..backtrader_adapter.recorder import TradeRecorder
from ..core import measures
from ..core.measure_types import (
    CalmarMeasures,
    CostMeasures,
    DrawdownMeasures,
    GrowthMeasures,
    SharpeMeasures,
    SortinoMeasures,
)
from .base import MeasureAnalyzer


class TurnoverMeasures(TypedDict):
    turnover: float | None
    traded: float


class CumulativeWealth(MeasureAnalyzer[GrowthMeasures]):
    """`wealth` (final over initial value, net of deposits), `cagr` and `periods`."""

    @property
    def equity(self) -> pd.Series[float]:
        """The account's value on each bar."""
        self.get_analysis()
        return pd.Series(
            self.account_values, pd.DatetimeIndex(self.curve.times, name="date"), name="equity"
        )

    def compute_metrics(self) -> GrowthMeasures:
        return measures.compute_growth(self.curve)


class Sharpe(MeasureAnalyzer[SharpeMeasures]):
    """`sharpe`, or None and a `reason`; `annual_return`, `volatility` and the rates used."""

    def compute_metrics(self) -> SharpeMeasures:
        return measures.compute_sharpe(self.curve)


class Sortino(MeasureAnalyzer[SortinoMeasures]):
    """`sortino`: the annualised mean excess return over the downside deviation."""

    def compute_metrics(self) -> SortinoMeasures:
        return measures.compute_sortino(self.curve)


class Calmar(MeasureAnalyzer[CalmarMeasures]):
    """`calmar`: the compound annual return over the maximum drawdown."""

    def compute_metrics(self) -> CalmarMeasures:
        return measures.compute_calmar(
            self.curve, measures.compute_max_drawdown(self.curve)["max_drawdown"]
        )


class Drawdown(MeasureAnalyzer[DrawdownMeasures]):
    """`max_drawdown` as a fraction, with the times of its `peak` and `trough`."""

    def compute_metrics(self) -> DrawdownMeasures:
        return measures.compute_max_drawdown(self.curve)


class Turnover(MeasureAnalyzer[TurnoverMeasures], TradeRecorder):
    """`turnover`: value bought plus value sold in a year, as a multiple of the account."""

    def compute_metrics(self) -> TurnoverMeasures:
        turnover = measures.annualize_fractions(self.curve, self.traded / self.capital)
        return {"turnover": turnover, "traded": float(self.traded.sum())}


class CostsPaid(MeasureAnalyzer[CostMeasures], TradeRecorder):
    """`costs_paid` in currency, with financing, and `cost_drag`: their yearly share of equity."""

    def compute_metrics(self) -> CostMeasures:
        return measures.compute_costs(self.curve, self.fees + self.financing, self.capital)
