"""The trades that a cash flow or a margin call requires between rebalances."""

from typing import NamedTuple

from ..compiled import Floats, python_or_inlined
from .market_data import CLOSED, MUST_SELL, NOT_IN_UNIVERSE, SUSPENDED, UNLISTED, Statuses
from .pending_rebalance import (
    CARRIED,
    DECISION_ROW,
    DUE,
    NEW,
    REPEAT,
    WHOLE_ACCOUNT,
    PendingRebalance,
    has_deferred_assets,
    start_rebalance,
)
from .sizing import MIN_TRADE_FRACTION


class Adjustment(NamedTuple):
    """What a fill involves besides the rule's rebalance, in an account with margin or flows."""

    flow: float
    """The net deposit that this fill adds to the cash."""
    credited: float
    """A net deposit that the cash already includes, and that has not been traded."""
    value: float
    """The account's value at the fill prices, before `flow`."""
    idle_cash: float
    """The cash that the latest rebalance could not invest, and that a flow tries again."""
    on_margin: bool
    is_margin_call: bool
    is_depleted: bool


@python_or_inlined
def is_liquidation(adjustment: Adjustment) -> bool:
    """Return whether any trade at this fill closes every position."""
    return adjustment.is_depleted or (adjustment.on_margin and adjustment.value <= 0)


@python_or_inlined
def get_margin_flag(adjustment: Adjustment | None) -> bool | None:
    if adjustment is None:
        return None
    return adjustment.on_margin


@python_or_inlined
def can_close_position(
    order: PendingRebalance,
    decision_status: Statuses,
    fill_status: Statuses,
    is_repeated: bool,
    i: int,
) -> bool:
    """Return whether an adjustment can trade asset `i`. `is_repeated` is `has_deferred_assets`."""
    is_carried = decision_status[i] & SUSPENDED != 0 or (
        is_repeated and order.asset_states[i] == CARRIED
    )
    must_sell = decision_status[i] & MUST_SELL != 0
    return has_fill_price(decision_status, fill_status, i) and (must_sell or not is_carried)


@python_or_inlined
def has_fill_price(decision_status: Statuses, fill_status: Statuses, i: int) -> bool:
    """Return whether asset `i` has a fill price. A delisted one trades at its last close."""
    return (fill_status[i] & CLOSED == 0) | (decision_status[i] & UNLISTED != 0)  # type: ignore[no-any-return]


@python_or_inlined
def set_present_weights(
    order: PendingRebalance,
    row: int,
    marks: Floats,
    decision_status: Statuses,
    fill_status: Statuses,
    shares: Floats,
    allocation: float,
    adjustment: Adjustment,
) -> float:
    """Make `order` due with the weights before the flow, and return the allocation to apply.

    A margin call scales them down to the gross exposure of the rule's latest target. Otherwise a
    deferred rebalance keeps its own weights.
    """
    if has_deferred_assets(order) and not adjustment.is_margin_call:
        order.state[DUE] = REPEAT
        return allocation
    value, free_value, locked_value = adjustment.value - adjustment.credited, 0.0, 0.0
    for i in range(len(shares)):
        position = shares[i] * marks[i]
        is_outside = decision_status[i] & NOT_IN_UNIVERSE != 0
        is_sold = decision_status[i] & MUST_SELL != 0 and has_fill_price(
            decision_status, fill_status, i
        )
        free_value += abs(position) * (not is_outside)
        locked_value += abs(position) * (is_outside and not is_sold)
    exposure = locked_weight = 0.0
    value -= 0.0 if adjustment.is_margin_call else adjustment.idle_cash
    if value > MIN_TRADE_FRACTION * adjustment.value and not is_liquidation(adjustment):
        exposure = free_value / value
        locked_weight = locked_value / (adjustment.value + adjustment.flow)
    if adjustment.is_margin_call:
        exposure = max(min(exposure, allocation * order.gross_weight[0] - locked_weight), 0.0)
    if order.buy_and_hold:
        order.state[DUE], order.state[DECISION_ROW] = NEW, row
        is_fully_invested = allocation == 1 and not adjustment.is_margin_call
        return 1.0 if is_fully_invested else exposure + locked_weight
    is_whole_account = order.state[WHOLE_ACCOUNT] != 0
    fraction = get_free_fraction(allocation, exposure, 0.0 if is_whole_account else locked_weight)
    scale = exposure / (free_value * fraction) if exposure > 0 else 0.0
    for i in range(len(shares)):
        has_target = is_whole_account or decision_status[i] & NOT_IN_UNIVERSE == 0
        order.weights[i] = shares[i] * marks[i] * scale * has_target
    start_rebalance(order, row, decision_status)
    return allocation


@python_or_inlined
def get_free_fraction(allocation: float, exposure: float, locked_weight: float) -> float:
    """Return the fraction of the account to which a rule's weights apply.

    Args:
        exposure, locked_weight: The account's gross weight inside and outside the rule's universe.
    """
    return allocation - locked_weight / max((exposure + locked_weight) / allocation, 1.0)
