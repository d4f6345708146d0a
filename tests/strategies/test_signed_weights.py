"""Short positions and leverage in `crp`, `replay` and `target_volatility`."""

import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, assert_same_curve, make_random_prices

from btfolio.errors import DataError, SettingError
from btfolio.research import backtest

CLOSE = make_random_prices(4, 90, volatility=0.01).close
MARGIN = {"allow_short": True, "max_leverage": 2, "fill": "close"}
FREE_MARGIN = MARGIN | {"borrow_fee": 0, "margin_rate": 0}


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize("weights", ["A0:1.5,A1:-50%", "A0:-1", "A0:1.2,A1:0.8,cash:-1"])
def test_signed_crp_compounds_its_weighted_returns(weights, path):
    mix = {"A0:1.5,A1:-50%": [1.5, -0.5], "A0:-1": [-1, 0]}.get(weights, [1.2, 0.8])
    expected = (1 + CLOSE[["A0", "A1"]].pct_change()[1:] @ mix).prod()
    result = backtest("crp", CLOSE, weights=weights, **FREE_MARGIN, **path)
    assert result.wealth == pytest.approx(expected, rel=1e-9)


def test_crp_reads_signed_weights_from_a_file(tmp_path):
    (path := tmp_path / "mix.csv").write_text("asset,weight\nA0,130%\nA1,-30%\n")
    weights = backtest("crp", CLOSE, weights=path, **MARGIN).weights
    assert weights.iloc[-1].tolist() == pytest.approx([1.3, -0.3, 0, 0])


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ("A0:0.5,A1:-0.3,A2:-0.1,A3:-0.1", [0.5, -0.375, -0.125, 0]),
        ("A0:-0.5,A1:0.3,A2:0.1,A3:0.1", [-0.5, 0.375, 0.125, 0]),
        ("A0:1,A1:0.5,A3:0.5", [4 / 3, 2 / 3, 0, 0]),
    ],
)
def test_weight_of_a_delisted_asset_stays_on_its_side(weights, expected):
    close = CLOSE.assign(A3=CLOSE["A3"][:20])
    result = backtest("crp", close, weights=weights, **MARGIN)
    assert result.weights.iloc[-1].tolist() == pytest.approx(expected)


def test_replay_of_a_signed_runs_weights_file_repeats_the_run(tmp_path):
    options = MARGIN | {"cost_bps": 10}
    run = backtest("crp", CLOSE, weights="A0:1.2,A1:-0.4", rebalance="monthly", **options)
    run.save(tmp_path)
    replayed = backtest("replay", CLOSE, weights=tmp_path / "weights.csv", **options)
    assert_same_curve(replayed.equity, run.equity)
    assert len(replayed.trades) == len(run.trades)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"A0": -0.5}, {"max_leverage": 2}, "A0 has a weight of -0.5.*allow_short=True"),
        ({"A0": 1, "A1": -0.5}, {"allow_short": True}, "absolute weights sum to 1.5.*max_leverage"),
        ({"A0": 2.5}, {"max_leverage": 2}, "sum to 2.5.*at most 2;"),
    ],
)
def test_weights_beyond_the_options_are_rejected(row, options, message):
    with pytest.raises(SettingError, match=message):
        backtest("crp", CLOSE, weights=row, **options)
    with pytest.raises(DataError, match=message):
        backtest("replay", CLOSE, weights=pd.DataFrame(row, CLOSE.index[:1]), **options)


@pytest.mark.parametrize(
    ("options", "max_scale"),
    [({}, 1), ({"max_leverage": 2}, 2), ({"max_leverage": 3, "max_weight": 0.6}, 2.4)],
)
@pytest.mark.parametrize("target", [0.05, 0.13, 0.9])
def test_target_volatility_scales_up_until_a_limit_binds(target, options, max_scale):
    weights = backtest("crp", CLOSE, target_volatility=target, fill="close", **options).weights
    years = (CLOSE.index[-1] - CLOSE.index[-61]).days / 365.25
    volatility = CLOSE.pct_change()[-60:].mean(axis=1).std() * np.sqrt(60 / years)
    expected = min(target / volatility, max_scale) / 4
    assert weights.iloc[-1].to_numpy() == pytest.approx(expected, rel=1e-3)
