"""Trades an agent that was trained elsewhere, such as in `btfolio.environments`."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ..compiled import Flags, Floats
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.market_data import MarketData
from ..core.parameters import DATE, Validator, get_signature, parameter, require_integer
from ..core.prices import DateLike, format_timestamp, parse_period_end, parse_timestamp
from ..core.rule import Requirements
from ..errors import RuleError, SettingError, add_error_context, make_unknown_name_error
from ..feeds.features import FeatureTable, load_features
from .base import PortfolioStrategy
from .registry import load_module
lazy from ..core import actions
lazy from .observation import Observation, ObservationBuilder


class Predictor(Protocol):
    def predict(self, observation: Any, /) -> Any: ...


type PolicySource = str | Callable[[Observation], Any] | Predictor
type FeaturesSource = str | PathLike[str] | pd.DataFrame | pd.Series[Any] | FeatureTable

POLICY = Validator(
    "a function of the observation, an object with a predict method, or FILE.py:name",
    lambda value: bool(get_policy_file(value)) or _is_policy(value),
)


class PolicyRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        policy: PolicySource | None = parameter(None, POLICY)
        window: int = parameter(50, require_integer(at_least=1))
        features: FeaturesSource | None = parameter(None)
        trained_until: DateLike | None = parameter(None, DATE)

    p: Parameters

    replay = 0
    needs_account = True

    def check_parameters(self) -> None:
        self._features = None if self.p.features is None else load_features(self.p.features)
        self._training_end = _parse_training_end(self.p.trained_until)
        self._last_time: np.datetime64 | None = None

    @property
    def needs(self) -> Requirements:
        needs = Requirements(min_row=int(self.p.window), starts_after=self._training_end)
        if self._features is not None:
            first_time = parse_period_end(self._features.times[0]).to_datetime64()
            needs |= Requirements(starts_after=first_time)
        return super().needs | needs

    def make_observation_builder(
        self, market: MarketData, observed: MarketData | None
    ) -> ObservationBuilder:
        """Return the builder of this rule's observations, which the environments also use."""
        return ObservationBuilder(market, observed, int(self.p.window), self._features)

    def prepare(self, market: Market) -> None:
        if self.p.policy is None:
            raise SettingError(
                "policy requires the policy parameter, as in --param policy=agent.py:model."
            )
        history = market.bar.history
        self._builder = self.make_observation_builder(history.market, history.observed)
        self._needs = self.needs
        self._target = np.zeros(history.market.asset_count)
        """The latest target, with an entry for every asset of the market."""

    def resize(self, change: AssetChange) -> bool:
        return True

    def get_initial_weights(self, market: Market) -> Floats | None:
        weights, hold = np.empty((1, market.size)), np.zeros(1, np.bool_)
        self._decide_bars(market.bar, weights, hold)
        return None if hold[0] else weights[0]

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._decide_bars(bars, weights, hold)

    def get_run_notes(self) -> list[str]:
        if self._training_end is None:
            note = (
                "No trained_until is given, so nothing shows that the policy was trained on other "
                "bars than these."
            )
        else:
            note = (
                f"The policy was trained until {self.p.trained_until}, and trades only later bars."
            )
        features, last_time = self._features, self._last_time
        if features is None or last_time is None or last_time.astype("M8[D]") <= features.times[-1]:
            return [note]
        return [
            note,
            f"The last row of {features} is dated {format_timestamp(features.times[-1])}, and is "
            "used for all later bars.",
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Omit a policy loaded from a file, whose module another process cannot import."""
        return {key: value for key, value in vars(self).items() if key != "_predict"}

    @cached_property
    def _predict(self) -> Callable[[Observation], Any]:
        policy: Any = self.p.policy
        if isinstance(policy, str):
            policy = _load_policy(policy)
        predict: Callable[..., Any] = getattr(policy, "predict", policy)
        with suppress(ValueError, TypeError):  # a compiled function may have no signature
            if "deterministic" in get_signature(predict).parameters:
                return partial(predict, deterministic=True)
        return predict

    def _decide_bars(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        """Call the policy on each of `bars` whose target may be traded, and hold on the others."""
        market, columns = bars.history.market, bars.history.columns
        rows = np.arange(bars.start, bars.stop)
        hold[:] = ~bars.due | (rows < self._needs.find_earliest_row(market.times[: bars.stop]))
        universe_mask = np.zeros(market.asset_count, np.bool_)
        universe_mask[columns] = True
        for index in range(len(bars)):
            if not hold[index]:
                self._decide_bar(bars, index, universe_mask)
            weights[index] = self._target[columns]
        self._last_time = bars.times[-1]

    def _decide_bar(self, bars: Bars, index: int, universe_mask: Flags) -> None:
        """Write `_target` for bar `index` of `bars`."""
        assets, row = bars.history.market.assets, bars.start + index
        held_weights, allow_short = np.empty(len(assets)), bool(self.config.allow_short)
        bars.account.get_weights(index)  # books the earlier decisions
        account = bars.account.arrays  # with resample, its rows are not those of `bars`
        actions.read_held_weights(account.ledger, account.start + index, held_weights)
        observation = self._builder.build_observation(row, held_weights)
        observation["mask"] &= universe_mask  # a wrapper's warm-up can exclude more assets
        result = self._predict(observation)
        if isinstance(result, tuple) and len(result) == 2 and np.ndim(result[0]):
            result = result[0]  # Stable-Baselines3 returns (action, recurrent state)
        try:
            action = actions.parse_action(result, (len(assets),), assets)
            if (asset := actions.find_invalid_weight(action, allow_short)) >= 0:
                raise RuleError(actions.describe_invalid_action(action, asset, assets))
        except RuleError as error:
            time = format_timestamp(bars.times[index])
            raise RuleError(f"{self.get_label()} on {time}: {error}") from None
        actions.convert_action(
            action, universe_mask, allow_short, self.config.max_gross_weight, self._target
        )


class Policy(PortfolioStrategy):
    """Trades the actions of an agent that was trained elsewhere.

    Observations and actions are those of the environment `btfolio/Portfolio-v0`.

    Args:
        policy: A function from an observation to an action, an object with such a `predict` method,
            or "FILE.py:name". It is given `deterministic=True` if it has that parameter.
        window: The number of returns of each asset in an observation.
        features: A DataFrame, Series or file of numbers by date, known at that date's close.
        trained_until: The last date of the training data. The first decision is on a later bar.
    """

    name = "policy"
    source = "An agent trained elsewhere"
    default_data = "us20"
    rule_class = PolicyRule
    p: PolicyRule.Parameters


def get_policy_file(policy: object) -> Path | None:
    """Return the file of a `policy` that is given as FILE.py:name, or None for any other value."""
    file = policy.rpartition(":")[0] if isinstance(policy, str) else ""
    return Path(file).expanduser() if file.endswith(".py") else None


def _is_policy(value: object) -> bool:
    return not isinstance(value, type) and callable(getattr(value, "predict", value))


def _load_policy(source: str) -> Any:
    """Return the object that `source` names as FILE.py:name."""
    file, _, name = source.rpartition(":")
    with add_error_context("policy"):
        members = vars(load_module(Path(file).expanduser(), "--param policy=FILE.py:name"))
        if name not in members:
            candidates = [key for key, value in members.items() if _is_policy(value)]
            raise make_unknown_name_error(f"name in {file}", name, candidates)
        if not _is_policy(members[name]):
            raise SettingError(
                f"{source} must be a function or an object with a predict method, not "
                f"{members[name]!r:.60}."
            )
    return members[name]


def _parse_training_end(trained_until: DateLike | None) -> np.datetime64 | None:
    """Return the last instant of `trained_until`: the end of a year, month or day."""
    if trained_until is None:
        return None
    parse_timestamp(trained_until, "trained_until")
    value = str(trained_until) if isinstance(trained_until, int) else trained_until
    return parse_period_end(value).to_datetime64()
