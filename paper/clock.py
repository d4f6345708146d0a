"""Trading sessions from a venue's or an exchange's calendar, to tell whether a bar is final."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
lazy import exchange_calendars

from ..compiled import Times
from ..core.market_data import MarketData
from ..errors import SettingError, make_unknown_name_error

NEW_YORK = "XNYS"
WEEKDAYS, EVERY_DAY = "24/5", "24/7"
DAYS_BACK, DAYS_AHEAD = 30, 15
# Brokers publish a daily bar shortly after the close: 15 minutes on Alpaca's free plan.
DATA_DELAY = timedelta(minutes=16)
MATCHED_BARS = 60
INFERRED_CALENDARS = {NEW_YORK: MATCHED_BARS, WEEKDAYS: 260, EVERY_DAY: MATCHED_BARS}
"""The number of bars that must match each calendar. Only a year of weekdays excludes holidays."""


class Session(NamedTuple):
    day: str
    open: datetime
    close: datetime


class Clock(NamedTuple):
    """A timestamp and the surrounding sessions, in the exchange's time zone."""

    now: datetime
    sessions: Sequence[Session]

    @property
    def today(self) -> str:
        return str(self.now.date())

    @property
    def current_or_next_session(self) -> Session:
        """The session in progress, or the next one if the market is closed."""
        return next(session for session in self.sessions if session.close > self.now)

    @property
    def is_open(self) -> bool:
        return self.current_or_next_session.open <= self.now

    @property
    def last_closed(self) -> str:
        """The latest trading day that has ended."""
        return self._find_last_day_ended_by(self.now)

    @property
    def last_published(self) -> str:
        """The latest trading day whose bar can be downloaded."""
        return self._find_last_day_ended_by(self.now - DATA_DELAY)

    def is_final(self, day: str) -> bool:
        return day < self.current_or_next_session.day and day <= self.today

    def count_bars_after(self, day: str) -> int:
        """Count the published bars after `day`, within the range of `sessions`."""
        return sum(day < session.day <= self.last_published for session in self.sessions)

    def _find_last_day_ended_by(self, timestamp: datetime) -> str:
        return max(session.day for session in self.sessions if session.close <= timestamp)


def get_current_time() -> datetime:
    return datetime.now(UTC)


def build_exchange_clock(exchange: str, now: datetime, days_back: int = DAYS_BACK) -> Clock:
    """Return the clock at `now` for an exchange_calendars name, such as XNYS, XLON or 24/7."""
    start, end = (now.date() + timedelta(days) for days in (-days_back, DAYS_AHEAD))
    sessions = _load_sessions(exchange, start.year, end.year)
    sessions = [session for session in sessions if str(start) <= session.day <= str(end)]
    if not sessions or sessions[-1].close <= now:
        raise _make_no_session_error(exchange, f"{now:%Y-%m-%d}")
    return Clock(now.astimezone(sessions[0].close.tzinfo), sessions)


def infer_clock(days: Times, exchange: str | None) -> Clock | None:
    """Return the clock of `exchange`, else New York's if the latest `days` match its sessions."""
    if exchange:
        return build_exchange_clock(exchange, get_current_time())
    recent_days = np.datetime_as_string(days[-MATCHED_BARS:], "D").tolist()
    clock = build_exchange_clock(
        NEW_YORK, get_current_time(), days_back=2 * MATCHED_BARS + DAYS_BACK
    )
    sessions = [
        session.day
        for session in clock.sessions
        if recent_days[0] <= session.day <= recent_days[-1]
    ]
    return clock if sessions == recent_days and len(recent_days) == MATCHED_BARS else None


def set_exchange_calendar(market: MarketData, exchange: str | None) -> None:
    """Make the calendar of `exchange` say whether the newest bar of `market` ends a period."""
    market.find_next_time = partial(
        market.calendar.predict_next_time, find_next_day=partial(find_next_session, exchange)
    )


def find_next_session(exchange: str | None, days: Times) -> np.datetime64:
    """Return the trading day after the last of `days`.

    Args:
        exchange: An exchange_calendars name; by default, the calendar whose sessions are `days`.

    Raises:
        SettingError: No calendar matches, or it has no later session.
    """
    for name, bar_count in ({exchange: 1} if exchange else INFERRED_CALENDARS).items():
        recent_days = np.datetime_as_string(days[-bar_count:], "D").tolist()
        first_year, last_day = int(recent_days[0][:4]), recent_days[-1]
        sessions = [
            session.day
            for session in _load_sessions(name, first_year, int(last_day[:4]) + 1)
            if session.day >= recent_days[0]
        ]
        if exchange or sessions[: len(recent_days)] == recent_days:
            for day in (day for day in sessions if day > last_day):
                return np.datetime64(day, "us")
            raise _make_no_session_error(name, last_day)
    raise SettingError(
        f"Whether {last_day} ends a week or a month depends on the exchange's holidays, and the "
        "dates of these prices are not those of New York. Name the exchange with --calendar "
        "(calendar=), such as XLON, or give 24/5 for every weekday."
    )


def _make_no_session_error(exchange: str, day: str) -> SettingError:
    return SettingError(
        f"The calendar {exchange} has no session after {day}. Upgrade exchange_calendars, or "
        "leave out --calendar (calendar=)."
    )


@cache
def _load_sessions(exchange: str, first_year: int, last_year: int) -> list[Session]:
    names = {name.upper(): name for name in exchange_calendars.get_calendar_names()}
    if (name := names.get(exchange.upper())) is None:
        raise make_unknown_name_error(
            "calendar", exchange, exchange_calendars.get_calendar_names(False)
        )
    try:
        calendar: Any = exchange_calendars.get_calendar(
            name, f"{first_year}-01-01", f"{last_year}-12-31"
        )
    except ValueError:  # some calendars are defined only up to the end of a certain year
        return _load_sessions(exchange, first_year, last_year - 1) if first_year < last_year else []
    opens, closes = (calendar.schedule[key].dt.tz_convert(calendar.tz) for key in ("open", "close"))
    return list(map(Session, calendar.sessions.strftime("%Y-%m-%d"), opens, closes, strict=True))
