"""Price tracking rules of Lai et al., which step towards the assets with the best forecast."""

import math

import numpy as np

from ..compiled import Flags, Floats, jit_inline, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import Bars, Market
from ..core.parameters import number, parameter
from .base import PortfolioStrategy
from .simplex import SolverLimits, copy, dot, get_solver_limits, project_to_simplex, uniform
from .solvers.forecasts import WINDOW, ExponentialAverage, Forecast, MovingAverage, MovingPeak

TIE_TOLERANCE = 1e-12
SSPO_MAX_ITERATIONS, SSPO_SUM_TOLERANCE = 10_000, 1e-4
POSITIVE = number(above=0, at_most=1e6)


class PPTRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        window: int = parameter(5, WINDOW)
        eps: float = parameter(100.0, number(at_least=0, at_most=1e6))

    p: Parameters

    def prepare(self, market: Market) -> None:
        self.portfolio, self._peak = uniform(market.size), MovingPeak(market.size, self.p.window)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._peak(bars, weights)
        limits = get_solver_limits(self.config, bars.history)
        _compute_ppt_weights(float(self.p.eps), limits, self.portfolio, weights)


class PPT(PortfolioStrategy):
    """Peak price tracking: steps `eps` towards the assets furthest below their recent high.

    Args:
        window: The number of prices in the rolling maximum.
    """

    name = "ppt"
    source = "Lai, Dai, Ren and Huang, IEEE TNNLS 29(7), 2018"
    rule_class = PPTRule
    p: PPTRule.Parameters


class SSPORule(Algorithm):
    class Parameters(Algorithm.Parameters):
        window: int = parameter(5, WINDOW)
        lambda_: float = parameter(0.5, POSITIVE)
        gamma: float = parameter(0.01, POSITIVE)
        eta: float = parameter(0.005, POSITIVE)
        zeta: float = parameter(500.0, POSITIVE)

    p: Parameters

    def prepare(self, market: Market) -> None:
        self.portfolio, self._peak = uniform(market.size), MovingPeak(market.size, self.p.window)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._peak(bars, weights)
        p = self.p
        settings = float(p.lambda_), float(p.gamma), float(p.eta), float(p.zeta)
        limits = get_solver_limits(self.config, bars.history)
        _compute_sspo_weights(*settings, limits, self.portfolio, weights)


class SSPO(PortfolioStrategy):
    """Short-term sparse optimisation: a few assets that are far below their recent high.

    Args:
        window: The number of prices in the rolling maximum.
        lambda: The penalty that makes the portfolio sparse.
        gamma: The solver's threshold.
        eta: The solver's step on the sum of the weights.
        zeta: Scales the solution before it is projected onto the simplex.
    """

    name = "sspo"
    source = "Lai, Yang, Fang and Wu, JMLR 19(63), 2018"
    rule_class = SSPORule
    p: SSPORule.Parameters


class AICTRRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        window: int = parameter(5, WINDOW)
        eps: float = parameter(1000.0, number(at_least=0, at_most=1e6))
        alpha: float = parameter(0.5, number(at_least=0, at_most=1))
        sigma2: float = parameter(0.0025, POSITIVE)

    p: Parameters

    def prepare(self, market: Market) -> None:
        asset_count, window = market.size, self.p.window
        self.portfolio, self._trial_portfolios = (
            uniform(asset_count),
            np.full((3, asset_count), 1 / asset_count),
        )
        self._trial_returns = np.full((3, window), np.inf)
        self._forecasts: tuple[Forecast, ...] = (
            ExponentialAverage(asset_count, self.p.alpha),
            MovingAverage(asset_count, window, flat_first_forecast=False),
            MovingPeak(asset_count, window),
        )

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        forecasts = np.empty((3, *weights.shape))
        for forecast, table in zip(self._forecasts, forecasts, strict=True):
            forecast(bars, table)
        settings = float(self.p.eps), float(self.p.sigma2)
        state = self._trial_portfolios, self._trial_returns, self.portfolio
        limits = get_solver_limits(self.config, bars.history)
        _compute_aictr_weights(bars.relatives, forecasts, *settings, limits, *state, weights)


class AICTR(PortfolioStrategy):
    """Tracks a blend of three forecasts, led by the one whose recent worst bar was best.

    Args:
        window: The bars in the peak, the moving average and the return history of each forecast.
        eps: The length of a step.
        alpha: The rate of the exponential average.
        sigma2: The kernel's variance. A smaller value gives the best forecast more weight.
    """

    name = "aictr"
    source = "Lai, Dai, Ren and Huang, IEEE TNNLS 29(12), 2018"
    rule_class = AICTRRule
    p: AICTRRule.Parameters


