"""Benchmark simulation for a run in a user's Cerebro, or for a paper account."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import backtrader as bt
import numpy as np
import pandas as pd

from ..backtrader_adapter.executor import get_executor
from ..backtrader_adapter.feed_reader import FeedReader, get_feeds_by_name
from ..backtrader_adapter.timestamps import view_line_values
from ..compiled import Flags, Floats
from ..core.benchmark import Benchmark
from ..core.interest import compute_mean_rate
from ..core.market_data import CLOSED, MarketData
from ..core.prices import Prices
from ..core.schedule import Schedule
from ..core.simulate import Decisions
from ..core.targets import Targets
from ..feeds.rates import resolve_risk_free_rate
from .benchmark import BenchmarkSpec
from .run import Run
from .sensitivity import Sensitivity


class BenchmarkHistory(NamedTuple):
    label: str
    values: Floats
    """The benchmark's value on each row, without costs."""
    common_bars: Flags
    """A mask of the rows on which the benchmark and the account both have a current price."""
    is_total_return: bool


def simulate_benchmark(
    benchmark: object, reader: FeedReader, strategy: bt.Strategy, first_row: int, stop_row: int
) -> BenchmarkHistory:
    """Simulate `benchmark` with `strategy`'s fill, on rows `first_row:stop_row` of `reader`."""
    executor = get_executor(strategy)
    return simulate_benchmark_on_market(
        benchmark,
        reader.market,
        slice(first_row, stop_row),
        fill=executor.ledger.fill if executor else "close",
        schedule=executor.config.schedule if executor else "every-bar",
        targets=executor.rule_runner.targets if executor else None,
        read_other_prices=partial(read_other_prices, reader, strategy.env),
    )


def simulate_benchmark_on_market(
    benchmark: object,
    market: MarketData,
    rows: slice[int, int, None],
    *,
    fill: str,
    schedule: Schedule,
    targets: Targets | None,
    read_other_prices: Callable[[str], Mapping[str, Floats]] | None,
    allow_missing: bool = False,
) -> BenchmarkHistory:
    """Simulate `benchmark` without costs on the `rows` of `market`.

    Args:
        benchmark: The `benchmark` option of `backtest`.
        targets: The account's targets, which are used only if they cover `rows`.
        read_other_prices: Returns a price field of the assets outside `market`, by name.
        allow_missing: Carry the benchmark's last prices forward if they end before `rows` do.
    """
    first_row, stop_row = rows.start, rows.stop
    if benchmark is None or str(benchmark) == "market":
        spec, values = BenchmarkSpec(), Benchmark(market, first_row).compute_values(fill=fill)
    else:
        run = _build_run(benchmark, market, stop_row, fill, schedule, read_other_prices)
        spec, values = run.benchmark, np.ones(1)
        dates = run.prices.dates[first_row:]
        if allow_missing and spec.prices is not None:
            dates = dates[dates <= spec.prices.close.dropna().index.max()]
        if len(dates):
            spec.validate_coverage(dates, run.prices.nominal_dates)
        if first_row < stop_row - 1:
            empty_targets = Targets.make_empty(stop_row, market.asset_count, first_row)
            sensitivity = Sensitivity(run, Decisions(empty_targets, run.rule, True))
            values = sensitivity.simulate_cost_free_benchmark()
    weights = targets.weights if targets is not None and len(targets) >= stop_row - 1 else None
    common_bars, times = spec.find_common_bars(market, rows, weights), market.times[rows]
    rate = compute_mean_rate(resolve_risk_free_rate(None, (), times, market.calendar), times)
    income_note = spec.find_missing_income(market, first_row + np.flatnonzero(common_bars), rate)
    return BenchmarkHistory(
        spec.label, values[: stop_row - first_row], common_bars, income_note is None
    )


def read_other_prices(reader: FeedReader, cerebro: bt.Cerebro, field: str) -> dict[str, Floats]:
    """Return `field` of each untraded feed on the rows of `reader`, with NaN for no new bar."""
    prices = {}
    for name, feed in get_feeds_by_name(cerebro, clones=True).items():
        if name not in reader.market.assets:
            date_numbers = view_line_values(feed.lines.datetime)
            bar_counts = np.searchsorted(date_numbers, reader.date_numbers, "right")
            values = view_line_values(getattr(feed.lines, field))[bar_counts - 1]
            prices[name] = np.where(np.diff(bar_counts, prepend=0) > 0, values, np.nan)
    return prices


def _build_run(
    benchmark: object,
    market: MarketData,
    stop_row: int,
    fill: str,
    schedule: Schedule,
    read_other_prices: Callable[[str], Mapping[str, Floats]] | None,
) -> Run:
    """Build a run with `benchmark` on all assets, over the rows of `market` before `stop_row`."""
    is_priced = market.status[:stop_row] & CLOSED == 0
    dates = pd.DatetimeIndex(market.times[:stop_row])
    arrays = {"close": market.last_closes} | ({"open": market.opens} if fill == "open" else {})
    tables: dict[str, Any] = {
        field: pd.DataFrame(np.where(is_priced, array[:stop_row], np.nan), dates, market.assets)
        for field, array in arrays.items()
    }
    if read_other_prices is not None:
        for field, table in tables.items():
            for name, prices in read_other_prices(field).items():
                table[name] = prices[:stop_row]
    nominal_year = market.calendar.nominal_year
    return Run.from_options(
        "crp",
        Prices(**tables, source="the feeds", nominal_dates=nominal_year is not None),
        assets=market.assets,
        members=market.members,
        benchmark=benchmark,
        fill=fill,
        cash_rate=market.cash_rate,
        delisting_return=market.delisting_return,
        periods_per_year=nominal_year,
        rebalance=schedule,
    )
