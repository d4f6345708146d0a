"""Reader for the group of each asset, such as its sector."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack
from unicodedata import normalize

import pandas as pd

from ..core.constraints import Groups
from ..errors import DataError, SettingError
from ..files import resolve_paths
from ..formats import format_count
from .reader import build_load_options, open_tables, reject_keywords
from .sources import PathLike, TableKeywords
from .tables.load_options import LoadOptions
from .tables.schema import Schema, record_columns
from .tables.table import Row, Table, format_cell, unescape_name

type GroupsSource = PathLike | Mapping[Any, Any] | pd.Series | pd.DataFrame | Groups

GROUPS = Schema(
    "groups",
    {
        "asset": "ticker tickers symbol asset permno tic code instrument security stock isin name",
        "group": "group groups sector gicssector assetclass class category industry country region",
    },
    header_roles=[("group",)],
)


def load_groups(source: GroupsSource, **keywords: Unpack[TableKeywords]) -> Groups:
    """Load the group of each asset.

    Args:
        source: A dict or Series by asset, or a file or DataFrame with the columns `asset,group`.
        keywords: As for `load_prices`. The roles are `asset` and `group`.

    Raises:
        DataError: If the table is unreadable or empty, puts an asset in two groups, or spells a
            group in two ways.
        SettingError: If `source` has an unsupported type, or a group is not a name.
    """
    if isinstance(source, Groups):
        reject_keywords(source, **keywords)
        return source
    if isinstance(source, Mapping | pd.Series):
        reject_keywords("groups", **keywords)
        if not all(pd.api.types.is_scalar(group) for _, group in source.items()):
            raise SettingError(
                f"groups must map each asset to one group, as in {{'AAPL': 'Tech'}}, not "
                f"{source!r:.80}."
            )
        by_asset = _index_by_asset([*map(format_cell, pair)] for pair in source.items())
        return Groups(_describe_groups(by_asset), by_asset)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise SettingError(
            f"groups takes a dict by asset, or a file or DataFrame of asset,group, not "
            f"{source!r:.60}."
        )
    inputs = () if isinstance(source, pd.DataFrame) else resolve_paths(source)
    if isinstance(source, pd.DataFrame) and len(source.columns) == 1:
        source = source.rename_axis(str(source.index.name or "asset"))
    options = build_load_options(GROUPS, **keywords)
    with open_tables(source, str(source) if inputs else "the table of groups", options) as tables:
        by_asset = _index_by_asset(row for table in tables for row in _list_rows(table, options))
        if not by_asset:
            raise DataError(
                "it needs rows under the column headers asset and group. Name other headers, as "
                f"in {GROUPS.format_option('asset', 'group')}."
            )
    return Groups(str(source) if inputs else _describe_groups(by_asset), by_asset, inputs)


def _list_rows(table: Table, options: LoadOptions) -> list[Row]:
    """Return the rows of `[asset, group]`, or none if `table` lacks either column."""
    roles = GROUPS.find_columns(table.headers, options.columns)
    if table.headers[:1] == [""]:  # an unnamed index, as pandas writes it
        roles.setdefault("asset", 0)
    if len(roles) < len(GROUPS.aliases):
        return []
    record_columns(table, {index: role for role, index in roles.items()})
    return [[unescape_name(row[roles["asset"]]), row[roles["group"]]] for row in table.list_rows()]


def _index_by_asset(rows: Iterable[Row]) -> dict[str, str]:
    """Return each asset's group. A row with an empty cell, such as a footer, assigns none."""
    by_asset: dict[str, str] = {}
    names_by_key: dict[str, str] = {}
    for asset, raw_group in filter(all, rows):
        group = normalize("NFC", raw_group)
        if by_asset.setdefault(asset, group) != group:
            raise DataError(
                f"{asset} is in the groups {by_asset[asset]} and {group}. Give it one group."
            )
        first_name = names_by_key.setdefault(normalize("NFKC", group).casefold().rstrip("."), group)
        if first_name != group:
            raise DataError(
                f"{asset} is in the group {group!r}, which would be limited apart from "
                f"{first_name!r}. Spell each group in one way."
            )
    return by_asset


def _describe_groups(by_asset: Mapping[str, str]) -> str:
    group_count = len(set(by_asset.values()))
    return f"{format_count(len(by_asset), 'asset')} in {format_count(group_count, 'group')}"
