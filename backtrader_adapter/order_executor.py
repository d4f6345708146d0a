"""Exact rebalancing with individual orders on Backtrader's broker."""

import math
from bisect import bisect_right
from typing import Any, cast

import backtrader as bt
import numpy as np

from ..compiled import Floats
from ..core.booking import get_decision_row
from ..core.frictions import check_volumes
from ..core.ledger import Fills
from ..core.market_data import CLOSED, UNLISTED
from ..core.prices import format_timestamp
from ..core.rule_runner import RuleRunner
from ..core.settlement import DEPLETED
from ..core.sizing import Basket
from ..errors import DataError, SettingError
from .billing import install_per_bar_commissions, restore_schemes
from .broker_account import close_account, issue_units, release_additions, take_additions
from .deferred_observers import DeferredObservers
from .executor import ExecutionContext, Executor, get_executor
from .feed_reader import get_imputed_fields
from .margin import check_margin_settings
from .orders import create_market_order
from .user_orders import (
    CASH_NEEDED,
    MARKET_ORDER_TYPES,
    estimate_purchase_cost,
    get_user_orders,
    install_order_limits,
    prioritize_rebalance_orders,
    remove_order_limits,
)

BACK_BROKER = bt.brokers.BackBroker
REJECTED_STATUSES = (bt.Order.Margin, bt.Order.Rejected)
MAX_ORDER_SIZE = 1e300


