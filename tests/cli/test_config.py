"""`--config`: a file gives the same result as the command line that it stands for."""

import click
import pytest
from command_line import invoke_command, run_json_command

from btfolio.cli.commands import COMMANDS, program
from btfolio.errors import SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest

CLOSES = load_prices("us20", start="2019", end="2020").close[["KO", "PEP", "XOM"]]
RULE = """
from btfolio.strategies import PortfolioStrategy

class First(PortfolioStrategy):
    def decide(self, prices):
        return [1, 0, 0]
"""
BASE = 'strategy = "cwmr"\ndata = "prices.csv"\n'
LABELLED = """
data = "prices.csv"
cost-bps = 10
rebalance = "monthly"

[strategies]
Defensive = { strategy = "crp", weights = { KO = 0.8, XOM = 0.2 }, rebalance = "Quarterly" }
Oil = { strategy = "crp", weights = "KO:0.2,XOM:0.8" }
"S&P 500" = { strategy = "market", data = "sp500-index" }
Mine = "rule.py:First"

[strategies.min-variance]
window = 60
"""


@pytest.fixture(autouse=True)
def study_directory(tmp_path, monkeypatch):
    """A directory of inputs, below the working directory."""
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "study").mkdir()
    CLOSES.to_csv(directory / "prices.csv")
    (directory / "rule.py").write_text(RULE)
    return directory


def write_config(text, name="run.toml", encoding="utf-8"):
    with open(path := f"study/{name}", "w", encoding=encoding) as file:
        file.write(text)
    return f"--config {path}"


def list_commands():
    context = click.Context(program)
    for name in COMMANDS:
        command = program.get_command(context, name)
        subcommands = getattr(command, "commands", {})
        yield from [(f"{name} {key}", item) for key, item in subcommands.items()] or [
            (name, command)
        ]


def parse_options(command_name, arguments):
    command = dict(list_commands())[command_name]
    with command.make_context(command_name, arguments.split()) as context:
        return context.params


@pytest.mark.parametrize(("name", "command"), list(list_commands()), ids=lambda x: str(x)[:20])
def test_every_option_of_every_command_can_be_in_file(name, command):
    lines, arguments = [], []
    for parameter in command.params:
        if not parameter.expose_value:
            continue
        key, is_option = parameter.opts[0].lstrip("-"), isinstance(parameter, click.Option)
        if is_option and parameter.is_flag:
            lines.append(f"{key} = true")
            arguments.append(f"--{key}")
            continue
        text = getattr(parameter.type, "choices", ["1"])[0]
        text = (
            "/1"
            if any(word in (parameter.metavar or "") for word in ("FILE", "DIR", "PATH"))
            else text
        )
        text = "1" if parameter.type.name != "text" and text == "/1" else text
        lines.append(f'{key} = "{text}"')
        arguments.append(f"--{key}={text}" if is_option else text)
    assert parse_options(name, write_config("\n".join(lines))) == parse_options(
        name, " ".join(arguments)
    )


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("start = 2019-03-01\ncost_bps = 5", "--start 2019-03-01 --cost-bps 5"),
        ("rebalance = 5\nratios = false\nreturns = true", "--rebalance 5 --returns"),
        ("returns = false", ""),
        ('tickers = ["BRK.B", "KO"]', "--tickers BRK.B,KO"),
        ("benchmark = { BRK.B = 0.6, KO = 0.4 }", "--benchmark BRK.B:0.6,KO:0.4"),
        ('commission = { KO = "flat:1" }', "--commission KO@flat:1"),
        ('filter = { SERIES = ["EQ", "BE"] }', "--filter SERIES=EQ --filter SERIES=BE"),
        ('[columns]\nrates.date = "Day"', "--columns rates.date=Day"),
        ('param = ["eps=-1"]', "--param eps=-1"),
        (
            '[param]\ncwmr.eps = -1\nsample = true\nassets = ["A", "B"]\nweights = { A = 1 }',
            "--param cwmr.eps=-1 --param sample=true --param assets=A,B --param weights=A:1",
        ),
    ],
)
def test_toml_values_equal_command_line_text(text, arguments):
    expected = parse_options("run", f"--strategy crp {arguments}")
    assert parse_options("run", f"--strategy crp {write_config(text)}") == expected


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("cost-bps = 5\nlot = 1", "--cost-bps 0", "--cost-bps 0 --lot 1"),
        ('data = ["djia", "tse"]', "--data msci", "--data msci"),
        ('data = "djia"', "--tickers KO", "--tickers KO"),
        ("[param]\neps = 1\nphi = 2", "--param eps=3", "--param phi=2 --param eps=3"),
        ("band = 0.1\n[param]\nlot = 1", "--param band=0 --lot 2", "--param band=0 --lot 2"),
        (
            "cost-bps = 5\ntest = 9",
            "--grid cost_bps=0,1 --folds 2",
            "--grid cost_bps=0,1 --folds 2",
        ),
        ('[grid]\neps = [1, 2]\nphi = "1..3"', "--param eps=0", "--grid phi=1..3 --param eps=0"),
    ],
)
def test_command_line_overrides_file(text, overrides, expected):
    required = "--strategy cwmr --grid seed=1"
    actual = parse_options("walk-forward", f"{overrides} {write_config(text)} {required}")
    assert actual == parse_options("walk-forward", f"{expected} {required}")


