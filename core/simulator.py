"""A step-by-step interface to the ledger, for one account or many."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..compiled import (
    Flags,
    Floats,
    Integers,
    jit_noinline,
    python_or_inlined,
    vector_kernel,
    with_fixed_types,
)
from ..errors import RuleError, SettingError
from .account import write_universe_weights
from .actions import (
    convert_action,
    describe_invalid_action,
    find_invalid_weight,
    parse_action,
    write_held_weights,
)
from .booking import EQUITY, FLOW, UNIT_CHANGE, LedgerArrays, book_bars
from .config import DEFAULT_CONFIG, RunConfig
from .history import History
from .ledger import Ledger
from .market_data import NOT_IN_UNIVERSE
from .prices import TOTAL_LOSS, format_timestamp
from .projection import WeightLimits, compute_max_scale, limit_turnover, redistribute_excess
from .schedule import compute_due_mask
from .settlement import BANKRUPT, ROW, STANDING
from .targets import DECIDED, FIRST, TargetArrays, Targets
from .universe import AssetSet

ENDED = -1
"""In place of an asset's index, the cause of a rejected step whose episode has ended."""


class _AccountArrays(NamedTuple):
    """The accounts of a `Simulator`, in the form passed to its kernel."""

    states: Integers
    """A row per account, with the bytes of its state."""
    active_state: Integers
    """The memory of the ledger's mutable arrays, into which each account is copied in turn."""
    rows: Integers
    last_rows: Integers
    equity: Floats
    balance: Floats
    log_growth: Floats
    weights: Floats
    terminated: Flags
    truncated: Flags
    universe_mask: Flags
    due_mask: Flags
    bar_period: int
    """The bars between rebalances, or 0 if the schedule is `due_mask`."""
    allow_short: bool
    max_gross: float


class _ConstraintArrays(NamedTuple):
    """The `Constraints` of a `Simulator`, over all assets of the market."""

    limits: WeightLimits
    max_turnover: float
    """Infinite if there is no limit."""
    has_held: Flags
    """A view of `active_state`: whether the account has made its exempt first purchase."""


