"""Books rebalances in a ledger, on behalf of `PortfolioBroker`."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import backtrader as bt
import numpy as np

from ..compiled import Floats, Integers
from ..core.booking import (
    CLOSING_CASH,
    EQUITY,
    FEES,
    FINANCING,
    FLOW,
    TRADED,
    UNINVESTED,
    UNIT_CHANGE,
)
from ..core.ledger import Fills
from ..errors import SettingError
from .broker_account import issue_units
from .deferred_observers import AccountSteps
from .executor import ExecutionContext
from .notifications import Fill, FillNotifier, iter_analyzers
from .order_executor import OrderExecutor
from .orders import create_market_order
from .user_classes import is_library_class
from .user_orders import CASH_NEEDED

if TYPE_CHECKING:
    from .portfolio_broker import PortfolioBroker

FILL_BLOCK_BARS = 128


class BasketExecutor(OrderExecutor):
    """Steps the array engine's ledger one bar at a time, until user code sends an order."""

    keeps_trades = True
    broker: PortfolioBroker

    def __init__(self, context: ExecutionContext) -> None:
        self._notices = FillNotifier(context.strategy, context.reader.feeds, context.runs_user_code)
        super().__init__(context)
        self.invested = 0.0
        self.activity = (0.0, 0.0)
        self._uses_ledger = True
        self._is_booked_ahead = False
        self._order_positions: defaultdict[int, bt.Position] = defaultdict(bt.Position)
        """The positions after the orders that `build_new_orders` has returned."""
        self._reported_row = self._positions_row = self._orders_row = 0
        self._fills_by_row: defaultdict[int, list[Fill]] = defaultdict(list)

    def allow_user_code(self) -> None:
        super().allow_user_code()
        self.broker.update_history()
        self._notices.creates_orders = self._notices.has_listeners = True

    def can_precompute_account(self) -> bool:
        return not (self.broker._cash_addition or _has_user_components(self.strategy))

    def rewind_ledger(self) -> None:
        if self.rule_runner.needs.ledger:
            self._reset_ledger()

    def _reset_ledger(self) -> None:
        self.ledger = self.create_ledger(self.ledger.pending_rebalance.buy_and_hold)
        self.ledger.open_at(self.rule_runner.start or 0)

    @property
    def has_listeners(self) -> bool:
        """Whether anything in the run must be told of each fill."""
        return self._notices.has_listeners

    def book_ahead(self, date_numbers: Floats, rows: Integers) -> AccountSteps | None:
        """Book every bar now, and return the account on each step, which stands at `rows`.

        `execute_bar` then only reports each bar to the broker. An account that would be closed
        before the end is left unbooked, and the result is None.
        """
        ledger, broker, start = self.ledger, self.broker, self.rule_runner.start or 0
        self.resolve_fill()
        ledger.cash = broker.cash
        ledger.book_targets(self.rule_runner.targets)
        if ledger.is_closed:
            self._reset_ledger()
            return None
        self._is_booked_ahead = True
        is_trading, journal = rows > start, ledger.journal[rows]
        cash = np.where(is_trading, journal[:, CLOSING_CASH], broker.cash)
        values = cash + (np.where(is_trading, journal[:, EQUITY], cash) - cash)
        is_new_row = is_trading & (np.diff(rows, prepend=-1) > 0)
        traded, fees = (np.where(is_new_row, journal[:, column], 0.0) for column in (TRADED, FEES))
        unit_factors = 1 + np.where(is_new_row, journal[:, UNIT_CHANGE], 0.0)
        fund_shares = broker._fundshares * np.cumprod(unit_factors)
        steps = AccountSteps(date_numbers, cash, values, fund_shares, traded, fees)
        self._observers.defer_account_observers(steps)
        return steps

    def skip_to_end(self, steps: AccountSteps) -> None:
        """Report the last of `steps` to the broker, instead of each bar."""
        ledger, start = self.ledger, self.rule_runner.start or 0
        self._uninvested.frombytes(ledger.get_journal(start)[:-1, UNINVESTED].tobytes())
        self._report_bar(ledger.row)
        self.broker._fundshares = float(steps.fund_shares[-1])
        self.activity = float(steps.traded[-1]), float(steps.fees[-1])
        self.broker.next()

    def execute_bar(self, row: int) -> None:
        if not self._is_booked_ahead:
            super().execute_bar(row)
        elif row > (self.rule_runner.start or 0):
            self._report_bar(row)

    def _execute_rebalance(self, row: int) -> None:
        if not self._uses_ledger:
            super()._execute_rebalance(row)
            return
        self.ledger.cash = self.broker.cash
        self.ledger.book_targets(self.rule_runner.targets, row)
        self._report_bar(row)

    def _report_bar(self, row: int) -> None:
        """Pass the booked bar `row` to the broker and the listeners."""
        journal_row, notices = self.ledger.journal[row].tolist(), self._notices
        self._reported_row = row
        self.broker.cash = cash = journal_row[CLOSING_CASH]
        self.invested = journal_row[EQUITY] - cash
        self._uninvested.append(journal_row[UNINVESTED])
        self._last_flow = journal_row[FLOW]
        if self._last_flow:
            issue_units(self.broker, journal_row[UNIT_CHANGE])
        if not notices.creates_orders:
            self.activity = journal_row[TRADED], journal_row[FEES]
        if notices.has_listeners and journal_row[TRADED]:
            notices.notify_fills(self._list_fills(row), self._build_accepted_order)

    def _list_fills(self, row: int) -> list[Fill]:
        """Return the fills of `row`. Those booked ahead are converted in blocks of bars."""
        if row not in self._fills_by_row:
            fills = self.ledger.get_fills(row, min(row + FILL_BLOCK_BARS, self.ledger.row))
            self._fills_by_row = defaultdict(list)
            columns = (column.tolist() for column in fills[1:5])
            for fill_row, fill in zip(fills.rows.tolist(), zip(*columns, strict=True), strict=True):
                self._fills_by_row[fill_row].append(fill)
        return self._fills_by_row[row]

    def read_account(self, row: int) -> None:
        if self._uses_ledger:
            self.ledger.cash = self.broker.cash
        else:
            super().read_account(row)

    def _update_standing(self, row: int) -> None:
        if not self._uses_ledger:
            super()._update_standing(row)

    def get_cash_entries(self) -> Floats:
        entries, start = super().get_cash_entries(), self.rule_runner.start or 0
        rows = slice(start + 1, self._reported_row + 1)
        entries[rows] = self.ledger.journal[rows, FINANCING : FLOW + 1]
        return entries

    def switch_to_orders(self) -> None:
        if not self._notices.creates_orders:
            raise SettingError(
                "PortfolioBroker(orders=False) received an order from outside the strategy. Use "
                "PortfolioBroker(orders=True)."
            )
        booked_fills = zip(*(column.tolist() for column in self.get_fills()[:6]), strict=True)
        self._fills = [(*fill, False) for fill in booked_fills]  # type: ignore[misc]
        self._uses_ledger = self._owns_all_orders = False

    def get_fills(self) -> Fills:
        if not self._uses_ledger:
            return super().get_fills()
        return self.ledger.get_fills(until=self._reported_row)

    def update_positions(self, positions: defaultdict[Any, bt.Position]) -> None:
        """Apply the new fills to Backtrader's `positions`. The broker calls this on demand."""
        if not self._notices.has_listeners and self._positions_row < self._reported_row:
            fills = self.ledger.get_fills(self._positions_row + 1, self._reported_row)
            self._positions_row = self._reported_row
            for row, asset, size, price in zip(*map(np.ndarray.tolist, fills[:4]), strict=True):
                positions[self.reader.feeds[asset]].update(
                    size, price, bt.num2date(self.reader.date_numbers[row])
                )

    def build_new_orders(self) -> list[bt.Order]:
        """Return a completed order for each fill that has been booked since the last call."""
        if self._notices.creates_orders or self._orders_row >= self._reported_row:
            return []
        fills, date_numbers = (
            self.ledger.get_fills(self._orders_row + 1, self._reported_row),
            self.reader.date_numbers,
        )
        self._orders_row, orders = self._reported_row, []
        for row, asset, size, price, fee in zip(*map(np.ndarray.tolist, fills[:5]), strict=True):
            order = create_market_order(self.strategy, self.reader.feeds[asset], size, price)
            order.created.dt, position = date_numbers[row - 1], self._order_positions[asset]
            if self.ledger.fill != "close" and self.broker.p.coc:
                order.exectype = bt.Order.Historical
            orders.append(
                self._notices.complete_order(order, asset, fee, position, date_numbers[row], None)
            )
        return orders

    def _build_accepted_order(self, asset: int, size: float, price: float) -> bt.Order:
        feed = self.reader.feeds[asset]
        order = create_market_order(self.strategy, feed, size, price)
        if not self._can_use_market_order(asset):
            order.exectype = order.p.exectype = bt.Order.Historical
            order.histnotify = order.p.histnotify = True
        order.info[CASH_NEEDED] = size * price
        order.status, order.plen, order.pannotated = bt.Order.Accepted, len(feed), None
        self._backdate_order(order, asset)
        return order


def _has_user_components(strategy: bt.Strategy) -> bool:
    """Return whether any component of the run is user-defined, and so could move cash."""
    cerebro = strategy.env
    components = [
        cerebro,
        cerebro.broker,
        *cerebro.datas,
        *cerebro.runwriters,
        *iter_analyzers(strategy),
    ]
    components += [*strategy.getindicators(), *strategy.getobservers()]
    has_callbacks = bool(cerebro.datacbs or cerebro.storecbs)
    return has_callbacks or not all(is_library_class(type(item)) for item in components)
