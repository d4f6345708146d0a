"""Passive Aggressive Mean Reversion."""

import math

from ..compiled import Flags, Floats
from ..core.algorithm import Algorithm
from ..core.bars import Bars, Market
from ..core.parameters import number, parameter, require_integer
from .base import PortfolioStrategy
from .simplex import get_solver_limits, uniform
from .solvers.forecasts import RollingWindow
from .solvers.passive_aggressive import run_passive_aggressive


class PAMRRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        variant: int = parameter(0, require_integer(at_least=0, at_most=2))
        eps: float = parameter(0.5, number(at_least=0, at_most=1e6))
        c: float = parameter(500.0, number(above=0))

    p: Parameters

    def prepare(self, market: Market) -> None:
        self.portfolio = uniform(market.size)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        max_step = float(self.p.c) if self.p.variant == 1 else math.inf
        damping = 0.5 / self.p.c if self.p.variant == 2 else 0.0
        limits = get_solver_limits(self.config, bars.history)
        run_passive_aggressive(
            bars.relatives,
            -1.0,
            float(self.p.eps),
            max_step,
            damping,
            limits,
            self.portfolio,
            weights,
        )


class PAMR(PortfolioStrategy):
    """Moves to the nearest portfolio that would have returned at most `eps` on the last bar.

    `variant=1` caps the step at `c`; `variant=2` damps it by 1/(2c).
    """

    name = "pamr"
    source = "Li, Zhao, Hoi and Gopalkrishnan, Machine Learning 2012"
    rule_class = PAMRRule
    p: PAMRRule.Parameters


class WMAMRRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        eps: float = parameter(0.5, number(at_least=0, at_most=1e6))
        window: int = parameter(5, require_integer(at_least=1, at_most=200))

    p: Parameters

    def prepare(self, market: Market) -> None:
        self.portfolio, self._window = (
            uniform(market.size),
            RollingWindow(market.size, self.p.window),
        )

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._window.aggregate_rows(bars.relatives, weights)
        limits = get_solver_limits(self.config, bars.history)
        run_passive_aggressive(
            weights, -1.0, float(self.p.eps), math.inf, 0.0, limits, self.portfolio, weights
        )


class WMAMR(PortfolioStrategy):
    """PAMR on the mean of the last `window` price relatives.

    Args:
        eps: The maximum gross return of the portfolio on that mean.
    """

    name = "wmamr"
    source = "Gao and Zhang, 2013"
    rule_class = WMAMRRule
    p: WMAMRRule.Parameters
