"""A step at a venue: end earlier orders, reconcile, decide, sell, and then buy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np

from ...compiled import Floats
from ...core.financing import reject_terms
from ...core.ledger import resolve_fill
from ...core.live_trading import reject_simulated_effects
from ...core.market_data import CLOSED, MUST_SELL, MarketData
from ...core.pending_rebalance import DEFERRED
from ...errors import SettingError
from ..account import AccountError, AccountStore, Ratios
from ..backend import Backend, Session
from ..clock import Clock
from ..implementation_shortfall import add_backtest_prices
from ..inputs import StepInputs, StepOptions
from ..pending_rebalance import restore_ledger, store_pending_rebalance
from ..records import EquityRecord, Order, State, Step
from ..replay import Replay
from ..revisions import Revisions, format_newest_bar
from ..settings import Settings
from . import near_close
from .order_log import OrderLog
from .reconciliation import Reconciler
from .sizing import Stage, fetch_instruments, size_stage
from .symbols import Symbols, assign_symbols, format_with_reasons, resolve_symbols
from .venue import TOO_LATE, Instrument, Quote, Venue


@dataclass(frozen=True)
class VenueBackend(Backend):
    """The configuration of an account at a venue. `VenueBroker` documents the last three fields."""

    venue_class: type[Venue]
    address: Mapping[str, Any]
    symbols: Mapping[str, str]
    bond_fund: str | None
    wait: float

    @property
    def kind(self) -> str:
        return self.venue_class.kind

    def resolve_trading(self, inputs: StepInputs, account: AccountStore) -> tuple[MarketData, str]:
        reject_terms(inputs.terms, inputs.limits, f"an account at {self.venue_class.name}")
        history = inputs.market
        if inputs.fill not in (None, "close"):
            raise SettingError(
                "A broker fills orders at its own prices, so leave out fill, or give close to "
                "trade shortly before the market closes."
            )
        reject_simulated_effects(history.cash_rate, inputs.costs.impact, history.delisting_return)
        if inputs.fill is None:
            return history, resolve_fill(None, history.has_field("open"))
        near_close.validate_quote_support(inputs)
        quotes = account.read_quotes()
        return near_close.apply_stored_quotes(history, quotes, inputs.rule.needs), "close"

    def fund_account(self, state: State, market: MarketData) -> None:
        symbols = self._resolve_symbols(market).values()
        with self.venue_class.connect(self.address, order_prefix="") as venue:
            snapshot = venue.get_snapshot()
        closes = dict(zip(symbols, market.last_closes[len(market) - 1].tolist(), strict=True))
        state.starting_cash = state.cash = snapshot.cash + sum(
            position.shares * (position.price or closes[symbol])
            for symbol, position in snapshot.positions.items()
            if symbol in closes
        )
        if state.cash <= 0:
            raise AccountError(
                f"The account at {venue.name} has no cash to trade with. Free some, or reset it."
            )

    @contextmanager
    def open_session(
        self,
        inputs: StepInputs,
        options: StepOptions,
        replay: Replay,
        account: AccountStore,
        state: State,
        step: Step,
    ) -> Iterator[VenueSession]:
        symbols = self._resolve_symbols(inputs.market)
        state.order_prefix, state.address = state.order_prefix or uuid4().hex[:12], {**self.address}
        order_prefix = "" if options.dry_run else state.order_prefix
        with self.venue_class.connect(self.address, order_prefix) as venue:
            connection = venue, venue.get_account_id(), venue.get_clock(), symbols, self.wait
            session = VenueSession(inputs, options, replay, account, state, step, *connection)
            assign_symbols(state, symbols, venue)
            if session.is_near_close and state.newest > format_newest_bar(replay.market):
                session.add_provisional_bar(state.newest, account.read_quotes()[state.newest])
            yield session

    def _resolve_symbols(self, market: MarketData) -> Symbols:
        return resolve_symbols(market, self.venue_class, self.symbols, self.bond_fund)


@dataclass
class VenueSession(Session):
    """Executes a rebalance in saved stages, so that any later step can resume it."""

    venue: Venue
    account_id: str
    clock: Clock
    symbols: Symbols
    timeout_seconds: float

    def __post_init__(self) -> None:
        self.is_near_close, self._is_new = self.inputs.fill == "close", self.state.is_new
        self._decides_on_quotes = False
        self._log = OrderLog(self.venue, self.account, self.state, self.step, self._estimate_fee)

    def get_settings(self) -> Settings:
        custom_symbols = {
            name: symbol
            for name, symbol in self.symbols.items()
            if symbol not in (None, self.venue.to_symbol(name))
        }
        return {
            "broker": self.venue.kind,
            f"{self.venue.name} account": self.account_id,
            "symbols": custom_symbols,
            "fill": self.inputs.fill,
        }

    def check_calendar(self) -> None:
        bar, clock = format_newest_bar(self.inputs.market), self.clock
        if bar < clock.last_published:
            raise AccountError(
                f"The prices are stale: they end on {bar}, but the market has since traded on "
                f"{clock.last_published}. Update them and step again."
            )
        if bar > clock.last_closed:
            raise AccountError(
                f"The newest bar, {bar}, is not a finished trading day. Give daily bars that end "
                f"on {clock.last_closed}."
            )

    def add_provisional_bar(self, date: str, ratios: Ratios) -> None:
        near_close.add_bar(self.market, self.inputs.market, date, ratios, self.inputs.rule.needs)
        self.step.date = date

    def settle_and_order(self, last_processed_row: int, revisions: Revisions) -> None:
        state, step, clock, log = self.state, self.step, self.clock, self._log
        history, account = self.inputs.market, self.account
        reconciler = Reconciler(
            self.venue, clock, history, revisions, self.options, account, state, step
        )
        log.refresh_orders()
        if self._is_new:
            reconciler.reconcile_positions([], is_opening=True)
        is_active = not self.is_near_close or self._enter_decision_window()
        if log.open_orders and not self.options.dry_run:
            if step.new_bars or self._decides_on_quotes or not is_active:
                log.cancel_orders(abandon=self.options.accept_changes)
            else:
                self._send_orders()
        if is_active and not log.open_orders:
            self._run_rebalance(reconciler, last_processed_row)
        fill = self.replay.ledger.fill
        if priced_orders := add_backtest_prices(account, history, fill, last_processed_row):
            account.save(state, priced_orders)
        step.fills, step.orders = log.ended_orders, log.open_orders or step.orders
        if log.open_orders and not self.options.dry_run:
            step.notes.append("Orders are still open. Nothing more is sent until they have ended.")
        if (errors := self.venue.quote_errors) and not self._decides_on_quotes:
            step.notes.append(
                f"{self.venue.name} has no quote for {format_with_reasons(errors, errors)}, so the "
                "last close is used."
            )
        is_interrupted = is_active and state.stage != "done" and not self._may_send()
        if is_interrupted or any(order.reason == TOO_LATE for order in log.ended_orders):
            step.add_alert(f"The market closed before the rebalance of {clock.today} was complete.")

    def _enter_decision_window(self) -> bool:
        """Return whether a near-close account may trade now, and report the reason if not.

        New finished bars alone do not trigger trading.
        """
        state, step, clock = self.state, self.step, self.clock
        if self._is_new:
            self._store_newest_decision(records := [self._build_newest_record()])
            state.stage, state.forces_rebalance, state.compared_from = "done", True, ""
            self.account.save(state, records=records)
        is_today = state.newest == clock.today
        self._decides_on_quotes = not is_today and near_close.is_in_decision_window(clock)
        if self._decides_on_quotes or (is_today and clock.is_open):
            step.new_bars *= not self._is_new
            return True
        step.new_bars, step.date = 0, state.newest
        near_close.report_skipped_step(clock, self.account, step, self._is_new)
        return False

    def _run_rebalance(self, reconciler: Reconciler, last_processed_row: int) -> None:
        state, step, log = self.state, self.step, self._log
        if not self._is_new:
            reconciler.reconcile_positions(
                log.ended_orders, decides_on_quotes=self._decides_on_quotes
            )
        if self._decides_on_quotes:
            self._add_quoted_bar(reconciler.quotes)
        incomplete_date = state.newest if step.new_bars and state.stage != "done" else None
        records = []
        if step.new_bars:
            state.forces_rebalance = state.forces_rebalance or incomplete_date is not None
            records.append(self._build_newest_record())
            self._advance_pending_rebalance(last_processed_row)
            self._store_newest_decision(records)
            if state.stage == "done" and self._has_pending_trades():
                state.stage = "complete"
        elif state.stage == "done" and not (self.is_near_close or log.ordered_assets):
            self.replay.store_late_decision(self.account, [], state, step)
        # An unknown symbol must open no account, so the orders are sized before anything is saved.
        stage = self._size_stage(reconciler.free_cash)
        if records or state != self.account.read_state():
            self.account.save(state, records=records)
        if self.options.dry_run:
            step.orders = stage.orders if stage else []
            return
        while stage:
            sales = [order for order in stage.orders if order.shares < 0]
            if sales and not self.clock.is_open:
                self._defer_orders(stage.orders, incomplete_date)
                break
            if not self._may_send():
                break
            state.stage = "buy" if stage.defers_purchases else "done"
            store_pending_rebalance(stage.ledger, state, self.newest_row)
            state.cash_moved, ended_count = False, len(log.ended_orders)
            log.plan_orders(sales or stage.orders)
            self._send_orders()
            if log.open_orders or not stage.orders:
                break
            reconciler.reconcile_positions(log.ended_orders[ended_count:])
            self.account.save(state)
            stage = self._size_stage(reconciler.free_cash)

    def _add_quoted_bar(self, quotes: Mapping[str, Quote]) -> None:
        """Add today's provisional bar from `quotes`, and queue their ratios for later replays."""
        history, clock = self.inputs.market, self.clock
        ratios, stale_assets = near_close.compute_quote_ratios(
            history, self.state.get_holdings(history.assets), quotes, clock, self.inputs.bond_rate
        )
        if stale_assets:
            text = near_close.describe_stale_quotes(self.venue, self.symbols, stale_assets)
            if not (self.options.allow_missing and ratios):
                raise near_close.make_stale_quote_error(text, has_other_quotes=bool(ratios))
            self.step.notes.append(f"{text}, so only the other assets are traded.")
        self.add_provisional_bar(clock.today, ratios)
        self.account.add_quotes(clock.today, ratios)
        self.step.new_bars += 1

    def _store_newest_decision(self, new_records: list[EquityRecord]) -> None:
        self.replay.decide(self.account, new_records)
        self.replay.store_newest_decision(self.state, self.step)

    def _size_stage(self, free_cash: float) -> Stage | None:
        """Return the next stage of the rebalance, or None if the rebalance is done."""
        if self.state.stage == "done":
            return None
        return size_stage(
            self.replay.ledger,
            self.state,
            self._instruments,
            self._log.ordered_assets,
            free_cash,
            self.venue.price_buffer,
        )

    @cached_property
    def _instruments(self) -> dict[str, Instrument]:
        return fetch_instruments(
            self.venue, self.market, self.state, self.step, self.options.allow_missing
        )

    def _build_newest_record(self) -> EquityRecord:
        state, market, row = self.state, self.market, self.newest_row
        shares = self._get_shares_in_data_units()
        if (bond := market.bond) is not None:
            shares[bond] *= (
                state.holdings[market.assets[bond]].price / market.last_closes[row, bond]
            )
        return EquityRecord.from_shares(
            market, row, shares, equity=state.equity, cash=state.cash, deposits=state.deposits
        )

    def _get_shares_in_data_units(self) -> Floats:
        """Return share counts in the units of the price data, whose closes value the positions."""
        holdings = self.state.get_holdings(self.market.assets)
        return np.array([holding.shares * holding.quote_ratio for holding in holdings])

    def _advance_pending_rebalance(self, last_processed_row: int) -> None:
        """Advance the pending rebalance to the newest bar. Buy-and-hold adopts the actual fills."""
        state, shares = self.state, self._get_shares_in_data_units()
        ledger = restore_ledger(self.replay.ledger, state, last_processed_row, shares, state.cash)
        order = ledger.pending_rebalance
        if order.buy_and_hold and not (self.state.forces_rebalance or order.asset_states.any()):
            order.weights[:] = np.where(order.weights > 0, shares * order.marks, 0.0)
        store_pending_rebalance(ledger, self.state, self.newest_row)

    def _has_pending_trades(self) -> bool:
        """Return whether cash moved, a deferred asset has a price, or a removed one can be sold."""
        state, shares = self.state, self.state.get_shares(self.market.assets)
        order = restore_ledger(
            self.replay.ledger, state, self.newest_row, shares, state.cash
        ).pending_rebalance
        status = self.market.status[self.newest_row]
        pending_mask = (order.asset_states == DEFERRED) | ((status & MUST_SELL != 0) & (shares > 0))
        removed = state.holdings.keys() - set(self.market.assets)
        return bool(state.cash_moved or removed or (pending_mask & (status & CLOSED == 0)).any())

    def _defer_orders(self, orders: list[Order], incomplete_date: str | None) -> None:
        """Defer `orders` until the market opens; no step would reinvest queued sales' proceeds."""
        hint = (
            "Sales must fill before purchases are sent, so step while the market is open: next at "
            f"{self.clock.current_or_next_session.open:%Y-%m-%d %H:%M} in New York."
        )
        if incomplete_date:
            raise AccountError(f"The rebalance of {incomplete_date} was never completed. {hint}")
        self.step.orders = orders
        self.step.notes.append(f"The market is closed and nothing was sent. {hint}")

    def _get_seconds_to_cutoff(self) -> float:
        """Return the seconds until the cutoff for orders that can still trade today."""
        deadline = self.clock.current_or_next_session.close - near_close.ORDER_CUTOFF
        return (deadline - self.venue.get_clock().now).total_seconds()

    def _may_send(self) -> bool:
        return not self.is_near_close or self._get_seconds_to_cutoff() > 0

    def _send_orders(self) -> None:
        self._log.send_orders(self._may_send)
        seconds = self.timeout_seconds if self.clock.is_open else 0
        self._log.wait_for_orders(
            min(seconds, self._get_seconds_to_cutoff() / 2) if self.is_near_close else seconds
        )

    def _estimate_fee(self, asset: str, shares: float, price: float) -> float:
        assets = self.market.assets
        return (
            self.inputs.costs.fee_schedules[assets.index(asset)].compute_fee(shares, price)
            if asset in assets
            else 0.0
        )
