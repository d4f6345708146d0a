"""The options of a run, each declared once.

The command line's options, the keywords of `backtest` and of every strategy, their validation, the
API reference and a paper account's stored settings are all derived from `RunConfig`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from ..errors import SettingError
from .constraints import Caps, Constraints, Groups, parse_caps
from .parameters import (
    DATE,
    FLAG,
    NAMES,
    ParameterSet,
    Validator,
    number,
    parameter,
    parse_value,
    require_choice,
    require_integer,
)

if TYPE_CHECKING:
    from ..brokers.parsing import Commission
    from ..feeds.cash_flows import CashFlowSource
    from ..research.benchmark import BenchmarkSource
    from .interest import Rate
    from .membership import Membership
    from .prices import DateLike

type Scope = Literal["strategy", "account", "run"]
type Fill = Literal["close", "open", "next-close"]
type Period = Literal[
    "every-bar",
    "daily",
    "weekly",
    "monthly",
    "quarterly",
    "yearly",
    "week-end",
    "month-end",
    "quarter-end",
    "year-end",
    "once",
]

FILLS: tuple[str, ...] = get_args(Fill.__value__)
PERIODS: tuple[str, ...] = get_args(Period.__value__)
RESAMPLED_SCHEDULES: dict[str, Period] = {"weekly": "week-end", "monthly": "month-end"}
SCHEDULE = Validator(
    f"{', '.join(PERIODS)} or a number of bars",
    lambda value: (
        require_choice(*PERIODS).is_valid(value) or require_integer(at_least=1).is_valid(value)
    ),
)
DEFAULT_BORROW_FEE = 0.005
BORROW_FEE = number(at_least=0, at_most=10)


class Flag(NamedTuple):
    """How the command line takes an option."""

    group: Literal["strategy", "data", "costs", "benchmark", "measures"]
    """The commands that take this group take the option."""
    parse: Callable[[str], object] | Sequence[str] = float
    """A function of the text, the valid choices, or `bool` for a flag without a value."""
    metavar: str | None = None
    multiple: bool = False
    name: str | None = None
    """The name on the command line, if it differs from the option's."""


class Option(NamedTuple):
    """The declaration of one field of `RunConfig`, apart from its type, default and validator."""

    description: str
    scope: Scope
    """Who takes the option as a keyword.

    Every strategy takes a "strategy" or "account" option. A "strategy" option is reported among a
    run's parameters, and may vary within a walk forward. A "run" option is for `backtest` and the
    studies alone, since Cerebro has a setting of its own for it.
    """
    flag: Flag | None
    """None if the command line takes the option only through `--param`."""
    is_reserved: bool
    """Whether a subclass is forbidden to declare this name in its `params`."""


def option[T](
    default: T,
    description: str,
    validator: Validator | None = None,
    *,
    scope: Scope,
    flag: Flag | None = None,
    has_class_default: bool = False,
) -> T:
    """Declare a field of `RunConfig`. With `has_class_default`, a subclass may set its default."""
    is_reserved = scope != "run" and not has_class_default
    return parameter(default, validator, option=Option(description, scope, flag, is_reserved))


