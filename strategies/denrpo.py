"""Doubly elastic net regularised portfolio optimisation."""

from ..compiled import Flags, Floats, vector_kernel
from ..core.account import AccountArrays, update_account
from ..core.algorithm import Algorithm
from ..core.bars import Bars, Market
from ..core.parameters import number, parameter, require_integer
from ..core.projection import WeightLimits
from ..core.sizing import MIN_REPORTED_UNINVESTED
from .base import PortfolioStrategy
from .simplex import RELATIVE_TIE_TOLERANCE, get_solver_limits
from .solvers.cost_aware_qp import StepProblem, apply_caps, solve_step
from .solvers.forecasts import WINDOW, Forecast, GrowingAverage, forecast_reversal
from .tco import COST_AVERSION


class DENRPORule(Algorithm):
    class Parameters(Algorithm.Parameters):
        variant: int = parameter(1, require_integer(at_least=1, at_most=2))
        window: int = parameter(4, WINDOW)
        eta: float = parameter(0.00025, number(at_least=1e-9, at_most=1e6))
        tau: float = parameter(0.00005, number(at_least=0, at_most=1e6))
        lambda_: float | None = parameter(None, number(at_least=0, at_most=1e6))

    p: Parameters

    needs_account = True

    @property
    def needs_costs(self) -> bool:  # type: ignore[override]
        return self.p.lambda_ is None

    @property
    def replay(self) -> int:  # type: ignore[override]
        return int(self.p.window) + 1

    def prepare(self, market: Market) -> None:
        self._forecast: Forecast = (
            forecast_reversal
            if self.p.variant == 1
            else GrowingAverage(market.history(1)[0], self.p.window)
        )
        self._problem = StepProblem.allocate_arrays(market.size)
        self._problem.curvatures[:] = self.p.eta + self.p.tau

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._forecast(bars, weights)
        min_penalty = max(float(self.p.lambda_ or 0), RELATIVE_TIE_TOLERANCE)
        limits = get_solver_limits(self.config, bars.history) or 1.0
        _compute_weights(
            bars.account.arrays,
            float(self.p.eta),
            min_penalty,
            limits,
            self._problem,
            weights,
            hold,
        )


class DENRPO(PortfolioStrategy):
    """Mean reversion with penalties on the size of a trade, on its square, and on concentration.

    `variant=1` forecasts a reversal of the last return, `variant=2` a reversion to the mean of
    `window` prices. `lambda` defaults to 10 times the cost rate. Steps start from the holdings.

    Args:
        eta: The penalty on the square of a trade.
        tau: The penalty on the square of each weight.
    """

    name = "denrpo"
    source = "Yao and Zhang, Scientific Reports 2023"
    rule_class = DENRPORule
    p: DENRPORule.Parameters


@vector_kernel
def _compute_weights(
    account: AccountArrays,
    eta: float,
    min_penalty: float,
    limits: float | WeightLimits,
    problem: StepProblem,
    weights: Floats,
    hold: Flags,
) -> None:
    """Write each bar's target and `hold` flag. `weights` holds the forecasts on entry."""
    asset_count = weights.shape[1]
    for t in range(len(weights)):
        update_account(account, t)
        invested = 0.0
        for i in range(asset_count):
            invested += account.weights[i]
        for i in range(asset_count):
            problem.current_weights[i] = (
                account.weights[i] / invested if invested > 0 else 1 / asset_count
            )
            problem.gains[i] = weights[t, i] - 1
            problem.anchors[i] = eta * problem.current_weights[i] / problem.curvatures[i]
            problem.buy_costs[i] = max(COST_AVERSION * account.rates[0, i], min_penalty)
            problem.sell_costs[i] = max(COST_AVERSION * account.rates[1, i], min_penalty)
            problem.upper_bounds[i] = 1.0
        apply_caps(problem, weights[t], limits)
        hold[t] = not solve_step(problem, weights[t]) and invested > 1 - MIN_REPORTED_UNINVESTED