class Simulator:
    """Accounts that trade the same prices, and advance by one bar with each call of `step`.

    The attributes are arrays with an entry per account, and are overwritten in place.

    Args:
        ledger: A ledger that has booked nothing. It supplies the prices, costs, fill and cash.
        config: Supplies the rebalance schedule and the limits on weights.
        first_row: The earliest row at which an account may open.
        account_count: The number of accounts. By default there is one, and its target weights have
            no axis for the account.
    """

    def __init__(
        self,
        ledger: Ledger,
        config: RunConfig = DEFAULT_CONFIG,
        first_row: int = 0,
        account_count: int | None = None,
    ) -> None:
        ledger.reject_custom_costs()
        self.market = market = ledger.market
        if (flows := ledger.terms.cash_flows) is not None:
            flows.check_dates(market.times[: len(market)], first_row)
        batch_shape = () if account_count is None else (account_count,)
        self._action_shape, account_count = (*batch_shape, market.asset_count), account_count or 1
        self.first_row, self.last_row = first_row, len(market) - 1
        self.rows: Integers = np.full(account_count, first_row)
        """The row of each account's latest close."""
        self.equity: Floats = np.full(account_count, ledger.cash)
        """The time-weighted value, which is free of cash flows."""
        self.balance: Floats = self.equity.copy()
        """The value with the cash flows."""
        self.log_growth: Floats = np.zeros(account_count)
        """The log growth of equity over the latest bar, after costs."""
        self.weights: Floats = np.zeros((account_count, market.asset_count))
        """Each position's fraction of equity."""
        self.terminated: Flags = np.zeros(account_count, np.bool_)
        """The account is bankrupt, or depleted by withdrawals."""
        self.truncated: Flags = np.zeros(account_count, np.bool_)
        """The account has reached the last bar of its episode."""
        self._ledger, self._config = ledger, config
        self._last_rows = self.rows.copy()  # until `reset`, no account can step
        self._limits: WeightLimits | None = None
        if (constraints := config.constraints).limits_weights or constraints.max_turnover:
            all_assets = AssetSet(0, np.arange(market.asset_count), 0)
            self._limits = constraints.get_limits(History(market, None, all_assets))
            constraints.check_assets(market.assets)
        self._all_accounts = np.arange(account_count)
        self._targets = Targets.make_empty(len(market), market.asset_count, first_row)
        self._initial_state = _pack_state(ledger.arrays, self._targets.arrays)
        self._states = self._initial_state.repeat(account_count)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the kernel's arguments, whose views of one buffer would be copied separately."""
        return {key: value for key, value in vars(self).items() if key != "_arguments"}

    def reset(
        self,
        rows: ArrayLike | None = None,
        step_count: int | None = None,
        accounts: Integers | None = None,
    ) -> None:
        """Open accounts with the starting cash and no positions.

        Args:
            rows: The row at whose close each account opens; by default, `first_row`.
            step_count: The length of the episode; by default, it runs to the last bar.
            accounts: The indices of the accounts to open; by default, all.

        Raises:
            SettingError: An episode does not lie between `first_row` and the last bar.
        """
        accounts = self._all_accounts if accounts is None else accounts
        rows = np.asarray(self.first_row if rows is None else rows, np.int64)
        last_rows = self.last_row if step_count is None else rows + step_count
        if ((rows < self.first_row) | (rows >= last_rows) | (last_rows > self.last_row)).any():
            raise SettingError(
                f"An episode must span at least one bar within rows {self.first_row} to "
                f"{self.last_row}; got rows={rows} and step_count={step_count}."
            )
        states = self._states
        states[accounts] = self._initial_state
        states["balance"][accounts, ROW] = states["cursor"][accounts, FIRST] = rows
        self.rows[accounts], self._last_rows[accounts] = rows, last_rows
        self.equity[accounts] = self.balance[accounts] = self._ledger.cash
        self.log_growth[accounts] = self.weights[accounts] = 0.0
        self.terminated[accounts] = self.truncated[accounts] = False

    def step(self, weights: ArrayLike, accounts: Integers | None = None) -> None:
        """Decide on `weights` at each account's latest close, and book the next bar.

        Weights whose gross exposure is above `max_leverage` are scaled down to it. As in a
        backtest, they are traded only on a bar that the schedule makes due.

        Args:
            weights: The targets, of shape (accounts, assets), or (assets,) without `account_count`.
            accounts: The indices of the accounts to advance; by default, all. The other rows of
                `weights` are not read.

        Raises:
            RuleError: `weights` are invalid, or an episode has ended. No account is advanced.
        """
        actions = parse_action(weights, self._action_shape, self.market.assets)
        actions = actions.reshape(self.weights.shape)
        indices = self._all_accounts if accounts is None else self._all_accounts[accounts]
        step_accounts = _step_unconstrained if self._limits is None else _step_constrained
        account, asset = step_accounts(*self._arguments, indices, actions)
        if account >= 0:
            raise self._make_step_error(account, asset, actions[account])

    def _make_step_error(self, account: int, asset: int, action: Floats) -> RuleError:
        time = format_timestamp(self.market.times[self.rows[account]])
        context = f"Account {account} on {time}" if len(self.rows) > 1 else f"On {time}"
        if asset != ENDED:
            return RuleError(
                f"{context}: {describe_invalid_action(action, asset, self.market.assets)}"
            )
        has_ended = self.terminated[account] or self.truncated[account]
        state = "after the episode has ended" if has_ended else "before an episode has started"
        return RuleError(f"{context}: step was called {state}. Call reset first.")

    @cached_property
    def _arguments(
        self,
    ) -> tuple[LedgerArrays, TargetArrays, _AccountArrays, _ConstraintArrays | None]:
        """The kernel's arguments, with the ledger's mutable arrays as views of one buffer."""
        market, config, buffer = self.market, self._config, self._initial_state.copy()
        views = {name: buffer[name][0] for name in buffer.dtype.names or ()}
        ledger = self._ledger.arrays
        order = ledger.pending_rebalance
        ledger = ledger._replace(
            shares=views["shares"],
            balance=views["balance"],
            pending_rebalance=order._replace(
                **{name: views[name] for name in order._fields if name in views}
            ),
        )
        schedule = config.rebalance
        accounts = _AccountArrays(
            self._states.view(np.int64).reshape(len(self._states), -1),
            buffer.view(np.int64),
            self.rows,
            self._last_rows,
            self.equity,
            self.balance,
            self.log_growth,
            self.weights,
            self.terminated,
            self.truncated,
            np.empty(market.asset_count, np.bool_),
            compute_due_mask(schedule, market, 0, len(market), self.first_row),
            0 if isinstance(schedule, str) else int(schedule),
            bool(config.allow_short),
            config.max_gross_weight,
        )
        constraints = None
        if self._limits is not None:
            max_turnover = config.constraints.max_turnover or math.inf
            constraints = _ConstraintArrays(self._limits, max_turnover, views["has_held"])
        return ledger, self._targets.arrays._replace(cursor=views["cursor"]), accounts, constraints


