"""Online Newton step, alone and as a pool of learners of different ages."""

from typing import Any

import numpy as np

from ..compiled import Flags, Floats, Integers, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.history import History
from ..core.parameters import number, parameter
from ..core.projection import WeightLimits
from ..resources import check_memory, get_core_count, in_threads
from .base import PortfolioStrategy
from .simplex import (
    SolverLimits,
    copy,
    dot,
    enforce_cap,
    get_feasible_cap,
    get_solver_limits,
    normalise,
    project_to_simplex,
)
from .solvers.quadratic import minimise_quadratic

# The rows of a learner's state. The rows from HESSIAN on are its Hessian.
PORTFOLIO, LEADER, GRADIENT, HESSIAN = 0, 1, 2, 3
# A learner started at an odd multiple of a power of two is active for LIFETIME times that power,
# plus one bar. At most SLOTS_PER_POWER are therefore active per power, and they reuse fixed slots.
LIFETIME, SLOTS_PER_POWER = 4, 3
MIN_WARM_START_HOLDINGS = 48
BATCH_BARS, MIN_THREADED_CELLS = 128, 10**5


class ONSRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        eta: float = parameter(0.0, number(at_least=0, at_most=1))
        beta: float = parameter(1.0, number(at_least=1e-6))
        delta: float = parameter(0.125, number(above=0, at_most=1e6))

    p: Parameters

    def prepare(self, market: Market) -> None:
        check_memory(
            self._count_matrices(market) * market.size**2,
            f"{self.get_label()} on {market.size:,} assets",
        )
        self._gradient_scale = float(self.p.delta * (1 + 1 / self.p.beta))
        self._learner = np.empty((HESSIAN + market.size, market.size))
        _reset_learner(self._learner)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        limits = self._get_leader_limits(bars.history)
        _compute_weights(
            bars.relatives,
            float(self.p.eta),
            self._gradient_scale,
            limits,
            self._learner,
            weights,
        )

    def resize(self, change: AssetChange) -> bool:
        self._learner = _resize_learner(
            self._learner, change, self._get_leader_limits(change.market.bar.history)
        )
        return True

    def _get_leader_limits(self, history: History) -> SolverLimits:
        """Return the limits on the leader at which its mix with equal weights meets the run's."""
        limits, eta = get_solver_limits(self.config, history), self.p.eta
        if limits is None or eta == 1:
            return None
        share = eta / len(history.assets)
        if not isinstance(limits, WeightLimits):
            return get_feasible_cap((limits - share) / (1 - eta), len(history.assets))
        group_shares = share * np.diff(limits.group_starts)
        return limits._replace(
            caps=np.maximum(limits.caps - share, 0.0) / (1 - eta),
            group_caps=np.maximum(limits.group_caps - group_shares, 0.0) / (1 - eta),
        ).widen_to_budget()

    def _count_matrices(self, market: Market) -> int:
        """Return the number of square matrices in memory: the Hessian and its Cholesky factor."""
        return 2


class ONS(PortfolioStrategy):
    """Online Newton step: follows the leader of a second-order model of log wealth.

    Args:
        eta: The share kept in equal weights.
        beta, delta: Scale factors of the step.
    """

    name = "ons"
    source = "Agarwal, Hazan, Kale and Schapire, ICML 2006"
    rule_class = ONSRule
    p: ONSRule.Parameters


