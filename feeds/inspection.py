"""A report of how a file is read, made by running its real loader."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ..core.prices import format_timestamp
from ..errors import BtfolioError, SettingError, make_unknown_name_error
from .cash_flows import read_flow_table
from .currencies import load_fx_rates
from .features import load_features
from .groups import load_groups
from .holdings import load_holdings
from .load import load_prices
from .members import MAX_DATE, MIN_DATE, load_members
from .rates import read_rate_series
from .reader import build_load_options, open_tables
from .scores import load_scores
from .tables.number_parsing import parse_numbers
from .tables.schema import Schema, findings, record_columns
from .tables.table import unescape_name
from .weights import Allocation, load_any_weights

PREVIEW_ROWS, PREVIEW_COLUMNS = 5, 12
TABLE = Schema("table", {}, header_roles=[()])
"""Any table below one row of headers, such as a run's trades.csv. No column has a role."""


class Inspection(TypedDict):
    kind: str
    tables: list[dict[str, object]]
    """What was established about each table, also if reading then failed."""
    result: dict[str, object]
    rows: list[dict[str, object]]
    """The first rows as understood."""
    notes: list[str]
    error: str | None


type _Preview = tuple[pd.DataFrame, dict[str, object], Sequence[str]]


def inspect_file(paths: Sequence[str], kind: str = "prices", **keywords: Any) -> Inspection:
    """Read `paths` as a `kind` of file, with that loader's `keywords`, and report each step.

    An error in reading is reported, not raised.
    """
    if kind not in _PREVIEWERS:
        raise make_unknown_name_error("kind of file", kind, _PREVIEWERS)
    if len(paths) > 1 and kind != "prices":
        raise SettingError(f"--kind {kind} takes one file, not {len(paths)}.")
    report = Inspection(kind=kind, tables=[], result={}, rows=[], notes=[], error=None)
    try:
        with findings.set(report["tables"]):
            source = list(paths) if kind == "prices" else Path(paths[0])
            frame, facts, notes = _PREVIEWERS[kind](source, **keywords)
    except BtfolioError as error:
        report["error"] = str(error)
        return report
    report["result"] = {"row_count": len(frame)}
    if isinstance(frame.index, pd.DatetimeIndex):
        first_date, last_date = map(format_timestamp, frame.index[[0, -1]])
        report["result"] |= {"first_date": first_date, "last_date": last_date}
        report["result"]["names"] = list(frame.columns)
        frame = frame.rename_axis("date").reset_index(allow_duplicates=True)
    report["result"] |= facts
    head = frame.iloc[:PREVIEW_ROWS, : PREVIEW_COLUMNS + 1].astype(object)
    report["rows"] = [
        {str(name): _to_json_value(cell) for name, cell in zip(head.columns, row, strict=True)}
        for row in head.to_numpy()
    ]
    report["notes"] = list(notes)
    return report


def read_table(path: Path, **keywords: Any) -> pd.DataFrame:
    """Return the table in `path`, with each column as numbers if all its cells are, else text."""
    with open_tables(path, str(path), build_load_options(TABLE, **keywords)) as tables:
        table, columns = tables[-1], []
        record_columns(table, {})
        for cells in table.columns:
            numbers, text_rows = parse_numbers(cells, table.decimal or ".")
            columns.append(cells.map(unescape_name) if text_rows.size else pd.Series(numbers))
        return pd.concat(columns, axis=1).set_axis(list(map(unescape_name, table.headers)), axis=1)


def _to_json_value(cell: Any) -> object:
    if pd.isna(cell) or cell in (np.inf, -np.inf):
        return None
    return format_timestamp(cell) if isinstance(cell, pd.Timestamp) else cell


def _preview_prices(source: list[str], **keywords: Any) -> _Preview:
    prices = load_prices(source, **keywords)
    unit = (
        "returns" if keywords.get("returns") else "ratios" if keywords.get("ratios") else "prices"
    )
    facts: dict[str, object] = {"unit": unit, "currency": prices.currency}
    facts |= {"fields": list(prices.tables()), "nominal_dates": prices.nominal_dates}
    return prices.close, facts, prices.notes


def _preview_rates(path: Path, **keywords: Any) -> _Preview:
    series = read_rate_series(path, **keywords)
    frame = pd.DataFrame({"annual_rate": series.rates}, pd.DatetimeIndex(series.dates))
    return frame, {"mean_annual_rate": float(series.rates.mean())}, ()


def _preview_weights(path: Path, **keywords: Any) -> _Preview:
    table = load_any_weights(path, **keywords)
    if isinstance(table, Allocation):
        frame = pd.DataFrame({"asset": list(table), "weight": list(table.values())})
        return frame, {"total": sum(table.values())}, ()
    return pd.DataFrame(table.weights, pd.DatetimeIndex(table.times), table.assets), {}, ()


def _preview_features(path: Path, **keywords: Any) -> _Preview:
    table = load_features(path, **keywords)
    return pd.DataFrame(table.values, pd.DatetimeIndex(table.times), table.names), {}, ()


def _preview_scores(path: Path, **keywords: Any) -> _Preview:
    table = load_scores(path, **keywords)
    frame = pd.DataFrame(table.scores, pd.DatetimeIndex(table.times), table.assets)
    return frame, {"empty_cells": int(np.isnan(table.scores).sum())}, ()


def _preview_members(path: Path, **keywords: Any) -> _Preview:
    members = load_members(path, **keywords)
    starts, ends = (
        np.where(np.isin(times, [MIN_DATE, MAX_DATE]), np.datetime64("NaT", "us"), times)
        for times in (members.starts, members.ends)
    )
    frame = pd.DataFrame({"ticker": members.tickers, "start_date": starts, "end_date": ends})
    return frame, {"ticker_count": len(set(members.tickers))}, ()


def _preview_groups(path: Path, **keywords: Any) -> _Preview:
    by_asset = load_groups(path, **keywords).by_asset
    frame = pd.DataFrame({"asset": list(by_asset), "group": list(by_asset.values())})
    return frame, {"groups": list(dict.fromkeys(by_asset.values()))}, ()


def _preview_holdings(path: Path, **keywords: Any) -> _Preview:
    holdings = load_holdings(path, **keywords)
    frame = pd.DataFrame({"asset": list(holdings.shares), "shares": list(holdings.shares.values())})
    return frame, {"cash": holdings.cash}, holdings.notes


_PREVIEWERS: dict[str, Callable[..., _Preview]] = {
    "prices": _preview_prices,
    "rates": _preview_rates,
    "weights": _preview_weights,
    "features": _preview_features,
    "scores": _preview_scores,
    "members": _preview_members,
    "groups": _preview_groups,
    "holdings": _preview_holdings,
    "fx-rates": lambda path, **keywords: (load_fx_rates(path, **keywords).rates, {}, ()),
    "flows": lambda path, **keywords: (read_flow_table(path, **keywords).to_frame(), {}, ()),
    "table": lambda path, **keywords: (read_table(path, **keywords), {}, ()),
}
