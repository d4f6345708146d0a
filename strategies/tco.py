"""Transaction Cost Optimization."""

from ..compiled import Flags, Floats, vector_kernel
from ..core.account import AccountArrays, update_account
from ..core.algorithm import Algorithm
from ..core.bars import Bars, Market
from ..core.parameters import number, parameter, require_integer
from ..core.sizing import MIN_REPORTED_UNINVESTED
from ..core.targets import WEIGHT_TOLERANCE
from .base import PortfolioStrategy
from .simplex import (
    RELATIVE_TIE_TOLERANCE,
    SolverLimits,
    compute_held_capacity,
    copy,
    get_solver_limits,
    project_to_simplex,
)
from .solvers.forecasts import WINDOW, Forecast, MovingAverage, forecast_reversal

# The penalty on turnover, in multiples of its cost.
COST_AVERSION = 10


class TCORule(Algorithm):
    class Parameters(Algorithm.Parameters):
        variant: int = parameter(1, require_integer(at_least=1, at_most=2))
        eta: float = parameter(10.0, number(above=0, at_most=1e6))
        window: int = parameter(5, WINDOW)
        threshold: float | None = parameter(None, number(at_least=0))

    p: Parameters

    needs_account = True

    @property
    def needs_costs(self) -> bool:  # type: ignore[override]
        return self.p.threshold is None

    @property
    def replay(self) -> int:  # type: ignore[override]
        """The bars to replay after a restart; the forecast's window is the only state."""
        return int(self.p.window) + 1

    def prepare(self, market: Market) -> None:
        self._forecast: Forecast = (
            forecast_reversal if self.p.variant == 1 else MovingAverage(market.size, self.p.window)
        )

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._forecast(bars, weights)
        eta, threshold = float(self.p.eta), self.p.threshold
        min_threshold = max(float(threshold or 0), eta * RELATIVE_TIE_TOLERANCE)
        limits = get_solver_limits(self.config, bars.history)
        _compute_weights(bars.account.arrays, eta, min_threshold, limits, weights, hold)


class TCO(PortfolioStrategy):
    """Mean reversion that trades only where the forecast outweighs the cost.

    `variant=1` forecasts a reversal of the last return, `variant=2` a reversion to the mean of
    `window` prices. Each step is shortened by `threshold`: by default 10 * `eta` * the cost rate.
    Steps start from the account's current weights.
    """

    name = "tco"
    source = "Li, Wang, Huang and Hoi, Quantitative Finance 2018"
    rule_class = TCORule
    p: TCORule.Parameters


@vector_kernel
def _compute_weights(
    account: AccountArrays,
    eta: float,
    min_threshold: float,
    limits: SolverLimits,
    weights: Floats,
    hold: Flags,
) -> None:
    """Write each bar's target and `hold` flag. `weights` holds the forecasts on entry."""
    portfolio, rates, asset_count = account.weights, account.rates, weights.shape[1]
    for t in range(len(weights)):
        update_account(account, t)
        invested = 0.0
        for i in range(asset_count):
            invested += portfolio[i]
        total = expected = 0.0
        for i in range(asset_count):
            portfolio[i] = portfolio[i] / invested if invested > 0 else 1 / asset_count
            total += weights[t, i]
            expected += portfolio[i] * weights[t, i]
        mean, rate = total / asset_count, eta / expected
        trade_count = 0
        for i in range(asset_count):
            buy_threshold = max(COST_AVERSION * eta * rates[0, i], min_threshold)
            sell_threshold = max(COST_AVERSION * eta * rates[1, i], min_threshold)
            step = rate * (weights[t, i] - mean)
            step = max(step - buy_threshold, 0.0) + min(step + sell_threshold, 0.0)
            # A negative step on an asset with zero weight does not trigger a trade.
            trade_count += (step > 0) | ((step < 0) & (portfolio[i] > 0))
            weights[t, i] = portfolio[i] + step
        hold[t] = trade_count == 0 and invested > 1 - MIN_REPORTED_UNINVESTED
        # `MaxWeight` trims drift among the holdings. With too few of them, others are bought.
        if limits is not None and compute_held_capacity(portfolio, limits) < 1 - WEIGHT_TOLERANCE:
            trade_count, hold[t] = trade_count + 1, False
        if trade_count:
            project_to_simplex(weights[t], limits)
        else:
            copy(portfolio, weights[t])
