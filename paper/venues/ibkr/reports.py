"""Conversion of ib_async's trades, executions and notices to order reports."""

import re
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any

from ..venue import OrderReport, Ticket
from .gateway import API_SETTINGS, ORDER_REJECTED

UNSET = 1e300
"""IB sends the largest float for a missing number."""
FINAL_STATUS_NAMES = {"Filled": "filled", "Cancelled": "canceled", "ApiCancelled": "canceled"}
PRECAUTION_CODES = ("163:", "383:", "451:")  # the limits on price, size and total value
PRECAUTION_HINT = (
    f'Tick "Bypass Order Precautions for API Orders" in {API_SETTINGS} > Precautions, or trade '
    "less with --param allocation=0.1."
)


def is_rejection(notice: str) -> bool:
    """Return whether `notice` says that an order was rejected. Other notices leave it live."""
    return notice.startswith((ORDER_REJECTED, "Rejected", *PRECAUTION_CODES))


def describe_notice(notice: str) -> str:
    """Return `notice`, followed by a hint if an order precaution caused it."""
    is_precaution = notice.startswith(PRECAUTION_CODES)
    return f"{notice.rstrip('.')}. {PRECAUTION_HINT}" if is_precaution else notice


def build_report(
    ticket: Ticket, working: Any, ended: Any, fills: Sequence[Any], notice: str, zone: tzinfo | None
) -> OrderReport:
    """Build the report of `ticket`.

    Args:
        working, ended: Its trade among the open and among the completed orders, or None.
        fills: Its executions, including corrected ones.
        notice: IB's latest message about it, or an empty string.
        zone: The exchange's time zone.
    """
    fills = _apply_corrections(fills)
    executed_shares = sum(fill.execution.shares for fill in fills)
    reported_shares = (
        ended.order.filledQuantity if ended and ended.order.filledQuantity < UNSET else 0
    )
    is_filled = max(executed_shares, reported_shares) >= abs(ticket.shares) - 1e-6
    status = "filled" if is_filled else _get_unfilled_status(working, ended, notice)
    records = [trade.order for trade in (working, ended) if trade] + [f.execution for f in fills]
    has_reason = notice and status in ("rejected", "canceled", "inactive")
    report = OrderReport(
        status,
        reason=describe_notice(notice) if has_reason else None,
        venue_id=str(records[0].permId) if records else None,
    )
    if reported_shares > executed_shares or (status == "filled" and not executed_shares):
        return report._replace(filled=reported_shares or abs(ticket.shares))
    if not executed_shares:
        return report
    commissions = [fill.commissionReport for fill in fills]
    has_fee = all(item.execId and abs(item.commission) < UNSET for item in commissions)
    return report._replace(
        filled=executed_shares,
        price=sum(fill.execution.shares * fill.execution.price for fill in fills) / executed_shares,
        fee=sum(item.commission for item in commissions) if has_fee else None,
        day=str(fills[-1].execution.time.astimezone(zone).date()),
    )


def _get_unfilled_status(working: Any, ended: Any, notice: str) -> str:
    if is_rejection(notice) and (not working or working.isDone()):
        return "rejected"
    if ended:
        return FINAL_STATUS_NAMES.get(ended.orderStatus.status, "rejected")
    if not working:
        return "canceled"
    if (status := working.orderStatus.status) in FINAL_STATUS_NAMES:
        return "submitted"  # ib_async sets a final status after some notices about a live order
    return "_".join(re.findall("[A-Z][a-z]*", status)).lower()


def _apply_corrections(fills: Sequence[Any]) -> list[Any]:
    """Drop corrected executions. A correction's ID differs only after the last dot."""
    fills = sorted(fills, key=lambda fill: fill.execution.execId)
    return list({fill.execution.execId.rsplit(".", 1)[0]: fill for fill in fills}.values())
