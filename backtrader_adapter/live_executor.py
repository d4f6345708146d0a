"""Rebalancing by market orders at a live broker that btfolio has no adapter for."""

import warnings
from collections.abc import Iterable
from typing import Any

import backtrader as bt
import numpy as np

from ..compiled import Floats
from ..core.ledger import resolve_fill
from ..core.live_trading import reject_simulated_effects, size_next_stage, zero_bond_weight
from ..core.market_data import CLOSED
from ..core.sizing import Basket
from ..errors import SettingError
from .executor import ExecutionContext, Executor
from .user_orders import MARKET_ORDER_TYPES, install_order_limits, remove_order_limits

BUY_PRICE_BUFFER = 1.03
"""Multiple of the last price at which a buy is budgeted, in case the price rises first."""


class LiveExecutor(Executor):
    """Sizes orders at the last close. Sends none during back-fill or while its orders are open.

    Sells are submitted first. Buys follow when the sells finish, sized on the cash then available.
    """

    live = True

    def __init__(self, context: ExecutionContext) -> None:
        reject_simulation_options(context)
        # Backtrader's simulator fills a bar's orders in sequence, and takes fractions of a share.
        self._is_simulated = isinstance(context.strategy.broker, bt.brokers.BackBroker)
        if not self._is_simulated:
            limits = context.limits
            whole_lot_limits = limits._replace(lots=np.where(limits.lots > 0, limits.lots, 1.0))
            context = context._replace(limits=whole_lot_limits)
        super().__init__(context)
        self._open_orders: dict[int, int] = {}
        """Asset index of each open order, keyed by the order's `ref`."""
        self._buys_deferred = False
        self._expected_shares = np.zeros(self.market.asset_count)
        self._external_value = 0.0
        self._open_sells: dict[int, bt.Order] = {}
        """Open sell orders, both user-submitted and from rebalances, keyed by `ref`."""
        self._skipped_assets: set[int] = set()
        """Assets that a user's market order is selling, or has sold since the last decision."""
        if self._is_simulated:
            install_order_limits(self.broker)

    def execute_bar(self, row: int) -> None:
        self._skipped_assets.clear()

    def resolve_fill(self) -> None:
        """Set the fill that learners and sleeves assume: orders are sent after the bar's close."""
        cheat_on_close = self._is_simulated and self.broker.p.coc
        self.ledger.fill = resolve_fill(None, self.market.has_field("open"), cheat_on_close)

    def decide_live(self, row: int) -> None:
        self.resolve_fill()
        if self.rule_runner.needs.ledger:
            self.sync_account(row, *self._read_account())
        self.rule_runner.decide_live_bar(row, may_trade=self.reader.is_current)

    def send_orders(self, row: int) -> None:
        targets = self.rule_runner.targets
        for ref, order in self._open_sells.items():
            if ref not in self._open_orders and order.exectype in MARKET_ORDER_TYPES:
                self._skipped_assets.add(self.asset_indices[id(order.data)])
        if targets.rebalance[row]:
            weights = zero_bond_weight(targets.weights[row], self.market.bond)
            self.ledger.set_pending_rebalance(row, weights, self.market.last_closes[row])
        if targets.first_row is not None and self.ledger.may_trade(row) and not self._open_orders:
            self._submit_orders(buys_only=False)

    def get_sellable_size(
        self, feed: bt.AbstractDataBase, size: float, order_kwargs: dict[str, Any]
    ) -> float:
        """Cap `size` at the position minus open sells, since a real broker would sell short."""
        if (
            self._is_simulated
            or id(feed) not in self.asset_indices
            or order_kwargs.get("parent") is not None
        ):
            return size
        open_sell_quantity = self._get_open_sell_quantity(feed, oco_order=order_kwargs.get("oco"))
        return max(min(abs(size), self.broker.getposition(feed).size - open_sell_quantity), 0.0)

    def record_sale(self, order: bt.Order | None) -> bt.Order | None:
        if order is not None and order.alive() and id(order.data) in self.asset_indices:
            self._open_sells[order.ref] = order
        return order

    def stop(self) -> None:
        if self._is_simulated:
            remove_order_limits(self.broker)

    def handle_order_update(self, order: bt.Order) -> None:
        if not order.alive():
            self._open_sells.pop(order.ref, None)
        if order.alive() or order.ref not in self._open_orders:
            return
        self._expected_shares[self._open_orders.pop(order.ref)] += order.executed.size
        self.rejected += order.status in (order.Margin, order.Rejected)
        if order.status != order.Completed:
            self.ledger.pending_rebalance.mark_for_repeat()
        if self._buys_deferred and not self._open_orders:
            self._buys_deferred = False
            self._submit_orders(buys_only=True)

    def _get_open_sell_quantity(
        self, feed: bt.AbstractDataBase, oco_order: bt.Order | None
    ) -> float:
        """Return the quantity of `feed` in open sell orders, counting each OCO group once.

        The group of `oco_order` is excluded, because the new order joins it.
        """
        quantity_by_group: dict[int, float] = {}
        for order in self._open_sells.values():
            if order.data is feed:
                group = (order.p.oco or order.parent or order).ref
                quantity_by_group[group] = max(
                    quantity_by_group.get(group, 0.0), -order.executed.remsize
                )
        return sum(
            size
            for group, size in quantity_by_group.items()
            if oco_order is None or group != oco_order.ref
        )

    def _submit_orders(self, buys_only: bool) -> None:
        row, ledger = self.reader.row, self.ledger
        if not (self.reader.is_current and self._sync_account_if_consistent(row)):
            if buys_only:
                ledger.pending_rebalance.mark_for_repeat()
            return
        basket = Basket.from_marks(self.market.last_closes[row])
        basket.buy_prices[:] *= BUY_PRICE_BUFFER
        basket.caps[self.market.status[row] & CLOSED != 0] = 0.0
        basket.caps[self.find_skippable_assets(self._skipped_assets, row)] = 0.0
        if self._is_simulated:
            ledger.size_trades(row, basket, row)
        else:
            self._buys_deferred = size_next_stage(
                ledger, row, basket, buys_only, has_sales=lambda: self._submit_sells(basket)
            )
        ledger.limits = self.limits
        if not self._buys_deferred:
            self._submit_trades(basket, basket.get_submission_order())

    def _submit_sells(self, basket: Basket) -> bool:
        """Submit the sells in `basket`. Return False if a user's open orders already cover them."""
        self._submit_trades(basket, np.flatnonzero(basket.trades < 0).tolist())
        return bool(self._open_orders)

    def _submit_trades(self, basket: Basket, assets: Iterable[int]) -> None:
        for asset in assets:
            trade = float(basket.trades[asset])
            submit = self.strategy.buy if trade > 0 else self.strategy.sell
            if (order := submit(data=self.reader.feeds[asset], size=abs(trade))) is not None:
                self._open_orders[order.ref] = asset

    def _read_account(self) -> tuple[Floats, float, float]:
        """Return the shares per asset, the cash, and the value of positions in other assets."""
        broker, marks = self.broker, self.market.last_closes[self.reader.row]
        shares = np.array([broker.getposition(feed).size for feed in self.reader.feeds], float)
        cash = float(broker.getcash())
        return shares, cash, max(broker.getvalue() - cash - float(shares @ marks), 0.0)

    def _sync_account_if_consistent(self, row: int) -> bool:
        """Copy the account to the ledger; return False if a zero position is still valued."""
        shares, cash, external_value = self._read_account()
        missing_value = (
            np.where(shares == 0, self._expected_shares.round(9), 0.0)
            * self.market.last_closes[row]
        )
        if missing_value.any() and external_value - self._external_value > missing_value.sum() / 2:
            name = self.market.assets[int(missing_value.argmax())]
            warnings.warn(
                f"The broker reports no position in {name} but still counts its value. No orders "
                "are sent until the two agree.",
                stacklevel=2,
            )
            return False
        self._expected_shares, self._external_value = shares.copy(), external_value
        self.sync_account(row, shares, cash, external_value)
        return True


def reject_simulation_options(context: ExecutionContext) -> None:
    if (fill := context.config.fill) is not None:
        raise SettingError(
            f"A real broker fills orders at its own prices, so leave out fill={fill!r}."
        )
    market = context.reader.market
    reject_simulated_effects(
        market.cash_rate, context.config.impact or 0.0, market.delisting_return
    )
