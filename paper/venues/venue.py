"""The interface that a broker must implement to host a paper account."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, ClassVar, NamedTuple, Self

from ...errors import BtfolioError, SettingError
from ..clock import Clock

CLOCK_LIFETIME_SECONDS = 600.0
TOO_LATE = "too late to send"
WAIT_SECONDS = 120.0
RETRY_HINT = "Step again later: no order will be sent twice."


class VenueError(BtfolioError):
    """A broker is unreachable or rejected a request."""


class LiveAccountError(SettingError):
    """The connection settings select an account with real money."""


def get_time() -> float:
    """Return the seconds since 1970. Unlike a monotonic clock, this counts a system suspend."""
    return time.time()


def pause(seconds: float, sleep: Callable[[float], object] = time.sleep) -> None:
    """Wait for `seconds` with `sleep`. Every delay of a venue goes through this function."""
    sleep(seconds)


class Instrument(NamedTuple):
    buyable: bool
    sellable: bool
    fractionable: bool


class Quote(NamedTuple):
    price: float
    time: datetime


class Position(NamedTuple):
    shares: float
    price: float | None


class OpenOrder(NamedTuple):
    reference: str
    symbol: str
    reserved_cash: float
    """The cash that the unfilled part may spend."""


class Snapshot(NamedTuple):
    """The whole account at the venue, including positions outside the strategy."""

    cash: float
    buying_power: float
    positions: dict[str, Position]
    open_orders: list[OpenOrder]


class Ticket(NamedTuple):
    """A day order: a market order unless `limit` is set."""

    reference: str
    """The client order ID, built from the account prefix, the bar and the symbol."""
    symbol: str
    shares: float
    amount: float | None = None
    """The notional amount to buy. If it is set, `shares` is an estimate."""
    limit: float | None = None


class OrderReport(NamedTuple):
    """The status of an order. A status that is not in `records.FINAL_STATUSES` counts as open."""

    status: str
    filled: float = 0.0
    """The unsigned filled quantity."""
    price: float | None = None
    fee: float | None = 0.0
    day: str | None = None
    reason: str | None = None
    """The broker's explanation of a status other than "filled"."""
    venue_id: str | None = None


class Venue(ABC):
    """A connection to one paper account. The constructor rejects live accounts."""

    name: ClassVar[str]
    kind: ClassVar[str]
    """The name that an account stores as its "broker" setting."""
    address_keys: ClassVar[tuple[str, ...]] = ()
    """The names of the connection settings, which exclude credentials."""
    price_buffer: ClassVar[float]
    """The ratio of limit price to last price for purchases of whole shares."""

    def __init__(self) -> None:
        self.symbol_errors: dict[str, str] = {}
        """By symbol, why `get_instruments` omitted a symbol that the venue knows, with a hint."""
        self.quote_errors: dict[str, str] = {}
        """By symbol, the broker's reason for each quote that `get_quotes` could not fetch."""
        self._clock_reading: tuple[float, Clock] | None = None

    @classmethod
    @abstractmethod
    def connect(cls, address: Mapping[str, Any], order_prefix: str) -> Self:
        """Connect to trade for the account with `order_prefix`, or read-only if it is empty.

        Args:
            address: The value of each of `address_keys`.
        """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @staticmethod
    @abstractmethod
    def to_symbol(asset: str) -> str:
        """Return the venue's default symbol for the Yahoo ticker `asset`."""

    @abstractmethod
    def get_account_id(self) -> str: ...

    @abstractmethod
    def fetch_clock(self) -> tuple[float, Clock]:
        """Return `get_time()` at the moment when the venue's clock was read, and that clock."""

    def get_clock(self) -> Clock:
        """Return the venue's clock, advanced locally since it was fetched to save requests."""
        if not self._clock_reading or get_time() - self._clock_reading[0] > CLOCK_LIFETIME_SECONDS:
            self._clock_reading = self.fetch_clock()
        read_time, clock = self._clock_reading
        return clock._replace(now=clock.now + timedelta(seconds=get_time() - read_time))

    @abstractmethod
    def check_permissions(self) -> None:
        """Raise `BtfolioError` if the account or the connection may not trade. Send no order."""

    def describe_order_limit(self, value: float) -> str | None:
        """Return a hint if a setting that the API cannot read may block an order of `value`."""
        return None

    @abstractmethod
    def get_instruments(self, symbols: Collection[str]) -> dict[str, Instrument]:
        """Return the instruments of the `symbols` that the venue lists."""

    @abstractmethod
    def get_snapshot(self) -> Snapshot:
        """Fetch the current cash, positions and open orders, without caching."""

    @abstractmethod
    def get_quotes(self, symbols: Collection[str]) -> dict[str, Quote]:
        """Return the latest available quotes of `symbols`, regardless of age.

        A failure for one symbol is stored in `quote_errors`, and does not affect the others.
        """

    def get_splits(self, symbols: Collection[str], since: str, until: str) -> dict[str, float]:
        """Return new shares per old share for any listed splits from `since` to `until`."""
        return {}

    @abstractmethod
    def submit_order(self, ticket: Ticket, may_send: Callable[[], bool]) -> OrderReport:
        """Send `ticket` at most once. Raise `VenueError` if its receipt is unconfirmed.

        After any delay, drop the order with the reason `TOO_LATE` unless `may_send` returns True.
        """

    @abstractmethod
    def find_orders(self, tickets: Sequence[Ticket], since: str) -> dict[str, OrderReport]:
        """Return reports by reference for the known `tickets`, none of which predates `since`."""

    @abstractmethod
    def cancel_order(self, ticket: Ticket) -> None:
        """Request the cancellation of `ticket`. Only `find_orders` confirms it."""

    @abstractmethod
    def close(self) -> None: ...

    def sleep(self, seconds: float = 1.0) -> None:
        pause(seconds)
