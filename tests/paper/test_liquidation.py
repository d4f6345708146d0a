"""Liquidation of an account at each venue."""

from decimal import Decimal

import pytest
from paper_accounts import (
    assert_account_matches_venue,
    assert_equal_weights,
    rescale_asset,
)

from btfolio.paper import account_status, resume, sell_all
from btfolio.strategies import CRP, BuyAndHold


@pytest.mark.parametrize("strategy", [CRP, BuyAndHold])
def test_sell_all_liquidates_and_resume_reinvests(venue, account, trade, strategy):
    venue.positions["MINE"] = Decimal(7)
    trade(20, strategy=strategy)
    step_result = sell_all(account, wait=5)
    assert len(step_result.fills) == 4
    assert not step_result.needs_attention
    assert {symbol for symbol, shares in venue.positions.items() if shares} == {"MINE"}
    assert not sell_all(account).fills
    assert "stays in cash" in trade(21, strategy=strategy).notes[0]
    assert len(venue.orders) == 8
    resume(account)
    trade(22, strategy=strategy)
    del venue.positions["MINE"]
    assert_equal_weights(venue), assert_account_matches_venue(venue, account)
    assert account_status(account)["deposits"] == 0


def test_sell_all_on_split_day_preserves_wealth(venue, account, trade):
    trade(20)
    venue.set_time(21)
    venue.apply_split("A0", 4)
    venue.fill_fraction = Decimal(0)
    assert len(sell_all(account, wait=0).orders) == 4
    venue.fill_fraction = Decimal(1)
    trade(22, prices=rescale_asset(venue.prices, "A0", 0.25))
    assert account_status(account)["wealth"] == pytest.approx(float(venue.cash) / 100_000)
