"""Pattern matching: B^K, B^NN and CORN."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..compiled import Flags, Floats, vector_kernel
from ..core.algorithm import Algorithm
from ..core.arrays import grow_array
from ..core.bars import AssetChange, Bars, Market
from ..core.parameters import number, parameter, require_choice, require_integer
from ..resources import in_threads
from .base import PortfolioStrategy
from .simplex import SolverLimits, apply_drift, copy, get_solver_limits, uniform
from .solvers.experts import compute_expert_returns, mix_portfolios
from .solvers.matching import (
    CORRELATED,
    NEAREST,
    NEAREST_SHARE,
    WITHIN_RADIUS,
    compute_expert_weights,
)

MAX_WINDOW, MAX_LEVELS = 30, 30
# The bars per batch, and the number of compared relatives from which threads are faster.
BATCH_BARS, MIN_THREADED_CELLS = 64, 100_000
# Experts with identical portfolios differ in wealth only by the solver's rounding error.
WEALTH_TOLERANCE = 1e-9


class ExpertGroup(NamedTuple):
    """The experts that share a window, ordered from the loosest threshold to the strictest."""

    window: int
    method: int
    thresholds: Floats


FULL_HISTORY = ExpertGroup(0, WITHIN_RADIUS, np.zeros(1))


class PatternMatching(Algorithm):
    """Each expert holds the log-optimal portfolio of its matches; they are mixed by wealth."""

    def build_groups(self) -> list[ExpertGroup]:
        raise NotImplementedError

    def get_top_share(self) -> float:
        """Return the fraction of the experts, in descending order of wealth, that is mixed."""
        return 1.0

    def build_window_groups(self, method: int, thresholds: Floats) -> list[ExpertGroup]:
        return [ExpertGroup(window, method, thresholds) for window in range(1, self.p.window + 1)]

    def prepare(self, market: Market) -> None:
        self._groups = self.build_groups()
        expert_count = sum(len(group.thresholds) for group in self._groups)
        self._top_count = max(math.ceil(round(self.get_top_share() * expert_count, 9)), 1)
        self._wealth = uniform(expert_count)
        self._portfolios = np.full((expert_count, market.size), 1 / market.size)
        self._load_history(market)

    def resize(self, change: AssetChange) -> bool:
        self._portfolios = change.reindex_weights(self._portfolios)
        self._load_history(change.market)
        return True

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        limits = get_solver_limits(self.config, bars.history)
        for start in range(0, len(bars), BATCH_BARS):
            batch = slice(start, start + BATCH_BARS)
            relatives = bars.relatives[batch]
            self._append_relatives(relatives)
            expert_weights = self._compute_expert_weights(len(relatives), limits)
            _mix_top_experts(
                relatives,
                expert_weights,
                self._top_count,
                self._wealth,
                self._portfolios,
                weights[batch],
            )

    def _load_history(self, market: Market) -> None:
        """Reset the solutions and load all past bars of `market` for matching."""
        self._solutions = [np.zeros((len(group.thresholds), market.size)) for group in self._groups]
        self._relatives, self._asset_returns = (
            np.empty((0, market.size)),
            np.empty((market.size, 0)),
        )
        self._bar_count, closes = 0, market.history()
        self._append_relatives(closes[1:] / closes[:-1])

    def _append_relatives(self, relatives: Floats) -> None:
        start, stop = self._bar_count, self._bar_count + len(relatives)
        self._relatives = grow_array(self._relatives, stop)
        if added_capacity := len(self._relatives) - self._asset_returns.shape[1]:
            self._asset_returns = np.pad(self._asset_returns, ((0, 0), (0, added_capacity)))
        self._relatives[start:stop], self._asset_returns[:, start:stop] = relatives, relatives.T - 1
        self._bar_count = stop

    def _compute_expert_weights(self, bar_count: int, limits: SolverLimits) -> Floats:
        """Return every expert's portfolio after each of the latest `bar_count` bars."""

        def run_group(index: int) -> Floats:
            group, solutions = self._groups[index], self._solutions[index]
            expert_weights = np.empty((bar_count, *solutions.shape))
            start = self._bar_count - bar_count
            compute_expert_weights(
                self._relatives,
                self._asset_returns,
                start,
                *group,
                limits,
                solutions,
                expert_weights,
            )
            return expert_weights

        is_large = bar_count * self._bar_count * len(self._asset_returns) >= MIN_THREADED_CELLS
        return np.hstack(in_threads(run_group, range(len(self._groups)), is_large))


