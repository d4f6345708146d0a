"""Detection of new prices that may be an unadjusted split or a decimal error."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..core.market_data import CLOSED, EXCLUDED, MarketData
from ..core.price_checks import SPLIT_RANGE, find_large_jumps, is_market_wide
from ..core.prices import format_timestamp
from ..feeds import BUNDLED, load_prices
from ..feeds.adjustment.evidence import estimate_volatility
from ..feeds.adjustment.jumps import VOLUME_SURGE_FACTOR, follows_halt, infer_split_ratio
from .account import AccountError, AccountStore
from .records import Event, Step
from .revisions import Revisions

RECENT_BARS = 60
ADJUSTED_OPTION = "--adjusted (adjusted=True)"


class Jump(NamedTuple):
    asset: str
    date: str
    previous_price: float
    price: float
    ratio: str
    """The implied split ratio, in the format of --split."""

    def __str__(self) -> str:
        return f"{self.asset} goes from {self.previous_price:g} to {self.price:g} on {self.date}"


def estimate_recent_volatility(market: MarketData, asset: int, stop: int) -> float:
    """Return the dispersion of the recent log returns of `asset` before row `stop`."""
    start = max(stop - RECENT_BARS, 0)
    priced_mask = market.status[start:stop, asset] & CLOSED == 0
    return estimate_volatility(np.diff(np.log(market.last_closes[start:stop, asset][priced_mask])))


def find_new_jumps(
    market: MarketData, revisions: Revisions, shares_by_asset: Mapping[str, float]
) -> Iterator[Jump]:
    """Yield suspect jumps after each asset's stored closes; for a new asset, on the last bar."""
    stop = len(market)
    for asset, name in enumerate(market.assets):
        stored_rows = revisions[name].rows
        start = int(stored_rows[-1]) if len(stored_rows) else max(stop - 2, 0)
        if market.last_closes[start, asset] == 0:
            start += int(np.argmax(market.last_closes[start:stop, asset] > 0))
        closes = market.last_closes[start:stop, asset]
        for row_offset in (
            find_large_jumps(market.times[start:stop], closes, SPLIT_RANGE).tolist()
            if closes[0]
            else ()
        ):
            row, previous_close, close = (
                start + row_offset,
                closes[row_offset - 1],
                closes[row_offset],
            )
            if market.status[row, asset] & EXCLUDED and not shares_by_asset.get(name):
                continue
            recent = slice(max(row - RECENT_BARS, 0), row + 1)
            ratio = infer_split_ratio(
                np.log(close / previous_close),
                estimate_recent_volatility(market, asset, row),
                follows_halt(market.times[recent], market.last_closes[recent, asset]),
            )
            if ratio and not (
                _has_volume_surge(market, asset, row)
                or _is_market_wide(market, row, close / previous_close)
            ):
                yield Jump(name, format_timestamp(market.times[row]), previous_close, close, ratio)


def exclude_bundled_jumps(jumps: list[Jump], source: str | None) -> list[Jump]:
    """Return `jumps` without those of the bundled data set `source`, which are known to be real."""
    if not jumps or source is None or source not in BUNDLED:
        return jumps
    closes = load_prices(source).close
    return [
        jump
        for jump in jumps
        if jump.asset not in closes or closes[jump.asset].get(jump.date) != jump.price
    ]


def filter_unconfirmed_jumps(
    jumps: list[Jump], account: AccountStore, step: Step, accept: bool
) -> list[Jump]:
    """Return the `jumps` not yet accepted as real. With `accept`, record them and return none."""
    if not jumps:
        return []
    accepted = {
        (event.asset, event.date) for event in account.read_events() if event.kind == "jump"
    }
    unconfirmed = [jump for jump in jumps if (jump.asset, jump.date) not in accepted]
    for jump in unconfirmed if accept else ():
        step.notes.append(text := f"Accepted as real: {jump}.")
        account.add_event(
            Event(jump.date, "jump", text, jump.asset, jump.price / jump.previous_price)
        )
    return [] if accept else unconfirmed


def make_jump_error(jumps: list[Jump]) -> AccountError:
    first_jump = jumps[0]
    suffix = f", as do {len(jumps) - 1} more moves" if len(jumps) > 1 else ""
    return AccountError(
        f"{first_jump}, which looks like a split or a wrong price{suffix}. Nothing is booked. Step "
        "again once the prices are corrected, or give a file's split as --split "
        f"{first_jump.asset}:{first_jump.date}:{first_jump.ratio}. If the move is real, pass "
        f"{ADJUSTED_OPTION} once."
    )


def _is_market_wide(market: MarketData, row: int, move: float) -> bool:
    """Return whether a market-wide crash on `row`, smaller than a split, explains `move`."""
    priced_mask = (market.status[row - 1 : row + 1] & CLOSED == 0).all(axis=0)
    moves = market.last_closes[row, priced_mask] / market.last_closes[row - 1, priced_mask]
    return is_market_wide(move, moves)


def _has_volume_surge(market: MarketData, asset: int, row: int) -> bool:
    """Return whether both share volume and dollar volume surged on `row`.

    A split raises only share volume and a decimal error only dollar volume; real news raises both.
    """
    start = max(row - RECENT_BARS, 0)
    volumes = market.get_window("volume", start, row + 1)[:, asset]
    dollar_volumes = volumes * market.last_closes[start : row + 1, asset]
    traded_mask = volumes[:-1] > 0
    return bool(traded_mask.any()) and all(
        series[-1] > VOLUME_SURGE_FACTOR * np.median(series[:-1][traded_mask])
        for series in (volumes, dollar_volumes)
    )
