"""Applies cash flows and the closing of an account to the state of Backtrader's broker."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import backtrader as bt


class HeldAdditions(deque[float]):
    """The amounts of `add_cash`, which the broker takes for an empty queue.

    An executor books them as cash flows instead, with the next fill.
    """

    def __bool__(self) -> bool:
        return False


def take_additions(broker: Any) -> float:
    """Return the sum of the amounts given to `add_cash`, and hold later ones for the next call."""
    additions = broker._cash_addition
    if type(additions) is HeldAdditions and not len(additions):
        return 0.0
    broker._cash_addition = HeldAdditions()
    return float(sum(additions))


def release_additions(broker: Any) -> None:
    """Leave the amounts of `add_cash` to the broker again."""
    broker._cash_addition = deque(broker._cash_addition)


def issue_units(broker: Any, unit_change: float) -> None:
    """Scale the broker's fund shares for a cash flow. A depleted account keeps its last shares."""
    if unit_change > -1:
        broker._fundshares *= 1 + unit_change


def close_account(broker: Any, feeds: Iterable[bt.AbstractDataBase], payout: float) -> None:
    """Write off the cash and the positions, and stop Cerebro after this step.

    Args:
        payout: The last withdrawal, which gives the final fund value. It is 0 for a bankruptcy.
    """
    positions = broker.positions
    for feed in feeds:
        if feed in positions:
            positions[feed] = bt.Position()
    broker.cash = broker._value = broker._valuelever = 0.0
    broker._valuemkt = broker._valuemktlever = 0.0
    broker._fundval = payout / broker._fundshares
    broker.cerebro.runstop()
