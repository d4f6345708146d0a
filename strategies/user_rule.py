"""Adapts the methods of a user's strategy to the interface of a rule."""

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from ..backtrader_adapter.settings_guard import ParameterGuard
from ..backtrader_adapter.standalone import call_user_code
from ..backtrader_adapter.user_classes import (
    RULE_METHODS,
    find_cerebro_requirement,
    find_overridden_methods,
    get_user_classes,
)
from ..compiled import Flags, Floats
from ..core.algorithm import read_requirements
from ..core.bars import AssetChange, Bars, Market
from ..core.context import Context
from ..core.parameters import get_signature
from ..core.prices import FIELDS, format_timestamp
from ..core.rule import Requirements, Rule
from ..errors import RuleError, SettingError
from ..formats import format_truncated_list

if TYPE_CHECKING:
    from .base import PortfolioStrategy

REQUIREMENT_ATTRIBUTES = (
    *("warm_up", "replay", "hindsight", "needs_account", "needs_costs", "needs_fields"),
)


def has_user_code(strategy: PortfolioStrategy) -> bool:
    """Return whether the user's class has state, or changes how its algorithm is run."""
    cls = type(strategy)
    overrides = find_overridden_methods(cls, "__init__", *RULE_METHODS, *REQUIREMENT_ATTRIBUTES)
    return bool(overrides or cls.get_cerebro_requirement(strategy))