@jit_inline
def _step_towards_forecast(
    forecast: Floats, eps: float, limits: SolverLimits, portfolio: Floats
) -> None:
    """Move `portfolio` by `eps` along the centred `forecast`, unless that is constant."""
    total, low, high = 0.0, forecast[0], forecast[0]
    for value in forecast:
        total, low, high = total + value, min(low, value), max(high, value)
    if high - low <= TIE_TOLERANCE * high:
        return
    mean, squared_norm = total / len(forecast), 0.0
    for value in forecast:
        squared_norm += (value - mean) ** 2
    step = eps / math.sqrt(squared_norm)
    for i in range(len(forecast)):
        portfolio[i] += step * (forecast[i] - mean)
    project_to_simplex(portfolio, limits)


@vector_kernel
def _compute_ppt_weights(
    eps: float, limits: SolverLimits, portfolio: Floats, weights: Floats
) -> None:
    """Write each bar's target. `weights` holds the forecasts on entry."""
    for t in range(len(weights)):
        _step_towards_forecast(weights[t], eps, limits, portfolio)
        copy(portfolio, weights[t])


@vector_kernel
def _compute_aictr_weights(
    relatives: Floats,
    forecasts: Floats,
    eps: float,
    sigma2: float,
    limits: SolverLimits,
    trial_portfolios: Floats,
    trial_returns: Floats,
    portfolio: Floats,
    weights: Floats,
) -> None:
    asset_count, window = len(portfolio), trial_returns.shape[1]
    for t in range(len(weights)):
        leader, best = 0, -np.inf
        for j in range(3):
            worst = newest = dot(trial_portfolios[j], relatives[t])
            for age in range(window - 1, 0, -1):
                trial_returns[j, age] = trial_returns[j, age - 1]
                worst = min(worst, trial_returns[j, age])
            trial_returns[j, 0] = newest
            if worst > best + TIE_TOLERANCE:
                leader, best = j, worst
            copy(forecasts[j, t], trial_portfolios[j])
            project_to_simplex(trial_portfolios[j], limits)
        combined_forecast = weights[t]
        for i in range(asset_count):
            combined_forecast[i] = 0.0
        for j in range(3):
            distance = 0.0
            for i in range(asset_count):
                distance += (trial_portfolios[j, i] - trial_portfolios[leader, i]) ** 2
            kernel_weight = math.exp(-distance / (2 * sigma2))
            for i in range(asset_count):
                combined_forecast[i] += kernel_weight * forecasts[j, t, i]
        _step_towards_forecast(combined_forecast, eps, limits, portfolio)
        copy(portfolio, combined_forecast)


@vector_kernel
def _compute_sspo_weights(
    penalty: float,
    gamma: float,
    eta: float,
    zeta: float,
    limits: SolverLimits,
    portfolio: Floats,
    weights: Floats,
) -> None:
    """Write each bar's target. `weights` holds the forecasts on entry.

    The iteration defines the rule: it stops on the weights' sum alone, often far from an optimum.
    """
    asset_count, ratio = len(portfolio), penalty / gamma
    sparse, dense, linear_terms = (
        np.empty(asset_count),
        np.empty(asset_count),
        np.empty(asset_count),
    )
    for t in range(len(weights)):
        multiplier = total = 0.0
        for i in range(asset_count):
            sparse[i] = portfolio[i]
            linear_terms[i] = (1 + 1.1 * math.log(weights[t, i]) + eta) / ratio
            total += sparse[i] + linear_terms[i]
        for _ in range(SSPO_MAX_ITERATIONS):
            scaled_multiplier = multiplier / ratio
            shift = scaled_multiplier + eta * (total - asset_count * scaled_multiplier) / (
                ratio + eta * asset_count
            )
            error, total = total - asset_count * shift - 1, 0.0
            for i in range(asset_count):
                dense[i] = value = sparse[i] + linear_terms[i] - shift
                sparse[i] = value - min(max(value, -gamma), gamma)
                total += sparse[i] + linear_terms[i]
            multiplier += eta * error
            if abs(error) < SSPO_SUM_TOLERANCE:
                break
        for i in range(asset_count):
            portfolio[i] = zeta * dense[i]
        project_to_simplex(portfolio, limits)
        copy(portfolio, weights[t])
