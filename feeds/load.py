"""Entry point that loads prices from any supported source."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import progress
from ..core.price_checks import resembles_ratios
from ..core.prices import DateLike, Prices
from ..errors import DataError, SettingError, add_error_context, make_unknown_name_error
from ..files import resolve_paths
from ..formats import format_truncated_list
from .bundled import BUNDLED, load_bundled
from .reader import point_to_inspect
from .sources import (
    Columns,
    DateOrder,
    Filters,
    FxSource,
    PriceSource,
    ReturnUnit,
    Splits,
)
from .tables import limits
from .tables.dates import DateReader
from .tables.schema import PRICES
lazy from .adjustment.total_return import adjust_to_total_return
lazy from .adjustment.user_splits import Split, parse_splits
lazy from .currencies import Currencies, convert_currency, read_currencies
lazy from .tables.assembly import assemble_fields
lazy from .tables.compounding import check_ratios, compound_ratios, convert_returns_to_ratios
lazy from .tables.layout import Layout, find_layout
lazy from .tables.load_options import LoadOptions, Period
lazy from .tables.merging import group_series_by_asset
lazy from .tables.reading import list_files, read_tables
lazy from .tables.series import AssetSeries, read_series
lazy from .tables.table import Table


class _OpenedSource(NamedTuple):
    label: str
    readers: dict[str, Callable[[], Iterable[Table]]]
    """A reader for each part of the source, keyed by its label in error messages."""
    notes: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = ()
    paths: Sequence[Path] = ()


def load_prices(
    source: PriceSource,
    *,
    start: DateLike | None = None,
    end: DateLike | None = None,
    columns: Columns | None = None,
    filters: Filters | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    date_format: str | None = None,
    ratios: bool = False,
    returns: bool | ReturnUnit = False,
    splits: Splits | None = None,
    adjusted: bool = False,
    currency: str | None = None,
    fx_rates: FxSource | None = None,
    asset_currencies: Mapping[str, str] | str | None = None,
) -> Prices:
    """Load total-return prices from `start` to `end` inclusive.

    Args:
        source: A bundled data set's name, a file, a directory, a list of those, a DataFrame or
            Series, a dict of them by asset, or `Prices`.
        start: The first date to load; by default the earliest in `source`.
        end: The last date to load; by default the latest in `source`.
        columns: Maps roles such as "date" and "close" to headers, or to zero-based column indices.
        filters: Maps headers to the value, or the values, that a row must have to be read.
        encoding: The encoding of text files; by default it is detected.
        date_order: "dmy", "mdy" or "ymd", for ambiguous dates such as 01/02/2024.
        date_format: A `strptime` pattern, for dates whose format is not detected.
        ratios: Whether each value is a price relative: a close divided by the previous close.
        returns: Whether the values are returns. "percent" or "fraction" also sets their unit.
        splits: Splits that `source` does not list, as in `["KO:2012-08-13:2"]`.
        adjusted: Whether the prices are split-adjusted, so that a split-like jump is a real move.
        currency: The code of the currency to convert the prices to, such as "USD".
        fx_rates: A file or DataFrame of exchange rates, with columns named as in EURUSD.
        asset_currencies: The currency of each asset, or one for all, overriding `source`.

    Returns:
        The prices, with notes on how they were read and adjusted.

    Raises:
        DataError: If `source` is unreadable, ambiguous or contains invalid prices.
        SettingError: If an option is invalid or does not apply to `source`.
    """
    user_splits = parse_splits(splits)
    conversion = currency, fx_rates, asset_currencies
    if prices := _load_prebuilt_prices(source):
        table_options = {"columns": columns, "filter": filters, "encoding": encoding}
        date_options = {"date-order": date_order, "date-format": date_format}
        value_options = {"ratios": ratios, "returns": returns, "split": user_splits}
        for name, value in {**table_options, **date_options, **value_options}.items():
            if value:
                raise SettingError(
                    f"{prices.source} is already a table of prices, so options for reading a file, "
                    f"such as --{name}, do not apply to it."
                )
        if all(value is None for value in conversion):
            return prices.between(start, end)
        return convert_currency(prices.between(start, end), {}, *conversion)
    date_reader = DateReader(date_order, date_format, period_end=True)
    period = Period.from_dates(start, end)
    options = LoadOptions(
        PRICES, columns or {}, filters, encoding, date_reader, period, ratios, returns or False
    )
    if user_splits and options.needs_compounding:
        raise SettingError(
            f"--split is for prices, and conflicts with ratios={ratios!r}, returns={returns!r}. "
            "In a table of returns, correct that return."
        )
    opened_source = _open_source(source, options)
    try:
        with (
            point_to_inspect(PRICES, *opened_source.paths),
            np.errstate(over="ignore", invalid="ignore", divide="ignore"),  # extreme values
        ):
            prices, currencies = _read_prices(opened_source, options, user_splits, adjusted)
            return convert_currency(prices.between(start, end), currencies, *conversion)
    except MemoryError:
        pass  # raised below, once the tables that exhausted memory are released
    raise limits.make_out_of_memory_error(opened_source.label)


def _read_prices(
    opened_source: _OpenedSource, options: LoadOptions, splits: list[Split], adjusted: bool
) -> tuple[Prices, Currencies]:
    label, notes = opened_source.label, dict.fromkeys(opened_source.notes)
    layouts: list[Layout] = []
    all_series: list[AssetSeries] = []
    currencies: Currencies = defaultdict(set)
    with progress.track_task("Reading prices", len(opened_source.readers)) as advance:
        for origin, read_part in opened_source.readers.items():
            with add_error_context(origin):
                tables = [table for table in read_part() if len(table.columns[0])]
            while tables:
                with add_error_context((table := tables.pop(0)).origin):
                    layouts.append(find_layout(table, options))
                    table_series = read_series(table, layouts[-1], options)
                all_series += table_series
                names = [series.asset for series in table_series]
                for name, labels in read_currencies(table, layouts[-1], names).items():
                    currencies[name] |= labels
                    if file_name := table_series[0].file_name:
                        currencies[file_name.casefold()] |= labels
                notes |= dict.fromkeys(table.notes)
            advance(1)
    if not all_series:
        raise DataError(f"{label}: no row matches filters={options.filters!r}.")
    times = (
        np.concatenate([series.timestamps.local for series in all_series])
        if options.needs_compounding
        else None
    )
    assets, timezone_notes = group_series_by_asset(all_series, options)
    del all_series  # as large as the tables, which are about to be copied
    bars, adjustment_notes, delisted_assets = adjust_to_total_return(
        assets, options, splits, adjusted
    )
    fields, assembly_notes = assemble_fields(bars)
    del assets, bars
    close = fields["close"]
    unit_notes: tuple[str, ...] = ()
    if times is not None:
        if options.returns:
            has_percent_signs = any(layout.has_percent_signs for layout in layouts)
            close, unit_notes = convert_returns_to_ratios(
                close, options.returns, has_percent_signs, label
            )
        else:
            check_ratios(close, label)
        with add_error_context(label):
            fields = {"close": compound_ratios(close, times[times < close.index[0]])}
    elif resembles_ratios(close.to_numpy()):
        raise DataError(
            f"{label}: the numbers scatter about 1, like price ratios and unlike prices. Read "
            "them with --ratios (in Python, ratios=True). If they are prices, multiply them by 100."
        )
    source_notes = *notes, *assembly_notes, *timezone_notes, *_format_layout_notes(layouts)
    prices = Prices(
        **fields,
        source=label,
        notes=(*source_notes, *unit_notes, *adjustment_notes),
        nominal_dates=any(layout.date_index is None for layout in layouts),
        nominal_prices=options.needs_compounding or _is_rebased_to_one(close),
        inputs=opened_source.inputs,
        with_delisting_return=delisted_assets,
    )
    return prices, currencies


def _is_rebased_to_one(close: pd.DataFrame) -> bool:
    first_row = close.to_numpy()[0]
    return close.shape[1] > 1 and bool((first_row == 1).all())


def _load_prebuilt_prices(source: PriceSource) -> Prices | None:
    """Return the prices if `source` is `Prices` or a bundled data set's name, otherwise None."""
    if isinstance(source, Prices):
        return source.aligned()
    if isinstance(source, list | tuple) and len(source) == 1:
        return _load_prebuilt_prices(source[0])
    name = str(source).lower() if isinstance(source, str | os.PathLike) else None
    if name not in BUNDLED:
        return None
    if not os.path.exists(str(source)):
        return load_bundled(name)
    if not isinstance(source, str):
        return None
    prices = load_bundled(name)
    note = f"This is the bundled set. For your own {source}, write ./{source}."
    return replace(prices, notes=(note, *prices.notes))


