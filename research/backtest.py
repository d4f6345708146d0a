"""The `backtest` entry point, which runs one strategy on one set of prices."""

from typing import Literal, Unpack

from ..errors import SettingError
from ..feeds.sources import PriceSource
from .engines import BROKERS, run_fastest, run_in_cerebro, run_on_arrays
from .result import Result
from .run import Run
from .signatures import StrategySource, allow_user_parameters
lazy from .keywords import RunKeywords


@allow_user_parameters
def backtest(
    strategy: StrategySource,
    prices: PriceSource | None = None,
    *,
    engine: Literal["array", "backtrader"] | None = None,
    broker: Literal["portfolio", "stock"] | None = None,
    **options: Unpack[RunKeywords],
) -> Result:
    """Backtest a strategy on a set of prices.

    Args:
        strategy: A strategy class, a name from `btfolio list`, or "FILE.py:Class".
        prices: Any source that `load_prices` accepts; by default the strategy's bundled data set.
        engine: "array" or "backtrader", which give the same results. The default is "array", unless
            the strategy uses Backtrader's API.
        broker: "portfolio", or "stock" for Backtrader's own. Either implies `engine="backtrader"`.
        options: The strategy's parameters, the options of `RunConfig` such as `cost_bps` and
            `rebalance`, and those of `load_prices` such as `returns` and `splits`.

    Returns:
        A `Result` with the equity curve, weights, trades and measures.

    Raises:
        SettingError: An argument is unknown or invalid, or conflicts with another.
        DataError: The prices cannot be loaded or are insufficient for the run.
        RuleError: The strategy returns invalid weights.
    """
    if engine not in (None, "array", "backtrader"):
        raise SettingError(f"engine must be array or backtrader, not {engine!r}.")
    if broker is not None and broker not in BROKERS:
        raise SettingError(f"broker must be portfolio or stock, not {broker!r}.")
    if engine == "array" and broker == "stock":
        raise SettingError(
            "engine='array' has no broker; use engine='backtrader' with broker='stock'."
        )
    run = Run.from_options(strategy, prices, **options)
    run.config.reject_unused_financing()
    if engine is None and broker is None:
        result = run_fastest(run)
    elif engine == "array":
        result = run.retry_in_cerebro(lambda: run_on_arrays(run))
    else:
        result = run_in_cerebro(run, broker or "portfolio")
    return result.truncate_at_depletion()
