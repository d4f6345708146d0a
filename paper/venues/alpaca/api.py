"""A client for Alpaca's REST API, with timeouts and safe retries, restricted to paper trading."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any

lazy from requests import RequestException, Session
lazy from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from ....errors import SettingError
from .. import venue
from ..venue import RETRY_HINT, LiveAccountError, VenueError

PAPER_HOST = "https://paper-api.alpaca.markets"
DATA_HOST = "https://data.alpaca.markets"
LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?")
KEY_VARIABLES = ("APCA_API_KEY_ID", "APCA_API_SECRET_KEY")

TIMEOUT_SECONDS = 20.0
MAX_ATTEMPTS = 6
SYMBOLS_PER_REQUEST = 200
RATE_WINDOW_SECONDS = 61

Json = dict[str, Any]


class AlpacaError(VenueError):
    """Alpaca is unreachable or rejected a request."""

    def __init__(self, message: str, status: int | None = None, reason: str = "") -> None:
        super().__init__(message)
        self.status, self.reason = status, reason

    @property
    def is_invalid_request(self) -> bool:
        return self.status in (400, 422)


class AlpacaApi:
    """An authenticated HTTP session. The constructor sends no request."""

    def __init__(self) -> None:
        self._trading_url = _resolve_base_url("APCA_API_BASE_URL", PAPER_HOST, PAPER_HOST)
        is_loopback = self._trading_url != PAPER_HOST
        self._data_url = _resolve_base_url(
            "APCA_API_DATA_URL", DATA_HOST, self._trading_url if is_loopback else DATA_HOST
        )
        key, secret = (os.environ.get(name, "").strip() for name in KEY_VARIABLES)
        if not all(re.fullmatch(r"[!-~]+", text) for text in (key, secret)):
            raise SettingError(
                f"Set {' and '.join(KEY_VARIABLES)} to the keys of an Alpaca paper account."
            )
        self._keys = key, secret
        self._reset_times: dict[bool, float] = {}
        """When an exhausted rate limit resets, for the data API (True) and the trading API."""
        self._session = Session()
        self._session.headers.update({"APCA-API-KEY-ID": key, "APCA-API-SECRET-KEY": secret})
        self._session.trust_env = not is_loopback  # no proxy for a loopback address

    def get(self, path: str, **query: Any) -> Any:
        return self._send_with_retry("GET", path, params=query)

    def get_data(self, path: str, attempts: int = MAX_ATTEMPTS, **query: Any) -> Any:
        return self._send_with_retry("GET", path, is_data=True, attempts=attempts, params=query)

    def post(
        self, path: str, body: Json, find_existing: Callable[[], Any], may_send: Callable[[], bool]
    ) -> Any:
        """POST `body` to `path`. Retry a failed attempt only if `find_existing` returns nothing.

        Return None if `may_send` returns False, which is called just before each attempt.
        """
        return self._send_with_retry("POST", path, find_existing, may_send, json=body)

    def delete(self, path: str) -> None:
        self._send_with_retry("DELETE", path)

    def close(self) -> None:
        self._session.close()

    def sleep(self, seconds: float) -> None:
        venue.pause(seconds)

    def _send_with_retry(
        self,
        method: str,
        path: str,
        find_existing: Callable[[], Any] | None = None,
        may_send: Callable[[], bool] = lambda: True,
        is_data: bool = False,
        attempts: int = MAX_ATTEMPTS,
        **request_options: Any,
    ) -> Any:
        url = self._data_url + path if is_data else f"{self._trading_url}/v2{path}"

        def send_request() -> Any:
            is_retry = retrying.statistics["attempt_number"] > 1
            if is_retry and find_existing and (existing := find_existing()):
                return existing
            if (delay := self._reset_times.pop(is_data, 0) - venue.get_time()) > 0:
                self.sleep(min(delay, RATE_WINDOW_SECONDS))
            if not may_send():
                return None
            # A redirect would send the keys to another host.
            response = self._session.request(
                method, url, timeout=TIMEOUT_SECONDS, allow_redirects=False, **request_options
            )
            status, reset = response.status_code, response.headers.get("X-RateLimit-Reset", "")
            is_exhausted = status == 429 or response.headers.get("X-RateLimit-Remaining") == "0"
            if is_exhausted and reset.isdigit():
                self._reset_times[is_data] = int(reset)
            if 300 <= status < 500 and status != 429:
                raise _make_http_error(response, self._keys)
            response.raise_for_status()
            return None if method == "DELETE" else response.json()

        retrying = Retrying(
            retry=retry_if_exception_type(RequestException),
            wait=_compute_backoff,
            stop=stop_after_attempt(attempts),
            sleep=self.sleep,
            reraise=True,
        )
        try:
            return retrying(send_request)
        except RequestException as error:
            status = getattr(error.response, "status_code", None)
            cause = f"HTTP {status}" if status else type(error).__name__
            raise AlpacaError(
                f"Alpaca did not respond in {attempts} attempts ({cause}). {RETRY_HINT}",
                reason=cause,
            ) from None


def fetch_in_batches[T](
    symbols: Sequence[str], fetch: Callable[[str], T], errors: dict[str, AlpacaError]
) -> Iterator[T]:
    """Yield `fetch(comma-separated symbols)` for each batch, and store failures in `errors`.

    One invalid symbol fails a whole request, so such a batch is bisected to isolate that symbol.
    """
    batches = list(batched(symbols, SYMBOLS_PER_REQUEST, strict=False))
    while batches:
        batch = batches.pop()
        try:
            yield fetch(",".join(batch))
        except AlpacaError as error:
            if error.is_invalid_request and (middle := len(batch) // 2):
                batches += [batch[:middle], batch[middle:]]
            else:
                errors |= dict.fromkeys(batch, error)


def _compute_backoff(retry_state: Any) -> float:
    """Return the retry delay in seconds. It is doubled after HTTP 429, to span a rate window."""
    is_limited = getattr(retry_state.outcome.exception().response, "status_code", None) == 429
    return float(2 ** (retry_state.attempt_number - 1 + is_limited))


def _resolve_base_url(variable: str, official_url: str, default: str) -> str:
    address = os.environ.get(variable, "").strip().lower().rstrip("/").removesuffix("/v2")
    if address and address != official_url and not LOOPBACK.fullmatch(address):
        raise LiveAccountError(
            f"{variable} must be {official_url} or a loopback address: btfolio trades on paper "
            "only. Unset it, and use the keys of a paper account."
        )
    return address or default


def _make_http_error(response: Any, keys: tuple[str, str]) -> AlpacaError:
    try:
        reason = str(response.json()["message"])
    except ValueError, KeyError, TypeError:
        reason = "no reason given"
    for key in keys:  # error messages are logged, and stored in the account
        reason = reason.replace(key, "<key>")
    status, hint = response.status_code, ""
    if status == 403 and re.search(r"(?i)subscription|\bsip\b|entitle", reason):
        hint = (
            " The keys are valid, but their plan lacks that market data. Give --feed iex (feed=) "
            "for one exchange's bars, --feed yahoo, or --data."
        )
    elif status in (401, 403):
        hint = f" Check that {' and '.join(KEY_VARIABLES)} are a paper account's current keys."
    return AlpacaError(f"Alpaca refused a request (HTTP {status}: {reason}).{hint}", status, reason)
