"""Comparison of current prices with an account's stored closes: new, missing and revised bars."""

from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

import numpy as np

from ..compiled import Flags, Floats, Integers, Times
from ..core.calendar import DAY
from ..core.market_data import CLOSED, EXCLUDED, NOT_IN_UNIVERSE, STALE, MarketData, Statuses
from ..core.prices import format_timestamp
from ..feeds.adjustment.evidence import estimate_rounding_step
from . import clock as clocks
from .account import AccountError
from .records import Holding, State

STORED_CLOSE_COUNT = 10
MEDIAN_WINDOW = 3
RATIO_TOLERANCE = 0.01
MIN_SPLIT_RATIO = 1.15  # a smaller adjustment is a dividend
STALE_DAYS = 7
STALE_SESSIONS, STALE_WEEKDAYS = 1, 3  # the weekday limit allows for holidays
LATEST_CLOSE_TIME = np.timedelta64(21, "h")  # New York, in UTC; avoids a 0.5 s calendar load
ALLOW_MISSING_OPTION = "--allow-missing (allow_missing=True)"


class Revision(NamedTuple):
    """The ratios of an asset's stored closes to its current prices on the same rows."""

    rows: Integers
    ratios: Floats
    rounding: float
    """The largest difference between ratios that price rounding alone could cause."""
    is_inconsistent: bool
    """Whether no two recent ratios agree, as they would after a split, dividend or correction."""

    @property
    def factor(self) -> float:
        """New shares per old share: a median, so that one corrected close has no effect."""
        latest_ratios = sorted(self.ratios[-MEDIAN_WINDOW:].tolist())
        return latest_ratios[len(latest_ratios) // 2] if latest_ratios else 1.0

    @property
    def is_uniform(self) -> bool:
        """Whether all closes were rescaled equally, so that no booked return has changed."""
        return (
            not len(self.ratios)
            or float(self.ratios.max() / self.ratios.min()) <= 1 + self.rounding
        )

    @property
    def dividend(self) -> float:
        """The dividend as a fraction of the price, even if adjusted some days late; else 0."""
        factor = float(np.median(self.ratios[:MEDIAN_WINDOW])) if len(self.ratios) else 1.0
        return factor - 1 if 1 + self.rounding < factor < MIN_SPLIT_RATIO else 0.0


Revisions = Mapping[str, Revision]


def is_split(ratio: float) -> bool:
    return ratio > 0 and not 1 / MIN_SPLIT_RATIO < ratio < MIN_SPLIT_RATIO


def has_price(status: Statuses) -> Flags:
    """Return a mask of the `status` entries that have a price, even with no volume."""
    priced_mask: Flags = status & (CLOSED | STALE) != CLOSED
    return priced_mask


def find_row_index(market: MarketData, time: str) -> int:
    """Return the first row at or after `time`, or the last row if there is none."""
    return int(np.searchsorted(market.times[: len(market) - 1], np.datetime64(time)))


def find_row(market: MarketData, time: str) -> int | None:
    """Return the row at exactly `time`, or None."""
    times, timestamp = market.times[: len(market)], np.datetime64(time)
    row = int(np.searchsorted(times, timestamp))
    return row if row < len(times) and times[row] == timestamp else None


def format_newest_bar(market: MarketData) -> str:
    return format_timestamp(market.times[len(market) - 1])


def find_last_processed_row(market: MarketData, state: State) -> int:
    """Return the row of `state.newest`, or raise `AccountError` if `market` lacks that bar."""
    if (row := find_row(market, state.newest)) is None:
        raise AccountError(
            f"The account has seen {state.newest}, but the prices, which run from "
            f"{format_timestamp(market.times[0])} to {format_newest_bar(market)}, lack that bar. "
            "They are stale or incomplete: update them and step again."
        )
    return row


def check_complete(market: MarketData, since: int) -> None:
    """Require the newest price of each member that was in the universe at or after row `since`."""
    status = market.status[min(since, len(market) - 1) : len(market)]
    missing_mask = (
        ~has_price(status[-1])
        & (status[-1] & EXCLUDED == 0)
        & (status & NOT_IN_UNIVERSE == 0).any(axis=0)
    )
    if missing_mask.any():
        names = ", ".join(market.assets[i] for i in np.flatnonzero(missing_mask))
        raise make_missing_price_error(names, format_newest_bar(market))


def make_missing_price_error(names: str, bar: str) -> AccountError:
    return AccountError(
        f"The price for {bar} is missing for {names}. Update the prices and step again. If "
        f"trading in it is halted or has ended, pass {ALLOW_MISSING_OPTION}."
    )


def check_not_stale(market: MarketData, state: State) -> None:
    """Raise `AccountError` if no bar has been added for too long.

    Called on a step without a new bar. Historical prices are accepted while bars keep being added.
    """
    gaps = np.diff(market.times[: len(market)][-10:]) / DAY
    elapsed_days = (date.today() - date.fromisoformat(state.stepped_on)).days
    if elapsed_days > max(STALE_DAYS, 2 * gaps.max(initial=0)):
        raise _make_stale_error(f"have had no bar after {state.newest} for {elapsed_days} days")


def check_final(market: MarketData, exchange: str | None) -> None:
    """Raise `AccountError` if the newest bar is daily and its exchange has not closed yet."""
    times, now = (
        market.times[: len(market)],
        np.datetime64(clocks.get_current_time().replace(tzinfo=None)),
    )
    is_daily = times[-1] == times[-1].astype("M8[D]") and market.calendar.nominal_year is None
    if not (exchange or (is_daily and now < times[-1] + LATEST_CLOSE_TIME)):
        return
    clock = clocks.infer_clock(times, exchange)
    if clock and not clock.is_final(format_newest_bar(market)[:10]):
        raise AccountError(
            f"The newest bar, {format_newest_bar(market)}, is not finished: trading ends at "
            f"{clock.current_or_next_session.close:%Y-%m-%d %H:%M %Z}. Step after that, or end the "
            f"prices on {clock.last_closed}. For another exchange, give --calendar (calendar=)."
        )


def check_recent(days: Times, exchange: str | None) -> None:
    """Raise `AccountError` unless the downloaded `days` reach one of the last two sessions."""
    newest = format_timestamp(days[-1])
    if np.datetime64(clocks.get_current_time().date()) - days[-1] <= DAY:
        return
    matched_clock = clocks.infer_clock(days, exchange)
    clock = matched_clock or clocks.build_exchange_clock(clocks.WEEKDAYS, clocks.get_current_time())
    if clock.count_bars_after(newest) > (STALE_SESSIONS if matched_clock else STALE_WEEKDAYS):
        raise _make_stale_error(f"end on {newest}")


def store_last_closes(market: MarketData, state: State) -> None:
    """Store each asset's last `STORED_CLOSE_COUNT` closes in its holding, by date."""
    status = market.status[: len(market)]
    rows = [np.flatnonzero(column)[-STORED_CLOSE_COUNT:] for column in has_price(status).T]
    dates = {
        row: format_timestamp(market.times[row]) for row in np.unique(np.concatenate(rows)).tolist()
    }
    for asset, holding in enumerate(state.get_holdings(market.assets)):
        holding.closes = {
            dates[row]: float(market.last_closes[row, asset]) for row in rows[asset].tolist()
        }


def find_revisions(market: MarketData, holdings: dict[str, Holding]) -> dict[str, Revision]:
    """Return the revision of each asset of `market`, relative to the closes in `holdings`."""
    dates = {time for holding in holdings.values() for time in holding.closes}
    rows_by_date, revisions = {time: find_row(market, time) for time in dates}, {}
    for asset, name in enumerate(market.assets):
        closes = holdings.get(name, Holding()).closes
        closes_by_row = {
            row: close
            for time, close in closes.items()
            if (row := rows_by_date[time]) is not None and has_price(market.status[row, asset])
        }
        rows, old_closes = (
            np.array(list(closes_by_row), np.int64),
            np.array(list(closes_by_row.values())),
        )
        new_closes = market.last_closes[rows, asset]
        changed = (old_closes != new_closes).any()
        rounding = (
            sum(
                estimate_rounding_step(prices) / prices.min() for prices in (old_closes, new_closes)
            )
            if changed
            else 0.0
        )
        revision = Revision(
            rows, old_closes / new_closes, min(rounding, RATIO_TOLERANCE) + 1e-6, False
        )
        agreeing = np.abs(revision.ratios[-MEDIAN_WINDOW:] / revision.factor - 1) < RATIO_TOLERANCE
        revisions[name] = revision._replace(
            is_inconsistent=int(agreeing.sum()) < min(len(closes), 2)
        )
    return revisions


def _make_stale_error(description: str) -> AccountError:
    return AccountError(
        f"The prices are stale: they {description}. Update them and step again. If the market has "
        f"been closed that long, pass {ALLOW_MISSING_OPTION}."
    )
