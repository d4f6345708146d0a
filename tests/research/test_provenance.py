"""A result's provenance identifies its data and code, and is enough to repeat it."""

import json
import re
from pathlib import Path

import backtrader as bt
import pandas as pd
import pytest

from btfolio.core.config import get_options
from btfolio.feeds import load_prices
from btfolio.research import backtest, walk_forward
from btfolio.strategies import CWMR

CLOSES = load_prices("us20", start="2020", end="2020").close[["KO", "PEP", "XOM"]]


def compute_digest(prices):
    return backtest("crp", prices).provenance["data_digest"]


@pytest.mark.parametrize(
    ("strategy", "data", "options"),
    [
        ("cwmr", "djia", {"eps": -1, "cost_bps": 5}),
        ("min-variance", "us20", {"start": "2021", "rebalance": "monthly", "commission": "ibkr"}),
        ("crp", "us20", {"start": "2022", "weights": {"KO": 0.5}, "benchmark": "sp500-index"}),
        ("model-based", "wmt", {}),
    ],
)
def test_parameters_repeat_run(strategy, data, options):
    summary = backtest(strategy, data, **options).summary()
    parameters = json.loads(json.dumps(summary["provenance"], allow_nan=False))["parameters"]
    repeated = backtest(strategy, data, **parameters).summary()
    for key in ("wealth", "sharpe", "benchmark_wealth", "provenance"):
        assert repeated[key] == summary[key]


def test_provenance_lists_version_and_defaults():
    provenance = backtest("cwmr", CLOSES).provenance
    setup = (Path(__file__).parents[2] / "setup.cfg").read_text()
    assert provenance["version"] == re.search("version = (.*)", setup)[1]
    assert provenance["parameters"].keys() >= get_options().keys()
    assert provenance["parameters"].items() >= CWMR.get_parameter_defaults().items()
    assert provenance["parameters"]["fill"] == "next-close"
    assert provenance["code_digest"] is None


def test_data_digest_depends_on_content_only(tmp_path):
    CLOSES.to_csv(tmp_path / "prices.csv", sep=";")
    assert compute_digest(tmp_path / "prices.csv") == compute_digest(CLOSES)
    edited = CLOSES.copy()
    edited.iloc[100, 1] += 1e-9
    variants = CLOSES, edited, CLOSES.rename(columns={"KO": "K"}), CLOSES.shift(7, "D")
    assert len(set(map(compute_digest, variants))) == len(variants)


def test_other_tables_and_user_code_have_digests(tmp_path):
    def build_provenance(weight):
        (tmp_path / "rule.py").write_text(
            "from btfolio.strategies import CRP\n"
            f"class Mine(CRP):\n    params = dict(unused={weight})\n"
        )
        (tmp_path / "mix.csv").write_text(f"asset,weight\nKO,{weight}\n")
        options = dict(
            weights=tmp_path / "mix.csv",
            cash_rate=pd.Series(weight / 10, CLOSES.index),
            benchmark=CLOSES.KO * weight,
        )
        return backtest(f"{tmp_path}/rule.py", CLOSES, **options).provenance

    first, second = build_provenance(0.3), build_provenance(0.4)
    assert first == build_provenance(0.3)
    assert first["code_digest"] != second["code_digest"]
    for key in ("cash_rate", "benchmark"):
        assert first["input_digests"][key] != second["input_digests"][key]
    assert [item["parameters"]["weights"] for item in (first, second)] == [{"KO": 0.3}, {"KO": 0.4}]


def test_commission_object_is_described_without_its_address():
    scheme = bt.CommInfoBase(commission=0.001, percabs=True, stocklike=True)
    commission = backtest("crp", CLOSES, commission=scheme).provenance["parameters"]["commission"]
    assert commission["CommInfoBase"]["commission"] == 0.001


def test_walk_forward_lists_each_selected_value_by_date():
    table = walk_forward("cwmr", CLOSES, {"eps": [-1, 0.5]}, train=20, test=20)
    values_by_date = table.result.provenance["parameters"]["eps"]
    assert len(values_by_date) > 1
    for row in table.rows[:-1]:
        date = max(date for date in values_by_date if date <= row["start"])
        assert values_by_date[date] == row["params"]["eps"]


def test_code_of_sleeve_has_digest(tmp_path):
    provenances = []
    for eps in (0, -1):
        (tmp_path / "sleeve.py").write_text(
            "from btfolio.strategies import CWMR\n"
            f"class Mine(CWMR):\n    params = dict(eps={eps})\n"
        )
        provenances.append(
            backtest("blend", CLOSES, strategies=f"{tmp_path}/sleeve.py:Mine").provenance
        )
    first, second = provenances
    assert first["code_digest"] != second["code_digest"]
    assert first["input_digests"]["strategies"] != second["input_digests"]["strategies"]
