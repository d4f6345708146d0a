"""The base class of every btfolio strategy: a Backtrader strategy that trades a rule."""

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from ..backtrader_adapter.strategy import HostedStrategy
from ..backtrader_adapter.user_classes import (
    find_overridden_methods,
    get_init_parameters,
    get_user_classes,
    takes_any_keyword,
)
from ..compiled import Flags, Floats, Times
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.config import RATE_OPTIONS, RESERVED_NAMES, RunConfig, get_options
from ..core.financing import AccountTerms
from ..core.interest import check_rate
from ..core.market_data import MarketData
from ..core.parameters import Validator, check_value, parse_names
from ..core.prices import parse_timestamp
from ..core.rule import Rule
from ..errors import (
    CerebroRequiredError,
    RuleError,
    SettingError,
    add_error_context,
    make_unknown_name_error,
)
from ..feeds.account_terms import build_account_terms
from ..feeds.cash_flows import load_cash_flows
from ..feeds.groups import load_groups
from ..feeds.members import load_members
from ..feeds.rates import load_rate
from .user_rule import UserRule, has_user_code
from .wrappers.limits import apply_limits
from .wrappers.resampled import apply_resampling


class _AlgorithmAttribute[T]:
    """An attribute that has the algorithm's value, unless a subclass or an instance sets it."""

    def __init__(self, default: T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, strategy: PortfolioStrategy | None, owner: type[PortfolioStrategy]) -> T:
        algorithm = None if strategy is None else strategy._algorithm
        value: T = getattr(algorithm or owner.rule_class, self._name, self._default)
        return self._default if isinstance(value, property) else value


def _delegate_to_algorithm[T](default: T) -> T:
    return cast(T, _AlgorithmAttribute(default))


