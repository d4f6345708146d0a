"""Reconciliation of a venue's positions and quotes with the account file and the price data."""

from collections.abc import Sequence
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np

from ...core.market_data import MarketData
from ...core.price_checks import is_large_jump
from ...feeds.adjustment.jumps import infer_split_ratio
from ..account import AccountError, AccountStore
from ..clock import Clock
from ..inputs import StepOptions
from ..jumps import ADJUSTED_OPTION, Jump, estimate_recent_volatility, filter_unconfirmed_jumps
from ..records import Holding, Order, State, Step
from ..revisions import Revisions, is_split, store_last_closes
from ..settings import ACCEPT_CHANGES_OPTION
from .venue import RETRY_HINT, Position, Quote, Snapshot, Venue, VenueError

SHARE_TOLERANCE = 1e-6
SPLIT_TOLERANCE = 0.02  # a fraction of a share may be paid out
MIN_CASH_FLOW_FRACTION = 1e-3  # a smaller cash difference, as a fraction of equity, is a fee
MAX_SNAPSHOT_ATTEMPTS = 3


class PositionCheck(NamedTuple):
    """One holding as reported by the venue, compared with the account's records."""

    shares: float
    price: float
    quote_ratio: float
    split: float
    """New shares per old share since the last snapshot; 1 without a split."""
    expected_shares: float
    """The shares that the account should have, after any split."""
    is_explained: bool


