"""Growth-optimal trading on a learned forecast, net of costs."""

from typing import NamedTuple

import numpy as np

from ..compiled import Flags, Floats, python_or_inlined, vector_kernel
from ..core.account import AccountArrays, update_account
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.gaps import ELAPSED_BARS, GAP_STATE_ROWS, scale_relatives
from ..core.history import History
from ..core.parameters import number, parameter, require_integer
from ..core.projection import WeightLimits
from ..core.sizing import MIN_REPORTED_UNINVESTED
from ..core.targets import FIRST
from .base import PortfolioStrategy
from .simplex import apply_drift, copy, get_feasible_cap
from .solvers.cost_aware_qp import StepProblem, apply_caps, solve_step
from .solvers.reversion import PosteriorState, forecast_excess_returns, update_posterior

MAX_HORIZON = 252
ACTIVITY_DECAY = 0.5 ** (1 / 60)
EXIT_SHARE = 0.9
"""The fraction of a position's exit cost that is counted at entry when signals are rare."""
MIN_TURNOVER = 1e-9
ACTIVITY, BARS_SINCE_DECISION = range(2)
"""Indices in `state`: the recent share of decisions with a profitable trade, and the traded bars
since the last decision."""


class KellySettings(NamedTuple):
    horizon: int
    risk_aversion: float
    bond: int
    delay: int
    """The bars from a decision to the end of the first return that it earns."""


class KellyRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        horizon: int = parameter(3, require_integer(at_least=1, at_most=MAX_HORIZON))
        risk_aversion: float = parameter(2.0, number(at_least=0.01, at_most=1e6))

    p: Parameters
    market_weights: Floats

    needs_account = needs_costs = True

    def prepare(self, market: Market) -> None:
        self.posterior = PosteriorState.allocate_arrays(market.size)
        self._state = np.zeros(2)
        self._gap_state = np.zeros((GAP_STATE_ROWS, market.size))
        self._reset_market_weights(market, np.ones(market.size))

    def get_initial_weights(self, market: Market) -> Floats:
        return self.market_weights.copy()

    def resize(self, change: AssetChange) -> bool:
        self.posterior = self.posterior.resize_assets(change)
        self._gap_state, bar = change.carry(self._gap_state, 0.0), change.market.bar
        # The next return of an asset that rejoins after a halt has an unknown span.
        was_closed = ~bar.history.get_priced_mask(bar.start, bar.stop)[0]
        self._gap_state[ELAPSED_BARS, change.added_mask & was_closed] = np.inf
        stock_weights = np.where(
            np.arange(len(self.market_weights)) == self._bond_index, np.nan, self.market_weights
        )
        reindexed = change.carry(stock_weights, np.nan)
        retained = reindexed[~np.isnan(reindexed)]
        self._reset_market_weights(
            change.market, np.nan_to_num(reindexed, nan=retained.mean() if len(retained) else 1.0)
        )
        return True

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        history, (fill, extra_delay) = bars.history, bars.account.timing
        delay = 1 + (fill != "close") + extra_delay
        priced = history.get_priced_mask(bars.start - 1, bars.stop)
        fill_relatives = bars.relatives
        if fill == "open":
            opens = history.get_window("open", bars.start - 1, bars.stop)
            fill_relatives = opens[1:] / opens[:-1]
        if self._bond_index >= 0:
            priced[:, self._bond_index] = False
        scaled_relatives, spans = bars.relatives.copy(), np.empty(weights.shape)
        scale_relatives(scaled_relatives, priced[1:], self._gap_state, spans)
        settings = KellySettings(
            int(self.p.horizon), float(self.p.risk_aversion), self._bond_index, delay
        )
        _compute_weights(
            bars.account.arrays,
            bars.relatives,
            scaled_relatives,
            spans,
            fill_relatives * (priced[1:] & priced[:-1]),
            priced[1:],
            bars.trading,
            bars.due,
            settings,
            self._get_limits(history),
            self.posterior,
            self._problem,
            self.market_weights,
            self._target,
            self._state,
            weights,
            hold,
        )

    def _get_limits(self, history: History) -> float | WeightLimits:
        """Return the limits within which the assets other than the bond can sum to 1."""
        constraints, is_stock = (
            self.config.constraints,
            np.arange(len(history.assets)) != self._bond_index,
        )
        if constraints.is_uniform:
            return get_feasible_cap(constraints.largest_cap, int(is_stock.sum())) or 1.0
        limits = constraints.get_limits(history)
        return limits._replace(caps=np.where(is_stock, limits.caps, 0.0)).widen_to_budget()

    def _reset_market_weights(self, market: Market, values: Floats) -> None:
        self._bond_index = -1 if market.bond is None or market.size == 1 else market.bond
        values = values * (np.arange(market.size) != self._bond_index)
        self.market_weights = values / values.sum()
        self._problem, self._target = (
            StepProblem.allocate_arrays(market.size),
            self.market_weights.copy(),
        )


