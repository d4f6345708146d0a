"""Paper accounts that trade a strategy step by step, in a local file or at a broker."""

from .account import AccountError
from .account_operations import deposit, rename, resume, rewind, withdraw
from .broker import AlpacaPaperBroker, IBPaperBroker, LocalBroker
from .export import export_account
from .liquidation import sell_all
from .status import account_status
from .trade_list import orders_for
from .venues.alpaca.api import AlpacaError
from .venues.alpaca.bars import alpaca_prices
from .venues.ibkr.bars import ib_prices
from .venues.ibkr.gateway import IBError
from .venues.venue import VenueError

__all__ = [
    "AccountError",
    "AlpacaError",
    "AlpacaPaperBroker",
    "IBError",
    "IBPaperBroker",
    "LocalBroker",
    "VenueError",
    "account_status",
    "alpaca_prices",
    "deposit",
    "export_account",
    "ib_prices",
    "orders_for",
    "rename",
    "resume",
    "rewind",
    "sell_all",
    "withdraw",
]
