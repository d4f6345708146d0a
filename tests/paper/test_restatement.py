"""Restatement of a local account after its prices are revised."""

import numpy as np
import pytest
from markets import make_random_prices
from paper_accounts import (
    read_equity_history,
    run_step,
    scale_first_asset,
    slice_through_row,
)

from btfolio.paper import LocalBroker, account_status
from btfolio.research import backtest
from btfolio.strategies import CRP, BuyAndHold

PRICES = make_random_prices(3, 40, opens=True, volatility=0.01)


@pytest.mark.parametrize("fill", ["open", "close", "next-close"])
@pytest.mark.parametrize("delay", [1, 2, 6])
@pytest.mark.parametrize(
    "wrong_prices",
    [
        scale_first_asset(PRICES, slice(0, 25), 1.01),
        scale_first_asset(PRICES, slice(0, 25), 1.1),
        scale_first_asset(PRICES, 25, 1.2, ["close"]),
    ],
    ids=["dividend", "11-for-10", "mistyped"],
)
def test_small_price_error_is_restated_after_revision(tmp_path, wrong_prices, delay, fill):
    """Buy-and-hold must match exactly. Trades keep their values, so CRP matches approximately."""
    for strategy, tolerance in ((BuyAndHold, 1e-9), (CRP, 0.003)):
        account, notes = tmp_path / f"{strategy.name}.db", []
        for row in range(22, 34):
            visible_prices = slice_through_row(wrong_prices if row < 25 + delay else PRICES, row)
            notes += run_step(account, visible_prices, strategy, fill=fill).notes
        result = backtest(
            strategy, slice_through_row(PRICES, 33), trade_from=PRICES.dates[23], fill=fill
        )
        np.testing.assert_allclose(read_equity_history(account), result.equity, rtol=tolerance)
        assert len(notes) == 1
        assert "A0 on 2020-02-05 was revised" in notes[0]


def test_sale_at_wrong_price_is_repriced(account):
    wrong_prices = scale_first_asset(PRICES, 25, 1.3, ["close"])
    for row in range(22, 29):
        weights = "A0:1" if row < 24 else "A1:1"
        visible_prices = slice_through_row(wrong_prices if row < 26 else PRICES, row)
        run_step(
            LocalBroker(account, accept_changes=True),
            visible_prices,
            CRP,
            fill="next-close",
            weights=weights,
        )
    closes, status = PRICES.close, account_status(account)
    excess_factor = 1.3 * closes.A1.iloc[26] / closes.A1.iloc[25] - 0.3  # excess shares for one bar
    wealth = closes.A0.iloc[25] / closes.A0.iloc[23] * closes.A1.iloc[28] / closes.A1.iloc[26]
    assert status["wealth"] == pytest.approx(wealth * excess_factor)
    assert status["cash"] >= 0
    assert set(status["positions"]) == {"A1"}


def test_rescaling_adds_note_and_event(account):
    (
        run_step(account, slice_through_row(PRICES, 20), BuyAndHold),
        run_step(account, slice_through_row(PRICES, 21), BuyAndHold),
    )
    for factor, cause in ((0.99, "dividend"), (0.99 / 4, "split")):
        notes = run_step(
            account,
            slice_through_row(scale_first_asset(PRICES, slice(None), factor), 21),
            BuyAndHold,
        ).notes
        assert len(notes) == 1
        assert f"A0 were adjusted as for a {cause}" in notes[0]
    assert [event["amount"] for event in account_status(account)["events"]] == pytest.approx(
        [1 / 0.99, 4]
    )
