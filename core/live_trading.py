"""Rules for trading at a real broker, shared by live runs and paper accounts."""

from collections.abc import Callable

import numpy as np

from ..compiled import Floats
from ..errors import SettingError
from .interest import Rate
from .ledger import Ledger
from .sizing import Basket


def size_next_stage(
    ledger: Ledger, row: int, basket: Basket, is_buy_stage: bool, has_sales: Callable[[], bool]
) -> bool:
    """Write the next trades after `row` to `basket.trades`, and return whether purchases must wait.

    If they must, send only the sales, wait until those have ended, and call this function again
    with `is_buy_stage` on the updated account.

    Args:
        is_buy_stage: The sales of the pending rebalance were sized by an earlier call.
        has_sales: Returns whether the broker has sales to fill, given `basket.trades`.
    """
    if not (is_buy_stage or ledger.size_trades(row, basket, row).is_rebalance):
        return False
    if has_sales():
        return True
    ledger.size_purchases(row, basket)
    return False


def zero_bond_weight(weights: Floats, bond: int | None) -> Floats:
    """Return `weights` with the synthetic bond's set to 0, because no broker lists it."""
    return np.where(np.arange(len(weights)) == bond, 0.0, weights)


def reject_simulated_effects(
    cash_rate: Rate | None, impact: float, delisting_return: float | None
) -> None:
    """Raise `SettingError` if any of these options, which only a simulation can apply, is set."""
    if cash_rate or impact or delisting_return:
        raise SettingError(
            "A real broker pays its own interest and fills at its own prices, so leave out "
            "cash_rate, impact and delisting_return."
        )
