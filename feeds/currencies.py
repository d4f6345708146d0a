"""Detection of each asset's currency, and conversion of prices to one currency."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from ..core.calendar import DAY
from ..core.prices import (
    BOND,
    CURRENCY_OPTION,
    CURRENCY_SYMBOLS,
    Prices,
    find_asset_indices,
    format_timestamp,
    list_currency_codes,
)
from ..errors import DataError, SettingError
from ..files import resolve_paths
from ..formats import format_truncated_list
from .dated_numbers import find_long_columns, read_dated_numbers
from .reader import build_load_options, open_tables, reject_keywords
from .sources import FxSource, TableKeywords
from .tables.headers import get_role
from .tables.layout import Layout
from .tables.number_parsing import CURRENCY_CODES, PENCE_SUFFIX
from .tables.schema import Schema
from .tables.table import Table, format_cell
from .tables.timeline import has_times_of_day

FX_RATES = Schema(
    "fx-rates",
    {"date": "", "pair": "pair currencypair symbol ticker", "rate": "rate fxrate close value"},
)
MAX_RATE_AGE_DAYS = 7
ASSET_CURRENCIES_OPTION = "--asset-currencies ASSET:CODE,... (in Python, asset_currencies=)"

_MINOR_UNITS = {"GBp": "GBP", "GBX": "GBP", "ZAc": "ZAR", "ZAC": "ZAR", "ILA": "ILS"}
_VENDOR_LABELS = {"U$": "USD", "US$": "USD", "E": "EUR", "p": "GBp", "gbx": "GBp", "GBX": "GBp"}
_CURRENCY_TEXT = "|".join(map(re.escape, [*CURRENCY_CODES, *CURRENCY_SYMBOLS]))
_CELL_CURRENCY = re.compile(rf"{_CURRENCY_TEXT}|{PENCE_SUFFIX}")
_HEADER_CURRENCY = re.compile(rf"[(\[](?:in )?({_CURRENCY_TEXT})[)\]]")
_CODE = re.compile(r"[A-Za-z]{3}")
_PAIR = re.compile(r"(?i)([a-z]{3})[ /_.-]?([a-z]{3})(?:=X)?")

type Currencies = dict[str, set[str]]
"""The currencies that the source states for each asset, by its casefolded name."""


class OptionalCode(str):
    """The currency of an asset that is in another file of the run, and may be in this one too."""


class FxRates(NamedTuple):
    source: str
    rates: pd.DataFrame
    """A column per pair: EURUSD holds the dollars that one euro buys."""
    inputs: tuple[Path, ...] = ()


def load_fx_rates(source: FxSource | FxRates, **keywords: Unpack[TableKeywords]) -> FxRates:
    """Load exchange rates from a wide or long table whose series are named as in EURUSD."""
    if isinstance(source, FxRates):
        reject_keywords(source.source, **keywords)
        return source
    if not isinstance(source, str | os.PathLike | pd.DataFrame | pd.Series):
        raise SettingError(f"fx_rates takes a file or a DataFrame, not {source!r:.60}.")
    inputs = resolve_paths(source) if isinstance(source, str | os.PathLike) else ()
    label = str(source) if inputs else "fx_rates"
    options = build_load_options(FX_RATES, period_end=True, **keywords)
    table_source = source.to_frame() if isinstance(source, pd.Series) else source
    with open_tables(table_source, label, options) as tables:
        rates = read_dated_numbers(tables, options, partial(find_long_columns, options))
        matches = {name: match for name in rates.columns if (match := _PAIR.fullmatch(name))}
        pairs = {name: (match[1] + match[2]).upper() for name, match in matches.items()}
        if not pairs or len(set(pairs.values())) < len(pairs):
            raise DataError(
                "name each series once after its pair, as in EURUSD for the dollars that one euro "
                f"buys. It has {format_truncated_list(list(rates.columns), 8)}."
            )
        rates = rates[list(pairs)].rename(columns=pairs)
        for row, column in np.argwhere(rates.to_numpy() <= 0)[:1]:
            raise DataError(
                f"{rates.columns[column]} is not above 0 on {format_timestamp(rates.index[row])}."
            )
    return FxRates(label, rates, inputs)


def read_currencies(table: Table, layout: Layout, names: Sequence[str]) -> Currencies:
    """Return the currencies that `table` states in a column, a header, a row or its prices.

    Args:
        names: The names of the assets that were read from `table`.
    """
    currencies: Currencies = defaultdict(set)
    for group, fields in layout.groups.items():
        index = fields.get("close", fields.get("adj_close", 0))
        assets = names if len(layout.groups) == 1 else [group]
        has_column = layout.currency_index is not None
        cells = table.columns[index if layout.currency_index is None else layout.currency_index]
        if not has_column and (label := _find_header_currency(table, layout, index)):
            pairs = [(asset, label) for asset in assets]
        elif cells.dtype.kind in "iuf":
            pairs = [(asset, table.removed_symbol) for asset in assets]
        else:
            keys = assets[0] if len(assets) == 1 else table.columns[layout.asset_index or 0]
            frame = pd.DataFrame({"asset": keys, "cell": cells}).dropna()
            # A price's symbol is read from the asset's first and last rows only.
            rows = frame.drop_duplicates() if has_column else frame.groupby("asset").nth([0, -1])
            pairs = [
                (format_cell(asset), format_cell(cell) if has_column else _find_symbol(str(cell)))
                for asset, cell in rows.to_numpy()
                if get_role(str(cell)) != "currency"  # a repeated header
            ]
        for asset, label in pairs:
            if label:
                currencies[asset.casefold()].add(_normalize_label(label))
    return currencies


def convert_currency(
    prices: Prices,
    source_currencies: Currencies,
    currency: str | None,
    fx_rates: FxSource | FxRates | None,
    asset_currencies: Mapping[str, str] | str | None,
    download_rates: Callable[[list[str]], FxRates] | None = None,
) -> Prices:
    """Return `prices` in one currency. Amounts of money are converted, and share volumes are not.

    Args:
        source_currencies: The currencies that the source states.
        download_rates: Returns the rates of the given pairs, if `fx_rates` is None.
    """
    labels = _resolve_labels(prices, source_currencies, asset_currencies)
    if currency is None:
        if fx_rates is not None:
            raise SettingError(f"fx_rates requires the currency to convert to: {CURRENCY_OPTION}.")
        currency = _find_common_currency(prices, labels)
        if currency not in _MINOR_UNITS:
            return replace(prices, currency=currency) if currency != prices.currency else prices
        currency = _MINOR_UNITS[currency]
        labels = dict.fromkeys(prices.assets, next(iter(labels.values())))
    elif not _CODE.fullmatch(str(currency)):
        raise SettingError(f"currency takes a code such as USD, not {currency!r}.")
    base, rates = _normalize_label(currency), None if fx_rates is None else load_fx_rates(fx_rates)
    if rates and not labels and not asset_currencies:
        raise SettingError(
            f"{prices.source} states no currency, so fx_rates has nothing to convert. Give "
            f"{ASSET_CURRENCIES_OPTION}."
        )
    assets_by_code = defaultdict(list)
    for asset, label in labels.items():
        assets_by_code[_resolve_symbol(asset, label, base, rates)].append(asset)
    assets_by_code.pop(base, None)
    foreign = sorted({_get_major_unit(code) for code in assets_by_code} - {_get_major_unit(base)})
    if foreign and rates is None and download_rates:
        rates = download_rates([code + _get_major_unit(base) for code in foreign])
    if not assets_by_code and not labels:
        return replace(prices, currency=base)
    factors, notes = pd.DataFrame(1.0, prices.dates, prices.assets), []
    for code, assets in assets_by_code.items():
        factor = np.full(len(prices), 100.0 ** ((base in _MINOR_UNITS) - (code in _MINOR_UNITS)))
        if is_foreign := _get_major_unit(code) in foreign:
            factor *= _compute_factors(prices, assets, code, base, rates)
        factors[assets] = np.repeat(factor[:, None], len(assets), axis=1)
        basis = f"at the rates of {rates.source}" if is_foreign and rates else "at 100 to 1"
        notes.append(f"Converted from {code} to {base} {basis}: {format_truncated_list(assets)}.")
    if labels and (unstated := [name for name in prices.assets if name not in {*labels, BOND}]):
        notes.append(
            f"Taken to be in {base}, as none is stated: {format_truncated_list(unstated)}."
        )
    tables: dict[str, Any] = {
        field: table * factors for field, table in prices.tables().items() if field != "volume"
    }
    inputs = prices.inputs + (rates.inputs if rates else ())
    return replace(prices, **tables, currency=base, notes=(*prices.notes, *notes), inputs=inputs)


def _find_symbol(text: str) -> str:
    return match[0] if (match := _CELL_CURRENCY.search(text)) else ""


def _find_header_currency(table: Table, layout: Layout, index: int) -> str:
    if match := _HEADER_CURRENCY.search(table.headers[index]):
        return match[1]
    for row in (row for row in table.preamble if index < len(row)):
        is_labelled = get_role(row[min(layout.date_index or 0, len(row) - 1)]) == "currency"
        names = (table.headers[index], (table.assets or table.headers)[index])
        if row[index] not in names and (is_labelled or _CELL_CURRENCY.fullmatch(row[index])):
            return row[index]
    return ""


def _normalize_label(label: str) -> str:
    label = _VENDOR_LABELS.get(label, str(label))
    if len(codes := list_currency_codes(label)) != 1 or label in _MINOR_UNITS:
        return label
    return codes.pop().upper()


def _get_major_unit(code: str) -> str:
    return _MINOR_UNITS.get(code, code)


def parse_asset_currencies(asset_currencies: Mapping[str, str] | str | None) -> dict[str, str]:
    """Return the code of each asset. The key of a code for all other assets is empty."""
    codes_by_asset: Any = asset_currencies or {}
    if isinstance(codes_by_asset, str):
        pairs = (part.rpartition(":")[::2] for part in codes_by_asset.split(","))
        codes_by_asset = {asset.strip(): code.strip() for asset, code in pairs}
    if not isinstance(codes_by_asset, Mapping) or not all(
        map(_CODE.fullmatch, map(str, codes_by_asset.values()))
    ):
        raise SettingError(
            "asset_currencies takes a code by asset, as in SAP:EUR,BP:GBp, or one code for all, "
            f"not {asset_currencies!r:.60}."
        )
    return {str(asset): code for asset, code in codes_by_asset.items()}


def _resolve_labels(
    prices: Prices, source_currencies: Currencies, asset_currencies: Mapping[str, str] | str | None
) -> dict[str, str]:
    """Return the currency of each asset that has one. `asset_currencies` overrides the source's."""
    assets = set(map(str.casefold, prices.assets))
    codes_by_asset = {
        name: code
        for name, code in parse_asset_currencies(asset_currencies).items()
        if not isinstance(code, OptionalCode) or name.casefold() in assets
    }
    names = [str(name) for name in codes_by_asset if name != ""]
    indices = find_asset_indices(names, prices.assets, "asset in asset_currencies")
    codes = [code for name, code in codes_by_asset.items() if name != ""]
    overrides = {prices.assets[index]: code for index, code in zip(indices, codes, strict=True)}
    labels = {}
    for asset in prices.assets:
        code = overrides.get(asset, codes_by_asset.get(""))
        candidates = (
            {code} if code else source_currencies.get(asset.casefold()) or {prices.currency or ""}
        )
        if len(candidates) > 1:
            raise DataError(
                f"{prices.source}: {asset} is quoted in {' and '.join(sorted(candidates))}. Keep "
                f"the rows of one, as in --filter currency={min(candidates)} (in Python, filters=)."
            )
        if (label := min(candidates)) and not (asset == BOND and prices.bond_rate is not None):
            labels[asset] = _normalize_label(label)
    return labels


