"""Disk cache of downloaded prices, with one file per ticker.

Files are replaced, never appended to: each dividend and split rescales Yahoo's past prices.
"""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from ...core.calendar import DAY
from ...files import atomic_write

_MAX_CLOSURE = np.timedelta64(10, "D")


@dataclass(frozen=True)
class Download:
    """A ticker's completed daily bars from one response. Field names are the cache file's keys."""

    days: np.ndarray
    bars: np.ndarray
    """A column for each of `TABLES`. The last two may be absent."""
    currency: str
    zone: str
    start: np.datetime64
    """The first day requested."""
    unfinished: np.datetime64
    """The first day whose bar could still change."""
    next_close: np.datetime64
    """The earliest time at which another bar can complete, in UTC."""
    corrected_days: np.ndarray
    """The days on which Yahoo's adjusted close contradicted its listed distributions."""

    def covers(self, start: np.datetime64, end: np.datetime64 | None, now: pd.Timestamp) -> bool:
        """Return whether a new request at `now` could add no bars from `start` to `end`."""
        if start < self.start:
            return False
        latest = np.datetime64(now.tz_convert(self.zone).date())
        if now.tz_convert(None) < self.next_close:
            latest = self.unfinished - DAY
        if end is not None:
            latest = min(latest, end)
        if np.is_busday(self.days).all():
            latest = np.busday_offset(latest, 0, roll="backward")
        # Yahoo can publish a completed bar late, so only an old gap counts as a market closure.
        return bool(latest <= self.days[-1] or latest < self.unfinished - _MAX_CLOSURE)


def get_cache_path(
    ticker: str, cache_dir: str | os.PathLike[str] | None, source: str = "yahoo"
) -> Path:
    directory = cache_dir or os.environ.get("BTFOLIO_CACHE_DIR") or user_cache_path("btfolio")
    return Path(directory).expanduser() / f"{source}-{quote(ticker, safe='')}.npz"


def read_cache(path: Path) -> Download | None:
    """Read the cache file `path`. Return None if it is missing or corrupt, to force a download."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            fields: dict[str, Any] = {name: archive[name][()] for name in archive}
        fields.update(currency=str(fields["currency"]), zone=str(fields["zone"]))
        return Download(**fields)
    except OSError, ValueError, TypeError, KeyError, EOFError, BadZipFile:
        return None


def write_cache(path: Path, download: Download) -> None:
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **asdict(download))
