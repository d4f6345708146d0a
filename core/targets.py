"""A rule's decisions, validated and aligned to the rebalance schedule."""

from copy import copy
from typing import NamedTuple

import numpy as np

from ..compiled import Flags, Floats, Integers, jit_inline, with_fixed_types
from .arrays import grow_array
from .trade_limits import TradeLimits

# The rounding error of solvers and float32. Smaller errors are clipped; larger ones are rejected.
WEIGHT_TOLERANCE = 1e-6
SUM_TOLERANCE = 1e-9

# The indices of `TargetArrays.cursor`.
DECIDED, PENDING, FIRST, INVALID_ROW = range(4)


class WeightBounds(NamedTuple):
    """The weights that a rule may give."""

    allow_short: bool = False
    max_gross: float = 1.0

    @classmethod
    def from_limits(cls, limits: TradeLimits) -> WeightBounds:
        return cls(limits.allow_short, limits.max_leverage / max(limits.allocation, 1.0))


LONG_ONLY = WeightBounds()


class TargetArrays(NamedTuple):
    weights: Floats
    rebalance: Flags
    due: Flags
    cursor: Integers
    """Indexed by DECIDED (row count), PENDING (flag), FIRST (rebalance row) and INVALID_ROW."""
    bounds: WeightBounds


class Targets:
    """Target weights, with a row per bar of the market and a column per asset."""

    def __init__(
        self, asset_count: int, buy_and_hold: bool = False, bounds: WeightBounds = LONG_ONLY
    ) -> None:
        self.weights: Floats = np.empty((0, asset_count))
        self.rebalance: Flags = np.empty(0, np.bool_)
        """Trade to this row's weights; otherwise hold."""
        self.due: Flags = np.empty(0, np.bool_)
        """The schedule allows a rebalance on this row."""
        self.buy_and_hold = buy_and_hold
        self.is_whole_account = False
        """The weights include any positions outside the rule's universe."""
        self.fill_targets: Targets | None = None
        """The same decisions at their fill prices, if the rule provides them."""
        self.cursor: Integers = np.array([0, 0, -1, -1])
        self.arrays = TargetArrays(self.weights, self.rebalance, self.due, self.cursor, bounds)

    @classmethod
    def make_empty(
        cls, row_count: int, asset_count: int, first_row: int, buy_and_hold: bool = False
    ) -> Targets:
        """Return targets without any rebalance, for the caller to populate from `first_row` on."""
        targets = cls(asset_count, buy_and_hold)
        targets.reserve_rows(row_count)
        targets.weights[:], targets.rebalance[:], targets.due[:] = 0.0, False, False
        targets.cursor[DECIDED], targets.first_row = row_count, first_row
        return targets

    @classmethod
    def from_schedule(cls, schedule: Targets, first_row: int) -> Targets:
        """Return targets on the same `schedule`, with no decisions recorded from `first_row` on."""
        targets = cls(schedule.weights.shape[1], schedule.buy_and_hold, schedule.arrays.bounds)
        targets.reserve_rows(len(schedule))
        targets.due[:] = schedule.due[: len(schedule)]
        targets.cursor[DECIDED], targets.cursor[PENDING] = first_row, True
        return targets

    def __len__(self) -> int:
        return int(self.cursor[DECIDED])

    @property
    def traded_targets(self) -> Targets:
        """The targets that an account trades: `fill_targets` if present, otherwise these."""
        return self if self.fill_targets is None else self.fill_targets

    @property
    def first_row(self) -> int | None:
        """The row of the first decision that is traded, once there is one."""
        return None if self.cursor[FIRST] < 0 else int(self.cursor[FIRST])

    @first_row.setter
    def first_row(self, row: int) -> None:
        self.cursor[FIRST] = row

    def reschedule(self, due: Flags, first_row: int) -> Targets:
        """Return the same decisions for an account that opens at `first_row` and trades when `due`.

        Args:
            due: A mask for each decided row, which marks only rows that were due here.
        """
        rescheduled, due_rows = copy(self), np.flatnonzero(due)
        decision_counts = np.cumsum(self.rebalance[: len(due)])[due_rows]
        rescheduled.rebalance, rescheduled.cursor = np.zeros_like(self.due), self.cursor.copy()
        rescheduled.rebalance[due_rows] = np.diff(decision_counts, prepend=0) > 0
        rescheduled.rebalance[first_row], rescheduled.first_row = True, first_row
        rescheduled.arrays = self.arrays._replace(
            rebalance=rescheduled.rebalance, cursor=rescheduled.cursor
        )
        return rescheduled

    def record_weights(
        self, columns: Integers, raw_weights: Floats, hold: Flags, start: int
    ) -> int | None:
        """Record `raw_weights` from row `start` on. Return the first invalid row, or None."""
        _record_weights(self.arrays, columns, raw_weights, hold, start, start + len(hold))
        return None if self.cursor[INVALID_ROW] < 0 else int(self.cursor[INVALID_ROW])

    def record_holds(self, row_count: int) -> None:
        """Record a decision to hold on each undecided row before `row_count`."""
        self.reserve_rows(row_count)
        rows = slice(len(self), row_count)
        self.weights[rows], self.rebalance[rows], self.cursor[DECIDED] = 0.0, False, row_count

    def make_due(self, row: int) -> None:
        """Mark `row`, the last decided row, as due, and trade any pending target at it."""
        self.due[row] = True
        if self.cursor[PENDING]:
            self.rebalance[row], self.cursor[PENDING], self.first_row = True, False, row

    def reserve_rows(self, row_count: int) -> None:
        if row_count > len(self.due):
            self.weights = grow_array(self.weights, row_count)
            self.due = grow_array(self.due, row_count)
            self.rebalance = grow_array(self.rebalance, row_count)
            self.arrays = self.arrays._replace(
                weights=self.weights, rebalance=self.rebalance, due=self.due
            )


