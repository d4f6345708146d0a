"""A write-ahead log of one rebalance's orders at a venue: each is saved first and sent once."""

import json
import math
import re
from collections.abc import Callable

from ..account import AccountError, AccountStore
from ..records import PLANNED, Order, State, Step
from ..settings import ACCEPT_CHANGES_OPTION
from . import venue as venues
from .venue import TOO_LATE, OrderReport, Ticket, Venue

CANCEL_POLLS = 10
MAX_PRICE_DRIFT = 0.1
CANCEL_REQUESTED, NEVER_SENT = "cancelled by btfolio", "never sent"
SUSPENDED_STATUSES = ("inactive", "suspended")

FeeEstimator = Callable[[str, float, float], float]
"""A function from `(asset, shares, price)` to the expected fee."""


def build_planned_order(
    state: State, date: str, asset: str, shares: float, amount: float | None, limit: float | None
) -> Order:
    symbol = state.holdings[asset].symbol
    assert symbol is not None
    reference = f"{state.order_prefix}-{re.sub(r'[^0-9]', '', date)}-{symbol}"
    ticket = Ticket(reference, symbol, shares, amount, limit)
    return Order(date, asset, shares, PLANNED, request=json.dumps(ticket._asdict()))


def parse_ticket(order: Order) -> Ticket:
    assert order.request is not None
    return Ticket(**json.loads(order.request))


