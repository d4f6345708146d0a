"""Pickle support for sending Cerebro to `optstrategy` workers and returning strategies."""

import copyreg
import itertools
from ast import literal_eval
from typing import Any

import backtrader as bt

DATA_TRADES = bt.observers.DataTrades
# Attributes that Backtrader's metaclasses and Python generate whenever a class is created.
GENERATED_ATTRIBUTES = (
    *("params", "lines", "plotinfo", "plotlines", "linealias", "alias", "aliased", "_indcol"),
    *("__dict__", "__weakref__", "__static_attributes__", "__firstlineno__"),
)


def get_class_attributes(strategy: type) -> dict[str, Any]:
    """Return the class attributes needed to rebuild `strategy`, excluding its parameters."""
    return {key: value for key, value in vars(strategy).items() if key not in GENERATED_ATTRIBUTES}


def make_cerebro_picklable() -> None:
    """Patch Cerebro's pickling, which relies on itertools objects that no longer pickle."""
    original_getstate = bt.Cerebro.__getstate__

    def get_state(cerebro: bt.Cerebro) -> dict[str, Any]:
        # The parameter iterators are already consumed when a task is sent to a worker.
        strategies: list[Any] = [
            [] if isinstance(entry, itertools.product) else entry for entry in cerebro.strats
        ]
        return dict(original_getstate(cerebro), strats=strategies)

    bt.Cerebro.__getstate__ = get_state  # type: ignore[method-assign,assignment]
    copyreg.pickle(itertools.count, _reduce_count)


def make_observers_picklable(cerebro: bt.Cerebro) -> None:
    """Register reducers for the classes that `DataTrades` generates in a worker.

    The parent process cannot import those classes by name.
    """
    for strategy in cerebro.runningstrats:
        for observer in strategy.getobservers():
            if isinstance(observer, DATA_TRADES):
                copyreg.pickle(type(observer.lines), _reduce_lines)
                copyreg.pickle(type(observer.plotlines), _reduce_styles)


def _reduce_count(count: Any) -> Any:
    """Reduce an `itertools.count` by parsing its repr, which does not advance it."""
    return itertools.count, literal_eval(f"({repr(count)[len('count(') : -1]},)")


def _reduce_lines(lines: Any) -> Any:
    return _create_lines, (type(lines).__name__[-32:], lines.getlinealiases()), vars(lines)


def _create_lines(name: str, aliases: tuple[str, ...]) -> Any:
    return object.__new__(DATA_TRADES.lines._derive(name, aliases, 0, ()))


def _reduce_styles(styles: Any) -> Any:
    names = styles._getkeys()
    styles_by_line = {name: dict(getattr(styles, name)._getitems()) for name in names}
    return _create_styles, (type(styles).__name__[-32:], styles_by_line)


def _create_styles(name: str, styles_by_line: dict[str, Any]) -> Any:
    return DATA_TRADES.plotlines._derive(name, styles_by_line, [], recurse=True)()
