"""The account, clock and market shared by the fake brokers. Orders use Alpaca's schema."""

import threading
import time
from datetime import timedelta
from decimal import ROUND_DOWN, Decimal
from functools import cache
from uuid import UUID

import pandas as pd

FINAL_STATUSES = ("filled", "canceled", "expired", "rejected", "replaced")
STUCK_STATUSES = ("pending_cancel", "done_for_day")
SHARE_PRECISION = Decimal("1e-9")


class RequestRejected(Exception):
    pass


def make_uuid(number):
    return str(UUID(int=number))


def format_decimal(number):
    return f"{Decimal(number).normalize():f}"


class FakeExchange:
    """Fills orders at the day's open, and in the last 30 minutes at its close.

    `violations` records any use of margin, short sale, forbidden fraction or duplicate order.
    """

    has_fractions, _cached_table = True, None

    def start_server(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def reset(self, prices, row):
        self.prices, self.cash, self.positions = prices, Decimal(100_000), {}
        self.orders, self.violations, self.executions = [], [], []
        self.non_fractionable, self.untradable, self.rejected_symbols, self.unlisted = (
            set(),
            set(),
            set(),
            set(),
        )
        self.fill_fraction = Decimal(1)
        """The fraction of an order that fills on each poll."""
        self.cancel_delay = 0
        """The number of polls that a cancellation takes."""
        self.scale, self.published, self.splits = {}, None, []
        """Each quote's ratio to `prices`, the bars if they differ from it, and listed splits."""
        self.early_closes, self.quote_age, self.seconds_per_order = {}, {}, 0
        self.stale_read_count, self._cash_before, self.is_down = 0, None, False
        self.max_order_value, self.buying_power_override = Decimal("inf"), None
        self.late_rejections = {}
        """By symbol, the status with which an order ends after it was acknowledged."""
        self.set_time(row)

    def set_time(self, row, time_of_day="09:45"):
        self.row, self.day = row, str(self.prices.dates[row].date())
        self.now = self.make_timestamp(self.day, time_of_day)

    def get_time(self):
        return self.now.timestamp()

    def pause(self, seconds, sleep=time.sleep):
        """Advance the clock by `seconds`, as a replacement for the client's pause."""
        self.now += timedelta(seconds=seconds)
        sleep(min(seconds, 1e-4))

    @staticmethod
    @cache
    def make_timestamp(day, time_of_day):
        return pd.Timestamp(f"{day} {time_of_day}", tz="America/New_York")

    def get_close_time(self, day):
        return self.make_timestamp(day, self.early_closes.get(day, "16:00"))

    @property
    def is_open(self):
        return self.make_timestamp(self.day, "09:30") <= self.now < self.get_close_time(self.day)

    def list_symbols(self):
        return [symbol for symbol in [*self.prices.assets, "BND"] if symbol not in self.unlisted]

    def get_bars(self):
        """Return the daily bars up to today's, which may be unfinished."""
        return (self.published or self.prices).between(end=self.day)

    def get_price(self, symbol):
        is_late = self.get_time() >= self.get_close_time(self.day).timestamp() - 30 * 60
        table = self.prices.close if is_late else self.prices.open
        if symbol not in table:
            return Decimal(80)
        if self._cached_table is not table:
            self._cached_table, self._columns = table, table.to_dict("list")
        return Decimal(f"{self._columns[symbol][self.row] * self.scale.get(symbol, 1):.4f}")

    def get_quote_time(self, symbol):
        return min(self.now, self.get_close_time(self.day)) - timedelta(
            minutes=self.quote_age.get(symbol, 0)
        )

    def get_equity(self):
        return self.cash + sum(
            shares * self.get_price(symbol) for symbol, shares in self.positions.items()
        )

    def get_weights(self):
        return {
            s: float(shares * self.get_price(s) / self.get_equity())
            for s, shares in self.positions.items()
        }

    def get_buying_power(self):
        return (
            self.cash + self.get_equity()
            if self.buying_power_override is None
            else self.buying_power_override
        )

    def read_cash(self):
        """Return the cash; the next `stale_read_count` calls return it as before the last fills."""
        if self.stale_read_count and self._cash_before is not None:
            self.stale_read_count -= 1
            return self._cash_before
        self._cash_before = None
        return self.cash

    def compute_fee(self, shares):
        return Decimal(0)

    def apply_split(self, symbol, ratio, applied=True, listed=False, quoted=False):
        """Apply a split to the quotes, unless it is already `quoted` in `prices`. Bars stay."""
        self.scale[symbol] = self.scale.get(symbol, 1) / (1 if quoted else ratio)
        self.splits += [(symbol, self.day, ratio)] * listed
        if applied and symbol in self.positions:
            shares = (self.positions[symbol] * Decimal(str(ratio))).quantize(SHARE_PRECISION)
            self.positions[symbol] = shares if self.has_fractions else shares // 1
            self.cash += (shares - self.positions[symbol]) * self.get_price(symbol)

    def get_open_orders(self):
        return [order for order in self.orders if order["status"] not in FINAL_STATUSES]

    def expire_orders(self):
        for order in self.get_open_orders():
            order["status"] = "expired"

    def cancel_order(self, order):
        if order["status"] != "done_for_day":
            order["status"] = "pending_cancel" if self.cancel_delay else "canceled"

    def process_orders(self):
        for order in self.get_open_orders():
            if order["status"] == "pending_cancel":
                self.cancel_delay = max(self.cancel_delay - 1, 0)
                self.cancel_order(order)
            elif order["symbol"] in self.late_rejections:
                order["status"] = self.late_rejections[order["symbol"]]
            elif self.is_open and order["status"] not in STUCK_STATUSES:
                self._execute_order(order)

    def submit_order(self, body):
        symbol, is_buy = body["symbol"], body["side"] == "buy"
        qty, notional = (Decimal(body.get(key, 0)) for key in ("qty", "notional"))
        self.now += timedelta(seconds=self.seconds_per_order)
        # Alpaca enforces unique IDs only among open orders, so an unchecked retry trades twice.
        if any(o["client_order_id"] == body["client_order_id"] for o in self.get_open_orders()):
            self.reject_duplicate()
        if symbol in self.rejected_symbols or (is_buy and symbol in self.untradable):
            raise RequestRejected(403, f"asset {symbol} is restricted")
        if (value := notional or qty * self.get_price(symbol)) > self.max_order_value:
            raise RequestRejected(403, "order is too large")
        if is_buy and value > self.get_buying_power():
            raise RequestRejected(403, "insufficient buying power")
        sales = [
            o
            for o in self.get_open_orders()
            if o["side"] == "sell" and o["status"] not in STUCK_STATUSES
        ]
        checks = {
            f"bad notional {body}": notional and (qty or notional < 1 or notional * 100 % 1),
            f"a fraction of {symbol}": (symbol in self.non_fractionable or not self.has_fractions)
            and (notional or qty % 1),
            f"a short sale of {symbol}": not is_buy and qty > self.positions.get(symbol, 0),
            f"a purchase of {symbol} before the sales had filled": is_buy and sales,
            f"a second order in {symbol}": body["client_order_id"]
            in [order["client_order_id"] for order in self.orders],
        }
        self.violations += [violation for violation, is_violated in checks.items() if is_violated]
        timestamp = self.now.tz_convert("UTC").isoformat()
        order = {"qty": None, "notional": None, **body, "id": make_uuid(100 + len(self.orders))}
        order |= {"status": "new" if self.is_open else "accepted", "filled_qty": "0"}
        order |= {"filled_avg_price": None, "filled_at": None}
        self.orders.append(order | {"submitted_at": timestamp, "updated_at": timestamp})
        return self.orders[-1]

    def reject_duplicate(self):
        raise RequestRejected(422, "client_order_id must be unique")

    def _execute_order(self, order):
        symbol, filled_shares = order["symbol"], Decimal(order["filled_qty"])
        price = self.get_price(symbol)
        if not self.fill_fraction or price > Decimal(order.get("limit_price", "inf")):
            return
        increment = SHARE_PRECISION if self.has_fractions else Decimal(1)
        spent = filled_shares * Decimal(order["filled_avg_price"] or 0)
        total_shares = Decimal(
            order["qty"] or filled_shares + (Decimal(order["notional"]) - spent) / price
        )
        total_shares = total_shares.quantize(increment, ROUND_DOWN)
        fill_shares = min(
            (total_shares * self.fill_fraction).quantize(increment, ROUND_DOWN) + increment,
            total_shares - filled_shares,
        )
        signed_shares = fill_shares if order["side"] == "buy" else -fill_shares
        fee = self.compute_fee(filled_shares + fill_shares) - (
            self.compute_fee(filled_shares) if filled_shares else 0
        )
        if self._cash_before is None and signed_shares < 0:
            self._cash_before = self.cash
        self.positions[symbol] = self.positions.get(symbol, 0) + signed_shares
        self.cash -= signed_shares * price + fee
        if self.cash < 0:
            self.violations.append(f"margin used for {symbol}")
        self.executions.append((order, fill_shares, price, fee, self.now))
        timestamp = self.now.tz_convert("UTC").isoformat()
        paid = spent + fill_shares * price
        order.update(
            filled_qty=format_decimal(filled_shares + fill_shares),
            filled_avg_price=format_decimal(paid / (filled_shares + fill_shares)),
        )
        order.update(status="partially_filled", updated_at=timestamp)
        if filled_shares + fill_shares == total_shares:
            order.update(status="filled", filled_at=timestamp)
