"""A fake Alpaca server on loopback, with fault injection."""

import json
import math
import re
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
from fake_exchange import FINAL_STATUSES, FakeExchange, RequestRejected, format_decimal, make_uuid

KEY, SECRET = "fake-key", "fake-secret"
REQUESTS_PER_MINUTE = 200


class FakeAlpaca(FakeExchange):
    kind, name = "alpaca", "Alpaca"

    def __init__(self):
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.alpaca = self
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        self.settings = {}
        self.start_server()

    def reset(self, prices, row):
        super().reset(prices, row)
        self.requests, self.replies, self.faults = [], [], []
        self.account = {"id": make_uuid(1), "status": "ACTIVE", "trading_blocked": False}
        self.bars_per_page, self.feeds = 10_000, {"sip", "iex"}
        self.seconds_per_request, self.rate_limited_count, self.other_orders = 0, 0, []

    def set_time(self, row, time_of_day="09:45"):
        super().set_time(row, time_of_day)
        self._windows = {}

    def replace_order(self, order):
        """Continue `order` under new IDs, as a corporate action does."""
        new_id = make_uuid(100 + len(self.orders))
        self.orders.append(order | {"id": new_id, "client_order_id": new_id})
        order.update(status="replaced", replaced_by=new_id)

    def count_request(self, path):
        """Count a request against its API's limit. Return the remaining count and reset time."""
        self.now += timedelta(seconds=self.seconds_per_request)
        is_data = path.startswith(("/v2/stocks", "/v1"))
        remaining_count, reset_time = self._windows.get(is_data, (0, 0))
        if self.get_time() >= reset_time:
            remaining_count, reset_time = REQUESTS_PER_MINUTE, math.ceil(self.get_time()) + 60
        self._windows[is_data] = remaining_count - 1, reset_time
        self.rate_limited_count += remaining_count < 1
        return self._windows[is_data]

    def inject_faults(self, method, path, *faults):
        """Queue `faults`, one per matching request: an HTTP status, "hang" or "cut".

        With the prefix "late ", the request takes effect before the fault.
        """
        self.faults += [(method, f"/v2{path}", str(fault)) for fault in faults]

    def inject_order_faults(self, *faults):
        self.inject_faults("POST", "/orders", *faults)

    def get_submissions(self):
        return [body for method, _, body in self.requests if method == "POST"]

    def build_response(self, method, path, query, body, headers):
        with self._lock:
            self.requests.append((method, path, body or query))
            if self.is_down:
                return 503, None
            fault = next((f for f in self.faults if f[:2] == (method, path)), None)
            if fault:
                self.faults.remove(fault)
                if not fault[2].startswith("late"):
                    return fault[2], None
            try:
                if (headers["APCA-API-KEY-ID"], headers["APCA-API-SECRET-KEY"]) != (KEY, SECRET):
                    raise RequestRejected(401, "unauthorized.")
                response = json.dumps(self._route_request(method, path[4:], query, body))
            except RequestRejected as rejection:
                return rejection.args[0], json.dumps({"message": rejection.args[1]})
            if fault:
                return fault[2].removeprefix("late "), None
            if method == "DELETE":
                return 204, ""
            self.replies.append((method, path, response))
            return 200, response

    def _route_request(self, method, path, query, body):
        if method == "POST":
            return self.submit_order(body)
        if method == "DELETE":
            order = next(o for o in self.orders if o["id"] == path.removeprefix("orders/"))
            if order["status"] in FINAL_STATUSES:
                raise RequestRejected(422, "order is not cancelable")
            return self.cancel_order(order)
        if path.startswith("orders/"):
            return next(o for o in self.orders if o["id"] == path.removeprefix("orders/"))
        for symbol in query.get("symbols", "").split(","):
            if not re.fullmatch(r"[A-Z0-9.]*", symbol):
                raise RequestRejected(400, f"invalid symbol: {symbol}")
        return getattr(self, "_get_" + re.sub("[:/-]", "_", path))(query)

    def _get_clock(self, query):
        days = [str(day.date()) for day in self.prices.dates[self.row : self.row + 2]]
        days.append(str((self.prices.dates[-1] + pd.offsets.BDay()).date()))
        opens = next(
            timestamp for day in days if (timestamp := self.make_timestamp(day, "09:30")) > self.now
        )
        closes = next(
            timestamp for day in days if (timestamp := self.get_close_time(day)) > self.now
        )
        times = dict(timestamp=self.now, next_open=opens, next_close=closes)
        return {"is_open": self.is_open} | {
            key: timestamp.isoformat() for key, timestamp in times.items()
        }

    def _get_calendar(self, query):
        hours = dict(open="09:30", session_open="0400", session_close="2000")
        days = self.prices.dates.to_numpy("M8[D]").astype(str).tolist()
        return [
            {
                "date": day,
                "settlement_date": day,
                "close": self.early_closes.get(day, "16:00"),
                **hours,
            }
            for day in days
            if query["start"] <= day <= query["end"]
        ]

    def _get_account(self, query):
        amounts = {"cash": self.read_cash(), "buying_power": self.get_buying_power()}
        return self.account | {key: format_decimal(amount) for key, amount in amounts.items()}

    def _get_assets(self, query):
        return [
            {
                "id": make_uuid(2),
                "class": "us_equity",
                "exchange": "NYSE",
                "status": "active",
                "symbol": symbol,
                "name": symbol,
                "marginable": True,
                "shortable": True,
                "tradable": symbol not in self.untradable,
                "fractionable": symbol not in self.non_fractionable,
            }
            for symbol in self.list_symbols()
        ]

    def _get_positions(self, query):
        unused = "avg_entry_price cost_basis lastday_price change_today unrealized_pl"
        unused += " unrealized_plpc unrealized_intraday_pl unrealized_intraday_plpc"
        return [
            {
                **dict.fromkeys(unused.split(), "0"),
                "asset_id": make_uuid(2),
                "exchange": "NYSE",
                "asset_class": "us_equity",
                "symbol": symbol,
                "qty": format_decimal(shares),
                "side": "long" if shares > 0 else "short",
                "current_price": format_decimal(self.get_price(symbol)),
                "market_value": format_decimal(shares * self.get_price(symbol)),
                "asset_marginable": True,
            }
            for symbol, shares in self.positions.items()
            if shares
        ]

    def _get_orders(self, query):
        self.process_orders()
        orders = self.other_orders + self.orders[::-1]
        if cursor := query.get("before_order_id"):
            orders = orders[[order["id"] for order in orders].index(cursor) + 1 :]
        if query.get("status", "open") == "open":
            orders = [order for order in orders if order["status"] not in FINAL_STATUSES]
        return orders[: min(int(query.get("limit", 50)), 500)]

    def _get_orders_by_client_order_id(self, query):
        for order in self.orders:
            if order["client_order_id"] == query["client_order_id"]:
                return order
        raise RequestRejected(404, "order not found")

    def _get_stocks_bars(self, query):
        too_recent = pd.Timestamp(query["end"]) > self.now - timedelta(minutes=15)
        if query["feed"] not in self.feeds or (too_recent and query["feed"] == "sip"):
            raise RequestRejected(403, "subscription does not permit querying recent SIP data")
        assert (query["adjustment"], query["timeframe"]) == ("all", "1Day")
        prices = self.get_bars().between(query["start"])
        tables = dict(o=prices.open, h=prices.high, l=prices.low, c=prices.close, v=prices.volume)
        timestamps = prices.dates.tz_localize("America/New_York").tz_convert("UTC")
        bars = [
            (symbol, bar)
            for symbol in sorted(set(query["symbols"].split(",")) & set(prices.assets))
            for bar in pd.DataFrame({key: table[symbol] for key, table in tables.items()})
            .assign(t=timestamps.strftime("%Y-%m-%dT%H:%M:%SZ"))
            .dropna()
            .to_dict("records")
        ]
        start = int(query.get("page_token", 0))
        stop, page = start + min(int(query["limit"]), self.bars_per_page), {}
        for symbol, bar in bars[start:stop]:
            page.setdefault(symbol, []).append(bar)
        return {"bars": page, "next_page_token": str(stop) if stop < len(bars) else None}

    def _get_stocks_snapshots(self, query):
        assert query["feed"] == "iex"
        if "iex" not in self.feeds:
            raise RequestRejected(403, "subscription does not permit querying IEX data")
        return {
            symbol: {
                "latestTrade": {
                    "p": float(self.get_price(symbol)),
                    "t": self._format_quote_time(symbol),
                }
            }
            for symbol in set(query["symbols"].split(",")) & set(self.list_symbols())
        }

    def _format_quote_time(self, symbol):
        return f"{self.get_quote_time(symbol).tz_convert('UTC'):%Y-%m-%dT%H:%M:%S}.000000001Z"

    def _get_corporate_actions(self, query):
        listed = {"forward_splits": [], "reverse_splits": []}
        for symbol, day, ratio in self.splits:
            if symbol in query["symbols"].split(",") and query["start"] <= day <= query["end"]:
                split = dict(symbol=symbol, ex_date=day, new_rate=ratio, old_rate=1)
                listed["forward_splits" if ratio > 1 else "reverse_splits"].append(split)
        return {"corporate_actions": listed, "next_page_token": None}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps the connection open, as Alpaca does
    disable_nagle_algorithm = True
    wbufsize = -1  # sends the headers and the body in one packet

    def handle_request(self):
        url, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length)) if length else None
        query = dict(parse_qsl(url.query))
        alpaca, status, response = self.server.alpaca, 429, None
        remaining_count, reset_time = alpaca.count_request(url.path)
        if remaining_count >= 0:
            request = self.command, url.path, query, body, self.headers
            status, response = alpaca.build_response(*request)
        if status in ("hang", "cut"):
            time.sleep(2 * (status == "hang"))
            self.close_connection = True
            return
        content = b"<html>error</html>" if response is None else response.encode()
        self.send_response(int(status))
        self.send_header("X-RateLimit-Remaining", str(max(remaining_count, 0)))
        self.send_header("X-RateLimit-Reset", str(reset_time))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = handle_request

    def log_message(self, *arguments):
        pass
