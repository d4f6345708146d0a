"""The reports as Chromium shows and prints them."""

import io
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices
from paper_accounts import run_paper_command
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

from btfolio.reports import time_charts
from btfolio.reports.charts import Line
from btfolio.reports.document import write_page
from btfolio.reports.page import KeyFigure, Page, Table
from btfolio.research import backtest, compare, sweep, walk_forward

pytestmark = pytest.mark.browser
SWEEP_PAGES = ("sweep", "sweep-numeric", "sweep-text", "sweep-thinned", "sweep-text-pair")
PAGES = ("run", "blend", "compare", *SWEEP_PAGES, "walk", "account", "long-text", "intraday")
DESKTOP = dict(viewport={"width": 1280, "height": 800})
LONG_NAMES = [
    f"a strategy with a very long label, number {i}, and a long ending" for i in range(16)
]
YEAR_COUNT = 12
PHONE = dict(viewport={"width": 390, "height": 800}, is_mobile=True, has_touch=True)
CHART_SELECTOR = "section:has(> h2:text-is('{}')) .js-plotly-plot"


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    report_directory, prices = (
        tmp_path_factory.mktemp("reports"),
        make_random_prices(12, 300, opens=True),
    )
    result = backtest("cwmr", "us20", cost_bps=2)
    result.save(report_directory), result.report(report_directory / "run.html")
    names = {name: f"<i>{name}</i> Holdings of a very long name" for name in prices.assets}
    backtest("blend", prices.close.rename(columns=names), strategies="cwmr").report(
        report_directory / "blend.html"
    )
    compare("cwmr,olmar,pamr,crp,bcrp", prices, report=report_directory / "compare.html")
    sweep(
        "olmar",
        prices,
        {"eps": range(2, 12), "window": range(3, 9)},
        report=report_directory / "sweep.html",
    )
    walk_forward(
        "cwmr", prices, {"eps": [-1, 0]}, train=100, test=50, report=report_directory / "walk.html"
    )
    account = "--account", report_directory / "a.db"
    run_paper_command(
        "step", *account, "--strategy", "crp", "--data", "us20", "--end", "2022-12-20"
    )
    run_paper_command("step", *account, "--catch-up")
    run_paper_command("status", *account, "--report", report_directory / "account.html")
    mixes = [f"A0:{i / 40},A1:0.1,A2:0.1,A3:0.1,A4:{(21 - i) / 40}" for i in range(21)]
    for name, strategy, grid in [
        ("numeric", "olmar", {"window": range(2, 23)}),
        ("text", "crp", {"weights": mixes}),
        ("thinned", "olmar", {"eps": np.linspace(1.001, 1.2, 450), "window": [3, 5]}),
        ("text-pair", "crp", {"weights": mixes, "band": np.linspace(0, 0.1, 21)}),
    ]:
        table = sweep(strategy, prices, grid, report=report_directory / f"sweep-{name}.html")
        table.to_pickle(report_directory / f"sweep-{name}.pickle")
    write_long_text_pages(report_directory)
    minutes = pd.date_range("2024-03-01 09:31", periods=20_000, freq="min")
    backtest(
        "crp", make_random_prices(12, 20_000, volatility=0.001).close.set_axis(minutes)
    ).report(report_directory / "intraday.html")
    return report_directory


