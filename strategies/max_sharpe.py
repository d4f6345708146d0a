"""The portfolio with the highest Sharpe ratio in recent returns."""

from ..compiled import Floats
from .base import PortfolioStrategy
from .lookback import ReturnBlock
from .risk_based import CovarianceRule
from .risk_weights import Optimiser, RiskEstimate
from .simplex import SolverLimits
from .solvers.sharpe import maximise_sharpe


class MaxSharpeRule(CovarianceRule):
    may_short = True

    def get_optimiser(self, block: ReturnBlock, end: int) -> Optimiser:
        start, cash_growth = end - int(self.p.window), block.history.market.cash_growth
        cash_return = cash_growth[block.first_row + 1 :][start:end].mean() - 1
        excess_means = block.returns[start:end].mean(axis=0) - cash_return

        def optimise_portfolio(
            estimate: RiskEstimate, limits: SolverLimits, portfolio: Floats
        ) -> None:
            means = excess_means[estimate.columns]
            if not maximise_sharpe(estimate.covariance, means, portfolio, limits):
                portfolio[:] = 0.0

        return optimise_portfolio


class MaxSharpe(PortfolioStrategy):
    """The portfolio with the highest Sharpe ratio in the last `window` returns.

    Returns are in excess of `cash_rate`. It holds cash if no portfolio's mean is above that.
    """

    name = "max-sharpe"
    source = "Tobin, Review of Economic Studies 1958"
    default_data = "us20"
    rule_class = MaxSharpeRule
    p: MaxSharpeRule.Parameters
