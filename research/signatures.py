"""Types for the signatures of `backtest` and the studies."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast

from ..strategies import PortfolioStrategy

if TYPE_CHECKING:
    from .keywords import Runner

type StrategySource = str | type[PortfolioStrategy]
"""A strategy class, a name from `btfolio list`, or "FILE.py:Class"."""
type StrategyEntry = StrategySource | tuple[StrategySource, Mapping[str, object]]
"""A strategy, optionally with parameters of its own."""


def allow_user_parameters[**Parameters, Output](
    function: Callable[Parameters, Output],
) -> Runner[Parameters, Output]:
    """Tell type checkers that `function` takes any keyword if it is given a user's class."""
    return cast("Runner[Parameters, Output]", function)