def write_long_text_pages(output_directory):
    """Write a page with long notes, names and headings, with and without key figures."""
    close = make_random_prices(len(LONG_NAMES), 260 * YEAR_COUNT, volatility=0.02).close
    lines = [Line(name, close[asset]) for name, asset in zip(LONG_NAMES, close, strict=True)]
    charts = [time_charts.build_wealth_chart(lines), time_charts.build_drawdown_chart(lines)]
    charts.append(time_charts.build_yearly_returns_chart(lines))
    header = ["#", "Strategy", *["Sharpe difference", "95% CI low", "Two-way turnover"] * 3]
    table = Table("Ranking", header, [["1", LONG_NAMES[0], *["-123.4%"] * 9]], text_column_count=2)
    figures = [KeyFigure("Break-even cost", "0 to 35.6 bp", "A sentence that explains it. " * 3)]
    for name, key_figures in (("long-text", figures * 13), ("no-figures", [])):
        page = Page(
            "A title",
            {"Parameters": "weights=" + "ABC:0.01," * 100},
            key_figures,
            [table],
            ["Delisted: " + "ABC (2020-01-01); " * 50] * 40,
            "It gained 92.0%, while equal-weight buy-and-hold gained 98.8%. " * 3,
        )
        write_page(output_directory / f"{name}.html", page, charts)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    assert executable, "These tests need Chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser, report_directory):
    """Yield a function that opens a report, and fail on any console output or HTTP request."""
    errors, pages = [], []

    def open_page(name, **settings):
        pages.append(page := browser.new_page(**settings))
        for event in ("console", "pageerror"):
            page.on(event, lambda message: errors.append(str(message)))
        page.on(
            "request", lambda request: request.url.startswith("http") and errors.append(request.url)
        )
        page.goto((report_directory / f"{name}.html").as_uri())
        chart_count = page.locator(".chart:has(.js-plotly-plot)").count()
        assert chart_count == page.locator("script.figure").count() > 2
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors


def test_plotted_points_match_equity_file(open_page, report_directory):
    equity, page = (
        pd.read_csv(report_directory / "equity.csv", index_col="date").equity,
        open_page("run"),
    )
    for title, values in [("Wealth", equity / 100_000), ("Drawdown", equity / equity.cummax() - 1)]:
        trace = page.locator(CHART_SELECTOR.format(title)).evaluate("chart => chart.data[0]")
        assert 1000 < len(trace["x"]) < len(equity)
        assert trace["x"][-1] == equity.index[-1]
        np.testing.assert_allclose(trace["y"], values[trace["x"]], rtol=1e-5, atol=1e-12)
        assert min(trace["y"]) == pytest.approx(values.min(), 1e-5)


@pytest.mark.parametrize("name", PAGES)
def test_phone_layout_has_no_overflow_and_disables_drag(open_page, name):
    page = open_page(name, **PHONE)
    right_edges_script = "all => all.map(each => each.getBoundingClientRect().right)"
    assert max(page.locator("td, b, h2, .main-svg, .ytick").evaluate_all(right_edges_script)) <= 390
    overflow_script = "all => all.map(each => each.scrollHeight - each.clientHeight)"
    assert not any(page.locator(".scroll").evaluate_all(overflow_script))
    modes = page.locator(".js-plotly-plot").evaluate_all("all => all.map(c => c.layout.dragmode)")
    assert set(modes) == {False}


def test_account_page_shows_newest_fill_first_and_backtest(open_page):
    page = open_page("account")
    assert (
        "2022-12-28" in page.locator("section:has-text('Latest fills') tbody tr").first.inner_text()
    )
    account_trace, backtest_trace = page.locator(
        CHART_SELECTOR.format("The account against its backtest")
    ).evaluate("c => c.data")
    assert account_trace["y"] == pytest.approx(backtest_trace["y"])
    assert len(account_trace["y"]) == 6


@pytest.mark.parametrize("size", ["A4", "Letter"])
def test_printed_page_has_complete_charts_and_tables(open_page, size):
    pdf = PdfReader(io.BytesIO(open_page("run", color_scheme="dark").pdf(format=size)))
    year_positions = []

    def record_year_position(text, matrix, text_matrix, *font):
        if text.strip() == "2020":
            year_positions.append(text_matrix[4] * matrix[0] + matrix[4])

    for pdf_page in pdf.pages:
        pdf_page.extract_text(visitor_text=record_year_position)
    assert len(year_positions) >= 5
    assert min(year_positions) > 400
    assert max(year_positions) < pdf.pages[0].mediabox.width - 34
    text = "\n".join(
        s.extract_text() for s in PdfReader(io.BytesIO(open_page("sweep").pdf(format=size))).pages
    )
    assert all(f"\n{rank} " in text for rank in range(1, 61))


