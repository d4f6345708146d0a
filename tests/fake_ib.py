"""A fake TWS on loopback, with fault injection. It implements version 178 of the wire protocol.

A message is a four-byte length followed by NUL-terminated fields. A response sets only the relevant
fields, by position; the rest are zero or empty.
"""

import socket
import struct
import threading
import zlib
from contextlib import suppress
from decimal import Decimal
from socketserver import StreamRequestHandler, ThreadingTCPServer
from uuid import UUID

from fake_exchange import FINAL_STATUSES, FakeExchange, RequestRejected, format_decimal

STATUSES = dict(accepted="PreSubmitted", new="Submitted", partially_filled="Submitted")
STATUSES |= dict(filled="Filled", canceled="Cancelled", expired="Cancelled")
STATUSES |= dict(pending_cancel="PendingCancel", done_for_day="Inactive", rejected="Inactive")
READ_ONLY = "Error validating request.-'bN' : cause - The API interface is in Read-Only mode."
LATE_REJECTION = "Order rejected - reason:No trading permissions for this product."
DATA_LINE_COUNT, TOTAL_VALUE_LIMIT = 100, 100_000


class ConnectionDropped(Exception):
    pass


def get_contract_id(symbol, primary_exchange="NYSE"):
    return zlib.crc32(f"{symbol}@{primary_exchange}".encode()) % 10**8


def build_contract(symbol, exchange="SMART"):
    return [get_contract_id(symbol), symbol, "STK", "", 0, "", "", exchange, "USD", symbol, symbol]


def get_perm_id(order):
    return UUID(order["id"]).int


def build_fields(length, blank_indices, **overrides):
    """Return `length` zeros, except at `blank_indices` and for overrides such as `at12=...`.

    An empty field disables an optional section of the message.
    """
    row = ["" if index in blank_indices else 0 for index in range(length)]
    for name, value in overrides.items():
        row[int(name[2:])] = value
    return row