class Reconciler:
    """Adopts the venue's cash and positions if the account's records explain them.

    A split can appear in the prices, the quotes and the position on three different days, or never
    in the position. The quotes determine its date; the other two only determine its ratio.
    """

    free_cash: float
    """Cash available without margin and not reserved for an open order in another asset."""

    def __init__(
        self,
        venue: Venue,
        clock: Clock,
        history: MarketData,
        revisions: Revisions,
        options: StepOptions,
        account: AccountStore,
        state: State,
        step: Step,
    ) -> None:
        self._venue, self._clock, self._history, self._revisions = venue, clock, history, revisions
        self._options, self._account, self._state, self._step = options, account, state, step
        closes = history.last_closes[len(history) - 1].tolist()
        self._closes: dict[str, float] = dict(zip(history.assets, closes, strict=True))
        self._is_first_snapshot = True

    @cached_property
    def quotes(self) -> dict[str, Quote]:
        """Quotes by symbol, excluding those older than the latest session."""
        quotes, clock = self._venue.get_quotes(self._list_symbols()), self._clock
        since = clock.today if clock.is_open else clock.last_closed
        zone = clock.now.tzinfo
        return {s: q for s, q in quotes.items() if str(q.time.astimezone(zone).date()) >= since}

    def reconcile_positions(
        self, fills: Sequence[Order], is_opening: bool = False, decides_on_quotes: bool = False
    ) -> None:
        """Check and adopt the venue's positions and cash, given the `fills` since the last call.

        The strategy must have no open orders.

        Args:
            is_opening: Adopt the positions and cash unchecked, for a new account.
            decides_on_quotes: Check every quote for a jump, and not only those that just moved.
        """
        state = self._state
        for attempt in range(MAX_SNAPSHOT_ATTEMPTS):
            self._venue.sleep(attempt)  # positions and cash can briefly lag a fill
            snapshot = self._read_snapshot()
            checks = {name: self._check_position(name, snapshot, fills) for name in state.holdings}
            mismatches = [
                self._describe_mismatch(n, check)
                for n, check in checks.items()
                if not check.is_explained
            ]
            cash_moved = abs(snapshot.cash - state.cash) > MIN_CASH_FLOW_FRACTION * state.equity
            if is_opening or not (mismatches or cash_moved):
                break
        if self._is_first_snapshot:
            self._check_quotes(checks, decides_on_quotes)
        if mismatches and not (is_opening or self._options.accept_changes):
            raise AccountError(
                f"Positions do not reconcile: {'; '.join(mismatches)}. Correct them at "
                f"{self._venue.name}, or adopt its positions by passing {ACCEPT_CHANGES_OPTION} "
                "once."
            )
        if cash_moved and not self._is_first_snapshot:
            raise VenueError(
                f"{self._venue.name} shows {snapshot.cash:,.2f} in cash, but the fills should have "
                f"left {state.cash:,.2f}. {RETRY_HINT}"
            )
        if not is_opening:
            self._book_differences(snapshot, checks, mismatches)
        self._adopt_snapshot(snapshot, checks)

    def _list_symbols(self) -> list[str]:
        return [holding.symbol for holding in self._state.holdings.values() if holding.symbol]

    def _read_snapshot(self) -> Snapshot:
        snapshot, symbols, name = (
            self._venue.get_snapshot(),
            set(self._list_symbols()),
            self._venue.name,
        )
        reference_prefix = f"{self._state.order_prefix}-"  # an open order with it was abandoned
        for order in snapshot.open_orders:
            if order.symbol in symbols and not order.reference.startswith(reference_prefix):
                raise AccountError(
                    f"{name} has an open order in {order.symbol} that is not from this account. "
                    "Cancel it or let it end, then step again."
                )
        for symbol, position in snapshot.positions.items():
            if symbol in symbols and position.shares < 0:
                raise AccountError(f"{name} is short {symbol}. Close that position and step again.")
        return snapshot

    def _check_position(
        self, name: str, snapshot: Snapshot, fills: Sequence[Order]
    ) -> PositionCheck:
        holding = self._state.holdings[name]
        shares, price = snapshot.positions.get(holding.symbol or "", Position(0.0, None))
        price = price or (quote.price if (quote := self.quotes.get(holding.symbol or "")) else None)
        factor = self._revisions[name].factor if name in self._revisions else 1.0
        ratio = holding.quote_ratio * (factor if is_split(factor) else 1.0)
        if price is None:
            price, ratio, split = self._closes.get(name, holding.price), 1.0, ratio
        else:
            split = self._detect_split(name, holding, shares, price, ratio)
            ratio = ratio / split if is_split(ratio / split) else 1.0
        # Fills near the current price are already in post-split shares.
        post_split_fills = sum(
            fill.filled
            for fill in fills
            if fill.asset == name and _is_closer((fill.price or price) / price, 1.0, split)
        )
        expected = (holding.shares - post_split_fills) * split + post_split_fills
        tolerance = (
            SPLIT_TOLERANCE * expected + (shares % 1 == 0) if split != 1 else SHARE_TOLERANCE
        )
        is_late = (
            holding.withheld and abs((shares - expected) / holding.withheld - 1) < SPLIT_TOLERANCE
        )
        is_unchanged = abs(shares - holding.shares) <= SHARE_TOLERANCE
        is_explained = abs(shares - expected) <= tolerance or is_unchanged or bool(is_late)
        return PositionCheck(shares, price, ratio, split, expected, is_explained)

    def _detect_split(
        self, name: str, holding: Holding, shares: float, price: float, ratio: float
    ) -> float:
        """Return the split ratio that explains the quote's move beyond the asset's return, or 1."""
        if not (holding.price and self._is_first_snapshot):
            return 1.0
        move = price / holding.price / self._get_price_relative(name)
        if not (is_split(move**2) or is_split(ratio)):
            return 1.0
        candidates = [self._listed_splits.get(holding.symbol or "", 1.0), _round_split_ratio(ratio)]
        if holding.shares and shares:
            share_ratio = _round_split_ratio(
                shares / holding.shares, 1 / shares if shares % 1 == 0 else 0.0
            )
            candidates += [] if is_split(move * share_ratio) else [share_ratio]
        return next(
            (
                candidate
                for candidate in candidates
                if is_split(candidate) and _is_closer(1 / move, candidate, 1.0)
            ),
            1.0,
        )

    def _get_price_relative(self, name: str) -> float:
        """Return the price relative of asset `name` since the last snapshot, in current prices."""
        history, revision = self._history, self._revisions.get(name)
        if revision is None or not len(revision.rows):
            return 1.0
        return float(
            self._closes[name] / history.last_closes[revision.rows[-1], history.assets.index(name)]
        )

    @cached_property
    def _listed_splits(self) -> dict[str, float]:
        return self._venue.get_splits(self._list_symbols(), self._state.newest, self._clock.today)

    def _check_quotes(self, checks: dict[str, PositionCheck], decides_on_quotes: bool) -> None:
        history, jumps = self._history, []
        for asset, name in enumerate(history.assets):
            close, check = self._closes[name], checks[name]
            if asset == history.bond or not close:
                continue
            move = check.price / check.quote_ratio / close
            previous_price = self._state.holdings[name].price / check.split
            is_new_move = (
                not previous_price or is_split(check.price / previous_price) or decides_on_quotes
            )
            noise = (
                estimate_recent_volatility(history, asset, len(history))
                if is_large_jump(move)
                else np.inf
            )
            if is_new_move and (ratio := infer_split_ratio(log(move), noise)):
                jumps.append(Jump(name, self._clock.today, close, check.price, ratio))
        for jump in filter_unconfirmed_jumps(
            jumps, self._account, self._step, self._options.adjusted
        ):
            raise AccountError(
                f"{self._venue.name} quotes {jump.asset} at {jump.price:g}, but the prices end at "
                f"{jump.previous_price:g}. That looks like a split that they lack, or a wrong "
                "symbol. Step again once the prices are corrected. If the move is real, pass "
                f"{ADJUSTED_OPTION} once."
            )

    def _describe_mismatch(self, name: str, check: PositionCheck) -> str:
        symbol = self._state.holdings[name].symbol
        text = (
            f"{self._venue.name} has {check.shares:.9g} {symbol}, not {check.expected_shares:.9g}"
        )
        return text + f" after a split of {check.split:.4g} for 1" * (check.split != 1)

    def _book_differences(
        self, snapshot: Snapshot, checks: dict[str, PositionCheck], mismatches: list[str]
    ) -> None:
        """Book changes not caused by this account's trades as external flows, not returns."""
        state = self._state
        for mismatch in mismatches:
            self._account.record_event(self._step, "accepted", f"Accepted: {mismatch}.")
        for name, check in checks.items():
            self._report_corporate_actions(name, state.holdings[name], check)
        cash = snapshot.cash - state.cash
        external_flow = cash + sum(
            (check.shares - check.expected_shares) * check.price for check in checks.values()
        )
        if abs(external_flow) > MIN_CASH_FLOW_FRACTION * state.equity:
            state.deposits += external_flow
            state.cash_moved = True
            kind, verb = ("deposit", "came in") if external_flow > 0 else ("withdrawal", "went out")
            text = (
                f"{abs(external_flow):,.2f} {verb} without a trade, and is left out of the returns."
            )
            self._account.record_event(self._step, kind, text, amount=external_flow)

    def _report_corporate_actions(self, name: str, holding: Holding, check: PositionCheck) -> None:
        venue, history = self._venue.name, self._history
        is_unchanged = abs(check.shares - holding.shares) <= SHARE_TOLERANCE
        if check.split != 1 and holding.shares and check.is_explained:
            holding.withheld = (check.expected_shares - check.shares) * is_unchanged
            outcome = (
                f"{venue} has not applied it, so the account goes on with the shares that it has"
                if is_unchanged
                else f"its {holding.shares:,.6g} shares are now {check.shares:,.6g}"
            )
            text = f"{name} has split {check.split:.4g} for 1: {outcome}."
            self._account.record_event(self._step, "split", text, name, check.split)
        elif holding.withheld and not is_unchanged and check.is_explained:
            self._account.record_event(
                self._step, "split", f"{venue} has now applied the split of {name}.", name
            )
            holding.withheld = 0.0
        revision = self._revisions.get(name)
        is_bond = history.bond is not None and name == history.assets[history.bond]
        if revision and revision.dividend and holding.shares and not is_bond:
            amount = holding.shares * check.price * revision.dividend
            text = f"{name} went ex-dividend by about {amount:,.2f}; {venue} pays none on paper."
            self._account.record_event(self._step, "dividend", text, name, amount)

    def _adopt_snapshot(self, snapshot: Snapshot, checks: dict[str, PositionCheck]) -> None:
        state = self._state
        for name, check in checks.items():
            holding = state.holdings[name]
            holding.shares, holding.price, holding.quote_ratio = check[:3]
            if name not in self._closes and not holding.shares:
                del state.holdings[name]
        store_last_closes(self._history, state)
        state.cash, self._revisions, self._is_first_snapshot = snapshot.cash, {}, False
        reserved_cash = sum(order.reserved_cash for order in snapshot.open_orders)
        self.free_cash = min(snapshot.cash - reserved_cash, snapshot.buying_power)


def _is_closer(ratio: float, candidate: float, alternative: float) -> bool:
    """Return whether `ratio` is closer to `candidate` than to `alternative` on a log scale."""
    return abs(log(ratio / candidate)) < abs(log(ratio / alternative))


def _round_split_ratio(ratio: float, tolerance: float = 0.0) -> float:
    """Round `ratio` to a simple split ratio, removing any dividend or fractional share."""
    magnitude = max(ratio, 1 / ratio) if ratio > 0 else 0.0
    for nearest in (round(magnitude * denominator) / denominator for denominator in (1, 2, 3, 4)):
        if magnitude and abs(magnitude / nearest - 1) <= max(tolerance, 0.03):
            return nearest if ratio > 1 else 1 / nearest
    return ratio
