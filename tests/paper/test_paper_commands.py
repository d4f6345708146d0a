"""The `paper step` and `paper status` commands, in process and as subprocesses."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from markets import make_random_prices
from paper_accounts import dump_account, run_paper_command, slice_through_row

import btfolio
from btfolio import feeds
from btfolio.cli.commands import program
from btfolio.errors import BtfolioError
from btfolio.paper import account as accounts
from btfolio.research import backtest

PRICES = make_random_prices(3, 30)
PROGRAM = [sys.executable, str(Path(btfolio.__file__).with_name("run_backtest.py")), "paper"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_prices(10)
    return tmp_path


def write_prices(row, start=0, columns=PRICES.assets, path="prices.csv"):
    PRICES.close[columns][start : row + 1].to_csv(path)


def run_step_command(*arguments, account="a.db"):
    return run_paper_command("step", "--account", account, *arguments)


def read_status(account="a.db"):
    return run_paper_command("status", "--account", account, "--json")


def open_account(*arguments):
    return run_step_command("--strategy", "cwmr", "--data", "prices.csv", *arguments)


def test_later_steps_need_only_account_option_from_any_directory(working_directory, monkeypatch):
    Path("mine.py").write_text("from btfolio.strategies import CWMR\nclass Mine(CWMR): pass\n")
    options = [
        "--param",
        "variant=stdev",
        "--cost-bps",
        "10",
        "--cash",
        "5000",
        "--start",
        "2020-01-03",
    ]
    assert "Orders" in run_step_command(
        "--strategy", "mine.py:Mine", "--data", "prices.csv", *options
    )
    (working_directory / "elsewhere").mkdir()
    monkeypatch.chdir(working_directory / "elsewhere")
    for row in range(11, 16):
        write_prices(row, start=row % 2, columns=["A2", "A0", "A1"], path="../prices.csv")
        assert "Settled" in run_step_command(account="../a.db")
    assert "no new bar" in run_step_command(account="../a.db")
    settings = dict(
        variant="stdev", cost_bps=10, cash=5000, trade_from=PRICES.dates[11], fill="next-close"
    )
    result = backtest("cwmr", slice_through_row(PRICES, 15), start="2020-01-03", **settings)
    actual_status = read_status("../a.db")
    assert actual_status["equity"] == pytest.approx(result.equity.iloc[-1], rel=1e-9)
    position_value = sum(
        shares * PRICES.close[name].iloc[15] for name, shares in actual_status["positions"].items()
    )
    assert actual_status["equity"] == pytest.approx(actual_status["cash"] + position_value)


def test_learner_steps_through_bundled_data_with_end_date():
    run_step_command(
        "--strategy",
        "q-learning",
        "--data",
        "wmt",
        "--seed",
        2,
        "--fill",
        "close",
        "--end",
        "2004-01-09",
    )
    for day in range(12, 17):
        run_step_command("--end", f"2004-01-{day}")
    result = backtest("q-learning", "wmt", seed=2, trade_from="2004-01-12", end="2004-01-16")
    assert list(read_status()["history"].values()) == pytest.approx(list(result.equity), rel=1e-9)


def test_changed_option_is_stored_only_after_acceptance():
    open_account("--param", "band=0.01", "--param", "variant=stdev", "--cost-bps", 10)
    open_account("--cost-bps", 10, "--band", 0.01)
    changes = ("--param", "band=0.02", "--commission", "ibkr")
    with pytest.raises(BtfolioError, match=r"band was 0.01 and is now 0.02; costs was 10 bp"):
        run_step_command(*changes)
    run_step_command()
    run_step_command(*changes, "--accept-changes")
    run_step_command()
    settings = read_status()["settings"]
    assert (settings["parameter band"], settings["parameter variant"]) == (0.02, "stdev")


def test_dry_run_prints_orders_and_creates_no_file():
    assert "Orders" in open_account("--dry-run")
    assert open_account("--dry-run", "--json")["orders"][0]["shares"] > 0
    assert [path.name for path in Path().iterdir()] == ["prices.csv"]


def test_status_text_and_html_report_show_same_content():
    PRICES.close.rename(columns={"A0": "<b>A0"}).to_csv("prices.csv")
    run_step_command("--strategy", "crp", "--data", "prices.csv", "--end", "2020-01-10")
    run_paper_command("status", "--account", "a.db", "--report", "young.html")
    run_step_command()
    output = run_paper_command("status", "--account", "a.db", "--report", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    for text in (
        "Positions",
        "Open orders",
        "Latest fills",
        f"{read_status()['equity']:,.2f}",
        "33.3%",
    ):
        assert text in output
        assert text in page
    assert "&lt;b&gt;A0" in page
    assert "<b>A0" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("step", "give --strategy, and --data or --tickers"),
        ("status", "There is no account"),
        ("step --strategy bcrp --data prices.csv", "hindsight"),
        ("step --strategy crp --data prices.csv --cash 0", "cash must be"),
        ("step --strategy crp --data prices.csv --bond-fund BND", "not for the local"),
        ("step --strategy crp --data prices.csv --broker alpaca --cash 5", "allocation"),
    ],
)
def test_invalid_arguments_create_no_account(arguments, message):
    with pytest.raises(BtfolioError, match=message):
        run_paper_command(*arguments.split(), "--account", "a.db")
    assert not Path("a.db").exists()


def test_download_reuses_start_date_and_rejects_stale_prices(monkeypatch):
    starts, age_days = [], [10]
    dates = pd.bdate_range(end=pd.Timestamp.now().normalize(), periods=30)

    def fake_download_prices(tickers, start, end):
        starts.append(start)
        return feeds.Prices(PRICES.close.set_axis(dates)[: -age_days[0]])

    monkeypatch.setattr(feeds, "download_prices", fake_download_prices)
    with pytest.raises(BtfolioError, match="stale"):
        run_step_command("--strategy", "crp", "--tickers", "A0,A1,A2")
    age_days[0] = 1
    run_step_command("--strategy", "crp", "--tickers", "A0,A1,A2")
    run_step_command()
    assert starts == [None, None, str(dates[0].date())]


def test_alpaca_step_downloads_bars_from_alpaca(alpaca):
    options = "--broker alpaca --strategy crp --tickers A0,mine --symbol MINE=A1"
    run_step_command(*options.split())
    alpaca.set_time(21)
    assert len(run_step_command("--json")["fills"]) == 2
    assert alpaca.get_weights() == pytest.approx({"A0": 0.5, "A1": 0.5}, abs=1e-4)
    assert read_status()["positions"]["MINE"] == float(alpaca.positions["A1"])
    assert "Alpaca paper" in run_paper_command("status", "--account", "a.db")


def test_concurrent_processes_step_once_and_reject_stale_prices():
    for account in ("a.db", "b.db"):
        run_step_command("--strategy", "cwmr", "--data", "prices.csv", account=account)
    write_prices(11)
    run_step_command(account="b.db")
    command = [*PROGRAM, "step", "--account", "a.db"]
    settings = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    extras = [], [], ["--end", "2020-01-10"]
    processes = [subprocess.Popen(command + extra, **settings) for extra in extras]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 1]
    assert sorted("Settled" in out for out, _ in outputs) == [False, False, True]
    assert "stale" in outputs[2][1]
    assert "Traceback" not in outputs[2][1]
    assert dump_account("a.db") == dump_account("b.db")


def test_failure_of_one_account_does_not_stop_the_others():
    write_prices(10, path="old.csv")
    for account, file in (("a.db", "old.csv"), ("b.db", "prices.csv")):
        run_step_command("--strategy", "crp", "--data", file, account=account)
    write_prices(11), Path("old.csv").unlink()
    accounts = "--account", "a.db", "--account", "b.db"
    failed, stepped = run_paper_command("step", *accounts, "--json", status=1)
    assert "old.csv" in failed["error"]
    assert failed.keys() == stepped.keys()
    assert (stepped["account"], stepped["new_bars"], stepped["error"]) == ("b.db", 1, None)
    assert "b.db: 2020-01-16: no new bar" in run_paper_command("step", *accounts, status=1)
    output = run_paper_command("status", *accounts, "--account", "c.db", status=1)
    for row in (r"a.db +crp +local +2020-01-15 +alert", r"b.db .* trading", r"c.db +error"):
        assert re.search(row, output)
    assert output.count("a.db: A step stopped") == 1
    assert len(run_paper_command("status", *accounts, "--json")) == 2
    assert "takes one account" in run_paper_command("deposit", *accounts, 5, status=2)


def test_stopped_step_prints_json_and_records_event():
    open_account()
    write_prices(9)
    result = CliRunner().invoke(program, ["paper", "step", "--account", "a.db", "--json"])
    payload = json.loads(result.stdout)
    assert (result.exit_code, payload["needs_attention"]) == (1, True)
    assert "stale" in payload["error"]
    assert [event["kind"] for event in read_status()["events"]] == ["stopped"]


def test_halted_benchmark_does_not_stop_step_with_allow_missing():
    PRICES.close.assign(A2=PRICES.close.A2[:13]).to_csv("prices.csv")
    open_account("--benchmark", "A2", "--end", "2020-01-15")
    run_step_command("--allow-missing", "--end", "2020-02-03")
    status = read_status()
    assert status["date"] == "2020-02-03"
    expected = PRICES.close.A2.iloc[12] / PRICES.close.A2.iloc[11]
    assert status["benchmark_wealth"] == pytest.approx(expected)


def test_full_disk_is_reported_as_such(monkeypatch):
    open_account()
    write_prices(29)
    monkeypatch.setattr(accounts, "DURABILITY_PRAGMAS", ["max_page_count = 1"])
    with pytest.raises(BtfolioError, match=r"disk is full.*Free some disk space"):
        run_step_command("--catch-up")
    assert read_status()["equity"] > 0


def test_report_has_weights_money_values_and_all_fills():
    open_account("--end", "2020-01-02")
    run_step_command("--catch-up", "--strategy", "crp", "--accept-changes")
    fill_count = read_status()["fill_count"]
    output = run_paper_command("status", "--account", "a.db", "--report", "page.html")
    assert f"Latest fills (20 of {fill_count};" in output
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count(">filled<") == fill_count
    for title in (">Weights<", ">Equity</h", ">Value<"):
        assert title in page
