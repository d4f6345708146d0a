"""Converts a decision to trades for every broker, deferring the assets that cannot trade yet."""

from typing import Any

import numpy as np

from ..compiled import Floats, python_or_inlined
from .adjustments import (
    Adjustment,
    get_margin_flag,
    has_fill_price,
    is_liquidation,
    set_present_weights,
)
from .market_data import CLOSED, MUST_SELL, Statuses
from .pending_rebalance import (
    CARRIED,
    DECISION_ROW,
    DEFERRED,
    DONE,
    DUE,
    NEW,
    REPEAT,
    RETRY,
    UNFINISHED,
    WHOLE_ACCOUNT,
    PendingRebalance,
    drift_weights,
)
from .sizing import Basket, SizingResult, size_basket
from .trade_limits import TradeLimits


@python_or_inlined
def size_rebalance(
    order: PendingRebalance,
    row: int,
    basket: Basket,
    decision_status: Statuses,
    fill_status: Statuses,
    is_regular: bool,
    shares: Floats,
    cash: float,
    external_value: float,
    limits: TradeLimits,
    fee_source: Any,
    adjustment: Adjustment | None,
) -> SizingResult:
    """Write the trades that `order` requires now to `basket.trades`, and record deferred assets.

    Positions in delisted assets and former members are closed regardless of `order`. If nothing is
    due, an `adjustment` becomes a rebalance to the present weights.

    Args:
        row, decision_status: The latest close, and the statuses at it.
        fill_status: The statuses on the bar whose prices are in `basket`.
        is_regular: Both status arrays are known to be all 0.
        external_value: The value of positions that belong to other strategies.
    """
    allocation, band, must_trade = limits.allocation, limits.band, False
    if adjustment is not None:
        cash += adjustment.flow
        band = 0.0 if adjustment.is_margin_call or is_liquidation(adjustment) else band
        has_flow = adjustment.flow + adjustment.credited != 0
        must_trade = has_flow or adjustment.is_margin_call or adjustment.is_depleted
        for i in range(len(shares) if must_trade else 0):
            basket.trades[i] = basket.caps[i]  # a copy, for the second pass
    other_value = cash + external_value
    while True:
        is_simple = is_regular and order.state[UNFINISHED] == 0
        has_forced_sale = (
            False
            if is_simple
            else _freeze_untradable_assets(order, row, basket, decision_status, fill_status, shares)
        )
        due = order.state[DUE] != 0
        if due:
            if order.buy_and_hold:
                drift_weights(order, basket.marks, shares)
            _write_target_units(
                order, basket, decision_status, is_simple, shares, other_value, allocation
            )
            if order.state[DUE] == NEW and band > 0:
                due = _compute_max_deviation(basket, shares, other_value) > band
            if not (is_simple or order.state[WHOLE_ACCOUNT]):  # sleeves track their deferred trades
                _record_deferred_assets(order, decision_status, fill_status, shares, due)
            order.state[DUE] = 0
        if adjustment is None:
            break
        for i in range(len(shares) if is_liquidation(adjustment) else 0):
            basket.units[i] = 0.0
        if due or not must_trade:
            break
        for i in range(len(shares)):
            basket.caps[i] = basket.trades[i]
        band = 0.0
        allocation = set_present_weights(
            order, row, basket.marks, decision_status, fill_status, shares, allocation, adjustment
        )
    if not due:
        for i in range(len(shares)):
            basket.units[i] = basket.trades[i] = 0.0
        if not has_forced_sale:
            return SizingResult(0.0, 0.0, cash, np.nan)
        for i in range(len(shares)):
            basket.caps[i] = basket.caps[i] if decision_status[i] & MUST_SELL else 0.0
    on_margin = get_margin_flag(adjustment)
    sizing = size_basket(basket, shares, cash, external_value, limits.lots, fee_source, on_margin)
    return SizingResult(
        sizing.traded, sizing.fees, sizing.cash, sizing.uninvested if due else np.nan
    )


