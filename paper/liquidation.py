"""Liquidation of an account. It needs no prices, so it works when a step cannot run."""

from .account import AccountError, AccountPath, AccountStore
from .account_operations import open_existing_for_update, pause_account
from .records import Holding, State, Step
from .revisions import is_split
from .venues.alpaca.venue import AlpacaVenue
from .venues.ibkr.venue import IBVenue
from .venues.order_log import OrderLog
from .venues.reconciliation import SHARE_TOLERANCE
from .venues.sizing import UNLISTED, build_sell_order
from .venues.symbols import format_with_reasons
from .venues.venue import WAIT_SECONDS, Position, Venue

VENUES: dict[str, type[Venue]] = {AlpacaVenue.kind: AlpacaVenue, IBVenue.kind: IBVenue}


def sell_all(path: AccountPath, wait: float = WAIT_SECONDS) -> Step:
    """Sell all positions and hold cash until `resume`.

    A broker account sells immediately, and a local account at the next fill.

    Args:
        path: The account file.
        wait: The timeout for a broker's orders to fill, in seconds.

    Returns:
        The step result, with `fills`, open `orders`, `notes` and `needs_attention`.

    Raises:
        AccountError: The account cannot be read, or the broker is logged in to another one.
        VenueError: The broker is unreachable or rejects a request.
    """
    with open_existing_for_update(path) as (account, state):
        step = Step(state.newest)
        if state.is_local:
            pause_account(account, state)
            step.notes.append("Everything is sold at the next fill, which the next step books.")
        else:
            venue_class = VENUES[state.settings["broker"]]
            with venue_class.connect(state.address, state.order_prefix) as venue:
                _sell_at_venue(venue, account, state, step, wait)
    step.notes.append("The account stays in cash until `paper resume`.")
    return step


def _sell_at_venue(
    venue: Venue, account: AccountStore, state: State, step: Step, wait: float
) -> None:
    if (actual_id := venue.get_account_id()) != (
        expected_id := state.settings[f"{venue.name} account"]
    ):
        raise AccountError(
            f"This account is {expected_id} at {venue.name}, but the connected account is "
            f"{actual_id}."
        )
    pause_account(account, state)
    log = OrderLog(venue, account, state, step, estimate_fee=lambda *order: 0.0)
    log.refresh_orders()
    log.cancel_orders(abandon=True)
    snapshot, clock = venue.get_snapshot(), venue.get_clock()
    holdings = {name: h for name, h in state.holdings.items() if h.symbol in snapshot.positions}
    instruments = venue.get_instruments([holding.symbol or "" for holding in holdings.values()])
    timestamp, orders = f"{clock.now:%Y-%m-%d %H:%M:%S}", []
    for name, holding in holdings.items():
        symbol = holding.symbol or ""
        _adopt_position(state, holding, snapshot.positions[symbol])
        orders.append(build_sell_order(state, timestamp, name, instruments.get(symbol, UNLISTED)))
    log.plan_orders([order for order in orders if order])
    log.send_orders()
    log.wait_for_orders(wait if clock.is_open else 0)
    step.fills, step.orders = log.ended_orders, log.open_orders
    selling = {order.asset for order in log.open_orders}
    if unsold := [
        n for n, holding in holdings.items() if holding.shares > 1e-9 and n not in selling
    ]:
        reasons = {
            name: venue.symbol_errors.get(holdings[name].symbol or "", "") for name in unsold
        }
        step.add_alert(
            f"{venue.name} still holds {format_with_reasons(unsold, reasons)}. Sell the rest there."
        )


def _adopt_position(state: State, holding: Holding, position: Position) -> None:
    """Copy the shares of `position` to `holding`; a difference is a split if the price agrees."""
    shares, price = max(position.shares, 0.0), position.price or holding.price
    ratio = shares / holding.shares if holding.shares else 0.0
    if is_split(ratio) and not is_split(ratio * price / holding.price):
        holding.price, holding.quote_ratio = holding.price / ratio, holding.quote_ratio / ratio
    elif abs(shares - holding.shares) > SHARE_TOLERANCE:
        state.deposits += (shares - holding.shares) * price
    holding.shares = shares
