"""Clocks from exchange calendars."""

from datetime import UTC, datetime

import exchange_calendars
import pytest

from btfolio.errors import SettingError
from btfolio.paper.clock import build_exchange_clock


def test_calendar_works_until_its_last_session():
    year = exchange_calendars.get_calendar("XSHG", "2020", "2021").bound_max().year
    clock = build_exchange_clock("XSHG", datetime(year, 12, 20, tzinfo=UTC))
    assert clock.current_or_next_session.day.startswith(f"{year}-12-2")
    with pytest.raises(SettingError, match="Upgrade exchange_calendars"):
        build_exchange_clock("XSHG", datetime(year + 1, 1, 10, tzinfo=UTC))
