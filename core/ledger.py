"""The ledger: an account's cash, shares and pending rebalance, and the booking of decisions."""

from typing import NamedTuple

import numpy as np

from ..compiled import Flags, Floats, Integers, vector_kernel, with_fixed_types
from ..errors import SettingError
from .arrays import grow_array
from .booking import (
    DECISION,
    JOURNAL_WIDTH,
    OPEN,
    FinancedLedgerArrays,
    LedgerArrays,
    book_bars,
    find_decision_row,
)
from .config import FILLS
from .costs import Costs
from .financing import CASH_ACCOUNT, AccountTerms, Financing, accrue_cash, get_scheduled_flow
from .frictions import Frictions
from .market_data import MarketData
from .pending_rebalance import (
    DECISION_ROW,
    DUE,
    NEW,
    REPEAT,
    UNFINISHED,
    WHOLE_ACCOUNT,
    PendingRebalance,
    set_pending_rebalance,
)
from .rebalancing import size_rebalance
from .settlement import (
    BALANCE_SIZE,
    BANKRUPT,
    CASH,
    CREDITED_AMOUNT,
    DUE_AMOUNT,
    DUE_FRACTION,
    EXTERNAL_VALUE,
    IDLE_CASH,
    ROW,
    STANDING,
    Settlement,
    settle_flow,
    take_adjustment,
    update_standing,
)
from .sizing import Basket, SizingResult
from .targets import Targets
from .trade_limits import TradeLimits, uses_margin


class Fills(NamedTuple):
    """Executed trades, in the order of their bars."""

    rows: Integers
    """The bar on which each was booked. A fill at the deciding close is booked a bar later."""
    assets: Integers
    sizes: Floats
    prices: Floats
    fees: Floats
    decisions: Integers
    """The row of the decision that each trade executes."""
    is_direct_order: Flags | None = None
    """A mask of the strategy's direct orders, which fill on the bar of their booking."""