class OrderLog:
    """The orders since the account's newest bar. Earlier ones have ended: a step waits for them."""

    def __init__(
        self,
        venue: Venue,
        account: AccountStore,
        state: State,
        step: Step,
        estimate_fee: FeeEstimator,
    ) -> None:
        self.ended_orders: list[Order] = []
        self._venue, self._account, self._state = venue, account, state
        self._step, self._estimate_fee = step, estimate_fee
        self._orders = {order[:2]: order for order in account.read_orders(state.newest)}

    @property
    def open_orders(self) -> list[Order]:
        return [order for order in self._orders.values() if order.is_open]

    @property
    def ordered_assets(self) -> set[str]:
        """The assets that already have an order for the newest bar."""
        return {asset for date, asset in self._orders if date == self._state.newest}

    def refresh_orders(self) -> None:
        """Update each open order from the venue, including any left as planned by a crash."""
        if not (orders := self.open_orders):
            return
        reports = self._venue.find_orders([*map(parse_ticket, orders)], self._state.newest[:10])
        usable_reports = {
            order: report
            for order in orders
            if (report := reports.get(parse_ticket(order).reference))
            and (report.price or not report.filled)
        }
        self._apply_reports(usable_reports)
        if unreported_orders := [order for order in orders if order not in usable_reports]:
            self._apply_reports(self._infer_fills(unreported_orders))

    def plan_orders(self, orders: list[Order]) -> None:
        self._orders.update((order[:2], order) for order in orders)
        self._account.save(self._state, orders)

    def send_orders(self, may_send: Callable[[], bool] = lambda: True) -> None:
        for order in self.open_orders:
            if order.status == PLANNED:
                dropped_report = OrderReport("dropped", reason=TOO_LATE)
                self._apply_reports(
                    {
                        order: self._venue.submit_order(parse_ticket(order), may_send)
                        if may_send()
                        else dropped_report
                    }
                )

    def wait_for_orders(self, seconds: float) -> None:
        deadline = venues.get_time() + seconds
        self.refresh_orders()
        while self.open_orders and venues.get_time() < deadline:
            self._venue.sleep()
            self.refresh_orders()

    def cancel_orders(self, abandon: bool) -> None:
        """Cancel all open orders. If any stays open, raise `AccountError` unless `abandon`."""
        unsent_orders = [order for order in self.open_orders if order.status == PLANNED]
        self._apply_reports(dict.fromkeys(unsent_orders, OrderReport("dropped", reason=NEVER_SENT)))
        # The mark is saved first, since a later step may be the one that sees the cancellation.
        if orders := [order._replace(reason=CANCEL_REQUESTED) for order in self.open_orders]:
            self.plan_orders(orders)
        for order in orders:
            self._venue.cancel_order(parse_ticket(order))
        for poll in range(CANCEL_POLLS):
            if self.open_orders:
                self._venue.sleep(poll > 0)
                self.refresh_orders()
        if self.open_orders and not abandon:
            stuck = ", ".join(f"{order.asset} ({order.status})" for order in self.open_orders)
            raise AccountError(
                f"{self._venue.name} has not cancelled the orders of {self.open_orders[0].date} in "
                f"{stuck}, so nothing more can be traded. End them there and step again, or "
                f"abandon them by passing {ACCEPT_CHANGES_OPTION} once."
            )
        self._apply_reports(
            {o: OrderReport("abandoned", reason=f"stuck as {o.status}") for o in self.open_orders}
        )

    def _infer_fills(self, orders: list[Order]) -> dict[Order, OrderReport]:
        """Infer the fills of `orders` from positions and cash; a venue may omit older orders."""
        state, snapshot = self._state, self._venue.get_snapshot()
        share_changes, prices = {}, {}
        for order in orders:
            holding, position = (
                state.holdings[order.asset],
                snapshot.positions.get(parse_ticket(order).symbol),
            )
            fill_fraction = ((position.shares if position else 0.0) - holding.shares) / order.shares
            max_fill_fraction = 1.05 if parse_ticket(order).amount else 1 + 1e-9
            if 1e-6 < fill_fraction <= max_fill_fraction - order.filled / order.shares:
                share_changes[order], prices[order] = fill_fraction * order.shares, holding.price
        fees = {o: self._estimate_fee(o.asset, share_changes[o], prices[o]) for o in share_changes}
        value = sum(share_changes[order] * prices[order] for order in share_changes)
        scale = (state.cash - snapshot.cash - sum(fees.values())) / value if value else 1.0
        scale = scale if abs(scale - 1) < MAX_PRICE_DRIFT else 1.0
        unknown_report = OrderReport("dropped", reason=f"unknown to {self._venue.name}")
        reports = {order: unknown_report for order in orders if order.status != PLANNED}
        for order, shares in share_changes.items():
            filled = order.filled + shares
            paid = order.filled * (order.price or 0.0) + shares * prices[order] * scale
            status = "filled" if filled / order.shares > 0.999 else "expired"
            reason, fee = "known from the positions", order.fee + fees[order]
            reports[order] = OrderReport(status, abs(filled), paid / filled, fee, reason=reason)
        return reports

    def _apply_reports(self, reports: dict[Order, OrderReport]) -> None:
        """Apply `reports`, saving the orders and their cash and share changes atomically."""
        state, changed = self._state, []
        for old_order, report in reports.items():
            filled = (
                math.copysign(max(report.filled, abs(old_order.filled)), old_order.shares) or 0.0
            )
            price, fee = report.price or old_order.price or 0.0, report.fee
            if fee is None:
                fee = self._estimate_fee(old_order.asset, filled, price) if filled else 0.0
            is_requested = old_order.reason == CANCEL_REQUESTED and report.status not in (
                "filled",
                "rejected",
                "abandoned",
            )
            keeps_reason = report.status == old_order.status and not report.reason
            new_order = old_order._replace(
                status=report.status,
                filled=filled,
                price=price or None,
                fee=fee if report.filled else old_order.fee,
                fill_date=report.day if filled != old_order.filled else old_order.fill_date,
                reason=old_order.reason if is_requested or keeps_reason else report.reason,
                venue_id=report.venue_id or old_order.venue_id,
            )
            if new_order != old_order:
                state.holdings[old_order.asset].shares += filled - old_order.filled
                state.cash -= (
                    filled * price
                    - old_order.filled * (old_order.price or 0.0)
                    + new_order.fee
                    - old_order.fee
                )
                self._orders[old_order[:2]] = new_order
                changed.append(new_order)
            if new_order.status != old_order.status:
                self._alert_if_unfilled(new_order)
        ended = [order for order in changed if not order.is_open]
        state.forces_rebalance = state.forces_rebalance or any(
            order.status != "filled" for order in ended
        )
        self.ended_orders += ended
        if changed:
            self._account.save(state, changed)

    def _alert_if_unfilled(self, order: Order) -> None:
        """Alert, and queue an event, if the venue ended or suspended `order` on its own."""
        is_stopped = order.status in SUSPENDED_STATUSES or not order.is_open
        is_requested = order.reason in (CANCEL_REQUESTED, NEVER_SENT, TOO_LATE)
        if not is_stopped or is_requested or order.status in ("filled", "abandoned"):
            return
        text = f"{self._venue.name} " + (
            f"rejected the order in {order.asset}"
            if order.status == "rejected"
            else f"reports the order in {order.asset} as {order.status}"
        )
        if order.filled:
            text += f", with {abs(order.filled):.9g} of {abs(order.shares):.9g} shares filled"
        text += f": {(order.reason or 'no reason given').rstrip('.')}."
        self._step.needs_attention = True
        self._account.record_event(self._step, "unfilled", text, order.asset)
