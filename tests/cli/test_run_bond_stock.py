import json
import re

import pytest
from click.testing import CliRunner
from markets import get_asset_frame, make_random_prices

from btfolio.cli.commands import program
from btfolio.errors import SettingError
from btfolio.research import backtest
from btfolio.research.seeds import run_seeds

SHORT_PERIOD_ARGUMENTS = "--start", "2008-03", "--end", "2009-06"


def invoke_strategy(*arguments):
    arguments = ["--strategy", *map(str, arguments)]
    return CliRunner().invoke(program, arguments, catch_exceptions=False).stdout


def get_row_cells(output, label):
    return next(line for line in output.splitlines() if line.startswith(label))[
        len(label) :
    ].split()


@pytest.fixture(scope="module")
def model_based_outputs(tmp_path_factory):
    """Return the printed summary and the HTML report of the default `model-based` run."""
    report_path = tmp_path_factory.mktemp("model-based") / "run.html"
    return invoke_strategy("model-based", "--report", report_path), report_path.read_text("utf-8")


def test_summary_lists_bond_stock_and_oracle_baselines(model_based_outputs):
    output, _ = model_based_outputs
    assert get_row_cells(output, "model-based")[:5] == ["1.759", "8.0%", "7.4%", "13.0%", "0.46"]
    assert get_row_cells(output, "bond")[:2] == ["1.170", "2.0%"]
    assert get_row_cells(output, "stock")[:5] == ["1.525", "6.8%", "5.5%", "17.2%", "0.28"]
    assert get_row_cells(output, "oracle (hindsight)")[0] == "55.04"
    assert "2008-12-31 to 2016-11-30" in output
    assert "--seeds" not in output


def test_json_has_period_counts_and_baseline_wealths():
    summary = json.loads(invoke_strategy("model-based", "--json"))
    assert (summary["training_periods"], summary["periods"]) == (2263, 1993)
    baselines = {
        name: (baseline["wealth"], baseline["hindsight"])
        for name, baseline in summary["beside"].items()
    }
    assert baselines == {
        "bond": (pytest.approx(1.169692), False),
        "stock": (pytest.approx(1.524640), False),
        "oracle": (pytest.approx(55.038234), True),
    }


def test_oracle_is_always_labelled_as_hindsight():
    output = invoke_strategy("oracle")
    assert output.count("oracle") == output.count("oracle (hindsight)") == 2


def test_random_learner_suggests_seeds_and_summary_fits_one_screen():
    assert "Try --seeds" in invoke_strategy("q-learning")
    output = invoke_strategy("q-learning", "--seeds", 30)
    median = run_seeds("q-learning", seeds=30)["wealth"].median()
    assert float(get_row_cells(output, "  median of 30 seeds")[0]) == pytest.approx(
        median, abs=1e-3
    )
    assert len(output.splitlines()) <= 24
    assert max(map(len, output.splitlines())) <= 100


def test_seed_percentiles_match_separate_sampled_cwmr_runs():
    arguments = "cwmr", "--data", "djia", "--param", "sample=true", "--seed", 2, "--seeds", 5
    seeds = json.loads(invoke_strategy(*arguments, "--json"))["seeds"]
    wealths = sorted(backtest("cwmr", "djia", sample=True, seed=s).wealth for s in range(2, 7))
    assert seeds["median"]["wealth"] == pytest.approx(wealths[2])
    assert seeds["p5"]["wealth"] < wealths[2] < seeds["p95"]["wealth"]
    assert "95th percentile" in invoke_strategy(*arguments)


def test_seeds_of_deterministic_rule_are_reported_as_identical():
    output = invoke_strategy("model-based", "--seeds", 3, *SHORT_PERIOD_ARGUMENTS)
    assert "Every seed gave the same result" in output


def test_user_stock_trains_on_first_half(tmp_path):
    prices = make_random_prices(1, 201, opens=True)
    get_asset_frame(prices, "A0").to_csv(tmp_path / "ACME.csv")
    summary = json.loads(invoke_strategy("q-learning", "--data", tmp_path / "ACME.csv", "--json"))
    assert (summary["training_periods"], summary["periods"]) == (100, 100)
    assert summary["wealth"] == pytest.approx(backtest("q-learning", prices).wealth)


def test_index_is_not_traded_and_changes_model_based_wealth():
    arguments = "model-based", *SHORT_PERIOD_ARGUMENTS, "--json"
    without_index = json.loads(invoke_strategy(*arguments))
    with_index = json.loads(invoke_strategy(*arguments, "--index", "sp500-index"))
    assert with_index["assets"] == 2
    assert with_index["wealth"] != pytest.approx(without_index["wealth"])


def test_report_charts_wealth_of_learner_benchmark_and_bond(model_based_outputs):
    _, html = model_based_outputs
    assert "<h1>model-based on wmt</h1>" in html
    assert "gained 75.9%" in html
    assert "<h2>What was learnt</h2>" in html
    figure_json = re.search(r'<h2>Wealth</h2>.*?"application/json">(.*?)</script>', html, re.S)[1]
    traces = json.loads(figure_json)["data"]
    assert {(trace["x"][0], trace["x"][-1]) for trace in traces} == {("2008-12-31", "2016-11-30")}
    assert {trace["name"]: trace["y"][-1] for trace in traces} == pytest.approx(
        {"model-based": 1.758689, "bond": 1.169692, "equal-weight buy-and-hold": 1.524640}, rel=1e-5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "tse"], "--param assets=S01"),
        (["--trade-from", "2000-02-01"], "later trade_from"),
        (["--seeds", 0], "seeds must be"),
        (["--data", "no such file", "--report", "."], "Cannot write"),
    ],
)
def test_invalid_arguments_raise_setting_error(arguments, message):
    with pytest.raises(SettingError, match=message):
        invoke_strategy("q-learning", *arguments)
