"""Runs strategies as sleeves with a benchmark sleeve, which is a floor on their total equity."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

from ..backtrader_adapter.user_classes import RULE_METHODS, find_overridden_methods
from ..compiled import Flags, Floats
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.config import DEFAULT_CONFIG, LIMIT_OPTIONS, RunConfig, get_options
from ..core.market_data import MarketData
from ..core.parameters import Validator, number, parameter
from ..core.rule import Requirements, Rule
from ..core.sleeves import Sleeve, Sleeves
from ..errors import SettingError, add_error_context, make_unknown_name_error
from ..feeds.weights import parse_weights
from ..formats import MARKET_LABEL
from ..formats import format_settings as format_params
from .base import PortfolioStrategy
from .benchmarks import CRP, BuyAndHold
from .registry import find_strategy, registered
from .wrappers.limits import apply_limits

SleeveSpec = tuple[type[PortfolioStrategy], dict[str, Any], float]

DEFAULT_STRATEGIES: Any = (
    ("kelly", {}, 5),
    ("tco", {}, 2),
    ("tco", {"variant": 2}, 2),
    ("cwmr", {}, 1),
)


class FlooredSleeves(Sleeves):
    """Sleeves of which the first is a lower bound on equity, if the account trades as they do.

    Args:
        floor: The first sleeve's share at the start, or 0 if there is no such sleeve.
        reference: What that sleeve holds, with its limits.
        void_reason: A reason why the bound does not hold, if one is known before the run.
    """

    def __init__(
        self,
        label: str,
        sleeves: Sequence[Sleeve],
        floor: float,
        reference: str,
        void_reason: str | None,
    ) -> None:
        super().__init__(label, sleeves)
        self.floor, self.reference, self._void_reason = floor, reference, void_reason

    def find_void_reason(self) -> str | None:
        """Return why no floor is in force, or None if one is. The run must have started."""
        ledger = self._main_ledger
        conditions = {
            "floor is 0": not self.floor,
            "whole lots leave cash uninvested": ledger.limits.lots.any(),
            "a band skips trades": ledger.limits.band,
            "cash flows trade the account apart from its sleeves": ledger.terms.cash_flows,
            "allocation is below 1": ledger.limits.allocation < 1,
            "netting can raise fees, impact or slippage that are not proportional": (
                ledger.has_extra_rates or not ledger.costs.is_proportional
            ),
        }
        void_reason = next((text for text, applies in conditions.items() if applies), None)
        return self._void_reason or ledger.deviation or void_reason

    def describe_floor(self) -> str:
        if void_reason := self.find_void_reason():
            return f"No floor is in force, because {void_reason}."
        return f"The floor is {self.floor:g} times the wealth of {self.reference}, on every bar."

    def get_run_notes(self) -> list[str]:
        return [*super().get_run_notes(), self.describe_floor()] if self.rule_runners else []


class BlendRule(Algorithm):
    """Builds the sleeves. It runs them as one plain rule only under a user's `decide` or `learn`.

    Args:
        sleeve_params: The parameters of sleeves, by keys such as "cwmr.eps".
        void_reason: A reason why the floor does not hold, if one is known before the run.
    """

    class Parameters(Algorithm.Parameters):
        floor: float = parameter(0.8, number(at_least=0, at_most=1))
        strategies: str | type | Sequence[object] | Mapping[str, float] | None = parameter(
            None,
            Validator(
                "names, such as kelly,tco",
                lambda value: isinstance(value, str | type | list | tuple | Mapping),
            ),
        )
        benchmark: str | type | Mapping[str, float] | None = parameter(None)

    p: Parameters

    needs_account = needs_costs = True
    replay = 0
    assets: Sequence[str] = ()
    """The traded assets, once they are known."""

    def __init__(
        self,
        parameters: Algorithm.Parameters | None = None,
        config: RunConfig = DEFAULT_CONFIG,
        label: str | None = None,
        sleeve_params: Mapping[str, Any] | None = None,
        void_reason: str | None = None,
    ) -> None:
        self._sleeve_params, self._void_reason = sleeve_params or {}, void_reason
        super().__init__(parameters, config, label)

    def check_parameters(self) -> None:
        self.build_sleeves()

    def copy_for_restart(self) -> Self:
        return copy(self)

    def get_run_notes(self) -> list[str]:
        return [
            f"No floor is in force, because {self.get_label()} changes the weights of the sleeves."
        ]

    @property
    def needs(self) -> Requirements:
        return super().needs | self.build_sleeves().needs

    def prepare(self, market: Market) -> None:
        self.sleeves = self.build_sleeves()
        self.sleeves.prepare(market)

    def get_initial_weights(self, market: Market) -> Floats | None:
        return self.sleeves.get_initial_weights(market)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self.sleeves.learn(bars, weights, hold)

    def resize(self, change: AssetChange) -> bool:
        return True

    def build_sleeves(self) -> FlooredSleeves:
        floor, entries = float(self.p.floor), self._parse_entries()
        total = sum(share for _, _, share in entries)
        entries = [(cls, params, (1 - floor) * share / total) for cls, params, share in entries]
        base_name, base = self._resolve_benchmark(floor)
        params_by_class = self._group_scoped_params([base[0], *(cls for cls, _, _ in entries)])
        class_counts = Counter(cls for cls, _, _ in (base, *entries))
        sleeves: list[Sleeve] = []
        for cls, params, share in (base, *entries):
            name = (
                f"{cls.get_label()} {format_params(params)}"
                if params and class_counts[cls] > 1
                else cls.get_label()
            )
            name = name if sleeves else base_name
            name += " again" * any(sleeve.name == name for sleeve in sleeves)
            timing = {"rebalance": cls.inherit_schedule(self.config.schedule)}
            if sleeves and self.config.resample:  # a benchmark follows only the schedule
                timing["resample"] = self.config.resample
            params = timing | params_by_class.get(cls, {}) | params
            sleeves.append(self._build_sleeve(name, share, cls, params))
        limits = {key: value for key in LIMIT_OPTIONS if (value := getattr(self.config, key))}
        limits |= params_by_class.get(base[0], {})
        reference = MARKET_LABEL if base[0] is BuyAndHold else base_name
        reference += f" with {format_params(limits)}" * bool(limits)
        funded = [sleeve for sleeve in sleeves if sleeve.share > 0]
        return FlooredSleeves(self.get_label(), funded, floor, reference, self._void_reason)

    def _build_sleeve(
        self, name: str, share: float, cls: type[PortfolioStrategy], params: dict[str, Any]
    ) -> Sleeve:
        inherited = {key: getattr(self.config, key) for key in (*LIMIT_OPTIONS, "seed")}
        sleeve_options = {*inherited, "rebalance", "resample"}
        account_params = get_options("strategy", "account").keys() - sleeve_options
        with add_error_context(f"In the sleeve {name}"):
            for key in sorted(params.keys() & account_params):
                raise SettingError(
                    f"{key} is for the whole account. Give it to {self.get_label()}."
                )
            strategy = cls.create_standalone(**inherited | params)
            if reason := cls.get_cerebro_requirement(strategy):
                raise SettingError(
                    f"strategies cannot include {cls.get_label()!r}: it {reason}, and a sleeve "
                    "must run without Cerebro."
                )
            rule = cls.build_rule(strategy)
            if rule.needs.future or isinstance(rule, Sleeves):
                raise SettingError(
                    f"strategies cannot include {cls.get_label()!r}: a sleeve must not be a "
                    "hindsight benchmark or a blend."
                )
        return Sleeve(name, share, rule, strategy.p.rebalance, strategy_class=cls)

    def _resolve_benchmark(self, floor: float) -> tuple[str, SleeveSpec]:
        spec: Any = self.p.benchmark or BuyAndHold
        text = spec if isinstance(spec, str) else ""
        if text in self.assets:
            return text, (CRP, {"weights": {text: 1.0}}, floor)
        if isinstance(spec, type) or text in registered() or ".py" in text:
            cls = find_strategy(spec)
            return cls.get_label(), (cls, {}, floor)
        with add_error_context("The benchmark"):
            mix = {text: 1.0} if text and ":" not in text else parse_weights(spec)
        return text or "benchmark", (CRP, {"weights": mix}, floor)

    def _parse_entries(self) -> list[SleeveSpec]:
        spec = DEFAULT_STRATEGIES if self.p.strategies is None else self.p.strategies
        if isinstance(spec, Mapping):
            spec = list(spec.items())
        elif isinstance(spec, str | type):
            spec = [spec] if isinstance(spec, type) else filter(str.strip, spec.split(","))
        entries = [_parse_entry(item) for item in spec]
        if not entries:
            raise SettingError(
                f"{self.get_label()}: strategies={self.p.strategies!r} is empty. Give names, such "
                "as kelly,tco."
            )
        return entries

    def _group_scoped_params(
        self, classes: list[type[PortfolioStrategy]]
    ) -> dict[type, dict[str, Any]]:
        classes_by_name = {cls.get_label().lower().replace("_", "-"): cls for cls in classes}
        params_by_class: dict[type, dict[str, Any]] = {}
        for dotted_key, value in self._sleeve_params.items():
            name, _, key = dotted_key.partition(".")
            if (cls := classes_by_name.get(name.lower().replace("_", "-"))) is None:
                raise make_unknown_name_error(
                    f"sleeve of {self.get_label()}", name, classes_by_name
                )
            params_by_class.setdefault(cls, {})[key] = value
        return params_by_class


class Blend(PortfolioStrategy):
    """Puts the share `floor` in a benchmark sleeve, and the rest in `strategies`, as sleeves.

    With fractional shares and proportional costs, the account never falls below that first sleeve,
    which obeys the run's limits. Each result names it, or says that no floor is in force.

    `strategies` are names or classes, with any relative shares, as in kelly:3,tco:1. A sleeve's
    parameters are given as `cwmr.eps=-1`.

    Args:
        benchmark: What the first sleeve holds: an asset, a mix or a strategy.
    """

    name = "blend"
    source = "btfolio"
    rule_class = BlendRule
    shared_options = ("benchmark",)
    p: BlendRule.Parameters
    _algorithm: BlendRule

    @classmethod
    def has_parameter(cls, key: str) -> bool:
        return "." in key or super().has_parameter(key)

    def create_algorithm(self, rule_class: type[Algorithm]) -> Algorithm:
        assert issubclass(rule_class, BlendRule)
        cls = type(self)
        settings = cls.get_settings(self)
        uses_cerebro = cls.get_cerebro_requirement(self)
        return rule_class(
            rule_class.Parameters.from_settings(settings),
            self._run_config,
            cls.get_label(),
            {key: value for key, value in settings.items() if "." in key},
            "a subclass in Cerebro can change the trades" if uses_cerebro else None,
        )

    def as_rule(self) -> Rule:
        """Return the sleeves, or a plain rule without a floor if a subclass changes weights."""
        changes_weights = find_overridden_methods(type(self), *RULE_METHODS)
        return super().as_rule() if changes_weights else self._algorithm.build_sleeves()

    def build_rule(self) -> Rule:
        """Apply the limits to the rule, unless it is `Sleeves`, which are each limited already."""
        rule = type(self).as_rule(self)
        return rule if isinstance(rule, Sleeves) else apply_limits(rule, self._run_config)

    def adapt_to_market(self, rule: Rule, market: MarketData) -> Rule:
        """Rebuild the sleeves if `benchmark` names an asset; assets precede strategy names."""
        self._algorithm.assets, benchmark = market.assets, self.p.benchmark
        is_asset = isinstance(benchmark, str) and benchmark in market.assets
        return self._algorithm.build_sleeves() if is_asset and isinstance(rule, Sleeves) else rule


def _parse_entry(spec: Any) -> SleeveSpec:
    """Parse `spec`: a strategy, optionally with its parameters, its share or both."""
    if isinstance(spec, str) and (match := re.fullmatch(r"(.*):\s*([\d.]+)\s*", spec)):
        spec = match[1], float(match[2]) if match[2].count(".") < 2 else None
    strategy, *details = spec if isinstance(spec, tuple | list) else (spec,)
    params = next((dict(item) for item in details if isinstance(item, Mapping)), {})
    share = next((item for item in details if not isinstance(item, Mapping)), 1.0)
    if not number(above=0).is_valid(share):
        raise SettingError(f"Each share in strategies must be above 0, not {share!r}.")
    return find_strategy(strategy.strip() if isinstance(strategy, str) else strategy), params, share
