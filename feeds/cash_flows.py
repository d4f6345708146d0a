"""Loader for deposits and withdrawals, given as text such as 500:monthly or as a dated table."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ..core.cash_flows import FLOW_PERIODS, CashFlows, PeriodicFlow
from ..errors import DataError, SettingError
from ..files import resolve_paths
from ..formats import format_truncated_list
from .reader import build_load_options, open_tables, reject_keywords
from .sources import PandasTable, PathLike, TableKeywords
from .tables.layout import is_text_column
from .tables.schema import Schema
from .tables.table import Table
lazy from .dated_numbers import ValueColumns, read_dated_records

type _SingleSource = CashFlows | PathLike | PandasTable | Mapping[Any, float]
type CashFlowSource = _SingleSource | Sequence[_SingleSource]

FLOWS = Schema("flows", {"date": "", "amount": "amount cashflow flow netflow netamount value"})
_PERIODIC_FLOW = re.compile(r"\s*([^:%]+?)\s*(%?)\s*:\s*([a-z-]+)\s*", re.IGNORECASE)
_DEPOSIT = re.compile(r"(?i)deposit|contribution|inflow|credit")
_WITHDRAWAL = re.compile(r"(?i)withdraw|redemption|outflow|debit")


def load_cash_flows(source: CashFlowSource, **keywords: Unpack[TableKeywords]) -> CashFlows:
    """Load an account's deposits, which are positive, and its withdrawals.

    Args:
        source: Text such as "500:monthly" or "-4%:yearly"; a file, Series, DataFrame or dict of
            amounts by date; or a list of these, which add up.
        keywords: The reading options of `load_prices`. The roles are `date` and `amount`.

    Raises:
        SettingError: `source` is neither valid text nor an existing file.
        DataError: A table cannot be read, or its column of amounts is ambiguous.
    """
    sources = source if isinstance(source, list | tuple) else [source]
    if not any(map(is_flow_table, sources)):
        reject_keywords(source, **keywords)
    parts = [_load_single_source(item, keywords) for item in sources]
    if len(parts) == 1:
        return parts[0]
    if not parts:
        raise SettingError(f"cash_flows={source!r} has no flow. Give one, such as 500:monthly.")
    dates = np.concatenate([part.dates for part in parts])
    amounts, order = np.concatenate([part.amounts for part in parts]), dates.argsort(kind="stable")
    periodic = [flow for part in parts for flow in part.periodic]
    inputs = tuple(path for part in parts for path in part.inputs)
    return CashFlows(periodic, dates[order], amounts[order], inputs)


def is_flow_table(source: object) -> bool:
    if isinstance(source, str):
        return os.path.exists(os.path.expanduser(source))
    return isinstance(source, os.PathLike | pd.Series | pd.DataFrame | Mapping)


def _load_single_source(source: Any, keywords: TableKeywords) -> CashFlows:
    if isinstance(source, CashFlows):
        return source
    if not is_flow_table(source):
        return CashFlows([_parse_periodic_flow(source)])
    amounts = read_flow_table(source, **keywords)
    inputs = resolve_paths(source) if isinstance(source, str | os.PathLike) else ()
    return CashFlows((), amounts.index.to_numpy("M8[us]"), np.asarray(amounts, np.float64), inputs)


def _parse_periodic_flow(text: object) -> PeriodicFlow:
    match = _PERIODIC_FLOW.fullmatch(text) if isinstance(text, str) else None
    try:
        amount = float(match[1]) if match else math.nan
    except ValueError:
        amount = math.nan
    if not (match and math.isfinite(amount) and match[3].lower() in FLOW_PERIODS):
        raise SettingError(
            f"cash_flows must be an existing file, or AMOUNT:PERIOD as in 500:monthly or "
            f"-4%:yearly, not {text!r:.80}. The periods are {', '.join(FLOW_PERIODS)}."
        )
    if match[2] and amount <= -100:
        raise SettingError(f"cash_flows={text!r} withdraws the whole account. Give less than 100%.")
    return PeriodicFlow(amount / 100 if match[2] else amount, match[3].lower(), bool(match[2]))


def read_flow_table(source: Any, **keywords: Unpack[TableKeywords]) -> pd.Series[float]:
    """Return the net amount of each date in a table.

    In a table without signs, a header or a column of types marks the withdrawals.
    """
    source = pd.Series(source) if isinstance(source, Mapping) else source
    source = source.to_frame(source.name or "amount") if isinstance(source, pd.Series) else source
    label = "the table of cash_flows" if isinstance(source, pd.DataFrame) else str(source)
    options = build_load_options(FLOWS, **keywords)
    with open_tables(source, label, options) as tables:
        records = read_dated_records(tables, options, _select_columns)[0].dropna()
        if records.empty:
            raise DataError("it has no flows.")
        amounts = _apply_signs(records["value"], records["name"].astype(str))
    return amounts.groupby(records["time"]).sum().rename("amount")


def _apply_signs(amounts: pd.Series[float], names: pd.Series[str]) -> pd.Series[float]:
    """Negate the positive `amounts` whose header or type, in `names`, is that of a withdrawal."""
    is_withdrawal = names.str.contains(_WITHDRAWAL)
    if not (amounts[is_withdrawal] > 0).any():
        return amounts
    is_unclear = (amounts < 0) | ~(is_withdrawal | names.str.contains(_DEPOSIT))
    for name, amount in zip(names[is_unclear], amounts[is_unclear], strict=True):
        raise DataError(
            f"its withdrawals have no sign, so the direction of {name} {amount:g} is unclear. Give "
            "withdrawals a minus sign, or remove that row."
        )
    return amounts.mask(is_withdrawal, -amounts)


def _select_columns(table: Table, roles: dict[str, int], indices: list[int]) -> ValueColumns:
    headers = table.headers
    directed = [i for i in indices if _DEPOSIT.search(headers[i]) or _WITHDRAWAL.search(headers[i])]
    indices = [roles["amount"]] if "amount" in roles else directed or indices
    if len(indices) > 1 and not directed:
        names = format_truncated_list([headers[i] for i in indices])
        raise DataError(
            f"it has several numeric columns: {names}. Name that of the amounts, as in "
            f"{FLOWS.format_option('amount')}."
        )
    for index in indices:
        if "%" in headers[index] or table.columns[index].astype(str).str.contains("%").any():
            raise DataError(
                f"the column {headers[index] or index} has percentages. Give amounts of money, or "
                "a periodic flow such as -4%:yearly."
            )
    type_indices = (
        index
        for index in range(len(headers))
        if index != roles["date"] and is_text_column(table, index) and len(indices) == 1
        if (cells := table.columns[index].fillna("").astype(str)).str.contains(_WITHDRAWAL).any()
        if cells.str.strip().all()
    )
    return ValueColumns(indices, next(type_indices, None))
