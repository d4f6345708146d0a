"""A rule's view of the account, usable from Python and from kernels."""

from typing import NamedTuple

import numpy as np

from ..compiled import Flags, Floats, Integers, jit_noinline, python_or_inlined, with_fixed_types
from ..errors import RuleError
from .adjustments import get_free_fraction
from .booking import LedgerArrays, book_bars
from .costs import BUY_RATE, SELL_RATE, compute_order_fee
from .frictions import set_rows
from .ledger import Ledger
from .market_data import NOT_IN_UNIVERSE, Statuses
from .settlement import CASH, EXTERNAL_VALUE
from .targets import TargetArrays, Targets, record_weights
from .trade_limits import uses_margin


class AccountArrays(NamedTuple):
    """The arguments of `update_account`, which writes `weights` and `rates`."""

    weights: Floats
    """The current weight of each asset in the universe, scaled like the rule's targets."""
    rates: Floats
    """The cost of buying (row 0) and selling (row 1) each asset, as a fraction of the value."""
    start: int
    is_current: bool
    with_rates: bool
    proportional: bool
    bond: int
    columns: Integers
    raw_weights: Floats
    hold: Flags
    raw_weights_start: int
    extra_rates: Floats
    targets: TargetArrays
    ledger: LedgerArrays


class _FinancedAccountArrays(AccountArrays):
    """Arrays with `FinancedLedgerArrays`, which kernels compile for separately."""

    __slots__ = ()


class AccountAccess:
    """The account data that a rule has declared, and whether the rule has read it."""

    def __init__(
        self, ledger: Ledger, targets: Targets, needs_weights: bool, needs_rates: bool
    ) -> None:
        self.ledger = ledger
        self.targets = targets
        self.weights = needs_weights
        self.rates = needs_rates
        self.was_used = False


class AccountView:
    """The account at the closes of a block of bars.

    Args:
        columns: The market columns of the assets in the rule's universe.
        block: The rule's output arrays `(weights, hold)`, and the row at which they begin.
        start: The row of bar 0, or the current row for bars that a restarted rule replays.
        is_current: False for replayed bars.
    """

    __slots__ = ("_access", "_arrays", "_block", "_columns", "_start", "is_current")

    def __init__(
        self,
        access: AccountAccess,
        columns: Integers,
        block: tuple[Floats, Flags, int],
        start: int,
        is_current: bool = True,
    ) -> None:
        self._access, self._columns, self._block, self._start = access, columns, block, start
        self.is_current = is_current
        self._arrays: AccountArrays | None = None

    def slice_from(self, row: int) -> AccountView:
        """Return a view of the same account whose bar 0 is bar `row` of this block."""
        start = self._start + row * self.is_current
        return AccountView(self._access, self._columns, self._block, start, self.is_current)

    def is_due(self, row: int) -> bool:
        """Return whether a target set at bar `row` of this block would be traded."""
        return self.is_current and bool(self._access.targets.due[self._start + row])

    def get_due_mask(self, row_count: int) -> Flags:
        """Return `is_due` for each of the first `row_count` bars."""
        if not self.is_current:
            return np.zeros(row_count, np.bool_)
        return self._access.targets.due[self._start : self._start + row_count].copy()

    @property
    def ledger(self) -> Ledger:
        """The ledger, for a rule that runs sub-accounts with the same settings."""
        return self._access.ledger

    @property
    def timing(self) -> tuple[str, bool]:
        """The fill mode, and whether each trade is delayed by one bar."""
        return self._access.ledger.fill, self._access.ledger.is_delayed

    @property
    def is_free(self) -> bool:
        """Whether trading has no costs. Reading this marks the account as used."""
        self.mark_used()
        return self._access.ledger.costs.is_free and not self._access.ledger.has_extra_rates

    @property
    def arrays(self) -> AccountArrays:
        """The arrays to pass to a kernel. Reading this marks the account as used."""
        self.mark_used()
        return self.get_untracked_arrays()

    def get_untracked_arrays(self) -> AccountArrays:
        """Return `arrays` without calling `mark_used`, which is left to the caller."""
        if self._arrays is None:
            access, asset_count = self._access, len(self._columns)
            ledger, bond = access.ledger, access.ledger.market.bond
            is_financed = ledger.arrays.financing is not None
            self._arrays = (_FinancedAccountArrays if is_financed else AccountArrays)(
                np.zeros(asset_count),
                np.zeros((2, asset_count)),
                self._start,
                self.is_current,
                access.rates,
                ledger.costs.is_proportional,
                -1 if bond is None else bond,
                self._columns,
                *self._block,
                ledger.extra_rates,
                access.targets.arrays,
                ledger.arrays,
            )
        return self._arrays

    def get_weights(self, row: int) -> Floats:
        """Return the weights at the close of bar `row`, without calling `mark_used`."""
        arrays = self._arrays or self.get_untracked_arrays()
        _update_account(arrays, row)
        return arrays.weights.copy()

    def mark_used(self) -> None:
        """Record that the decisions depend on the account, and are invalid for other costs."""
        if not (self._access.weights or self._access.rates):
            raise RuleError(
                "A rule that reads the account must declare it: set needs_account = True on its "
                "class, or needs_costs = True for the cost rates."
            )
        self._access.was_used = True


