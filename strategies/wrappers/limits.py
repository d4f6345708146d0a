"""Wrappers that apply a run's `Constraints` to any rule."""

import math

import numpy as np

from ...compiled import Flags, Floats, Integers, python_or_inlined, vector_kernel, with_fixed_types
from ...core.account import AccountArrays, update_account
from ...core.bars import AssetChange, Bars, Market
from ...core.config import RunConfig
from ...core.constraints import Constraints
from ...core.projection import WeightLimits, compute_max_scale, limit_turnover, redistribute_excess
from ...core.rule import Requirements, Rule
from ...core.targets import PENDING, WEIGHT_TOLERANCE
from ...formats import format_count
from ..simplex import cap_weights, copy, dispatch_on_limits
from .target_volatility import TargetVolatility
from .wrapper import Wrapper

DRIFT_TOLERANCE = 1e-9
"""A holding that is above a limit by less than this fraction of it causes no trade."""
HAS_HELD, HAS_TARGET, CONFLICT_COUNT = range(3)  # the indices of `MaxTurnover._state`


def apply_limits(rule: Rule, config: RunConfig) -> Rule:
    """Wrap `rule` in the `Constraints` and the `target_volatility` of `config`.

    Each wrapper keeps the limits on weights that the ones inside it have met.
    """
    constraints = config.constraints
    if constraints.limits_weights:
        rule = MaxWeight(rule, constraints)
    if config.target_volatility is not None:
        rule = TargetVolatility(rule, float(config.target_volatility), constraints)
    if constraints.max_turnover is not None:
        rule = MaxTurnover(rule, constraints)
    return rule