class Kelly(PortfolioStrategy):
    """Holds the market, and leaves it only where a learnt forecast pays for the trade.

    It looks `horizon` bars ahead, or to the next rebalance if that is later. A `risk_aversion` of 1
    would be the full Kelly bet.
    """

    name = "kelly"
    source = "btfolio, after Kelly, Bell System Technical Journal 1956"
    rule_class = KellyRule
    p: KellyRule.Parameters


@vector_kernel
def _compute_weights(
    account: AccountArrays,
    relatives: Floats,
    scaled_relatives: Floats,
    spans: Floats,
    fill_relatives: Floats,
    priced: Flags,
    trading: Flags,
    due: Flags,
    settings: KellySettings,
    limits: float | WeightLimits,
    posterior: PosteriorState,
    problem: StepProblem,
    market_weights: Floats,
    target: Floats,
    state: Floats,
    weights: Floats,
    hold: Flags,
) -> None:
    for t in range(len(weights)):
        update_posterior(
            posterior, scaled_relatives[t], spans[t], fill_relatives[t], priced[t], settings.delay
        )
        if state[BARS_SINCE_DECISION] > 0 or (trading[t] and account.targets.cursor[FIRST] >= 0):
            apply_drift(market_weights, relatives[t])
        hold[t] = trading[t] and not due[t]
        state[BARS_SINCE_DECISION] += trading[t]
        if trading[t] and due[t]:
            update_account(account, t)
            horizon = min(max(settings.horizon, int(state[BARS_SINCE_DECISION]) - 1), MAX_HORIZON)
            forecast_excess_returns(posterior, horizon, problem.gains)
            invested = _build_problem(
                account, posterior, priced[t], market_weights, settings, horizon, state, problem
            )
            apply_caps(problem, target, limits)
            solve_step(problem, target)
            turnover = 0.0
            for i in range(len(target)):
                turnover += abs(target[i] - problem.current_weights[i])
            hold[t], state[BARS_SINCE_DECISION] = (
                turnover < MIN_TURNOVER and invested > 1 - MIN_REPORTED_UNINVESTED,
                1,
            )
        copy(target, weights[t])


@python_or_inlined
def _build_problem(
    account: AccountArrays,
    posterior: PosteriorState,
    priced: Flags,
    market_weights: Floats,
    settings: KellySettings,
    horizon: int,
    state: Floats,
    problem: StepProblem,
) -> float:
    """Write every field of `problem` except `gains`. Return the invested fraction of capital."""
    asset_count, rates, gains = len(market_weights), account.rates, problem.gains
    invested, max_buy_gain, min_sell_gain = 0.0, -np.inf, np.inf
    for i in range(asset_count):
        invested += account.weights[i]
        max_buy_gain = max(max_buy_gain, gains[i] - rates[0, i]) if priced[i] else max_buy_gain
        min_sell_gain = min(min_sell_gain, gains[i] + rates[1, i]) if priced[i] else min_sell_gain
    state[ACTIVITY] += (1 - ACTIVITY_DECAY) * ((max_buy_gain > min_sell_gain) - state[ACTIVITY])
    exit_share = EXIT_SHARE * (1 - state[ACTIVITY])
    # When signals are frequent, a position is exposed to risk only until the next rebalance.
    interval = min(max(state[BARS_SINCE_DECISION] - 1, 1.0), horizon)
    exposure_bars = horizon - state[ACTIVITY] * (horizon - interval)
    for i in range(asset_count):
        problem.current_weights[i] = current_weight = (
            account.weights[i] / invested if invested > 0 else 0.0
        )
        problem.anchors[i] = market_weights[i]
        problem.curvatures[i] = (
            settings.risk_aversion * exposure_bars * posterior.deviations[i] ** 2
        )
        problem.buy_costs[i], problem.sell_costs[i] = rates[0, i], rates[1, i]
        problem.anchor_costs[i] = exit_share * (rates[0, i] + rates[1, i]) / 2
        is_frozen = invested > 0 and not priced[i]
        problem.upper_bounds[i] = (
            0.0 if i == settings.bond else current_weight if is_frozen else 1.0
        )
        problem.lower_bounds[i] = problem.upper_bounds[i] if is_frozen else 0.0
    return invested
