"""The backend of a paper account that is filled locally, by the backtest ledger."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from ..compiled import Floats
from ..core.booking import EQUITY, FINANCING, FLOW, UNIT_CHANGE
from ..core.config import DEFAULT_CONFIG, RunConfig
from ..core.ledger import Ledger, resolve_fill
from ..core.market_data import MarketData
from ..core.prices import format_timestamp
from ..core.settlement import DEPLETED, MARGIN_CALL
from ..core.targets import Targets
from ..core.trade_limits import uses_margin
from ..errors import SettingError
from ..feeds.holdings import Holdings
from .account import AccountError, AccountStore
from .account_operations import check_not_closed
from .backend import Backend, Session
from .inputs import StepInputs, StepOptions
from .pending_rebalance import estimate_orders, restore_ledger, store_pending_rebalance
from .records import EquityRecord, Event, Order, State, Step
from .replay import Replay
from .restatement import restate_records
from .revisions import (
    Revisions,
    check_final,
    check_not_stale,
    find_last_processed_row,
    find_revisions,
    find_row_index,
    format_newest_bar,
    is_split,
    make_missing_price_error,
    store_last_closes,
)
from .settings import Settings


@dataclass(frozen=True)
class LocalBackend(Backend):
    """The configuration of a local account. `LocalBroker` documents the fields."""

    cash: float | None = None
    holdings: Holdings | None = None
    fills_at_close: bool = False
    calendar: str | None = None

    kind = "local"

    def resolve_trading(self, inputs: StepInputs, account: AccountStore) -> tuple[MarketData, str]:
        state, fill, has_opens = account.read_state(), inputs.fill, inputs.market.has_field("open")
        # On prices without opens, an existing account keeps its stored fill.
        if state and not (fill or self.fills_at_close or has_opens):
            fill = None if state.settings["fill"] == "open" else state.settings["fill"]
        fill = resolve_fill(fill, has_opens, self.fills_at_close or inputs.assumes_close_fill)
        if inputs.costs.custom_schemes:
            raise SettingError(
                f"LocalBroker cannot price the commission class {inputs.costs.custom_schemes[0]}. "
                "Use setcommission, or one of the schemes in btfolio.brokers."
            )
        if state and format_newest_bar(inputs.market) != state.newest:
            check_not_closed(state)
        if self.holdings:
            self.holdings.check_margin(inputs.limits.allow_short, uses_margin(inputs.limits))
        if (flows := inputs.terms.cash_flows) is not None:
            market = inputs.market
            row = len(market) - 1 if state is None else find_row_index(market, state.opened)
            flows.check_dates(market.times[: len(market)], row, has_ended=False)
        if state and self.holdings and self.holdings.to_dict() != state.initial_holdings:
            raise AccountError(
                "The account was not opened from these holdings, and only a new one can be. Leave "
                "them out, or start another account."
            )
        if state and self.cash not in (None, state.starting_cash):
            raise AccountError(
                f"The account was opened with {state.starting_cash:,.2f} in cash, which cannot "
                "change. Leave the cash setting out, and use `paper deposit` or `paper withdraw`."
            )
        return inputs.market, fill

    def fund_account(self, state: State, market: MarketData) -> None:
        if (holdings := self.holdings) is None:
            config = DEFAULT_CONFIG if self.cash is None else RunConfig(cash=self.cash)
            state.starting_cash = state.cash = float(config.cash)
            return
        shares, row = holdings.get_shares(market.assets), len(market) - 1
        if market.with_share_ratios:
            shares = shares / market.share_ratios[row]
        for asset in np.flatnonzero((shares != 0) & (market.last_closes[row] == 0)):
            raise make_missing_price_error(market.assets[asset], state.opened)
        for holding, quantity in zip(
            state.get_holdings(market.assets), shares.tolist(), strict=True
        ):
            holding.shares = quantity
        state.cash, state.initial_holdings = holdings.cash, holdings.to_dict()
        state.starting_cash = state.cash + float(shares @ market.last_closes[row])
        if state.starting_cash <= 0:
            value = f"{state.starting_cash:,.10g}"
            raise SettingError(
                f"{holdings.source} has a total value of {value}. Add a row of cash."
            )

    def open_session(
        self,
        inputs: StepInputs,
        options: StepOptions,
        replay: Replay,
        account: AccountStore,
        state: State,
        step: Step,
    ) -> nullcontext[LocalSession]:
        return nullcontext(
            LocalSession(inputs, options, replay, account, state, step, self.calendar)
        )

    def preview_records(
        self, inputs: StepInputs, replay: Replay, account: AccountStore
    ) -> list[EquityRecord]:
        """Return the stored records, and those of the new bars after the stored decision's fill."""
        if (state := account.read_state()) is None:
            return []
        row = find_last_processed_row(inputs.market, state)
        step = Step(state.newest, new_bars=len(inputs.market) - 1 - row)
        session = LocalSession(inputs, StepOptions(), replay, account, state, step, self.calendar)
        records = session.apply_revisions(find_revisions(inputs.market, state.holdings))
        if step.new_bars:
            records += session.settle_decision(row, records)
        return account.read_equity_records() + records


