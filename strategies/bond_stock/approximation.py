"""Q-learning with function approximation, which diverged for the paper's authors.

It converges once inputs and rewards have a scale near 1 and the future is discounted.
"""

import math
from typing import Any, Literal

import numpy as np

from ...compiled import Floats, Integers, kernel
from ...core.parameters import number, parameter, require_choice, require_integer
from ...errors import RuleError, SettingError
from .agent import Agent, Transitions, decay_table, find_greedy_action, select_action
from .learner import PROBABILITY, Learner, LearnerStrategy
from .position import PositionContext, find_held_action, write_target

VOLATILITY_DECAY, INPUT_CLIP = 0.94, 3.0
# No true value exceeds the largest reward over 1 - gamma. This multiple of it is divergence.
DIVERGENCE_FACTOR = 10.0
PROBE_DEVIATIONS = (-2, -1, 1, 2)


class LinearQRule(Learner):
    class Parameters(Learner.Parameters):
        mem: int = parameter(4, require_integer(at_least=1, at_most=250))
        eta: float = parameter(0.001, number(above=0))
        gamma: float = parameter(0.9, PROBABILITY)
        epsilon: float = parameter(0.4, PROBABILITY)
        epsilon_trade: float = parameter(0.0, PROBABILITY)
        passes: int = parameter(5, require_integer(at_least=1, at_most=10_000))
        update: Literal["all", "taken"] = parameter("all", require_choice("all", "taken"))

    p: Parameters

    _hidden_units = 0

    def check_parameters(self) -> None:
        if self.p.gamma == 1:
            raise SettingError(
                f"{self.get_label()} diverges with gamma=1: undiscounted values grow without "
                "limit. Use a gamma below 1, such as 0.9."
            )

    def get_action_values(self) -> tuple[list[str], Floats]:
        """Return labels and action values of probe states, which vary one input at a time."""
        agent = self.agent
        assert isinstance(agent, Network)
        names = [f"return {lag}" for lag in range(1, self._lag_count + 1)] + self._observed_names
        probes = [
            (index, magnitude) for index in range(len(names)) for magnitude in PROBE_DEVIATIONS
        ]
        windows = np.zeros((1 + len(probes), len(names)))
        for row, (index, magnitude) in enumerate(probes, 1):
            windows[row, index] = magnitude
        values, features = (
            np.empty((len(windows), len(agent.output_weights))),
            np.empty(agent.output_weights.shape[1]),
        )
        for row, inputs in enumerate(self._encode_states(windows)):
            _evaluate_network(
                inputs, agent.hidden_weights, agent.output_weights, features, values[row : row + 1]
            )
        states = [
            "all flat",
            *(f"{names[index]} at {magnitude:+} deviations" for index, magnitude in probes),
        ]
        return states, values * self.reward_scale

    def _fit_scales(self, training: Floats) -> None:
        self._variances = np.mean(np.square(training, order="C"), axis=0)
        self.reward_scale = math.sqrt(self._variances[0])

    def _compute_signals(self, returns: Floats) -> Floats:
        scaled = returns.copy()
        _scale_returns(scaled, self._variances)
        return scaled

    def _encode_states(self, windows: Floats) -> Floats:
        inputs = np.ones((len(windows), windows.shape[1] + 1))
        inputs[:, 1:] = windows
        return inputs

    def _build_agent(self, seed: int) -> Agent:
        shape = self._hidden_units, 1 + self._lag_count + self._observed_count
        return Network(self.p, seed, shape, self.reward_scale, self.get_label())


class LinearQ(LearnerStrategy):
    """Q-learning on a linear function of the last returns, scaled by their volatility.

    `eta` is the step of plain stochastic gradient descent.
    """

    name = "linear-q"
    rule_class = LinearQRule
    p: LinearQRule.Parameters


class NeuralQRule(LinearQRule):
    class Parameters(LinearQRule.Parameters):
        hidden: int = parameter(16, require_integer(at_least=1, at_most=1024))

    p: Parameters

    is_random = True

    @property
    def _hidden_units(self) -> int:  # type: ignore[override]
        return int(self.p.hidden)


class NeuralQ(LearnerStrategy):
    """Q-learning on a small neural network of the last returns, scaled by their volatility.

    It has one layer of `hidden` tanh units, whose initial weights come from the seed.
    """

    name = "neural-q"
    rule_class = NeuralQRule
    p: NeuralQRule.Parameters


