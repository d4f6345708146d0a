"""Alpaca's paper accounts as a venue."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self
from zoneinfo import ZoneInfo

from ....backtrader_adapter.live_executor import BUY_PRICE_BUFFER
from ...account import AccountError
from ...clock import DAYS_AHEAD, DAYS_BACK, Clock, Session
from .. import venue
from ..venue import Instrument, OpenOrder, OrderReport, Position, Quote, Snapshot, Ticket, Venue
from .api import AlpacaApi, AlpacaError, Json, fetch_in_batches

BLOCKING_FLAGS = ("account_blocked", "trading_blocked", "trade_suspended_by_user")
TRADING_STATUSES = ("ACTIVE", "PAPER_ONLY")
ORDERS_PER_PAGE = 500
MAX_SPREAD = 0.005


class AlpacaVenue(Venue):
    name = "Alpaca"
    kind = "alpaca"
    price_buffer = BUY_PRICE_BUFFER

    def __init__(self) -> None:
        super().__init__()
        self.api = AlpacaApi()
        self._sessions: list[Session] = []
        self._order_ids: dict[str, str] = {}

    @classmethod
    def connect(cls, address: Mapping[str, Any], order_prefix: str) -> Self:
        return cls()

    @staticmethod
    def to_symbol(asset: str) -> str:
        """Convert Yahoo's share class separator (BRK-B) to Alpaca's (BRK.B)."""
        return re.sub(r"-([A-Z])$", r".\1", asset.upper())

    def get_account_id(self) -> str:
        return str(self.api.get("/account")["id"])

    def fetch_clock(self) -> tuple[float, Clock]:
        clock, read_time, zone = (
            self.api.get("/clock"),
            venue.get_time(),
            ZoneInfo("America/New_York"),
        )
        now, next_open, next_close = (
            datetime.fromisoformat(clock[key]).astimezone(zone)
            for key in ("timestamp", "next_open", "next_close")
        )
        if not self._sessions:
            start, end = (now.date() + timedelta(days) for days in (-DAYS_BACK, DAYS_AHEAD))
            for day in self.api.get("/calendar", start=start, end=end):
                hours = (f"{day['date']} {day[key]}" for key in ("open", "close"))
                times = [datetime.fromisoformat(text).replace(tzinfo=zone) for text in hours]
                self._sessions.append(Session(day["date"], *times))
        # /clock reports an unscheduled closure or a late opening before /calendar does.
        is_open = clock["is_open"]
        sessions = [s for s in self._sessions if is_open or s.close <= now or s.open >= next_open]
        if not is_open and not any(session.open == next_open for session in sessions):
            sessions.append(Session(str(next_open.date()), next_open, next_close))
        return read_time, Clock(now, sorted(sessions))

    def check_permissions(self) -> None:
        if (status := self._fetch_account()["status"]) not in TRADING_STATUSES:
            raise AccountError(
                f"Alpaca gives the account the status {status}. Use the keys of an active paper "
                "account."
            )

    def get_instruments(self, symbols: Collection[str]) -> dict[str, Instrument]:
        """Fetch all active assets at once; a request per symbol would hit the rate limit.

        An active asset that is not tradable still allows closing trades.
        """
        return {
            asset["symbol"]: Instrument(
                bool(asset.get("tradable")), True, bool(asset.get("fractionable"))
            )
            for asset in self.api.get("/assets", status="active", asset_class="us_equity")
        }

    def get_snapshot(self) -> Snapshot:
        orders = [
            OpenOrder(
                order["client_order_id"], order.get("symbol") or "", _compute_reserved_cash(order)
            )
            for order in self._fetch_orders("open")
        ]
        positions = {
            position["symbol"]: Position(
                abs(float(position["qty"])) * (1 if position["side"] == "long" else -1),
                float(position.get("current_price") or 0) or None,
            )
            for position in self.api.get("/positions")
        }
        account = self._fetch_account()
        return Snapshot(float(account["cash"]), float(account["buying_power"]), positions, orders)

    def get_quotes(self, symbols: Collection[str]) -> dict[str, Quote]:
        """Fetch quotes from the IEX feed, which is real-time on every plan."""
        errors: dict[str, AlpacaError] = {}
        pages = self._fetch_market_data("/v2/stocks/snapshots", symbols, errors, feed="iex")
        quotes = {
            symbol: _parse_quote(snapshot or {})
            for page in pages
            for symbol, snapshot in page.items()
        }
        self.quote_errors = {symbol: error.reason for symbol, error in errors.items()}
        return {symbol: quote for symbol, quote in quotes.items() if quote}

    def get_splits(self, symbols: Collection[str], since: str, until: str) -> dict[str, float]:
        kinds = ("forward_split", "reverse_split")
        query = {"types": ",".join(kinds), "start": since, "end": until, "limit": 1000}
        return {
            split["symbol"]: split["new_rate"] / split["old_rate"]
            for page in self._fetch_market_data("/v1/corporate-actions", symbols, {}, **query)
            for kind in kinds
            for split in page.get("corporate_actions", {}).get(f"{kind}s", [])
            if since <= split["ex_date"] <= until
        }

    def submit_order(self, ticket: Ticket, may_send: Callable[[], bool]) -> OrderReport:
        find_existing = partial(self._find_order, ticket.reference)
        try:
            order = self.api.post("/orders", _build_order_request(ticket), find_existing, may_send)
        except AlpacaError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            # An earlier attempt may have arrived late and caused this one to be rejected.
            if not (order := find_existing()):
                return OrderReport("rejected", reason=error.reason)
        return self._build_report(order) if order else OrderReport("dropped", reason=venue.TOO_LATE)

    def find_orders(self, tickets: Sequence[Ticket], since: str) -> dict[str, OrderReport]:
        listed = {order["client_order_id"]: order for order in self._fetch_orders("all", since)}
        orders = {
            t.reference: listed.get(t.reference) or self._find_order(t.reference) for t in tickets
        }
        return {
            reference: self._build_report(order) for reference, order in orders.items() if order
        }

    def cancel_order(self, ticket: Ticket) -> None:
        try:
            self.api.delete(f"/orders/{self._order_ids[ticket.reference]}")
        except AlpacaError as error:
            if error.status != 422:  # too late to cancel
                raise

    def close(self) -> None:
        self.api.close()

    def _fetch_account(self) -> Json:
        account: Json = self.api.get("/account")
        if blocking_flags := [flag for flag in BLOCKING_FLAGS if account.get(flag)]:
            raise AccountError(
                f"Alpaca has {blocking_flags[0]} set on the account. Clear it and step again."
            )
        return account

    def _fetch_market_data(
        self, path: str, symbols: Collection[str], errors: dict[str, AlpacaError], **query: Any
    ) -> Iterator[Json]:
        """Yield one response per batch of `symbols`, and store failures in `errors` by symbol."""
        return fetch_in_batches(
            sorted(symbols),
            lambda batch: self.api.get_data(path, attempts=2, symbols=batch, **query),
            errors,
        )

    def _fetch_orders(self, status: str, since: str = "") -> Iterator[Json]:
        """Yield the orders with `status`, newest first, back to at least the date `since`."""
        cursor = None
        while True:
            page = self.api.get(
                "/orders", status=status, limit=ORDERS_PER_PAGE, before_order_id=cursor
            )
            yield from page
            if len(page) < ORDERS_PER_PAGE or (page[-1].get("submitted_at") or since) < since:
                return
            cursor = page[-1]["id"]

    def _find_order(self, reference: str) -> Json | None:
        try:
            return dict(self.api.get("/orders:by_client_order_id", client_order_id=reference))
        except AlpacaError as error:
            if error.status != 404:
                raise
            return None

    def _build_report(self, order: Json) -> OrderReport:
        reference = order["client_order_id"]
        while order["status"] == "replaced" and order.get("replaced_by"):
            order = self.api.get(f"/orders/{order['replaced_by']}")
        self._order_ids[reference] = order["id"]
        filled, price = (float(order.get(key) or 0) for key in ("filled_qty", "filled_avg_price"))
        day = (order.get("filled_at") or order.get("updated_at") or "")[:10]
        return OrderReport(
            order["status"], filled, price or None, day=day or None, venue_id=order["id"]
        )


def _build_order_request(ticket: Ticket) -> Json:
    """Build the request body of `ticket`. Numbers are strings, to fix their precision."""
    request = {
        "symbol": ticket.symbol,
        "client_order_id": ticket.reference,
        "side": "buy" if ticket.shares > 0 else "sell",
        "type": "limit" if ticket.limit else "market",
        "time_in_force": "day",
    }
    if ticket.amount:
        return request | {"notional": f"{ticket.amount:.2f}"}
    if ticket.limit:
        request["limit_price"] = f"{ticket.limit:.{2 if ticket.limit >= 1 else 4}f}"
    return request | {"qty": f"{abs(ticket.shares):.9f}".rstrip("0").rstrip(".")}


def _compute_reserved_cash(order: Json) -> float:
    if order.get("side") != "buy":
        return 0.0
    unfilled = float(order.get("qty") or 0) - float(order.get("filled_qty") or 0)
    price = float(order.get("limit_price") or order.get("stop_price") or 0)
    return float(order.get("notional") or unfilled * price)


def _parse_quote(snapshot: Json) -> Quote | None:
    """Return the last trade or, if newer, a narrow spread's midpoint: IEX trades are sparse."""
    trade, quote = snapshot.get("latestTrade") or {}, snapshot.get("latestQuote") or {}
    candidates = [(trade["t"], trade["p"])] if trade.get("p") else []
    if 0 < quote.get("bp", 0) <= quote.get("ap", 0) <= quote.get("bp", 0) * (1 + MAX_SPREAD):
        candidates.append((quote["t"], (quote["bp"] + quote["ap"]) / 2))
    quotes = [Quote(float(price), datetime.fromisoformat(time)) for time, price in candidates]
    return max(quotes, key=lambda candidate: candidate.time, default=None)
