"""Options shared by several commands, and their conversion to Python API arguments."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

from .. import resources
from ..core.config import RunConfig, get_options
from ..core.parameters import parse_value
from ..errors import SettingError
lazy from .. import feeds
lazy from ..feeds import Prices
lazy from ..feeds.run_files import READING_OPTIONS, FileOptions, load_run_files
lazy from ..research.inputs import TABLE_PARAMETERS, list_table_parameters
lazy from ..strategies import find_strategy

Options = dict[str, Any]

TEXT_PARAMETERS = ("assets", "observe", "trade_from", "risky_assets", "safe_asset", "safe_assets")


def combine_options[Command: Callable[..., Any]](
    *options: Callable[[Any], Any],
) -> Callable[[Command], Command]:
    def add_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def make_choice(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


@contextmanager
def _limit_workers(workers: int | None) -> Iterator[int | None]:
    """Limit the thread and process count to `workers` within the context.

    The environment is set too: numerical libraries read their limit on import, and some are
    imported only during a run.
    """
    if workers is not None and "numpy" not in sys.modules:
        os.environ.update(
            dict.fromkeys(resources.THREAD_LIMIT_VARIABLES, str(resources.get_core_count(workers)))
        )
    with resources.limit_cores(workers):
        yield workers


def make_config_options(group: str) -> Callable[[Any], Any]:
    """Return a decorator that adds the options of `RunConfig` whose flag is in `group`."""
    decorators, defaults = [], RunConfig.get_defaults()
    for name, option in get_options().items():
        if (flag := option.flag) is None or flag.group != group:
            continue
        default = (
            ""
            if defaults[name] is None or flag.parse is bool
            else f"  [default: {str(defaults[name]).removesuffix('.0')}]"
        )
        decorators.append(
            click.option(
                f"--{flag.name or name.replace('_', '-')}",
                name,
                is_flag=flag.parse is bool or None,
                default=None,
                type=flag.parse if callable(flag.parse) else make_choice(*flag.parse),
                metavar=flag.metavar,
                multiple=flag.multiple,
                help=option.description + default,
            )
        )
    return combine_options(*decorators)


benchmark_option = make_config_options("benchmark")
strategy_option = click.option(
    "--strategy", metavar="NAME", required=True, help="A name from `list`, or FILE.py:Class."
)
parameter_options = combine_options(
    click.option("--param", metavar="KEY=VALUE", multiple=True, help="A strategy parameter."),
    make_config_options("strategy"),
)
reading_options = combine_options(
    click.option(
        "--columns",
        metavar="ROLE=NAME,...",
        multiple=True,
        help="Such as date=Data,close=Kurs, or rates.date=Day for another kind of file.",
    ),
    click.option(
        "--filter",
        metavar="COLUMN=VALUE",
        multiple=True,
        help="Read only such rows, as in SERIES=EQ, or rates.KEY=DE for another kind of file.",
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        help="Of the text files, such as cp1250, or of one kind, as in members=cp1250.",
    ),
    click.option(
        "--date-order", type=make_choice("dmy", "mdy", "ymd"), help="For dates such as 01/02/2024."
    ),
    click.option("--date-format", metavar="PATTERN", help="For other dates, such as %y%m%d."),
    click.option("--ratios", is_flag=True, help="The table holds price ratios, not prices."),
    click.option(
        "--returns",
        type=make_choice("auto", "percent", "fraction"),
        is_flag=False,
        flag_value="auto",
        help="The table holds returns, not prices.",
    ),
    click.option(
        "--split", metavar="ASSET:DATE:RATIO", multiple=True, help="A split that the data lacks."
    ),
    click.option("--adjusted", is_flag=True, help="A jump that looks like a split is real."),
    click.option("--currency", metavar="CODE", help="Convert the prices to this, such as USD."),
    click.option("--fx-rates", metavar="FILE", help="Exchange rates, named as in EURUSD."),
    click.option(
        "--asset-currencies", metavar="ASSET:CODE,...", help="The currencies that the data lacks."
    ),
    click.option(
        "--rate-unit", type=make_choice("percent", "fraction"), help="Of a file of interest rates."
    ),
    click.option(
        "--rate-period",
        type=make_choice("year", "quarter", "month", "week", "day"),
        help="What each rate in that file is earned over.",
    ),
    click.option("--rate-column", metavar="NAME", help="The column of that file with the rates."),
)
data_options = combine_options(
    click.option(
        "--data", metavar="NAME|PATH", multiple=True, help="A bundled set, file or directory."
    ),
    click.option("--tickers", metavar="A,B,C", help="Download these from Yahoo."),
    make_config_options("data"),
    reading_options,
    click.option("--index", metavar="NAME|PATH", help="Prices that are observed but not traded."),
)
cost_options = make_config_options("costs")
measure_options = make_config_options("measures")
calendar_option = click.option(
    "--calendar", metavar="EXCHANGE", help="Whose close makes a bar final, such as XLON or 24/7."
)
allow_missing_option = click.option(
    "--allow-missing", is_flag=True, help="Treat an asset with no new price as closed."
)
workers_option = click.option(
    "--workers",
    type=int,
    callback=lambda context, option, workers: context.with_resource(_limit_workers(workers)),
    help="The cores to use.  [default: all]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
run_options = combine_options(
    parameter_options, data_options, cost_options, benchmark_option, measure_options
)

# The prices are cut to the period when they are read, and commissions need parsing first.
FORWARDED_OPTIONS = tuple(
    name
    for name, option in get_options().items()
    if option.flag and name not in ("start", "end", "commission")
)
RESERVED_PARAMETERS = (
    "strategy",
    "prices",
    "engine",
    "broker",
    "fill",
    *get_options("run").keys() - {"benchmark"},
)


def read_run_arguments(
    options: Options, default_data: str, stored_names: Collection[str] = ()
) -> tuple[Prices, Options]:
    """Return the prices and the `backtest` keyword arguments for the parsed `run_options`.

    With the option `holdings`, the keywords have the loaded `holdings` instead of `cash`.

    Args:
        stored_names: The reading options that an account stored, which no file has to take.
    """
    keywords = read_keywords(options)
    files = {key: options[key] for key in ("index", "holdings") if options.get(key)}
    shadowed = {key: keywords.pop(key) for key in ("index", "holdings") if key in keywords}
    keywords |= files
    file_options = FileOptions(get_load_options(options))
    source = [] if options["tickers"] is not None else list(options["data"]) or default_data
    table_parameters = keywords.keys() & TABLE_PARAMETERS.keys()
    if table_parameters and "strategy" in options:
        table_parameters = list_table_parameters([find_strategy(options["strategy"])])
    read_prices = partial(_read_prices, source, options)
    prices = load_run_files(
        source, keywords, file_options, read_prices, table_parameters=table_parameters
    )
    file_options.check_all_used(stored_names)
    if index := keywords.pop("index", None):
        prices = prices.join(index)
        keywords.setdefault("observe", index.assets)
    return prices, keywords | shadowed


def read_keywords(options: Options) -> Options:
    keywords = {
        key: text if key in TEXT_PARAMETERS else parse_value(text)
        for key, text in parse_pairs(options["param"], "--param").items()
    }
    if reserved_keys := [key for key in keywords if key in RESERVED_PARAMETERS]:
        raise SettingError(
            f"There is no strategy parameter {reserved_keys[0]!r}; see the options in --help."
        )
    for key in FORWARDED_OPTIONS:
        if options.get(key) not in (None, (), []):
            if key in keywords:
                raise SettingError(
                    f"{key} is given both as an option ({options[key]!r}) and with --param "
                    f"({keywords[key]!r})."
                )
            keywords[key] = options[key]
    if options.get("commission"):
        schemes: dict[str | None, list[str]] = {}
        for asset, _, scheme in (text.rpartition("@") for text in options["commission"]):
            schemes.setdefault(asset or None, []).append(scheme)
        keywords["commission"] = {asset: "+".join(terms) for asset, terms in schemes.items()}
    return keywords


def get_load_options(options: Options) -> Options:
    """Return the keywords of `backtest` that control how its files are read."""
    texts = [options["columns"]] if isinstance(options["columns"], str) else options["columns"]
    columns = parse_pairs((pair for text in texts for pair in text.split(",")), "--columns")
    filters: dict[str, list[str]] = {}
    for text in options["filter"]:
        column, separator, value = (part.strip() for part in text.partition("="))
        if not (column and separator):
            raise SettingError(f"--filter takes COLUMN=VALUE, not {text!r}.")
        filters.setdefault(column, []).append(value)
    return {name: options.get(name) for name in READING_OPTIONS} | {
        "columns": columns,
        "filters": {key: values if values[1:] else values[0] for key, values in filters.items()},
        "returns": options["returns"] == "auto" or options["returns"],
        "splits": options["split"],
    }


def _read_prices(source: list[str] | str, options: Options, **keywords: Any) -> Prices:
    period = {key: options[key] for key in ("start", "end")}
    if options["tickers"] is None:
        return feeds.load_prices(source, **period, **keywords)
    if options["data"]:
        raise SettingError("Give --data or --tickers, not both.")
    keywords.pop("adjusted", None)  # for a paper step's own check of new prices
    for name in sorted(keywords.keys() - {"currency", "fx_rates", "asset_currencies"}):
        flag = {"splits": "split", "filters": "filter"}.get(name, name).replace("_", "-")
        raise SettingError(f"--{flag} is for --data, not for --tickers.")
    return feeds.download_prices(options["tickers"], **period, **keywords)


def parse_pairs(items: Iterable[str], option: str) -> dict[str, str]:
    values_by_key = {}
    for item in items:
        key, separator, text = (part.strip() for part in item.partition("="))
        if not (key and separator and text):
            raise SettingError(f"{option} takes KEY=VALUE, not {item!r}.")
        if (key := key.replace("-", "_")) in values_by_key:
            raise SettingError(f"{option} gives {key} twice.")
        values_by_key[key] = text
    return values_by_key