@python_or_inlined
def _freeze_untradable_assets(
    order: PendingRebalance,
    row: int,
    basket: Basket,
    decision_status: Statuses,
    fill_status: Statuses,
    shares: Floats,
) -> bool:
    """Zero the caps of untradable assets, and make `order` due if it can resume.

    Returns:
        Whether any position must be sold.
    """
    sale_count = reopened_count = dropped_count = 0
    for i in range(len(shares)):
        must_sell = decision_status[i] & MUST_SELL != 0
        is_priced = has_fill_price(decision_status, fill_status, i)
        is_tradable = is_priced & (must_sell | (order.asset_states[i] != CARRIED))
        basket.caps[i] = basket.caps[i] if is_tradable else 0.0
        sale_count += is_tradable & must_sell & (shares[i] != 0)
        reopened_count += is_tradable & (order.asset_states[i] == DEFERRED) & (not must_sell)
        dropped_count += is_tradable & must_sell & (order.weights[i] > 0)
    if order.buy_and_hold and dropped_count:
        for i in range(len(shares)):
            if decision_status[i] & MUST_SELL and basket.caps[i] > 0:
                order.weights[i] = 0.0
        order.state[DUE], order.state[DECISION_ROW] = NEW, row
    if reopened_count and not order.state[DUE]:
        order.state[DUE] = REPEAT
    return sale_count > 0


@python_or_inlined
def _write_target_units(
    order: PendingRebalance,
    basket: Basket,
    decision_status: Statuses,
    is_simple: bool,
    shares: Floats,
    other_value: float,
    allocation: float,
) -> None:
    """Write `basket.units`. Weights apply to the value not locked outside the universe."""
    marks, units = basket.marks, basket.units
    if is_simple:
        for i in range(len(shares)):
            units[i] = allocation * order.weights[i] / marks[i]
        return
    value, locked_value, gross_weight = other_value, 0.0, 0.0
    for i in range(len(shares)):
        value += shares[i] * marks[i]
        locked_value += abs(shares[i]) * marks[i] * _is_locked(order, basket, decision_status, i)
        gross_weight += abs(order.weights[i])
    free_fraction = max(allocation - locked_value / value / max(gross_weight, 1.0), 0.0)
    for i in range(len(shares)):
        keeps_weight = order.buy_and_hold or (
            order.state[WHOLE_ACCOUNT] != 0 and basket.caps[i] == 0
        )
        has_target = order.weights[i] != 0 and (keeps_weight or decision_status[i] & MUST_SELL == 0)
        units[i] = free_fraction * order.weights[i] / marks[i] if has_target else 0.0
        if _is_locked(order, basket, decision_status, i):
            units[i] = shares[i] / value


@python_or_inlined
def _is_locked(order: PendingRebalance, basket: Basket, decision_status: Statuses, i: int) -> bool:
    is_outside = (order.asset_states[i] == CARRIED) | (decision_status[i] & MUST_SELL != 0)
    return (  # type: ignore[no-any-return]
        is_outside
        & (basket.caps[i] == 0)
        & (not order.buy_and_hold)
        & (order.state[WHOLE_ACCOUNT] == 0)
    )


@python_or_inlined
def _compute_max_deviation(basket: Basket, shares: Floats, other_value: float) -> float:
    """Return the largest absolute deviation of any asset or cash weight from its target."""
    value = other_value
    for i in range(len(shares)):
        value += shares[i] * basket.marks[i]
    max_deviation = cash_deviation = 0.0
    for i in range(len(shares)):
        deviation = (shares[i] / value - basket.units[i]) * basket.marks[i]
        max_deviation, cash_deviation = (
            max(max_deviation, abs(deviation)),
            cash_deviation - deviation,
        )
    return max(max_deviation, abs(cash_deviation))


@python_or_inlined
def _record_deferred_assets(
    order: PendingRebalance,
    decision_status: Statuses,
    fill_status: Statuses,
    shares: Floats,
    is_trading: bool,
) -> None:
    states, is_new, deferred_count, unfinished_count = (
        order.asset_states,
        order.state[DUE] == NEW,
        0,
        0,
    )
    for i in range(len(states)):
        if states[i] != CARRIED:
            has_position = shares[i] != 0 or order.weights[i] != 0
            is_involved = has_position and decision_status[i] & MUST_SELL == 0
            is_pending = is_trading and is_involved and (is_new or states[i] != DONE)
            is_closed = fill_status[i] & CLOSED != 0
            states[i] = (
                DEFERRED if is_pending and is_closed else RETRY if is_pending and is_new else DONE
            )
        deferred_count += states[i] == DEFERRED
    for i in range(len(states)):
        states[i] = DONE if states[i] == RETRY and not deferred_count else states[i]
        unfinished_count += states[i] != DONE
    order.state[UNFINISHED] = unfinished_count
