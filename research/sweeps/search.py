"""The `sweep` entry point, which ranks a grid's combinations and tests the best one."""

from collections import defaultdict
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import partial
from itertools import product
from typing import Unpack

from ... import progress
from ...core.significance import compute_bonferroni_critical_value
from ...errors import SettingError
from ...feeds.sources import PriceSource
from ...formats import format_settings
from ...resources import limit_to_workers
from .. import ranking
from ..engines import run_fastest
from ..grid import Grid, Settings
from ..result import to_json_value
from ..signatures import StrategySource, allow_user_parameters
from ..study import OutputPath, Row, StudyOutputs, StudyTable
from . import cluster, local
from .charts import build_sweep_charts
from .deflation import compute_deflated_sharpe, compute_deflated_sharpe_difference
from .journal import Journal
from .page import build_sweep_page
from .rows import COST_KEYS
from .starts import CommonStarts
lazy from ..keywords import RunKeywords

JOURNAL_FILENAME = "journal.jsonl"


@allow_user_parameters
@limit_to_workers
def sweep(
    strategy: StrategySource,
    prices: PriceSource | None = None,
    grid: Mapping[str, object] | None = None,
    *,
    rank_by: str = "sharpe",
    workers: int | None = None,
    scheduler: str | None = None,
    out: OutputPath = None,
    report: OutputPath = None,
    **options: Unpack[RunKeywords],
) -> StudyTable:
    """Backtest every combination of the settings in `grid`, and rank the results.

    All rows are measured from the latest first decision among them.

    Args:
        strategy: A strategy class, a name from `btfolio list`, or "FILE.py:Class".
        prices: Any source that `load_prices` accepts.
        grid: The values to try for each parameter, or option of `backtest` such as `cost_bps`.
        rank_by: The ranking measure, such as "sharpe" or "wealth".
        workers: The number of local CPU cores to use; all by default.
        scheduler: The address of a Dask scheduler, to run on its workers instead.
        out: The output directory or table file. A journal is also written there, from which an
            interrupted sweep resumes.
        report: The path of an HTML report with charts.
        options: The options of `backtest`, applied to all combinations.

    Returns:
        A DataFrame with one row per combination, in the grid's order. The row of `rank` 1 has
            `deflated_lead`. A failed combination has its message in `error`, and no measures.

    Raises:
        SettingError: An argument is invalid, an output path is not writable, the cluster is
            unavailable, or every combination fails.
    """
    ranking.check_measure(rank_by)
    if scheduler is not None and workers is not None:
        raise SettingError(f"Give workers={workers} or scheduler={scheduler!r}, not both.")
    search_grid = Grid.from_options(strategy, prices, grid, options)
    outputs = StudyOutputs("sweep", out, report, [JOURNAL_FILENAME], search_grid.inputs)
    combinations = search_grid.list_combinations()
    journal_path = outputs.get_sibling_path(JOURNAL_FILENAME)
    starts, rows_by_index, resumed_indices = (
        CommonStarts(search_grid, combinations),
        dict[int, Row](),
        set[int](),
    )
    stale_indices = list(range(len(combinations)))
    while stale_indices:
        aligned_combinations = starts.align_combinations()
        journal = journal_path and Journal(journal_path, search_grid, aligned_combinations)
        stored_rows = journal.read_rows() if journal else {}
        resumed_indices = resumed_indices - {*stale_indices} | stored_rows.keys() & stale_indices
        rows_by_index |= {
            index: stored_rows[index] for index in stale_indices if index in stored_rows
        }
        index_groups = _group_by_non_cost_settings(search_grid, {*stale_indices} - resumed_indices)
        with closing(
            _run_groups(search_grid, aligned_combinations, index_groups, workers, scheduler)
        ) as completed:
            for new_rows in completed:
                rows_by_index.update(new_rows)
                if journal:
                    journal.append_rows(new_rows)
        stale_indices = starts.update_starts(rows_by_index)

    rows = _build_rows(search_grid, combinations, rows_by_index)
    best_index, trial_sharpes = _assign_ranks(rows, rank_by)
    best_result = run_fastest(search_grid.build_run(aligned_combinations[best_index]))
    critical_value = compute_bonferroni_critical_value(len(trial_sharpes))
    benchmark_metrics = {
        **best_result.against_benchmark,
        **best_result.evidence.evaluate_conditions(critical_value),
    }
    benchmark_metrics["floor_reference_wealth"] = best_result.floor_reference_wealth
    benchmark_metrics["deflated_lead"] = compute_deflated_sharpe_difference(
        best_result.significance, trial_sharpes
    )
    for row in rows:
        row |= benchmark_metrics if row is rows[best_index] else dict.fromkeys(benchmark_metrics)
    page = build_sweep_page(
        search_grid, rows, rank_by, trial_sharpes, len(resumed_indices), best_result
    )
    build_charts = partial(build_sweep_charts, search_grid, rows, rank_by, best_result)
    return outputs.write_study(StudyTable.from_rows(rows, page), build_charts)


