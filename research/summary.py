"""The types of a result's summary, and the attributes that expose its measures."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypedDict

from ..core.measure_types import (
    MarketTestMeasures,
    OutperformanceMeasures,
    RunMeasures,
    SharpeDifferenceMeasures,
    TrackingMeasures,
)

type JsonValue = bool | int | float | str | Sequence[JsonValue] | Mapping[str, JsonValue] | None


class TermsAssumptions(TypedDict, total=False):
    """The settings of a run with margin or with cash flows."""

    borrow_fee: float | dict[str, float]
    mean_margin_rate: float
    maintenance_margin: float
    cash_flows: str
    cash_flow_growth: float


class Assumptions(TermsAssumptions):
    """The strategy, data and settings of a run."""

    strategy: str
    hindsight: bool
    params: dict[str, JsonValue]
    data: str
    currency: str | None
    assets: int
    members: str | None
    start: str
    end: str
    nominal_dates: bool
    fill: str
    costs: str
    cash: float
    cash_rate: float | str | None
    mean_cash_rate: float | None
    mean_bond_rate: float | None
    risk_free_source: str | None
    delisting_return: float | None
    benchmark: str
    engine: str


class BenchmarkMeasures(SharpeDifferenceMeasures, TrackingMeasures):
    benchmark_wealth: float


class HoldingsMeasures(TypedDict):
    max_realized_weight: float
    delisted_weight: float


class MarginMeasures(TypedDict, total=False):
    """The keys of a run with `allow_short` or `max_leverage`."""

    max_gross_exposure: float
    financing_costs: float
    margin_calls: int
    bankruptcy_date: str | None


class FlowMeasures(TypedDict, total=False):
    """The keys of a run with cash flows."""

    final_balance: float
    net_deposits: float
    money_weighted_return: float | None
    depletion_date: str | None


class MarginAndFlowMeasures(MarginMeasures, FlowMeasures):
    pass


class CapacityMeasures(TypedDict, total=False):
    """Both keys are absent without volumes, with a custom commission, or without a search."""

    large_orders: float | None
    capacity: float | None


class BaselineMeasures(RunMeasures):
    hindsight: bool


class StrategyMeasures(TypedDict, total=False):
    """The keys that only some strategies and limits have."""

    sleeves: dict[str, float]
    beside: dict[str, BaselineMeasures]
    training_periods: int
    turnover_conflicts: int
    """The rebalances at which the limits on weights required more than `max_turnover`."""
    missing_scores: int
    stale_scores: int
    """With `missing_scores`, the assets without a usable score, summed over rebalances."""


class Provenance(TypedDict):
    """What determines a result. A digest is 16 hexadecimal digits of a SHA-256 hash."""

    version: str
    strategy: str
    data_digest: str
    """Of the traded prices as loaded: their dates, asset names and values."""
    input_digests: dict[str, str]
    """Of each other table, by the name of its parameter or option."""
    code_digest: str | None
    """Of the user's strategy, sleeve and benchmark classes; None if none has a source file."""
    parameters: dict[str, JsonValue]
    """Every parameter and option in force, defaults included."""


class Summary(
    Assumptions,
    RunMeasures,
    BenchmarkMeasures,
    OutperformanceMeasures,
    HoldingsMeasures,
    MarginAndFlowMeasures,
    CapacityMeasures,
    MarketTestMeasures,
    StrategyMeasures,
):
    """The return value of `Result.summary`."""

    verdict: str
    market_wealth: float | None
    floor_reference_wealth: float | None
    wealth_at_10_bps: float | None
    wealth_one_bar_late: float | None
    break_even_bps: float | None
    break_even_searched: bool
    ahead_bps_ranges: list[list[float]]
    max_tested_bps: float
    ties_at_every_rate: bool
    trades_depend_on_costs: bool
    beats_market_for_free: bool
    wins_at_some_rate: bool
    cost_aware: bool
    notes: list[str]
    provenance: Provenance