class AdaptiveONSRule(ONSRule):
    class Parameters(ONSRule.Parameters):
        alpha: float = parameter(1.0, number(at_least=0, at_most=100))

    p: Parameters

    def prepare(self, market: Market) -> None:
        super().prepare(market)
        self._learners = [self._learner]
        self._mixture_weights = np.ones(1)
        self._last_bars = np.array([1 + LIFETIME + 1])
        self._bar_count = 0

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        limits = self._get_leader_limits(bars.history)
        for start in range(0, len(bars), BATCH_BARS):
            batch = slice(start, start + BATCH_BARS)
            self._advance_batch(bars.relatives[batch], limits, weights[batch])

    def _advance_batch(self, relatives: Floats, limits: SolverLimits, weights: Floats) -> None:
        """Advance over `relatives`. Learners are independent, so each slot runs separately."""
        activations = np.array(
            [_schedule_learner(self._bar_count + t + 2) for t in range(len(relatives))]
        )
        if (added_slot_count := activations[:, 0].max() + 1 - len(self._mixture_weights)) > 0:
            self._learners += [np.zeros_like(self._learners[0]) for _ in range(added_slot_count)]
            self._mixture_weights, self._last_bars = (
                np.pad(a, (0, added_slot_count)) for a in (self._mixture_weights, self._last_bars)
            )
        returns = np.zeros((len(self._mixture_weights), len(relatives)))
        expert_weights = np.zeros((*returns.shape, relatives.shape[1]))
        settings = self._bar_count, float(self.p.eta), self._gradient_scale, limits

        def advance_slot(slot: int) -> None:
            slot_arrays: Any = (
                self._learners[slot],
                self._last_bars,
                returns[slot],
                expert_weights[slot],
            )
            _advance_slot(relatives, activations, slot, *settings, *slot_arrays)

        is_large = relatives.size * relatives.shape[1] > MIN_THREADED_CELLS
        in_threads(advance_slot, range(len(self._mixture_weights)), is_large)
        _mix_learners(
            returns,
            expert_weights,
            activations,
            self._bar_count,
            float(self.p.alpha),
            self._mixture_weights,
            weights,
        )
        self._bar_count += len(relatives)

    def resize(self, change: AssetChange) -> bool:
        limits = self._get_leader_limits(change.market.bar.history)
        self._learners = [_resize_learner(learner, change, limits) for learner in self._learners]
        return True

    def _count_matrices(self, market: Market) -> int:
        return SLOTS_PER_POWER * len(market.bar.history.market).bit_length() + get_core_count()


class AdaptiveONS(PortfolioStrategy):
    """Mixes ONS learners of different ages by their recent returns.

    A learner's mixture weight is multiplied on each bar by its return to the power `alpha`.
    `eta`, `beta` and `delta` are those of `ONS`.
    """

    name = "adaptive-ons"
    source = "Hazan and Seshadhri, ICML 2009"
    rule_class = AdaptiveONSRule
    p: AdaptiveONSRule.Parameters


def _schedule_learner(bar: int) -> tuple[int, int]:
    """Return the slot of the learner that starts at `bar`, and its last active bar."""
    power = (bar & -bar).bit_length() - 1
    return SLOTS_PER_POWER * power + bar // (2 << power) % SLOTS_PER_POWER, bar + (
        LIFETIME << power
    ) + 1


def _resize_learner(learner: Floats, change: AssetChange, limits: SolverLimits) -> Floats:
    """Return the state as if each added asset had always earned the other assets' mean return."""
    asset_count, added_indices = change.market.size, np.flatnonzero(change.added_mask)
    hessian = learner[HESSIAN:]
    linear_term = change.carry(learner[GRADIENT] - np.einsum("ij,j", hessian, learner[LEADER]))
    resized = np.empty((HESSIAN + asset_count, asset_count))
    resized[HESSIAN:] = change.carry(change.carry(hessian).T)
    # The means include the Hessian's initial identity matrix, which each asset must have once.
    share = 1 / (asset_count - len(added_indices))
    resized[HESSIAN + added_indices, :] -= share
    resized[HESSIAN:, added_indices] -= share * ~change.added_mask[:, None]
    resized[HESSIAN + added_indices, added_indices] += 1.0
    for row in (PORTFOLIO, LEADER):
        retained = change.carry(learner[row], 0.0)
        resized[row] = retained / retained.sum() if retained.any() else 1 / asset_count
        if limits is not None:
            enforce_cap(resized[row], limits)
    resized[GRADIENT] = linear_term + np.einsum("ij,j", resized[HESSIAN:], resized[LEADER])
    return resized


@vector_kernel
def _compute_weights(
    relatives: Floats,
    eta: float,
    gradient_scale: float,
    limits: SolverLimits,
    learner: Floats,
    weights: Floats,
) -> None:
    for t in range(len(relatives)):
        _update_learner(relatives[t], eta, gradient_scale, limits, learner)
        copy(learner[PORTFOLIO], weights[t])


