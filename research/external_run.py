"""A run in a comparison that trades other prices than the rest, such as an index."""

from dataclasses import dataclass, fields, replace
from typing import Any

from ..strategies import PortfolioStrategy
from .benchmark import align_prices, validate_coverage
from .run import Run

SHARED_DATA_OPTIONS = ("assets", "observe", "members", "groups", "benchmark")
"""The options that refer to the shared prices, and so are not passed on to such a run."""


@dataclass(frozen=True, eq=False)
class ExternalRun(Run):
    """A run on prices of its own, with the bars and the benchmark of `market_run`."""

    market_run: Run
    """Buy-and-hold on the prices that the other runs share."""

    @classmethod
    def from_market_run(
        cls, market_run: Run, strategy: type[PortfolioStrategy], **options: Any
    ) -> ExternalRun:
        """Build a run of `strategy` from the `options` of `backtest`, which include `prices`."""
        run = Run.from_options(strategy, **options)
        if options.get("trade_from") is None:
            run = replace(run, trade_from=market_run.trade_from)
        shared_prices, benchmark = market_run.prices, market_run.benchmark
        shared_prices.check_same_currency(run.prices)
        validate_coverage(
            run.prices,
            f"The data {run.prices.source}",
            shared_prices.dates[market_run.find_first_decision_row() :],
            shared_prices.nominal_dates,
        )
        run = run.with_prices(align_prices(run.prices, shared_prices.dates))
        if benchmark.prices is None:
            benchmark = replace(benchmark, market=market_run.market)
        field_values = {field.name: getattr(run, field.name) for field in fields(Run)}
        return replace(cls(**field_values, market_run=market_run), benchmark=benchmark)

    def build_benchmark_run(self, first_row: int) -> Run:
        is_market = self.market_run.benchmark.is_market  # which has no schedule
        schedule = "every-bar" if is_market else self.config.rebalance
        return self.market_run.with_params(rebalance=schedule).build_benchmark_run(first_row)
