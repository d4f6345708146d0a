"""Loading the inputs of a run or study, and listing the files that outputs must not overwrite."""

import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from ..core.cash_flows import CashFlows
from ..core.config import RATE_OPTIONS
from ..core.constraints import Groups
from ..core.interest import RateSeries
from ..core.membership import Membership
from ..feeds import BOND, Prices, load_members, load_prices, load_rate
from ..feeds.features import FeatureTable
from ..feeds.groups import load_groups
from ..feeds.run_files import READING_OPTIONS, FileOptions, load_run_files
from ..feeds.scores import ScoreTable, load_scores
from ..feeds.weights import Allocation, WeightTable, load_weights
from ..files import resolve_paths
from ..strategies import CRP, Policy, PortfolioStrategy, Rank, Replay
from ..strategies.policy import get_policy_file
from .benchmark import BenchmarkSpec, resolve_benchmark

Strategies = Iterable[type[PortfolioStrategy]]
TABLE_PARAMETERS: dict[str, tuple[type, ...]] = {
    "weights": (CRP, Replay),
    "scores": (Rank,),
    "features": (Policy,),
}


def load_prices_from_options(
    source: Any, strategies: Strategies, options: dict[str, Any], holdings: object = None
) -> Prices:
    """Load prices from `source`, and the other tables that `options` names, which it updates.

    The `READING_OPTIONS` are removed from `options`. A key that is also a parameter of one of
    `strategies` is left for that strategy. Any `holdings` are loaded, with the option `cash`, into
    `options`.
    """
    strategies = list(strategies)
    strategy_params = {key for strategy in strategies for key in strategy.get_parameter_defaults()}
    file_options = FileOptions(
        {
            key: options.pop(key)
            for key in READING_OPTIONS
            if key in options.keys() - strategy_params
        }
    )
    period: dict[str, Any] = {
        key: options.get(key) for key in ("start", "end") if key not in strategy_params
    }
    keys = {
        *RATE_OPTIONS,
        "cash_flows",
        "members",
        "groups",
        "benchmark",
        *TABLE_PARAMETERS,
    } & options.keys()
    files = {
        key: options[key] for key in keys - (strategy_params - {"benchmark", *TABLE_PARAMETERS})
    }
    if holdings is not None:
        files |= {"holdings": holdings, "cash": options.pop("cash", None)}
    read_prices = partial(load_prices, source, **period)
    table_parameters = list_table_parameters(strategies)
    prices = load_run_files(
        source, files, file_options, read_prices, table_parameters=table_parameters
    )
    file_options.check_all_used()
    options.update(files)
    return prices


def list_table_parameters(strategies: Strategies) -> set[str]:
    """Return the built-in parameters of `strategies` that may name a file of data."""
    return {
        key
        for strategy in strategies
        for key, owners in TABLE_PARAMETERS.items()
        if issubclass(strategy, owners)
    }


def preload_setting(
    strategy: type[PortfolioStrategy], all_prices: Prices, key: str, value: Any
) -> Any:
    """Return `value` with any file that it names loaded, so that many runs can share it."""
    if key == "weights" and issubclass(strategy, Replay):
        return load_weights(value)
    if value is None:
        return value
    if key == "scores" and issubclass(strategy, Rank):
        return load_scores(value)
    if key == "groups":
        return load_groups(value)
    if key == "benchmark":
        # Each run adds the bond to its own table.
        is_bond = BOND in str(value) and BOND not in all_prices.assets
        return value if is_bond else resolve_benchmark(value, all_prices)
    return (
        load_members(value)
        if key == "members"
        else load_rate(value)
        if key in RATE_OPTIONS
        else value
    )


def list_input_paths(strategies: Strategies, *settings: Any) -> tuple[Path, ...]:
    """Return the paths of the source files of `strategies` and the data files in `settings`."""
    modules = (
        sys.modules.get(cls.__module__) for strategy in strategies for cls in strategy.__mro__
    )
    files = [file for module in modules if (file := getattr(module, "__file__", None))]
    paths = list(resolve_paths(*dict.fromkeys(files)))
    for setting in settings:
        if isinstance(
            setting,
            Prices
            | CashFlows
            | Groups
            | Membership
            | RateSeries
            | FeatureTable
            | ScoreTable
            | WeightTable
            | Allocation
            | BenchmarkSpec,
        ):
            paths += setting.inputs
        elif isinstance(setting, str | os.PathLike) and os.path.isfile(os.path.expanduser(setting)):
            paths += resolve_paths(setting)
        elif policy_file := get_policy_file(setting):
            paths += resolve_paths(policy_file)
    return tuple(paths)
