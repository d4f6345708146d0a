"""The inputs of a paper step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..compiled import Floats
from ..core.config import RunConfig
from ..core.costs import Costs
from ..core.financing import AccountTerms
from ..core.interest import Rate
from ..core.market_data import MarketData
from ..core.prices import DateLike
from ..core.rule import Rule
from ..core.schedule import Schedule
from ..core.trade_limits import TradeLimits
from ..research.user_code import list_sleeve_classes
from ..strategies import PortfolioStrategy


@dataclass(frozen=True)
class StrategyDescription:
    """What an account stores about its strategy, to detect a change between steps."""

    label: str
    classes: Sequence[type]
    """The classes of the strategy and its sleeves. The user-defined ones are fingerprinted."""
    parameters: Mapping[str, object]
    """Every parameter's value, including defaults. A sleeve's is named "SLEEVE.PARAMETER"."""
    options: Mapping[str, object]
    """Every run option's value, including defaults."""
    defaults: Mapping[str, object]
    """The defaults of `parameters` and `options`, which apply where an account stores no value."""


def describe_strategy(
    strategy: PortfolioStrategy, config: RunConfig, rule: Rule
) -> StrategyDescription:
    """Describe `strategy`, which trades `rule` with the options of `config`."""
    cls, options = type(strategy), config.get_values("strategy", "account")
    values = cls.get_defaults() | cls.get_settings(strategy)
    names = cls.get_parameter_defaults()
    parameters = {name: value for name, value in values.items() if name in names or "." in name}
    classes = [cls, *list_sleeve_classes(rule)]
    return StrategyDescription(cls.get_label(), classes, parameters, options, cls.get_defaults())


@dataclass(frozen=True)
class StepInputs:
    """The strategy and the finished bars on which it is replayed."""

    strategy: StrategyDescription
    rule: Rule
    """The untrained rule, with its limits on weights."""
    market: MarketData
    observed: MarketData | None
    costs: Costs
    limits: TradeLimits
    terms: AccountTerms
    schedule: Schedule
    fill: str | None
    """The requested fill mode, or None for the default."""
    trade_from: DateLike | None
    bond_rate: Rate | None
    source: str | None
    """The name of the price source, which identifies a bundled data set."""
    assumes_close_fill: bool
    """Whether the data set declares fills at the deciding close."""
    stale_observed_assets: Sequence[str]
    """The observed assets whose prices end before the newest bar."""
    currency: str | None = None
    """The currency of the prices, if they state one."""
    read_other_prices: Callable[[str], Mapping[str, Floats]] | None = None
    """Returns a price field of the untraded assets, by name, for a benchmark that holds them."""
    decisions_read_feeds: bool = False
    """Whether decisions can depend on Backtrader's feeds, which have no bar before the close."""


@dataclass(frozen=True)
class StepOptions:
    """The options of one step. `PaperBroker` documents them."""

    dry_run: bool = False
    accept_changes: bool = False
    allow_missing: bool = False
    adjusted: bool = False
    benchmark: object = None
    command: dict[str, Any] | None = None
    """The command-line options to store for later steps."""
