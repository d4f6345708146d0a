"""A table of one measure for several strategies on several data sets, at one or more costs."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, compress, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.parameters import number
from ..errors import SettingError, add_error_context
from ..feeds import Prices
from ..formats import FILLS, format_risk_free_rate, get_benchmark_label
from ..reports.page import Page, Table, format_cells, get_column_headers
from . import parallel
from .break_even import TIE_TOLERANCE
from .compare_page import SEARCHED_MEASURES
from .compare_runs import StrategySpec, align_runs, build_runs, load_shared_prices
from .engines import run_fastest
from .grid import Settings
from .ranking import rank_rows
from .result import Result
from .run import Run
from .study import ComparisonTable, Row, StudyOutputs, StudyTable


class Cell(NamedTuple):
    dataset: str
    label: str
    cost_bps: float | None
    """None unless the comparison is over a list of rates."""


def parse_datasets(datasets: Any) -> dict[str, Any]:
    """Key `datasets` by column name: the dict key, or else the name of the data set or file."""
    if isinstance(datasets, str):
        datasets = [name.strip() for name in datasets.split(",") if name.strip()]
    if not isinstance(datasets, Mapping | list | tuple) or not datasets:
        raise SettingError(
            "datasets must be a non-empty list of data sets or files, such as djia,tse, or a dict, "
            f"not {datasets!r:.60}."
        )
    if isinstance(datasets, Mapping):
        sources_by_name = {str(name): source for name, source in datasets.items()}
    else:
        sources_by_name = {
            _get_dataset_name(source, index): source for index, source in enumerate(datasets, 1)
        }
        if len(sources_by_name) < len(datasets):
            sources_by_name = {
                _get_dataset_name(source, index, True): source
                for index, source in enumerate(datasets, 1)
            }
    if len(sources_by_name) < len(datasets) or sources_by_name.keys() & {"strategy", "cost_bps"}:
        raise SettingError(
            "datasets must have unique names other than 'strategy' and 'cost_bps'; the "
            f"names are {list(sources_by_name)}."
        )
    return sources_by_name


def parse_cost_rates(cost_bps: Any) -> list[Any]:
    """Return the rates that `cost_bps` lists, or `[None]` if it is not a list."""
    if not np.ndim(cost_bps):
        return [None]
    rates = np.asarray(cost_bps, object).tolist()
    if not (rates and all(map(number().is_valid, rates)) and len({*rates}) == len(rates)):
        raise SettingError(
            f"cost_bps must be a number or a list of distinct numbers, not {cost_bps!r:.60}."
        )
    return [float(bps) for bps in rates]


def build_dataset_runs(
    specs: Sequence[StrategySpec], datasets: Any, options: Settings
) -> dict[Cell, Run]:
    """Build the run of each strategy on each of `datasets`, at each rate in `cost_bps`."""
    rates = parse_cost_rates(options.get("cost_bps"))
    for spec in specs:
        for key in spec.params.keys() & ({"prices"} if rates == [None] else {"prices", "cost_bps"}):
            raise SettingError(
                f"{spec.label or spec.strategy.get_label()} has its own {key}, which this "
                "comparison over datasets varies."
            )
    runs = {}
    for name, source in parse_datasets(datasets).items():
        with add_error_context(f"On {name}"):
            prices = load_shared_prices(specs, source, loaded_options := dict(options))
            for bps in rates:
                rate_options = loaded_options | ({} if bps is None else {"cost_bps": bps})
                for label, run in align_runs(build_runs(specs, prices, rate_options)).items():
                    runs[Cell(name, label, bps)] = run
    return runs


def compare_by_dataset(
    runs: dict[Cell, Run], measure: str, workers: int | None, outputs: StudyOutputs
) -> StudyTable:
    """Tabulate `measure` for `runs`, with a printed table for each cost rate."""
    names, labels, rates = (list(dict.fromkeys(keys)) for keys in zip(*runs, strict=True))
    # A single break-even rate does not show on which side of it a strategy is ahead.
    column = "ahead_bps_ranges" if measure == "break_even_bps" else measure

    def evaluate_rates(job: tuple[str, str]) -> dict[Cell, Row]:
        cells, decisions = {}, None
        for cell in (Cell(*job, bps) for bps in rates):
            with add_error_context(f"While running {cell.label} on {cell.dataset}"):
                result = run_fastest(runs[cell], decisions)
                decisions, metrics = result.decisions, _get_metrics(result, measure)
                cells[cell] = {**result.assumptions, **result.measures, "notes": result.notes}
                cells[cell] |= {
                    measure: metrics[measure],
                    "text": format_cells(metrics, [column])[0],
                }
        return cells

    results = parallel.map_parallel(
        "Comparing", evaluate_rates, list(product(names, labels)), workers
    )
    cells = {cell: row for job_cells in results for cell, row in job_cells.items()}
    rows_by_dataset = {name: cells[Cell(name, labels[0], rates[0])] for name in names}
    assumptions = {
        "Fill": _describe_by_dataset(
            {name: FILLS[row["fill"]] for name, row in rows_by_dataset.items()}
        ),
        "Risk-free rate": _describe_by_dataset(
            {name: format_risk_free_rate(row) for name, row in rows_by_dataset.items()}
        ),
        "Costs": _describe_costs(cells.values()),
        "Benchmark": get_benchmark_label(rows_by_dataset[names[0]]),
    }
    rows, tables = [], []
    for bps in rates:
        grid = [[cells[Cell(name, label, bps)] for name in names] for label in labels]
        rows += [
            {"strategy": label}
            | ({} if bps is None else {"cost_bps": bps})
            | {name: cell[measure] for name, cell in zip(names, line, strict=True)}
            for label, line in zip(labels, grid, strict=True)
        ]
        title = f"{get_column_headers([column])[0]} by market"
        tables.append(
            Table(
                title if bps is None else f"{title}, at {bps:g} bp",
                ["Strategy" if bps is None else f"Strategy at {bps:g} bp", *names],
                [
                    [label, *(cell["text"] for cell in line)]
                    for label, line in zip(labels, grid, strict=True)
                ],
                f"Costs: {_describe_costs(chain(*grid))}. Fills are {assumptions['Fill']}.",
                best_cells=_find_best_cells(grid, measure) if column == measure else frozenset(),
            )
        )
    notes = {f"{cell.dataset}: {note}": None for cell in cells for note in cells[cell]["notes"]}
    page = Page("Strategies by market", assumptions, (), tables, list(notes))
    return outputs.write_study(ComparisonTable.from_rows(rows, page), list)


def _find_best_cells(grid: list[list[Row]], measure: str) -> frozenset[tuple[int, int]]:
    """Return the row and column of each data set's best `measure`, counting the label's column.

    All rows that tie are included. Hindsight benchmarks and undefined values are not.
    """
    best_cells = set()
    for column_index, cells in enumerate(zip(*grid, strict=True), 1):
        indices = [index for index in rank_rows(cells, measure) if not cells[index]["hindsight"]]
        values = np.array([cells[index][measure] for index in indices], float)
        if measure == "capacity":  # None means unlimited
            values[np.isnan(values)] = np.inf
        is_best = np.isclose(values, values[:1], rtol=TIE_TOLERANCE, atol=0)
        best_cells |= {(index, column_index) for index in compress(indices, is_best)}
    return frozenset(best_cells)


def _describe_costs(cells: Iterable[Row]) -> str:
    return " or ".join(dict.fromkeys(cell["costs"] for cell in cells))


def _describe_by_dataset(texts: dict[str, str]) -> str:
    """Join a text for each data set, naming the sets only if the texts differ."""
    names_by_text = defaultdict(list)
    for name, text in texts.items():
        names_by_text[text].append(name)
    if len(names_by_text) == 1:
        return next(iter(names_by_text))
    return "; ".join(f"{text} ({', '.join(names)})" for text, names in names_by_text.items())


def _get_metrics(result: Result, measure: str) -> Mapping[str, Any]:
    metrics: Mapping[str, Any] = result.measures
    if measure not in metrics:
        metrics = result.summary(exhaustive=measure in SEARCHED_MEASURES)
    if measure not in metrics:
        raise SettingError(
            f"rank_by={measure!r} needs volumes, which {result.run.prices.source} lacks."
        )
    return metrics


def _get_dataset_name(source: Any, index: int, use_full_path: bool = False) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source) if use_full_path else Path(source).name.partition(".")[0] or str(source)
    return source.source if isinstance(source, Prices) and not use_full_path else f"set {index}"
