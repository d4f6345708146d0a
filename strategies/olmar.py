"""Reversion to a moving average or median."""

import math

import numpy as np

from ..compiled import Flags, Floats
from ..core.algorithm import Algorithm
from ..core.bars import Bars, Market
from ..core.parameters import number, parameter, require_integer
from .base import PortfolioStrategy
from .simplex import get_solver_limits, uniform
from .solvers.forecasts import (
    WINDOW,
    ExponentialAverage,
    Forecast,
    MovingAverage,
    MovingMedian,
    ReweightedAverage,
)
from .solvers.passive_aggressive import run_passive_aggressive, run_scaled_passive_aggressive


class ForecastReversion(Algorithm):
    """Moves to the nearest portfolio whose forecast gross return is at least `eps`.

    Args:
        eps: The minimum forecast gross return.
    """

    def build_forecast(self, asset_count: int) -> Forecast:
        raise NotImplementedError

    def prepare(self, market: Market) -> None:
        self.portfolio = uniform(market.size)
        self._forecast = self.build_forecast(market.size)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._forecast(bars, weights)
        limits = get_solver_limits(self.config, bars.history)
        run_passive_aggressive(
            weights, 1.0, float(self.p.eps), math.inf, 0.0, limits, self.portfolio, weights
        )


class OLMARRule(ForecastReversion):
    class Parameters(ForecastReversion.Parameters):
        variant: int = parameter(1, require_integer(at_least=1, at_most=2))
        eps: float = parameter(10.0, number(at_least=0, at_most=1e6))
        window: int = parameter(5, WINDOW)
        alpha: float = parameter(0.5, number(at_least=0, at_most=1))

    p: Parameters

    def build_forecast(self, asset_count: int) -> Forecast:
        if self.p.variant == 1:
            return MovingAverage(asset_count, self.p.window)
        return ExponentialAverage(asset_count, self.p.alpha)


class OLMAR(PortfolioStrategy):
    """Bets that prices return to their moving average.

    `variant=1` averages the last `window` prices; `variant=2` smooths them at the rate `alpha`.
    """

    name = "olmar"
    source = "Li and Hoi, ICML 2012"
    rule_class = OLMARRule
    p: OLMARRule.Parameters


class RMRRule(ForecastReversion):
    class Parameters(ForecastReversion.Parameters):
        eps: float = parameter(5.0, number(at_least=0, at_most=1e6))
        window: int = parameter(5, WINDOW)
        tolerance: float = parameter(1e-9, number(at_least=0, below=1))

    p: Parameters

    def build_forecast(self, asset_count: int) -> Forecast:
        return MovingMedian(asset_count, self.p.window, self.p.tolerance)


class RMR(PortfolioStrategy):
    """Bets that prices return to their moving geometric median, which outliers move less.

    The iteration for the median stops at a step of `tolerance` times its L1 norm.

    Args:
        window: The number of prices in the median.
        eps: The forecast gross return that a portfolio must reach.
    """

    name = "rmr"
    source = "Huang, Zhou, Li, Hoi and Zhou, IJCAI 2013"
    rule_class = RMRRule
    p: RMRRule.Parameters


class RPRTRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        eps: float = parameter(50.0, number(at_least=0, at_most=1e6))
        window: int = parameter(5, WINDOW)
        theta: float = parameter(0.8, number(above=0, at_most=1e6))

    p: Parameters

    def prepare(self, market: Market) -> None:
        self.portfolio = uniform(market.size)
        self._forecast = ReweightedAverage(market.size, self.p.theta)
        self._mean = MovingAverage(market.size, self.p.window, flat_first_forecast=False)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._forecast(bars, weights)
        self._mean(bars, scales := np.empty_like(weights))
        limits = get_solver_limits(self.config, bars.history)
        run_scaled_passive_aggressive(
            weights,
            scales,
            1.0,
            float(self.p.eps),
            math.inf,
            0.0,
            limits,
            self.portfolio,
            weights,
        )


class RPRT(PortfolioStrategy):
    """Reweighted price relative tracking: OLMAR on an average whose rate adapts to each asset.

    Args:
        eps: The forecast gross return that a portfolio must reach.
        window: The number of prices in the moving average that scales each step.
        theta: How strongly an asset's latest move sets that rate.
    """

    name = "rprt"
    source = "Lai, Yang, Fang and Wu, IEEE TSMC: Systems 50, 2020"
    rule_class = RPRTRule
    p: RPRTRule.Parameters
