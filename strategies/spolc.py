"""Short-term portfolio optimisation with loss control."""

import math

import numpy as np

from ..compiled import Flags, Floats, python_or_inlined, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import Bars, Market
from ..core.parameters import number, parameter
from .base import PortfolioStrategy
from .simplex import (
    RELATIVE_TIE_TOLERANCE,
    copy,
    dot,
    get_feasible_cap,
    project_to_simplex,
    uniform,
)
from .solvers.capped_minimax import maximise_capped_minimum
from .solvers.forecasts import WINDOW
from .solvers.minimax_lp import maximise_minimum

MAX_ITERATIONS, CONVERGENCE_TOLERANCE = 200, 1e-13


class SPOLCRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        window: int = parameter(5, WINDOW)
        gamma: float = parameter(0.025, number(above=0, at_most=1e6))

    p: Parameters

    def prepare(self, market: Market) -> None:
        self.portfolio = uniform(market.size)
        self._recent, self._bar_count = np.empty((self.p.window, market.size)), 0

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        gamma = float(self.p.gamma)
        max_weight = get_feasible_cap(self.config.constraints.largest_cap, weights.shape[1])
        _compute_weights(
            bars.relatives,
            self._bar_count,
            gamma,
            max_weight,
            self._recent,
            self.portfolio,
            weights,
        )
        self._bar_count += len(bars)


class SPOLC(PortfolioStrategy):
    """Has the best worst return of the last `window` bars, less `gamma` times a measure of risk."""

    name = "spolc"
    source = "Lai, Tan, Wu and Fang, JMLR 21(97), 2020"
    rule_class = SPOLCRule
    p: SPOLCRule.Parameters


@vector_kernel
def _compute_weights(
    relatives: Floats,
    bar_count: int,
    gamma: float,
    max_weight: float | None,
    recent: Floats,
    portfolio: Floats,
    weights: Floats,
) -> None:
    window, asset_count = recent.shape
    direction, scores = np.empty(asset_count), np.empty(window)
    for t in range(len(relatives)):
        copy(relatives[t], recent[(bar_count + t) % window])
        if bar_count + t < window:
            copy(relatives[t], portfolio)
            project_to_simplex(portfolio, max_weight)
        elif _compute_deviation(recent) > RELATIVE_TIE_TOLERANCE:
            risk_penalty = (
                gamma
                * _compute_singular_vector(recent, direction, scores)
                / _compute_deviation(recent)
            )
            _optimise_portfolio(recent, direction, risk_penalty, max_weight, portfolio)
        copy(portfolio, weights[t])


@python_or_inlined
def _compute_deviation(recent: Floats) -> float:
    """Return the square root of the mean variance of the columns of `recent`."""
    window, asset_count = recent.shape
    squares = 0.0
    for i in range(asset_count):
        mean = 0.0
        for row in range(window):
            mean += recent[row, i] / window
        for row in range(window):
            squares += (recent[row, i] - mean) ** 2
    return math.sqrt(squares / asset_count / (window - 1))


@python_or_inlined
def _compute_singular_vector(recent: Floats, direction: Floats, scores: Floats) -> float:
    """Write the first singular vector into `direction`, by power iteration.

    Returns:
        The square of its singular value.
    """
    window, asset_count = recent.shape
    for i in range(asset_count):
        direction[i] = 1 / math.sqrt(asset_count)
    norm = 0.0
    for _ in range(MAX_ITERATIONS):
        change = 0.0
        for row in range(window):
            score = dot(recent[row], direction)
            change, scores[row] = max(change, abs(score - scores[row])), score
        for i in range(asset_count):
            direction[i] = 0.0
            for row in range(window):
                direction[i] += scores[row] * recent[row, i]
        is_first_iteration, norm = norm == 0, math.sqrt(dot(direction, direction))
        for i in range(asset_count):
            direction[i] /= norm
        if change < CONVERGENCE_TOLERANCE and not is_first_iteration:
            break
    return norm


@vector_kernel
def _optimise_portfolio(
    recent: Floats,
    direction: Floats,
    risk_penalty: float,
    max_weight: float | None,
    portfolio: Floats,
) -> None:
    """Maximise min_return - risk_penalty * exposure² along the concave frontier of the two.

    Each slope of that frontier defines a matrix game. Two vertices bracket the optimum.
    """
    window, asset_count = recent.shape
    vertices, min_returns, exposure = np.empty((3, asset_count)), np.empty(3), np.empty(3)
    payoffs, min_loading, max_loading = np.empty((window, asset_count)), direction[0], direction[0]
    for value in direction:
        min_loading, max_loading = min(min_loading, value), max(max_loading, value)
    slope = 0.0
    for iteration in range(MAX_ITERATIONS):
        vertex_index = min(iteration, 2)
        if vertex_index < 2:
            slope = 2 * risk_penalty * (min_loading if vertex_index else max_loading)
        elif exposure[1] - exposure[0] > CONVERGENCE_TOLERANCE:
            slope = (min_returns[1] - min_returns[0]) / (exposure[1] - exposure[0])
        else:
            copy(vertices[0], portfolio)
            return
        for row in range(window):
            for i in range(asset_count):
                payoffs[row, i] = recent[row, i] - slope * (direction[i] - min_loading)
        if max_weight is None:
            maximise_minimum(payoffs, vertices[vertex_index])
        else:
            maximise_capped_minimum(payoffs, max_weight, vertices[vertex_index])
        min_returns[vertex_index], exposure[vertex_index] = (
            np.inf,
            dot(direction, vertices[vertex_index]),
        )
        for row in range(window):
            min_returns[vertex_index] = min(
                min_returns[vertex_index], dot(recent[row], vertices[vertex_index])
            )
        if vertex_index == 2:
            if min_returns[2] - min_returns[0] - slope * (
                exposure[2] - exposure[0]
            ) < CONVERGENCE_TOLERANCE * (1 + slope):
                break
            end = 0 if slope > 2 * risk_penalty * exposure[2] else 1
            copy(vertices[2], vertices[end])
            min_returns[end], exposure[end] = min_returns[2], exposure[2]
    fraction = (slope / (2 * risk_penalty) - exposure[0]) / max(
        exposure[1] - exposure[0], CONVERGENCE_TOLERANCE
    )
    fraction = min(max(fraction, 0.0), 1.0)
    for i in range(asset_count):
        portfolio[i] = (1 - fraction) * vertices[0, i] + fraction * vertices[1, i]
