"""The `walk_forward` entry point, which selects settings on past bars and trades the next."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Unpack

import numpy as np
import pandas as pd

from ... import progress
from ...core.prices import format_timestamp
from ...core.simulate import Decisions
from ...core.targets import Targets
from ...errors import SettingError
from ...feeds.sources import PriceSource
from ...resources import limit_to_workers
from .. import parallel, ranking
from ..grid import Grid, Settings
from ..result import Result, to_json_value
from ..run import RUN_OPTIONS
from ..signatures import StrategySource, allow_user_parameters
from ..study import OutputPath, Row, StudyOutputs, StudyTable
from .candidate import Candidate
from .folds import Fold, split_folds
from .joined_run import JoinedRun, Segment
from .page import build_walk_forward_charts, build_walk_forward_page
lazy from ..keywords import RunKeywords

CONSTANT_OPTIONS = (
    *RUN_OPTIONS,
    "trade_from",
    "assets",
    "observe",
    "allocation",
    "allow_short",
    "max_leverage",
)
OUTPUT_FILENAMES = ("equity.csv", "weights.csv", "trades.csv")


@allow_user_parameters
@limit_to_workers
def walk_forward(
    strategy: StrategySource,
    prices: PriceSource | None = None,
    grid: Mapping[str, object] | None = None,
    *,
    train: int | None = None,
    test: int | None = None,
    folds: int | None = None,
    expanding: bool = False,
    rank_by: str = "sharpe",
    workers: int | None = None,
    out: OutputPath = None,
    report: OutputPath = None,
    **options: Unpack[RunKeywords],
) -> StudyTable:
    """Select the best settings on each training window, and trade them on the next test window.

    Args:
        strategy: A strategy class, a name from `btfolio list`, or "FILE.py:Class".
        prices: Any source that `load_prices` accepts.
        grid: The candidate values of each parameter.
        train: The length of a training window in bars; three years by default.
        test: The length of a test window in bars; one year by default.
        folds: Instead of `test`, the number of equal test windows. 1 is a single validation split.
        expanding: Whether every training window starts where the first does.
        rank_by: The ranking measure, such as "sharpe" or "wealth".
        workers: The number of CPU cores to use; all by default.
        out: The output directory, or a .csv, .md, .tex or .txt file, for the tables.
        report: The path of an HTML report with charts.
        options: The options of `backtest`. `trade_from` sets the start of the first test window.

    Returns:
        A DataFrame with one row per fold, then the row "all" for the joined equity curve. Its
            attribute `result` is the `Result` of the joined run.

    Raises:
        SettingError: An argument is invalid, the windows do not fit the data, the strategy uses
            future prices, or `grid` varies an option that must be constant.
    """
    ranking.check_measure(rank_by)
    search_grid = Grid.from_options(strategy, prices, grid, options)
    outputs = StudyOutputs("walk-forward", out, report, OUTPUT_FILENAMES, search_grid.inputs)
    _validate_grid(search_grid)
    combinations = search_grid.list_combinations()
    first_candidate = Candidate(search_grid, combinations[0])
    run, times = first_candidate.run, first_candidate.run.market.times
    first_test_row = None
    if run.trade_from is not None:
        first_test_row = max(int(np.searchsorted(times, run.trade_from.to_datetime64())) - 1, 0)
    fold_ranges = split_folds(
        len(run.market),
        first_test_row,
        bars_per_year=max(
            round(
                run.config.periods_per_year or run.market.calendar.estimate_periods_per_year(times)
            ),
            1,
        ),
        reserve_training_bars=first_candidate.requires_training,
        train=train,
        test=test,
        folds=folds,
        expanding=expanding,
    )

    def score_combination(combination: Settings) -> list[float | None]:
        return Candidate(search_grid, combination).score_folds(fold_ranges, rank_by)

    use_processes = parallel.needs_processes(search_grid.strategy)
    scores = parallel.map_parallel(
        "Choosing", score_combination, combinations, workers, use_processes
    )
    selected_indices = [
        ranking.rank_rows([{rank_by: score} for score in fold_scores], rank_by)[0]
        for fold_scores in zip(*scores, strict=True)
    ]
    result = _trade_folds(search_grid, combinations, fold_ranges, selected_indices)
    rows = [
        _build_fold_row(
            fold_index + 1,
            fold,
            result,
            combinations[selected_index],
            scores[selected_index][fold_index],
        )
        for fold_index, (fold, selected_index) in enumerate(
            zip(fold_ranges, selected_indices, strict=True)
        )
    ]
    full_range = Fold(
        fold_ranges[0].train_start, fold_ranges[0].test_start, fold_ranges[-1].test_end
    )
    rows.append(_build_fold_row("all", full_range, result, {}, None) | {"train_start": None})
    return outputs.write_study(
        StudyTable.from_rows(
            rows, build_walk_forward_page(search_grid, rows, rank_by, result), result=result
        ),
        lambda: build_walk_forward_charts(fold_ranges, result),
        lambda: dict(zip(OUTPUT_FILENAMES, _build_output_tables(result), strict=True)),
    )


def _validate_grid(grid: Grid) -> None:
    if grid.strategy.hindsight:
        raise SettingError(
            f"walk_forward requires a strategy without look-ahead; "
            f"strategy={grid.strategy.get_label()!r} has hindsight=True."
        )
    for key in grid.axes:
        if key in CONSTANT_OPTIONS:
            raise SettingError(
                f"{key} must stay the same through a walk forward. Fix it, or vary it in a sweep."
            )


def _trade_folds(
    grid: Grid,
    combinations: list[Settings],
    fold_ranges: Sequence[Fold],
    selected_indices: list[int],
) -> Result:
    """Book each fold's selected combination in one account, merging consecutive repeats."""
    run, first_row = grid.build_run(combinations[selected_indices[0]]), fold_ranges[0].test_start
    shape = len(run.market), run.market.asset_count
    joined_targets = Targets.make_empty(*shape, first_row, run.rule.buy_and_hold)
    if run.rule.applies_schedule:
        joined_targets.fill_targets = Targets.make_empty(*shape, first_row)
    ledger, segments = run.build_ledger(), []
    ledger.deviation = "a walk forward starts the sleeves afresh when its settings change"
    ledger.open_at(first_row)
    with progress.track_task("Trading", len(fold_ranges)) as advance:
        for selected_index, pairs in groupby(
            zip(fold_ranges, selected_indices, strict=True), lambda pair: pair[1]
        ):
            folds, candidate = (
                [fold for fold, _ in pairs],
                Candidate(grid, combinations[selected_index]),
            )
            start, end = folds[0].test_start, folds[-1].test_end
            stop = end + (folds[-1] is fold_ranges[-1])
            ledger.limits = candidate.run.limits
            decisions = candidate.compute_decisions(start, stop, ledger)
            _copy_decisions(decisions.targets, joined_targets, slice(start, stop))
            if joined_targets.fill_targets is not None:
                _copy_decisions(
                    decisions.targets.traded_targets, joined_targets.fill_targets, slice(start, end)
                )
            ledger.book_targets(joined_targets, end)
            segments.append(Segment(end, ledger.limits, combinations[selected_index]))
            advance(len(folds))
    constants = {key: values[0] for key, values in grid.axes.items() if len(values) == 1}
    base_run = replace(candidate.run.with_first_row(first_row), params=grid.params | constants)
    joined_run = JoinedRun.from_segments(
        base_run, Decisions(joined_targets, decisions.rule, True), segments
    )
    return Result(joined_run, *joined_run.simulate(), engine="array")


def _copy_decisions(source: Targets, destination: Targets, rows: slice) -> None:
    destination.weights[rows] = source.weights[rows]
    destination.rebalance[rows] = source.rebalance[rows]
    destination.is_whole_account = source.is_whole_account


def _build_fold_row(
    name: int | str, fold: Fold, result: Result, combination: Settings, score: float | None
) -> Row:
    times, account_history = result.run.market.times, result.account_history
    start, end = fold.test_start - result.first, fold.test_end - result.first
    run = replace(
        result.run.with_config(periods_per_year=result.curve.periods_per_year),
        risk_free_rate=result.curve.risk_free_rate,
    )
    curve = run.build_curve(fold.test_start, result.values[start : end + 1])
    return {
        "fold": name,
        "params": {key: to_json_value(value) for key, value in combination.items()},
        "train_start": format_timestamp(times[fold.train_start]),
        "train_score": score,
        "start": format_timestamp(times[fold.test_start]),
        "end": format_timestamp(times[fold.test_end]),
        **account_history.slice_bars(start, end).compute_account_measures(curve),
    }


def _build_output_tables(result: Result) -> list[pd.DataFrame]:
    weights = result.weights.reset_index(allow_duplicates=True)
    return [result.equity.reset_index(), weights, result.trades]
