"""Validation, merging and sorting of rows from any number of files into each asset's bars."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.prices import format_timestamp
from ...errors import DataError
from ...formats import format_truncated_list
from .dates import Timestamps
from .headers import ACTION_ROLES, EVENT_ROLES, PRICE_ROLES, normalize_name
from .load_options import RETURNS_OPTION, LoadOptions, Period
from .series import ASSET_COLUMN_HINT, AssetSeries
from .timeline import align_bar_times


def group_series_by_asset(
    all_series: Sequence[AssetSeries], options: LoadOptions
) -> tuple[list[list[AssetSeries]], tuple[str, ...]]:
    """Return each asset's validated parts on a common timeline, and notes.

    Rows that have an event but no price are kept.
    """
    validated = [_validate_series(series, options) for series in all_series]
    _check_all_have_prices(validated)
    validated = [series for series in validated if len(series.timestamps.local)]
    times, notes = align_bar_times(validated)
    aligned = [
        series.with_data(Timestamps(series_times), series.values)
        for series, series_times in zip(validated, times, strict=True)
    ]
    return _group_by_name(_rename_series_after_files(aligned)), notes


def concatenate_series(parts: Sequence[AssetSeries]) -> AssetSeries:
    """Concatenate `parts`, keeping price roles that all have and action roles that any has."""
    series = max(parts, key=lambda part: len(part.timestamps.local))
    if len(parts) == 1:
        return series
    roles = dict.fromkeys(role for part in parts for role in part.values)
    kept_roles = [
        role for role in roles if role in ACTION_ROLES or all(role in part.values for part in parts)
    ]

    hints = [part.duplicate_hint for part in parts]

    def get_column(part: AssetSeries, role: str) -> np.ndarray:
        return part.values.get(role, np.full(len(part.timestamps.local), np.nan))

    return replace(
        series,
        origin=format_truncated_list(list(dict.fromkeys(part.origin for part in parts))),
        timestamps=Timestamps(np.concatenate([part.timestamps.local for part in parts])),
        values={
            role: np.concatenate([get_column(part, role) for part in parts]) for role in kept_roles
        },
        duplicate_hint=lambda: next(filter(None, (hint() for hint in hints)), ""),
        headers={
            role: header for part in (*parts, series) for role, header in part.headers.items()
        },
    )


def sort_bars(series: AssetSeries, period: Period) -> AssetSeries:
    """Return the priced rows sorted by time, without duplicates.

    Conflicting duplicates raise `DataError` inside `period`, and are dropped outside it.
    """
    if (missing := np.isnan(series.values[series.close_role])).any():
        series = series[~missing]
    ticks = series.timestamps.local.view(np.int64)
    if (ticks[1:] > ticks[:-1]).all():
        return series
    series = series[np.argsort(ticks, kind="stable")]
    times = series.timestamps.local
    duplicate_rows = np.flatnonzero(times[1:] == times[:-1])
    conflicting_times = times[:0]
    for role in (role for role in (series.close_role, "open") if role in series.values):
        first_values = series.values[role][duplicate_rows]
        second_values = series.values[role][duplicate_rows + 1]
        differs = abs(first_values - second_values) > 1e-9 * abs(first_values)
        for index in np.flatnonzero(differs & period.contains(times[duplicate_rows]))[:1]:
            raise DataError(
                f"{series.origin}: {series.asset} has two different {role.removeprefix('adj_')}s "
                f"on {format_timestamp(times[duplicate_rows[index]])}, {first_values[index]:.10g} "
                f"and {second_values[index]:.10g}.{series.duplicate_hint() or ASSET_COLUMN_HINT}"
            )
        conflicting_times = np.append(conflicting_times, times[duplicate_rows[differs]])
    keep_mask = ~np.isin(times, conflicting_times)
    keep_mask[duplicate_rows + 1] = False
    return series[keep_mask] if duplicate_rows.size else series


def _validate_series(series: AssetSeries, options: LoadOptions) -> AssetSeries:
    """Drop empty rows and validate prices. An open of 0 is a vendor's missing value."""
    values, close_role = dict(series.values), series.close_role
    if "volume" in values and not options.returns and not values[close_role].all():
        is_suspended = (values[close_role] == 0) & ~(values["volume"] > 0)
        values[close_role] = np.where(is_suspended, np.nan, values[close_role])
        series = series.with_data(series.timestamps, dict(values))
    if not (keep_mask := ~np.isnan(values[close_role])).all():
        for role in values.keys() & EVENT_ROLES:
            keep_mask |= np.nan_to_num(values[role]) != 0
        rows = np.flatnonzero(keep_mask)
        is_contiguous = rows.size and rows[-1] - rows[0] + 1 == rows.size  # a slice avoids a copy
        series = series[slice(rows[0], rows[-1] + 1) if is_contiguous else rows]
        values = dict(series.values)
    lower_bound = -np.inf if options.returns else 0.0
    for role, numbers in series.values.items():
        is_checked = role in PRICE_ROLES and numbers.size
        if not is_checked or lower_bound < numbers.min() <= numbers.max() < np.inf:
            continue
        is_too_low = numbers <= lower_bound if role == close_role else numbers < 0
        is_invalid, times = np.isinf(numbers) | is_too_low, series.timestamps.local
        for row in np.flatnonzero(is_invalid & options.period.contains(times))[:1]:
            hint = "A price must be finite and above zero: correct it, or empty the cell."
            if role == close_role and lower_bound == 0 and 0.1 < np.mean(numbers < 0) < 0.9:
                hint = f"If these are returns, give {RETURNS_OPTION}, or --returns percent."
            raise DataError(
                f"{series.origin}: {series.asset} has {numbers[row]:g} for its "
                f"{role.removeprefix('adj_')} on {format_timestamp(times[row])}. {hint}"
            )
        values[role] = np.where(is_invalid | (numbers == lower_bound), np.nan, numbers)
    return series.with_data(series.timestamps, values)


