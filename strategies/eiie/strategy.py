"""The `eiie` strategy: train on the early bars, then trade and continue training."""

import numpy as np
import pandas as pd

from ... import progress
from ...compiled import Flags, Floats, Times
from ...core.algorithm import Algorithm
from ...core.bars import AssetChange, Bars, Market
from ...core.parameters import number, parameter, require_integer
from ...core.prices import format_timestamp
from ...core.rule import Requirements
from ...errors import RuleError, SettingError
from ..base import PortfolioStrategy
from ..training import MIN_TRAINING_RETURNS, find_midpoint
from .agent import Agent
from .experience import RANGE_FIELDS, Experience
from .objective import Episode


class EIIERule(Algorithm):
    class Parameters(Algorithm.Parameters):
        window: int = parameter(31, require_integer(at_least=2, at_most=1000))
        steps: int = parameter(2000, require_integer(at_least=0, at_most=10**8))
        online_steps: int = parameter(1, require_integer(at_least=0, at_most=10**5))
        learning_rate: float = parameter(2.8e-4, number(above=0, at_most=1))

    p: Parameters

    needs_costs = True
    replay = 0
    """A restarted rule trains on the market's whole history, so it needs no replay."""
    is_random = True

    agent: Agent | None = None
    """The trained agent; None before the first traded bar."""

    @property
    def warm_up(self) -> int:
        return int(self.p.window)

    @property
    def needs(self) -> Requirements:
        return super().needs | Requirements(optional_fields=RANGE_FIELDS, long_training=True)

    def resize(self, change: AssetChange) -> bool:
        """Keep the state: all assets share the network, and the tables span the whole market."""
        return True

    def get_initial_weights(self, market: Market) -> Floats | None:
        weights, hold = np.empty((1, market.size)), np.zeros(1, np.bool_)
        self.learn(market.bar, weights, hold)
        return None if hold[0] else weights[0]

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        untraded_count = len(bars) - int(bars.trading.sum()) * bars.account.is_current
        weights[:untraded_count], hold[:untraded_count] = 0.0, True
        if untraded_count == len(bars):
            return
        if self.agent is None:
            self._experience = Experience(
                bars.history.market, self.warm_up, bars.start + untraded_count + 1
            )
        episode = self._experience.build_episode(bars)
        for index in range(untraded_count, len(bars)):
            row = bars.start + index
            self._experience.update_rates(bars, index)
            if self.agent is None:
                self.agent = self._create_trained_agent(episode, row, bars.times[index])
            else:
                for _ in range(int(self.p.online_steps)):
                    self._take_step(self.agent, episode, row)
                # Training has overwritten the memory, which must hold the previous target.
                episode.weights[row - 1] = self._previous_weights
            self._previous_weights: Floats = self.agent.compute_weights(episode, row)
            if not np.isfinite(self._previous_weights).all():
                raise RuleError(
                    f"{self.get_label()} diverged with learning_rate={self.p.learning_rate:g} on "
                    f"{format_timestamp(bars.times[index])}. Use a smaller learning_rate."
                )
            weights[index] = self._previous_weights[bars.history.columns]

    def _create_trained_agent(self, episode: Episode, row: int, time: np.datetime64) -> Agent:
        return_count = max(row - episode.reward_delay - self._experience.first_row, 0)
        if return_count < MIN_TRAINING_RETURNS:
            raise SettingError(
                f"{self.get_label()} needs at least {MIN_TRAINING_RETURNS} training returns after "
                f"its first window of {self.p.window} bars, but has {return_count} when trading "
                f"starts on {format_timestamp(time)}. Give it more history, a later trade_from "
                "(--trade-from) or a smaller window. Feeds that are not preloaded always need a "
                "trade_from."
            )
        shape = self._experience.feature_count, self.warm_up, episode.weights.shape[1]
        agent = Agent(*shape, float(self.p.learning_rate), self.config.seed)
        with progress.track_task(f"Training {self.get_label()}", int(self.p.steps)) as advance:
            for _ in range(int(self.p.steps)):
                self._take_step(agent, episode, row)
                advance(1)
        return agent

    def _take_step(self, agent: Agent, episode: Episode, row: int) -> None:
        """Train on a batch of the decisions whose rewards are known at the close of `row`."""
        agent.take_step(episode, self._experience.first_row, row - episode.reward_delay)


class EIIE(PortfolioStrategy):
    """Scores each asset with one small neural network, trained on log growth after costs.

    It trains on the first half of the bars unless `trade_from` is given, and may hold cash.

    Args:
        window: The number of bars that the network sees.
        steps: The number of gradient steps before the first trade.
        online_steps: The number of gradient steps on each later bar.
        learning_rate: Adam's step size.
    """

    name = "eiie"
    source = "Jiang, Xu and Liang, arXiv 2017"
    default_data = "us20"
    rule_class = EIIERule
    p: EIIERule.Parameters

    def get_default_trade_from(self, times: Times | None) -> pd.Timestamp | None:
        return find_midpoint(times)
