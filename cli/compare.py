"""The `compare` command."""

from typing import Any

import click

from ..errors import SettingError, add_error_context, make_unknown_name_error
from . import options as shared
from . import studies
from .help import Command
from .terminal import show_progress
lazy from .. import research
lazy from ..core.config import get_options
lazy from ..feeds.run_files import READING_OPTIONS
lazy from ..research.compare_runs import StrategySpec, get_default_dataset, parse_strategy_specs
lazy from ..strategies import find_strategy
lazy from .config_file import LabelledStrategy

ENTRY_GROUPS = ("strategy", "costs", "benchmark")
"""The groups of run options that a labelled strategy may set for itself."""


def parse_rates(text: str) -> float | list[float]:
    rates = [float(part) for part in text.split(",")]
    return rates if len(rates) > 1 else rates[0]


@click.command(cls=Command, short_help="Rank several strategies on the same data.")
@click.option(
    "--strategies",
    type=click.UNPROCESSED,
    metavar="A,B,C",
    required=True,
    help="Names from `list`, or FILE.py:Class. --config can label them.",
)
@shared.run_options
@click.option(
    "--datasets", metavar="NAME|PATH,...", help="In place of --data: one measure on each of these."
)
@click.option(
    "--rank-by",
    "--measure",
    metavar="MEASURE",
    default="wealth",
    show_default=True,
    help="A figure of --json, such as sharpe, max_drawdown or break_even_bps.",
)
@studies.output_options
def compare(strategies: str | list[LabelledStrategy], as_json: bool, **options: Any) -> None:
    """Rank several strategies on the same bars, with the same costs.

    --param eps=-1 goes to every strategy that takes eps, and --param cwmr.eps=-1 to that one. With
    --datasets, --cost-bps 0,10,25 gives a table for each rate.
    """
    if isinstance(strategies, list) and strategies:
        specs = [_build_labelled_spec(entry) for entry in strategies]
    else:
        specs = parse_strategy_specs(strategies)
    with show_progress():
        prices: Any = None
        if options["datasets"] is None:
            prices, keywords = shared.read_run_arguments(options, get_default_dataset(specs))
        elif options["data"] or options["tickers"] or options["index"]:
            raise SettingError("--datasets selects the prices; omit --data, --tickers and --index.")
        else:
            load_options = shared.get_load_options(options) | {
                key: options[key] for key in ("start", "end")
            }
            keywords = shared.read_keywords(options) | {k: v for k, v in load_options.items() if v}
        _move_scoped_params(keywords, specs)
        arguments = studies.select_arguments(options, "rank_by", "datasets") | {"strategies": specs}
        study = research.compare(prices=prices, **studies.merge_arguments(arguments, keywords))
    studies.print_study(study, as_json)


cost_option = next(option for option in compare.params if option.name == "cost_bps")
cost_option.type, cost_option.metavar = click.types.convert_type(parse_rates), "BPS,..."


def _build_labelled_spec(entry: LabelledStrategy) -> StrategySpec:
    """Convert the options of `entry` as the command converts its own."""
    context = click.get_current_context()
    valid_names = {
        "param",
        *(
            name
            for name, option in get_options().items()
            if option.flag and option.flag.group in ENTRY_GROUPS
        ),
    }
    if "data" in entry.values:
        valid_names |= {"data", "filter", "split", *READING_OPTIONS}
    options = {
        str(option.name): option.type_cast_value(context, entry.values.get(str(option.name)))
        for option in compare.params
    }
    with add_error_context(f"In {entry.label}"):
        for name in sorted(entry.values.keys() - valid_names):
            raise SettingError(
                f"{name} is an option of the whole comparison. Move it to the top of the file."
            )
        params = shared.read_keywords(options)
        if sources := list(options["data"]):
            params |= {
                key: value for key, value in shared.get_load_options(options).items() if value
            }
            params["prices"] = sources if sources[1:] else sources[0]
        return StrategySpec(find_strategy(entry.strategy), params, entry.label)


def _move_scoped_params(keywords: shared.Options, specs: list[StrategySpec]) -> None:
    """Move each NAME.KEY of `keywords` to the `specs` with that label, or else of that strategy."""
    for scoped_key in [key for key in keywords if "." in key]:
        # A label may contain dots, and so may the key of a blend's parameter.
        normalized_key, labels = _normalize_name(scoped_key), (spec.label or "" for spec in specs)
        name = max(
            (label for label in labels if normalized_key.startswith(f"{_normalize_name(label)}.")),
            key=len,
            default=scoped_key.partition(".")[0],
        )
        matches = [spec for spec in specs if spec.label == name] or [
            spec
            for spec in specs
            if _normalize_name(spec.strategy.get_label()) == _normalize_name(name)
        ]
        if not matches and any(spec.strategy.has_parameter(scoped_key) for spec in specs):
            continue  # a parameter of a blend's sleeve
        if not matches:
            labels = (spec.label or spec.strategy.get_label() for spec in specs)
            raise make_unknown_name_error("strategy in --param", name, labels)
        value = keywords.pop(scoped_key)
        for spec in matches:
            spec.params[scoped_key[len(name) + 1 :]] = value


def _normalize_name(name: str) -> str:
    return name.replace("-", "_").lower()