def _check_all_have_prices(all_series: Sequence[AssetSeries]) -> None:
    def has_price(closes: np.ndarray) -> bool:
        return bool(closes.size) and not (np.isnan(closes[0]) and np.isnan(closes).all())

    priced = {series.asset for series in all_series if has_price(series.values[series.close_role])}
    if empty := {
        series.asset: series.origin for series in all_series if series.asset not in priced
    }:
        raise DataError(
            f"{next(iter(empty.values()))}: there is no price at all for "
            f"{format_truncated_list(list(empty), 10)}. Download the prices again, or remove the "
            "asset."
        )


def _rename_series_after_files(all_series: list[AssetSeries]) -> list[AssetSeries]:
    """Rename series after their files if they share a name and dates.

    Such a name cannot be a ticker.
    """
    times_by_name = defaultdict(list)
    for series in all_series:
        if series.file_name:
            times_by_name[series.asset].append(series.timestamps.local)
    shared_names = {
        name
        for name, times in times_by_name.items()
        if len(times) > 1 and np.isin(times[0], np.concatenate(times[1:])).mean() > 0.5
    }
    return [
        replace(series, asset=series.file_name)
        if series.file_name and series.asset in shared_names
        else series
        for series in all_series
    ]


def _group_by_name(all_series: Sequence[AssetSeries]) -> list[list[AssetSeries]]:
    """Group series by asset name. KO and ko are one asset unless their dates overlap."""
    assets: dict[str, list[AssetSeries]] = defaultdict(list)
    canonical_names: dict[str, str] = {}
    for series in all_series:
        name = canonical_names.setdefault(normalize_name(series.asset), series.asset)
        if name != series.asset and any(
            np.isin(series.timestamps.local, part.timestamps.local).any() for part in assets[name]
        ):
            name = series.asset
        assets[name].append(series)
    return list(assets.values())