class BKRule(PatternMatching):
    class Parameters(PatternMatching.Parameters):
        window: int = parameter(5, require_integer(at_least=1, at_most=MAX_WINDOW))
        levels: int = parameter(10, require_integer(at_least=1, at_most=MAX_LEVELS))
        c: float = parameter(1.0, number(above=0, at_most=1e6))

    p: Parameters

    def build_groups(self) -> list[ExpertGroup]:
        radii = self.p.c / np.arange(1.0, self.p.levels + 1)
        return [*self.build_window_groups(WITHIN_RADIUS, radii), FULL_HISTORY]


class BK(PortfolioStrategy):
    """Bets on what followed the past windows within a distance of the latest.

    It has an expert for each window up to `window` and each radius c/1 to c/`levels`, and one that
    uses the whole history.

    Args:
        c: The largest radius.
    """

    name = "bk"
    source = "Györfi, Lugosi and Udina, Mathematical Finance 2006"
    rule_class = BKRule
    p: BKRule.Parameters


class BNNRule(PatternMatching):
    class Parameters(PatternMatching.Parameters):
        window: int = parameter(5, require_integer(at_least=1, at_most=MAX_WINDOW))
        levels: int = parameter(10, require_integer(at_least=2, at_most=MAX_LEVELS))
        neighbours: int | None = parameter(None, require_integer(at_least=1, at_most=1_000_000))

    p: Parameters

    def build_groups(self) -> list[ExpertGroup]:
        if self.p.neighbours is not None:
            return [ExpertGroup(self.p.window, NEAREST, np.array([float(self.p.neighbours)]))]
        shares = 0.02 + 0.5 * np.arange(self.p.levels)[::-1] / (self.p.levels - 1)
        return [*self.build_window_groups(NEAREST_SHARE, shares), FULL_HISTORY]


class BNN(PortfolioStrategy):
    """Bets on what followed the past windows nearest to the latest.

    It has an expert for each window up to `window` and each of `levels` shares of the past from 2%
    to 52%, and one that uses the whole history. With `neighbours`, one expert uses that count.
    """

    name = "bnn"
    source = "Györfi, Udina and Walk, Statistics & Decisions 2008"
    rule_class = BNNRule
    p: BNNRule.Parameters


class CORNRule(PatternMatching):
    class Parameters(PatternMatching.Parameters):
        variant: Literal["single", "uniform", "top-k"] = parameter(
            "single", require_choice("single", "uniform", "top-k")
        )
        window: int = parameter(5, require_integer(at_least=1, at_most=MAX_WINDOW))
        rho: float = parameter(0.1, number(at_least=-1, at_most=1))
        levels: int = parameter(10, require_integer(at_least=1, at_most=MAX_LEVELS))
        share: float = parameter(0.1, number(above=0, at_most=1))

    p: Parameters

    def build_groups(self) -> list[ExpertGroup]:
        if self.p.variant == "top-k":
            return self.build_window_groups(CORRELATED, np.arange(self.p.levels) / self.p.levels)
        groups = self.build_window_groups(CORRELATED, np.array([float(self.p.rho)]))
        return groups if self.p.variant == "uniform" else groups[-1:]

    def get_top_share(self) -> float:
        return float(self.p.share) if self.p.variant == "top-k" else 1.0


class CORN(PortfolioStrategy):
    """Bets on what followed the past windows correlated with the latest.

    `variant=single` is one expert, which needs a correlation of `rho`. `uniform` has one for each
    window up to `window`. `top-k` has `levels` thresholds from 0 for each window in place of `rho`,
    and mixes only the top `share` of them by wealth.
    """

    name = "corn"
    source = "Li, Hoi and Gopalkrishnan, ACM TIST 2011"
    rule_class = CORNRule
    p: CORNRule.Parameters


@vector_kernel
def _mix_top_experts(
    relatives: Floats,
    expert_weights: Floats,
    top_count: int,
    wealth: Floats,
    portfolios: Floats,
    weights: Floats,
) -> None:
    expert_count = len(wealth)
    returns, shares = np.empty(expert_count), np.empty(expert_count)
    for t in range(len(relatives)):
        compute_expert_returns(portfolios, relatives[t], returns)
        apply_drift(wealth, returns)
        for expert in range(expert_count):
            copy(expert_weights[t, expert], portfolios[expert])
            wealthier_count = 0
            for other_expert in range(expert_count):
                wealthier_count += wealth[other_expert] > wealth[expert] * (1 + WEALTH_TOLERANCE)
            shares[expert] = wealth[expert] if wealthier_count < top_count else 0.0
        mix_portfolios(shares, portfolios, weights[t])
