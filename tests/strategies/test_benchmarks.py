"""The `weights` parameter of `crp`."""

import pytest

from btfolio.errors import SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest

US20 = load_prices("us20", start="2019", end="2020-06")


@pytest.mark.parametrize(
    "weights", ["KO:0.6,pep:0.3", "KO:60%, PEP:30%, cash:10%", {"PEP": 0.3, "KO": 0.6}]
)
def test_crp_accepts_each_weights_format(weights):
    growth = (1 + US20.close[["KO", "PEP"]].pct_change()[1:] @ [0.6, 0.3]).prod()
    assert backtest("crp", US20, weights=weights, fill="close").wealth == pytest.approx(growth)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("KO:0.6,PEP:0.6", "sum to 1.2.*at most 1"),
        ("KOO:1", "Unknown asset"),
        ("KO:-1", "at least 0"),
    ],
)
def test_invalid_crp_weights_raise_setting_error(weights, message):
    with pytest.raises(SettingError, match=message):
        backtest("crp", US20, weights=weights)
