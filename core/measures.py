"""Performance measures, as pure functions of an account's history."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, SupportsFloat

import numpy as np

from ..compiled import Flags, Floats, Times
from .calendar import DAYS_PER_YEAR, REAL_DATES, Calendar, check_periods_per_year
from .interest import Rate, accrue_interest, compute_mean_rate
from .measure_types import (
    AccountMeasures,
    CalmarMeasures,
    CostMeasures,
    DrawdownMeasures,
    GrowthMeasures,
    MarketTestMeasures,
    RegressionMeasures,
    SharpeMeasures,
    SortinoMeasures,
    TrackingMeasures,
)
from .numerics import compute_t_tail

type Measures = Mapping[str, Any]
"""Any group of measures, by name. `measure_types` declares the keys of each group."""

# A standard deviation below these values is rounding error.
MIN_DEVIATION = 1e-12
MIN_TRACKING_ERROR = 1e-9


@dataclass(frozen=True, eq=False)
class EquityCurve:
    """An account's value from its first decision on, net of deposits and withdrawals."""

    times: Times
    values: Floats
    stated_periods_per_year: float | None = None
    risk_free_rate: Rate = 0.0
    calendar: Calendar = REAL_DATES

    def __post_init__(self) -> None:
        check_periods_per_year(self.stated_periods_per_year)

    @cached_property
    def periods_per_year(self) -> float:
        return self.stated_periods_per_year or self.calendar.estimate_periods_per_year(self.times)

    def with_values(self, values: Floats) -> EquityCurve:
        """Return a curve with other `values` on the same bars, reusing the cached date results."""
        curve = replace(self, values=values, stated_periods_per_year=self.periods_per_year)
        vars(curve).update(risk_free_returns=self.risk_free_returns, years=self.years)
        return curve

    def select(self, mask: Flags) -> EquityCurve:
        """Return the curve on the bars in `mask`, with `periods_per_year` scaled to match."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        periods_per_year = self.periods_per_year * (len(rows) - 1) / (rows[-1] - rows[0])
        return replace(
            self,
            times=self.times[rows],
            values=self.values[rows],
            stated_periods_per_year=float(periods_per_year),
        )

    @cached_property
    def returns(self) -> Floats:
        return compute_simple_returns(self.values)

    @cached_property
    def risk_free_returns(self) -> Floats | float:
        """The per-bar risk-free returns, accrued by elapsed time like the bond's."""
        if not self.risk_free_rate:
            return 0.0
        accrual: Floats = accrue_interest(self.risk_free_rate, self.times, self.calendar)
        return accrual[1:] / accrual[:-1] - 1

    @cached_property
    def years(self) -> float:
        first_day, last_day = self.calendar.to_days(self.times[[0, -1]])
        return float(last_day - first_day) / DAYS_PER_YEAR


def compute_simple_returns(values: Floats) -> Floats:
    """Return the return of each bar after the first. It is NaN once the value has reached 0."""
    with np.errstate(invalid="ignore"):
        return values[1:] / values[:-1] - 1


def remove_cash_flows(values: Floats, cash_flows: Floats) -> Floats:
    """Return the time-weighted `values`: their path without deposits and withdrawals.

    Args:
        cash_flows: The net deposit on each bar, which that bar's value includes.
    """
    return values / np.cumprod(values / (values - cash_flows)) if cash_flows.any() else values


def compute_growth(curve: EquityCurve) -> GrowthMeasures:
    period_count = len(curve.values) - 1
    wealth = float(curve.values[-1] / curve.values[0])
    with np.errstate(all="ignore"):
        cagr = np.float64(wealth) ** (1 / curve.years) - 1 if period_count else math.nan
    return {
        "wealth": to_finite_or_none(wealth),
        "cagr": to_finite_or_none(cagr),
        "periods": period_count,
    }


def compute_sharpe(curve: EquityCurve) -> SharpeMeasures:
    """Compute the annualised Sharpe ratio of per-bar returns. If None, `reason` says why."""
    returns, periods_per_year = curve.returns, curve.periods_per_year
    mean = returns.sum() / len(returns) if len(returns) else math.nan
    centred = returns - mean
    deviation = math.sqrt(centred @ centred / (len(returns) - 1)) if len(returns) > 1 else math.nan
    ratio, reason = None, None
    if len(returns) < 2:
        reason = "it needs at least two returns"
    elif curve.values[-1] == 0:
        reason = "the account's value fell to zero"
    elif not math.isfinite(deviation):
        reason = "the account's value was NaN or zero on some bar"
    elif deviation < MIN_DEVIATION:
        reason = "the returns do not vary"
    else:
        ratio = float(
            (mean - np.mean(curve.risk_free_returns)) / deviation * math.sqrt(periods_per_year)
        )
    return {
        "annual_return": to_finite_or_none(mean * periods_per_year),
        "volatility": to_finite_or_none(deviation * math.sqrt(periods_per_year)),
        "sharpe": ratio,
        "reason": reason,
        "periods_per_year": periods_per_year,
        "risk_free_rate": compute_mean_rate(curve.risk_free_rate, curve.times),
    }


def compute_sortino(curve: EquityCurve) -> SortinoMeasures:
    """Compute the Sortino ratio: mean excess return over downside root mean square, annualised."""
    excess = curve.returns - curve.risk_free_returns
    shortfalls = np.minimum(excess, 0.0)
    downside = math.sqrt(shortfalls @ shortfalls / len(excess)) if len(excess) > 1 else 0.0
    if not downside > MIN_DEVIATION:
        return {"sortino": None}
    return {
        "sortino": to_finite_or_none(
            excess.sum() / len(excess) / downside * math.sqrt(curve.periods_per_year)
        )
    }


