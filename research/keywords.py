"""The types of `backtest`'s keywords. `scripts/keyword_types.py` prints this."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, TypedDict, overload

from ..brokers.parsing import Commission
from ..core.config import Fill, Period
from ..core.constraints import Caps
from ..core.prices import DateLike
from ..feeds.cash_flows import CashFlowSource
from ..feeds.groups import GroupsSource
from ..feeds.scores import ScoresSource
from ..feeds.sources import FileKeywords, MembersSource, RateSource
from ..strategies import PortfolioStrategy
from ..strategies.policy import FeaturesSource, PolicySource
from ..strategies.replay import WeightsSource
from ..strategies.risk_weights import RiskWeighting
from ..strategies.solvers.hierarchical import Linkage
from .benchmark import BenchmarkSource
from .signatures import StrategyEntry


class _Options(FileKeywords, total=False):
    """The options of `RunConfig` apart from `cost_bps`, and those for reading prices."""

    trade_from: DateLike | None
    rebalance: Period | int
    resample: Literal["weekly", "monthly"] | None
    band: float
    lot: float | None
    assets: str | Sequence[str] | None
    observe: str | Sequence[str] | None
    allocation: float
    allow_short: bool
    max_leverage: float
    seed: int
    max_weight: Caps | None
    groups: GroupsSource | None
    max_group_weight: Caps | None
    max_turnover: float | None
    target_volatility: float | None
    start: DateLike | None
    end: DateLike | None
    members: MembersSource | None
    commission: Commission | None
    fill: Fill | None
    cash: float
    impact: float | None
    delisting_return: float | None
    cash_rate: RateSource | None
    borrow_fee: float | Mapping[str, float] | str
    margin_rate: RateSource | None
    maintenance_margin: float
    cash_flows: CashFlowSource | None
    cash_flow_growth: float | None
    bond_rate: RateSource | None
    benchmark: BenchmarkSource | None
    risk_free_rate: RateSource | None
    periods_per_year: float | None


class _Parameters(TypedDict, total=False):
    """The built-in strategies' parameters, except the name that `compare` uses."""

    alpha: float
    beta: float
    bottom: float | None
    c: float
    confidence: float | None
    cost_aware: bool
    delta: float
    drift: bool
    eps: float | None
    epsilon: float | None
    epsilon_decay: float
    epsilon_trade: float
    eta: float
    features: FeaturesSource | None
    floor: float
    forget: float
    form: Literal["paper", "journal"]
    gamma: float
    hidden: int
    horizon: int
    hurdle: str | float | None
    learning_rate: float
    levels: int
    linkage: Linkage
    lookbacks: int | str | Sequence[int] | None
    max_age: float | None
    mem: int
    min_score: float | None
    min_window: int
    months: int
    neighbours: int | None
    online: bool
    online_steps: int
    particles: int
    passes: int
    phi: float | None
    policy: PolicySource | None
    rho: float
    risk_aversion: float
    risky_assets: str | Sequence[str] | None
    safe_asset: str | None
    safe_assets: str | Sequence[str] | None
    sample: bool
    samples: int
    scores: ScoresSource | None
    share: float
    shrink: float | None
    sigma: float
    sigma2: float
    skip: int
    steps: int
    tau: float
    tested: Literal["best", "first"]
    theta: float
    threshold: float | None
    tolerance: float
    top: int | float | None
    trained_until: DateLike | None
    update: Literal["all", "taken"]
    variant: Literal["single", "uniform", "top-k"] | Literal["var", "stdev"] | int
    weighting: Literal["equal", "score"] | RiskWeighting
    weights: str | Mapping[str, float] | WeightsSource | None
    window: int | None
    zeta: float


class RunOptions(_Options, total=False):
    """Every option."""

    cost_bps: float | None


class ComparisonKeywords(_Options, _Parameters, total=False):
    """The keywords of `compare`."""

    cost_bps: Sequence[float] | float | None


class RunKeywords(RunOptions, _Parameters, total=False):
    """Every built-in keyword."""

    strategies: str | type | Sequence[object] | Mapping[str, float] | None


class Runner[**Parameters, Output](Protocol):
    """A function that also takes a user's own parameters, if it is given a strategy class."""

    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Output: ...

    @overload
    def __call__(
        self,
        strategy: type[PortfolioStrategy]
        | list[StrategyEntry]
        | Mapping[str, StrategyEntry]
        | Sequence[type[PortfolioStrategy]],
        /,
        *args: object,
        trade_from: DateLike | None = ...,
        rebalance: Period | int = ...,
        resample: Literal["weekly", "monthly"] | None = ...,
        band: float = ...,
        lot: float | None = ...,
        assets: str | Sequence[str] | None = ...,
        observe: str | Sequence[str] | None = ...,
        allocation: float = ...,
        allow_short: bool = ...,
        max_leverage: float = ...,
        seed: int = ...,
        max_weight: Caps | None = ...,
        groups: GroupsSource | None = ...,
        max_group_weight: Caps | None = ...,
        max_turnover: float | None = ...,
        target_volatility: float | None = ...,
        start: DateLike | None = ...,
        end: DateLike | None = ...,
        members: MembersSource | None = ...,
        cost_bps: float | None = ...,
        commission: Commission | None = ...,
        fill: Fill | None = ...,
        cash: float = ...,
        impact: float | None = ...,
        delisting_return: float | None = ...,
        cash_rate: RateSource | None = ...,
        borrow_fee: float | Mapping[str, float] | str = ...,
        margin_rate: RateSource | None = ...,
        maintenance_margin: float = ...,
        cash_flows: CashFlowSource | None = ...,
        cash_flow_growth: float | None = ...,
        bond_rate: RateSource | None = ...,
        benchmark: BenchmarkSource | None = ...,
        risk_free_rate: RateSource | None = ...,
        periods_per_year: float | None = ...,
        **parameters: object,
    ) -> Output: ...
