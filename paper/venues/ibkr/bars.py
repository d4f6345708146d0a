"""The daily bars of Interactive Brokers."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from .... import progress
from ....core.prices import FIELDS, DateLike, Prices
from ..bars import BarRequest
from .gateway import HOST, PORT
from .venue import IBVenue

TIMEOUT_SECONDS = 60.0
SUBSCRIPTION_HINT = "its bars require a market data subscription"


def ib_prices(
    tickers: str | Sequence[str],
    start: DateLike | None = None,
    symbols: Mapping[str, str] | None = None,
    host: str = HOST,
    port: int = PORT,
    ib_account: str | None = None,
    allow_missing: bool = False,
) -> Prices:
    """Download IB's finished daily bars, adjusted for splits and dividends.

    Args:
        tickers: A list, or "AAPL,KO".
        start: The first date; by default 2016-01-01.
        symbols: A mapping from tickers to the broker's symbols, where they differ.
        host, port: The address of TWS or IB Gateway.
        ib_account: The account ID, if the login has several accounts.
        allow_missing: If a ticker's download fails, use its last successful download, or omit it
            if there is none, and add a note.

    Returns:
        Open, high, low and close prices and volumes, with one column per ticker.

    Raises:
        DataError: `tickers` is empty, or a ticker has no bars.
        IBError: Interactive Brokers is unreachable or rejects a request.
    """
    request = BarRequest.from_arguments(IBVenue, tickers, start, symbols)
    frames: dict[str, pd.DataFrame] = {}
    with IBVenue(host, port, ib_account, "") as venue:
        clock, contracts = venue.get_clock(), venue.get_contracts(request.tickers)
        years, reasons = max(clock.now.year - request.start.year + 1, 1), {**venue.symbol_errors}
        with progress.track_task("Downloading prices", len(contracts)) as advance:
            for symbol, contract in contracts.items():  # one at a time, for IB's pacing rules
                if isinstance(result := _fetch_bars(venue, contract, years), str):
                    reasons[symbol] = result
                else:
                    frames[symbol] = result
                advance(1)
    return request.build_prices(frames, reasons, clock.last_published, allow_missing)


def _fetch_bars(venue: IBVenue, contract: object, years: int) -> pd.DataFrame | str:
    """Return the bars of `contract`, or the reason why there are none."""
    query = contract, "", f"{years} Y", "1 day", "ADJUSTED_LAST", True
    with venue.gateway.guard_requests() as ib:
        try:
            # Unlike the blocking method, this uses only its own timeout, which cancels the request.
            bars = ib.run(ib.reqHistoricalDataAsync(*query, timeout=TIMEOUT_SECONDS))
        except venue.gateway.library.RequestError as error:
            lacks_permission = re.search("(?i)permission|subscri", error.message)
            return f"{error.code}: {error.message}" + f"; {SUBSCRIPTION_HINT}" * bool(
                lacks_permission
            )
    if not bars:
        return venue.gateway.messages.get(bars.reqId, f"no response in {TIMEOUT_SECONDS:g} seconds")
    rows = [[getattr(bar, field) for field in FIELDS] for bar in bars]
    return pd.DataFrame(rows, pd.DatetimeIndex([bar.date for bar in bars]), list(FIELDS), float)