class Network(Agent):
    """A Q-network. `output_weights` has a row per action, over the hidden units or the inputs."""

    def __init__(
        self, p: Any, seed: int, shape: tuple[int, int], reward_scale: float, label: str
    ) -> None:
        super().__init__(p, seed)
        hidden_count, inputs = shape
        self.hidden_weights = self.random.normal(0, 1 / math.sqrt(inputs), shape)
        self.output_weights = np.zeros(
            (len(Learner.stock_weights), 1 + hidden_count if hidden_count else inputs)
        )
        self._reward_scale, self._label = reward_scale, label
        self._largest_reward = 1.0

    def advance_steps(
        self,
        transitions: Transitions,
        position: PositionContext,
        draws: Floats,
        start: int,
        is_learning: bool,
        actions: Integers,
    ) -> None:
        p, scale = self.p, self._reward_scale
        scaled = transitions._replace(
            stock=transitions.stock / scale, bond=transitions.bond / scale
        )
        settings = p.update == "all", float(p.eta), float(p.gamma), float(p.forget)
        arguments = (
            scaled,
            position,
            draws,
            start,
            is_learning,
            self.hidden_weights,
            self.output_weights,
            scale,
        )
        self._largest_reward = _run_agent(*arguments, *settings, self._largest_reward, actions)
        if math.isnan(self._largest_reward):
            raise RuleError(
                f"{self._label} diverged with eta={p.eta:g} and gamma={p.gamma:g}: its values "
                "exceed the bound on the sum of discounted rewards, so the run has stopped. Use a "
                "smaller eta or gamma."
            )


@kernel
def _scale_returns(returns: Floats, variances: Floats) -> None:
    for t in range(len(returns)):
        for i in range(len(variances)):
            variances[i] += (1 - VOLATILITY_DECAY) * (returns[t, i] ** 2 - variances[i])
            scaled = returns[t, i] / math.sqrt(variances[i]) if variances[i] > 0 else 0.0
            returns[t, i] = min(max(scaled, -INPUT_CLIP), INPUT_CLIP)


@kernel
def _run_agent(
    transitions: Transitions,
    position: PositionContext,
    draws: Floats,
    start: int,
    is_learning: bool,
    hidden_weights: Floats,
    output_weights: Floats,
    reward_scale: float,
    credit_all: bool,
    eta: float,
    gamma: float,
    forget: float,
    largest_reward: float,
    actions: Integers,
) -> float:
    """Return the largest reward so far, or NaN if the values have diverged."""
    inputs, stock, bond, epsilons, delay = transitions
    last_action = actions[start - 1] if start else 0
    action_count, held_action, fees = len(output_weights), last_action, np.empty_like(position.fees)
    features, next_features = np.empty(output_weights.shape[1]), np.empty(output_weights.shape[1])
    values, next_values, steps = (
        np.empty((1, action_count)),
        np.empty((1, action_count)),
        np.empty(action_count),
    )
    for t in range(len(inputs)):
        if t >= start:
            held_action = find_held_action(position, t, last_action)
        for action in range(action_count):
            for next_action in range(action_count):
                fees[action, next_action] = position.fees[action, next_action] / reward_scale
                largest_reward = max(largest_reward, 1 + fees[action, next_action])
        if is_learning and t > delay:
            rewarded_row = t - 1 - delay
            if delay:  # otherwise the previous iteration has evaluated this row
                _evaluate_network(
                    inputs[rewarded_row], hidden_weights, output_weights, features, values
                )
            _evaluate_network(
                inputs[rewarded_row + 1], hidden_weights, output_weights, next_features, next_values
            )
            for action in range(action_count):
                reward = stock[t] if action else bond[t]
                target = reward + gamma * find_greedy_action(next_values, 0, fees, action)[1]
                credited = credit_all or action == actions[rewarded_row]
                steps[action] = eta * (target - values[0, action]) if credited else 0.0
                largest_reward = max(largest_reward, abs(reward))
            _apply_gradient_step(
                inputs[rewarded_row], features, steps, hidden_weights, output_weights
            )
            decay_table(output_weights, forget)
        _evaluate_network(inputs[t], hidden_weights, output_weights, features, values)
        for action in range(action_count):
            if not abs(values[0, action]) <= DIVERGENCE_FACTOR * largest_reward / (1 - gamma):
                return math.nan
        if t >= start:
            last_action = actions[t] = select_action(
                find_greedy_action(values, 0, fees, held_action)[0],
                action_count,
                draws[t],
                epsilons[t],
            )
            write_target(position, t, last_action, held_action)
    return largest_reward


@kernel
def _evaluate_network(
    x: Floats, hidden_weights: Floats, output_weights: Floats, features: Floats, values: Floats
) -> None:
    """Write `features` and `values` for inputs `x`. The first input and feature are 1."""
    for i in range(1 if len(hidden_weights) else len(x)):
        features[i] = x[i]
    for unit in range(len(hidden_weights)):
        total = 0.0
        for i in range(len(x)):
            total += hidden_weights[unit, i] * x[i]
        features[1 + unit] = 1 - 2 / (math.exp(2 * total) + 1)  # tanh, in half the time
    for action in range(len(output_weights)):
        total = 0.0
        for i in range(len(features)):
            total += output_weights[action, i] * features[i]
        values[0, action] = total


@kernel
def _apply_gradient_step(
    x: Floats, features: Floats, steps: Floats, hidden_weights: Floats, output_weights: Floats
) -> None:
    for unit in range(len(hidden_weights)):
        step = 0.0
        for action in range(len(output_weights)):
            step += steps[action] * output_weights[action, 1 + unit]
        step *= 1 - features[1 + unit] ** 2
        for i in range(len(x)):
            hidden_weights[unit, i] += step * x[i]
    for action in range(len(output_weights)):
        for i in range(len(features)):
            output_weights[action, i] += steps[action] * features[i]
