"""The experiments of the CWMR paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from ...core.measures import compute_market_test
from ...feeds import Prices, load_prices
from ...formats import format_assumptions
from ...reports.charts import Line
from ...reports.cost_chart import DEFAULT_RATES
from .. import parallel
from ..engines import run_on_arrays
from ..grid import Settings
from ..result import Result
from ..run import Run
from ..run_report import build_equity_line
from ..seeds import measure_seeds
from ..study import Row
from . import published
from .cwmr_page import build_cwmr_charts, build_cwmr_page
from .rows import Reproduction, build_curve_table, build_row

DEFAULT_SEED_COUNT = 50
SLOW_STRATEGIES = ("bk", "bnn")
VARIANTS: dict[str, Settings] = {
    "cwmr-var": {"variant": "var"},
    "cwmr-stdev": {"variant": "stdev"},
    "cwmr-var-s": {"variant": "var", "sample": True},
    "cwmr-stdev-s": {"variant": "stdev", "sample": True},
}
T_TEST_STRATEGY = "cwmr-stdev"
# Only one CWMR variant is charted, because their curves overlap.
CHARTED_STRATEGIES = ("cwmr-var", "anticor", "bnn", "bcrp", "market")
EPS_VALUES = (0.0, -0.01, -0.025, -0.05, -0.1, -0.15, -0.2, -0.3, -0.4, -0.5, -0.6, -0.8, -1.0)
WARM_UP_BARS = 70


@dataclass
class _Entry:
    """One strategy on one data set."""

    data: str
    name: str
    run: Run
    column: int | None
    """The data set's column index in the paper's tables, or None if it is not in them."""
    rows: list[Row] = field(default_factory=list)
    line: Line | None = None
    assumptions: dict[str, str] = field(default_factory=dict)

    def add_row(
        self,
        section: str,
        measure: str,
        computed: float | None,
        published_values: Sequence[float] | None = None,
        parameter_value: float | None = None,
    ) -> None:
        published_value = (
            None
            if published_values is None or self.column is None
            else published_values[self.column]
        )
        self.rows.append(
            build_row(
                section, self.data, self.name, measure, computed, published_value, parameter_value
            )
        )


def reproduce_cwmr(
    prices: Any, options: Settings, full: bool, seeds: int | None, workers: int | None
) -> Reproduction:
    seed_count = seeds or DEFAULT_SEED_COUNT
    datasets = [load_prices(data) for data in (published.CWMR_SETS if prices is None else [prices])]
    names = [name for name in published.CWMR_WEALTH if full or name not in SLOW_STRATEGIES]
    entries = [_build_entry(dataset, name, options) for dataset in datasets for name in names]
    # Schedule the slowest strategies first, to balance the load across cores.
    queue = sorted(entries, key=lambda entry: entry.name not in (*SLOW_STRATEGIES, "anticor"))
    parallel.map_parallel(
        "Reproducing", lambda entry: _measure_entry(entry, seed_count), queue, workers
    )

    sections = ("wealth", "test", "seconds", "eps", "cost", "break-even")
    rows = [row for entry in entries for row in entry.rows]
    rows.sort(key=lambda row: sections.index(row["section"]))
    curves = [(entry.data, entry.line) for entry in entries if entry.line]
    curves.sort(key=lambda curve: CHARTED_STRATEGIES.index(curve[1].name))
    assumptions = [entry.assumptions for entry in entries if entry.name == T_TEST_STRATEGY]
    notes = list(dict.fromkeys(note for dataset in datasets for note in dataset.notes))
    if not full:
        notes.append(f"The slow baselines, {' and '.join(SLOW_STRATEGIES)}, run only with --full.")
    page = build_cwmr_page(rows, assumptions, seed_count, notes)
    return Reproduction(
        rows, page, lambda: build_cwmr_charts(rows, curves), lambda: build_curve_table(curves)
    )


def _build_entry(prices: Prices, name: str, options: Mapping[str, Any]) -> _Entry:
    strategy = "cwmr" if name in VARIANTS else name
    run = Run.from_options(strategy, prices, **options, **VARIANTS.get(name, {}))
    column = None
    if prices.source in published.CWMR_SETS and run.trade_from is None and not run.market.members:
        column = published.CWMR_SETS.index(prices.source)
        if run.prices.close.shape != (
            published.CWMR_TEST["periods"][column] + 1,
            len(prices.assets),
        ):
            column = None
    return _Entry(prices.source, name, run, column)


def _measure_entry(entry: _Entry, seed_count: int) -> None:
    name, run = entry.name, entry.run
    if run.params.get("sample"):
        mean = float(measure_seeds(run_on_arrays(run), seed_count, workers=1).wealth.mean())
        entry.add_row("wealth", "wealth", mean, published.CWMR_WEALTH[name])
        return
    if name in published.CWMR_SECONDS:  # exclude JIT compilation from the timing
        warm_up_end = run.prices.dates[:WARM_UP_BARS][-1]
        run_on_arrays(Run.from_options(run.strategy, run.prices, end=warm_up_end))
    start_time = perf_counter()
    result = run_on_arrays(run)
    if name in published.CWMR_SECONDS:
        entry.add_row(
            "seconds", "seconds", perf_counter() - start_time, published.CWMR_SECONDS[name]
        )
    entry.add_row("wealth", "wealth", result.wealth, published.CWMR_WEALTH[name])
    if name == T_TEST_STRATEGY:
        entry.assumptions = format_assumptions({**result.assumptions, **result.measures})
        for measure, value in _compute_market_test(result).items():
            entry.add_row("test", measure, value, published.CWMR_TEST[measure])
    if name in VARIANTS:
        for eps in EPS_VALUES:
            eps_result = run_on_arrays(run.with_params(eps=eps))
            entry.add_row("eps", "wealth", eps_result.wealth, parameter_value=eps)
    if name in CHARTED_STRATEGIES:
        entry.line = build_equity_line(result, name)._replace(benchmark=name == "market")
    if name in (*CHARTED_STRATEGIES, T_TEST_STRATEGY):
        for rate in DEFAULT_RATES:
            entry.add_row(
                "cost", "wealth", result.sensitivity.get_wealth_at_cost(rate), parameter_value=rate
            )
        if name != "market":
            entry.add_row("break-even", "break_even_bps", result.break_even_bps)


def _compute_market_test(result: Result) -> dict[str, float | None]:
    values = result.sensitivity.simulate_cost_free_benchmark()
    returns, market_returns = result.curve.returns, values[1:] / values[:-1] - 1
    statistics: dict[str, Any] = {
        **compute_market_test(returns, market_returns, published.CWMR_RISK_FREE_PER_BAR),
        "periods": len(returns),
        "mean_return": float(returns.mean()),
        "market_mean_return": float(market_returns.mean()),
    }
    return {measure: statistics[measure] for measure in published.CWMR_TEST}