def test_later_file_overrides_earlier_file():
    first = write_config(BASE + "lot = 1\n[param]\neps = 1\nphi = 2", "first.toml")
    second = write_config('tickers = "KO"\n[param]\neps = 3', "second.toml")
    expected = "--strategy cwmr --lot 1 --tickers KO --param phi=2 --param eps=3"
    assert parse_options("run", f"{first} {second}") == parse_options("run", expected)


def test_paths_are_relative_to_file(study_directory):
    CLOSES.KO.to_csv(study_directory / "ko.csv")
    (study_directory / "monthly").mkdir()
    (CLOSES * 0 + 1).to_csv("prices.csv")  # must not be read
    config = write_config(
        'strategy = "blend"\ndata = "prices.csv"\nout = "monthly"\nrebalance = "monthly"\n'
        'benchmark = { "ko.csv" = 0.5, XOM = 0.5 }\nengine = "array"\n'
        '[param]\nstrategies = ["rule.py:First:2", "crp"]',
        encoding="utf-8-sig",
    )
    summary = run_json_command(f"{config} --report page.html")
    options = dict(rebalance="monthly", strategies="study/rule.py:First:2,crp")
    assert summary["wealth"] == pytest.approx(backtest("blend", CLOSES, **options).wealth)
    mix = backtest("crp", CLOSES, weights="KO:0.5,XOM:0.5", rebalance="monthly")
    assert summary["benchmark_wealth"] == pytest.approx(mix.wealth)
    assert (study_directory / "monthly/equity.csv").exists()
    assert (study_directory.parent / "page.html").exists()


def test_file_in_working_directory_does_not_replace_missing_file():
    CLOSES.KO.to_csv("ko.csv")
    with pytest.raises(SettingError, match=r"study/ko\.csv"):
        invoke_command(write_config(BASE + 'benchmark = "ko.csv"'))


def test_labelled_strategies_equal_single_backtests():
    rows = {row["label"]: row for row in run_json_command(f"compare {write_config(LABELLED)}")}
    trade_from = CLOSES.index[CLOSES.index.get_loc(rows["Oil"]["start"]) + 1]
    options = dict(cost_bps=10, rebalance="monthly", trade_from=trade_from)
    expected = {
        "Defensive": backtest(
            "crp", CLOSES, weights="KO:0.8,XOM:0.2", **options | {"rebalance": "quarterly"}
        ),
        "Oil": backtest("crp", CLOSES, weights="KO:0.2,XOM:0.8", **options),
        "S&P 500": backtest("market", "sp500-index", start="2019", end="2020", **options),
        "Mine": backtest("crp", CLOSES, weights="KO:1", **options),
        "min-variance": backtest("min-variance", CLOSES, window=60, **options),
    }
    assert rows.keys() == expected.keys()
    for label, result in expected.items():
        assert rows[label]["wealth"] == pytest.approx(result.wealth)
        assert rows[label]["benchmark_wealth"] == pytest.approx(expected["Oil"].benchmark_wealth)


