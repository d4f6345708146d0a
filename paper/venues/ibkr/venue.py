"""Paper accounts at Interactive Brokers as a venue, for US stocks and funds in whole shares."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from itertools import batched
from time import monotonic
from typing import Any, Self

from ...account import AccountError
from ...clock import NEW_YORK, Clock, build_exchange_clock
from .. import venue
from ..venue import (
    RETRY_HINT,
    Instrument,
    OpenOrder,
    OrderReport,
    Position,
    Quote,
    Snapshot,
    Ticket,
    Venue,
)
from . import gateway
from .gateway import Gateway, IBError
from .reports import PRECAUTION_HINT, UNSET, build_report, describe_notice, is_rejection

ACCEPTED_STATUSES = ("PreSubmitted", "Submitted", "Filled")
UNKNOWN_CONTRACT, PARTIAL_SUBSCRIPTION = 200, 10090
US_EXCHANGES = re.compile(r"NYSE.*|NASDAQ.*|ISLAND|ARCA.*|AMEX|BATS|CBOE|IEX|LTSE|TXSE|PINK|OTC.*")
DEFAULT_VALUE_LIMIT = 100_000
COMPLETED_ORDERS_TIMEOUT_SECONDS = 5.0
LISTING_DELAYS_SECONDS = (0, 0.5, 1, 2)
"""The pauses before each look-up of an order that got a notice instead of an acknowledgement."""
LATE_TICK_POLLS, TICK_POLL_SECONDS = 30, 0.1
LIVE, DELAYED = 1, 3
QUOTE_BATCH_SIZE = 40  # an account has 100 lines of market data, some of them in use by TWS


class IBVenue(Venue):
    name = "Interactive Brokers"
    kind = "ibkr"
    address_keys = ("host", "port", "ib_account")
    price_buffer = 1.02  # by default TWS rejects a limit that is 3% from the market

    def __init__(self, host: str, port: int, account: str | None, order_prefix: str) -> None:
        super().__init__()
        self.gateway = Gateway(host, port, account, order_prefix)
        self._contracts: dict[str, Any] = {}
        self._order_ids: dict[str, int] = {}
        """By reference, the ID of each order that this connection receives notices for."""
        self._lists_completed_orders = True

    @classmethod
    def connect(cls, address: Mapping[str, Any], order_prefix: str) -> Self:
        return cls(address["host"], address["port"], address["ib_account"], order_prefix)

    @staticmethod
    def to_symbol(asset: str) -> str:
        """Convert Yahoo's share class separator (BRK-B) to IB's (BRK B)."""
        return re.sub(r"[-.]([A-Z])$", r" \1", asset.upper())

    def get_account_id(self) -> str:
        return self.gateway.account

    def fetch_clock(self) -> tuple[float, Clock]:
        with self.gateway.guard_requests() as ib:
            now = ib.reqCurrentTime()
        return venue.get_time(), build_exchange_clock(NEW_YORK, now)

    def check_permissions(self) -> None:
        self._fetch_completed_orders()  # read-only mode rejects this request, as it does orders

    def describe_order_limit(self, value: float) -> str | None:
        return PRECAUTION_HINT if value > DEFAULT_VALUE_LIMIT else None

    def get_contracts(self, symbols: Collection[str]) -> dict[str, Any]:
        """Return the contracts of the `symbols` that identify one US stock or fund."""
        library = self.gateway.library
        for symbol in sorted(set(symbols) - self._contracts.keys()):
            details = []
            with self.gateway.guard_requests() as ib:
                try:
                    details = ib.reqContractDetails(library.Stock(symbol, "SMART", "USD"))
                except library.RequestError as error:
                    if error.code != UNKNOWN_CONTRACT:
                        self.symbol_errors[symbol] = (
                            f"It rejects {symbol} ({error.code}: {error.message})"
                        )
            self._contracts[symbol] = self._select_contract(symbol, [d.contract for d in details])
        return {symbol: self._contracts[symbol] for symbol in symbols if self._contracts[symbol]}

    def get_instruments(self, symbols: Collection[str]) -> dict[str, Instrument]:
        return dict.fromkeys(
            self.get_contracts(symbols), Instrument(buyable=True, sellable=True, fractionable=False)
        )

    def get_snapshot(self) -> Snapshot:
        account = self.gateway.account
        with self.gateway.guard_requests() as ib:
            trades = [t for t in ib.reqAllOpenOrders() if t.order.account == account]
            account_positions = [entry for entry in ib.reqPositions() if entry.account == account]
            ib.client.reqAccountUpdates(False, account)  # only a new subscription gets all values
            ib.reqAccountUpdates(account)
            prices = {item.contract.conId: item.marketPrice for item in ib.portfolio(account)}
            usd_values = {
                entry.tag.removeprefix("$LEDGER-"): entry.value
                for entry in ib.accountValues(account)
                if entry.currency == "USD"
            }
        cash = usd_values.get("CashBalance") or usd_values.get("TotalCashValue")
        if cash is None:
            raise AccountError(f"{account} holds no US dollars. Convert some, and step again.")
        positions = {
            entry.contract.symbol: Position(
                entry.position, _parse_price(prices.get(entry.contract.conId))
            )
            for entry in account_positions
            if _is_us_stock(entry.contract) and entry.position
        }
        orders = [
            OpenOrder(
                t.order.orderRef,
                t.contract.symbol * _is_us_stock(t.contract),
                _compute_reserved_cash(t),
            )
            for t in trades
            if not (t.isDone() and is_rejection(self._get_notice(t.order.orderRef)))
        ]
        return Snapshot(
            float(cash), float(usd_values.get("AvailableFunds") or cash), positions, orders
        )

    def get_quotes(self, symbols: Collection[str]) -> dict[str, Quote]:
        """Fetch quotes. Without a subscription they are delayed, and backdated by 15 minutes."""
        contracts, now, quotes = self.get_contracts(symbols), self.get_clock().now, {}
        with self.gateway.guard_requests() as ib:
            ib.reqMarketDataType(DELAYED)  # live data is still returned where available
            for batch in batched(contracts.values(), QUOTE_BATCH_SIZE, strict=False):
                ib.run(*map(self._request_ticks, batch))
            for symbol, contract in contracts.items():
                ticker = ib.ticker(contract)
                is_live = ticker.marketDataType == LIVE
                time = ticker.lastTimestamp if is_live else now - timedelta(minutes=15)
                if time and (price := _parse_price(ticker.last)):
                    quotes[symbol] = Quote(price, time)
                    self.quote_errors.pop(symbol, None)
        return quotes

    def submit_order(self, ticket: Ticket, may_send: Callable[[], bool]) -> OrderReport:
        order = self.gateway.library.Order(
            action="BUY" if ticket.shares > 0 else "SELL",
            totalQuantity=round(abs(ticket.shares)),
            **(
                {"orderType": "LMT", "lmtPrice": ticket.limit}
                if ticket.limit
                else {"orderType": "MKT"}
            ),
            tif="DAY",  # otherwise IB sends a warning that ib_async treats as a cancellation
            account=self.gateway.account,
            orderRef=ticket.reference,
        )
        contract = self.get_contracts([ticket.symbol])[ticket.symbol]
        with self.gateway.guard_requests() as ib:
            trade, deadline = ib.placeOrder(contract, order), monotonic() + gateway.TIMEOUT_SECONDS
            while trade.orderStatus.status == "PendingSubmit" and monotonic() < deadline:
                ib.waitOnUpdate(0.1)
        self._order_ids[ticket.reference] = order.orderId
        if trade.orderStatus.status in ACCEPTED_STATUSES:
            return OrderReport("submitted", venue_id=str(order.permId))
        # ib_async marks an order cancelled on any notice, even if it is live, so query it.
        for delay in LISTING_DELAYS_SECONDS:
            self.sleep(delay)
            if report := self.find_orders([ticket], "").get(ticket.reference):
                return report
        if notice := self._get_notice(ticket.reference):
            return OrderReport("rejected", reason=describe_notice(notice))
        raise IBError(
            f"{self.name} did not confirm the order in {ticket.symbol}. Check whether TWS shows a "
            f"dialog about it. {RETRY_HINT}"
        )

    def find_orders(self, tickets: Sequence[Ticket], since: str) -> dict[str, OrderReport]:
        """Return order reports by reference.

        Executions are available only since midnight, so an older order may be unknown or unpriced.
        """
        with self.gateway.guard_requests() as ib:
            working = {trade.order.orderRef: trade for trade in ib.reqAllOpenOrders()}
            ended = self._fetch_completed_orders()
            ib.reqExecutions()
            ib.reqPositions()  # the commission reports arrive before this response
            fills = defaultdict(list)
            for fill in ib.fills():
                fills[fill.execution.orderRef].append(fill)
        for reference, trade in working.items():
            if trade.order.clientId == ib.client.clientId:
                self._order_ids[reference] = trade.order.orderId
        reports, zone = {}, self.get_clock().now.tzinfo
        for ticket in tickets:
            name = ticket.reference
            trades, notice = (working.get(name), ended.get(name)), self._get_notice(name)
            if any(trades) or fills[name] or is_rejection(notice):
                reason = notice or self.gateway.completed_statuses.get(name, "")
                reports[name] = build_report(ticket, *trades, fills[name], reason, zone)
        return reports

    def cancel_order(self, ticket: Ticket) -> None:
        with self.gateway.guard_requests() as ib:
            for trade in ib.reqAllOpenOrders():
                if trade.order.orderRef == ticket.reference:
                    ib.cancelOrder(trade.order)

    def close(self) -> None:
        self.gateway.ib.disconnect()

    def sleep(self, seconds: float = 1.0) -> None:
        with self.gateway.guard_requests() as ib:
            venue.pause(seconds, ib.sleep)

    def _get_notice(self, reference: str) -> str:
        """Return the latest error or warning about the order `reference`, or an empty string."""
        return self.gateway.messages.get(self._order_ids.get(reference, 0), "")

    def _select_contract(self, symbol: str, contracts: list[Any]) -> Any:
        """Return the US listing among `contracts`, preferring a held one, or None."""
        held_ids = {
            entry.contract.conId for entry in self.gateway.ib.positions(self.gateway.account)
        }
        us_contracts = [item for item in contracts if US_EXCHANGES.fullmatch(item.primaryExchange)]
        candidates = [item for item in us_contracts if item.conId in held_ids] or us_contracts
        if len({item.conId for item in candidates}) == 1:
            return candidates[0]
        exchanges = ", ".join(item.primaryExchange for item in candidates or contracts)
        if candidates:
            self.symbol_errors[symbol] = (
                f"It has several US listings of {symbol} ({exchanges}): buy one share of the "
                "intended listing in TWS to select it"
            )
        elif contracts:
            self.symbol_errors[symbol] = f"It lists {symbol} only on {exchanges}: use a US listing"
        return None

    async def _request_ticks(self, contract: Any) -> None:
        """Request a snapshot of `contract`, and store any failure in `quote_errors`."""
        ib = self.gateway.ib
        try:
            await asyncio.wait_for(ib.reqTickersAsync(contract), gateway.TIMEOUT_SECONDS)
        except TimeoutError:
            self.quote_errors[contract.symbol] = "timed out"
        except self.gateway.library.RequestError as error:
            self.quote_errors[contract.symbol] = f"{error.code}: {error.message}"
            # This code ends ib_async's request, but the ticks still follow.
            for _ in range(LATE_TICK_POLLS * (error.code == PARTIAL_SUBSCRIPTION)):
                if not _parse_price(ib.ticker(contract).last):
                    await asyncio.sleep(TICK_POLL_SECONDS)

    def _fetch_completed_orders(self) -> dict[str, Any]:
        """Return today's completed orders by reference, or {} if the gateway does not list them."""
        trades = []
        with self.gateway.guard_requests() as ib:
            try:
                if self._lists_completed_orders:
                    request = ib.reqCompletedOrdersAsync(False)
                    trades = ib.run(request, timeout=COMPLETED_ORDERS_TIMEOUT_SECONDS)
            except TimeoutError:
                self._lists_completed_orders = False
        return {trade.order.orderRef: trade for trade in trades}


def _is_us_stock(contract: Any) -> bool:
    return bool(contract.secType == "STK" and contract.currency == "USD")


def _parse_price(raw_price: float | None) -> float | None:
    return raw_price if raw_price and 0 < raw_price < UNSET else None


def _compute_reserved_cash(trade: Any) -> float:
    order = trade.order
    if order.action != "BUY" or trade.contract.currency != "USD":
        return 0.0
    price = _parse_price(order.lmtPrice) or _parse_price(order.auxPrice) or 0.0
    return float((order.totalQuantity - trade.orderStatus.filled) * price)
