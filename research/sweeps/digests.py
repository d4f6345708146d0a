"""Digests of everything that a sweep's row depends on."""

import hashlib
import json
import os
import pickle
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from ...compiled import compute_source_digest
from ..benchmark import BenchmarkSpec
from ..grid import Grid
from ..user_code import read_loaded_code


@cache
def compute_package_digest() -> str:
    return compute_source_digest(
        "brokers", "core", "feeds", "backtrader_adapter", "research", "strategies"
    )


def compute_grid_digest(grid: Grid) -> str:
    """Digest `grid`'s code, prices and fixed settings. Axes are excluded, so a grid can grow."""
    prices, strategy = grid.prices, grid.strategy
    tables = {field: table.to_numpy().tobytes() for field, table in prices.tables().items()}
    return compute_digest(
        [
            compute_package_digest(),
            [strategy.__qualname__, strategy.get_defaults(), _read_user_code(strategy)],
            {field: hashlib.sha256(table).hexdigest() for field, table in tables.items()},
            [prices.assets, prices.dates.as_unit("us").asi8.tolist()],
            [prices.source, prices.calendar.nominal_year, str(prices.trade_from), prices.bond_rate],
            [prices.assumes_close_fill, prices.with_delisting_return],
            grid.fixed,
            digest_dependencies(strategy.get_defaults() | grid.fixed),
        ]
    )


def digest_dependencies(value: Any) -> list[str]:
    """Digest the contents of each file and user class that a setting names, at any depth."""
    if isinstance(value, BenchmarkSpec):
        value = value.strategy
    if isinstance(value, type):
        return [compute_digest(_read_user_code(value))]
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else value
        return [text for item in items for text in digest_dependencies(item)]
    if not isinstance(value, str | os.PathLike):
        return []
    digests = []
    # A blend lists its sleeves as FILE.py:Class:SHARE, with commas between them.
    names = {str(value), *re.findall(r"[^,]+?\.py(?=:|,|$)", str(value))}
    for path in sorted(os.path.expanduser(name.strip()) for name in names):
        if os.path.isfile(path):
            is_code = path.endswith(".py")
            files = sorted(Path(path).parent.glob("*.py")) if is_code else [Path(path)]
            digests += [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    return digests


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_digest_pickle).encode()).hexdigest()[:32]


def _digest_pickle(value: Any) -> str:
    """Digest the pickle of `value`. If unpicklable, return a random key to force recomputation."""
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except pickle.PicklingError, TypeError, AttributeError:
        return uuid4().hex


def _read_user_code(strategy: type) -> object:
    """Return the user code of `strategy`. Without source, a random key forces recomputation."""
    return uuid4().hex if (code := read_loaded_code(strategy)) is None else code
