import pandas as pd
import pytest
from markets import make_random_prices
from report_parser import ReportParser

from btfolio.errors import SettingError
from btfolio.research import backtest, reproduce


def get_section_values(table, section, column="ours"):
    return table[table.section == section].set_index(["strategy", "measure"])[column]


def test_cwmr_on_tse_matches_published_values(tmp_path):
    table = reproduce("cwmr", "tse", seeds=5, out=tmp_path, report=tmp_path / "page.html")
    computed, published = (
        get_section_values(table, "wealth", c).droplevel(1) for c in ("ours", "published")
    )
    for name in ("market", "best-stock", "bcrp", "eg", "ons", "m0", "cwmr-var"):
        assert round(computed[name], 2) == published[name]
    assert "bnn" not in computed
    sampled_wealths = [backtest("cwmr", "tse", sample=True, seed=seed).wealth for seed in range(5)]
    assert computed["cwmr-var-s"] == pytest.approx(sum(sampled_wealths) / 5, 1e-12)
    test_rows = table[table.section == "test"]
    assert test_rows.ours.tolist() == pytest.approx(
        test_rows.published.tolist(), rel=0.01, abs=1e-4
    )
    assert get_section_values(table, "break-even")["cwmr-var"].item() == pytest.approx(
        27.9, abs=0.05
    )
    sensitivity = table[table.strategy == "cwmr-var"].set_index(["section", "at"]).ours
    assert sensitivity["eps", -0.1] == backtest("cwmr", "tse", eps=-0.1).wealth
    assert sensitivity["cost", 25] == backtest("cwmr", "tse", cost_bps=25).wealth
    assert "STI and four-asset MSCI sets are not available" in table.page.notes[0]
    final_wealths = pd.read_csv(tmp_path / "curves.csv").groupby("strategy").wealth.last()
    assert final_wealths.to_dict() == pytest.approx(computed[final_wealths.index].to_dict())
    trace = ReportParser(tmp_path / "page.html").charts["Sensitivity to eps on tse"][0]
    expected_wealths = [backtest("cwmr", "tse", eps=eps).wealth for eps in trace["x"]]
    assert trace["name"] == "cwmr-var"
    assert trace["y"] == pytest.approx(expected_wealths, rel=1e-5)


@pytest.mark.parametrize(
    "data", [{"prices": make_random_prices()}, {"prices": "tse", "end": "2000-01"}]
)
def test_other_data_has_no_published_values(data):
    table = reproduce("cwmr", **data, seeds=1, full=True, cost_bps=5)
    assert table.published.isna().all()
    assert (
        get_section_values(table, "wealth")["bnn"].item()
        == backtest("bnn", **data, cost_bps=5).wealth
    )


def test_bond_stock_matches_reference_wealths_and_writes_figures(tmp_path):
    table = reproduce("bond-stock", seeds=9, report=tmp_path / "page.html")
    computed = get_section_values(table, "table 1")
    expected = {"bond": 1.169692, "stock": 1.524640, "model-based": 1.758689, "oracle": 55.038234}
    assert {name: computed[name, "wealth"] for name in expected} == pytest.approx(expected, 1e-6)
    assert round(computed["stock", "sharpe"], 2) == 0.28
    assert get_section_values(table, "table 1", "published")["q-learning", "sharpe"] == 0.34
    seed_wealths = sorted(backtest("q-learning", seed=seed).wealth for seed in range(9))
    assert computed["q-learning", "wealth"] == pytest.approx(seed_wealths[4], 1e-9)
    assert seed_wealths[0] < computed["q-learning", "wealth_p5"] < seed_wealths[1]
    charts = ReportParser(tmp_path / "page.html").charts
    assert [title.partition(":")[0] for title in charts] == ["Figure 1", "Figure 2", "Figure 3"]
    _, first_model, second_model = (
        {trace["name"].removesuffix(" (hindsight)"): trace["y"][-1] for trace in traces}
        for traces in charts.values()
    )
    assert first_model == pytest.approx(expected, rel=1e-5)
    assert second_model["q-learning, median seed"] == pytest.approx(seed_wealths[4], rel=1e-5)


def test_stock_baseline_pays_run_costs():
    computed = get_section_values(reproduce("bond-stock", seeds=1, cost_bps=100), "table 1")
    assert computed["stock", "wealth"] == pytest.approx(1.524640 / 1.01, 1e-6)


@pytest.mark.parametrize(
    ("paper", "options", "message"),
    [("olmar", {}, "Unknown paper"), ("cwmr", {"eps": 0}, "eps"), ("cwmr", {"seeds": 0}, "seeds")],
)
def test_invalid_arguments_raise_setting_error(paper, options, message):
    with pytest.raises(SettingError, match=message):
        reproduce(paper, **options)
