"""The `sweep` command."""

from typing import Any

import click

from ..formats import format_count
from . import options as shared
from . import studies
from .help import Command
from .printing import print_lines
from .terminal import show_progress
lazy from .. import research
lazy from ..strategies import find_strategy


@click.command(cls=Command, short_help="Run a strategy over a grid of settings.")
@shared.strategy_option
@studies.grid_option
@shared.run_options
@studies.make_rank_option("sharpe")
@click.option("--scheduler", metavar="ADDRESS", help="Run on Dask, as in tcp://127.0.0.1:8786.")
@studies.output_options
def sweep(strategy: str, grid: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run every combination of a grid of parameters, seeds or costs (--grid cost_bps=0,5,10).

    With --out, the same command resumes an interrupted sweep.
    """
    strategy_class = find_strategy(strategy)
    arguments = studies.select_arguments(options, "rank_by", "scheduler") | {
        "grid": studies.read_grid(grid)
    }
    with show_progress():
        prices, keywords = shared.read_run_arguments(options, strategy_class.default_data)
        study = research.sweep(
            strategy_class, prices, **studies.merge_arguments(arguments, keywords)
        )
    studies.print_study(study, as_json)
    if as_json and (errors := [row["error"] for row in study.rows if row["error"]]):
        print_lines(
            f"{format_count(len(errors), 'combination')} failed. First: {errors[0]}", err=True
        )
