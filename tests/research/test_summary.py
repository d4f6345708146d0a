"""The declared types of a result's summary, and the attributes that expose its measures."""

from typing import get_type_hints

import msgspec
import pytest

from btfolio.research import backtest
from btfolio.research.summary import MeasureAttributes, Summary

MEASURE_NAMES = [
    name
    for name, member in vars(MeasureAttributes).items()
    if isinstance(member, property) and not member.__isabstractmethod__
]


@pytest.fixture(scope="module", params=[("crp", "djia"), ("model-based", "wmt")], ids=str)
def result(request):
    return backtest(*request.param, cost_bps=5)


def test_summary_matches_declared_keys_and_types(result):
    summary = msgspec.json.decode(msgspec.json.encode(result.summary(), enc_hook=float))
    assert Summary.__required_keys__ <= summary.keys()
    declared_types = get_type_hints(Summary)
    for key in summary.keys() - {"params", "provenance"}:  # msgspec rejects a recursive type
        assert msgspec.convert(summary[key], declared_types[key]) == summary[key]


def test_measure_attributes_equal_summary_values(result):
    summary = result.summary()
    names = [*MEASURE_NAMES, "market_wealth", "wealth_at_10_bps", "wealth_one_bar_late"]
    assert {name: getattr(result, name) for name in names} == {
        name: summary.get(name) for name in names
    }


def test_every_key_of_measures_is_an_attribute(result):
    assert {key: getattr(result, key) for key in result.measures} == result.measures


def test_account_measure_does_not_simulate_benchmark():
    result = backtest("crp", "djia")
    assert result.sharpe is not None
    assert "sensitivity" not in vars(result)
