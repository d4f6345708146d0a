"""Hindsight benchmarks, which read future prices and cannot be traded."""

import numpy as np

from ..compiled import Flags, Floats
from ..core.algorithm import Algorithm
from ..core.bars import Bars, Market
from ..core.projection import WeightLimits
from .base import PortfolioStrategy
from .simplex import CAP_TOLERANCE, SolverLimits, get_solver_limits, project_to_simplex, uniform
from .solvers.log_optimal import maximise_growth

# Rounding error accumulates over a long product of relatives.
GROWTH_TOLERANCE = 1e-11


class HindsightPortfolio(Algorithm):
    """Base class of the constant portfolios that are selected on future returns."""

    hindsight = True
    replay = 1

    def select_portfolio(self, relatives: Floats, limits: SolverLimits) -> Floats:
        raise NotImplementedError

    def prepare(self, market: Market) -> None:
        future, limits = market.future, get_solver_limits(self.config, market.bar.history)
        self.portfolio = (
            self.select_portfolio(future.relatives, limits) if future else uniform(market.size)
        )

    def get_initial_weights(self, market: Market) -> Floats:
        return self.portfolio

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        weights[:] = self.portfolio


class BestStockRule(HindsightPortfolio):
    def select_portfolio(self, relatives: Floats, limits: SolverLimits) -> Floats:
        growth = relatives.prod(axis=0)
        portfolio = np.zeros(len(growth))
        if isinstance(limits, WeightLimits):  # gaps of 1 fill the assets in order
            portfolio[np.argsort(-growth, kind="stable")] = -np.arange(len(growth))
            project_to_simplex(portfolio, limits)
            return portfolio
        while (budget := 1 - portfolio.sum()) > CAP_TOLERANCE * len(growth):
            best = np.argmax(growth >= growth.max() * (1 - GROWTH_TOLERANCE))
            portfolio[best], growth[best] = min(limits or 1.0, budget), -np.inf
        return portfolio


class BestStock(PortfolioStrategy):
    """Holds the asset that will rise most.

    Under a cap it holds the best assets, each up to the cap. Of assets that tie, the earlier column
    is taken.
    """

    name = "best-stock"
    source = "The usual benchmark"
    rule_class = BestStockRule


class BCRPRule(HindsightPortfolio):
    def select_portfolio(self, relatives: Floats, limits: SolverLimits) -> Floats:
        portfolio = np.zeros(relatives.shape[1])
        maximise_growth(relatives, np.arange(len(relatives)), portfolio, limits)
        return portfolio


class BCRP(PortfolioStrategy):
    """Rebalances to the constant weights that will earn most before costs."""

    name = "bcrp"
    source = "Cover, Mathematical Finance 1991"
    rule_class = BCRPRule