@python_or_inlined
def write_universe_weights(
    ledger: LedgerArrays, columns: Integers, row: int, weights: Floats
) -> float:
    """Write the weights of `columns` at the close of `row`, scaled like a rule's targets.

    Returns:
        The value of the account.
    """
    closes, shares = ledger.last_closes[row], ledger.shares
    invested = universe_value = 0.0
    for i in range(len(shares)):
        invested += shares[i] * closes[i]
    for i in range(len(columns)):
        weights[i] = shares[columns[i]] * closes[columns[i]]
        universe_value += weights[i]
    value = ledger.balance[CASH] + ledger.balance[EXTERNAL_VALUE] + invested
    budget = max(ledger.limits.allocation * value - (invested - universe_value), universe_value)
    if uses_margin(ledger.limits) and value > 0:
        gross_value = universe_value = 0.0
        for i in range(len(shares)):
            gross_value += abs(shares[i]) * closes[i]
        for i in range(len(columns)):
            universe_value += abs(weights[i])
        budget = value * get_free_fraction(
            ledger.limits.allocation, universe_value / value, (gross_value - universe_value) / value
        )
    scale = 1 / budget if budget > 0 else 0.0
    for i in range(len(columns)):
        weights[i] *= scale
    return value  # type: ignore[no-any-return]


@jit_noinline
def update_account(account: AccountArrays, bar: int) -> bool:
    """Book the rule's decisions before `bar`, and write the weights and rates at its close.

    Returns:
        False if a restarted rule is replaying `bar`. The weights and rates are then the current
            ones.
    """
    ledger, columns = account.ledger, account.columns
    row = account.start + bar * account.is_current
    record_weights(
        account.targets, columns, account.raw_weights, account.hold, account.raw_weights_start, row
    )
    book_bars(ledger, account.targets, row)

    closes = ledger.last_closes[row]
    value = write_universe_weights(ledger, columns, row, account.weights)

    if account.with_rates:
        table, extra_rates, rates = ledger.frictions.table, account.extra_rates, account.rates
        if account.proportional:
            for i in range(len(columns)):
                rates[0, i] = table[BUY_RATE, columns[i]] + extra_rates[0, columns[i]]
                rates[1, i] = table[SELL_RATE, columns[i]] + extra_rates[1, columns[i]]
        else:
            set_rows(ledger.frictions, row, row)
            order_value = get_reference_order_value(
                ledger.limits.allocation * value, ledger.status[row], account.bond
            )
            for i in range(len(columns)):
                asset = columns[i]
                quantity = order_value / closes[asset]
                rates[0, i] = (
                    compute_order_fee(table, asset, quantity, closes[asset]) / order_value
                    + extra_rates[0, asset]
                )
                rates[1, i] = (
                    compute_order_fee(table, asset, -quantity, closes[asset]) / order_value
                    + extra_rates[1, asset]
                )
    return account.is_current


_update_account = with_fixed_types(update_account)


@python_or_inlined
def get_reference_order_value(capital: float, status: Statuses, bond: int) -> float:
    """Return the order value at which fees are quoted as rates: `capital` over the asset count."""
    asset_count = 0
    for i in range(len(status)):
        asset_count += (status[i] & NOT_IN_UNIVERSE == 0) & (i != bond)
    return max(capital, 1e-300) / max(asset_count, 1)
