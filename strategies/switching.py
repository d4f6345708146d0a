"""Rules that average over paths through portfolios: switching, and a Gaussian random walk."""

import numpy as np

from ..compiled import Flags, Floats, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.parameters import number, parameter, require_integer
from .base import PortfolioStrategy
from .simplex import apply_drift, copy, softmax, uniform
from .solvers.experts import compute_expert_returns, mix_portfolios, validate_expert_count


class SwitchingRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        gamma: float = parameter(0.25, number(at_least=0, at_most=1))

    p: Parameters

    def prepare(self, market: Market) -> None:
        self.portfolio = uniform(market.size)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        _compute_switching_weights(bars.relatives, float(self.p.gamma), self.portfolio, weights)

    def resize(self, change: AssetChange) -> bool:
        self.portfolio = change.reindex_weights(self.portfolio)
        return True


class Switching(PortfolioStrategy):
    """Lets holdings grow, then moves the share `gamma` of each evenly to the other assets."""

    name = "switching"
    source = "Singer, International Journal of Neural Systems 1997"
    rule_class = SwitchingRule
    p: SwitchingRule.Parameters


class GRWRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        sigma: float = parameter(0.00005, number(at_least=0, at_most=100))
        particles: int = parameter(200, require_integer(at_least=1, at_most=100_000))
        floor: float = parameter(0.001, number(at_least=0, at_most=1))

    p: Parameters

    def prepare(self, market: Market) -> None:
        validate_expert_count("particles", self.p.particles, market.size)
        self._scores = np.zeros((self.p.particles, market.size))
        self._portfolios = np.full_like(self._scores, 1 / market.size)
        self._random = np.random.default_rng(self.config.seed)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        sigma, asset_count = float(self.p.sigma), weights.shape[1]
        _compute_walk_weights(
            bars.relatives, sigma, self._random, self._scores, self._portfolios, weights
        )
        uniform_share = min(self.p.floor * asset_count, 1.0)
        weights *= 1 - uniform_share
        weights += uniform_share / asset_count

    def resize(self, change: AssetChange) -> bool:
        validate_expert_count("particles", self.p.particles, change.market.size)
        self._scores = change.reindex_log_weights(self._scores)
        self._portfolios = change.reindex_weights(self._portfolios)
        return True


class GRW(PortfolioStrategy):
    """Averages, by wealth, portfolios whose log weights take a Gaussian random walk.

    `particles` paths take steps of deviation `sigma`. Each asset keeps a weight of `floor`.
    """

    name = "grw"
    source = "Levina and Shafer, IJUFKS 2008"
    rule_class = GRWRule
    p: GRWRule.Parameters


@vector_kernel
def _compute_switching_weights(
    relatives: Floats, gamma: float, portfolio: Floats, weights: Floats
) -> None:
    asset_count = len(portfolio)
    for t in range(len(relatives)):
        if asset_count > 1:
            apply_drift(portfolio, relatives[t])
            for i in range(asset_count):
                inflow = max(1 - portfolio[i], 0.0) / (asset_count - 1)
                portfolio[i] = (1 - gamma) * portfolio[i] + gamma * inflow
        copy(portfolio, weights[t])


@vector_kernel
def _compute_walk_weights(
    relatives: Floats,
    sigma: float,
    random: np.random.Generator,
    scores: Floats,
    portfolios: Floats,
    weights: Floats,
) -> None:
    particle_count, asset_count = scores.shape
    returns, equal_shares, children = (
        np.empty(particle_count),
        np.ones(particle_count),
        np.empty((particle_count, asset_count)),
    )
    for t in range(len(relatives)):
        compute_expert_returns(portfolios, relatives[t], returns)
        spacing = 0.0
        for particle in range(particle_count):
            spacing += returns[particle] / particle_count
        # Systematic resampling has far lower variance than independent draws.
        parent, cumulative_return = 0, returns[0] - spacing * random.random()
        for child in range(particle_count):
            while cumulative_return < child * spacing and parent < particle_count - 1:
                parent += 1
                cumulative_return += returns[parent]
            for i in range(asset_count):
                children[child, i] = scores[parent, i] + sigma * random.standard_normal()
        for particle in range(particle_count):
            copy(children[particle], scores[particle])
            softmax(scores[particle], portfolios[particle])
        mix_portfolios(equal_shares, portfolios, weights[t])
