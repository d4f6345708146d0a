"""Conversion of a venue's daily bars to `Prices`, with a fallback for a symbol that fails."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ...core.parameters import parse_names
from ...core.prices import FIELDS, DateLike, Prices, parse_timestamp
from ...errors import DataError
from ...feeds.yahoo.cache import get_cache_path
from ..revisions import ALLOW_MISSING_OPTION
from .symbols import format_with_reasons
from .venue import Venue

DEFAULT_START = pd.Timestamp("2016-01-01")
"""Where Alpaca's history begins. It is fixed, since an account's first bar must not move."""
NO_BARS_TEXT, NO_BARS_HINT = (
    "has no daily bars for",
    "Check the spelling, or give --feed yahoo or --data.",
)


class BarRequest(NamedTuple):
    venue: type[Venue]
    tickers: dict[str, str]
    """The requested tickers, by the venue's symbol."""
    start: pd.Timestamp

    @classmethod
    def from_arguments(
        cls,
        venue: type[Venue],
        tickers: str | Sequence[str],
        start: DateLike | None,
        symbols: Mapping[str, str] | None,
    ) -> BarRequest:
        overrides = symbols or {}
        names = {
            overrides.get(name, venue.to_symbol(name)).upper(): name
            for name in parse_names(tickers)
        }
        if not names:
            raise DataError("tickers is empty. Give at least one ticker.")
        return cls(
            venue, names, DEFAULT_START if start is None else parse_timestamp(start, "start")
        )

    def build_prices(
        self,
        frames: Mapping[str, pd.DataFrame],
        reasons: Mapping[str, str],
        last_day: str,
        allow_missing: bool,
        feed: str = "bars",
    ) -> Prices:
        """Build `Prices` from `start` to `last_day`, and cache each symbol's bars.

        Args:
            frames: By symbol, the downloaded bars, with the columns `FIELDS`.
            reasons: By symbol, why a download failed.
            allow_missing: For a symbol without bars, use its cached bars or omit it.
            feed: The part of the cache key that distinguishes a venue's sources.
        """
        bars, failures = {}, {}
        for symbol, ticker in self.tickers.items():
            path = get_cache_path(symbol, None, f"{self.venue.kind}-{feed}")
            if symbol in frames and len(frame := frames[symbol].loc[self.start : last_day]):
                _write_cache(path, frame, self.start)
                bars[ticker] = frame
                continue
            failures[symbol] = reasons.get(symbol, "")
            if allow_missing and (cached := _read_cache(path, self.start)) is not None:
                bars[ticker] = cached.loc[self.start : last_day]
        name, failure_text = self.venue.name, format_with_reasons(failures, failures)
        if len(failures) == len(self.tickers) or (failures and not allow_missing):
            hint = f" To continue with the others, pass {ALLOW_MISSING_OPTION}." * (
                len(failures) < len(self.tickers)
            )
            raise DataError(f"{name} {NO_BARS_TEXT} {failure_text}. {NO_BARS_HINT}{hint}")
        note = (
            f"On {last_day}, {name} {NO_BARS_TEXT} {failure_text}. The last successful "
            "download is used, if there is one."
        )
        table = pd.concat(bars, axis=1, sort=True)
        tables: dict[str, Any] = {field: table.xs(field, axis=1, level=1) for field in FIELDS}
        return Prices(**tables, source=name, notes=(note,) * bool(failures))


def _write_cache(path: Path, frame: pd.DataFrame, start: pd.Timestamp) -> None:
    """Write `frame` without syncing. A failure is ignored, since the cache is only a fallback."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        values = frame[list(FIELDS)].to_numpy(float)
        np.savez(path, days=frame.index.to_numpy(), values=values, start=start.to_datetime64())


def _read_cache(path: Path, start: pd.Timestamp) -> pd.DataFrame | None:
    """Return the cached bars, or None if they are missing, corrupt or begin after `start`."""
    with (
        suppress(OSError, ValueError, KeyError, EOFError, BadZipFile),
        path.open("rb") as file,
        np.load(file) as archive,
    ):
        if archive["start"] <= start.to_datetime64():
            return pd.DataFrame(archive["values"], archive["days"], list(FIELDS))
    return None