def _find_common_currency(prices: Prices, labels: dict[str, str]) -> str | None:
    distinct = sorted(set(labels.values()), key=lambda label: len(list_currency_codes(label)))
    if distinct and not set.intersection(*map(list_currency_codes, distinct)):
        assets_by_label = {
            label: [asset for asset in labels if labels[asset] == label]
            for label in sorted(distinct)
        }
        listing = "; ".join(
            f"{label}: {format_truncated_list(assets, 10)}"
            for label, assets in assets_by_label.items()
        )
        raise DataError(
            f"{prices.source}: the prices are in different currencies ({listing}), and one account "
            f"holds only one. Convert them with {CURRENCY_OPTION}; downloads need no file."
        )
    return distinct[0] if distinct else None


def _resolve_symbol(asset: str, label: str, base: str, rates: FxRates | None) -> str:
    """Return the code for `label`. A symbol such as $ is the one of its codes that is in use."""
    if len(codes := list_currency_codes(label)) == 1:
        return label
    pairs = list(rates.rates.columns) if rates else []
    in_use = codes & {base, *(pair[:3] for pair in pairs), *(pair[3:] for pair in pairs)}
    if len(in_use) != 1:
        raise DataError(
            f"{asset} is quoted in {label}, which could be {', '.join(sorted(in_use or codes))}. "
            f"Say which with {ASSET_CURRENCIES_OPTION}."
        )
    return in_use.pop()


