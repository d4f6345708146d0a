"""Gymnasium's two interfaces to a decision process: for one account, and for a vector of them."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ..compiled import Flags, Floats
from ..core.parameters import check_value, require_integer
from ..errors import SettingError
from ..feeds.sources import PriceSource
from .process import DecisionProcess

type Info = dict[str, Any]


class AccountEnv(gymnasium.Env[Any, Any]):
    """An environment with one account."""

    process_class: ClassVar[type[DecisionProcess]]

    def __init__(
        self, prices: PriceSource | None = None, *, render_mode: None = None, **keywords: Any
    ) -> None:
        _reject_render_mode(render_mode)
        self._process = process = self.process_class(prices, None, keywords)
        self._simulator, self._times = process.simulator, list(process.dates)
        self.observation_space, self.action_space = process.observation_space, process.action_space
        self.assets = list(self._simulator.market.assets)
        """The name of each asset, in the order of observations and actions."""
        super().reset(seed=process.seed)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Start an episode with the starting cash, and return `(observation, info)`."""
        _reject_reset_options(options)
        super().reset(seed=seed)
        self._process.start_episodes(self.np_random, np.arange(1))
        return self._describe_account()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Advance one bar, and return `(observation, reward, terminated, truncated, info)`."""
        process, simulator = self._process, self._simulator
        simulator.step(process.convert_action(action, ()))
        observation, info = self._describe_account()
        reward = process.compute_rewards().item()
        return observation, reward, simulator.terminated.item(), simulator.truncated.item(), info

    def _describe_account(self) -> tuple[Any, Info]:
        simulator = self._simulator
        row = simulator.rows.item()
        info = {"time": self._times[row], "equity": simulator.equity.item()}
        info["balance"] = simulator.balance.item()
        return self._process.build_observation(row, simulator.weights[0]), info


class AccountVectorEnv(VectorEnv[Any, Any, Any]):
    """An environment whose accounts are stepped in one compiled call.

    An account whose episode has ended is reset by the next step, which does not use its action.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}
    process_class: ClassVar[type[DecisionProcess]]

    def __init__(
        self,
        prices: PriceSource | None = None,
        *,
        num_envs: int = 1,
        render_mode: None = None,
        **keywords: Any,
    ) -> None:
        _reject_render_mode(render_mode)
        check_value("num_envs", num_envs, 1, require_integer(at_least=1))
        self.num_envs = num_envs
        self._process = process = self.process_class(prices, num_envs, keywords)
        self._simulator = process.simulator
        self.single_observation_space = process.observation_space
        self.single_action_space = process.action_space
        self.observation_space = batch_space(process.observation_space, num_envs)
        self.action_space = batch_space(process.action_space, num_envs)
        self.assets = list(self._simulator.market.assets)
        """The name of each asset, in the order of observations and actions."""
        super().reset(seed=process.seed)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Start an episode in every account, and return `(observations, info)`."""
        _reject_reset_options(options)
        super().reset(seed=seed)
        self._process.start_episodes(self.np_random, np.arange(self.num_envs))
        return self._describe_accounts()

    def step(self, actions: Any) -> tuple[Any, Floats, Flags, Flags, Info]:
        """Advance one bar, and return `(observations, rewards, terminated, truncated, info)`."""
        process, simulator = self._process, self._simulator
        has_ended = simulator.terminated | simulator.truncated
        weights = process.convert_action(actions, (self.num_envs,))
        simulator.step(weights, np.flatnonzero(~has_ended))
        rewards = np.where(has_ended, 0.0, process.compute_rewards())
        if has_ended.any():
            process.start_episodes(self.np_random, np.flatnonzero(has_ended))
        observations, info = self._describe_accounts()
        return observations, rewards, simulator.terminated.copy(), simulator.truncated.copy(), info

    def _describe_accounts(self) -> tuple[Any, Info]:
        simulator = self._simulator
        info = {"time": simulator.market.times[simulator.rows], "equity": simulator.equity.copy()}
        info["balance"] = simulator.balance.copy()
        info |= {f"_{key}": np.ones(self.num_envs, np.bool_) for key in info}
        return self._process.build_observation(simulator.rows, simulator.weights), info


def _reject_render_mode(render_mode: object) -> None:
    """Raise `TypeError`, on which Stable-Baselines3 tries again without a `render_mode`."""
    if render_mode is not None:
        raise TypeError(f"render_mode must be None, not {render_mode!r}: nothing is rendered.")


def _reject_reset_options(options: Info | None) -> None:
    if options:
        raise SettingError(
            f"reset takes no options, but got {sorted(options)}. Give trade_from or episode_length "
            "when the environment is created."
        )
