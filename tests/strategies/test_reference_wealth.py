"""Final wealth against the OLPS toolbox and a separate NumPy implementation."""

import csv
from pathlib import Path

import pytest

from btfolio.feeds import load_prices
from btfolio.research import backtest

# The reference's name: ours, the parameters that select it, and the relative tolerance.
REFERENCE_STRATEGIES = {
    "adaptive_ons": ("adaptive-ons", {}, 1e-6),
    "anticor": ("anticor", {}, 1e-6),
    "anticor_anticor": ("anticor2", {}, 3e-3),
    "anticor_drift": ("anticor", {"drift": True}, 1e-6),
    "bcrp": ("bcrp", {}, 1e-6),
    "best": ("best-stock", {}, 1e-6),
    "bk": ("bk", {}, 1e-6),
    "bnn": ("bnn", {}, 1e-6),
    "corn": ("corn", {}, 1e-6),
    "cornk": ("corn", {"variant": "top-k"}, 3e-4),
    "cornu": ("corn", {"variant": "uniform"}, 1e-6),
    "eg": ("eg", {}, 1e-6),
    "m0": ("m0", {}, 1e-6),
    "olmar1": ("olmar", {}, 1e-6),
    "olmar2": ("olmar", {"variant": 2}, 1e-6),
    "ons": ("ons", {}, 1e-6),
    "pamr": ("pamr", {}, 1e-6),
    "pamr_1": ("pamr", {"variant": 1}, 1e-6),
    "pamr_2": ("pamr", {"variant": 2}, 1e-6),
    "rmr": ("rmr", {}, 1e-6),
    "sp_singer": ("switching", {}, 1e-6),
    "t0": ("t0", {}, 1e-6),
}
# One-layer Anticor's reference figures depend on the sign of rounding errors, and change with
# the last bit of the input (see test_anticor.py). We treat near-ties as ties, and differ by this.
ANTICOR_TOLERANCES = {"djia": 2e-5, "msci": 2e-5, "nyse-n": 5e-5, "nyse-o": 5e-5, "sp500": 1.1e-3}
TESTED_WITH_CWMR = {"cwmr", "ubah", "ucrp"}


def iterate_reference_rows():
    with (Path(__file__).parents[1] / "reference" / "wealth.csv").open() as file:
        for row in csv.DictReader(file):
            if row["strategy"] not in TESTED_WITH_CWMR:
                yield pytest.param(row, id=f"{row['strategy']}-{row['dataset']}")


@pytest.mark.parametrize("row", list(iterate_reference_rows()))
def test_defaults_give_the_reference_wealth(row):
    name, params, tolerance = REFERENCE_STRATEGIES[row["strategy"]]
    dataset, _, periods = row["dataset"].removesuffix("]").partition("[:")
    if name == "anticor":
        tolerance = ANTICOR_TOLERANCES.get(dataset, tolerance)
    prices = load_prices(dataset)
    end = prices.dates[int(periods)] if periods else None
    result = backtest(name, prices, end=end, cost_bps=float(row["cost_bps"]), **params)
    assert result.wealth == pytest.approx(float(row["wealth"]), rel=tolerance)


RECENT_WEALTH_PATH = Path(__file__).parents[1] / "reference" / "recent_wealth.csv"


@pytest.mark.parametrize(
    "row",
    list(csv.DictReader(RECENT_WEALTH_PATH.read_text().splitlines())),
    ids=lambda row: f"{row['strategy']}-{row['dataset']}-{row['cost_bps']}",
)
def test_recent_strategies_match_reference_wealth(row):
    name = row["strategy"].rstrip("12")
    params = {"variant": int(row["strategy"][-1])} if name == "denrpo" else {}
    result = backtest(name, row["dataset"], cost_bps=float(row["cost_bps"]), **params)
    assert result.wealth == pytest.approx(float(row["wealth"]), rel=1e-6)
