import pickle
import re
from html import escape

import pandas as pd
import pytest
from markets import make_ragged_prices, make_random_prices

from btfolio.errors import DataError, SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest, compare

CLOSES = load_prices("us20", start="2020", end="2020").close[["KO", "PEP", "XOM"]]


def test_rows_match_single_backtests_and_hindsight_is_unranked():
    prices = make_ragged_prices(opens=True)
    table = compare("best-stock, cwmr,olmar,market", prices, cost_bps=5)
    assert isinstance(table, pd.DataFrame)
    for row in table.rows:
        single_result = backtest(row["strategy"], prices, cost_bps=5)
        adjusted_keys = {
            "verdict",
            "sharpe_difference_low",
            "sharpe_difference_high",
            "failed_conditions",
        }
        assert all(
            row[key] == v for key, v in single_result.summary().items() if key not in adjusted_keys
        )
        assert table.equity[row["label"]].tolist() == single_result.equity.tolist()
    assert [row["rank"] for row in table.rows] == [1, 2, 3, None]
    assert table.wealth[:3].is_monotonic_decreasing
    assert table.strategy[3] == "best-stock"


def test_rank_by_max_drawdown_sorts_ascending():
    names, prices = ["cwmr", "crp", "market"], make_random_prices()
    expected = sorted(names, key=lambda name: backtest(name, prices).max_drawdown)
    assert expected != names
    table = compare(names, prices, rank_by="max_drawdown")
    assert table.label.tolist() == expected
    assert table.max_drawdown.is_monotonic_increasing


def test_parameters_apply_only_to_strategies_that_accept_them():
    table = compare(["market", "cwmr", ("cwmr", {"eps": 0})], make_random_prices(), eps=-1)
    assert dict(zip(table.label, table.params, strict=True)) == {
        "market": {},
        "cwmr": {"eps": -1},
        "cwmr eps=0": {"eps": 0},
    }


def test_learners_and_benchmarks_share_bars_and_risk_free_rate():
    table = compare("market,model-based", make_random_prices(1, 200))
    assert table.start.nunique() == 1
    assert set(table.periods) == {100}
    assert set(table.risk_free_rate) == {0.02}
    wealth = compare("market,model-based").set_index("strategy").wealth
    assert wealth.to_dict() == pytest.approx({"market": 1.524640, "model-based": 1.758689}, 1e-6)


@pytest.mark.parametrize(
    ("out", "expected_paths"),
    [("d", ["d/compare.csv", "d/equity.csv"]), ("t.csv", ["t.csv", "t.equity.csv"])],
)
def test_out_accepts_directory_or_file(tmp_path, out, expected_paths):
    table = compare("cwmr,market", make_random_prices(), out=tmp_path / out)
    saved, equity = (pd.read_csv(tmp_path / name) for name in expected_paths)
    assert saved.wealth.tolist() == pytest.approx(table.wealth.tolist(), 1e-14)
    assert list(equity) == ["date", *table.label]


@pytest.mark.parametrize(
    ("strategies", "options", "message"),
    [
        ("", {}, "Give a list"),
        ("cwmr,cwmr", {}, "twice"),
        ("cwmr,cwnr", {}, "Did you mean 'cwmr'"),
        ("crp,market", {"eps": 1}, "Unknown setting 'eps'"),
        ("crp", {"rank_by": "luck"}, "Unknown measure"),
        ("crp", {"workers": 0}, "workers must be"),
    ],
)
def test_invalid_arguments_raise_setting_error(strategies, options, message):
    with pytest.raises(SettingError, match=message):
        compare(strategies, make_random_prices(), **options)


@pytest.mark.parametrize("benchmark", [None, "crp", "KO:0.5,XOM:0.5"])
def test_strategy_on_external_prices_shares_bars_and_benchmark(benchmark):
    index = load_prices("sp500-index").close.iloc[:, 0].drop(CLOSES.index[50:53])
    strategies = {"Equal": "crp", "Index": ("market", {"prices": index})}
    options = dict(benchmark=benchmark, cost_bps=10, rebalance="monthly", trade_from="2020-02")
    table = compare(strategies, CLOSES, **options)
    rows = {row["label"]: row for row in table.rows}
    expected = index[CLOSES.index[-1]] / index["2020-02-03"] / 1.001
    assert rows["Index"]["wealth"] == pytest.approx(expected)
    for key in ("start", "end", "periods", "benchmark", "benchmark_wealth", "risk_free_rate"):
        assert rows["Index"][key] == pytest.approx(rows["Equal"][key])
    assert any("leave out 3 bars" in note for note in rows["Index"]["notes"])


def test_external_prices_must_cover_comparison():
    with pytest.raises(DataError, match=r"In Late: The data .* runs from 2020-06-01"):
        compare({"Late": ("market", {"prices": CLOSES.KO["2020-06":]})}, CLOSES)


def test_rows_with_different_benchmarks_each_show_theirs():
    table = compare({"All": "crp", "Two": ("crp", {"assets": "KO,XOM"})}, CLOSES)
    assert "whose wealth" not in table.page.tables[1].title
    assert "Benchmark's wealth" in table.page.tables[1].header


def test_notebook_shows_verdict_and_main_columns_with_labels_as_text():
    table = compare({"<i>$1 & $2</i>": "crp", "date": "olmar"}, CLOSES, cost_bps=5)
    html = pickle.loads(pickle.dumps(table))._repr_html_()
    visible_html = html.partition("<details>")[0]
    assert escape(table.page.verdict) in visible_html
    headers = re.findall("<th [^>]*>(.*?)</th>", visible_html)
    assert headers[:4] == ["#", "Strategy", "Wealth", "CAGR"]
    assert len(headers) < 10
    assert "<i>" not in html
    table["mine"] = 1
    assert "<th>mine</th>" in table._repr_html_()
