import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from markets import get_asset_frame, make_random_prices

from btfolio.cli.commands import program
from btfolio.errors import BtfolioError
from btfolio.research import backtest

ENTRY_SCRIPT = Path(__file__).parents[2] / "run_backtest.py"
REQUIRED_KEYS = {
    *("wealth", "periods", "annual_return", "cagr", "volatility", "sharpe", "max_drawdown"),
    *("turnover", "rejected_orders", "break_even_bps"),
}


def run_python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def invoke_cli(*arguments):
    return CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False).stdout


def test_default_cwmr_run_prints_expected_summary():
    output = invoke_cli("--strategy", "cwmr")
    for expected_text in (
        "6.40e15",
        "14.50",
        "5.00e11",
        "7.11e6",
        "35.7 bp",
        "nyse-o",
        "at the close",
    ):
        assert expected_text in output
    assert len(output.splitlines()) <= 24


def test_help_does_not_import_numba_or_pandas():
    process = run_python("-X", "importtime", ENTRY_SCRIPT, "--help")
    assert "--strategy" in process.stdout
    assert "numba" not in process.stderr
    assert "pandas" not in process.stderr


def test_user_error_prints_no_traceback():
    process = run_python(ENTRY_SCRIPT, "--strategy", "cwrm")
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr.startswith("Error: Unknown strategy 'cwrm'. Did you mean 'cwmr'?")


@pytest.mark.parametrize("path", [[], ["--engine", "array"], ["--broker", "stock"]])
def test_directory_run_json_and_csv_match_backtest(path, tmp_path):
    prices = make_random_prices(opens=True)
    for asset in prices.assets:
        get_asset_frame(prices, asset).to_csv(tmp_path / f"{asset}.csv")
    output = invoke_cli(
        *("--strategy", "cwmr", "--param", "variant=stdev", "--data", tmp_path, *path),
        *("--commission", "ibkr", "--commission", "A1@flat:5", "--lot", 1, "--cash", 20000),
        *("--trade-from", "2020-01-15", "--end", "2020-03-10", "--json", "--out", tmp_path / "out"),
    )
    expected = backtest(
        "cwmr",
        prices,
        variant="stdev",
        commission={None: "ibkr", "A1": "flat:5"},
        lot=1,
        cash=20000,
        trade_from="2020-01-15",
        end="2020-03-10",
    )
    summary = json.loads(output)
    assert summary.keys() >= REQUIRED_KEYS
    assert (summary["fill"], summary["wealth"]) == ("open", pytest.approx(expected.wealth))
    equity, weights, trades = (
        pd.read_csv(tmp_path / "out" / f"{name}.csv") for name in ("equity", "weights", "trades")
    )
    assert list(equity) == ["date", "equity"]
    assert list(weights) == ["decision_date", *prices.assets]
    assert equity.equity.tolist() == pytest.approx(expected.equity.tolist())
    assert trades.fee.sum() == pytest.approx(summary["costs_paid"])


def test_strategy_is_loaded_from_file(tmp_path):
    (rule_path := tmp_path / "strategies.py").write_text(
        "from btfolio.strategies import PortfolioStrategy\n"
        "class First(PortfolioStrategy):\n"
        "    params = dict(weight=1.0)\n"
        "    def decide(self, prices):\n"
        "        return [self.p.weight] + [0] * 29\n"
    )
    output = invoke_cli(
        "--strategy", f"{rule_path}:First", "--param", "weight=0", "--data", "djia", "--json"
    )
    assert json.loads(output)["wealth"] == 1
    with pytest.raises(BtfolioError, match="Did you mean 'First'"):
        invoke_cli("--strategy", f"{rule_path}:Frist")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--param", "eps"], "KEY=VALUE"),
        (["--param", "eps=1", "--param", "eps=2"], "twice"),
        (["--param", "engine=array"], "parameter 'engine'"),
        (["--param", "cash=5"], "parameter 'cash'"),
        (["--cost-bps", "-1"], "at least 0"),
        (["--commission", "ibkr", "--commission", "flat:x"], "is not a number"),
        (["--data", "djia", "--tickers", "A"], "not both"),
        (["--start", "2010-01-01", "--end", "2005-01-01"], "2010-01-01"),
        (["--engine", "array", "--broker", "stock"], "no broker"),
        (["--periods-per-year", "0"], "above 0"),
        (["--risk-free-rate", "4"], "such as 0.02"),
        (["--out", ENTRY_SCRIPT], "Cannot write"),
    ],
)
def test_invalid_arguments_raise_btfolio_error(arguments, message):
    with pytest.raises(BtfolioError, match=message):
        invoke_cli("--strategy", "cwmr", *arguments)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("sweep --strategy cwmr", "--grid KEY=A,B"),
        ("paper step", "--account FILE"),
        ("compare --strategies cwmr olmar", "A,B,C without spaces"),
        ("--strategy cwmr --data a.csv b.csv", "repeat --data"),
    ],
)
def test_usage_error_includes_hint(arguments, hint):
    process = CliRunner().invoke(program, arguments)
    assert process.exit_code == 2
    assert hint in process.stderr


def test_summary_explains_missing_break_even():
    output = invoke_cli("--strategy", "cwmr", "--data", "djia")
    assert "none: it is ahead at no rate tested, from 0 to" in output
    output = invoke_cli("--strategy", "best-stock", "--data", "djia")
    assert "none: it is ahead at 0 to 4,999 bp a side" in output


def test_list_shows_strategies_and_parameters():
    assert "variant=var" in invoke_cli("list")
    assert {"cwmr", "market"} <= {
        entry["name"] for entry in json.loads(invoke_cli("list", "--json"))
    }