class RunConfig(ParameterSet):
    """The validated options of one run, with any file of rates or members loaded.

    `backtest` and the studies take each as a keyword, and so does a strategy in Cerebro unless
    Cerebro has a setting of its own for it.
    """

    trade_from: DateLike | None = option(
        None,
        "The date from which to trade. Earlier bars only train the strategy.",
        DATE,
        scope="strategy",
        flag=Flag("strategy", str, "DATE"),
        has_class_default=True,
    )
    rebalance: Period | int = option(
        "every-bar",
        "When to trade: every-bar; a period's first bar (daily, weekly, monthly, quarterly, "
        "yearly); its last (week-end, month-end, quarter-end, year-end); once; or every N bars.",
        SCHEDULE,
        scope="strategy",
        flag=Flag("strategy", lambda text: parse_value(text.lower()), "PERIOD|N"),
        has_class_default=True,
    )
    resample: Literal["weekly", "monthly"] | None = option(
        None,
        "Show the rule weekly or monthly bars. It then decides on each period's last bar.",
        require_choice(*RESAMPLED_SCHEDULES),
        scope="strategy",
        flag=Flag("strategy", tuple(RESAMPLED_SCHEDULES)),
        has_class_default=True,
    )
    band: float = option(
        0.0,
        "Rebalance only when some weight is further than this from its target.",
        number(at_least=0, below=1),
        scope="strategy",
        flag=Flag("strategy"),
        has_class_default=True,
    )
    lot: float | None = option(
        None,
        "Trade in multiples of this many shares.",
        number(above=0),
        scope="strategy",
        flag=Flag("strategy"),
        has_class_default=True,
    )
    assets: str | Sequence[str] | None = option(
        None,
        "The names of the assets to trade. By default, all are traded.",
        NAMES,
        scope="strategy",
        has_class_default=True,
    )
    observe: str | Sequence[str] | None = option(
        None,
        "The names of the feeds that the rule sees and does not trade.",
        NAMES,
        scope="strategy",
        has_class_default=True,
    )
    allocation: float = option(
        1.0,
        "The share of the account to invest, up to max_leverage.",
        number(above=0),
        scope="strategy",
        has_class_default=True,
    )
    allow_short: bool = option(
        False,
        "Allow negative weights, which are short positions.",
        FLAG,
        scope="strategy",
        flag=Flag("strategy", bool),
    )
    max_leverage: float = option(
        1.0,
        "The upper bound of gross exposure, which is the sum of the absolute weights.",
        number(at_least=1, at_most=100),
        scope="strategy",
        flag=Flag("strategy"),
    )
    seed: int = option(
        0,
        "The random seed of a stochastic rule.",
        require_integer(at_least=0),
        scope="strategy",
        flag=Flag("strategy", int),
        has_class_default=True,
    )
    max_weight: Caps | None = option(
        None,
        "The upper bound of each absolute target weight, such as 0.15, or by asset as in "
        "AAPL:0.05,0.15.",
        scope="strategy",
        flag=Flag("strategy", parse_value, "CAP"),
    )
    groups: Groups | None = option(
        None,
        "The group of each asset: a table with the columns asset,group.",
        scope="strategy",
        flag=Flag("strategy", str, "FILE"),
    )
    max_group_weight: Caps | None = option(
        None,
        "The upper bound of each group's gross weight, such as 0.3, or by group as in "
        "Tech:0.3,Energy:0.1.",
        scope="strategy",
        flag=Flag("strategy", parse_value, "CAP"),
    )
    max_turnover: float | None = option(
        None,
        "The upper bound of a rebalance's turnover, which is half the sum of the absolute weight "
        "changes, cash included.",
        Validator("a fraction of at least 0, such as 0.2", number(at_least=0).is_valid),
        scope="strategy",
        flag=Flag("strategy"),
    )
    target_volatility: float | None = option(
        None,
        "Scale the weights to this forecast annual volatility of the allocation, such as 0.1, "
        "within max_leverage.",
        Validator("a fraction a year, such as 0.1", number(above=0, below=5).is_valid),
        scope="strategy",
        flag=Flag("strategy"),
    )
    start: DateLike | None = option(
        None, "The first date to use.", scope="run", flag=Flag("data", str, "DATE")
    )
    end: DateLike | None = option(
        None, "The last date to use.", scope="run", flag=Flag("data", str, "DATE")
    )
    members: Membership | None = option(
        None,
        "A table of when each asset may be held, with the columns ticker,start_date,end_date.",
        scope="account",
        flag=Flag("data", str, "FILE"),
    )
    cost_bps: float | None = option(
        None, "The cost of each side of a trade, in basis points.", scope="run", flag=Flag("costs")
    )
    commission: Commission | None = option(
        None,
        "A commission scheme instead of a cost in basis points: ibkr, alpaca, flat:1, "
        "per-share:0.005,minimum=1 or proportional:buy_bps=50. It may be given by asset.",
        scope="run",
        flag=Flag("costs", str, "[ASSET@]SCHEME", multiple=True),
    )
    fill: Fill | None = option(
        None,
        "The price at which a decision is traded. The default is the next open, else the next "
        "close; it is the deciding close for the papers' data sets.",
        require_choice(*FILLS),
        scope="account",
        flag=Flag("costs", FILLS),
    )
    cash: float = option(
        100_000.0, "The initial account value.", number(above=0), scope="run", flag=Flag("costs")
    )
    impact: float | None = option(
        None,
        "The coefficient of square-root market impact, usually 1. It requires volumes.",
        number(at_least=0, at_most=1000),
        scope="account",
        flag=Flag("costs"),
    )
    delisting_return: float | None = option(
        None,
        "The return from a delisted asset's last price to its sale, such as -0.3, where the data "
        "states none.",
        Validator("a fraction from -1 to 1, such as -0.3", number(at_least=-1, at_most=1).is_valid),
        scope="account",
        flag=Flag("costs"),
    )
    cash_rate: Rate | None = option(
        None,
        "The annual interest on cash: a number such as 0.02, tbill, or a table of rates.",
        scope="account",
        flag=Flag("costs", parse_value, "RATE"),
    )
    borrow_fee: float | Mapping[str, float] | str = option(
        DEFAULT_BORROW_FEE,
        "The annual fee on the market value of short positions: a number, or one by asset as in "
        "GME:0.3,AMC:0.1.",
        Validator(
            "a fraction a year such as 0.005, or one by asset such as GME:0.3,AMC:0.1",
            lambda value: isinstance(value, Mapping | str) or BORROW_FEE.is_valid(value),
        ),
        scope="account",
        flag=Flag("costs", parse_value, "FEE"),
    )
    margin_rate: Rate | None = option(
        None,
        "The annual interest on negative cash: a number, tbill, or a table of rates. The default "
        "is tbill plus 0.015.",
        scope="account",
        flag=Flag("costs", parse_value, "RATE"),
    )
    maintenance_margin: float = option(
        0.25,
        "A close with equity below this fraction of the gross market value is a margin call.",
        number(at_least=0, below=1),
        scope="account",
        flag=Flag("costs"),
    )
    cash_flows: CashFlowSource | None = option(
        None,
        "Deposits and withdrawals: 500:monthly, -4%:yearly, or a table of amounts by date.",
        scope="account",
        flag=Flag("costs", str, "AMOUNT:PERIOD|FILE", multiple=True, name="cash-flow"),
    )
    cash_flow_growth: float | None = option(
        None,
        "Raise the periodic amounts by this fraction in each new calendar year, such as 0.03.",
        Validator("a fraction a year, such as 0.03", number(above=-1, below=1).is_valid),
        scope="account",
        flag=Flag("costs"),
    )
    bond_rate: Rate | None = option(
        None,
        "Add a synthetic bond that earns this annual rate: a number, tbill, or a table of rates.",
        scope="run",
        flag=Flag("costs", parse_value, "RATE"),
    )
    benchmark: BenchmarkSource | None = option(
        None,
        "An asset, a mix such as SPY:0.6,TLT:0.4, a strategy or other prices. The default is "
        "equal-weight buy-and-hold.",
        scope="run",
        flag=Flag("benchmark", str, "WHAT"),
    )
    risk_free_rate: Rate | None = option(
        None,
        "The rate for the Sharpe ratio. The default is the higher of the bond's and the cash's "
        "rate, else tbill; it is 0 on nominal dates.",
        scope="run",
        flag=Flag("measures", parse_value, "RATE"),
    )
    periods_per_year: float | None = option(
        None,
        "The number of bars in a year. By default it is inferred from the dates, or is 252 if they "
        "are nominal.",
        Validator(
            "above 0: the bars in a year, such as 252", number(at_least=0.01, at_most=1e12).is_valid
        ),
        scope="run",
        flag=Flag("measures"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("max_weight", "max_group_weight"):
            parse_caps(name, getattr(self, name), self.max_leverage)
        if (self.max_turnover or 0) > 2 * self.max_leverage:
            raise SettingError(
                f"max_turnover must be a fraction such as 0.2, not {self.max_turnover!r}: no "
                f"rebalance has a turnover above {2 * self.max_leverage:g}."
            )
        if self.allocation > self.max_leverage:
            raise SettingError(
                f"allocation={self.allocation:g} is above max_leverage={self.max_leverage:g}. "
                "Lower allocation, or raise max_leverage to borrow."
            )
        if self.max_leverage * self.maintenance_margin > 1:
            raise SettingError(
                f"max_leverage={self.max_leverage:g} is a margin call under maintenance_margin="
                f"{self.maintenance_margin:g}. Give a maintenance_margin of at most "
                f"{1 / self.max_leverage:.4g}."
            )

    @property
    def uses_margin(self) -> bool:
        """Whether the account may sell short or borrow cash."""
        return bool(self.allow_short or self.max_leverage > 1)

    @cached_property
    def constraints(self) -> Constraints:
        """The limits on weights and turnover, which wrappers and optimisers read."""
        return Constraints.from_config(self)

    @property
    def max_gross_weight(self) -> float:
        """The upper bound of the sum of a rule's absolute weights, which `allocation` scales."""
        return float(self.max_leverage / max(self.allocation, 1))

    @property
    def schedule(self) -> Period | int:
        """When the strategy can trade: `rebalance`, or else the period ends of `resample`."""
        is_resampled = self.resample is not None and self.rebalance == "every-bar"
        return RESAMPLED_SCHEDULES[str(self.resample)] if is_resampled else self.rebalance

    def find_unused_financing(self) -> dict[str, str]:
        """Return the financing options that are set and cannot apply, with what each requires."""
        requirements = {} if self.allow_short else {"borrow_fee": "allow_short"}
        if not self.uses_margin:
            names = "margin_rate", "maintenance_margin"
            requirements |= dict.fromkeys(names, "allow_short or a max_leverage above 1")
        defaults = self.get_defaults()
        return {
            key: text for key, text in requirements.items() if getattr(self, key) != defaults[key]
        }

    def reject_unused_financing(self) -> None:
        """Raise `SettingError` for such an option. A study allows it, for its other runs."""
        for key, requirement in self.find_unused_financing().items():
            raise SettingError(f"{key}={getattr(self, key)} has no effect without {requirement}.")

    def get_values(self, *scopes: Scope) -> dict[str, Any]:
        """Return the value of each option of `scopes`, by name."""
        return {name: getattr(self, name) for name in get_options(*scopes)}


@cache
def get_options(*scopes: Scope) -> dict[str, Option]:
    """Return the options of `scopes` by name, or all options if no scope is given."""
    options = {name: field.metadata["option"] for name, field in RunConfig.get_fields().items()}
    return {name: item for name, item in options.items() if not scopes or item.scope in scopes}


DEFAULT_CONFIG = RunConfig()
RATE_OPTIONS = tuple(
    name for name, item in get_options().items() if item.flag and item.flag.metavar == "RATE"
)
"""The options that `load_rate` reads."""
RESERVED_NAMES = frozenset(name for name, item in get_options().items() if item.is_reserved)
"""The options that a subclass may not declare in its `params`."""
LIMIT_OPTIONS = tuple(name for name in get_options("strategy") if name in RESERVED_NAMES)
"""The options that change a rule's weights. Each sleeve of a blend takes them."""
