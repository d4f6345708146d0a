"""Strategy lookup by registered name, or in a user's file."""

import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import SettingError, make_unknown_name_error
from .base import PortfolioStrategy

StrategyClass = type[PortfolioStrategy]
FILE_MODULE_PREFIX = "btfolio_rules_"


KINDS = {
    "Built for costs": "blend kelly tco denrpo",
    "Usual portfolios": "benchmarks replay risk_based max_sharpe momentum ranking",
    "Mean reversion": "cwmr pamr olmar anticor price_tracking spolc",
    "Following the winner": "universal eg ons soft_bayes switching add_beta",
    "Pattern matching": "patterns",
    "Bond and stock": "bond_stock",
    "Trained agents": "eiie policy",
    "Hindsight": "hindsight",
    "Other": "",
}
"""The modules or package of each kind of strategy, separated by spaces."""


def get_kind(cls: StrategyClass) -> str:
    module_name = (
        "hindsight"
        if cls.hindsight
        else cls.__module__.removeprefix(f"{__package__}.").split(".")[0]
    )
    return next(
        (kind for kind, module_names in KINDS.items() if module_name in module_names.split()),
        "Other",
    )


def registered() -> dict[str, StrategyClass]:
    """Return the built-in strategy classes by name, in alphabetical order."""
    classes = {
        cls.name: cls
        for cls in _iterate_subclasses(PortfolioStrategy)
        if vars(cls).get("name") and cls.__module__.startswith(f"{__package__}.")
    }
    return dict(sorted(classes.items()))


def build_catalogue() -> list[dict[str, Any]]:
    """Return each built-in strategy's summary, source, and specific parameters with defaults."""
    return [
        {
            "name": name,
            "class": cls.__name__,
            "kind": get_kind(cls),
            "summary": (cls.__doc__ or "").strip().partition("\n")[0],
            "source": cls.source,
            "hindsight": cls.hindsight,
            "params": cls.get_parameter_defaults(),
        }
        for name, cls in registered().items()
    ]


def get_common_parameters() -> dict[str, Any]:
    return PortfolioStrategy.get_defaults()


def format_params(params: dict[str, Any]) -> str:
    """Format `params` in the syntax of `--param`."""
    return " ".join(f"{key}={str(value).lower()}" for key, value in params.items())


def find_strategy(strategy: str | StrategyClass) -> StrategyClass:
    """Resolve `strategy` to its class.

    Args:
        strategy: A class, a name from `btfolio list`, or "FILE.py:Class".

    Returns:
        A subclass of `PortfolioStrategy`.

    Raises:
        SettingError: If the name, file or class is not found, or is not a strategy.
    """
    if isinstance(strategy, str):
        file, _, name = strategy.rpartition(":")
        if file or name.endswith(".py"):
            return _load_from_file(Path(file or name).expanduser(), name if file else None)
        classes = registered()
        if (key := name.lower().replace("_", "-")) not in classes:
            raise make_unknown_name_error("strategy", name, classes)
        return classes[key]
    if not _is_strategy(strategy):
        raise SettingError(f"{strategy!r} is not a subclass of btfolio's PortfolioStrategy.")
    return strategy


def load_module(path: Path, usage: str) -> ModuleType:
    """Execute a user's Python file. `usage` is the syntax to suggest if there is no such file."""
    # The prefix keeps a user's `strategies.py` or `random.py` from replacing a module.
    spec = importlib.util.spec_from_file_location(FILE_MODULE_PREFIX + path.stem, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise SettingError(f"There is no Python file {path}. Write {usage}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if (directory := str(path.resolve().parent)) not in sys.path:
        sys.path.append(directory)  # the file may import sibling modules
    # Cached bytecode is keyed by whole seconds, and would hide an edit made within one.
    exec(compile(path.read_bytes(), spec.origin or path, "exec"), vars(module))
    return module


def _load_from_file(path: Path, name: str | None) -> StrategyClass:
    module = load_module(path, "--strategy FILE.py:ClassName")
    classes: dict[str, StrategyClass] = {
        key: value
        for key, value in vars(module).items()
        if _is_strategy(value) and value.__module__ == module.__name__
    }
    if not classes:
        raise SettingError(f"{path} defines no subclass of btfolio's PortfolioStrategy.")
    if name is None and len(classes) > 1:
        raise SettingError(
            f"{path} defines several strategies. Say which of {', '.join(classes)} to run, as in "
            f"{path}:{min(classes)}."
        )
    if name is not None and name not in classes:
        raise make_unknown_name_error(f"strategy in {path}", name, classes)
    return classes[name or min(classes)]


def _is_strategy(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, PortfolioStrategy)


def _iterate_subclasses(cls: StrategyClass) -> Iterator[StrategyClass]:
    for child in cls.__subclasses__():
        yield child
        yield from _iterate_subclasses(child)
