"""Conversion of a stored decision to valid venue orders that cannot use margin."""

import math
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from ...core.ledger import Ledger
from ...core.live_trading import size_next_stage, zero_bond_weight
from ...core.market_data import CLOSED, MarketData
from ...core.sizing import Basket
from ...errors import SettingError
from ..account import AccountError
from ..pending_rebalance import restore_ledger
from ..records import Order, State, Step
from ..revisions import ALLOW_MISSING_OPTION
from .order_log import build_planned_order
from .venue import Instrument, Venue

MINIMUM_VALUE = 1.0
UNLISTED = Instrument(buyable=False, sellable=False, fractionable=False)


class Stage(NamedTuple):
    """The orders of a rebalance that remain to be sent."""

    orders: list[Order]
    """Sales first. Purchases that follow sales are estimates."""
    defers_purchases: bool
    """Whether another stage must size the purchases, once the sales have ended."""
    ledger: Ledger
    """Holds the pending rebalance as it is after this stage."""


def size_stage(
    template: Ledger,
    state: State,
    instruments: Mapping[str, Instrument],
    ordered_assets: Container[str],
    free_cash: float,
    price_buffer: float,
) -> Stage:
    """Size the next stage of the rebalance in `state`, on the newest bar.

    Args:
        template: Supplies the market data, costs and limits.
        instruments: The instrument of each holding in `state`.
        ordered_assets: The assets that already have an order for this bar, and are skipped.
        price_buffer: The ratio of limit price to last price for purchases of whole shares.
    """
    market, limits = template.market, template.limits
    assets, row = market.assets, len(market) - 1
    buyable, sellable, fractionable = np.array([instruments[name] for name in assets]).T
    holdings, weights = (
        state.get_holdings(assets),
        state.get_target_weights(assets, limits),
    )
    if market.bond is not None and not holdings[market.bond].symbol:
        weights = zero_bond_weight(weights, market.bond)
    lots = np.where(fractionable, limits.lots, np.maximum(np.ceil(limits.lots), 1.0))
    removed = {name: holding for name, holding in state.holdings.items() if name not in assets}
    sales = [build_sell_order(state, state.newest, name, instruments[name]) for name in removed]
    forced_sales = [order for order in sales if order and order.asset not in ordered_assets]
    proceeds = sum(-order.shares * removed[order.asset].price for order in forced_sales)
    balances = state.get_shares(assets), free_cash + proceeds, state.cash - free_cash
    ledger = restore_ledger(template, state, row, *balances, venue_lots=lots)
    basket = Basket.from_marks(np.array([holding.price for holding in holdings]))
    basket.buy_prices[lots >= 1] *= price_buffer
    is_closed = market.status[row] & CLOSED != 0
    tradable = buyable | (sellable & (ledger.shares > 0))
    basket.caps[~tradable | is_closed | [name in ordered_assets for name in assets]] = 0.0

    def build_order(asset: int) -> Order | None:
        name, shares = assets[asset], float(basket.trades[asset])
        if shares < 0:
            return build_sell_order(state, state.newest, name, instruments[name], -shares)
        if not buyable[asset]:
            return None
        return _build_buy_order(state, name, shares, float(basket.buy_prices[asset]), lots[asset])

    def build_orders() -> list[Order]:
        return forced_sales + list(filter(None, map(build_order, basket.get_submission_order())))

    if state.stage == "rebalance":
        ledger.set_pending_rebalance(row, weights, basket.marks)
        # Otherwise buy-and-hold would not retry after a rejection.
        ledger.pending_rebalance.mark_for_repeat()
    defers_purchases = size_next_stage(
        ledger,
        row,
        basket,
        is_buy_stage=state.stage == "buy",
        has_sales=lambda: any(order.shares < 0 for order in build_orders()),
    )
    return Stage(build_orders(), defers_purchases, ledger)


def fetch_instruments(
    venue: Venue, market: MarketData, state: State, step: Step, allow_missing: bool
) -> dict[str, Instrument]:
    """Return the instrument of each holding in `state`, and report untradable ones in `step`."""
    symbols = {name: holding.symbol for name, holding in state.holdings.items()}
    instruments = venue.get_instruments([symbol for symbol in symbols.values() if symbol])
    is_closed = market.status[len(market) - 1] & CLOSED != 0
    closed_assets = {market.assets[asset] for asset in np.flatnonzero(is_closed)}
    for name, symbol in symbols.items():
        if not symbol or name in closed_assets or instruments.get(symbol, UNLISTED).buyable:
            continue
        if market.bond is not None and name == market.assets[market.bond]:
            raise SettingError(
                f"{venue.name} does not trade {symbol}. Name a bond fund that it does, such as BND."
            )
        note = f"{venue.name} does not trade {symbol}, so it is left as it is."
        if symbol in instruments and state.holdings[name].shares:
            note = f"{venue.name} accepts only sales of {symbol}, so none is bought."
        if allow_missing:
            step.notes.append(note)
        elif symbol in instruments or name not in market.assets:
            step.add_alert(f"{note} If that is expected, pass {ALLOW_MISSING_OPTION}.")
        else:
            raise make_unlisted_error(venue, name, symbol)
    return {name: instruments.get(symbol or "", UNLISTED) for name, symbol in symbols.items()}


def make_unlisted_error(venue: Venue, asset: str, symbol: str) -> AccountError:
    if reason := venue.symbol_errors.get(symbol):
        return AccountError(
            f"{venue.name} cannot trade {symbol}. {reason}, or pass {ALLOW_MISSING_OPTION}."
        )
    return AccountError(
        f"{venue.name} lists no {symbol}. Give its name there with --symbol {asset}=SYMBOL "
        f"(symbols=), follow a new name with `paper rename`, or pass {ALLOW_MISSING_OPTION}."
    )


def build_sell_order(
    state: State, date: str, asset: str, instrument: Instrument, shares: float = np.inf
) -> Order | None:
    """Build an order to sell `shares` (default: all), less any untradable fraction.

    Return None if the order is too small.
    """
    holding = state.holdings[asset]
    shares = round(min(shares, holding.shares), 9)
    is_full_position = shares == round(holding.shares, 9)
    if not instrument.fractionable:
        shares = float(math.floor(shares + 1e-6))
    if not (instrument.sellable and shares) or (
        shares * holding.price < MINIMUM_VALUE and not is_full_position
    ):
        return None
    return build_planned_order(state, date, asset, -shares, None, None)


def _build_buy_order(
    state: State, asset: str, shares: float, price: float, lot: float
) -> Order | None:
    """Build a purchase whose notional amount or limit price keeps it within its budget."""
    if shares * price < MINIMUM_VALUE:
        return None
    amount = None if lot >= 1 else _round_down(shares * price, 2)
    limit = _round_down(price, 2 if price >= 1 else 4) if lot >= 1 else None
    return build_planned_order(state, state.newest, asset, round(shares, 9), amount, limit)


def _round_down(amount: float, decimals: int) -> float:
    return float(math.floor(amount * 10**decimals) / 10**decimals)