def compute_calmar(curve: EquityCurve, max_drawdown: float | None) -> CalmarMeasures:
    """Compute annual growth over `max_drawdown`. As in empyrical, years are counted in bars."""
    if max_drawdown is None or not max_drawdown > MIN_DEVIATION:
        return {"calmar": None}
    years = len(curve.returns) / curve.periods_per_year
    with np.errstate(all="ignore"):
        annual_growth = (curve.values[-1] / curve.values[0]) ** (1 / years) - 1
    return {"calmar": to_finite_or_none(annual_growth / max_drawdown)}


def compute_tracking(curve: EquityCurve, benchmark: Floats) -> TrackingMeasures:
    """Compute the annualised tracking error and information ratio against `benchmark` values."""
    active_returns = curve.returns - compute_simple_returns(benchmark)
    periods_per_year = curve.periods_per_year
    tracking_error = (
        float(active_returns.std(ddof=1)) * math.sqrt(periods_per_year)
        if len(active_returns) > 1
        else math.nan
    )
    ratio = (
        active_returns.mean() * periods_per_year / tracking_error
        if tracking_error > MIN_TRACKING_ERROR
        else math.nan
    )
    return {
        "tracking_error": to_finite_or_none(tracking_error),
        "information_ratio": to_finite_or_none(ratio),
    }


def compute_drawdowns(values: Floats) -> Floats:
    """Return each value's fractional decline from the running maximum, which includes the first."""
    return 1 - values / np.maximum.accumulate(values)


def compute_max_drawdown(curve: EquityCurve) -> DrawdownMeasures:
    drawdown_series = compute_drawdowns(curve.values)
    trough = int(drawdown_series.argmax())
    peak = int(curve.values[: trough + 1].argmax())
    return {
        "max_drawdown": to_finite_or_none(drawdown_series[trough]),
        "peak": curve.times[peak].item(),
        "trough": curve.times[trough].item(),
    }


def annualize_fractions(curve: EquityCurve, fractions: Floats) -> float | None:
    """Return the sum of `fractions` of the account value per year, or None if no time elapsed."""
    return to_finite_or_none(fractions.sum() / curve.years) if curve.years else None


def compute_costs(curve: EquityCurve, fees: Floats, previous_values: Floats) -> CostMeasures:
    """Sum `fees`, and annualise them as fractions of the account's `previous_values`."""
    return {
        "costs_paid": float(fees.sum()),
        "cost_drag": annualize_fractions(curve, fees / previous_values),
    }


def compute_account_measures(
    curve: EquityCurve, traded: Floats, fees: Floats, capital: Floats
) -> AccountMeasures:
    """Compute the measures that need no benchmark.

    Args:
        traded, fees, capital: The value traded, the costs and the starting money of each bar after
            the first.
    """
    sharpe = compute_sharpe(curve)
    max_drawdown = to_finite_or_none(compute_drawdowns(curve.values).max())
    return {
        **compute_growth(curve),
        "annual_return": sharpe["annual_return"],
        "volatility": sharpe["volatility"],
        "sharpe": sharpe["sharpe"],
        "periods_per_year": sharpe["periods_per_year"],
        "risk_free_rate": sharpe["risk_free_rate"],
        "max_drawdown": max_drawdown,
        **compute_sortino(curve),
        **compute_calmar(curve, max_drawdown),
        "turnover": annualize_fractions(curve, traded / capital),
        **compute_costs(curve, fees, capital),
    }


def compare_with_market(curve: EquityCurve, market: Floats) -> MarketTestMeasures:
    """Return `compute_market_test` against `market` values, and `annual_alpha`."""
    test = compute_market_test(
        curve.returns, compute_simple_returns(market), curve.risk_free_returns
    )
    alpha = test["alpha"]
    return {**test, "annual_alpha": None if alpha is None else alpha * curve.periods_per_year}


def compute_market_test(
    returns: Floats, market: Floats, risk_free: Floats | float = 0.0
) -> RegressionMeasures:
    """Regress `returns` on `market` as in the CWMR paper. `alpha` is per bar; `p` is one-sided.

    As in the paper, t is alpha over the residuals' deviation / sqrt(n), with n - 1 degrees of
    freedom, which differs slightly from the textbook standard error of an intercept.
    """
    return_count = len(returns)
    winning_ratio = float((returns >= market - MIN_DEVIATION).mean()) if return_count else None
    test = RegressionMeasures(alpha=None, beta=None, t=None, p=None, winning_ratio=winning_ratio)
    excess, market_excess = returns - risk_free, market - risk_free
    if return_count < 3 or not market_excess.std() > MIN_DEVIATION or not np.isfinite(excess).all():
        return test
    centred = market_excess - market_excess.mean()
    beta = float(centred @ excess / (centred @ centred))
    alpha = float(excess.mean() - beta * market_excess.mean())
    test["alpha"], test["beta"] = alpha, beta
    residual_deviation = float((excess - beta * market_excess).std(ddof=1))
    if residual_deviation > MIN_DEVIATION:
        t = alpha / residual_deviation * math.sqrt(return_count)
        test["t"], test["p"] = t, compute_t_tail(t, return_count - 1)
    return test


def to_finite_or_none(value: SupportsFloat) -> float | None:
    """Return `value` as a float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None