def _run_groups(
    grid: Grid,
    combinations: list[Settings],
    index_groups: list[list[int]],
    workers: int | None,
    scheduler: str | None,
) -> Generator[list[tuple[int, Row]]]:
    """Yield `(combination index, row)` pairs for each of `index_groups`, in completion order."""
    groups = [[combinations[index] for index in group] for group in index_groups]
    with progress.track_task("Sweeping", len(combinations)) as advance:
        advance(len(combinations) - sum(map(len, index_groups)))
        if scheduler is not None and groups:
            completed = cluster.iter_completed(scheduler, grid, groups)
        else:
            completed = local.iter_completed(grid, groups, workers, advance)
        with closing(completed):
            for group_index, rows in completed:
                yield list(zip(index_groups[group_index], rows, strict=True))
                advance(len(rows))


def _group_by_non_cost_settings(grid: Grid, pending: set[int]) -> list[list[int]]:
    """Group the `pending` indices of combinations that differ only in cost."""
    axis_indices = [
        [0] * len(values) if key in COST_KEYS else range(len(values))
        for key, values in grid.axes.items()
    ]
    groups = defaultdict(list)
    for index, group_key in enumerate(product(*axis_indices)):
        if index in pending:
            groups[group_key].append(index)
    return list(groups.values())


def _build_rows(
    grid: Grid, combinations: list[Settings], rows_by_index: dict[int, Row]
) -> list[Row]:
    """Return a row per combination, all with the same keys, including one per axis of `grid`."""
    successful_row = next((row for row in rows_by_index.values() if not row["error"]), None)
    if successful_row is None:
        raise SettingError(
            f"Every combination failed. The first, {format_settings(combinations[0])}: "
            f"{rows_by_index[0]['error']}"
        )
    empty_row, fixed = dict.fromkeys(successful_row), grid.params
    rows = []
    for index, combination in enumerate(combinations):
        varied = {key: to_json_value(value) for key, value in combination.items()}
        params = {key: to_json_value(value) for key, value in fixed.items()} | varied
        row = {"rank": None, **empty_row, **rows_by_index.pop(index), "deflated_sharpe": None}
        rows.append(varied | {"params": params} | row | {"params": params})
    return rows


def _assign_ranks(rows: list[Row], rank_by: str) -> tuple[int, list[float]]:
    """Set each row's `rank`, and return the best row's index and the trials' Sharpe ratios.

    Costs are not a tunable parameter, so only rows with the best row's costs count as trials.
    """
    order = [index for index in ranking.rank_rows(rows, rank_by) if not rows[index]["error"]]
    for rank, row_index in enumerate(order, 1):
        rows[row_index]["rank"] = rank
    best_row = rows[order[0]]
    trial_sharpes = [
        row["sharpe"]
        for row in rows
        if row["sharpe"] is not None and all(row.get(key) == best_row.get(key) for key in COST_KEYS)
    ]
    best_row["deflated_sharpe"] = compute_deflated_sharpe(best_row, trial_sharpes)
    return order[0], trial_sharpes