class FakeIB(FakeExchange):
    kind, name, has_fractions = "ibkr", "Interactive Brokers", False

    def __init__(self):
        self.lock, self.clients = threading.Lock(), {}
        self._server = ThreadingTCPServer(("127.0.0.1", 0), _Handler)
        self._server.daemon_threads, self._server.ib = True, self
        self.settings = {"host": "127.0.0.1", "port": self._server.server_address[1]}
        self.start_server()

    def reset(self, prices, row):
        super().reset(prices, row)
        self.accounts, self.requests, self.faults, self.placed = ["DU123"], [], [], []
        self.ignored_requests, self.warning_code, self.has_link = set(), None, True
        """The request types that get no response, and an error code to send with each order."""
        self.listings, self.quote_errors, self.bar_errors = {}, {}, {}
        """By symbol: the primary exchanges, and `(code, text)` or None for no response."""
        self.quote_delay_seconds, self.listing_delay, self._open_quote_count = 0, 0, 0
        """The delay of ticks, and the number of requests for open orders that list nothing."""
        self.corrects_executions, self.reported_commission = False, None
        self.cash, self.is_read_only, self.has_precautions = Decimal(1_000_000), True, True
        self.subscribed = False

    def apply_checklist(self, cash=100_000):
        """Change TWS's default settings as the manual says, and set the balance to `cash`."""
        self.cash, self.is_read_only, self.has_precautions = Decimal(cash), False, False
        self.subscribed = True

    def inject_order_faults(self, *faults):
        """Queue `faults`, one per order: "hang" or "cut". With "late ", the order takes effect."""
        self.faults += faults

    def get_submissions(self):
        return self.placed

    def compute_fee(self, shares):
        return max(Decimal(1), shares * Decimal("0.005"))

    def reject_duplicate(self):
        """Do nothing: IB accepts any number of orders with the same reference."""

    def build_response(self, client, request):
        kind = int(request[0])
        self.requests.append(kind)
        if kind in self.ignored_requests:
            return []
        if self.is_read_only and kind in (3, 4, 99):
            return [[4, 2, request[1] if kind == 3 else -1, 321, READ_ONLY, ""]]
        return list(getattr(self, f"_handle_request_{kind}")(client, request))

    def _handle_request_71(self, client, request):
        if self.is_down:
            raise ConnectionDropped
        client.number = int(request[2])
        if (existing_client := self.clients.get(client.number)) and existing_client.is_connected():
            yield [4, 2, -1, 326, "Unable to connect as the client id is already in use.", ""]
            return
        self.clients[client.number] = client
        yield [15, 1, ",".join(self.accounts)]
        yield [4, 2, -1, 2104, "Market data farm connection is OK:usfarm", ""]
        yield [9, 1, len(self.placed) + 1]
        if not self.has_link:
            yield [4, 2, -1, 1100, "Connectivity between IB and TWS has been lost.", ""]

    def _handle_request_49(self, client, request):
        yield [49, 1, int(self.now.timestamp())]

    def _handle_request_61(self, client, request):
        for symbol, position in self.positions.items():
            yield [
                61,
                3,
                self.accounts[0],
                *build_contract(symbol, "NYSE"),
                format_decimal(position),
                0,
            ]
        yield [62, 1]

    def _handle_request_6(self, client, request):
        if request[2] == "0":
            return
        account, cash = request[3], self.read_cash()
        yield [6, 2, "TotalCashValue", format_decimal(cash * Decimal("0.9")), "EUR", account]
        yield [6, 2, "CashBalance", format_decimal(cash * Decimal("0.9")), "BASE", account]
        yield [6, 2, "CashBalance", format_decimal(cash), "USD", account]
        for symbol, position in self.positions.items():
            yield [
                7,
                8,
                *build_contract(symbol),
                format_decimal(position),
                self.get_price(symbol),
                0,
                0,
                0,
                0,
                account,
            ]
        yield [54, 1, account]

    def _handle_request_9(self, client, request):
        if (symbol := request[4]) not in self.list_symbols():
            yield [4, 2, request[2], 200, "No security definition has been found.", ""]
            return
        names = [symbol, "STK", "", 0, "", "SMART", "USD", symbol, symbol, symbol]
        for exchange in self.listings.get(symbol, ["NYSE"]):
            details = [get_contract_id(symbol, exchange), 0.01, *[""] * 6, exchange, *[""] * 9, 0]
            yield [10, request[2], *names, *details, *[""] * 9]
        yield [52, 1, request[2]]

    def _handle_request_59(self, client, request):
        client.accepts_delayed = request[2] == "3"
        return []

    def _handle_request_1(self, client, request):
        request_id, symbol = request[2], request[4]
        code, text = self.quote_errors.get(symbol, (0, ""))
        if not (self.subscribed or client.accepts_delayed):
            code, text = 354, "Requested market data is not subscribed."
        elif self._open_quote_count >= DATA_LINE_COUNT:
            code, text = 101, "Max number of tickers has been reached."
        if code:
            yield [4, 2, request_id, code, text, ""]
        if code not in (0, 10090):  # ticks continue after 10090
            return
        ticks = list(self._build_ticks(request_id, symbol))
        if not self.quote_delay_seconds:
            yield from ticks
            return
        self._open_quote_count += 1
        delay = self.quote_delay_seconds * (1 + bool(code))
        threading.Timer(delay, self._send_ticks, (client, ticks)).start()

    def _send_ticks(self, client, ticks):
        with self.lock, suppress(OSError, ValueError):
            self._open_quote_count -= 1
            client.write_messages(ticks)

    def _build_ticks(self, request_id, symbol):
        yield [58, 1, request_id, 1 if self.subscribed else 3]
        yield [1, 6, request_id, 4 if self.subscribed else 68, self.get_price(symbol), 100, 0]
        yield [
            46,
            6,
            request_id,
            45 if self.subscribed else 88,
            int(self.get_quote_time(symbol).timestamp()),
        ]
        yield [57, 1, request_id]

    def _handle_request_20(self, client, request):
        request_id, symbol, (end, size, years, _, kind) = request[1], request[3], request[15:20]
        assert (end, size, kind) == ("", "1 day", "ADJUSTED_LAST")
        if not self.subscribed:
            yield [4, 2, request_id, 162, "No market data permissions for NYSE STK", ""]
            return
        if symbol in self.bar_errors:
            yield from [
                [4, 2, request_id, *error, ""] for error in [self.bar_errors[symbol]] if error
            ]
            return
        prices = self.get_bars().between(f"{self.now.year - int(years[:-2])}{self.day[4:]}")
        tables = prices.open, prices.high, prices.low, prices.close, prices.volume
        bars = zip(prices.dates.strftime("%Y%m%d"), *(t[symbol] for t in tables), strict=True)
        yield [17, request_id, "", "", len(prices), *(x for bar in bars for x in (*bar, 0, 1))]

    def _handle_request_25(self, client, request):
        """Accept the cancellation of a request for bars."""
        return []

    def _handle_request_3(self, client, request):
        request_id, symbol = request[1], request[3]
        action, shares, kind, limit, _, tif, _, account, _, _, reference = request[16:27]
        self.placed.append(reference)
        fault = self.faults.pop(0) if self.faults else ""
        if (tif, account) != ("DAY", self.accounts[0]):
            self.violations.append(f"an order with tif {tif!r} for the account {account!r}")
        if self.has_precautions and int(shares) * self.get_price(symbol) > TOTAL_VALUE_LIMIT:
            text = f"The order exceeds the Total Value Limit of {TOTAL_VALUE_LIMIT:,} USD."
            yield [4, 2, request_id, 451, text, ""]
            return
        body = dict(symbol=symbol, side=action.lower(), qty=shares, client_order_id=reference)
        body |= dict(number=request_id, client=client.number) | (
            {"limit_price": limit} if limit else {}
        )
        try:
            order = (
                self.submit_order(body | {"type": kind}) if "late" in fault or not fault else None
            )
        except RequestRejected as rejection:
            yield [4, 2, request_id, 201, f"Order rejected - reason:{rejection.args[1]}", ""]
            return
        if "cut" in fault:
            raise ConnectionDropped
        if self.warning_code:
            yield [4, 2, request_id, self.warning_code, "A notice that cancels nothing.", ""]
        elif not fault:
            yield from self._build_open_order_messages(order)

    def _handle_request_4(self, client, request):
        client_orders = [
            o
            for o in self.get_open_orders()
            if (o["number"], o["client"]) == (request[2], client.number)
        ]
        if not client_orders:
            yield [4, 2, request[2], 10147, "OrderId that needs to be cancelled is not found.", ""]
        for order in client_orders:
            self.cancel_order(order)

    def _handle_request_16(self, client, request):
        if self.listing_delay and self.orders:
            self.listing_delay -= 1
            yield [53, 1]
            return
        statuses = [(order, order["status"]) for order in self.get_open_orders()]
        self.process_orders()
        for order, status in statuses:
            is_rejected = order["symbol"] in self.late_rejections and order["status"] != status
            if is_rejected and order.get("client") == client.number:
                code = 399 if order["status"] == "done_for_day" else 201
                yield [4, 2, order["number"], code, LATE_REJECTION, ""]
        for order in self.get_open_orders():
            yield from self._build_open_order_messages(order)
        yield [53, 1]

    def _handle_request_99(self, client, request):
        for order in self.orders[-60:]:
            if order["status"] in FINAL_STATUSES and order["updated_at"][:10] == self.day:
                status, filled = STATUSES[order["status"]], order["filled_qty"]
                reason = "Rejected by System: No trading permissions for this product."
                reason = reason if order["symbol"] in self.late_rejections else ""
                remaining_fields = build_fields(
                    67, {21, 34, 39}, at41=status, at51=filled, at59=reason
                )
                yield [
                    101,
                    *build_contract(order["symbol"]),
                    *self._build_order_fields(order),
                    get_perm_id(order),
                    *[0] * 7,
                    *remaining_fields,
                ]
        yield [102]

    def _handle_request_7(self, client, request):
        todays_executions = [
            (f"0001.{n}.01.0{revision + 1}", *execution)
            for n, execution in enumerate(self.executions)
            if execution[4].date() == self.now.date()
            for revision in range(1 + self.corrects_executions)
        ]
        for execution_id, order, shares, price, _, time in todays_executions:
            side, timestamp = (
                "BOT" if order["side"] == "buy" else "SLD",
                f"{time:%Y%m%d %H:%M:%S} US/Eastern",
            )
            trade = [
                execution_id,
                timestamp,
                self.accounts[0],
                "NYSE",
                side,
                shares,
                price,
                get_perm_id(order),
            ]
            remaining_fields = [order["client"], 0, 0, 0, order["client_order_id"], "", 0, "", 0, 0]
            yield [
                11,
                request[2],
                order["number"],
                *build_contract(order["symbol"]),
                *trade,
                *remaining_fields,
            ]
        yield [55, 1, request[2]]
        for execution_id, _, _, _, fee, _ in todays_executions:
            yield [59, 1, execution_id, self.reported_commission or fee, "USD", "", "", ""]

    def _build_order_fields(self, order):
        prices = [order["type"], order.get("limit_price", ""), "", "DAY", "", self.accounts[0], ""]
        return [order["side"].upper(), order["qty"], *prices, 0, order["client_order_id"]]

    def _build_open_order_messages(self, order):
        request_id, client, status = (
            order.get("number", 0),
            order.get("client", 0),
            STATUSES[order["status"]],
        )
        remaining_fields = build_fields(100, {27, 42, 48}, at51=status)
        yield [
            5,
            request_id,
            *build_contract(order["symbol"]),
            *self._build_order_fields(order),
            client,
            get_perm_id(order),
            *[0] * 8,
            *remaining_fields,
        ]
        remaining_shares = Decimal(order["qty"]) - Decimal(order["filled_qty"])
        progress = [order["filled_qty"], remaining_shares, order["filled_avg_price"] or 0]
        yield [3, request_id, status, *progress, get_perm_id(order), 0, 0, client, "", 0]


class _Handler(StreamRequestHandler):
    disable_nagle_algorithm, accepts_delayed = True, False

    def handle(self):
        ib = self.server.ib
        with suppress(ConnectionDropped, ConnectionError):
            assert self.rfile.read(4) == b"API\0"
            assert self._read_message()
            self.write_messages([[178, "20200101 00:00:00 EST"]])
            while request := self._read_message():
                with ib.lock:
                    self.write_messages(ib.build_response(self, request))

    def is_connected(self):
        try:
            return bool(self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def _read_message(self):
        size = self.rfile.read(4)
        return size and self.rfile.read(*struct.unpack(">I", size)).decode().split("\0")

    def write_messages(self, replies):
        bodies = ["".join(f"{field}\0" for field in reply).encode() for reply in replies]
        self.wfile.write(b"".join(struct.pack(">I", len(body)) + body for body in bodies))