class MaxWeight(Wrapper):
    """Caps each asset and group. The excess goes to the other non-zero targets, then to cash."""

    def __init__(self, inner: Rule, constraints: Constraints) -> None:
        super().__init__(inner)
        self.constraints = constraints
        is_simple = constraints.is_uniform and not constraints.allow_short
        self._uniform_cap = constraints.largest_cap if is_simple else None
        self._previous_weights: Floats = np.empty(0)
        # The range, over the bars that are due, of the excess that went to cash.
        self._min_cash, self._max_cash, self._capped_count = math.inf, 0.0, 0

    def prepare(self, market: Market) -> None:
        self.constraints.get_limits(market.bar.history)  # a missing group is the first error
        self.constraints.check_assets(market.bar.history.market.assets)
        super().prepare(market)

    def adjust(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        if len(self._previous_weights) != weights.shape[1]:
            self._previous_weights = weights[0].copy()
        due, constraints = bars.account.get_due_mask(len(bars)), self.constraints
        caps = self._uniform_cap or constraints.get_limits(bars.history)
        bounds = constraints.allow_short, constraints.max_gross
        min_cash, max_cash, row = _cap_rows(
            caps, *bounds, self._previous_weights, due, weights, hold
        )
        self._min_cash = min(self._min_cash, min_cash)
        if max_cash > self._max_cash + WEIGHT_TOLERANCE:
            self._max_cash = max_cash
            self._capped_count = int((weights[row] == self._uniform_cap).sum())

    def get_run_notes(self) -> list[str]:
        if not self._max_cash:
            return super().get_run_notes()
        if self.constraints.allow_short:
            note = (
                f"The limits on weights lower the target's gross exposure by up to "
                f"{self._max_cash:.4g}. A cut on one side also changes the net exposure."
            )
            return [*super().get_run_notes(), note]
        subject = "The limits on weights leave"
        if cap := self._uniform_cap:
            subject = (
                f"A cap of {100 * cap:g}% on {format_count(self._capped_count, 'asset')} lets only "
                f"{100 * self._capped_count * cap:.4g}% be invested, which leaves"
            )
        note = f"{subject} {100 * self._max_cash:.4g}% of the target in cash."
        if self._min_cash < self._max_cash - WEIGHT_TOLERANCE:
            note += " That is the maximum; at other times the cap leaves less or none."
        return [*super().get_run_notes(), note]


class MaxTurnover(Wrapper):
    """Trades to the nearest portfolio within `max_turnover` and the limits on weights.

    A row that is not due repeats the latest target.
    """

    def __init__(self, inner: Rule, constraints: Constraints) -> None:
        super().__init__(inner)
        self.constraints = constraints
        self._state, self._target = np.zeros(3, np.int64), np.empty(0)

    @property
    def needs(self) -> Requirements:
        return self.inner.needs | Requirements(account=True)

    def prepare(self, market: Market) -> None:
        self._reset_target(market)
        super().prepare(market)

    def resize(self, change: AssetChange) -> bool:
        self._reset_target(change.market)
        return super().resize(change)

    def adjust(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        if bars.account.is_current:
            limits, state = self.constraints.get_limits(bars.history), (self._state, self._target)
            max_turnover = self.constraints.max_turnover
            assert max_turnover is not None
            _limit_rows(bars.account.arrays, limits, max_turnover, bars.due, *state, weights, hold)

    def get_run_counts(self) -> dict[str, int]:
        return super().get_run_counts() | {"turnover_conflicts": int(self._state[CONFLICT_COUNT])}

    def get_run_notes(self) -> list[str]:
        if not (conflict_count := int(self._state[CONFLICT_COUNT])):
            return super().get_run_notes()
        note = (
            f"At {format_count(conflict_count, 'rebalance')}, restoring the limits on weights took "
            f"more than max_turnover={self.constraints.max_turnover:g}."
        )
        return [*super().get_run_notes(), note]

    def _reset_target(self, market: Market) -> None:
        self._state, self._target = self._state.copy(), np.zeros(market.size)
        self._state[HAS_TARGET] = False


@python_or_inlined
def _is_valid_target(weights: Floats, allow_short: bool, max_gross: float) -> bool:
    """Return False for `weights` that `Targets` rejects. Limiting them would hide the error."""
    gross, short_count = 0.0, 0
    for i in range(len(weights)):
        gross += abs(weights[i]) if allow_short else weights[i]
        short_count += weights[i] < -WEIGHT_TOLERANCE
    return gross <= max_gross * (1 + WEIGHT_TOLERANCE) and (allow_short or not short_count)


@python_or_inlined
def _apply_uniform_cap(weights: Floats, cap: float) -> tuple[bool, float]:
    """Return whether `weights` were above the `cap`, and the excess that went to cash."""
    over_cap_count = 0
    for i in range(len(weights)):
        over_cap_count += weights[i] > cap * (1 + DRIFT_TOLERANCE)
    return over_cap_count > 0, cap_weights(weights, cap)


@python_or_inlined
def _apply_weight_limits(weights: Floats, limits: WeightLimits) -> tuple[bool, float]:
    max_scale = compute_max_scale(weights, limits)
    cash = redistribute_excess(weights, limits) if max_scale < 1 else 0.0
    return max_scale < 1 - DRIFT_TOLERANCE, cash


_apply_caps = dispatch_on_limits(_apply_weight_limits)(_apply_uniform_cap)


@vector_kernel
def _cap_rows(
    caps: float | WeightLimits,
    allow_short: bool,
    max_gross: float,
    previous_weights: Floats,
    due: Flags,
    weights: Floats,
    hold: Flags,
) -> tuple[float, float, int]:
    """Cap each row of `weights`. A rule that holds while its weights drift past `caps` must trade.

    Returns:
        The minimum and maximum excess moved to cash on a `due` row, and the row of the maximum.
    """
    min_cash, max_cash, max_row = np.inf, 0.0, 0
    for t in range(len(weights)):
        changed_count = 0
        for i in range(len(previous_weights)):
            changed_count += weights[t, i] != previous_weights[i]
            previous_weights[i] = weights[t, i]
        if not _is_valid_target(weights[t], allow_short, max_gross):
            continue
        was_over_cap, cash = _apply_caps(weights[t], caps)
        hold[t] = hold[t] and not (was_over_cap and changed_count)
        if due[t]:
            min_cash = min(min_cash, cash)
            if cash > max_cash + WEIGHT_TOLERANCE:
                max_cash, max_row = cash, t
    return min_cash, max_cash, max_row


@with_fixed_types
@vector_kernel
def _limit_rows(
    account: AccountArrays,
    limits: WeightLimits,
    max_turnover: float,
    due: Flags,
    state: Integers,
    target: Floats,
    weights: Floats,
    hold: Flags,
) -> None:
    """Limit the turnover from the account's holdings to each `due` row of `weights`."""
    for t in range(len(weights)):
        if not _is_valid_target(weights[t], limits.allow_short, limits.max_gross):
            return
        if state[HAS_TARGET] and not due[t]:
            copy(target, weights[t])
            continue
        update_account(account, t)
        for holding in account.weights:
            state[HAS_HELD] |= holding != 0
        if state[HAS_HELD] and limit_turnover(weights[t], account.weights, max_turnover, limits):
            is_new = account.targets.cursor[PENDING] != 0 or not hold[t]
            state[CONFLICT_COUNT] += is_new and account.targets.due[account.start + t]
        copy(weights[t], target)
        state[HAS_TARGET] = True
