"""Backtrader analyzers that compare an account with a benchmark."""

from collections.abc import Mapping
from typing import ClassVar, TypedDict, cast

import numpy as np

from ..backtrader_adapter.recorder import MarketRecorder
from ..compiled import Flags, Floats
from ..core import measures
from ..core.measure_types import MarketTestMeasures, SharpeDifferenceMeasures, TrackingMeasures
from ..core.measures import EquityCurve, Measures
from ..core.significance import bootstrap_sharpe_difference
from .base import MeasureAnalyzer
lazy from ..research.cerebro_benchmark import simulate_benchmark


class _Failure(TypedDict, total=False):
    reason: str
    """Why every measure is None. Present only if the feeds give no bars."""


class MarketTestAnalysis(MarketTestMeasures, _Failure):
    market_wealth: float | None
    benchmark_wealth: float | None


class TrackingAnalysis(TrackingMeasures, _Failure):
    pass


class SharpeDifferenceAnalysis(SharpeDifferenceMeasures, _Failure):
    pass


class BenchmarkAnalyzer[Analysis: Mapping[str, object]](MeasureAnalyzer[Analysis], MarketRecorder):
    """Compares the account with a benchmark.

    If the feeds give no bars, as ticks and replayed bars do not, results are None, with a `reason`.

    Args:
        benchmark: A feed's name, a mix, a strategy or prices, as in `backtest`. It pays no costs.
            By default the market: the assets that a btfolio strategy trades or, for any other, all
            feeds.
    """

    params = dict(benchmark=None)
    analysis_type: ClassVar[type]
    """The TypedDict that `Analysis` stands for, which lists the keys."""

    def compare_curves(self, curve: EquityCurve, benchmark: Floats) -> Measures:
        """Measure `curve` against the benchmark's values on the same bars."""
        raise NotImplementedError

    def compute_metrics(self) -> Analysis:
        if self.read_error or not len(self.reader.market):
            undefined = dict.fromkeys(self.analysis_type.__annotations__)
            return cast(Analysis, undefined | {"reason": self.read_error or "No feed has a close."})
        self._benchmark_values, common_bars = self._simulate_benchmark(self.p.benchmark)
        curve = self.curve.select(common_bars)
        return cast(Analysis, self.compare_curves(curve, self._benchmark_values[common_bars]))

    def _simulate_benchmark(self, benchmark: object) -> tuple[Floats, Flags]:
        """Return the wealth of `benchmark` at each curve point, and the mask of common bars."""
        rows = np.maximum(
            np.searchsorted(self.reader.date_numbers, self.date_numbers, side="right") - 1, 0
        )
        span = int(rows[0]), int(rows[-1]) + 1
        history = simulate_benchmark(benchmark, self.reader, self.strategy, *span)
        offsets = rows - rows[0]
        return history.values[offsets] / history.values[0], history.common_bars[offsets]


class MarketTest(BenchmarkAnalyzer[MarketTestAnalysis]):
    """`alpha`, `beta`, `t`, `p` and `winning_ratio`, with the benchmark's and market's wealth."""

    analysis_type = MarketTestAnalysis

    def compare_curves(self, curve: EquityCurve, benchmark: Floats) -> Measures:
        values = self._benchmark_values
        market = values if self.p.benchmark is None else self._simulate_benchmark(None)[0]
        return {
            **measures.compare_with_market(curve, benchmark),
            "market_wealth": float(market[-1]),
            "benchmark_wealth": float(values[-1]),
        }


class TrackingError(BenchmarkAnalyzer[TrackingAnalysis]):
    """`tracking_error`: the annualised volatility of the return minus the benchmark's."""

    analysis_type = TrackingAnalysis

    def compare_curves(self, curve: EquityCurve, benchmark: Floats) -> Measures:
        return measures.compute_tracking(curve, benchmark)


class InformationRatio(TrackingError):
    """`information_ratio`: the annual mean return minus the benchmark's, over tracking error."""


class SharpeDifference(BenchmarkAnalyzer[SharpeDifferenceAnalysis]):
    """`sharpe_difference` from the benchmark, with `sharpe_difference_low` and `_high` at 95%."""

    analysis_type = SharpeDifferenceAnalysis

    def compare_curves(self, curve: EquityCurve, benchmark: Floats) -> Measures:
        return bootstrap_sharpe_difference(curve, benchmark).get_metrics()
