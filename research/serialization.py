"""Serialization of tasks, including user-defined strategy classes, for spawned processes."""

import io
import pickle
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from ..backtrader_adapter.pickling import get_class_attributes
from ..core.config import RESERVED_NAMES
from ..strategies import PortfolioStrategy, find_strategy
from ..strategies.registry import FILE_MODULE_PREFIX


def serialize_task(task: Any) -> bytes | None:
    """Pickle `task`. Return None if it holds an unpicklable object, such as an open file."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(task)
    except pickle.PicklingError, TypeError, RecursionError:
        return None
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Reduce strategy classes that are not importable, which cloudpickle cannot rebuild."""
        if isinstance(value, type) and issubclass(value, PortfolioStrategy):
            module = sys.modules.get(value.__module__)
            if value.__module__.startswith(FILE_MODULE_PREFIX) and module and module.__file__:
                return find_strategy, (f"{Path(module.__file__).absolute()}:{value.__name__}",)
            if value.__module__ == "__main__" or "<locals>" in value.__qualname__:
                class_arguments = (
                    value.__name__,
                    value.__bases__,
                    {
                        key: default
                        for key, default in value.get_defaults().items()
                        if key not in RESERVED_NAMES
                    },
                    value.__module__,
                )
                return (
                    _create_empty_class,
                    class_arguments,
                    get_class_attributes(value),
                    None,
                    None,
                    _populate_class,
                )
        return super().reducer_override(value)


def _create_empty_class(
    name: str, bases: tuple[type, ...], params: dict[str, Any], module: str
) -> type:
    """Create a strategy class without methods. They are set later, as they may refer to it."""
    metaclass: Any = type(PortfolioStrategy)
    cls: type = metaclass(name, bases, {"params": params, "__module__": module})
    return cls


def _populate_class(cls: Any, body: dict[str, Any]) -> None:
    for name, value in body.items():
        setattr(cls, name, value)
