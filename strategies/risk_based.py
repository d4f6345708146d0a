"""Portfolios that use risk estimates and no return forecast."""

from contextlib import nullcontext
from functools import partial

lazy from threadpoolctl import threadpool_limits

from ..compiled import Floats, Integers
from ..core.bars import AssetChange, Market
from ..core.parameters import number, parameter, require_choice
from ..resources import check_memory
from .base import PortfolioStrategy
from .lookback import LookbackRule, ReturnBlock
from .risk_weights import (
    Optimiser,
    bisect_hierarchy,
    equalise_risk,
    minimise_variance,
    solve_covariance_window,
    solve_inverse_volatility,
)
from .simplex import get_solver_limits
from .solvers.hierarchical import LINKAGES, Linkage
from .solvers.incomplete_returns import find_incomplete_windows

# From this asset count on, the BLAS thread pools of NumPy and of the kernels would contend.
MIN_THREADED_ASSETS = 100


class InverseVolatilityRule(LookbackRule):
    def solve_block(
        self, block: ReturnBlock, ends: Integers, initial_weights: Floats, portfolios: Floats
    ) -> None:
        window, missing = int(self.p.window), block.find_missing()
        solve_inverse_volatility(block.returns, missing, ends, window, portfolios)


class InverseVolatility(PortfolioStrategy):
    """Weights each asset by one over its volatility in the last `window` returns."""

    name = "inverse-volatility"
    source = "The usual rule of thumb for equal risk"
    default_data = "us20"
    rule_class = InverseVolatilityRule
    p: InverseVolatilityRule.Parameters


class CovarianceRule(LookbackRule):
    """Weights assets by the covariance of their recent returns.

    Args:
        shrink: The fraction by which each correlation is shrunk towards 0; variances keep their
            sample values. By default it is the Ledoit-Wolf intensity for standardised returns.
    """

    class Parameters(LookbackRule.Parameters):
        shrink: float | None = parameter(None, number(at_least=0, at_most=1))

    p: Parameters

    may_short = False
    """Whether the optimiser takes limits that allow negative weights."""

    def prepare(self, market: Market) -> None:
        check_memory(3 * market.size**2, f"{self.get_label()} on {market.size:,} assets")
        super().prepare(market)

    def resize(self, change: AssetChange) -> bool:
        return super().resize(change)

    def get_optimiser(self, block: ReturnBlock, end: int) -> Optimiser:
        """Return the optimiser for the window of `block` that ends before return `end`."""
        raise NotImplementedError

    def solve_block(
        self, block: ReturnBlock, ends: Integers, initial_weights: Floats, portfolios: Floats
    ) -> None:
        window, missing = int(self.p.window), block.find_missing()
        limits = get_solver_limits(self.config, block.history, block.columns, signed=self.may_short)
        incomplete = find_incomplete_windows(missing, ends - window, ends + 1).tolist()
        uses_both_pools = portfolios.shape[1] >= MIN_THREADED_ASSETS and missing.any()
        with threadpool_limits(1, "blas") if uses_both_pools else nullcontext():
            for end, has_gaps, solution in zip(ends.tolist(), incomplete, portfolios, strict=True):
                returns = block.returns[end - window : end]
                gaps = missing[end - window : end + 1] if has_gaps else None
                solution[:] = initial_weights
                solve_covariance_window(
                    self.get_optimiser(block, end), returns, gaps, self.p.shrink, limits, solution
                )
                initial_weights = solution


class MinVarianceRule(CovarianceRule):
    may_short = True

    def get_optimiser(self, block: ReturnBlock, end: int) -> Optimiser:
        return minimise_variance


class MinVariance(PortfolioStrategy):
    """The portfolio with the least variance in the last `window` returns.

    Its weights sum to 1. With `allow_short`, its gross exposure is at most `max_leverage`.
    """

    name = "min-variance"
    source = "Markowitz, Journal of Finance 1952"
    default_data = "us20"
    rule_class = MinVarianceRule
    p: MinVarianceRule.Parameters


class RiskParityRule(CovarianceRule):
    def get_optimiser(self, block: ReturnBlock, end: int) -> Optimiser:
        return equalise_risk


class RiskParity(PortfolioStrategy):
    """Each asset adds the same to the variance in the last `window` returns.

    Under a cap, those that are below it do.
    """

    name = "risk-parity"
    source = "Maillard, Roncalli and Teiletche, Journal of Portfolio Management 2010"
    default_data = "us20"
    rule_class = RiskParityRule
    p: RiskParityRule.Parameters


class HRPRule(CovarianceRule):
    class Parameters(CovarianceRule.Parameters):
        linkage: Linkage = parameter("ward", require_choice(*LINKAGES))

    p: Parameters

    def get_optimiser(self, block: ReturnBlock, end: int) -> Optimiser:
        return partial(bisect_hierarchy, linkage=self.p.linkage)


class HRP(PortfolioStrategy):
    """Hierarchical risk parity: splits the weight between clusters of correlated assets.

    Args:
        window: The returns from which the covariances are estimated.
        linkage: How clusters are joined: ward, single, complete or average.
    """

    name = "hrp"
    source = "López de Prado, Journal of Portfolio Management 2016"
    default_data = "us20"
    rule_class = HRPRule
    p: HRPRule.Parameters