class Ledger:
    """Books each decision on the following bar, or mirrors a broker that does the booking.

    Args:
        fill: One of `FILLS`.
        terms: The financing rates and the scheduled cash flows.
        is_delayed: Delay every decision except the first by one bar.
        keep_trades: Store the trades for `get_fills`, which takes as much memory as the prices.
        as_traded: Count lots and per-share fees in unadjusted shares, as in `Frictions`.
    """

    def __init__(
        self,
        market: MarketData,
        costs: Costs,
        limits: TradeLimits,
        cash: float,
        fill: str = "close",
        *,
        terms: AccountTerms = CASH_ACCOUNT,
        buy_and_hold: bool = False,
        is_delayed: bool = False,
        keep_trades: bool = False,
        as_traded: bool = True,
    ) -> None:
        asset_count = market.asset_count
        if costs.table.shape[1] != asset_count or len(limits.lots) != asset_count:
            raise SettingError(
                f"costs and limits.lots must each have {asset_count} assets, like the market."
            )
        self.market, self.costs, self._limits, self.fill = market, costs, limits, fill
        self._as_traded, self.terms, self._financing = as_traded, terms, Financing(terms, market)
        self.frictions = Frictions(costs, limits.lots, market, as_traded)
        self.pending_rebalance = PendingRebalance.make_empty(asset_count, buy_and_hold)
        self.shares = np.zeros(asset_count)
        self.journal: Floats = np.empty((0, JOURNAL_WIDTH))
        """A row per booked bar, indexed by EQUITY and the constants beside it."""
        self.extra_rates = np.zeros((2, asset_count))
        """The buy and sell cost rates that are not in `costs.table`, such as slippage."""
        self.has_extra_rates = False
        self.deviation: str | None = None
        """Any other cause of differences between the account's trades and the booked ones."""
        self.is_delayed, self._keep_trades = is_delayed, keep_trades
        self._trades: Floats = np.empty((0 if keep_trades else 1, asset_count))
        self._balance = np.zeros(BALANCE_SIZE)
        self._balance[CASH] = cash
        self._scratch = np.empty((2, asset_count))
        self._opening_row = 0
        self._arrays: LedgerArrays | None = None

    @property
    def limits(self) -> TradeLimits:
        return self._limits

    @limits.setter
    def limits(self, limits: TradeLimits) -> None:
        if limits.lots is not self._limits.lots:
            self.frictions = Frictions(self.costs, limits.lots, self.market, self._as_traded)
        self._limits = limits

    @property
    def cash(self) -> float:
        return float(self._balance[CASH])

    @cash.setter
    def cash(self, amount: float) -> None:
        self._balance[CASH] = amount

    @property
    def row(self) -> int:
        """The row of the last booked close."""
        return int(self._balance[ROW])

    @property
    def external_value(self) -> float:
        """The part of the account's equity that is neither `cash` nor `shares`."""
        return float(self._balance[EXTERNAL_VALUE])

    @property
    def standing(self) -> int:
        """SOLVENT, MARGIN_CALL, BANKRUPT or DEPLETED, as of the last booked close."""
        return int(self._balance[STANDING])

    @property
    def is_closed(self) -> bool:
        """Whether the account is bankrupt or depleted."""
        return self.standing >= BANKRUPT

    @property
    def idle_cash(self) -> float:
        """The cash that the latest rebalance could not invest, in an account with flows."""
        return float(self._balance[IDLE_CASH])

    @idle_cash.setter
    def idle_cash(self, amount: float) -> None:
        self._balance[IDLE_CASH] = amount

    @property
    def due_flow(self) -> float:
        """The net deposit that the next fill books, apart from any fraction of the account."""
        return float(self._balance[DUE_AMOUNT])

    @due_flow.setter
    def due_flow(self, amount: float) -> None:
        self._balance[DUE_AMOUNT] = amount
        self._financing.is_active |= bool(amount)

    @property
    def arrays(self) -> LedgerArrays:
        market, arrays, fill = self.market, self._arrays, FILLS.index(self.fill)
        financing = self._financing.arrays
        if not (
            arrays
            and arrays.last_closes is market.last_closes
            and arrays.limits is self.limits
            and arrays.financing is financing
            and arrays.fill == fill
        ):
            row_count = len(market.last_closes)
            if fill == OPEN and len(market.opens) < len(market):
                raise SettingError(
                    "fill='open' requires open prices; build MarketData with with_opens=True."
                )
            self.journal = grow_array(self.journal, row_count)
            self._trades = grow_array(self._trades, row_count if self._keep_trades else 1)
            array_class = LedgerArrays if financing is None else FinancedLedgerArrays
            arrays = self._arrays = array_class(
                market.last_closes,
                market.opens,
                market.status,
                market.irregular,
                market.cash_growth,
                financing,
                self.frictions.arrays,
                self.limits,
                self.pending_rebalance,
                self.shares,
                self._balance,
                self._scratch,
                self.journal,
                self._trades,
                fill,
                self.is_delayed,
                self._keep_trades,
            )
        return arrays

    def open_at(self, row: int) -> None:
        """Advance to `row` without trading on the bars before it."""
        if row > self.row:
            self._balance[ROW] = self._opening_row = row

    def sync_account(
        self, row: int, shares: Floats, cash: float, external_value: float = 0.0
    ) -> None:
        """Set the balances to a broker's at the close of `row`."""
        self.shares[:] = shares
        self._balance[: ROW + 1] = cash, external_value, row

    def mark_cash_credited(self, amount: float) -> None:
        """Have the next fill trade for a net deposit of `amount`, which the cash already has."""
        self._balance[CREDITED_AMOUNT] += amount
        self._financing.is_active |= bool(amount)

    def add_scheduled_flow(self, row: int, first_row: int | None) -> None:
        """Make the flow of the close of `row` due, for a broker that does the booking."""
        self._balance[DUE_AMOUNT : DUE_FRACTION + 1] += get_scheduled_flow(
            self._financing.arrays, row, -1 if first_row is None else first_row
        )

    def accrue_cash(
        self, row: int, cash: float, growth: float, shares: Floats
    ) -> tuple[float, float]:
        """Return `cash` after the accruals from the close before `row`, and the financing cost."""
        closes = self.market.last_closes[row - 1]
        return _accrue_cash(self._financing.arrays, row, float(cash), growth, shares, closes)

    def update_standing(self) -> None:
        """Test the synchronized account for a margin call or bankruptcy."""
        if uses_margin(self.limits):
            closes = self.market.last_closes[self.row]
            equity = float(self.cash + self.external_value + self.shares @ closes)
            account = self.shares, closes, equity, self._balance, self.limits
            _update_standing(self._financing.arrays, *account)

    def book_targets(self, targets: Targets, row: int | None = None) -> None:
        """Book the bars up to `row`, by default the last."""
        self.reject_custom_costs()
        targets = targets.traded_targets
        if targets.weights.shape[1] != len(self.shares):
            raise SettingError(
                f"targets has {targets.weights.shape[1]} assets; the ledger has {len(self.shares)}."
            )
        last_row = len(self.market) - 1
        self.pending_rebalance.state[WHOLE_ACCOUNT] = targets.is_whole_account
        _book_targets(
            self.arrays, targets.arrays, last_row if row is None or row > last_row else row
        )

    def reject_custom_costs(self) -> None:
        if self.costs.custom_schemes:
            raise SettingError(
                "The array engine cannot price the commission class "
                f"{self.costs.custom_schemes[0]}. Use engine='backtrader', or one of the schemes "
                "in btfolio.brokers."
            )

    def get_fill_prices(self, row: int) -> tuple[int, Floats]:
        """Return `(fill_row, prices)` for the trades that are booked on `row`."""
        fill_row = row - (self.fill == "close")
        return fill_row, (self.market.opens if self.fill == "open" else self.market.last_closes)[
            fill_row
        ]

    def set_pending_rebalance(
        self, row: int, weights: Floats, marks: Floats, is_whole_account: bool = False
    ) -> None:
        """Make the decision of `row` the pending rebalance, for a broker that does the booking."""
        status, self.pending_rebalance.state[WHOLE_ACCOUNT] = (
            self.market.status[row],
            is_whole_account,
        )
        _set_pending_rebalance(
            self.pending_rebalance,
            row,
            np.array(weights, float),
            status,
            np.array(marks, float),
            self.shares,
        )

    def force_rebalance(self, row: int, excluded_mask: Flags) -> None:
        """Set `band` to 0 until `limits` is reassigned.

        For buy-and-hold, also zero the weights selected by `excluded_mask`.
        """
        self.limits, order = self.limits._replace(band=0.0), self.pending_rebalance
        if order.buy_and_hold and order.weights[excluded_mask].any():
            order.weights[excluded_mask] = 0.0
            order.state[DUE], order.state[DECISION_ROW] = NEW, row

    def find_decision_row(self, row: int, targets: Targets) -> int | None:
        """Return the decision row of the rebalance that is booked on `row`, or None."""
        decided = find_decision_row(row, self.is_delayed, targets.traded_targets.arrays)
        return None if decided < 0 else decided

    def may_trade(self, row: int) -> bool:
        """Return False if the account certainly requires no trade after `row`."""
        state = self.pending_rebalance.state
        is_pending = (
            state[DUE]
            or state[UNFINISHED]
            or any(self._balance[DUE_AMOUNT : STANDING + 1].tolist())
        )
        return bool(is_pending or self.market.irregular[row])

    def size_trades(self, row: int, basket: Basket, fill_row: int) -> SizingResult:
        """Write the trades after `row` to `basket.trades`, and mark them as executed."""
        return self.settle_fill(row, basket, fill_row).sizing

    def settle_fill(self, row: int, basket: Basket, fill_row: int) -> Settlement:
        """Do what `size_trades` does, and also return the cash flow that the trades allow for."""
        return self._settle_fill(self.pending_rebalance, row, basket, fill_row)

    def size_purchases(self, row: int, basket: Basket) -> None:
        """Write to `basket.trades` the pending purchases that need no sale proceeds."""
        while True:
            order = self.pending_rebalance.copy()
            order.state[DUE] = REPEAT
            self._settle_fill(order, row, basket, row)
            if not (sales := basket.trades < 0).any():
                return
            basket.caps[sales] = 0.0

    def get_journal(self, first_row: int) -> Floats:
        """Return the journal rows of the booked bars after `first_row`."""
        return self.journal[first_row + 1 : self.row + 1]

    def get_holdings(self, first_row: int) -> Floats:
        """Return the shares held at each close from `first_row`, where the account held none."""
        holdings = np.zeros((self.row + 1 - first_row, len(self.shares)))
        np.cumsum(self._trades[first_row + 1 : self.row + 1], axis=0, out=holdings[1:])
        return holdings

    def get_fills(self, since: int = 0, until: int | None = None) -> Fills:
        """Return the trades booked on the rows `since` to `until`, with sales first in a bar."""
        start = max(since, self._opening_row + 1)
        rows, assets = np.nonzero(self._trades[start : (self.row if until is None else until) + 1])
        rows += start
        sort_indices = np.argsort(2 * rows + (self._trades[rows, assets] > 0), kind="stable")
        rows, assets = rows[sort_indices], assets[sort_indices]
        sizes, market = self._trades[rows, assets], self.market
        price_table = market.opens if self.fill == "open" else market.last_closes
        fill_rows = rows - (self.fill == "close")
        prices, decisions = price_table[fill_rows, assets], self.journal[rows, DECISION]
        fees = self.frictions.compute_fees(fill_rows, rows - 1, assets, sizes, prices)
        return Fills(rows, assets, sizes, prices, fees, decisions.astype(np.int64))

    def _settle_fill(
        self, order: PendingRebalance, row: int, basket: Basket, fill_row: int
    ) -> Settlement:
        market, frictions, limits = self.market, self.frictions, self.limits
        frictions.set_rows(fill_row, row)
        if frictions.uses_share_ratios:
            limits = limits._replace(lots=frictions.lots)
        take, size, fee_source = (
            (take_adjustment, size_rebalance, frictions)
            if self.costs.custom_schemes
            else (_take_adjustment, _size_rebalance, frictions.table)
        )
        is_regular = not (market.irregular[row] or market.irregular[fill_row])
        statuses, account = (market.status[row], market.status[fill_row]), (self.shares, self.cash)
        financing, balance, terms = self._financing.arrays, self._balance, (limits, fee_source)
        adjustment = financing and take(
            financing, order, basket, *statuses, *account, balance, *terms
        )
        sizing = size(
            order,
            row,
            basket,
            *statuses,
            is_regular,
            *account,
            self.external_value,
            *terms,
            adjustment,
        )
        return settle_flow(adjustment, sizing, basket, self.shares, balance)


def resolve_fill(requested: str | None, has_opens: bool, assumes_close: bool = False) -> str:
    """Return the fill mode of a run: `requested`, or else the first price after the decision.

    Args:
        has_opens: The prices include opens.
        assumes_close: The data set or the broker declares fills at the deciding close.
    """
    if requested == "open" and not has_opens:
        raise SettingError(
            "fill='open' requires opening prices, and the data has none. Use fill close or "
            "next-close."
        )
    return requested or ("close" if assumes_close else "open" if has_opens else "next-close")


def compute_mean_uninvested(fractions: Floats) -> float:
    """Return the mean of the uninvested `fractions`, skipping NaN, which marks no rebalance."""
    rebalance_fractions = fractions[fractions >= 0]
    return float(rebalance_fractions.sum()) / max(len(rebalance_fractions), 1)


_book_targets = with_fixed_types(book_bars)
_set_pending_rebalance = with_fixed_types(vector_kernel(set_pending_rebalance))
_size_rebalance = with_fixed_types(vector_kernel(size_rebalance))
_take_adjustment = with_fixed_types(vector_kernel(take_adjustment))
_accrue_cash = with_fixed_types(vector_kernel(accrue_cash))
_update_standing = with_fixed_types(vector_kernel(update_standing))
