"""The check that the newest bar is final."""

from datetime import datetime

import pandas as pd
import pytest
from markets import make_random_prices
from paper_accounts import (
    run_step,
)

from btfolio.errors import SettingError
from btfolio.feeds import Prices
from btfolio.paper import AccountError, LocalBroker, clock
from btfolio.strategies import CRP


@pytest.mark.parametrize(
    ("exchange", "calendar_name", "day", "time_before_close", "time_after_close"),
    [
        ("XNYS", None, "2024-11-27", "20:59", "21:01"),
        ("XNYS", None, "2024-11-29", "17:59", "18:01"),
        ("XLON", "xlon", "2024-11-29", "16:29", "16:31"),
    ],
)
def test_current_bar_is_accepted_only_after_exchange_close(
    account, monkeypatch, exchange, calendar_name, day, time_before_close, time_after_close
):
    days = clock.build_exchange_clock(
        exchange, datetime.fromisoformat(f"{day} 12:00Z"), 120
    ).sessions
    days = pd.DatetimeIndex([session.day for session in days if session.day <= day])
    prices = Prices(make_random_prices(2, len(days)).close.set_axis(days))
    monkeypatch.setattr(
        clock, "get_current_time", lambda: datetime.fromisoformat(f"{day} {time_before_close}Z")
    )
    with pytest.raises(AccountError, match=f"{day}, is not finished"):
        run_step(LocalBroker(account, calendar=calendar_name), prices, CRP)
    monkeypatch.setattr(
        clock, "get_current_time", lambda: datetime.fromisoformat(f"{day} {time_after_close}Z")
    )
    assert run_step(LocalBroker(account, calendar=calendar_name), prices, CRP).new_bars == 1
    with pytest.raises(SettingError, match="Unknown calendar"):
        run_step(LocalBroker(account, calendar="Narnia"), prices, CRP)
