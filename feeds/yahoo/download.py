"""Prices for a list of tickers, from Yahoo or from the cache."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ... import progress
from ...core.calendar import DAY
from ...core.price_checks import describe_suspected_splits
from ...core.prices import TABLES, DateLike, Prices, parse_period_end, parse_timestamp
from ...errors import DataError, SettingError
from ...formats import format_truncated_list
from ..sources import FxSource
from ..tables.date_formats import TIME_DTYPE
from ..tables.dates import Timestamps
from .cache import Download, get_cache_path, read_cache, write_cache
from .client import OutageError, fetch_bars
lazy from ..currencies import MAX_RATE_AGE_DAYS, Currencies, FxRates, convert_currency
lazy from ..tables.assembly import assemble_fields
lazy from ..tables.load_options import LoadOptions
lazy from ..tables.merging import group_series_by_asset, sort_bars
lazy from ..tables.series import AssetSeries

_MAX_HISTORY = pd.DateOffset(years=99)  # Yahoo rejects a 100-year range for some symbols


def download_prices(
    tickers: str | Iterable[str],
    start: DateLike | None = None,
    end: DateLike | None = None,
    *,
    currency: str | None = None,
    fx_rates: FxSource | None = None,
    asset_currencies: Mapping[str, str] | str | None = None,
    session: object = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Prices:
    """Download adjusted, completed daily bars from Yahoo, from `start` to `end` inclusive.

    A period that the cache covers needs no network access.

    Args:
        tickers: Yahoo symbols, as a list or a string such as "AAPL,KO".
        start: The first date; by default the earliest available.
        end: The last date; by default that of the latest completed bar.
        currency: The code of the currency to convert the prices to, such as "USD".
        fx_rates, asset_currencies: As for `load_prices`. By default both come from Yahoo.
        session: An HTTP session that is passed to yfinance.
        cache_dir: The cache directory; by default `BTFOLIO_CACHE_DIR`, or else the user's cache
            directory.

    Returns:
        Total-return prices, with the assets in the order of `tickers`.

    Raises:
        DataError: If the currencies differ without `currency`, or any ticker fails. The message
            lists every failed ticker, and successful downloads stay cached.
        SettingError: If a ticker or the date range is invalid.
    """
    prices, currencies = _download(_parse_symbols(tickers), start, end, session, cache_dir)

    def download_rates(pairs: list[str]) -> FxRates:
        first_day = prices.dates[0] - pd.Timedelta(days=MAX_RATE_AGE_DAYS)
        rates = _download([f"{pair}=X" for pair in pairs], first_day, end, session, cache_dir)[0]
        return FxRates("Yahoo", rates.close.set_axis(pairs, axis=1))

    return convert_currency(
        prices, currencies, currency, fx_rates, asset_currencies, download_rates
    )


def _download(
    symbols: list[str],
    start: DateLike | None,
    end: DateLike | None,
    session: object,
    cache_dir: str | os.PathLike[str] | None,
) -> tuple[Prices, Currencies]:
    now = _get_current_time()
    earliest = np.datetime64((now - _MAX_HISTORY).date())
    first_day = earliest if start is None else np.datetime64(parse_timestamp(start, "start").date())
    last_day = None if end is None else np.datetime64(parse_period_end(end).date())
    if last_day is not None and last_day < first_day:
        raise SettingError(f"The end, {end}, is before the start, {start or first_day}.")
    if first_day > np.datetime64(now.date()) + DAY:
        raise SettingError(f"The start, {start}, is in the future.")

    downloads: dict[str, Download] = {}
    failures: dict[str, list[str]] = defaultdict(list)
    notes = ["Closes are Yahoo's, adjusted for splits and dividends."]
    outage = None
    with progress.track_task("Downloading prices", len(symbols)) as advance:
        for symbol in symbols:
            path = get_cache_path(symbol, cache_dir)
            cached = read_cache(path)
            try:
                if cached and cached.covers(first_day, last_day, now):
                    downloads[symbol] = cached
                elif outage:
                    raise outage
                else:
                    fetch_start = (
                        min(first_day, max(cached.start, earliest)) if cached else first_day
                    )
                    downloads[symbol] = fetch_bars(symbol, fetch_start, now, session)
                    write_cache(path, downloads[symbol])
            except DataError as error:
                outage = error if isinstance(error, OutageError) else outage
                cache_text = f" (cached to {cached.days[-1]})" if cached else ""
                failures[str(error)].append(symbol + cache_text)
            except SettingError as error:
                notes[1:] = [f"The download is not cached. {error}"]
            advance(1)

    all_series = [
        _slice_history(symbol, download, first_day, last_day)
        for symbol, download in downloads.items()
    ]
    for history in all_series:
        if not history.values["close"].size:
            failures["no prices in this period"].append(history.asset)
    if failures:
        causes = " ".join(f"{', '.join(failed)}: {cause}." for cause, failed in failures.items())
        cache_hint = " Successful downloads are cached." if downloads and not notes[1:] else ""
        raise DataError(f"The download failed. {causes}{cache_hint}")
    if corrected := [
        f"{series.asset} on {day}"
        for series in all_series
        for day in downloads[series.asset].corrected_days
        if series.timestamps.local[0] < day <= series.timestamps.local[-1]
    ]:
        notes.append(
            "Yahoo's adjusted closes omit or repeat listed distributions, and are corrected: "
            f"{format_truncated_list(corrected)}."
        )
    options = LoadOptions()
    sorted_series = [
        sort_bars(parts[0], options.period)
        for parts in group_series_by_asset(all_series, options)[0]
    ]
    fields, assembly_notes = assemble_fields(sorted_series)
    jump_notes = describe_suspected_splits(fields["close"])
    prices = Prices(**fields, source="Yahoo", notes=(*notes, *assembly_notes, *jump_notes))
    return prices, {name.casefold(): {download.currency} for name, download in downloads.items()}


def _get_current_time() -> pd.Timestamp:
    return pd.Timestamp.now("UTC")


def _parse_symbols(tickers: str | Iterable[str]) -> list[str]:
    raw_symbols = re.split(r"[\s,;]+", tickers) if isinstance(tickers, str) else map(str, tickers)
    names = list(dict.fromkeys(filter(None, (name.strip().upper() for name in raw_symbols))))
    if not names:
        raise SettingError(
            f"tickers needs at least one ticker, as in AAPL,MSFT,KO, not {tickers!r}."
        )
    for name in names:
        if not re.fullmatch(r"[A-Z0-9^][A-Z0-9.=&_-]{0,30}", name):
            raise SettingError(f"{name!r} is not a Yahoo ticker, such as KO, BRK-B or VOD.L.")
    return names


def _slice_history(
    name: str, download: Download, first_day: np.datetime64, last_day: np.datetime64 | None
) -> AssetSeries:
    days = download.days
    values = dict(zip(TABLES, download.bars.T, strict=False))
    series = AssetSeries(name, "Yahoo", Timestamps(days.astype(TIME_DTYPE)), values)
    return series[(days >= first_day) & (days <= (days[-1] if last_day is None else last_day))]
