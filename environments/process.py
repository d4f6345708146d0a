"""The part of an environment that does not depend on how many accounts it steps."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np

from ..compiled import Floats, Integers
from ..core.config import get_options
from ..core.parameters import ParameterSet, number, parameter, require_choice, require_integer
from ..core.simulator import Simulator
from ..errors import SettingError, make_unknown_name_error
from ..feeds.run_files import READING_OPTIONS
from ..research.run import Run
from .rewards import DifferentialSharpe

SUPPORTED_OPTIONS = {
    *("start", "end", "trade_from", "assets", "observe", "members", "periods_per_year", "seed"),
    *("rebalance", "band", "lot", "allocation", "fill", "cash", "cash_rate", "bond_rate"),
    *("cost_bps", "commission", "impact", "delisting_return", "cash_flows", "cash_flow_growth"),
    *("allow_short", "max_leverage", "borrow_fee", "margin_rate", "maintenance_margin"),
    *("max_weight", "groups", "max_group_weight", "max_turnover"),
}
"""The options of `RunConfig` that an environment applies. It rejects the others."""
MEASURE_OPTIONS = ("benchmark", "risk_free_rate")


class EpisodeOptions(ParameterSet):
    episode_length: int | None = parameter(None, require_integer(at_least=1))
    reward: Literal["log-growth", "return", "differential-sharpe"] = parameter(
        "log-growth", require_choice("log-growth", "return", "differential-sharpe")
    )
    adaptation_rate: float | None = parameter(None, number(above=0, below=1))


class DecisionProcess(ABC):
    """Episodes on a `Simulator`. A subclass defines the observations and the actions.

    Args:
        prices: Any source that `load_prices` accepts.
        account_count: The number of accounts that are stepped together, as in `Simulator`.
        keywords: The `EpisodeOptions`, the subclass's `parameter_names`, and options of `backtest`.
    """

    parameter_names: ClassVar[tuple[str, ...]]
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]

    def __init__(self, prices: Any, account_count: int | None, keywords: dict[str, Any]) -> None:
        _validate_keywords(keywords, self.parameter_names)
        options, fields = EpisodeOptions.from_settings(keywords), EpisodeOptions.get_fields()
        run_keywords = {key: value for key, value in keywords.items() if key not in fields}
        run, first_row = self.prepare_run(prices, run_keywords)
        run.config.reject_unused_financing()
        self.simulator = Simulator(run.build_ledger(), run.config, first_row, account_count)
        self.dates, self.seed = run.prices.dates, keywords.get("seed")
        self._episode_length, self._is_simple = options.episode_length, options.reward == "return"
        if (bar_count := self.simulator.last_row - first_row) < (options.episode_length or 0):
            raise SettingError(
                f"episode_length is {options.episode_length}, but only {bar_count:,} bars follow "
                "the first decision. Give a shorter one, or more prices."
            )
        self._sharpe = None
        if options.reward == "differential-sharpe":
            self._sharpe = DifferentialSharpe(
                run.market, account_count or 1, options.adaptation_rate
            )
        elif options.adaptation_rate is not None:
            raise SettingError(
                f"adaptation_rate is for reward='differential-sharpe', not {options.reward!r}."
            )

    @abstractmethod
    def prepare_run(self, prices: Any, keywords: dict[str, Any]) -> tuple[Run, int]:
        """Set the two spaces, and return the run and the row of its first decision."""

    @abstractmethod
    def build_observation(self, rows: int | Integers, weights: Floats) -> Any:
        """Return the observation of one account, or of several if `rows` is an array."""

    @abstractmethod
    def convert_action(self, action: Any, shape: tuple[int, ...]) -> Any:
        """Return the weights of `action`. `shape` is () for one account, or (accounts,)."""

    def start_episodes(self, generator: np.random.Generator, accounts: Integers) -> None:
        """Reset `accounts`: at random bars if there is an `episode_length`, else at the first."""
        simulator, length, rows = self.simulator, self._episode_length, None
        if length is not None:
            last_start = simulator.last_row - length
            rows = generator.integers(simulator.first_row, last_start, len(accounts), endpoint=True)
        simulator.reset(rows, length, accounts)
        if self._sharpe is not None:
            self._sharpe.reset_moments(accounts, simulator.rows[accounts])

    def compute_rewards(self) -> Floats:
        """Return each account's reward for the latest step. Call it once for each step."""
        log_growth = self.simulator.log_growth
        if self._sharpe is not None:
            return self._sharpe.update_moments(np.expm1(log_growth))
        return np.expm1(log_growth) if self._is_simple else log_growth


def _validate_keywords(keywords: dict[str, Any], parameter_names: Collection[str]) -> None:
    """Raise `SettingError` for a keyword that an environment would not use."""
    names = [*parameter_names, *EpisodeOptions.get_fields(), *sorted(SUPPORTED_OPTIONS)]
    for key in sorted(keywords.keys() - {*names, *READING_OPTIONS}):
        if key not in get_options():
            raise make_unknown_name_error("environment option", key, names)
        if keywords[key] is not None:
            reason = "computes no measures" if key in MEASURE_OPTIONS else "cannot apply it"
            raise SettingError(
                f"{key} is not an option of an environment, which {reason}. Give it to the "
                "backtest of the trained policy."
            )
