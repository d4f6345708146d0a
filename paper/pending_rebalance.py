"""Persistence of a ledger's pending rebalance in the account state between steps."""

import numpy as np

from ..compiled import Floats
from ..core.config import DEFAULT_CONFIG
from ..core.costs import Costs
from ..core.ledger import Ledger
from ..core.market_data import MarketData
from ..core.pending_rebalance import DONE, UNFINISHED
from ..core.prices import BOND
from ..core.sizing import Basket
from ..core.trade_limits import TradeLimits
from .records import Order, State
from .revisions import find_row_index

MARGIN_LIMITS = ("max_leverage", "maintenance_margin")


def store_pending_rebalance(ledger: Ledger, state: State, row: int) -> None:
    """Store the pending rebalance of `ledger` in `state`, as of the close of `row`.

    Prices are omitted, since vendors rescale them.
    """
    order, market = ledger.pending_rebalance, ledger.market
    weights = order.weights.copy()
    if order.buy_and_hold:
        bought = (weights > 0) & (ledger.shares > 0)
        weights[bought] *= market.last_closes[row, bought] / order.marks[bought]
    state.gross_weight, state.idle_cash = float(order.gross_weight[0]), ledger.idle_cash
    entries = zip(market.assets, weights.tolist(), order.asset_states.tolist(), strict=True)
    state.pending_rebalance = {
        name: [weight, status] for name, weight, status in entries if weight or status
    }


def restore_ledger(
    template: Ledger,
    state: State,
    row: int,
    shares: Floats,
    cash: float,
    external_value: float = 0.0,
    venue_lots: Floats | None = None,
) -> Ledger:
    """Return a ledger at the close of `row`, with the pending rebalance that `state` stores.

    Args:
        template: Supplies the market data, costs and limits.
        external_value: The part of equity that is neither `cash` nor `shares`.
        venue_lots: A venue's lot sizes. With them, `shares` are in the venue's units.
    """
    market, limits = template.market, template.limits
    if market.members is not None and state.last_decision and row < len(market) - 1:
        # An asset whose exit the last step did not see is held until a step orders its sale.
        member_mask = ~np.isin(market.assets, state.last_decision["non_members"])
        market = market.copy_with_members(row, member_mask)
    if venue_lots is not None:
        limits = limits._replace(lots=venue_lots)
    if state.paused or state.cash_moved:
        limits = limits._replace(band=0.0)
    ledger = Ledger(
        market,
        template.costs,
        limits,
        cash,
        terms=template.terms,
        buy_and_hold=template.pending_rebalance.buy_and_hold and not state.paused,
        keep_trades=True,
        as_traded=venue_lots is None,
    )
    ledger.open_at(row)
    ledger.sync_account(row, shares, cash - state.credited, external_value)
    ledger.update_standing()
    ledger.due_flow, ledger.idle_cash = state.credited - state.withdrawal, state.idle_cash
    _restore_pending_rebalance(ledger, state)
    return ledger


def estimate_orders(template: Ledger, state: State) -> list[Order]:
    """Size a local account's orders at the newest close of `template`. The fill resizes them."""
    if state.closure:
        return []
    market = template.market
    row, shares = len(market) - 1, state.get_shares(market.assets)
    ledger = restore_ledger(template, state, row, shares, state.cash)
    if template.terms.cash_flows is not None:
        ledger.add_scheduled_flow(row, find_row_index(market, state.opened))
    weights = state.get_target_weights(market.assets, template.limits)
    return size_orders(ledger, None if state.stage == "done" else weights, state.newest)


def estimate_orders_from_state(state: State) -> list[Order]:
    """Run `estimate_orders` between steps, at the stored prices and without costs."""
    prices = {name: holding.price for name, holding in state.holdings.items() if holding.price}
    market, settings = MarketData(list(prices)), state.settings
    closes = np.array([list(prices.values())])
    market.append_bars(np.array([state.newest], market.times.dtype), {"close": closes})
    limits = TradeLimits(
        np.where(np.array(market.assets) == BOND, 0.0, float(settings["parameter lot"] or 0)),
        float(settings["parameter allocation"]),
        float(settings["parameter band"]),
        bool(settings.get("allow_short")),
        *(float(settings.get(name, getattr(DEFAULT_CONFIG, name))) for name in MARGIN_LIMITS),
    )
    costs = Costs.from_proportional_rate(0, len(prices))
    return estimate_orders(
        Ledger(market, costs, limits, 0.0, buy_and_hold=state.buy_and_hold), state
    )


def size_orders(ledger: Ledger, weights: Floats | None, date: str) -> list[Order]:
    """Size the orders of `ledger` at its newest close, for any new target `weights`."""
    market, row = ledger.market, len(ledger.market) - 1
    basket = Basket.from_marks(market.last_closes[row])
    if weights is not None:
        ledger.set_pending_rebalance(row, weights, basket.marks)
    ledger.size_trades(row, basket, row)
    return [
        Order(date, market.assets[asset], float(basket.trades[asset]), "open")
        for asset in basket.get_submission_order()
    ]


def _restore_pending_rebalance(ledger: Ledger, state: State) -> None:
    order, market = ledger.pending_rebalance, ledger.market
    order.marks[:], order.gross_weight[0] = market.last_closes[ledger.row], state.gross_weight
    entries = [state.pending_rebalance.get(name, [0.0, DONE]) for name in market.assets]
    order.weights[:], order.asset_states[:] = np.array(entries).T
    order.state[UNFINISHED] = np.count_nonzero(order.asset_states)
    if state.cash_moved:
        if not (order.weights.any() or state.paused):
            market_values = ledger.shares * order.marks
            order.weights[:] = market_values / max(
                market_values.sum() + max(ledger.cash, 0.0), 1e-300
            )
        order.mark_for_repeat()
