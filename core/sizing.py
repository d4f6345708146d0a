"""Order sizing: trades that reach the target weights after fees without overdrawing cash."""

from typing import Any, NamedTuple

import numpy as np

from ..compiled import Floats, python_or_inlined
from .costs import compute_order_fee

# Fractions of the account's value.
RESERVE = 1e-12  # kept in cash, so that a broker's rounding cannot overdraw the account
MIN_TRADE_FRACTION = 1e-10  # a smaller trade is rounding error, and must not incur a minimum fee
MIN_REPORTED_UNINVESTED = 0.01

SECANT_STEPS, MAX_STEPS = 8, 70


class Basket(NamedTuple):
    """The inputs and output of one rebalance. Each array has an entry per asset."""

    marks: Floats
    """The prices at which the account is valued."""
    buy_prices: Floats
    sell_prices: Floats
    caps: Floats
    """The maximum tradable shares; 0 freezes an asset."""
    units: Floats
    """The target shares per unit of wealth."""
    trades: Floats
    """The output: shares to buy, or if negative to sell."""

    @classmethod
    def from_marks(cls, marks: Floats) -> Basket:
        """Return a basket that trades unlimited quantities at `marks`."""
        rows = np.zeros((6, len(marks)))
        rows[:3], rows[3] = marks, np.inf
        return cls(*rows)

    def get_submission_order(self) -> list[int]:
        """Return the indices of the assets to trade, with sales first to fund the purchases."""
        trades = self.trades
        return [*np.flatnonzero(trades < 0).tolist(), *np.flatnonzero(trades > 0).tolist()]


class SizingResult(NamedTuple):
    traded: float
    """Value bought plus value sold."""
    fees: float
    cash: float
    """The cash after the trades."""
    uninvested: float
    """The fraction of the account that a rebalance could not invest; NaN if no rebalance."""

    @property
    def is_rebalance(self) -> bool:
        """False if the only trades, if any, are forced sales."""
        return not np.isnan(self.uninvested)


def describe_uninvested(fraction: float) -> str | None:
    """Return a note if the mean uninvested `fraction` of the account is at least 1%."""
    if fraction < MIN_REPORTED_UNINVESTED:
        return None
    return (
        f"On average {fraction:.1%} of the account could not be invested, because of whole lots, "
        "fees above an order's value, volume limits or closed assets."
    )


@python_or_inlined
def size_basket(
    basket: Basket,
    shares: Floats,
    cash: float,
    external_value: float,
    lots: Floats,
    fee_source: Any,
    on_margin: bool | None = None,
) -> SizingResult:
    """Write `basket.trades` for the greatest wealth whose target shares are affordable.

    `external_value` is the value of other strategies' positions. Surplus cash is non-increasing in
    wealth. Under proportional fees it is piecewise linear, and a few secant steps find its root.
    Lots and flat fees make it discontinuous, and bisection then completes the search.

    `on_margin` allows signed targets of any gross exposure. The surplus is then the equity less the
    gross market value, with that value divided by the targets' leverage, if they have any.
    """
    marks, units = basket.marks, basket.units
    invested = gross_value = target_weight = lot_sum = fractional_units = 0.0
    for i in range(len(shares)):
        invested += shares[i] * marks[i]
        gross_value += abs(shares[i]) * marks[i]
        target_weight += abs(units[i]) * marks[i]
        lot_sum += lots[i]
        fractional_units += abs(units[i]) * (lots[i] == 0)
    value = cash + invested + external_value

    # Whole shares bought with cash alone need no reserve.
    has_lots, min_trade_value = lot_sum > 0, MIN_TRADE_FRACTION * value
    reserve = RESERVE * (value if fractional_units > 0 else gross_value)
    cash_weight = 1 - target_weight if 1 - target_weight > RESERVE else 0.0
    low, high = 0.0, max(value if has_lots else value - reserve, 0.0)
    wealth, previous_wealth, previous_surplus = high, high, 0.0
    traded = fees = net_cost = surplus = 0.0
    for step in range(MAX_STEPS + 1):
        traded, fees, net_cost = _write_trades(
            wealth, basket, shares, lots, has_lots, min_trade_value, fee_source
        )
        surplus = cash - net_cost - fees - reserve - max(cash_weight * wealth - external_value, 0.0)
        if on_margin is not None and on_margin:  # for None, numba omits this block
            leverage = max(target_weight, 1.0)
            surplus += external_value * (leverage > 1 + RESERVE)
            for i in range(len(shares)):
                position = (shares[i] + basket.trades[i]) * marks[i]
                surplus += position - abs(position) / leverage
        if step == 0 and (surplus > 0 or traded == 0):
            break
        if abs(surplus) <= reserve / 20 or wealth == low:
            break
        if surplus > 0:
            low = wealth
        else:
            high = wealth
        guess = wealth + surplus
        if step > 0 and surplus != previous_surplus:
            guess = wealth - surplus * (wealth - previous_wealth) / (surplus - previous_surplus)
        previous_wealth, previous_surplus = wealth, surplus
        if high - low <= 1e-14 * value or step == MAX_STEPS - 1:
            wealth = low
        else:
            wealth = guess if step < SECANT_STEPS and low < guess < high else (low + high) / 2
    uninvested = max(surplus, 0.0) / value if value > 0 else 0.0
    return SizingResult(traded, fees, cash - net_cost - fees, uninvested)


@python_or_inlined
def _write_trades(
    wealth: float,
    basket: Basket,
    shares: Floats,
    lots: Floats,
    has_lots: bool,
    min_trade_value: float,
    fee_source: Any,
) -> tuple[float, float, float]:
    """Write the trades towards `wealth`; return their gross value, fees and net cost."""
    traded = fees = net_cost = 0.0
    for i in range(len(shares)):
        target = wealth * basket.units[i]
        if has_lots and lots[i] > 0:  # `has_lots` lets the compiler drop the division
            sign = -1.0 if target < 0 else 1.0
            target = sign * _round_to_lots(abs(target), max(sign * shares[i], 0.0), lots[i])
        trade = min(max(target - shares[i], -basket.caps[i]), basket.caps[i])
        buy_price, sell_price = basket.buy_prices[i], basket.sell_prices[i]
        price = buy_price if trade > 0 else sell_price
        value = abs(trade) * price
        order_fee = compute_order_fee(fee_source, i, trade, price)
        # Skip any order whose value does not exceed its fee.
        is_sent = (value > order_fee) & ((value > min_trade_value) | (target == 0))
        basket.trades[i] = trade * is_sent  # products vectorise where branches would not
        traded += value * is_sent
        fees += order_fee * is_sent
        net_cost += trade * price * is_sent
    return traded, fees, net_cost


@python_or_inlined
def _round_to_lots(target: float, position: float, lot: float) -> float:
    """Return the largest position up to `target` that an order of whole lots can reach, or 0.

    Splits and reinvested dividends leave an odd lot in `position`, which is sold with the last lot.
    """
    odd_lot = position - np.floor(position / lot + 1e-6) * lot
    odd_lot = odd_lot if odd_lot > 1e-6 * lot else 0.0
    return max(np.floor((target - odd_lot) / lot * (1 + 1e-13)) * lot + odd_lot, 0.0)
