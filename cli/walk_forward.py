"""The `walk-forward` command."""

from typing import Any

import click

from . import options as shared
from . import studies
from .help import Command
from .terminal import show_progress
lazy from .. import research
lazy from ..strategies import find_strategy


@click.command(
    "walk-forward", cls=Command, short_help="Choose settings on past bars and trade the next."
)
@shared.strategy_option
@studies.grid_option
@click.option("--train", metavar="BARS", type=int, help="Choose on these.  [default: 3 years']")
@click.option("--test", metavar="BARS", type=int, help="Then trade these.  [default: a year's]")
@click.option("--folds", type=int, help="In place of --test; 1 is a single validation split.")
@click.option("--expanding", is_flag=True, help="Every window starts where the first does.")
@shared.run_options
@studies.make_rank_option("sharpe")
@studies.output_options
def walk_forward(strategy: str, grid: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Choose settings on past bars, trade the next segment, and join the segments in one account.

    --trade-from says where the first segment starts.
    """
    strategy_class = find_strategy(strategy)
    arguments = studies.select_arguments(options, "train", "test", "folds", "expanding", "rank_by")
    arguments["grid"] = studies.read_grid(grid)
    with show_progress():
        prices, keywords = shared.read_run_arguments(options, strategy_class.default_data)
        study = research.walk_forward(
            strategy_class, prices, **studies.merge_arguments(arguments, keywords)
        )
    studies.print_study(study, as_json)
