"""No output replaces an input, including through a relative path or a link."""

import os
import shutil

import pytest
from click.testing import CliRunner

from btfolio.cli import program
from btfolio.errors import SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest

RULE_SOURCE = """from btfolio.strategies import CRP
class Mine(CRP): pass
"""
COMMANDS = {
    "run": "run --engine array --strategy rule.py:Mine",
    "compare": "compare --strategies rule.py:Mine,market",
    "sweep": "sweep --strategy rule.py:Mine --grid cost_bps=0,1",
    "walk-forward": "walk-forward --strategy rule.py:Mine --grid band=0,0.1 --folds 1",
}


@pytest.fixture
def read_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    close = load_prices("us20", start="2022").close[["KO", "PEP"]]
    os.mkdir("data")
    close.to_csv("data/prices.csv")
    close["KO"].rename("INDEX").to_csv("index.csv")
    shutil.copy("data/prices.csv", "equity.csv")
    os.symlink("data/prices.csv", "link.html")
    os.link("data/prices.csv", "hard-link.html")
    (tmp_path / "rule.py").write_text(RULE_SOURCE)
    (tmp_path / "members.csv").write_text("ticker,start,end\nKO,,\nPEP,,\n")

    def read_contents():
        paths = (p for p in tmp_path.rglob("*") if p.is_file() and "pycache" not in str(p))
        return {path: path.read_bytes() for path in paths}

    return read_contents


def assert_rejected_without_writes(command_line, read_files):
    original_contents = read_files()
    error = CliRunner().invoke(program, command_line.split()).exception
    assert isinstance(error, SettingError)
    assert "Cannot write" in str(error)
    assert read_files() == original_contents


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
@pytest.mark.parametrize(
    "options",
    [
        "--data data/prices.csv --report data/../data/prices.csv",
        "--data data --report data/prices.csv",
        "--data data --report link.html",
        "--data data --report hard-link.html",
        "--data data --out data",
        "--data data --out data/new.csv",
        "--data data --report rule.py",
        "--data data --members members.csv --report members.csv",
        "--data data --param members=members.csv --report members.csv",
        "--data data --index index.csv --report index.csv",
    ],
)
def test_command_rejects_output_that_overwrites_input(command, options, read_files):
    assert_rejected_without_writes(f"{command} {options}", read_files)


def test_output_directory_cannot_overwrite_input_table(read_files):
    assert_rejected_without_writes(f"{COMMANDS['run']} --data equity.csv --out .", read_files)
    assert_rejected_without_writes(f"{COMMANDS['compare']} --data equity.csv --out .", read_files)
    assert_rejected_without_writes("reproduce cwmr --data equity.csv --out equity.csv", read_files)


def test_paper_status_report_cannot_overwrite_input(read_files):
    first_step = "paper step --account a.db --strategy rule.py:Mine --data data"
    assert CliRunner().invoke(program, first_step.split()).exit_code == 0
    for name in ("a.db", "data/prices.csv", "rule.py"):
        assert_rejected_without_writes(f"paper status --account a.db --report {name}", read_files)


def test_result_save_and_report_cannot_overwrite_input(read_files):
    result, original_contents = (
        backtest("crp", load_prices("equity.csv", start="2022-06")),
        read_files(),
    )
    os.chdir("data")
    for write, output_path in ((result.save, ".."), (result.report, "../equity.csv")):
        with pytest.raises(SettingError, match="it is an input"):
            write(output_path)
    assert read_files() == original_contents
    result.save("results")
    result.save("results")
