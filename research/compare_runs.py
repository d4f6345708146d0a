"""The strategies of a comparison, and their runs over the same bars."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import SettingError, add_error_context, make_unknown_name_error
from ..feeds import Prices
from ..feeds.rates import resolve_risk_free_rate
from ..formats import format_label, format_settings
from ..strategies import BuyAndHold, PortfolioStrategy, find_strategy
from .external_run import SHARED_DATA_OPTIONS, ExternalRun
from .grid import Settings
from .inputs import load_prices_from_options
from .run import RUN_OPTIONS, Run


class StrategySpec(NamedTuple):
    strategy: type[PortfolioStrategy]
    params: Settings
    """The strategy's own parameters and options, and any `prices` of its own."""
    label: str | None = None
    """The user's label, if there is one."""


def parse_strategy_specs(strategies: Any) -> list[StrategySpec]:
    """Parse the `strategies` argument of `compare`."""
    if isinstance(strategies, str):
        strategies = [name.strip() for name in strategies.split(",") if name.strip()]
    if isinstance(strategies, type) or not strategies:
        raise SettingError(
            f"strategies must be a non-empty list, not {strategies!r}. Give a list of strategies "
            "to compare, such as cwmr,olmar,market."
        )
    if not isinstance(strategies, Mapping):
        return [_parse_entry(entry) for entry in strategies]
    for label in strategies:
        if not (isinstance(label, str) and label.strip()):
            raise SettingError(f"A label in strategies must be non-empty text, not {label!r}.")
    return [_parse_entry(entry)._replace(label=label) for label, entry in strategies.items()]


def _parse_entry(entry: Any) -> StrategySpec:
    match entry:
        case StrategySpec():
            return entry
        case [strategy, Mapping() as params]:
            return StrategySpec(find_strategy(strategy), dict(params))
        case Mapping() | [*_]:
            raise SettingError(
                "Each of strategies must be a strategy, or a pair such as ('cwmr', {'eps': -1}), "
                f"not {entry!r:.80}. The keys of a dict of strategies are their labels."
            )
    return StrategySpec(find_strategy(entry), {})


def get_default_dataset(specs: Sequence[StrategySpec]) -> str:
    """Return the name of the default data set, preferring that of any bond/stock strategy.

    Those strategies cannot use the other bundled data sets.
    """
    return max((spec.strategy for spec in specs), key=lambda s: s.needs_bond).default_data


def load_shared_prices(specs: Sequence[StrategySpec], source: Any, options: Settings) -> Prices:
    """Load the prices and the files that `options` names, and reject an unknown option."""
    strategies = [spec.strategy for spec in specs]
    prices = load_prices_from_options(
        get_default_dataset(specs) if source is None else source, strategies, options
    )
    valid_keys = dict.fromkeys(
        [*(key for cls in strategies for key in cls.get_defaults()), *RUN_OPTIONS]
    )
    for key in options:
        if key not in valid_keys and not any(cls.has_parameter(key) for cls in strategies):
            raise make_unknown_name_error("setting", key, valid_keys)
    return prices


def build_runs(specs: Sequence[StrategySpec], prices: Prices, options: Settings) -> dict[str, Run]:
    """Build a run for each of `specs`, keyed by label, from the result of `load_shared_prices`."""
    name_counts = Counter(spec.strategy.get_label() for spec in specs)
    runs_by_label = {}
    for spec in specs:
        label = spec.label or spec.strategy.get_label()
        if spec.label is None and spec.params and name_counts[label] > 1:
            label += f" {format_settings(spec.params)}"
        if spec.label is None:
            run = _build_run(spec, prices, options)
        else:
            with add_error_context(f"In {label}"):
                run = _build_run(spec, prices, options)
        if (label := format_label(label, run.hindsight)) in runs_by_label:
            raise SettingError(f"{label} is listed twice in strategies, with the same parameters.")
        runs_by_label[label] = run
    return runs_by_label


def _build_run(spec: StrategySpec, prices: Prices, options: Settings) -> Run:
    strategy, params = spec.strategy, spec.params
    shared_options = _select_options(strategy, options)
    if "prices" not in params:
        return Run.from_options(strategy, prices, **shared_options | params)
    if "benchmark" in params:
        raise SettingError("A strategy with its own prices takes the comparison's benchmark.")
    market_run = Run.from_options(BuyAndHold, prices, **_select_options(BuyAndHold, options))
    for key in (*SHARED_DATA_OPTIONS, "start", "end"):
        shared_options.pop(key, None)
    return ExternalRun.from_market_run(market_run, strategy, **shared_options | params)


def _select_options(strategy: type[PortfolioStrategy], options: Settings) -> Settings:
    return {
        key: value
        for key, value in options.items()
        if key in RUN_OPTIONS or strategy.has_parameter(key)
    }


def align_runs(runs_by_label: dict[str, Run]) -> dict[str, Run]:
    """Return the runs with a common first decision and risk-free rate."""
    starts = []
    for name, run in runs_by_label.items():
        with add_run_context(name):
            if first_row := run.find_first_decision_row():
                starts.append(run.prices.dates[first_row + 1])
    start, runs = max(starts, default=None), list(runs_by_label.values())
    dates, calendar = runs[0].prices.dates, runs[0].market.calendar
    times = dates[0 if start is None else max(dates.searchsorted(start) - 1, 0) :].to_numpy()
    account_rates = [rate for run in runs for rate in run.account_rates]
    requested_rate = next(
        (run.risk_free_rate for run in runs if run.risk_free_rate is not None), None
    )
    rate = resolve_risk_free_rate(requested_rate, account_rates, times, calendar)
    return {
        name: replace(run, trade_from=start, risk_free_rate=rate)
        for name, run in runs_by_label.items()
    }


def add_run_context(name: str) -> AbstractContextManager[None]:
    return add_error_context(f"While running {name}")