class PortfolioStrategy(HostedStrategy):
    """A Backtrader strategy that trades the target weights of an allocation rule.

    A built-in strategy names its algorithm in `rule_class`. In a subclass, write `decide` for a
    rule in plain NumPy, or `prepare` and `learn` for one that takes blocks of bars. A subclass that
    uses Backtrader's API runs in Cerebro, and decides after each `next`.

    Every strategy also takes the options of `RunConfig`, except those that Cerebro has a setting
    for: the period, the cash, the commission, the bond, the benchmark and the measures' rates.
    """

    name: ClassVar[str] = ""
    """The name on the command line."""
    source: ClassVar[str] = ""
    """Where the rule was published."""
    default_data: ClassVar[str] = "nyse-o"
    needs_bond: ClassVar[bool] = False
    """Whether a run adds the synthetic bond to prices that lack one."""
    rule_class: ClassVar[type[Algorithm] | None] = None
    """The algorithm. Its `Parameters` become the strategy's `params`."""
    accepts: ClassVar[dict[str, Validator]] = {}
    """The validators of the parameters that a subclass declares in `params`."""
    shared_options: ClassVar[tuple[str, ...]] = ()
    """The run options that set the strategy's parameter of the same name."""

    if TYPE_CHECKING:

        @property
        def warm_up(self) -> int:
            """The number of prices that an asset needs before it joins the rule's universe."""

    else:
        warm_up = _delegate_to_algorithm(0)
    replay: int | None = _delegate_to_algorithm(Rule.replay)
    """The number of bars that the rule replays after a change of universe; None for all."""
    hindsight: bool = _delegate_to_algorithm(False)
    """Whether it is a benchmark that reads future prices, and so cannot be traded."""
    needs_account: bool = _delegate_to_algorithm(False)
    """Whether `learn` reads the current weights from `bars.account`."""
    needs_costs: bool = _delegate_to_algorithm(False)
    """Whether `learn` reads the cost rates from `bars.account`."""
    needs_fields: tuple[str, ...] = _delegate_to_algorithm(())
    """The fields among open, high, low and volume that the rule requires."""

    _algorithm_target: Floats | None = None

    def __init__(self, *positional: Any, **keywords: Any) -> None:
        cls = type(self)
        for key in sorted(key for key in keywords if not cls.has_parameter(key)):
            raise make_unknown_name_error(f"{cls.get_label()} parameter", key, cls.get_defaults())
        if positional:
            raise SettingError(f"Give {cls.get_label()} its parameters by name.")

    # The open signature lets an override take `context` or omit it.
    def decide(self, prices: Floats, *context: Any, **keywords: Any) -> Any:
        """Return target weights for the closes so far, or None to hold.

        In a subclass of a built-in strategy, `super().decide(prices)` returns the built-in's
        target.

        Args:
            prices: The closes, with a row for each bar and a column for each asset.
            context: Optional in an override: a `Context`, with what else is known at this bar.
        """
        if self._algorithm_target is None:
            raise RuleError(f"{type(self).__name__} must define decide(self, prices).")
        return self._algorithm_target.copy()

    def prepare(self, market: Market) -> None:
        """Initialise the state for the assets of `market`. A built-in's own state is ready."""

    def get_initial_weights(self, market: Market) -> Floats | None:
        """Return the weights at the first close, before any return; None for no decision."""
        if self._algorithm is None:
            return np.full(market.size, 1 / market.size)
        return self._algorithm.get_initial_weights(market)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        """Process a block of `bars`, and write the target after each to that row of `weights`."""
        if self._algorithm is None:
            raise RuleError(f"{type(self).__name__} must define decide(self, prices).")
        self._algorithm.learn(bars, weights, hold)

    def resize(self, change: AssetChange) -> bool:
        """Reindex the state for `change` and return True, or return False to be restarted."""
        return self._algorithm is not None and self._algorithm.resize(change)

    def check_parameters(self) -> None:
        """Raise `SettingError` if parameters that are each valid conflict with one another."""

    def as_rule(self) -> Rule:
        """Return the rule that this strategy trades. Override it to compose rules."""
        return UserRule(self) if self._algorithm is None or has_user_code(self) else self._algorithm

    @property
    def run_config(self) -> RunConfig:
        """The validated options of the run."""
        return self._run_config

    @classmethod
    def get_label(cls) -> str:
        """Return the name shown in results. A subclass does not inherit a built-in's name."""
        return str(vars(cls).get("name") or cls.__name__)

    @classmethod
    def has_parameter(cls, key: str) -> bool:
        """Return whether the strategy takes the keyword `key`."""
        return key in cls.get_defaults()

    @classmethod
    def get_parameter_defaults(cls) -> dict[str, Any]:
        """Return the defaults of the strategy's own parameters, without the common options."""
        options = get_options("strategy", "account")
        return {key: value for key, value in cls.get_defaults().items() if key not in options}

    @classmethod
    def get_validators(cls) -> dict[str, Validator]:
        """Return the validators of the algorithm's parameters and those in `accepts`."""
        fields = {} if cls.rule_class is None else cls.rule_class.Parameters.get_fields()
        validators = {key: field.metadata.get("validator") for key, field in fields.items()}
        for base in reversed(cls.__mro__):
            validators |= vars(base).get("accepts", {})
        return {key: validator for key, validator in validators.items() if validator}

    @classmethod
    def build_config(cls, options: dict[str, Any]) -> RunConfig:
        """Validate the run options among `options`, over the defaults that this class sets."""
        for key in get_init_parameters(cls).keys() & RESERVED_NAMES:
            if options.get(key) is not None:
                raise SettingError(
                    f"{key} is both an option of btfolio and an argument of "
                    f"{cls.get_label()}.__init__. Rename the argument."
                )
        defaults = cls.get_defaults()
        return RunConfig.from_settings(
            {key: defaults[key] for key in get_options("strategy")} | _load_option_files(options)
        )

    @classmethod
    def create_standalone(cls, config: RunConfig | None = None, /, **params: Any) -> Self:
        """Create an instance without Cerebro. By default, `config` is built from `params`."""
        for key in params:
            if not cls.has_parameter(key) and not takes_any_keyword(cls):
                raise make_unknown_name_error(
                    f"{cls.get_label()} parameter", key, cls.get_defaults()
                )
        config = cls._read_config(params) if config is None else config
        options = config.get_values("strategy", "account")
        strategy = cls.create_uninitialized(params | options)
        cls.apply_settings(strategy, config)
        if find_overridden_methods(cls, "__init__"):
            try:
                cls.initialize_pure_rule(strategy)
            except CerebroRequiredError as error:
                strategy._observed_requirement = error.reason
            # `__init__` may have set a parameter or an option.
            changed = {key: getattr(strategy.p, key) for key in options}
            cls.apply_settings(strategy, replace(config, **_load_option_files(changed)))
        return strategy

    def apply_settings(self, config: RunConfig | None = None) -> RunConfig:
        """Validate the settings, and create the algorithm with them."""
        cls = type(self)
        settings, defaults = cls.get_settings(self), cls.get_defaults()
        self._run_config = cls._read_config(settings) if config is None else config
        with add_error_context(cls.get_label()):
            for key, validator in cls.get_validators().items():
                if key in settings:
                    check_value(key, settings[key], defaults.get(key), validator)
        if cls.rule_class is not None:
            cls._reject_unused_overrides(cls.rule_class)
            self._algorithm = cls.create_algorithm(self, cls.rule_class)
        cls.check_parameters(self)
        return self._run_config

    def create_algorithm(self, rule_class: type[Algorithm]) -> Algorithm:
        cls = type(self)
        parameters = rule_class.Parameters.from_settings(cls.get_settings(self))
        return rule_class(parameters, self._run_config, cls.get_label())

    def build_rule(self) -> Rule:
        """Return the rule with the limits and the resampling of the run's options applied."""
        config = self._run_config
        return apply_resampling(apply_limits(type(self).as_rule(self), config), config)

    @classmethod
    def inherit_schedule(cls, schedule: str | int) -> str | int:
        """Return the `rebalance` of this class as a benchmark or sleeve of a run on `schedule`."""
        default: str | int = cls.get_defaults()["rebalance"]
        return default if schedule == "every-bar" else schedule

    def adapt_to_market(self, rule: Rule, market: MarketData) -> Rule:
        """Return `rule`, adapted to the assets of `market`."""
        return rule

    def build_terms(self, market: MarketData) -> AccountTerms:
        """Return the financing rates and the cash flows of an account that trades `market`."""
        self._run_config.reject_unused_financing()
        return build_account_terms(self._run_config, market)

    def choose_assets(
        self, available: list[str], bond: str | None = None
    ) -> tuple[list[str], list[str]]:
        """Return the traded names and the observed names. `bond` names the synthetic bond."""
        config = self._run_config
        selected, observed = parse_names(config.assets), parse_names(config.observe)
        if selected and bond and type(self).needs_bond:
            selected.append(bond)
        for name in selected + observed:
            if name not in available:
                raise make_unknown_name_error("asset", name, available)
        skipped = set(observed)
        traded = [
            name for name in available if name not in skipped and (not selected or name in selected)
        ]
        if not traded:
            raise SettingError(
                f"observe={observed} leaves no asset to trade. Remove at least one name from it."
            )
        return traded, observed

    def get_default_trade_from(self, times: Times | None) -> pd.Timestamp | None:
        """Return the default start of trading. `times` is None when bars arrive one by one."""
        return None

    def resolve_trade_from(
        self, times: Times | None, dataset_start: pd.Timestamp | None
    ) -> pd.Timestamp | None:
        """Return `trade_from` if it is set, else the data set's start, else the default."""
        if (trade_from := self._run_config.trade_from) is not None:
            return parse_timestamp(trade_from, "trade_from")
        if dataset_start is not None:
            return dataset_start
        return type(self).get_default_trade_from(self, times)

    def __getattr__(self, name: str) -> Any:
        """Look up a missing attribute in the algorithm's learned state, such as CWMR's `mean`."""
        algorithm = self._algorithm
        if algorithm is None or name in self._monitored_attributes or name not in vars(algorithm):
            return super().__getattr__(name)
        return vars(algorithm)[name]

    @classmethod
    def _read_config(cls, settings: dict[str, Any]) -> RunConfig:
        options = get_options("strategy", "account")
        with add_error_context(cls.get_label()):
            return cls.build_config({key: settings[key] for key in settings if key in options})

    @classmethod
    def _reject_unused_overrides(cls, rule_class: type[Algorithm]) -> None:
        """Raise if a subclass redefines a member of the algorithm, which would have no effect."""
        for base in get_user_classes(cls):
            if vars(base).get("rule_class") is not None:
                return
            for name in vars(base).keys() - {*dir(PortfolioStrategy)}:
                if hasattr(rule_class, name) and not name.startswith("__"):
                    raise SettingError(
                        f"{cls.get_label()} overrides {name}, which belongs to "
                        f"{rule_class.__name__}. Subclass that class, and set the strategy's "
                        "rule_class to your subclass."
                    )


def _load_option_files(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with the members, the rates and the cash flows loaded."""
    loaders: dict[str, Any] = dict.fromkeys(RATE_OPTIONS, load_rate) | {
        "members": load_members,
        "groups": load_groups,
        "cash_flows": load_cash_flows,
    }
    for key in RATE_OPTIONS:
        if isinstance(value := options.get(key), Real):
            with add_error_context(key):
                check_rate(value)
    return {
        key: loaders[key](value) if key in loaders and value is not None else value
        for key, value in options.items()
    }