class OrderExecutor(Executor):
    """Sizes a rebalance just before the broker fills it, when its prices are known.

    The decision is still the previous bar's; only the share counts use the fill prices, as an
    order for an amount of money does at a real broker.
    """

    broker: bt.brokers.BackBroker

    def __init__(self, context: ExecutionContext) -> None:
        super().__init__(context)
        strategy, reader = self.strategy, self.reader
        self.ledger.has_extra_rates |= self._has_slippage
        self._submitted_orders: list[tuple[int, int, int, bt.Order]] = []
        self._fills: list[tuple[int, int, float, float, float, int, bool]] = []
        self._history_length, self._last_flow = 0, 0.0
        self._cash_entries: dict[int, tuple[float, float]] = {}
        self._has_other_feeds = len(strategy.env.datas) > len(reader.feeds)
        # Without user code between the strategy and the broker, the fast paths are unobservable.
        self._owns_all_orders = (
            len(strategy.env.runningstrats) == 1
            and not self.runs_user_code
            and all(
                getattr(type(self.broker), name) is getattr(BACK_BROKER, name)
                for name in ("buy", "sell")
            )
        )
        self._observers = DeferredObservers(strategy)
        if self._owns_all_orders:
            self._observers.defer_trade_observers()
        self._assets_traded_early: set[int] = set()
        """Assets that a user's order traded on this date, on a step before the rebalance's."""
        check_margin_settings(self.broker, reader.feeds, self.config)
        install_order_limits(self.broker)
        self._frictions = self.ledger.frictions
        if self._frictions.varies_by_bar:
            install_per_bar_commissions(self.broker, reader.feeds, self._frictions)

    def allow_user_code(self) -> None:
        super().allow_user_code()
        self._owns_all_orders = False

    def start(self, runner: RuleRunner) -> None:
        super().start(runner)
        if self.reader.preloaded:
            self.resolve_fill()
            self.reader.validate_prices()

    def resolve_fill(self) -> None:
        self.ledger.fill = self.reader.resolve_fill(self.config.fill, self.broker.p.coc)

    def execute_bar(self, row: int) -> None:
        self._frictions.set_rows(row, max(row - 1, 0))  # for the strategy's own orders
        if (start := self.rule_runner.start) is None or row <= start:
            return
        self.resolve_fill()
        if addition := take_additions(self.broker):
            self.ledger.due_flow += addition
        self._execute_rebalance(row)
        self.ledger.limits = self.limits
        if self.ledger.due_flow and self.ledger.external_value:
            self._return_unpaid_withdrawal(row)

    def _return_unpaid_withdrawal(self, row: int) -> None:
        """Leave the part of a withdrawal that this strategy cannot fund to the account's others."""
        unpaid, self.ledger.due_flow = self.ledger.due_flow, 0.0
        if (equity := self.broker.getvalue() + unpaid) <= 0:
            raise SettingError(
                f"The account is empty on {format_timestamp(self.market.times[row - 1])}: a "
                f"withdrawal has left its value at {equity:,.2f}."
            )
        self.broker._cash_addition.append(unpaid)

    def _execute_rebalance(self, row: int) -> None:
        """Rebalance, and accrue on what is held between the closes, as the ledger does."""
        first_row, fills_at_close = self.rule_runner.targets.first_row, self.ledger.fill == "close"
        has_started = first_row is not None and row > first_row
        growth = self.market.cash_growth.item(row) if has_started else 1.0
        self._last_flow = financing_cost = 0.0
        if self.terms:
            self.ledger.add_scheduled_flow(row - 1, first_row)
        if not fills_at_close:
            financing_cost = self._accrue_cash(row, growth, 0.0, None)
        cash_spent, shares = self._submit_rebalance(row)
        if fills_at_close:
            financing_cost = self._accrue_cash(row, growth, cash_spent, shares)
        if financing_cost or self._last_flow:
            self._cash_entries[row] = financing_cost, self._last_flow

    def _accrue_cash(
        self, row: int, growth: float, cash_spent: float, shares: Floats | None
    ) -> float:
        """Book interest and borrow fees, and return the financing cost.

        Args:
            cash_spent, shares: The effect of orders that the broker has yet to fill.
        """
        cash = self.broker.cash - cash_spent
        if not self.config.uses_margin:
            self._credit_cash(cash * (growth - 1))
            return 0.0
        shares = self.read_shares() if shares is None else shares
        accrued_cash, financing_cost = self.ledger.accrue_cash(row, cash, growth, shares)
        self._credit_cash(accrued_cash - cash)
        return financing_cost

    def _credit_cash(self, amount: float) -> None:
        """Add `amount` to the cash at once, which `add_cash` would not do."""
        self.broker.cash += amount
        self.broker._value += amount

    @property
    def may_close_account(self) -> bool:
        may_add_cash = self.runs_user_code or self.decides_after_next
        return bool(self.terms) or may_add_cash or not self.can_precompute_account()

    def close_bar(self, row: int) -> None:
        if self.config.uses_margin:
            self._update_standing(row)
        if self.ledger.is_closed:
            payout = -self._last_flow if self.ledger.standing == DEPLETED else 0.0
            close_account(self.broker, self.reader.feeds, payout)

    def _update_standing(self, row: int) -> None:
        self.ledger.sync_account(row, *self._get_account_state(row))
        self.ledger.update_standing()

    def _submit_rebalance(self, row: int) -> tuple[float, Floats | None]:
        """Submit the orders for `row`. Return their net cost and, if any, the shares after them."""
        self._collect_fills()
        ledger, targets, user_orders = (
            self.ledger,
            self.rule_runner.targets,
            get_user_orders(self.broker),
        )
        self._owns_all_orders &= not user_orders
        traded_assets, self._assets_traded_early = self._assets_traded_early, set()
        decided_row = ledger.find_decision_row(row, targets)
        if decided_row is None and not ledger.may_trade(row - 1):
            return 0.0, None
        ledger.sync_account(row - 1, *self._get_account_state(row - 1))
        fill_row, marks = ledger.get_fill_prices(row)
        self._frictions.set_rows(fill_row, row - 1)
        if decided_row is not None:
            orders = targets.traded_targets
            ledger.set_pending_rebalance(
                decided_row, orders.weights[decided_row], marks, orders.is_whole_account
            )
        basket = Basket.from_marks(marks)
        if self._has_slippage:
            self._add_slippage(basket)
        if self.broker.p.filler is not None:
            self._cap_at_volume(basket, fill_row)
        ordered = (
            self.asset_indices.get(id(o.data))
            for o in user_orders
            if o.exectype in MARKET_ORDER_TYPES
        )
        skipped_assets = self.find_skippable_assets({*traded_assets, *ordered}, row - 1)
        basket.caps[skipped_assets] = 0.0
        sizing, flow, unit_change = ledger.settle_fill(row - 1, basket, fill_row)
        self._book_flow(flow, unit_change)
        if not skipped_assets:
            self._uninvested.append(sizing.uninvested)
        capped = (np.abs(basket.trades) == basket.caps) & (basket.caps > 0)
        if sizing.is_rebalance and capped.any():
            ledger.pending_rebalance.mark_for_repeat()
        decision = get_decision_row(ledger.pending_rebalance, sizing, row - 1)
        for asset in basket.get_submission_order():
            self._submitted_orders.append((row, asset, decision, self._submit_order(asset, basket)))
        if user_orders:
            prioritize_rebalance_orders(self.broker)
        return ledger.cash + flow - sizing.cash, ledger.shares + basket.trades

    def _book_flow(self, flow: float, unit_change: float) -> None:
        """Add `flow` to the cash, and have the account's other strategies trade for it too."""
        self._last_flow = flow
        if flow:
            self._credit_cash(flow)
            issue_units(self.broker, unit_change)
            for executor in self._get_other_executors():
                executor.ledger.mark_cash_credited(flow)

    def _get_other_executors(self) -> list[Executor]:
        executors = map(get_executor, self.strategy.env.runningstrats)
        return [executor for executor in executors if executor not in (None, self)]

    def handle_order_update(self, order: bt.Order) -> None:
        if self._owns_all_orders or CASH_NEEDED in order.info:
            return
        self.has_user_orders = True
        self.rejected += order.status in REJECTED_STATUSES
        if (asset := self.asset_indices.get(id(order.data))) is None:
            return
        reader, is_early = self.reader, not self.is_on_new_bar
        decision = max(bisect_right(reader.date_numbers, order.created.dt) - 1, 0)
        for execution in order.executed.iterpending():
            row = min(reader.row + is_early, len(reader.date_numbers) - 1)
            uses_coc = self.broker.p.coc and order.exectype == order.Market
            self._fills.append(
                (
                    row,
                    asset,
                    execution.size,
                    execution.price,
                    execution.comm,
                    decision,
                    not uses_coc,
                )
            )
            if is_early and order.exectype in MARKET_ORDER_TYPES:
                self._assets_traded_early.add(asset)

    def validate_history(self) -> None:
        if not self.reader.preloaded and len(self.market):
            self.reader.validate_prices()
            if self.costs.impact:
                check_volumes(self.market)

    def read_account(self, row: int) -> None:
        self.sync_account(row, *self._get_account_state(row))

    def stop(self) -> None:
        self._collect_fills()
        remove_order_limits(self.broker)
        release_additions(self.broker)
        restore_schemes(self.broker, self.reader.feeds)
        self._observers.populate_lines(self.reader, self.get_fills)

    def get_cash_entries(self) -> Floats:
        entries = super().get_cash_entries()
        for row, amounts in self._cash_entries.items():
            entries[row] = amounts
        return entries

    def get_fills(self) -> Fills:
        table = np.array(self._fills, float).reshape(-1, 7)
        sorted_table = table[np.lexsort((table[:, 6], table[:, 0]))]
        rows, assets, sizes, prices, fees, decisions, is_direct = sorted_table.T
        rows, assets, decisions = (column.astype(np.int64) for column in (rows, assets, decisions))
        return Fills(rows, assets, sizes, prices, fees, decisions, is_direct > 0)

    @property
    def _has_slippage(self) -> bool:
        broker_params = self.broker.p
        return bool(
            broker_params.slip_open and (broker_params.slip_perc or broker_params.slip_fixed)
        )

    def compute_slippage(self, prices: Floats) -> Floats:
        broker_params = self.broker.p
        slip: Floats = (
            prices * broker_params.slip_perc
            if broker_params.slip_perc
            else np.full(len(prices), float(broker_params.slip_fixed))
        )
        if self.market.bond is not None:
            slip[self.market.bond] = 0.0
        return slip * self._has_slippage

    def _add_slippage(self, basket: Basket) -> None:
        slip = self.compute_slippage(basket.marks)
        basket.buy_prices[:] += slip
        basket.sell_prices[:] -= slip
        for asset in filter(self._has_range, range(len(slip))):
            feed, mark = self.reader.feeds[asset], basket.marks[asset]
            buy_price = self.broker._slip_up(feed.high[0], mark)
            sell_price = self.broker._slip_down(feed.low[0], mark)
            if buy_price is None or sell_price is None:  # slip_match=False: no fill outside the bar
                basket.caps[asset] = 0.0
            else:
                basket.buy_prices[asset], basket.sell_prices[asset] = buy_price, sell_price

    def _has_range(self, asset: int) -> bool:
        """Return whether `asset` fills on this bar, whose real high and low bound slippage."""
        feed, market = self.reader.feeds[asset], self.market
        has_real_range = asset != market.bond and "high" not in get_imputed_fields(feed)
        is_priced = market.status[self.reader.row, asset] & CLOSED == 0
        is_priced = is_priced and not self.reader.is_ahead(asset)
        return (
            has_real_range
            and is_priced
            and self.ledger.fill != "close"
            and feed.high[0] >= feed.low[0]
        )

    def _cap_at_volume(self, basket: Basket, fill_row: int) -> None:
        """Cap orders at the filler's volume, so that unfilled sales leave no purchase unfunded."""
        status = self.market.status[fill_row]
        for asset in np.flatnonzero((status & CLOSED == 0) | (status & UNLISTED != 0)).tolist():
            feed = self.reader.feeds[asset]
            if not len(feed):
                continue
            if math.isnan(feed.volume[0]) and not math.isnan(feed.close[0]):
                name = self.market.assets[asset]
                raise DataError(f"The broker has a volume filler, but {name} has no volume.")
            probe_order = bt.BuyOrder(owner=self.strategy, data=feed, size=MAX_ORDER_SIZE)
            max_size = np.nan_to_num(self.broker.p.filler(probe_order, basket.marks[asset], 0))
            lot = self._frictions.lots[asset]
            basket.caps[asset] = min(basket.caps[asset], max_size // lot * lot if lot else max_size)

    def _get_account_state(self, row: int) -> tuple[Floats, float, float]:
        """Return the shares, the unreserved cash, and the value of external positions at `row`."""
        positions, cash = self.broker.positions, float(self.broker.getcash())
        shares = self.read_shares()
        if self._owns_all_orders and not self._has_other_feeds:
            return shares, cash, 0.0
        broker, external_value = self.broker, 0.0
        purchases = (
            estimate_purchase_cost(broker, o) for o in get_user_orders(broker) if o.isbuy()
        )
        reserved_cash = min(sum(purchases), max(cash, 0.0))
        reserved_cash += sum(order.info.get(CASH_NEEDED, 0.0) for order in broker.pending)
        if self._has_other_feeds:
            marks = self.market.last_closes[row]
            if self.reader.staggered:  # the broker has valued some feeds at a later date
                marks = np.array(
                    [(f in positions and positions[f].adjbase) or 0.0 for f in self.reader.feeds]
                )
            external_value = broker.getvalue() - cash - float(shares @ marks)
        return shares, cash - reserved_cash, external_value + reserved_cash

    def _submit_order(self, asset: int, basket: Basket) -> bt.Order:
        feed, size = self.reader.feeds[asset], float(basket.trades[asset])
        price = float((basket.buy_prices if size > 0 else basket.sell_prices)[asset])
        order_options: dict[str, Any] = {}
        if not self._can_use_market_order(asset):
            order_options.update(exectype=bt.Order.Historical, histnotify=True)
        if self._has_other_feeds or not self._owns_all_orders or self.config.uses_margin:
            order_options[CASH_NEEDED] = size * price + self._frictions.compute_fee(
                asset, size, price
            )
        # The check on submission would price the order wrongly under cheat-on-open. The broker
        # still refuses any order that it cannot pay for when it fills.
        if self._owns_all_orders and "exectype" not in order_options:
            order = create_market_order(self.strategy, feed, size, price)
            order.addinfo(**order_options)
            self.broker._ocoize(order, None)
            self.broker.submit(order, check=False)
        else:
            submit = self.strategy.buy if size > 0 else self.strategy.sell
            arguments = {"data": feed, "size": abs(size), "price": price, **order_options}
            order = cast(bt.Order, submit(_checksubmit=False, **arguments))
        self._backdate_order(order, asset)
        self.broker.orders.append(order)
        return order

    def _backdate_order(self, order: bt.Order, asset: int) -> None:
        """Date `order` at its deciding bar, although it is created just before it fills."""
        row = self.reader.row - 1
        order.created.dt = self.reader.date_numbers[row]
        order.created.pclose = self.market.last_closes.item(row, asset)

    def _can_use_market_order(self, asset: int) -> bool:
        """Return whether a market order would fill at the ledger's price, not a stale one."""
        fill, uses_coc = self.ledger.fill, bool(self.broker.p.coc)
        if self.reader.staggered or (self._has_slippage and not self._has_range(asset)):
            return False
        if fill != "open" or uses_coc:
            return fill == "close" and uses_coc
        feed, market, row = self.reader.feeds[asset], self.market, self.reader.row
        # On the last bar of a resampled feed, the tick is still that of the bar before.
        broker_open = getattr(feed, "tick_open", None) or feed.open[0]
        return bool(
            market.status.item(row, asset) & CLOSED == 0
            and broker_open == market.opens.item(row, asset)
        )

    def _collect_fills(self) -> None:
        for row, asset, decision, order in self._submitted_orders:
            execution = order.executed
            if execution.size:
                self._fills.append(
                    (row, asset, execution.size, execution.price, execution.comm, decision, False)
                )
            self.rejected += order.status in REJECTED_STATUSES
            if order.alive():
                self.broker.cancel(order)
            if self._owns_all_orders and execution.size and not execution.psize:
                del self.broker.positions[order.data]  # or the broker values it on every bar
        if self._owns_all_orders and self._submitted_orders:
            # Keep each order once, not once a status: the garbage collector traverses them.
            history = self.strategy._orders
            history[self._history_length :] = [order for *_, order in self._submitted_orders]
            self._history_length = len(history)
        self._submitted_orders.clear()
