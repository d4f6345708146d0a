"""The paper's second model: Watkins' Q-learning on the terciles of recent returns."""

from typing import Any, Literal

import numpy as np

from ...compiled import Floats, Integers, kernel
from ...core.parameters import number, parameter, require_choice, require_integer
from .agent import Agent, Transitions, decay_table, find_greedy_action, select_action
from .learner import PROBABILITY, Learner, LearnerStrategy
from .position import PositionContext, find_held_action, write_target


class QLearningRule(Learner):
    class Parameters(Learner.Parameters):
        mem: int = parameter(4, require_integer(at_least=1, at_most=8))
        eta: float = parameter(0.1, number(above=0, at_most=1))
        gamma: float = parameter(1.0, PROBABILITY)
        epsilon: float = parameter(0.4, PROBABILITY)
        epsilon_trade: float = parameter(0.01, PROBABILITY)
        passes: int = parameter(1, require_integer(at_least=1, at_most=10_000))
        update: Literal["all", "taken"] = parameter("taken", require_choice("all", "taken"))

    p: Parameters

    stock_weights = np.arange(6) / 5

    def get_action_values(self) -> tuple[list[str], Floats]:
        assert isinstance(self.agent, QTable)
        return self._format_states(("low", "middle", "high")), self.agent.values

    def _count_states(self) -> int:
        return int(3 ** (self._lag_count + self._observed_count))

    def _fit_scales(self, training: Floats) -> None:
        self.terciles = np.quantile(training, [1 / 3, 2 / 3], axis=0)

    def _compute_signals(self, returns: Floats) -> Floats:
        levels: Floats = (returns > self.terciles[0]).astype(float) + (returns > self.terciles[1])
        return levels

    def _encode_states(self, windows: Floats) -> Integers:
        return windows.astype(np.int64) @ 3 ** np.arange(windows.shape[1])

    def _build_agent(self, seed: int) -> Agent:
        return QTable(self.p, seed, self._count_states(), len(self.stock_weights))


class QLearning(LearnerStrategy):
    """Learns one of six stock weights for each pattern of low, middle and high returns.

    The defaults are the paper's text: `mem` returns make a state, `epsilon` explores in training
    and `epsilon_trade` in trading, and only the action taken is credited.
    """

    name = "q-learning"
    rule_class = QLearningRule
    p: QLearningRule.Parameters


class QTable(Agent):
    """`values` is Q, by state and action."""

    def __init__(self, p: Any, seed: int, state_count: int, action_count: int) -> None:
        super().__init__(p, seed)
        self.values = np.zeros((state_count, action_count))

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
        settings = p.update == "all", float(p.eta), float(p.gamma), float(p.forget)
        _run_agent(
            transitions, position, draws, start, is_learning, self.values, *settings, actions
        )


@kernel
def _run_agent(
    transitions: Transitions,
    position: PositionContext,
    draws: Floats,
    start: int,
    is_learning: bool,
    values: Floats,
    credit_all: bool,
    eta: float,
    gamma: float,
    forget: float,
    actions: Integers,
) -> None:
    states, stock, bond, epsilons, delay = transitions
    last_action = actions[start - 1] if start else 0
    stock_weights, fees = position.stock_weights, position.fees
    action_count = len(stock_weights)
    next_values = np.empty(action_count)
    for t in range(start, len(states)):
        state, held_action = states[t], find_held_action(position, t, last_action)
        greedy, next_values[held_action] = find_greedy_action(values, state, fees, held_action)
        if is_learning and t > delay:
            previous_state, next_state = states[t - 1 - delay], states[t - delay]
            taken_action = actions[t - 1 - delay]
            first_action, stop = (
                (0, action_count) if credit_all else (taken_action, taken_action + 1)
            )
            for action in range(first_action, stop):
                if delay or action != held_action:
                    next_values[action] = find_greedy_action(values, next_state, fees, action)[1]
            for action in range(first_action, stop):
                weight = stock_weights[action]
                target = weight * stock[t] + (1 - weight) * bond[t] + gamma * next_values[action]
                values[previous_state, action] = (1 - eta) * values[
                    previous_state, action
                ] + eta * target
            if previous_state == state or forget > 0:
                decay_table(values, forget)
                greedy = find_greedy_action(values, state, fees, held_action)[0]
        last_action = actions[t] = select_action(greedy, action_count, draws[t], epsilons[t])
        write_target(position, t, last_action, held_action)
