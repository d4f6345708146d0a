"""`btfolio/BondStock-v0`: the bond/stock paper's decision process."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ..compiled import Floats, Integers
from ..core.parameters import check_value, require_choice
from ..errors import RuleError, SettingError
from ..formats import format_truncated_list
from ..research.run import Run
from ..strategies.bond_stock.learner import Learner
from .base import AccountEnv, AccountVectorEnv
from .process import DecisionProcess

MODELS = require_choice("q-learning", "model-based")


class BondStockProcess(DecisionProcess):
    """The discrete states and actions of one of the built-in learners."""

    parameter_names = ("model", "mem")

    def prepare_run(self, prices: Any, keywords: dict[str, Any]) -> tuple[Run, int]:
        model = keywords.pop("model", "q-learning")
        check_value("model", model, "q-learning", MODELS)
        run = Run.from_options(model, prices, **keywords)
        market = run.market
        stocks = [name for index, name in enumerate(market.assets) if index != market.bond]
        if len(stocks) > 1:
            raise SettingError(
                f"BondStock-v0 trades one stock, but has {format_truncated_list(stocks)}. Choose "
                f"one, as in assets={stocks[0]!r}."
            )
        learner = run.compute_decisions().rule.innermost
        if not isinstance(learner, Learner) or learner.traded_bar_count < 2:
            raise SettingError(
                f"BondStock-v0 requires prices of {stocks[0]} from trade_from to the last bar. "
                "Give an earlier end."
            )
        self._first_row = len(market) - learner.traded_bar_count
        self._states = learner.get_traded_states()
        self.state_labels = learner.get_action_values()[0]
        stock_weights = learner.stock_weights[:, None]
        self._weights = np.where(np.arange(2) == market.bond, 1 - stock_weights, stock_weights)
        """The target weights, by action and asset."""
        self.observation_space = spaces.Discrete(len(self.state_labels))
        self.action_space = spaces.Discrete(len(self._weights))
        return run, self._first_row

    def build_observation(self, rows: int | Integers, weights: Floats) -> Any:
        return self._states[rows - self._first_row]

    def convert_action(self, action: Any, shape: tuple[int, ...]) -> Floats:
        indices, action_count = np.asarray(action), len(self._weights)
        if indices.shape != shape:
            raise RuleError(f"The action has shape {indices.shape}; expected {shape}.")
        if indices.dtype.kind not in "iu" or ((indices < 0) | (indices >= action_count)).any():
            text = f"{action!r:.60}".replace("nan", "NaN")
            raise RuleError(
                f"The action must be an integer from 0 to {action_count - 1}, not {text}."
            )
        weights: Floats = self._weights[indices]
        return weights


class BondStockEnv(AccountEnv):
    """The environment `btfolio/BondStock-v0`, whose action selects the weight of one stock.

    Args:
        prices: Any source that `load_prices` accepts; by default, `wmt`.
        keywords: `model`, which is "q-learning" or "model-based"; `mem`, as for `QLearning`;
            `episode_length`, `reward` and `adaptation_rate`; and the options of `backtest`.

    Raises:
        SettingError: A keyword is unknown or invalid, or the environment cannot apply it.
        DataError: The prices cannot be loaded.
    """

    process_class = BondStockProcess

    @property
    def state_labels(self) -> list[str]:
        """A description of each state, with the latest return first."""
        assert isinstance(self._process, BondStockProcess)
        return self._process.state_labels


class BondStockVectorEnv(AccountVectorEnv):
    """`num_envs` accounts of `BondStockEnv`, as `gymnasium.make_vec` creates them."""

    process_class = BondStockProcess