@jit_inline
def record_weights(
    targets: TargetArrays,
    columns: Integers,
    raw_weights: Floats,
    hold: Flags,
    start: int,
    stop: int,
) -> None:
    """Record `raw_weights`, which begin at row `start`, up to row `stop` or the first invalid row.

    A target set between scheduled bars is pending, and makes the next scheduled bar a rebalance. If
    `columns` covers all assets, `raw_weights` must be a view of `targets.weights`.
    """
    weights, cursor, bounds = targets.weights, targets.cursor, targets.bounds
    for t in range(cursor[DECIDED], stop):
        row_weights = raw_weights[t - start]
        total, negative_count = 0.0, 0
        for i in range(len(row_weights)):
            total += abs(row_weights[i])
            negative_count += row_weights[i] < 0
        is_valid = total <= bounds.max_gross + SUM_TOLERANCE and (
            bounds.allow_short or not negative_count
        )
        if not (is_valid or _clip_rounding_error(row_weights, bounds)):
            cursor[INVALID_ROW] = t
            return
        if len(columns) < weights.shape[1]:
            for i in range(weights.shape[1]):
                weights[t, i] = 0.0
            for i in range(len(columns)):
                weights[t, columns[i]] = row_weights[i]
        pending = cursor[PENDING] != 0 or not hold[t - start]
        targets.rebalance[t] = pending and targets.due[t]
        cursor[PENDING] = pending and not targets.due[t]
        if cursor[FIRST] < 0 and targets.rebalance[t]:
            cursor[FIRST] = t
        cursor[DECIDED] = t + 1


@jit_inline
def _clip_rounding_error(weights: Floats, bounds: WeightBounds) -> bool:
    """Clip rounding errors in place. For larger errors, return False and change nothing."""
    total, lower_bound = 0.0, -np.inf if bounds.allow_short else 0.0
    for weight in weights:
        if not weight >= lower_bound - WEIGHT_TOLERANCE:
            return False
        total += abs(weight) if bounds.allow_short else weight
    if not total <= bounds.max_gross * (1 + WEIGHT_TOLERANCE):
        return False
    total = 0.0
    for i in range(len(weights)):
        weights[i] = max(weights[i], lower_bound)
        total += abs(weights[i])
    for i in range(len(weights)):
        weights[i] /= max(total / bounds.max_gross, 1.0)
    return True


_record_weights = with_fixed_types(record_weights)


def describe_invalid_weights(
    weights: Floats, assets: list[str], bounds: WeightBounds
) -> tuple[str, str]:
    """Return what is invalid in `weights`, and a sentence that says what is valid."""
    is_invalid = ~np.isfinite(weights) | ((weights < -WEIGHT_TOLERANCE) & (not bounds.allow_short))
    problem = f"weights that sum to {np.abs(weights).sum():.10g}"
    hint = " For a higher limit, give --max-leverage (max_leverage=)."
    for index in np.flatnonzero(is_invalid)[:1]:
        problem = f"{assets[index]} a weight of {weights[index]:g}".replace("of nan", "of NaN")
        hint = " To sell short, give --allow-short (allow_short=True)." * bool(
            -np.inf < weights[index] < 0
        )
    if bounds.allow_short:
        problem = problem.replace("weights that", "weights whose absolute values")
        valid = f"whose absolute values sum to at most {bounds.max_gross:g}."
    else:
        valid = f"of at least 0 that sum to at most {bounds.max_gross:g}; the rest is held as cash."
    return problem, f"Weights must be numbers {valid}{hint}"
