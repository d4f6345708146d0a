"""The default command: one backtest."""

from typing import Any

import click

from ..reports.run_text import describe_notes, describe_run
from . import options as shared
from .help import Command
from .printing import print_json, print_lines
from .terminal import show_progress
lazy from ..files import atomic_writes, check_writable
lazy from ..research import backtest
lazy from ..research.inputs import list_input_paths
lazy from ..research.result import check_output_directory
lazy from ..research.seeds import check_seed_count, measure_seeds, summarize_with_seeds
lazy from ..strategies import find_strategy


@click.command(cls=Command, short_help="Backtest one strategy (the default command).")
@shared.strategy_option
@shared.run_options
@click.option(
    "--seeds", type=int, metavar="N", help="Also give the median and 5-95% range over N seeds."
)
@click.option(
    "--engine",
    type=shared.make_choice("backtrader", "array"),
    default="backtrader",
    show_default=True,
)
@click.option(
    "--broker", type=shared.make_choice("portfolio", "stock"), help="[default: portfolio]"
)
@shared.workers_option
@shared.json_option
@click.option("--out", metavar="DIR", help="Write equity.csv, weights.csv and trades.csv here.")
@click.option("--report", metavar="FILE.html", help="Write a page of charts that works offline.")
def run(
    strategy: str,
    seeds: int | None,
    engine: str,
    broker: str | None,
    as_json: bool,
    out: str | None,
    report: str | None,
    **options: Any,
) -> None:
    """Backtest one strategy."""
    strategy_class = find_strategy(strategy)
    if seeds is not None:
        check_seed_count(seeds)
    if report:
        check_writable(report)  # before a download, which may be long
    with show_progress():
        prices, keywords = shared.read_run_arguments(options, strategy_class.default_data)
        inputs = list_input_paths([strategy_class], prices, *keywords.values())
        if out:
            check_output_directory(out, inputs)
        if report:
            check_writable(report, inputs=inputs)
        result = backtest(strategy_class, prices, engine=engine, broker=broker, **keywords)
        seed_results = None if seeds is None else measure_seeds(result, seeds)
        summary = summarize_with_seeds(result, seed_results, exhaustive=bool(report))
        with atomic_writes():
            if out:
                result.save(out)
            if report:
                result.report(report, seed_results)
    if as_json:
        print_json(summary)
    else:
        print_lines(*describe_run(summary), *describe_notes(summary["notes"]))