@vector_kernel
def _advance_slot(
    relatives: Floats,
    activations: Integers,
    slot: int,
    bar_count: int,
    eta: float,
    gradient_scale: float,
    limits: SolverLimits,
    learner: Floats,
    last_bars: Integers,
    returns: Floats,
    expert_weights: Floats,
) -> None:
    """Write this slot's per-bar return and next portfolio; both are 0 while it is inactive."""
    for t in range(len(relatives)):
        next_bar = bar_count + t + 2
        if last_bars[slot] >= next_bar - 1:
            returns[t] = dot(learner[PORTFOLIO], relatives[t])
        if activations[t, 0] == slot:
            _reset_learner(learner)
            last_bars[slot] = activations[t, 1]
        elif last_bars[slot] >= next_bar:
            _update_learner(relatives[t], eta, gradient_scale, limits, learner)
        if last_bars[slot] >= next_bar:
            copy(learner[PORTFOLIO], expert_weights[t])


@vector_kernel
def _mix_learners(
    returns: Floats,
    expert_weights: Floats,
    activations: Integers,
    bar_count: int,
    alpha: float,
    mixture_weights: Floats,
    weights: Floats,
) -> None:
    for t in range(len(weights)):
        max_return = total = 0.0
        for slot in range(len(mixture_weights)):
            max_return = max(max_return, returns[slot, t] * (mixture_weights[slot] > 0))
        for slot in range(len(mixture_weights)):
            if mixture_weights[slot] > 0:
                mixture_weights[slot] *= (returns[slot, t] / max_return) ** alpha
                total += mixture_weights[slot]
        mixture_weights[activations[t, 0]], mixture = total / (bar_count + t + 1), weights[t]
        for i in range(len(mixture)):
            mixture[i] = 0.0
        total = 0.0
        for slot in range(len(mixture_weights)):
            expert_total = 0.0
            for i in range(len(mixture)):
                mixture[i] += mixture_weights[slot] * expert_weights[slot, t, i]
                expert_total += expert_weights[slot, t, i]
            mixture_weights[slot] *= expert_total > 0
            total = mixture_weights[slot] + total if mixture_weights[slot] > 0 else total
        for slot in range(len(mixture_weights)):
            mixture_weights[slot] /= total
        normalise(mixture)


@vector_kernel
def _reset_learner(learner: Floats) -> None:
    asset_count = learner.shape[1]
    for i in range(asset_count):
        learner[PORTFOLIO, i] = learner[LEADER, i] = 1 / asset_count
        learner[GRADIENT, i] = 0.0
        for j in range(asset_count):
            learner[HESSIAN + i, j] = i == j


@vector_kernel
def _update_learner(
    x: Floats, eta: float, gradient_scale: float, limits: SolverLimits, learner: Floats
) -> None:
    """Update `learner` with the price relatives `x`.

    The gradient is evaluated at the leader, and only its differences between assets matter.
    """
    asset_count = len(x)
    portfolio, leader, gradient = learner[PORTFOLIO], learner[LEADER], learner[GRADIENT]
    hessian = learner[HESSIAN:]
    inverse = 1 / dot(portfolio, x)
    excess = dot(leader, x) * inverse - gradient_scale
    for i in range(asset_count):
        gradient[i] += excess * (x[i] * inverse - 1)
        scaled = x[i] * inverse * inverse
        for j in range(asset_count):
            hessian[i, j] += scaled * x[j]
    _warm_start_leader(hessian, gradient, leader, limits)
    minimise_quadratic(hessian, gradient, leader, limits)
    for i in range(asset_count):
        portfolio[i] = (1 - eta) * leader[i] + eta / asset_count


@vector_kernel
def _warm_start_leader(
    hessian: Floats, gradient: Floats, leader: Floats, limits: SolverLimits
) -> None:
    """Move `leader` near the optimum, because the active-set solver drops one asset at a time.

    While a learner holds many assets, its Hessian is close to the identity on the simplex, so a
    projected gradient step finds nearly all the assets to drop.
    """
    holding_count = 0
    for i in range(len(leader)):
        holding_count += leader[i] > 0
    if holding_count < MIN_WARM_START_HOLDINGS:
        return
    guess = np.empty(len(leader))
    for i in range(len(leader)):
        guess[i] = leader[i] - gradient[i]
    project_to_simplex(guess, limits)
    for i in range(len(leader)):
        delta = guess[i] - leader[i]
        if delta != 0:
            leader[i] = guess[i]
            for j in range(len(leader)):
                gradient[j] += delta * hessian[i, j]
