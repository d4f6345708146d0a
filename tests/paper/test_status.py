"""The verdict and the notes in the status of an account."""

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices
from paper_accounts import (
    run_step,
    slice_through_row,
)

from btfolio.brokers import ProportionalCommission
from btfolio.feeds import Prices
from btfolio.paper import LocalBroker, account_status
from btfolio.strategies import CRP, Blend

PRICES = make_random_prices(4, 40, seed=1)


def make_broker(account, **settings):
    return LocalBroker(account, commission=ProportionalCommission(bps=10), **settings)


def make_outperforming_closes():
    closes = make_random_prices(1, 45).close
    gains = np.random.default_rng(1).normal(0.008, 0.001, len(closes))
    return closes.assign(B=closes.A0 * np.exp(gains.cumsum()))


@pytest.mark.parametrize(
    ("benchmark", "settings", "expected"),
    [("A0", {}, []), ("A0", {"coc": True}, ["fill"]), ("^A0", {}, ["total_return"])],
)
def test_status_applies_backtest_outperformance_conditions(benchmark, settings, expected, tmp_path):
    prices, account = (
        Prices(make_outperforming_closes().rename(columns={"A0": benchmark})),
        tmp_path / "a",
    )
    for row in (0, -1):
        broker = make_broker(account, benchmark=benchmark, **settings)
        run_step(broker, slice_through_row(prices, row), CRP, weights="B:1")
    status = account_status(account)
    assert status["failed_conditions"] == expected
    assert status["outperforms_benchmark"] == (not expected)


@pytest.mark.parametrize("is_removed", [False, True])
def test_status_stresses_position_without_prices(is_removed, tmp_path):
    closes, account = make_outperforming_closes(), tmp_path / "a"
    closes.iloc[30:, 1] = np.nan
    closes.iloc[30:, 0] = closes.A0.iloc[29] * np.exp(-1e-4 * np.arange(1, 16))
    closes = pd.concat([closes, closes[-1:].shift(7, "D")])
    for row in (0, -2):
        broker = make_broker(account, benchmark="A0", allow_missing=True)
        run_step(broker, slice_through_row(Prices(closes), row), CRP, assets="A0,B", weights="B:1")
    if is_removed:
        broker = make_broker(account, benchmark="A0", accept_changes=True)
        run_step(broker, Prices(closes[["A0"]]), CRP)
    status = account_status(account)
    assert status["failed_conditions"] == ["delistings"]
    assert status["delisted_weight"] == pytest.approx(float(is_removed), abs=1e-6)


def test_blend_on_paper_notes_that_no_floor_applies(tmp_path):
    notes = run_step(account := tmp_path / "a", PRICES, Blend, strategies="cwmr").notes
    for reported_notes in (notes, account_status(account)["notes"]):
        assert any(note.startswith("No floor is in force") for note in reported_notes)
