"""The parameter grid of a sweep or a walk forward."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SettingError, make_unknown_name_error
from ..feeds import Prices
from ..feeds.run_files import READING_OPTIONS
from ..formats import format_setting
from ..strategies import PortfolioStrategy, find_strategy
from .inputs import list_input_paths, load_prices_from_options, preload_setting
from .run import DEFAULT_BOND_RATE, RUN_OPTIONS, Run, reject_name_conflicts

Settings = dict[str, Any]

MAX_COMBINATIONS = 100_000


@dataclass(frozen=True, eq=False)
class Grid:
    """A strategy, its prices, the `fixed` settings, and the values of each varied setting."""

    strategy: type[PortfolioStrategy]
    prices: Prices
    fixed: Settings
    axes: dict[str, list[Any]]

    @classmethod
    def from_options(
        cls, strategy: Any, prices: Any, grid: Mapping[str, Any] | None, options: Mapping[str, Any]
    ) -> Grid:
        strategy = find_strategy(strategy)
        if not isinstance(grid, Mapping) or not grid:
            raise SettingError(
                f"grid must be a non-empty dict, not {grid!r}. Give a grid of settings to try, "
                "such as {'eps': [-1, -0.5]}."
            )
        reject_name_conflicts(strategy, [*grid, *options])
        valid_keys = [*strategy.get_defaults(), *RUN_OPTIONS]
        for key in (*grid, *options):
            if (
                key not in valid_keys
                and not strategy.has_parameter(str(key))
                and (key in grid or key not in READING_OPTIONS)
            ):
                raise make_unknown_name_error(
                    f"{strategy.get_label()} setting", str(key), valid_keys
                )
            if key in grid and key in options:
                raise SettingError(f"{key} is both in the grid and fixed; give it once.")
        axes = {key: _parse_axis_values(key, values) for key, values in grid.items()}
        check_combination_count(math.prod(map(len, axes.values())))
        fixed = dict(options)
        loaded_prices = load_prices_from_options(
            strategy.default_data if prices is None else prices, [strategy], fixed
        )
        preload = partial(preload_setting, strategy, loaded_prices)
        fixed = {
            key: preload(key, value) for key, value in fixed.items() if key not in ("start", "end")
        }
        axes = {key: [preload(key, value) for value in values] for key, values in axes.items()}
        if (
            strategy.needs_bond and loaded_prices.bond_rate is None
        ):  # once, rather than in every run
            loaded_prices = loaded_prices.with_bond(DEFAULT_BOND_RATE)
        return cls(strategy, loaded_prices, fixed, axes)

    @property
    def inputs(self) -> tuple[Path, ...]:
        settings = chain(self.fixed.values(), *self.axes.values())
        return list_input_paths([self.strategy], self.prices, *settings)

    def list_combinations(self) -> list[Settings]:
        """Return the Cartesian product of `axes`, with the last axis varying fastest."""
        return [
            dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values())
        ]

    def build_run(self, combination: Settings) -> Run:
        return Run.from_options(self.strategy, self.prices, **self.fixed | combination)

    @property
    def params(self) -> Settings:
        """The fixed settings that are strategy parameters rather than run options."""
        return {key: value for key, value in self.fixed.items() if key not in RUN_OPTIONS}

    def describe_axes(self) -> str:
        def format_values(values: list[Any]) -> str:
            texts = [format_setting(value) for value in values]
            if len(texts) <= 6:
                return ", ".join(texts)
            return f"{texts[0]}, {texts[1]}, ... {texts[-1]} ({len(texts):,} values)"

        return "; ".join(f"{key} = {format_values(values)}" for key, values in self.axes.items())


def check_combination_count(combination_count: int) -> None:
    if combination_count > MAX_COMBINATIONS:
        raise SettingError(
            f"The grid has {combination_count:,} combinations, and the limit is "
            f"{MAX_COMBINATIONS:,}. Use fewer values, or split it."
        )


def _parse_axis_values(key: str, raw_values: Any) -> list[Any]:
    if isinstance(raw_values, str | Mapping) or not isinstance(raw_values, Iterable):
        raw_values = [raw_values]
    if isinstance(raw_values, Sized):
        check_combination_count(len(raw_values))
    values: dict[Any, Any] = {}
    for value in raw_values:
        value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
        values.setdefault(value if isinstance(value, Hashable) else id(value), value)
    if not values:
        raise SettingError(f"The grid has no values for {key}.")
    return list(values.values())
