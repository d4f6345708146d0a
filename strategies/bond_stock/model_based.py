"""The paper's first model: mean rewards by the sign of the last return."""

from typing import Any, Literal

import numpy as np

from ...compiled import Floats, Integers, kernel
from ...core.parameters import parameter, require_choice
from .agent import Agent, Transitions, decay_table, find_greedy_action, select_action
from .learner import PROBABILITY, Learner, LearnerStrategy
from .position import PositionContext, find_held_action, write_target

PAPER_EPSILON = 0.001
CONVERGENCE_TOLERANCE, MAX_SWEEPS = 1e-12, 1000


class ModelBasedRule(Learner):
    class Parameters(Learner.Parameters):
        update: Literal["all", "taken"] = parameter("all", require_choice("all", "taken"))
        epsilon: float | None = parameter(None, PROBABILITY)
        gamma: float = parameter(0.99, PROBABILITY)

    p: Parameters

    _lag_count = 1
    _pass_count = 1

    @property
    def _epsilons(self) -> tuple[float, float]:
        default = PAPER_EPSILON if self.p.update == "taken" else 0.0
        epsilon = default if self.p.epsilon is None else self.p.epsilon
        return epsilon, epsilon

    def get_action_values(self) -> tuple[list[str], Floats]:
        """Return state labels and action values. The stock's value is relative to the bond's."""
        assert isinstance(self.agent, MeanRewards)
        return self._format_states(("down", "up")), self.agent.values

    def _count_states(self) -> int:
        return int(2 ** (1 + self._observed_count))

    def _compute_signals(self, returns: Floats) -> Floats:
        return (returns > 0).astype(float)

    def _encode_states(self, windows: Floats) -> Integers:
        return windows.astype(np.int64) @ 2 ** np.arange(windows.shape[1])

    def _build_agent(self, seed: int) -> Agent:
        return MeanRewards(self.p, seed, self._count_states())


class ModelBased(LearnerStrategy):
    """Holds the stock or the bond, whichever has paid more after an up or a down bar.

    `update=all` credits both actions on each bar, and needs no exploration. `update=taken` is the
    paper's text, with its `epsilon` of 0.001. `gamma` matters only where there are fees.
    """

    name = "model-based"
    rule_class = ModelBasedRule
    p: ModelBasedRule.Parameters


class MeanRewards(Agent):
    """The paper's N and rho as `counts` and `rewards`, by state and action."""

    def __init__(self, p: Any, seed: int, state_count: int) -> None:
        super().__init__(p, seed)
        self.counts, self.rewards, self.values = np.zeros((3, state_count, 2))
        self.transition_counts = np.zeros((state_count, state_count))

    def advance_steps(
        self,
        transitions: Transitions,
        position: PositionContext,
        draws: Floats,
        start: int,
        is_learning: bool,
        actions: Integers,
    ) -> None:
        p = self.p
        tables = self.counts, self.rewards, self.transition_counts, self.values
        settings = p.update == "all", float(p.gamma), float(p.forget)
        _run_agent(transitions, position, draws, start, is_learning, *tables, *settings, actions)


@kernel
def _run_agent(
    transitions: Transitions,
    position: PositionContext,
    draws: Floats,
    start: int,
    is_learning: bool,
    counts: Floats,
    rewards: Floats,
    transition_counts: Floats,
    values: Floats,
    credit_all: bool,
    gamma: float,
    forget: float,
    actions: Integers,
) -> None:
    states, stock, bond, epsilons, delay = transitions
    last_action = actions[start - 1] if start else 0
    fees = position.fees
    for t in range(start, len(states)):
        state, held_action = states[t], find_held_action(position, t, last_action)
        if is_learning and t > delay:
            rewarded_row = t - 1 - delay
            previous_state = states[rewarded_row]
            decay_table(counts, forget)
            decay_table(rewards, forget)
            decay_table(transition_counts, forget)
            transition_counts[previous_state, states[rewarded_row + 1]] += 1
            for action in range(2):
                if credit_all or action == actions[rewarded_row]:
                    counts[previous_state, action] += 1
                    rewards[previous_state, action] += stock[t] if action else bond[t]
            _iterate_values(counts, rewards, transition_counts, fees, gamma, values)
        greedy, greedy_value = find_greedy_action(values, state, fees, held_action)
        if not credit_all and values[state, 1] - fees[held_action, 1] == greedy_value:
            # The paper's text breaks a tie at random; the draw is uniform above epsilon too.
            greedy = max(greedy, int(2 * draws[t] > 1 + epsilons[t]))
        last_action = actions[t] = select_action(greedy, 2, draws[t], epsilons[t])
        write_target(position, t, last_action, held_action)


@kernel
def _iterate_values(
    counts: Floats,
    rewards: Floats,
    transition_counts: Floats,
    fees: Floats,
    gamma: float,
    values: Floats,
) -> None:
    """Run value iteration on state and position, with `values` relative to that of the bond.

    Without fees the position does not affect future rewards, and this is the paper's equation 1.
    """
    for _ in range(MAX_SWEEPS):
        change = 0.0
        for state in range(len(values)):
            future_advantage = visit_count = 0.0
            for next_state in range(len(values)):
                in_stock, in_bond = (
                    find_greedy_action(values, next_state, fees, 1),
                    find_greedy_action(values, next_state, fees, 0),
                )
                future_advantage += transition_counts[state, next_state] * (
                    in_stock[1] - in_bond[1]
                )
                visit_count += transition_counts[state, next_state]
            advantage = _compute_mean(rewards[state, 1], counts[state, 1])
            advantage += gamma * _compute_mean(future_advantage, visit_count) - _compute_mean(
                rewards[state, 0], counts[state, 0]
            )
            change = max(change, abs(advantage - values[state, 1]))
            values[state, 1] = advantage
        if change < CONVERGENCE_TOLERANCE:
            break


@kernel
def _compute_mean(total: float, count: float) -> float:
    return total / count if count > 0 else 0.0
