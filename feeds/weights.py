"""Readers for target weights: a fixed allocation, or a table of targets by date."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isclose, isfinite
from pathlib import Path
from typing import Any, TypeGuard, Unpack

import numpy as np
import pandas as pd

from ..compiled import Floats, Times
from ..core.config import DEFAULT_CONFIG, RunConfig
from ..core.parameters import parse_fraction
from ..core.prices import format_timestamp
from ..core.targets import WEIGHT_TOLERANCE
from ..errors import DataError, SettingError, add_error_context
from ..files import resolve_paths
from .reader import build_load_options, open_tables, reject_keywords
from .sources import PathLike, TableKeywords
from .tables.date_formats import TIME_DTYPE, is_date
from .tables.number_parsing import is_number, parse_numbers
from .tables.schema import Schema, findings, record_columns
from .tables.table import Row, Table, unescape_name
lazy from .dated_numbers import ValueColumns, find_long_columns, read_dated_numbers

SUM_TOLERANCE = 1e-3
"""Rounded weights such as 0.3334 may exceed their limit by this fraction, and are then scaled."""
WEIGHTS = Schema(
    "weights",
    {
        "date": "",
        "asset": "permno ticker tickers symbol tic sym asset instrument security stock code isin "
        "ric secid name",
        "weight": "weight weights targetweight target allocation wgt gewicht poids peso value",
    },
)
_ALLOCATION = replace(WEIGHTS, header_roles=[("asset", "weight")])


class UndatedWeightsError(DataError):
    """A file holds one allocation where targets by date are required."""


class Allocation(dict[str, float]):
    """One set of weights by asset, from a file."""

    inputs: tuple[Path, ...] = ()


@dataclass(frozen=True, eq=False)
class WeightTable:
    """Target weights by decision time, in ascending time order."""

    source: str
    times: Times
    assets: list[str]
    weights: Floats
    inputs: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return self.source


def parse_weights(raw_weights: Any, config: RunConfig = DEFAULT_CONFIG) -> dict[str, float]:
    """Parse weights from a dict, a Series, a file, or text such as SPY:0.6,TLT:0.4 or SPY:60%.

    Raises:
        SettingError: If they are malformed, or need shorts or leverage that `config` forbids.
    """
    if is_weights_file(raw_weights):
        (path,) = resolve_paths(raw_weights)
        raw_weights = _load_cached_allocation(path, path.exists() and path.stat().st_mtime_ns)
    if isinstance(raw_weights, WeightTable):
        raise SettingError(f"{raw_weights} has weights by date, which --strategy replay trades.")
    items: Iterable[tuple[Any, Any]] = [("", raw_weights)]
    if isinstance(raw_weights, str):
        items = [part.rpartition(":")[::2] for part in raw_weights.split(",") if part.strip()]
    elif isinstance(raw_weights, Mapping | pd.Series):
        items = raw_weights.items()
    weights: dict[str, float] = {}
    for label, amount in items:
        name, weight = str(label).strip(), parse_fraction(amount)
        if not name or not isfinite(weight) or name in weights:
            raise SettingError(
                "weights takes each asset once, with a number, as in SPY:0.6,TLT:0.4 or a dict; "
                f"not {raw_weights!r:.80}."
            )
        weights[name] = weight
    if not any(weights.values()):
        raise SettingError("The weights sum to 0. Give at least one asset a weight.")
    checked = _check_rows(np.array([[*weights.values()]]), list(weights), config)
    return dict(zip(weights, checked[0].tolist(), strict=True))


@lru_cache(maxsize=16)
def _load_cached_allocation(path: Path, modification_time: int) -> Allocation:
    """Load `path` once for each `modification_time`, as each restart of a rule parses it."""
    return load_allocation(path)


def is_weights_file(source: object) -> TypeGuard[PathLike]:
    is_text = isinstance(source, str) and os.path.isfile(os.path.expanduser(source))
    return is_text or isinstance(source, os.PathLike)


def load_allocation(path: PathLike, **keywords: Unpack[TableKeywords]) -> Allocation:
    """Load one set of weights without dates: rows of `asset,weight`, or a column per asset."""
    options = build_load_options(_ALLOCATION, **keywords)
    with open_tables(path, str(path), options) as tables:
        sections = [table for table in tables if any(table.headers)] or tables[:1]
        pairs: list[Row] = []
        for table in sections:
            rows = table.list_rows()
            if len({cell for row in rows[:1000] for cell in row[:20] if is_date(cell)}) > 1:
                raise DataError("it has weights by date, which --strategy replay trades.")
            if any(table.headers):
                roles = WEIGHTS.find_columns(table.headers, options.columns)
                record_columns(table, {index: role for role, index in roles.items()})
                sign = "%" * _has_percent_header(table, roles["weight"])
                rows = [[row[roles["asset"]], row[roles["weight"]]] for row in rows]
                rows = [[name, text and text + sign] for name, text in rows]
            elif options.columns or options.filters:
                raise DataError(
                    f"no row has the headers {dict(options.columns) or 'asset,weight'}."
                )
            else:
                rows = _find_unlabelled_pairs(rows)
            pairs += [row for row in rows if row[1]]
        texts = pd.Series([text for _, text in pairs] or [""])
        amounts = parse_numbers(texts, sections[0].decimal or ".", percents=True)[0].tolist()
        names = [unescape_name(name) for name, _ in pairs]
        if (
            len(pairs) > 1
            and names[-1].casefold() == "total"
            and isclose(amounts[-1], sum(amounts[:-1]), abs_tol=SUM_TOLERANCE)
        ):
            del names[-1], amounts[-1]
        # Without headers, only weights that sum to at most 1 show that numbers are not dates.
        may_be_dated = (
            not any(sections[0].headers)
            and all(map(is_number, names))
            and sum(map(abs, amounts)) > 1 + SUM_TOLERANCE
        )
        has_unique_names = 0 < len(names) == len(set(names))
        if may_be_dated or not has_unique_names or not all(map(isfinite, amounts)):
            raise DataError(
                "it needs each asset once, with a weight, in rows such as SPY,0.6. "
                f"Name other columns, as in {WEIGHTS.format_option('asset', 'weight')}."
            )
        allocation = Allocation(zip(names, amounts, strict=True))
    allocation.inputs = resolve_paths(path)
    return allocation


def _has_percent_header(table: Table, index: int) -> bool:
    """Return whether the header of column `index`, and not each cell, has a per cent sign."""
    return "%" in table.headers[index] and "%" not in table.get_first_value(index)


def _find_unlabelled_pairs(rows: list[Row]) -> list[Row]:
    """Return `[asset, weight]` pairs from a row of weights below their assets, or two columns."""
    rows = [row for row in rows if sum(map(bool, row)) > 1]  # the others are titles and footers
    if len(rows) == 2 and all(map(is_number, filter(None, rows[1]))):
        return [list(pair) for pair in zip(*rows, strict=True) if pair[0]]
    if any(any(row[2:]) for row in rows):
        return []
    return [row[:2] for row in rows[bool(rows) and not is_number(rows[0][1]) :]]


def load_weights(source: Any, **keywords: Unpack[TableKeywords]) -> WeightTable:
    """Load targets by date from a wide, long or transposed table. Missing weights are 0."""
    if isinstance(source, Allocation):
        raise _make_undated_error(source.inputs[0])
    if isinstance(source, WeightTable):
        reject_keywords(source, **keywords)
        return source
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise SettingError(
            "weights takes a file or DataFrame of targets by decision date, such as a run's "
            f"weights.csv, not {source!r:.60}."
        )
    if is_frame := isinstance(source, pd.DataFrame):
        source = source.dropna(axis=1, how="all")
    label = "the table of weights" if is_frame else str(source)
    options = build_load_options(WEIGHTS, period_end=True, **keywords)
    scales = [1.0]

    def select_columns(table: Table, roles: dict[str, int], indices: list[int]) -> ValueColumns:
        columns = find_long_columns(options, table, roles, indices)
        if columns.label_index is not None and _has_percent_header(table, columns.indices[0]):
            scales.append(100.0)
        return columns

    try:
        with open_tables(source, label, options) as tables:
            table = read_dated_numbers(tables, options, select_columns) / scales[-1]
    except DataError:
        if not is_frame and _is_allocation(source, keywords):
            raise _make_undated_error(label) from None
        raise
    table = table.fillna(0.0)
    inputs = () if is_frame else resolve_paths(source)
    times = table.index.to_numpy(TIME_DTYPE)
    return WeightTable(label, times, list(table.columns), table.to_numpy(), inputs)


def load_any_weights(path: PathLike, **keywords: Unpack[TableKeywords]) -> WeightTable | Allocation:
    """Load the targets by date in `path` or, if it has no dates, its one allocation."""
    try:
        return load_weights(path, **keywords)
    except UndatedWeightsError:
        return load_allocation(path, **keywords)


def _make_undated_error(label: object) -> UndatedWeightsError:
    return UndatedWeightsError(
        f"{label} has one set of weights and no dates. To hold that mix, give --strategy crp "
        f"--param weights={label}."
    )


def _is_allocation(path: PathLike, keywords: TableKeywords) -> bool:
    with suppress(DataError, SettingError, OSError), findings.set([]):
        return os.path.getsize(os.path.expanduser(path)) < 10**6 and bool(
            load_allocation(path, **keywords)
        )
    return False


def check_weight_table(table: WeightTable, config: RunConfig) -> WeightTable:
    """Return `table` without rounding error. Raise `DataError` if `config` forbids its weights."""
    with add_error_context(table.source):
        return replace(table, weights=_check_rows(table.weights, table.assets, config, table.times))


def _check_rows(
    weights: Floats, assets: Sequence[str], config: RunConfig, times: Times | None = None
) -> Floats:
    """Return `weights` without rounding error, and raise for a row that `config` forbids."""
    error_class, max_gross = SettingError if times is None else DataError, config.max_gross_weight
    # With shorts or leverage, a column of cash is the signed remainder, and is no exposure.
    is_position = np.array([not config.uses_margin or name.casefold() != "cash" for name in assets])

    def format_date(row: int) -> str:
        return "" if times is None else f" on {format_timestamp(times[row])}"

    if not config.allow_short:
        for row, column in np.argwhere((weights < -WEIGHT_TOLERANCE) & is_position)[:1]:
            raise error_class(
                f"{assets[column]} has a weight of {weights[row, column]:g}{format_date(row)}, but "
                "nothing is sold short without --allow-short (allow_short=True). Give that, or "
                "weights of at least 0."
            )
        weights = np.maximum(weights, 0.0)
    totals = abs(weights).sum(axis=1, keepdims=True, where=is_position)
    for row in np.flatnonzero(totals > max_gross * (1 + SUM_TOLERANCE))[:1]:
        raise error_class(
            f"The {'absolute ' * config.allow_short}weights sum to {totals[row, 0]:g}"
            f"{format_date(row)}. Give fractions of the account that sum to at most {max_gross:g}; "
            "the rest is held as cash. For a higher limit, give --max-leverage (max_leverage=)."
        )
    checked: Floats = weights / np.maximum(totals / max_gross, 1.0)
    return checked
