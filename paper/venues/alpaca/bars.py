"""Alpaca's daily bars."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from ....core.prices import DateLike, Prices
from ...clock import DATA_DELAY
from ..bars import BarRequest
from .api import AlpacaError, Json, fetch_in_batches
from .venue import AlpacaVenue

BARS_PER_PAGE = 10_000
FIELDS = {"c": "close", "o": "open", "h": "high", "l": "low", "v": "volume"}


def alpaca_prices(
    tickers: str | Sequence[str],
    start: DateLike | None = None,
    symbols: Mapping[str, str] | None = None,
    feed: str = "sip",
    allow_missing: bool = False,
) -> Prices:
    """Download Alpaca's finished daily bars, adjusted for splits and dividends.

    Args:
        tickers: A list, or "AAPL,KO".
        start: The first date; by default 2016-01-01.
        symbols: A mapping from tickers to the broker's symbols, where they differ.
        feed: "sip" for all US exchanges, or "iex".
        allow_missing: If a ticker's download fails, use its last successful download, or omit it
            if there is none, and add a note.

    Returns:
        Open, high, low and close prices and volumes, with one column per ticker.

    Raises:
        DataError: `tickers` is empty, or a ticker has no bars.
        AlpacaError: Alpaca is unreachable or rejects a request.
    """
    request = BarRequest.from_arguments(AlpacaVenue, tickers, start, symbols)
    errors: dict[str, AlpacaError] = {}
    frames: dict[str, pd.DataFrame] = {}
    with AlpacaVenue() as venue:
        clock = venue.get_clock()
        query: Json = {
            "timeframe": "1Day",
            "start": request.start.date(),
            "end": (clock.now - DATA_DELAY).isoformat(),
            "adjustment": "all",
            "feed": feed,
            "limit": BARS_PER_PAGE,
        }
        fetch_bars = partial(_fetch_bars, venue, query)
        for batch_frames in fetch_in_batches(list(request.tickers), fetch_bars, errors):
            frames |= batch_frames
    for error in errors.values():
        if not (frames or error.is_invalid_request):
            raise error
    reasons = {symbol: error.reason for symbol, error in errors.items()}
    return request.build_prices(frames, reasons, clock.last_published, allow_missing, feed)


def _fetch_bars(venue: AlpacaVenue, query: Json, symbols: str) -> dict[str, pd.DataFrame]:
    """Fetch every page of bars for the comma-separated `symbols`."""
    pages: defaultdict[str, list[pd.DataFrame]] = defaultdict(list)
    page: Json = {}
    while not page or page.get("next_page_token"):
        token = page.get("next_page_token")
        page = venue.api.get_data("/v2/stocks/bars", symbols=symbols, page_token=token, **query)
        for symbol, bars in (page["bars"] or {}).items():
            # A bar's timestamp is midnight in New York, which is the same date in UTC.
            dates = pd.DatetimeIndex([bar["t"][:10] for bar in bars])
            pages[symbol].append(pd.DataFrame(bars, dates, list(FIELDS)))
    return {symbol: pd.concat(frames).rename(columns=FIELDS) for symbol, frames in pages.items()}
