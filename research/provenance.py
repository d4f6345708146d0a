"""What determines a result: the version of btfolio, the data, the code and every parameter."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from configparser import ConfigParser
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import backtrader as bt
import numpy as np
import pandas as pd

from ..core.prices import Prices, format_timestamp
from .benchmark import BenchmarkSpec
from .result import Result, to_json_value
from .summary import JsonValue, Provenance
from .user_code import compute_code_digest, list_sleeve_classes
from .walk_forward.joined_run import JoinedRun

DIGEST_LENGTH = 16
DESCRIPTIVE_FIELDS = ("source", "inputs", "notes", "extends_backward", "extends_forward")
"""The fields of a loaded table that are not its content, and so are not digested."""


def build_provenance(result: Result) -> Provenance:
    run = result.run
    settings = _collect_settings(result)
    input_digests = {
        key: digest
        for key, value in (settings | {"observe": run.observed}).items()
        if (digest := compute_data_digest(value))
    }
    classes = run.strategy, run.benchmark.strategy, *list_sleeve_classes(result.decisions.rule)
    return {
        "version": read_version(),
        "strategy": run.strategy.get_label(),
        "data_digest": compute_data_digest(run.prices) or "",
        "input_digests": input_digests,
        "code_digest": compute_code_digest(classes, settings.get("policy")),
        "parameters": {key: _describe_value(value) for key, value in settings.items()},
    }


@cache
def read_version() -> str:
    """Return the version of the running code: a checkout's, or else the installed package's."""
    setup = ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg", encoding="utf-8")
    return setup.get("metadata", "version", fallback=None) or metadata.version("btfolio")


def compute_data_digest(value: object) -> str | None:
    """Digest the table that `value` is, or the file that it names. Return None for other values."""
    if isinstance(value, BenchmarkSpec):
        value = value.prices
    if isinstance(value, str):
        value = re.sub(r"(?<=\.py):\w+$", "", value)  # FILE.py:name
    if isinstance(value, str | os.PathLike) and os.path.isfile(path := os.path.expanduser(value)):
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    is_loaded_table = is_dataclass(value) and hasattr(value, "inputs")
    if not (is_loaded_table or isinstance(value, pd.DataFrame | pd.Series | np.ndarray)):
        return None
    digest = hashlib.sha256()
    for block in _iterate_blocks(value):
        digest.update(block)
    return digest.hexdigest()[:DIGEST_LENGTH]


def _iterate_blocks(value: Any) -> Iterator[Any]:
    """Yield the content of `value` as buffers. A contiguous array of numbers is not copied."""
    if isinstance(value, Prices):
        yield from _iterate_blocks([*value.tables().items(), value.with_delisting_return])
    elif isinstance(value, pd.DataFrame | pd.Series):
        yield from _iterate_blocks([*(axis.to_numpy() for axis in value.axes), value.to_numpy()])
    elif isinstance(value, np.ndarray) and value.dtype.kind == "M":
        yield value.astype("M8[us]").tobytes()
    elif isinstance(value, np.ndarray):
        is_numeric = value.dtype.kind in "biuf"
        yield np.ascontiguousarray(value) if is_numeric else repr(value.tolist()).encode()
    elif is_dataclass(value):
        names = (field.name for field in fields(value) if field.name not in DESCRIPTIVE_FIELDS)
        yield from _iterate_blocks([getattr(value, name) for name in names])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_blocks(item)
    else:
        yield repr(value).encode()


def _collect_settings(result: Result) -> dict[str, Any]:
    """Return every parameter and option, with each default that depends on the data resolved."""
    run, dates = result.run, result.run.prices.dates
    settings = run.strategy.get_settings(run.configured) | run.config.get_values()
    settings |= {
        "start": dates[0],
        "end": dates[-1],
        "trade_from": dates[result.first + 1] if result.first else None,
        "fill": run.fill,
        "bond_rate": run.prices.bond_rate,
        "benchmark": run.benchmark,
        "risk_free_rate": result.curve.risk_free_rate,
        "periods_per_year": result.periods_per_year,
    }
    return settings | (run.get_varied_settings() if isinstance(run, JoinedRun) else {})


def _describe_value(value: Any) -> JsonValue:
    """Convert a setting's `value` to JSON that is the same in every process."""
    if isinstance(value, Mapping):
        return {"" if key is None else str(key): _describe_value(value[key]) for key in value}
    if isinstance(value, list | tuple | range):
        return [_describe_value(item) for item in value]
    if isinstance(value, pd.Timestamp):
        return format_timestamp(value)
    if isinstance(value, pd.Series):
        return f"a series of {len(value):,} values"
    if hasattr(value, "__qualname__"):  # a class or a function
        return str(value.__qualname__)
    if str(value) != object.__repr__(value):
        return to_json_value(value)
    if isinstance(value, bt.CommInfoBase):
        return {type(value).__qualname__: _describe_value(vars(value.p))}
    return type(value).__qualname__  # its default text has a memory address