def test_colour_scheme_follows_system_setting(open_page):
    page = open_page("run")
    light, dark = re.compile(r"rgb\((1[3-9]|2\d)\d,"), re.compile(r"rgb\(\d\d?,")
    for scheme, text_colour, background_colour in (("dark", light, dark), ("light", dark, light)):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator(".ytick text").first).to_have_css("fill", text_colour)
        expect(page.locator("body")).to_have_css("background-color", background_colour)


@pytest.mark.parametrize("span", [[0.01, 0.02], [-0.9, -0.2], [3.1, 3.4], [-3, 9]])
def test_zoomed_log_axis_keeps_distinct_labels(open_page, span):
    chart = open_page("run").locator(CHART_SELECTOR.format("Wealth"))
    chart.evaluate("(chart, span) => Plotly.relayout(chart, {'yaxis.range': span}) && 0", span)
    labels = chart.locator(".ytick text").all_text_contents()
    assert len(set(labels)) == len(labels) >= 2


def get_boxes(locator):
    return locator.evaluate_all("all => all.map(node => node.getBoundingClientRect().toJSON())")


def get_hover_text(page, chart):
    """Move the mouse across `chart`, and return the text of the first hover label."""
    chart.scroll_into_view_if_needed()
    box = chart.locator(".nsewdrag").bounding_box()
    for fraction in np.linspace(0.5, 0.9, 41):
        page.mouse.move(box["x"] + fraction * box["width"], box["y"] + box["height"] / 3)
        page.wait_for_timeout(60)  # plotly throttles hovers to one in 50 ms
        if texts := chart.locator(".hoverlayer text").all_text_contents():
            return " ".join(texts)
    return ""


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("run", r"\d{4}-\d\d-\d\d(?! \d\d:)"), ("intraday", r"\d{4}-\d\d-\d\d \d\d:\d\d")],
)
def test_hover_gives_full_date_at_any_zoom(open_page, name, pattern):
    page = open_page(name, **DESKTOP)
    for title in ("Wealth", "Drawdown", "Rolling excess return", "Two-way turnover", "Weights"):
        chart = page.locator(CHART_SELECTOR.format(title))
        assert re.search(pattern, get_hover_text(page, chart)), title
        page.mouse.move(0, 0)
        chart.evaluate(
            "c => Plotly.relayout(c, {'xaxis.range': [c.data[0].x[50], c.data[0].x[55]]}) && 0"
        )
        assert re.search(pattern, get_hover_text(page, chart)), title


@pytest.mark.parametrize("mode", ["desktop", "phone", "print"])
@pytest.mark.parametrize("name", PAGES)
def test_chart_labels_do_not_overlap_and_are_not_clipped(open_page, name, mode):
    page = open_page(name, **(PHONE if mode == "phone" else DESKTOP))
    if mode == "print":
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
    labels = (
        ".xtick text, .ytick text, .xtitle, .ytitle, .heatmap-label text, .legendtext, .cbaxis text"
    )
    for plot in page.locator(".js-plotly-plot").all():
        frame = get_boxes(plot.locator(".main-svg"))[0]
        boxes = pd.DataFrame(get_boxes(plot.locator(labels))).query("width > 0")
        left, right, top, bottom = boxes[["left", "right", "top", "bottom"]].to_numpy().T
        texts = np.array(plot.locator(labels).all_text_contents())[boxes.index]
        x_overlap = np.minimum.outer(right, right) - np.maximum.outer(left, left)
        y_overlap = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
        assert not texts[np.argwhere(np.triu((x_overlap > 1) & (y_overlap > 1), 1))].tolist()
        is_clipped = (left < frame["left"] - 1) | (right > frame["right"] + 1)
        is_clipped |= (top < frame["top"] - 1) | (bottom > frame["bottom"] + 1)
        assert not texts[is_clipped].tolist()
        for title in get_boxes(plot.locator(".xtitle")):
            tick_bottom = max(box["bottom"] for box in get_boxes(plot.locator(".xtick text")))
            assert title["top"] >= tick_bottom - 1
        assert float(plot.locator(".nsewdrag").get_attribute("height")) > 100