def _pack_state(ledger: LedgerArrays, targets: TargetArrays) -> NDArray[np.void]:
    """Return all mutable state of one account as a single record."""
    arrays = {
        name: value
        for name, value in ledger.pending_rebalance._asdict().items()
        if isinstance(value, np.ndarray)
    }
    arrays |= {"shares": ledger.shares, "balance": ledger.balance, "cursor": targets.cursor}
    arrays["has_held"] = np.zeros(1, np.bool_)
    fields = [(name, array.dtype, array.shape) for name, array in arrays.items()]
    return np.array([tuple(arrays.values())], np.dtype(fields, align=True))


def _step_accounts(
    ledger: LedgerArrays,
    targets: TargetArrays,
    accounts: _AccountArrays,
    constraints: _ConstraintArrays | None,
    indices: Integers,
    actions: Floats,
) -> tuple[int, int]:
    """Advance the accounts at `indices` by one bar.

    They share the journal and the targets, of which a step reads only the row that it writes.

    Returns:
        `(-1, -1)`, or else the first account that cannot step, with the index of its invalid weight
        or `ENDED`.
    """
    for account in indices:
        if accounts.terminated[account] or accounts.rows[account] >= accounts.last_rows[account]:
            return account, ENDED
        asset = find_invalid_weight(actions[account], accounts.allow_short)
        if asset >= 0:
            return account, asset
    active_state = accounts.active_state
    for account in indices:
        state, row = accounts.states[account], accounts.rows[account]
        for i in range(len(state)):
            active_state[i] = state[i]
        _record_target(ledger, targets, accounts, row, actions[account])
        if constraints is not None:  # numba compiles this branch only if it is needed
            _apply_constraints(ledger, targets, accounts.universe_mask, constraints, row)
        book_bars(ledger, targets, row + 1)
        journal_row = ledger.journal[row + 1]
        for i in range(len(state)):
            state[i] = active_state[i]
        write_held_weights(ledger, row + 1, accounts.weights[account])
        # Units are issued and redeemed for each flow, and the last withdrawal redeems them all.
        units = 1 + journal_row[UNIT_CHANGE]
        value = journal_row[EQUITY] / units if units else -journal_row[FLOW]
        growth = value / accounts.balance[account]
        accounts.rows[account], accounts.balance[account] = row + 1, journal_row[EQUITY]
        accounts.equity[account] *= growth
        accounts.log_growth[account] = math.log(growth if growth > 0 else TOTAL_LOSS)
        accounts.terminated[account] = ledger.balance[STANDING] >= BANKRUPT
        accounts.truncated[account] = row + 1 == accounts.last_rows[account]
    return -1, -1


@python_or_inlined
def _record_target(
    ledger: LedgerArrays, targets: TargetArrays, accounts: _AccountArrays, row: int, action: Floats
) -> None:
    """Write the decision of the active account at `row` to `targets`."""
    elapsed_bars, period = row - targets.cursor[FIRST], accounts.bar_period
    is_due = elapsed_bars % period == 0 if period else elapsed_bars == 0 or accounts.due_mask[row]
    targets.rebalance[row], targets.cursor[DECIDED] = is_due, row + 1
    mask = accounts.universe_mask
    for i in range(len(mask)):
        mask[i] = ledger.status[row, i] & NOT_IN_UNIVERSE == 0
    convert_action(action, mask, accounts.allow_short, accounts.max_gross, targets.weights[row])


@vector_kernel
def _apply_constraints(
    ledger: LedgerArrays,
    targets: TargetArrays,
    universe_mask: Flags,
    constraints: _ConstraintArrays,
    row: int,
) -> None:
    """Limit the weights, and then the turnover, of the active account's target at `row`."""
    if not targets.rebalance[row]:
        return
    weights, limits = targets.weights[row], constraints.limits
    if compute_max_scale(weights, limits) < 1:
        redistribute_excess(weights, limits)
    if constraints.max_turnover == math.inf:
        return
    columns = np.flatnonzero(universe_mask)
    universe_weights, holdings = np.empty(len(columns)), np.zeros(len(weights))
    write_universe_weights(ledger, columns, row, universe_weights)
    for i in range(len(columns)):
        holdings[columns[i]] = universe_weights[i]
        constraints.has_held[0] |= universe_weights[i] != 0
    if constraints.has_held[0]:
        limit_turnover(weights, holdings, constraints.max_turnover, limits)


_step_unconstrained = with_fixed_types(jit_noinline(_step_accounts))
_step_constrained = with_fixed_types(vector_kernel(_step_accounts))  # the projections allocate