def _open_source(source: PriceSource, options: LoadOptions) -> _OpenedSource:
    if isinstance(source, pd.DataFrame | pd.Series):
        label = f"the {type(source).__name__}"
        return _OpenedSource(
            label, {label: partial(_convert_frame_to_tables, source, label, None, options)}
        )
    if isinstance(source, Mapping) and source:
        origins = {f"the table for {name}": name for name in source}
        return _OpenedSource(
            "the DataFrames",
            {
                origin: partial(_convert_frame_to_tables, source[name], origin, str(name), options)
                for origin, name in origins.items()
            },
        )
    items: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike) and item for item in items):
        raise SettingError(
            "Prices come from a bundled set's name, a file, a directory, a list of files, a "
            f"DataFrame or a dict of DataFrames, not from source={source!r:.60}."
        )
    paths = [Path(item).expanduser() for item in items]
    for path in paths:
        if not os.path.exists(path):
            if path.suffix or len(path.parts) > 1:
                raise DataError(f"There is no file or directory {path}.")
            raise make_unknown_name_error("data set, file or directory", str(path), BUNDLED)
    try:
        files, skipped_names = list_files(paths)
    except OSError as error:
        raise DataError(f"{error.filename} cannot be read: {error.strerror}.") from error
    notes = (
        (f"Not read from the directory: {format_truncated_list(skipped_names)}.",)
        if skipped_names
        else ()
    )
    return _OpenedSource(
        format_truncated_list([str(path) for path in paths]),
        {str(file): partial(read_tables, file, options) for file in files},
        notes,
        resolve_paths(*dict.fromkeys(paths + files)),
        paths,
    )


def _convert_frame_to_tables(
    data: object, origin: str, asset: str | None, options: LoadOptions
) -> list[Table]:
    """Convert `data` to a table. `asset`, a dict key, overrides the name of a single column."""
    if isinstance(data, pd.DataFrame) and asset and data.shape[1] == 1:
        data = data.iloc[:, 0]
    if isinstance(data, pd.Series):
        data = data.to_frame(asset or ("close" if data.name is None else data.name))
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"it must be a DataFrame or Series, not a {type(data).__name__}.")
    return read_tables(data, options, origin, asset or "asset")


def _format_layout_notes(layouts: list[Layout]) -> Iterator[str]:
    if ignored := list(
        dict.fromkeys(name for layout in layouts for name in layout.ignored_headers)
    ):
        yield f"Columns without numbers are left out: {format_truncated_list(ignored)}."
    if any(layout.date_index is None for layout in layouts):
        yield "The rows have no dates: they are taken as oldest first, on nominal business days."