def _compute_factors(
    prices: Prices, assets: list[str], code: str, base: str, rates: FxRates | None
) -> np.ndarray:
    """Return the units of `base` for one of `code` on each bar, directly or through a third."""
    code, base, names = _get_major_unit(code), _get_major_unit(base), format_truncated_list(assets)
    if rates is None:
        raise DataError(
            f"{names}: converting {code} to {base} requires --fx-rates FILE (in Python, "
            f"fx_rates=), with a column {code}{base}."
        )
    if prices.nominal_dates:
        raise SettingError(f"{prices.source} has no real dates to match with {rates.source}.")
    direct = {pair: rates.rates[pair] for pair in rates.rates.columns}
    series = {pair[3:] + pair[:3]: 1 / column for pair, column in direct.items()} | direct
    routes = [[code + base], *([code + pair[3:], pair[3:] + base] for pair in series)]
    route = next((route for route in routes if all(pair in series for pair in route)), None)
    if route is None:
        raise DataError(
            f"{rates.source} has no rate from {code} to {base}, for {names}. Add a column "
            f"{code}{base} or {base}{code}."
        )
    times, factors = prices.dates.to_numpy(), np.ones(len(prices))
    is_priced = prices.close[assets].notna().any(axis=1).to_numpy()
    for pair in route:
        available_rates = series[pair].dropna()
        dates = available_rates.index.to_numpy()
        # A date's rate is its close, which an intraday bar of that date does not yet know.
        is_lagged = has_times_of_day(times) and not has_times_of_day(dates)
        rows = np.searchsorted(dates + is_lagged * DAY, times, side="right") - 1
        ages = (times - dates[rows]) / DAY if len(dates) else np.zeros(len(times))
        for row in np.flatnonzero(is_priced & ((rows < 0) | (ages > MAX_RATE_AGE_DAYS)))[:1]:
            latest = (
                f"the latest is of {format_timestamp(dates[rows[row]])}" if rows[row] >= 0 else ""
            )
            raise DataError(
                f"{rates.source} has no {pair} rate in the {MAX_RATE_AGE_DAYS} days up to "
                f"{format_timestamp(times[row])}, when {names} has a price"
                f"{f' ({latest})' if latest else ''}. Add the rates, or shorten the run with "
                "--start or --end."
            )
        factors *= available_rates.to_numpy()[rows]
    return factors
