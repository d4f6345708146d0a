"""Finds the classes that a user has defined, and what they declare."""

import inspect
import sys
from functools import lru_cache
from typing import Any

import backtrader as bt

from ..core.parameters import get_signature

CALLBACKS = (
    *("next", "prenext", "nextstart", "next_open", "prenext_open", "nextstart_open"),
    *("start", "stop", "buy", "sell"),
    *(name for name in dir(bt.Strategy) if name.startswith("notify_")),
)
LOOP_METHODS = ("_next", "_brokernotify", "_check_timers", "on_dt_over")
RULE_METHODS = ("decide", "prepare", "get_initial_weights", "learn", "resize")
# Bounded, because a notebook can define any number of classes.
CLASS_CACHE_SIZE = 256


def is_library_class(cls: type) -> bool:
    """Return whether btfolio or Backtrader defines `cls`.

    A class that is made with `type()` takes the module name of Backtrader's metaclass.
    """
    is_library_module = cls.__module__.startswith(("btfolio.", "backtrader."))
    return is_library_module and getattr(sys.modules[cls.__module__], cls.__name__, None) is cls


def is_library_method(instance: object, *names: str) -> bool:
    """Return whether btfolio or Backtrader defines each of the methods `names` of `instance`."""
    cls, attributes = type(instance), vars(instance)
    return all(
        name not in attributes
        and str(getattr(getattr(cls, name), "__module__", "")).startswith(
            ("btfolio.", "backtrader.")
        )
        for name in names
    )


def is_unmodified(component: object) -> bool:
    """Return whether `component` has a library class, and none of its callbacks is patched."""
    cls = type(component)
    names = (name for name in (*CALLBACKS, *LOOP_METHODS) if hasattr(cls, name))
    return is_library_class(cls) and is_library_method(component, *names)


def get_user_classes(cls: type) -> list[type]:
    """Return the strategy class `cls` and its bases, without btfolio's and Backtrader's."""
    return _find_user_classes(cls)


@lru_cache(CLASS_CACHE_SIZE)
def _find_user_classes(cls: type) -> list[type]:
    bases = cls.__mro__[: cls.__mro__.index(bt.Strategy)]
    return [base for base in bases if not is_library_class(base)]


def find_overridden_methods(cls: type, *names: str) -> list[str]:
    """Return those of the methods `names` that user classes among `cls` and its bases define."""
    bases = get_user_classes(cls)
    return [name for name in names if any(name in vars(base) for base in bases)] if bases else []


def find_cerebro_requirement(cls: type) -> str | None:
    """Return how `cls` declares that it cannot run on the array engine, or None if it does not."""
    if getattr(cls, "requires_cerebro", False):
        return "sets requires_cerebro"
    return f"defines {names[0]}" if (names := find_overridden_methods(cls, *CALLBACKS)) else None


def get_init_parameters(cls: Any) -> dict[str, inspect.Parameter]:
    """Return the named parameters of the user-defined `__init__`, without `self`."""
    return {
        parameter.name: parameter
        for parameter in _list_init_parameters(cls)
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def takes_any_keyword(cls: type) -> bool:
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in _list_init_parameters(cls))


def _list_init_parameters(cls: Any) -> list[inspect.Parameter]:
    if not find_overridden_methods(cls, "__init__"):
        return []
    return [*get_signature(cls.__init__).parameters.values()][1:]
