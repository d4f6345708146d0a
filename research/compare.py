"""The `compare` entry point, which ranks several strategies over the same bars."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ..compiled import has_cache_miss
from ..core.outperformance import Evidence
from ..core.significance import compute_joint_critical_value
from ..errors import SettingError, make_unknown_name_error
from ..feeds.sources import PriceSource
from ..reports import cost_chart, time_charts
from ..reports.charts import Chart, Line
from ..reports.page import MEASURES
from ..reports.verdict import format_verdict
from ..resources import limit_to_workers
from . import parallel, ranking
from .compare_datasets import build_dataset_runs, compare_by_dataset
from .compare_page import CAPACITY_COLUMNS, SEARCHED_MEASURES, build_compare_page
from .compare_runs import (
    add_run_context,
    align_runs,
    build_runs,
    load_shared_prices,
    parse_strategy_specs,
)
from .engines import run_fastest
from .run import Run
from .run_report import build_equity_line, to_chart_series
from .signatures import StrategyEntry, allow_user_parameters
from .study import ComparisonTable, OutputPath, Row, StudyOutputs, StudyTable
lazy from .keywords import ComparisonKeywords


@dataclass(frozen=True)
class _ComparisonEntry:
    """The parts of a result that a comparison retains. The weights are dropped to save memory."""

    row: Row
    equity: pd.Series
    line: Line
    by_cost: Line | None
    benchmark: Line
    benchmark_by_cost: Line | None
    evidence: Evidence


@allow_user_parameters
@limit_to_workers
def compare(
    strategies: str | Sequence[StrategyEntry] | Mapping[str, StrategyEntry],
    prices: PriceSource | None = None,
    *,
    datasets: str | Sequence[PriceSource] | Mapping[str, PriceSource] | None = None,
    rank_by: str = "wealth",
    workers: int | None = None,
    out: OutputPath = None,
    report: OutputPath = None,
    **options: Unpack[ComparisonKeywords],
) -> StudyTable:
    """Backtest several strategies over the same bars, and rank them.

    Args:
        strategies: Strategy names or classes, each optionally paired with its parameters, as in
            `["market", ("cwmr", {"variant": "stdev"})]`. A dict gives each a label. One whose
            parameters include `prices` trades those instead, over the same bars.
        prices: Any source that `load_prices` accepts.
        datasets: Instead of `prices`, a list of bundled data sets or files, or a dict of price
            sources by name. The table then has one column of the measure `rank_by` for each.
            `cost_bps` may then be a list, which gives a row for each rate and strategy.
        rank_by: The ranking measure, such as "sharpe" or "wealth".
        workers: The number of CPU cores to use; all by default.
        out: The output directory, or a .csv, .md, .tex or .txt file, for the tables.
        report: The path of an HTML report with charts.
        options: The options of `backtest`. A parameter is passed to every strategy that accepts it.

    Returns:
        A DataFrame with one row per strategy, best first. Hindsight benchmarks come last and have
            no rank. With `datasets`, the rows keep the order of `strategies`.

    Raises:
        SettingError: An argument is unknown or invalid, or an output path is not writable.
    """
    specs, settings = parse_strategy_specs(strategies), dict[str, Any](options)
    if rank_by not in MEASURES:
        raise make_unknown_name_error("measure to rank by", str(rank_by), MEASURES)
    if datasets is not None:
        if prices is not None:
            raise SettingError("Give prices or datasets, not both.")
        runs = build_dataset_runs(specs, datasets, settings)
        outputs = StudyOutputs("compare", out, report, [], _collect_input_paths(runs.values()))
        return compare_by_dataset(runs, rank_by, workers, outputs)
    if np.ndim(cost_bps := settings.get("cost_bps", 0)):
        raise SettingError(
            f"Several rates in cost_bps={cost_bps!r} require datasets (--datasets), which may "
            "name one set."
        )
    shared_prices = load_shared_prices(specs, prices, settings)
    runs_by_label = build_runs(specs, shared_prices, settings)
    outputs = StudyOutputs(
        "compare", out, report, ["equity.csv"], _collect_input_paths(runs_by_label.values())
    )
    runs_by_label = align_runs(runs_by_label)
    if rank_by in CAPACITY_COLUMNS and any(
        run.market.find_assets_without_volume() for run in runs_by_label.values()
    ):
        raise SettingError(f"rank_by={rank_by!r} needs volumes, which these prices lack.")

    def evaluate_run(name: str) -> _ComparisonEntry:
        with add_run_context(name):
            result = run_fastest(runs_by_label[name])
            summary = result.summary(exhaustive=bool(report) or rank_by in SEARCHED_MEASURES)
            row: Row = {"rank": None, "strategy": None, "label": name, **summary}
        is_benchmark = result.label == result.run.benchmark.label and row["ties_at_every_rate"]
        line = build_equity_line(result, name)._replace(benchmark=is_benchmark)
        values = to_chart_series(result, np.asarray(result.benchmark_equity, np.float64))
        benchmark = Line(result.run.benchmark.display_name, values, benchmark=True)
        by_cost = benchmark_by_cost = None
        if report:
            sensitivity, rates = result.sensitivity, cost_chart.DEFAULT_RATES
            by_cost = line._replace(
                values=cost_chart.compute_wealth_by_cost(sensitivity.get_wealth_at_cost, rates)
            )
            wealths = cost_chart.compute_wealth_by_cost(
                sensitivity.get_benchmark_wealth_at_cost, rates
            )
            benchmark_by_cost = benchmark._replace(values=wealths)
        chart_lines = line, by_cost, benchmark, benchmark_by_cost
        return _ComparisonEntry(row, result.equity, *chart_lines, result.evidence)

    names = list(runs_by_label)
    if has_cache_miss() and parallel.can_fork() and len(names) > 2:
        # numba compiles one kernel at a time. Forked workers inherit what the first run compiled.
        entries = parallel.map_parallel("Comparing", evaluate_run, names[:1], workers)
        entries += parallel.map_parallel(
            "Comparing", evaluate_run, names[1:], workers, processes=True
        )
    else:
        entries = parallel.map_parallel("Comparing", evaluate_run, names, workers)
    _adjust_for_multiple_testing(entries)
    order = ranking.rank_rows([entry.row for entry in entries], rank_by)
    entries = sorted((entries[i] for i in order), key=lambda entry: entry.row["hindsight"])
    rows = [entry.row for entry in entries]
    for rank, row in enumerate(rows, 1):
        row["rank"] = None if row["hindsight"] else rank
    equity = pd.DataFrame({entry.row["label"]: entry.equity for entry in entries})
    page = build_compare_page(rows, rank_by, shared_prices.source)
    return outputs.write_study(
        ComparisonTable.from_rows(rows, page, equity=equity),
        lambda: _build_charts(entries),
        lambda: {"equity.csv": equity.reset_index(allow_duplicates=True)},
    )


def _adjust_for_multiple_testing(entries: list[_ComparisonEntry]) -> None:
    """Update each entry's interval and verdict for the number of trials.

    Hindsight benchmarks and the benchmark itself do not count as trials.
    """
    differences = [e.evidence.comparison.significance for e in entries if not e.row["hindsight"]]
    trials = [difference for difference in differences if difference.value != 0]
    critical_value, trial_count = compute_joint_critical_value(trials), max(len(trials), 1)
    for entry in entries:
        entry.row.update(
            entry.evidence.evaluate_conditions(critical_value), strategies_tried=trial_count
        )
        entry.row["verdict"] = format_verdict(entry.row, trial_count=trial_count)


def _collect_input_paths(runs: Iterable[Run]) -> list[Path]:
    return list(dict.fromkeys(path for run in runs for path in run.inputs))


def _build_charts(entries: list[_ComparisonEntry]) -> list[Chart]:
    lines = [entry.line for entry in entries]
    by_cost = [entry.by_cost for entry in entries]
    if not any(line.benchmark for line in lines):
        lines.append(entries[0].benchmark)
        by_cost.append(entries[0].benchmark_by_cost)
    return [
        time_charts.build_wealth_chart(lines),
        cost_chart.build_cost_chart([line for line in by_cost if line], is_half_width=False),
        time_charts.build_drawdown_chart(lines),
        time_charts.build_yearly_returns_chart(lines),
    ]
