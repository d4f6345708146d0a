"""Agents, which hold the parameters learned from one seed and select actions.

With fees, the state is the market's state and the position held. A fee is known in advance and
moves no price, so the value of an action is a position-independent value less the fee for the
trade. Agents learn the first term, so every bar updates all positions at once.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled import Floats, Integers, jit_inline
from .position import PositionContext


class Transitions(NamedTuple):
    """An agent's inputs for consecutive bars. They do not depend on the seed."""

    states: NDArray[Any]
    stock: Floats
    """The return from the previous bar's fill price to this bar's."""
    bond: Floats
    epsilons: Floats
    """The probability of a random action at each bar."""
    reward_delay: int
    """The returns of row t reward the action of row `t - 1 - reward_delay`."""


class Agent(ABC):
    """Base class of the agents. An action is an index into `stock_weights`."""

    def __init__(self, p: Any, seed: int) -> None:
        self.p = p
        self.random = np.random.default_rng(seed)
        self._recent_actions: Integers = np.empty(0, np.int64)

    def start_episode(
        self, transitions: Transitions, position: PositionContext, is_learning: bool
    ) -> None:
        """Select an action on each bar of `transitions`, starting from the bond."""
        self._recent_actions = np.empty(0, np.int64)
        self.resume_episode(transitions, position, is_learning)

    @property
    def pending_reward_count(self) -> int:
        """The number of latest actions whose rewards are not known yet."""
        return len(self._recent_actions)

    def resume_episode(
        self, transitions: Transitions, position: PositionContext, is_learning: bool
    ) -> None:
        """Continue an episode. `transitions` repeats the last `pending_reward_count` bars first."""
        start, actions = self.pending_reward_count, np.empty(len(transitions.states), np.int64)
        actions[:start] = self._recent_actions
        # One draw a decision, so that blocks of any length use the same draws.
        draws = np.empty(len(transitions.states))
        self.random.random(out=draws[start:])
        self.advance_steps(transitions, position, draws, start, bool(is_learning), actions)
        self._recent_actions = actions[-1 - transitions.reward_delay :]

    @abstractmethod
    def advance_steps(
        self,
        transitions: Transitions,
        position: PositionContext,
        draws: Floats,
        start: int,
        is_learning: bool,
        actions: Integers,
    ) -> None:
        """From row `start` on, learn from each bar's reward, and write its action and target.

        The rows of `actions` before `start` are given. The rows up to `reward_delay` reward no
        action of this episode.
        """


@jit_inline
def find_greedy_action(
    values: Floats, state: int, fees: Floats, held_action: int
) -> tuple[int, float]:
    """Return the action with the highest value after fees, and that value; ties take less stock."""
    action, max_value = 0, values[state, 0] - fees[held_action, 0]
    for candidate in range(1, values.shape[1]):
        net_value = values[state, candidate] - fees[held_action, candidate]
        action = candidate if net_value > max_value else action
        max_value = net_value if net_value > max_value else max_value
    return action, max_value


@jit_inline
def select_action(greedy: int, action_count: int, draw: float, epsilon: float) -> int:
    """Select an epsilon-greedy action. A `draw` below `epsilon` is reused to pick the action."""
    random_action = min(
        int(min(draw, epsilon) / max(epsilon, 1e-300) * action_count), action_count - 1
    )
    return greedy + (random_action - greedy) * (
        draw < epsilon
    )  # a branch here would be mispredicted


@jit_inline
def decay_table(table: Floats, forget: float) -> None:
    if forget > 0:
        for i in range(table.shape[0]):
            for j in range(table.shape[1]):
                table[i, j] *= 1 - forget
