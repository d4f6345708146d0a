"""Client that fetches one ticker's completed daily bars from Yahoo through yfinance."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from json import JSONDecodeError
from time import sleep
from typing import Any

import numpy as np
import pandas as pd
lazy import yfinance
lazy from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_chain,
    wait_fixed,
)
lazy from yfinance import exceptions

from ...core.calendar import DAY
from ...core.prices import FIELDS
from ...errors import DataError
from .cache import Download
lazy from ..adjustment.evidence import compute_adjustment_factors
lazy from ..adjustment.implied_steps import correct_distributions

_RETRY_DELAYS_SECONDS = (2, 5, 15, 40)
_CLOSE_DELAY = pd.Timedelta(minutes=20)
"""Closing auctions and delayed quotes can change a bar for this long after the session ends."""


class OutageError(DataError):
    """Yahoo is unavailable, so requests for other tickers would also fail."""


def fetch_bars(ticker: str, start: np.datetime64, now: pd.Timestamp, session: object) -> Download:
    """Fetch all completed bars from `start`. Omitting an end date bypasses yfinance's cache."""
    frame, metadata = _fetch_with_retry(ticker, str(start), session)
    zone = metadata["exchangeTimezoneName"]
    unfinished, next_close = _find_pending_bar(metadata, now.tz_convert(zone))
    days = pd.DatetimeIndex(frame.index).tz_localize(None).to_numpy("datetime64[D]")
    corrections = _compute_corrections(frame)
    bars = _adjust_bars(frame, corrections)
    is_complete = (days < unfinished) & ~np.isnan(bars[:, 0])
    if not is_complete.any():
        raise DataError("no finished bars in this period")
    currency = metadata.get("currency") or ""
    return Download(
        days[is_complete],
        bars[is_complete],
        currency,
        zone,
        start,
        unfinished,
        next_close,
        days[corrections != 0],
    )


def _compute_corrections(frame: pd.DataFrame) -> np.ndarray:
    """Return the steps that reconcile Adj Close with the distributions listed beside it."""
    columns = frame.reindex(columns=["Close", "Adj Close", "Dividends", "Capital Gains"])
    close, adjusted, dividends, gains = np.nan_to_num(columns.to_numpy(float)).T
    corrections, rows = np.zeros(len(frame)), np.flatnonzero((close > 0) & (adjusted > 0))
    if len(rows) > 1:
        log_ratios = np.log(close[rows] / adjusted[rows])
        steps = np.diff(log_ratios, prepend=log_ratios[0])
        corrections[rows] = correct_distributions(close[rows], steps, dividends[rows], gains[rows])
    return corrections


def _adjust_bars(frame: pd.DataFrame, corrections: np.ndarray) -> np.ndarray:
    """Return total-return bars. Yahoo's Close is adjusted for splits, Adj Close also dividends."""
    bars = frame[[field.title() for field in FIELDS]].to_numpy(float)
    splits = np.nan_to_num(frame["Stock Splits"].to_numpy(float))
    as_traded = bars[:, 0] / compute_adjustment_factors(-np.log(np.where(splits > 0, splits, 1.0)))
    adjusted = frame["Adj Close"].to_numpy(float) * compute_adjustment_factors(corrections)
    with np.errstate(all="ignore"):
        ranges = bars[:, 1:4] * (adjusted / bars[:, 0])[:, None]
    return np.column_stack([adjusted, ranges, bars[:, 4], as_traded, bars[:, 4] * bars[:, 0]])


def _fetch_with_retry(
    ticker: str, start: str, session: object
) -> tuple[pd.DataFrame, Mapping[str, Any]]:
    retrying = Retrying(
        retry=retry_if_exception_type(exceptions.YFRateLimitError),
        wait=wait_chain(*map(wait_fixed, _RETRY_DELAYS_SECONDS)),
        stop=stop_after_attempt(len(_RETRY_DELAYS_SECONDS) + 1),
        sleep=sleep,
        reraise=True,
    )

    def request_history() -> tuple[pd.DataFrame, Mapping[str, Any]]:
        with _enable_exceptions(yfinance):
            ticker_client = yfinance.Ticker(ticker, session=session)
            frame = ticker_client.history(start=start, auto_adjust=False, actions=True)
            return frame, ticker_client.history_metadata

    try:
        frame, metadata = retrying(request_history)
    except exceptions.YFRateLimitError as error:
        raise OutageError("Yahoo's rate limit was reached; try again later") from error
    except exceptions.YFPricesMissingError as error:
        reason = getattr(error, "yahoo_reason", None)
        reason_text = f" (Yahoo says: {reason[:200]})" if reason else ""
        raise DataError(f"no prices in this period{reason_text}") from error
    except exceptions.YFTickerMissingError as error:
        raise DataError("unknown to Yahoo, or delisted") from error
    except Exception as error:
        # yfinance propagates any exception from its transport or parser.
        cause = f"{type(error).__name__}: {str(error)[:100]}"
        if getattr(getattr(error, "response", None), "status_code", None) == 404:
            raise DataError("unknown to Yahoo, or delisted") from error
        # An HTML error page raises JSONDecodeError or YFDataException.
        if isinstance(error, OSError | JSONDecodeError | exceptions.YFDataException):
            raise OutageError(f"Yahoo cannot be reached ({cause})") from error
        raise DataError(f"Yahoo's reply cannot be read ({cause})") from error
    if (is_negative := frame["Adj Close"] < 0).any():
        last_day = frame.index[is_negative][-1]
        raise DataError(f"the adjusted closes are negative up to {last_day:%Y-%m-%d}; start later")
    return frame, metadata


@contextmanager
def _enable_exceptions(yfinance: Any) -> Iterator[None]:
    """Make yfinance raise errors instead of logging them, then restore its global settings."""
    debug, logger = yfinance.config.debug, logging.getLogger("yfinance")
    saved_settings = debug.hide_exceptions, logger.disabled
    debug.hide_exceptions, logger.disabled = False, True
    try:
        yield
    finally:
        debug.hide_exceptions, logger.disabled = saved_settings


def _find_pending_bar(
    metadata: Mapping[str, Any], now: pd.Timestamp
) -> tuple[np.datetime64, np.datetime64]:
    """Return the first day with an incomplete bar, and its earliest completion time in UTC.

    If `metadata` lacks the exchange's current session, today's bar is treated as incomplete.
    """
    today, completion_time = np.datetime64(now.date()), now
    pending_day = today
    if session := metadata.get("currentTradingPeriod", {}).get("regular"):
        day, final_time = np.datetime64(session["start"].date()), session["end"] + _CLOSE_DELAY
        pending_day = min(day, today + DAY) if now < final_time else max(day + DAY, today)
        completion_time = max(now, final_time)
    return pending_day, completion_time.tz_convert(None).to_datetime64()
