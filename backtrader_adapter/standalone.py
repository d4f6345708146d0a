"""A strategy that runs with or without Cerebro, and that records whether its code uses Cerebro."""

import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import backtrader as bt

from ..core.config import DEFAULT_CONFIG, RESERVED_NAMES, RunConfig, get_options
from ..errors import CerebroRequiredError, SettingError
from .user_classes import (
    RULE_METHODS,
    find_cerebro_requirement,
    find_overridden_methods,
    get_init_parameters,
)

CEREBRO_ATTRIBUTE = re.compile(
    r"env|cerebro|broker|stats|observers|analyzers|writers|datas|ddatas|dnames|datetime|_sizer"
    r"|l|line|data\d*(_(\d+|open|high|low|close|volume|openinterest|datetime))?"
)
"""The attributes through which all of a strategy's methods reach Cerebro."""
REQUIREMENT_KEY = "btfolio_cerebro_requirement"

if TYPE_CHECKING:
    from backtrader.metabase import MetaParams as _BacktraderMeta
else:
    _BacktraderMeta = type(bt.Strategy)


class StrategyMeta(_BacktraderMeta):
    """Backtrader's metaclass, extended with parameter declaration and a monitored `__init__`."""

    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        params = dict(namespace.get("params", ()))
        if any(isinstance(base, mcs) for base in bases):
            for key in sorted(params.keys() & RESERVED_NAMES):
                raise SettingError(
                    f"{name} declares the parameter {key}, which is the name of an option of "
                    f"btfolio. Rename the parameter; or remove it, and pass {key}= to the run."
                )
        if (rule_class := namespace.get("rule_class")) is not None:
            defaults = rule_class.Parameters.get_defaults()
            for key in sorted(defaults.keys() & get_options("strategy", "account").keys()):
                raise SettingError(
                    f"{rule_class.__name__} declares the parameter {key}, which is the name of an "
                    f"option of btfolio. Rename the parameter, or read self.config.{key}."
                )
            params = defaults | params
        return super().__new__(mcs, name, bases, namespace | {"params": params})

    def doinit(cls, strategy: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call `__init__`, and record any use of Cerebro by a class that has declared none."""
        strategy._observed_requirement = getattr(strategy.env, REQUIREMENT_KEY, None)
        has_user_code = find_overridden_methods(cls, "__init__", *RULE_METHODS)
        if has_user_code and not StandaloneStrategy.get_cerebro_requirement(strategy):
            attributes = vars(strategy)
            names = [*filter(CEREBRO_ATTRIBUTE.fullmatch, attributes)]
            strategy._monitored_attributes = {name: attributes.pop(name) for name in names}
        call_user_code(strategy, True, strategy.__init__, *args, **kwargs)
        return strategy, args, kwargs


class StandaloneStrategy(bt.Strategy, metaclass=StrategyMeta):
    """A strategy that can also be created without Cerebro, to run on the array engine.

    A pure rule uses no feeds, indicators or broker. Purity is observed, not assumed: in Cerebro,
    the attributes that lead to those are served by `__getattr__` until user code reads one, and
    without Cerebro, reading one raises `CerebroRequiredError`.
    """

    params: Any = DEFAULT_CONFIG.get_values("strategy", "account")

    requires_cerebro = False
    """Set this to run the class in Cerebro without first trying the array engine."""

    _arguments: dict[str, Any]
    _run_config: RunConfig = DEFAULT_CONFIG
    _is_standalone = False
    _monitored_attributes: Mapping[str, Any] = MappingProxyType({})
    _may_use_cerebro: bool | None = None
    """Whether the user code that is running may use Cerebro; None if none is running."""
    _observed_requirement: str | None = None
    _rejected_use: CerebroRequiredError | None = None
    _bar_count: int | None = None
    """The value of `len(self)` for a pure rule."""

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        strategy = super().__new__(cls)
        arguments = (
            argument for argument in positional if not isinstance(argument, bt.AbstractDataBase)
        )
        strategy._arguments = (
            dict(zip(get_init_parameters(cls), arguments, strict=False)) | keywords
        )
        return strategy

    @classmethod
    def get_defaults(cls) -> dict[str, Any]:
        """Return the default of each entry of `params` and each argument of `__init__`."""
        arguments = get_init_parameters(cls).items()
        init_defaults = {name: None if p.default is p.empty else p.default for name, p in arguments}
        return init_defaults | dict(cls.params._getitems())

    def get_settings(self) -> dict[str, Any]:
        """Return the value of each entry of `params` and each given argument of `__init__`."""
        return dict(self.p._getkwargs()) | self._arguments

    @classmethod
    def create_uninitialized(cls, settings: dict[str, Any]) -> Self:
        """Create an instance without Cerebro, with `settings`, and do not call `__init__`."""
        strategy = object.__new__(cls)
        strategy._is_standalone, strategy._bar_count = True, 0
        strategy.p = strategy.params = cls.params()
        params = set(cls.params._getkeys())
        vars(strategy.p).update({key: settings[key] for key in settings.keys() & params})
        strategy._arguments = {key: value for key, value in settings.items() if key not in params}
        return strategy

    def initialize_pure_rule(self) -> None:
        """Call the user's `__init__`, which must not use Cerebro."""
        cls = type(self)
        if not find_overridden_methods(cls, "__init__"):
            return
        for name, parameter in get_init_parameters(cls).items():
            if parameter.default is parameter.empty and name not in self._arguments:
                raise SettingError(f"{cls.__name__} needs a value for {name}.")
        if not find_cerebro_requirement(cls):
            call_user_code(self, False, cls.__init__, self, **self._arguments)

    def get_cerebro_requirement(self) -> str | None:
        """Return why the strategy requires Cerebro, or None if it has been a pure rule so far."""
        return self._observed_requirement or find_cerebro_requirement(type(self))

    def _record_cerebro_use(self, name: str) -> None:
        """Record that user code has read the attribute `name`, or raise if it must not."""
        if self._is_standalone or self._may_use_cerebro is False:
            error = self._rejected_use = CerebroRequiredError(
                f"{type(self).__name__} uses Backtrader, through self.{name}, in a method that is "
                "called without it or ahead of its feeds. Set requires_cerebro = True on the class."
            )
            error.reason = f"uses self.{name}"
            raise error
        if self._may_use_cerebro and self._monitored_attributes:
            self._observed_requirement = f"uses self.{name}"
            self._stop_monitoring()

    def _stop_monitoring(self) -> None:
        attributes = vars(self)
        for name, value in attributes.pop("_monitored_attributes", {}).items():
            attributes.setdefault(name, value)

    def __len__(self) -> int:
        return len(self.lines) if self._bar_count is None else self._bar_count

    def __getattr__(self, name: str) -> Any:
        if (attributes := self._monitored_attributes) and name in attributes:
            if self._may_use_cerebro is not None:
                self._record_cerebro_use(name)
            return attributes[name]
        if (attributes or self._is_standalone) and CEREBRO_ATTRIBUTE.fullmatch(name):
            self._record_cerebro_use(name)
        if self._is_standalone:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return getattr(self.lines, name)  # as in Backtrader

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self._is_standalone:
            return super().__reduce_ex__(protocol)
        state = {key: value for key, value in vars(self).items() if key not in ("p", "params")}
        return type(self).create_uninitialized, (StandaloneStrategy.get_settings(self),), state


def call_user_code[T](
    strategy: StandaloneStrategy,
    may_use_cerebro: bool,
    function: Callable[..., T],
    /,
    *args: Any,
    **kwargs: Any,
) -> T:
    """Call `function`, which is user code of `strategy`, and monitor its use of Cerebro.

    Raises:
        CerebroRequiredError: It used Cerebro although `may_use_cerebro` is false or the strategy is
            standalone. This is raised even if `function` has caught the error.
    """
    strategy._may_use_cerebro = may_use_cerebro or not strategy._monitored_attributes
    try:
        return function(*args, **kwargs)
    finally:
        strategy._may_use_cerebro = None
        if (error := strategy._rejected_use) is not None:
            strategy._rejected_use = None
            raise error


def declare_cerebro_requirement(cerebro: bt.Cerebro, reason: str | None) -> None:
    """If `reason` is set, run the strategies of `cerebro` as if they set `requires_cerebro`."""
    setattr(cerebro, REQUIREMENT_KEY, reason)