def test_command_line_overrides_labelled_strategies():
    command = f"compare {write_config(LABELLED)} --rebalance 7 --param oil.weights=PEP:1"
    rows = {row["label"]: row for row in run_json_command(f"{command} --data study/prices.csv")}
    assert {row["params"]["rebalance"] for row in rows.values()} == {7}
    assert rows["Oil"]["params"]["weights"] == "PEP:1" != rows["Defensive"]["params"]["weights"]
    assert rows["S&P 500"]["data"] == "sp500-index"
    assert len(run_json_command(f"{command} --strategies crp".replace("oil.", ""))) == 1


def test_paper_account_opened_from_file_steps_from_other_directory(study_directory, monkeypatch):
    CLOSES.KO.to_csv(study_directory / "ko.csv")
    config = write_config(BASE + 'account = "a.db"\nbenchmark = "ko.csv:0.5,XOM:0.5"')
    assert run_json_command(f"paper step {config} --end 2020-12-28")["date"] == "2020-12-28"
    monkeypatch.chdir(study_directory)
    assert run_json_command("paper step --account a.db --end 2020-12-29")["date"] == "2020-12-29"
    assert run_json_command("paper status --account a.db")["benchmark"] == "ko.csv:0.5,XOM:0.5"


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("run", "cost-bsp = 5", r"run\.toml: Unknown option of run 'cost-bsp'.*'cost-bps'"),
        ("run", LABELLED, "strategies is for btfolio compare"),
        ("run", "eps = 5", r"parameters go in \[param\]"),
        ("run", 'config = "other.toml"', "Unknown option of run 'config'"),
        ("run", BASE + "[param]\nepps = 5", "Unknown cwmr parameter 'epps'"),
        ("run", "cost-bps = 5\ncost_bps = 6", "given twice"),
        ("run", 'ratios = "no"', "ratios: it takes true or false"),
        ("run", "cost-bps =", "not TOML.*line 1|not TOML.*end of document"),
        ("run", BASE + 'report = "run.toml"', "it is the file of --config"),
        ("sweep", '[grid]\nweights = ["KO:0.5,XOM:0.5"]', "commas separate the items"),
        ("compare", "[strategies.crp]\nstart = 2020", "In crp: start is an option of the whole"),
        ("compare", "[strategies.crp]\nwieghts = 1", "In crp: Unknown crp parameter 'wieghts'"),
        ("compare", '[[strategies]]\nstrategy = "crp"', r"\[strategies.LABEL\]"),
        ("compare", "[strategies]", "non-empty"),
    ],
)
def test_invalid_file_is_rejected(command, text, message):
    with pytest.raises(SettingError, match=message):
        invoke_command(f"{command} {write_config(text)}")


def test_broker_key_is_rejected_without_being_printed():
    with pytest.raises(SettingError, match="only from the environment") as error:
        invoke_command(f"paper step {write_config('APCA_API_SECRET_KEY = "fake-value"')}")
    assert "fake-value" not in str(error.value)


def test_missing_file_is_rejected():
    with pytest.raises(SettingError, match=r"Cannot read --config none\.toml"):
        invoke_command("--config none.toml")


def test_param_names_label_with_dot_and_sleeve():
    config = write_config('data = "prices.csv"\n[strategies]\n"v1.2" = "blend"\nv1 = "cwmr"')
    rows = run_json_command(f"compare {config} --param v1.2.cwmr.eps=-1 --param v1.eps=0")
    expected = {"v1.2": {"cwmr.eps": -1}, "v1": {"eps": 0}}
    assert {row["label"]: row["params"] for row in rows} == expected
