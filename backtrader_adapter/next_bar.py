"""The time of the bar after Cerebro's current one, which shows whether a period has ended."""

from datetime import date
from functools import partial
from typing import Any

import backtrader as bt
import numpy as np

from ..compiled import Times
from ..core.calendar import NextTimeFinder
from ..errors import SettingError
from .feed_reader import FeedReader

FINDER_KEY = "_btfolio_next_time_finder"


def declare_next_time(cerebro: bt.Cerebro, find_next_time: NextTimeFinder | None) -> None:
    """Give the strategies of `cerebro` the time of the bar after the last of its feeds."""
    setattr(cerebro, FINDER_KEY, find_next_time)


def make_next_time_finder(
    cerebro: bt.Cerebro, reader: FeedReader, is_live: bool
) -> NextTimeFinder | None:
    """Return the `find_next_time` of the market of `reader`."""
    if reader.preloaded and not is_live:
        return getattr(cerebro, FINDER_KEY, None)
    return partial(_find_next_time, cerebro, reader, is_live)


def _find_next_time(
    cerebro: bt.Cerebro, reader: FeedReader, is_live: bool, times: Times
) -> np.datetime64:
    calendar = reader.market.calendar
    if is_live or not reader.can_peek:
        return calendar.predict_next_time(
            times, partial(_find_next_trading_day, cerebro._tradingcal)
        )
    next_time = reader.peek_next_time()
    return calendar.predict_next_time(times) if next_time is None else next_time


def _find_next_trading_day(trading_calendar: Any, days: Times) -> np.datetime64:
    if trading_calendar is None:
        raise SettingError(
            "Feeds that are live or resampled, or run with exactbars=1, do not show which bar ends "
            "a week or a month. Give Cerebro the exchange's holidays, as in "
            "cerebro.addcalendar(bt.TradingCalendar(holidays=[datetime.date(2027, 5, 31)]))."
        )
    # Backtrader looks the day up among the holidays, and a date never equals a datetime.
    has_dates = any(type(day) is date for day in getattr(trading_calendar.p, "holidays", ()))
    day = days[-1].astype("M8[D]").astype("M8[D]" if has_dates else "M8[s]").item()
    return np.datetime64(f"{trading_calendar.nextday(day):%Y-%m-%d}", "us")
