"""The examples, and the code in the README and the docs, run as written."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from reference_ledger import ReferenceLedger
lazy import matplotlib

from btfolio.feeds import load_prices, load_rate
from btfolio.research import backtest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

PPO_EXAMPLE = ROOT / "examples" / "train_ppo.py"
EXAMPLES = sorted({*(ROOT / "examples").glob("*.py")} - {PPO_EXAMPLE})


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run_checked(command, directory, **run_options):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MPLBACKEND": "Agg"}
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, **run_options
    )
    assert process.returncode == 0, f"{command}\n{process.stderr}"
    return process.stdout


def simulate_wealth(closes, targets, period="D", first_row=0):
    """Return the final wealth of trading `targets` at the next close, at 10 bp a side.

    The rebalances are at `first_row` and at the first bar of each later pandas `period`.
    """
    prices, periods = closes.to_numpy(), closes.index.to_period(period)
    shares, cash = np.zeros(closes.shape[1]), 1.0
    for row in range(first_row, len(closes) - 1):
        if row == first_row or periods[row] != periods[row - 1]:
            target, values = np.asarray(targets)[row], shares * prices[row + 1]
            wealth = cash + values.sum()
            for _ in range(10):  # fixed-point iteration for the wealth after fees
                wealth = cash + values.sum() - 0.001 * np.abs(wealth * target - values).sum()
            shares, cash = wealth * target / prices[row + 1], wealth * (1 - target.sum())
    return cash + shares @ prices[-1]


def load_closes(start):
    return load_prices("us20", start=start).close


def compute_haa_wealths():
    closes, safe = load_closes("2005"), ["KO", "PG"]
    monthly = closes[~closes.index.to_period("M").duplicated(keep="last")]
    scores = sum(map(monthly.pct_change, (1, 3, 6, 12))).dropna()
    risky = scores[["AAPL", "BAC", "GE", "HD", "JPM", "MSFT", "PFE", "XOM"]]
    is_held = (risky.rank(axis=1, ascending=False) <= 4) & (risky > 0)
    targets = is_held.mul(scores["JNJ"] > 0, axis=0) / 4
    is_safest = scores[safe].eq(scores[safe].max(axis=1), axis=0)
    targets[safe] = is_safest.mul(1 - targets.sum(axis=1), axis=0)
    return [backtest("replay", closes, weights=targets, cost_bps=10).wealth]


def compute_optimise_wealths():
    return [
        backtest("cwmr", "us20", start="2015", rebalance=period, lot=1, commission="ibkr").wealth
        for period in ("daily", "weekly", "monthly")
    ]


def compute_user_cerebro_wealths():
    closes = load_closes("2022")[["AAPL", "JPM", "KO", "XOM"]]
    return [simulate_wealth(closes, backtest("cwmr", closes).weights, "W")]


def compute_user_rule_wealths():
    closes = load_closes("2015")
    is_top_three = closes.pct_change(120).rank(axis=1, ascending=False) <= 3
    return [simulate_wealth(closes, is_top_three / 3, "M", first_row=120)]


def compute_skfolio_rule_wealths():
    options = dict(start="2018", rebalance="monthly", cost_bps=10)
    return [backtest("min-variance", "us20", shrink=0, **options).wealth]


def compute_stop_loss_wealths():
    closes, strategy = load_closes("2018"), f"{ROOT / 'examples' / 'stop_loss.py'}:StopLoss"
    return [
        backtest(strategy, closes, cost_bps=10, broker="stock").wealth,
        simulate_wealth(closes, backtest("cwmr", closes).weights, "M"),
    ]


def compute_tear_sheet_wealths():
    closes = load_closes("2018")
    return [simulate_wealth(closes, np.full(closes.shape, 1 / 20), "M")]


def compute_trend_filter_wealths():
    closes = load_closes("2018")
    targets = backtest("cwmr", closes).weights.to_numpy()
    is_above_average = (closes >= closes.rolling(100).mean()).to_numpy()
    # The comparison starts every strategy at row 99, the first with a 100-day average.
    return [
        (closes.iloc[-1] / closes.iloc[100]).mean() / 1.001,
        simulate_wealth(closes, targets * is_above_average, first_row=99),
        simulate_wealth(closes, targets, first_row=99),
    ]


def simulate_reference_wealth(prices, rule, **options):
    """Return the wealth of `rule(date)` in the reference ledger, filled at the next close."""
    ledger = ReferenceLedger(prices, lambda date, _: rule(date), fill="next-close", **options)
    return ledger.compute_equity().iloc[-1] / options.get("cash", 1e5)


def compute_market_neutral_wealths():
    prices = load_prices("us20", start="2010")
    returns = prices.close.pct_change(5)
    scores = returns.rsub(returns.mean(axis=1), axis=0)
    targets = 2 * scores.div(scores.abs().sum(axis=1), axis=0)
    options = dict(allow_short=True, max_leverage=2, rebalance="weekly", cost_bps=10)
    return [backtest("replay", prices, weights=targets.dropna(), **options).wealth]


def compute_levered_risk_parity_wealths():
    options = dict(start="2005", rebalance="monthly", cost_bps=10)
    levered = backtest("risk-parity", "us20", target_volatility=0.2, max_leverage=2, **options)
    trade_from = levered.equity.index[1]
    return [
        levered.wealth,
        backtest("risk-parity", "us20", trade_from=trade_from, **options).wealth,
    ]


def compute_retirement_wealths():
    prices = load_prices("sp500-index", start="2000", end="2022").with_bond(load_rate("tbill"))
    weights = dict(zip(prices.assets, (0.6, 0.4), strict=True))
    options = dict(rebalance="yearly", cost_bps=5, cash=1e6, cash_flow_growth=0.025)
    return [
        simulate_reference_wealth(prices, lambda _: weights, cash_flows=[flow], **options)
        for flow in ("-3000:monthly", "-4000:monthly")
    ]


EXPECTED_WEALTHS = {
    "levered_risk_parity.py": compute_levered_risk_parity_wealths,
    "market_neutral.py": compute_market_neutral_wealths,
    "retirement.py": compute_retirement_wealths,
    "haa.py": compute_haa_wealths,
    "optimise.py": compute_optimise_wealths,
    "own_cerebro.py": compute_user_cerebro_wealths,
    "own_rule.py": compute_user_rule_wealths,
    "skfolio_rule.py": compute_skfolio_rule_wealths,
    "stop_loss.py": compute_stop_loss_wealths,
    "tear_sheet.py": compute_tear_sheet_wealths,
    "trend_filter.py": compute_trend_filter_wealths,
}


@pytest.mark.filterwarnings(r"ignore:::(quantstats|seaborn)\..*")
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda p: p.name)
def test_example_prints_expected_wealths(script, tmp_path, monkeypatch, capsys):
    if "optstrategy" in script.read_text("utf-8"):  # its workers import the main module by path
        output = run_checked([sys.executable, script], tmp_path)
    else:
        monkeypatch.chdir(tmp_path)
        matplotlib.use("Agg")
        runpy.run_path(str(script), run_name="__main__")
        output = capsys.readouterr().out
    wealth_texts = re.findall(r"wealth (\d+\.\d+)", output)
    for text, expected in zip(wealth_texts, EXPECTED_WEALTHS[script.name](), strict=True):
        last_digit_unit = 10.0 ** -len(text.partition(".")[2])
        assert float(text) == pytest.approx(expected, abs=last_digit_unit)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("stable_baselines3"), reason="it requires PyTorch")
def test_ppo_example_measures_only_later_bars_and_repeats(tmp_path):
    command = [sys.executable, PPO_EXAMPLE, "--steps", "2048"]
    output = run_checked(command, tmp_path)
    expected = backtest("crp", "us20", trade_from="2018-01-03", cost_bps=10).wealth
    assert re.search(rf"crp +wealth {expected:.4f}", output)
    assert "paper account on 2022-12-05" in output
    assert run_checked(command, tmp_path) == output


@pytest.mark.docs
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_code_runs(page, tmp_path):
    """Run the `python` blocks and `$` lines of `page`; `py` and `sh` blocks are fragments."""
    shutil.copy(ROOT / "run_backtest.py", tmp_path)
    for directory in ("examples", "scripts"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    (tmp_path / "page.py").write_text("\n".join(find_code_blocks(page, "python")), "utf-8")
    run_checked([sys.executable, "page.py"], tmp_path)
    program = f"{shlex.quote(sys.executable)} run_backtest.py"
    for block in find_code_blocks(page, "console"):
        for command in re.findall(r"^\$ (.*)", block.replace("\\\n", " "), re.M):
            run_checked(re.sub(r"^btfolio\b", program, command), tmp_path, shell=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_links_resolve(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text("utf-8")):
        headings = re.findall(
            r"(?m)^#+ (.*)", (page.parent / (file or page.name)).read_text("utf-8")
        )
        assert anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]


def test_readme_output_matches_command(tmp_path):
    output = run_checked([sys.executable, ROOT / "run_backtest.py", "--strategy", "cwmr"], tmp_path)
    assert output.strip() == find_code_blocks(ROOT / "README.md", "text")[0].strip()


def test_reference_is_current_and_explains_each_parameter():
    script = runpy.run_path(str(ROOT / "scripts" / "reference.py"))
    assert script["render_page"]() + "\n" == (ROOT / "docs" / "reference.md").read_text("utf-8")
    unexplained = [
        f"{name}: {parameter}"
        for package in script["PACKAGES"]
        for name, value in script["list_public_api"](package)
        for parameter in script["format_parameters"](value)
        if not script["is_explained"](parameter, script["get_description"](value))
    ]
    assert not unexplained


def test_package_runs_as_module_and_groups_help(tmp_path):
    module = [sys.executable, "-m", "btfolio"]
    assert re.search(r"Costs and cash:\n  --cost-bps", run_checked([*module, "--help"], tmp_path))
    assert re.search(r"Pattern matching\n  bk ", run_checked([*module, "list"], tmp_path))
