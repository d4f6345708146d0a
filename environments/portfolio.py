"""`btfolio/Portfolio-v0`: choose the weights of many assets from their recent returns."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ..compiled import Floats, Integers
from ..core.market_data import MarketData
from ..research.run import Run
from ..strategies.observation import Observation
from ..strategies.policy import Policy, PolicyRule
from .base import AccountEnv, AccountVectorEnv
from .process import DecisionProcess

FLOAT32_MAX = float(np.finfo(np.float32).max)
"""The bound of unbounded entries. Gymnasium's checker warns of an infinite one."""


class PortfolioProcess(DecisionProcess):
    """The observations and actions of the `policy` strategy."""

    parameter_names = ("window", "features")

    def prepare_run(self, prices: Any, keywords: dict[str, Any]) -> tuple[Run, int]:
        run = Run.from_options(Policy, prices, **keywords)
        rule, market = run.rule.innermost, run.market
        assert isinstance(rule, PolicyRule)
        first_row = run.build_rule_runner().find_start()
        observed = None if run.observed is None else MarketData.from_prices(run.observed)
        self._builder = rule.make_observation_builder(market, observed)
        example = self._builder.build_observation(first_row, np.zeros(market.asset_count))
        entries: dict[str, spaces.Space[Any]] = {
            key: spaces.Box(-FLOAT32_MAX, FLOAT32_MAX, array.shape)
            for key, array in example.items()
        }
        entries["mask"] = spaces.MultiBinary(market.asset_count)
        self.observation_space = spaces.Dict(entries)
        bound = run.config.max_gross_weight
        self.action_space = spaces.Box(
            -bound if run.config.allow_short else 0.0, bound, (market.asset_count,)
        )
        return run, first_row

    def build_observation(self, rows: int | Integers, weights: Floats) -> Observation:
        return self._builder.build_observation(rows, weights)

    def convert_action(self, action: Any, shape: tuple[int, ...]) -> Any:
        return action


class PortfolioEnv(AccountEnv):
    """The environment `btfolio/Portfolio-v0`, whose action is a target weight for each asset.

    Args:
        prices: Any source that `load_prices` accepts; by default, `us20`.
        keywords: `window` and `features`, as for `Policy`; `episode_length`, `reward` and
            `adaptation_rate`; and the options of `backtest`.

    Raises:
        SettingError: A keyword is unknown or invalid, or the environment cannot apply it.
        DataError: The prices or features cannot be loaded.
    """

    process_class = PortfolioProcess


class PortfolioVectorEnv(AccountVectorEnv):
    """`num_envs` accounts of `PortfolioEnv`, as `gymnasium.make_vec` creates them."""

    process_class = PortfolioProcess
