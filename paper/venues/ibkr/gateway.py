"""A connection to TWS or IB Gateway, with timeouts, restricted to paper accounts."""

import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ....errors import SettingError
from ..venue import RETRY_HINT, LiveAccountError, VenueError

HOST, PORT = "127.0.0.1", 7497
PAPER_PREFIXES = ("DU", "DF", "DI")  # an individual account, and two kinds of master account
TIMEOUT_SECONDS = 20.0
CLIENT_ID_COUNT = 2**24
LINK_LOST, LINK_RESTORED = (1100, 2110), (1101, 1102)
VALIDATION_ERROR, ORDER_REJECTED = 321, "201:"
API_SETTINGS = "Global Configuration > API"


class IBError(VenueError):
    """Interactive Brokers is unreachable or rejected a request."""


class Gateway:
    """`ib` is ib_async's client, and `account` the ID of the paper account to trade.

    Only the client that placed an order can cancel it, so the client ID is derived from
    `order_prefix`. A read-only connection uses a random ID outside that range.
    """

    def __init__(self, host: str, port: int, account: str | None, order_prefix: str) -> None:
        try:
            import ib_async
        except ImportError:
            raise SettingError("Interactive Brokers needs: pip install ib_async.") from None
        # Failures are raised as exceptions, so suppress the library's log output.
        if not (logger := logging.getLogger("ib_async")).handlers:
            logger.addHandler(logging.NullHandler())
        self.library: Any = ib_async
        self.ib = ib = self.library.IB()
        self.messages: dict[int, str] = {}
        """The latest error or warning message, by request or order ID, oldest first."""
        self.completed_statuses: dict[str, str] = {}
        """By order reference, IB's description of how a completed order ended."""
        self._read_only_error: SettingError | None = None
        self._is_linked, self._address = True, f"{host}:{port}"
        ib.RequestTimeout, ib.RaiseRequestErrors = TIMEOUT_SECONDS, True
        ib.errorEvent += self._handle_error_event
        self._forward_completed_order = ib.wrapper.completedOrder
        ib.wrapper.completedOrder = self._handle_completed_order
        client_id_base = (
            int(order_prefix[:6], 16) if order_prefix else CLIENT_ID_COUNT + secrets.randbits(24)
        )
        try:
            no_fields = ib_async.StartupFetch(0)
            ib.connect(
                host,
                port,
                client_id_base + 1,
                TIMEOUT_SECONDS,
                raiseSyncErrors=True,
                fetchFields=no_fields,
            )
        except (OSError, ib_async.RequestError) as error:
            cause = self.messages.get(-1) or str(error) or "no response"
            raise IBError(
                f"No TWS or IB Gateway answers at {self._address} ({cause}). Start it, log in to "
                f"the paper account and enable its API. The port is {PORT} for TWS and 4002 for "
                f"the Gateway: give --port (port=). {RETRY_HINT}"
            ) from None
        try:
            self.account = self._select_paper_account(account)
        except SettingError:
            ib.disconnect()
            raise

    @contextmanager
    def guard_requests(self) -> Iterator[Any]:
        """Yield the client, and convert request and connection failures to `IBError`.

        Also raise if TWS has lost its link to IB, since it then responds with cached data.
        """
        self._read_only_error = None
        previous_messages = set(self.messages.items())
        try:
            yield self.ib
        except self.library.RequestError as error:
            raise IBError(
                f"Interactive Brokers rejected a request ({error.code}: {error.message})."
            ) from None
        except OSError as error:
            cause = str(error) or "timed out"
            if messages := [
                item for item in self.messages.items() if item not in previous_messages
            ]:
                cause += f", after {messages[-1][1]}"
            raise IBError(
                f"The connection to {self._address} failed ({cause}). {RETRY_HINT}"
            ) from None
        if self._read_only_error:
            raise self._read_only_error
        if not self._is_linked:
            raise IBError(f"{self._address} has lost its link to Interactive Brokers. {RETRY_HINT}")

    def _select_paper_account(self, requested_account: str | None) -> str:
        accounts: list[str] = self.ib.managedAccounts()
        if live_accounts := [
            account_id for account_id in accounts if not account_id.startswith(PAPER_PREFIXES)
        ]:
            raise LiveAccountError(
                f"{self._address} is logged in to {live_accounts[0]}, which is not a paper account "
                f"(those begin with {', '.join(PAPER_PREFIXES)}). btfolio trades on paper only: "
                "log in to that one."
            )
        if (requested_account is None and len(accounts) == 1) or (
            requested_account and requested_account.upper() in accounts
        ):
            return (requested_account or accounts[0]).upper()
        raise SettingError(
            f"{self._address} has the accounts {', '.join(accounts)}. Name one of them with "
            "--ib-account (ib_account=)."
        )

    def _handle_error_event(self, request_id: int, code: int, text: str, contract: Any) -> None:
        is_rejected = self.messages.get(request_id, "").startswith(ORDER_REJECTED)
        if not (2100 <= code < 2200 or is_rejected):  # a later notice would hide the reason
            self.messages.pop(request_id, None)
            self.messages[request_id] = f"{code}: {text}"
        if code == VALIDATION_ERROR and re.search("(?i)read.only", text):
            self._read_only_error = SettingError(
                f'{self._address} does not allow trading ({code}: {text}). Untick "Read-Only API" '
                f"in {API_SETTINGS} > Settings."
            )
            # ib_async treats this code as a warning, so the request would wait for its timeout.
            self.library.util.globalErrorEvent.emit(self._read_only_error)
        if code in LINK_LOST or code in LINK_RESTORED:
            self._is_linked = code in LINK_RESTORED

    def _handle_completed_order(self, contract: Any, order: Any, order_state: Any) -> None:
        """Store `order_state.completedStatus`, which ib_async discards."""
        self.completed_statuses[order.orderRef] = order_state.completedStatus
        self._forward_completed_order(contract, order, order_state)
