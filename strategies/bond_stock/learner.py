"""Base class of the reinforcement learners: collect the training bars, train once, then trade."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ... import progress
from ...compiled import Flags, Floats
from ...core.account import AccountView
from ...core.arrays import grow_array
from ...core.bars import Bars, Market
from ...core.parameters import FLAG, number, parameter
from ...core.prices import format_timestamp
from ...core.rule import Requirements
from ...errors import SettingError
from ..training import MIN_TRAINING_RETURNS, compute_fill_relatives, get_reward_delay
from .agent import Agent, Transitions
from .pair import BondStockRule, BondStockStrategy
from .position import PositionContext, find_held_action

MAX_OBSERVED_FEEDS = 3
BOND_REWARD, STOCK_REWARD, STOCK_RETURN = range(3)
PROBABILITY = number(at_least=0, at_most=1)


class Learner(BondStockRule):
    """Base class of the learners.

    The state is the stock's last few returns and the latest return of each observed feed.
    Subclasses implement `_compute_signals`, `_encode_states` and `_build_agent`.
    """

    class Parameters(BondStockRule.Parameters):
        cost_aware: bool = parameter(True, FLAG)
        online: bool = parameter(True, FLAG)
        forget: float = parameter(0.0, number(at_least=0, below=1))
        epsilon_decay: float = parameter(1.0, PROBABILITY)

    p: Parameters

    stock_weights: ClassVar[Floats] = np.array([0.0, 1.0])
    """The stock's weight under each action."""

    agent: Agent | None = None
    """The trained agent; None until training is complete."""

    @property
    def needs(self) -> Requirements:
        is_cost_aware = bool(self.p.cost_aware)
        return super().needs | Requirements(account=is_cost_aware, costs=is_cost_aware)

    def prepare(self, market: Market) -> None:
        super().prepare(market)
        if len(market.observed) > MAX_OBSERVED_FEEDS:
            raise SettingError(
                f"{self.get_label()} can observe at most {MAX_OBSERVED_FEEDS} feeds, not "
                f"{len(market.observed)}. Give it a single index."
            )
        self._observed_count, self._observed_names = len(market.observed), market.observed
        self._min_training_returns = (
            max(MIN_TRAINING_RETURNS, self._count_states()) + self._lag_count
        )
        if market.trading:
            raise self._make_short_history_error(0, market.time)
        self._returns = np.empty((0, 3 + self._observed_count))
        """A row per bar since the stock first moved.

        The columns are the returns between fill prices, BOND_REWARD and STOCK_REWARD, and then
        those between closes: STOCK_RETURN and one for each observed feed.
        """
        self._row_count = self._bar_count = 0

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        if self._stock_index is None:
            self._write_weights(0.0, weights)
            return
        start = self._row_count
        self._append_returns(bars)
        if self.agent is not None:
            self._append_signals(start)
            repeated_count = self.agent.pending_reward_count
            position = self._build_position(bars.account, -repeated_count, weights, hold)
            self.agent.resume_episode(
                self._build_transitions(start - repeated_count, self._row_count),
                position,
                self.p.online,
            )
            return
        untraded_count = self._count_untraded_bars(bars)
        self._write_weights(0.0, weights[:untraded_count])
        if untraded_count < len(bars):
            self._first_traded_row = self._row_count - (len(bars) - untraded_count)
            self._reward_delay = get_reward_delay(bars)
            self._fit_scales(self._returns[: self._first_traded_row + 1, STOCK_RETURN:])
            self._signal_history = np.empty((0, 1 + self._observed_count))
            self._append_signals(0)
            self._training_transitions = self._build_transitions(
                self._lag_count - 1, self._first_traded_row + 1, is_training=True
            )
            position = self._build_position(bars.account, untraded_count, weights, hold)
            self.agent = self._train_agent(self.config.seed, position)
            self.agent.start_episode(
                self._build_transitions(self._first_traded_row, self._row_count),
                position,
                self.p.online,
            )

    @property
    def is_random(self) -> bool:
        """Whether the trades can depend on the seed."""
        return self.p.update == "taken" or self._epsilons[1] > 0

    @property
    def traded_bar_count(self) -> int:
        return 0 if self.agent is None else self._row_count - self._first_traded_row

    def get_traded_states(self) -> NDArray[Any]:
        """Return the state at each close from the first traded decision on."""
        return self._build_transitions(self._first_traded_row, self._row_count).states

    def make_seed_runner(self) -> Callable[[int, AccountView, Floats, Flags], None]:
        """Return a function that retrains with a seed and writes every traded bar's target.

        All of its calls share the same transitions.
        """
        transitions = self._build_transitions(self._first_traded_row, self._row_count)

        def write_targets(seed: int, account: AccountView, weights: Floats, hold: Flags) -> None:
            position = self._build_position(account, 0, weights, hold)
            self._train_agent(seed, position).start_episode(transitions, position, self.p.online)

        return write_targets

    def get_action_values(self) -> tuple[list[str], Floats]:
        """Return a label for each state, and the action values before fees (states x actions)."""
        raise NotImplementedError

    def _format_states(self, levels: Sequence[str]) -> list[str]:
        """Return the labels of states that are numbered with the latest return as lowest digit."""
        names = [""] * self._lag_count + [f"{name} " for name in self._observed_names]
        states = (reversed(digits) for digits in product(levels, repeat=len(names)))
        return [", ".join(map("".join, zip(names, state, strict=True))) for state in states]

    @property
    def _lag_count(self) -> int:
        return int(self.p.mem)

    @property
    def _pass_count(self) -> int:
        return int(self.p.passes)

    @property
    def _epsilons(self) -> tuple[float, float]:
        """The exploration probabilities in training, and at the start of trading."""
        return self.p.epsilon, self.p.epsilon_trade

    def _count_states(self) -> int:
        """Return the number of states, or 0 if the state is continuous."""
        return 0

    def _fit_scales(self, training: Floats) -> None:
        """Fit the signals' scales to `training`: a column for the stock and each observed feed."""

    def _compute_signals(self, returns: Floats) -> Floats:
        """Convert `returns` to signals. Each bar is passed exactly once, in order."""
        raise NotImplementedError

    def _encode_states(self, windows: Floats) -> NDArray[Any]:
        raise NotImplementedError

    def _build_agent(self, seed: int) -> Agent:
        raise NotImplementedError

    def _build_position(
        self, account: AccountView, first_bar: int, weights: Floats, hold: Flags
    ) -> PositionContext:
        levels = self.stock_weights
        is_real = bool(self.p.cost_aware) and not account.is_free
        fees, stock = np.zeros((len(levels), len(levels))), 1 - self._bond_index
        arrays = account.get_untracked_arrays()
        return PositionContext(arrays, is_real, stock, levels, fees, first_bar, weights, hold)

    def _append_returns(self, bars: Bars) -> None:
        stock_index = 1 - self._bond_index
        rewards = compute_fill_relatives(bars)[:, [self._bond_index, stock_index]]
        returns = np.hstack([rewards, bars.relatives[:, [stock_index]], bars.observed]) - 1
        if not self._row_count:  # a stock that lists late is shown as flat until then
            returns = returns[np.logical_or.accumulate(returns[:, STOCK_RETURN] != 0)]
        stop = self._row_count + len(returns)
        self._returns = grow_array(self._returns, stop)
        self._returns[self._row_count : stop] = returns
        self._row_count = stop
        self._bar_count += len(bars)

    def _count_untraded_bars(self, bars: Bars) -> int:
        """Count the `bars` before trading starts, or before a late listing has enough history."""
        untraded_count = len(bars) - int(bars.trading.sum())
        training_count = self._bar_count - len(bars) + untraded_count + 1
        if untraded_count < len(bars) and training_count < self._min_training_returns:
            raise self._make_short_history_error(training_count, bars.times[untraded_count])
        return min(
            max(untraded_count, len(bars) - 1 + self._min_training_returns - self._row_count),
            len(bars),
        )

    def _append_signals(self, start: int) -> None:
        self._signal_history = grow_array(self._signal_history, self._row_count)
        self._signal_history[start : self._row_count] = self._compute_signals(
            self._returns[start : self._row_count, STOCK_RETURN:]
        )

    def _build_transitions(self, start: int, stop: int, is_training: bool = False) -> Transitions:
        rows = np.arange(start, stop)
        recent = self._signal_history[rows[:, None] - np.arange(self._lag_count), 0]
        states = self._encode_states(np.hstack([recent, self._signal_history[start:stop, 1:]]))
        if is_training:
            epsilons = np.full(len(rows), float(self._epsilons[0]))
        else:
            epsilons = self._epsilons[1] * float(self.p.epsilon_decay) ** (
                rows - self._first_traded_row
            )
        rewards = self._returns[rows, STOCK_REWARD], self._returns[rows, BOND_REWARD]
        return Transitions(states, *rewards, epsilons, self._reward_delay)

    def _train_agent(self, seed: int, trading_position: PositionContext) -> Agent:
        """Return an agent trained on the training bars, at the fees of the first traded bar."""
        if trading_position.is_real:
            find_held_action(trading_position, 0, 0)
        agent, position = self._build_agent(seed), trading_position._replace(is_real=False)
        position = position._replace(weights=position.weights[:0])
        with progress.track_task(f"Training {self.get_label()}", self._pass_count) as advance:
            for _ in range(self._pass_count):
                agent.start_episode(self._training_transitions, position, is_learning=True)
                advance(1)
        return agent

    def _make_short_history_error(self, return_count: int, time: Any) -> SettingError:
        hint = ", or a smaller mem" if self._count_states() > MIN_TRAINING_RETURNS else ""
        return SettingError(
            f"{self.get_label()} needs at least {self._min_training_returns} training returns, but "
            f"has {return_count} when trading starts on {format_timestamp(time)}. "
            f"Give it more history, or a later trade_from (--trade-from){hint}."
            + (
                " Feeds that are not preloaded always need a trade_from."
                if not return_count
                else ""
            )
        )


class LearnerStrategy(BondStockStrategy):
    """Base class of the strategies whose rule is a `Learner`.

    Args:
        cost_aware: Learn from the actual position and the fees.
        online: Continue learning while trading.
        forget: The fraction by which the learned values decay on each bar.
        epsilon: The probability of a random action in training.
        epsilon_trade: The same at the start of trading.
        epsilon_decay: Multiplies that probability on each traded bar.
        mem: The number of returns in a state.
        eta: The learning rate.
        gamma: The discount on the next bar's value.
        passes: The number of passes over the training bars.
        update: "all" credits every action on each bar, and "taken" only the one taken.
    """

    def choose_assets(
        self, available: list[str], bond: str | None = None
    ) -> tuple[list[str], list[str]]:
        traded, observed = super().choose_assets(available, bond)
        if traded == [bond]:
            raise SettingError(
                f"{type(self).get_label()} has only the bond. Give it a stock to trade too."
            )
        return traded, observed
