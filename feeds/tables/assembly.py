"""Alignment of the assets' adjusted bars into one table per field."""

from collections import defaultdict
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from ...core.price_checks import has_mixed_adjustment
from ...core.prices import TABLES, PriceTables
from ...formats import format_truncated_list
from . import limits
from .series import AssetSeries


def assemble_fields(assets: list[AssetSeries]) -> tuple[PriceTables, tuple[str, ...]]:
    """Return a table per field, indexed by the union of the assets' bar times, and notes."""
    assets, open_notes = _drop_unusable_opens(assets)
    return cast(PriceTables, _align_series(assets)), (*_format_column_notes(assets), *open_notes)


def _drop_unusable_opens(assets: list[AssetSeries]) -> tuple[list[AssetSeries], tuple[str, ...]]:
    """Drop all opens unless every asset has valid ones, as fills at the open require."""
    if not any("open" in series.values for series in assets):
        return assets, ()
    missing = [
        series.asset for series in assets if np.isnan(series.values.get("open", np.nan)).all()
    ]
    invalid = [
        series.asset
        for series in assets
        if "open" in series.values and has_mixed_adjustment(series.values)
    ]
    if not missing and not invalid:
        return assets, ()
    dropped = ("open", "high", "low") if invalid else ("open",)
    stripped = [
        replace(
            series,
            values={key: value for key, value in series.values.items() if key not in dropped},
        )
        for series in assets
    ]
    cause = f"there are none for {format_truncated_list(missing)}"
    if invalid:
        cause = f"those of {format_truncated_list(invalid)} do not match the closes"
    return stripped, (f"Opens are left out: {cause}.",) * bool(
        invalid or len(missing) < len(assets)
    )


def _format_column_notes(assets: list[AssetSeries]) -> tuple[str, ...]:
    assets_by_column = defaultdict(list)
    for series in assets:
        assets_by_column[series.headers.get("close", "")].append(series.asset)
    if len(assets_by_column) == 1:
        return tuple(f"Closes are from the column {name!r}." for name in assets_by_column if name)
    descriptions = [
        f"{column!r} ({format_truncated_list(names, 2)})"
        for column, names in assets_by_column.items()
        if column
    ]
    return (f"Closes are from the columns {format_truncated_list(descriptions)}.",)


def _align_series(assets: list[AssetSeries]) -> dict[str, pd.DataFrame]:
    asset_ticks = [series.timestamps.local.view(np.int64) for series in assets]
    longest = max(asset_ticks, key=len)
    slices = [_find_contiguous_slice(longest, ticks) for ticks in asset_ticks]
    unaligned_ticks = [ticks for ticks, rows in zip(asset_ticks, slices, strict=True) if not rows]
    all_ticks = np.sort(pd.unique(np.concatenate([longest, *unaligned_ticks])))
    limits.check_prices(len(assets), len(all_ticks))
    if len(all_ticks) > len(longest):
        slices = [_find_contiguous_slice(all_ticks, ticks) for ticks in asset_ticks]
    row_indexers = [
        row_slice or np.searchsorted(all_ticks, ticks)
        for row_slice, ticks in zip(slices, asset_ticks, strict=True)
    ]
    dates = pd.DatetimeIndex(all_ticks.view(assets[0].timestamps.local.dtype))
    tables = {}
    for field in TABLES:
        if any(field in series.values for series in assets):
            block = np.full((len(assets), len(all_ticks)), np.nan)
            for row, series, indexer in zip(block, assets, row_indexers, strict=True):
                row[indexer] = series.values.get(field, np.nan)
            tables[field] = pd.DataFrame(
                block.T, dates, [series.asset for series in assets], copy=False
            )
    return tables


def _find_contiguous_slice(all_ticks: np.ndarray, ticks: np.ndarray) -> slice | None:
    """Return the slice of `all_ticks` equal to `ticks`, or None. This avoids a search per bar."""
    start = int(np.searchsorted(all_ticks, ticks[0]))
    row_slice = slice(start, start + len(ticks))
    return row_slice if np.array_equal(all_ticks[row_slice], ticks) else None