class MeasureAttributes(ABC):
    """An attribute for each measure of a `Result`, which computes each group on first access."""

    @property
    @abstractmethod
    def measures(self) -> RunMeasures: ...

    @property
    @abstractmethod
    def market_test(self) -> MarketTestMeasures: ...

    @property
    @abstractmethod
    def against_benchmark(self) -> BenchmarkMeasures: ...

    @property
    @abstractmethod
    def size_figures(self) -> CapacityMeasures: ...

    @property
    @abstractmethod
    def _holdings_metrics(self) -> HoldingsMeasures: ...

    @property
    @abstractmethod
    def _margin_metrics(self) -> MarginMeasures: ...

    @property
    @abstractmethod
    def _flow_metrics(self) -> FlowMeasures: ...

    @property
    def cagr(self) -> float | None:
        """The compound annual growth rate, over calendar time."""
        return self.measures["cagr"]

    @property
    def periods(self) -> int:
        """The number of returns, which is the number of bars after the first decision."""
        return self.measures["periods"]

    @property
    def periods_per_year(self) -> float:
        """The number of bars per year with which measures are annualised."""
        return self.measures["periods_per_year"]

    @property
    def annual_return(self) -> float | None:
        """The arithmetic mean of the returns, annualised."""
        return self.measures["annual_return"]

    @property
    def volatility(self) -> float | None:
        """The standard deviation of the returns, annualised."""
        return self.measures["volatility"]

    @property
    def risk_free_rate(self) -> float:
        """The mean annual risk-free rate over the run."""
        return self.measures["risk_free_rate"]

    @property
    def sharpe(self) -> float | None:
        """The annualised Sharpe ratio; None if the returns are too few or do not vary."""
        return self.measures["sharpe"]

    @property
    def sortino(self) -> float | None:
        """The mean excess return over the downside deviation, annualised."""
        return self.measures["sortino"]

    @property
    def max_drawdown(self) -> float | None:
        """The largest decline from a previous peak, as a fraction of that peak."""
        return self.measures["max_drawdown"]

    @property
    def calmar(self) -> float | None:
        """The compound annual return divided by `max_drawdown`."""
        return self.measures["calmar"]

    @property
    def turnover(self) -> float | None:
        """The value bought plus the value sold per year, as a multiple of the account value."""
        return self.measures["turnover"]

    @property
    def costs_paid(self) -> float:
        """The sum of all trading and financing costs, in currency units."""
        return self.measures["costs_paid"]

    @property
    def cost_drag(self) -> float | None:
        """Those costs per year, as a fraction of the account value."""
        return self.measures["cost_drag"]

    @property
    def uninvested(self) -> float:
        """The mean fraction of the account that a rebalance could not invest."""
        return self.measures["uninvested"]

    @property
    def benchmark_wealth(self) -> float:
        """The benchmark's final value divided by its initial value."""
        return self.against_benchmark["benchmark_wealth"]

    @property
    def sharpe_difference(self) -> float | None:
        """The Sharpe ratio minus the benchmark's."""
        return self.against_benchmark["sharpe_difference"]

    @property
    def sharpe_difference_low(self) -> float | None:
        """The lower bound of the 95% confidence interval of `sharpe_difference`."""
        return self.against_benchmark["sharpe_difference_low"]

    @property
    def sharpe_difference_high(self) -> float | None:
        """The upper bound of the 95% confidence interval of `sharpe_difference`."""
        return self.against_benchmark["sharpe_difference_high"]

    @property
    def tracking_error(self) -> float | None:
        """The annualised standard deviation of the return minus the benchmark's."""
        return self.against_benchmark["tracking_error"]

    @property
    def information_ratio(self) -> float | None:
        """The annualised mean of the return minus the benchmark's, over `tracking_error`."""
        return self.against_benchmark["information_ratio"]

    @property
    def alpha(self) -> float | None:
        """The per-bar intercept of the regression of excess returns on the benchmark's."""
        return self.market_test["alpha"]

    @property
    def annual_alpha(self) -> float | None:
        """`alpha` multiplied by the number of bars per year."""
        return self.market_test["annual_alpha"]

    @property
    def beta(self) -> float | None:
        """The slope of the regression of excess returns on the benchmark's."""
        return self.market_test["beta"]

    @property
    def winning_ratio(self) -> float | None:
        """The fraction of bars on which the return is at least the cost-free benchmark's."""
        return self.market_test["winning_ratio"]

    @property
    def max_realized_weight(self) -> float:
        """The largest absolute weight that an asset had at any close."""
        return self._holdings_metrics["max_realized_weight"]

    @property
    def delisted_weight(self) -> float:
        """The sum of the weights that were liquidated at delistings."""
        return self._holdings_metrics["delisted_weight"]

    @property
    def max_gross_exposure(self) -> float | None:
        """The largest sum of absolute weights at any close; None without margin."""
        return self._margin_metrics.get("max_gross_exposure")

    @property
    def financing_costs(self) -> float | None:
        """The borrow fees and margin interest, in currency units; None without margin."""
        return self._margin_metrics.get("financing_costs")

    @property
    def margin_calls(self) -> int | None:
        """The number of closes that were a margin call; None without margin."""
        return self._margin_metrics.get("margin_calls")

    @property
    def bankruptcy_date(self) -> str | None:
        """The date on which equity fell to 0 or less, or None."""
        return self._margin_metrics.get("bankruptcy_date")

    @property
    def final_balance(self) -> float | None:
        """The money in the account at the last close; None without cash flows."""
        return self._flow_metrics.get("final_balance")

    @property
    def net_deposits(self) -> float | None:
        """The deposits less the withdrawals paid; None without cash flows."""
        return self._flow_metrics.get("net_deposits")

    @property
    def money_weighted_return(self) -> float | None:
        """The annual internal rate of return of the account's money; None without cash flows."""
        return self._flow_metrics.get("money_weighted_return")

    @property
    def depletion_date(self) -> str | None:
        """The date on which a withdrawal could not be paid in full, or None."""
        return self._flow_metrics.get("depletion_date")

    @property
    def large_orders(self) -> float | None:
        """The fraction of fills above a tenth of their bar's volume; None without volumes."""
        return self.size_figures.get("large_orders")

    @property
    def capacity(self) -> float | None:
        """The largest initial value at which the run is ahead of its benchmark after impact.

        It is 0 if the run is ahead at no size. It is None if the run is ahead at every size tested,
        or if `size_figures` is empty.
        """
        return self.size_figures.get("capacity")
