"""Checks of an account's set-up before its first step. They send no order and save nothing."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..core.market_data import MarketData
from ..core.prices import format_timestamp
from ..errors import BtfolioError
from ..formats import format_count, format_truncated_list
from .account import AccountError
from .records import State, Step
from .revisions import check_complete, format_newest_bar
from .venues import near_close
from .venues.sizing import make_unlisted_error
from .venues.symbols import format_with_reasons
from .venues.venue import LiveAccountError, Venue

type Outcome = Literal["passed", "warning", "failed", "skipped"]

LOCAL_CHECKS = ("bars", "calendar", "order sizes")
VENUE_CHECKS = ("connection", "paper account", "trading", "symbols", "quotes", *LOCAL_CHECKS)
SENTENCE_BREAK = re.compile(r"(?<=\.) (?=[A-Za-z])(?![^(]*\))")
"""Matches the space between two sentences, unless it is inside parentheses."""


class CheckResult(NamedTuple):
    check: str
    outcome: Outcome
    detail: str
    remedy: str = ""


@dataclass
class Checklist:
    """Collects the results of the checks `names`. A check can have several, as one per symbol."""

    names: tuple[str, ...]
    _results: list[CheckResult] = field(default_factory=list)

    @property
    def has_failure(self) -> bool:
        return any(result.outcome == "failed" for result in self._results)

    def get_results(self) -> list[CheckResult]:
        """Return the results in the order of `names`. A check without any is "skipped"."""
        return [
            result
            for name in self.names
            for result in [result for result in self._results if result.check == name]
            or [CheckResult(name, "skipped", "It depends on a check that failed.")]
        ]

    def add_result(self, check: str, outcome: Outcome, detail: str, remedy: str = "") -> None:
        self._results.append(CheckResult(check, outcome, detail, remedy))

    def add_error(self, check: str, error: BtfolioError) -> None:
        """Add a failure. The first sentence of `error` is its cause, and the rest its remedy."""
        detail, *remedy = SENTENCE_BREAK.split(str(error), maxsplit=1)
        self.add_result(check, "failed", detail, "".join(remedy) or "Correct that and check again.")

    @contextmanager
    def catch_failure(self, check: str) -> Iterator[None]:
        """Suppress a `BtfolioError` from the block, and add it as a failure of `check`."""
        try:
            yield
        except BtfolioError as error:
            self.add_error("paper account" if isinstance(error, LiveAccountError) else check, error)

    def check_account(self, venue: Venue) -> None:
        """Check the login, the permission to trade and the calendar. Raise if it cannot connect."""
        account_id = venue.get_account_id()
        self.add_result("connection", "passed", f"{venue.name} responds.")
        self.add_result("paper account", "passed", f"{account_id} is a paper account.")
        with self.catch_failure("trading"):
            venue.check_permissions()
            snapshot = venue.get_snapshot()
            if snapshot.cash <= 0 and not snapshot.positions:
                raise AccountError("The account has no cash. Reset it, or open another.")
            self.add_result(
                "trading", "passed", f"It may trade, with {snapshot.cash:,.2f} in cash."
            )
        with self.catch_failure("calendar"):
            session = venue.get_clock().current_or_next_session
            hours = f"{session.open:%Y-%m-%d from %H:%M} to {session.close:%H:%M}"
            self.add_result("calendar", "passed", f"The market trades on {hours} in New York.")

    def check_symbols(self, venue: Venue, symbols: Mapping[str, str]) -> list[str]:
        """Check `symbols`, which are keyed by asset, and return those that `venue` lists."""
        instruments, buyable_symbols = venue.get_instruments(symbols.values()), []
        for asset, symbol in symbols.items():
            if symbol not in instruments:
                self.add_error("symbols", make_unlisted_error(venue, asset, symbol))
            elif instruments[symbol].buyable:
                buyable_symbols.append(symbol)
            else:
                detail = f"{venue.name} accepts no purchases of {symbol}."
                self.add_result("symbols", "failed", detail, "Remove it, or pass --allow-missing.")
        if buyable_symbols:
            detail = f"{format_truncated_list(buyable_symbols, 10)} can be traded."
            self.add_result("symbols", "passed", detail)
        return [symbol for symbol in symbols.values() if symbol in instruments]

    def check_quotes(self, venue: Venue, symbols: list[str], is_near_close: bool) -> None:
        """Check the quotes of `symbols`. An account that trades near the close needs live ones."""
        quotes, clock = venue.get_quotes(symbols), venue.get_clock()
        needs_live = is_near_close and clock.is_open
        missing_symbols = [
            symbol
            for symbol in symbols
            if symbol not in quotes
            or (needs_live and clock.now - quotes[symbol].time > near_close.MAX_QUOTE_AGE)
        ]
        names = format_with_reasons(missing_symbols, venue.quote_errors)
        if missing_symbols and needs_live:
            remedy = "Subscribe to live market data, or leave out --fill close."
            self.add_result("quotes", "failed", f"There is no live quote for {names}.", remedy)
        elif missing_symbols:
            remedy = "Check the market data subscription. Until then, the last close is used."
            self.add_result("quotes", "warning", f"There is no quote for {names}.", remedy)
        elif is_near_close and not clock.is_open:
            detail = "The market is closed, so live quotes cannot be told from delayed ones."
            self.add_result("quotes", "warning", detail, "Check again while it is open.")
        elif symbols:
            self.add_result("quotes", "passed", "Every listed symbol has a quote.")

    def check_bars(self, market: MarketData) -> None:
        """Raise `AccountError` if an asset of `market` lacks its newest price."""
        check_complete(market, max(len(market) - 2, 0))
        period = f"{format_timestamp(market.times[0])} to {format_newest_bar(market)}"
        self.add_result("bars", "passed", f"There are {len(market):,} bars from {period}.")

    def check_order_sizes(self, step: Step, state: State, venue: Venue | None) -> None:
        """Check the orders of a dry run, whose result is `step` and `state`."""
        values = {o.asset: abs(o.shares) * state.holdings[o.asset].price for o in step.orders}
        largest_value = max(values.values(), default=0.0)
        subject = "If no failure stopped it, the next step" if self.has_failure else "The next step"
        detail = f"{subject} would place {format_count(len(values), 'order')}"
        detail += f" of up to {largest_value:,.2f}." if values else "."
        hint = venue.describe_order_limit(largest_value) if venue else None
        if hint:
            detail += " That exceeds a default limit, whose setting cannot be read."
        self.add_result("order sizes", "warning" if hint else "passed", detail, hint or "")
        if state.stage != "done" and (
            small_assets := [
                name
                for name, holding in state.holdings.items()
                if holding.target and not (holding.shares or name in values)
                if holding.symbol or state.is_local
            ]
        ):
            detail = f"No order would be placed for {format_truncated_list(small_assets, 10)}."
            remedy = (
                "If it is tradable, its target is below one lot: use more cash or fewer assets."
            )
            self.add_result("order sizes", "warning", detail, remedy)
