"""The cash flow and the margin call of one fill, and an account's solvency at a close.

Each kernel returns at once if `financing` is None. numba decides that from the type, so an account
without margin or flows neither compiles nor runs the rest.
"""

from typing import Any, NamedTuple

from ..compiled import Floats, python_or_inlined
from .adjustments import Adjustment, can_close_position
from .costs import compute_order_fee
from .financing import FinancingArrays
from .market_data import Statuses
from .pending_rebalance import PendingRebalance, has_deferred_assets
from .sizing import MIN_TRADE_FRACTION, Basket, SizingResult
from .trade_limits import TradeLimits, uses_margin

# The indices of a ledger's `balance`.
(
    CASH,
    EXTERNAL_VALUE,  # the positions of other strategies
    ROW,  # the last booked row
    DUE_AMOUNT,  # the net deposit for the next fill, with any withdrawal that is still unpaid
    DUE_FRACTION,  # a further deposit, as a fraction of the account's value at that fill
    CREDITED_AMOUNT,  # a net deposit that the cash includes, and that has not been traded yet
    STANDING,
    IDLE_CASH,  # what the latest rebalance could not invest, such as the remainder of whole lots
) = range(8)
BALANCE_SIZE = 8

# The values of the STANDING entry. From BANKRUPT on, the account is closed.
SOLVENT, MARGIN_CALL, BANKRUPT, DEPLETED = range(4)


class Settlement(NamedTuple):
    sizing: SizingResult
    flow: float
    """The net deposit, which `sizing.cash` includes."""
    unit_change: float
    """The relative change in the account's units, as in `compute_time_weighted_values`."""


@python_or_inlined
def take_adjustment(
    financing: FinancingArrays | None,
    order: PendingRebalance,
    basket: Basket,
    decision_status: Statuses,
    fill_status: Statuses,
    shares: Floats,
    cash: float,
    balance: Floats,
    limits: TradeLimits,
    fee_source: Any,
) -> Adjustment | None:
    """Take the due flow and any margin call from `balance`, for `size_rebalance`.

    A withdrawal is paid as far as sales can fund it. The rest stays due while an untradable
    position remains, and otherwise `balance` is marked as depleted.
    """
    if financing is None:
        return None
    flow, value, is_margin_call = (
        0.0,
        cash + balance[EXTERNAL_VALUE],
        balance[STANDING] == MARGIN_CALL,
    )
    for i in range(len(shares)):
        value += shares[i] * basket.marks[i]
    requested = balance[DUE_AMOUNT] + balance[DUE_FRACTION] * value
    if requested != 0 and value > 0:
        flow = requested
        if requested < 0:
            proceeds, is_complete = _compute_proceeds(
                order, basket, decision_status, fill_status, shares, fee_source
            )
            available, tolerance = cash + proceeds, MIN_TRADE_FRACTION * value
            if available + requested <= tolerance:
                flow = -min(available, -requested) if available > tolerance else 0.0
                if is_complete and balance[EXTERNAL_VALUE] <= tolerance:
                    balance[STANDING], requested = DEPLETED, flow
        balance[DUE_AMOUNT] = requested - flow
    credited, balance[CREDITED_AMOUNT], balance[DUE_FRACTION] = balance[CREDITED_AMOUNT], 0.0, 0.0
    flags = uses_margin(limits), is_margin_call, balance[STANDING] == DEPLETED
    return Adjustment(flow, credited, value, balance[IDLE_CASH], *flags)


@python_or_inlined
def settle_flow(
    adjustment: Adjustment | None,
    sizing: SizingResult,
    basket: Basket,
    shares: Floats,
    balance: Floats,
) -> Settlement:
    """Return the flow of `adjustment` once its trades, in `basket` and `sizing`, are known."""
    if adjustment is None:
        return Settlement(sizing, 0.0, 0.0)
    flow = adjustment.flow
    if sizing.uninvested >= 0:
        balance[IDLE_CASH] = sizing.uninvested * (adjustment.value + flow)
    if adjustment.is_depleted:
        emptied = SizingResult(sizing.traded, sizing.fees, 0.0, 0.0)
        return Settlement(emptied, min(flow - sizing.cash, 0.0), -1.0)
    if flow >= 0:
        return Settlement(sizing, flow, flow / adjustment.value if flow else 0.0)
    # The costs of a withdrawal are borne by the whole account, before the money leaves.
    remaining_value = sizing.cash + balance[EXTERNAL_VALUE]
    for i in range(len(shares)):
        remaining_value += (shares[i] + basket.trades[i]) * basket.marks[i]
    return Settlement(sizing, flow, flow / (remaining_value - flow))


@python_or_inlined
def _compute_proceeds(
    order: PendingRebalance,
    basket: Basket,
    decision_status: Statuses,
    fill_status: Statuses,
    shares: Floats,
    fee_source: Any,
) -> tuple[float, bool]:
    """Return the cash from closing all tradable positions, less the value of any remaining shorts.

    The second result is whether no position would remain.
    """
    proceeds, is_complete, is_repeated = 0.0, True, has_deferred_assets(order)
    for i in range(len(shares)):
        is_tradable = can_close_position(order, decision_status, fill_status, is_repeated, i)
        cap = basket.caps[i] if is_tradable else 0.0
        trade = min(max(-shares[i], -cap), cap)
        price = basket.buy_prices[i] if trade > 0 else basket.sell_prices[i]
        fee = compute_order_fee(fee_source, i, trade, price)
        proceeds += max(-trade * price - fee, 0.0) if trade < 0 else -trade * price - fee
        proceeds += min(shares[i] + trade, 0.0) * basket.marks[i]
        is_complete &= shares[i] + trade == 0
    return proceeds, is_complete


@python_or_inlined
def update_standing(
    financing: FinancingArrays | None,
    shares: Floats,
    closes: Floats,
    equity: float,
    balance: Floats,
    limits: TradeLimits,
) -> bool:
    """Test a margin account that is worth `equity`. Return whether the account is now closed."""
    if financing is None:
        return False
    if uses_margin(limits) and balance[STANDING] != DEPLETED:
        gross_value = 0.0
        for i in range(len(shares)):
            gross_value += abs(shares[i]) * closes[i]
        is_margin_call = equity < limits.maintenance_margin * gross_value
        is_bankrupt = equity <= MIN_TRADE_FRACTION * gross_value
        balance[STANDING] = BANKRUPT if is_bankrupt else MARGIN_CALL if is_margin_call else SOLVENT
    return bool(balance[STANDING] >= BANKRUPT)
