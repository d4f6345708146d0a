import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from btfolio.cli.commands import program
from btfolio.cli.studies import read_grid
from btfolio.errors import SettingError
from btfolio.research import backtest

ENTRY_SCRIPT = Path(__file__).parents[2] / "run_backtest.py"


def invoke_cli(line, *extra_arguments):
    return CliRunner().invoke(
        program, [*line.split(), *map(str, extra_arguments)], catch_exceptions=False
    )


def get_json_rows(line, *extra_arguments):
    return json.loads(invoke_cli(line, *extra_arguments, "--json").stdout)


def test_compare_scopes_params_and_lists_hindsight_last():
    line = "compare --strategies cwmr,olmar,best-stock --data djia --cost-bps 5 --param cwmr.eps=-1"
    rows_by_strategy = {row["strategy"]: row for row in get_json_rows(line)}
    assert rows_by_strategy["cwmr"]["wealth"] == backtest("cwmr", "djia", cost_bps=5, eps=-1).wealth
    assert rows_by_strategy["olmar"]["params"] == {}
    text = invoke_cli(line).stdout
    assert text.index("olmar") < text.index("Hindsight") < text.index("best-stock")


def test_sweep_reports_best_and_failed_combinations():
    line = "sweep --strategy cwmr --data djia --grid eps=-1,-0.5 --grid phi=2,-1"
    result = invoke_cli(line, "--json")
    assert [row["wealth"] is None for row in json.loads(result.stdout)] == [False, True] * 2
    assert "2 combinations failed" in result.stderr
    text = invoke_cli(line).stdout
    assert "Deflated confidence" in text
    assert "phi must be" in text


def test_walk_forward_prints_each_fold_and_total():
    line = "walk-forward --strategy cwmr --data djia --grid eps=-1,0 --train 100 --folds 2"
    assert [row["fold"] for row in get_json_rows(line)] == [1, 2, "all"]
    assert "In-sample Sharpe" in invoke_cli(line).stdout


def test_reproduce_runs_both_papers():
    assert "1.759" in invoke_cli("reproduce bond-stock --seeds 2").stdout
    cwmr_rows = get_json_rows("reproduce cwmr --end 2000-01-20 --seeds 1")
    assert {row["data"] for row in cwmr_rows} == {"nyse-o", "nyse-n", "tse"}


def test_read_grid_expands_ranges_and_parses_values():
    texts = ["seed=0..2,7", "eps=-1:0:5", "sample=true, false", "commission=flat:1", "end=2015"]
    assert read_grid(texts) == {
        "seed": [0, 1, 2, 7],
        "eps": [-1, -0.75, -0.5, -0.25, 0],
        "sample": [True, False],
        "commission": ["flat:1"],
        "end": ["2015"],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep --strategy cwmr --grid eps", "KEY=VALUE"),
        ("sweep --strategy cwmr --grid seed=0..99999999999999999999", "limit"),
        ("sweep --strategy cwmr --grid eps=0 --param out=x", "option of this command"),
        ("sweep --strategy cwmr --grid eps=0 --param grid=x", "option of this command"),
        ("compare --strategies cwmr --param olmar.eps=1", "Unknown strategy in --param"),
    ],
)
def test_invalid_arguments_raise_setting_error(line, message):
    with pytest.raises(SettingError, match=message):
        invoke_cli(line)


def test_killed_sweep_resumes_from_journal(tmp_path):
    line, journal = "sweep --strategy cwmr --grid eps=-1:0:300", tmp_path / "journal.jsonl"
    command = [sys.executable, ENTRY_SCRIPT, *line.split(), "--workers", "1", "--out", tmp_path]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size > 5000):
            time.sleep(0.005)
        process.kill()
    partial_journal = journal.read_text()
    assert not (tmp_path / "sweep.csv").exists()
    resumed = get_json_rows(line, "--out", tmp_path)
    assert journal.read_text().startswith(partial_journal)
    assert journal.read_text().count("}}") == len(resumed) == 300
    for row in resumed[::50]:
        assert row["wealth"] == pytest.approx(backtest("cwmr", **row["params"]).wealth, 1e-9)