class UserRule(Rule):
    """Runs a user's `decide`, or `prepare` and `learn`, around the strategy's algorithm if any.

    `decide` is called once for each bar. After a change of universe, a pure rule is initialised
    again and replays past bars. A strategy that uses Cerebro decides only on the current bar, once
    its indicators are ready, because feeds and indicators cannot be rewound.

    Methods are looked up on the class, so that a user's attribute of the same name does no harm.
    """

    def __init__(self, strategy: PortfolioStrategy) -> None:
        self._strategy, self._class = strategy, type(strategy)
        self._overrides = find_overridden_methods(self._class, "__init__", *RULE_METHODS)
        self._algorithm = algorithm = strategy._algorithm
        self._has_learn = algorithm is not None or "learn" in self._overrides
        self._has_decide = "decide" in self._overrides or not self._has_learn
        self._takes_context = "decide" in self._overrides and _takes_context(strategy.decide)
        self._has_context_keyword = "context" in get_signature(strategy.decide).parameters
        if strategy._run_config.observe is not None and not (
            self._has_learn or self._takes_context
        ):
            raise SettingError(
                f"{self.get_label()} would never see the feeds in observe (--index). Write "
                "decide(self, prices, context), and read context.observed."
            )
        self._declares_cerebro = bool(find_cerebro_requirement(self._class))
        self.replay = strategy.replay
        self.buy_and_hold = bool(algorithm and algorithm.buy_and_hold) and not self._has_decide
        self._initial_attributes: set[str] | None = None

    @property
    def needs(self) -> Requirements:
        declared = needs = read_requirements(self._strategy, self.get_label())
        if self._algorithm is not None:
            needs |= self._algorithm.needs
        if self._takes_context:
            needs |= Requirements(account=True, optional_fields=FIELDS[1:])
        return needs._replace(warm_up=declared.warm_up)

    @property
    def innermost(self) -> Rule:
        return self._algorithm or self

    def get_state(self) -> PortfolioStrategy:
        return self._strategy

    def get_label(self) -> str:
        return self._class.get_label()

    def get_run_notes(self) -> list[str]:
        return [] if self._algorithm is None else self._algorithm.get_run_notes()

    def get_run_counts(self) -> dict[str, int]:
        return {} if self._algorithm is None else self._algorithm.get_run_counts()

    def copy_for_restart(self) -> Self:
        """Return a rule on a new standalone strategy or, in Cerebro, on the same one, reset."""
        rule, strategy, cls = copy(self), self._strategy, self._class
        rule._algorithm = algorithm = self._algorithm and self._algorithm.copy_for_restart()
        if strategy._is_standalone:
            settings = cls.get_settings(strategy)
            rule._strategy = strategy = cls.create_uninitialized(settings)
            strategy._run_config, strategy._algorithm = self._strategy._run_config, algorithm
            cls.initialize_pure_rule(strategy)
            cls.check_parameters(strategy)
            return rule
        strategy._algorithm = algorithm
        if self._initial_attributes is None:
            rule._initial_attributes = set(vars(strategy))
        elif self._overrides not in ([], ["__init__"]) and not self._uses_cerebro:
            for name in vars(strategy).keys() - self._initial_attributes:
                delattr(strategy, name)
            cls.initialize_pure_rule(strategy)
        return rule

    def prepare(self, market: Market) -> None:
        strategy = self._strategy
        strategy._algorithm_target, strategy._may_use_cerebro = None, None
        strategy._bar_count = 0 if strategy._is_standalone else None
        if self._algorithm is not None:
            self._algorithm.prepare(market)
        self._guard = ParameterGuard(strategy, self.get_label())
        if "prepare" in self._overrides:
            self._call_method("prepare", None, market)
            self._reject_shadowed_state()
        self._set_assets(market, np.zeros(market.size))
        self._attributes_after_prepare = set(vars(strategy))

    def get_initial_weights(self, market: Market) -> Floats | None:
        if self._has_learn:
            initial_weights: Floats | None = self._call_method(
                "get_initial_weights", market.bar, market
            )
            if not self._has_decide:
                return initial_weights
            self._algorithm_target[0] = 0.0 if initial_weights is None else initial_weights
        return self._latest_weights if self._call_decide(market.bar, 0) else None

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        if not self._has_decide:
            self._call_method("learn", bars, bars, weights, hold)
        for row in range(len(bars) if self._has_decide else 0):
            if self._has_learn:  # a bar at a time, or `decide` could read a later state
                bar = bars.get_bar(row)
                self._call_method("learn", bar, bar, self._algorithm_target, np.zeros(1, np.bool_))
            hold[row] = not self._call_decide(bars, row)
            weights[row] = self._latest_weights
        if not self._uses_cerebro:  # otherwise the strategy checks on each bar
            self._guard.reject_changes(self._guard.find_changes())
            self._reject_shadowed_state()

    def resize(self, change: AssetChange) -> bool:
        """Call the strategy's `resize`, unless it would miss state that the user's class keeps."""
        bases = map(vars, get_user_classes(self._class))
        members = next((item for item in bases if "prepare" in item or "resize" in item), None)
        if members is not None and "resize" not in members:
            return False
        if members is None and self._has_decide and not self._uses_cerebro:
            has_new_attributes = vars(self._strategy).keys() != self._attributes_after_prepare
            if has_new_attributes or "__init__" in self._overrides:
                return False
        if not self._call_method("resize", None, change):
            return False
        self._set_assets(change.market, change.carry(self._latest_weights, 0.0))
        return True

    @property
    def _uses_cerebro(self) -> bool:
        return self._declares_cerebro or self._strategy._observed_requirement is not None

    def _call_method(self, method: str, bars: Bars | None, *arguments: Any) -> Any:
        """Call the strategy's `method` for `bars`, or for the current bar if they are None."""
        strategy, function = self._strategy, getattr(self._class, method)
        if method not in self._overrides:
            return getattr(self._algorithm or strategy, method)(*arguments)
        # Only a class with `decide` is certain to be run while Cerebro stands at the same bar.
        is_current = self._has_decide and (bars is None or bars.account.is_current)
        return call_user_code(strategy, is_current, function, strategy, *arguments)

    def _reject_shadowed_state(self) -> None:
        """Raise if user code has assigned a name of the algorithm's state, to no effect."""
        attributes, algorithm = vars(self._strategy), self._algorithm
        if algorithm is None or "learn" in self._overrides:
            return
        for name in attributes.keys() & vars(algorithm).keys() - {"p", "config"}:
            if not name.startswith("_") and attributes[name] is not vars(algorithm)[name]:
                raise RuleError(
                    f"{self.get_label()} sets self.{name}, which {type(algorithm).__name__} does "
                    f"not read. Set self.rule.{name} to change its state, or choose another name."
                )

    def _set_assets(self, market: Market, weights: Floats) -> None:
        self._latest_weights, self._algorithm_target = weights, np.zeros((1, market.size))
        self._asset_indices = {name: index for index, name in enumerate(market.assets)}
        if self._has_learn:
            self._strategy._algorithm_target = self._algorithm_target[0]

    def _call_decide(self, bars: Bars, row: int) -> bool:
        """Call `decide` for `row` of `bars`, and return whether it gave weights."""
        history, stop = bars.history, bars.start + row + 1
        if stop <= history.warm_up_end_row:
            return False
        strategy, is_current = self._strategy, bars.account.is_current
        if not self._uses_cerebro:
            strategy._bar_count = stop
        elif not (is_current and self._class.are_indicators_ready(strategy)):
            return False
        arguments = strategy, is_current, strategy.decide, history.get_rows_before("close", stop)
        if not self._takes_context:
            result = call_user_code(*arguments)
        elif self._has_context_keyword:
            result = call_user_code(*arguments, context=Context(bars, row))
        else:
            result = call_user_code(*arguments, Context(bars, row))
        if not strategy._is_standalone:
            strategy._bar_count = None
        if result is None:
            return False
        try:
            self._latest_weights = self._convert_result(result, history.market.assets)
        except (TypeError, ValueError) as error:
            problem, _, hint = str(error).partition("\n")
            if not isinstance(error, RuleError):
                problem, hint = (
                    f"{result!r:.60}",
                    "Return numbers, a dict or Series of them, or None.",
                )
            timestamp = format_timestamp(bars.times[row])
            raise RuleError(f"{self.get_label()} gave {problem} on {timestamp}. {hint}") from None
        return True

    def _convert_result(self, result: Any, all_assets: list[str]) -> Floats:
        """Convert the `result` of `decide` to a weight for each asset in the rule's set.

        Raises:
            RuleError: The first line describes the invalid result, and the second is a hint.
        """
        asset_count = len(self._latest_weights)
        if type(result) is not np.ndarray and isinstance(result, Mapping | pd.Series):
            return self._convert_labelled_weights(list(result.items()), all_assets)
        weights = np.array(result, dtype=float)
        if weights.shape != (asset_count,):
            raise RuleError(
                f"weights of shape {weights.shape}\nGive one for each of the {asset_count} assets "
                "in its set, or give them by name in a dict."
            )
        return weights

    def _convert_labelled_weights(
        self, items: list[tuple[Any, Any]], all_assets: list[str]
    ) -> Floats:
        indices, weights = self._asset_indices, np.zeros(len(self._latest_weights))
        if not self._strategy._is_standalone:
            items = [(self._class.get_asset_name(self._strategy, key), w) for key, w in items]
        if len({str(label) for label, _ in items}) < len(items):
            raise RuleError("two weights for one asset\nGive each asset once.")
        # pandas numbers the columns of a table that is made from `prices`.
        has_integer_labels = all(
            isinstance(n, Integral) and 0 <= int(n) < len(weights) for n, _ in items
        )
        by_position = has_integer_labels and not all(str(label) in all_assets for label, _ in items)
        for label, weight in items:
            index = label if by_position else indices.get(str(label))
            if index is not None:
                weights[index] = float(weight)
            elif str(label) not in all_assets:
                raise RuleError(
                    f"a weight to {label!r}\nThere is no such asset among "
                    f"{format_truncated_list(all_assets, 10)}."
                )
            elif weight > 0 or weight < 0:
                raise RuleError(
                    f"a weight to {label}\nIt is not in the rule's set then: it has no recent "
                    "price, is warming up or is no member. Keep to context.assets."
                )
        return weights


def _takes_context(decide: Callable[..., Any]) -> bool:
    """Return whether `decide` has a `context` parameter, or a required second positional one."""
    parameters = [*get_signature(decide).parameters.values()][1:]
    return any(
        parameter.name == "context"
        or (index == 0 and parameter.default is parameter.empty and _is_positional(parameter))
        for index, parameter in enumerate(parameters)
    )


def _is_positional(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
