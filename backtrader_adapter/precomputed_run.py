"""Books a whole run before Cerebro's first step, where no user code could observe that."""

from typing import TYPE_CHECKING

import backtrader as bt
import numpy as np

from ..compiled import Integers
from .basket_executor import BasketExecutor
from .deferred_observers import AccountSteps, write_line
from .hooks import StepHook
from .notifications import iter_analyzers
from .recorder import Recorder
from .scheduler import Timing
from .timeline import Timeline
from .user_classes import CALLBACKS, find_overridden_methods, is_library_method, is_unmodified

if TYPE_CHECKING:
    from .strategy import HostedStrategy

BACKTRADER_METHODS = frozenset(
    name
    for name in dir(bt.Strategy)
    if callable(getattr(bt.Strategy, name)) and not isinstance(getattr(bt.Strategy, name), type)
) - {"__init__", "__init_subclass__", "__repr__", "__str__"}


def run_precomputed(strategy: HostedStrategy, timeline: Timeline) -> bool:
    """Book the run at once if that is allowed. Return True if it then needs no loop either."""
    executor = strategy._strategy_executor
    if not isinstance(executor, BasketExecutor) or _has_user_code(strategy):
        return False
    reader, cerebro = executor.reader, strategy.env
    rows = np.searchsorted(reader.date_numbers, timeline.date_numbers, side="right") - 1
    steps = executor.book_ahead(timeline.date_numbers, rows)
    if steps is None:
        return False
    needs_loop = (
        executor.has_listeners
        or executor.market.delisting_return
        or strategy.getindicators()
        or strategy.getobservers()
        or not all(isinstance(analyzer, Recorder) for analyzer in iter_analyzers(strategy))
        or not all(isinstance(timer, StepHook) for timer in cerebro._pretimers)
    )
    if not needs_loop:
        _skip_loop(strategy, executor, timeline, steps, rows)
    return not needs_loop


def _has_user_code(strategy: HostedStrategy) -> bool:
    """Return whether code that btfolio and Backtrader do not define could run in the loop."""
    cerebro, cls = strategy.env, type(strategy)
    components = [cerebro, cerebro.broker, *cerebro.runwriters, *iter_analyzers(strategy)]
    components += [*strategy.getindicators(), *strategy.getobservers()]
    return bool(
        strategy._scheduler.timing is not Timing.AHEAD
        or strategy._strategy_executor.broker._cash_addition  # type: ignore[attr-defined]
        or find_overridden_methods(cls, *BACKTRADER_METHODS)
        or vars(strategy).keys() & BACKTRADER_METHODS
        or not is_library_method(strategy, *CALLBACKS)
        or not all(map(is_unmodified, components))
        or any(not isinstance(timer, StepHook) and timer.p.allow for timer in cerebro._pretimers)
    )


def _skip_loop(
    strategy: HostedStrategy,
    executor: BasketExecutor,
    timeline: Timeline,
    steps: AccountSteps,
    rows: Integers,
) -> None:
    """Put the feeds, the strategy, the broker and the analyzers in their state after the loop."""
    timeline.skip_to_end()
    write_line(strategy.lines.datetime, timeline.date_numbers)
    strategy._getminperstatus()
    executor.reader.row = int(rows[-1])
    executor.skip_to_end(steps)
    if executor.reader.nan_feed_indices:
        fills = executor.get_fills()
        assets, first_fills = np.unique(fills.assets, return_index=True)
        for asset, row in zip(assets.tolist(), fills.rows[first_fills].tolist(), strict=True):
            executor.reader.patch_closes_from(asset, row)
    for analyzer in strategy.analyzers:
        analyzer.record_steps(steps)
