"""`compare_datasets` in each output format."""

import pytest
from click.testing import CliRunner
from command_line import run_json_command

from btfolio.cli import program
from btfolio.errors import SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest, compare

US20 = load_prices("us20", start="2018", end="2020").select(["KO", "PEP", "XOM", "AMD"])


def test_compare_datasets_tabulates_measure_in_each_output_format(tmp_path):
    US20.close.to_csv(csv_path := tmp_path / "R&D_1.csv")
    table = compare("olmar,market", datasets=["djia", csv_path], rank_by="sharpe", cost_bps=10)
    assert list(table) == ["strategy", "djia", "R&D_1"]
    assert table["R&D_1"][0] == pytest.approx(backtest("olmar", US20, cost_bps=10).sharpe)
    cell = f"{table.djia[0]:.2f}"
    for name, line in (
        ("t.csv", f"olmar,{table.djia[0]}"),
        ("t.md", f"| olmar | **{cell}** |"),
        ("t.tex", f"Strategy & djia & R\\&D\\_1 \\\\\n\\hline\nolmar & \\textbf{{{cell}}} &"),
        ("t.txt", "Sharpe by market"),
    ):
        arguments = ["compare", "--strategies", "olmar,market", "--datasets", f"djia,{csv_path}"]
        arguments += ["--measure", "sharpe", "--cost-bps", "10", "--out", str(tmp_path / name)]
        assert cell in CliRunner().invoke(program, arguments).stdout
        assert line in (tmp_path / name).read_text()
    with pytest.raises(SettingError, match="it is an input"):
        compare("olmar", datasets=["djia", csv_path], out=csv_path)


@pytest.mark.parametrize("strategy", ["olmar", "tco"])  # the second decides by its costs
def test_each_cost_rate_equals_single_backtest(strategy):
    table = compare([strategy, "crp"], datasets={"a": US20, "b": "djia"}, cost_bps=[0, 25])
    assert list(table) == ["strategy", "cost_bps", "a", "b"]
    assert table.cost_bps.tolist() == [0, 0, 25, 25]
    for row in table.rows:
        for name, prices in (("a", US20), ("b", "djia")):
            expected = backtest(row["strategy"], prices, cost_bps=row["cost_bps"]).wealth
            assert row[name] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("measure", "select_best"), [("wealth", max), ("max_drawdown", min)])
def test_best_tradable_value_of_each_column_is_bold(tmp_path, measure, select_best):
    command = "compare --strategies olmar,crp,best-stock --datasets djia,msci --cost-bps 0,50"
    rows = run_json_command(f"{command} --measure {measure} --out {tmp_path}/t.md")
    lines = [
        line.split(" | ")
        for line in (tmp_path / "t.md").read_text().splitlines()
        if line.startswith(("| olmar", "| crp", "| best"))
    ]
    for row, (_, *cells) in zip(rows, lines, strict=True):
        tradable_rows = [
            r for r in rows if r["cost_bps"] == row["cost_bps"] and "best" not in r["strategy"]
        ]
        for name, cell in zip(("djia", "msci"), cells, strict=True):
            assert cell.startswith("**") == (
                row[name] == select_best(r[name] for r in tradable_rows)
            )


def test_ties_are_all_bold_and_labels_stay_text(tmp_path):
    strategies = {"**a** & <b>": "olmar", "1e5": "olmar", "c": "crp"}
    for name in ("t.md", "t.tex"):
        table = compare(strategies, datasets={"2e3": "nyse-o"}, out=tmp_path / name)
    mantissa, exponent = f"{table['2e3'][0]:.2e}".split("e+")
    cell = rf"\textbf{{\boldmath${mantissa} \times 10^{{{exponent}}}$}} \\"
    latex_lines = (tmp_path / "t.tex").read_text().splitlines()
    assert latex_lines[3] == r"Strategy & 2e3 \\"
    assert latex_lines[5] == r"{*}{*}a{*}{*} \& \textless{}b\textgreater{} & " + cell
    assert latex_lines[6] == f"1e5 & {cell}"
    assert "textbf" not in latex_lines[7]
    assert rf"| \*\*a\*\* \& \<b\> | **{mantissa}e{exponent}** |" in (tmp_path / "t.md").read_text()
    assert "**a** &amp; &lt;b&gt;" in table._repr_html_()


@pytest.mark.parametrize(
    ("strategies", "options", "message"),
    [
        ("crp", {"cost_bps": [0, 5], "datasets": None}, "require datasets"),
        ("crp", {"cost_bps": [5, 5]}, "distinct numbers"),
        ("crp", {"cost_bps": []}, "distinct numbers"),
        ([("crp", {"cost_bps": 1})], {"cost_bps": [0, 5]}, "its own cost_bps"),
        ([("crp", {"prices": "tse"})], {}, "its own prices"),
    ],
)
def test_invalid_cost_rates_are_rejected(strategies, options, message):
    with pytest.raises(SettingError, match=message):
        compare(strategies, **{"datasets": "djia"} | options)