@pytest.mark.parametrize("settings", [DESKTOP, PHONE])
def test_thinned_heat_map_outlines_and_labels_best_cell(open_page, report_directory, settings):
    best = pd.read_pickle(report_directory / "sweep-thinned.pickle").query("rank == 1").iloc[0]
    chart = open_page("sweep-thinned", **settings).locator(
        CHART_SELECTOR.format("Sharpe by eps and window")
    )
    (outline,), (plot_area,) = (
        get_boxes(chart.locator(s)) for s in (".shapelayer path", ".nsewdrag")
    )
    z = np.array(chart.evaluate("chart => chart.data[0].z"))
    row = (outline["y"] + outline["height"] / 2 - plot_area["y"]) / plot_area["height"]
    column = (outline["x"] + outline["width"] / 2 - plot_area["x"]) / plot_area["width"]
    assert z[int(row * len(z)), int(column * z.shape[1])] == pytest.approx(best.sharpe, 1e-5)
    assert chart.locator(".annotation-text").text_content() == f"Best: {best.sharpe:.2f}"


@pytest.mark.parametrize("settings", [DESKTOP, PHONE])
def test_weights_colour_bar_starts_at_zero(open_page, settings):
    chart = open_page("intraday", **settings).locator(CHART_SELECTOR.format("Weights"))
    assert chart.locator(".cbaxis text").first.text_content() == "0%"


@pytest.mark.parametrize(("name", "selector"), [("long-text", ".figures b"), ("no-figures", "td")])
def test_key_figures_are_on_first_phone_screen_despite_long_notes(open_page, name, selector):
    page = open_page(name, **PHONE)
    assert get_boxes(page.locator(selector))[0]["bottom"] < 800
    assert get_boxes(page.locator(selector))[-1]["bottom"] < get_boxes(page.locator("li"))[0]["top"]
    assert page.locator("li:visible").count() == 40


def test_yearly_returns_keep_every_number_at_any_width(open_page):
    page = open_page("long-text", **DESKTOP)
    section = page.locator("section:has(> h2:text-is('Yearly returns'))")
    texts = json.loads(section.locator("script").text_content())["data"][0]["text"]
    expected = sorted(text for row in texts for text in row)
    assert len(expected) == len(LONG_NAMES) * YEAR_COUNT
    for width in (390, 320, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(
            "() => [...document.querySelectorAll('.js-plotly-plot')]"
            ".every(plot => plot.layout.width === plot.parentElement.clientWidth)"
        )
        labels = section.locator(".heatmap-label text")
        assert sorted(labels.all_text_contents()) == expected
        assert min(labels.evaluate_all("all => all.map(t => parseFloat(t.style.fontSize))")) >= 9


@pytest.mark.parametrize("name", ["long-text", "blend", "sweep-text", "sweep-text-pair"])
def test_every_abbreviated_label_has_its_full_name_below_the_chart(open_page, name):
    label_count = 0
    for section in open_page(name, **PHONE).locator("section:has(.chart)").all():
        labels = {text for text in section.locator("svg text").all_text_contents() if "…" in text}
        assert labels <= set(section.locator(".full-names span:visible").all_text_contents())
        label_count += len(labels)
    assert label_count > 5


def test_print_has_every_drawdown_line_and_screen_is_restored(open_page):
    page = open_page("long-text", **DESKTOP)
    chart = page.locator(CHART_SELECTOR.format("Drawdown"))
    chart.locator(".legendtoggle").first.click()
    expect(chart.locator(".scatterlayer .trace")).to_have_count(1)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert chart.locator(".scatterlayer .trace").count() == len(LONG_NAMES)
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert chart.locator(".scatterlayer .trace").count() == 2


def test_print_has_full_names_and_fits_long_headings(open_page):
    page = open_page("long-text", viewport={"width": 703, "height": 800})  # A4 within its margins
    page.locator("summary").evaluate_all("all => all.forEach(summary => summary.click())")
    text = " ".join(pdf_page.extract_text() for pdf_page in PdfReader(io.BytesIO(page.pdf())).pages)
    text = " ".join(text.split())
    assert all(text.count(name) >= 3 for name in LONG_NAMES)
    assert "greyed name" not in text
    page.emulate_media(media="print")
    assert max(box["right"] for box in get_boxes(page.locator("th"))) <= 703
