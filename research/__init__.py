"""Backtests, and studies built on them."""

from ..core.config import RunConfig as RunConfig
from .backtest import backtest as backtest
from .compare import compare as compare
from .result import Result as Result
from .seeds import run_seeds as run_seeds
from .walk_forward.walk import walk_forward as walk_forward
lazy from .lookahead import check_look_ahead as check_look_ahead
lazy from .reproduction.papers import reproduce as reproduce
lazy from .sweeps.search import sweep as sweep
