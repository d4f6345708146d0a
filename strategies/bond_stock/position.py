"""A learner's interface to the account: its holdings, the fee of each action, and its output."""

from typing import NamedTuple

from ...compiled import Flags, Floats, python_or_inlined
from ...core.account import AccountArrays, update_account


class PositionContext(NamedTuple):
    account: AccountArrays
    is_real: bool
    """Read the holdings and rates from the account. Otherwise the last action is the position."""
    stock: int
    """The stock's column; the other is the bond's."""
    stock_weights: Floats
    """The stock's weight under each action."""
    fees: Floats
    """`fees[held_action, action]` is the cost of taking the action."""
    first_bar: int
    """The row of `weights` for step 0."""
    weights: Floats
    """The output array of targets; empty in training."""
    hold: Flags


@python_or_inlined
def find_held_action(position: PositionContext, step_index: int, last_action: int) -> int:
    """Return the action nearest to the holdings at the close of `step_index`, and update `fees`."""
    if not position.is_real:
        return last_action
    account, stock, levels = position.account, position.stock, position.stock_weights
    is_current = update_account(account, position.first_bar + step_index)
    entry_rate = account.rates[0, stock] + account.rates[1, 1 - stock]
    exit_rate = account.rates[1, stock] + account.rates[0, 1 - stock]
    nearest, stock_weight, fees = 0, account.weights[stock], position.fees
    for action in range(len(levels)):
        nearest = (
            action
            if abs(levels[action] - stock_weight) < abs(levels[nearest] - stock_weight)
            else nearest
        )
    if fees[0, -1] != entry_rate or fees[-1, 0] != exit_rate:
        for action in range(len(levels)):
            for next_action in range(len(levels)):
                bought = levels[next_action] - levels[action]
                fees[action, next_action] = abs(bought) * (entry_rate if bought > 0 else exit_rate)
    return nearest if is_current else last_action


@python_or_inlined
def write_target(position: PositionContext, step_index: int, action: int, held_action: int) -> None:
    """Write the weights of `action`. An unchanged action assumes no fee, so a mix may drift."""
    if len(position.weights):
        row, weight = position.first_bar + step_index, position.stock_weights[action]
        position.weights[row, position.stock] = weight
        position.weights[row, 1 - position.stock] = 1 - weight
        position.hold[row] = position.is_real and action == held_action and 0 < weight < 1
