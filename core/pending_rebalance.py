"""The latest decision of a rule, and each asset's progress towards it."""

from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled import Floats, Integers, python_or_inlined
from .market_data import NOT_IN_UNIVERSE, SUSPENDED, Statuses

# The states of an asset in the pending rebalance.
DONE = 0
DEFERRED = 1  # closed at the fill: the rebalance is repeated at its next price
RETRY = 2  # traded while others were closed; deferred if it is closed when they trade
CARRIED = 3  # suspended at the decision: its position is left unchanged

# The indices of `PendingRebalance.state`, and the values of its DUE entry.
DUE, DECISION_ROW, UNFINISHED, WHOLE_ACCOUNT = range(4)
NEW, REPEAT = 1, 2


class PendingRebalance(NamedTuple):
    """The latest decision, pending until every asset has traded or a newer one replaces it."""

    weights: Floats
    marks: Floats
    """Under buy-and-hold, the prices to which `weights` have drifted."""
    asset_states: NDArray[np.int8]
    """DONE, DEFERRED, RETRY or CARRIED for each asset."""
    state: Integers
    """Indexed by DUE (0, NEW or REPEAT), DECISION_ROW, UNFINISHED (a count) and WHOLE_ACCOUNT.

    WHOLE_ACCOUNT is set if the weights include positions outside the rule's universe.
    """
    buy_and_hold: bool
    gross_weight: Floats
    """One entry: the sum of the absolute weights of the rule's latest target."""

    @classmethod
    def make_empty(cls, asset_count: int, buy_and_hold: bool) -> PendingRebalance:
        asset_states, state = np.zeros(asset_count, np.int8), np.zeros(4, np.int64)
        weights, marks = np.zeros(asset_count), np.ones(asset_count)
        return cls(weights, marks, asset_states, state, buy_and_hold, np.zeros(1))

    def copy(self) -> PendingRebalance:
        return PendingRebalance(*map(copy, self))  # type: ignore[arg-type]

    def mark_for_repeat(self) -> None:
        """Make the rebalance due again, because a broker did not fill all of it."""
        self.state[DUE] = self.state[DUE] or REPEAT


@python_or_inlined
def set_pending_rebalance(
    order: PendingRebalance,
    row: int,
    weights: Floats,
    status: Statuses,
    marks: Floats,
    shares: Floats,
) -> None:
    """Set `order` to the `weights` decided at `row`, where the assets had `status`."""
    if order.buy_and_hold:
        _add_new_assets(order, row, weights, marks, shares)
        order.gross_weight[0] = 1.0
        return
    gross_weight = 0.0
    for i in range(len(weights)):
        order.weights[i] = weights[i]
        gross_weight += abs(weights[i])
    order.gross_weight[0] = gross_weight
    start_rebalance(order, row, status)


@python_or_inlined
def start_rebalance(order: PendingRebalance, row: int, status: Statuses) -> None:
    carried_count = 0
    for i in range(len(status)):
        is_suspended = (status[i] & NOT_IN_UNIVERSE == SUSPENDED) & (
            order.state[WHOLE_ACCOUNT] == 0
        )
        order.asset_states[i] = CARRIED * is_suspended
        carried_count += is_suspended
    order.state[DUE], order.state[DECISION_ROW], order.state[UNFINISHED] = NEW, row, carried_count


@python_or_inlined
def has_deferred_assets(order: PendingRebalance) -> bool:
    deferred_count = 0
    for i in range(len(order.asset_states)):
        deferred_count += order.asset_states[i] == DEFERRED
    return deferred_count > 0


@python_or_inlined
def _add_new_assets(
    order: PendingRebalance, row: int, target_weights: Floats, marks: Floats, shares: Floats
) -> None:
    """Give each target asset that a buy-and-hold `order` lacks a weight of 1/n, taken pro rata."""
    weights, member_count, added_count = order.weights, 0, 0
    for i in range(len(weights)):
        member_count += weights[i] > 0
        added_count += (target_weights[i] > 0) & (weights[i] == 0)
    if not added_count:
        return
    drift_weights(order, marks, shares)
    equal_weight = 1 / (member_count + added_count)
    for i in range(len(weights)):
        weights[i] = (
            equal_weight
            if target_weights[i] > 0 and weights[i] == 0
            else weights[i] * member_count * equal_weight
        )
    order.state[DUE], order.state[DECISION_ROW] = NEW, row


@python_or_inlined
def drift_weights(order: PendingRebalance, marks: Floats, shares: Floats) -> None:
    """Drift buy-and-hold weights to `marks`. Assets that are not yet bought keep their value."""
    weights, total = order.weights, 0.0
    for i in range(len(weights)):
        if weights[i] > 0 and shares[i] > 0:
            weights[i] *= marks[i] / order.marks[i]
        order.marks[i] = marks[i]
        total += weights[i]
    for i in range(len(weights) if total > 0 else 0):
        weights[i] /= total