@dataclass
class LocalSession(Session):
    calendar: str | None

    def get_settings(self) -> Settings:
        return {"broker": "local", "fill": self.replay.ledger.fill}

    def check_calendar(self) -> None:
        check_final(self.market, self.calendar)
        if not (self.step.new_bars or self.options.allow_missing):
            check_not_stale(self.market, self.state)

    def settle_and_order(self, last_processed_row: int, revisions: Revisions) -> None:
        state, step, account, replay = self.state, self.step, self.account, self.replay
        estimated_orders = [order for order in account.read_orders(state.newest) if order.is_open]
        records = self.apply_revisions(revisions)
        if step.new_bars:
            if replay.runner.rule.applies_schedule and replay.runner.uses_fill_targets:
                replay.decide(account, records)  # revalue the sleeves at the new prices
            records += self.settle_decision(last_processed_row, records)
            replay.decide(account, records)
            replay.store_newest_decision(state, step)
        else:
            replay.store_late_decision(account, records, state, step)
        closes = self.market.last_closes[self.newest_row].tolist()
        for holding, close in zip(state.get_holdings(self.market.assets), closes, strict=True):
            holding.price = close
        store_last_closes(self.market, state)
        step.orders = estimate_orders(replay.ledger, state)
        if state != account.read_state() or sorted(step.orders) != estimated_orders:
            account.save(state, step.fills + step.orders, records, removed=estimated_orders)

    def apply_revisions(self, revisions: Revisions) -> list[EquityRecord]:
        """Rescale share counts to the revised prices, and return the restated equity records."""
        revised = {}
        for asset, (name, holding) in enumerate(
            zip(self.market.assets, self.state.get_holdings(self.market.assets), strict=True)
        ):
            revision = revisions[name]
            if not (revision.is_uniform or revision.is_inconsistent):
                revised[asset] = revision
                continue
            old_shares, holding.shares = holding.shares, holding.shares * revision.factor
            if old_shares and abs(revision.factor - 1) > revision.rounding:
                cause = "split" if is_split(revision.factor) else "dividend"
                text = (
                    f"The prices of {name} were adjusted as for a {cause}, so its "
                    f"{old_shares:,.6g} shares are now {holding.shares:,.6g}."
                )
                self.account.record_event(self.step, "rescaled", text, name, revision.factor)
        if not revised:
            return []
        fill = self.replay.ledger.fill
        return restate_records(revised, self.market, fill, self.account, self.state, self.step)

    def _sell_dropped_assets(self) -> None:
        """Liquidate holdings absent from `market.assets` at their last price, without fees."""
        state = self.state
        for name in sorted(state.holdings.keys() - set(self.market.assets)):
            holding, bar = state.holdings.pop(name), state.newest
            state.cash += holding.shares * holding.price
            if sold := -holding.shares:
                self.step.fills.append(
                    Order(bar, name, sold, "filled", sold, holding.price, 0.0, bar)
                )
                self._record_delisting(name, abs(holding.shares) * holding.price)

    def _record_delisting(self, asset: str, value: float) -> None:
        """Record the `value` of a position liquidated without a known delisting return."""
        text = f"{asset} was cashed out at its last price."
        self.account.record_event(self.step, "delisted", text, asset, value)

    def settle_decision(
        self, last_processed_row: int, restated_records: list[EquityRecord]
    ) -> list[EquityRecord]:
        """Fill the stored decision on the next bar, hold, and return the new equity records."""
        state, market, fill = self.state, self.market, self.replay.ledger.fill
        self._sell_dropped_assets()
        shares = state.get_shares(market.assets)
        if last_processed_row == self.newest_row:
            return [self._build_record(self.newest_row, state.starting_cash, shares, state.cash)]
        targets = self._build_stored_targets(last_processed_row)
        ledger = restore_ledger(self.replay.ledger, state, last_processed_row, shares, state.cash)
        ledger.fill, records = fill, []
        if state.credited:  # the fill books it, so the last close must not include it
            last_record = [*self.account.read_equity_records(state.newest), *restated_records][-1]
            records.append(last_record.with_deposit(-state.credited))
            state.deposits -= state.credited
        ledger.due_flow += self._take_late_flows(last_processed_row)
        for row in range(last_processed_row + 1, len(market)):
            ledger.book_targets(targets, row)
            records.append(self._record_bar(ledger, row))
        holdings, state.cash = state.get_holdings(market.assets), ledger.cash
        for holding, quantity in zip(holdings, ledger.shares.tolist(), strict=True):
            holding.shares = quantity
        state.cash_moved = ledger.cash < -0.005 and not uses_margin(ledger.limits)
        state.withdrawal = 0.0 - ledger.due_flow
        store_pending_rebalance(ledger, state, self.newest_row)
        fills = (column.tolist() for column in ledger.get_fills()[:5])
        for row, asset, quantity, price, fee in zip(*fills, strict=True):
            order_date, booking_date = (
                format_timestamp(market.times[row - 1]),
                format_timestamp(market.times[row]),
            )
            name, fill_date = market.assets[asset], order_date if fill == "close" else booking_date
            self.step.fills.append(
                Order(order_date, name, quantity, "filled", quantity, price, fee, fill_date)
            )
            if market.delisting_return is None and market.find_delistings(row - 1, row)[0, asset]:
                self._record_delisting(name, abs(quantity) * price)
        return records

    def _get_target_weights(self) -> Floats:
        return self.state.get_target_weights(self.market.assets, self.inputs.limits)

    def _build_record(self, row: int, equity: float, shares: Floats, cash: float) -> EquityRecord:
        return EquityRecord.from_shares(
            self.market, row, shares, equity=equity, cash=cash, deposits=self.state.deposits
        )

    def _build_stored_targets(self, row: int) -> Targets:
        """Return targets whose only decision is the stored one, made at `row`."""
        opening_row = find_row_index(self.market, self.state.opened)
        targets = Targets.make_empty(len(self.market), self.market.asset_count, opening_row)
        targets.weights[row] = self._get_target_weights()
        targets.rebalance[row] = self.state.stage != "done"
        fill_targets = None if self.state.paused else self.replay.runner.targets.fill_targets
        if fill_targets is not None and (fill_targets.first_row or 0) <= row < len(fill_targets):
            targets.weights[row], targets.is_whole_account = fill_targets.weights[row], True
        return targets

    def _take_late_flows(self, last_processed_row: int) -> float:
        """Return the net amount that `cash_flows` has gained on dates that were already booked."""
        if (flows := self.inputs.terms.cash_flows) is None:
            self.state.dated_flows = 0.0
            return 0.0
        times = self.market.times
        booked = flows.sum_until(times[last_processed_row - 1]) if last_processed_row else 0.0
        late_amount = booked - self.state.dated_flows
        self.state.dated_flows = flows.sum_until(times[self.newest_row - 1])
        if not len(flows.dates) or abs(late_amount) < 0.005:
            return 0.0
        self.step.add_alert(
            f"The past rows of cash_flows changed by {late_amount:+,.2f}, which is booked now."
        )
        return late_amount

    def _record_bar(self, ledger: Ledger, row: int) -> EquityRecord:
        """Return the record of `row`, which `ledger` has just booked, and store its events."""
        state, date = self.state, format_timestamp(self.market.times[row])
        equity, flow, unit_change, financing = ledger.journal[
            row, [EQUITY, FLOW, UNIT_CHANGE, FINANCING]
        ].tolist()
        state.deposits += flow
        events, amount, state.credited = [], flow - state.credited, 0.0
        if abs(amount) >= 0.005:  # the owner's own flow has its event already
            kind, verb = ("deposit", "deposited") if amount > 0 else ("withdrawal", "withdrawn")
            events.append(Event(date, kind, f"{abs(amount):,.2f} was {verb}.", amount=amount))
        if ledger.standing == MARGIN_CALL:
            text = f"The close of {date} is a margin call. The next fill reduces the positions."
            events.append(Event(date, "margin call", text))
        elif ledger.is_closed and not state.closure:
            state.closure = "depleted" if ledger.standing == DEPLETED else "bankrupt"
            events.append(Event(date, state.closure, f"The account is {state.closure} on {date}."))
        for event in events:
            self.account.add_event(event)
            self.step.notes.append(event.text)
            self.step.needs_attention |= event.amount is None
        record = self._build_record(row, equity, ledger.shares, ledger.cash)
        return record._replace(flow=flow, unit_change=unit_change, financing=financing)
