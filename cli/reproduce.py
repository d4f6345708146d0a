"""The `reproduce` command."""

from typing import Any

import click

from . import options as shared
from . import studies
from .help import Command
from .terminal import show_progress
lazy from .. import research


@click.command(cls=Command, short_help="Run a paper's experiments beside its published figures.")
@click.argument("paper", type=shared.make_choice("cwmr", "bond-stock"))
@click.option("--full", is_flag=True, help="Add the slow baselines, or linear-q and neural-q.")
@click.option("--seeds", type=int, help="Runs of each random strategy.  [default: 50 or 300]")
@click.option("--trade-from", metavar="DATE", help="Earlier bars only train the strategies.")
@shared.data_options
@shared.cost_options
@shared.measure_options
@studies.output_options
def reproduce(paper: str, as_json: bool, **options: Any) -> None:
    """Run a paper's experiments on its data, or on yours, beside the published figures."""
    options["param"] = ()
    with show_progress():
        prices: Any
        prices, keywords = shared.read_run_arguments(
            options, "nyse-o" if paper == "cwmr" else "wmt"
        )
        if paper == "cwmr" and not (options["data"] or options["tickers"] or options["index"]):
            prices = None  # all of the paper's sets
            keywords |= {key: options[key] for key in ("start", "end")}
        arguments = studies.select_arguments(options, "full", "seeds")
        study = research.reproduce(paper, prices, **arguments, **keywords)
    studies.print_study(study, as_json)
