"""Decisions shortly before the close, with quotes as substitutes for the closing prices.

The account stores each quote as a ratio to the previous close, which is invariant under later
adjustments of the history. Every replay passes those prices to the rule and so reproduces its
decisions.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta

import numpy as np

from ...compiled import Floats
from ...core.interest import Rate
from ...core.market_data import CLOSED, NOT_IN_UNIVERSE, MarketData
from ...core.prices import compute_bond_prices
from ...core.rule import Requirements
from ...errors import SettingError
from ..account import AccountError, AccountStore, Ratios
from ..clock import Clock
from ..inputs import StepInputs
from ..records import Event, Holding, Step
from ..revisions import ALLOW_MISSING_OPTION, find_row, format_newest_bar
from .symbols import Symbols, format_with_reasons
from .venue import Quote, Venue

WINDOW_START, WINDOW_END = timedelta(minutes=30), timedelta(minutes=2)
"""The bounds, as time before the close, of the window in which a step starts a rebalance."""
ORDER_CUTOFF = timedelta(seconds=20)
"""A later order could arrive after the close and be queued for the next open."""
MAX_QUOTE_AGE = timedelta(minutes=5)


def is_in_decision_window(clock: Clock) -> bool:
    return (
        clock.is_open
        and WINDOW_END <= clock.current_or_next_session.close - clock.now <= WINDOW_START
    )


def format_next_window(clock: Clock) -> str:
    close = next(
        session.close for session in clock.sessions if session.close - clock.now > WINDOW_END
    )
    return (
        f"on {close - WINDOW_START:%Y-%m-%d from %H:%M} to {close - WINDOW_END:%H:%M} in New York"
    )


def report_skipped_step(clock: Clock, account: AccountStore, step: Step, is_new: bool) -> None:
    """Add notes to a `step` outside the decision window, and alert once for a missed window."""
    is_late = clock.is_open and clock.current_or_next_session.close - clock.now < WINDOW_END
    missed_date = clock.today if is_late else clock.last_closed
    reported_dates = {event.date for event in account.read_events() if event.kind == "missed"}
    if step.date < missed_date and missed_date not in reported_dates and not is_new:
        step.add_alert(
            text := f"No step ran in the decision window on {missed_date}, so nothing was traded."
        )
        account.add_event(Event(missed_date, "missed", text))
    if step.date != clock.today:
        step.notes.append(f"This account trades near the close: next {format_next_window(clock)}.")


def compute_quote_ratios(
    history: MarketData,
    holdings: Sequence[Holding],
    quotes: Mapping[str, Quote],
    clock: Clock,
    bond_rate: Rate | None,
) -> tuple[Ratios, list[str]]:
    """Return each quote's ratio to the last close, and the assets that lack a recent quote."""
    row, stale_assets = len(history) - 1, []
    ratios: Ratios = {}
    for asset, (name, holding) in enumerate(zip(history.assets, holdings, strict=True)):
        quote, close = quotes.get(holding.symbol or ""), history.last_closes[row, asset]
        if asset == history.bond and bond_rate is not None:
            days = np.array([format_newest_bar(history), clock.today], history.times.dtype)
            previous_price, current_price = compute_bond_prices(bond_rate, days, history.calendar)
            ratios[name] = float(current_price / previous_price)
        elif quote and close and clock.now - quote.time <= MAX_QUOTE_AGE:
            ratios[name] = float(quote.price / holding.quote_ratio / close)
        elif not history.status[row, asset] & NOT_IN_UNIVERSE:
            stale_assets.append(name)
    return ratios, stale_assets


def describe_stale_quotes(venue: Venue, symbols: Symbols, assets: Sequence[str]) -> str:
    """Return a clause that names the `assets` without a recent quote, with the venue's reasons."""
    reasons = {name: venue.quote_errors.get(symbols[name] or "", "") for name in assets}
    return (
        f"{venue.name} has no quote from the last {MAX_QUOTE_AGE.seconds // 60} minutes for "
        f"{format_with_reasons(assets, reasons)}"
    )


def make_stale_quote_error(description: str, has_other_quotes: bool) -> AccountError:
    hint = f", or trade the others by passing {ALLOW_MISSING_OPTION}" * has_other_quotes
    return AccountError(
        f"{description}, so nothing is traded. Live market data is required. Step again before "
        f"the close{hint}."
    )


def validate_quote_support(inputs: StepInputs) -> None:
    """Raise `SettingError` if the strategy needs more than the quotes of its traded assets."""
    fields = inputs.rule.needs.fields
    reasons = {
        "is a subclass whose decisions read its feeds": inputs.decisions_read_feeds,
        "observes prices that it does not trade": inputs.observed is not None,
        f"needs {', '.join(fields)}": bool(fields),
    }
    for reason in (reason for reason, applies in reasons.items() if applies):
        raise SettingError(
            f"{inputs.strategy.label} {reason}, and before the close there are only quotes of the "
            "traded assets. Leave out fill."
        )


def apply_stored_quotes(
    history: MarketData, quotes: Mapping[str, Ratios], requirements: Requirements
) -> MarketData:
    """Return a copy of `history` with the closes replaced by the stored `quotes`."""
    stop = len(history)
    closes = np.where(history.status[:stop] & CLOSED == 0, history.last_closes[:stop], np.nan)
    fields = {
        f: history.get_window(f, 0, stop)
        for f in requirements.optional_fields
        if history.has_field(f)
    }
    for date, ratios in quotes.items():
        if row := find_row(history, date):
            closes[row] = _compute_quote_prices(history, row - 1, ratios)
            for field, table in fields.items():
                table[row] = table[row - 1] if field == "volume" else np.nan
    market = MarketData(
        history.assets, bond=history.bond, calendar=history.calendar, members=history.members
    )
    market.append_bars(history.times[:stop], fields | {"close": closes})
    return market


def add_bar(
    market: MarketData, history: MarketData, date: str, ratios: Ratios, requirements: Requirements
) -> None:
    """Append to `market` a provisional bar for `date`, at the last closes times `ratios`."""
    closes, stop = _compute_quote_prices(history, len(history) - 1, ratios)[None], len(market)
    fields = {
        field: market.get_window(field, stop - 1, stop) if field == "volume" else closes * np.nan
        for field in requirements.optional_fields
        if history.has_field(field)
    }
    market.append_bars(np.array([date], market.times.dtype), fields | {"close": closes})


def _compute_quote_prices(history: MarketData, previous_row: int, ratios: Ratios) -> Floats:
    closes = (
        np.array([ratios.get(name) for name in history.assets], float)
        * history.last_closes[previous_row]
    )
    return np.where(closes > 0, closes, np.nan)
